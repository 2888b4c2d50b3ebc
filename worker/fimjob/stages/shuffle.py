"""The shuffle: partitions stored rows recursively until each partition fits one task.

A `PartitionTask` loads some spilled batches, and stores one new batch per partition, chosen by a hash or a key range. A
partition that is still too large is partitioned again at the next level. A task's input is freed when it ends, so the
work directory holds about one copy of the rows, in a proportional number of files.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, islice, pairwise
from typing import Any, ClassVar, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.narrowing import widen_integers
from fimjob.io.scratch import Blob
from fimjob.kernels.compiler.jit import Int32s, UInt32s
from fimjob.kernels.read.group import compute_partition_positions, scatter_values, update_hashes
from fimjob.stages.blob_scope import Stored, free_blobs
from fimjob.stages.task import JobContext, Task, TaskContext

MAX_PARTITIONS = 16
_SAMPLED_ROWS_PER_PARTITION = 256


class ConsumingOutcome(Protocol):
    """The outcome of a task that was the last to read the `used` blobs."""

    used: list[Blob]


class PartitionResult[P: Stored](Struct):
    """For each partition, its batches and the hash that all its rows have in common, or -1 if they differ."""

    used: list[Blob]
    partitions: list[list[P]] = []
    shared_hashes: list[int] = []


class Partitioning:
    """An assignment of rows to partitions by hash. Within a partition, the rows keep their order."""

    def __init__(self, hashes: UInt32s, partition_count: int) -> None:
        self._hashes = hashes
        self._positions = arrays.empty(len(hashes), np.int32)
        self._offsets = np.zeros(partition_count + 1, np.int32)
        compute_partition_positions(hashes, self._offsets, self._positions)
        self.sizes = np.diff(self._offsets)

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Return each partition's values. One scatter pass has fewer cache misses than one pass per partition."""
        reordered = arrays.empty(len(values), values.dtype.type)
        scatter_values(values.view(np.uint8), values.itemsize, self._positions, reordered.view(np.uint8))
        return [reordered[start:end] for start, end in pairwise(self._offsets.tolist())]

    def list_row_indices(self) -> list[Int32s]:
        return self.split(np.arange(len(self._hashes), dtype=np.int32))

    def find_shared_hashes(self) -> list[int]:
        """Return, for each partition, the hash that all its rows have, or -1."""
        # A sample nearly always shows two hashes in every partition, so that the others need no comparison.
        sample = np.unique(self._hashes[: _SAMPLED_ROWS_PER_PARTITION * len(self.sizes)])
        if np.bincount(sample % len(self.sizes), minlength=len(self.sizes)).min() > 1:
            return [-1] * len(self.sizes)
        return [int(hashes[0]) if len(hashes) and not np.ptp(hashes) else -1 for hashes in self.split(self._hashes)]


class PartitionTask[P: Stored](Task[PartitionResult[P]], frozen=True):
    """Split `batches` into `partition_count` partitions.

    A subclass loads and hashes rows, and calls `partition_rows`.
    """

    batches: list[P]
    partition_count: int
    level: int
    # Rows with equal keys stay together at every level, so a partition with only one hash is not split again.
    has_repeated_keys: ClassVar[bool] = True

    def partition_rows(
        self, context: TaskContext, hashes: UInt32s, store: Callable[[Int32s], list[P]]
    ) -> PartitionResult[P]:
        """Partition the rows by `hashes`. `store` takes the row indices of a partition and returns its batches."""
        partitions: list[list[P]] = []
        for rows in (partitioning := Partitioning(hashes, self.partition_count)).list_row_indices():
            context.check(len(partitions) / self.partition_count)
            partitions.append(store(rows))
        return self.build_outcome(partitioning, partitions)

    def build_outcome(self, partitioning: Partitioning, partitions: list[list[P]]) -> PartitionResult[P]:
        return PartitionResult(
            list_blobs(self.batches),
            partitions,
            partitioning.find_shared_hashes() if self.has_repeated_keys else [-1] * self.partition_count,
        )


def shuffle_batches[P: Stored](
    run: JobContext,
    stage: str,
    batches: list[P],
    plan_tasks: Callable[[list[P], int], Sequence[PartitionTask[P]]],
    keep_input: bool = False,
) -> list[list[P]]:
    """Partition `batches`, and return the partitions in order, some possibly empty. `keep_input` keeps the input
    stored.

    `plan_tasks` takes a partition and its level, and returns the tasks that split it, or none if it is small enough.
    """
    return shuffle_datasets(run, stage, [batches], plan_tasks, keep_input)


def shuffle_datasets[P: Stored](
    run: JobContext,
    stage: str,
    datasets: list[list[P]],
    plan_tasks: Callable[[list[P], int], Sequence[PartitionTask[P]]],
    keep_input: bool = False,
) -> list[list[P]]:
    """Do `shuffle_batches` for several datasets at once. No partition has rows of two datasets."""
    partitions = [(batches, True) for batches in datasets]
    for level in count():
        task_lists = [plan_tasks(partition, level) if is_divisible else [] for partition, is_divisible in partitions]
        if not (tasks := list(chain(*task_lists))):
            break
        # All tasks of a level run as one stage, so that small partitions also use every thread.
        results = iter(run.map(stage, tasks) if keep_input and not level else run_consuming_tasks(run, stage, tasks))
        previous = partitions
        partitions = []
        for (partition, _), partition_tasks in zip(previous, task_lists, strict=True):
            partitions += (
                _collect_partitions(list(islice(results, len(partition_tasks))))
                if partition_tasks
                else [(partition, False)]
            )
    return [partition for partition, _ in partitions]


def _collect_partitions[P: Stored](results: list[PartitionResult[P]]) -> Iterator[tuple[list[P], bool]]:
    """Yield each partition's batches from all tasks, and whether a further level could split it."""
    for partition in range(len(results[0].partitions)):
        hashes = {result.shared_hashes[partition] for result in results if result.partitions[partition]}
        yield [batch for result in results for batch in result.partitions[partition]], len(hashes) > 1 or -1 in hashes


def run_consuming_tasks[C: ConsumingOutcome](
    run: JobContext, stage: str, tasks: Sequence[Task[C]], on_outcome: Callable[[C], None] = lambda _: None
) -> list[C]:
    """Do `run.map`, freeing each task's `used` blobs as soon as it ends, and then calling `on_outcome`."""

    def handle_outcome(outcome: C) -> list[Task[C]]:
        free_blobs(run, outcome.used)
        on_outcome(outcome)
        return []

    return run.map(stage, tasks, handle_outcome)


def hash_rows(columns: Sequence[NDArray[Any]], level: int) -> UInt32s:
    """Return a hash of each row that is independent of its hashes at other levels."""
    hashes = arrays.empty(len(columns[0]), np.uint32)
    hashes.fill(level + 1)
    for column in columns:
        update_hashes(widen_integers(column, np.int64), hashes)
    return hashes


def list_blobs(batches: Sequence[Stored]) -> list[Blob]:
    return [batch.blob for batch in batches]
