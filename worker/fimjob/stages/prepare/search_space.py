"""Counts the items that a job's rows could contain, for the multiple-testing correction of `significance`."""

import numpy as np

from fimjob.io.arrow import to_numpy
from fimjob.plan.significance import SearchSpace, compute_log_critical_values
from fimjob.spec.mining import Pairs, Rules
from fimjob.stages.prepare.names import match_items, resolve_item_names
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import SpilledBatch, load_batch
from fimjob.stages.read.window_items import is_window_item
from fimjob.stages.task import JobContext, Task, TaskContext


def derive_log_critical_values(run: JobContext, baskets: Baskets, mining: Pairs | Rules) -> list[float]:
    """Return the log critical values of `mining` on `baskets`, or an empty list if `significance` is not set."""
    if mining.significance is None:
        return []
    space = measure_search_space(run, baskets, mining)
    if isinstance(mining, Pairs):
        return compute_log_critical_values(mining.significance, space, max_length=2)
    return compute_log_critical_values(mining.significance, space, mining.max_length, mining.max_consequent_length)


def measure_search_space(run: JobContext, baskets: Baskets, mining: Pairs | Rules) -> SearchSpace:
    """Count all non-excluded items, including infrequent ones, by the rule sides on which they are allowed."""
    sides = (mining.antecedent, mining.consequent) if isinstance(mining, Rules) else ((), ())
    left, right = (resolve_item_names(baskets, names) if names else None for names in sides)
    excluded = resolve_item_names(baskets, mining.exclude)
    partial_spaces = run.map(
        "count", [CountBySide(batch, excluded, left, right, bool(baskets.window)) for batch in baskets.totals]
    )
    return SearchSpace(*map(sum, zip(SearchSpace(0), *partial_spaces, strict=True)))


class CountBySide(Task[SearchSpace], frozen=True):
    """Compute the search space of one batch of item totals. A side that is None allows every item."""

    totals: SpilledBatch
    excluded: list[str]
    left: list[str] | None
    right: list[str] | None
    has_window: bool

    def run(self, context: TaskContext) -> SearchSpace:
        values, counts = load_batch(context, self.totals)
        is_allowed = (to_numpy(counts) > 0) & ~match_items(values, self.excluded)
        left, right = (
            is_allowed if side is None else is_allowed & match_items(values, side) for side in (self.left, self.right)
        )
        if self.has_window:
            is_window = is_window_item(values)
            left = left & ~is_window
            right = right & is_window
        return SearchSpace(*(int(np.count_nonzero(side)) for side in (left & right, left & ~right, right & ~left)))
