"""Fisher's exact test, one-sided, in logarithms so that it stays exact far below the smallest float.

A 2×2 contingency table counts the baskets that contain `both` sides, `only_a`, `only_b` and `neither`. Its p-value is
the probability of a `both` at least this large, given independence and the margins. For the lower tail, swap its
columns.
"""

import math

import numpy as np

from fimjob.kernels.compiler.jit import Const, Floats, Int64s, inline, kernel

_TWO_PI = 2 * math.pi
_LOG_TEN = math.log(10)
_TABULATED_COUNTS = 64
_TABULATED_ERRORS = np.array(
    [
        math.lgamma(k + 1) - k * math.log(max(k, 1)) + k - math.log(_TWO_PI * max(k, 1)) / 2
        for k in range(_TABULATED_COUNTS)
    ]
)


@inline
def _compute_stirling_error(count: float) -> float:
    """Return log(count!) minus Stirling's approximation, with a count of 0 taken as 1 under the square root."""
    if count < _TABULATED_COUNTS:
        return float(_TABULATED_ERRORS[max(0, int(count))])
    inverse = 1 / count
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260)))


@inline
def compute_log_probability(both: float, only_a: float, only_b: float, neither: float) -> float:
    """Return the natural logarithm of the hypergeometric probability of this table, which has no empty margin.

    The leading terms of the nine factorials are cancelled analytically, because subtracting them would lose precision.
    """
    # Mirrored tables are computed alike, so that a rule ties with its reverse.
    both, neither = min(both, neither), max(both, neither)
    only_a, only_b = min(only_a, only_b), max(only_a, only_b)
    basket_count = both + only_a + only_b + neither
    excess = both * neither - only_a * only_b
    total = -_compute_stirling_error(basket_count)
    margins = 1.0
    cells = _TWO_PI * basket_count
    # Go around the table, so that each cell shares a margin with the one before and the one after it.
    before = only_b
    cell = both
    after = only_a
    opposite = neither
    for _ in range(4):
        total += _compute_stirling_error(cell + after) - _compute_stirling_error(cell)
        margins = margins * (cell + after)
        cells = cells * max(cell, 1.0)
        if cell > 0:
            total -= cell * math.log1p(excess / ((cell + before) * (cell + after)))
        before, cell, after, opposite, excess = cell, after, opposite, before, -excess
    return total + math.log(margins / cells) / 2


@inline
def _compute_log_tail(both: float, only_a: float, only_b: float, neither: float) -> float:
    """Return the log of the summed probabilities of this table and those with a larger `both`.

    The terms must decrease.
    """
    first = compute_log_probability(both, only_a, only_b, neither)
    total = 0.0
    term = 1.0
    while term > total * 1e-16:
        total += term
        both = both + 1
        neither = neither + 1
        term *= only_a * only_b / (both * neither)
        only_a, only_b = only_a - 1, only_b - 1
    return first + math.log(total)


@inline
def compute_log_p_value(both: float, only_a: float, only_b: float, neither: float) -> float:
    """Return the natural logarithm of the table's upper-tail p-value."""
    if both == 0 or neither == 0:
        return 0.0
    if both * neither > only_a * only_b:
        return _compute_log_tail(both, only_a, only_b, neither)
    return math.log1p(0.0 - math.exp(_compute_log_tail(only_a + 1, both - 1, neither - 1, only_b + 1)))


@kernel
def fill_log_fisher_p(
    counts: Const[Int64s],
    antecedent_counts: Const[Int64s],
    consequent_counts: Const[Int64s],
    basket_count: int,
    out: Floats,
) -> None:
    """Write the base 10 logarithm of each row's upper-tail p-value to `out`."""
    for row in range(len(out)):
        both = float(counts[row])
        only_a, only_b = antecedent_counts[row] - both, consequent_counts[row] - both
        out[row] = compute_log_p_value(both, only_a, only_b, basket_count - both - only_a - only_b) / _LOG_TEN
