"""The planner: resolves a job's options into an `ExecutionPlan`, which `stages/job/pipeline.py` executes.

Every decision that follows from the kind of job and its options is made here, once. Decisions that depend on the data,
such as how to count a row range, stay in the stages.
"""

from enum import IntEnum
from typing import ClassVar, Literal

from msgspec import Struct
from msgspec.structs import asdict, fields, replace

from fimjob.plan.limit import ResultLimit
from fimjob.plan.shards import convert_support_to_count
from fimjob.plan.strategies import NO_OVERRIDES, StrategyOverrides
from fimjob.spec.job import Job
from fimjob.spec.mining import (
    ADJUSTED_MEASURES,
    MEASURES,
    Itemsets,
    Pairs,
    Rules,
    SelectionOptions,
    is_substitute_search,
)
from fimjob.spec.model import Item
from fimjob.spec.recommend import Evaluate, Recommend
from fimjob.spec.score import Score
from fimjob.spec.window import Window

# The options that evaluate a row from its own items and from rows that share some of them, so that rows of other groups
# cannot affect it. `top_k` is applied to each of the merged groups afterwards.
_BATCHABLE_OPTIONS = {
    *("min_support", "min_count", "top_k", "kind", "min_length", "max_length", "max_consequent_length", "measures"),
    *("min_confidence", "min_h_confidence", "min_lift", "prune_redundant", "top_per_antecedent", "sort_by"),
    *("min_distinct", "different", "same", "exclude", "antecedent", "consequent"),
}
# With `baseline`, these options apply to the compared rows, and not to the mining of each side.
_POST_COMPARISON_OPTIONS = {"significance", "top_k", "sort_by", "top_per_antecedent", "top_per_consequent", "flat"}
_RANKINGS_INDEPENDENT_OF_BASKET_COUNT = ("count", "value", "distinct")


class CountThreshold(Struct, frozen=True):
    """A row must reach both `min_count` and `min_support`, which is a fraction of the baskets."""

    min_count: int
    min_support: float | None = None

    def compute_min_count(self, basket_count: int) -> int:
        """Return the minimum count of a row in `basket_count` baskets."""
        if self.min_support and basket_count:
            return max(self.min_count, convert_support_to_count(self.min_support, basket_count))
        return self.min_count


class TopKSearch(Struct, frozen=True, kw_only=True):
    """Parameters of the search for the top `k` rows by `ranking`, which `stages/job/top_k.py` runs."""

    k: int
    ranking: str
    # Whether mining is attempted at decreasing counts. Otherwise it runs once, at the `CountThreshold`.
    is_iterative: bool
    # Whether an attempt must rank its rows to evaluate them. Pairs and itemsets by count only need `k` rows.
    ranks_each_attempt: bool
    # Whether each item may get its own threshold. That pays only on dense data, because subsets must be recounted.
    allows_pruning: bool
    # The options that bound the count of a row, if the rows have two sides, and those of the rules stage, if it runs.
    filter_options: Pairs | Rules | None
    rule_options: Rules | None
    # Set for a search inside one task. It raises `NotEnoughMemory` if an attempt would derive more rules than this.
    max_task_work: int | None = None


class Miner(Struct, frozen=True, kw_only=True):
    """The parameters of the prepare stage, which all mining jobs have. `stages/job/pipeline.py` runs a miner."""

    # The kind of the rows that pairs or search returns.
    mined_kind: ClassVar[str] = "itemsets"
    # If not empty, all other items are dropped.
    allowed_items: tuple[Item, ...] = ()
    min_expected: float | None = None
    # Whether baskets that lack an item of `include` are dropped.
    filters_baskets: bool = True


class PairMiner(Miner, frozen=True, kw_only=True):
    """Runs prepare and pairs."""

    mined_kind: ClassVar[str] = "pairs"
    options: Pairs
    # Whether a pair must pass Fisher's test for `significance`. Otherwise only the `AdjustStep` tests it.
    applies_fisher_test: bool = True


class ItemsetMiner(Miner, frozen=True, kw_only=True):
    """Runs prepare and search, which starts by counting pairs."""

    itemset_kind: Literal["frequent", "closed", "maximal", "generators"] = "frequent"
    min_length: int = 1
    max_length: int | None = None
    min_h_confidence: float = 0.0

    @property
    def needs_witnesses(self) -> bool:
        """Whether an itemset is compared with its supersets."""
        return self.itemset_kind in ("closed", "maximal")


