"""What a user is told when a job is wrong or cannot run."""

import re
from functools import partial

import pytest

from fimjob_operator.snapshot import get_completion_index
from tests.e2e.capacity import make_workers, shares
from tests.e2e.cluster import build_manifest, wait_until
from tests.e2e.rows import compute_digest
from tests.e2e.storage import DISCARD


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"itemsets": {"minSupport": 0}}, "minSupport in body should be greater than 0"),
        ({"itemsets": {"minSupport": 1.5}}, "minSupport in body should be less than or equal to 1"),
        ({"itemsets": {}}, "a threshold is missing"),
        ({"itemsets": {"minCount": 2, "maxLenght": 3}}, 'unknown field "spec.itemsets.maxLenght"'),
        ({"pairs": {"minCount": 2}}, "exactly one of itemsets, pairs and rules"),
        ({"output": {}}, "spec.output.path: Required"),
        ({"volumes": [{"mountPath": "/data"}]}, "exactly one of claimName"),
        ({"volumes": [{"mountPath": "/data", "ephemeral": True}]}, "needs a size"),
        ({"workers": {"memory": 512}}, "memory needs a unit"),
        ({"workers": {"memory": "512m"}}, "memory needs a unit"),
    ],
)
def test_the_api_server_rejects_a_wrong_spec(shared_namespace, make_tiny_spec, fields, expected_message):
    assert (
        expected_message
        in shared_namespace.apply(build_manifest(make_tiny_spec(**fields), name="wrong"), check=False).stderr
    )


@pytest.mark.parametrize("name", ["a" * 54, "a.b", "1st"])
def test_the_api_server_rejects_a_name_that_pods_could_not_have(shared_namespace, make_tiny_spec, name):
    assert "at most 53" in shared_namespace.apply(build_manifest(make_tiny_spec(), name=name), check=False).stderr


def test_only_the_job_conventions_can_be_changed(namespace, make_tiny_spec):
    spec = make_tiny_spec(suspend=True, itemsets={"minSupport": 0.5})
    namespace.apply(build_manifest(spec, name="fixed"))
    namespace.apply(build_manifest(spec | {"backoffLimit": 1, "activeDeadlineSeconds": 9}, name="fixed"))
    namespace.apply(build_manifest(spec | {"workers": {"count": 2, "memory": 384 << 20, "cpu": 0.8}}, name="fixed"))
    others = ({"itemsets": {"minSupport": 0.6}}, {"input": {"path": "/data/other"}}, {"beta": 0.5})
    for change in (*others, {"workers": {"memory": "385Mi"}}):
        assert "is immutable" in namespace.apply(build_manifest(spec | change, name="fixed"), check=False).stderr


def test_kubectl_explains_a_field(shared_namespace):
    assert "share of baskets" in shared_namespace.run_kubectl("explain", "fimjob.spec.itemsets.minSupport")


@shares(2)
def test_bad_input_fails_at_once_with_its_message_and_changes_nothing(namespace, volume, make_tiny_spec):
    make_tiny_spec = partial(make_tiny_spec, workers=make_workers(1, 250))
    (volume.directory / "taken").mkdir()
    (volume.directory / "taken").chmod(0o777)
    volume.write("taken/thesis.txt", b"mine")
    (volume.directory / "locked").mkdir(mode=0o555)
    before = sorted(volume.directory.rglob("*"))
    cases = [
        (
            make_tiny_spec(input={"path": "/data/missing-$(HOME).dat"}, workers=make_workers(2, 500)),
            "InvalidInput",
            r"missing-\$\(HOME\)\.dat",
            True,
        ),
        (make_tiny_spec(output={"path": "/data/taken", "overwrite": True}), "InvalidInput", "thesis.txt", True),
        (make_tiny_spec(maxResults=3), "TooManyResults", "maxResults", True),
        (make_tiny_spec(workers={"memory": "128Mi", "cpu": "250m"}), "OutOfMemory", "at least", True),
        # The container runtime decides which group the user gets.
        (make_tiny_spec(output={"path": "/data/locked/out"}), "InvalidInput", r"user 65532, .* Set pod\.fsGroup", True),
        (make_tiny_spec(volumes=[{"emptyDir": True, "mountPath": "/data"}]), "InvalidInput", "would be lost", False),
        (make_tiny_spec(itemsets={"minSupport": "150%"}), "InvalidInput", "minSupport", False),
        (make_tiny_spec(pod={"affinity": {"nodeAfinity": {}}}), "InvalidInput", "nodeAfinity", False),
    ]
    for job, (_, reason, expected_message, has_log) in zip(
        namespace.submit(*(case[0] for case in cases)), cases, strict=True
    ):
        assert re.search(expected_message, job.wait_for_status(phase="Failed", reason=reason)["message"])
        if has_log:
            job.wait_for_batch_job("Failed")
        job.wait_for_pods_to_stop()
        attempts = [pod for pod in job.list_pods() if get_completion_index(pod) == 0]
        exit_reasons = [
            exit_status["reason"] for pod in attempts for exit_status in namespace.read_events(pod, "verdict")
        ]
        assert exit_reasons == ([reason] if has_log else [])
    assert sorted(volume.directory.rglob("*")) == before


