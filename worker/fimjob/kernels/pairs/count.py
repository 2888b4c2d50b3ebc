"""Counts rows of the FID triangle, and selects the pairs that pass the thresholds.

Row r holds the pairs of item r with the items 0 to r - 1. Dense rows are contiguous, so row r starts r (r - 1) / 2
counters after row 0. Every counter array ends with `PADDING` unused counters.
"""

from typing import Any, NamedTuple

import numpy as np

from fimjob.kernels.common.bits import at, prefetch
from fimjob.kernels.common.bitsets import BitBlock, get_word_offset
from fimjob.kernels.common.scatter import MAX_QUEUED_SLICES, ScatterQueue, ScatterTarget, add_slice, flush_queue
from fimjob.kernels.common.slices import Slices, find_lower_bound, get_slice
from fimjob.kernels.common.vectors import TILE_SIZE, count_tile
from fimjob.kernels.compiler.jit import Int32s, Int64s, UInt32s, inline, kernel
from fimjob.kernels.pairs.selection import (
    PairBuffer,
    PairSelection,
    append_if_selected,
    compute_row_min_count,
    finish_run,
    scan_row,
)

PADDING = 64
WORK_QUOTA = 200_000_000  # increments between returns to Python


class ReusedRow(NamedTuple):
    """Counters for the columns from `first_column` on. They are zeros before and after each row is counted."""

    counters: UInt32s
    first_column: int
    queue: ScatterQueue


@inline
def _get_row_offset(row: int) -> int:
    return row * (row - 1) >> 1


@inline
def _add_row(slices: Slices, index: int, first_column: int, counters: ScatterTarget, queue: ScatterQueue) -> int:
    """Count the row's columns from `first_column` on. Returns the increments."""
    increments = 0
    for first in range(slices.starts[index], slices.ends[index], MAX_QUEUED_SLICES):
        queue_size = 0
        for slice_index in range(first, min(first + MAX_QUEUED_SLICES, slices.ends[index])):
            start, end, prefetch_offset = get_slice(slices, slice_index)
            if first_column:
                start = find_lower_bound(slices.items, start, end, first_column)
            queue_size = add_slice(
                slices.items, (start, end, prefetch_offset), counters, np.uint32(1), queue, queue_size
            )
            increments += end - start
        flush_queue(queue, queue_size, counters)
    return increments


@kernel
def count_by_bitsets(block: BitBlock, first_row: int, counters: UInt32s) -> None:
    """Add a tiled block of the items 0, 1, 2… to the dense rows from `first_row` on, by intersecting bitsets."""
    for tile_row in range(first_row & -TILE_SIZE, block.fids.size, TILE_SIZE):
        for column in range(0, tile_row + 1, TILE_SIZE):
            tile = get_word_offset(block, column, 0)
            for row in range(max(first_row, tile_row), min(tile_row + TILE_SIZE, block.fids.size)):
                target = _get_row_offset(row) - _get_row_offset(first_row) + column
                prefetch(counters, target + 2 * TILE_SIZE)
                prefetch(counters, target + 2 * TILE_SIZE + TILE_SIZE // 2)
                count_tile(
                    block.bits, counters, get_word_offset(block, row, 0), tile, block.width, target, row - column
                )


@kernel
def count_dense(slices: Slices, first_columns: Int32s, first_row: int, counters: UInt32s, queue: ScatterQueue) -> None:
    """Add the slices to dense rows that start with `first_row`. Row r skips the columns before `first_columns[r]`."""
    for index in range(slices.starts.size):
        row = slices.first_row + index
        _add_row(
            slices, index, first_columns[row], (counters, _get_row_offset(row) - _get_row_offset(first_row)), queue
        )


@kernel
def select_dense(selection: PairSelection, counts: Int64s, first_row: int, end_row: int, selected: PairBuffer) -> None:
    """Append the passing pairs of dense rows to `selected`, which has capacity for all of them."""
    for row in range(first_row, end_row):
        size = scan_row(selection, row, (counts, _get_row_offset(row) - _get_row_offset(first_row)), 0, row, selected)
        finish_run(selection, row, selected, size)


@inline
def select_and_clear_dense(
    selection: PairSelection,
    row: int,
    target: ScatterTarget,
    columns: tuple[int, int],
    increments: int,
    selected: PairBuffer,
) -> tuple[int, bool]:
    """Scan and clear a row's `columns`. Return the number of selected pairs, and whether the counters were cleared.

    After few `increments`, `select_and_clear_listed` is faster, and this only scans if a count of 0 may pass.
    """
    (counters, origin), (first, end) = target, columns
    is_dense = increments * 24 > end - first
    size = selected.size.pairs
    if is_dense or not selection.min_count:
        size = scan_row(selection, row, target, first, end, selected)
    if is_dense:
        for column in range(origin + first, origin + end):
            counters[at(column)] = 0
    return size, is_dense


@inline
def select_and_clear_listed(
    selection: PairSelection,
    row: int,
    target: ScatterTarget,
    columns: Any,
    bounds: tuple[int, int],
    selected: PairBuffer,
    size: int,
) -> int:
    """Test and clear the counters of the `columns` within `bounds`. Return the new number of selected pairs."""
    counters, origin = target
    min_count = compute_row_min_count(selection, row)
    for position in range(bounds[0], bounds[1]):
        column = int(columns[at(position)])
        count = int(counters[at(origin + column)])
        counters[at(origin + column)] = 0
        if count >= min_count and selection.min_count:
            size = append_if_selected(selection, row, column, count, selected, size)
    return size


@kernel
def count_row_wise(
    selection: PairSelection,
    slices: Slices,
    first_columns: Int32s,
    index: int,
    reused_row: ReusedRow,
    selected: PairBuffer,
) -> int:
    """Count and select the rows from `index` on, one at a time in `reused_row`.

    Return the next row's index once `selected` is full or the work quota is spent.
    """
    (counters, first_column, queue) = reused_row
    work = 0
    while index < slices.starts.size and selected.size.pairs < selected.chunk_size and work < WORK_QUOTA:
        row = slices.first_row + index
        first, end = max(first_column, first_columns[row]), min(row, first_column + counters.size - PADDING)
        increments = _add_row(slices, index, first_columns[row], (counters, -first_column), queue)
        target = (counters, -first_column)
        size, is_cleared = select_and_clear_dense(selection, row, target, (first, end), increments, selected)
        if not is_cleared:
            for slice_index in range(slices.starts[index], slices.ends[index]):
                bounds = (slices.bounds[at(2 * slice_index)], slices.bounds[at(2 * slice_index + 1)])
                size = select_and_clear_listed(selection, row, target, slices.items, bounds, selected, size)
        finish_run(selection, row, selected, size)
        work += increments + 64 + (0 if selection.min_count else end - first)
        index += 1
    return index


@kernel
def select_listed_pairs(
    selection: PairSelection, rows: Int64s, columns: Int64s, counts: Int64s, selected: PairBuffer
) -> None:
    """Append to `selected` those pairs (`rows[i]`, `columns[i]`) that pass the thresholds."""
    for index in range(rows.size):
        if rows[index] != columns[index] and counts[index] >= compute_row_min_count(selection, rows[index]):
            size = append_if_selected(
                selection, rows[index], columns[index], counts[index], selected, selected.size.pairs
            )
            finish_run(selection, rows[index], selected, size)
