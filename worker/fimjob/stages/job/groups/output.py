"""Materializes each group's output columns immediately, because item ids and basket counts are local to a group."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.batching import BatchBuffer
from fimjob.errors import InvalidInput
from fimjob.io.arrow import compute_string_bytes, concat_batches, from_numpy, from_texts, take
from fimjob.io.output.columns import compact_batch, flatten_column
from fimjob.io.output.schema import ITEM_COLUMNS
from fimjob.io.scratch import Blob
from fimjob.stages.job.groups.batches import Group, GroupKey
from fimjob.stages.read.batches import store_batch
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.rows.row_sets import ResultRows
from fimjob.stages.task import Task, TaskContext
from fimjob.stages.write import columns as result_columns


class GroupOutcome(Struct):
    """The materialized rows of some groups, with statistics of the groups that were mined and skipped."""

    chunks: list[Chunk] = []
    # The input blobs that the task has consumed.
    used: list[Blob] = []
    # The groups that exceeded the task's budget.
    deferred_groups: list[Group] = []
    # The serialized schema of the rows, and the lowest threshold of any group. Both are None until a group is mined.
    schema: bytes | None = None
    min_count: int | None = None
    group_count: int = 0
    non_empty_group_count: int = 0
    # The group with the most rows.
    max_group_key: GroupKey = []
    max_group_rows: int = 0
    max_text_bytes: int = 0
    skipped_group_count: int = 0
    skipped_basket_count: int = 0
    max_skipped_size: int = 0

    @classmethod
    def from_skipped(cls, group_count: int, size: int) -> Self:
        """Create the outcome of skipping `group_count` groups of `size` baskets each."""
        return cls(skipped_group_count=group_count, skipped_basket_count=group_count * size, max_skipped_size=size)


def merge_outcomes(outcomes: Sequence[GroupOutcome]) -> GroupOutcome:
    """Concatenate the rows of `outcomes`, and aggregate their statistics."""
    max_outcome = max(outcomes, key=lambda outcome: outcome.max_group_rows)
    return GroupOutcome(
        chunks=[chunk for outcome in outcomes for chunk in outcome.chunks],
        used=[blob for outcome in outcomes for blob in outcome.used],
        deferred_groups=[group for outcome in outcomes for group in outcome.deferred_groups],
        schema=next((outcome.schema for outcome in outcomes if outcome.schema), None),
        min_count=min((outcome.min_count for outcome in outcomes if outcome.min_count is not None), default=None),
        group_count=sum(outcome.group_count for outcome in outcomes),
        non_empty_group_count=sum(outcome.non_empty_group_count for outcome in outcomes),
        max_group_key=max_outcome.max_group_key,
        max_group_rows=max_outcome.max_group_rows,
        max_text_bytes=max(outcome.max_text_bytes for outcome in outcomes),
        skipped_group_count=sum(outcome.skipped_group_count for outcome in outcomes),
        skipped_basket_count=sum(outcome.skipped_basket_count for outcome in outcomes),
        max_skipped_size=max(outcome.max_skipped_size for outcome in outcomes),
    )


def iterate_record_batches(
    context: TaskContext, rows: ResultRows, get_basket_counts: result_columns.BasketCountLookup | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield `rows` as a job without groups would write them. No rows yield one empty batch, for its schema."""
    for chunk in rows.chunks:
        context.check()
        yield result_columns.build_batch(context, rows, chunk, get_basket_counts)
    if not rows.chunks:
        schema = result_columns.build_schema(context, rows)
        yield pa.RecordBatch.from_arrays([pa.nulls(0, data_type) for data_type in schema.types], schema=schema)


def to_key_columns(key: GroupKey) -> list[pa.Array]:
    """Convert each value of `key` to an array of length 1."""
    return [from_texts([value]) if isinstance(value, str) else from_numpy(np.array([value], np.int64)) for value in key]


