"""A projection as weighted rows: baskets that agree on all candidates merge, so it shrinks as the search descends.

A row is two words in the stack's `bits`: a mask with one bit per column, and a weight, which is its number of baskets.
A frame uses the rows of its nearest ancestor that has some, and of those only the ones that match its `row_filter`.

A merged row keeps a witness's bit only if all its baskets have it. So a witness's count is a lower bound, which is
exact if the witness is in all baskets. That suffices for closed itemsets. Maximal ones need exact counts from bitsets.
"""

from typing import Any

import numpy as np

from fimjob.kernels.common.bits import ONE, at, prefetch, trailing_zeros
from fimjob.kernels.compiler.jit import Const, Int32s, Int64s, Words, inline, kernel, operation
from fimjob.kernels.search.sparse import transpose_word
from fimjob.kernels.search.state import SearchFrame, SearchStack
lazy from fimjob.kernels.compiler.emitter import Emitter

MAX_COLUMNS = 64
MAX_WEIGHT = (1 << 31) - 1
COUNTED_BITS = 32  # the bits that one pass over the rows counts
WORKSPACE_WORDS = 3 * 64  # the unused words that `_append_baskets` needs: 64 rows, and their transposed masks
_SLOTS_PER_ROW = 4
_CACHED_SLOTS = 1 << 19
MAX_PROBES = 2  # the slots that are tried after a row's first one
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inline
def get_column_bit(stack: SearchStack, column: int) -> np.uint64:
    """Return the mask that has only the bit of `column`."""
    return ONE << np.uint64(stack.merging.bit_indices[at(stack.columns.items[at(column)])])


@inline
def get_column_mask(stack: SearchStack, first: int, end: int) -> np.uint64:
    """Return the mask of the columns from `first` to `end`."""
    mask = np.uint64(0)
    for column in range(first, end):
        mask |= get_column_bit(stack, column)
    return mask


@inline
def count_siblings(stack: SearchStack, parent: SearchFrame, first: int, end: int) -> None:
    """Store in `bit_counts` the count of the parent's next child with each column from `first` to `end`."""
    child_bit = get_column_bit(stack, parent.next_child)
    uncounted = get_column_mask(stack, first, end) & ~child_bit
    while uncounted:
        first_bit = trailing_zeros(uncounted)
        _sum_weights(
            stack.bits,
            stack.merging.bit_counts,
            parent.row_offset,
            parent.row_count,
            parent.row_filter | child_bit,
            first_bit,
        )
        uncounted &= ~(np.uint64((1 << COUNTED_BITS) - 1) << np.uint64(first_bit))


@operation(np.int64)
def _sum_weights(
    emitter: Emitter, bits: Any, counts: Any, offset: Any, row_count: Any, row_filter: Any, first_bit: Any
) -> Any:
    """For `COUNTED_BITS` bits from `first_bit` on, sum the weights of the rows that have it and match `row_filter`."""
    vector = emitter.vector(emitter.int32, COUNTED_BITS)
    lane_bits = vector([1 << lane for lane in range(COUNTED_BITS)])

    def emit_term(index: Any) -> Any:
        row = emitter.add(offset, emitter.add(index, index))
        mask = emitter.read_element(bits, row)
        is_match = emitter.icmp_unsigned("==", emitter.and_(mask, row_filter), row_filter)
        masks = emitter.broadcast(
            emitter.and_(emitter.lshr(mask, first_bit), emitter.sext(is_match, emitter.word)), vector
        )
        weights = emitter.broadcast(emitter.read_element(bits, emitter.add(row, emitter.word(1))), vector)
        has_bit = emitter.icmp_unsigned("==", emitter.and_(masks, lane_bits), lane_bits)
        return emitter.and_(weights, emitter.sext(has_bit, vector))

    return emitter.write(counts, first_bit, emitter.sum_terms(vector, row_count, emit_term))


@inline
def convert_bitsets(stack: SearchStack, frame: SearchFrame, first: int, end_offset: int) -> None:
    """Build the frame's rows from the bitsets of its columns from `first` on, unless they would pass `end_offset`."""
    for column in range(first, frame.end_column):
        stack.merging.bit_indices[at(stack.columns.items[at(column)])] = column - first
    row_count = _append_baskets(
        (stack.bits, stack.columns.bitset_offsets[first : frame.end_column], frame.width),
        stack.bits[frame.free_offset : end_offset],
        0,
        stack.merging.slots[: _clear_slots(stack.merging.slots, frame.count)],
        get_column_mask(stack, frame.next_child, frame.end_column),
    )
    if row_count:
        frame.row_offset = frame.free_offset
        frame.row_count = row_count
        frame.row_filter = np.uint64(0)
        frame.free_offset += 2 * row_count


