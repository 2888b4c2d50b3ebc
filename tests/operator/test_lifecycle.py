import pytest

from fimjob.cluster.contract import Progress
from fimjob.spec.summary import Plan
from tests.operator.fake_api_server import CHILD, SUCCESS, FakeApiServer, format_past_time

QUEUE = {"kueue.x-k8s.io/queue-name": "team"}


def start_job(**spec):
    server = FakeApiServer(**spec)
    server.reconcile_twice()
    return server


def get_conditions(server):
    return {entry["type"]: entry["status"] for entry in server.status["conditions"]}


def test_a_job_goes_from_pending_through_running_to_succeeded(progress_responses):
    server = start_job()
    assert (server.state, server.status["jobName"]) == (("Pending", "Starting"), CHILD)

    server.add_running_pod(0), server.add_running_pod(1)
    progress_responses.append(Progress("pairs", 41.7, 5, 12, 2, Plan(beta=0.25), ["an odd item"]))
    server.reconcile_twice()
    assert (server.state, get_conditions(server)) == (("Running", "Running"), {"WorkersReady": "True"})
    assert server.status["progress"] == {"stage": "pairs", "percent": 41, "tasksDone": 5, "tasks": 12, "workers": 2}
    assert server.status["plan"] == {**dict.fromkeys(SUCCESS["plan"], 0), "beta": 0.25}

    server.add_terminated_pod(0, SUCCESS)
    assert server.reconcile_twice() is None
    assert (server.state, get_conditions(server)) == (("Succeeded", "Completed"), {"Complete": "True"})
    assert server.status["result"] == {"baskets": 4, "rows": 7, "path": "/data/result"}
    assert server.status["plan"] == SUCCESS["plan"]
    assert [event["reason"] for event in server.list_objects("events")] == ["Starting", "Note", "Running", "Completed"]


def test_a_reconcile_without_changes_writes_nothing():
    server = start_job()
    server.calls.clear()
    server.reconcile()
    assert {method for method, _ in server.calls} == {"GET"}


def test_progress_stays_while_pod_0_does_not_respond(progress_responses):
    server = start_job()
    server.add_running_pod(0)
    for progress in (Progress("pairs", 50.0), None, Progress()):
        progress_responses.append(progress)
        server.reconcile_twice()
        assert server.status["progress"]["percent"] == 50


def test_a_failed_exit_status_becomes_the_status_and_fails_the_job():
    server = start_job()
    server.add_terminated_pod(
        0, {"succeeded": False, "reason": "TooManyResults", "message": "raise minSupport"}, code=2
    )
    server.reconcile_twice()
    assert (server.state, server.status["message"]) == (("Failed", "TooManyResults"), "raise minSupport")
    assert (get_conditions(server), server.job_conditions) == (
        {"Failed": "True"},
        [("FailureTarget", "TooManyResults")],
    )


def test_an_empty_result_and_the_exit_status_warnings_are_in_the_status_and_in_events():
    server = start_job()
    server.add_terminated_pod(0, SUCCESS | {"rows": 0, "warnings": ["an odd item"], "reused": True})
    server.reconcile_twice()
    assert (server.state, server.status["result"]["reused"]) == (("Succeeded", "Completed"), True)
    assert [text[:19] for text in server.status["warnings"]] == ["an odd item", "The result is empty"]
    assert [event["reason"] for event in server.list_objects("events") if event["type"] == "Warning"] == [
        "Note",
        "EmptyResult",
    ]


def test_of_two_exit_statuses_the_success_counts():
    server = start_job()
    for exit_status in ({"succeeded": False, "reason": "StorageError", "message": ""}, SUCCESS, None):
        server.add_terminated_pod(0, exit_status)
    server.set_job_condition("Failed", "BackoffLimitExceeded")
    server.reconcile_twice()
    assert server.status["phase"] == "Succeeded"


def test_a_pod_0_without_an_exit_status_fails_the_job():
    server = start_job()
    server.add_terminated_pod(0)
    server.reconcile_twice()
    assert server.state == ("Failed", "NoVerdict")


def test_the_job_is_recreated_if_pod_0_is_deleted_before_its_exit_status_is_read():
    server = start_job()
    first = server.job["metadata"]["uid"]
    server.set_job_condition("Complete")
    server.reconcile_twice()
    assert server.job["metadata"]["uid"] != first
    assert server.status["phase"] == "Pending"


@pytest.mark.parametrize(
    ("metadata", "expected_conditions"),
    [({}, []), ({"deletionTimestamp": format_past_time(0)}, [("SuccessCriteriaMet", "Completed")])],
)
def test_the_job_is_ended_only_if_it_would_replace_the_pod_that_wrote_the_exit_status(metadata, expected_conditions):
    server = start_job()
    server.add_terminated_pod(0, SUCCESS)["metadata"] |= metadata
    server.reconcile_twice()
    assert (server.status["phase"], server.job_conditions) == ("Succeeded", expected_conditions)


