"""Derives association rules from frequent itemsets, and prunes them.

`grow.py` derives them, and tests each against the thresholds. `generalizations.py` and `redundant.py` compare them with
rules that have shorter antecedents. `by_length.py` and `consequents.py` run earlier: they restrict the itemset search.
"""

from msgspec.structs import replace

from fimjob.plan.limit import ResultLimit
from fimjob.spec.mining import Rules
from fimjob.stages.blob_scope import free_blobs
from fimjob.stages.prepare.named_items import find_side_ids
from fimjob.stages.prepare.search_space import derive_log_critical_values
from fimjob.stages.rank.order import RankOrder
from fimjob.stages.read import Baskets
from fimjob.stages.rows.chunks import Chunk, sum_row_counts
from fimjob.stages.rows.row_sets import EmptyReason, MinedItemsets, MinedRules
from fimjob.stages.rules.generalizations import ImprovementCriteria, select_improving_rules
from fimjob.stages.rules.grow import ExtendConsequents
from fimjob.stages.rules.redundant import prune_redundant
from fimjob.stages.subsets.index import build_index
from fimjob.stages.subsets.lookup import SubsetOutcome, run_subset_tasks
from fimjob.stages.task import JobContext
lazy from fimjob.stages.rules.included import count_missing_subsets

# `max_results` limits the final rows, so more rules may be made if some are dropped later. They still need a limit:
# an itemset of k items has up to 2^k rules, which could fill the disk.
_CANDIDATE_LIMIT_FACTOR = 4


def derive_rules(
    run: JobContext, baskets: Baskets, options: Rules, itemsets: MinedItemsets, min_strength: float | None = None
) -> MinedRules:
    """Derive the job's rules before ranking, and free `itemsets`. Rules below `min_strength` are omitted."""
    rules = MinedRules(
        kind="rules", chunks=[], items=itemsets.items, basket_count=itemsets.basket_count, min_count=itemsets.min_count
    )
    if itemsets.has_only_single_items:
        return replace(rules, empty_reason=itemsets.empty_reason)
    antecedent_ids, consequent_ids = find_side_ids(run, baskets, itemsets.items, options)
    omits_subsets = itemsets.included_ids or itemsets.consequent_ids or itemsets.is_pruned
    index, extendable_chunks = build_index(
        run, itemsets, count_missing_subsets(run, baskets, itemsets) if omits_subsets else ()
    )
    criteria = ImprovementCriteria.from_options(
        options, derive_log_critical_values(run, baskets, options), itemsets.basket_count
    )
    order = RankOrder(options.ranking, itemsets.basket_count, itemsets.items, index.hasher)
    chunks: list[Chunk] = []
    counter = _RuleCounter(options, run.execution_plan.result_limit)
    while extendable_chunks:
        order = replace(order, width=order.width + 1)
        task = ExtendConsequents(
            index=index,
            options=options,
            items=itemsets.items,
            order=order,
            antecedent_ids=antecedent_ids,
            consequent_ids=consequent_ids,
            criteria=criteria,
            min_strength=min_strength,
        )
        outcome = run_subset_tasks(run, "rules", task, extendable_chunks, counter.add_outcome)
        chunks = chunks + outcome.output_chunks
        extendable_chunks = outcome.extendable_chunks
    if not chunks and counter.best_values.get("lift", -1) < (options.min_lift or 0):
        rules = replace(rules, empty_reason=_get_empty_reason(counter.best_values))
    elif criteria and not (chunks := select_improving_rules(run, chunks, index, criteria, order.width)):
        rules = replace(rules, empty_reason=EmptyReason("no_improving_rule"))
    free_blobs(run, index.tables)
    if options.prune_redundant and not criteria:
        chunks = prune_redundant(run, chunks, index.hasher)
    return replace(rules, chunks=chunks, key_seed=index.hasher.seed, max_consequent_length=order.width)


class _RuleCounter:
    """Enforces the row limits while rules are derived, and tracks the best measures to explain an empty result."""

    def __init__(self, options: Rules, limit: ResultLimit) -> None:
        self._limit = limit
        hint = "raise the threshold or `min_confidence`, or lower `max_length` or `max_consequent_length`"
        self._candidate_limit = replace(
            limit.for_candidates(factor=_CANDIDATE_LIMIT_FACTOR),
            description="rules before filtering and ranking",
            hint=hint,
        )
        self._is_final = not (options.prune_redundant or options.needs_generalizations or options.drops_rows)
        self._output_count = self._extendable_count = 0
        self.best_values: dict[str, float] = {}

    def add_outcome(self, outcome: SubsetOutcome) -> None:
        self._output_count += sum_row_counts(outcome.output_chunks)
        self._extendable_count += sum_row_counts(outcome.extendable_chunks)
        for name, value in outcome.best.items():
            self.best_values[name] = max(value, self.best_values.get(name, 0))
        if self._is_final:
            self._limit.check_rows(self._output_count)
        self._candidate_limit.check_rows(max(self._output_count, self._extendable_count))


def _get_empty_reason(best_values: dict[str, float]) -> EmptyReason:
    """Return the last test that some rule reached. `best_values` has the maximum of each measure that was tested."""
    if "lift" in best_values:
        return EmptyReason("min_lift", best_values["lift"])
    if "confidence" in best_values:
        return EmptyReason("min_confidence", best_values["confidence"])
    return EmptyReason("no_candidate_rule")
