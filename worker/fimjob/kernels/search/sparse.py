"""An optimization for frames whose children have few baskets: it finds a child's frequent siblings 64 at a time.

The frame's bitsets are transposed, which gives each basket one word for each group of 64 columns. Summing the bits of a
child's baskets counts the whole group, and only the frequent siblings get a bitset. If the child has very few baskets,
that bitset is gathered from their words, and so has one bit for each of them.
"""

from typing import Any

import numpy as np

from fimjob.kernels.common.bits import ONE, at, popcount, trailing_zeros
from fimjob.kernels.common.bitsets import MAX_UNPADDED_WORDS
from fimjob.kernels.common.vectors import VECTOR_ITEMS, VECTOR_WORDS, count_set_bits, fill_vector
from fimjob.kernels.compiler.jit import Int32s, Int64s, Words, inline, operation
from fimjob.kernels.search.state import CLOSED, SearchFrame, SearchParameters, SearchStack
lazy from fimjob.kernels.compiler.emitter import Emitter

MAX_BASKETS = (1 << 16) - 1
MAX_GATHERED_BASKETS = 64 * MAX_UNPADDED_WORDS
BASKET_WORDS_SIZE = MAX_GATHERED_BASKETS + VECTOR_ITEMS
_BYTE_COUNTER_RUN = 128  # the words that are counted in bytes before those are widened
_MASKS = tuple(np.uint64(((1 << 64) - 1) // ((1 << (32 >> level)) + 1)) for level in range(6))


@inline
def estimate_savings(count: int, sibling_count: int, width: int) -> int:
    """Estimate the cycles that transposed counting saves for one child, assuming that 75% of siblings are
    infrequent.
    """
    if count > MAX_BASKETS:
        return 0
    return max(0, sibling_count * (8 + width // 4) - 4 * width - count * (4 + 2 * ((sibling_count + 63) >> 6)) - 40)


@inline
def transpose_if_worthwhile(parameters: SearchParameters, stack: SearchStack, frame: SearchFrame) -> None:
    """Transpose the frame's bitsets if that saves more than it costs, and the first child's frame still fits."""
    column_count = frame.end_column - frame.first_column
    width = frame.width
    savings = 0
    size = ((column_count + 63) & -64) * width
    if column_count < 16 or frame.free_offset + size + column_count * width > stack.bits.size:
        return
    for child in range(frame.first_candidate, frame.end_column):
        savings += estimate_savings(
            stack.columns.counts[at(child)],
            column_count if parameters.kind >= CLOSED else frame.end_column - child,
            width,
        )
    if savings > 8 * size > 0:  # Transposing takes about six cycles per word.
        _transpose_bitsets(
            stack.bits, stack.columns.bitset_offsets[frame.first_column : frame.end_column], width, frame.free_offset
        )
        frame.transposed_offset = frame.free_offset
        frame.free_offset += size


@inline
def _transpose_bitsets(bits: Words, bitset_offsets: Int64s, width: int, target: int) -> None:
    """Store column `64 * k + i` of basket b as bit i of the word at `target + 64 * width * k + b`."""
    for group in range((bitset_offsets.size + 63) >> 6):
        for word in range(width):
            start = target + 64 * (group * width + word)
            transpose_word(bits, bitset_offsets[64 * group :], word, bits[start : start + 64])


@inline
def transpose_word(bits: Words, bitset_offsets: Int64s, word: int, square: Words) -> None:
    """Store bit b of word number `word` of each bitset i < 64 as bit i of `square[b]`."""
    for row in range(64):
        square[at(row)] = 0
    for row in range(min(64, bitset_offsets.size)):
        square[at(row)] = bits[at(bitset_offsets[at(row)] + word)]
    _swap_quadrants(square, 32, _MASKS[0])
    _swap_quadrants(square, 16, _MASKS[1])
    _swap_quadrants(square, 8, _MASKS[2])
    _swap_quadrants(square, 4, _MASKS[3])
    _swap_quadrants(square, 2, _MASKS[4])
    _swap_quadrants(square, 1, _MASKS[5])


@inline
def _swap_quadrants(square: Words, size: int, mask: np.uint64) -> None:
    """Swap the off-diagonal quadrants of each square of `2 * size` by `2 * size` bits."""
    for group in range(32 // size):
        for offset in range(size):
            upper, lower = at(2 * size * group + offset), at(2 * size * group + offset + size)
            difference = ((square[upper] >> np.uint64(size)) ^ square[lower]) & mask
            square[upper] ^= difference << np.uint64(size)
            square[lower] ^= difference


@inline
def list_baskets(bits: Words, cover: int, width: int, baskets: Int32s) -> int:
    """Write the indices of the set bits to `baskets`, which needs two padding elements, and return their number."""
    size = 0
    for word in range(width):
        remaining_bits = bits[at(cover + word)]
        end = size + popcount(remaining_bits)
        while True:  # Most words have at most two bits set, so always writing two makes the branch predictable.
            for _ in range(2):
                baskets[at(size)] = 64 * word + trailing_zeros(remaining_bits)
                remaining_bits &= remaining_bits - ONE
                size += 1
            if not remaining_bits:
                break
        size = end
    return size


@inline
def get_group_offset(frame: SearchFrame, group: int) -> int:
    """Return the offset of the baskets' words for the 64 columns from `group` on."""
    return frame.transposed_offset + (group - frame.first_column) * frame.width


@inline
def has_perfect_witness(stack: SearchStack, parent: SearchFrame, basket_count: int) -> bool:
    """Return whether a column before the parent's next child is in all baskets that `stack.positions` lists."""
    for group in range(parent.first_column, parent.next_child, 64):
        offset = get_group_offset(parent, group)
        common = ~np.uint64(0) >> np.uint64(max(0, group + 64 - parent.next_child))
        index = 0
        while common and 2 * index < basket_count:  # Each step tests one basket from either end.
            common &= stack.bits[at(offset + stack.positions[at(index)])]
            common &= stack.bits[at(offset + stack.positions[at(basket_count - 1 - index)])]
            index += 1
        if common:
            return True
    return False


@operation(np.uint64)
def mask_frequent_columns(emitter: Emitter, bits: Any, positions: Any, start: Any, count: Any, threshold: Any) -> Any:
    """Return the bits that are set in `threshold` of the words `bits[start + positions[i]]`, i < `count` < 2¹⁶."""
    vector = emitter.vector(emitter.integer(16), 64)
    run_size = emitter.word(_BYTE_COUNTER_RUN)

    def emit_run(index: Any) -> Any:
        first = emitter.mul(index, run_size)
        size = emitter.call_llvm("llvm.umin.i64", emitter.word, emitter.sub(count, first), run_size)
        return emitter.zext(count_set_bits(emitter, bits, emitter.slice_from(positions, first), start, size), vector)

    run_count = emitter.udiv(emitter.add(count, emitter.word(_BYTE_COUNTER_RUN - 1)), run_size)
    return emitter.compare_greater_equal(emitter.sum_terms(vector, run_count, emit_run), threshold)


@inline
def load_basket_words(stack: SearchStack, offset: int, basket_count: int) -> None:
    """Copy the words at `offset` of the baskets in `stack.positions` to `stack.basket_words`, followed by zeros."""
    fill_vector(stack.basket_words, basket_count, 0)
    for index in range(basket_count):
        stack.basket_words[at(index)] = stack.bits[at(offset + stack.positions[at(index)])]


@inline
def gather_bitset(stack: SearchStack, target: int, bit: int, basket_count: int) -> int:
    """Store the bitset of the loaded baskets that have the column `bit` at `target`, and count them."""
    word = _extract_lane_bits(stack.basket_words, 0, bit)
    count = 0
    for index in range(VECTOR_WORDS, basket_count, VECTOR_WORDS):
        if not index & 63:
            stack.bits[at(target)] = word
            count += popcount(word)
            target, word = target + 1, np.uint64(0)
        word |= _extract_lane_bits(stack.basket_words, index, bit) << np.uint64(index & 63)
    stack.bits[at(target)] = word
    return int(count + popcount(word))


@operation(np.uint64)
def _extract_lane_bits(emitter: Emitter, words: Any, start: Any, bit: Any) -> Any:
    """Return bit number `bit` of each word of the vector from `start` on."""
    vector = emitter.read(words, start, VECTOR_WORDS)
    shifted = emitter.shl(vector, emitter.broadcast(emitter.sub(emitter.word(63), bit), vector.type))
    signs = emitter.icmp_signed("<", shifted, vector.type(None))
    return emitter.zext(emitter.bitcast(signs, emitter.integer(VECTOR_WORDS)), emitter.word)
