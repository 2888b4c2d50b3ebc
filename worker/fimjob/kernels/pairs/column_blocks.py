"""Counts rows of the FID triangle one column block at a time, and aborts a row once no column can reach its threshold.

A pair that needs `min_count` of a row's n baskets may be absent from only n - min_count of them. So a block is aborted
once every column has been absent more often. Any other block is counted to the end, so counts are exact.
"""

from typing import Any, NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, prefetch, trailing_zeros
from fimjob.kernels.common.slices import Segment, find_lower_bound
from fimjob.kernels.common.vectors import VECTOR_BYTES, VECTOR_WORDS, copy_bytes, count_set_bits
from fimjob.kernels.compiler.jit import Int32s, Int64s, UInt16s, UInt32s, Words, inline, kernel, operation
from fimjob.kernels.pairs.selection import (
    PairBuffer,
    PairSelection,
    append_if_selected,
    compute_row_min_count,
    finish_run,
    scan_row,
)
lazy from fimjob.kernels.compiler.emitter import Emitter

COLUMN_PADDING = VECTOR_BYTES  # elements after a block's columns, which are copied by vectors
MIN_FLUSH_SIZE = 4096  # A queue is flushed once it is longer than this and than the block's width.
MAX_CHECK_INTERVAL = 64  # the maximum number of baskets between two checks of the highest count
_WORK_QUOTA = 200_000_000  # increments between returns to Python


class ColumnBlock(NamedTuple):
    """The FIDs from `first` to `end` of every basket, as columns that are numbered from 0.

    Basket b has `word_count` words of `bits`, with a bit for each column. If `word_count` is 0, it has the ascending
    columns `columns[offsets[b]:offsets[b + 1]]` instead.
    """

    first: int
    end: int
    word_count: int
    bits: Words
    offsets: Int32s
    columns: UInt16s


class RowBaskets(NamedTuple):
    """Row `first_row + r` is in the baskets `baskets[starts[r]:ends[r]]`."""

    first_row: int
    starts: Int64s
    ends: Int64s
    baskets: Int32s


class ColumnBlockWorkspace(NamedTuple):
    """The buffers for counting one row in a column block."""

    counters: UInt32s  # zeros, one for each column and `PADDING` more
    queue: UInt16s  # capacity: two full slices + `MIN_FLUSH_SIZE` + `COLUMN_PADDING`
    positions: Int32s  # capacity: `MAX_CHECK_INTERVAL`
    max_counts: Int64s  # capacity: `VECTOR_WORDS`


@kernel
def extract_columns(
    segment: Segment, positions: Int32s, first: int, end: int, lengths: UInt16s, columns: UInt16s
) -> int:
    """Copy each basket's FIDs below `end` to `columns`, starting at and advancing its position. Return their number."""
    (offsets, items) = segment
    size = 0
    for basket in range(positions.size):
        prefetch(items, positions[at(min(basket + 12, positions.size - 1))])
        position = int(positions[basket])
        stop = int(offsets[basket + 1])
        while position < stop and items[at(position)] < end:
            columns[at(size)] = items[at(position)] - first
            position = position + 1
            size = size + 1
        lengths[basket] = position - positions[basket]
        positions[basket] = position
    return size


@kernel
def extract_column_bits(
    segment: Segment, positions: Int32s, first: int, end: int, word_count: int, bits: Words
) -> None:
    """Do `extract_columns`, but write `word_count` words per basket to the zeroed `bits`."""
    offsets, items = segment
    for basket in range(positions.size):
        prefetch(items, positions[at(min(basket + 12, positions.size - 1))])
        position = int(positions[basket])
        stop = int(offsets[basket + 1])
        word = 0
        word_bits = np.uint64(0)
        while position < stop and items[at(position)] < end:
            column = items[at(position)] - first
            word_bits = (word_bits if column >> 6 == word else np.uint64(0)) | ONE << np.uint64(column & 63)
            word = column >> 6
            position = position + 1
            bits[at(basket * word_count + word)] = word_bits
        positions[basket] = position


@kernel
def add_lengths(lengths: UInt16s, offsets: Int32s) -> None:
    """Write the prefix sums of `lengths` to `offsets`, starting from `offsets[0]`."""
    total = offsets[0]
    for basket in range(lengths.size):
        total += lengths[basket]
        offsets[basket + 1] = total


