#!/usr/bin/env bash
# Usage: scripts/e2e.sh PYTHON [PYTEST OPTION...]
# Runs tests/e2e on the cluster that FIMJOB_E2E_CONTEXT and FIMJOB_E2E_IMAGE name, or else on a kind cluster of its
# own. tests/e2e/settings.py lists the other settings. The tests on S3 need SeaweedFS's `weed` on PATH, or a server.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift

scratch=$(mktemp -d)
clean_up() {
  [ -z "${weed:-}" ] || kill -KILL "$weed" || true
  if [ -n "${cluster:-}" ]; then
    # The pods' files belong to another user.
    docker exec "$cluster-control-plane" find "$FIMJOB_E2E_DATA" -mindepth 1 -delete || true
    kind delete cluster --name "$cluster"
  fi
  rm -rf "$scratch"
}
trap clean_up EXIT

start_kind() {
  for tool in docker kind kubectl helm; do
    command -v $tool >/dev/null || { echo "make e2e needs $tool, or FIMJOB_E2E_CONTEXT and FIMJOB_E2E_IMAGE" >&2; exit 2; }
  done
  cluster=fimjob-e2e-$$
  export KUBECONFIG=$scratch/kubeconfig FIMJOB_E2E_CONTEXT=kind-$cluster FIMJOB_E2E_IMAGE=fimjob:e2e
  export FIMJOB_E2E_DATA=$scratch/data
  # shellcheck disable=SC2016
  export FIMJOB_E2E_STOP_NODE='docker kill "$NODE"' FIMJOB_E2E_START_NODE='docker start "$NODE"'
  mkdir "$FIMJOB_E2E_DATA"
  docker build --tag $FIMJOB_E2E_IMAGE .
  sed -E "s#(hostPath|containerPath): [^,}]*#\1: $FIMJOB_E2E_DATA#g" examples/kubernetes/kind.yaml |
    kind create cluster --name "$cluster" --config - --wait 5m
  kind load docker-image $FIMJOB_E2E_IMAGE --name "$cluster"
  # Only on Linux is the gateway of Docker's network an address of this machine.
  if [ "$(uname)" = Linux ]; then
    FIMJOB_E2E_HOST=$(docker inspect --format '{{.NetworkSettings.Networks.kind.Gateway}}' "$cluster-control-plane")
    export FIMJOB_E2E_HOST
  fi
}

start_s3() {
  export FIMJOB_E2E_S3=http://$FIMJOB_E2E_HOST:8333 FIMJOB_E2E_S3_KEY=e2e FIMJOB_E2E_S3_SECRET=secret-$RANDOM$RANDOM
  mkdir "$scratch/s3"
  AWS_ACCESS_KEY_ID=$FIMJOB_E2E_S3_KEY AWS_SECRET_ACCESS_KEY=$FIMJOB_E2E_S3_SECRET weed server -dir="$scratch/s3" \
    -ip="$FIMJOB_E2E_HOST" -ip.bind="$FIMJOB_E2E_HOST" -s3 -master.telemetry=false -master.volumeSizeLimitMB=256 \
    -volume.max=100 -filer.localSocket="$scratch/filer.sock" -s3.localSocket="$scratch/s3.sock" >"$scratch/s3.log" 2>&1 &
  weed=$!
  disown
  curl --silent --fail --noproxy '*' --retry 90 --retry-delay 1 --retry-all-errors "$FIMJOB_E2E_S3/healthz" ||
    { cat "$scratch/s3.log" >&2; exit 1; }
}

[ -n "${FIMJOB_E2E_CONTEXT:-}${FIMJOB_E2E_IMAGE:-}" ] || start_kind
if [ -n "${FIMJOB_E2E_HOST:-}" ] && [ -z "${FIMJOB_E2E_S3:-}" ] && command -v weed >/dev/null; then start_s3; fi
# As many processes as tests/e2e/capacity.py has shares.
"$python" -m pytest tests/e2e -ra --numprocesses=4 --maxschedchunk=1 "$@"
