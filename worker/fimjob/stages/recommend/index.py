"""The index that baskets are matched against, used by the recommend job and by `Recommender`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io.arrow import from_texts, take, to_numpy
from fimjob.io.gathering import take_lists
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import compute_group_ids, concat_canonical, to_canonical
from fimjob.io.output.schema import ResultSchema
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Int32s, Int64s
from fimjob.kernels.recommend.match import EncodedQueries, RuleTree, TreeNode, count_first_hits, match_queries
from fimjob.offsets import compute_offsets
from fimjob.stages.rank.order import sort_key_indices
from fimjob.stages.read.batches import pack_arrays, unpack_arrays
from fimjob.stages.read.columns import find_last_rows
from fimjob.stages.recommend.input_rules import SIDES
from fimjob.stages.recommend.ranking import collect_rule_items
from fimjob.stages.recommend.tree import EMPTY_TREE, build_tree
from fimjob.stages.rows.lists import iter_list_columns

# The maximum node and rule visits per kernel call, assuming that every basket visits all of them.
_WORK_QUOTA = 1 << 29


class Queries(NamedTuple):
    """Query q is the basket `basket_indices[q]`, without the item at `hidden_positions[q]` of all codes unless -1.

    `groups` has the group columns of the baskets, if the rules have groups.
    """

    baskets: RawBlock
    groups: Sequence[pa.Array]
    basket_indices: Int32s
    hidden_positions: Int32s

    @classmethod
    def from_baskets(cls, baskets: RawBlock, groups: Sequence[pa.Array]) -> Queries:
        """Create one query for each complete basket."""
        basket_count = len(baskets.offsets) - 1
        return cls(baskets, groups, np.arange(basket_count, dtype=np.int32), np.full(basket_count, -1, np.int32))


class RuleIndex(NamedTuple):
    """Ranks index `rules`, item ids index `items`, and group numbers index the columns in `groups`."""

    rules: pa.RecordBatch
    items: pa.Array
    groups: list[pa.Array]
    tree: RuleTree

    @classmethod
    def from_rules(cls, rules: pa.RecordBatch, fallback_rules: pa.RecordBatch | None = None) -> RuleIndex:
        """Index `rules`, whose last column is the cost. `fallback_rules` rank after them, in their row order.

        Ties are broken by higher count, then shorter antecedent, then item order.
        """
        rule_count = len(rules)
        rules = rules if fallback_rules is None else pa.concat_batches([rules, fallback_rules])
        if not len(rules):
            return cls(rules, pa.nulls(0, pa.int64()), [], EMPTY_TREE)
        items = collect_rule_items(rules).sort()
        left, right = (_to_id_lists(rules[side], items) for side in SIDES)
        keys = [to_numpy(rules.columns[-1]), -to_numpy(rules["count"]), np.diff(left.offsets)]
        order = np.arange(len(rules), dtype=np.int32)
        if rule_count:
            order[:rule_count] = sort_key_indices(
                np.stack([*keys, *iter_list_columns(right), *iter_list_columns(left)], 1)[:rule_count]
            )
        rules = take(rules, order)
        left = take_lists(left, order[:rule_count])
        right = take_lists(right, order)
        group_columns = ResultSchema(rules.schema.names).group_columns if rule_count else []
        columns = [to_canonical(rules[name][:rule_count]) for name in group_columns]
        group_ids, group_count = compute_group_ids(columns) if columns else (np.zeros(rule_count, np.int32), 1)
        groups = [take(column, find_last_rows(group_ids, group_count)) for column in columns]
        return cls(rules, to_canonical(items), groups, build_tree(left, right, group_ids, len(items)))

    @property
    def consequent_count(self) -> int:
        """The number of distinct consequents."""
        return len(self.tree.consequent_offsets) - 1

    @property
    def first_fallback_rank(self) -> int:
        return len(self.tree.ranks)

    def match(self, queries: Queries, n: int, allows_repeats: bool, check: Callable[[], None]) -> NDArray[np.int32]:
        """Return the ranks of each query's best `n` rules, padded with -1."""
        offsets = queries.baskets.offsets
        ids = self._find_ids(queries.baskets)
        group_ids = _find_rows(self.groups, queries.groups) if self.groups else np.zeros(len(offsets) - 1, np.int32)
        best_ranks = np.full((len(queries.basket_indices), max(1, min(n, self.consequent_count))), -1, np.int32)
        in_basket = np.zeros(len(self.items), bool)
        roots = np.empty(np.diff(offsets).max(), np.int64)
        step = 1 + _WORK_QUOTA // (len(self.tree.nodes) + len(self.rules) + len(roots))
        for first in range(0, len(best_ranks), step):
            check()
            query_slice = slice(first, first + step)
            encoded_queries = EncodedQueries(
                offsets, ids, group_ids, queries.basket_indices[query_slice], queries.hidden_positions[query_slice]
            )
            match_queries(
                self.tree,
                encoded_queries,
                in_basket,
                roots,
                best_ranks[query_slice].reshape(-1),
                allows_repeats,
            )
        return best_ranks

    def count_hits(self, best_ranks: NDArray[np.int32], targets: RawBlock) -> Int64s:
        """Return, for each column of `best_ranks`, how many rows have their first hit there.

        A hit is a consequent with an item of that row's list in `targets`.
        """
        hit_counts = np.zeros(best_ranks.shape[1], np.int64)
        is_target = np.zeros(len(self.items), bool)
        count_first_hits(
            self.tree, best_ranks.reshape(-1), targets.offsets, self._find_ids(targets), is_target, hit_counts
        )
        return hit_counts

    def _find_ids(self, lists: RawBlock) -> Int32s:
        """Return the id of each item of `lists`, or -1. Its values must be an array."""
        return _find_rows([self.items], [lists.items.values]).take(lists.items.codes)

    def to_arrays(self) -> list[NDArray[Any]]:
        """Serialize the index to NumPy arrays, which `from_arrays` uses without copying."""
        tables = [[from_texts(self.rules.schema.names)], self.rules.columns, [self.items], self.groups]
        packed = [pack_arrays(*columns) for columns in tables if columns]
        return [*self.tree._replace(nodes=self.tree.nodes.view(np.int64)), *packed]

    @classmethod
    def from_arrays(cls, *arrays: NDArray[Any]) -> RuleIndex:
        tree = RuleTree(*arrays[: len(RuleTree._fields)])
        [names], columns, [items], *groups = map(unpack_arrays, arrays[len(tree) :])
        rules = pa.RecordBatch.from_arrays(columns, names.to_pylist())
        return cls(rules, items, groups[0] if groups else [], tree._replace(nodes=tree.nodes.view(TreeNode.dtype)))


