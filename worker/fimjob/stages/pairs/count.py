"""The tasks that count pairs, one for each row range. plan/ranges.py computes the ranges and chooses their methods."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.scratch import Blob
from fimjob.kernels.common.scatter import create_queue
from fimjob.kernels.common.slices import Segment, Slices, gather_slices
from fimjob.kernels.common.vectors import TILE_SIZE, VECTOR_ITEMS
from fimjob.kernels.compiler.jit import UInt32s, Words
from fimjob.kernels.pairs import count as kernels
from fimjob.kernels.pairs.count import PADDING, ReusedRow
from fimjob.kernels.pairs.row_lists import NarrowSegment, RowLists, append_segment, count_row_lists
from fimjob.offsets import compute_offsets, split_range
from fimjob.plan.column_blocks import CountRequirement
from fimjob.plan.limit import ResultLimit
from fimjob.plan.ranges import RowRange, get_column_blocks, plan_row_ranges
from fimjob.plan.strategies import PairMethod
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.pairs.column_blocks import StoredColumnBlock, build_column_blocks, count_in_column_blocks
from fimjob.stages.pairs.selection import PairCollector, PairFilter, SelectedPairs
from fimjob.stages.prepare.database import (
    Database,
    allocate_first_item_bits,
    allocate_slices,
    build_slices,
    iter_bit_blocks,
    stream_segments,
)
from fimjob.stages.rows.chunks import sum_row_counts
from fimjob.stages.task import JobContext, Task, TaskContext


class RangeOutcome(Struct, frozen=True):
    """The selected pairs of a range or, for one split of a range, its partial counters."""

    row_range: RowRange
    selected: SelectedPairs | None = None
    counters: Blob | None = None


def plan_ranges(run: JobContext, database: Database, requirement: CountRequirement) -> list[RowRange]:
    """The row ranges for this run's memory and slots."""
    fids = database.load_fid_table(run)
    if not database.segments:
        return []
    arena = run.budget.compute_arena_bytes(database.item_count)
    headroom = run.budget.segment_buffer_bytes
    return plan_row_ranges(
        fids.counts, fids.work, database.shape, arena, run.slots, requirement, headroom, run.strategies
    )


def count_pairs(
    run: JobContext, database: Database, pair_filter: PairFilter, limit: ResultLimit
) -> list[SelectedPairs]:
    """Count all pairs, and return those that pass `pair_filter`, by row range."""
    # The other thresholds rely on a row's item being the rarer one.
    assert not database.shape.split_fid or pair_filter.tests_only_count
    add_rows = limit.create_counter()
    scope = BlobScope(run)

    def count_rows(outcome: RangeOutcome) -> tuple[()]:
        run.strategies.executed.add(outcome.row_range.method)
        scope.add(outcome.counters)
        if outcome.selected:
            run.plan_statistics.row_ranges += 1
            add_rows(sum_row_counts(scope.add(outcome.selected.chunks)))
        return ()

    ranges = plan_ranges(run, database, pair_filter.count_requirement)
    with scope:
        column_blocks = build_column_blocks(run, database, columns) if (columns := get_column_blocks(ranges)) else []
        scope.add([block.parts for block in column_blocks])
        tasks = [
            _COUNT_TASKS[row_range.method](
                database, pair_filter, limit, row_range, split, column_blocks[: len(row_range.column_blocks)]
            )
            for row_range in ranges
            for split in range(row_range.split_count)
        ]
        outcomes = run.map("pairs", tasks, count_rows)
        counters_by_range: dict[RowRange, list[Blob]] = {}
        for outcome in outcomes:
            if outcome.counters:
                counters_by_range.setdefault(outcome.row_range, []).append(outcome.counters)
        if counters_by_range:
            sum_tasks = [SumRange(database, pair_filter, limit, *entry) for entry in counters_by_range.items()]
            outcomes += run.map("pairs", sum_tasks, count_rows)
        selections = [outcome.selected for outcome in outcomes if outcome.selected]
        scope.detach([selected.chunks for selected in selections])
    return selections


