"""Partitions the FID triangle into row ranges that fit in memory and have equal costs.

A *segment scan* assigns the rows, in ascending order, to three methods. *Bitset* rows are counted by intersecting
bitsets, *dense* rows by incrementing one counter per pair, and *row-wise* rows one at a time, from a copy of their
baskets. If that copy would not fit, the range is also split by columns, which bounds the copy exactly.

A second strategy replaces the row-wise rows by *row lists*, which store every increment and so suit short baskets. The
third counts all rows after the bitset rows in *column blocks*: see plan/column_blocks.py.

With a `Shape.split_fid`, only a rectangle of the triangle is needed. No range has rows before it, and row-wise ranges
and row lists have no columns after it. The other methods count those columns, and the selection drops them.
"""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.offsets import compute_offsets, split_by_cost, split_range
from fimjob.plan import costs
from fimjob.plan.column_blocks import (
    ANY_COUNT,
    ColumnBlockPlan,
    ColumnBlockRange,
    CountRequirement,
    RowSums,
    choose_column_blocks,
)
from fimjob.plan.costs import Shape
from fimjob.plan.strategies import NO_OVERRIDES, PairMethod, Strategy, StrategyOverrides, StrategySelector

Counts = NDArray[np.int64]

# Counters have 32 bits, and a segment has at most 2²⁰ baskets.
_MAX_SEGMENTS = (1 << 12) - 1
# A larger copy of baskets exceeds the CPU caches.
_CACHED_ITEMS = 1 << 24
_CACHED_COUNTERS = 1 << 20
# Below this multiple of `min_task_cost`, planning and building column blocks takes longer than they save.
_COLUMN_BLOCK_TASK_THRESHOLD = 50
_LAST_METHODS = ("row_wise_pairs", "row_list_pairs", "column_block_pairs")
# A row list has columns of 16 bits.
_MAX_LISTED_ROWS = (1 << 16) - 1


class RowRange(Struct, frozen=True):
    """Rows and columns to count. `size` is its arena usage, in counters or items of 32 bits.

    The range is counted on `split_count` groups of segments, whose counters are summed. `column_blocks` are the blocks
    that begin before `end_row`, if the method uses any.
    """

    method: PairMethod
    first_row: int
    end_row: int
    first_column: int
    end_column: int
    size: int
    cost: float
    split_count: int = 1
    column_blocks: tuple[ColumnBlockRange, ...] = ()


