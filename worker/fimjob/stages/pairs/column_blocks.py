"""Splits D′ into column blocks that each fit in a task's memory, and counts row ranges in them."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np
from msgspec import Struct

from fimjob.batching import BatchBuffer
from fimjob.io import arrays
from fimjob.io.scratch import Arrays, Blob, count_bytes
from fimjob.kernels.common.slices import Segment
from fimjob.kernels.common.vectors import VECTOR_WORDS
from fimjob.kernels.compiler.jit import Bytes
from fimjob.kernels.pairs import column_blocks as kernels
from fimjob.kernels.pairs.column_blocks import (
    COLUMN_PADDING,
    MAX_CHECK_INTERVAL,
    MIN_FLUSH_SIZE,
    ColumnBlock,
    ColumnBlockWorkspace,
    RowBaskets,
)
from fimjob.kernels.pairs.count import PADDING
from fimjob.offsets import compute_offsets
from fimjob.plan.column_blocks import ColumnBlockRange
from fimjob.plan.ranges import RowRange
from fimjob.stages.pairs.selection import PairCollector
from fimjob.stages.prepare.database import Database, stream_segments
from fimjob.stages.task import JobContext, Task, TaskContext

_SEGMENTS_PER_TASK = 64


class StoredColumnBlock(Struct, frozen=True):
    """A column block in `parts`, in the order of D′. A part has some baskets' bits, or their lengths and columns."""

    columns: ColumnBlockRange
    parts: list[Blob]


def build_column_blocks(
    run: JobContext, database: Database, column_blocks: tuple[ColumnBlockRange, ...]
) -> list[StoredColumnBlock]:
    """Store a second copy of D′, split into `column_blocks`."""
    segments = database.segments
    size = min(_SEGMENTS_PER_TASK, -(-len(segments) // run.slots))
    tasks = [
        BuildColumnBlocks(segments[first : first + size], database.item_count, column_blocks)
        for first in range(0, len(segments), size)
    ]
    outcomes = run.map("pairs", tasks)
    return [
        StoredColumnBlock(block, [part for parts in outcomes for part in parts[index]])
        for index, block in enumerate(column_blocks)
    ]


class BuildColumnBlocks(Task[list[list[Blob]]], frozen=True):
    """Split some segments into column blocks. The outcome has each block's parts."""

    segments: list[Blob]
    item_count: int
    column_blocks: tuple[ColumnBlockRange, ...]

    def run(self, context: TaskContext) -> list[list[Blob]]:
        budget = context.budget
        # The bits of this many baskets take the size of a segment.
        step = max(1, budget.segment_size // (2 * VECTOR_WORDS))
        # All buffers together take half of the arena, and a part that is read back is no larger than a segment.
        max_bytes = min(
            budget.compute_arena_bytes(self.item_count) // 2 // len(self.column_blocks), 2 * budget.segment_size
        )
        buffers = [BatchBuffer(max_bytes, _concatenate_batches) for _ in self.column_blocks]
        parts: list[list[Blob]] = [[] for _ in self.column_blocks]
        for segment in stream_segments(context, self.segments):
            assert isinstance(segment, Segment)
            for first in range(0, len(segment.offsets) - 1, step):
                batches = self._extract_blocks(Segment(segment.offsets[first : first + step + 1], segment.items))
                for block_parts, buffer, batch in zip(parts, buffers, batches, strict=True):
                    block_parts += starmap(context.scratch.put, buffer.add(batch, count_bytes(batch)))
        for block_parts, buffer in zip(parts, buffers, strict=True):
            block_parts += starmap(context.scratch.put, buffer.flush())
        return parts

    def get_weight(self) -> float:
        return float(sum(segment.size for segment in self.segments))

    def _extract_blocks(self, segment: Segment) -> Iterator[Arrays]:
        positions = segment.offsets[:-1].copy()
        columns = arrays.empty(segment.offsets[-1] - segment.offsets[0], np.uint16)
        for block in self.column_blocks:
            if block.word_count:
                bits = np.zeros(len(positions) * block.word_count, np.uint64)
                kernels.extract_column_bits(segment, positions, block.first, block.end, block.word_count, bits)
                yield (bits,)
            else:
                lengths = np.empty(len(positions), np.uint16)
                column_count = kernels.extract_columns(segment, positions, block.first, block.end, lengths, columns)
                yield lengths, columns[:column_count].copy()


def _concatenate_batches(batches: list[Arrays]) -> Arrays:
    return tuple(map(arrays.concatenate, zip(*batches, strict=True)))


def count_in_column_blocks(
    context: TaskContext,
    database: Database,
    column_blocks: list[StoredColumnBlock],
    row_range: RowRange,
    collector: PairCollector,
) -> None:
    """List the baskets of each row in `row_range`, and then count the rows in each column block."""
    basket_count = database.shape.basket_count
    max_width = max(block.end - block.first for block in row_range.column_blocks)
    buffer = arrays.allocate_huge_pages(
        max(block.size for block in row_range.column_blocks) + 2 * COLUMN_PADDING, np.uint8
    )
    counters = np.zeros(max_width + PADDING, np.uint32)
    queue = np.empty(2 * max_width + MIN_FLUSH_SIZE + COLUMN_PADDING, np.uint16)
    workspace = ColumnBlockWorkspace(
        counters, queue, np.empty(MAX_CHECK_INTERVAL, np.int32), np.empty(VECTOR_WORDS, np.int64)
    )
    starts = compute_offsets(database.load_fid_table(context).counts[row_range.first_row : row_range.end_row])
    row_baskets = RowBaskets(
        row_range.first_row, starts[:-1], starts[:-1].copy(), arrays.allocate_huge_pages(starts[-1], np.int32)
    )
    for block in _load_blocks(
        context, [block for block in column_blocks if block.columns.end > row_range.first_row], basket_count, buffer
    ):
        kernels.list_baskets(block, basket_count, row_baskets)
    for block_index, block in enumerate(_load_blocks(context, column_blocks, basket_count, buffer)):
        done = max(0, block.first + 1 - row_range.first_row)
        while done < len(row_baskets.ends):
            context.check((block_index + done / len(row_baskets.ends)) / len(column_blocks))
            done = kernels.count_column_block(
                collector.selection, block, row_baskets, done, workspace, collector.buffer
            )
            collector.store_if_full()
            if collector.is_over_limit:
                return


def _load_blocks(
    context: TaskContext, column_blocks: list[StoredColumnBlock], basket_count: int, buffer: Bytes
) -> Iterator[ColumnBlock]:
    """Load each block into the same `buffer`. There is no prefetch: a container has no page cache to spare for it."""
    bits = buffer[: len(buffer) & -8].view(np.uint64)
    offsets = buffer[: 4 * basket_count + 4].view(np.int32)
    columns = buffer[4 * basket_count + 4 :].view(np.uint16)
    for stored in column_blocks:
        offsets[0] = done = 0
        for part in stored.parts:
            context.check()
            first, *rest = context.scratch.get(part)
            if stored.columns.word_count:
                bits[done : done + len(first)] = first
            else:
                columns[offsets[done] : offsets[done] + len(rest[0])] = rest[0]
                kernels.add_lengths(first, offsets[done:])
            done += len(first)
        yield ColumnBlock(stored.columns.first, stored.columns.end, stored.columns.word_count, bits, offsets, columns)
