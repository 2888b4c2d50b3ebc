"""Mines only the itemsets that can yield strong rules, for a top-k search on dense data.

A rule with a frequent consequent needs a far higher count than the best case does. So each item gets its own minimum
count, for the itemsets whose root it is. A root is the highest FID, so that omits combinations of very frequent items.
"""

import math

import numpy as np
from msgspec.structs import replace

from fimjob.io.scratch import Blob
from fimjob.plan.execution import RuleMiner
from fimjob.plan.limit import ResultLimit
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.job.preparation import prepare_database
from fimjob.stages.prepare.database import Database
from fimjob.stages.prepare.named_items import find_side_ids
from fimjob.stages.read import Baskets
from fimjob.stages.rows.bounds import RowFilters, StrengthBounds
from fimjob.stages.rows.row_sets import MinedItemsets
from fimjob.stages.task import JobContext, Task, TaskContext
lazy from fimjob.stages.null_model.model import compute_leverage_slacks
lazy from fimjob.stages.rules.by_length import search_for_rules
lazy from fimjob.stages.search.query import UNLIMITED, SearchQuery


def find_pruned_itemsets(
    run: JobContext, baskets: Baskets, min_count: int, limit: ResultLimit, filters: RowFilters, ranking: str | None
) -> MinedItemsets:
    """Return itemsets that include those of every rule which reaches `min_count` and passes the `filters`.

    With a `ranking`, that covers only rules which are stronger by it than any below `min_count` could be.
    """
    miner = run.execution_plan.miner
    assert isinstance(miner, RuleMiner)
    itemsets, database = prepare_database(run, baskets, miner, min_count)
    if database is None:
        return itemsets
    consequent_ids = find_side_ids(run, baskets, itemsets.items, miner.options)[1]
    bounds = StrengthBounds(ranking or "count", baskets.count)
    min_strength = bounds.compute_max_strength_below(min_count) if ranking else -math.inf
    slacks = compute_leverage_slacks(run, baskets, itemsets.items) if ranking == "adjusted_leverage" else None
    with BlobScope(run, slacks):
        task = ComputeMinCounts(database, bounds, min_strength, filters, consequent_ids, slacks)
        [min_counts] = run.map("select", [task])
    query = SearchQuery(database, "frequent", min_count, 1, miner.max_length or UNLIMITED, 0, limit, None, run.slots)
    with BlobScope(run, min_counts, database.segments):
        chunks = search_for_rules(run, baskets, miner.options, replace(query, root_min_counts=min_counts))
    return replace(itemsets, chunks=chunks, is_pruned=True)


class ComputeMinCounts(Task[Blob], frozen=True):
    """Compute the count that a rule needs for `min_strength` and the `filters`, for each FID as its root.

    A consequent is one item, and one of `consequent_ids` unless that is None. `slacks` is the result of
    `compute_leverage_slacks`, if the ranking is the adjusted leverage.
    """

    database: Database
    bounds: StrengthBounds
    min_strength: float
    filters: RowFilters
    consequent_ids: list[int] | None
    slacks: Blob | None

    def run(self, context: TaskContext) -> Blob:
        fids = self.database.load_fid_table(context)
        unreachable_count = self.bounds.basket_count + 1
        item_counts, indices = np.unique(fids.item_counts, return_inverse=True)
        ranking_counts = self.bounds.compute_min_counts(self.min_strength, item_counts)
        min_counts = np.maximum(ranking_counts, self.filters.compute_min_counts(item_counts))[indices]
        if self.slacks:
            basket_count = self.bounds.basket_count
            excesses = self.min_strength * basket_count - context.scratch.get(self.slacks)[0][fids.ids]
            required_counts = excesses * basket_count // np.maximum(1, basket_count - fids.item_counts)
            required_counts[required_counts > fids.item_counts] = unreachable_count
            min_counts = np.maximum(min_counts, required_counts.astype(np.int64))
        if self.consequent_ids is not None:
            min_counts[~np.isin(fids.ids, self.consequent_ids)] = unreachable_count
        # The consequent is the root, a lower FID, or an included item.
        included_min_count = min_counts[self.database.included].min(initial=unreachable_count)
        return context.scratch.put(np.minimum(np.minimum.accumulate(min_counts), included_min_count))
