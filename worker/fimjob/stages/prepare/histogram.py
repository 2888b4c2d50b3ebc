"""The histogram of the items' counts, from which a threshold can be chosen before any mining."""

from collections import Counter

import numpy as np
from msgspec import Struct

from fimjob.io.arrow import to_numpy
from fimjob.stages.prepare.names import match_items, resolve_item_names
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import SpilledBatch, load_batch
from fimjob.stages.task import JobContext, Task, TaskContext


class CountHistogram(Struct, frozen=True):
    """`item_counts[i]` non-excluded items have the count `counts[i]`. `counts` is descending."""

    counts: list[int]
    item_counts: list[int]


def build_count_histogram(run: JobContext, baskets: Baskets) -> CountHistogram:
    excluded = resolve_item_names(baskets, getattr(run.job.selection, "exclude", ()))
    histogram: Counter[int] = Counter()
    for partial_histogram in run.map("count", [BuildPartialHistogram(batch, excluded) for batch in baskets.totals]):
        histogram.update(dict(partial_histogram))
    descending_counts = sorted(histogram, reverse=True)
    return CountHistogram(descending_counts, [histogram[count] for count in descending_counts])


class BuildPartialHistogram(Task[list[tuple[int, int]]], frozen=True):
    """Return (count, number of items with that count) pairs for one batch of item totals."""

    totals: SpilledBatch
    excluded: list[str]

    def run(self, context: TaskContext) -> list[tuple[int, int]]:
        values, counts = load_batch(context, self.totals)
        distinct, item_counts = np.unique(to_numpy(counts)[~match_items(values, self.excluded)], return_counts=True)
        return list(zip(distinct.tolist(), item_counts.tolist(), strict=True))
