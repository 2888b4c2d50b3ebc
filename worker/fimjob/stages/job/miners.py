"""Runs the pairs stage or the search stage on D′, and then frees it.

`run_pairs` and `run_search` take the two values that `prepare_database` returns, and add the chunks to the first.
"""

from msgspec.structs import replace

from fimjob.plan.execution import InputLifetime, ItemsetMiner, PairMiner, RuleMiner
from fimjob.plan.limit import ResultLimit
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.pairs.count import SelectIncludedPairs, count_pairs
from fimjob.stages.pairs.selection import PairFilter, SelectedPairs
from fimjob.stages.prepare.database import Database
from fimjob.stages.prepare.search_space import derive_log_critical_values
from fimjob.stages.read import Baskets, release_input
from fimjob.stages.rows.row_sets import EmptyReason, MinedItemsets
from fimjob.stages.task import JobContext
lazy from fimjob.stages.rows.select import select_rows
lazy from fimjob.stages.rules.by_length import search_for_rules
lazy from fimjob.stages.search.driver import search_itemsets
lazy from fimjob.stages.search.equivalent_items import merge_equivalent_items, search_representatives
lazy from fimjob.stages.search.query import UNLIMITED, SearchQuery
lazy from fimjob.stages.subsets.generators import keep_generators

# Some candidates are not generators, so their limit is this multiple of `max_results`, and at least this many rows.
_CANDIDATE_LIMIT_FACTOR = 4
_MIN_CANDIDATE_LIMIT = 1_000_000


def run_pairs(
    run: JobContext, baskets: Baskets, miner: PairMiner, pairs: MinedItemsets, database: Database, limit: ResultLimit
) -> MinedItemsets:
    """Count the pairs in `database`, and keep those that pass the job's thresholds."""
    release_input(run, baskets, InputLifetime.PREPARE)
    with BlobScope(run, database.segments) as scope:
        outcomes = select_pairs(run, database, create_pair_filter(run, baskets, miner, pairs.min_count), limit)
        chunks = scope.add([chunk for outcome in outcomes for chunk in outcome.chunks])
        pairs = replace(
            pairs, chunks=chunks, empty_reason=None if chunks else EmptyReason("no_pair", database=database)
        )
        limit.check_rows(pairs.row_count)
        scope.detach(pairs.blobs)
    return pairs


def create_pair_filter(run: JobContext, baskets: Baskets, miner: PairMiner, min_count: int) -> PairFilter:
    """Create the tests that a pair must pass, `significance` included."""
    log_critical_values = derive_log_critical_values(run, baskets, miner.options) if miner.applies_fisher_test else []
    pair_filter = PairFilter.from_options(miner.options, min_count)
    return replace(pair_filter, log_critical=log_critical_values[2]) if log_critical_values else pair_filter


def select_pairs(
    run: JobContext, database: Database, pair_filter: PairFilter, limit: ResultLimit
) -> list[SelectedPairs]:
    """Apply `pair_filter` to all pairs. Those with an included item were already counted during compression."""
    if database.included:
        return run.map("pairs", [SelectIncludedPairs(database, pair_filter, limit)])
    return count_pairs(run, database, pair_filter, limit)


def run_search(
    run: JobContext,
    baskets: Baskets,
    miner: ItemsetMiner,
    itemsets: MinedItemsets,
    database: Database,
    limit: ResultLimit,
) -> MinedItemsets:
    """Search `database` for the itemsets that `miner` describes."""
    equivalent_items = None
    if miner.needs_witnesses:
        database, equivalent_items = merge_equivalent_items(run, baskets, miner, itemsets, database)
    if not (equivalent_items and equivalent_items.enumeration_blocks):  # Row enumeration reads the input blocks.
        release_input(run, baskets, InputLifetime.PREPARE)
    query = SearchQuery(
        database=database,
        kind=miner.itemset_kind,
        min_count=itemsets.min_count,
        min_length=miner.min_length,
        max_length=miner.max_length or UNLIMITED,
        min_h_confidence=miner.min_h_confidence,
        limit=limit,
        beta=None,
        slots=run.slots,
    )
    with BlobScope(run, database.segments) as scope:
        if miner.itemset_kind == "generators":
            itemsets = _search_generators(run, itemsets, query)
        elif equivalent_items:
            itemsets = replace(itemsets, chunks=search_representatives(run, query, equivalent_items))
        elif isinstance(miner, RuleMiner):
            itemsets = replace(itemsets, chunks=search_for_rules(run, baskets, miner.options, query))
        else:
            itemsets = replace(itemsets, chunks=search_itemsets(run, query))
        scope.add(itemsets.chunks)
        limit.check_rows(itemsets.row_count)
        has_all_pairs = not database.included and not equivalent_items
        itemsets = replace(
            itemsets, empty_reason=_get_empty_reason(miner, itemsets, database if has_all_pairs else None)
        )
        scope.detach(itemsets.blobs)
    return itemsets


def _search_generators(run: JobContext, itemsets: MinedItemsets, query: SearchQuery) -> MinedItemsets:
    """Search for candidates of every length, compare each with its subsets, and apply `include` and `min_length`."""
    min_rows = min(_MIN_CANDIDATE_LIMIT, run.strategies.overrides.max_surplus_rows)
    limit = query.limit.for_candidates(min_rows, _CANDIDATE_LIMIT_FACTOR)
    candidate_query = replace(query, min_length=1, limit=replace(limit, description="candidate generators"))
    generators = keep_generators(run, replace(itemsets, chunks=search_itemsets(run, candidate_query)))
    if itemsets.included_ids or query.min_length > 1:
        return select_rows(run, generators, min_length=query.min_length, included=list(itemsets.included_ids))
    return generators


def _get_empty_reason(miner: ItemsetMiner, itemsets: MinedItemsets, database: Database | None) -> EmptyReason | None:
    """Return the reason if `itemsets` cannot yield a result row. `database` is None if it omits some pairs."""
    derives_rules = isinstance(miner, RuleMiner)
    if derives_rules and len(itemsets.included_ids) == itemsets.row_count == 1:
        return EmptyReason("included_item_isolated")
    if database and (derives_rules or miner.min_length > 1) and itemsets.has_only_single_items:
        return EmptyReason("no_pair", database=database)
    return None if itemsets.row_count or derives_rules else EmptyReason("no_itemset")
