"""Sets of baskets as bitsets. A bitset is identified by its offset in a shared array of words, and its *width* in
words.
"""

from typing import Any, NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, extract_bits, popcount
from fimjob.kernels.common.scatter import MAX_QUEUED_ITEMS, ScatterQueue, add_slice, flush_queue
from fimjob.kernels.common.slices import Segment, find_lower_bound
from fimjob.kernels.common.vectors import VECTOR_WORDS, and_vectors, count_vectors
from fimjob.kernels.compiler.jit import Int32s, Words, inline, kernel

# Wider bitsets are padded to a multiple of the vector size.
MAX_UNPADDED_WORDS = 3


def compute_widths(count: Any) -> Any:
    """Return the width of a bitset over `count` baskets. `count` is an integer or an array."""
    words = (count + 63) >> 6
    return words + (words > MAX_UNPADDED_WORDS) * (-words & (VECTOR_WORDS - 1))


compute_width = inline(compute_widths)


@inline
def intersect(bits: Words, target: int, left: int, right: int, width: int) -> int:
    """Store the AND of the bitsets at `left` and `right` at `target`, and count its bits."""
    if width > MAX_UNPADDED_WORDS:
        return int(and_vectors(bits, target, left, right, width))
    count = 0
    for word in range(MAX_UNPADDED_WORDS):
        if word < width:
            common_bits = bits[at(left + word)] & bits[at(right + word)]
            bits[at(target + word)] = common_bits
            count += popcount(common_bits)
    return count


@inline
def count_common(bits: Words, left: int, right: int, width: int) -> int:
    """Count the bits that the bitsets at `left` and `right` share."""
    if width > MAX_UNPADDED_WORDS:
        return int(count_vectors(bits, left, right, width))
    count = 0
    for word in range(MAX_UNPADDED_WORDS):
        if word < width:
            count += popcount(bits[at(left + word)] & bits[at(right + word)])
    return count


@inline
def list_nonzero_words(bits: Words, cover: int, width: int, words: Int32s) -> int:
    """Write the indices of the nonzero words of the bitset at `cover` to `words`, and return their number."""
    size = 0
    for word in range(width):
        words[at(size)] = word
        size += int(bits[at(cover + word)] != 0)
    return size


@inline
def pack_bits(bits: Words, column: int, cover: int, words: Int32s, target: Words, position: int) -> None:
    """Append the bits of `column` that `cover` selects to `target`, from bit `position` on. It may work in place.

    `words` lists the words of the cover that are not zero. Later words of `target` stay as they are.
    """
    out = position >> 6
    shift = position & 63
    pending = target[at(out)] & ((ONE << np.uint64(shift)) - ONE)
    for index in range(words.size):
        mask = bits[at(cover + words[index])]
        selected = extract_bits(bits[at(column + words[index])], mask)
        pending |= selected << np.uint64(shift)
        target[at(out)] = pending
        overflow = (selected >> ONE) >> np.uint64(63 - shift)
        shift += popcount(mask)
        pending = overflow if shift >= 64 else pending
        out += shift >> 6
        shift &= 63
    if shift:
        target[at(out)] = pending


class BitBlock(NamedTuple):
    """One bitset per item of `fids`, plus two scratch bitsets. The words of `tile_size` bitsets at a time are
    interleaved.

    With a `tile_size` of 1, the bitset of `fids[i]` is at `i * width` in `bits`.
    """

    fids: Int32s  # ascending
    bits: Words
    width: int
    tile_size: int  # a power of two


@inline
def get_word_offset(block: BitBlock, index: int, word: int) -> int:
    """Return the offset in `block.bits` of word number `word` of item `fids[index]`."""
    return (index & -block.tile_size) * block.width + word * block.tile_size + (index & (block.tile_size - 1))


@kernel
def transpose_segment(segment: Segment, first_basket: int, block: BitBlock, words: Words, queue: ScatterQueue) -> None:
    """Fill `block` with the baskets from `first_basket` on.

    `words` is indexed by FID, and is 0 for the block's items.
    """
    offsets, items = segment
    fids, bits, width, _ = block
    last = fids[-1]
    for word in range(width):
        first = first_basket + 64 * word
        queued = 0
        for basket in range(first, min(first + 64, offsets.size - 1)):
            start, end = int(offsets[at(basket)]), int(offsets[at(basket + 1)])
            if end - start > MAX_QUEUED_ITEMS // 2:
                end = find_lower_bound(items, start, end, last + 1)
            bit = ONE << np.uint64(basket - first)
            queued = add_slice(items, (start, end, start + 256), (words, 0), bit, queue, queued)
        flush_queue(queue, queued, (words, 0))
        for index in range(fids.size):
            bits[at(get_word_offset(block, index, word))] = words[at(fids[index])]
            words[at(fids[index])] = 0