def plan_row_ranges(
    counts: Counts,
    work: Counts,
    shape: Shape,
    arena: int,
    slots: int,
    requirement: CountRequirement = ANY_COUNT,
    headroom: int = 0,
    selector: StrategySelector | None = None,
) -> list[RowRange]:
    """Return ranges for rows with these `counts` and increments (`work`), in descending order of cost.

    Column blocks may use `headroom` bytes in addition to `arena`. Row lists load segments too, and may use two thirds.
    """
    selector = selector or StrategySelector(NO_OVERRIDES, set())
    triangle = _Triangle(counts, work, shape, arena, selector.overrides)
    scan_ranges = triangle.plan_segment_scan(slots)
    list_ranges = triangle.plan_row_lists(slots, arena + 2 * headroom // 3)
    min_cost = min(sum_costs(scan_ranges), _estimate_optional_cost(list_ranges))
    block_ranges = triangle.plan_column_blocks(min_cost, slots, requirement, headroom)
    ranges = selector.run_cheapest(
        Strategy("segment_scan_pairs", lambda: sum_costs(scan_ranges), lambda: scan_ranges),
        Strategy("row_list_pairs", lambda: _estimate_optional_cost(list_ranges), lambda: list_ranges),
        Strategy("column_block_pairs", lambda: _estimate_optional_cost(block_ranges), lambda: block_ranges),
    )
    return sorted(ranges, key=lambda row_range: -row_range.cost / row_range.split_count)


def get_column_blocks(ranges: list[RowRange]) -> tuple[ColumnBlockRange, ...]:
    """Return all column blocks that `ranges` use."""
    return max((row_range.column_blocks for row_range in ranges), key=len, default=())


def sum_costs(ranges: list[RowRange]) -> float:
    return sum(row_range.cost for row_range in ranges)


def _estimate_optional_cost(ranges: list[RowRange]) -> float:
    """Return the cost of a strategy that has no ranges if it is not applicable."""
    return sum_costs(ranges) if ranges else math.inf


class _Triangle:
    """Element r of `counters`, of `occurrences` and of each method's `cost` is the sum over the rows before row r."""

    def __init__(self, counts: Counts, work: Counts, shape: Shape, arena: int, overrides: StrategyOverrides) -> None:
        self.counts = counts
        self.work = work
        self.shape = shape
        self.arena = arena
        self.overrides = overrides
        forced = set(overrides.forced)
        # For the bitset rows, the dense rows and the remaining rows: whether their method is forced.
        self.is_forced = ["bitset_pairs" in forced, "dense_pairs" in forced, not forced.isdisjoint(_LAST_METHODS)]
        self.copy_capacity = min(arena, 1 << 32)  # Positions in the copy have 32 bits.
        self.slice_cost = costs.GATHER if shape.segment_count > 1 else costs.SLICE
        self.first_row = shape.split_fid or 1
        self.end_column = shape.split_fid or len(counts)
        rows = np.arange(len(counts), dtype=np.float64)
        rows[: self.first_row] = 0
        increments = work * costs.INCREMENT
        self.counters = compute_offsets(rows)
        self.occurrences = compute_offsets(counts)
        counts = counts * (rows > 0)
        per_pair = (
            shape.basket_count / 64 * shape.tiled_word_cost + shape.segment_count * costs.TILED_CALL + costs.COUNTER
        )
        cache_lines = np.minimum(work, rows * shape.segment_count / 16)  # Each segment loads the counters anew.
        line_costs = cache_lines * np.where(self.counters[1:] > _CACHED_COUNTERS, costs.CACHE_MISS, costs.COUNTER)
        row_costs = increments + np.minimum(rows * costs.SCAN, work)
        self.list_row_costs = row_costs + counts * costs.ROW_LIST_SLICE + work * costs.ROW_LIST_ITEM
        self.cost = {
            "bitset_pairs": compute_offsets(rows * per_pair + counts),
            "dense_pairs": compute_offsets(increments + counts * costs.SLICE + rows * costs.COUNTER + line_costs),
            "row_wise_pairs": compute_offsets(row_costs + counts * self.slice_cost),
        }
        self.bitset_costs = self.cost["bitset_pairs"] + np.ceil(self.counters * 4 / arena) * shape.pass_cost

    def plan_segment_scan(self, slots: int) -> list[RowRange]:
        """Return the ranges of the three methods that stream the segments of D′."""
        shape = self.shape
        (bitset_end, dense_end) = self.choose_method_boundaries()
        total = self.estimate_total_cost(bitset_end, dense_end, self.cost["row_wise_pairs"])
        # Each row-wise range copies the baskets of its rows, and long baskets belong to all of the ranges.
        copy_cost = (
            min(float(self.work[dense_end:].sum()), shape.occurrence_count) * costs.COPY
            if shape.segment_count > 1
            else 0
        )
        row_wise_target = shape.compute_task_cost(total, shape.pass_cost + copy_cost, slots)
        return [
            *self.plan_counter_ranges(bitset_end, dense_end, shape.compute_task_cost(total, shape.pass_cost, slots)),
            *self.plan_row_wise_ranges(max(self.first_row, dense_end), row_wise_target),
        ]

    def estimate_total_cost(self, bitset_end: int, dense_end: int, last_costs: NDArray[np.float64]) -> float:
        """Return the cost of all rows and one pass. `last_costs` are the prefix sums for the rows from `dense_end`."""
        bitset, dense, _ = self.cost.values()
        first_cost = bitset[bitset_end] + dense[dense_end] - dense[bitset_end]
        return float(first_cost + last_costs[-1] - last_costs[dense_end] + self.shape.pass_cost)

    def plan_counter_ranges(self, bitset_end: int, dense_end: int, target_cost: float) -> Iterator[RowRange]:
        """Yield the ranges of the rows before `dense_end`, which have a counter for each pair."""
        yield from self.plan_dense_ranges("bitset_pairs", self.first_row, bitset_end, target_cost)
        yield from self.plan_dense_ranges("dense_pairs", max(self.first_row, bitset_end), dense_end, target_cost)

    def plan_row_lists(self, slots: int, max_list_bytes: int) -> list[RowRange]:
        """Return the bitset and dense ranges followed by ranges of row lists, or none if lists are not applicable."""
        shape = self.shape
        row_count = len(self.counts)
        is_forced = "row_list_pairs" in self.overrides.forced
        # Within one segment, the row-wise method needs no copy.
        is_candidate = is_forced if any(self.is_forced) else shape.segment_count > 1
        if not is_candidate or shape.is_bitsets or row_count > _MAX_LISTED_ROWS:
            return []
        list_bytes = compute_offsets(2 * (self.work + VECTOR_ITEMS))
        list_costs = compute_offsets(self.list_row_costs)
        bitset_end, dense_end = self.choose_method_boundaries()
        bitset_end = max(self.first_row, bitset_end)
        # Each list must fit, so they start after the last row whose list does not.
        min_end = max(bitset_end, int(np.flatnonzero(np.diff(list_bytes) > max_list_bytes).max(initial=0)) + 1)
        if not is_forced:
            passes = np.ceil((self.counters - self.counters[bitset_end]) * 4 / self.arena)
            list_passes = np.ceil((list_bytes[-1] - list_bytes) / (0.99 * max_list_bytes))  # Ranges end at rows.
            pass_costs = passes * shape.pass_cost + list_passes * shape.narrow_pass_cost
            totals = self.cost["dense_pairs"] - list_costs + pass_costs
            dense_end = min_end + int(np.argmin(totals[min_end:]))
        if (dense_end := max(dense_end, min_end)) >= row_count:
            return []
        total = self.estimate_total_cost(bitset_end, dense_end, list_costs)
        target_cost = shape.compute_task_cost(total, shape.pass_cost, slots)
        ranges = list(self.plan_counter_ranges(bitset_end, dense_end, target_cost))
        for first, end in split_by_cost(dense_end, row_count, list_costs, target_cost, (list_bytes, max_list_bytes)):
            cost = float(list_costs[end] - list_costs[first] + shape.narrow_pass_cost)
            size = int(list_bytes[end] - list_bytes[first]) // 4
            ranges.append(RowRange("row_list_pairs", first, end, 0, min(end, self.end_column), size, cost))
        return ranges

    def plan_column_blocks(
        self, scan_cost: float, slots: int, requirement: CountRequirement, headroom: int
    ) -> list[RowRange]:
        """Return ranges that use column blocks, or none if no block fits or `scan_cost` is already low."""
        bitset_costs = self.bitset_costs
        is_candidate = scan_cost > _COLUMN_BLOCK_TASK_THRESHOLD * self.shape.min_task_cost
        if any(self.is_forced):
            bitset_costs = np.where(
                np.arange(len(bitset_costs)) <= max(1, self.choose_method_boundaries()[0]), 0, np.inf
            )
            is_candidate = "column_block_pairs" in self.overrides.forced
        if not is_candidate or self.shape.is_bitsets or len(self.counts) <= 2:
            return []
        rows = RowSums(self.occurrences, compute_offsets(self.work), bitset_costs)
        block_plan = choose_column_blocks(
            rows, self.shape, self.arena + headroom, requirement, self.overrides.column_block_words
        )
        return self.plan_block_ranges(block_plan, slots) if block_plan else []

    def choose_method_boundaries(self) -> tuple[int, int]:
        """Return the ends of the bitset rows and the dense rows that minimize the cost, including passes over D′."""
        shape = self.shape
        counters = self.counters
        remaining_occurrences = self.occurrences[-1] - self.occurrences
        bitset_cost_deltas = self.cost["bitset_pairs"] - self.cost["dense_pairs"] + (counters > 0) * shape.pass_cost
        forced_count = sum(self.is_forced)
        row_count = len(self.counts)
        bitset_end = (
            row_count * self.is_forced[0] // forced_count if forced_count else int(np.argmin(bitset_cost_deltas))
        )
        bitset_end = row_count if shape.is_bitsets else bitset_end
        if 16 * self.counts.max(initial=0) > self.copy_capacity:
            return bitset_end, len(self.counts)
        if forced_count:
            return bitset_end, max(bitset_end, row_count * sum(self.is_forced[:2]) // forced_count)
        dense_passes = np.ceil((counters - counters[bitset_end]) * 4 / self.arena)
        column_cuts = np.ceil(self.occurrences[-1] * 8 / self.copy_capacity)
        passes = dense_passes + np.ceil(remaining_occurrences * 16 / self.copy_capacity) * column_cuts
        repeated_slice_costs = remaining_occurrences * self.slice_cost * (column_cuts - 1)
        totals = (
            self.cost["dense_pairs"] - self.cost["row_wise_pairs"] + repeated_slice_costs + passes * shape.pass_cost
        )
        return bitset_end, bitset_end + int(np.argmin(totals[bitset_end:]))

    def plan_dense_ranges(self, method: PairMethod, start: int, end: int, target_cost: float) -> Iterator[RowRange]:
        """Split the work by segments while summing their counters is cheap, and beyond that by rows."""
        if start >= end:
            return
        shape = self.shape
        cost = self.cost[method]
        counters = self.counters
        arena = self.arena
        size = counters[end] - counters[start]
        total = cost[end] - cost[start]
        min_splits = -(-shape.segment_count // _MAX_SEGMENTS) if shape.basket_count >> 32 else 1
        # With this many splits, summing them takes a small fraction of the time that counting one does.
        efficient_splits = int(np.sqrt(total / (32 * size * costs.COUNTER))) if size * 16 <= arena else 1
        max_splits = max(min_splits, min(shape.segment_count, efficient_splits))
        for first, last in split_by_cost(
            start, end, cost, target_cost * max_splits, (counters, arena / (16 if max_splits > 1 else 4))
        ):
            total = float(cost[last] - cost[first] + shape.pass_cost)
            split_count = max(min_splits, min(2 * max_splits - 1, shape.segment_count, round(2 * total / target_cost)))
            yield RowRange(method, first, last, 0, last, int(counters[last] - counters[first]), total, split_count)

    def plan_row_wise_ranges(self, start: int, target_cost: float) -> Iterator[RowRange]:
        """Split the rows from `start` on, and also their columns if the copy of their baskets would not fit."""
        cumulative_costs = self.cost["row_wise_pairs"]
        occurrences = self.occurrences
        for first, end in split_by_cost(
            start, len(self.counts), cumulative_costs, target_cost, (occurrences, self.copy_capacity / 16)
        ):
            slice_count = int(occurrences[end] - occurrences[first])
            max_items = int(self.work[first:end].sum())
            capacity = (self.copy_capacity - 8 * slice_count) // 4
            slice_cost = slice_count * self.slice_cost
            columns = [(0, min(end, self.end_column))]
            if max_items > capacity:
                columns = split_range(0, min(end - 1, self.end_column), (occurrences, capacity))
            for first_column, end_column in columns:  # Each range of columns lists the slices again.
                column_occurrences = int(occurrences[end_column] - occurrences[first_column])
                fraction = column_occurrences / max(1, occurrences[columns[-1][1]])
                cache_miss_cost = (
                    max_items * costs.UNCACHED if min(max_items, column_occurrences) > _CACHED_ITEMS else 0
                )
                cost = (
                    (cumulative_costs[end] - cumulative_costs[first] - slice_cost + cache_miss_cost) * fraction
                    + slice_cost
                    + self.shape.pass_cost
                )
                yield RowRange(
                    "row_wise_pairs",
                    first,
                    end,
                    first_column,
                    end_column,
                    min(max_items, column_occurrences),
                    float(cost),
                )

    def plan_block_ranges(self, block_plan: ColumnBlockPlan, slots: int) -> list[RowRange]:
        """Return the bitset ranges, then ranges whose basket lists fit beside a column block.

        The cost of building the blocks is distributed over the latter.
        """
        start = max(self.first_row, block_plan.first_row)
        end = len(self.counts)
        column_blocks = block_plan.column_blocks
        cumulative_costs = block_plan.costs
        load_cost = sum(block.size for block in column_blocks) * self.shape.byte_cost + self.shape.start_cost
        total = self.bitset_costs[start] + cumulative_costs[end] - cumulative_costs[start]
        ranges = list(
            self.plan_dense_ranges(
                "bitset_pairs", self.first_row, start, self.shape.compute_task_cost(total, self.shape.pass_cost, slots)
            )
        )
        target_cost = self.shape.compute_task_cost(total, load_cost, slots)
        occurrences = self.occurrences
        for first, last in split_by_cost(
            start, end, cumulative_costs, target_cost, (occurrences, block_plan.max_row_occurrences)
        ):
            range_blocks = tuple(block for block in column_blocks if block.first < last)
            cost = (
                cumulative_costs[last]
                - cumulative_costs[first]
                + sum(block.size for block in range_blocks) * self.shape.byte_cost
                + self.shape.start_cost
            )
            cost += (
                block_plan.build_cost
                * (occurrences[last] - occurrences[first])
                / max(1, occurrences[end] - occurrences[start])
            )
            size = int(occurrences[last] - occurrences[first]) + max(block.size for block in range_blocks) // 4
            ranges.append(
                RowRange("column_block_pairs", first, last, 0, last, size, float(cost), column_blocks=range_blocks)
            )
        return ranges
