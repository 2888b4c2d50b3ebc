"""The stages of a job in order: read, prepare, pairs, search, rules, adjust, aggregate, filter, rank, write.

`run.execution_plan` says which of them run, and with which parameters. Two loops repeat a part of the pipeline:

    read                                                read_input
    for each group (groups/):                           compute_rows
        for each attempt of a top-k search (top_k.py):
            prepare, pairs, search                      mine_itemsets
            rules, adjust, aggregate, filter, rank      derive_rows, with the plan's `attempt_steps`
        adjust, aggregate, filter, rank                 run_steps, with the plan's `final_steps`
    write                                               write_result

Each of adjust, aggregate, filter and rank is in at most one of those two lists. With `baseline`, the inner loop runs
on each side, and the union of their rows is counted on both (`_compare_sides`).
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from fimjob.plan.execution import (
    AdjustStep,
    AggregateStep,
    ChangeStep,
    ComputedColumns,
    FilterStep,
    ItemsetMiner,
    ListBasketsStep,
    PairMiner,
    RankStep,
    RowScorer,
    RuleEvaluator,
    RuleMatcher,
    RuleMiner,
    Step,
)
from fimjob.plan.limit import ResultLimit
from fimjob.spec.summary import Summary
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.job.diagnostics import report_diagnostics
from fimjob.stages.job.miners import run_pairs, run_search
from fimjob.stages.job.preparation import prepare_database
from fimjob.stages.read import Baskets, read_baskets
from fimjob.stages.read.outcome import get_basket_blobs
from fimjob.stages.rows.row_sets import InputRows, MinedItemsets, ResultRows, RowSet
from fimjob.stages.task import JobContext
from fimjob.stages.write import Destination, write_result
lazy from fimjob.stages.aggregate import aggregate_rows
lazy from fimjob.stages.aggregate.matches import list_baskets
lazy from fimjob.stages.compare.baseline import add_baseline_columns, bind_side
lazy from fimjob.stages.compare.change import add_change_columns
lazy from fimjob.stages.compare.sides import select_side, validate_sides
lazy from fimjob.stages.compare.union import merge_rows
lazy from fimjob.stages.job.evaluate import compute_evaluation
lazy from fimjob.stages.job.recommend import compute_recommendations
lazy from fimjob.stages.job.score import bind_input_rows, read_score_input
lazy from fimjob.stages.job.top_k import AttemptStages, find_top_k_rows
lazy from fimjob.stages.job.window_items import restore_input_items
lazy from fimjob.stages.null_model import adjust_rows
lazy from fimjob.stages.rank import rank_rows
lazy from fimjob.stages.recommend.popular import select_popular_items
lazy from fimjob.stages.rows.filter import filter_rows
lazy from fimjob.stages.rules import derive_rules
lazy from fimjob.stages.rules.consequents import search_by_consequent
lazy from fimjob.stages.windows import read_windowed_baskets


def run_pipeline(
    run: JobContext,
    destination: Destination,
    compute_result: Callable[[JobContext, Baskets, InputRows | None], ResultRows],
) -> Summary:
    """Read, compute and write. `compute_result` is `compute_rows`, or a function that calls it for each group."""
    if isinstance(miner := run.execution_plan.miner, RuleMatcher):
        baskets, result = compute_recommendations(run, miner.options)
    elif isinstance(miner, RuleEvaluator):
        baskets, result = compute_evaluation(run, miner.options)
    else:
        baskets, input_rows = read_input(run)
        has_rules = input_rows.kind == "rules" if input_rows else isinstance(miner, RuleMiner)
        popular_items = select_popular_items(run, baskets) if has_rules else []
        baseline_count = validate_sides(run, baskets) if run.execution_plan.baseline_step else None
        result = compute_result(run, baskets, input_rows)
        result = replace(result, popular_items=popular_items, baseline_basket_count=baseline_count)
    report_diagnostics(run, baskets, result)
    return write_result(run, result, destination)


def read_input(run: JobContext) -> tuple[Baskets, InputRows | None]:
    """Read the baskets, and the rows of a score job.

    Mining, scoring, groups and `fimjob plan` all get their baskets from here, and depend only on `Baskets`. So this is
    where a transform from `Baskets` to `Baskets` belongs.
    """
    if isinstance(scorer := run.execution_plan.miner, RowScorer):
        return read_score_input(run, scorer.options)
    if window := run.execution_plan.window:
        return read_windowed_baskets(run, window), None
    return read_baskets(run), None


def compute_rows(run: JobContext, baskets: Baskets, input_rows: InputRows | None) -> ResultRows:
    """Compute the result for one set of baskets: score `input_rows`, or mine if that is None."""
    plan = run.execution_plan
    columns = replace(plan.columns, measures=input_rows.measures) if input_rows else plan.columns
    if plan.baseline_step:
        rows = _compare_sides(run, baskets, input_rows, plan.baseline_step, columns)
    else:
        rows = bind_input_rows(run, baskets, input_rows) if input_rows else _mine_rows(run, baskets)
        rows = run_steps(run, baskets, rows, plan.final_steps)
    plan.result_limit.check_rows(rows.row_count)
    result = ResultRows.from_rows(rows, columns, run.job.get_ranking(rows.kind))
    return restore_input_items(run, baskets, result) if baskets.window else result


def _mine_rows(run: JobContext, baskets: Baskets) -> RowSet:
    """Run the stages from prepare to the plan's `attempt_steps`."""
    plan = run.execution_plan
    min_count = plan.threshold.compute_min_count(baskets.count)
    if plan.top_k_search:
        return find_top_k_rows(run, baskets, plan.top_k_search, min_count, AttemptStages(mine_itemsets, derive_rows))
    limit = plan.search_limit.for_candidates() if plan.mines_candidates else plan.search_limit
    return derive_rows(run, baskets, mine_itemsets(run, baskets, min_count, limit))


