"""Builds slices: for each item of a row range, the ranges of its baskets that contain the items it is counted with."""

from typing import Any, NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, popcount, prefetch, trailing_zeros
from fimjob.kernels.common.vectors import VECTOR_ITEMS, copy_items, mask_greater_equal
from fimjob.kernels.compiler.jit import Int32s, Int64s, Words, inline, kernel


class Segment(NamedTuple):
    """Baskets of D′. Basket b is `items[offsets[b]:offsets[b + 1]]`, in ascending order."""

    offsets: Int32s
    items: Int32s


class Slices(NamedTuple):
    """Row `first_row + r` has the slices `starts[r]` to `ends[r]`; slice s is `items[bounds[2s]:bounds[2s + 1]]`."""

    first_row: int
    starts: Int64s
    ends: Int64s
    bounds: Int32s
    items: Int32s


@inline
def find_lower_bound(items: Int32s, start: int, end: int, item: int) -> int:
    """Return the first position from `start` to `end` whose item is at least `item`."""
    if start == end or items[at(end - 1)] < item:
        return end
    size = end - start
    while size > 1:
        half = size >> 1
        start += half * int(items[at(start + half - 1)] < item)
        size -= half
    return start


@inline
def get_slice(slices: Slices, slice_index: int) -> tuple[int, int, int]:
    """Return a slice's bounds and an offset in a later slice to prefetch, since slices are far apart in memory."""
    bounds = slices.bounds
    last = (slices.bounds.size >> 1) - 1
    prefetch(slices.items, bounds[at(2 * min(slice_index + 6, last))])
    prefetch(slices.items, bounds[at(2 * min(slice_index + 6, last))] + 16)
    return (
        int(bounds[at(2 * slice_index)]),
        int(bounds[at(2 * slice_index + 1)]),
        bounds[at(2 * min(slice_index + 2, last))] + 32,
    )


@inline
def _mask_row_items(items: Any, start: int, first_row: int, end_row: int) -> np.uint64:
    """Return a bit for each of the 64 items from `start` on, set if the item is in `first_row` to `end_row`."""
    if start + 64 <= items.size:
        return np.uint64(mask_greater_equal(items, start, first_row) & ~mask_greater_equal(items, start, end_row))
    row_mask = np.uint64(0)
    for position in range(start, items.size):
        row_mask |= np.uint64(first_row <= items[at(position)] < end_row) << np.uint64(position - start)
    return row_mask


@inline
def find_first_greater_equal(items: Any, start: int, min_item: int) -> int:
    """Return the first position from `start` on whose item is at least `min_item`. There must be one.

    Unlike `find_lower_bound`, this has no branch to mispredict in a short basket.
    """
    position = int(np.int64(start))
    while position + 64 <= items.size:
        mask = mask_greater_equal(items, position, min_item)
        if mask:
            return int(position + trailing_zeros(mask))
        position += 64
    while items[at(position)] < min_item:
        position += 1
    return position


@kernel
def count_rows(segment: Segment, first_row: int, counts: Int64s) -> None:
    """Add to `counts[r]` the number of baskets that contain item `first_row + r`."""
    for start in range(0, segment.items.size, 64):
        row_mask = _mask_row_items(segment.items, start, first_row, first_row + counts.size)
        while row_mask:
            counts[at(segment.items[at(start + trailing_zeros(row_mask))] - first_row)] += 1
            row_mask &= row_mask - ONE


@inline
def _append_slice(slices: Slices, item: int, start: int, end: int) -> None:
    slot = slices.ends[at(item - slices.first_row)]
    slices.bounds[at(2 * slot)] = start
    slices.bounds[at(2 * slot + 1)] = end
    slices.ends[at(item - slices.first_row)] = slot + 1


@inline
def _mark_basket_starts(offsets: Int32s, start_bits: Words) -> None:
    """Set the bit of each basket's first position, so that a scan of the items needs no basket lengths."""
    word = np.uint64(0)  # A word that is read back from memory would stall each iteration.
    previous_index = 0
    for basket in range(offsets.size - 1):
        index = offsets[basket] >> 6
        word = (word if index == previous_index else np.uint64(0)) | ONE << np.uint64(offsets[basket] & 63)
        start_bits[at(index)] = word
        previous_index = index


