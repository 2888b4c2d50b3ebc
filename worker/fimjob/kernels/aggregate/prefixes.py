"""Builds an unmerged trie, in which an itemset shares nodes only with the previous itemset.

Adjacent rows of a result have most of their items in common, so few nodes remain to be merged by hashing.
"""

from typing import NamedTuple

from fimjob.kernels.common.bits import at
from fimjob.kernels.compiler.jit import Const, Int32s, kernel


class UnmergedTrie(NamedTuple):
    """The nodes of each depth are contiguous, and `ends[d]` is the next free node index at depth d."""

    ends: Int32s
    parents: Int32s  # node indices
    fids: Int32s


@kernel
def build_unmerged_trie(
    offsets: Const[Int32s], fids: Const[Int32s], is_writing: bool, trie: UnmergedTrie, last_nodes: Int32s
) -> None:
    """Insert each list of ascending FIDs in reverse, and record its last node. Unless `is_writing`, only count in
    `ends`.

    The previous list's nodes are the last ones at each depth. A node at depth 0 has the parent -1.
    """
    ends = trie.ends
    previous_length = 0
    for row in range(offsets.size - 1):
        start, end = int(offsets[at(row)]), int(offsets[at(row + 1)])
        length = end - start
        shared = 0
        max_shared = min(length, previous_length)
        while shared < max_shared and fids[at(end - 1 - shared)] == fids[at(start - 1 - shared)]:
            shared += 1
        node = ends[at(shared - 1)] - 1 if shared else -1
        for depth in range(shared, length):
            new_node = ends[at(depth)]
            if is_writing:
                trie.parents[at(new_node)] = node
                trie.fids[at(new_node)] = fids[at(end - 1 - depth)]
            node = new_node
            ends[at(depth)] = new_node + 1
        last_nodes[at(row)] = node
        previous_length = length
