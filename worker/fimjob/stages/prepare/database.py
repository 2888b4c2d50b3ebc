"""D′, the compressed database that all mining streams, and the slice and bitset views of its segments.

A segment lists the FIDs of each basket. For dense data it stores one bitset per FID instead.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from fimjob.io import arrays
from fimjob.io.scratch import Blob
from fimjob.kernels.common.bitsets import MAX_UNPADDED_WORDS, BitBlock, compute_widths, transpose_segment
from fimjob.kernels.common.classes import FidClasses
from fimjob.kernels.common.scatter import create_queue
from fimjob.kernels.common.slices import Segment, Slices, count_rows, list_slices
from fimjob.kernels.common.vectors import VECTOR_WORDS
from fimjob.kernels.compiler.jit import Int32s, Int64s, Words
from fimjob.offsets import compute_offsets
from fimjob.plan.costs import Shape
from fimjob.stages.task import ExecutionContext, TaskContext

_MIN_WIDTH = 96  # Two tiles of this width fit in the L1 cache.
_CACHED_WORDS = 1 << 16  # A block of this size fits in a core's cache.
NO_CLASSES = FidClasses(np.zeros(0, np.int32), np.zeros(0, np.int32))


class FidTable(NamedTuple):
    """Per-FID arrays."""

    ids: Int32s
    item_counts: Int64s  # in descending order, on each side of `Shape.split_fid`
    counts: Int64s  # counts among the baskets that contain the included items
    # Increments needed to count the FID's row of pairs: one per column of that row in each of its baskets.
    work: Int64s
    different: Int32s = NO_CLASSES.different
    same: Int32s = NO_CLASSES.same

    @property
    def classes(self) -> FidClasses:
        return FidClasses(self.different, self.same)


class Database(Struct, frozen=True):
    """The `matched_count` baskets that contain the `included` FIDs, stored without those FIDs and infrequent items."""

    segments: list[Blob]
    stored_fids: Blob
    item_count: int
    basket_count: int
    matched_count: int
    included: list[int]
    shape: Shape

    def load_fid_table(self, context: ExecutionContext) -> FidTable:
        return context.load_shared(self.stored_fids, FidTable)


def stream_segments(
    context: TaskContext, segments: Sequence[Blob], progress_fraction: float = 1.0, dtype: type[np.generic] = np.int32
) -> Iterator[Segment | Words]:
    """Yield each segment with items of `dtype`, reporting task progress from 0 to `progress_fraction`."""
    for index, blob in enumerate(segments):
        context.check(progress_fraction * index / len(segments))
        context.scratch.prefetch(segments[index + 2 : index + 3])
        match context.scratch.get(blob):
            case offsets, items:
                yield Segment(offsets, items if items.dtype == dtype else arrays.copy(items, dtype))
            case (bitsets,):
                yield bitsets


def build_slices(segment: Segment | Words, first_row: int, end_row: int, *, is_full_basket: bool = False) -> Slices:
    """Return the slices of the rows `first_row` to `end_row` in `segment`."""
    assert isinstance(segment, Segment), "slices require a list segment, not bitsets"
    counts = np.zeros(end_row - first_row, np.int64)
    count_rows(segment, first_row, counts)
    slices = allocate_slices(first_row, counts, segment.items)
    list_slices(segment, slices, is_full_basket, allocate_first_item_bits(segment))
    return slices


def allocate_first_item_bits(segment: Segment) -> Words:
    """Allocate a zeroed bitset with one bit per entry of `segment.items`."""
    return np.zeros(len(segment.items) // 64 + 1, np.uint64)


def allocate_slices(first_row: int, counts: Int64s, items: Int32s) -> Slices:
    """Allocate empty slices with capacity for `counts[i]` baskets in row `first_row + i`."""
    starts = compute_offsets(counts)
    return Slices(first_row, starts[:-1], starts[:-1].copy(), arrays.empty(2 * starts[-1], np.int32), items)


def iter_bit_blocks(
    context: TaskContext, segment: Segment | Words, fids: Int32s, item_count: int, tile: int = 1
) -> Iterator[BitBlock]:
    """Yield the bitsets of `fids` in `segment`, one block of baskets at a time. All blocks share one buffer."""
    if not isinstance(segment, Segment):
        yield _select_bitsets(segment, fids, tile)
        return
    basket_count = len(segment.offsets) - 1
    row_count = len(fids) + 1 + tile
    max_width = min(
        max(_MIN_WIDTH, _CACHED_WORDS // row_count // tile), max(1, context.budget.task_bytes // 128 // row_count)
    )
    max_width = max_width & -VECTOR_WORDS or min(max_width, MAX_UNPADDED_WORDS)
    bits = arrays.empty(row_count * min(max_width, compute_widths(basket_count)), np.uint64)
    words = np.zeros(item_count, np.uint64)
    for first in range(0, basket_count, 64 * max_width):
        block = BitBlock(fids, bits, min(max_width, compute_widths(basket_count - first)), tile)
        transpose_segment(segment, first, block, words, create_queue(is_weighted=True))
        context.check()
        yield block


def _select_bitsets(bitsets: Words, fids: Int32s, tile: int) -> BitBlock:
    """Copy the stored bitsets of `fids` into a block. Its padding rows contain arbitrary bits."""
    tiles = np.zeros((-(-(len(fids) + 2) // tile), tile), np.intp)
    tiles.flat[: len(fids)] = fids
    bits = arrays.empty(tiles.size * bitsets.shape[1], np.uint64)
    bitsets.take(tiles, 0, bits.reshape(len(tiles), -1, tile).transpose(0, 2, 1), "clip")
    return BitBlock(fids, bits, bitsets.shape[1], tile)