class RuleMiner(ItemsetMiner, frozen=True, kw_only=True):
    """Runs prepare, a search for frequent itemsets, and rules."""

    options: Rules
    # Whether the search may be restricted to the itemsets that contain an item of `consequent`.
    searches_by_consequent: bool


class RowScorer(Struct, frozen=True):
    """Reads its rows instead of mining them. An `AggregateStep` then counts them."""

    options: Score


class RuleMatcher(Struct, frozen=True):
    """Reads rules, and matches each basket against them."""

    options: Recommend


class RuleEvaluator(Struct, frozen=True):
    """Reads rules, and counts how often they recommend the hidden items of baskets."""

    options: Evaluate


class AggregateStep(Struct, frozen=True, kw_only=True):
    """One pass over the baskets that contain each row, which adds a column for each enabled aggregate.

    Another aggregate is another field here and in the pass's tasks (`stages/aggregate/`).
    """

    # The counts of the row and of its sides, for rows that were not mined.
    counts_baskets: bool = False
    sums_values: bool = False
    counts_distinct: bool = False
    # The pairs of baskets that share a distinct value, among those of the row and those of its antecedent.
    counts_customer_pairs: bool = False


class AdjustStep(Struct, frozen=True, kw_only=True):
    """Adds each row's expected count under the null model, and drops the rows that fail the options that read it.

    `stages/null_model/` runs it.
    """

    adjusts_for_size: bool
    adjusts_for_customers: bool = False
    # The job's options, if they set `significance`.
    tested_options: Pairs | Rules | None = None
    is_lower_tail: bool = False
    # The bounds on the adjusted lift.
    min_lift: float | None = None
    max_lift: float | None = None
    # Set for input rows, whose own columns may decide which measures are computed.
    is_optional: bool = False


class FilterStep(Struct, frozen=True):
    """Drops rows by their aggregates, which mining cannot test."""

    min_distinct: int


class ChangeStep(Struct, frozen=True, kw_only=True):
    """Compares each row with the baseline or, without one, with its `mined_count`, if it has that.

    It drops the rows that are stable at `significance`, and those below `min_distinct` on both sides.
    """

    has_baseline: bool
    significance: float | None
    min_distinct: int | None = None
    # Whether `mined_distinct` is taken as a number of customers.
    counts_mined_customers: bool = False


class RankStep(Struct, frozen=True, kw_only=True):
    """Keeps the top rows of each side and overall. `is_flat` numbers the rules of each antecedent."""

    top_k: int | None
    sorts_rows: bool
    top_per_antecedent: int | None = None
    top_per_consequent: int | None = None
    is_flat: bool = False


class ListBasketsStep(Struct, frozen=True):
    """Repeats each row for every basket that contains it."""


type Step = AdjustStep | AggregateStep | FilterStep | ChangeStep | RankStep | ListBasketsStep


class ComputedColumns(Struct, frozen=True, tag=True):
    """How the write stage computes the result's columns from item ids and counts."""

    measures: tuple[str, ...] = ()
    # Whether rules have one item on each side instead of a list, and the column `rank`.
    is_flat: bool = False
    is_lower_tail: bool = False
    # Whether a side of a row may be in no basket, which leaves most measures undefined.
    allows_absent_sides: bool = False


class InputLifetime(IntEnum):
    """The last stage that reads the input blocks. They are discarded after it."""

    PREPARE = 1
    RULES = 2
    JOB = 3