def test_a_finished_job_is_never_run_again():
    server = start_job()
    server.add_terminated_pod(0, SUCCESS)
    server.reconcile_twice()
    del server.objects["jobs", CHILD]
    server.update_spec(suspend=True)
    server.reconcile_twice()
    assert (server.list_objects("jobs"), server.status["phase"]) == ([], "Succeeded")


def test_suspending_removes_the_job_and_stops_the_deadlines():
    server = start_job(activeDeadlineSeconds=700)
    server.status["startTime"] = format_past_time(500)
    server.update_spec(suspend=True)
    server.reconcile_twice()
    assert (server.list_objects("jobs"), server.state) == ([], ("Suspended", "Suspended"))
    assert "startTime" not in server.status

    server.update_spec(suspend=False, activeDeadlineSeconds=None, startupDeadlineSeconds=100)
    server.reconcile_twice()
    assert [server.job["spec"][key] for key in ("suspend", "activeDeadlineSeconds")] == [False, None]
    assert (server.status["phase"], get_conditions(server)["Suspended"]) == ("Pending", "False")
    assert {entry["observedGeneration"] for entry in server.status["conditions"]} == {3}


def test_a_job_created_suspended_starts_nothing():
    server = start_job(suspend=True)
    assert (server.list_objects("jobs"), server.status["phase"]) == ([], "Suspended")


def test_kueue_alone_lets_a_queued_job_run():
    server = start_job(labels=QUEUE)
    assert QUEUE.items() <= server.job["metadata"]["labels"].items()
    assert (server.job["spec"]["suspend"], server.state) == (True, ("Suspended", "Queued"))

    server.job["spec"]["suspend"] = False
    server.reconcile_twice()
    assert (server.job["spec"]["suspend"], server.status["phase"]) == (False, "Pending")

    server.update_spec(suspend=True)
    server.reconcile_twice()
    assert (server.list_objects("jobs"), server.state) == ([], ("Suspended", "Suspended"))


def test_a_job_that_kueue_suspends_without_a_queue_name_stays_suspended():
    """Under manageJobsWithoutQueueName, Kueue's webhook suspends each Job as it is created."""
    server = FakeApiServer()
    server.reconcile()
    server.job["spec"]["suspend"] = True
    server.reconcile_twice()
    assert (server.job["spec"]["suspend"], server.state) == (True, ("Suspended", "Queued"))


def test_a_job_that_cannot_start_fails_with_the_cause_and_is_stopped():
    server = start_job()
    server.add_unschedulable_pod(0)
    server.status["startTime"] = format_past_time(601)
    server.reconcile_twice()
    assert server.state == ("Failed", "StartupDeadlineExceeded")
    assert "Insufficient cpu" in server.status["message"]
    assert server.job_conditions == [("FailureTarget", "StartupDeadlineExceeded")]


def test_workers_are_scaled_down_for_an_unschedulable_pod_0():
    server = start_job()

    def reconcile_parallelism():
        server.reconcile_twice()
        return server.job["spec"]["parallelism"]

    coordinator = server.add_unschedulable_pod(0, seconds=60)
    assert reconcile_parallelism() == 2
    worker = server.add_running_pod(1)
    assert reconcile_parallelism() == 0
    coordinator["metadata"]["deletionTimestamp"] = worker["metadata"]["deletionTimestamp"] = format_past_time(0)
    assert reconcile_parallelism() == 1
    server.add_unschedulable_pod(0, seconds=60)
    assert reconcile_parallelism() == 1
    server.add_running_pod(0)
    assert reconcile_parallelism() == 2


def test_the_startup_deadline_does_not_apply_to_a_job_that_has_started():
    server = start_job()
    server.status["startTime"] = format_past_time(601)
    pod = server.add_running_pod(0)
    server.reconcile_twice()
    pod["metadata"]["deletionTimestamp"] = format_past_time(0)
    server.reconcile_twice()
    assert server.status["phase"] == "Running"


def test_the_active_deadline_holds_before_there_is_a_job():
    server = FakeApiServer(activeDeadlineSeconds=5)
    del server.objects["persistentvolumeclaims", "data"]
    server.reconcile_twice()
    server.status["startTime"] = format_past_time(7)
    server.reconcile_twice()
    assert server.state == ("Failed", "DeadlineExceeded")


@pytest.mark.parametrize("reason", ["DeadlineExceeded", "BackoffLimitExceeded"])
def test_the_jobs_failure_keeps_its_reason(reason):
    server = start_job()
    server.add_terminated_pod(0, code=1, reason="Error")
    server.set_job_condition("FailureTarget", reason, "too much")
    server.reconcile_twice()
    assert server.state == ("Failed", reason)


def test_a_finished_job_is_deleted_after_its_time_to_live():
    server = start_job(ttlSecondsAfterFinished=100)
    server.add_terminated_pod(0, SUCCESS)
    assert 90 < server.reconcile_twice() <= 100
    server.status["completionTime"] = format_past_time(102)
    server.reconcile()
    assert server.list_objects("fimjobs") == []
    assert server.reconcile() is None
