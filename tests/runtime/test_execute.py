import errno
import math
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import fimjob
from fimjob.errors import StorageError, TooManyResults
from fimjob.io.storage import open_directory
from fimjob.runtime import journal
from fimjob.runtime.execute import estimate_job, execute
from fimjob.runtime.listener import Listener
from tests.cluster.loopback import create_credentials, start_worker_pool
from tests.runtime import harness
from tests.runtime.jobs import compute_expected_rows, make_job, read_stored_rows, write_baskets

CREDENTIALS = create_credentials()


@pytest.fixture(autouse=True, scope="module")
def small_tasks_and_frequent_checkpoints():
    """Use tasks small enough to give several segments, and checkpoints frequent enough for a short job."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "fimjob.runtime.execute.compute_budget",
            lambda *_, **__: replace(harness.make_budget(), task_bytes=64 << 10),
        )
        for policy_name in ("LOCAL_POLICY", "POD_POLICY"):
            patch.setattr(journal, policy_name, journal.CheckpointPolicy(0.002, math.inf))
        yield


class StageListener(Listener):
    """Calls `action` when stage `stage_index` begins, once all earlier tasks are journaled under `root`."""

    def __init__(self, root=None, stage_index=None, action=None):
        self.stages, self.notes, self.tasks, self.executed_count = [], [], 0, 0
        self._root, self._stage_index, self._action = root, stage_index, action

    def on_note(self, text, warning):
        self.notes.append(text)

    def on_stage_start(self, stage, task_count):
        if len(self.stages) == self._stage_index:
            harness.wait_until(lambda: self._count_journal_records() == self.tasks)
            self._action()
        self.stages.append(stage)

    def on_task_finish(self, seconds):
        self.tasks += 1
        self.executed_count += seconds > 0

    def _count_journal_records(self):
        return sum(len(journal.read_longest_journal(open_directory(path))) for path in self._root.glob("_run-*"))


def interrupt():
    raise KeyboardInterrupt


def run_until_interrupted(job, root, stage_index, **options):
    stage_listener = StageListener(root, stage_index, interrupt)
    with pytest.raises(KeyboardInterrupt):
        execute(job, listener=stage_listener, **options)
    return stage_listener


@contextmanager
def open_runtime(worker_count):
    """Yield the options of `execute` for a local run (`worker_count` 0) or a coordinator."""
    if worker_count:
        with start_worker_pool(CREDENTIALS, worker_count) as coordinator:
            yield {"worker_pool": coordinator}
    else:
        yield {}


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(0, 4), st.sampled_from(["itemsets", "pairs"]), st.sampled_from([0.05, 0.3, 1]))
def test_rows_equal_the_oracles_for_any_number_of_workers(tmp_path_factory, seed, worker_count, kind, beta):
    directory = tmp_path_factory.mktemp("job")
    baskets = write_baskets(directory / "baskets.dat", seed)
    with open_runtime(worker_count) as options:
        summary = execute(make_job(directory, kind, beta=beta), **options)
    assert read_stored_rows(directory / "out") == compute_expected_rows(baskets, kind)
    assert len(summary.workers) >= min(worker_count, 2)
    assert sum(summary.workers.values()) == sum(stage.tasks for stage in summary.stages)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_a_job_interrupted_in_every_stage_does_each_task_once(tmp_path, worker_count):
    baskets = write_baskets(tmp_path / "baskets.dat")
    listeners = []
    with open_runtime(worker_count) as options:
        while not (listeners and listeners[-1].stages[-1] == "write"):
            listeners.append(StageListener(tmp_path / "out/_work", len(listeners) + 1, interrupt))
            try:
                summary = execute(make_job(tmp_path), listener=listeners[-1], **options)
            except KeyboardInterrupt:
                assert os.listdir(tmp_path / "out") == ["_work"]
    assert len(listeners) > 5 and summary.plan["globalRounds"] > 1
    assert sum(stage_listener.executed_count for stage_listener in listeners) == sum(summary.workers.values())
    assert read_stored_rows(tmp_path / "out") == compute_expected_rows(baskets)
    assert not (tmp_path / "out/_work").exists()


@pytest.mark.parametrize("worker_count", [0, 1])
def test_checkpoints_of_changed_input_are_not_used(tmp_path, worker_count):
    write_baskets(tmp_path / "baskets.dat")
    with open_runtime(worker_count) as options:
        run_until_interrupted(make_job(tmp_path), tmp_path / "out/_work", 3, **options)
        baskets = write_baskets(tmp_path / "baskets.dat", seed=1)
        summary = execute(make_job(tmp_path), **options)
    assert read_stored_rows(tmp_path / "out") == compute_expected_rows(baskets)
    assert not any("Resumed" in note for note in summary.notes)


def test_checkpoints_of_another_source_version_are_not_used(tmp_path, monkeypatch):
    baskets = write_baskets(tmp_path / "baskets.dat")
    with open_runtime(0) as options:
        run_until_interrupted(make_job(tmp_path), tmp_path / "out/_work", 3, **options)
        monkeypatch.setattr("fimjob.runtime.execute.get_source_digest", lambda: "of a later commit")
        summary = execute(make_job(tmp_path), **options)
    assert not any("Resumed" in note for note in summary.notes)
    assert read_stored_rows(tmp_path / "out") == compute_expected_rows(baskets)


def test_a_resumed_job_whose_blobs_are_gone_starts_over(tmp_path):
    baskets = write_baskets(tmp_path / "baskets.dat")
    job_spec = make_job(tmp_path, workDir=str(tmp_path / "work"))
    run_until_interrupted(job_spec, tmp_path / "work", 3)
    [blobs] = tmp_path.glob("work/*/blobs")
    open_directory(blobs).clear()
    stage_listener = StageListener()
    execute(job_spec, listener=stage_listener)
    assert any("Resumed" in note for note in stage_listener.notes)
    assert read_stored_rows(tmp_path / "out") == compute_expected_rows(baskets)
    assert os.listdir(tmp_path / "work") == []


@pytest.mark.parametrize("worker_count", [0, 1])
@pytest.mark.parametrize("overwrite", [False, True])
def test_two_concurrent_runs_of_a_job_report_the_same_result(tmp_path, worker_count, overwrite):
    baskets = write_baskets(tmp_path / "baskets.dat")
    job_spec = make_job(tmp_path, output={"path": str(tmp_path / "out"), "overwrite": overwrite})
    summaries = []

    def run(listener=None):
        with open_runtime(worker_count) as options:
            summaries.append(execute(job_spec, listener=listener, **options))

    run(StageListener(tmp_path / "out/_work", 3, run))
    assert summaries[0] == summaries[1]
    assert read_stored_rows(tmp_path / "out") == compute_expected_rows(baskets)


def test_a_failed_job_leaves_nothing(tmp_path):
    write_baskets(tmp_path / "baskets.dat")
    with open_runtime(2) as options, pytest.raises(TooManyResults):
        execute(make_job(tmp_path, maxResults=20), **options)
    assert os.listdir(tmp_path) == ["baskets.dat"]


def test_a_single_file_output_keeps_its_work_directory_in_the_cache_until_success(tmp_path, user_cache_directory):
    write_baskets(tmp_path / "baskets.dat")
    job_spec = make_job(tmp_path, output={"path": str(tmp_path / "out.csv")})
    run_until_interrupted(job_spec, user_cache_directory / "work", 3)
    assert any("Resumed" in note for note in execute(job_spec).notes)
    assert sorted(os.listdir(tmp_path)) == [".out.csv.fimjob", "baskets.dat", "cache", "out.csv"]
    assert os.listdir(user_cache_directory / "work") == []


@pytest.mark.parametrize("worker_count", [0, 2])
@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_a_job_that_fails_on_a_full_disk_resumes_once_space_is_free(tmp_path, monkeypatch, worker_count, output):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    baskets = write_baskets(tmp_path / "baskets.dat")
    job_spec = make_job(tmp_path, workDir=str(tmp_path / "work"), output={"path": str(tmp_path / output)})
    stage_listener = StageListener(tmp_path / "work", 3, lambda: monkeypatch.setattr(os, "fsync", raise_disk_full))
    with open_runtime(worker_count) as options, pytest.raises(StorageError, match="disk is full"):
        execute(job_spec, listener=stage_listener, **options)
    assert any((tmp_path / "work").as_posix() in note for note in stage_listener.notes)
    monkeypatch.undo()
    with open_runtime(worker_count) as options:
        assert any("Resumed" in note for note in execute(job_spec, **options).notes)
    assert {frozenset(row["items"]): row["count"] for row in fimjob.open(tmp_path / output)} == compute_expected_rows(
        baskets
    )
    assert os.listdir(tmp_path / "work") == []


@pytest.mark.parametrize("subdirectory", ["journal", "blobs"])
def test_a_temporarily_unreadable_work_directory_is_not_deleted(tmp_path, monkeypatch, subdirectory):
    def make_failing(call):
        def fail(path, *args, **options):
            if f"/{subdirectory}/" in str(path).replace(os.sep, "/"):
                raise OSError(errno.EIO, "Input/output error")
            return call(path, *args, **options)

        return fail

    baskets = write_baskets(tmp_path / "baskets.dat")
    run_until_interrupted(make_job(tmp_path), tmp_path / "out/_work", 3)
    for call in ("open", "stat"):
        monkeypatch.setattr(Path, call, make_failing(getattr(Path, call)))
    with pytest.raises(StorageError, match="Input/output error"):
        execute(make_job(tmp_path))
    monkeypatch.undo()
    assert any("Resumed" in note for note in execute(make_job(tmp_path)).notes)
    assert read_stored_rows(tmp_path / "out") == compute_expected_rows(baskets)


def test_a_forecast_preserves_the_checkpoints_of_an_interrupted_run(tmp_path):
    write_baskets(tmp_path / "baskets.dat")
    job_spec = make_job(tmp_path, workDir=str(tmp_path / "work"))
    run_until_interrupted(job_spec, tmp_path / "work", 3)
    assert estimate_job(job_spec).basket_count == 300
    assert any("Resumed" in note for note in execute(job_spec).notes)
