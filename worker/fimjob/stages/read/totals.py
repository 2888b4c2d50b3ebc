"""Sums the item counts of all blocks."""

import numpy as np
import pyarrow as pa

from fimjob.io.arrow import from_numpy, to_numpy
from fimjob.offsets import split_by_weight
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.batches import SpilledBatch, load_batch, store_batch
from fimjob.stages.read.columns import concat_column_batches, sum_by_key
from fimjob.stages.read.outcome import CountWindow, ReadOutcome
from fimjob.stages.read.partition import get_batch_size, get_partition_capacity, partition_by_key
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "count"


def compute_item_totals(run: JobContext, outcome: ReadOutcome) -> list[SpilledBatch]:
    """Return each item's value and total count, in batches that share no item."""
    block_counts = [block.item_counts for block in outcome.blocks if block.item_counts and block.item_counts.row_count]
    windows_by_first: dict[int, list[CountWindow]] = {}
    for window in outcome.windows:
        windows_by_first.setdefault(window.first, []).append(window)
    totals = [window.item_counts for window in outcome.windows]
    if len(windows_by_first) < len(totals):
        with BlobScope(run, totals):
            totals = run.map(STAGE, [SumWindows(windows) for windows in windows_by_first.values()])
    if not block_counts or len(block_counts + totals) == 1:
        return block_counts + totals
    return sum_batches(run, block_counts + totals, key_count=1, keep_input=True)


def sum_batches(
    run: JobContext, batches: list[SpilledBatch], key_count: int, keep_input: bool = False
) -> list[SpilledBatch]:
    """Sum the last column, grouped by the other columns. With `keep_input`, `batches` are not freed."""
    partitions = partition_by_key(run, STAGE, batches, key_count, keep_input=keep_input)
    return run.map(STAGE, [SumPartition(partition) for partition in partitions])


class SumPartition(Task[SpilledBatch], frozen=True):
    """Sum the counts of one partition."""

    batches: list[SpilledBatch]

    def run(self, context: TaskContext) -> SpilledBatch:
        total: list[list[pa.Array]] = []
        for batch_group in split_by_weight(self.batches, get_partition_capacity(context.budget) // 2, get_batch_size):
            context.check()
            loaded = (load_batch(context, batch) for batch in batch_group)
            total = [
                sum_by_key(
                    concat_column_batches(total + [[*keys, counts.cast(pa.int64())] for *keys, counts in loaded])
                )
            ]
        return store_batch(context, *total[0])


class SumWindows(Task[SpilledBatch], frozen=True):
    """Sum `windows` that have the same `first` item, by direct indexing."""

    windows: list[CountWindow]

    def run(self, context: TaskContext) -> SpilledBatch:
        first = self.windows[0].first
        totals = np.zeros(max(window.stop for window in self.windows) - first, np.int64)
        for window in self.windows:
            context.check()
            values, counts = load_batch(context, window.item_counts)
            np.add.at(totals, to_numpy(values) - first, to_numpy(counts).astype(np.int64))
        nonzero = np.flatnonzero(totals > 0)
        return store_batch(context, from_numpy(nonzero + first), from_numpy(totals[nonzero]))
