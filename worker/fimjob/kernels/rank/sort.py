"""Sorts rows. A sort key is one row of a matrix, and keys compare column by column."""

from fimjob.kernels.common.bits import at
from fimjob.kernels.compiler.jit import Int32s, Int64Matrix, inline, kernel


@inline
def _is_key_less(keys: Int64Matrix, row: int, other_keys: Int64Matrix, other_row: int) -> bool:
    column = 0
    while column + 1 < keys.shape[1] and keys[at(row), at(column)] == other_keys[at(other_row), at(column)]:
        column += 1
    return bool(keys[at(row), at(column)] < other_keys[at(other_row), at(column)])


@kernel
def sort_ties(keys: Int64Matrix, order: Int32s, workspace: Int32s) -> None:
    """Finish an `order` of the rows that is sorted by the first column: merge-sort each run that ties in it."""
    start = 0
    while start < len(order):
        stop = start + 1
        while stop < len(order) and keys[at(order[at(stop)]), 0] == keys[at(order[at(start)]), 0]:
            stop += 1
        width = 1
        while width < stop - start:
            for first in range(start, stop - width, 2 * width):
                left = first
                right = first + width
                middle = first + width
                end = min(first + 2 * width, stop)
                for position in range(first, middle):
                    workspace[at(position)] = order[at(position)]
                while left < middle:
                    position = left + right - middle
                    if right < end and _is_key_less(keys, order[at(right)], keys, workspace[at(left)]):
                        order[at(position)] = order[at(right)]
                        right += 1
                    else:
                        order[at(position)] = workspace[at(left)]
                        left += 1
            width *= 2
        start = stop


@kernel
def fill_buckets(keys: Int64Matrix, pivots: Int64Matrix, buckets: Int32s) -> None:
    """Find each key's bucket, which is the number of the sorted pivots that are not above it."""
    for row in range(len(keys)):
        low, high = 0, len(pivots)
        while low < high:
            middle = (low + high) >> 1
            if _is_key_less(keys, row, pivots, middle):
                high = middle
            else:
                low = middle + 1
        buckets[row] = low
