"""Tests whether a 2×2 table is significant. Two cheap bounds on its p-value decide nearly all tables."""

import math

from fimjob.kernels.common.fisher import compute_log_p_value
from fimjob.kernels.compiler.jit import inline


@inline
def compute_bound_slack(basket_count: int) -> float:
    """Return how far a table's log-probability can be below −χ², for tables of up to `basket_count` baskets.

    By Stirling's formula that logarithm is at least −G / 2 − log(2πn) / 2 − 5 / 12, and G / 2 is at most χ².
    """
    return math.log(2 * math.pi * basket_count) / 2 + 0.5


@inline
def is_significant(both: int, count_a: int, count_b: int, basket_count: int, log_critical: float, slack: float) -> bool:
    """Return whether `both` exceeds its expected count with a p-value of at most exp(`log_critical`).

    `slack` is `compute_bound_slack` of `basket_count`, or of a larger count.
    """
    only_a = float(count_a - both)
    only_b = float(count_b - both)
    neither = float(basket_count - count_a - count_b + both)
    excess = both * neither - only_a * only_b
    if excess <= 0:
        return False
    margins = float(count_a) * count_b * (basket_count - count_a) * (basket_count - count_b)
    if excess * excess * basket_count < (-log_critical - slack) * margins:
        return False
    # Chernoff's bound on the tail holds for draws without replacement too, and for each of the four cells.
    surplus = excess / basket_count
    if surplus * surplus >= -2 * log_critical * min(float(both), neither, only_a + surplus, only_b + surplus):
        return True
    return compute_log_p_value(float(both), only_a, only_b, neither) <= log_critical
