"""Joins a table that does not fit in memory, by finding the rows that each batch of the input needs.

The readers store each batch's distinct keys as *probes*. Table and probes are partitioned by key until a partition of
the table fits in a task. The rows that match are then shuffled back to their batches. So the input's lines keep their
order, and only their distinct keys move.
"""

from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.gathering import gather, sort_rows_by_group
from fimjob.io.input.joins.lookup import take_cells
from fimjob.io.input.joins.steps import JoinStep
from fimjob.io.input.values import compute_group_ids
from fimjob.io.scratch import Blob
from fimjob.offsets import compute_offsets, split_by_weight
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.batches import (
    SpilledBatch,
    estimate_grouping_cost,
    load_batch,
    load_concatenated,
    pack_arrays,
    store_batch,
    unpack_arrays,
)
from fimjob.stages.read.columns import compute_key_range, narrow_columns
from fimjob.stages.read.joins.lookup import TableSchema, build_lookup, encode_text, require_lookup_bytes, store_lookup
from fimjob.stages.read.partition import (
    PartitionColumns,
    get_batch_size,
    get_partition_capacity,
    partition_by_key,
    store_partitions,
)
from fimjob.stages.shuffle import MAX_PARTITIONS, PartitionResult, PartitionTask, run_consuming_tasks, shuffle_datasets
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "join"
# The average number of rows that justifies a stored batch.
_MIN_RUN_ROWS = 1 << 12


class JoinBatch(Struct, frozen=True, array_like=True):
    """Rows of the table, or probes: (key, source, batch index, position among the batch's keys)."""

    batch: SpilledBatch
    is_probe: bool

    @property
    def blob(self) -> Blob:
        return self.batch.blob


