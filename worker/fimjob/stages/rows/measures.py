"""The measures of rules and pairs, computed from their counts. An undefined value is NaN here and null in a result.

To add a measure, give it a line in `_FORMULAS`, in `MEASURES` of spec/mining.py, and in docs/measures.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fimjob.io import arrays
from fimjob.kernels.common.columns import compute_fractions, compute_ratios
from fimjob.kernels.common.fisher import fill_log_fisher_p
from fimjob.kernels.common.measures import fill_lift, fill_lift_low
from fimjob.kernels.compiler.jit import Floats, Int64s
from fimjob.spec.mining import is_lowest_first

# The measures that can be 0 / 0. Only their columns are searched for NaN.
NULLABLE_MEASURES = ("conviction", "certainty", "zhangs_metric", "phi", "odds_ratio", "chi_squared", "adjusted_lift")


class Measures(NamedTuple):
    """For each row, the baskets that contain both sides (`counts`), side a (`counts_a`) and side b (`counts_b`).

    `basket_count` is an array for rows of several groups. Fisher's test uses the upper tail unless `is_lower_tail`.
    Without `expected_counts`, the adjusted measures assume independence among all baskets.
    """

    counts: Int64s
    counts_a: Int64s
    counts_b: Int64s
    basket_count: int | Int64s
    is_lower_tail: bool = False
    expected_counts: Floats | None = None

    def compute_column(self, name: str) -> Floats:
        """Compute one measure of every row."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.expected_counts is not None and name in _ADJUSTED_FORMULAS:
                return _ADJUSTED_FORMULAS[name](self, self.expected_counts)
            return _FORMULAS[name](self)

    def compute_strengths(self, ranking: str) -> Floats:
        """Compute the measure `ranking`, negated if its lowest value is best."""
        values = self.compute_column(ranking)
        return -values if is_lowest_first(ranking, self.is_lower_tail) else values


_FORMULAS: dict[str, Callable[[Measures], Floats]] = {
    "count": lambda m: m.counts.astype(np.float64),
    "support": lambda m: _compute_ratio(m.counts, m.basket_count),
    "confidence": lambda m: _compute_ratio(m.counts, m.counts_a),
    "reverse_confidence": lambda m: _compute_ratio(m.counts, m.counts_b),
    "lift": lambda m: _run_kernel(fill_lift, m),
    "antecedent_support": lambda m: _compute_ratio(m.counts_a, m.basket_count),
    "consequent_support": lambda m: _compute_ratio(m.counts_b, m.basket_count),
    "leverage": lambda m: _compute_excess(m) / _compute_product(m.basket_count, m.basket_count),
    "conviction": lambda m: (
        _compute_product(m.counts_a, m.basket_count - m.counts_b)
        / _compute_product(m.counts_a - m.counts, m.basket_count)
    ),
    "jaccard": lambda m: _compute_ratio(m.counts, _count_union(m)),
    "cosine": lambda m: np.sqrt(_compute_product(m.counts, m.counts) / _compute_product(m.counts_a, m.counts_b)),
    "kulczynski": lambda m: (
        _compute_product(m.counts, m.counts_a + m.counts_b) / _compute_product(m.counts_a, 2 * m.counts_b)
    ),
    "certainty": lambda m: _compute_excess(m) / _compute_product(m.counts_a, m.basket_count - m.counts_b),
    "zhangs_metric": lambda m: (
        _compute_excess(m)
        / np.maximum(
            _compute_product(m.counts, m.basket_count - m.counts_a), _compute_product(m.counts_a, m.counts_b - m.counts)
        )
    ),
    "h_confidence": lambda m: _compute_ratio(m.counts, np.maximum(m.counts_a, m.counts_b)),
    "imbalance": lambda m: _compute_ratio(np.abs(m.counts_a - m.counts_b), _count_union(m)),
    "phi": lambda m: np.copysign(np.sqrt(_compute_phi_squared(m)), _compute_excess(m)),
    "odds_ratio": lambda m: (
        _compute_product(m.counts, m.basket_count - _count_union(m))
        / _compute_product(m.counts_a - m.counts, m.counts_b - m.counts)
    ),
    "chi_squared": lambda m: _compute_phi_squared(m) * m.basket_count,
    "fisher_p": lambda m: 10.0 ** _compute_log_fisher_p(m),
    "log_fisher_p": lambda m: _compute_log_fisher_p(m),
    "lift_low": lambda m: _run_kernel(fill_lift_low, m),
    "expected_count": lambda m: _compute_product(m.counts_a, m.counts_b) / m.basket_count,
    "adjusted_lift": lambda m: m.compute_column("lift"),
    "adjusted_leverage": lambda m: m.compute_column("leverage"),
}
_ADJUSTED_FORMULAS: dict[str, Callable[[Measures, Floats], Floats]] = {
    "expected_count": lambda _, expected: expected,
    "adjusted_lift": lambda m, expected: m.counts / expected,
    "adjusted_leverage": lambda m, expected: (m.counts - expected) / m.basket_count,
}


def _count_union(m: Measures) -> Int64s:
    return m.counts_a + m.counts_b - m.counts


def _compute_excess(m: Measures) -> Floats:
    """Return the count minus its expected value under independence, multiplied by `basket_count`."""
    return _compute_product(m.counts, m.basket_count) - _compute_product(m.counts_a, m.counts_b)


def _compute_phi_squared(m: Measures) -> Floats:
    return _compute_excess(m) ** 2 / (
        _compute_product(m.counts_a, m.basket_count - m.counts_a)
        * _compute_product(m.counts_b, m.basket_count - m.counts_b)
    )


def _compute_log_fisher_p(m: Measures) -> Floats:
    # The lower tail for (a, b) is the upper tail for (a, not b).
    tested = (
        Measures(m.counts_a - m.counts, m.counts_a, m.basket_count - m.counts_b, m.basket_count)
        if m.is_lower_tail
        else m
    )
    return _run_kernel(fill_log_fisher_p, tested)


def _run_kernel(fill: Callable[[Int64s, Int64s, Int64s, int, Floats], None], m: Measures) -> Floats:
    values = arrays.empty(len(m.counts), np.float64)
    if isinstance(m.basket_count, int):
        fill(m.counts, m.counts_a, m.counts_b, m.basket_count, values)
        return values
    order = m.basket_count.argsort()
    for rows in np.split(order, np.flatnonzero(np.diff(m.basket_count[order])) + 1) if len(order) else ():
        values[rows] = _run_kernel(
            fill, Measures(m.counts[rows], m.counts_a[rows], m.counts_b[rows], int(m.basket_count[rows[0]]))
        )
    return values


def _compute_product(left: Int64s | int, right: Int64s | int) -> Floats:
    """Multiply as floats, which cannot overflow. The product is exact below 2⁵³, so equal ratios of products tie."""
    product: Floats = np.multiply(left, right, dtype=np.float64)
    return product


def _compute_ratio(numerators: Int64s, denominators: Int64s | int) -> Floats:
    ratio = arrays.empty(len(numerators), np.float64)
    if isinstance(denominators, int):
        compute_fractions(numerators, denominators, ratio)
    else:
        compute_ratios(numerators, denominators, ratio)
    return ratio
