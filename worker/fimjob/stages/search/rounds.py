"""A global round: counts the overfrequent prefixes' columns on groups of segments, sums them, and
expands the prefixes.
"""

import numpy as np

from fimjob.io import arrays
from fimjob.io.scratch import Blob
from fimjob.kernels.search.project import ColumnCounts, count_block
from fimjob.offsets import compute_offsets
from fimjob.stages.prepare.database import stream_segments
from fimjob.stages.search.bit_blocks import BitBlocks
from fimjob.stages.search.query import PrefixBatch, SearchOutcome, SearchQuery
from fimjob.stages.search.searcher import Searcher
from fimjob.stages.task import Task, TaskContext


class CountBatch(Task[Blob], frozen=True):
    """Count a batch of prefixes on group number `split` of `split_count` groups of segments."""

    query: SearchQuery
    batch: PrefixBatch
    split: int
    split_count: int

    def run(self, context: TaskContext) -> Blob:
        frontier = self.batch.load(context)
        offsets = compute_offsets(frontier.count_columns())
        totals = ColumnCounts(offsets, arrays.zeros(offsets[-1], np.int64))
        blocks = BitBlocks(context, self.query, frontier, np.arange(len(frontier.prefixes)))
        for segment in stream_segments(context, self.query.database.segments[self.split :: self.split_count]):
            blocks.apply(count_block, segment, totals, self.query.kind == "maximal")
        return context.scratch.put(totals.counts)

    def get_weight(self) -> float:
        return self.batch.cost / self.split_count


class StepBatch(Task[SearchOutcome], frozen=True):
    """Sum a batch's partial counts, and expand each prefix by one level."""

    query: SearchQuery
    batch: PrefixBatch
    counts: list[Blob]

    def run(self, context: TaskContext) -> SearchOutcome:
        frontier = self.batch.load(context)
        outcome = SearchOutcome()
        offsets = compute_offsets(frontier.count_columns())
        totals = arrays.zeros(offsets[-1], np.int64)
        for blob in self.counts:
            context.check()
            totals += context.scratch.get(blob)[0]
        Searcher(context, self.query, frontier, outcome).step(offsets[:-1], totals)
        return outcome

    def get_weight(self) -> float:
        return self.batch.cost
