"""Ranks the distinct FIDs of one basket, which gives each its position in ascending order."""

from typing import NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, popcount, trailing_zeros
from fimjob.kernels.common.vectors import VECTOR_ITEMS, mask_greater_equal, rank_items
from fimjob.kernels.compiler.jit import Int32s, Words, inline

# From about this length on, a bitset of the FIDs is faster than comparing all pairs of them.
_BITSET_THRESHOLD = 80


class RankWorkspace(NamedTuple):
    """The caller writes a basket to `fids`, and reads `ranks`. `bits` is zeros between baskets."""

    fids: Int32s
    ranks: Int32s
    bits: Words
    word_ranks: Int32s  # for each nonzero word of `bits`, the number of bits in the words before it


def create_rank_workspace(max_length: int, item_count: int) -> RankWorkspace:
    """Allocate a workspace for baskets of up to `max_length` FIDs below `item_count`."""
    fids, ranks = np.empty((2, max_length + VECTOR_ITEMS), np.int32)
    word_count = (item_count // 64 // 64 + 1) * 64  # The words are scanned 64 at a time.
    return RankWorkspace(fids, ranks, np.zeros(word_count, np.uint64), np.empty(word_count, np.int32))


@inline
def rank_fids(workspace: RankWorkspace, size: int) -> None:
    """For each of the first `size` FIDs, store how many of them are smaller."""
    if size * (size - _BITSET_THRESHOLD) < 2 * workspace.bits.size:
        # This is quadratic, but has no branch to mispredict.
        for first in range(0, size, VECTOR_ITEMS):
            rank_items(workspace.fids, workspace.ranks, first, size)
    else:
        _rank_by_bitset(workspace, size)


@inline
def _rank_by_bitset(workspace: RankWorkspace, size: int) -> None:
    fids, ranks, bits, word_ranks = workspace
    for index in range(size):
        bits[at(fids[index] >> 6)] |= ONE << np.uint64(fids[index] & 63)
    rank = 0
    for first_word in range(0, bits.size, 64):
        nonzero_mask = mask_greater_equal(bits, first_word, 1)
        while nonzero_mask:
            word = at(first_word + trailing_zeros(nonzero_mask))
            word_ranks[word] = rank
            rank += popcount(bits[word])
            nonzero_mask &= nonzero_mask - ONE
    for index in range(size):
        word = at(fids[index] >> 6)
        ranks[index] = word_ranks[word] + popcount(bits[word] & ((ONE << np.uint64(fids[index] & 63)) - ONE))
    for index in range(size):
        bits[at(fids[index] >> 6)] = 0
