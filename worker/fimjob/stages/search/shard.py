"""Local mining: a shard streams D′ once to project its prefixes, then searches them in memory."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numpy as np

from fimjob.io import arrays
from fimjob.kernels.common.scatter import create_queue
from fimjob.kernels.search.frontier import Frontier
from fimjob.kernels.search.project import Projections, project_block, project_slices
from fimjob.kernels.search.state import NO_OFFSET
from fimjob.offsets import compute_offsets
from fimjob.plan import shards
from fimjob.plan.strategies import Strategy, StrategyName
from fimjob.stages.prepare.database import build_slices, stream_segments
from fimjob.stages.search.bit_blocks import BitBlocks
from fimjob.stages.search.dispatch import measure_prefixes
from fimjob.stages.search.query import PrefixBatch, SearchOutcome, SearchQuery
from fimjob.stages.search.searcher import Searcher
from fimjob.stages.task import Task, TaskContext

# The assumed minimum cost of splitting a search, even if projecting took less time.
_MIN_SPLIT_SECONDS = 0.005
# A search that has lasted as long as its projecting did may be split into this many shards.
_SPLIT_RATE = 2
# The stack's capacity, in copies of the largest projection, if the arena allows it.
_STACK_COPIES = 32
# Its additional capacity for transposed bitsets, weighted rows and a table, in bitsets of the largest width.
_STACK_BITSETS = 1024


class MineShard(Task[SearchOutcome], frozen=True):
    """Mine a batch of prefixes whose projections fit in the arena, beside a stack.

    Each way to build and hold the projections is one of the candidates in `run`.
    """

    query: SearchQuery
    batch: PrefixBatch

    def run(self, context: TaskContext) -> SearchOutcome:
        return context.strategies.run_cheapest(*self._list_bitset_strategies(context, self.batch.load(context)))

    def _list_bitset_strategies(self, context: TaskContext, frontier: Frontier) -> Iterator[Strategy[SearchOutcome]]:
        """The strategies that hold a projection as bitsets. Their costs are for projecting, in nanoseconds."""
        prefixes = measure_prefixes(context, self.query, frontier)
        for mask, cost in shards.list_slice_masks(prefixes, self.query.database.shape):
            name: StrategyName = (
                "slice_projection" if mask.all() else "mixed_projection" if mask.any() else "bitset_block_projection"
            )
            yield Strategy(name, partial(float, cost), partial(self._mine_bitsets, context, frontier, prefixes, mask))

    def _mine_bitsets(
        self, context: TaskContext, frontier: Frontier, prefixes: shards.Prefixes, slice_mask: shards.Mask
    ) -> SearchOutcome:
        start_time = perf_counter()
        outcome = SearchOutcome()
        has_bitsets = prefixes.widths > 0
        row_words = 2 * self.query.merged_row_count
        offsets = compute_offsets(prefixes.sizes) + (row_words + 7 & -8)
        max_width = max(int(prefixes.widths.max()), -(-row_words // 128))
        free_offset = int(offsets[-1])
        min_stack_size = int(prefixes.sizes.max()) + 2 * max_width
        capacity = self.query.compute_arena_bytes(context) // 8 + row_words - free_offset
        bits = arrays.empty(
            free_offset
            + max(min_stack_size, min(capacity, _STACK_COPIES * min_stack_size + _STACK_BITSETS * max_width)),
            np.uint64,
        )
        bits[row_words:free_offset] = 0
        if self.query.merged_rows:
            bits[:row_words] = context.scratch.get(self.query.merged_rows)[0]
        projections = Projections(offsets, np.zeros(len(prefixes.counts), np.int64), bits)
        if has_bitsets.any():
            self._project(context, frontier, slice_mask, has_bitsets & ~slice_mask, projections)

        projection_end_time = perf_counter()
        projection_seconds = max(_MIN_SPLIT_SECONDS, projection_end_time - start_time)

        def get_split_count() -> int:
            """Split only once the search has run longer than projecting did, since its total cost is unknown."""
            split_count = int(_SPLIT_RATE * (perf_counter() - projection_end_time) / projection_seconds)
            split_count = (
                self.query.slots if context.strategies.overrides.smallest_tasks else min(self.query.slots, split_count)
            )
            return split_count if split_count > 1 and context.has_idle_workers() else 1

        Searcher(context, self.query, frontier, outcome).mine(
            np.where(has_bitsets, offsets[:-1], NO_OFFSET), bits, free_offset, max_width, get_split_count
        )
        return outcome

    def _project(
        self,
        context: TaskContext,
        frontier: Frontier,
        slice_mask: shards.Mask,
        block_mask: shards.Mask,
        out: Projections,
    ) -> None:
        slice_prefixes = np.flatnonzero(slice_mask)
        blocks = BitBlocks(context, self.query, frontier, np.flatnonzero(block_mask))
        roots = frontier.pool[frontier.prefixes["pivot"][slice_prefixes]]
        words = np.empty(self.query.database.item_count, np.uint64)
        for segment in stream_segments(context, self.query.database.segments, progress_fraction=0.5):
            if len(slice_prefixes):
                slices = build_slices(
                    segment, int(roots.min()), int(roots.max()) + 1, is_full_basket=self.query.needs_witnesses
                )
                project_slices(frontier, slice_prefixes, slices, words, create_queue(is_weighted=True), out)
            blocks.apply(project_block, segment, out)

    def get_weight(self) -> float:
        return self.batch.cost
