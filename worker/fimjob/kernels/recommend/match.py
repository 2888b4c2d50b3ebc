"""Finds a basket's best rules in a trie of their antecedents.

A path from a root is an antecedent, and its last node lists the rules with that antecedent. A rule is identified by its
rank, 0 being the best. The traversal skips a subtree if the basket lacks its item, or if its best rank is too high.
Fallback rules have an empty antecedent and are not in the trie. Their ranks follow those of all other rules.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.common.bits import at
from fimjob.kernels.compiler.jit import Bools, Const, Int32s, Int64s, KernelRecord, inline, kernel


class TreeNode(KernelRecord):
    """One item of an antecedent. Nodes are in depth-first order, followed by a sentinel."""

    id: int
    after: int  # the first node that is not in its subtree
    best: int  # the best rank in its subtree
    first_rule: int  # where its rules start in `ranks`; they end where those of the next node start


class RuleTree(NamedTuple):
    """Each root has the key `group * items + id`, and the keys ascend. Rules with equal consequents share a number."""

    root_keys: Int64s
    root_nodes: Int64s
    nodes: Annotated[NDArray[Any], TreeNode]
    ranks: Int32s  # each node's rules, best first
    consequent_of_rank: Int32s  # also of the fallback rules
    consequent_offsets: Int32s
    consequent_ids: Int32s


@kernel
def match_basket(
    tree: RuleTree, ids: Int32s, size: int, group: int, in_basket: Bools, n: int, allows_repeats: bool
) -> int:
    """Match the basket `ids[:size]`. Write up to `n` ranks after it in `ids`, and return their number.

    One array is both input and output, because each argument adds to the overhead of a call from Python.
    """
    return _match_rules(tree, ids[:size], tree.root_nodes[:0], group, in_basket, ids[size : size + n], allows_repeats)


class EncodedQueries(NamedTuple):
    """Query q is the basket `basket_indices[q]` without `ids[hidden_positions[q]]`, or all of it if that is -1.

    Basket b is `ids[offsets[b]:offsets[b + 1]]`, and belongs to the group `groups[b]`.
    """

    offsets: Const[Int32s]
    ids: Int32s
    groups: Const[Int32s]
    basket_indices: Const[Int32s]
    hidden_positions: Const[Int32s]


@kernel
def match_queries(
    tree: RuleTree, queries: EncodedQueries, in_basket: Bools, roots: Int64s, best_ranks: Int32s, allows_repeats: bool
) -> None:
    """Match each query, writing its ranks to the start of its equal-sized slice of `best_ranks`.

    `roots` is workspace for the longest basket. Consecutive queries of one basket share its roots.
    """
    offsets, ids, groups, basket_indices, hidden_positions = queries
    n = len(best_ranks) // len(basket_indices)
    for query in range(len(basket_indices)):
        basket = basket_indices[query]
        position = hidden_positions[query]
        basket_ids = ids[offsets[basket] : offsets[basket + 1]]
        if query == 0 or basket != basket_indices[query - 1]:
            for index in range(len(basket_ids)):
                roots[index] = _find_root(tree, groups[basket] * len(in_basket) + basket_ids[index])
        hidden_id = 0
        if position >= 0:
            hidden_id = ids[at(position)]
            ids[at(position)] = -1
        query_ranks = best_ranks[query * n : (query + 1) * n]
        _match_rules(tree, basket_ids, roots, groups[basket], in_basket, query_ranks, allows_repeats)
        if position >= 0:
            ids[at(position)] = hidden_id


@kernel
def count_first_hits(
    tree: RuleTree,
    best_ranks: Const[Int32s],
    target_offsets: Const[Int32s],
    target_ids: Const[Int32s],
    is_target: Bools,
    hit_counts: Int64s,
) -> None:
    """Add 1 to `hit_counts[i]` for each query whose first consequent with one of its targets is at index i.

    `best_ranks` is the output of `match_queries`. `is_target` is indexed by id, and is all false before and after.
    """
    n = len(best_ranks) // (len(target_offsets) - 1)
    for query in range(len(target_offsets) - 1):
        targets = target_ids[target_offsets[query] : target_offsets[query + 1]]
        for item in targets:
            if item >= 0:
                is_target[at(item)] = True
        for index in range(n):
            rank = best_ranks[at(query * n + index)]
            if rank < 0:
                break
            if not _is_consequent_absent(tree, tree.consequent_of_rank[at(rank)], is_target):
                hit_counts[at(index)] += 1
                break
        for item in targets:
            if item >= 0:
                is_target[at(item)] = False


@inline
def _match_rules(
    tree: RuleTree,
    basket: Int32s,
    roots: Int64s,
    group: int,
    in_basket: Bools,
    best_ranks: Int32s,
    allows_repeats: bool,
) -> int:
    """Write the best rank of each of the best consequents to `best_ranks`, and return their number.

    `in_basket` is indexed by id, and is all false before and after. An id or group of -1 is in no rule. `roots`
    has the root of each item, or is empty.
    """
    for item in basket:
        if item >= 0:
            in_basket[at(item)] = True
    rank_count = 0
    rank_cutoff = len(tree.ranks)
    for index in range(len(basket)):
        node_index = -1
        if basket[index] >= 0:
            node_index = roots[index] if len(roots) else _find_root(tree, group * len(in_basket) + basket[index])
        end = tree.nodes[at(node_index)].after if node_index >= 0 else -1
        while node_index < end:
            node = tree.nodes[at(node_index)]
            if node.best >= rank_cutoff or not in_basket[at(node.id)]:
                node_index = node.after
                continue
            node_index += 1
            for rule in range(node.first_rule, tree.nodes[at(node_index)].first_rule):
                rank = tree.ranks[at(rule)]
                if rank >= rank_cutoff:
                    break
                if allows_repeats or _is_consequent_absent(tree, tree.consequent_of_rank[at(rank)], in_basket):
                    rank_count = _insert_rank(tree, rank, best_ranks, rank_count)
                    if rank_count == len(best_ranks):
                        rank_cutoff = best_ranks[at(rank_count - 1)]
    for fallback_rank in range(len(tree.ranks), len(tree.consequent_of_rank)):
        if rank_count == len(best_ranks):
            break
        if allows_repeats or _is_consequent_absent(tree, tree.consequent_of_rank[at(fallback_rank)], in_basket):
            rank_count = _insert_rank(tree, fallback_rank, best_ranks, rank_count)
    for item in basket:
        if item >= 0:
            in_basket[at(item)] = False
    return rank_count


@inline
def _find_root(tree: RuleTree, key: int) -> int:
    """Return the node index of the root with this `key`, or -1."""
    first = 0
    size = len(tree.root_keys)
    while size > 1:
        half = size >> 1
        first += half * (tree.root_keys[at(first + half)] <= key)
        size -= half
    return np.int64(tree.root_nodes[at(first)]) if size and tree.root_keys[at(first)] == key else -1  # type: ignore[return-value]


@inline
def _is_consequent_absent(tree: RuleTree, consequent: int, in_basket: Bools) -> bool:
    """Return whether the basket contains none of the consequent's items."""
    for position in range(tree.consequent_offsets[at(consequent)], tree.consequent_offsets[at(consequent + 1)]):
        if in_basket[at(tree.consequent_ids[at(position)])]:
            return False
    return True


@inline
def _insert_rank(tree: RuleTree, rank: int, best_ranks: Int32s, rank_count: int) -> int:
    """Insert `rank` into the first `rank_count` sorted ranks, unless its consequent has a better one. Return the new
    count.

    It replaces a worse rule with the same consequent, or else the last rule if `best_ranks` is full.
    """
    consequent = tree.consequent_of_rank[at(rank)]
    position = 0
    while position < rank_count and tree.consequent_of_rank[at(best_ranks[at(position)])] != consequent:
        position += 1
    if position < rank_count and best_ranks[at(position)] <= rank:
        return rank_count
    position = min(position, len(best_ranks) - 1)
    rank_count = max(rank_count, position + 1)
    while position and best_ranks[at(position - 1)] > rank:
        best_ranks[at(position)] = best_ranks[at(position - 1)]
        position -= 1
    best_ranks[at(position)] = rank
    return rank_count
