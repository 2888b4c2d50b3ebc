"""Aggregates the baskets of each itemset in a trie, for sparse baskets and for any aggregate.

Each item has a queue of the baskets that contain it. The walk takes up to 64 baskets of one queue as a tile, in which
every more frequent item has one word, with a bit for each basket. A node below that item then takes one AND of words.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.aggregate.trie import Trie
from fimjob.kernels.common.bits import ONE, at, leading_zeros, popcount, prefetch, trailing_zeros
from fimjob.kernels.common.slices import copy_slice
from fimjob.kernels.common.vectors import VECTOR_ITEMS, fill_vector, find_item
from fimjob.kernels.compiler.jit import Bools, Int32s, Int64s, KernelRecord, Words, inline, kernel

TILE_BASKETS = 64
# A tile takes no further basket once it has this many lines.
MAX_TILE_LINES = 1 << 14


class AggregateSegment(NamedTuple):
    """Basket b has `fids[offsets[b]:offsets[b + 1]]`, ascending. `values` has `limb_count` numbers for each of them.

    `distinct_ids` numbers each basket's distinct value: first -1 for null, and then with equal ids adjacent. `strata`
    has each basket's stratum. Either is empty if the pass does not need it.
    """

    offsets: Int32s
    fids: Int32s
    values: Int64s
    limb_count: int
    distinct_ids: Int32s
    strata: Int32s


class NodeAggregates(NamedTuple):
    """The aggregates of each node. Except for `counts`, an array is empty if it is not requested.

    `repeats` counts the node's baskets that add no distinct id, and `customer_pairs` the pairs of its baskets that
    share one. `run_lengths` counts the baskets after the first that have its `last_distinct_ids`. The root gets only
    the aggregates of distinct ids.
    """

    counts: Int64s
    sums: Int64s  # indexed by (node, limb)
    repeats: Int64s
    last_distinct_ids: Int32s
    customer_pairs: Int64s
    run_lengths: Int64s
    stratum_counts: Int32s  # indexed by (node, stratum)
    stratum_count: int


class BasketQueues(NamedTuple):
    """FID f has the entries `starts[f]` to `ends[f]`: a basket in the low half, and the FID's position in the high.

    An FID gets entries only if `is_queued`. The others start at the last entry, which is scratch space.
    """

    starts: Int32s
    ends: Int32s
    entries: Int64s
    is_queued: Bools


class Tile(NamedTuple):
    """Some baskets of one queue. Bit i of `words[f]` is set if `baskets[i]` has the FID f; a line is one such bit.

    Basket i starts at `positions[i]` of the segment, and has the lines `line_offsets[i]` to `line_offsets[i + 1]`. A
    path of the trie is no longer than its basket, so `path_sums` has the sum down to depth d at the basket's line d.
    """

    baskets: Int32s
    positions: Int32s
    line_offsets: Int32s
    words: Words
    line_fids: Int32s
    line_bits: Int32s
    path_sums: Int64s  # indexed by (line, limb)


class _TileRuns(NamedTuple):
    """The `baskets` of a tile, and the segment's `distinct_ids`. `run_ends` is the result of `_mark_run_ends`."""

    baskets: Int32s
    distinct_ids: Int32s
    run_ends: np.uint64


class Matches(NamedTuple):
    """Records each basket of the nodes that are set in `is_listed`, which may be empty."""

    is_listed: Bools
    nodes: Int32s
    baskets: Int32s


class PendingNode(KernelRecord):
    """A node that has yet to be visited, with its baskets in the tile. The root's children have depth 0."""

    node: int
    depth: int
    word: int


class WalkState(KernelRecord):
    """The root's child whose queue is next, and the number of matches recorded."""

    child: int
    match_count: int


class TrieWalk(NamedTuple):
    """A resumable traversal. `stack` has capacity for the children of all nodes on one path."""

    state: WalkState
    stack: Annotated[NDArray[Any], PendingNode]
    tile: Tile
    matches: Matches


@kernel
def fill_queues(segment: AggregateSegment, queues: BasketQueues) -> None:
    """Append each basket to the queues of its items."""
    for basket in range(segment.offsets.size - 1):
        for position in range(segment.offsets[at(basket)], segment.offsets[at(basket + 1)]):
            fid = at(segment.fids[at(position)])
            end = queues.ends[fid]
            queues.entries[at(end)] = basket | np.int64(position) << 32
            queues.ends[fid] = end + queues.is_queued[fid]


