"""The last form of a weighted projection: a table with the count of every subset of a frame's candidates.

An entry's index has one bit per candidate. Its low bits are the count. Each higher bit belongs to a witness of the
frame that built the table, the *owner*, and is set if some of the subset's baskets lack that witness.
"""

from typing import Any

import numpy as np

from fimjob.kernels.common.bits import at, copy_record, extract_bits, popcount
from fimjob.kernels.common.vectors import VECTOR_WORDS
from fimjob.kernels.compiler.jit import Words, inline, operation
from fimjob.kernels.search.state import CLOSED, NO_OFFSET, TABLE, SearchFrame, SearchParameters, SearchStack
from fimjob.kernels.search.weighted_rows import get_column_bit, get_column_mask
lazy from fimjob.kernels.compiler.emitter import Emitter

MAX_CANDIDATES = 19  # Such a table takes 4 MiB.
_CHECK_WORDS = 8 * VECTOR_WORDS  # the words of a witness that are counted between two tests of its bound
_CACHED_WORDS = 1 << 11  # A part of the table that fits in the L1 cache


@inline
def _count_witnesses(parameters: SearchParameters, owner: SearchFrame) -> int:
    return owner.next_child - owner.first_column if parameters.kind >= CLOSED else 0


@inline
def has_capacity(parameters: SearchParameters, stack: SearchStack, owner: SearchFrame) -> bool:
    """Return whether a table of the unvisited candidates fits, with every frame below it: none can be deferred."""
    candidate_count = owner.end_column - owner.next_child
    return (
        candidate_count <= MAX_CANDIDATES
        and owner.count >> min(63, 64 - _count_witnesses(parameters, owner)) == 0
        and owner.free_offset + (1 << candidate_count) + VECTOR_WORDS + owner.width <= stack.bits.size
        and owner.end_column + candidate_count * (candidate_count + 1) < stack.columns.items.size
        and stack.cursor.depth + candidate_count < stack.frames.size
    )


@inline
def push_table(parameters: SearchParameters, stack: SearchStack, owner: SearchFrame) -> None:
    """Build a table from the owner's rows, and move its unvisited children to a new frame that reads the table."""
    cursor = stack.cursor
    (items, counts, offsets) = stack.columns
    candidate_count = owner.end_column - owner.next_child
    witness_count = _count_witnesses(parameters, owner)
    key_mask = get_column_mask(stack, owner.next_child, owner.end_column)
    witness_mask = get_column_mask(stack, owner.next_child - witness_count, owner.next_child)
    size = max(VECTOR_WORDS, 1 << candidate_count)
    cursor.table_offset = owner.free_offset
    cursor.table_depth = cursor.depth
    cursor.count_mask = ~np.uint64(0) >> np.uint64(witness_count)
    cursor.tables += 1
    table = stack.bits[owner.free_offset : owner.free_offset + size]
    _add_rows(table, stack.bits[owner.row_offset :], owner, key_mask, witness_mask)
    _sum_supersets(table, cursor.count_mask)

    frame = stack.frames[at(cursor.depth)]
    copy_record(owner, frame)
    for index in range(candidate_count):
        items[at(owner.end_column + index)] = items[at(owner.next_child + index)]
        counts[at(owner.end_column + index)] = counts[at(owner.next_child + index)]
        offsets[at(owner.end_column + index)] = extract_bits(get_column_bit(stack, owner.next_child + index), key_mask)
    frame.first_column = frame.first_candidate = frame.next_child = owner.end_column
    frame.end_column += candidate_count
    frame.children_end += candidate_count
    frame.projection = TABLE
    frame.width = frame.row_count = 0
    frame.free_offset += size
    frame.transposed_offset = frame.switch_child = NO_OFFSET
    owner.next_child = owner.children_end
    cursor.depth += 1


@inline
def _add_rows(table: Words, rows: Words, owner: SearchFrame, key_mask: np.uint64, witness_mask: np.uint64) -> None:
    """Fill each entry from the rows that have exactly its candidates."""
    for index in range(table.size):
        table[at(index)] = 0
    row_filter = owner.row_filter
    witness_shift = np.uint64((64 - popcount(witness_mask)) & 63)
    for row in range(owner.row_count):
        mask = rows[at(2 * row)]
        match_mask = np.uint64(-int(mask & row_filter == row_filter))
        entry = extract_bits(mask, key_mask)
        missing = extract_bits(~mask & match_mask, witness_mask) << witness_shift
        table[entry] = (table[entry] + (rows[at(2 * row + 1)] & match_mask)) | missing


