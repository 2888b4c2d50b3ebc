"""Adds `change`, `log_change_p` and `trend`, which compare each row with its baseline or with its mined counts.

A row has a proportion on each side: its count over that of its antecedent, or over all baskets for an itemset.
Fisher's exact test compares the two.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from fimjob.io import arrays
from fimjob.io.arrow import from_numpy, from_texts, to_numpy
from fimjob.io.output.schema import BASELINE_PREFIX, MINED_PREFIX
from fimjob.kernels.aggregate.change import fill_log_two_sided_p
from fimjob.kernels.compiler.jit import Floats
from fimjob.plan.execution import ChangeStep
from fimjob.plan.significance import compute_log_change_critical_value
from fimjob.stages.aggregate import ANTECEDENT_CUSTOMER_PAIRS, CUSTOMER_PAIRS
from fimjob.stages.compare.baseline import BASELINE_ANTECEDENT_COUNT, BASELINE_BASKET_COUNT, TransformedRows
from fimjob.stages.compare.sides import STAGE
from fimjob.stages.prepare.items import load_item_table
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.extras import get_extra_fields, with_extras
from fimjob.stages.rows.row_sets import EmptyReason, RowSet
from fimjob.stages.rows.rule_chunks import group_chunks_by_slots, iter_rule_batches, store_rules
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.shuffle import list_blobs, run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext

_FIELDS = [pa.field("change", pa.float64()), pa.field("log_change_p", pa.float64()), pa.field("trend", pa.string())]
_TRENDS = ("stable", "new", "gone", "stronger", "weaker")
# The significance level of `trend` in a job without `significance`.
_DEFAULT_SIGNIFICANCE = 0.05


class SideCounts(NamedTuple):
    """For each row, its count on one side, that of its antecedent, and the side's baskets. NaN means unknown."""

    counts: Floats
    antecedent_counts: Floats
    basket_counts: Floats


class DesignEffects(NamedTuple):
    """The factors by which repeat customers inflate the variance of a row's `proportion`, and of its count alone."""

    proportion: Floats | float
    row_count: Floats | float


def add_change_columns[R: RowSet](run: JobContext, rows: R, step: ChangeStep) -> R:
    """Return `rows` with the three columns, or unchanged if they have no earlier count to be compared with."""
    fields = get_extra_fields(rows)
    numeric_names = [field.name for field in fields if field.type in (pa.int64(), pa.float64())]
    if not step.has_baseline and MINED_PREFIX + "count" not in numeric_names:
        return rows
    rows = with_extras(rows, fields + _FIELDS)
    if not rows.row_count:
        return rows
    # The correction for many tests counts the items of both sides. Without a baseline, the rows show the other side's.
    absent_count = 0 if step.has_baseline else int((load_item_table(run, rows.items).counts == 0).sum())
    item_count = max(rows.items.distinct_count + absent_count, rows.items.size)
    tasks = [
        AddChangeColumns(chunks, rows.kind, rows.basket_count, item_count, numeric_names, step)
        for chunks in group_chunks_by_slots(run, rows.chunks)
    ]
    chunks = [chunk for outcome in run_consuming_tasks(run, STAGE, tasks) for chunk in outcome.chunks]
    return replace(rows, chunks=chunks, empty_reason=None if chunks else EmptyReason("no_change"))


