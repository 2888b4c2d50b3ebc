"""Partitions baskets by customer, until each partition fits in one task.

A spilled batch has one run for each basket: its details are the run columns, and its items the only row column.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from fimjob.io.arrow import from_numpy, to_numpy
from fimjob.io.input.order_lines import OrderLineSchema, get_customer_index
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.runs import RunColumns
from fimjob.io.input.values import compute_hash_keys, encode
from fimjob.io.scratch import Blob
from fimjob.kernels.compiler.jit import Int32s, UInt32s
from fimjob.offsets import compute_offsets, split_by_weight
from fimjob.stages.read.batches import SpilledBatch, load_runs, store_runs
from fimjob.stages.read.blocks import DetailedBaskets, load_detailed_baskets
from fimjob.stages.read.columns import concat_runs
from fimjob.stages.read.outcome import Block, get_basket_blobs
from fimjob.stages.read.partition import get_partition_capacity
from fimjob.stages.shuffle import (
    MAX_PARTITIONS,
    Partitioning,
    PartitionResult,
    PartitionTask,
    hash_rows,
    run_consuming_tasks,
    shuffle_datasets,
)
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "windows"
# The peak bytes for sorting a basket and finding its window, and for encoding a distinct item for both sides.
_BASKET_BYTES = 80
_ITEM_BYTES = 128
# The cost of the smallest batch that justifies a file.
_MIN_BATCH_COST = 2 << 20


class CustomerPartitions(NamedTuple):
    """Non-empty partitions that share no customer of one dataset, and the last time of any basket."""

    partitions: list[list[SpilledBatch]]
    last_time: int


def partition_by_customer(
    run: JobContext, datasets: list[list[Block]], form: OrderLineSchema, item_count: int
) -> CustomerPartitions:
    """Partition the baskets that have a customer, and free the blocks. The input has `item_count` distinct items."""
    capacity = get_partition_capacity(run.budget)

    def count_partitions(cost: int, slots: int) -> int:
        count = 1
        if cost > capacity:
            count = min(max(MAX_PARTITIONS, capacity // _MIN_BATCH_COST), cost * 5 // 4 // capacity + 1)
        # Each slot gets equally many, since a later pass by customer gives a slot whole partitions.
        busy_slots = max(1, min(MAX_PARTITIONS, slots, cost // _MIN_BATCH_COST))
        return math.ceil(count / busy_slots) * busy_slots

    def plan_tasks(batches: list[SpilledBatch], level: int) -> list[PartitionByCustomer]:
        if (count := count_partitions(estimate_window_cost(batches, item_count), 1)) == 1:
            return []
        return [
            PartitionByCustomer(task_batches, count, level + 1)
            for task_batches in split_by_weight(batches, capacity, _estimate_batch_cost)
        ]

    counts = [
        count_partitions(sum(map(_estimate_block_cost, blocks)), run.slots // len(datasets)) for blocks in datasets
    ]
    selected = select_customer_baskets(run, list(zip(datasets, counts, strict=True)), form)
    partitions = shuffle_datasets(run, STAGE, selected.partitions, plan_tasks)
    return CustomerPartitions(list(filter(None, partitions)), selected.last_time)


def select_customer_baskets(
    run: JobContext, datasets: list[tuple[list[Block], int]], form: OrderLineSchema
) -> CustomerPartitions:
    """Run the first level of the shuffle. Each dataset has its blocks and its number of partitions."""
    total_cost = sum(_estimate_block_cost(block) for blocks, _ in datasets for block in blocks)
    task_cost = min(get_partition_capacity(run.budget), total_cost // run.slots)
    indexed_tasks = [
        (index, SelectCustomerBaskets(task_blocks, form, partition_count))
        for index, (blocks, partition_count) in enumerate(datasets)
        for task_blocks in split_by_weight(blocks, task_cost, _estimate_block_cost)
    ]
    selections = run_consuming_tasks(run, STAGE, [task for _, task in indexed_tasks]) if datasets else []
    partitions: dict[tuple[int, int], list[SpilledBatch]] = {}
    for (index, _), selection in zip(indexed_tasks, selections, strict=True):
        for partition, batch in selection.batches.items():
            partitions.setdefault((index, partition), []).append(batch)
    last_time = max((selection.last_time for selection in selections), default=np.iinfo(np.int64).min)
    return CustomerPartitions(list(partitions.values()), last_time)


def estimate_window_cost(batches: Sequence[SpilledBatch], item_count: int) -> int:
    """Estimate the memory for building the windows of `batches`, if the input has `item_count` distinct items."""
    distinct_count = min(item_count, sum(batch.row_count for batch in batches))
    return sum(map(_estimate_batch_cost, batches)) + _ITEM_BYTES * distinct_count


def _estimate_batch_cost(batch: SpilledBatch) -> int:
    return 4 * (batch.size - batch.repeated_bytes) + _BASKET_BYTES * batch.run_count


def _estimate_block_cost(block: Block) -> int:
    loaded_bytes = 4 * (block.occurrence_count + block.basket_count)
    loaded_bytes += sum(batch.size for batch in (block.details, block.item_counts) if batch)
    return 4 * loaded_bytes + _BASKET_BYTES * block.basket_count


def load_baskets(context: TaskContext, batches: Sequence[SpilledBatch]) -> DetailedBaskets:
    """Load and concatenate `batches`."""
    return _to_baskets(load_runs(context, batches, row_column_count=1))


def _to_baskets(runs: RunColumns) -> DetailedBaskets:
    items = encode(*runs.row_columns)
    # Kernels need writable arrays, which views of Arrow buffers are not.
    block = RawBlock(
        compute_offsets(runs.get_lengths(), np.int32), items._replace(codes=np.require(items.codes, None, "W"))
    )
    return DetailedBaskets(block, runs.run_columns, np.empty((len(items.codes), 0), np.int64))


def _to_runs(baskets: DetailedBaskets) -> RunColumns:
    offsets, items = baskets.block
    column = from_numpy(items.codes) if isinstance(items.values, range) else items.compact().to_dictionary_array()
    return RunColumns(np.diff(offsets), baskets.details, [column])


def _store_baskets(context: TaskContext, baskets: DetailedBaskets, row_lists: list[Int32s]) -> list[SpilledBatch]:
    """Store one batch for each of the non-empty `row_lists`."""
    if not row_lists:
        return []
    offsets = list(accumulate(map(len, row_lists), initial=0))
    return store_runs(context, _to_runs(baskets.take(np.concatenate(row_lists))), offsets)


def _hash_customers(context: TaskContext, baskets: DetailedBaskets, level: int) -> UInt32s:
    return hash_rows([compute_hash_keys(baskets.details[get_customer_index(context.job.input)])[0]], level)


class CustomerSelection(Struct):
    """The batch of each non-empty partition, and the last time of any basket in the task's blocks."""

    batches: dict[int, SpilledBatch]
    last_time: int
    used: list[Blob]


