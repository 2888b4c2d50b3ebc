"""Lists of item ids, stored as offsets into one array."""

from typing import NamedTuple

from fimjob.kernels.common.bits import at, prefetch
from fimjob.kernels.common.slices import copy_slice
from fimjob.kernels.compiler.jit import Const, Int32s, kernel

_PREFETCH_DISTANCE = 8


class IdLists(NamedTuple):
    """Lists of ids. List i is `ids[offsets[i]:offsets[i + 1]]`."""

    offsets: Int32s
    ids: Int32s


@kernel
def sum_lengths(offsets: Const[Int32s], rows: Const[Int32s]) -> int:
    """Return how many ids the lists `rows` have together."""
    total = 0
    for index in range(len(rows)):
        total += offsets[at(rows[index] + 1)] - offsets[at(rows[index])]
    return total


@kernel
def copy_lists(lists: IdLists, rows: Const[Int32s], copies: IdLists) -> None:
    """Make list i of `copies` a copy of the list `rows[i]`. `copies.ids` has one vector of padding."""
    size = copies.offsets[0] = 0
    last = len(rows) - 1
    for index in range(len(rows)):
        prefetch(lists.offsets, rows[at(min(index + 2 * _PREFETCH_DISTANCE, last))])
        prefetch(lists.ids, lists.offsets[at(rows[at(min(index + _PREFETCH_DISTANCE, last))])])
        start, end = lists.offsets[at(rows[index])], lists.offsets[at(rows[index] + 1)]
        copy_slice(lists.ids, start, end, copies.ids, size)
        size += end - start
        copies.offsets[index + 1] = size
