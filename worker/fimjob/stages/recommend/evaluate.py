"""The task that hides items of baskets, and counts how often they are recommended from the remaining ones."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from numpy.typing import NDArray

from fimjob.io.input.raw_block import RawBlock
from fimjob.io.scratch import Blob
from fimjob.offsets import split_lists
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.outcome import Block
from fimjob.stages.recommend.index import Queries, RuleIndex
from fimjob.stages.recommend.matcher import Matcher, load_raw_block, slice_baskets
from fimjob.stages.task import Task, TaskContext
lazy from fimjob.stages.windows import split_block


class HitCounts(Struct):
    """The totals of one method. They are integers, so their sum does not depend on how the cases were divided."""

    covered_count: int = 0  # cases with at least one recommendation
    # The number of cases by the 1-based rank of their first hit.
    hits_by_rank: dict[int, int] = {}

    def add(self, other: HitCounts) -> None:
        self.covered_count += other.covered_count
        self.hits_by_rank = dict(Counter(self.hits_by_rank) + Counter(other.hits_by_rank))


class EvaluationOutcome(Struct):
    case_count: int = 0
    rules: HitCounts = field(default_factory=HitCounts)
    popular: HitCounts = field(default_factory=HitCounts)
    used: list[Blob] = []


class EvaluateBlocks(Task[EvaluationOutcome], frozen=True):
    """`groups` indexes the detail columns that select a basket's rules.

    If the blocks have windows, `window_item_type` is the type of the input's items, and the windows are hidden.
    """

    blocks: list[Block]
    matcher: Matcher
    groups: list[int]
    window_item_type: str | None

    def run(self, context: TaskContext) -> EvaluationOutcome:
        outcome = EvaluationOutcome()
        matcher = self.matcher
        for queries, targets in self._iter_cases(context):
            outcome.case_count += len(queries.basket_indices)
            if matcher.rules.shards:
                outcome.rules.add(_count_hits(*matcher.match(context, queries), targets))
            if matcher.rules.popular_index:
                index = context.load_shared(matcher.rules.popular_index, RuleIndex.from_arrays)
                best_ranks = index.match(queries, matcher.n, matcher.allows_repeats, context.check)
                outcome.popular.add(_count_hits(index, best_ranks, targets))
        outcome.used = [block.blob for block in self.blocks]
        outcome.used += [block.details.blob for block in self.blocks if block.details]
        return outcome

    def get_weight(self) -> float:
        return float(sum(block.occurrence_count for block in self.blocks))

    def _iter_cases(self, context: TaskContext) -> Iterator[tuple[Queries, RawBlock]]:
        """Yield queries with the hidden items of each, in slices whose recommendations fit in memory."""
        max_queries = self.matcher.get_max_queries(context)
        for block_index, block in enumerate(self.blocks):
            details = load_batch(context, block.details) if self.groups and block.details else []
            if self.window_item_type:
                raw_blocks = split_block(context, block, self.window_item_type)
                baskets, windows = (self.matcher.normalize_items(context, raw_block) for raw_block in raw_blocks)
            else:
                baskets, windows = self.matcher.normalize_items(context, load_raw_block(context, block)), None
            for first, end in split_lists(baskets.offsets, max_queries):
                context.check((block_index + first / block.basket_count) / len(self.blocks))
                groups = [details[column_index][first:end] for column_index in self.groups]
                if windows is None:
                    yield from _hide_each_item(slice_baskets(baskets, first, end), groups, max_queries)
                else:
                    yield from _hide_windows(
                        slice_baskets(baskets, first, end), groups, slice_baskets(windows, first, end)
                    )


def _hide_each_item(baskets: RawBlock, groups: list[pa.Array], max_queries: int) -> Iterator[tuple[Queries, RawBlock]]:
    """Yield one case for each item of each basket of two or more items."""
    lengths = np.diff(baskets.offsets)
    basket_indices = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    case_positions = np.flatnonzero(lengths[basket_indices] > 1).astype(np.int32)
    for first in range(0, len(case_positions), max_queries):
        positions = case_positions[first : first + max_queries]
        hidden_items = baskets.items._replace(codes=baskets.items.codes[positions])
        targets = RawBlock(np.arange(len(positions) + 1, dtype=np.int32), hidden_items)
        yield Queries(baskets, groups, basket_indices[positions], positions), targets


def _hide_windows(baskets: RawBlock, groups: list[pa.Array], windows: RawBlock) -> Iterator[tuple[Queries, RawBlock]]:
    """Yield one case for each basket whose window has an item."""
    has_items = np.diff(windows.offsets) > 0
    if len(basket_indices := np.flatnonzero(has_items).astype(np.int32)):
        yield Queries(baskets, groups, basket_indices, np.full_like(basket_indices, -1)), windows.select(has_items)


def _count_hits(index: RuleIndex, best_ranks: NDArray[np.int32], targets: RawBlock) -> HitCounts:
    hit_counts = index.count_hits(best_ranks, targets).tolist()
    hits_by_rank = {rank: count for rank, count in enumerate(hit_counts, 1) if count}
    return HitCounts(int(np.count_nonzero(best_ranks[:, 0] >= 0)), hits_by_rank)
