"""Counts rows in the baseline, and moves the outcome to extra columns, so that they can be counted again."""

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from fimjob.io.arrow import from_numpy
from fimjob.io.output.schema import BASELINE_PREFIX, MINED_PREFIX
from fimjob.io.scratch import Blob
from fimjob.plan.execution import AggregateStep, ComputedColumns
from fimjob.stages.aggregate import aggregate_rows
from fimjob.stages.compare.sides import STAGE
from fimjob.stages.null_model import adjust_rows
from fimjob.stages.read import Baskets
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.extras import get_extra_fields, with_extras
from fimjob.stages.rows.row_sets import RowSet
from fimjob.stages.rows.rule_chunks import group_chunks_by_slots, iter_rule_batches, store_rules
from fimjob.stages.rows.rule_rows import POSITION
from fimjob.stages.score.encoding import count_items
from fimjob.stages.shuffle import list_blobs, run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext

# The extra columns that only the test for change reads. They are not written.
BASELINE_ANTECEDENT_COUNT = "baseline_antecedent_count"
BASELINE_BASKET_COUNT = "baseline_basket_count"


def bind_side[R: RowSet](run: JobContext, side: Baskets, rows: R) -> R:
    """Return `rows` with the item counts and the basket count of `side`. `distinct_count` stays that of both sides."""
    items = replace(count_items(run, side, rows.items.table), distinct_count=rows.items.distinct_count)
    return replace(rows, items=items, basket_count=side.count)


def add_baseline_columns[R: RowSet](
    run: JobContext, baseline: Baskets, rows: R, step: AggregateStep, columns: ComputedColumns
) -> R:
    """Return a copy of `rows` with their count, measures and aggregates in `baseline`, under prefixed names."""
    counted = aggregate_rows(run, baseline, bind_side(run, baseline, rows), step)
    if adjust_step := run.execution_plan.baseline_adjust_step:
        counted = adjust_rows(run, baseline, counted, adjust_step)
    input_fields = get_extra_fields(rows)
    fields = [
        pa.field("count", pa.int64()),
        *(pa.field(name, pa.float64()) for name in columns.measures),
        *(field for field in get_extra_fields(counted) if field not in input_fields),
    ]
    tasks = [
        PrefixColumns(chunks, baseline.count, columns)
        for chunks in group_chunks_by_slots(run, counted.chunks if counted.row_count else [])
    ]
    chunks = [chunk for outcome in run_consuming_tasks(run, STAGE, tasks) for chunk in outcome.chunks]
    fields = [field.with_name(BASELINE_PREFIX + field.name) for field in fields]
    return with_extras(replace(rows, chunks=chunks), fields + input_fields)


class TransformedRows(Struct):
    chunks: list[Chunk]
    used: list[Blob]


class PrefixColumns(Task[TransformedRows], frozen=True):
    """Store the counts, measures and aggregates of `chunks` as extra columns that start with `BASELINE_PREFIX`."""

    chunks: list[Chunk]
    basket_count: int
    columns: ComputedColumns

    def run(self, context: TaskContext) -> TransformedRows:
        chunks = []
        for rules in iter_rule_batches(context, self.chunks):
            extras = {
                name if name == POSITION or name.startswith(MINED_PREFIX) else BASELINE_PREFIX + name: column
                for name, column in rules.extras.items()
            }
            for name in ("count", *self.columns.measures):
                values = rules.get_numeric_column(name, self.basket_count, self.columns.is_lower_tail)
                extras[BASELINE_PREFIX + name] = from_numpy(values, ~np.isnan(values))
            extras[BASELINE_ANTECEDENT_COUNT] = from_numpy(rules.antecedent_counts)
            extras[BASELINE_BASKET_COUNT] = from_numpy(np.full(len(rules.rows), self.basket_count))
            chunks += store_rules(context, rules._replace(extras=extras))
        return TransformedRows(chunks, list_blobs(self.chunks))
