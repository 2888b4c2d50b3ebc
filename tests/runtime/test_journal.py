import math
import os
import time
from contextlib import closing, contextmanager

import pytest

from fimjob.io.scratch import Scratch
from fimjob.io.storage import LocalDirectory, open_directory
from fimjob.runtime import work_directory
from fimjob.runtime.journal import CheckpointPolicy, Journal, read_longest_journal
from fimjob.runtime.run import JobRun
from fimjob.runtime.work_directory import WorkDirectory
from tests.runtime.harness import JOB, SplitRange, Store, Sum, make_budget, split_range, start_counts, wait_until


@pytest.fixture
def directory(tmp_path):
    return open_directory(tmp_path / "work")


@contextmanager
def open_attempt(directory, policy=None, records=None):
    scratch = Scratch(lambda: directory, 1 << 20)
    adopted = read_longest_journal(directory) if records is None else records
    journal = Journal(lambda: directory, scratch, adopted, policy or CheckpointPolicy(0.005, math.inf))
    try:
        with closing(JobRun(JOB, make_budget(), scratch, journal=journal)) as run:
            yield run
    finally:
        journal.close(flush=False)


def wait_for_records(directory, record_count):
    wait_until(lambda: len(read_longest_journal(directory)) == record_count)


def test_each_attempt_runs_only_what_its_predecessor_left(directory):
    stores = [Store(3), Store(4), Store(5)]
    with open_attempt(directory) as run:
        run.map("store", stores[:2])
        wait_for_records(directory, 2)
    with open_attempt(directory) as run:
        run.map("sum", [Sum(run.map("store", stores)[0])])
        wait_for_records(directory, 4)
    with open_attempt(directory) as run:
        assert run.map("sum", [Sum(blob) for blob in run.map("store", stores)]) == [3, 6, 10]
    assert list(start_counts.values()) == [1] * 6


def test_replay_shows_outcomes_in_their_recorded_order(directory):
    def collect_outcomes():
        outcomes = []
        with open_attempt(directory) as run:
            run.map(
                "split",
                [SplitRange(0, 20), SplitRange(20, 21)],
                lambda outcome: outcomes.append(outcome) or split_range(outcome),
            )
            wait_for_records(directory, 40)
        return outcomes

    first_order = collect_outcomes()
    assert len(first_order) == 40
    assert collect_outcomes() == first_order
    assert start_counts.total() == 40


def test_two_attempts_at_once_never_mix_their_records(directory):
    with open_attempt(directory, records=[]) as first, open_attempt(directory, records=[]) as second:
        first.map("store", [Store(3)])
        blobs = second.map("store", [Store(3), Store(4)])
        wait_for_records(directory, 2)
    with open_attempt(directory) as run:
        assert run.map("store", [Store(3), Store(4)]) == blobs


def test_a_short_run_touches_no_disk(directory):
    with open_attempt(directory, CheckpointPolicy(60, math.inf)) as run:
        assert run.map("sum", [Sum(blob) for blob in run.map("store", [Store(3), Store(4)])]) == [3, 6]
    assert not directory.path.exists()


def test_a_checkpoint_is_deferred_while_unsaved_blobs_exceed_its_byte_limit(directory):
    with open_attempt(directory, CheckpointPolicy(0.005, 1000)) as run:
        [small] = run.map("store", [Store(1)])
        wait_for_records(directory, 1)
        checkpoints = []
        pin_unsaved = run.scratch.pin_unsaved
        [large] = run.map("store", [Store(100_000)])
        run.scratch.pin_unsaved = lambda max_bytes: checkpoints.append(pin_unsaved(max_bytes)) or checkpoints[-1]
        wait_until(lambda: len(checkpoints) >= 2)
        assert checkpoints[:2] == [None, None]
        assert len(read_longest_journal(directory)) == 1
        run.scratch.discard([large])
        wait_for_records(directory, 2)
    assert (directory / "blobs").list_children() == [small.name]


def test_a_discarded_blobs_file_is_deleted_only_after_its_readers_are_journaled(directory, monkeypatch):
    records_at_removal = []

    def remove(self, names, remove=LocalDirectory.remove):
        records_at_removal.extend([len(read_longest_journal(directory))] if (names := list(names)) else [])
        remove(self, names)

    monkeypatch.setattr(LocalDirectory, "remove", remove)
    for _ in range(2):
        with open_attempt(directory, CheckpointPolicy(0.05, math.inf)) as run:
            [blob] = run.map("store", [Store(3)])
            wait_until(lambda: read_longest_journal(directory))
            assert (directory / "blobs").list_children() == ([] if records_at_removal else [blob.name])
            assert run.map("sum", [Sum(blob)]) == [3]
            run.scratch.discard([blob])
            run.map("split", [SplitRange(0, 1)])
            wait_until(lambda: not (directory / "blobs").list_children())
    assert records_at_removal[0] >= 2
    assert list(start_counts.values()) == [1] * 3


def make_work_directory(directory, identity="a", job_key="job", **options):
    return WorkDirectory(directory, job_key, identity, **{"shared": False} | options)


def create_abandoned_directory(directory, *names, **options):
    work_directory = make_work_directory(directory, *names, **options)
    path = work_directory.open().path
    work_directory.open().write("journal/attempt/0", b"")
    work_directory.close(keep=True)
    return path


def test_an_abandoned_work_directory_is_adopted_by_one_run(directory):
    path = create_abandoned_directory(directory)
    first, second = make_work_directory(directory), make_work_directory(directory)
    assert (first.acquire_previous().path, second.acquire_previous()) == (path, None)
    second.open().write("blob", b"")
    second.close(keep=False, succeeded=True)
    assert directory.list_children() == [path.name]
    first.close(keep=False, succeeded=True)
    assert directory.list_children() == []


def test_work_from_before_the_input_changed_is_removed_unused(directory):
    create_abandoned_directory(directory, "before")
    assert make_work_directory(directory, "after").acquire_previous() is None
    assert directory.list_children() == []


def test_the_cache_keeps_only_recent_work_that_can_resume(directory):
    old, recent, unrecorded = (
        create_abandoned_directory(directory, "a", job_key) for job_key in ("old", "recent", "unrecorded")
    )
    os.utime(old / "journal", (0, time.time() - work_directory.RETENTION_SECONDS - 60))
    open_directory(unrecorded / "journal").clear()
    directory.write("_run-notes.txt", b"a file of the user's")
    other = make_work_directory(directory, cached=True)
    other.acquire_previous()
    other.close(keep=False, succeeded=True)
    assert set(directory.list_children()) == {"_run-notes.txt", recent.name}


def test_success_leaves_only_other_jobs_shared_directories(directory):
    create_abandoned_directory(directory, "before", shared=True)
    create_abandoned_directory(directory, "a", "killed")
    other = create_abandoned_directory(directory, "a", "other", shared=True)
    make_work_directory(directory, shared=True).close(keep=False, succeeded=True)
    assert directory.list_children() == [other.name]


def test_a_task_is_journaled_only_after_its_files_are_fsynced(directory, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino) or sync(descriptor))
    with open_attempt(directory) as run:
        blobs = run.map("store", [Store(3), Store(200_000)])
        wait_for_records(directory, 2)
    last_record = max(synced.index(path.stat().st_ino) for path in directory.path.glob("journal/*/*"))
    assert all((directory.path / "blobs" / blob.name).stat().st_ino in synced[:last_record] for blob in blobs)
