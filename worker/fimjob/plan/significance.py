"""The p-value that a pair or rule must reach, so that `significance` bounds the family-wise error rate.

These are Webb's layered critical values. Each rule length gets a fraction of `significance`, which is divided evenly
among all rules of that length that the items could form. They are independent of the thresholds, because a threshold
selects rules by the same counts that the test then evaluates.
"""

import math
from typing import NamedTuple

# A rule's consequent is a 63-bit mask over its items.
_MAX_RULE_LENGTH = 63


class SearchSpace(NamedTuple):
    """The numbers of items that are allowed on either side of a rule, only in its antecedent, or only in its
    consequent.
    """

    either_side: int
    antecedent_only: int = 0
    consequent_only: int = 0

    def count_tests(self, length: int, max_consequent_length: int) -> int:
        """Count the distinct tests that the rules with `length` items need."""
        rule_count = sum(
            math.comb(self.either_side, shared)
            * math.comb(self.consequent_only, consequent_length - shared)
            * math.comb(self.antecedent_only + self.either_side - shared, length - consequent_length)
            for consequent_length in range(1, min(max_consequent_length, length - 1) + 1)
            for shared in range(min(consequent_length, self.either_side) + 1)
        )
        # A rule of two items and its reverse are one test.
        return rule_count - math.comb(self.either_side, 2) if length == 2 else rule_count


def compute_log_change_critical_value(significance: float, kind: str, item_count: int, length: int) -> float:
    """Return the natural logarithm of the maximum p-value at which a row of `length` items has changed.

    An itemset is one test. The items of a pair or rule are one test for each split into two sides, and one of support.
    """
    log_itemset_count = math.lgamma(item_count + 1) - math.lgamma(length + 1) - math.lgamma(item_count - length + 1)
    # Each length gets half the fraction of the previous one.
    halvings = {"itemsets": length, "pairs": 0, "rules": length - 1}[kind]
    tests_per_itemset = 1 if kind == "itemsets" else 2**length - 1
    return math.log(significance) - log_itemset_count - math.log(tests_per_itemset << halvings)


def compute_log_critical_values(
    significance: float, space: SearchSpace, max_length: int | None, max_consequent_length: int = 1
) -> list[float]:
    """Return the natural logarithm of the maximum p-value that passes, indexed by rule length.

    Each length gets half the fraction of the previous one, which favors short rules and needs no length limit.
    """
    max_possible_length = space.antecedent_only + space.either_side + min(space.consequent_only, max_consequent_length)
    last_length = max(2, min(max_length or _MAX_RULE_LENGTH, max_possible_length, _MAX_RULE_LENGTH))
    log_total = math.log(significance) - math.log1p(-(0.5 ** (last_length - 1)))
    return [0.0, 0.0] + [
        log_total - math.log(max(1, space.count_tests(length, max_consequent_length)) << (length - 1))
        for length in range(2, last_length + 1)
    ]
