"""Applies `different` and `same` to input rows. Item classes are equal in all groups, so rows are filtered once."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fimjob.io.arrow import from_numpy
from fimjob.io.scratch import Blob
from fimjob.messages import format_count
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.items import Items, append_classes, load_item_table
from fimjob.stages.read.batches import store_batch
from fimjob.stages.read.labels.properties import ItemConstraints
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.row_sets import InputRows
from fimjob.stages.rows.rule_chunks import read_rules, store_rules
from fimjob.stages.score.reading import STAGE
from fimjob.stages.shuffle import run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext


def filter_by_constraints(run: JobContext, input_rows: InputRows, constraints: ItemConstraints) -> InputRows:
    """Return the `input_rows` whose items all have a value for the options in `constraints`, and satisfy them."""
    [classified_items] = run.map(STAGE, [ClassifyItems(input_rows.items, constraints)])
    with BlobScope(run, classified_items.table):
        outcomes = run_consuming_tasks(
            run, STAGE, [FilterByConstraints(chunk, classified_items) for chunk in input_rows.chunks]
        )
    selected = replace(input_rows, chunks=[chunk for outcome in outcomes for chunk in outcome.chunks])
    options = " and ".join(f"`{name}`" for name in constraints.rows)
    missing_count = sum(outcome.missing_count for outcome in outcomes)
    reason = f", {missing_count:,} of them for an item with no value" if missing_count else ""
    run.log_note(
        f"{options} left out {format_count(input_rows.row_count - selected.row_count, 'row')}{reason}",
        warning=missing_count > 0 or not selected.row_count,
    )
    return selected


class ClassifyItems(Task[Items], frozen=True):
    """Build the table of the items that have all classes. Its count column holds each item's id in `items`."""

    items: Items
    classes: ItemConstraints

    def run(self, context: TaskContext) -> Items:
        values = load_item_table(context, self.items).values
        columns = append_classes(context, [values, from_numpy(np.arange(len(values)))], self.classes)
        return Items(store_batch(context, *columns).blob, len(columns[0]), len(values))


class ConstraintOutcome(Struct):
    chunks: list[Chunk]
    used: list[Blob]
    missing_count: int


class FilterByConstraints(Task[ConstraintOutcome], frozen=True):
    chunk: Chunk
    classified_items: Items

    def run(self, context: TaskContext) -> ConstraintOutcome:
        table = load_item_table(context, self.classified_items)
        input_rows = read_rules(context, self.chunk)
        index_by_id = np.full(self.classified_items.distinct_count, -1, np.int32)
        index_by_id[table.counts] = np.arange(self.classified_items.size)
        offsets, ids = input_rows.take_itemsets()
        indices = index_by_id[ids]
        rows = np.arange(self.chunk.row_count, dtype=np.int32).repeat(np.diff(offsets))
        keep_mask = np.ones(self.chunk.row_count, bool)
        keep_mask[rows[indices < 0]] = False
        missing_count = len(keep_mask) - int(keep_mask.sum())
        for violating_rows in table.find_violating_rows(rows[indices >= 0], indices[indices >= 0]).values():
            keep_mask[violating_rows] = False
        return ConstraintOutcome(store_rules(context, input_rows.select(keep_mask)), [self.chunk.blob], missing_count)
