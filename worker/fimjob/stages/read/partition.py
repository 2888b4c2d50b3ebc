"""Hash-partitions spilled batches by key until each partition fits in one task."""

from functools import partial
from itertools import compress

import pyarrow as pa

from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.input.values import compute_hash_keys
from fimjob.kernels.compiler.jit import Int32s
from fimjob.offsets import split_by_weight
from fimjob.plan.memory import Budget
from fimjob.stages.read.batches import SpilledBatch, estimate_grouping_cost, load_narrowed, store_batches
from fimjob.stages.read.columns import drop_unused_values, is_non_null_integer
from fimjob.stages.read.disjoint import split_by_key_range
from fimjob.stages.shuffle import (
    MAX_PARTITIONS,
    Partitioning,
    PartitionResult,
    PartitionTask,
    hash_rows,
    shuffle_datasets,
)
from fimjob.stages.task import JobContext, TaskContext

# The minimum size that justifies a file for a batch without a dictionary.
_MIN_BATCH_BYTES = 1 << 19
# The minimum cost that justifies a task, and the minimum number of such tasks that justifies a shuffle.
_MIN_TASK_COST = 4 << 20
_MIN_PARALLEL_PARTITIONS = 4


def get_partition_capacity(budget: Budget) -> int:
    """Return the maximum cost of one partition. The upper bound limits cache misses."""
    return max(1 << 16, min(budget.task_bytes * 3 // 4, 128 << 20))


def get_batch_size(batch: SpilledBatch) -> int:
    return batch.size


def compute_min_partitions(run: JobContext, cost: int, slots: int) -> int:
    """Return the minimum partition count for rows of this `cost`; 1 means no shuffle.

    With many `slots`, even rows that fit in one task are partitioned, for parallelism.
    """
    parallel_count = min(MAX_PARTITIONS, slots, cost // _MIN_TASK_COST)
    return (
        parallel_count
        if parallel_count >= _MIN_PARALLEL_PARTITIONS
        else 1 + (cost > get_partition_capacity(run.budget))
    )


def partition_by_key(
    run: JobContext,
    stage: str,
    batches: list[SpilledBatch],
    key_count: int,
    keep_input: bool = False,
    shared: SpilledBatch | None = None,
) -> list[list[SpilledBatch]]:
    """Return partitions that share no key, each within `get_partition_capacity` unless all its rows have one hash.

    The key is the first `key_count` columns. Shuffled batches are freed unless `keep_input` is set. With a `shared`
    dictionary of all values of the last column, that column is shuffled as integer codes into it.
    """
    return partition_datasets(
        run, stage, [[batch for batch in batches if batch.row_count]], key_count, keep_input, shared
    )


def partition_datasets(
    run: JobContext,
    stage: str,
    datasets: list[list[SpilledBatch]],
    key_count: int,
    keep_input: bool = False,
    shared: SpilledBatch | None = None,
) -> list[list[SpilledBatch]]:
    """Apply `partition_by_key` to several `datasets` at once. No partition mixes rows of two datasets."""
    capacity = get_partition_capacity(run.budget)
    total_cost = sum(map(estimate_grouping_cost, datasets))
    target_cost = min(capacity, max(_MIN_TASK_COST, total_cost // run.slots))
    datasets = [partition for dataset in datasets for partition in split_by_key_range(dataset, key_count, target_cost)]

    def plan_tasks(partition: list[SpilledBatch], level: int) -> list[PartitionColumns]:
        cost = estimate_grouping_cost(partition)
        size = sum(map(get_batch_size, partition))
        if (
            min_partitions := compute_min_partitions(run, cost, 1 if level else run.slots * cost // max(1, total_cost))
        ) == 1:
            return []
        if shared or not any(batch.has_dictionary for batch in partition):
            partition_count = min(max(MAX_PARTITIONS, capacity // 3 // _MIN_BATCH_BYTES), cost * 9 // 8 // capacity + 1)
        # The output is larger than the input, because each of its batches has a separate dictionary.
        else:
            partition_count = min(MAX_PARTITIONS, cost * 3 // 2 // capacity + 1)
        task_inputs = split_by_weight(
            partition, min(capacity // 3, max(_MIN_TASK_COST // 2, size // run.slots * 9 // 8)), get_batch_size
        )
        return [
            PartitionColumns(task_input, max(partition_count, min_partitions), level, key_count, shared)
            for task_input in task_inputs
        ]

    return list(filter(None, shuffle_datasets(run, stage, datasets, plan_tasks, keep_input)))


class PartitionColumns(PartitionTask[SpilledBatch], frozen=True):
    key_count: int
    shared: SpilledBatch | None = None

    def run(self, context: TaskContext) -> PartitionResult[SpilledBatch]:
        columns, types = load_narrowed(context, self.batches, self.shared)
        return self.build_outcome(
            *store_partitions(context, columns, types, self.key_count, self.partition_count, self.level)
        )


def store_partitions(
    context: TaskContext,
    columns: list[pa.Array],
    types: tuple[str, ...],
    key_count: int,
    partition_count: int,
    level: int,
) -> tuple[Partitioning, list[list[SpilledBatch]]]:
    """Store at most one batch for each partition of the rows. It empties `columns`, to free their memory."""
    hashes = hash_rows([compute_hash_keys(key)[0] for key in columns[:key_count]], level)
    partitioning = Partitioning(hashes, partition_count)
    rows = [] if all(map(is_non_null_integer, columns)) else partitioning.list_row_indices()
    by_column = [
        map(from_numpy, partitioning.split(to_numpy(column)))
        if is_non_null_integer(column)
        else map(partial(_select_rows, column), rows)
        for column in columns
    ]
    columns.clear()
    batches = iter(store_batches(context, compress(zip(*by_column, strict=True), partitioning.sizes), types))
    return partitioning, [[next(batches)] if size else [] for size in partitioning.sizes]


def _select_rows(column: pa.Array, rows: Int32s) -> pa.Array:
    return drop_unused_values(take(column, rows)) if pa.types.is_dictionary(column.type) else take(column, rows)
