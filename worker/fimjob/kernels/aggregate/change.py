"""The two-sided form of Fisher's exact test, which compares a proportion in two sets of baskets."""

import math

import numpy as np

from fimjob.kernels.common.fisher import compute_log_p_value
from fimjob.kernels.compiler.jit import Const, Floats, kernel

_LOG_TWO = math.log(2)
_LOG_TEN = math.log(10)


@kernel
def fill_log_two_sided_p(
    successes_a: Const[Floats],
    failures_a: Const[Floats],
    successes_b: Const[Floats],
    failures_b: Const[Floats],
    out: Floats,
) -> None:
    """Write the base 10 logarithm of twice the tail in the direction of each table's difference, at most 0, to `out`.

    Fractional cells are rounded toward a smaller difference.
    """
    for row in range(len(out)):
        both, only_a, only_b, neither = successes_a[row], failures_a[row], successes_b[row], failures_b[row]
        if both * neither < only_a * only_b:
            both, only_a, only_b, neither = only_a, both, neither, only_b
        log_tail = compute_log_p_value(np.floor(both), np.ceil(only_a), np.ceil(only_b), np.floor(neither))
        out[row] = min(0.0, log_tail + _LOG_TWO) / _LOG_TEN
