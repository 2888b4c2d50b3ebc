"""Mines only the itemsets that contain an item of the option `consequent`.

Each of those items gets a separate search, as if it were included, and the later searches exclude it. An antecedent
that contains none of them is not found that way, and `included.py` counts it.
"""

from msgspec.structs import replace

from fimjob.plan.limit import ResultLimit
from fimjob.plan.strategies import Strategy
from fimjob.spec.mining import Rules
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.compress import build_database
from fimjob.stages.prepare.items import select_frequent_items
from fimjob.stages.prepare.named_items import find_side_ids
from fimjob.stages.read import Baskets
from fimjob.stages.rows.row_sets import EmptyReason, MinedItemsets
from fimjob.stages.rules.by_length import search_for_rules
from fimjob.stages.search.query import UNLIMITED, SearchQuery
from fimjob.stages.task import JobContext

# Each search reads all the baskets again. With more consequents than this, one search for every itemset is quicker.
_MAX_SEARCHES = 24


def search_by_consequent(
    run: JobContext, baskets: Baskets, options: Rules, min_count: int, limit: ResultLimit
) -> MinedItemsets | None:
    """Return the frequent itemsets that contain an item of `consequent`, or None if one full search is cheaper."""
    items = select_frequent_items(run, baskets, min_count)
    antecedent_ids, consequent_ids = find_side_ids(run, baskets, items, options)
    consequents = sorted(set(consequent_ids or ()) - {-1})
    if not items.size or not run.strategies.run_cheapest(
        Strategy("search_per_consequent", lambda: len(consequents), lambda: True),
        Strategy("single_search", lambda: _MAX_SEARCHES, lambda: False),
    ):
        return None
    itemsets = MinedItemsets(
        kind="itemsets",
        chunks=[],
        items=items,
        basket_count=baskets.count,
        min_count=min_count,
        consequent_ids=tuple(consequents),
    )
    with BlobScope(run) as scope:
        for index, item in enumerate(consequents):
            allowed_ids = [*antecedent_ids, *consequents] if antecedent_ids else None
            database = build_database(run, baskets, items, [item], allowed_ids, excluded=consequents[:index])
            query = SearchQuery(
                database, "frequent", min_count, 1, options.max_length or UNLIMITED, 0, limit, None, run.slots
            )
            with BlobScope(run, database.segments):
                itemsets = replace(
                    itemsets, chunks=itemsets.chunks + scope.add(search_for_rules(run, baskets, options, query))
                )
            limit.check_rows(itemsets.row_count)
        scope.detach(itemsets.chunks)
    is_empty = itemsets.row_count == len(consequents)
    return replace(itemsets, empty_reason=EmptyReason("no_consequent_itemset") if is_empty else None)
