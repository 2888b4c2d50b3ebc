"""Takes values and lists by 32-bit indices, which numpy would first copy into 64 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.kernels.common.columns import gather32, gather64, repeat_values
from fimjob.kernels.common.id_lists import IdLists, copy_lists, sum_lengths
from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.kernels.compiler.jit import Int32s
from fimjob.kernels.read.group import sort_by_group


def gather(values: NDArray[Any], indices: Int32s) -> NDArray[Any]:
    """`values[indices]` for values of 4 or 8 bytes. The indices are not checked."""
    out = arrays.empty(len(indices), values.dtype.type)
    if values.itemsize == 4:
        gather32(values.view(np.int32), indices, out.view(np.int32))
    else:
        gather64(values.view(np.int64), indices, out.view(np.int64))
    return out


def gather_or_zero(values: NDArray[Any], indices: Int32s) -> NDArray[Any]:
    """Like `gather`, with 0 for the index -1."""
    if indices.min(initial=0) >= 0:
        return gather(values, indices)
    return gather(np.insert(values, 0, 0), indices + np.int32(1))


def gather_rows(matrix: NDArray[Any], rows: Int32s) -> NDArray[Any]:
    """`matrix[rows]`, for a contiguous matrix."""
    return gather(matrix[:, 0], rows)[:, None] if matrix.shape[1] == 1 else matrix.take(rows, axis=0)


def decode_runs(values: Int32s, lengths: Int32s) -> Int32s:
    """`values.repeat(lengths)`, which is slower for short runs."""
    repeated = arrays.empty((size := int(lengths.sum())) + VECTOR_ITEMS, np.int32)
    repeat_values(values, lengths, repeated)
    return repeated[:size]


def take_lists(lists: IdLists, rows: Int32s) -> IdLists:
    """Copy the lists `rows`, in that order."""
    size = sum_lengths(lists.offsets, rows)
    taken = IdLists(arrays.empty(len(rows) + 1, np.int32), arrays.empty(size + VECTOR_ITEMS, np.int32))
    copy_lists(lists, rows, taken)
    return IdLists(taken.offsets, taken.ids[:size])


def sort_rows_by_group(groups: Int32s, group_count: int) -> Int32s:
    """Return the row indices in a stable order of `groups`, which are from 0 to `group_count`."""
    rows = arrays.empty(len(groups), np.int32)
    sort_by_group(groups, np.arange(len(groups), dtype=np.int32), np.zeros(group_count + 1, np.int32), rows)
    return rows


def take_item_values(values: NDArray[Any], offsets: Int32s, rows: Int32s) -> NDArray[Any]:
    """Like `take_lists`, for a matrix `values` with one row per list element."""
    if not values.shape[1]:
        return np.empty((sum_lengths(offsets, rows), 0), values.dtype)
    return gather_rows(values, take_lists(IdLists(offsets, np.arange(len(values), dtype=np.int32)), rows).ids)
