"""The thresholds that a counted pair must pass, and the buffer that stores passing pairs as chunks."""

import numpy as np
from msgspec import Struct

from fimjob.io import arrays
from fimjob.kernels.compiler.jit import Floats, Int32s
from fimjob.kernels.pairs.selection import BestMeasures, PairBuffer, PairBufferSize, PairSelection
from fimjob.kernels.pairs.significant import keep_significant
from fimjob.plan.column_blocks import ANY_COUNT, CountRequirement
from fimjob.plan.limit import ResultLimit
from fimjob.plan.ranges import RowRange
from fimjob.spec.mining import Pairs, is_substitute_search
from fimjob.stages.prepare.database import NO_CLASSES, Database, FidTable
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.task import TaskContext


class PairFilter(Struct, frozen=True):
    """The tests that a pair must pass. With `is_scan_only`, only the best value that reaches each test is recorded."""

    min_count: int
    min_confidence: float = 0.0
    min_h_confidence: float = 0.0
    min_lift: float = 0.0
    max_lift: float | None = None
    min_expected: float = 0.0
    log_critical: float | None = None  # the natural logarithm of the highest p-value that passes
    as_fids: bool = False
    is_scan_only: bool = False
    ignores_classes: bool = False  # keep the pairs that `different` or `same` rules out

    @classmethod
    def from_options(cls, mining: Pairs, min_count: int) -> PairFilter:
        """Build the filter from the job's options, without `significance`."""
        ratios = mining.min_confidence or 0, mining.min_h_confidence or 0, mining.min_lift or 0
        return cls(min_count, *ratios, mining.max_lift, mining.min_expected or 0)

    def estimate_min_counts(self, basket_count: int, row_counts: Floats, column_counts: Floats) -> Floats:
        """Estimate the count that a pair of items with these counts needs, or infinity if no count passes."""
        expected = row_counts * column_counts / basket_count
        by_confidence = np.maximum(self.min_confidence * row_counts, self.min_h_confidence * column_counts)
        min_counts = np.ceil(np.maximum(np.maximum(by_confidence, self.min_lift * expected), self.min_count))
        return np.where((min_counts <= np.ceil(row_counts)) & (expected >= self.min_expected), min_counts, np.inf)

    @property
    def tests_only_count(self) -> bool:
        ratios = self.min_confidence, self.min_h_confidence, self.min_lift, self.min_expected
        return not any(ratios) and self.max_lift is None and self.log_critical is None

    @property
    def count_requirement(self) -> CountRequirement:
        """The count that a pair needs relative to its row, for any column."""
        return (
            ANY_COUNT
            if self.is_scan_only
            else CountRequirement(self.min_count, max(self.min_confidence, self.min_h_confidence))
        )

    def compute_first_columns(self, fids: FidTable) -> Int32s:
        """For each row, the columns before this one are so frequent that no count could pass `min_h_confidence`."""
        if not self.min_h_confidence or self.is_scan_only:
            return np.zeros(len(fids.ids), np.int32)
        # The margin includes borderline columns, which the exact test then decides.
        max_counts = fids.item_counts / self.min_h_confidence * (1 + 1e-9)
        return np.searchsorted(-fids.item_counts, -max_counts).astype(np.int32)


class SelectedPairs(Struct, frozen=True):
    """The pairs of the rows `first_row` to `end_row`, and for a scan the fields of `BestMeasures` by name."""

    first_row: int
    end_row: int
    chunks: list[Chunk]
    best: dict[str, float]


class PairCollector:
    """Buffers selected pairs until they fill a chunk. The capacity is two chunks plus one row."""

    def __init__(
        self, context: TaskContext, database: Database, pair_filter: PairFilter, limit: ResultLimit, row_range: RowRange
    ) -> None:
        fids = database.load_fid_table(context)
        class_members = fids.same.argsort(kind="stable").astype(np.int32)
        self.selection = PairSelection(
            pair_filter.min_count,
            float(pair_filter.min_confidence),
            float(pair_filter.min_h_confidence),
            float(pair_filter.min_lift),
            np.inf if pair_filter.max_lift is None else float(pair_filter.max_lift),
            float(pair_filter.min_expected),
            database.basket_count,
            fids.item_counts,
            np.arange(database.item_count, dtype=np.int32) if pair_filter.as_fids else fids.ids,
            pair_filter.is_scan_only,
            BestMeasures.zeros(),
            NO_CLASSES if pair_filter.ignores_classes else fids.classes,
            class_members,
            fids.same[class_members].searchsorted(fids.same).astype(np.int32),
        )
        # A chunk's rows are built all at once, and every four measures take as much memory as another item.
        measure_count = 0 if pair_filter.as_fids else len(context.execution_plan.columns.measures)
        chunk_size = max(1, context.budget.chunk_size // (2 + measure_count // 4))
        run_count = row_range.end_row - row_range.first_row
        pair_count = 2 * chunk_size + row_range.end_column
        run_rows, ends = np.empty((2, run_count), np.int32)
        columns = arrays.empty(pair_count, np.int32)
        counts = arrays.empty(pair_count, np.int64)
        self.buffer = PairBuffer(run_rows, ends, columns, counts, PairBufferSize.zeros(), chunk_size)
        self._selected = SelectedPairs(row_range.first_row, row_range.end_row, [], {})
        self._scratch = context.scratch
        self._limit = limit
        self._row_count = 0
        self._log_critical = pair_filter.log_critical
        self._is_lower_tail = is_substitute_search(pair_filter.max_lift)
        if pair_filter.log_critical is not None:
            self._counts_by_id = np.empty_like(fids.item_counts)
            self._counts_by_id[fids.ids] = fids.item_counts
        self._count_type = np.int64 if database.basket_count >> 31 or pair_filter.as_fids else np.int32

    @property
    def is_over_limit(self) -> bool:
        """Whether the result limit is exceeded, in which case the task should return early."""
        return self._limit.is_exceeded(self._row_count)

    def store_if_full(self) -> None:
        if self.buffer.size.pairs >= self.buffer.chunk_size or self.buffer.size.runs == len(self.buffer.rows):
            self._store()

    def finish(self) -> SelectedPairs:
        self._store()
        if self.selection.is_scan_only:
            self._selected.best.update(
                {name: float(getattr(self.selection.best, name)) for name in BestMeasures.__annotations__}
            )
        return self._selected

    def _store(self) -> None:
        if self._log_critical is not None:
            keep_significant(
                self.buffer, self._counts_by_id, self.selection.basket_count, self._log_critical, self._is_lower_tail
            )
        rows, ends, columns, counts, size, chunk_size = self.buffer
        run_count = int(size.runs)
        pair_count = int(size.pairs)
        max_pairs = chunk_size * 5 // 4
        for first in range(0, pair_count, max_pairs):
            end = min(first + max_pairs, pair_count)
            blob = self._scratch.put(
                rows[:run_count].copy(),
                np.clip(ends[:run_count], first, end) - np.int32(first),
                arrays.copy(columns[first:end]),
                arrays.copy(counts[first:end], self._count_type),
            )
            self._selected.chunks.append(Chunk(ChunkLayout.PAIR_RUNS, blob, end - first, 2 * (end - first)))
            self._row_count += end - first
        size.runs = size.pairs = 0
