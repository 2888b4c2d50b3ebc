"""Sorts rows of any kind and keeps the top ones: the `top_per_…` options, `flat`, `top_k` and `sort_by`."""

from msgspec.structs import replace

from fimjob.plan.execution import RankStep
from fimjob.stages.rank.order import RankOrder
from fimjob.stages.rank.sort import select_top_per_consequent, select_top_per_side, select_top_rows
from fimjob.stages.rows.row_sets import MinedRules, RowSet
from fimjob.stages.rows.rule_rows import ItemsetHasher
from fimjob.stages.task import JobContext


def rank_rows[R: RowSet](run: JobContext, rows: R, step: RankStep) -> R:
    """Return the rows that `step` keeps, sorted if `step.sorts_rows`."""
    options = run.job.selection
    key_seed, width = (rows.key_seed, rows.max_consequent_length) if isinstance(rows, MinedRules) else (0, 0)
    order = RankOrder(
        run.job.get_ranking(rows.kind), rows.basket_count, rows.items, ItemsetHasher(rows.items.size, key_seed), width
    )
    order = replace(order, is_lower_tail=options.is_lower_tail)
    chunks = [chunk for chunk in rows.chunks if chunk.row_count]
    if step.top_per_consequent:
        chunks = select_top_per_consequent(run, chunks, order, step.top_per_consequent)
    if step.top_per_antecedent or step.is_flat:
        limit = step.top_per_antecedent or rows.row_count
        chunks = select_top_per_side(run, chunks, replace(order, is_numbered=step.is_flat), limit)
    if step.sorts_rows:
        chunks = select_top_rows(run, chunks, order, step.top_k)
    return replace(rows, chunks=chunks, is_ordered=step.sorts_rows)
