"""The filter step: drops rows by their aggregates, which mining cannot test."""

from msgspec import Struct
from msgspec.structs import replace

from fimjob.io.scratch import Blob
from fimjob.plan.execution import FilterStep
from fimjob.stages.prepare.items import Items
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.row_sets import EmptyReason, RowSet
from fimjob.stages.rows.rule_chunks import load_rules, store_rules
from fimjob.stages.shuffle import run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext


def filter_rows[R: RowSet](run: JobContext, rows: R, step: FilterStep) -> R:
    """Return the rows whose column `distinct` reaches `step.min_distinct`."""
    if not rows.row_count:
        return rows
    tasks = [FilterRows(chunk, rows.items, rows.basket_count, step) for chunk in rows.chunks if chunk.row_count]
    outcomes = run_consuming_tasks(run, "select", tasks)
    rows = replace(rows, chunks=[chunk for outcome in outcomes for chunk in outcome.chunks])
    reason = EmptyReason("min_distinct", max(outcome.max_distinct for outcome in outcomes))
    return rows if rows.row_count else replace(rows, empty_reason=reason)


class FilteredRows(Struct):
    """The rows that pass, and the maximum of `distinct` among all the rows that were tested."""

    chunks: list[Chunk]
    used: list[Blob]
    max_distinct: int


class FilterRows(Task[FilteredRows], frozen=True):
    chunk: Chunk
    items: Items
    basket_count: int
    step: FilterStep

    def run(self, context: TaskContext) -> FilteredRows:
        rows = load_rules(context, [self.chunk], self.items)
        distinct_counts = rows.get_numeric_column("distinct", self.basket_count)
        chunks = store_rules(context, rows.select(distinct_counts >= self.step.min_distinct))
        return FilteredRows(chunks, [self.chunk.blob], int(distinct_counts.max()))
