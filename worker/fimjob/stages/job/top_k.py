"""Searches for a `min_count` below which no row can be among the `top_k`.

Each attempt mines at one count, which `plan/top_k.py` chooses. An attempt is conclusive if its k-th row is stronger
than any row with a lower count could be. A row's strength is its ranking value, negated if the lowest is best. A pruned
attempt gives each item its own minimum count (`pruned.py`).
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fimjob.errors import NotEnoughMemory, TooManyResults
from fimjob.offsets import compute_offsets
from fimjob.plan.execution import TopKSearch
from fimjob.plan.limit import ResultLimit
from fimjob.plan.strategies import Strategy
from fimjob.plan.top_k import Attempt, Threshold, TopKParameters, get_next_threshold
from fimjob.stages.blob_scope import LIMIT_ERRORS, BlobScope, free_blobs
from fimjob.stages.job.pruned import find_pruned_itemsets
from fimjob.stages.prepare.histogram import CountHistogram, build_count_histogram
from fimjob.stages.prepare.search_space import derive_log_critical_values
from fimjob.stages.read import Baskets
from fimjob.stages.rows import unpack
from fimjob.stages.rows.bounds import RowFilters, StrengthBounds, subtract_rounding_error
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.rows.row_sets import NULL_MODEL_CAUSES, EmptyReason, MinedItemsets, RowSet
from fimjob.stages.rows.rule_chunks import load_rules
from fimjob.stages.task import JobContext, Task, TaskContext
lazy from fimjob.stages.null_model.strata import ItemSides

_SURPLUS_ROWS = 1_000_000  # Finding this many rows takes less time than one more attempt.
_RULE_COST_FACTOR = 64  # Deriving the rules of an itemset takes about this many times as long as finding it.
_BASE_WORK_BUDGET = 8_000_000  # The attempts on the smallest input may derive this many rules.
_WORK_PER_OCCURRENCE = 32  # The work budget grows by this many rules for each item occurrence in the input.
_SLOW_ITEMSET_FACTOR = 2  # Deriving the rules of this multiple of `_SURPLUS_ROWS` takes seconds.
_SLOW_PAIRS_PER_OCCURRENCE = 64  # Above this, an attempt takes far longer than a pass over the baskets.
_PROBE_REDUCTION = 5  # A probe mines this many times fewer occurrences than the attempt that it precedes.


class AttemptStages(NamedTuple):
    """The part of the pipeline that each attempt runs: `mine_itemsets` and `derive_rows` of `pipeline.py`."""

    mine: Callable[[JobContext, Baskets, int, ResultLimit, int], MinedItemsets]
    derive: Callable[[JobContext, Baskets, MinedItemsets, float | None], RowSet]


def find_top_k_rows(run: JobContext, baskets: Baskets, search: TopKSearch, floor: int, stages: AttemptStages) -> RowSet:
    """Return filtered rows that include the top k among those with a count of at least `floor`.

    The result's `min_count` is the lowest count among those top k.
    """
    if search.is_iterative:
        rows = mine_top_k(run, baskets, search, floor, stages)
    else:
        rows = stages.derive(run, baskets, stages.mine(run, baskets, floor, _create_limit(run, search), 0), None)
    rows = replace(rows, min_count=compute_top_k_min_count(run, rows, search))
    if rows.row_count and not run.job.mining.has_threshold and not run.execution_plan.is_grouped:
        support = f"{100 * rows.min_count / rows.basket_count:.3g}%"
        if rows.row_count < search.k:
            run.log_note(f"`top_k={search.k}` found only {rows.row_count:,}: no other row passes, however rare")
        else:
            run.log_note(
                f"`top_k={search.k}` by {search.ranking} came to a count of {rows.min_count:,}, a support of {support}"
            )
    return rows


def mine_top_k(
    run: JobContext, baskets: Baskets, search: TopKSearch, floor: int, stages: AttemptStages, probe_item_count: int = 0
) -> RowSet:
    """Return the rows of the first conclusive attempt.

    A nonzero `probe_item_count` makes this search a probe, which ignores rarer items and has a low row limit.
    """
    histogram = build_count_histogram(run, baskets)
    filters = _get_row_filters(run, baskets, search)
    search = replace(search, ranking=_get_bounded_ranking(baskets, search))
    limit = _create_limit(run, search, is_probe=bool(probe_item_count))
    parameters = _compute_parameters(run, baskets, search, histogram, filters, floor)
    capped_search = replace(search, k=_get_max_result_size(search, histogram))
    may_probe = not probe_item_count and not search.ranks_each_attempt
    history: list[Attempt] = []
    error: Exception = TooManyResults()
    while threshold := get_next_threshold(parameters, history):
        if may_probe and (item_count := _get_probe_item_count(run, baskets, histogram, threshold.min_count)):
            safe_min_count = _probe_min_count(run, baskets, search, floor, stages, item_count)
            parameters = replace(parameters, safe_min_count=safe_min_count)
            may_probe = False
            continue
        threshold = _select_search(run, parameters, threshold)
        is_at_floor = threshold.min_count == parameters.floor
        try:
            attempt_limit = limit if math.isinf(threshold.max_rows) else limit.limit_rows(math.ceil(threshold.max_rows))
            if threshold.is_pruned:
                mined = find_pruned_itemsets(
                    run, baskets, threshold.min_count, attempt_limit, filters, None if is_at_floor else search.ranking
                )
            else:
                mined = stages.mine(run, baskets, threshold.min_count, attempt_limit, probe_item_count)
            work = _check_work(run, search, mined, threshold)
        except LIMIT_ERRORS as limit_error:
            if search.max_task_work and isinstance(limit_error, NotEnoughMemory):
                raise
            error = limit_error
            history.append(Attempt(threshold))
            continue
        rows = stages.derive(run, baskets, mined, _get_min_strength(history))
        attempt = _evaluate_attempt(run, capped_search, rows, Attempt(threshold, mined.row_count, work))
        if is_at_floor or threshold.min_count <= attempt.safe_min_count:
            is_narrowed = threshold.is_pruned or parameters.floor > max(floor, baskets.count)
            has_null_model_cause = rows.empty_reason and rows.empty_reason.cause in NULL_MODEL_CAUSES
            omits_failing_rules = search.rule_options and is_narrowed and histogram.counts
            if rows.row_count or has_null_model_cause or not omits_failing_rules:
                return rows
            # The attempt never saw the rules that fail `min_lift` or `significance`, so its own reason would mislead.
            free_blobs(run, rows.blobs)
            return replace(rows, empty_reason=EmptyReason("rule_filters", histogram.counts[-1]))
        free_blobs(run, rows.blobs)
        history.append(attempt)
    raise _describe_failure(search, history, error)


def compute_top_k_min_count(run: JobContext, rows: RowSet, search: TopKSearch) -> int:
    """Return the lowest count among the top k of `rows`."""
    if rows.is_ordered and rows.row_count:
        return _compute_minimums(run, rows, search)[1]
    if rows.row_count < search.k:
        return rows.min_count
    rows_by_count: Counter[int] = Counter()
    for chunk_histogram in run.map("select", [CountRowsByCount(chunk, search.k) for chunk in rows.chunks]):
        rows_by_count.update(dict(chunk_histogram))
    counts = sorted(rows_by_count, reverse=True)
    return _get_count_at_rank(CountHistogram(counts, [rows_by_count[count] for count in counts]), search.k)


def _create_limit(run: JobContext, search: TopKSearch, *, is_probe: bool = False) -> ResultLimit:
    limit = run.execution_plan.search_limit
    return (limit.limit_rows(1) if is_probe else limit).for_candidates(4 * search.k + _get_surplus_rows(run))


def _get_surplus_rows(run: JobContext) -> int:
    return min(_SURPLUS_ROWS, run.strategies.overrides.max_surplus_rows)


def _select_search(run: JobContext, parameters: TopKParameters, threshold: Threshold) -> Threshold:
    """Decide whether the attempt is pruned. That is the cheaper search only once a full one has been aborted."""
    pruning_cost = 1 if threshold.min_count >= parameters.min_prunable_count else math.inf
    return run.strategies.run_cheapest(
        Strategy("full_search", lambda: math.inf if threshold.is_pruned else 0, lambda: threshold),
        Strategy("pruned_search", lambda: pruning_cost, lambda: threshold._replace(is_pruned=True)),
    )


def _get_bounded_ranking(baskets: Baskets, search: TopKSearch) -> str:
    """Return the ranking, or `leverage`, whose bounds are tighter, where the adjusted leverage equals it."""
    if search.ranking != "adjusted_leverage" or not (options := search.filter_options):
        return search.ranking
    return search.ranking if ItemSides.from_baskets(baskets, options.adjust_for != "none").side_count else "leverage"


def _get_row_filters(run: JobContext, baskets: Baskets, search: TopKSearch) -> RowFilters:
    if not (options := search.filter_options):
        return RowFilters(baskets.count)
    log_critical = derive_log_critical_values(run, baskets, options)
    return RowFilters(baskets.count, options.min_lift or 0.0, -max(log_critical[2:], default=0.0) / math.log(10))


def _compute_parameters(
    run: JobContext, baskets: Baskets, search: TopKSearch, histogram: CountHistogram, filters: RowFilters, floor: int
) -> TopKParameters:
    rules = search.rule_options
    ceiling = StrengthBounds(search.ranking, baskets.count).peak_count
    if filters.min_fisher_strength:
        floor = max(floor, StrengthBounds("log_fisher_p", baskets.count).compute_min_count(filters.min_fisher_strength))
    if rules and rules.max_consequent_length == 1 and histogram.counts:
        floor = max(floor, int(filters.compute_min_counts(np.array(histogram.counts, np.int64)).min()))
    occurrences = sum(block.occurrence_count for block in baskets.blocks)
    extra_rows = max(_get_surplus_rows(run), occurrences // 4) // _RULE_COST_FACTOR if rules else _get_surplus_rows(run)
    work_budget = _BASE_WORK_BUDGET + _WORK_PER_OCCURRENCE * (occurrences + search.k)
    # At the floor, only the filters give an item a threshold of its own.
    min_prunable_count = floor if filters.min_lift or filters.min_fisher_strength else floor + 1
    return TopKParameters(
        floor=floor,
        ceiling=ceiling,
        # The pairs of this many items number about k.
        initial_count=_get_count_at_rank(histogram, math.isqrt(2 * search.k) + 1),
        initial_max_rows=4 * search.k + extra_rows,
        max_rows=_create_limit(run, search).max_rows or math.inf,
        work_budget=work_budget if rules and run.execution_plan.result_limit.max_rows else math.inf,
        min_prunable_count=min_prunable_count if search.allows_pruning else math.inf,
    )


def _get_max_result_size(search: TopKSearch, histogram: CountHistogram) -> int:
    """Return k, or the number of rules that `top_per_consequent` allows if that is lower."""
    rules = search.rule_options
    if not rules or not rules.top_per_consequent or rules.max_consequent_length > 1:
        return search.k
    return min(search.k, rules.top_per_consequent * (len(rules.consequent) or sum(histogram.item_counts) or 1))


def _check_work(run: JobContext, search: TopKSearch, mined: RowSet, threshold: Threshold) -> int:
    """Estimate how many rules the `mined` itemsets give. Above `max_work`, free them and abort the attempt."""
    if not (rules := search.rule_options) or not mined.row_count:
        return 0
    work = sum(chunk.value_count for chunk in mined.chunks)
    if not rules.min_confidence:  # Otherwise few rules may grow beyond one item in the consequent.
        mean_length = math.ceil(work / mined.row_count)
        widths = range(2, min(rules.max_consequent_length, mean_length) + 1)
        work += mined.row_count * sum(math.comb(mean_length, width) for width in widths)
    if work > threshold.max_work:
        with BlobScope(run, mined.blobs):
            raise TooManyResults(f"an attempt would derive {work:,} rules")
    if search.max_task_work and work > search.max_task_work:
        raise NotEnoughMemory(f"{work:,} rules exceed the budget of one task")
    if (
        not rules.max_length
        and mined.row_count > _SLOW_ITEMSET_FACTOR * _get_surplus_rows(run)
        and not run.execution_plan.is_grouped
    ):
        run.log_note(f"`top_k` must evaluate the rules of {mined.row_count:,} itemsets; `max_length=3` is far quicker")
    return work


def _get_min_strength(history: list[Attempt]) -> float | None:
    return max((attempt.min_strength for attempt in history if attempt.min_strength is not None), default=None)


def _evaluate_attempt(run: JobContext, search: TopKSearch, rows: RowSet, attempt: Attempt) -> Attempt:
    """Add to `attempt` what the k-th of its `rows` proves."""
    if rows.row_count < search.k:
        return attempt
    if not search.ranks_each_attempt:
        return attempt._replace(safe_min_count=rows.min_count)
    strength = _compute_minimums(run, rows, search)[0]
    rules = search.rule_options
    attempt = attempt._replace(
        safe_min_count=StrengthBounds(search.ranking, rows.basket_count).compute_min_count(strength)
    )
    # With a limit on both sides, one more rule can displace two, so the k-th row of a later attempt can be weaker.
    if rules and rules.top_per_antecedent and rules.top_per_consequent:
        return attempt
    return attempt._replace(min_strength=subtract_rounding_error(strength))


def _describe_failure(search: TopKSearch, history: list[Attempt], error: Exception) -> Exception:
    """Return the error of a failed search, whose last aborted attempt raised `error`."""
    if not (rules := search.rule_options) or not isinstance(error, TooManyResults):
        return error
    min_count = max(attempt.threshold.min_count for attempt in history[-2:] if attempt.row_count is None)
    remedy = f"lower `max_length={rules.max_length}`" if rules.max_length else "set `max_length` (such as 3)"
    return TooManyResults(
        f"`top_k={rules.top_k}` with no threshold must search down to a count of {min_count:,} or less, where "
        f"there are too many itemsets for an input of this size: {remedy}, lower `top_k`, or set `min_count`; "
        "`max_results=0` lifts the limit"
    )


def _get_probe_item_count(run: JobContext, baskets: Baskets, histogram: CountHistogram, min_count: int) -> int:
    """Return the minimum item count of a probe if the baskets are so long that even an empty attempt is slow, or 0."""
    counts = np.array(histogram.counts, np.int64)
    cumulative_occurrences = compute_offsets(counts * np.array(histogram.item_counts, np.int64))
    occurrences = float(cumulative_occurrences[np.count_nonzero(counts >= min_count)])
    reduction = run.strategies.overrides.probe_reduction or _PROBE_REDUCTION
    index = int(np.searchsorted(cumulative_occurrences, occurrences / reduction, "right"))
    item_count = int(counts[max(0, index - 2)]) if occurrences else 0
    probe_cost = _SLOW_PAIRS_PER_OCCURRENCE * float(cumulative_occurrences[-1]) if item_count > min_count else math.inf
    return run.strategies.run_cheapest(
        Strategy("no_top_k_probe", lambda: occurrences**2 / (2 * max(1, baskets.count)), lambda: 0),
        Strategy("top_k_probe", lambda: probe_cost, lambda: item_count),
    )


def _probe_min_count(
    run: JobContext, baskets: Baskets, search: TopKSearch, floor: int, stages: AttemptStages, item_count: int
) -> int:
    """Return the k-th row's count among the items that reach `item_count`, which is safe for all items, or else 0."""
    with suppress(*LIMIT_ERRORS):
        rows = mine_top_k(run, baskets, search, floor, stages, item_count)
        with BlobScope(run, rows.blobs):
            return compute_top_k_min_count(run, rows, search) if rows.row_count >= search.k else 0
    return 0


