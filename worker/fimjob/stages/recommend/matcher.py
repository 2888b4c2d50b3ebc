"""Matches baskets against all shards of an index, inside a task."""

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.io.arrow import take
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import EncodedItems
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.outcome import Block
from fimjob.stages.recommend.index import Queries, RuleIndex
from fimjob.stages.recommend.ranking import normalize_basket_items
from fimjob.stages.recommend.shards import IndexedRules, get_indexing_capacity
from fimjob.stages.task import TaskContext


class Matcher(Struct, frozen=True):
    """Selects up to `n` rules for each query."""

    rules: IndexedRules
    n: int
    allows_repeats: bool

    def get_max_queries(self, context: TaskContext) -> int:
        """Return how many queries one call of `match` may have, so that their recommendations fit in memory."""
        max_recommendations = context.budget.chunk_size
        if len(self.rules.shards) > 1:
            max_recommendations = min(max_recommendations, self._get_max_candidates(context) // 2)
        return max(1, max_recommendations // self.n)

    def normalize_items(self, context: TaskContext, baskets: RawBlock) -> RawBlock:
        """Return `baskets` with their text in the form that the rules have."""
        if isinstance(baskets.items.values, range):
            return baskets
        assert self.rules.unnormalized_items
        [unnormalized_items] = load_batch(context, self.rules.unnormalized_items)
        values = normalize_basket_items(baskets.items.values, unnormalized_items)
        return baskets._replace(items=baskets.items._replace(values=values))

    def match(self, context: TaskContext, queries: Queries) -> tuple[RuleIndex, NDArray[np.int32]]:
        """Return an index, and each query's best ranks in it. There must be at least one shard.

        A query's best rules overall are among its best in each shard, so those candidates are indexed and matched
        again.
        """

        def find_best_ranks(index: RuleIndex) -> NDArray[np.int32]:
            return index.match(queries, self.n, self.allows_repeats, context.check)

        def select_candidates(index: RuleIndex) -> pa.RecordBatch:
            ranks = find_best_ranks(index)
            return take(index.rules, np.unique(ranks[(ranks >= 0) & (ranks < index.first_fallback_rank)]))

        if len(self.rules.shards) == 1:
            index = context.load_shared(self.rules.shards[0], RuleIndex.from_arrays)
            return index, find_best_ranks(index)
        candidates: list[pa.RecordBatch] = []
        for shard in self.rules.shards:
            index = RuleIndex.from_arrays(*context.scratch.get(shard))
            shard_candidates = select_candidates(index)
            fallback_rules = take(index.rules, np.arange(index.first_fallback_rank, len(index.rules)))
            del index
            if candidates and sum(map(len, candidates)) + len(shard_candidates) > self._get_max_candidates(context):
                candidates = [select_candidates(RuleIndex.from_rules(pa.concat_batches(candidates)))]
            candidates.append(shard_candidates)
        index = RuleIndex.from_rules(pa.concat_batches(candidates), fallback_rules)
        return index, find_best_ranks(index)

    def _get_max_candidates(self, context: TaskContext) -> int:
        """Return the maximum number of candidate rules that may be indexed again."""
        return max(2 * self.n, get_indexing_capacity(context.budget) // self.rules.bytes_per_rule)


def load_raw_block(context: TaskContext, block: Block) -> RawBlock:
    """Load the baskets of `block`. The codes may have any integer type."""
    offsets, codes = context.scratch.get(block.blob)
    values = load_batch(context, block.item_counts)[0] if block.item_counts else range(block.span)
    return RawBlock(offsets, EncodedItems(codes, values, ""))


def slice_baskets(baskets: RawBlock, first: int, end: int) -> RawBlock:
    """Return the baskets from index `first` to `end`, with an array of only their own values."""
    offsets = baskets.offsets[first : end + 1]
    items = baskets.items._replace(codes=baskets.items.codes[offsets[0] : offsets[-1]].astype(np.int32))
    return RawBlock(offsets - offsets[0], items.compact())
