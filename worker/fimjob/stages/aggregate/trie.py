"""Builds a trie of itemsets, so that itemsets that share their least frequent items share basket lookups."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fimjob.kernels.aggregate.lines import SortedBaskets, sort_baskets
from fimjob.kernels.aggregate.prefixes import UnmergedTrie, build_unmerged_trie
from fimjob.kernels.aggregate.trie import Trie
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.common.ranks import create_rank_workspace
from fimjob.kernels.compiler.jit import Int32s
from fimjob.kernels.read.item_counts import count_codes
from fimjob.offsets import compute_offsets


class ItemsetTrie(NamedTuple):
    """A trie, the node of each itemset, and the maximum itemset length. The root's FID equals the item count."""

    trie: Trie
    nodes: Int32s
    depth: int


def convert_to_fids(offsets: Int32s, codes: Int32s, fid_by_code: Int32s) -> SortedBaskets:
    """Convert lists of codes to lists of ascending FIDs, dropping the codes that have no FID."""
    workspace = create_rank_workspace(int(np.diff(offsets).max(initial=0)), int(fid_by_code.max(initial=0)) + 1)
    out = SortedBaskets(np.empty_like(offsets), np.empty(len(codes), np.int32), np.empty(len(codes), np.int32))
    sort_baskets(offsets, codes, fid_by_code, workspace, np.empty_like(workspace.fids), out)
    return SortedBaskets(out.offsets, out.fids[: out.offsets[-1]], out.sources[: out.offsets[-1]])


def build_trie(itemsets: IdLists, fid_by_id: Int32s) -> ItemsetTrie:
    """Build the trie of non-empty `itemsets`. The last element of `fid_by_id` maps the id -1."""
    offsets, fids = convert_to_fids(*itemsets, fid_by_id)[:2]
    last_nodes = np.empty(len(offsets) - 1, np.int32)
    sizes = np.zeros(np.diff(offsets).max(initial=0), np.int32)
    build_unmerged_trie(offsets, fids, False, UnmergedTrie(sizes, sizes, sizes), last_nodes)
    starts = compute_offsets(sizes, np.int32)
    unmerged = UnmergedTrie(starts[:-1].copy(), *np.empty((2, starts[-1]), np.int32))
    build_unmerged_trie(offsets, fids, True, unmerged, last_nodes)
    # Index -1 is the root.
    builder = _TrieBuilder(len(fid_by_id) - 1)
    nodes = np.zeros(starts[-1] + 1, np.int32)
    for first, end in pairwise(starts):
        nodes[first:end] = builder.add_level(nodes.take(unmerged.parents[first:end]), unmerged.fids[first:end])
    return builder.finish(nodes.take(last_nodes))


def merge_tries(tries: Sequence[Trie]) -> ItemsetTrie:
    """Merge `tries`. The result's `nodes` maps the concatenated nodes of `tries` to the merged nodes."""
    if len(tries) == 1:
        return ItemsetTrie(tries[0], np.arange(len(tries[0].fids), dtype=np.int32), _compute_depth(tries[0]))
    builder = _TrieBuilder(int(tries[0].fids[0]))
    nodes = [np.zeros(len(trie.fids), np.int32) for trie in tries]
    levels = [(0, 1)] * len(tries)
    while True:
        parents = [
            node_map[first:end].repeat(np.diff(trie.child_offsets[first : end + 1]))
            for trie, node_map, (first, end) in zip(tries, nodes, levels, strict=True)
        ]
        if not any(map(len, parents)):
            return builder.finish(np.concatenate(nodes))
        levels = [
            (trie.child_offsets[first], trie.child_offsets[end])
            for trie, (first, end) in zip(tries, levels, strict=True)
        ]
        fids = [trie.fids[first:end] for trie, (first, end) in zip(tries, levels, strict=True)]
        level_nodes = builder.add_level(np.concatenate(parents), np.concatenate(fids))
        for node_map, (first, end) in zip(nodes, levels, strict=True):
            node_map[first:end] = level_nodes[: end - first]
            level_nodes = level_nodes[end - first :]


def _compute_depth(trie: Trie) -> int:
    depth = 0
    first = trie.child_offsets[0]
    end = trie.child_offsets[1]
    while first < end:
        depth = depth + 1
        first = trie.child_offsets[first]
        end = trie.child_offsets[end]
    return depth


class _TrieBuilder:
    """Numbers nodes in level order, so that the children of a node are contiguous and in ascending FID order."""

    def __init__(self, item_count: int) -> None:
        self.depth = 0
        self._size = 1
        self._shift = item_count.bit_length()
        self._fids = [np.array([item_count], np.int32)]
        self._parents = [np.zeros(0, np.int32)]

    def add_level(self, parents: Int32s, fids: Int32s) -> Int32s:
        """Add a level, and return the child node for each (`parents[i]`, `fids[i]`)."""
        edges = parents.astype(np.int64) << self._shift | fids
        order = edges.argsort(kind="stable")  # This sort merges the runs of tries that are sorted already.
        edges = edges[order]
        is_new = np.diff(edges, prepend=-1) != 0
        nodes = np.empty(len(edges), np.int32)
        nodes[order] = is_new.cumsum(dtype=np.int32) + np.int32(self._size - 1)
        edges = edges[is_new]
        self._parents.append((edges >> self._shift).astype(np.int32))
        self._fids.append((edges & (1 << self._shift) - 1).astype(np.int32))
        self.depth = self.depth + 1
        self._size = self._size + len(edges)
        return nodes

    def finish(self, nodes: Int32s) -> ItemsetTrie:
        child_offsets = np.zeros(self._size + 1, np.int32)
        for parents in self._parents:
            count_codes(parents, child_offsets[1:])
        child_offsets[0] = 1
        np.cumsum(child_offsets, out=child_offsets)
        return ItemsetTrie(Trie(np.concatenate(self._fids), child_offsets), nodes, self.depth)