def test_the_reason_a_job_cannot_run_shows_in_get_and_describe(namespace, volume, make_tiny_spec):
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}}
    namespace.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "one"}, "spec": claim})
    # The engine stays within its limit, so the pod is given a leak. The runtime takes a moment to watch for kills.
    volume.write("sitecustomize.py", b"import time; time.sleep(2); leak = b'x' * 2**30")
    leaking = {"env": [{"name": "PYTHONPATH", "value": "/data"}]}
    nowhere = {"nodeSelector": {"no-such": "node"}}
    make_tiny_spec = partial(make_tiny_spec, workers=make_workers(1, 250))
    cases = [
        (make_tiny_spec(pod=nowhere), "Unschedulable", "node affinity/selector"),
        (make_tiny_spec(volumes=[{"claimName": "absent", "mountPath": "/data"}]), "ClaimNotFound", "absent"),
        (
            make_tiny_spec(volumes=[{"claimName": "one", "mountPath": "/data"}], workers=make_workers(2)),
            "ClaimNotShared",
            "ReadWriteMany",
        ),
        (
            make_tiny_spec(volumes=[{"configMapName": "absent", "mountPath": "/m"}, *make_tiny_spec()["volumes"]]),
            "FailedMount",
            "absent",
        ),
        (make_tiny_spec(pod={"serviceAccountName": "absent"}), "Forbidden", "absent"),
        (make_tiny_spec(pod=leaking, backoffLimit=0), "OutOfMemory", "OOM-killed"),
        (make_tiny_spec(pod=nowhere, startupDeadlineSeconds=4), "StartupDeadlineExceeded", "Unschedulable"),
        (make_tiny_spec(pod=nowhere, activeDeadlineSeconds=2), "DeadlineExceeded", "deadline"),
        (make_tiny_spec(pod={"envFrom": [{"secretRef": {"name": "absent"}}]}), "SecretNotFound", "absent"),
    ]
    jobs = namespace.submit(*(case[0] for case in cases))
    for job, (_, reason, expected_message) in zip(jobs, cases, strict=True):
        status = job.wait_for_status(reason=reason)
        assert expected_message in status["message"]
        assert reason in namespace.run_kubectl("get", "fimjob", job.name)
        wait_until(lambda job=job, reason=reason: reason in get_described_events(job), f"the event {reason}")
        if status["phase"] == "Failed":
            job.wait_for_pods_to_stop()

    [pod] = jobs[-1].list_pods()
    namespace.run_kubectl("set", "image", f"pod/{pod['metadata']['name']}", "worker=fimjob-absent:0")
    assert "fimjob-absent" in jobs[-1].wait_for_status(reason="ImagePullFailed")["message"]


def get_described_events(job):
    return job.namespace.run_kubectl("describe", "fimjob", job.name).partition("\nEvents:")[2]


def test_an_exceeded_quota_keeps_a_job_pending_with_a_reason(other_namespace, make_tiny_spec):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}}
    other_namespace.apply(quota | {"spec": {"hard": {"limits.memory": "100Mi"}}})
    other_namespace.run_kubectl("wait", "quota/small", "--for=jsonpath={.status.used}", "--timeout=4m")
    job = other_namespace.submit(
        make_tiny_spec(volumes=[{"emptyDir": True, "mountPath": "/data"}]), annotations=DISCARD
    )
    assert "limits.memory" in job.wait_for_status(phase="Pending", reason="QuotaExceeded")["message"]


def test_a_queued_job_waits_until_its_batch_job_is_admitted(namespace, volume, make_tiny_spec):
    spec = make_tiny_spec(itemsets={"minCount": 99})
    job = namespace.submit(spec, labels={"kueue.x-k8s.io/queue-name": "team"})
    job.wait_for_status(phase="Suspended", reason="Queued")
    [child] = namespace.run_kubectl("get", "jobs", "--selector=kueue.x-k8s.io/queue-name=team", "--output=name").split()
    namespace.run_kubectl("patch", child, '--patch={"spec": {"suspend": false}}')
    assert job.wait_for_success()["result"]["rows"] == 0
    assert compute_digest(volume.get_output_path(spec)) == (0, None)
    assert "The result is empty" in str(job.status["warnings"])
    wait_until(lambda: "EmptyResult" in get_described_events(job), "the warning")