class GroupRowWriter:
    """Prepends the key columns, named `key_names`, to the rows of groups, and stores those in full chunks."""

    def __init__(self, context: TaskContext, key_names: Sequence[str]) -> None:
        self.row_count = 0
        self._outcome = GroupOutcome()
        self._context = context
        self._key_names = key_names
        self._buffer = BatchBuffer(context.budget.chunk_bytes // 2, concat_batches)

    def add_group(self, context: TaskContext, rows: ResultRows, keys: list[pa.Array]) -> None:
        """Add the `rows` of the only group in `keys`. `context` is the one that has their blobs."""
        for batch in iterate_record_batches(context, rows):
            self._add_batch(batch, keys, np.zeros(len(batch), np.int32))
        self._update_statistics(keys, np.array([rows.row_count]), rows.basket_count)

    def add_groups(
        self, batch: pa.RecordBatch, keys: list[pa.Array], group_indices: NDArray[np.int32], basket_count: int
    ) -> None:
        """Add all rows of groups with the threshold of `basket_count` baskets. `group_indices` maps rows to `keys`."""
        self._add_batch(batch, keys, group_indices)
        self._update_statistics(keys, np.bincount(group_indices, minlength=len(keys[0])), basket_count)

    def finish(self) -> GroupOutcome:
        """Store the buffered rows, and return all that were added."""
        self._store_batches(self._buffer.flush())
        return self._outcome

    def _add_batch(self, batch: pa.RecordBatch, keys: list[pa.Array], group_indices: NDArray[np.int32]) -> None:
        arrays = [*(_take_keys(key, group_indices) for key in keys), *batch.columns]
        batch = compact_batch(pa.RecordBatch.from_arrays(arrays, [*self._key_names, *batch.schema.names]))
        if self._outcome.schema is None:
            _validate_key_names(self._key_names, batch.schema.names)
            self._outcome.schema = batch.schema.serialize().to_pybytes()
        if len(batch):
            self._store_batches(self._buffer.add(batch, batch.get_total_buffer_size()))
            self.row_count += len(batch)

    def _update_statistics(self, keys: list[pa.Array], row_counts: NDArray[np.intp], basket_count: int) -> None:
        min_count = self._context.execution_plan.threshold.compute_min_count(basket_count)
        outcome = self._outcome
        max_index = int(row_counts.argmax())
        outcome.group_count += len(row_counts)
        outcome.non_empty_group_count += int(np.count_nonzero(row_counts))
        outcome.min_count = min_count if outcome.min_count is None else min(min_count, outcome.min_count)
        if row_counts[max_index] > outcome.max_group_rows:
            outcome.max_group_key = [key[max_index].as_py() for key in keys]
            outcome.max_group_rows = int(row_counts[max_index])

    def _store_batches(self, batches: list[pa.RecordBatch]) -> None:
        outcome = self._outcome
        for batch in batches:
            flat_columns = [flatten_column(column) for column in batch.columns]
            for texts in (column.dictionary for column in flat_columns if pa.types.is_dictionary(column.type)):
                outcome.max_text_bytes = max(outcome.max_text_bytes, int(compute_string_bytes(texts).max(initial=0)))
            blob = store_batch(self._context, *batch.columns).blob
            outcome.chunks.append(Chunk(ChunkLayout.COLUMNS, blob, len(batch), sum(map(len, flat_columns))))


def _take_keys(key_column: pa.Array, group_indices: NDArray[np.int32]) -> pa.Array:
    """Return the key of each row. Text is dictionary-encoded."""
    if key_column.type != pa.string():
        return take(key_column, group_indices)
    encoded = key_column.dictionary_encode()
    return pa.DictionaryArray.from_arrays(take(encoded.indices, group_indices), encoded.dictionary, safe=False)


def _validate_key_names(key_names: Sequence[str], column_names: list[str]) -> None:
    for name in key_names:
        if name in (*ITEM_COLUMNS, "length") or column_names.count(name) > 1:  # `show` adds "length" to every result
            raise InvalidInput(f"`group_by`: a result has a column {name!r} already; rename the input's column")


class MaterializeRows(Task[GroupOutcome], frozen=True):
    """Materialize some of the rows of a deferred group. The caller counts the group, so the outcome does not."""

    rows: ResultRows
    key_names: list[str]
    key: GroupKey

    def run(self, context: TaskContext) -> GroupOutcome:
        writer = GroupRowWriter(context, self.key_names)
        writer.add_group(context, self.rows, to_key_columns(self.key))
        chunk_blobs = [chunk.blob for chunk in self.rows.chunks]
        return replace(writer.finish(), used=chunk_blobs, group_count=0, non_empty_group_count=0)
