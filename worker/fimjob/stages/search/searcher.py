"""Drives the search kernel: allocates its memory, and stores the itemsets and the deferred prefixes that it outputs."""

from collections.abc import Callable

import numpy as np

from fimjob.io import arrays
from fimjob.io.narrowing import narrow_integers
from fimjob.kernels.compiler.jit import Int64s, Words
from fimjob.kernels.search.eclat import DEFERRED_FULL, DONE, PAUSED, TRACE_FULL, SearchRoots, search
from fimjob.kernels.search.frontier import Frontier, Prefix
from fimjob.kernels.search.sparse import BASKET_WORDS_SIZE, MAX_BASKETS
from fimjob.kernels.search.state import NO_OFFSET, MergeWorkspace, SearchColumns, SearchCursor, SearchFrame, SearchStack
from fimjob.kernels.search.switching import ESTIMATE_STEPS
from fimjob.kernels.search.trace import Trace, TraceSize
from fimjob.kernels.search.weighted_rows import COUNTED_BITS, MAX_COLUMNS, MAX_PROBES
from fimjob.plan import costs
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.search.dispatch import dispatch_prefixes, mark_overfrequent
from fimjob.stages.search.query import SearchOutcome, SearchQuery
from fimjob.stages.task import TaskContext

_MAX_DEPTH = 512
_MAX_SLOTS = 1 << 18


class Searcher:
    """Searches below the prefixes of one frontier, adding chunks and deferred work to `outcome`."""

    def __init__(self, context: TaskContext, query: SearchQuery, frontier: Frontier, outcome: SearchOutcome) -> None:
        self._context = context
        self._query = query
        self._frontier = frontier
        self._outcome = outcome
        self._row_count = 0
        self._max_path_length = query.database.item_count + 1
        chunk_size = context.budget.chunk_size
        frontier_size = context.budget.frontier_size
        numbers = arrays.empty(chunk_size + self._max_path_length + 2, np.int32)
        self._trace = Trace(numbers, arrays.empty(len(numbers) // 3, np.int64), TraceSize.zeros(), chunk_size)
        pool_size = max(frontier_size, 2 * self._max_path_length)
        prefixes = arrays.empty((frontier_size // 8 + 1) * Prefix.dtype.itemsize, np.uint8).view(Prefix.dtype)
        self._deferred = Frontier(prefixes, arrays.empty(pool_size, np.int32), arrays.empty(pool_size, np.int64))

    def step(self, offsets: Int64s, totals: Int64s) -> None:
        """Expand each prefix by one level, from its columns' counts in `totals`, and defer its children."""
        roots = SearchRoots(self._frontier, offsets, is_counted=True, totals=totals)
        self._search(roots, self._allocate_stack(np.empty(0, np.uint64), 0, 0), lambda: 1)

    def mine(
        self, offsets: Int64s, bits: Words, free_offset: int, max_width: int, get_split_count: Callable[[], int]
    ) -> None:
        """Mine the projections in `bits`. Once `get_split_count` exceeds 1, defer the remaining work as that many
        shards.
        """
        row_count = self._query.merged_row_count
        roots = SearchRoots(
            self._frontier, offsets, is_counted=False, totals=np.empty(0, np.int64), row_count=row_count
        )
        stack = self._allocate_stack(bits, free_offset, max_width)
        self._search(roots, stack, get_split_count)
        if stack.cursor.conversions:
            self._context.strategies.executed.add("weighted_rows")
        if stack.cursor.tables:
            self._context.strategies.executed.add("count_table")

    def _allocate_stack(self, bits: Words, free_offset: int, max_width: int) -> SearchStack:
        max_columns = int(self._frontier.count_columns().max(initial=0))
        size = max(2 * max_columns + 2, min(2 * max_columns * max_columns, self._context.budget.frontier_size))
        columns = SearchColumns(np.empty(size, np.int32), np.empty(size, np.int64), np.empty(size, np.int64))
        frames = np.empty(_MAX_DEPTH, SearchFrame.dtype)
        path = np.empty(self._max_path_length, np.int32)
        positions = np.empty(max(max_width, min(64 * max_width, MAX_BASKETS)) + 2, np.int32)
        merging = MergeWorkspace(
            self._context.strategies.overrides.bitset_word_cost or costs.SEARCH_WORD,
            np.empty(self._max_path_length, np.int32),
            np.empty(MAX_COLUMNS + COUNTED_BITS, np.int32),
            arrays.empty(min(_MAX_SLOTS, self._context.budget.frontier_size, 256 * max_width) + MAX_PROBES, np.int32),
            np.empty(ESTIMATE_STEPS + 1),
        )
        words = np.empty(BASKET_WORDS_SIZE, np.uint64)
        return SearchStack(SearchCursor.zeros(), frames, columns, path, bits, free_offset, positions, words, merging)

    def _search(self, roots: SearchRoots, stack: SearchStack, get_split_count: Callable[[], int]) -> None:
        parameters = self._query.build_parameters(self._context)
        status = PAUSED
        split_count = 1
        while status != DONE and not self._query.limit.is_exceeded(self._row_count):
            status = search(parameters, roots, stack, split_count > 1, self._trace, self._deferred)
            self._context.check()
            if status in (DONE, TRACE_FULL):
                self._store_trace()
            if status in (DONE, DEFERRED_FULL):
                self._store_deferred(stack, split_count)
            split_count = split_count if split_count > 1 else get_split_count()

    def _store_trace(self) -> None:
        numbers, counts, size, _ = self._trace
        if size.entries:
            limits = np.array([self._query.min_length, min(self._max_path_length, size.numbers)])
            stored = narrow_integers(numbers[: size.numbers]), narrow_integers(counts[: size.entries]), limits
            chunk = Chunk(ChunkLayout.SEARCH_RECORDS, self._context.scratch.put(*stored), int(size.rows), int(size.ids))
            self._outcome.chunks.append(chunk)
            self._row_count += chunk.row_count
        self._trace = self._trace._replace(size=TraceSize.zeros())

    def _store_deferred(self, stack: SearchStack, split_count: int) -> None:
        (prefixes, pool, counts) = self._deferred
        cursor = stack.cursor
        pool_size = stack.cursor.deferred_items
        if cursor.deferred_prefixes:
            frontier = Frontier(
                prefixes[: cursor.deferred_prefixes], pool[:pool_size].copy(), counts[:pool_size].copy()
            )
            round_mask = mark_overfrequent(self._context, self._query, frontier)
            dispatch_prefixes(self._context, self._query, frontier, round_mask, self._outcome, split_count)
        cursor.deferred_prefixes = cursor.deferred_items = 0
        stack.frames["pool_offset"] = NO_OFFSET