class IndexingCost(NamedTuple):
    """The statistics of a set of rules that determine the memory for indexing it."""

    rule_count: int = 0
    rule_bytes: int = 0  # bytes of the rule batches
    node_count: int = 0  # upper bound: one per antecedent item
    # Maximum antecedent length plus maximum consequent length, to which sort keys are padded.
    max_length: int = 0

    def with_rules(self, rules: pa.RecordBatch) -> IndexingCost:
        left, right = (to_numpy(pc.list_value_length(rules[side])) for side in SIDES)
        max_length = max(self.max_length, int(left.max() + right.max()))
        return IndexingCost(
            self.rule_count + len(rules), self.rule_bytes + rules.nbytes, self.node_count + int(left.sum()), max_length
        )

    @property
    def total_bytes(self) -> int:
        """The peak memory, including the rules themselves."""
        return 3 * self.rule_bytes + 80 * self.node_count + self.rule_count * (64 + 24 * self.max_length)


def _to_id_lists(lists: pa.Array, items: pa.Array) -> IdLists:
    offsets = compute_offsets(to_numpy(pc.list_value_length(lists)), np.int32)
    return IdLists(offsets, to_numpy(pc.index_in(lists.flatten(), items)).copy())


def _find_rows(table: Sequence[pa.Array], query_keys: Sequence[pa.Array]) -> Int32s:
    """Return the index of each row of `query_keys` among the distinct rows of `table`, or -1. 7 matches "7"."""
    row_count = len(table[0])
    rows = compute_group_ids(
        [
            concat_canonical([column, to_canonical(query_column)])
            for column, query_column in zip(table, query_keys, strict=True)
        ]
    )[0][row_count:]
    return np.where(rows < row_count, rows, np.int32(-1))