class ExecutionPlan(Struct, frozen=True, kw_only=True):
    """Which stages a job runs, in which order, and with which parameters."""

    miner: PairMiner | ItemsetMiner | RuleMiner | RowScorer | RuleMatcher | RuleEvaluator
    threshold: CountThreshold
    # `max_results`, for the final rows and for the pairs or itemsets that mining finds.
    result_limit: ResultLimit
    search_limit: ResultLimit = ResultLimit()
    top_k_search: TopKSearch | None = None
    # The window whose items are added to each basket before mining.
    window: Window | None = None
    # Whether the search skips itemsets with two window items, which no rule needs. That uses the `different` classes.
    limits_window_items: bool = False
    # Whether it also skips those with two other items, because each rule is one item and one window item.
    is_bipartite: bool = False
    # Whether later steps drop some of the mined rows, which may therefore exceed `max_results`.
    mines_candidates: bool = False
    # The steps after mining. A `top_k_search` runs `attempt_steps` in each attempt, and `final_steps` run once.
    attempt_steps: tuple[Step, ...] = ()
    final_steps: tuple[Step, ...] = ()
    # With `baseline`: counts the rows there. Mining then runs on each side, and `final_steps` on the current baskets.
    baseline_step: AggregateStep | None = None
    baseline_adjust_step: AdjustStep | None = None
    columns: ComputedColumns = ComputedColumns()
    input_lifetime: InputLifetime = InputLifetime.JOB
    # Whether the stages between read and write run once for each group.
    is_grouped: bool = False
    # None if each group must be mined separately.
    group_batching: GroupBatching | None = None
    # Forces choices that the stages otherwise make from the data. Only tests and benchmarks set it.
    overrides: StrategyOverrides = NO_OVERRIDES


class GroupBatching(Struct, frozen=True, kw_only=True):
    """How to mine many small groups as one set of baskets: by `job` and its `plan`, which have no `top_k`."""

    job: Job
    plan: ExecutionPlan
    # Whether merged groups need equal basket counts, and not only equal minimum counts.
    requires_equal_sizes: bool
    # Applied to each group's rows, by the column `ranking`.
    top_k: int | None
    ranking: str
    # Whether `job` has that column only for `top_k`.
    drops_ranking_column: bool

    def get_batching_key(self, basket_count: int) -> int:
        """Return a key that is equal for groups that can be merged. It never decreases with `basket_count`."""
        return basket_count if self.requires_equal_sizes else self.plan.threshold.compute_min_count(basket_count)


def plan_execution(job: Job) -> ExecutionPlan:
    """Resolve the options of `job`. This reads no data."""
    if job.recommend:
        return ExecutionPlan(
            miner=RuleMatcher(job.recommend), threshold=CountThreshold(1), result_limit=ResultLimit.for_result(job)
        )
    if job.evaluate:
        return ExecutionPlan(miner=RuleEvaluator(job.evaluate), threshold=CountThreshold(1), result_limit=ResultLimit())
    if job.input.baseline:
        return _plan_comparison(job, job.score or job.mining)
    if job.score:
        return _plan_scoring(job, job.score)
    plan = _plan_mining(job)
    return replace(plan, group_batching=_plan_group_batching(job)) if plan.is_grouped else plan


def _plan_scoring(job: Job, options: Score) -> ExecutionPlan:
    listing = (ListBasketsStep(),) if options.list_baskets else ()
    return ExecutionPlan(
        miner=RowScorer(options),
        threshold=CountThreshold(0),
        result_limit=ResultLimit.for_result(job),
        final_steps=(
            _plan_aggregates(job, counts_baskets=True),
            *_plan_filter(options),
            ChangeStep(
                has_baseline=False,
                significance=options.significance,
                counts_mined_customers=len(job.input.id_columns) == 1,
            ),
            *_plan_adjusted_measures(options),
            *_plan_rank(options),
            *listing,
        ),
        columns=ComputedColumns(allows_absent_sides=True),
        is_grouped=bool(job.input.group_by),
    )


def _plan_comparison(job: Job, options: Score | Itemsets | Pairs | Rules) -> ExecutionPlan:
    """Plan a job with `baseline`. The thresholds select rows on each side, and the other options after comparison."""
    if isinstance(options, Score):
        plan = _plan_scoring(job, options)
    else:
        defaults = {field.name: field.default for field in fields(options) if field.name in _POST_COMPARISON_OPTIONS}
        side_job = replace(job, input=replace(job.input, baseline=None), **{job.kind: replace(options, **defaults)})
        plan = _plan_mining(side_job)
    aggregate = _plan_aggregates(job, counts_baskets=True)
    change = ChangeStep(has_baseline=True, significance=options.significance, min_distinct=options.min_distinct)
    [rank] = _plan_rank(options) or [RankStep(top_k=None, sorts_rows=True)]
    adjust = _plan_adjusted_measures(options)
    listing = [step for step in plan.final_steps if isinstance(step, ListBasketsStep)]
    return replace(
        plan,
        mines_candidates=bool(options.drops_rows or options.significance) and not job.rules,
        attempt_steps=tuple(step for step in plan.attempt_steps if not isinstance(step, RankStep)),
        baseline_step=aggregate,
        baseline_adjust_step=next(iter(adjust), None),
        final_steps=(aggregate, change, *adjust, replace(rank, sorts_rows=True), *listing),
        columns=replace(plan.columns, is_flat=rank.is_flat, allows_absent_sides=True),
        input_lifetime=InputLifetime.JOB,
    )


