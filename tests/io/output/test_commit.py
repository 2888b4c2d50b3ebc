"""The commit protocol in isolation, with dummy part files."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fimjob.errors import InvalidInput, StorageError
from fimjob.io.output.commit import directory as commit
from fimjob.io.storage import LocalDirectory
from fimjob.spec.summary import Summary

pytestmark = pytest.mark.usefixtures("in_empty_directory")


class SimulatedCrash(BaseException):
    pass


class CrashingDirectory(LocalDirectory):
    """A directory that raises `SimulatedCrash` after `remaining_writes` mutations."""

    def __init__(self, path, write_count):
        super().__init__(path)
        self.remaining_writes = write_count

    def count_write(self):
        self.remaining_writes -= 1
        if self.remaining_writes < 0:
            raise SimulatedCrash

    def create(self, *args):
        self.count_write()
        return super().create(*args)

    def open_writer(self, *args):
        self.count_write()
        return super().open_writer(*args)

    def move(self, *args):
        self.count_write()
        return super().move(*args)

    def remove(self, names):
        for name in names:
            self.count_write()
            super().remove([name])


def write_staged_parts(directory, job):
    parts = [f"part-{number}-{job}.parquet" for number in range(3)]
    for part in parts:
        (directory / commit.WORK / job).write(commit.get_staged_name(part), job.encode())
    return Summary(kind="itemsets", baskets=1, rows=3, min_count=1, parts=parts)


def list_visible_parts(directory):
    return sorted(path.name for path in directory.path.glob("*.parquet"))


def test_a_crash_at_any_step_leaves_a_complete_result_or_none_and_is_recovered(tmp_path):
    for write_count in itertools.count():
        directory = LocalDirectory(tmp_path / str(write_count))
        old = write_staged_parts(directory, "old")
        new = write_staged_parts(directory, "new")
        assert commit.publish(directory, old, "old", None)
        try:
            commit.publish(CrashingDirectory(directory.path, write_count), new, "new", old)
            break
        except SimulatedCrash:
            pass
        if summary := commit.read_summary(directory):
            assert list_visible_parts(directory) == summary.parts
        assert set(list_visible_parts(directory)) <= set(old.parts) or set(list_visible_parts(directory)) <= set(
            new.parts
        )
        assert commit.scan_output(directory) == commit.OutputState(new if write_count else old, [], [])
    assert write_count == 10


def test_exactly_one_concurrent_commit_succeeds(tmp_path):
    for trial in range(10):
        directory = LocalDirectory(tmp_path / str(trial))
        jobs = {name: write_staged_parts(directory, name) for name in "abcd"}
        with ThreadPoolExecutor(4) as pool:
            is_published = list(pool.map(commit.publish, [directory] * 4, jobs.values(), jobs, [None] * 4))
        [winner] = itertools.compress(jobs.values(), is_published)
        assert commit.scan_output(directory) == commit.OutputState(winner, [], [])


def test_a_commit_with_a_stale_output_state_changes_nothing(tmp_path):
    directory = LocalDirectory(tmp_path)
    first = write_staged_parts(directory, "first")
    late = write_staged_parts(directory, "late")
    assert commit.publish(directory, first, "first", None)
    assert not commit.publish(directory, late, "late", None)
    assert commit.scan_output(directory) == commit.OutputState(first, [], [])


def test_the_old_result_stays_if_a_new_part_is_gone(tmp_path):
    directory = LocalDirectory(tmp_path)
    old = write_staged_parts(directory, "old")
    new = write_staged_parts(directory, "new")
    commit.publish(directory, old, "old", None)
    os.remove(next(Path("_work/new").iterdir()))
    with pytest.raises(StorageError, match="were removed"):
        commit.publish(directory, new, "new", old)
    assert commit.scan_output(directory) == commit.OutputState(old, [], [])


def test_a_listing_that_never_matches_the_files_ends_in_an_error(tmp_path):
    class StaleListingDirectory(LocalDirectory):
        listing_count = 0

        def list_children(self):
            self.listing_count += 1
            assert self.listing_count < 1000
            return ["_commit.json"]

    with pytest.raises(StorageError, match="does not match"):
        commit.scan_output(StaleListingDirectory(tmp_path))


def test_a_summary_cannot_reference_a_file_outside_its_directory(tmp_path):
    summary = '{"formatVersion":1,"kind":"pairs","baskets":1,"rows":1,"minCount":1,"parts":["../mine.parquet"]}'
    Path("_summary.json").write_text(summary)
    with pytest.raises(InvalidInput, match="not the summary"):
        commit.scan_output(LocalDirectory(tmp_path))
