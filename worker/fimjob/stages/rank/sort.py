"""Ranks rows that need not fit in memory: `sort_by`, `top_k`, `top_per_antecedent` and `top_per_consequent`.

This is a sample sort. Every row has a distinct sort key. Pivots drawn from a sample of the keys divide the rows
until each bucket fits in a task, and then each bucket is sorted by itself.
"""

from itertools import chain

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fimjob.io.arrow import from_numpy
from fimjob.io.output.schema import RANK
from fimjob.io.scratch import Blob
from fimjob.kernels.rank.sort import fill_buckets
from fimjob.stages.blob_scope import free_blobs
from fimjob.stages.rank.order import RankOrder, sort_key_indices
from fimjob.stages.rows.chunks import Chunk, sum_row_counts
from fimjob.stages.rows.rule_chunks import group_chunks_by_memory, load_rules, read_rules, store_rules
from fimjob.stages.shuffle import (
    MAX_PARTITIONS,
    PartitionResult,
    PartitionTask,
    list_blobs,
    run_consuming_tasks,
    shuffle_batches,
)
from fimjob.stages.task import JobContext, Task, TaskContext

_STAGE = "rank"
_SAMPLES_PER_BUCKET = 64


class RankedBucket(Struct):
    """The rows that a task selected, with the costs of the first and last row as `first_key` and `last_key`.

    If the order has a `limit`, those are hash keys of sides instead, and `last_run_length` rules had the last side.
    """

    chunks: list[Chunk]
    used: list[Blob]
    first_key: int
    last_key: int
    last_run_length: int = 0


def select_top_rows(run: JobContext, chunks: list[Chunk], order: RankOrder, top_k: int | None) -> list[Chunk]:
    """Sort the rows, and keep all of them or the first `top_k`, ties included."""
    if top_k:
        outcomes = run_consuming_tasks(
            run,
            _STAGE,
            [SelectTopRows(chunk_group, order, top_k) for chunk_group in group_chunks_by_memory(run, chunks)],
        )
        chunks = [chunk for chunk_group in outcomes for chunk in chunk_group.chunks]
    selected: list[Chunk] = []
    remaining_count = top_k or sum_row_counts(chunks)
    last_key = None
    for bucket in _sort_buckets(run, chunks, order):
        if remaining_count <= 0 and bucket.first_key != last_key:
            free_blobs(run, bucket.chunks)
            continue
        if sum_row_counts(bucket.chunks) > remaining_count and bucket.first_key != bucket.last_key:
            [bucket] = run_consuming_tasks(run, _STAGE, [SelectTopRows(bucket.chunks, order, max(1, remaining_count))])
        selected += bucket.chunks
        remaining_count = remaining_count - sum_row_counts(bucket.chunks)
        last_key = bucket.last_key
    return selected


def select_top_per_consequent(run: JobContext, chunks: list[Chunk], order: RankOrder, limit: int) -> list[Chunk]:
    """Keep the top `limit` rules of each consequent."""
    width = max(
        run.map(_STAGE, [FindMaxAntecedentLength(chunk_group) for chunk_group in group_chunks_by_memory(run, chunks)]),
        default=1,
    )
    return select_top_per_side(run, chunks, replace(order, per_consequent=True, width=width), limit)


def select_top_per_side(run: JobContext, chunks: list[Chunk], order: RankOrder, limit: int) -> list[Chunk]:
    """Keep the top `limit` rules of each antecedent, or of each consequent if `order.per_consequent`."""
    order = replace(order, limit=limit)
    buckets = _sort_buckets(run, chunks, order)
    repeat_tasks = {}
    last_key = None
    run_length = 0
    for index, bucket in enumerate(buckets):
        # If the first side began in an earlier bucket, its ranks here need an offset, so this bucket is sorted again.
        if rank_offset := run_length if bucket.first_key == last_key else 0:
            repeat_tasks[index] = SortBucket(bucket.chunks, order, rank_offset)
        last_key = bucket.last_key
        run_length = bucket.last_run_length + (rank_offset if bucket.first_key == bucket.last_key else 0)
    for index, bucket in zip(repeat_tasks, run_consuming_tasks(run, _STAGE, list(repeat_tasks.values())), strict=True):
        buckets[index] = bucket
    return [chunk for bucket in buckets for chunk in bucket.chunks]


class FindMaxAntecedentLength(Task[int], frozen=True):
    chunks: list[Chunk]

    def run(self, context: TaskContext) -> int:
        loaded_rules = (read_rules(context, chunk) for chunk in self.chunks)
        return max(int((rules.compute_lengths() - np.bitwise_count(rules.masks)).max()) for rules in loaded_rules)