def _plan_mining(job: Job) -> ExecutionPlan:
    options = job.mining
    miner = _plan_miner(job.mining)
    top_k_search = _plan_top_k_search(options)
    aggregate = (_plan_aggregates(job),) if job.has_aggregates else ()
    # Aggregates cost a pass over the baskets, so they are computed last unless the filter or the ranking reads them.
    early_aggregate, late_aggregate = (aggregate, ()) if options.depends_on_aggregates else ((), aggregate)
    adjust = _plan_adjust(job)
    selects_by_null_model = options.filters_by_null_model or options.ranking in ADJUSTED_MEASURES
    early_adjust, late_adjust = (adjust, ()) if selects_by_null_model else ((), adjust)
    rank = _plan_rank(options)
    attempt_rank, final_rank = ((), rank) if top_k_search and not top_k_search.ranks_each_attempt else (rank, ())
    if adjust or job.has_aggregates or options.has_dynamic_threshold:
        input_lifetime = InputLifetime.JOB
    else:
        # With `include`, the search omits subsets that rules need, and the rules stage counts them in the input.
        input_lifetime = InputLifetime.RULES if job.rules and options.include else InputLifetime.PREPARE
    limits_window_items = bool(
        job.rules and job.rules.window and job.rules.max_consequent_length == 1 and options.different is None
    )
    return ExecutionPlan(
        miner=miner,
        # `min_expected` also selects pairs that no basket contains.
        threshold=CountThreshold(options.min_count or (0 if miner.min_expected else 1), options.support),
        result_limit=ResultLimit.for_result(job),
        search_limit=ResultLimit.for_search(job),
        top_k_search=top_k_search,
        window=job.rules.window if job.rules else None,
        limits_window_items=limits_window_items,
        is_bipartite=limits_window_items and isinstance(miner, RuleMiner) and miner.max_length == 2,
        mines_candidates=options.drops_rows and not job.rules,
        attempt_steps=(*early_adjust, *early_aggregate, *_plan_filter(options), *attempt_rank),
        final_steps=(*final_rank, *late_adjust, *late_aggregate),
        columns=ComputedColumns(
            measures=("support",) if isinstance(options, Itemsets) else options.measures,
            is_flat=isinstance(options, Rules) and options.flat,
            is_lower_tail=options.is_lower_tail,
        ),
        input_lifetime=input_lifetime,
        is_grouped=bool(job.input.group_by),
    )


def _plan_miner(options: Itemsets | Pairs | Rules) -> PairMiner | ItemsetMiner | RuleMiner:
    match options:
        case Pairs():
            return PairMiner(
                options=options,
                min_expected=options.min_expected,
                applies_fisher_test=_should_apply_fisher_test(options),
            )
        case Itemsets():
            return ItemsetMiner(
                # A generator is compared with subsets that lack the included items.
                filters_baskets=options.kind != "generators",
                itemset_kind=options.kind,
                min_length=options.min_length,
                max_length=options.max_length,
                min_h_confidence=options.min_h_confidence or 0.0,
            )
        case Rules(antecedent=antecedent, consequent=consequent):
            return RuleMiner(
                options=options,
                allowed_items=(*antecedent, *consequent) if antecedent and consequent else (),
                max_length=options.max_length,
                searches_by_consequent=bool(consequent and not options.include),
            )


def _should_apply_fisher_test(options: Pairs | Rules) -> bool:
    """Whether mining tests `significance` among all baskets. For substitutes, basket size would hide them from it."""
    if isinstance(options, Rules) or not options.is_lower_tail:
        return True
    return options.adjust_for == "none" and is_substitute_search(options.max_lift)


def _plan_adjusted_measures(options: Score | Itemsets | Pairs | Rules) -> tuple[AdjustStep, ...]:
    """Plan a step that drops no row, if a column or the ranking may need expected counts by basket size."""
    if isinstance(options, Itemsets) or options.adjust_for == "none":
        return ()
    if isinstance(options, Score):
        return (AdjustStep(adjusts_for_size=True, is_optional=options.sort_by not in ADJUSTED_MEASURES),)
    is_unused = {options.ranking, *options.measures}.isdisjoint(ADJUSTED_MEASURES)
    return () if is_unused else (AdjustStep(adjusts_for_size=True),)


