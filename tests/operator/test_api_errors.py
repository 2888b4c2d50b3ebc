import pytest

from fimjob.kube.api import ApiError
from tests.operator.fake_api_server import SUCCESS, FakeApiServer, format_past_time


def simulate_success(server):
    yield
    server.add_pod(0)
    yield
    server.add_running_pod(0), server.add_running_pod(1)
    yield
    for suspend in (True, False):
        server.update_spec(suspend=suspend)
        yield
    server.set_job_condition("Complete")
    yield
    server.add_terminated_pod(0, SUCCESS)
    yield
    server.update_spec(ttlSecondsAfterFinished=0)
    yield


def simulate_failure(server):
    yield
    server.update_spec(activeDeadlineSeconds=99999)
    yield
    server.status["startTime"] = format_past_time(9999)
    yield


def run_scenario(scenario, injected_errors):
    """Return the API requests, and the cluster's state after each step of `scenario`."""
    server = FakeApiServer()
    states = []
    keys = set()
    server.injected_errors = injected_errors
    for _ in scenario(server):
        reconcile_count = 0
        while reconcile_count < 2:
            try:
                server.reconcile()
                reconcile_count += 1
            except ApiError as error:
                assert str(error) == "try again"
        keys |= {secret["data"]["tls.key"] for secret in server.list_objects("secrets")}
        kinds = sorted(kind for kind, _ in server.objects if kind != "events")
        states.append(
            (
                kinds,
                [dict(job["spec"]) for job in server.list_objects("jobs")],
                server.list_objects("fimjobs") and server.state,
            )
        )
    assert len(keys) == 1
    return server.calls, states


@pytest.mark.parametrize("code", [409, 429, 500])
@pytest.mark.parametrize("scenario", [simulate_success, simulate_failure])
def test_any_single_request_may_fail(scenario, code):
    calls, expected_states = run_scenario(scenario, {})
    assert {"GET", "POST", "PUT", "PATCH"} <= {method for method, _ in calls}
    for number, call in enumerate(calls, 1):
        assert run_scenario(scenario, {number: code})[1] == expected_states, call
