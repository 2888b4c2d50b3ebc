"""Row enumeration: finds closed itemsets as intersections of baskets, for inputs with far fewer baskets than items.

A search node is a set of baskets and their common items. Each child adds one later basket. A child is visited only if
no earlier basket outside its set contains all its items, so every closed itemset is reached once. An item is dropped as
soon as the remaining baskets cannot make it frequent.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.common.bits import ONE, at, popcount
from fimjob.kernels.compiler.jit import Int32s, Int64s, KernelRecord, Words, inline, kernel

_WORK_QUOTA = 5_000_000  # items processed between returns to Python


class ItemBitsets(NamedTuple):
    """Item i is in the baskets whose bits are set in the `width` words from `bits[i * width]` on."""

    bits: Words
    width: int
    basket_count: int


class EnumerationParameters(NamedTuple):
    min_count: int
    min_length: int
    is_maximal: bool


class EnumerationNode(KernelRecord):
    """A node whose itemset is the first `length` of the stack's `items`. Its next child adds `next_basket`."""

    length: int
    next_basket: int


class EnumerationCursor(KernelRecord):
    """The number of nodes on the path, and the number of rows written."""

    depth: int
    row_count: int


class EnumerationStack(NamedTuple):
    """`basket_bitsets` has the baskets of each node on `path`, plus one scratch bitset.

    `items` is reordered in place.
    """

    cursor: EnumerationCursor
    path: Annotated[NDArray[Any], EnumerationNode]
    basket_bitsets: Words
    items: Int32s


class Intersections(NamedTuple):
    """Row r has `items[offsets[r]:offsets[r + 1]]`, in any order."""

    offsets: Int32s
    items: Int32s
    counts: Int64s


@kernel
def intersect_baskets(
    item_bitsets: ItemBitsets, parameters: EnumerationParameters, stack: EnumerationStack, out: Intersections
) -> bool:
    """Resume until the depth is 0 or the work quota is spent. Return True if the next row might not fit in `out`."""
    cursor = stack.cursor
    work = 0
    while cursor.depth and work < _WORK_QUOTA:
        node = stack.path[at(cursor.depth - 1)]
        row = cursor.row_count
        if row == out.counts.size or out.offsets[row] + node.length > out.items.size:
            return True
        basket = node.next_basket
        parent = (cursor.depth - 1) * item_bitsets.width
        node.next_basket += 1
        if basket == item_bitsets.basket_count:
            cursor.depth -= 1
            continue
        if stack.basket_bitsets[at(parent + (basket >> 6))] >> np.uint64(basket & 63) & ONE:
            continue
        length, count = _add_basket(item_bitsets, parameters.min_count, stack, node.length, parent, basket)
        work += node.length + 8
        if length < parameters.min_length or count < 0:
            continue
        if count < parameters.min_count or not parameters.is_maximal:
            child = stack.path[at(cursor.depth)]
            child.length = length
            child.next_basket = basket + 1
            cursor.depth += 1
        # At exactly `min_count`, any further item would make the itemset infrequent.
        elif count > parameters.min_count:
            work += stack.items.size
            if _can_extend(item_bitsets, parameters.min_count, stack, length, parent + item_bitsets.width):
                continue
        if count >= parameters.min_count:
            for index in range(length):
                out.items[at(out.offsets[row] + index)] = stack.items[at(index)]
            out.offsets[row + 1] = out.offsets[row] + length
            out.counts[row] = count
            cursor.row_count = row + 1
    return False


@inline
def _mask_from(basket: int, word: int) -> np.uint64:
    """Return the bits of word number `word` that stand for the baskets from `basket` on."""
    return np.uint64(0) if word < basket >> 6 else ~np.uint64(0) << np.uint64(max(basket - 64 * word, 0))


@inline
def _add_basket(
    item_bitsets: ItemBitsets, min_count: int, stack: EnumerationStack, size: int, parent: int, basket: int
) -> tuple[int, int]:
    """Move the child's items to the front of `items`, and store its basket bitset after the parent's.

    Return the item count and the basket count. The latter is -1 if the child belongs to another branch.
    """
    (bits, width, _) = item_bitsets
    basket_bits = stack.basket_bitsets
    items = stack.items
    child = parent + width
    length = 0
    count = 0
    for word in range(width):
        basket_bits[at(child + word)] = ~np.uint64(0)
    for index in range(size):
        item = items[at(index)]
        max_count = 0
        if not bits[at(item * width + (basket >> 6))] >> np.uint64(basket & 63) & ONE:
            continue
        for word in range(width):
            max_count += popcount(
                bits[at(item * width + word)] & (basket_bits[at(parent + word)] | _mask_from(basket, word))
            )
        if max_count >= min_count:
            for word in range(width):
                basket_bits[at(child + word)] &= bits[at(item * width + word)]
            items[at(index)] = items[at(length)]
            items[at(length)] = item
            length += 1
    for word in range(width):
        if basket_bits[at(child + word)] & ~(basket_bits[at(parent + word)] | _mask_from(basket, word)):
            return length, -1
        count += popcount(basket_bits[at(child + word)])
    return length, count


@inline
def _can_extend(
    item_bitsets: ItemBitsets, min_count: int, stack: EnumerationStack, length: int, bitset_offset: int
) -> bool:
    """Return whether an item after the first `length` is in `min_count` of the baskets at `bitset_offset`."""
    for index in range(length, stack.items.size):
        cover = stack.items[at(index)] * item_bitsets.width
        count = 0
        for word in range(item_bitsets.width):
            count += popcount(item_bitsets.bits[at(cover + word)] & stack.basket_bitsets[at(bitset_offset + word)])
        if count >= min_count:
            return True
    return False
