"""Chooses the column blocks in which the rows after the bitset rows are counted.

A task holds one column block of all baskets, and the basket lists of its rows. Larger blocks mean fewer visits to each
basket, but shorter row ranges, each of which loads all blocks. The most frequent columns are cheapest as bits, and the
others as lists. Several divisions of the memory and the columns are evaluated on a coarse grid of rows.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.offsets import compute_offsets, split_range
from fimjob.plan import costs
from fimjob.plan.costs import Shape

Numbers = NDArray[np.int64]
Sums = NDArray[np.float64]

_MAX_WIDTH = (1 << 16) - 1  # Columns and lengths have 16 bits.
_MAX_WORDS = 8  # A basket's bits in one block fill a cache line.
_MAX_BYTES = 1 << 32  # Positions in a block have 31 bits.
_GRID_POINTS = 100
# Ratio of a row's actual counting time to that if no column were in any of its baskets.
_ABORT_DELAY_FACTOR = 1.3
_ARENA_FRACTIONS = (0.3, 0.45, 0.6)
_BIT_WORDS = (0, 1, 2, 4, 8, 16, 24, 32, 48, 64, 128)
# One passing column prevents the early abort of its whole block, so more blocks than memory requires may be faster.
_MIN_LIST_BLOCKS = (1, 8)


class CountRequirement(NamedTuple):
    """A pair must reach `min_count`, and `min_fraction` of its row's baskets."""

    min_count: int
    min_fraction: float


ANY_COUNT = CountRequirement(0, 0.0)


class ColumnBlockRange(Struct, frozen=True, array_like=True):
    """The FIDs of a column block of at most `size` bytes: `word_count` words per basket, or lists if that is 0."""

    first: int
    end: int
    word_count: int
    size: int


class RowSums(NamedTuple):
    """Element r of each array is the sum over the rows before row r."""

    occurrences: Numbers
    work: Numbers
    bitset_cost: Sums


class ColumnBlockPlan(NamedTuple):
    """Rows from `first_row` on are counted in `column_blocks`, at most `max_row_occurrences` at a time."""

    column_blocks: tuple[ColumnBlockRange, ...]
    first_row: int
    max_row_occurrences: int
    costs: Sums  # Cumulative by row, excluding the loading of blocks.
    build_cost: float


class _Layout(NamedTuple):
    """FIDs before `bits_end` are stored as bits, `word_count` words per block. The other blocks store lists."""

    word_count: int
    bits_end: int
    max_block_occurrences: int
    max_row_occurrences: int


