"""Runs the prepare stage for one minimum count: selects the frequent items, and compresses the baskets into D′."""

import numpy as np
from msgspec.structs import replace

from fimjob.io.scratch import Blob
from fimjob.plan.costs import Shape
from fimjob.plan.execution import Miner
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.compress import build_database
from fimjob.stages.prepare.database import Database
from fimjob.stages.prepare.histogram import build_count_histogram
from fimjob.stages.prepare.items import load_item_table, select_frequent_items
from fimjob.stages.prepare.named_items import find_ids, find_included_ids
from fimjob.stages.read import Baskets
from fimjob.stages.read.window_items import is_window_item
from fimjob.stages.rows.row_sets import EmptyReason, MinedItemsets
from fimjob.stages.task import JobContext, Task, TaskContext


def prepare_database(
    run: JobContext, baskets: Baskets, miner: Miner, min_count: int, min_item_count: int = 0
) -> tuple[MinedItemsets, Database | None]:
    """Return a `MinedItemsets` without chunks, and D′, which is None if it is already certain that no row passes.

    An item is frequent if it reaches both `min_count` and `min_item_count`.
    """
    items = select_frequent_items(
        run, baskets, max(min_count, min_item_count, _compute_min_item_count(run, baskets, miner))
    )
    included_ids = find_included_ids(run, baskets, items)
    itemsets = MinedItemsets(
        kind=miner.mined_kind,
        chunks=[],
        items=items,
        basket_count=baskets.count,
        min_count=min_count,
        included_ids=tuple(included_ids),
    )
    if not items.size:
        return replace(itemsets, empty_reason=EmptyReason("no_frequent_item")), None
    if items.has_window_items:
        is_window = is_window_item(load_item_table(run, items).values)
        if is_window.all() or not is_window.any():
            reason = EmptyReason("no_frequent_basket_item" if is_window.all() else "no_frequent_window_item")
            return replace(itemsets, empty_reason=reason), None
    if -1 in included_ids:  # The warning about the missing item is the explanation.
        return itemsets, None
    if len(included_ids) > 1 and (option := load_item_table(run, items).find_violated_option(included_ids)):
        return replace(itemsets, empty_reason=EmptyReason("included_items_conflict", option=option)), None
    allowed_ids = find_ids(run, baskets, items, miner.allowed_items) or None
    database = build_database(run, baskets, items, included_ids, allowed_ids)
    with BlobScope(run, database.segments) as scope:
        if database.matched_count < min_count:
            return replace(
                itemsets, empty_reason=EmptyReason("included_items_infrequent", database.matched_count)
            ), None
        if included_ids and not miner.filters_baskets:
            # Keep all baskets, but only the items that are frequent together with the included ones.
            fids = database.load_fid_table(run)
            scope.free(database.segments)
            database = build_database(
                run, baskets, items, [], [*included_ids, *fids.ids[fids.counts >= min_count].tolist()]
            )
        scope.detach(database.segments)
    if not min_count and not database.segments:
        # Pairs with a count of 0 may pass, but pairs are counted only if D′ has a segment.
        database = replace(database, segments=run.map("compress", [StoreEmptyBasket()]), shape=Shape(1, 0, 1, True, 0))
    return itemsets, database


def _compute_min_item_count(run: JobContext, baskets: Baskets, miner: Miner) -> int:
    """The count below which an item fails `min_expected` even in a pair with the most frequent item."""
    if not miner.min_expected:
        return 1
    max_item_count = max([1, *build_count_histogram(run, baskets).counts])
    return max(1, int(min(miner.min_expected * baskets.count / max_item_count, baskets.count + 1)))


class StoreEmptyBasket(Task[Blob], frozen=True):
    """Store a segment of one basket without items."""

    def run(self, context: TaskContext) -> Blob:
        return context.scratch.put(np.zeros(2, np.int32), np.zeros(0, np.int32))
