"""Immutable groups of arrays that tasks hand to each other: in memory while they fit, else in the work directory.

A file costs far more than a small blob's bytes do, so blobs that are made together may share one.
"""

import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO
lazy from concurrent.futures import Future, ThreadPoolExecutor

from msgspec import Struct
from numpy.typing import NDArray

from fimjob.errors import StorageError
from fimjob.io.blob_file import read_arrays, write_arrays
from fimjob.io.storage import Directory, LocalDirectory

Arrays = tuple[NDArray[Any], ...]

_MAX_LOCAL_CACHED_BYTES = 1 << 19
# A shared file stays until its last blob is discarded, so a larger one would hold on to more that is not needed.
_SHARED_FILE_BYTES = 2 << 20
# Bytes that have not reached the disk count against a container's memory limit.
_MAX_UNSYNCED_BYTES = 16 << 20


class Blob(Struct, frozen=True, array_like=True):
    """A handle to stored arrays of `size` bytes. If `file_blob_count > 1`, they occupy bytes `start` to `end` of the
    file.
    """

    name: str
    size: int
    start: int = 0
    end: int = 0
    file_blob_count: int = 1


class BlobLost(StorageError):
    """A blob's file is missing or damaged."""


class Scratch:
    """A thread-safe blob store. Each `put` generates a new name, so two attempts at a task never collide.

    `get_directory` is first called when a file is needed. `free_bytes` is the unused part of `cache_bytes`. If
    `is_journaled`, a discarded blob's file remains until the journal removes it. Otherwise it is removed immediately.
    """

    def __init__(self, get_directory: Callable[[], Directory], cache_bytes: int, is_journaled: bool = True) -> None:
        self.free_bytes = cache_bytes
        self._is_journaled = is_journaled
        self._get_directory = get_directory
        self._prefix = os.urandom(6).hex()
        self._numbers = itertools.count()
        self._memory: dict[Blob, Arrays] = {}
        self._unsaved: set[Blob] = set()
        self._pinned: set[Blob] = set()
        self._deferred_discards: set[Blob] = set()
        self._discarded: list[Blob] = []
        self._discarded_offsets: defaultdict[str, set[int]] = defaultdict(set)  # the discarded blobs of shared files
        self._unsynced_names: set[str] = set()
        self._unsynced_bytes = 0  # the bytes that were written since the last background fsync started
        self._pending_sync: Future[None] | None = None
        self._sync_lock = threading.Lock()
        self._lock = threading.RLock()

    def put(self, *arrays: NDArray[Any]) -> Blob:
        """Store C-contiguous `arrays`, taking ownership. A view keeps its base array alive, so copy it first."""
        blob = Blob(self._generate_name(), count_bytes(arrays))
        with self._lock:
            if self._try_cache(blob, arrays):
                self._unsaved.add(blob)
                return blob
        self._write(blob.name, [arrays])
        return blob

    def put_all(self, array_groups: Iterable[Arrays]) -> Iterator[Blob]:
        """Store blobs that will be discarded roughly in their order. These arrays may be views."""
        for run, size in _group_by_file(array_groups):
            if size <= self._get_memory_only_capacity():
                yield from (self.put(*(array.copy() for array in arrays)) for arrays in run)
            else:
                offsets = self._write(name := self._generate_name(), run)
                for arrays, (start, end) in zip(run, itertools.pairwise(offsets), strict=True):
                    yield Blob(name, count_bytes(arrays), start, end, len(run))

    def get(self, blob: Blob) -> Arrays:
        """The arrays as they were put. They may be shared: never change them."""
        arrays = self._memory.get(blob)
        return self._read(blob) if arrays is None else arrays

    def prefetch(self, blobs: Iterable[Blob]) -> None:
        """Start reading the files of `blobs` in the background."""
        for blob in blobs:
            if blob not in self._memory and blob.file_blob_count == 1:
                self._get_directory().prefetch(f"blobs/{blob.name}")

    def discard(self, blobs: Iterable[Blob]) -> None:
        """Discard `blobs` that no unfinished task needs.

        Their memory is freed now, and their files are removed later.
        """
        with self._lock:
            for blob in blobs:
                if blob in self._pinned:
                    self._deferred_discards.add(blob)
                    continue
                if (self._is_journaled or blob not in self._unsaved) and self._record_discard(blob):
                    self._discarded.append(blob)
                self._release(blob)
        if not self._is_journaled and (files := self.take_discarded()):
            self.remove(files)

    def take_discarded(self) -> list[Blob]:
        """The blobs discarded since the last call."""
        with self._lock:
            blobs = self._discarded
            self._discarded = []
            return blobs

    def fsync(self, discarded: Iterable[Blob], should_continue: Callable[[], bool]) -> None:
        """Fsync all unsynced blob files except those in `discarded`, while `should_continue()` is true."""
        with self._sync_lock:
            self._wait_for_sync()
            names = self._unsynced_names - {blob.name for blob in discarded}
            self._unsynced_names = set()
        self._get_directory().fsync(f"blobs/{name}" for name in names if should_continue())

    def remove(self, blobs: Iterable[Blob]) -> None:
        """Remove the files of discarded blobs, once no later attempt would run the tasks that read them."""
        self._get_directory().remove(f"blobs/{blob.name}" for blob in blobs)

    def start_stage(self) -> None:
        """Signal the start of a stage, which may read different blobs."""

    def shrink_cache(self, size: int) -> bool:
        """Reduce the cache capacity by `size` bytes, evicting saved blobs as needed. Return False if that is
        impossible.
        """
        with self._lock:
            for blob in self._memory.keys() - self._unsaved - self._pinned:
                if self.free_bytes < size:
                    self._release(blob)
            if self.free_bytes < size:
                return False
            self.free_bytes -= size
            return True

    def pin_unsaved(self, max_bytes: float) -> list[Blob] | None:
        """Pin the blobs that have no file until `save` writes them. Return None if they exceed `max_bytes`."""
        with self._lock:
            if sum(blob.size for blob in self._unsaved) > max_bytes:
                return None
            self._pinned = self._unsaved
            self._unsaved = set()
            return list(self._pinned)

    def save(self, blob: Blob) -> None:
        """Give a pinned blob a file, and unpin it."""
        self._write(blob.name, [self._memory[blob]])
        self.unpin([blob])

    def unpin(self, blobs: Iterable[Blob]) -> None:
        """Unpin `blobs` and run their deferred discards."""
        with self._lock:
            self._pinned.difference_update(blobs)
            deferred = self._deferred_discards
            self._deferred_discards = set()
            self.discard(deferred)

    def _generate_name(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def _get_memory_only_capacity(self) -> int:
        return self.free_bytes

    def _record_discard(self, blob: Blob) -> bool:
        """Record that `blob` is discarded, and return whether it was the last live blob in its file."""
        self._discarded_offsets[blob.name].add(blob.start)
        if is_last := len(self._discarded_offsets[blob.name]) == blob.file_blob_count:
            del self._discarded_offsets[blob.name]
        return is_last

    def _try_cache(self, blob: Blob, arrays: Arrays) -> bool:
        if blob.size > self.free_bytes:
            return False
        self.free_bytes -= blob.size
        self._memory[blob] = arrays
        return True

    def _release(self, blob: Blob) -> None:
        if self._memory.pop(blob, None) is not None:
            self._unsaved.discard(blob)
            self.free_bytes += blob.size

    def _write(self, name: str, array_groups: Sequence[Arrays]) -> list[int]:
        """Write one file, and return where each blob starts, and where the last one ends."""
        with self._open_writer(name, sum(map(count_bytes, array_groups))) as stream:
            return list(itertools.accumulate((write_arrays(stream, arrays) for arrays in array_groups), initial=0))

    @contextmanager
    def _open_writer(self, name: str, size: int) -> Iterator[BinaryIO]:
        """Open a blob file.

        An fsync costs more than a small write, so most are deferred to the journal's checkpoint. The others run in the
        background, and a writer waits only if the previous one has not finished.
        """
        directory = self._get_directory()
        with directory.open_unsynced_writer(f"blobs/{name}") as stream:
            yield stream
        with self._sync_lock:
            if self._is_journaled:
                self._unsynced_names.add(name)
            self._unsynced_bytes += size
            if self._unsynced_bytes >= _MAX_UNSYNCED_BYTES // 2:
                self._wait_for_sync()
                self._unsynced_bytes = 0
                self._pending_sync = self._sync_executor.submit(directory.fsync, [f"blobs/{name}"])

    @cached_property
    def _sync_executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "fimjob-sync")

    def _wait_for_sync(self) -> None:
        """Wait for the background fsync, and raise its error. The caller holds `_sync_lock`."""
        if pending_sync := self._pending_sync:
            self._pending_sync = None
            pending_sync.result()

    def _read(self, blob: Blob) -> Arrays:
        directory = self._get_directory()
        name = f"blobs/{blob.name}"
        try:
            with directory.open_reader(name, end=blob.end) as stream:
                stream.seek(blob.start)
                if (arrays := read_arrays(stream, blob.size)) is not None:
                    return arrays
        except StorageError:
            if directory.exists(name):
                raise
        raise BlobLost(f"scratch data in {directory.url} was removed or damaged while the job needed it")