@inline
def _build_tile(segment: AggregateSegment, queues: BasketQueues, fid: int, is_leaf: bool, tile: Tile) -> int:
    """Move the first baskets of the queue of `fid` into `tile`. Return the number of lines.

    If the node of `fid` `is_leaf`, each basket gets only the line of that FID.
    """
    first = int(queues.starts[at(fid)])
    basket_count = min(TILE_BASKETS, queues.ends[at(fid)] - first)
    # The baskets are far apart in memory, and in this loop their cache misses overlap.
    for bit in range(basket_count):
        entry = queues.entries[at(first + bit)]
        tile.baskets[at(bit)] = np.int32(entry)
        tile.positions[at(bit)] = start = entry >> 32 if is_leaf else segment.offsets[at(np.int32(entry))]
        prefetch(segment.fids, start)
        prefetch(segment.fids, start + VECTOR_ITEMS - 1)
        prefetch(segment.values, start * segment.limb_count)
        prefetch(segment.values, (entry >> 32) * segment.limb_count)
    bit = size = 0
    while bit < basket_count and size < MAX_TILE_LINES:
        start = int(tile.positions[at(bit)])
        end = (queues.entries[at(first + bit)] >> 32) + 1
        copy_slice(segment.fids, start, end, tile.line_fids, size)
        fill_vector(tile.line_bits, size, bit)
        for offset in range(VECTOR_ITEMS, end - start, VECTOR_ITEMS):
            fill_vector(tile.line_bits, size + offset, bit)
        size += end - start
        bit += 1
        tile.line_offsets[at(bit)] = size
    queues.starts[at(fid)] = first + bit
    for line in range(size):
        tile.words[at(tile.line_fids[at(line)])] |= ONE << np.uint64(tile.line_bits[at(line)] & 63)
    return size


@inline
def _find_line(tile: Tile, bit: int, fid: int) -> int:
    """Return the index of `fid` among the lines of the basket `bit`, which has it."""
    first = line = int(tile.line_offsets[at(bit)])
    size = tile.line_offsets[at(bit + 1)] - first
    while size > VECTOR_ITEMS:
        half = size >> 1
        line += half * int(tile.line_fids[at(line + half - 1)] < fid)
        size -= half
    return int(line + find_item(tile.line_fids, line, fid) - first)


@inline
def _add_values(pending: PendingNode, fid: int, segment: AggregateSegment, tile: Tile, sums: Int64s) -> None:
    limb_count, depth = segment.limb_count, pending.depth
    for limb in range(limb_count):
        total = 0
        word = np.uint64(pending.word)
        while word:
            bit = trailing_zeros(word)
            position = tile.positions[at(bit)] + _find_line(tile, bit, fid)
            sum_index = (tile.line_offsets[at(bit)] + depth) * limb_count + limb
            value = segment.values[at(position * limb_count + limb)]
            if depth:
                value += tile.path_sums[at(sum_index - limb_count)]
            tile.path_sums[at(sum_index)] = value
            total += value
            word &= word - ONE
        sums[at(pending.node * limb_count + limb)] += total


@inline
def _mark_run_ends(baskets: Int32s, basket_count: int, distinct_ids: Int32s) -> np.uint64:
    """Return a bit for each of the first `basket_count` of `baskets`, set if it is the last with its distinct id."""
    run_ends = ONE << np.uint64(basket_count - 1)
    for bit in range(basket_count - 1):
        is_end = distinct_ids[at(baskets[at(bit)])] != distinct_ids[at(baskets[at(bit + 1)])]
        run_ends |= np.uint64(is_end) << np.uint64(bit)
    return run_ends


@inline
def _count_runs(word: np.uint64, run_ends: np.uint64) -> int:
    """Return how many runs have a bit in `word`. The sum carries any other bit of a run into its last bit."""
    return int(popcount((((word & ~run_ends) + ~run_ends) | word) & run_ends))


@inline
def _add_distinct(node: int, word: np.uint64, runs: _TileRuns, totals: NodeAggregates) -> None:
    """Add to the node's repeats. Tiles and their bits are in basket order, so equal ids are adjacent."""
    baskets, distinct_ids, run_ends = runs
    if totals.run_lengths.size:
        _add_customer_pairs(node, word, runs, totals)
    is_continued = distinct_ids[at(baskets[at(trailing_zeros(word))])] == totals.last_distinct_ids[at(node)]
    totals.repeats[at(node)] += popcount(word) - _count_runs(word, run_ends) + int(is_continued)
    totals.last_distinct_ids[at(node)] = distinct_ids[at(baskets[at(63 - leading_zeros(word))])]


