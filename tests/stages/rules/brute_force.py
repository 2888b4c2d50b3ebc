"""Rules and recommendations by brute force, straight from their definitions."""

import functools
import math
from collections import Counter
from fractions import Fraction

from tests import oracle


def compute_measure(name, both, a, b, n):
    """Return the correctly rounded value of the measure `name`, or None if it is undefined."""
    if name == "log_fisher_p":
        return math.log10(compute_p_value(both, a, b, n))
    numerator, denominator = {
        "count": (both, 1),
        "confidence": (both, a),
        "lift": (both * n, a * b),
        "leverage": (both * n - a * b, n * n),
        "conviction": (a * (n - b), n * (a - both)),
    }[name]
    return float(Fraction(numerator, denominator)) if denominator else math.inf if numerator else None


def get_sort_key(value, name=None):
    return math.inf if value is None else value if name == "log_fisher_p" else -value


@functools.cache
def compute_p_value(both, a, b, n):
    """Return the p-value of the one-sided Fisher exact test."""
    return sum(math.comb(a, k) * math.comb(n - a, b - k) for k in range(both, min(a, b) + 1)) / math.comb(n, b)


def count_possible_tests(left, right, max_length, max_consequent_length):
    """Return {length: test count} over all possible rules. A two-item rule and its reverse count as one test."""
    tests = {
        frozenset([a, b]) if len(a | b) == 2 else (a, b): len(a | b)
        for a in oracle.iter_subsets(left)
        for b in oracle.iter_subsets(right - a)
        if len(b) <= max_consequent_length and len(a | b) <= (max_length or math.inf)
    }
    return Counter(tests.values())


def compute_rules(
    baskets,
    min_confidence,
    min_lift=None,
    max_length=None,
    max_consequent_length=1,
    antecedent=(),
    consequent=(),
    prune_redundant=False,
    significance=None,
    adjust_for=None,
    min_improvement=None,
    min_length=2,
    include=(),
    top_per_antecedent=None,
    top_per_consequent=None,
    top_k=None,
    sort_by=None,
    **threshold,
):
    """Return {(antecedent, consequent): (count, ranking value)} for `fimjob.rules`. Each side is a sorted tuple."""
    assert not significance or adjust_for == "none", "tests/stages/null_model has the reference for basket size"
    counts = oracle.count_frequent_itemsets(baskets, **threshold)

    def evaluate_measure(name, left, right):
        return compute_measure(name, counts[left | right], counts[left], counts[right], len(baskets))

    def is_redundant(left, right):
        confidence = evaluate_measure("confidence", left, right)
        return any(
            evaluate_measure("confidence", part, right) >= confidence
            for part in oracle.iter_subsets(left)
            if part != left
        )

    def get_generalization_counts(left, right):
        """Return (rule count, antecedent count) for each generalization of the rule."""
        parts = [(counts[part | right], counts[part]) for part in oracle.iter_subsets(left) if part != left]
        return [*parts, (counts[right], len(baskets))]

    def is_improvement(left, right):
        confidence = Fraction(counts[left | right], counts[left])
        return all(
            float(confidence - Fraction(*other)) >= min_improvement for other in get_generalization_counts(left, right)
        )

    items = {item for basket in baskets for item in basket} - set(threshold.get("exclude", ()))
    sides = (items & set(side or items) for side in (antecedent, consequent))
    tests = count_possible_tests(*sides, max_length, max_consequent_length) if significance else {}

    def is_significant(left, right):
        both = counts[left | right]
        length = len(left | right)
        critical = significance * 0.5**length / sum(0.5**other for other in tests) / tests[length]
        return all(
            both * n > counts[left] * b and compute_p_value(both, counts[left], b, n) <= critical
            for b, n in get_generalization_counts(left, right)
        )

    rows = {}
    for itemset, count in counts.items():
        for right in oracle.iter_subsets(itemset):
            left = itemset - right
            if (
                left
                and len(itemset) <= (max_length or len(itemset))
                and len(right) <= max_consequent_length
                and left <= set(antecedent or left)
                and right <= set(consequent or right)
                and evaluate_measure("confidence", left, right) >= min_confidence
                and evaluate_measure("lift", left, right) >= (min_lift or 0)
                and len(itemset) >= min_length
                and itemset >= set(include)
                and not (prune_redundant and is_redundant(left, right))
                and (min_improvement is None or is_improvement(left, right))
                and (not significance or (is_significant(left, right) and is_significant(right, left)))
            ):
                rows[tuple(sorted(left)), tuple(sorted(right))] = (
                    count,
                    evaluate_measure(sort_by or ("confidence" if top_per_antecedent else "lift"), left, right),
                )
    for side, limit in ((1, top_per_consequent), (0, top_per_antecedent)):
        seen, ranked, rows = Counter(), rows, {}
        for rule in sorted(ranked, key=lambda rule: (get_sort_key(ranked[rule][1], sort_by), -ranked[rule][0], rule)):
            seen[rule[side]] += 1
            if seen[rule[side]] <= (limit or math.inf):
                rows[rule] = ranked[rule]
    return {
        rule: rows[rule]
        for rule in oracle.select_top_k({rule: -get_sort_key(row[1], sort_by) for rule, row in rows.items()}, top_k)
    }


def recommend(rows, basket, n, by="confidence"):
    """Return the best matching rule in `rows` for each of the top `n` consequents of `basket`."""
    best = {}
    for row in sorted(
        rows, key=lambda r: (get_sort_key(r[by]), -r["count"], len(r["antecedent"]), r["consequent"], r["antecedent"])
    ):
        if set(row["antecedent"]) <= set(basket) and not set(row["consequent"]) & set(basket):
            best.setdefault(tuple(row["consequent"]), row)
    return list(best.values())[:n]
