import pytest

from tests.operator.fake_api_server import SPEC, FakeApiServer

UNSCHEDULABLE = [{"type": "PodScheduled", "status": "False", "message": "0/2 nodes are available"}]
NODE_LOST = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]


@pytest.fixture
def server():
    server = FakeApiServer()
    server.reconcile_twice()
    return server


@pytest.mark.parametrize(
    ("pod", "reason", "detail"),
    [
        ({"conditions": UNSCHEDULABLE}, "Unschedulable", "0/2 nodes"),
        ({"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}}, "ImagePullFailed", "no such tag"),
        (
            {"waiting": {"reason": "CreateContainerConfigError", "message": 'secret "keys" not found'}},
            "SecretNotFound",
            "keys",
        ),
        ({"waiting": {"reason": "ContainerCreating"}}, "Running", "1 of 2 workers"),
        ({"phase": "Running", "conditions": NODE_LOST, "running": {"startedAt": ""}}, "NodeNotReady", "node a"),
        ({"phase": "Failed", "terminated": {"exitCode": 137, "reason": "OOMKilled"}}, "OutOfMemory", "workers.memory"),
        ({"phase": "Failed", "terminated": {"exitCode": 137, "reason": "Error"}}, "PodFailed", "exit code 137"),
    ],
)
def test_a_worker_that_does_not_run_shows_why_until_it_does(server, pod, reason, detail):
    server.add_running_pod(0), server.add_pod(1, **pod)
    server.reconcile_twice()
    assert server.state == ("Running", reason)
    assert detail in server.status["message"]

    server.add_running_pod(1)
    server.reconcile_twice()
    assert server.state == ("Running", "Running")


def test_a_volume_that_does_not_mount_shows_its_event(server):
    server.add_warning_event(
        server.add_pod(0, waiting={"reason": "ContainerCreating"}), "FailedMount", "no route to the server"
    )
    server.reconcile_twice()
    assert server.state == ("Pending", "FailedMount")


def test_a_quota_on_pods_shows_until_they_exist(server):
    server.add_warning_event(server.job, "FailedCreate", "pods is forbidden: exceeded quota: small")
    server.reconcile_twice()
    assert server.state == ("Pending", "QuotaExceeded")
    server.add_pod(0), server.add_pod(1)
    server.reconcile_twice()
    assert server.state == ("Pending", "Starting")


@pytest.mark.parametrize(
    ("rejection", "state"),
    [
        ((403, "exceeded quota: small"), ("Pending", "QuotaExceeded")),
        ((403, "denied by a policy"), ("Pending", "Forbidden")),
        ((422, "labels: Invalid value"), ("Failed", "InvalidInput")),
    ],
)
def test_a_child_that_is_rejected_shows_the_servers_message(rejection, state):
    server = FakeApiServer()
    server.create_errors["jobs"] = rejection
    server.reconcile_twice()
    assert (server.state, server.status["message"]) == (state, rejection[1])


def test_pod_0_is_retried_once_after_an_oom_kill(server):
    for phase in ("Running", "Failed"):
        server.add_terminated_pod(0, code=137, reason="OOMKilled")
        server.reconcile_twice()
        assert server.state == (phase, "OutOfMemory")


def test_a_job_waits_for_its_claim():
    server = FakeApiServer()
    del server.objects["persistentvolumeclaims", "data"]
    server.reconcile_twice()
    assert (server.state, server.list_objects("jobs")) == (("Pending", "ClaimNotFound"), [])
    server.add_claim("ReadWriteMany")
    server.reconcile_twice()
    assert len(server.list_objects("jobs")) == 1


@pytest.mark.parametrize(("count", "state"), [(1, ("Pending", "Starting")), (2, ("Failed", "ClaimNotShared"))])
def test_a_claim_for_one_node_serves_one_worker(count, state):
    server = FakeApiServer(workers={"count": count})
    server.add_claim("ReadWriteOnce")
    server.reconcile_twice()
    assert server.state == state


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ({"itemsets": {"minSupport": "200%"}}, "minSupport"),
        ({"workers": {"cpu": "lots"}}, "cpu"),
        ({"input": {"path": ["/data/a.dat", "b.dat"]}}, "spec.input.path 'b.dat'"),
        ({"output": {"path": "/data/../tmp/result"}}, "spec.output.path"),
        ({"output": {"path": "/database"}}, "spec.output.path"),
        ({"itemsets": None, "recommend": {"rules": "/elsewhere/rules"}}, "'/elsewhere/rules' is neither under"),
        ({"workDir": "/tmp/work"}, "spec.workDir"),
        ({"volumes": [{"claimName": "data", "mountPath": "/data", "readOnly": True}]}, "read-only"),
        ({"volumes": [{"secretName": "keys", "mountPath": "/data"}]}, "read-only"),
        ({"volumes": [{"emptyDir": True, "mountPath": "/data"}], "workers": {}}, "would be lost"),
        ({"volumes": [{"ephemeral": True, "size": "1Gi", "mountPath": "/data"}], "workers": {}}, "would be lost"),
        ({"volumes": [*SPEC["volumes"], {"emptyDir": True, "mountPath": "/w"}], "workDir": "/w"}, "cannot share"),
    ],
)
def test_a_job_that_could_not_work_fails_without_any_child(spec, expected_message):
    server = FakeApiServer(**spec)
    server.reconcile_twice()
    assert server.state == ("Failed", "InvalidInput")
    assert expected_message in server.status["message"]
    assert {kind for kind, _ in server.objects} == {"fimjobs", "persistentvolumeclaims", "events"}
