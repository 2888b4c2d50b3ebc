import errno
import os
import sys

import numpy as np
import pytest

from fimjob.errors import InvalidInput, StorageError
from fimjob.io.scratch import Scratch, SharedScratch
from fimjob.io.storage import open_directory
from fimjob.io.storage.local import FLUSH_BYTES
from tests.io.storage.directory_contract import *  # noqa: F403


@pytest.fixture
def directory(tmp_path):
    return open_directory(tmp_path / "directory")


def make_failing_call(error_number):
    def fail(*_):
        raise OSError(error_number, os.strerror(error_number))

    return fail


def test_a_full_disk_is_named_and_leaves_no_file(directory, monkeypatch):
    monkeypatch.setattr(os, "fsync", make_failing_call(errno.ENOSPC))
    with pytest.raises(StorageError, match=r"directory.a: the disk is full"):
        directory.write("a", b"data")
    assert directory.list_children() == []


def test_creating_stays_exclusive_without_hard_links(directory, monkeypatch):
    monkeypatch.setattr(os, "link", make_failing_call(errno.EPERM))
    assert [directory.create("a", b"1"), directory.create("a", b"2")] == [True, False]
    assert (directory.list_children(), directory.read("a")) == (["a"], b"1")


def test_a_long_write_is_flushed_as_it_goes(directory, monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    directory.write("a", bytes(2 * FLUSH_BYTES + 50))
    assert sizes == [FLUSH_BYTES, 2 * FLUSH_BYTES, 2 * FLUSH_BYTES + 50]


def test_an_unknown_scheme_is_rejected():
    with pytest.raises(InvalidInput, match="hdfs:// is not supported"):
        open_directory("hdfs://host/path")


@pytest.mark.parametrize("url", ["s3://b/x//y", "s3://b//x", "gs://b/x/../y", "s3://b/x\ny", "s3:///x"])
def test_a_url_that_no_object_can_have_is_rejected(url):
    with pytest.raises(InvalidInput, match=r"must not hold|no bucket"):
        open_directory(url)


def test_blobs_stay_in_memory_while_they_fit(directory):
    scratch = Scratch(lambda: directory, 100)
    first = scratch.put(np.zeros(80, np.uint8))
    assert (directory.list_children(), scratch.free_bytes) == ([], 20)
    scratch.put(np.zeros(80, np.uint8))
    scratch.discard([first])
    scratch.put(np.zeros(80, np.uint8))
    assert (len(list(directory.list_files())), scratch.free_bytes) == (1, 20)


def test_a_failed_background_fsync_stops_a_later_write(directory, monkeypatch):
    scratch = Scratch(lambda: directory, 0)
    monkeypatch.setattr(os, "fsync", make_failing_call(errno.ENOSPC))
    with pytest.raises(StorageError, match="the disk is full"):
        for _ in range(20):
            scratch.put(np.zeros(FLUSH_BYTES // 8, np.uint8))


def test_a_pinned_blob_occupies_the_cache_until_it_is_saved(directory):
    scratch = Scratch(lambda: directory, 100)
    blob = scratch.put(np.ones(80, np.uint8))
    assert scratch.pin_unsaved(79) is None
    assert scratch.pin_unsaved(80) == [blob]
    scratch.discard([blob])
    assert scratch.free_bytes == 20
    scratch.save(blob)
    assert (scratch.free_bytes, scratch.get(blob)[0].sum()) == (100, 80)


def test_cached_shared_blobs_are_evicted_only_in_a_later_stage(directory):
    writer = SharedScratch(lambda: directory, 0)
    reader = SharedScratch(lambda: directory, 100)
    first, second = (writer.put(np.zeros(80, np.uint8)) for _ in range(2))

    def is_cached(blob):
        return reader.get(blob) is reader.get(blob)

    assert [is_cached(first), is_cached(second), is_cached(first)] == [True, False, True]
    reader.start_stage()
    assert [is_cached(second), is_cached(first)] == [True, False]


def test_a_job_without_a_journal_removes_a_discarded_file_at_once(tmp_path):
    scratch = Scratch(lambda: open_directory(tmp_path), cache_bytes=8, is_journaled=False)
    cached, spilled, retained = (scratch.put(np.arange(size)) for size in (1, 100, 100))
    scratch.discard([cached, spilled])
    assert [path.name for path in (tmp_path / "blobs").iterdir()] == [retained.name]


@pytest.mark.parametrize("write_errno", [None, errno.EINVAL])
@pytest.mark.parametrize("sizes", [[], [5], [1 << 19] * 4, [3, 2_500_001, 0, 70_000, (1 << 19) - 4096]])
def test_a_large_file_is_complete_and_synced_with_or_without_direct_io(directory, monkeypatch, sizes, write_errno):
    chunks = [os.urandom(size) for size in sizes]
    synced = [0]
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    if write_errno:
        monkeypatch.setattr(os, "write", make_failing_call(write_errno))
    with directory.create_pending_file("a", size=1 << 40, memory=1 << 20) as pending_file:
        assert [pending_file.stream.write(chunk) for chunk in chunks] == sizes
        assert pending_file.stream.tell() == sum(sizes)
        pending_file.publish()
    assert (directory.read("a"), synced[-1]) == (b"".join(chunks), sum(sizes))


@pytest.mark.parametrize("size", [600_000, 5_000_000], ids=["last block", "earlier block"])
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux writes past the cache")
def test_a_large_file_that_fills_the_disk_leaves_nothing(directory, monkeypatch, size):
    monkeypatch.setattr(os, "write", make_failing_call(errno.ENOSPC))
    with (
        pytest.raises(StorageError, match="the disk is full"),
        directory.create_pending_file("a", size=1 << 40, memory=1 << 20) as pending_file,
    ):
        pending_file.stream.write(bytes(size))
        pending_file.publish()
    assert directory.list_children() == []
