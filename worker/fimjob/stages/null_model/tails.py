"""The p-value of a count from its mean and variance, and the design effect of customers who repeat their purchases."""

import numpy as np

from fimjob.kernels.compiler.jit import Floats, Int64s
from fimjob.kernels.null_model.expected import CountStatistics

# The model is approximate, and with enough baskets any error would be significant. So a count is tested against its
# mean shifted by these fractions of its variance, which is an odds ratio of 1.01, and of its size correction.
_VARIANCE_TOLERANCE = 0.01
_CORRECTION_TOLERANCE = 0.25


def compute_log_p_values(
    counts: Int64s, statistics: CountStatistics, design_effects: Floats | float, is_lower_tail: bool
) -> Floats:
    """Return the natural logarithm of each count's one-sided p-value.

    A count is a sum of hypergeometric variables, and so of independent Bernoulli variables. By Bennett's inequality,
    neither tail is heavier than the upper one of a Poisson variable with the same variance. The lower tail is also no
    heavier than that of a Poisson variable with the same mean.
    """
    tolerances = _VARIANCE_TOLERANCE * statistics.variances + _CORRECTION_TOLERANCE * statistics.corrections
    observed = counts / design_effects
    means = (statistics.expected + (-tolerances if is_lower_tail else tolerances)) / design_effects
    variances = (statistics.variances + tolerances) / design_effects
    deviations = means - observed if is_lower_tail else observed - means
    with np.errstate(divide="ignore", invalid="ignore"):
        quantiles = variances + deviations
        log_tails = _compute_log_poisson(quantiles, variances) - np.log1p(-variances / (quantiles + 1))
        if is_lower_tail:
            log_tails = np.fmin(log_tails, _compute_log_poisson(observed, means) - np.log1p(-observed / means))
    # With a variance of 0 the margins determine the count, and a deviation is a rounding error.
    return np.where((deviations > 0) & (variances > 0), np.fmin(log_tails, 0), 0)


def _compute_log_poisson(values: Floats, means: Floats) -> Floats:
    """Return the log probability of `values`, which need not be integers, by Gosper's form of Stirling's formula."""
    deviances = np.where(values > 0, values * np.log(values / means), 0) - values + means
    return -deviances - np.log(np.maximum(1, 2 * np.pi * (values + 1 / 6))) / 2


def compute_cluster_sizes(counts: Int64s, customer_pairs: Int64s) -> Floats:
    """Return Σ o² / Σ o over the customers' counts o, which is Rao and Scott's design effect. It is 1 for no basket."""
    return 1 + 2 * customer_pairs / np.maximum(counts, 1)


def compute_design_effects(counts: list[Int64s], customer_pairs: list[Int64s]) -> Floats:
    """Return the factor by which customers inflate the variance of each comparison's count.

    The lists are for the condition alone, with the left items, with the right items, and with both. The factor is the
    larger of what the last shows and what the others predict. Substitutes, with low counts, need the latter.
    """
    condition, left, right, both = map(compute_cluster_sizes, counts, customer_pairs, strict=True)
    # The probability that another basket of the same customer has a side too, which habits can only raise.
    left_repeats, right_repeats = (
        np.maximum(
            (cluster_sizes - 1) / np.maximum(condition - 1, np.finfo(float).eps), side / np.maximum(counts[0], 1)
        )
        for cluster_sizes, side in ((left, counts[1]), (right, counts[2]))
    )
    design_effects: Floats = np.maximum(both, 1 + (condition - 1) * (left_repeats * right_repeats))
    return design_effects
