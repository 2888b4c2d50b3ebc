"""Builds baskets from order lines for a job with `group_by`, in blocks that are separated by group.

The lines are partitioned by group, so that a small group lies entirely in one partition. A group that is too large for
one partition is isolated, and partitioned again by basket key. Each block then has either some baskets of one large
group, or a *group batch*: several complete small groups, stored contiguously.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io.input.values import compute_group_ids
from fimjob.kernels.read.group import sort_by_group
from fimjob.offsets import compute_offsets, split_lists, split_range
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.batches import SpilledBatch, estimate_grouping_cost
from fimjob.stages.read.blocks import BlockWriter, DetailedBaskets
from fimjob.stages.read.order_lines.grouping import STAGE, Grouping, build_baskets
from fimjob.stages.read.outcome import ReadOutcome, merge_outcomes
from fimjob.stages.read.partition import get_partition_capacity, partition_by_key, partition_datasets
from fimjob.stages.task import JobContext, Task, TaskContext

# The minimum occurrence count that justifies a separate task.
MIN_GROUP_BATCH_SIZE = 1 << 14


def sort_into_groups(run: JobContext, batches: list[SpilledBatch], grouping: Grouping) -> ReadOutcome:
    form = grouping.form
    capacity = get_partition_capacity(run.budget)
    rows_per_task = sum(batch.row_count for batch in batches) // (4 * run.slots)
    # A task that mines a group batch holds it in several formats, in addition to the memory for mining.
    group_batch_size = min(max(1, run.budget.segment_size // 4), max(MIN_GROUP_BATCH_SIZE, rows_per_task))
    partitions = partition_by_key(run, STAGE, batches, len(form.groups), shared=grouping.items)
    tasks = [
        SortGroups(partition, grouping, group_batch_size, True)
        for partition in partitions
        if estimate_grouping_cost(partition) <= capacity
    ]
    oversized = [partition for partition in partitions if estimate_grouping_cost(partition) > capacity]
    subpartitions = partition_datasets(run, STAGE, oversized, form.key_column_count, shared=grouping.items)
    tasks += [SortGroups(partition, grouping, group_batch_size, False) for partition in subpartitions]
    with BlobScope(run, [task.batches for task in tasks]):
        return merge_outcomes(run.map(STAGE, tasks))


class SortGroups(Task[ReadOutcome], frozen=True):
    """Store the baskets of one partition by group. Unless `is_complete`, its groups continue in other partitions."""

    batches: list[SpilledBatch]
    grouping: Grouping
    group_batch_size: int
    is_complete: bool

    def run(self, context: TaskContext) -> ReadOutcome:
        writer = BlockWriter(context)
        baskets = build_baskets(context, self.batches, self.grouping, writer.outcome)
        store_by_group(writer, baskets, len(self.grouping.form.groups), self.group_batch_size, self.is_complete)
        writer.outcome.types.clear()  # The readers have recorded the original types.
        return writer.finish()

    def get_weight(self) -> float:
        return float(sum(batch.row_count for batch in self.batches))


def store_by_group(
    writer: BlockWriter, baskets: DetailedBaskets, group_column_count: int, group_batch_size: int, is_complete: bool
) -> None:
    """Store `baskets` in blocks of one group, or in group batches if `is_complete`, that is, no group has others."""
    blocks = writer.outcome.blocks
    for rows, is_group_batch in _iter_blocks(baskets, group_column_count, group_batch_size, is_complete):
        first = len(blocks)
        taken = baskets.take(rows)
        writer.add_detailed(taken if is_group_batch else taken.with_dictionary_items())
        if not is_group_batch:
            key = [column[0].as_py() for column in taken.details[:group_column_count]]
            blocks[first:] = [replace(block, group=key) for block in blocks[first:]]


def _iter_blocks(
    baskets: DetailedBaskets, group_column_count: int, group_batch_size: int, is_complete: bool
) -> Iterator[tuple[NDArray[np.int32], bool]]:
    """Yield each block's basket indices, and whether it is a group batch. Groups are ordered by basket count."""
    if not len(lengths := np.diff(baskets.block.offsets)):
        return
    group_ids, group_count = compute_group_ids(baskets.details[:group_column_count])
    sizes = np.bincount(group_ids)
    group_ranks = sizes.argsort(kind="stable").argsort().astype(np.int32)
    starts = np.zeros(group_count + 1, np.int32)
    order = np.empty_like(group_ids)
    sort_by_group(group_ranks[group_ids], np.arange(len(order), dtype=np.int32), starts, order)
    # A basket's weight is its length plus 1, so that empty baskets count toward the size limit.
    weights = compute_offsets(lengths[order] + 1)
    for first, end in split_range(0, group_count, (weights[starts], group_batch_size if is_complete else 0)):
        start, stop = starts[first], starts[end]
        if is_complete and weights[stop] - weights[start] <= group_batch_size:
            yield order[start:stop], True
        else:
            for low, high in split_lists(weights[start : stop + 1], 2 * group_batch_size):
                yield order[start + low : start + high], False
