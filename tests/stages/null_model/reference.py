"""The null model of docs/measures.md, computed directly from a boolean (basket, item) matrix."""

import math
from itertools import combinations

import numpy as np
from scipy import stats


class ReferenceModel:
    """The last `attribute_count` columns of `incidence` do not count toward a basket's size."""

    def __init__(self, incidence, attribute_count=0, customers=None):
        self.incidence = incidence
        self.customers = customers
        self.sized_count = incidence.shape[1] - attribute_count
        self.sizes = incidence[:, : self.sized_count].sum(axis=1)
        bounds = [0, 1]
        while bounds[-1] <= self.sizes.max():
            bounds.append(math.ceil(1.25 * bounds[-1]))
        classes = np.digitize(self.sizes, bounds)
        self.strata = [classes == size_class for size_class in np.unique(classes)]

    def match(self, *item_lists):
        return self.incidence[:, [item for items in item_lists for item in items]].all(axis=1)

    def compute_supports(self, stratum):
        return self.incidence[stratum, : self.sized_count].mean(axis=0)

    def compute_dispersion(self, stratum):
        variances = (supports := self.compute_supports(stratum)) * (1 - supports)
        return variances.sum() and variances.sum() + (variances**2).sum() / variances.sum()

    def compute_size_factor(self, stratum, left, right, condition):
        left, right, condition = (
            [item for item in items if item < self.sized_count] for items in (left, right, condition)
        )
        row = left + right + condition
        if len(row) > self.sizes[stratum].max():
            return 0
        supports = self.compute_supports(stratum)
        variances = supports * (1 - supports)
        if not (left and right and (total := variances.sum())):
            return 1
        slope = self.sizes[stratum].var() / total**2 - 1 / (self.compute_dispersion(stratum) - variances[row].sum())
        term = (1 - supports[left]).sum() * (1 - supports[right]).sum() * slope
        order = min(len(left), len(right))
        return max(max(0, 1 + term / order) ** order, 0.01 if len(row) == 2 else 1 / len(row))

    def compute_statistics(self, left, right, condition=()):
        """Return the mean, the variance and the absolute size correction of the count."""
        masks = [self.match(condition), self.match(condition, left), self.match(condition, right)]
        statistics = np.zeros(3)
        for stratum in self.strata:
            total, with_left, with_right = (np.count_nonzero(mask & stratum) for mask in masks)
            if with_left and with_right:
                independent = with_left * with_right / total
                both = independent * self.compute_size_factor(stratum, left, right, condition)
                if (
                    both
                    and not condition
                    and len(right) == 1
                    and (dispersion := self.compute_dispersion(stratum)) > 0.5
                ):
                    both = max(both, independent - with_right * (1 - with_right / total) / math.e / (dispersion - 0.5))
                both = np.clip(both, max(0, with_left + with_right - total), min(with_left, with_right))
                cells = np.array([both, with_left - both, with_right - both, total - with_left - with_right + both])
                statistics[0] += both
                if cells.min() > 0:
                    statistics[1:] += total / (total - 1) / (1 / cells).sum(), abs(both - independent)
        return statistics

    def compute_design_effect(self, left, right, condition):
        if self.customers is None:
            return 1
        masks = [
            self.match(condition),
            self.match(condition, left),
            self.match(condition, right),
            self.match(condition, left, right),
        ]
        counts = [np.bincount(self.customers[mask]) for mask in masks]
        total, *sides, both = ((count**2).sum() / count.sum() if count.any() else 1 for count in counts)
        if total == 1:
            return 1
        repeats = [
            max((side - 1) / (total - 1), count.sum() / counts[0].sum())
            for side, count in zip(sides, counts[1:3], strict=True)
        ]
        return max(both, 1 + (total - 1) * math.prod(repeats))

    def compute_log_p_value(self, left, right, condition=(), is_lower_tail=False):
        expected, variance, correction = self.compute_statistics(left, right, condition)
        tolerance = 0.01 * variance + 0.25 * correction
        sign = -1 if is_lower_tail else 1
        scaled = np.array([self.match(condition, left, right).sum(), expected + sign * tolerance, variance + tolerance])
        count, mean, variance = scaled / self.compute_design_effect(left, right, condition)
        if (deviation := sign * (count - mean)) <= 0 or not variance:
            return 0
        # The gamma distribution gives the Poisson tails at values that are not integers.
        log_p_value = stats.gamma.logcdf(variance, variance + deviation)
        return min(log_p_value, stats.gamma.logsf(mean, count + 1)) if is_lower_tail else log_p_value

    def compute_max_log_p_value(self, antecedent, consequent):
        """Return the highest log p-value of the rule and its reverse against all their generalizations."""
        return max(
            self.compute_log_p_value([item for item in left if item not in condition], right, condition)
            for left, right in ((antecedent, consequent), (consequent, antecedent))
            for length in range(len(left))
            for condition in combinations(left, length)
        )
