"""Upper bounds on a row's strength for a given count, which let `top_k` work without a threshold.

A row's strength is its ranking value, negated if the lowest is best. By leverage and by Fisher's test, a row is
strongest if no basket contains one of its sides without the other, and each such basket makes it weaker. For the
adjusted leverage, an expected count is at least the lowest count that the sides' counts allow.
"""

from bisect import bisect_left

import numpy as np
from msgspec import Struct

from fimjob.kernels.compiler.jit import Floats, Int64s
from fimjob.stages.rows.measures import Measures

# A bound and a row's value are rounded differently, but differ by far less than this factor.
_ROUNDING_TOLERANCE = 1 + 1e-9


def subtract_rounding_error(strength: float) -> float:
    """Return a strength that every row reaches which ties with a row of this `strength`."""
    return min(strength / _ROUNDING_TOLERANCE, strength * _ROUNDING_TOLERANCE)


def compute_max_strengths(measures: Measures, ranking: str) -> Floats:
    """Return the strengths of rows whose expected counts are not yet known, or for an adjusted measure their bounds."""
    if ranking == "adjusted_leverage":
        min_counts = np.maximum(0.0, measures.counts_a + measures.counts_b - measures.basket_count)
        measures = measures._replace(expected_counts=min_counts)
    return measures.compute_strengths(ranking)


class StrengthBounds(Struct, frozen=True):
    """The bounds on `ranking` for `basket_count` baskets."""

    ranking: str
    basket_count: int

    @property
    def peak_count(self) -> int:
        """The count up to which the bound increases. For a measure, that is half of `basket_count`."""
        return self.basket_count if self.ranking == "count" else max(1, self.basket_count // 2)

    def compute_max_strength_below(self, count: int) -> float:
        """Return the maximum strength of a row whose count is less than `count`."""
        lower_count = np.array([count - 1])
        return float(
            compute_max_strengths(Measures(lower_count, lower_count, lower_count, self.basket_count), self.ranking)[0]
        )

    def compute_min_count(self, strength: float) -> int:
        """Return the highest count below which no row reaches `strength`."""
        counts = range(2, self.peak_count + 1)
        return 1 + bisect_left(
            counts, True, key=lambda count: self.compute_max_strength_below(count) * _ROUNDING_TOLERANCE >= strength
        )

    def compute_min_counts(self, strength: float, side_counts: Int64s) -> Int64s:
        """Return, for each of `side_counts`, the count that a row needs for `strength`, or `basket_count + 1`."""
        low, high = np.zeros_like(side_counts), side_counts + 1
        while (high - low > 1).any():
            middle = np.maximum(1, (low + high) // 2)
            reaches = (
                compute_max_strengths(Measures(middle, middle, side_counts, self.basket_count), self.ranking)
                >= strength
            )
            low, high = np.where(reaches, low, middle), np.where(reaches, middle, high)
        return np.where(high > side_counts, self.basket_count + 1, high)


class RowFilters(Struct, frozen=True):
    """The filters that the count of a row's consequent bounds. `min_fisher_strength` is −log10 of a p-value."""

    basket_count: int
    min_lift: float = 0.0
    min_fisher_strength: float = 0.0

    def compute_min_counts(self, consequent_counts: Int64s) -> Int64s:
        """Return the count that a row needs for each consequent count, or `basket_count + 1` if it cannot pass."""
        min_counts = np.ones_like(consequent_counts)
        if self.min_fisher_strength:
            strength = subtract_rounding_error(self.min_fisher_strength)
            min_counts = StrengthBounds("log_fisher_p", self.basket_count).compute_min_counts(
                strength, consequent_counts
            )
        # A lift is at most the inverse of the consequent's support.
        reaches_lift = consequent_counts * subtract_rounding_error(self.min_lift) <= self.basket_count
        return np.where(reaches_lift, min_counts, self.basket_count + 1)