class AddChangeColumns(Task[TransformedRows], frozen=True):
    """Test the rows of `chunks`, and drop those that `step` filters. `numeric_names` are their numeric extras."""

    chunks: list[Chunk]
    kind: str
    basket_count: int
    item_count: int
    numeric_names: list[str]
    step: ChangeStep

    def run(self, context: TaskContext) -> TransformedRows:
        chunks = []
        for rules in iter_rule_batches(context, self.chunks):
            chunks += store_rules(context, self._add_columns(rules))
        return TransformedRows(chunks, list_blobs(self.chunks))

    def _add_columns(self, rules: RuleRows) -> RuleRows:
        current = SideCounts(
            rules.counts.astype(np.float64),
            rules.antecedent_counts.astype(np.float64),
            np.full(len(rules.rows), float(self.basket_count)),
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            previous = self._get_baseline_counts(rules) if self.step.has_baseline else self._derive_mined_counts(rules)
            if self.kind == "itemsets":
                current, previous = (
                    side._replace(antecedent_counts=side.basket_counts) for side in (current, previous)
                )
            change = current.counts * previous.antecedent_counts / (previous.counts * current.antecedent_counts)
            log_p_values = _compute_log_p_values(
                current, previous, self._compute_design_effects(rules, current, previous)
            )
        is_stable = ~(log_p_values <= self._compute_log_critical_values(rules))
        trends = np.select([is_stable, previous.counts == 0, current.counts == 0, change > 1], [0, 1, 2, 3], 4)
        is_tested = ~np.isnan(log_p_values)
        columns = [
            from_numpy(change, ~np.isnan(change)),
            from_numpy(log_p_values, is_tested),
            from_texts(_TRENDS).take(from_numpy(trends, is_tested)),
        ]
        keep_mask = ~is_stable if self.step.significance else np.ones(len(trends), bool)
        if self.step.min_distinct:
            distinct_counts = [self._get_floats(rules, prefix + "distinct") for prefix in ("", BASELINE_PREFIX)]
            keep_mask &= np.maximum(*distinct_counts) >= self.step.min_distinct
        extras = {field.name: column for field, column in zip(_FIELDS, columns, strict=True)}
        return rules._replace(extras={**rules.extras, **extras}).select(keep_mask)

    def _get_floats(self, rules: RuleRows, name: str) -> Floats:
        return to_numpy(rules.extras[name].cast(pa.float64(), safe=False), null=np.nan)

    def _get_baseline_counts(self, rules: RuleRows) -> SideCounts:
        names = (BASELINE_PREFIX + "count", BASELINE_ANTECEDENT_COUNT, BASELINE_BASKET_COUNT)
        return SideCounts(*(self._get_floats(rules, name) for name in names))

    def _derive_mined_counts(self, rules: RuleRows) -> SideCounts:
        """Derive the denominators from `mined_count` and the measures that divide it by them."""
        counts, confidences, supports = (
            self._get_floats(rules, name) if name in self.numeric_names else np.full(len(rules.rows), np.nan)
            for name in (MINED_PREFIX + name for name in ("count", "confidence", "support"))
        )
        antecedent_counts, basket_counts = (
            np.where((counts > 0) & (fractions > 0) & (fractions <= 1), np.rint(counts / fractions), np.nan)
            for fractions in (confidences, supports)
        )
        return SideCounts(counts, antecedent_counts, basket_counts)

    def _compute_design_effects(self, rules: RuleRows, current: SideCounts, previous: SideCounts) -> DesignEffects:
        if CUSTOMER_PAIRS not in rules.extras:
            return DesignEffects(1.0, 1.0)
        sides = {"": current, BASELINE_PREFIX: previous} if self.step.has_baseline else {"": current}
        effects = _compute_design_effect_bounds(
            np.sum([side.counts for side in sides.values()], axis=0),
            np.sum([side.antecedent_counts for side in sides.values()], axis=0),
            *(
                np.sum([self._get_floats(rules, prefix + name) for prefix in sides], axis=0)
                for name in (CUSTOMER_PAIRS, ANTECEDENT_CUSTOMER_PAIRS)
            ),
        )
        mined_distinct = MINED_PREFIX + "distinct"
        if not self.step.counts_mined_customers or mined_distinct not in self.numeric_names:
            return effects
        # Of the mined baskets, only the mean number per customer is known.
        mean_counts = previous.counts / np.maximum(self._get_floats(rules, mined_distinct), 1)
        return DesignEffects(*(np.fmax(effect, mean_counts) for effect in effects))

    def _compute_log_critical_values(self, rules: RuleRows) -> Floats:
        """Return the base 10 logarithm of the highest p-value at which each row counts as changed."""
        significance = self.step.significance or _DEFAULT_SIGNIFICANCE
        lengths, length_indices = np.unique(rules.compute_lengths(), return_inverse=True)
        values = [
            compute_log_change_critical_value(significance, self.kind, self.item_count, length)
            for length in lengths.tolist()
        ]
        return (np.array(values, np.float64) / math.log(10)).take(length_indices)


def _compute_design_effect_bounds(
    counts: Floats, antecedent_counts: Floats, customer_pairs: Floats, antecedent_customer_pairs: Floats
) -> DesignEffects:
    """Return upper bounds, from the pairs of a row's and of its antecedent's baskets that share a customer.

    A customer with x baskets of the row, and y others with its antecedent, adds ((1 - p) x - p y)² to the variance of a
    count with the proportion p. That is at most (1 - p)² x² + p² y², where Σ y² <= Σ (x + y)² - Σ x².
    """
    other_counts = np.maximum(antecedent_counts - counts, 1)
    row_effects = 1 + 2 * customer_pairs / np.maximum(counts, 1)
    other_effects = np.minimum(1 + 2 * (antecedent_customer_pairs - customer_pairs) / other_counts, other_counts)
    proportions = counts / np.maximum(antecedent_counts, 1)
    return DesignEffects(row_effects + proportions * (other_effects - row_effects), row_effects)


def _compute_log_p_values(current: SideCounts, previous: SideCounts, design_effects: DesignEffects) -> Floats:
    """Test the difference in confidence. Where a side lacks the antecedent, test that in support instead."""
    has_confidence = (current.antecedent_counts != 0) & (previous.antecedent_counts != 0)
    cells = []
    for side in (current, previous):
        cells += [side.counts, np.where(has_confidence, side.antecedent_counts, side.basket_counts) - side.counts]
    is_known = np.isfinite(np.sum(cells, axis=0))
    log_p_values = arrays.empty(len(is_known), np.float64)
    divisors = np.where(has_confidence, *design_effects)
    # Without rounding, floating-point error would decide how the kernel rounds a whole quotient.
    successes_a, failures_a, successes_b, failures_b = (
        np.where(is_known, np.round(cell / divisors, 6), 0.0) for cell in cells
    )
    fill_log_two_sided_p(successes_a, failures_a, successes_b, failures_b, log_p_values)
    return np.where(is_known, log_p_values, np.nan)
