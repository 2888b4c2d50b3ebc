"""Finds equivalent items, which are in exactly the same baskets, by partition refinement with one basket at a time."""

from typing import NamedTuple

from fimjob.kernels.common.bits import at
from fimjob.kernels.compiler.jit import Const, Int32s, kernel


class ItemPartition(NamedTuple):
    """Sets of items that are equivalent in the baskets so far.

    No set is empty, so each array has one element per item.
    """

    set_by_item: Int32s
    sizes: Int32s
    hit_counts: Int32s  # the number of a set's items in the current basket; zeros between baskets
    targets: Int32s  # the set that those items move to


@kernel
def split_sets(
    offsets: Const[Int32s], codes: Const[Int32s], id_by_code: Int32s, set_count: int, partition: ItemPartition
) -> int:
    """Split every set that a basket contains only in part, and return the new `set_count`.

    A code with a negative id is skipped.
    """
    set_by_item, sizes, hit_counts, targets = partition
    for basket in range(offsets.size - 1):
        first, end = offsets[basket], offsets[basket + 1]
        for position in range(first, end):
            item = id_by_code[at(codes[at(position)])]
            if item >= 0:
                hit_counts[at(set_by_item[at(item)])] += 1
        for position in range(first, end):
            item = id_by_code[at(codes[at(position)])]
            if item < 0:
                continue
            old_set = at(set_by_item[at(item)])
            hit_count = hit_counts[old_set]
            hit_counts[old_set] = 0
            if hit_count == sizes[old_set]:
                targets[old_set] = old_set
            elif hit_count > 0:
                targets[old_set] = set_count
                sizes[at(set_count)] = hit_count
                sizes[old_set] -= hit_count
                set_count += 1
            set_by_item[at(item)] = targets[old_set]
    return set_count