def choose_column_blocks(
    row_sums: RowSums, shape: Shape, arena: int, requirement: CountRequirement, bit_words: int | None
) -> ColumnBlockPlan | None:
    """Return the cheapest plan, or None if no block fits in `arena` bytes. `bit_words` forces the words of bits."""
    grid = _Grid(row_sums, shape, requirement)
    item_count = len(row_sums.occurrences) - 1
    word_counts = _BIT_WORDS if bit_words is None else [bit_words]
    layouts = {
        grid.create_layout(arena, *choice) for choice in product(_ARENA_FRACTIONS, word_counts, _MIN_LIST_BLOCKS)
    }
    candidates = [(*grid.choose_bitset_end(layout), layout) for layout in layouts if layout]
    if not candidates:
        return None
    _, first_row, layout = min(candidates)
    width = max(1, 64 * layout.word_count)
    occurrences = row_sums.occurrences
    column_blocks = [
        ColumnBlockRange(first, end, word_count := (end - first + 63) // 64, 8 * word_count * shape.basket_count)
        for first, end in split_range(0, layout.bits_end, (range(item_count + 1), width))
    ]
    column_blocks += [
        ColumnBlockRange(first, end, 0, 4 * shape.basket_count + 4 + 2 * int(occurrences[end] - occurrences[first]))
        for first, end in split_range(
            layout.bits_end,
            item_count,
            (occurrences, layout.max_block_occurrences),
            (range(item_count + 1), _MAX_WIDTH),
        )
    ]
    cumulative_costs = np.interp(
        np.arange(item_count + 1), grid.edges, compute_offsets(grid.estimate_counting_costs(layout))
    )
    return ColumnBlockPlan(
        tuple(column_blocks), first_row, layout.max_row_occurrences, cumulative_costs, grid.estimate_build_cost(layout)
    )


def compute_grid_edges(item_count: int) -> Numbers:
    """Return FIDs from 1 to `item_count` that delimit intervals of items with similar counts."""
    return np.unique(np.geomspace(1, item_count, _GRID_POINTS).round().astype(np.int64))


class _Grid:
    """A cost model that treats all rows between two consecutive `edges` as identical."""

    def __init__(self, row_sums: RowSums, shape: Shape, requirement: CountRequirement) -> None:
        self.row_sums = row_sums
        self.shape = shape
        item_count = len(row_sums.occurrences) - 1
        counts = np.diff(row_sums.occurrences, append=row_sums.occurrences[-1])
        self.max_counts = np.maximum.accumulate(counts[::-1])[::-1]  # suffix maxima of the counts
        self.edges = compute_grid_edges(item_count)
        self.sizes = np.diff(self.edges)
        self.middles = (self.edges[:-1] + self.edges[1:]) // 2
        self.basket_counts = np.diff(row_sums.occurrences[self.edges])
        self.work = np.diff(row_sums.work[self.edges])
        mean_counts = np.maximum(1, self.basket_counts / self.sizes)
        # The fraction of a row's baskets after which it is aborted in a block of rare columns.
        self.abort_fractions = np.clip(
            _ABORT_DELAY_FACTOR
            * (1 - (np.maximum(requirement.min_count, requirement.min_fraction * mean_counts) - 2) / mean_counts),
            0.01,
            1,
        )
        # A row's baskets are longer than average, so more of them contain any one column.
        length_factor = (
            (2 * row_sums.work[-1] / shape.occurrence_count + 1) * shape.basket_count / shape.occurrence_count
        )
        first_columns = np.arange(0, min(item_count, 64 * _BIT_WORDS[-1]), 64)
        absence_probabilities = (1 - np.minimum(0.99, counts[first_columns] / shape.basket_count)) ** max(
            1, length_factor
        )
        # For each word of columns and each row: the fraction of the row's baskets that is visited.
        self.visit_fractions = np.minimum(
            1, self.abort_fractions / np.maximum(absence_probabilities, 0.01)[:, None]
        ) * (first_columns[:, None] < self.middles)

    def create_layout(self, arena: int, arena_fraction: float, bit_words: int, min_block_count: int) -> _Layout | None:
        """Return the layout whose blocks take at most `arena_fraction`, or None if one column or row does not fit."""
        occurrences = self.row_sums.occurrences
        basket_count = self.shape.basket_count
        capacity = int(min(arena_fraction * arena, _MAX_BYTES))
        word_count = min(_MAX_WORDS, bit_words, capacity // (8 * basket_count))
        bits_end = min(64 * bit_words, len(self.max_counts) - 1)
        max_count = int(self.max_counts[bits_end])
        remaining_occurrences = int(occurrences[-1] - occurrences[bits_end])
        offset_bytes = 4 * basket_count + 4
        max_block_occurrences = min(
            (capacity - offset_bytes) // 2, max(1, max_count, -(-remaining_occurrences // min_block_count))
        )
        max_row_occurrences = (
            arena - max(8 * word_count * basket_count, offset_bytes + 2 * max_block_occurrences)
        ) // 4
        fits = (
            bool(word_count) == bool(bit_words)
            and max(1, max_count) <= max_block_occurrences
            and self.max_counts[0] <= max_row_occurrences
        )
        return _Layout(word_count, bits_end, max_block_occurrences, max_row_occurrences) if fits else None

    def estimate_counting_costs(self, layout: _Layout) -> Sums:
        """Estimate the cost of each grid interval, excluding the loading of blocks."""
        word_visits = self.visit_fractions[: -(-layout.bits_end // 64)]
        visits = word_visits[:: max(1, layout.word_count)]
        preceding_occurrences = self.row_sums.occurrences[self.middles]
        bit_costs = visits.sum(0) * costs.BIT_VISIT + word_visits.sum(0) * costs.BIT_WORD
        list_occurrences, block_counts = self._count_list_blocks(layout, self.middles)
        # Assume that one of a row's blocks contains a passing column.
        visit_fractions = self.abort_fractions + (1 - self.abort_fractions) / (block_counts + 1)
        increments = visit_fractions * self.work * list_occurrences / np.maximum(1, preceding_occurrences)
        clear_costs = np.minimum(self.sizes * self.middles * costs.SCAN, increments)
        per_basket = bit_costs + visit_fractions * block_counts * costs.VISIT + costs.LIST_APPEND
        start_costs = self.sizes * ((visits > 0).sum(0) + block_counts) * costs.BLOCK_ROW
        return np.asarray(self.basket_counts * per_basket + increments * costs.INCREMENT + clear_costs + start_costs)

    def _count_list_blocks(self, layout: _Layout, rows: Numbers) -> tuple[Numbers, Numbers]:
        """Return, for each of `rows`, the preceding occurrences in list blocks, and about how many blocks they fill."""
        list_occurrences = np.maximum(0, self.row_sums.occurrences[rows] - self.row_sums.occurrences[layout.bits_end])
        return list_occurrences, -(-list_occurrences // layout.max_block_occurrences) + rows // _MAX_WIDTH

    def _estimate_block_bytes(self, layout: _Layout, rows: Numbers) -> Sums:
        """Estimate, for each of `rows`, the total size of the blocks in which it is counted."""
        list_occurrences, block_counts = self._count_list_blocks(layout, rows)
        return np.asarray(
            self.shape.basket_count * (np.minimum(rows, layout.bits_end) / 8 + 4 * block_counts) + 2 * list_occurrences
        )

    def estimate_build_cost(self, layout: _Layout) -> float:
        stored_bytes = float(self._estimate_block_bytes(layout, self.edges[-1:])[0])
        return (
            self.shape.pass_cost
            + self.shape.occurrence_count * costs.BLOCK_BUILD
            + 4 * stored_bytes * self.shape.byte_cost
        )

    def choose_bitset_end(self, layout: _Layout) -> tuple[float, int]:
        """Return the minimum cost of all rows with `layout`, and the end of the bitset rows that achieves it."""
        load_costs = (
            self.basket_counts
            / layout.max_row_occurrences
            * self._estimate_block_bytes(layout, self.middles)
            * self.shape.byte_cost
        )
        cumulative_costs = compute_offsets(self.estimate_counting_costs(layout) + load_costs)
        totals = (self.row_sums.bitset_cost[self.edges] + cumulative_costs[-1] - cumulative_costs)[:-1]
        best_index = int(np.argmin(totals))
        return float(totals[best_index]) + self.estimate_build_cost(layout), int(self.edges[best_index])
