"""Pods that are lost, that crash, that have a sidecar, and that are added or removed."""

import json

import pytest

from fimjob.cluster.contract import SPEC_VARIABLE, ExitStatus
from fimjob.cluster.pod import encode_exit_status
from fimjob_operator.decide.pods import FAILURES_ANNOTATION
from fimjob_operator.snapshot import ADDRESS_ANNOTATION
from tests.operator.fake_api_server import SUCCESS, FakeApiServer, format_past_time

DISRUPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
STOPPED = {"exitCode": 143, "reason": "Error"}


def start_running_job(**spec):
    server = FakeApiServer(**spec)
    server.reconcile_twice()
    server.add_running_pod(0)
    server.reconcile_twice()
    return server


def add_sidecar(pod):
    pod["spec"]["containers"] = [{"name": "proxy"}, *pod["spec"]["containers"]]
    pod["status"]["phase"] = "Running"
    return pod


@pytest.mark.parametrize(
    ("state", "metadata", "status", "expected_message"),
    [
        ({"terminated": STOPPED}, {}, {"conditions": [DISRUPTED]}, "PreemptionByScheduler"),
        ({"terminated": STOPPED}, {"deletionTimestamp": format_past_time(0)}, {}, "it was deleted"),
        ({"terminated": {"exitCode": 255, "reason": "Unknown"}}, {}, {}, "node has restarted"),
        ({}, {}, {"reason": "OutOfcpu", "message": "Pod was rejected: no room"}, "no room"),
    ],
)
def test_a_pod_disrupted_by_the_cluster_does_not_count_against_the_backoff_limit(
    state, metadata, status, expected_message
):
    server = start_running_job(backoffLimit=0)
    pod = server.add_pod(1, "Failed", **state)
    pod["metadata"] |= metadata
    pod["status"] |= status
    server.reconcile_twice()
    assert server.state == ("Running", "PodLost")
    assert expected_message in server.status["message"]


def test_crashes_count_against_the_backoff_limit_and_so_does_a_full_scratch_volume():
    server = start_running_job(backoffLimit=1)
    server.add_terminated_pod(1, code=1, reason="Error")
    server.reconcile_twice()
    assert server.state == ("Running", "PodFailed")
    full = server.add_terminated_pod(1, code=137, reason="ContainerStatusUnknown")
    full["status"] |= {"reason": "Evicted", "message": "Usage of EmptyDir volume exceeds the limit"}
    server.reconcile_twice()
    assert server.state == ("Failed", "BackoffLimitExceeded")
    assert "EmptyDir" in server.status["message"]
    assert server.job_conditions == [("FailureTarget", "BackoffLimitExceeded")]


def test_the_failure_count_annotation_is_reset():
    server = start_running_job()
    pod = server.add_running_pod(1)
    pod["metadata"]["annotations"][FAILURES_ANNOTATION] = "5"
    server.reconcile_twice()
    assert pod["metadata"]["annotations"][FAILURES_ANNOTATION] == "0"
    assert "backoffLimitPerIndex" in server.job["spec"] and "podFailurePolicy" not in server.job["spec"]


def test_workers_receive_the_address_of_the_newest_pod_0():
    server = start_running_job()
    worker = server.add_running_pod(1)
    for host, address in (("127.0.0.2", "127.0.0.2:7070"), ("::1", "[::1]:7070")):
        server.add_pod(0)["status"]["podIP"] = host
        server.reconcile_twice()
        assert worker["metadata"]["annotations"][ADDRESS_ANNOTATION] == address


def test_a_crashed_pod_that_a_sidecar_keeps_running_is_ended():
    server = start_running_job()
    pod = add_sidecar(server.add_terminated_pod(0, code=137, reason="OOMKilled"))
    healthy = add_sidecar(server.add_running_pod(1))
    server.reconcile_twice()
    assert server.state == ("Running", "OutOfMemory")
    assert [sidecar_pod["spec"].get("activeDeadlineSeconds") for sidecar_pod in (pod, healthy)] == [1, None]


def test_with_a_sidecar_the_job_succeeds_once_pod_0_has_been_ended():
    server = start_running_job()
    pod = add_sidecar(server.add_terminated_pod(0, SUCCESS))
    server.reconcile_twice()
    assert (server.status["phase"], pod["spec"]["activeDeadlineSeconds"], server.job_conditions) == ("Succeeded", 1, [])
    pod["status"]["phase"] = "Failed"
    server.reconcile_twice()
    assert server.job_conditions == [("SuccessCriteriaMet", "Completed")]


@pytest.mark.parametrize("container_count", [4, 5, 7, 30])
@pytest.mark.parametrize(
    ("message", "warnings"), [('é\x01"' * 2000, []), ("7 rows.", ['a "b" é\x01'] * 400)], ids=["message", "warnings"]
)
def test_a_termination_message_that_the_kubelet_truncates_still_gives_the_result(container_count, message, warnings):
    server = start_running_job()
    encoded = encode_exit_status(ExitStatus(True, "Completed", message, baskets=4, rows=7, warnings=warnings))
    truncated = encoded[: 12 * 1024 // container_count]
    assert truncated != encoded
    server.add_pod(0, "Succeeded", terminated={"exitCode": 0, "message": truncated.decode(errors="ignore")})
    server.reconcile_twice()
    assert server.state == ("Succeeded", "Completed")
    assert server.status["result"] == {"baskets": 4, "rows": 7, "path": "/data/result"}
    assert server.status["message"][:7] == message[:7]
    assert server.status.get("warnings", [])[:1] == warnings[:1]


def test_a_new_count_resizes_the_job_which_keeps_its_plan_through_a_suspension():
    server = start_running_job()
    for count in (5, 1):
        server.update_spec(workers={"count": count})
        server.reconcile_twice()
        assert (server.job["spec"]["completions"], server.job["spec"]["parallelism"]) == (count, count)
    for suspend in (True, False):
        server.update_spec(suspend=suspend)
        server.reconcile_twice()
    [spec] = [entry["value"] for entry in server.template["containers"][0]["env"] if entry["name"] == SPEC_VARIABLE]
    assert (server.job["spec"]["completions"], json.loads(spec)["workers"]["count"]) == (1, 2)


def test_a_worker_that_a_smaller_count_removes_is_not_counted_while_it_stops():
    server = start_running_job()
    server.add_running_pod(1)
    server.update_spec(workers={"count": 1})
    server.reconcile_twice()
    assert server.status["message"] == "1 of 1 workers are running"


def test_a_job_on_a_claim_for_one_node_does_not_grow_and_says_why():
    server = start_running_job(workers={"count": 1})
    server.add_claim("ReadWriteOnce")
    server.update_spec(workers={"count": 3})
    server.reconcile_twice()
    assert (server.state, server.job["spec"]["completions"]) == (("Running", "ClaimNotShared"), 1)


def test_a_change_of_cpu_is_a_warning_only_if_the_quantity_differs():
    server = start_running_job()
    for cpu, warned in ((2, True), ("1000m", False)):
        server.update_spec(workers={"count": 2, "cpu": cpu})
        server.reconcile_twice()
        assert ("workers.cpu" in str(server.status.get("warnings"))) == warned
