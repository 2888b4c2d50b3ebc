"""Rules in memory: each is an itemset and a bit mask of the items in its consequent.

A mask has 63 bits. No itemset can be longer, since each of its subsets would have to be stored too.

Pairs and itemsets also have this form while they are aggregated, filtered or ranked. A pair's `item_b` is its
consequent. An itemset has none, and so may have any length.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.arrow import take, to_numpy
from fimjob.io.gathering import gather, take_lists
from fimjob.kernels.common.id_lists import IdLists, sum_lengths
from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.kernels.compiler.jit import Bools, Int32s, Int64s, Words
from fimjob.kernels.rules.masks import ConsequentExtensions, RuleColumns, split_sides
from fimjob.kernels.rules.subsets import fill_item_hashes, fill_keys, list_consequent_extensions
from fimjob.stages.rows.measures import Measures

MAX_RULE_LENGTH = 63
# The extra column with the index of each input row. It is not written.
POSITION = "position"
# The extra column with each row's count under the null model. It is written only as a measure.
EXPECTED_COUNT = "null_model_count"

_PADDING = np.zeros(VECTOR_ITEMS, np.int32)


class ItemsetHasher(Struct, frozen=True):
    """A seeded 64-bit hash function for sets of ids below `item_count`: the sum of the items' hashes."""

    item_count: int
    seed: int

    def compute_item_hashes(self) -> Words:
        item_hashes = np.empty(self.item_count, np.uint64)
        fill_item_hashes(self.seed, item_hashes)
        return item_hashes


class RuleRows(NamedTuple):
    """Rule i splits the itemset `rows[i]`: the positions set in `masks[i]` are its consequent."""

    itemsets: IdLists
    rows: Int32s
    masks: Int64s
    counts: Int64s
    antecedent_counts: Int64s
    consequent_counts: Int64s
    extras: Mapping[str, pa.Array] = {}

    def get_columns(self) -> RuleColumns:
        return RuleColumns(self.rows, self.masks, self.counts)

    def split_sides(self, values: Int32s | None = None) -> tuple[IdLists, IdLists]:
        """Return the antecedents and the consequents.

        If the items' ascending `values` are set, they replace the ids.
        """
        (offsets, ids) = self.itemsets
        rule_count = len(self.rows)
        source = IdLists(offsets, arrays.concatenate([ids if values is None else gather(values, ids), _PADDING]))
        consequent_size = int(np.bitwise_count(self.masks).sum(dtype=np.uint32))
        antecedent_size = self.count_items() - consequent_size
        antecedents = IdLists(
            arrays.empty(rule_count + 1, np.int32), arrays.empty(antecedent_size + VECTOR_ITEMS, np.int32)
        )
        consequents = IdLists(arrays.empty(rule_count + 1, np.int32), arrays.empty(consequent_size, np.int32))
        split_sides(source, self.rows, self.masks, antecedents, consequents)
        return IdLists(antecedents.offsets, antecedents.ids[:antecedent_size]), consequents

    def take_itemsets(self) -> IdLists:
        """Return the itemset of each rule, which is the union of its sides."""
        return take_lists(self.itemsets, self.rows)

    def get_numeric_column(self, name: str, basket_count: int, is_lower_tail: bool = False) -> NDArray[Any]:
        """Return the counts, a measure or an extra column.

        64-bit integers stay exact, and other types become floats, with NaN for null.
        """
        if name not in self.extras:
            return (
                self.counts if name == "count" else self.get_measures(basket_count, is_lower_tail).compute_column(name)
            )
        column = self.extras[name]
        return to_numpy(column) if column.type == pa.int64() else to_numpy(column.cast(pa.float64()), null=np.nan)

    def compute_lengths(self) -> Int32s:
        """Return the number of items in each rule."""
        return gather(np.diff(self.itemsets.offsets), self.rows)

    def count_items(self) -> int:
        """Return the total number of items in all rules."""
        return sum_lengths(self.itemsets.offsets, self.rows)

    def get_measures(self, basket_count: int, is_lower_tail: bool = False) -> Measures:
        expected_counts = to_numpy(self.extras[EXPECTED_COUNT]) if EXPECTED_COUNT in self.extras else None
        return Measures(
            self.counts, self.antecedent_counts, self.consequent_counts, basket_count, is_lower_tail, expected_counts
        )

    def compute_keys(self, masks: Int64s, hasher: ItemsetHasher) -> Words:
        """Hash, for each rule, the items whose positions are set in `masks`."""
        keys = arrays.empty(len(self.rows), np.uint64)
        fill_keys(self.itemsets, self.rows, masks, hasher.compute_item_hashes(), keys)
        return keys

    def compute_itemset_keys(self, hasher: ItemsetHasher) -> Int64s:
        """Hash all items of each row. Unlike with `compute_keys`, a row may have any length."""
        offsets, ids = self.itemsets
        return gather(
            np.add.reduceat(gather(hasher.compute_item_hashes(), ids), offsets[:-1]).view(np.int64), self.rows
        )

    def list_extensions(self, hasher: ItemsetHasher, excluded: Int32s | None = None) -> ConsequentExtensions:
        """List the ways to move one item from an antecedent to its consequent. See `list_consequent_extensions`."""
        capacity = self.count_items()
        excluded = _PADDING[:0] if excluded is None else excluded
        extensions = ConsequentExtensions(
            arrays.empty(capacity, np.int32), arrays.empty(capacity, np.int32), arrays.empty(capacity, np.uint64)
        )
        size = list_consequent_extensions(
            self.itemsets, self.rows, self.masks, hasher.compute_item_hashes(), excluded, extensions
        )
        return ConsequentExtensions(extensions.parents[:size], extensions.id_offsets[:size], extensions.keys[:size])

    def take(self, indices: Int32s) -> RuleRows:
        """Return the rules at `indices`, in that order."""
        rows, masks, counts, antecedent_counts, consequent_counts = (gather(column, indices) for column in self[1:-1])
        extras = {name: take(column, indices) for name, column in self.extras.items()}
        return RuleRows(self.itemsets, rows, masks, counts, antecedent_counts, consequent_counts, extras)

    def select(self, keep_mask: Bools) -> RuleRows:
        return self if keep_mask.all() else self.take(np.flatnonzero(keep_mask).astype(np.int32))

    def split_batches(self, max_size: int) -> Iterator[tuple[RuleRows, int]]:
        """Yield batches of at most `max_size` items, or of a single rule, each with its number of items."""
        rule_count = len(self.rows)
        size = self.count_items()
        if size > max_size and rule_count > 1:
            # Leave some slack, since the rules differ in length.
            length = -(-rule_count // (size * 9 // 8 // max_size + 1))
            for start in range(0, rule_count, length):
                yield from self.take(np.arange(start, min(start + length, rule_count), dtype=np.int32)).split_batches(
                    max_size
                )
        elif rule_count:
            yield self, size
