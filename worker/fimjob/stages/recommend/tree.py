"""Builds the tree of antecedents that `kernels.recommend.match` traverses."""

import numpy as np

from fimjob.io.arrow import from_numpy
from fimjob.io.gathering import take_lists
from fimjob.io.input.values import compute_group_ids
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Int32s, Int64Matrix
from fimjob.kernels.recommend.match import RuleTree, TreeNode
from fimjob.stages.rank.order import sort_key_indices
from fimjob.stages.read.columns import find_last_rows
from fimjob.stages.rows.lists import iter_list_columns

EMPTY_TREE = RuleTree(
    root_keys=np.zeros(0, np.int64),
    root_nodes=np.zeros(0, np.int64),
    nodes=np.zeros(1, TreeNode.dtype),
    ranks=np.zeros(0, np.int32),
    consequent_of_rank=np.zeros(0, np.int32),
    consequent_offsets=np.zeros(1, np.int32),
    consequent_ids=np.zeros(0, np.int32),
)


def build_tree(antecedents: IdLists, consequents: IdLists, groups: Int32s, item_count: int) -> RuleTree:
    """Build the tree of rules that are ordered best first, and whose ids are below `item_count`.

    `consequents` has at least one row. Its rows beyond those of `antecedents` are the fallback rules.
    """
    consequent_ids, consequent_count = compute_group_ids(
        [from_numpy(column) for column in iter_list_columns(consequents)]
    )
    offsets, ids = take_lists(consequents, find_last_rows(consequent_ids, consequent_count))
    tree = EMPTY_TREE._replace(consequent_of_rank=consequent_ids, consequent_offsets=offsets, consequent_ids=ids)
    if not len(groups):
        return tree
    keys = _build_path_keys(antecedents, groups, item_count)
    ranks = sort_key_indices(keys)
    keys = keys[ranks]
    paths = keys[:, 1:-1]
    lengths = np.diff(antecedents.offsets)[ranks]

    # A rule adds one node per item of its path, starting at the first item that differs from the previous rule's.
    differs = np.ones((len(keys), keys.shape[1] - 1), bool)
    np.logical_or.accumulate(keys[1:, :-1] != keys[:-1, :-1], axis=1, out=differs[1:])
    rules, depths = np.nonzero(differs[:, 1:] & (np.arange(paths.shape[1]) < lengths[:, None]))
    nodes = np.zeros(len(rules) + 1, TreeNode.dtype)
    nodes["id"][:-1] = paths[rules, depths] % item_count
    nodes["first_rule"] = np.append(rules, len(ranks))
    for depth in range(paths.shape[1]):
        # A subtree ends at the next node whose depth is at most that of its root.
        subtree_roots = np.flatnonzero(depths <= depth)
        is_at_depth = depths[subtree_roots] == depth
        nodes["after"][subtree_roots[is_at_depth]] = np.append(subtree_roots[1:], len(rules))[is_at_depth]
        nodes["best"][subtree_roots[is_at_depth]] = np.minimum.reduceat(ranks, rules[subtree_roots])[is_at_depth]

    roots = np.flatnonzero(depths == 0)
    root_keys = keys[rules[roots], 0] * item_count + nodes["id"][roots]
    key_order = np.argsort(root_keys)
    return tree._replace(root_keys=root_keys[key_order], root_nodes=roots[key_order], nodes=nodes, ranks=ranks)


def _build_path_keys(antecedents: IdLists, groups: Int32s, item_count: int) -> Int64Matrix:
    """Return each rule's sort key: group, path padded with -1, rank. A path element modulo `item_count` is an id.

    A path starts with the item that occurs in the fewest rules, so that a basket enters few and small subtrees.
    """
    frequency_keys = np.bincount(antecedents.ids, minlength=item_count) * item_count + np.arange(item_count)
    lengths = np.diff(antecedents.offsets)
    keys = np.full((len(lengths), lengths.max() + 2), np.iinfo(np.int64).max)
    paths = keys[:, 1:-1]
    is_item = np.arange(lengths.max()) < lengths[:, None]
    paths[is_item] = frequency_keys[antecedents.ids]
    paths.sort(axis=1)
    paths[~is_item] = -1
    keys[:, 0], keys[:, -1] = groups, np.arange(len(keys))
    return keys
