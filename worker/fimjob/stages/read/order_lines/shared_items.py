"""Builds one dictionary for the items of all order lines, if it fits in the memory of every task.

The shuffle then moves only integer codes. Otherwise each batch that it writes carries a dictionary of its items.
"""

import pyarrow as pa

from fimjob.io.input.values import concat_canonical, enumerate_values
from fimjob.plan.memory import Budget
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.batches import HASHED_TEXT_BYTES, SpilledBatch, estimate_grouping_cost, load_batch, store_batch
from fimjob.stages.read.outcome import ReadOutcome
from fimjob.stages.read.partition import compute_min_partitions, get_partition_capacity
from fimjob.stages.shuffle import MAX_PARTITIONS
from fimjob.stages.task import JobContext, Task, TaskContext


def merge_item_dictionaries(known_items: pa.Array | None, new_items: pa.Array, budget: Budget) -> pa.Array | None:
    """Return the union of two dictionaries, or None if it is too large to share."""

    def is_within_budget(items: pa.Array) -> bool:
        return bool(3 * items.nbytes + HASHED_TEXT_BYTES * len(items) <= get_partition_capacity(budget) // 4)

    items = (
        enumerate_values(concat_canonical([known_items, new_items]))[1]
        if known_items is not None and is_within_budget(new_items)
        else new_items
    )
    return items if is_within_budget(items) else None


def build_shared_dictionary(run: JobContext, stage: str, outcome: ReadOutcome) -> SpilledBatch | None:
    """Return the shared dictionary, or None if the items are small integers or too many, or no shuffle is needed."""
    batches = outcome.line_items
    is_shared = not outcome.has_no_dictionary
    is_shared &= compute_min_partitions(run, estimate_grouping_cost(outcome.order_lines), run.slots) > 1
    while is_shared and len(batches) > 1:
        tasks = [
            MergeItemDictionaries(batches[first : first + MAX_PARTITIONS])
            for first in range(0, len(batches), MAX_PARTITIONS)
        ]
        with BlobScope(run, batches):
            merged = run.map(stage, tasks)
        batches = list(filter(None, merged))
        is_shared = all(merged)
    with BlobScope(run, batches) as scope:
        return scope.detach(batches[0]) if is_shared else None


class MergeItemDictionaries(Task[SpilledBatch | None], frozen=True):
    batches: list[SpilledBatch]

    def run(self, context: TaskContext) -> SpilledBatch | None:
        items = None
        for batch in self.batches:
            context.check()
            if (items := merge_item_dictionaries(items, load_batch(context, batch)[0], context.budget)) is None:
                return None
        return store_batch(context, items)
