"""Converts the items of a windowed job's result back to those of the input."""

import numpy as np
from msgspec.structs import replace

from fimjob.io.arrow import from_numpy, take
from fimjob.io.input.values import enumerate_values
from fimjob.io.scratch import Blob
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import store_batch
from fimjob.stages.read.columns import find_last_rows
from fimjob.stages.read.window_items import to_input_items
from fimjob.stages.rows.row_sets import ResultRows
from fimjob.stages.score.encoding import count_items
from fimjob.stages.task import JobContext, Task, TaskContext


def restore_input_items(run: JobContext, baskets: Baskets, rows: ResultRows) -> ResultRows:
    """Return `rows` with a table that has each input item once, with its count in the baskets themselves."""
    [(table, id_map)] = run.map("count", [MergeWindowItems(rows.items, baskets.input_item_type)])
    with BlobScope(run, table):
        items = replace(
            count_items(run, baskets, table), distinct_count=baskets.input_item_count, has_window_items=False
        )
    return replace(rows, items=items, id_map=id_map, window=baskets.window)


class MergeWindowItems(Task[tuple[Blob, Blob]], frozen=True):
    """Store a table of the input items behind `items`, with counts of 0, and the new id of each id of `items`."""

    items: Items
    item_type: str

    def run(self, context: TaskContext) -> tuple[Blob, Blob]:
        table = load_item_table(context, self.items)
        new_ids, texts = enumerate_values(to_input_items(table.values))
        columns = [to_input_items(texts, self.item_type), from_numpy(np.zeros(len(texts), np.int64))]
        if table.labels is not None:
            columns.append(take(table.labels, find_last_rows(new_ids, len(texts))))
        return store_batch(context, *columns).blob, context.scratch.put(new_ids.copy())
