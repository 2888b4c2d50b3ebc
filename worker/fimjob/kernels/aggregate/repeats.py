"""Drops the items that cannot make an itemset occur twice under one distinct value.

A distinct count is the itemset's count minus its *repeats*: the baskets that add no new distinct value. An itemset
repeats only if each of its items does, so the remaining items have exactly the same repeats in far fewer pairs.
"""

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Const, Int32s, kernel


@kernel
def copy_repeated_items(
    offsets: Const[Int32s], ids: Const[Int32s], distinct_ids: Const[Int32s], marks: Int32s, out: IdLists
) -> None:
    """Copy each basket's items that another basket with its distinct id has too. Equal `distinct_ids` are adjacent.

    The first and the last distinct id may continue in another segment, and the first may stand for null, so their
    baskets are copied whole. `marks` starts as -1 for each item.
    """
    basket_count = len(distinct_ids)
    first = size = out.offsets[0] = 0
    while first < basket_count:
        end = first + 1
        while end < basket_count and distinct_ids[at(end)] == distinct_ids[at(first)]:
            end += 1
        is_boundary = int(first == 0 or end == basket_count)
        # A mark has the first basket of the latest distinct id with the item, and in bit 0 whether the item repeats.
        for position in range(offsets[at(first)], offsets[at(end)]):
            item = at(ids[at(position)])
            marks[item] = first << 1 | int(marks[item] >> 1 == first) | is_boundary
        for basket in range(first, end):
            for position in range(offsets[at(basket)], offsets[at(basket + 1)]):
                out.ids[at(size)] = ids[at(position)]
                size += marks[at(ids[at(position)])] & 1
            out.offsets[at(basket + 1)] = size
        first = end