@inline
def _append_basket(rows: RowBaskets, row: int, basket: int) -> None:
    index = row - rows.first_row
    if 0 <= index < rows.ends.size:
        rows.baskets[at(rows.ends[at(index)])] = basket
        rows.ends[at(index)] += 1


@kernel
def list_baskets(block: ColumnBlock, basket_count: int, rows: RowBaskets) -> None:
    """Append to each row in the block's FID range the baskets that contain it."""
    first_word = max(0, rows.first_row - block.first) >> 6
    end_word = min(block.word_count, (rows.first_row + rows.ends.size - block.first + 63) >> 6)
    for basket in range(basket_count):
        if block.word_count:
            for word in range(first_word, end_word):
                word_bits = block.bits[at(basket * block.word_count + word)]
                while word_bits:
                    _append_basket(rows, block.first + 64 * word + trailing_zeros(word_bits), basket)
                    word_bits &= word_bits - ONE
        else:
            for position in range(block.offsets[basket], block.offsets[basket + 1]):
                _append_basket(rows, block.first + block.columns[at(position)], basket)


@inline
def _compute_block_min_count(selection: PairSelection, row: int, last_column: int) -> int:
    """Return a lower bound on the count that `row` needs with any column up to `last_column`. Exact tests follow it."""
    min_count = compute_row_min_count(selection, row)
    if selection.is_scan_only:
        return min_count
    fraction = max(selection.min_h_confidence, selection.min_lift * selection.item_counts[row] / selection.basket_count)
    return max(min_count, int(min(fraction, 2.0) * selection.item_counts[last_column] * (1 - 1e-9)))


@inline
def _add_queued(workspace: ColumnBlockWorkspace, start: int, end: int, max_count: int) -> int:
    """Count `queue[start:end]`, and return the updated `max_count`."""
    counters = workspace.counters
    queue = workspace.queue
    for position in range(start, end):
        count = counters[at(queue[at(position)])] + 1
        counters[at(queue[at(position)])] = count
        max_count = max(max_count, count)
    return max_count


@operation(np.int64)
def _add_set_bits(
    emitter: Emitter, bits: Any, positions: Any, counters: Any, start: Any, count: Any, target: Any
) -> Any:
    """Add to 64 counters how often each bit is set in fewer than 2⁸ words. Returns the highest of those counters."""
    before = emitter.read(counters, target, 64)
    after = emitter.add(before, emitter.zext(count_set_bits(emitter, bits, positions, start, count), before.type))
    emitter.write(counters, target, after)
    return emitter.zext(emitter.call_llvm("llvm.vector.reduce.umax.v64i32", emitter.int32, after), emitter.word)


@inline
def _get_next_check(done: int, slack: int, basket_count: int) -> int:
    """Return the basket index at which to check the highest count again, if its column may miss `slack` more
    baskets.
    """
    return min(basket_count, done + min(MAX_CHECK_INTERVAL, max(done >> 2, slack + 2)))


@inline
def _add_bits(block: ColumnBlock, baskets: Int32s, min_count: int, workspace: ColumnBlockWorkspace) -> int:
    """Count the row in each word of columns until none of them can reach `min_count`. Return the highest count."""
    bits = block.bits
    word_count = block.word_count
    positions = workspace.positions
    max_counts = workspace.max_counts
    for word in range(VECTOR_WORDS):
        max_counts[word] = 0
    done = max_count = 0
    while done < baskets.size and max_count + baskets.size - done >= min_count:
        stop = _get_next_check(done, max_count + baskets.size - done - min_count, baskets.size)
        for index in range(done, stop):
            positions[at(index - done)] = baskets[at(index)] * word_count
            prefetch(bits, baskets[at(min(index + stop - done, baskets.size - 1))] * word_count)
        for word in range(word_count):
            if max_counts[word] + baskets.size - done >= min_count:
                max_counts[word] = _add_set_bits(bits, positions, workspace.counters, word, stop - done, 64 * word)
                max_count = max(max_count, max_counts[word])
        done = stop
    return max_count


