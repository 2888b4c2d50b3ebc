"""Compiled helpers for the measures that kernels test, and for those that numpy cannot compute exactly.

A new measure goes in `stages/rows/measures.py`, and needs a kernel here only if array arithmetic cannot express it.
"""

import math

import numpy as np

from fimjob.kernels.compiler.jit import Const, Floats, Int64s, inline, kernel

_MAX_EXACT_FLOAT = float(1 << 53)
# A normal variable is within this many standard deviations of its mean 95% of the time.
_Z = 1.959963984540054


@inline
def compute_confidence(count: int, antecedent_count: int) -> float:
    """Return the fraction of the antecedent's baskets that also contain the consequent."""
    return count / antecedent_count


@inline
def compute_lift(count: int, antecedent_count: int, consequent_count: int, basket_count: int) -> float:
    """Return count × basket_count / (antecedent_count × consequent_count), rounded once however large the products
    are.
    """
    numerator, denominator = float(count) * basket_count, float(antecedent_count) * consequent_count
    if count == 0 or (numerator < _MAX_EXACT_FLOAT and denominator < _MAX_EXACT_FLOAT):
        return numerator / denominator
    # Long division by one factor after the other. The estimate is nearly right, so its remainder survives wrapping.
    partial = int(numerator / antecedent_count)
    inner = int(np.int64(np.uint64(count) * np.uint64(basket_count) - np.uint64(partial) * np.uint64(antecedent_count)))
    partial = partial + inner // antecedent_count
    inner = inner % antecedent_count
    quotient = partial // consequent_count
    outer = partial % consequent_count
    scale = 1.0
    while quotient < 1 << 55:
        carry = int(2 * inner >= antecedent_count)
        bit = int(2 * outer + carry >= consequent_count)
        inner = 2 * inner - carry * antecedent_count
        outer = 2 * outer + carry - bit * consequent_count
        quotient = 2 * quotient + bit
        scale = scale / 2
    # The lowest bit is a sticky bit for any remainder, so that the conversion never rounds it as a tie.
    return float(quotient | int(inner + outer > 0)) * scale


@kernel
def fill_lift(
    counts: Const[Int64s],
    antecedent_counts: Const[Int64s],
    consequent_counts: Const[Int64s],
    basket_count: int,
    out: Floats,
) -> None:
    """Write the lift of each row to `out`."""
    for row in range(len(out)):
        out[row] = float(counts[row]) * basket_count / (float(antecedent_counts[row]) * consequent_counts[row])
    # The loop above is vectorized. It is exact unless a product can be too large for a float.
    if float(basket_count) * basket_count >= _MAX_EXACT_FLOAT:
        for row in range(len(out)):
            out[row] = compute_lift(counts[row], antecedent_counts[row], consequent_counts[row], basket_count)


@inline
def _compute_wilson_lower_bound(successes: float, trials: float) -> float:
    """Return the lower end of Wilson's 95% interval for a proportion, with continuity correction."""
    if successes == 0:
        return 0.0
    successes -= 0.5
    return (successes + _Z * _Z / 2 - _Z * math.sqrt(successes * (trials - successes) / trials + _Z * _Z / 4)) / (
        trials + _Z * _Z
    )


@kernel
def fill_lift_low(
    counts: Const[Int64s],
    antecedent_counts: Const[Int64s],
    consequent_counts: Const[Int64s],
    basket_count: int,
    out: Floats,
) -> None:
    """Write the lower end of the 95% interval of each row's lift to `out`.

    Lift is the confidence from the rarer side divided by the support of the other. Each proportion has an interval, and
    their widths are combined in logarithms as correlated errors. The usual normal interval is far too narrow for a rule
    with a small count and a confidence of 1.
    """
    for row in range(len(out)):
        both = float(counts[row])
        rarer = float(min(antecedent_counts[row], consequent_counts[row]))
        other = float(max(antecedent_counts[row], consequent_counts[row]))
        out[row] = both * basket_count / (rarer * other)
        if both > 0:
            down = math.log(both / rarer / _compute_wilson_lower_bound(both, rarer))
            up = math.log((1 - _compute_wilson_lower_bound(basket_count - other, basket_count)) * basket_count / other)
            correlation = math.sqrt(out[row] * (rarer - both) / max(basket_count - other, 1.0))
            out[row] *= math.exp(-math.sqrt(max(0.0, down * down + up * up - 2 * correlation * down * up)))
