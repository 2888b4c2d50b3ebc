"""Applies a kernel to prefixes and a segment's bitsets: rounds use it to count, and shards to project."""

from collections.abc import Callable

import numpy as np

from fimjob.kernels.common.slices import Segment
from fimjob.kernels.compiler.jit import Int64s, Words
from fimjob.kernels.search.frontier import Frontier, mark_items
from fimjob.stages.prepare.database import iter_bit_blocks
from fimjob.stages.search.query import SearchQuery
from fimjob.stages.task import TaskContext


class BitBlocks:
    """The bitsets of only those items that the prefixes at `prefix_indices` use."""

    def __init__(self, context: TaskContext, query: SearchQuery, frontier: Frontier, prefix_indices: Int64s) -> None:
        self._context = context
        self._frontier = frontier
        self._prefix_indices = prefix_indices
        used = np.zeros(query.database.item_count, np.bool_)
        mark_items(frontier, prefix_indices, used)
        used[query.database.included] = False  # Every basket of D′ holds these.
        self._fids = np.flatnonzero(used).astype(np.int32)
        self._index_by_fid = np.full(len(used), -1, np.int32)
        self._index_by_fid[self._fids] = np.arange(len(self._fids))

    def apply(self, kernel: Callable[..., int], segment: Segment | Words, *arguments: object) -> None:
        for block in (
            iter_bit_blocks(self._context, segment, self._fids, len(self._index_by_fid))
            if len(self._prefix_indices)
            else ()
        ):
            done = 0
            words = np.empty(block.width + 1, np.int32)
            while done < len(self._prefix_indices):
                self._context.check()
                done += kernel(
                    self._frontier, self._prefix_indices[done:], block, self._index_by_fid, words, *arguments
                )
