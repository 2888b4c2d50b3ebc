"""The sizes of a job's groups, for `fimjob plan`."""

from collections import Counter

import numpy as np
from msgspec import Struct

from fimjob.stages.job.groups.batches import (
    Group,
    find_large_groups,
    format_group_name,
    get_group_columns,
    load_group_batch,
    store_group,
    wrap_blocks,
)
from fimjob.stages.read import Baskets
from fimjob.stages.read.outcome import Block
from fimjob.stages.task import JobContext, Task, TaskContext

_STAGE = "count"


class GroupSizes(Struct, frozen=True):
    """Statistics of all groups. A group's size is its number of baskets."""

    group_count: int
    skipped_group_count: int
    basket_count: int
    min_size: int
    median_size: int
    largest_name: str
    stored_bytes: int


def find_largest_group(run: JobContext, baskets: Baskets) -> tuple[Baskets, GroupSizes]:
    """Return the baskets of the largest group, and the sizes of all groups."""
    columns = get_group_columns(baskets)
    large_groups = find_large_groups(baskets)
    blocks = [block for block in baskets.blocks if block.group is None]
    histograms = run.map(_STAGE, [CountGroupSizes(block, len(columns)) for block in blocks])
    counts_by_size = Counter(group.basket_count for group in large_groups)
    for histogram in histograms:
        counts_by_size.update(dict(histogram))
    sizes = sorted(counts_by_size)
    largest = next((group for group in large_groups if group.basket_count == sizes[-1]), None)
    if largest is None:
        block = blocks[[histogram[-1][0] for histogram in histograms].index(sizes[-1])]
        [largest] = run.map(_STAGE, [StoreLargestGroup(block, len(columns))])
    cumulative_counts = np.cumsum([counts_by_size[size] for size in sizes])
    return wrap_blocks(run, baskets, largest.blocks), GroupSizes(
        group_count=int(cumulative_counts[-1]),
        skipped_group_count=sum(counts_by_size[size] for size in sizes if size < (run.job.input.min_group_size or 1)),
        basket_count=baskets.count,
        min_size=sizes[0],
        median_size=sizes[int(cumulative_counts.searchsorted(cumulative_counts[-1] / 2))],
        largest_name=format_group_name(columns, largest.key),
        stored_bytes=sum(block.blob.size for block in baskets.blocks),
    )


class CountGroupSizes(Task[list[tuple[int, int]]], frozen=True):
    """Return each size in a group batch, ascending, with its number of groups."""

    block: Block
    key_column_count: int

    def run(self, context: TaskContext) -> list[tuple[int, int]]:
        batch = load_group_batch(context, self.block, self.key_column_count)
        sizes, group_counts = np.unique(batch.sizes, return_counts=True)
        return list(zip(sizes.tolist(), group_counts.tolist(), strict=True))


class StoreLargestGroup(Task[Group], frozen=True):
    """Store the last group of a group batch, which is its largest, in blocks of its own."""

    block: Block
    key_column_count: int

    def run(self, context: TaskContext) -> Group:
        batch = load_group_batch(context, self.block, self.key_column_count)
        return store_group(context, batch.slice_groups(len(batch.sizes) - 1, len(batch.sizes)))
