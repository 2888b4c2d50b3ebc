"""The journal of finished tasks, from which a later attempt resumes.

Resuming is replay: the stages run again from the start, and a task whose key is in the journal gets its recorded
outcome. Each attempt appends numbered files to its own journal, which starts as a copy of one predecessor's. So two
attempts can run concurrently without mixing their outcomes.

A background thread writes checkpoints: it saves the blobs that are only in memory, fsyncs all files, and then writes
the records. A local run limits the bytes saved per second, so a short run writes nothing and a long one is hardly
slowed. The same thread removes the files of discarded blobs, once the tasks that read them are recorded.
"""

import math
import os
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable

from msgspec import DecodeError, Struct, msgpack

from fimjob.errors import StorageError
from fimjob.io.scratch import Scratch
from fimjob.io.storage import Directory
from fimjob.runtime.listener import log_event


class CheckpointPolicy(Struct, frozen=True):
    """The interval between checkpoints, and the maximum rate at which blobs are saved for them."""

    interval_seconds: float
    max_bytes_per_second: float


LOCAL_POLICY = CheckpointPolicy(1.0, 32 << 20)
POD_POLICY = CheckpointPolicy(0.1, math.inf)


class TaskRecord(Struct, frozen=True, array_like=True):
    """A finished task."""

    key: str
    stage: str
    worker: str
    seconds: float
    outcome: bytes


def read_longest_journal(directory: Directory) -> list[TaskRecord]:
    """Read the records of the attempt with the largest journal."""
    sizes: Counter[str] = Counter()
    for entry in (directory / "journal").list_files():
        sizes[entry.name.partition("/")[0]] += entry.size
    records: list[TaskRecord] = []
    for attempt, _ in sizes.most_common(1):
        file_index = 0
        while data := directory.read(f"journal/{attempt}/{file_index}"):
            try:
                records += msgpack.decode(data, type=list[TaskRecord])
            except DecodeError:
                return []
            file_index += 1
    return records


class Journal:
    """One attempt's journal."""

    def __init__(
        self,
        open_directory: Callable[[], Directory],
        scratch: Scratch,
        adopted: list[TaskRecord],
        policy: CheckpointPolicy,
    ) -> None:
        self.is_resumable = self.has_adopted_records = bool(adopted)
        self._open_directory = open_directory
        self._scratch = scratch
        self._policy = policy
        self._attempt = os.urandom(6).hex()
        self._file_count = 0
        self._adopted = adopted
        self._recorded: defaultdict[str, deque[tuple[int, TaskRecord]]] = defaultdict(deque)
        for position, record in enumerate(adopted):
            self._recorded[record.key].append((position, record))
        self._unwritten: list[TaskRecord] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._is_aborted = False
        self._start_time = time.monotonic()
        self._saved_bytes = 0
        self._thread = threading.Thread(target=self._write_periodically, name="fimjob-journal", daemon=True)
        self._thread.start()

    def pop_record(self, key: str) -> tuple[int, TaskRecord] | None:
        """Remove and return a predecessor's record of the task with `key`, and its position in the journal."""
        records = self._recorded.get(key)
        return records.popleft() if records else None

    def add(self, record: TaskRecord) -> None:
        with self._lock:
            self._unwritten.append(record)

    def close(self, *, flush: bool) -> None:
        """Stop writing. With `flush`, first spend up to half a second on the latest records."""
        self._is_aborted = not flush
        self._closing.set()
        self._thread.join(0.5)
        self._is_aborted = True

    def _write_periodically(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(self._policy.interval_seconds)
            try:
                # A local run that has written no journal so far does not start one while it closes.
                is_due = self.is_resumable or not closing or self._policy == POD_POLICY
                if self._unwritten and not self._is_aborted and is_due:
                    self._write_checkpoint()
            except StorageError as error:
                # The job continues without a journal. If it needs the storage too, its own writes report the error.
                log_event("unrecorded", message=str(error))
                return

    def _write_checkpoint(self) -> None:
        """Save and fsync the unsaved blobs, write the pending records, and then remove the discarded blobs.

        Does nothing if saving the blobs would exceed the policy's `max_bytes_per_second`.
        """
        # Under the lock no task is added, so every blob that a task outside `records` needs is pinned or has a file.
        with self._lock:
            blobs = self._scratch.pin_unsaved(
                (time.monotonic() - self._start_time) * self._policy.max_bytes_per_second - self._saved_bytes
            )
            if blobs is None:
                return
            records = self._unwritten
            self._unwritten = []
            discarded = self._scratch.take_discarded()
        try:
            for blob in blobs:
                if self._is_aborted:
                    return
                self._scratch.save(blob)
                self._saved_bytes += blob.size
        finally:
            self._scratch.unpin(blobs)
        self._scratch.fsync(discarded, lambda: not self._is_aborted)
        if self._is_aborted:
            return
        self._open_directory().write(
            f"journal/{self._attempt}/{self._file_count}", msgpack.encode(self._adopted + records)
        )
        self._adopted = []
        self.is_resumable = True
        self._file_count += 1
        for record in records:
            log_event("task", stage=record.stage, task=record.key, worker=record.worker, seconds=record.seconds)
        self._scratch.remove(discarded)
