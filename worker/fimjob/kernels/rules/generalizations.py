"""Compares rules with their generalizations: rules with the same consequent and a proper subset of the antecedent."""

from typing import NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, trailing_zeros
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.common.significance import compute_bound_slack, is_significant
from fimjob.kernels.compiler.jit import Bools, Const, Floats, Int32s, Int64s, KernelRecord, Words, inline, kernel
from fimjob.kernels.rules.masks import RuleColumns


class GeneralizationCursor(KernelRecord):
    """The next generalization: `rule` without the antecedent items whose bits are set in `removal_mask`.

    A mask of 0 stands for the rule's first generalization.
    """

    rule: int
    removal_mask: int


class Generalizations(NamedTuple):
    """Generalization i belongs to rule `parents[i]`.

    `keys[2 * i]` is its antecedent's key, and the next its itemset's.
    """

    parents: Int32s
    keys: Words


class CandidateRules(NamedTuple):
    """Each rule's count, antecedent count and length, and whether it has improved on all generalizations so far."""

    counts: Int64s
    antecedent_counts: Int64s
    lengths: Int32s
    keep_mask: Bools


class ImprovementThresholds(NamedTuple):
    """The improvement that a rule needs over a generalization.

    `log_critical` is indexed by length; empty for no test.
    """

    min_improvement: float
    log_critical: Floats
    basket_count: int


@kernel
def list_generalizations(
    itemsets: IdLists,
    rules: RuleColumns,
    item_hashes: Words,
    removed_count: int,
    cursor: GeneralizationCursor,
    antecedent_hashes: Words,
    out: Generalizations,
) -> int:
    """List the generalizations that lack `removed_count` items and keep at least one, until `out` is full.

    Return their number. `antecedent_hashes` is workspace for one antecedent.
    """
    size = 0
    removal_mask = cursor.removal_mask
    for rule in range(cursor.rule, len(rules.rows)):
        start, end = itemsets.offsets[at(rules.rows[rule])], itemsets.offsets[at(rules.rows[rule] + 1)]
        item_count = 0
        antecedent_key = np.uint64(0)
        itemset_key = np.uint64(0)
        for position in range(end - start):
            item_hash = antecedent_hashes[at(item_count)] = item_hashes[at(itemsets.ids[at(start + position)])]
            in_antecedent = ~rules.masks[rule] >> position & 1
            item_count = item_count + in_antecedent
            antecedent_key = antecedent_key + item_hash * np.uint64(in_antecedent)
            itemset_key = itemset_key + item_hash
        removal_mask = removal_mask or (1 << removed_count) - 1
        while item_count > removed_count and not removal_mask >> item_count:
            if size == len(out.parents):
                cursor.rule = rule
                cursor.removal_mask = removal_mask
                return size
            removed_key = np.uint64(0)
            bits = np.uint64(removal_mask)
            while bits:
                removed_key += antecedent_hashes[at(trailing_zeros(bits))]
                bits &= bits - ONE
            out.parents[at(size)] = rule
            out.keys[at(2 * size)] = antecedent_key - removed_key
            out.keys[at(2 * size + 1)] = itemset_key - removed_key
            size += 1
            # Go to the next higher number with as many bits set, by Gosper's method.
            carried = removal_mask + (removal_mask & -removal_mask)
            removal_mask = carried | (removal_mask ^ carried) >> 2 + trailing_zeros(removal_mask)
        removal_mask = 0
    cursor.rule = len(rules.rows)
    return size


@inline
def _is_improvement(
    rules: CandidateRules,
    rule: int,
    count: int,
    antecedent_count: int,
    thresholds: ImprovementThresholds,
    bound_slack: float,
) -> bool:
    """Return whether `rule` improves on the generalization with this `count` and `antecedent_count`."""
    rule_count = rules.counts[at(rule)]
    rule_antecedent_count = rules.antecedent_counts[at(rule)]
    # One division rounds once, so that a confidence of 3/10 is 0.1 above one of 2/10.
    gain = (float(rule_count) * antecedent_count - float(count) * rule_antecedent_count) / (
        float(rule_antecedent_count) * antecedent_count
    )
    if gain < thresholds.min_improvement:
        return False
    if not len(thresholds.log_critical):
        return True
    log_critical = thresholds.log_critical[at(rules.lengths[at(rule)])]
    return is_significant(rule_count, rule_antecedent_count, count, antecedent_count, log_critical, bound_slack)


@kernel
def compare_with_generalizations(
    rules: CandidateRules, parents: Const[Int32s], counts: Const[Int64s], thresholds: ImprovementThresholds
) -> None:
    """Clear `keep_mask` for rules that do not improve on a listed generalization. `counts` follow the list's `keys`."""
    bound_slack = compute_bound_slack(thresholds.basket_count)
    for index in range(len(parents)):
        rule = parents[index]
        if rules.keep_mask[at(rule)]:
            rules.keep_mask[at(rule)] = _is_improvement(
                rules, rule, counts[2 * index + 1], counts[2 * index], thresholds, bound_slack
            )


@kernel
def compare_with_empty_antecedent(
    rules: CandidateRules, consequent_counts: Const[Int64s], thresholds: ImprovementThresholds
) -> None:
    """Set `keep_mask` for the rules that improve on the rule with an empty antecedent, which every basket matches."""
    bound_slack = compute_bound_slack(thresholds.basket_count)
    for rule in range(len(rules.keep_mask)):
        rules.keep_mask[rule] = _is_improvement(
            rules, rule, consequent_counts[rule], thresholds.basket_count, thresholds, bound_slack
        )