def _compare_sides(
    run: JobContext, baskets: Baskets, input_rows: InputRows | None, step: AggregateStep, columns: ComputedColumns
) -> RowSet:
    """Count `input_rows`, or else the rows that either side yields, in the baseline and in the current baskets."""
    current, baseline = sides = [select_side(run, baskets, is_baseline) for is_baseline in (False, True)]
    with BlobScope(run, get_basket_blobs(current.blocks + baseline.blocks)) as scope:
        rows: RowSet
        if input_rows:
            rows = bind_input_rows(run, baskets, input_rows)
        else:
            rows = merge_rows(run, baskets, [_mine_rows(run, side) for side in sides if side.count])
            scope.add(rows.chunks)
        rows = add_baseline_columns(run, baseline, rows, step, columns)
        scope.add(rows.chunks)
        return run_steps(run, current, bind_side(run, current, rows), run.execution_plan.final_steps)


def mine_itemsets(
    run: JobContext, baskets: Baskets, min_count: int, limit: ResultLimit, min_item_count: int = 0
) -> MinedItemsets:
    """Mine the pairs or itemsets that reach `min_count`, among the items that also reach `min_item_count`."""
    miner = run.execution_plan.miner
    assert isinstance(miner, PairMiner | ItemsetMiner)
    if isinstance(miner, RuleMiner) and miner.searches_by_consequent:
        itemsets = search_by_consequent(run, baskets, miner.options, min_count, limit)
        if itemsets is not None:
            return itemsets
    itemsets, database = prepare_database(run, baskets, miner, min_count, min_item_count)
    if database is None:
        return itemsets
    if isinstance(miner, PairMiner):
        return run_pairs(run, baskets, miner, itemsets, database, limit)
    return run_search(run, baskets, miner, itemsets, database, limit)


def derive_rows(
    run: JobContext, baskets: Baskets, itemsets: MinedItemsets, min_strength: float | None = None
) -> RowSet:
    """Derive rules if the plan has that stage, and run its `attempt_steps`. Rules below `min_strength` are omitted."""
    plan = run.execution_plan
    rows: RowSet = itemsets
    if isinstance(plan.miner, RuleMiner):
        rows = derive_rules(run, baskets, plan.miner.options, itemsets, min_strength)
    return run_steps(run, baskets, rows, plan.attempt_steps)


def run_steps(run: JobContext, baskets: Baskets, rows: RowSet, steps: Sequence[Step]) -> RowSet:
    """Pass `rows` through `steps`, in order."""
    for step in steps:
        match step:
            case AdjustStep():
                rows = adjust_rows(run, baskets, rows, step)
            case AggregateStep():
                rows = aggregate_rows(run, baskets, rows, step)
            case FilterStep():
                rows = filter_rows(run, rows, step)
            case ChangeStep():
                rows = add_change_columns(run, rows, step)
            case RankStep():
                rows = rank_rows(run, rows, step)
            case ListBasketsStep():
                rows = list_baskets(run, baskets, rows)
    return rows
