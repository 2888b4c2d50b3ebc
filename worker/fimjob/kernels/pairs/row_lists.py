"""Counts rows of the FID triangle from lists of their columns.

Each basket appends its lower FIDs to the list of each of its items. For short baskets, that copy is one vector store,
and a row is then counted from contiguous memory in counters that stay in the CPU's cache.
"""

from typing import NamedTuple

import numpy as np

from fimjob.kernels.common.bits import at, prefetch
from fimjob.kernels.common.scatter import add_to_elements
from fimjob.kernels.common.slices import copy_slice, find_first_greater_equal, fold_row_items
from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.kernels.compiler.jit import Int32s, Int64s, UInt16s, UInt32s, Words, inline, kernel
from fimjob.kernels.pairs.count import WORK_QUOTA, select_and_clear_dense, select_and_clear_listed
from fimjob.kernels.pairs.selection import PairBuffer, PairSelection, finish_run


class NarrowSegment(NamedTuple):
    """A `Segment` whose items have 16 bits."""

    offsets: Int32s
    items: UInt16s


class RowLists(NamedTuple):
    """Row `first_row + r` has `columns[starts[r]:ends[r]]`. Each list is followed by one vector of padding.

    In the triangle, `end_column` is the end of the rows. In a rectangle, it is the `Shape.split_fid`.
    """

    first_row: int
    end_column: int
    starts: Int64s
    ends: Int64s
    columns: UInt16s


@inline
def _append_columns(segment: NarrowSegment, basket: int, position: int, lists: RowLists, state: int) -> int:
    """Append the columns of `basket` to the list of the item at `position`."""
    start, end = segment.offsets[at(basket)], position
    if lists.end_column <= lists.first_row:
        end = find_first_greater_equal(segment.items, start, lists.end_column)
    index = at(np.int64(segment.items[at(position)]) - lists.first_row)
    list_end = lists.ends[index]
    lists.ends[index] = list_end + end - start
    prefetch(lists.columns, list_end + 3 * VECTOR_ITEMS)
    copy_slice(segment.items, start, end, lists.columns, list_end)
    return state


@kernel
def append_segment(segment: NarrowSegment, lists: RowLists, start_bits: Words) -> None:
    """Append the columns that the baskets of `segment` have in each row."""
    rows = (lists.first_row, lists.first_row + lists.ends.size)
    fold_row_items(segment, rows, start_bits, _append_columns, lists, 0)


@kernel
def count_row_lists(
    selection: PairSelection, lists: RowLists, index: int, counters: UInt32s, selected: PairBuffer
) -> int:
    """Like `count_row_wise`, for the rows of `lists`. `counters` are zeros before and after each row."""
    work = 0
    while index < lists.starts.size and selected.size.pairs < selected.chunk_size and work < WORK_QUOTA:
        row = lists.first_row + index
        start, end = lists.starts[index], lists.ends[index]
        add_to_elements(lists.columns, start, end, start + 256, (counters, 0), np.uint32(1))
        columns = (0, min(row, lists.end_column))
        size, is_cleared = select_and_clear_dense(selection, row, (counters, 0), columns, end - start, selected)
        if not is_cleared:
            size = select_and_clear_listed(selection, row, (counters, 0), lists.columns, (start, end), selected, size)
        finish_run(selection, row, selected, size)
        work += end - start + 64 + (0 if selection.min_count else row)
        index += 1
    return index