@inline
def _add_columns(
    block: ColumnBlock, row: int, baskets: Int32s, min_count: int, workspace: ColumnBlockWorkspace
) -> tuple[int, int]:
    """Count the row until no column can reach `min_count`. Return the highest count and the number of increments.

    Unless there were more increments than the block has columns, the queue still contains them all.
    """
    offsets = block.offsets
    columns = block.columns
    width = block.end - block.first
    done = max_count = queue_size = increments = 0
    while done < baskets.size and max_count + baskets.size - done >= min_count:
        stop = _get_next_check(done, max_count + baskets.size - done - min_count, baskets.size)
        # Prefetching all slices first overlaps their cache misses.
        for index in range(done, stop):
            prefetch(offsets, baskets[at(min(index + stop - done, baskets.size - 1))])
            prefetch(columns, offsets[at(baskets[at(index)])])
            prefetch(columns, offsets[at(baskets[at(index)])] + COLUMN_PADDING - 1)
        counted = queue_size
        for index in range(done, stop):
            start, end = int(offsets[at(baskets[at(index)])]), int(offsets[at(baskets[at(index)] + 1)])
            if row < block.end:
                end = find_lower_bound(columns, start, end, row - block.first)  # type: ignore[arg-type]
            copy_bytes(columns, workspace.queue, start, queue_size)
            for offset in range(COLUMN_PADDING, end - start, COLUMN_PADDING):
                copy_bytes(columns, workspace.queue, start + offset, queue_size + offset)
            queue_size = queue_size + end - start
            increments = increments + end - start
            if queue_size > max(width, MIN_FLUSH_SIZE):
                max_count = _add_queued(workspace, counted, queue_size, max_count)
                counted = 0
                queue_size = 0
        max_count = _add_queued(workspace, counted, queue_size, max_count)
        done = stop
    return max_count, increments


@inline
def _prefetch_rows(block: ColumnBlock, rows: RowBaskets, index: int, prefetch_count: int) -> None:
    """Prefetch the first baskets of the next rows. A rare row is aborted in less time than a cache miss takes."""
    last = rows.ends.size - 1
    near = min(index + 1, last)
    far = min(index + 2, last)
    prefetch(rows.baskets, rows.starts[at(min(index + 4, last))])
    for position in range(rows.starts[near], min(rows.ends[near], rows.starts[near] + prefetch_count)):
        if block.word_count:
            prefetch(block.bits, rows.baskets[at(position)] * block.word_count)
        else:
            prefetch(block.columns, block.offsets[at(rows.baskets[at(position)])])
            prefetch(block.columns, block.offsets[at(rows.baskets[at(position)] + 1)])
    if not block.word_count:
        for position in range(rows.starts[far], min(rows.ends[far], rows.starts[far] + prefetch_count)):
            prefetch(block.offsets, rows.baskets[at(position)])


@inline
def _has_capacity(selected: PairBuffer) -> bool:
    """Return whether `selected` can take another row. A row adds a run per block, so runs may fill up before pairs."""
    return selected.size.pairs < selected.chunk_size and selected.size.runs < selected.rows.size


@kernel
def count_column_block(
    selection: PairSelection,
    block: ColumnBlock,
    rows: RowBaskets,
    index: int,
    workspace: ColumnBlockWorkspace,
    selected: PairBuffer,
) -> int:
    """Count and select the block's columns for the rows from `index` on, which are after its first column.

    Return the next row's index once `selected` is full or the work quota is spent.
    """
    counters = workspace.counters
    queue = workspace.queue
    work = 0
    while index < rows.ends.size and _has_capacity(selected) and work < _WORK_QUOTA:
        row = rows.first_row + index
        end = min(row, block.end)
        min_count = _compute_block_min_count(selection, row, end - 1)
        size = selected.size.pairs
        baskets = rows.baskets[rows.starts[index] : rows.ends[index]]
        _prefetch_rows(block, rows, index, min(MAX_CHECK_INTERVAL // 2, baskets.size - min_count + 4))
        # The block that contains the row is counted entirely, including the columns after the row.
        if block.word_count:
            max_count = _add_bits(block, baskets, min_count, workspace)
            width = 64 * block.word_count
            increments = width
        else:
            (max_count, increments) = _add_columns(block, row, baskets, min_count, workspace)
            width = end - block.first
        if increments * 16 > width or not min_count:
            if max_count >= min_count:
                size = scan_row(selection, row, (counters, -block.first), block.first, end, selected)
            for column in range(width):
                counters[at(column)] = 0
        else:  # Few counters were touched: the queue finds them sooner than a scan.
            for position in range(increments):
                count = int(counters[at(queue[position])])
                counters[at(queue[position])] = 0
                if count >= min_count:
                    size = append_if_selected(selection, row, block.first + queue[position], count, selected, size)
        finish_run(selection, row, selected, size)
        work += increments + 16 * baskets.size + 64 + (0 if min_count else width)
        index += 1
    return index