class RangeTask(Task[RangeOutcome], frozen=True):
    """A task on one row range."""

    database: Database
    pair_filter: PairFilter
    limit: ResultLimit
    row_range: RowRange

    def select(self, context: TaskContext, counters: NDArray[Any]) -> RangeOutcome:
        """Select the pairs of the range's dense rows that pass the filter."""
        first_row, end_row = self.row_range.first_row, self.row_range.end_row
        collector = PairCollector(context, self.database, self.pair_filter, self.limit, self.row_range)
        row_offsets = compute_offsets(np.arange(first_row, end_row))
        for first, end in split_range(0, end_row - first_row, (row_offsets, collector.buffer.chunk_size)):
            context.check()
            counts = arrays.copy(counters[row_offsets[first] : row_offsets[end] + PADDING], np.int64)
            kernels.select_dense(collector.selection, counts, first_row + first, first_row + end, collector.buffer)
            collector.store_if_full()
            if collector.is_over_limit:
                break
        return RangeOutcome(self.row_range, collector.finish())


class CountRange(RangeTask, frozen=True):
    """Count a range on every segment, or on one `split` of them. A subclass implements each `PairMethod`."""

    split: int
    column_blocks: list[StoredColumnBlock]

    def get_weight(self) -> float:
        return self.row_range.cost / self.row_range.split_count


class CountDense(CountRange, frozen=True):
    """Increment one counter for each pair."""

    def run(self, context: TaskContext) -> RangeOutcome:
        counters = arrays.zeros(self.row_range.size + PADDING, np.uint32)
        self.count_segments(
            context,
            stream_segments(context, self.database.segments[self.split :: self.row_range.split_count]),
            counters,
        )
        if self.row_range.split_count > 1:
            return RangeOutcome(self.row_range, counters=context.scratch.put(counters))
        return self.select(context, counters)

    def count_segments(self, context: TaskContext, segments: Iterator[Segment | Words], counters: UInt32s) -> None:
        first_row = self.row_range.first_row
        first_columns = self.pair_filter.compute_first_columns(self.database.load_fid_table(context))
        for segment in segments:
            slices = build_slices(segment, first_row, self.row_range.end_row)
            kernels.count_dense(slices, first_columns, first_row, counters, create_queue(is_weighted=False))


class CountBitsets(CountDense, frozen=True):
    """Fill the same counters by intersecting the items' bitsets."""

    def count_segments(self, context: TaskContext, segments: Iterator[Segment | Words], counters: UInt32s) -> None:
        fids = np.arange(self.row_range.end_row, dtype=np.int32)
        for segment in segments:
            for block in iter_bit_blocks(context, segment, fids, self.database.item_count, TILE_SIZE):
                kernels.count_by_bitsets(block, self.row_range.first_row, counters)


class CountColumnBlocks(CountRange, frozen=True):
    """Count the rows in each stored column block in turn."""

    def run(self, context: TaskContext) -> RangeOutcome:
        collector = PairCollector(context, self.database, self.pair_filter, self.limit, self.row_range)
        count_in_column_blocks(context, self.database, self.column_blocks, self.row_range, collector)
        return RangeOutcome(self.row_range, collector.finish())