def choose_partition_count(run: JobContext, table: list[SpilledBatch], min_count: int) -> int:
    """Return the partitions of `table` at one level: 1 if it fits in a task, and otherwise at least `min_count`."""
    capacity = get_partition_capacity(run.budget)
    if (cost := estimate_grouping_cost(table)) <= capacity:
        return 1
    return min(MAX_PARTITIONS, max(cost * 9 // 8 // capacity + 1, min_count))


def store_probes(
    context: TaskContext, keys: pa.Array, address: tuple[int, int], partition_count: int
) -> list[tuple[int, SpilledBatch]]:
    """Store the `keys` of the batch at `address` (source, batch index), and return each batch with its partition."""
    [narrow_keys], key_types = narrow_columns([keys])
    # The source and the batch index stay narrow when they are loaded.
    numbers = [np.full(len(keys), number, np.min_scalar_type(number)) for number in address]
    columns = [narrow_keys, *map(from_numpy, [*numbers, np.arange(len(keys), dtype=np.int32)])]
    _, partitions = store_partitions(context, columns, key_types + ("",) * 3, 1, partition_count, level=0)
    return [(index, batch) for index, partition in enumerate(partitions) for batch in partition]


def load_matches(context: TaskContext, blob: Blob, key_count: int) -> tuple[NDArray[np.int32], list[pa.Array]]:
    """Return the row for each of a batch's `key_count` distinct keys, or -1, and the columns of those rows."""
    positions, *stored = context.scratch.get(blob)
    rows = np.full(key_count, -1, np.int32)
    rows[positions] = np.arange(len(positions), dtype=np.int32)
    return rows, [unpack_arrays(array)[0] for array in stored]


def _pack_cells(column: pa.Array) -> NDArray[np.uint8]:
    """Serialize `column` for `load_matches`. The codes of a small dictionary take one byte."""
    is_small = pa.types.is_dictionary(column.type) and len(column.dictionary) < 1 << 7
    return pack_arrays(column.cast(pa.dictionary(pa.int8(), column.type.value_type)) if is_small else column)


def match_probes(
    run: JobContext,
    step: JoinStep,
    schema: TableSchema,
    table: list[SpilledBatch],
    probes: list[tuple[int, SpilledBatch]],
) -> JoinStep:
    """Return `step` with the `matches` of its `probes`. It frees them and the `table`."""

    def create_tasks(partition: list[JoinBatch], partition_count: int, level: int) -> list[PartitionJoinBatches]:
        task_bytes = get_partition_capacity(run.budget) // 3
        sides = ([batch for batch in partition if batch.is_probe == is_probe] for is_probe in (False, True))
        task_inputs = chain(*(split_by_weight(side, task_bytes, lambda batch: batch.batch.size) for side in sides))
        return [PartitionJoinBatches(batches, partition_count, level) for batches in task_inputs if batches]

    def plan_tasks(partition: list[JoinBatch], level: int) -> list[PartitionJoinBatches]:
        partition_count = choose_partition_count(run, _select_side(partition, is_probe=False), 2)
        return create_tasks(partition, partition_count, level + 1) if partition_count > 1 else []

    [empty_lookup] = run.map(STAGE, [StoreEmptyLookup(table[0], schema)])
    # The readers have partitioned the probes at level 0.
    table_tasks = create_tasks([JoinBatch(batch, False) for batch in table], step.partition_count, 0)
    results = run_consuming_tasks(run, STAGE, table_tasks)
    datasets = [list(chain(*parts)) for parts in zip(*(result.partitions for result in results), strict=True)]
    for index, batch in probes:
        datasets[index].append(JoinBatch(batch, True))
    partitions = shuffle_datasets(run, STAGE, datasets, plan_tasks)
    with BlobScope(run, partitions):
        matched_rows = list(chain(*run.map(STAGE, [MatchPartition(partition, schema) for partition in partitions])))
    matches: dict[int, dict[int, Blob]] = {}
    by_batch = partition_by_key(run, STAGE, matched_rows, key_count=2)
    with BlobScope(run, by_batch):
        for source, batch_index, blob in chain(*run.map(STAGE, [SplitMatches(rows, schema) for rows in by_batch])):
            matches.setdefault(source, {})[batch_index] = blob
    return replace(step, lookup=empty_lookup, matches=matches)


def _select_side(batches: list[JoinBatch], is_probe: bool) -> list[SpilledBatch]:
    return [batch.batch for batch in batches if batch.is_probe == is_probe]


class StoreEmptyLookup(Task[Blob], frozen=True):
    """Store a lookup without rows, which gives the columns their types in a batch that has no match."""

    batch: SpilledBatch
    schema: TableSchema

    def run(self, context: TaskContext) -> Blob:
        keys, *columns = (pa.nulls(0, column.type) for column in load_batch(context, self.batch))
        return store_lookup(context, build_lookup(keys, self.schema.encode_columns(columns), self.schema))


class PartitionJoinBatches(PartitionTask[JoinBatch], frozen=True):
    """Partition either rows of the table or probes. Both use one hash, so equal keys get the same partition."""

    def run(self, context: TaskContext) -> PartitionResult[JoinBatch]:
        is_probe = self.batches[0].is_probe
        result = PartitionColumns(_select_side(self.batches, is_probe), self.partition_count, self.level, 1).run(
            context
        )
        partitions = [[JoinBatch(batch, is_probe) for batch in partition] for partition in result.partitions]
        return PartitionResult(result.used, partitions, result.shared_hashes)


class MatchPartition(Task[list[SpilledBatch]], frozen=True):
    """Store (source, batch index, position, *columns) for each probe that has a row in the table."""

    batches: list[JoinBatch]
    schema: TableSchema

    def run(self, context: TaskContext) -> list[SpilledBatch]:
        if not (table := _select_side(self.batches, is_probe=False)):
            return []
        row_count = sum(batch.row_count for batch in table)
        require_lookup_bytes(context, estimate_grouping_cost(table), row_count, self.schema)
        keys, *columns = load_concatenated(context, table)
        lookup = build_lookup(keys, list(map(encode_text, columns)), self.schema)
        del keys, columns
        stored = []
        # A probe can match a wide row, so each output batch is bounded by the table's bytes per row.
        max_rows = max(1, context.budget.chunk_bytes * row_count // sum(batch.size for batch in table))
        all_probes = _select_side(self.batches, is_probe=True)
        for probes in split_by_weight(all_probes, context.budget.chunk_bytes // 2, get_batch_size):
            context.check()
            probe_keys, *addresses = load_concatenated(context, probes)
            rows = lookup.keys.find(probe_keys)
            if not (is_matched := rows >= 0).all():
                rows, addresses = rows[is_matched], [take(column, is_matched) for column in addresses]
            for run in _split_rows(addresses[:2], max_rows):
                cells, types = narrow_columns([take_cells(column, rows[run]) for column in lookup.columns])
                run_addresses = [column[run] for column in addresses]
                batch = store_batch(context, *run_addresses, *cells, types=("",) * len(addresses) + types)
                stored.append(replace(batch, spans=tuple(map(compute_key_range, run_addresses[:2]))))
        return stored


def _split_rows(batch_keys: list[pa.Array], max_rows: int) -> list[slice]:
    """Split the rows into runs of at most `max_rows`, and where `batch_keys` change if that leaves long runs.

    Runs of a single input batch have disjoint key ranges, so they need no shuffle back.
    """
    row_count = len(batch_keys[0])
    changes = np.flatnonzero(np.logical_or.reduce([key[1:] != key[:-1] for key in map(to_numpy, batch_keys)])) + 1
    bounds = [0, *(changes.tolist() if len(changes) * _MIN_RUN_ROWS < row_count else ()), row_count]
    return [
        slice(start, min(start + max_rows, end))
        for first, end in pairwise(bounds)
        for start in range(first, end, max_rows)
    ]


class SplitMatches(Task[list[tuple[int, int, Blob]]], frozen=True):
    """Store the matched rows of each batch by themselves, and return (source, batch index, blob) for each."""

    batches: list[SpilledBatch]
    schema: TableSchema

    def run(self, context: TaskContext) -> list[tuple[int, int, Blob]]:
        sources, batch_indices, positions, *columns = load_concatenated(context, self.batches)
        group_ids, group_count = compute_group_ids([sources, batch_indices])
        order = sort_rows_by_group(group_ids, group_count)
        stored = []
        for start, end in pairwise(compute_offsets(np.bincount(group_ids, minlength=group_count))):
            context.check()
            rows = order[start:end]
            cells = self.schema.encode_columns([take_cells(column, rows) for column in columns])
            blob = context.scratch.put(gather(to_numpy(positions), rows), *map(_pack_cells, cells))
            stored.append((sources[int(rows[0])].as_py(), batch_indices[int(rows[0])].as_py(), blob))
        return stored