@inline
def _add_customer_pairs(node: int, word: np.uint64, runs: _TileRuns, totals: NodeAggregates) -> None:
    """Add to the node's customer pairs. Its `last_distinct_ids` must still be that of the previous tile."""
    last = totals.last_distinct_ids[at(node)]
    run_length = totals.run_lengths[at(node)]
    pair_count = 0
    while word:
        distinct_id = runs.distinct_ids[at(runs.baskets[at(trailing_zeros(word))])]
        run_length = (run_length + 1) & -int((distinct_id == last) & (distinct_id >= 0))
        pair_count += run_length
        last = distinct_id
        word &= word - ONE
    totals.run_lengths[at(node)] = run_length
    totals.customer_pairs[at(node)] += pair_count


@inline
def _add_strata(node: int, word: np.uint64, baskets: Int32s, strata: Int32s, totals: NodeAggregates) -> None:
    first = node * totals.stratum_count
    while word:
        totals.stratum_counts[at(first + strata[at(baskets[at(trailing_zeros(word))])])] += 1
        word &= word - ONE


@inline
def _record_matches(node: int, word: np.uint64, walk: TrieWalk) -> None:
    while word:
        walk.matches.nodes[walk.state.match_count] = node
        walk.matches.baskets[walk.state.match_count] = walk.tile.baskets[at(trailing_zeros(word))]
        walk.state.match_count += 1
        word &= word - ONE


@inline
def _visit_subtree(trie: Trie, root: int, segment: AggregateSegment, totals: NodeAggregates, walk: TrieWalk) -> int:
    """Aggregate the tile for `root` and the nodes below it, depth first. Return the number of steps."""
    stack, tile = walk.stack, walk.tile
    stack[0].node = root
    stack[0].depth = 0
    stack[0].word = tile.words[at(trie.fids[at(root)])]
    run_ends = np.uint64(0)
    if segment.distinct_ids.size:  # Each basket of the tile has the item of `root`.
        run_ends = _mark_run_ends(tile.baskets, popcount(np.uint64(stack[0].word)), segment.distinct_ids)
    size = 1
    steps = 0
    while size:
        size -= 1
        node = stack[at(size)].node
        word = np.uint64(stack[at(size)].word)
        depth = stack[at(size)].depth
        totals.counts[at(node)] += popcount(word)
        if segment.limb_count:
            _add_values(stack[at(size)], trie.fids[at(node)], segment, tile, totals.sums)
        if segment.distinct_ids.size:
            _add_distinct(node, word, _TileRuns(tile.baskets, segment.distinct_ids, run_ends), totals)
        if segment.strata.size:
            _add_strata(node, word, tile.baskets, segment.strata, totals)
        if walk.matches.is_listed.size and walk.matches.is_listed[at(node)]:
            _record_matches(node, word, walk)
        first_child, child = trie.child_offsets[at(node)], trie.child_offsets[at(node + 1)]
        steps += 4 + child - first_child
        while child > first_child:  # Whether a child has a basket is unpredictable, so this does not branch on it.
            child -= 1
            child_word = word & tile.words[at(trie.fids[at(child)])]
            stack[at(size)].node = child
            stack[at(size)].depth = depth + 1
            stack[at(size)].word = child_word
            size += int(child_word != 0)
    return steps


@kernel
def walk_queues(
    trie: Trie, segment: AggregateSegment, queues: BasketQueues, totals: NodeAggregates, walk: TrieWalk, max_steps: int
) -> int:
    """Resume `walk` until it has emptied the queues, or for about `max_steps` steps. Return the number of steps."""
    state, tile = walk.state, walk.tile
    steps = 0
    while state.child < trie.child_offsets[1] and steps < max_steps:
        fid = trie.fids[at(state.child)]
        if queues.starts[at(fid)] == queues.ends[at(fid)]:
            state.child += 1
            continue
        is_leaf = trie.child_offsets[at(state.child)] == trie.child_offsets[at(state.child + 1)]
        line_count = _build_tile(segment, queues, fid, is_leaf, tile)
        steps += line_count + _visit_subtree(trie, state.child, segment, totals, walk)
        for line in range(line_count):
            tile.words[at(tile.line_fids[at(line)])] = 0
    return steps


@kernel
def add_root_distinct(distinct_ids: Int32s, baskets: Int32s, totals: NodeAggregates) -> None:
    """Aggregate `distinct_ids` for the root, which has every basket. `baskets` is workspace for one tile."""
    for first in range(0, distinct_ids.size, TILE_BASKETS):
        for bit in range(TILE_BASKETS):
            baskets[bit] = first + bit
        basket_count = min(TILE_BASKETS, distinct_ids.size - first)
        runs = _TileRuns(baskets, distinct_ids, _mark_run_ends(baskets, basket_count, distinct_ids))
        _add_distinct(0, ~np.uint64(0) >> np.uint64(TILE_BASKETS - basket_count), runs, totals)