class CountRowWise(CountRange, frozen=True):
    """Copy the baskets of the rows, and count each row in one reused row of counters."""

    def run(self, context: TaskContext) -> RangeOutcome:
        row_range = self.row_range
        slices = self._gather(context)
        first_columns = self.pair_filter.compute_first_columns(self.database.load_fid_table(context))
        collector = PairCollector(context, self.database, self.pair_filter, self.limit, row_range)
        counters = arrays.zeros(row_range.end_column - row_range.first_column + PADDING, np.uint32)
        done = 0
        reused_row = ReusedRow(counters, row_range.first_column, create_queue(is_weighted=False))
        while done < len(slices.ends) and not collector.is_over_limit:
            context.check(0.25 + 0.75 * done / len(slices.ends))
            done = kernels.count_row_wise(
                collector.selection, slices, first_columns, done, reused_row, collector.buffer
            )
            collector.store_if_full()
        return RangeOutcome(row_range, collector.finish())

    def _gather(self, context: TaskContext) -> Slices:
        row_range = self.row_range
        segments = stream_segments(context, self.database.segments, progress_fraction=0.25)
        if (
            self.database.shape.segment_count == 1
            and row_range.first_column == 0
            and row_range.end_column == row_range.end_row
        ):
            return build_slices(next(segments), row_range.first_row, row_range.end_row)
        counts = self.database.load_fid_table(context).counts[row_range.first_row : row_range.end_row]
        slices = allocate_slices(row_range.first_row, counts, arrays.empty(row_range.size + VECTOR_ITEMS, np.int32))
        used = 0
        for segment in segments:
            assert isinstance(segment, Segment)
            used = gather_slices(
                segment, slices, row_range.first_column, row_range.end_column, used, allocate_first_item_bits(segment)
            )
        return slices


class CountRowLists(CountRange, frozen=True):
    """List the columns of each row, and count each list in one reused row of counters."""

    def run(self, context: TaskContext) -> RangeOutcome:
        row_range = self.row_range
        work = self.database.load_fid_table(context).work[row_range.first_row : row_range.end_row]
        starts = compute_offsets(work + VECTOR_ITEMS)
        columns = arrays.allocate_huge_pages(starts[-1], np.uint16)
        lists = RowLists(row_range.first_row, row_range.end_column, starts[:-1], starts[:-1].copy(), columns)
        for segment in stream_segments(context, self.database.segments, progress_fraction=0.6, dtype=np.uint16):
            assert isinstance(segment, Segment)
            append_segment(
                NarrowSegment(segment.offsets, segment.items.view(np.uint16)), lists, allocate_first_item_bits(segment)
            )
        collector = PairCollector(context, self.database, self.pair_filter, self.limit, row_range)
        counters = arrays.zeros(row_range.end_column + PADDING, np.uint32)
        done = 0
        while done < len(work) and not collector.is_over_limit:
            context.check(0.6 + 0.4 * done / len(work))
            done = count_row_lists(collector.selection, lists, done, counters, collector.buffer)
            collector.store_if_full()
        return RangeOutcome(row_range, collector.finish())


_COUNT_TASKS: dict[PairMethod, type[CountRange]] = {
    "bitset_pairs": CountBitsets,
    "dense_pairs": CountDense,
    "row_wise_pairs": CountRowWise,
    "row_list_pairs": CountRowLists,
    "column_block_pairs": CountColumnBlocks,
}


class SumRange(RangeTask, frozen=True):
    """Sum the partial counters of a range, and select its pairs."""

    partial_counters: list[Blob]

    def run(self, context: TaskContext) -> RangeOutcome:
        totals = arrays.zeros(self.row_range.size + PADDING, np.int64)
        for blob in self.partial_counters:
            context.check()
            totals += context.scratch.get(blob)[0]
        return self.select(context, totals)


class SelectIncludedPairs(Task[SelectedPairs], frozen=True):
    """Select the pairs that contain the included items, whose counts the compress stage has already computed."""

    database: Database
    pair_filter: PairFilter
    limit: ResultLimit

    def run(self, context: TaskContext) -> SelectedPairs:
        (item, *second) = self.database.included
        items = self.database.item_count
        counts = np.array([self.database.matched_count]) if second else self.database.load_fid_table(context).counts
        others = np.array(second) if second else np.arange(items)
        full_range = RowRange("dense_pairs", 0, items, 0, items, items, 0)
        collector = PairCollector(context, self.database, self.pair_filter, self.limit, full_range)
        rows, columns = np.maximum(others, item), np.minimum(others, item)
        kernels.select_listed_pairs(collector.selection, rows, columns, counts, collector.buffer)
        return collector.finish()
