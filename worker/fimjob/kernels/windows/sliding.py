"""Slides a window over sorted baskets. Each basket enters and leaves it once, so the work is linear in the output."""

from typing import NamedTuple

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.slices import copy_slice
from fimjob.kernels.compiler.jit import Int32s, KernelRecord, inline, kernel


class CodeLists(NamedTuple):
    """Basket b has the distinct codes `codes[offsets[b]:offsets[b + 1]]`."""

    offsets: Int32s
    codes: Int32s


class WindowBounds(NamedTuple):
    """The window of basket `baskets[i]` is the baskets `starts[i]:ends[i]`. All three arrays are non-decreasing."""

    baskets: Int32s
    starts: Int32s
    ends: Int32s


class WindowMultiset(NamedTuple):
    """The items of the current window. Each array has one element per distinct code, and `counts` starts as zeros.

    `members` starts with the codes whose count is positive, and `positions` has each such code's index in it.
    """

    counts: Int32s
    positions: Int32s
    members: Int32s


class WindowCursor(KernelRecord):
    """The next `index` into the bounds, and the baskets `start:end` of the multiset, which has `size` members."""

    index: int
    start: int
    end: int
    size: int


@inline
def _move_window(baskets: CodeLists, start: int, end: int, window: WindowMultiset, cursor: WindowCursor) -> None:
    counts, positions, members = window
    size = cursor.size
    for offset in range(baskets.offsets[at(max(cursor.end, start))], baskets.offsets[at(end)]):
        code = baskets.codes[at(offset)]
        counts[at(code)] += 1
        if counts[at(code)] == 1:
            positions[at(code)] = size
            members[at(size)] = code
            size += 1
    for offset in range(baskets.offsets[at(cursor.start)], baskets.offsets[at(min(cursor.end, start))]):
        code = baskets.codes[at(offset)]
        counts[at(code)] -= 1
        if counts[at(code)] == 0:
            size -= 1
            members[at(positions[at(code)])] = members[at(size)]
            positions[at(members[at(size)])] = positions[at(code)]
    cursor.start = start
    cursor.end = end
    cursor.size = size


@kernel
def append_window_items(
    baskets: CodeLists,
    bounds: WindowBounds,
    window: WindowMultiset,
    cursor: WindowCursor,
    max_size: int,
    out: CodeLists,
) -> int:
    """Write baskets from `cursor.index` on, each followed by its window's codes plus the number of distinct codes.

    Return the number of baskets, which is limited by `out.offsets` and, unless it is 1, by `max_size` codes.
    `out.codes` has one vector of padding.
    """
    code_count = len(window.counts)
    basket_count = size = out.offsets[0] = 0
    while cursor.index < len(bounds.baskets) and basket_count + 1 < len(out.offsets):
        start, end = bounds.starts[at(cursor.index)], bounds.ends[at(cursor.index)]
        if end == start + 1:  # The codes of one basket are distinct already.
            members = baskets.codes
            first_member, end_member = int(baskets.offsets[at(start)]), int(baskets.offsets[at(end)])
        else:
            _move_window(baskets, start, end, window, cursor)
            members = window.members
            first_member, end_member = 0, cursor.size
        basket = bounds.baskets[at(cursor.index)]
        first, stop = baskets.offsets[at(basket)], baskets.offsets[at(basket + 1)]
        window_start = size + stop - first
        size = window_start + end_member - first_member
        if basket_count and size > max_size:
            break
        copy_slice(baskets.codes, first, stop, out.codes, out.offsets[at(basket_count)])
        for index in range(end_member - first_member):
            out.codes[at(window_start + index)] = members[at(first_member + index)] + code_count
        basket_count += 1
        out.offsets[at(basket_count)] = size
        cursor.index += 1
    return basket_count