class SharedScratch(Scratch):
    """Gives every blob a file at once, for other processes to read. Memory holds copies.

    A stage reads its blobs in cycles, so evicting the least recently used copy would always evict the one needed next.
    Instead, a copy is evicted only if the current stage has not used it. On a local disk only small blobs are copied,
    since reading a file from the system's cache costs less than fresh memory does.
    """

    def __init__(self, get_directory: Callable[[], Directory], cache_bytes: int, is_journaled: bool = True) -> None:
        super().__init__(get_directory, cache_bytes, is_journaled)
        self._unused: set[Blob] = set()

    def put(self, *arrays: NDArray[Any]) -> Blob:
        blob = Blob(self._generate_name(), count_bytes(arrays))
        self._write(blob.name, [arrays])
        self._cache_copy(blob, arrays)
        return blob

    def get(self, blob: Blob) -> Arrays:
        arrays = super().get(blob)
        self._cache_copy(blob, arrays)
        return arrays

    def start_stage(self) -> None:
        with self._lock:
            self._unused = set(self._memory)

    def _get_memory_only_capacity(self) -> int:
        return -1

    @contextmanager
    def _open_writer(self, name: str, size: int) -> Iterator[BinaryIO]:
        """Open a blob file that is fsynced on close, because no other process can fsync it."""
        with self._get_directory().open_writer(f"blobs/{name}") as stream:
            yield stream

    def _cache_copy(self, blob: Blob, arrays: Arrays) -> None:
        if blob.size > _MAX_LOCAL_CACHED_BYTES and isinstance(self._get_directory(), LocalDirectory):
            return
        with self._lock:
            self._unused.discard(blob)
            while blob not in self._memory and not self._try_cache(blob, arrays) and self._unused:
                self._release(self._unused.pop())


def count_bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays)


def _group_by_file(array_groups: Iterable[Arrays]) -> Iterator[tuple[list[Arrays], int]]:
    """Yield the consecutive blobs that share one file, with their total bytes."""
    run = []
    size = 0
    for arrays in array_groups:
        run.append(arrays)
        if (size := size + count_bytes(arrays)) >= _SHARED_FILE_BYTES:
            yield run, size
            run = []
            size = 0
    if run:
        yield run, size
