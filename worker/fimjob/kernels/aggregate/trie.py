"""A trie of itemsets, and its traversal over the bitsets of dense baskets.

A path runs from an itemset's rarest item to its most frequent one, so FIDs fall along it.
"""

from typing import Annotated, Any, NamedTuple

from numpy.typing import NDArray

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.bitsets import count_common, intersect
from fimjob.kernels.compiler.jit import Int32s, Int64s, KernelRecord, Words, kernel


class Trie(NamedTuple):
    """Node n adds `fids[n]`, and has the children `child_offsets[n]` to `child_offsets[n + 1]`.

    Node 0 is the empty itemset. Its FID is the number of items.
    """

    fids: Int32s
    child_offsets: Int32s


class TrieFrame(KernelRecord):
    """The children of one node on the path that have yet to be visited."""

    child: int
    end: int


TrieFrames = Annotated[NDArray[Any], TrieFrame]


@kernel
def walk_bitsets(trie: Trie, columns: Int32s, bits: Words, width: int, path: TrieFrames, counts: Int64s) -> None:
    """Add each node's baskets in one block to `counts`.

    `bits` has one bitset of `width` words for each level of the `path`, and then the items'. The first is all ones.
    The item of node n has bitset number `columns[n]`.
    """
    path[0].child = trie.child_offsets[0]
    path[0].end = trie.child_offsets[1]
    depth = 1
    while depth:
        frame = path[depth - 1]
        if frame.child == frame.end:
            depth -= 1
            continue
        node = at(frame.child)
        frame.child += 1
        parent = (depth - 1) * width
        item_offset = columns[node] * width
        if trie.child_offsets[node] == trie.child_offsets[at(node + 1)]:
            counts[node] += count_common(bits, parent, item_offset, width)
        else:
            count = intersect(bits, depth * width, parent, item_offset, width)
            counts[node] += count
            path[depth].child = trie.child_offsets[node]
            path[depth].end = trie.child_offsets[at(node + 1)]
            depth += int(count > 0)