@inline
def fold_row_items(segment: Any, rows: tuple[int, int], start_bits: Words, visit: Any, target: Any, state: Any) -> Any:
    """Set `state` to `visit(segment, basket, position, target, state)` for each item in the range `rows`, in order.

    Return the last state. `start_bits` is zeroed workspace with one bit per position of `segment.items`.
    """
    _mark_basket_starts(segment.offsets, start_bits)
    last_basket = -1
    for start in range(0, segment.items.size, 64):
        row_mask = _mask_row_items(segment.items, start, rows[0], rows[1])
        start_word = start_bits[start >> 6]
        while row_mask:
            basket = last_basket + popcount(start_word & (row_mask ^ (row_mask - ONE)))
            state = visit(segment, basket, start + trailing_zeros(row_mask), target, state)
            row_mask &= row_mask - ONE
        last_basket += popcount(start_word)
    return state


@inline
def _get_rows(slices: Slices) -> tuple[int, int]:
    return slices.first_row, slices.first_row + slices.ends.size


@inline
def _list_slice(segment: Segment, basket: int, position: int, slices: Slices, has_all_items: bool) -> bool:
    end = segment.offsets[at(basket + 1)] if has_all_items else position
    _append_slice(slices, segment.items[at(position)], segment.offsets[at(basket)], end)
    return has_all_items


@kernel
def list_slices(segment: Segment, slices: Slices, has_all_items: bool, start_bits: Words) -> None:
    """List each row's slices in the segment: the items before the row's item or, if `has_all_items`, its basket."""
    fold_row_items(segment, _get_rows(slices), start_bits, _list_slice, slices, has_all_items)


@inline
def copy_slice(source: Any, start: int, end: int, target: Any, position: int) -> None:
    """Copy the items from `start` to `end`. Up to a vector after them is overwritten."""
    if end + VECTOR_ITEMS <= source.size:
        copy_items(source, target, start, position)
        for offset in range(VECTOR_ITEMS, end - start, VECTOR_ITEMS):
            copy_items(source, target, start + offset, position + offset)
    else:
        for offset in range(end - start):
            target[at(position + offset)] = source[at(start + offset)]


class _BasketCopy(NamedTuple):
    """`basket` has the range of columns at the positions `left` to `right`, copied so far to `start` to `end`."""

    basket: int
    left: int
    right: int
    start: int
    end: int


@inline
def _gather_slice(
    segment: Segment, basket: int, position: int, target: tuple[Slices, int, int], copy: _BasketCopy
) -> _BasketCopy:
    offsets, items = segment
    slices, first_column, end_column = target
    left, right = copy.left, copy.right
    if first_column == 0 and end_column >= _get_rows(slices)[1] - 1:
        left, right = int(offsets[at(basket)]), position
    elif basket != copy.basket:
        left = find_lower_bound(items, offsets[at(basket)], offsets[at(basket + 1)], first_column)
        right = find_lower_bound(items, left, offsets[at(basket + 1)], end_column)
    start = copy.start if basket == copy.basket else copy.end
    end = max(left, min(position, right))
    copy_slice(items, left + copy.end - start, end, slices.items, copy.end)
    _append_slice(slices, items[at(position)], start, start + end - left)
    return _BasketCopy(basket, left, right, start, start + end - left)


@kernel
def gather_slices(
    segment: Segment, slices: Slices, first_column: int, end_column: int, used_size: int, start_bits: Words
) -> int:
    """Append each row's slices of a column range, copying them to `slices.items` at `used_size`. Return the new size.

    The slices of one basket share a copy. `slices.items` has one vector of padding.
    """
    target = (slices, first_column, end_column)
    copy = _BasketCopy(-1, 0, 0, 0, used_size)
    return int(fold_row_items(segment, _get_rows(slices), start_bits, _gather_slice, target, copy).end)
