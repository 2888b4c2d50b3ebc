"""Counts a child together with each of its siblings, from whichever projection its parent has."""

from typing import NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, trailing_zeros
from fimjob.kernels.common.bitsets import compute_width, intersect
from fimjob.kernels.compiler.jit import Int64s, inline
from fimjob.kernels.search import count_table, prune, sparse, weighted_rows
from fimjob.kernels.search.state import (
    BITSETS,
    CLOSED,
    COUNTS,
    NO_OFFSET,
    ROWS,
    TABLE,
    SearchFrame,
    SearchParameters,
    SearchStack,
)

_BASKET_WORDS = -1  # a source of counts besides the kinds of projection: see `sparse.gather_bitset`


class ChildVisit(NamedTuple):
    """The next child of `parent`, its range of siblings, and its new `frame`. A global round has `totals`."""

    parent: SearchFrame
    first_sibling: int
    end_sibling: int
    frame: SearchFrame
    totals: Int64s


@inline
def count_columns(parameters: SearchParameters, stack: SearchStack, visit: ChildVisit) -> bool:
    """Fill the child's frame with the siblings that are frequent together with the child.

    Return False if a witness is in all of the child's baskets, because no itemset in this branch is then closed.
    """
    parent, first, end_sibling, frame, _ = visit
    cover_offset = stack.columns.bitset_offsets[at(parent.next_child)]
    count = stack.columns.counts[at(parent.next_child)]
    frame.projection = parent.projection
    # LLVM compiles each call with a constant source or width into a loop without the other cases.
    if parent.projection == TABLE:
        if count_table.has_perfect_witness(stack, cover_offset):
            return False
        return _fill_columns(parameters, stack, visit, TABLE, 0, False)
    if parent.projection != BITSETS:
        if parent.projection == ROWS:
            weighted_rows.count_siblings(stack, parent, first, end_sibling)
        return _fill_columns(parameters, stack, visit, ROWS if parent.projection == ROWS else COUNTS, 0, False)
    is_sparse = (
        parent.transposed_offset != NO_OFFSET and sparse.estimate_savings(count, end_sibling - first, parent.width) > 0
    )
    if is_sparse:
        sparse.list_baskets(stack.bits, cover_offset, parent.width, stack.positions)
        if parameters.kind >= CLOSED and sparse.has_perfect_witness(stack, parent, count):
            return False
        if count <= sparse.MAX_GATHERED_BASKETS:
            return _fill_columns(parameters, stack, visit, _BASKET_WORDS, compute_width(count), True)
    elif parent.width == 1:
        return _fill_columns(parameters, stack, visit, BITSETS, 1, False)
    return _fill_columns(parameters, stack, visit, BITSETS, parent.width, is_sparse)


@inline
def _fill_columns(
    parameters: SearchParameters, stack: SearchStack, visit: ChildVisit, source: int, width: int, is_sparse: bool
) -> bool:
    """Do `count_columns` with counts from `source`, and new bitsets of `width` words.

    If `is_sparse`, `stack.positions` lists the child's baskets.
    """
    (items, counts, offsets) = stack.columns
    parent, first, end_sibling, frame, totals = visit
    child = parent.next_child
    cover_offset = offsets[at(child)]
    child_count = counts[at(child)]
    free_offset = parent.free_offset
    split = end = parent.end_column
    for group in range(first - ((first - parent.first_column) & 63), end_sibling, 64):
        # `sibling_mask` has a bit for each sibling in this group of 64 columns.
        sibling_mask = (
            _mask_from(first - group)
            & ~_mask_from(end_sibling - group)
            & ~(_mask_from(child - group) ^ _mask_from(child + 1 - group))
        )
        if is_sparse:
            group_offset = sparse.get_group_offset(parent, group)
            sibling_mask &= sparse.mask_frequent_columns(
                stack.bits, stack.positions, group_offset, child_count, parameters.min_count
            )
            if source == _BASKET_WORDS and sibling_mask:
                sparse.load_basket_words(stack, group_offset, child_count)
        while sibling_mask:
            sibling = group + trailing_zeros(sibling_mask)
            sibling_mask &= sibling_mask - ONE
            offset = offsets[at(sibling)]
            if source == _BASKET_WORDS:
                count = sparse.gather_bitset(stack, free_offset, sibling - group, child_count)
                offset = free_offset
            elif source == BITSETS:
                count = intersect(stack.bits, free_offset, cover_offset, offset, width)
                offset = free_offset
            elif source == TABLE:
                offset |= cover_offset
                count = count_table.get_count(stack, offset)
            elif source == ROWS:
                count = stack.merging.bit_counts[at(stack.merging.bit_indices[at(items[at(sibling)])])]
            else:
                count = totals[at(offset)]
            if (sibling < child) & (count == child_count):
                return False
            # To avoid a branch, every column is written, and the next one overwrites it unless `keep` is 1.
            items[at(end)] = items[at(sibling)]
            counts[at(end)] = count
            offsets[at(end)] = offset
            keep = prune.should_keep_column(parameters, count, counts[at(sibling)])
            split += keep & int(sibling < child)
            end += keep
            free_offset += keep * width
    frame.first_column = parent.end_column
    frame.first_candidate = split
    frame.end_column = end
    frame.width = width
    frame.free_offset = free_offset
    return True


@inline
def _mask_from(bit: int) -> np.uint64:
    """Return a word whose bits from `bit` up are set."""
    return np.uint64(0) if bit > 63 else ~np.uint64(0) << np.uint64(max(bit, 0))
