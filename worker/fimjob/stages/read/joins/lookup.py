"""Stores the rows of a table that is joined, and builds the `Lookup` of them that the readers share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.input.conditions.compare import is_filled
from fimjob.io.input.joins.index import KeyIndex
from fimjob.io.input.joins.lookup import Lookup
from fimjob.io.input.values import (
    TEXT,
    compute_hash_keys,
    concat_canonical,
    decode_column,
    mask_missing_values,
    to_canonical,
)
from fimjob.io.scratch import Blob
from fimjob.plan.memory import MIB
from fimjob.spec.input import Column
from fimjob.stages.read.batches import (
    HASHED_TEXT_BYTES,
    SpilledBatch,
    load_batch,
    pack_arrays,
    store_batch,
    unpack_arrays,
)
from fimjob.stages.task import Task, TaskContext

# A table up to this size is covered by the reserved memory.
_RESERVED_TABLE_BYTES = MIB
# Bytes per row of the arrays that sort and query the index.
_ROW_BYTES = 32


class TableBatch(Struct, frozen=True):
    """Some rows of a table: the key, then the columns. `text_count` bounds the number of their distinct texts.

    `are_integers` tells for each column whether it is untyped text with only integers, or is None if it is empty.
    """

    batch: SpilledBatch
    text_count: int
    are_integers: list[bool | None]

    @property
    def blob(self) -> Blob:
        return self.batch.blob


class TableSchema(Struct, frozen=True):
    """The `columns` after the key, and which of them are cast to integers. `source` and `key` serve messages."""

    option: str
    source: str
    key: Column
    columns: Sequence[Column]
    are_integers: Sequence[bool]

    @classmethod
    def from_batches(
        cls, option: str, source: str, key: Column, columns: Sequence[Column], batches: Sequence[TableBatch]
    ) -> TableSchema:
        flags = [{batch.are_integers[index] for batch in batches} - {None} for index in range(len(columns))]
        return cls(option, source, key, columns, [column_flags == {True} for column_flags in flags])

    def encode_columns(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        """Dictionary-encode the text of `columns`, and cast it where `are_integers`."""
        return [
            column.cast(pa.dictionary(pa.int32(), pa.int64())) if is_integer else column
            for column, is_integer in zip(map(encode_text, columns), self.are_integers, strict=True)
        ]


def encode_text(column: pa.Array) -> pa.Array:
    return column.dictionary_encode() if column.type == pa.string() else column


def normalize_cells(column: pa.Array, missing: Sequence[str], needs_normalization: bool) -> pa.Array:
    """Replace empty cells with null. Types other than text are preserved for conditions."""
    column = mask_missing_values(column, missing, needs_normalization) if missing else decode_column(column)
    if column.type in (pa.string(), pa.large_string()):
        return to_canonical(column, needs_normalization)
    return column.take(from_numpy(np.arange(len(column)), is_filled(column)))


def store_table_batch(
    context: TaskContext, keys: pa.Array, columns: Sequence[pa.Array], is_untyped: bool
) -> TableBatch:
    """Store rows whose `keys` are canonical and not null. Only columns that are not dictionaries can be shuffled."""
    texts = [column.dictionary if pa.types.is_dictionary(column.type) else column.drop_null() for column in columns]
    are_integers = [
        (is_untyped and cells.type == pa.string() and compute_hash_keys(cells)[1]) if len(cells) else None
        for cells in texts
    ]
    text_count = sum(len(cells) for cells in texts if cells.type == pa.string())
    return TableBatch(store_batch(context, keys, *columns), text_count, are_integers)


def estimate_lookup_bytes(batches: Sequence[TableBatch]) -> int:
    """Return the memory for building a lookup. A reader leaves a quarter free, so that also covers using it."""
    return sum(
        3 * batch.batch.size + HASHED_TEXT_BYTES * batch.text_count + _ROW_BYTES * batch.batch.row_count
        for batch in batches
    )


def require_lookup_bytes(context: TaskContext, size: int, row_count: int, schema: TableSchema) -> None:
    if size > _RESERVED_TABLE_BYTES:
        name = "`labels`" if schema.option == "labels" else schema.source
        context.budget.require(size, f"looking up the {row_count:,} rows of {name}")


class BuildLookup(Task[Blob], frozen=True):
    """Store a table with one row per key, and its index."""

    batches: list[TableBatch]
    schema: TableSchema

    def run(self, context: TaskContext) -> Blob:
        row_count = sum(batch.batch.row_count for batch in self.batches)
        require_lookup_bytes(context, estimate_lookup_bytes(self.batches), row_count, self.schema)
        loaded = [load_batch(context, batch.batch) for batch in self.batches]
        loaded = loaded or [[pa.nulls(0, TEXT)] * (len(self.schema.columns) + 1)]
        keys, *columns = map(_concat_column, zip(*loaded, strict=True))
        del loaded
        context.check()
        columns = self.schema.encode_columns(columns)
        return store_lookup(context, build_lookup(keys, columns, self.schema))


def build_lookup(keys: pa.Array, columns: list[pa.Array], schema: TableSchema) -> Lookup:
    """Index the rows, and merge those with equal keys. It reorders `columns` in place, to free each original."""
    index, order = KeyIndex.from_keys(keys)
    for position in range(len(columns)):
        columns[position] = take(columns[position], order)
    first_rows = index.find(index.keys)
    if (is_first := first_rows == np.arange(len(keys), dtype=np.int32)).all():
        return Lookup(index, columns)
    for position, name in enumerate(schema.columns):
        columns[position] = _merge_values(index.keys, first_rows, columns[position], name, schema)
    index, order = KeyIndex.from_keys(take(index.keys, is_first))
    return Lookup(index, [take(take(column, is_first), order) for column in columns])


def _concat_column(parts: Sequence[pa.Array]) -> pa.Array:
    data_type = next((part.type for part in parts if part.null_count < len(part)), TEXT)
    parts = [part if part.null_count < len(part) else pa.nulls(len(part), data_type) for part in parts]
    has_one_type = len({part.type for part in parts}) == 1
    return pa.concat_arrays(list(parts)) if has_one_type else concat_canonical([to_canonical(part) for part in parts])


def _merge_values(
    keys: pa.Array, first_rows: NDArray[np.int32], column: pa.Array, name: Column, schema: TableSchema
) -> pa.Array:
    """Return `column` with each key's value in its first row. Raises if a key has two values.

    Only in the item table does an empty cell agree with any value.
    """
    is_valid = to_numpy(column.is_valid())
    source_rows = np.arange(len(column))
    source_rows[first_rows[is_valid]] = np.flatnonzero(is_valid)
    reference_rows = source_rows[first_rows]
    codes = column.indices if pa.types.is_dictionary(column.type) else column
    differs = to_numpy(pc.not_equal(codes, take(codes, reference_rows))) if is_valid.any() else is_valid
    if schema.option != "labels":
        differs = differs | (is_valid != is_valid[reference_rows])
    if differs.any():
        row = int(differs.argmax())
        values = (column[index].as_py() for index in (row, int(reference_rows[row])))
        conflict = " and ".join(sorted(f"{'' if value is None else value!r:.60}" for value in values))
        raise InvalidInput(
            f"`{schema.option}`: {keys[row].as_py()!r:.60} has both {conflict} in the column {name!r}, but it can "
            f"have only one; {schema.source} needs one row for each {schema.key!r}"
        )
    return take(column, source_rows)


def store_lookup(context: TaskContext, lookup: Lookup) -> Blob:
    return context.scratch.put(lookup.keys.starts, *map(pack_arrays, (lookup.keys.keys, *lookup.columns)))


def load_lookup(context: TaskContext, blob: Blob) -> Lookup:
    return context.load_shared(blob, _unpack_lookup)


def _unpack_lookup(starts: NDArray[np.int32], *stored: NDArray[Any]) -> Lookup:
    keys, *columns = (unpack_arrays(array)[0] for array in stored)
    return Lookup(KeyIndex(keys, starts), columns)
