"""Aggregates the itemsets of one trie, one segment at a time."""

import sys

import numpy as np

from fimjob.io import arrays
from fimjob.io.gathering import take_lists
from fimjob.kernels.aggregate.trie import TrieFrame, walk_bitsets
from fimjob.kernels.aggregate.walk import (
    MAX_TILE_LINES,
    TILE_BASKETS,
    AggregateSegment,
    BasketQueues,
    Matches,
    NodeAggregates,
    PendingNode,
    Tile,
    TrieWalk,
    WalkState,
    add_root_distinct,
    fill_queues,
    walk_queues,
)
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.common.slices import Segment
from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.kernels.compiler.jit import Int32s, Int64s
from fimjob.kernels.read.item_counts import count_codes
from fimjob.offsets import compute_offsets
from fimjob.plan.strategies import Strategy
from fimjob.stages.aggregate.trie import ItemsetTrie
from fimjob.stages.prepare.database import iter_bit_blocks
from fimjob.stages.task import TaskContext

_STEPS_PER_CALL = 1 << 25
_SAMPLE_BASKETS = 512
# Bitsets count one node in about this many baskets in the time of one step of the queue traversal.
_BASKETS_PER_STEP = 400


class TrieCounter:
    """Accumulates the `aggregates` of a trie's nodes. `customer_pairs` needs `distinct`.

    With `max_matches`, it also records the matching baskets, of which a segment may have up to that many.
    """

    def __init__(
        self,
        context: TaskContext,
        itemset_trie: ItemsetTrie,
        *,
        limb_count: int = 0,
        distinct: bool = False,
        customer_pairs: bool = False,
        stratum_count: int = 0,
        max_matches: int | None = None,
    ) -> None:
        self._context = context
        self._trie = trie = itemset_trie.trie
        self._depth = itemset_trie.depth
        self._item_count = int(trie.fids[0])
        size = len(trie.fids)
        self.aggregates = NodeAggregates(
            counts=arrays.zeros(size, np.int64),
            sums=arrays.zeros(size * limb_count, np.int64),
            repeats=arrays.zeros(size * distinct, np.int64),
            last_distinct_ids=arrays.empty(size * distinct, np.int32),
            customer_pairs=arrays.zeros(size * customer_pairs, np.int64),
            run_lengths=arrays.zeros(size * customer_pairs, np.int64),
            stratum_counts=arrays.zeros(size * stratum_count, np.int32),
            stratum_count=stratum_count,
        )
        self._walk = _create_walk(itemset_trie, limb_count, max_matches)
        self._is_queued = np.zeros(self._item_count, bool)
        self._is_queued[trie.fids[1 : trie.child_offsets[1]]] = True
        self._entries = np.empty(0, np.int64)  # Reused for all segments, to avoid page faults.
        # Bitsets support only counts. None means that the first segment decides which method is faster.
        self._uses_bitsets: bool | None = False if limb_count or distinct or max_matches is not None else None

    def start_partition(self) -> None:
        """Start a new partition, in which the distinct ids restart from 0."""
        self.aggregates.last_distinct_ids.fill(-1)

    def add(self, segment: AggregateSegment) -> None:
        if self._uses_bitsets is None:
            self._uses_bitsets = self._choose_bitsets(segment)
        if not self._uses_bitsets:
            self._add_by_queues(segment)
        elif not len(segment.strata):
            self._add_by_bitsets(IdLists(segment.offsets, segment.fids), self.aggregates.counts)
        else:
            stratum_counts = self.aggregates.stratum_counts.reshape(-1, self.aggregates.stratum_count)
            for stratum in np.flatnonzero(np.bincount(segment.strata)):
                baskets = np.flatnonzero(segment.strata == stratum).astype(np.int32)
                counts = arrays.zeros(len(stratum_counts), np.int64)
                self._add_by_bitsets(take_lists(IdLists(segment.offsets, segment.fids), baskets), counts)
                stratum_counts[:, stratum] += counts

    def get_matches(self) -> tuple[Int32s, Int32s]:
        """Return the node and the basket index of each match in the last segment that was added."""
        size = self._walk.state.match_count
        return self._walk.matches.nodes[:size], self._walk.matches.baskets[:size]

    def _choose_bitsets(self, segment: AggregateSegment) -> bool:
        """Return whether bitsets are cheaper. A sample of `segment` is traversed by queues, up to the bitsets' cost."""
        basket_count = len(segment.offsets) - 1
        node_count = len(self._trie.fids)
        sample = np.arange(0, basket_count, basket_count // _SAMPLE_BASKETS + 1, dtype=np.int32)
        offsets, fids = take_lists(IdLists(segment.offsets, segment.fids), sample)
        # Both methods read every basket once, and the per-node steps do not grow with the basket count.
        bitset_cost = (
            len(fids)
            + 2 * len(offsets)
            + node_count
            + (node_count + 4 * self._item_count) * len(sample) // _BASKETS_PER_STEP
        )
        steps = self._add_by_queues(segment._replace(offsets=offsets, fids=fids, strata=sample[:0]), bitset_cost)
        self.aggregates.counts.fill(0)
        return self._context.strategies.run_cheapest(
            Strategy("queue_aggregation", lambda: steps, lambda: False),
            Strategy("bitset_aggregation", lambda: bitset_cost, lambda: True),
        )

    def _add_by_queues(self, segment: AggregateSegment, max_steps: int = sys.maxsize) -> int:
        walk = self._walk
        steps = 0
        walk.state.child = 1
        walk.state.match_count = 0
        queues = self._build_queues(segment)
        add_root_distinct(segment.distinct_ids, walk.tile.baskets, self.aggregates)
        while walk.state.child < self._trie.child_offsets[1] and steps <= max_steps:
            self._context.check()
            quota = min(_STEPS_PER_CALL, max_steps - steps + 1)
            steps += walk_queues(self._trie, segment, queues, self.aggregates, walk, quota)
        return steps

    def _build_queues(self, segment: AggregateSegment) -> BasketQueues:
        counts = np.zeros(self._item_count, np.int32)
        count_codes(segment.fids, counts)
        offsets = compute_offsets(counts * self._is_queued, np.int32)
        if len(self._entries) < (size := int(offsets[-1]) + 1):
            del self._entries
            self._entries = arrays.empty(size + size // 16, np.int64)
        starts = np.where(self._is_queued, offsets[:-1], offsets[-1])
        queues = BasketQueues(starts, starts.copy(), self._entries[:size], self._is_queued)
        fill_queues(segment, queues)
        return queues

    def _add_by_bitsets(self, baskets: IdLists, counts: Int64s) -> None:
        trie = self._trie
        path = np.zeros(self._depth + 1, TrieFrame.dtype)
        is_used = np.bincount(trie.fids, minlength=self._item_count + 1)[:-1] > 0
        used_fids = np.flatnonzero(is_used).astype(np.int32)
        columns = (len(path) - 1 + is_used.cumsum(dtype=np.int32)).take(trie.fids, mode="clip")
        for block in iter_bit_blocks(self._context, Segment(*baskets), used_fids, self._item_count):
            bits = arrays.empty((len(path) + len(used_fids)) * block.width, np.uint64)
            bits[: block.width] = np.iinfo(np.uint64).max
            bits[len(path) * block.width :] = block.bits[: len(used_fids) * block.width]
            walk_bitsets(trie, columns, bits, block.width, path, counts)


def _create_walk(itemset_trie: ItemsetTrie, limb_count: int, max_matches: int | None) -> TrieWalk:
    """Allocate the workspace of `walk_queues`. Pages that it never writes take no memory."""
    trie = itemset_trie.trie
    item_count = int(trie.fids[0])
    max_lines = MAX_TILE_LINES + item_count + VECTOR_ITEMS
    baskets, positions, line_offsets = np.zeros((3, TILE_BASKETS + 1), np.int32)
    line_fids, line_bits = np.empty((2, max_lines), np.int32)
    path_sums = np.empty(max_lines * limb_count, np.int64)
    tile = Tile(baskets, positions, line_offsets, np.zeros(item_count, np.uint64), line_fids, line_bits, path_sums)
    is_listed = np.zeros(0 if max_matches is None else len(trie.fids), bool)
    if max_matches is not None:
        is_listed[itemset_trie.nodes] = True
    matches = Matches(is_listed, *np.empty((2, max_matches or 0), np.int32))
    max_child_count = int(np.diff(trie.child_offsets[1:]).max(initial=0))
    stack = np.empty(min(len(trie.fids), itemset_trie.depth * max_child_count) + 1, PendingNode.dtype)
    return TrieWalk(WalkState.zeros(), stack, tile, matches)
