"""Lists the comparisons that evaluate some rows, and the subsets whose counts those need.

A row's first comparison has an empty condition, and yields its expected count. To be significant, a rule must also beat
each generalization, whose antecedent is then the condition. With several items in its consequent, so must its reverse.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from fimjob.io.gathering import gather
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Bools, Int32s, Int64Matrix, Int64s
from fimjob.offsets import compute_offsets, split_range
from fimjob.stages.prepare.items import Items
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.rule_chunks import load_rules
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.task import TaskContext

# The peak memory of one comparison, and that for each item of its row.
_COMPARISON_BYTES = 256
_ITEM_BYTES = 128


class ComparisonBatch(NamedTuple):
    """Row i of `rules` has the comparisons `offsets[i]` to `offsets[i + 1]`, and comparison j has the row `parents[j]`.

    `subset_masks[j]` has the bit masks of the condition alone, with the left items, with the right, and with both.
    """

    rules: RuleRows
    offsets: Int64s
    parents: Int32s
    subset_masks: Int64Matrix

    def get_itemset_rows(self) -> Int32s:
        return gather(self.rules.rows, self.parents)

    def take_subsets(self, selection: Bools) -> IdLists:
        """Return the subsets that `selection`, which has the shape of `subset_masks`, selects. None may be empty."""
        rows = self.get_itemset_rows().repeat(selection.sum(axis=1))
        return self.rules._replace(rows=rows, masks=self.subset_masks[selection]).split_sides()[1]

    def select_trie_subsets(self, by_customer: bool) -> Bools:
        """Select the subsets that a pass must count. Counts by stratum exist for single items and for no item."""
        if by_customer:
            return np.not_equal(self.subset_masks, 0)
        selection = np.bitwise_count(self.subset_masks) > 1
        selection[:, -1] = False
        return selection


class RowPartition(Struct, frozen=True):
    """The rows of one task. They are evaluated in batches of `max_bytes`, in which a trie's node takes `node_bytes`."""

    chunks: list[Chunk]
    items: Items
    has_generalizations: bool
    max_bytes: int
    node_bytes: int

    def iter_batches(self, context: TaskContext) -> Iterator[ComparisonBatch]:
        rules = load_rules(context, self.chunks, self.items)
        lengths = rules.compute_lengths().astype(np.int64)
        widths = np.bitwise_count(rules.masks).astype(np.int64)
        comparison_counts = np.ones_like(lengths)
        if self.has_generalizations:
            comparison_counts = (1 << lengths - widths) - 1 + (1 << widths) - 2
        node_counts = np.minimum(2.0**lengths, 3 * lengths * comparison_counts)
        row_bytes = comparison_counts * (_COMPARISON_BYTES + _ITEM_BYTES * lengths) + node_counts * self.node_bytes
        if row_bytes.max() > max(self.max_bytes, 1 << 18):
            purpose = f"the test of a rule of {lengths[row_bytes.argmax()]} items (`max_length` leaves it out)"
            context.budget.require(4 * int(row_bytes.max()), purpose)
        for first, end in split_range(0, len(lengths), (compute_offsets(row_bytes), self.max_bytes)):
            context.check(first / len(lengths))
            batch = rules.take(np.arange(first, end, dtype=np.int32))
            yield _list_comparisons(batch, lengths[first:end], comparison_counts[first:end])


def _list_comparisons(rules: RuleRows, lengths: Int64s, comparison_counts: Int64s) -> ComparisonBatch:
    offsets = compute_offsets(comparison_counts)
    parents = np.arange(len(lengths), dtype=np.int32).repeat(comparison_counts)
    row_masks = gather((1 << lengths) - 1, parents)
    right_masks = gather(rules.masks, parents)
    condition_masks = np.zeros_like(row_masks)
    if len(parents) > len(lengths):
        # Number the proper subsets of the antecedent from 0, and then those of the consequent from 1.
        numbers = np.arange(len(parents)) - gather(offsets, parents)
        forward_counts = (1 << np.bitwise_count(row_masks ^ right_masks).astype(np.int64)) - 1
        is_reversed = numbers >= forward_counts
        numbers = np.where(is_reversed, numbers - forward_counts + 1, numbers)
        right_masks = np.where(is_reversed, row_masks ^ right_masks, right_masks)
        for position in range(lengths.max()):
            is_available = (row_masks ^ right_masks) >> position & 1
            condition_masks |= (numbers & is_available) << position
            numbers >>= is_available
    subset_masks = np.stack(
        [condition_masks, row_masks ^ right_masks, condition_masks | right_masks, row_masks], axis=1
    )
    return ComparisonBatch(rules, offsets, parents, subset_masks)
