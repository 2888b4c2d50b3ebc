"""Merges the equal baskets of a dense D′ into weighted rows, once, so that prefixes need no projection of their own."""

import math

import numpy as np

from fimjob.io import arrays
from fimjob.io.scratch import Blob
from fimjob.kernels.search.weighted_rows import MAX_COLUMNS, MAX_WEIGHT, WORKSPACE_WORDS, merge_segment
from fimjob.plan.strategies import Strategy
from fimjob.stages.prepare.database import Database, stream_segments
from fimjob.stages.search.query import SearchQuery
from fimjob.stages.task import JobContext, Task, TaskContext

# Rows cost more than bitsets unless they are this many times fewer than the baskets.
_MIN_BASKETS_PER_ROW = 6
# The nanoseconds per basket of an attempt that fails, and the expected savings per occurrence.
_ATTEMPT_COST = 2.0
_SAVINGS = 0.5


def merge_baskets(run: JobContext, query: SearchQuery) -> Blob | None:
    """Return the weighted rows of D′ over its `MAX_COLUMNS` most frequent items, if they are few."""
    database = query.database
    shape = database.shape
    has_shards = query.needs_witnesses or query.max_length > len(database.included) + 2
    # Maximal itemsets need their witnesses' bitsets.
    is_applicable = has_shards and shape.is_bitsets and query.kind != "maximal" and shape.basket_count <= MAX_WEIGHT
    cost = 2 * shape.start_cost + shape.basket_count * _ATTEMPT_COST if is_applicable else math.inf
    return run.strategies.run_cheapest(
        Strategy[Blob | None]("unmerged_baskets", lambda: shape.occurrence_count * _SAVINGS, lambda: None),
        Strategy("merged_baskets", lambda: cost, lambda: run.map("prefixes", [MergeBaskets(database)])[0]),
    )


class MergeBaskets(Task[Blob | None], frozen=True):
    """Store the weighted rows of D′. Stop with None once they are too many, or would take a quarter of the arena."""

    database: Database

    def run(self, context: TaskContext) -> Blob | None:
        arena = context.budget.compute_arena_bytes(self.database.item_count)
        max_rows = min(self.database.shape.basket_count // _MIN_BASKETS_PER_ROW, arena // 64)
        rows = arrays.empty(2 * max_rows + WORKSPACE_WORDS, np.uint64)
        slots = arrays.zeros(4 * max_rows + MAX_COLUMNS, np.int32)
        row_count = 0
        for segment in stream_segments(context, self.database.segments):
            assert isinstance(segment, np.ndarray)
            width = segment.shape[1]
            offsets = np.arange(min(MAX_COLUMNS, len(segment))) * width
            row_count = merge_segment(segment.reshape(-1), offsets, width, rows, row_count, slots)
            if not 0 < row_count <= max_rows:
                return None
        return context.scratch.put(arrays.copy(rows[: 2 * row_count])) if row_count else None