def _get_count_at_rank(histogram: CountHistogram, rank: int) -> int:
    """Return the count of the entry with this 1-based `rank`, or of the last entry."""
    index = int(np.searchsorted(compute_offsets(np.array(histogram.item_counts))[1:], rank))
    return histogram.counts[min(index, len(histogram.counts) - 1)] if histogram.counts else 1


def _compute_minimums(run: JobContext, rows: RowSet, search: TopKSearch) -> tuple[float, int]:
    """Return the lowest strength and the lowest count among ranked `rows`."""
    tasks = [ComputeMinimums(chunk, search.ranking, rows.basket_count) for chunk in rows.chunks if chunk.row_count]
    strengths, counts = zip(*run.map("select", tasks), strict=True)
    return min(strengths), min(counts)


class ComputeMinimums(Task[tuple[float, int]], frozen=True):
    """Compute the lowest strength by `ranking` and the lowest count in a chunk."""

    chunk: Chunk
    ranking: str
    basket_count: int

    def run(self, context: TaskContext) -> tuple[float, int]:
        rows = load_rules(context, [self.chunk])
        return float(rows.get_measures(self.basket_count).compute_strengths(self.ranking).min()), int(rows.counts.min())


class CountRowsByCount(Task[list[tuple[int, int]]], frozen=True):
    """Count the rows of a chunk that have each of its `k` highest counts."""

    chunk: Chunk
    k: int

    def run(self, context: TaskContext) -> list[tuple[int, int]]:
        rows = (
            unpack.load_pairs(context, self.chunk)
            if self.chunk.layout is ChunkLayout.PAIR_RUNS
            else load_rules(context, [self.chunk])
        )
        counts, row_counts = np.unique(rows.counts, return_counts=True)
        return list(zip(counts[-self.k :].tolist(), row_counts[-self.k :].tolist(), strict=True))
