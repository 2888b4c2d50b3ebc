#!/usr/bin/env bash
# package_release.sh TAG IMAGE KERNELS OUTPUT: builds the wheel and the sdist into OUTPUT/python, and into OUTPUT/chart
# a chart that pulls its image from the repository IMAGE. The wheel carries the directory KERNELS, which
# `python -m fimjob.kernels.build KERNELS` fills on each platform. It needs helm, and a Python that has `build`.
set -euo pipefail
tag=$1 image=$2 kernels=$(cd "$3" && pwd) output=$4
root=$(cd "$(dirname "$0")/.." && pwd)

version=$(python -c 'import runpy, sys; print(runpy.run_path(sys.argv[1])["__version__"])' "$root/worker/fimjob/version.py")
if [ "$tag" != "v$version" ]; then
  echo "The tag is $tag, but worker/fimjob/version.py says $version" >&2
  exit 1
fi

chart=$(mktemp -d)
trap 'rm -r "$chart"' EXIT
cp -R "$root/charts/fimjob/." "$chart"
sed "s|^  repository: fimjob$|  repository: $image|" "$root/charts/fimjob/values.yaml" >"$chart/values.yaml"
helm package "$chart" --destination "$output/chart"
FIMJOB_WHEEL_KERNELS=$kernels python -m build --outdir "$output/python" "$root"
