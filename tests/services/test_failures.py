"""Jobs in real processes that are killed, suspended or disconnected from their object store."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from fimjob.io.storage import open_directory
from fimjob.runtime.execute import execute
from fimjob.spec.loading.manifest import API_VERSION, from_spec
from tests.cluster.processes import PodLauncher
from tests.runtime import jobs
from tests.runtime.harness import wait_until

WORKERS = {"count": 2, "memory": "384Mi", "cpu": 1}


@pytest.mark.parametrize("kind", ["itemsets", "pairs"])
def test_pods_mine_through_s3_and_an_outage(tmp_path, url, server, kind):
    baskets = jobs.write_baskets(tmp_path / "baskets.dat")
    open_directory(url).write("in/baskets.dat", (tmp_path / "baskets.dat").read_bytes())
    paths = {"input": {"path": f"{url}/in"}, "output": {"path": f"{url}/out"}}
    with PodLauncher(tmp_path, jobs.make_spec(tmp_path, kind, workers=WORKERS, **paths)) as pods:
        coordinator = pods.start(0)
        worker = pods.start(1)
        if kind == "itemsets":
            coordinator.await_event("stage", stage="compress")
            server.kill()
            time.sleep(2)
            assert coordinator.poll() is None
            server.start()
        assert coordinator.await_event("verdict")["succeeded"]
        assert (coordinator.wait(60), worker.wait(60)) == (0, 0)
    assert jobs.read_stored_rows(f"{url}/out") == jobs.compute_expected_rows(baskets, kind)


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    """A job of several seconds with few rows, and those rows from an undisturbed run."""
    directory = tmp_path_factory.mktemp("long")
    baskets = np.random.default_rng(0).random((100_000, 64)) < 0.5
    (directory / "baskets.dat").write_text("".join(" ".join(map(str, row.nonzero()[0])) + "\n" for row in baskets))
    spec = {"input": {"path": str(directory / "baskets.dat")}, "itemsets": {"minCount": 1695, "minLength": 6}}
    execute(from_spec(spec | {"output": {"path": str(directory / "out")}}))
    rows = jobs.read_stored_rows(directory / "out")
    assert len(rows) > 1000
    return lambda output: spec | {"output": {"path": str(output)}, "workers": WORKERS}, rows


def test_a_suspended_workers_task_is_reassigned(tmp_path, long_job):
    spec, rows = long_job
    with PodLauncher(tmp_path, spec(tmp_path / "out")) as pods:
        coordinator = pods.start(0)
        worker = pods.start(1)
        coordinator.await_event("stage", stage="local mining")
        worker.send_signal(signal.SIGSTOP)
        assert coordinator.await_event("lost")["tasks"] == 1
        worker.send_signal(signal.SIGCONT)
        assert coordinator.await_event("verdict")["succeeded"]
    assert jobs.read_stored_rows(tmp_path / "out") == rows


def test_a_restarted_coordinator_repeats_no_journaled_task(tmp_path, long_job):
    spec, rows = long_job
    with PodLauncher(tmp_path, spec(tmp_path / "out")) as pods:
        first = pods.start(0)
        _ = pods.start(1)
        first.await_event("task", stage="local mining")
        first.kill()
        first.wait()
        second = pods.start(0)
        assert second.await_event("verdict")["succeeded"]
    before, after = ([event for event in pod.events if event["event"] == "task"] for pod in (first, second))
    assert not {event["task"] for event in before} & {event["task"] for event in after}
    assert {event["stage"] for event in after} == {"local mining", "write"}
    assert jobs.read_stored_rows(tmp_path / "out") == rows


@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)]
)
def test_a_stopped_local_run_resumes_when_it_is_run_again(tmp_path, long_job, signal_number, expected_exit_code):
    spec, rows = long_job
    manifest = {"apiVersion": API_VERSION, "kind": "FIMJob", "spec": spec(tmp_path / "out") | {"threads": 1}}
    (tmp_path / "job.yaml").write_text(json.dumps(manifest))
    command = [sys.executable, "-m", "fimjob", "run", tmp_path / "job.yaml"]
    with subprocess.Popen(command) as first:
        wait_until(lambda: list(tmp_path.glob("out/_work/_run-*/journal/*/0")), 60)
        first.send_signal(signal_number)
        assert first.wait() == expected_exit_code
    assert os.listdir(tmp_path / "out") == ["_work"]
    assert "Resumed" in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert jobs.read_stored_rows(tmp_path / "out") == rows