class SelectTopRows(Task[RankedBucket], frozen=True):
    """Keep the `top_k` rows of `chunks`, ties included, without changing their order."""

    chunks: list[Chunk]
    order: RankOrder
    top_k: int

    def run(self, context: TaskContext) -> RankedBucket:
        top_rules = self.order.select_top_k(load_rules(context, self.chunks, self.order.items), self.top_k)
        costs = self.order.compute_costs(top_rules)
        return RankedBucket(
            store_rules(context, top_rules), list_blobs(self.chunks), int(costs.min()), int(costs.max())
        )


class SampleKeys(Task[list[list[int]]], frozen=True):
    """Sample the sort keys of a `fraction` of the rows, and of at least two rows."""

    chunks: list[Chunk]
    order: RankOrder
    fraction: float

    def run(self, context: TaskContext) -> list[list[int]]:
        rules = load_rules(context, self.chunks, self.order.items)
        size = min(len(rules.rows), 2 + int(self.fraction * len(rules.rows)))
        sample_indices = np.random.default_rng(0).choice(len(rules.rows), size, replace=False).astype(np.int32)
        keys: list[list[int]] = self.order.compute_sort_keys(rules.take(sample_indices)).tolist()
        return keys


class PartitionByPivots(PartitionTask[Chunk], frozen=True):
    order: RankOrder
    pivots: list[list[int]]
    has_repeated_keys = False

    def run(self, context: TaskContext) -> PartitionResult[Chunk]:
        rules = load_rules(context, self.batches, self.order.items)
        buckets = np.empty(len(rules.rows), np.int32)
        fill_buckets(self.order.compute_sort_keys(rules), np.array(self.pivots, np.int64), buckets)
        return self.partition_rows(
            context, buckets.view(np.uint32), lambda rows: store_rules(context, rules.take(rows))
        )


class SortBucket(Task[RankedBucket], frozen=True):
    """Sort one bucket and apply `order.limit`. Its first side has `rank_offset` rules in earlier buckets."""

    chunks: list[Chunk]
    order: RankOrder
    rank_offset: int = 0

    def run(self, context: TaskContext) -> RankedBucket:
        rules = load_rules(context, self.chunks, self.order.items)
        keys = self.order.compute_sort_keys(rules)
        rows = sort_key_indices(keys)
        outcome = RankedBucket([], list_blobs(self.chunks), int(keys[rows[0], 0]), int(keys[rows[-1], 0]))
        if self.order.limit:
            side_keys = keys[rows, 0]
            positions = np.arange(len(rows))
            positions -= np.maximum.accumulate(np.where(np.append(True, side_keys[1:] != side_keys[:-1]), positions, 0))
            outcome.last_run_length = int(positions[-1]) + 1
            ranks = positions + 1 + self.rank_offset * (side_keys == outcome.first_key)
            if self.order.is_numbered:
                column = np.empty_like(ranks)
                column[rows] = ranks
                rules = rules._replace(extras={**rules.extras, RANK: from_numpy(column)})
            rows = rows.compress(ranks <= self.order.limit)
        return replace(outcome, chunks=store_rules(context, rules.take(rows)))


def _sort_buckets(run: JobContext, chunks: list[Chunk], order: RankOrder) -> list[RankedBucket]:
    def plan_tasks(bucket: list[Chunk], level: int) -> list[PartitionByPivots]:
        if len(chunk_groups := group_chunks_by_memory(run, bucket)) <= 1:
            return []
        # Buckets well below the limit are rarely divided again, and are sorted inside the processor's cache.
        partition_count = min(MAX_PARTITIONS, 4 * len(chunk_groups))
        fraction = _SAMPLES_PER_BUCKET * partition_count / sum_row_counts(bucket)
        samples = run.map(_STAGE, [SampleKeys(chunk_group, order, fraction) for chunk_group in chunk_groups])
        keys = sorted(chain.from_iterable(samples))
        # The minimum key is never a pivot, so every partition is smaller than its input.
        pivots = [keys[max(1, len(keys) * partition // partition_count)] for partition in range(1, partition_count)]
        return [PartitionByPivots(chunk_group, partition_count, level, order, pivots) for chunk_group in chunk_groups]

    return run_consuming_tasks(
        run,
        _STAGE,
        [SortBucket(bucket, order) for bucket in shuffle_batches(run, _STAGE, chunks, plan_tasks) if bucket],
    )