@inline
def _sum_supersets(table: Words, count_mask: np.uint64) -> None:
    """Combine each entry with those of all its supersets, one bit of the index at a time."""
    for start in range(0, table.size, _CACHED_WORDS):
        block = table[start : start + _CACHED_WORDS]
        for offset in range(0, block.size, VECTOR_WORDS):
            _combine_lanes(block, offset, count_mask)
        _combine_halves(block, VECTOR_WORDS, count_mask)
    _combine_halves(table, _CACHED_WORDS, count_mask)


@inline
def _combine_halves(table: Words, stride: int, count_mask: np.uint64) -> None:
    """Do the steps of `_sum_supersets` for the index bit `stride` and all higher ones."""
    while stride < table.size:
        offset = 0
        while offset < table.size:
            _combine_vectors(table, offset, offset + stride, count_mask)
            offset = (offset + stride + VECTOR_WORDS) & ~stride
        stride *= 2


def _emit_combination(emitter: Emitter, left: Any, right: Any, count_mask: Any) -> Any:
    """Add the counts of two vectors of entries, and OR their witness bits."""
    mask = emitter.broadcast(count_mask, left.type)
    return emitter.or_(emitter.add(left, emitter.and_(right, mask)), emitter.and_(right, emitter.not_(mask)))


@operation(np.int64)
def _combine_vectors(emitter: Emitter, table: Any, target: Any, source: Any, count_mask: Any) -> Any:
    left, right = emitter.read(table, target, VECTOR_WORDS), emitter.read(table, source, VECTOR_WORDS)
    return emitter.write(table, target, _emit_combination(emitter, left, right, count_mask))


@operation(np.int64)
def _combine_lanes(emitter: Emitter, table: Any, offset: Any, count_mask: Any) -> Any:
    """Do the steps of `_sum_supersets` for the index bits within one vector."""
    entries = emitter.read(table, offset, VECTOR_WORDS)
    for stride in (1 << bit for bit in range(VECTOR_WORDS.bit_length() - 1)):
        lanes = [VECTOR_WORDS if lane & stride else lane + stride for lane in range(VECTOR_WORDS)]
        selector = emitter.vector(emitter.int32, VECTOR_WORDS)(lanes)
        supersets = emitter.shuffle_vector(entries, entries.type(None), selector)
        entries = _emit_combination(emitter, entries, supersets, count_mask)
    return emitter.write(table, offset, entries)


@inline
def get_count(stack: SearchStack, index: int) -> int:
    """Return the count of the subset at `index`."""
    return np.int64(stack.bits[at(stack.cursor.table_offset + index)] & stack.cursor.count_mask)  # type: ignore[return-value]


@inline
def has_perfect_witness(stack: SearchStack, index: int) -> bool:
    """Return whether one of the owner's witnesses is in all baskets of the subset at `index`."""
    return bool(~(stack.bits[at(stack.cursor.table_offset + index)] | stack.cursor.count_mask))


@inline
def has_frequent_witness(stack: SearchStack, frame: SearchFrame, min_count: int) -> bool:
    """Return whether one of the owner's witnesses is frequent with the frame's path, by the owner's bitsets."""
    owner = stack.frames[at(stack.cursor.table_depth - 1)]
    top = stack.frames[at(stack.cursor.table_depth)]
    offsets = stack.columns.bitset_offsets
    candidate_count = top.end_column - top.first_column
    witness_end = owner.end_column - candidate_count
    if witness_end == owner.first_column:
        return False
    cover = stack.bits[top.free_offset : top.free_offset + owner.width]
    for word in range(cover.size):
        cover[at(word)] = ~np.uint64(0)
    for candidate in range(candidate_count):
        if frame.table_index & offsets[at(top.first_column + candidate)]:
            bitset = stack.bits[offsets[at(witness_end + candidate)] :]
            for word in range(cover.size):
                cover[at(word)] &= bitset[at(word)]
    # The last witnesses are the most frequent.
    for witness in range(witness_end - 1, owner.first_column - 1, -1):
        if not _has_more_missing(cover, stack.bits[offsets[at(witness)] :], frame.count - min_count):
            return True
    return False


@inline
def _has_more_missing(cover: Words, bitset: Words, max_missing: int) -> bool:
    """Return whether `bitset` lacks more than `max_missing` of the bits of `cover`, as soon as that is known."""
    missing = 0
    for start in range(0, cover.size, _CHECK_WORDS):
        for word in range(min(_CHECK_WORDS, cover.size - start)):
            missing += popcount(cover[at(start + word)] & ~bitset[at(start + word)])
        if missing > max_missing:
            return True
    return False
