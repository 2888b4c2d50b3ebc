"""Contract tests for every `Directory` implementation. A test module imports them and defines a `directory` fixture."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fimjob.errors import StorageError
from fimjob.io.scratch import BlobLost, Scratch


def list_file_sizes(directory):
    return sorted((entry.name, entry.size) for entry in directory.list_files())


def test_a_files_entry_is_the_listed_one_and_changes_with_it(directory):
    directory.write("sub/a", b"1")
    [before] = directory.list_files()
    assert (directory.get_entry("sub/a"), directory.get_entry("sub")) == (before, None)
    time.sleep(0.02)  # a file system's clock is coarse
    directory.write("sub/a", b"2")
    assert directory.get_entry("sub/a").stamp != before.stamp


def test_a_directory_that_does_not_exist_is_empty(directory):
    assert (directory.list_children(), list_file_sizes(directory)) == ([], [])
    assert (directory.read("a"), directory.exists("a"), directory.move("a", "b")) == (None, False, False)
    directory.remove(["a"])
    directory.remove([])
    directory.clear()


def test_files_are_listed_under_the_names_that_they_were_given(directory):
    names = ["a b%20é.txt", "sub/b", "sub/deep/c", "subway"]
    for name in names:
        directory.write(name, name.encode())
    assert list_file_sizes(directory) == [(name, len(name.encode())) for name in names]
    assert directory.list_children() == ["a b%20é.txt", "sub", "subway"]
    assert (directory / "sub").list_children() == ["b", "deep"]
    (directory / "sub").clear()
    assert directory.list_children() == ["a b%20é.txt", "subway"]


@pytest.mark.parametrize("size", [10, 12 << 20])
def test_a_failed_write_leaves_the_old_file(directory, size):
    directory.write("a", b"old")
    with pytest.raises(ZeroDivisionError), directory.open_writer("a") as stream:
        stream.write(bytes(size))
        stream.close()
        raise ZeroDivisionError
    assert list_file_sizes(directory) == [("a", 3)]


@pytest.mark.parametrize("size", [10, 6 << 20])
def test_a_pending_file_keeps_its_version_token_and_replaces_only_when_allowed(directory, size):
    with directory.create_pending_file("a") as first, directory.create_pending_file("a") as second:
        first.stream.write(b"1" * size)
        second.stream.write(b"2" * size)
        assert first.finalize() != second.finalize() and directory.get_version_token("a") is None
        assert [first.publish(replace=False), second.publish(replace=False)] == [True, False]
    assert (directory.get_version_token("a"), directory.read("a"), directory.list_children()) == (
        first.finalize(),
        b"1" * size,
        ["a"],
    )


def test_a_reader_never_mixes_two_files_of_one_name(directory):
    directory.write("a", b"1" * (3 << 20))
    entry = directory.get_entry("a")
    with suppress(StorageError), directory.open_reader("a") as stream:
        start = stream.read(10)
        directory.write("a", b"2" * (3 << 20) + b"2")
        assert set(start + stream.read(2 << 20)) == set(b"1")
    # Windows refuses the write above, since the file is open.
    directory.write("a", b"2")
    with pytest.raises(StorageError, match="has changed"), directory.open_reader("a", entry):
        pass


def test_exactly_one_concurrent_create_succeeds(directory):
    with ThreadPoolExecutor(8) as pool:
        was_created = list(pool.map(lambda number: directory.create("record", bytes([number])), range(8)))
    assert sum(was_created) == 1
    assert directory.read("record") == bytes([was_created.index(True)])


def test_a_move_makes_directories_and_replaces_its_target(directory):
    directory.write("a", b"1")
    directory.write("b", b"2")
    assert directory.move("a", "sub/c")
    assert directory.read("b") == b"2"
    assert directory.move("sub/c", "b")
    assert (list_file_sizes(directory), directory.read("b")) == ([("b", 1)], b"1")


def test_parquet_round_trips_through_the_streams(directory):
    table = pa.table({"x": np.random.default_rng(0).integers(0, 1 << 62, 1_500_000)})
    with directory.open_writer("t") as stream:
        pq.write_table(table, stream)
    with directory.open_reader("t") as stream:
        assert pq.read_table(stream) == table


def test_blobs_round_trip_through_files(directory):
    arrays = (np.arange(1_500_000, dtype=np.int32), np.zeros((0, 3)), np.eye(3, dtype=np.uint64), np.array([True]))
    scratch = Scratch(lambda: directory, 0)
    for actual, array in zip(scratch.get(scratch.put(*arrays)), arrays, strict=True):
        np.testing.assert_array_equal(actual, array, strict=True)
        assert actual.flags.writeable


@pytest.mark.parametrize("remaining_bytes", [None, 0, 6, 100])
def test_a_missing_or_truncated_blob_raises_blob_lost(directory, remaining_bytes):
    scratch = Scratch(lambda: directory, 0)
    blob = scratch.put(np.arange(100))
    [(name, _)] = list_file_sizes(directory)
    directory.remove([name]) if remaining_bytes is None else directory.write(
        name, directory.read(name)[:remaining_bytes]
    )
    with pytest.raises(BlobLost):
        scratch.get(blob)


def test_blobs_that_share_a_file_keep_it_until_the_last_is_discarded(directory):
    scratch = Scratch(lambda: directory, 0, is_journaled=False)
    array_groups = [(np.arange(size, dtype=np.int16), np.ones((size, 2))) for size in (3, 0, 200_000, 50, 7)]
    blobs = list(scratch.put_all(array_groups))
    assert len(list_file_sizes(directory)) == 2
    scratch.discard([blobs[0], blobs[0], blobs[1], blobs[3]])
    for number in (2, 4):
        for actual, array in zip(scratch.get(blobs[number]), array_groups[number], strict=True):
            np.testing.assert_array_equal(actual, array, strict=True)
    scratch.discard([blobs[2]])
    assert [name for name, _ in list_file_sizes(directory)] == [f"blobs/{blobs[4].name}"]