@kernel
def merge_segment(bits: Const[Words], offsets: Int64s, width: int, rows: Words, row_count: int, slots: Int32s) -> int:
    """Do `_append_baskets` for a segment's bitsets. `slots` starts as zeros, and is shared by all segments."""
    return _append_baskets((bits, offsets, width), rows, row_count, slots, ~np.uint64(0))


@inline
def _append_baskets(
    bitsets: tuple[Words, Int64s, int], rows: Words, row_count: int, slots: Int32s, key_mask: np.uint64
) -> int:
    """Merge the baskets of `bitsets`, which is (words, offsets, width), into the first `row_count` of `rows`.

    Return the new number of rows, or 0 if `rows` is too short.
    """
    (bits, offsets, width) = bitsets
    square = rows[rows.size - 64 :]
    for word in range(width):
        if 2 * row_count + WORKSPACE_WORDS > rows.size:
            return 0
        transpose_word(bits, offsets, word, square)
        if slots.size > _CACHED_SLOTS:
            _prefetch_rows(rows, slots, key_mask, square)
        for basket in range(64):
            row_count = _insert_row(rows, row_count, slots, key_mask, square[at(basket)], ONE)
    return row_count


@inline
def _prefetch_rows(rows: Words, slots: Int32s, key_mask: np.uint64, masks: Words) -> None:
    """Prefetch the slot and then the row of each of `masks`, so that their cache misses overlap."""
    for mask in masks:
        prefetch(slots, _compute_slot(slots, mask & key_mask))
    for mask in masks:
        prefetch(rows, 2 * slots[_compute_slot(slots, mask & key_mask)])


@inline
def _compute_slot(slots: Int32s, key: np.uint64) -> np.uint64:
    return ((key * _HASH_MULTIPLIER) >> np.uint64(32)) * np.uint64(slots.size - MAX_PROBES) >> np.uint64(32)


@inline
def merge_rows(stack: SearchStack, frame: SearchFrame, end_offset: int) -> None:
    """Merge the frame's rows that agree on the unvisited candidates. An ancestor's rows are first filtered into a copy,
    unless that could pass `end_offset`.
    """
    if frame.row_filter:
        if frame.free_offset + 2 * min(frame.row_count, frame.count) + 2 > end_offset:
            return
        _copy_matching_rows(stack.bits, frame)
    rows = stack.bits[frame.row_offset :]
    slots = stack.merging.slots[: _clear_slots(stack.merging.slots, frame.row_count)]
    key_mask = get_column_mask(stack, frame.next_child, frame.end_column)
    row_count = 0
    for row in range(frame.row_count):
        row_count = _insert_row(rows, row_count, slots, key_mask, rows[at(2 * row)], rows[at(2 * row + 1)])
    frame.row_count = row_count
    frame.free_offset = frame.row_offset + 2 * row_count


@inline
def _copy_matching_rows(bits: Words, frame: SearchFrame) -> None:
    source = frame.row_offset
    target = frame.free_offset
    row_filter = frame.row_filter
    for row in range(frame.row_count):
        mask = bits[at(target)] = bits[at(source + 2 * row)]
        bits[at(target + 1)] = bits[at(source + 2 * row + 1)]
        target += 2 * int(mask & row_filter == row_filter)
    frame.row_offset = frame.free_offset
    frame.row_count = (target - frame.free_offset) >> 1
    frame.row_filter = np.uint64(0)


@inline
def _clear_slots(slots: Int32s, row_count: int) -> int:
    """Zero the part of the hash table `slots` that suits `row_count` rows, and return its size."""
    size = min(slots.size, _SLOTS_PER_ROW * row_count)
    for slot in range(size):
        slots[at(slot)] = 0
    return size


@inline
def _insert_row(
    rows: Words, row_count: int, slots: Int32s, key_mask: np.uint64, mask: np.uint64, weight: np.uint64
) -> int:
    """Merge a row into the one with the same bits under `key_mask`, or append it. Return the new `row_count`.

    After `MAX_PROBES` collisions a slot is overwritten. That can leave two equal rows, which only costs time.
    """
    slot = _compute_slot(slots, mask & key_mask)
    for _ in range(MAX_PROBES):
        if (slots[slot] == 0) | ((rows[at(2 * slots[slot])] ^ mask) & key_mask == 0):
            break
        slot += ONE
    rows[at(2 * row_count)] = mask
    rows[at(2 * row_count + 1)] = 0
    row = np.int64(slots[slot])
    row += (row_count - row) & -int((rows[at(2 * row)] ^ mask) & key_mask != 0)
    rows[at(2 * row)] &= mask
    rows[at(2 * row + 1)] += weight
    slots[slot] = row
    return row_count + int(row == row_count)
