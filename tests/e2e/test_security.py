"""Every namespace of the suite enforces the `restricted` Pod Security level, so each test checks that too."""

import json

import pytest

from tests.e2e.capacity import SHARE_MILLICORES, make_workers
from tests.e2e.rows import compute_digest, read_summary

# Runs in a pod. Tries the coordinator at argv[1] with no certificate, then with the pod's own.
CLIENT = """
import sys, grpc
from fimjob.cluster import channel, contract
from fimjob.cluster.proto.coordinator_pb2 import ProgressRequest
own = channel.Credentials.read(contract.TLS_DIRECTORY)._replace(ca=sys.stdin.buffer.read())
for credentials in (own._replace(certificate=None, key=None), own):
    try:
        channel.create_stub(channel.open_channel(sys.argv[1], credentials)).GetProgress(ProgressRequest(), timeout=60)
        print("answered")
    except grpc.RpcError as error:
        print(error.code().name)
"""


def test_a_client_without_the_jobs_certificate_is_rejected(harness):
    namespace = harness.namespace
    harness.start(workers=make_workers(1, SHARE_MILLICORES // 2))
    harness.run_to_stage("read", min_joined=0)
    other_job = namespace.submit(harness.spec | {"output": {"path": harness.spec["output"]["path"] + "-stranger"}})
    pod_0 = harness.coordinator["metadata"]["name"]
    authority = namespace.run_kubectl("exec", pod_0, "--", "cat", "/etc/fimjob/tls/ca.crt")

    def call_from(pod, host):
        return namespace.run_kubectl(
            "exec", "-i", pod, "--", "python", "-c", CLIENT, f"{host}:7070", stdin=authority
        ).split()

    assert call_from(pod_0, "127.0.0.1") == ["UNAVAILABLE", "answered"]
    assert (
        call_from(other_job.wait_for_pod(0)["metadata"]["name"], harness.coordinator["status"]["podIP"])
        == ["UNAVAILABLE"] * 2
    )


def test_pods_hold_no_token_compile_nothing_and_show_no_credentials(harness, operator):
    job = harness.start()
    harness.run_to_stage("write")
    for pod in job.list_pods():
        shell = ("exec", pod["metadata"]["name"], "--", "sh", "-c")
        assert harness.namespace.run_kubectl(*shell, "ls /var/run/secrets 2>/dev/null; find /tmp -type f") == ""
        assert harness.namespace.run_kubectl(*shell, "grep ' / ' /proc/mounts").split()[3].startswith("ro,")
    worker_log = harness.namespace.read_log(job.wait_for_pod(1))
    outputs = [
        harness.finish(),
        job.status,
        worker_log,
        harness.namespace.read_log(harness.coordinator),
        operator.read_log(operator.wait()),
    ]
    assert harness.bucket.secret not in json.dumps(outputs)
    assert "PRIVATE KEY" not in json.dumps(outputs)


@pytest.mark.parametrize(
    ("verb", "resource", "allowed"),
    [("create", "jobs", "yes"), ("list", "secrets", "no"), ("watch", "secrets", "no"), ("create", "pods", "no")],
)
def test_the_operator_has_minimal_permissions(shared_namespace, operator, verb, resource, allowed):
    account = f"--as=system:serviceaccount:{operator.name}:fimjob"
    assert shared_namespace.run_kubectl("auth", "can-i", verb, resource, account, check=False).stdout.strip() == allowed


def test_editors_may_create_fimjobs_and_viewers_may_read_them(other_namespace):
    for role in ("edit", "view"):
        other_namespace.run_kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    checks = [("edit", "create"), ("view", "list"), ("view", "create")]
    responses = [
        other_namespace.run_kubectl("auth", "can-i", verb, "fimjobs", f"--as={user}", check=False)
        for user, verb in checks
    ]
    assert [response.stdout.strip() for response in responses] == ["yes", "yes", "no"]


def test_exactly_one_of_two_jobs_commits_a_shared_output_and_its_retry_reuses_it(namespace, volume, make_tiny_spec):
    first = make_tiny_spec(workers=make_workers(1, SHARE_MILLICORES // 2))
    specs = [first, first | {"itemsets": {"minCount": 3}}]
    ends = [job.wait_for_completion() for job in namespace.submit(*specs)]
    assert sorted(status["phase"] for status in ends) == ["Failed", "Succeeded"]
    winner = [status["phase"] for status in ends].index("Succeeded")
    output = volume.get_output_path(first)
    rows = (7, 3)
    assert compute_digest(output)[0] == read_summary(output)["rows"] == rows[winner]

    before = read_summary(output)
    retry = namespace.submit(specs[winner])
    assert retry.wait_for_success()["result"].items() >= {"rows": rows[winner], "reused": True}.items()
    assert "already holds" in retry.status["message"]
    assert (namespace.read_events(retry.get_last_coordinator(), "stage"), read_summary(output)) == ([], before)

    namespace.submit(specs[1 - winner] | {"output": first["output"] | {"overwrite": True}}).wait_for_success()
    assert compute_digest(output)[0] == rows[1 - winner]
