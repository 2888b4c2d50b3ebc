"""Orders the baskets by their distinct value, for `distinct` and for the customers of the null model.

Partitions share no value, so their counts can be summed. Within a partition, a task only has to track the last value.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from fimjob.io.arrow import take, to_numpy
from fimjob.io.gathering import gather, sort_rows_by_group, take_item_values, take_lists
from fimjob.io.input.order_lines import get_customer_index
from fimjob.io.input.values import compute_hash_keys, concat_canonical, enumerate_values
from fimjob.io.narrowing import widen_integers
from fimjob.io.scratch import Blob
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Int32s, Int64Matrix
from fimjob.offsets import split_by_weight, split_lists
from fimjob.stages.aggregate.segments import (
    STAGE,
    BasketSplit,
    SegmentPartition,
    StoredSegment,
    narrow_fids,
    store_segments,
)
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import HASHED_TEXT_BYTES
from fimjob.stages.rows.extras import pack_columns, unpack_columns
from fimjob.stages.rows.lists import concat_lists
from fimjob.stages.shuffle import (
    MAX_PARTITIONS,
    PartitionResult,
    PartitionTask,
    hash_rows,
    list_blobs,
    run_consuming_tasks,
    shuffle_batches,
)
from fimjob.stages.task import ExecutionContext, JobContext, Task, TaskContext

# The cost of the smallest batch that justifies a file.
_MIN_BATCH_COST = 1 << 19


def sort_by_distinct_value(
    run: JobContext, baskets: Baskets, items: Items, id_index: int, *, values: bool, keeps_empty: bool
) -> BasketSplit:
    """Return the baskets in an order in which equal values of the detail column `id_index` are adjacent.

    Unless `keeps_empty`, baskets without `items` may be dropped. The caller frees the partitions.
    """
    is_sorted = all(block.customer_partition is not None for block in baskets.blocks)
    if is_sorted and id_index == get_customer_index(run.job.input):
        return BasketSplit(items, baskets.blocks, [])
    segments = store_segments(run, baskets, items, values=values, id_index=id_index)
    return BasketSplit(items, [], _partition_segments(run, segments, keeps_empty))


class _KeyedBaskets(NamedTuple):
    """Baskets in memory, with the distinct value of each."""

    lists: IdLists
    values: Int64Matrix
    distinct_values: pa.Array

    @classmethod
    def load(cls, context: TaskContext, segments: Sequence[StoredSegment]) -> _KeyedBaskets:
        offsets, fids, values, packed_values = zip(
            *(context.scratch.get(segment.blob) for segment in segments), strict=True
        )
        wide_fids = (widen_integers(part, np.int32) for part in fids)
        columns = [unpack_columns(packed)[""] for packed in packed_values]
        return cls(
            concat_lists([IdLists(*part) for part in zip(offsets, wide_fids, strict=True)]),
            np.concatenate(values),
            concat_canonical(columns),
        )

    def store(self, context: TaskContext, baskets: Int32s, distinct_values: np.ndarray) -> StoredSegment:
        """Store the rows `baskets` in that order, with `distinct_values` as the last array."""
        offsets, fids = take_lists(self.lists, baskets)
        values = take_item_values(self.values, self.lists.offsets, baskets)
        return StoredSegment(context.scratch.put(offsets, narrow_fids(fids), values, distinct_values), len(baskets))

    def store_sorted(self, context: TaskContext, baskets: Int32s, distinct_ids: Int32s) -> Iterator[StoredSegment]:
        ends = np.append(0, gather(np.diff(self.lists.offsets), baskets).cumsum())
        for first, end in split_lists(ends, context.budget.segment_size):
            yield self.store(context, baskets[first:end], distinct_ids[first:end].copy())


def _get_capacity(context: ExecutionContext) -> int:
    """Return the maximum total `_estimate_cost` of a task's baskets. Sorting holds several copies of them."""
    return max(1 << 12, min(context.budget.task_bytes // 6, 32 << 20))


def _estimate_cost(segment: StoredSegment) -> int:
    """Estimate the loaded bytes of `segment`, whose FIDs may be stored in 16 bits."""
    return 2 * segment.blob.size + HASHED_TEXT_BYTES // 4 * segment.basket_count


def _partition_segments(run: JobContext, segments: list[StoredSegment], keeps_empty: bool) -> list[SegmentPartition]:
    capacity = _get_capacity(run)

    def plan_tasks(partition: list[StoredSegment], level: int) -> list[PartitionBaskets]:
        if (cost := sum(map(_estimate_cost, partition))) <= capacity:
            return []
        partition_count = min(max(MAX_PARTITIONS, capacity // _MIN_BATCH_COST), cost * 5 // 4 // capacity + 1)
        return [
            PartitionBaskets(batch, partition_count, level, keeps_empty)
            for batch in split_by_weight(partition, capacity, _estimate_cost)
        ]

    partitions = shuffle_batches(run, STAGE, segments, plan_tasks)
    return [
        outcome.segments
        for outcome in run_consuming_tasks(
            run, STAGE, [SortBaskets(partition) for partition in partitions if partition]
        )
    ]


class PartitionBaskets(PartitionTask[StoredSegment], frozen=True):
    """Partition baskets by distinct value. Baskets with a null value go to any partition."""

    keeps_empty: bool

    def run(self, context: TaskContext) -> PartitionResult[StoredSegment]:
        def store(rows: Int32s) -> list[StoredSegment]:
            rows = rows if self.keeps_empty else rows.compress(is_nonempty[rows])
            return (
                [keyed_baskets.store(context, rows, pack_columns({"": take(keyed_baskets.distinct_values, rows)}))]
                if len(rows)
                else []
            )

        keyed_baskets = _KeyedBaskets.load(context, self.batches)
        is_nonempty = np.diff(keyed_baskets.lists.offsets) > 0
        numbers = np.arange(len(keyed_baskets.distinct_values))
        numbers[to_numpy(keyed_baskets.distinct_values.is_valid())] = compute_hash_keys(
            keyed_baskets.distinct_values.drop_null()
        )[0]
        return self.partition_rows(context, hash_rows([numbers], self.level), store)


class SortedPartition(Struct):
    segments: SegmentPartition
    used: list[Blob]


class SortBaskets(Task[SortedPartition], frozen=True):
    """Assign ids to the distinct values of one partition, and sort its baskets by id."""

    segments: list[StoredSegment]

    def run(self, context: TaskContext) -> SortedPartition:
        if sum(map(_estimate_cost, self.segments)) > _get_capacity(context):
            return SortedPartition(list(self._sort_in_passes(context)), list_blobs(self.segments))
        keyed_baskets = _KeyedBaskets.load(context, self.segments)
        distinct_ids, distinct_values = enumerate_values(keyed_baskets.distinct_values)
        order = sort_rows_by_group(distinct_ids + 1, len(distinct_values) + 1)
        return SortedPartition(
            list(keyed_baskets.store_sorted(context, order, distinct_ids[order])), list_blobs(self.segments)
        )

    def _sort_in_passes(self, context: TaskContext) -> Iterator[StoredSegment]:
        """Sort an oversized partition with one pass per value.

        Hashing could not split it, so it has very few values, such as a customer id shared by all guests.
        """
        batches = split_by_weight(self.segments, _get_capacity(context), _estimate_cost)
        distinct_values = pc.unique(
            concat_canonical([pc.unique(_KeyedBaskets.load(context, batch).distinct_values) for batch in batches])
        ).drop_null()
        for distinct_id in range(-1, len(distinct_values)):
            for batch in batches:
                context.check()
                keyed_baskets = _KeyedBaskets.load(context, batch)
                distinct_ids = to_numpy(pc.index_in(keyed_baskets.distinct_values, distinct_values), null=-1)
                baskets = np.flatnonzero(distinct_ids == distinct_id).astype(np.int32)
                yield from keyed_baskets.store_sorted(context, baskets, distinct_ids[baskets])
