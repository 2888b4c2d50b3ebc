"""Defines the order of rows. A row's cost is an integer that increases as its ranking value gets worse."""

from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fimjob.io.arrow import to_numpy
from fimjob.io.gathering import gather
from fimjob.kernels.compiler.jit import Floats, Int32s, Int64Matrix, Int64s
from fimjob.kernels.rank.sort import sort_ties
from fimjob.spec.mining import is_lowest_first
from fimjob.stages.prepare.items import Items
from fimjob.stages.rows.lists import iter_list_columns
from fimjob.stages.rows.rule_rows import POSITION, ItemsetHasher, RuleRows

MAX_COST = np.iinfo(np.int64).max
# Different contingency tables can have the same p-value, which is then computed with different rounding errors.
# Costs round off this many of a p-value's 52 mantissa bits, so that such rows tie.
_P_VALUE_NOISE_BITS = 20


class RankOrder(Struct, frozen=True):
    """Sorts best first by `ranking`, then by descending count, then in a fixed order of the items.

    With a `limit` of rules per antecedent, or `per_consequent`, that side is the primary sort key. For mined rules,
    `width` is the maximum length of the other side, which is the consequent unless `per_consequent`, and distinct sides
    have distinct hash keys. For other rows, `width` is 0.
    """

    ranking: str
    basket_count: int
    items: Items
    hasher: ItemsetHasher
    width: int = 0
    limit: int | None = None
    per_consequent: bool = False
    # whether to add the column `rank`, a rule's position within its antecedent
    is_numbered: bool = False
    is_lower_tail: bool = False

    def compute_costs(self, rules: RuleRows) -> Int64s:
        values = rules.get_numeric_column(self.ranking, self.basket_count, self.is_lower_tail)
        return ~values if values.dtype == np.int64 else compute_measure_costs(values, self.ranking, self.is_lower_tail)

    def hash_antecedents(self, rules: RuleRows) -> Int64s:
        """Return keys that are equal if and only if the rules have the same antecedent."""
        return rules.compute_keys(~rules.masks, self.hasher).view(np.int64)

    def hash_consequents(self, rules: RuleRows) -> Int64s:
        """Return keys that are equal if and only if the rules have the same consequent."""
        return rules.compute_keys(rules.masks, self.hasher).view(np.int64)

    def select_top_k(self, rules: RuleRows, top_k: int) -> RuleRows:
        """Return the `top_k` of `rules`, ties included."""
        if len(rules.rows) <= top_k:
            return rules
        costs = self.compute_costs(rules)
        return rules.select(costs <= np.partition(costs, top_k - 1)[top_k - 1])

    def compute_sort_keys(self, rules: RuleRows) -> Int64Matrix:
        """Return a matrix with a unique, lexicographic sort key for each rule."""
        if not self.width:
            return np.stack([self.compute_costs(rules), -rules.counts, *self._compute_tie_breakers(rules)], 1)
        costs = self.compute_costs(rules)
        side_keys = (self.hash_consequents if self.per_consequent else self.hash_antecedents)(rules)
        leading_columns = [side_keys, costs, -rules.counts] if self.limit else [costs, -rules.counts, side_keys]
        other_sides = rules.split_sides()[0 if self.per_consequent else 1]
        keys = np.empty((len(costs), len(leading_columns) + self.width), np.int64)
        for index, column in enumerate(
            chain[Int64s | Int32s](leading_columns, iter_list_columns(other_sides, self.width))
        ):
            keys[:, index] = column
        return keys

    def _compute_tie_breakers(self, rules: RuleRows) -> list[Int64s]:
        """Return the position for input rows, which may repeat, and otherwise the first item and the hash key."""
        if POSITION in rules.extras:
            return [rules.get_numeric_column(POSITION, self.basket_count)]
        offsets, ids = rules.itemsets
        return [gather(ids[offsets[:-1]].astype(np.int64), rules.rows), rules.compute_itemset_keys(self.hasher)]


def compute_measure_costs(values: Floats, measure: str, is_lower_tail: bool = False) -> Int64s:
    """Map `values` to integers that increase as `measure` gets worse. NaN maps to `MAX_COST`."""
    # A float's bits increase with its magnitude, so those of a negative one are flipped. Adding 0.0 removes -0.0.
    bits = (values + 0.0 if is_lowest_first(measure, is_lower_tail) else 0.0 - values).view(np.int64)
    costs = bits ^ (bits >> 63 & MAX_COST)
    if measure in ("fisher_p", "log_fisher_p", "log_change_p"):
        costs = (costs + (1 << _P_VALUE_NOISE_BITS - 1)) >> _P_VALUE_NOISE_BITS
    costs[np.isnan(values)] = MAX_COST
    return costs


def compute_column_costs(column: pa.Array, measure: str) -> Int64s:
    """Return the costs of a result's numeric `column`. 64-bit integers stay exact, and null maps to `MAX_COST`."""
    if column.type == pa.int64():
        costs = ~to_numpy(column)
    else:
        costs = compute_measure_costs(to_numpy(column.cast(pa.float64(), safe=False)), measure)
    return np.where(to_numpy(column.is_valid()), costs, MAX_COST)


def sort_key_indices(keys: Int64Matrix) -> Int32s:
    """Return the indices that sort the rows of `keys`, several times as fast as `np.lexsort`."""
    rows = np.argsort(keys[:, 0]).astype(np.int32)
    sort_ties(keys, rows, np.empty_like(rows))
    return rows