def _plan_adjust(job: Job) -> tuple[AdjustStep, ...]:
    if isinstance(options := job.mining, Itemsets):
        return ()
    adjusts_for_size = options.adjust_for != "none"
    # `adjust_for=none` alone is the test among independent baskets, so `distinct_column` then implies no customers.
    customer_column = job.input.distinct_column if adjusts_for_size else job.input.customer_column
    step = AdjustStep(
        adjusts_for_size=adjusts_for_size,
        adjusts_for_customers=customer_column is not None,
        tested_options=options if options.significance else None,
        is_lower_tail=options.is_lower_tail,
        min_lift=options.min_adjusted_lift,
        max_lift=options.max_adjusted_lift if isinstance(options, Pairs) else None,
    )
    has_test = options.significance and (adjusts_for_size or step.adjusts_for_customers)
    return (step,) if has_test or step.min_lift or step.max_lift is not None else _plan_adjusted_measures(options)


def _plan_top_k_search(options: Itemsets | Pairs | Rules) -> TopKSearch | None:
    if not options.top_k:
        return None
    is_by_count = options.ranking == "count"
    if not (options.has_dynamic_threshold or (isinstance(options, Itemsets) and is_by_count)):
        return None
    rules = options if isinstance(options, Rules) else None
    return TopKSearch(
        k=options.top_k,
        ranking=options.ranking,
        is_iterative=options.has_dynamic_threshold,
        ranks_each_attempt=rules is not None or not is_by_count,
        allows_pruning=rules is not None and not is_by_count and rules.max_consequent_length == 1,
        filter_options=None if isinstance(options, Itemsets) else options,
        rule_options=rules,
    )


def _plan_aggregates(job: Job, *, counts_baskets: bool = False) -> AggregateStep:
    return AggregateStep(
        counts_baskets=counts_baskets,
        sums_values=job.input.value_column is not None,
        counts_distinct=job.input.distinct_column is not None,
        # A `ChangeStep` follows wherever rows are counted again.
        counts_customer_pairs=counts_baskets and job.input.distinct_column is not None,
    )


def _plan_filter(options: SelectionOptions) -> tuple[FilterStep, ...]:
    return (FilterStep(options.min_distinct),) if options.min_distinct else ()


def _plan_rank(options: SelectionOptions) -> tuple[RankStep, ...]:
    if not options.is_ranked:
        return ()
    step = RankStep(top_k=options.top_k, sorts_rows=bool(options.top_k or options.sort_by))
    if isinstance(options, Rules):
        per_side = {"top_per_antecedent": options.top_per_antecedent, "top_per_consequent": options.top_per_consequent}
        step = replace(step, is_flat=options.flat, **per_side)
    return (step,)


def _plan_group_batching(job: Job) -> GroupBatching | None:
    options = job.mining
    values = asdict(job.mining)
    if any(field.name not in _BATCHABLE_OPTIONS and values[field.name] != field.default for field in fields(options)):
        return None
    if _plan_adjust(job):
        return None  # Each group has a null model of its own.
    if isinstance(options, Itemsets) and not options.has_threshold and options.min_length > 2:
        return None  # At a count of 1, the search could run for a long time without a row that counts toward the limit.
    ranking = options.ranking
    changes: dict[str, object] = {"top_k": None, "sort_by": ranking} if options.top_k else {}
    if options.top_k and not isinstance(options, Itemsets) and ranking in MEASURES and ranking not in options.measures:
        changes["measures"] = (*options.measures, ranking)
    batch_job = replace(job, **{job.kind: replace(options, **changes)})
    return GroupBatching(
        job=batch_job,
        plan=_plan_mining(batch_job),
        requires_equal_sizes=(
            bool(values.get("min_lift"))
            or (options.is_ranked and ranking not in _RANKINGS_INDEPENDENT_OF_BASKET_COUNT)
            # A generator must be rarer than the empty itemset, whose count is the basket count.
            or values.get("kind") == "generators"
            or not options.has_threshold
        ),
        top_k=options.top_k,
        ranking=ranking,
        drops_ranking_column="measures" in changes,
    )