class SelectCustomerBaskets(Task[CustomerSelection], frozen=True):
    """Partition the baskets of `blocks` that have a customer."""

    blocks: list[Block]
    form: OrderLineSchema
    partition_count: int

    def run(self, context: TaskContext) -> CustomerSelection:
        baskets = _to_baskets(concat_runs([_to_runs(load_detailed_baskets(context, block)) for block in self.blocks]))
        last_time = int(to_numpy(baskets.details[self.form.time_index]).max())
        baskets = baskets.select(to_numpy(baskets.details[get_customer_index(context.job.input)].is_valid()))
        row_lists = Partitioning(_hash_customers(context, baskets, 0), self.partition_count).list_row_indices()
        partitions = [partition for partition, rows in enumerate(row_lists) if len(rows)]
        batches = _store_baskets(context, baskets, [row_lists[partition] for partition in partitions])
        return CustomerSelection(dict(zip(partitions, batches, strict=True)), last_time, get_basket_blobs(self.blocks))


class PartitionByCustomer(PartitionTask[SpilledBatch], frozen=True):
    def run(self, context: TaskContext) -> PartitionResult[SpilledBatch]:
        baskets = load_baskets(context, self.batches)
        return self.partition_rows(
            context,
            _hash_customers(context, baskets, self.level),
            lambda rows: _store_baskets(context, baskets, [rows] if len(rows) else []),
        )
