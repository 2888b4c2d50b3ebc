"""Narrows, concatenates and sums columns in memory. Each is canonical, or a dictionary of canonical values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.arrow import from_numpy, take, to_numpy, to_numpy_dtype
from fimjob.io.input.runs import RunColumns
from fimjob.io.input.values import EncodedItems, compute_group_ids, concat_canonical, encode, enumerate_values
from fimjob.io.narrowing import get_min_dtype, widen_integers
from fimjob.kernels.read.group import fill_last_rows
from fimjob.kernels.read.numbering import replace_codes

# The minimum and the maximum of an integer column.
KeyRange = tuple[int, int]


def is_non_null_integer(column: pa.Array) -> bool:
    """Return whether `column` has an integer type and no nulls."""
    return pa.types.is_integer(column.type) and not column.null_count


def compute_key_range(column: pa.Array) -> KeyRange | None:
    return (
        (int((numbers := to_numpy(column)).min()), int(numbers.max()))
        if is_non_null_integer(column) and len(column)
        else None
    )


def narrow_columns(columns: Sequence[pa.Array]) -> tuple[list[pa.Array], tuple[str, ...]]:
    """Return `columns` with integers and codes in the smallest type that fits, and their original types."""
    narrow = list(columns)
    types = [""] * len(columns)
    for index, column in enumerate(columns):
        if span := compute_key_range(numbers := _get_integers(column)):
            min_type = get_min_dtype(*span) if span[0] < 0 else np.min_scalar_type(span[1])
            if min_type.itemsize < numbers.type.byte_width:
                narrow[index] = cast_integers(column, min_type.name)
                types[index] = to_numpy_dtype(numbers.type).name
    return narrow, tuple(types)


def _get_integers(column: pa.Array) -> pa.Array:
    return column.indices if is_dictionary(column) else column


def cast_integers(column: pa.Array, dtype: str) -> pa.Array:
    numbers = from_numpy(arrays.copy(to_numpy(_get_integers(column)), np.dtype(dtype).type))
    return pa.DictionaryArray.from_arrays(numbers, column.dictionary, safe=False) if is_dictionary(column) else numbers


def concat_column_batches(batches: Sequence[Sequence[pa.Array]]) -> list[pa.Array]:
    """Concatenate `batches` column by column."""
    return [concat_column(column) for column in zip(*batches, strict=True)]


def concat_runs(batches: Sequence[RunColumns]) -> RunColumns:
    has_runs = any(batch.lengths is not None for batch in batches)
    return RunColumns(
        np.concatenate([batch.get_lengths() for batch in batches]) if has_runs else None,
        concat_column_batches([batch.run_columns for batch in batches]),
        concat_column_batches([batch.row_columns for batch in batches]),
    )


def concat_column(columns: Sequence[pa.Array]) -> pa.Array:
    if len(columns) > 1 and all(is_non_null_integer(column) and column.type == columns[0].type for column in columns):
        return from_numpy(arrays.concatenate(list(map(to_numpy, columns))))
    if len(columns) == 1 or not any(map(is_dictionary, columns)):
        return concat_canonical(columns)
    return merge_dictionaries(list(map(ensure_dictionary, columns))).to_dictionary_array()


def is_dictionary(column: pa.Array) -> bool:
    return bool(pa.types.is_dictionary(column.type))


def ensure_dictionary(items: pa.Array) -> pa.Array:
    """Return `items` dictionary-encoded."""
    return items if is_dictionary(items) else encode(items).compact().to_dictionary_array()


def merge_dictionaries(columns: Sequence[pa.Array], first: Sequence[pa.Array] = ()) -> EncodedItems:
    """Concatenate dictionary `columns` under one dictionary. It starts with `first`, whose codes are preserved."""
    new_code, values = enumerate_values(concat_canonical([*first, *(column.dictionary for column in columns)]))
    codes = arrays.empty(sum(map(len, columns)), np.int32)
    row = 0
    start = sum(map(len, first))
    for column in columns:
        indices = to_numpy(column.indices, null=-1)
        replace_codes(widen_integers(indices, np.int32), new_code[start:], codes[row : row + len(column)])
        row = row + len(column)
        start = start + len(column.dictionary)
    return EncodedItems(codes, values, "")


def drop_unused_values(column: pa.Array) -> pa.Array:
    """Return the dictionary `column` without unused dictionary values."""
    codes = to_numpy(column.indices, null=-1)
    used = EncodedItems(codes.astype(np.int32, copy=False), column.dictionary, "").compact()
    return used._replace(codes=used.codes.astype(codes.dtype, copy=False)).to_dictionary_array()


def find_last_rows(groups: NDArray[np.int32], group_count: int) -> NDArray[np.int32]:
    """Return the index of the last row of each of `group_count` groups, or -1 if it has none."""
    rows = np.full(group_count, -1, np.int32)
    fill_last_rows(groups, rows)
    return rows


def sum_by_key(columns: Sequence[pa.Array]) -> list[pa.Array]:
    """Sum the last column, grouped by the other columns."""
    *keys, counts = columns
    groups, group_count = compute_group_ids(keys)
    totals = np.zeros(group_count, np.int64)
    rows = find_last_rows(groups, group_count)
    np.add.at(totals, groups, to_numpy(counts).astype(np.int64))
    return [*(take(key, rows) for key in keys), from_numpy(totals)]
