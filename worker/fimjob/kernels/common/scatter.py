"""The innermost loop of counting and projecting: incrementing one array element for each item of a slice.

The CPU mispredicts the end of a loop over a short slice, which costs more than the increments. So short slices are
first copied into a queue with vector instructions, and one long loop processes the queue.
"""

from typing import Any, NamedTuple

import numpy as np

from fimjob.kernels.common.bits import at, prefetch
from fimjob.kernels.common.vectors import VECTOR_ITEMS, copy_items, fill_vector
from fimjob.kernels.compiler.jit import Int32s, Words, inline

MAX_QUEUED_ITEMS = 4 * VECTOR_ITEMS  # the maximum length of a queued slice
MAX_QUEUED_SLICES = 64  # the maximum number of slices in a queue

# An array, and the offset in it of the element for item 0.
ScatterTarget = tuple[Any, int]


class ScatterQueue(NamedTuple):
    """Items with a pending increment, which is `increments[i]` if `is_weighted`, and otherwise 1."""

    items: Int32s
    increments: Words
    is_weighted: bool


def create_queue(*, is_weighted: bool) -> ScatterQueue:
    """Allocate a queue for `MAX_QUEUED_SLICES` short slices."""
    return ScatterQueue(
        np.empty(MAX_QUEUED_SLICES * MAX_QUEUED_ITEMS, np.int32),
        np.empty(MAX_QUEUED_SLICES * MAX_QUEUED_ITEMS, np.uint64),
        is_weighted,
    )


@inline
def add_slice(
    items: Int32s,
    bounds: tuple[int, int, int],
    target: ScatterTarget,
    increment: Any,
    queue: ScatterQueue,
    queue_size: int,
) -> int:
    """Add `increment` to each item's element, now or when the queue is flushed. Return the new `queue_size`.

    `bounds` is the slice's start, its end, and an offset to prefetch from while it is processed.
    """
    start, end, prefetch_offset = bounds
    if end - start <= MAX_QUEUED_ITEMS and start + MAX_QUEUED_ITEMS <= items.size:
        _enqueue_half(items, start, increment, queue, queue_size)
        if end - start > MAX_QUEUED_ITEMS // 2:
            _enqueue_half(items, start + MAX_QUEUED_ITEMS // 2, increment, queue, queue_size + MAX_QUEUED_ITEMS // 2)
        return queue_size + end - start
    add_to_elements(items, start, end, prefetch_offset, target, increment)
    return queue_size


@inline
def flush_queue(queue: ScatterQueue, queue_size: int, target: ScatterTarget) -> None:
    """Apply the first `queue_size` pending increments to `target`."""
    values, origin = target
    if queue.is_weighted:
        for position in range(queue_size):
            values[at(origin + queue.items[at(position)])] += queue.increments[at(position)]
    else:
        add_to_elements(queue.items, 0, queue_size, 0, target, np.uint32(1))


@inline
def _enqueue_half(items: Int32s, start: int, increment: Any, queue: ScatterQueue, queue_size: int) -> None:
    for offset in range(0, MAX_QUEUED_ITEMS // 2, VECTOR_ITEMS):
        copy_items(items, queue.items, start + offset, queue_size + offset)
        if queue.is_weighted:
            fill_vector(queue.increments, queue_size + offset, increment)


@inline
def add_to_elements(
    items: Any, start: int, end: int, prefetch_offset: int, target: ScatterTarget, increment: Any
) -> None:
    """Add `increment` to the element of each item from `start` to `end`."""
    values, origin = target
    while start + 8 <= end:
        prefetch(items, prefetch_offset)
        for offset in range(8):
            values[at(origin + items[at(start + offset)])] += increment
        start = start + 8
        prefetch_offset = prefetch_offset + 8
    for position in range(start, end):
        values[at(origin + items[at(position)])] += increment
