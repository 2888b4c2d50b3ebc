"""Builds rules and splits them into sides. A rule is an itemset and a mask.

Bit p of the mask is set if the itemset's p-th id belongs to the consequent. The other ids are the antecedent.
"""

from typing import NamedTuple

from fimjob.kernels.common.bits import at, popcount, trailing_zeros
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.common.measures import compute_confidence
from fimjob.kernels.common.vectors import VECTOR_ITEMS, copy_without
from fimjob.kernels.compiler.jit import Const, Int32s, Int64s, Words, kernel


class RuleColumns(NamedTuple):
    """Rule i divides the itemset `rows[i]`, which occurs in `counts[i]` baskets, by `masks[i]`."""

    rows: Int32s
    masks: Int64s
    counts: Int64s


class ConsequentExtensions(NamedTuple):
    """Extension i moves the id at `id_offsets[i]` into the consequent of rule `parents[i]`.

    `keys[i]` is the key of the remaining antecedent.
    """

    parents: Int32s
    id_offsets: Int32s
    keys: Words


@kernel
def enumerate_runs(rows: Const[Int32s], run_of_row: Int32s, row_of_run: Int32s) -> int:
    """Number the runs of equal values in `rows`, and return the run count."""
    run = -1
    last = -1
    for index in range(len(rows)):
        run += rows[index] != last
        last = rows[index]
        run_of_row[index] = run
        row_of_run[at(run)] = last
    return run + 1


@kernel
def split_sides(itemsets: IdLists, rows: Const[Int32s], masks: Const[Int64s], left: IdLists, right: IdLists) -> None:
    """Write each rule's antecedent to `left` and its consequent, which must not be empty, to `right`.

    Ids are copied by vectors, so the ids of `itemsets` and of `left` must end with one vector of padding.
    """
    offsets, ids = itemsets
    left_size = right_size = left.offsets[0] = right.offsets[0] = 0
    for index in range(len(rows)):
        start = offsets[at(rows[index])]
        end = offsets[at(rows[index] + 1)]
        mask = masks[index]
        first = start
        while mask:
            # Copy the rest of the itemset without this id. The next iteration overwrites any later id of the
            # consequent.
            position = start + trailing_zeros(mask)
            item = right.ids[at(right_size)] = ids[at(position)]
            copy_without(ids, left.ids, first, left_size, item)
            copied = VECTOR_ITEMS
            while copied < end - first - popcount(mask):
                copy_without(ids, left.ids, first + copied, left_size + copied, item)
                copied += VECTOR_ITEMS
            left_size, right_size = left_size + position - first, right_size + 1
            first = position + 1
            mask = mask & (mask - 1)
        left_size += end - first
        left.offsets[at(index + 1)] = left_size
        right.offsets[at(index + 1)] = right_size


@kernel
def select_confident(
    counts: Const[Int64s],
    extensions: ConsequentExtensions,
    antecedent_counts: Int64s,
    min_confidence: float,
    selected: Int32s,
) -> int:
    """List the extensions that reach `min_confidence` in `selected`, and return their number."""
    size = 0
    for index in range(len(extensions.parents)):
        selected[at(size)] = index
        size += compute_confidence(counts[at(extensions.parents[index])], antecedent_counts[index]) >= min_confidence
    return size


@kernel
def extend_consequents(
    itemsets: IdLists,
    rules: RuleColumns,
    extensions: ConsequentExtensions,
    selected: Const[Int32s],
    extended_rules: RuleColumns,
    moved_ids: Int32s,
) -> None:
    """Apply the `selected` extensions. Write the new rules to `extended_rules`, and each moved id to `moved_ids`."""
    for index in range(len(selected)):
        parent = at(extensions.parents[at(selected[index])])
        position = extensions.id_offsets[at(selected[index])]
        row = rules.rows[parent]
        extended_rules.rows[index] = row
        extended_rules.counts[index] = rules.counts[parent]
        moved_ids[index] = itemsets.ids[at(position)]
        extended_rules.masks[index] = rules.masks[parent] | 1 << (position - itemsets.offsets[at(row)])
