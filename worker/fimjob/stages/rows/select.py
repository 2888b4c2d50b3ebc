"""Filters mined itemsets by their length and items."""

import numpy as np
from msgspec.structs import replace

from fimjob.offsets import compute_offsets
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.row_sets import MinedItemsets
from fimjob.stages.task import JobContext, Task, TaskContext


def select_rows(run: JobContext, itemsets: MinedItemsets, *, min_length: int, included: list[int]) -> MinedItemsets:
    """Return the itemsets that have at least `min_length` items and contain all `included` ids."""
    with BlobScope(run, itemsets.chunks):
        chunks = run.map("select", [SelectRows(chunk, min_length, included) for chunk in itemsets.chunks])
    return replace(itemsets, chunks=chunks)


class SelectRows(Task[Chunk], frozen=True):
    chunk: Chunk
    min_length: int
    included: list[int]

    def run(self, context: TaskContext) -> Chunk:
        offsets, ids, counts = unpack.load_itemsets(context, self.chunk)
        lengths = np.diff(offsets)
        keep_mask = lengths >= self.min_length
        if self.included:
            keep_mask &= np.diff(compute_offsets(np.isin(ids, self.included))[offsets]) == len(self.included)
        rows = unpack.ItemsetRows(
            compute_offsets(lengths[keep_mask], np.int32), ids[np.repeat(keep_mask, lengths)], counts[keep_mask]
        )
        return unpack.store_itemsets(context, rows)
