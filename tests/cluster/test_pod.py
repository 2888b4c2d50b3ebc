import json
import os

import pytest

import fimjob
from fimjob.cluster.contract import TERMINATION_BYTES, ExitStatus
from fimjob.cluster.pod import FAILED, _with_permission_hint, encode_exit_status
from tests import markers
from tests.cluster.processes import PodLauncher
from tests.runtime.jobs import compute_expected_rows, make_spec, read_stored_rows, write_baskets


@markers.require_unix("SIGTERM, with which Kubernetes stops a pod")
def test_a_job_survives_termination_of_pod_0_and_writes_an_exit_status(tmp_path):
    baskets = write_baskets(tmp_path / "baskets.dat")
    secret = {"env": [{"name": "TOKEN", "value": "hidden-token"}]}
    with PodLauncher(
        tmp_path, make_spec(tmp_path, workers={"count": 2, "memory": "384Mi", "cpu": 1}, pod=secret)
    ) as pods:
        first = pods.start(0)
        first.terminate()
        assert (first.wait(), (tmp_path / "verdict").exists()) == (143, False)
        worker = pods.start(1)
        worker.await_event("waiting")
        second = pods.start(0)
        second.await_event("verdict")
        assert (second.wait(60), worker.wait(60)) == (0, 0)
        exit_status = pods.read_exit_status()
    assert read_stored_rows(tmp_path / "out") == compute_expected_rows(baskets)
    assert (exit_status["succeeded"], exit_status["rows"], exit_status["baskets"]) == (
        True,
        len(compute_expected_rows(baskets)),
        300,
    )
    assert {event["worker"] for event in second.events if event["event"] == "task"} == {"worker-0", "worker-1"}
    assert "reused" not in exit_status
    assert "hidden-token" not in str(second.events) + (tmp_path / "out/_summary.json").read_text()


def test_invalid_input_writes_an_exit_status_instead_of_crashing(tmp_path):
    with PodLauncher(tmp_path, make_spec(tmp_path)) as pods:
        assert pods.start(0).wait() == FAILED
        assert (
            pods.read_exit_status()["reason"] == "InvalidInput" and "baskets.dat" in pods.read_exit_status()["message"]
        )
    assert not (tmp_path / "out").exists()


@markers.require_unix("user ids")
def test_an_output_that_the_pods_user_cannot_write_gets_a_hint(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode, **_: not str(path).startswith(str(tmp_path)))
    with pytest.raises(fimjob.InvalidInput) as error_info:
        fimjob.itemsets([[1]], min_count=1, output=tmp_path / "out")
    message = _with_permission_hint(str(error_info.value))
    assert f"user {os.getuid()}" in message and "fsGroup" in message


def test_a_long_exit_status_is_truncated_to_valid_json():
    data = encode_exit_status(ExitStatus(False, "InvalidInput", "é\x01\udc80" * 5000, warnings=["\udc80" * 900] * 9))
    assert len(data) <= TERMINATION_BYTES and json.loads(data)["message"].startswith("é\x01")
