"""The adjust step: compares each row with a null model that allows for basket size and for customers.

It adds the expected count, from which the adjusted measures follow, and applies the options that read it. Row order is
preserved. Customers only raise a p-value, and cost a shuffle of the baskets, so pairs are first tested without them.
For longer rows, that first test would cost a pass of its own.
"""

import math
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from fimjob.io import arrays
from fimjob.io.arrow import from_numpy
from fimjob.io.gathering import gather
from fimjob.io.scratch import Blob
from fimjob.kernels.compiler.jit import Bools, Floats, Int32s
from fimjob.kernels.null_model.expected import (
    Comparisons,
    CountStatistics,
    SizeModel,
    StratumCounts,
    StratumTerms,
    fill_statistics,
)
from fimjob.offsets import split_by_weight
from fimjob.plan.execution import AdjustStep
from fimjob.spec.mining import ADJUSTED_MEASURES
from fimjob.stages.aggregate import DISTINCT_FIELD, sum_partial_aggregates
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.null_model.comparisons import ComparisonBatch, RowPartition
from fimjob.stages.null_model.model import FittedModel, fit_model
from fimjob.stages.null_model.strata import STAGE, ItemSides
from fimjob.stages.null_model.subset_counts import SubsetCounts, count_subsets, estimate_node_bytes, has_long_rows
from fimjob.stages.null_model.tails import compute_design_effects, compute_log_p_values
from fimjob.stages.prepare.search_space import derive_log_critical_values
from fimjob.stages.read import Baskets
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.extras import get_extra_fields, with_extras
from fimjob.stages.rows.row_sets import EmptyReason, InputRows, RowSet
from fimjob.stages.rows.rule_chunks import estimate_loaded_bytes, store_rules
from fimjob.stages.rows.rule_rows import EXPECTED_COUNT, RuleRows
from fimjob.stages.shuffle import list_blobs, run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext

# Larger batches would only miss the cache.
_MAX_BATCH_BYTES = 32 << 20
_MIN_PARTITION_BYTES = 1 << 20


def adjust_rows[R: RowSet](run: JobContext, baskets: Baskets, rows: R, step: AdjustStep) -> R:
    """Return the rows that pass `step`, with their expected counts. The chunks of `rows` are freed."""
    is_requested = not isinstance(rows, InputRows) or not set(rows.measures).isdisjoint(ADJUSTED_MEASURES)
    if not rows.row_count or not baskets.count or (step.is_optional and not is_requested):
        return rows
    sides = ItemSides.from_baskets(baskets, step.adjusts_for_size)
    log_critical = derive_log_critical_values(run, baskets, step.tested_options) if step.tested_options else []
    by_customer = step.adjusts_for_customers and bool(log_critical)
    with BlobScope(run) as scope:
        model = fit_model(run, baskets, sides, rows.items) if sides.side_count or by_customer else None
        if model:
            scope.add([model.item_counts, model.size_model])
        criteria = Criteria(
            step.min_lift,
            step.max_lift,
            log_critical,
            step.is_lower_tail,
            rows.basket_count,
            model if sides.side_count else None,
        )
        if not (by_customer and has_long_rows(rows.chunks)):
            rows = _evaluate_rows(run, baskets, rows, criteria)
        if by_customer and rows.row_count:
            adds_distinct = len(run.job.input.id_columns) == 1  # `distinct` then counts the customers.
            rows = with_extras(rows, [DISTINCT_FIELD] * adds_distinct + get_extra_fields(rows))
            criteria = replace(criteria, model=model, by_customer=True, adds_distinct=adds_distinct)
            rows = _evaluate_rows(run, baskets, rows, criteria)
    return rows


class Criteria(Struct, frozen=True):
    """What a row must pass. Without a `model`, items are independent among all baskets, and the test is Fisher's."""

    min_lift: float | None
    max_lift: float | None
    log_critical: list[float]
    is_lower_tail: bool
    basket_count: int
    model: FittedModel | None
    by_customer: bool = False
    adds_distinct: bool = False


def _evaluate_rows[R: RowSet](run: JobContext, baskets: Baskets, rows: R, criteria: Criteria) -> R:
    model = criteria.model
    chunks = [chunk for chunk in rows.chunks if chunk.row_count]
    batch_bytes = min(run.budget.task_bytes // 4, _MAX_BATCH_BYTES)
    balanced_bytes = max(_MIN_PARTITION_BYTES, sum(map(estimate_loaded_bytes, chunks)) // (2 * run.slots))
    has_generalizations = bool(model and criteria.log_critical)
    node_bytes = estimate_node_bytes(model.stratification) if model else 0
    partitions = [
        RowPartition(chunk_group, rows.items, has_generalizations, batch_bytes, node_bytes)
        for chunk_group in split_by_weight(chunks, min(batch_bytes // 4, balanced_bytes), estimate_loaded_bytes)
    ]
    counts = count_subsets(run, baskets, partitions, model.stratification, criteria.by_customer) if model else []
    tasks = list(map(EvaluateRows, partitions, counts or repeat([]), repeat(criteria), strict=False))
    outcomes = run_consuming_tasks(run, STAGE, tasks)
    rows = replace(rows, chunks=[chunk for outcome in outcomes for chunk in outcome.chunks])
    return rows if rows.row_count else replace(rows, empty_reason=_get_empty_reason(criteria, outcomes))


def _get_empty_reason(criteria: Criteria, outcomes: Sequence[EvaluatedRows]) -> EmptyReason:
    if criteria.by_customer and any(outcome.has_row_before_customers for outcome in outcomes):
        return EmptyReason("customer_significance")
    option = "adjust_for" if criteria.model and criteria.model.stratification.sides.side_count else ""
    if any(outcome.has_lift_in_range for outcome in outcomes):
        return EmptyReason("adjusted_significance", option=option)
    return EmptyReason("adjusted_lift", option=option)


class EvaluatedRows(Struct):
    """The rows that pass. The flags tell which of the earlier tests any row passed, to explain an empty result."""

    chunks: list[Chunk]
    used: list[Blob]
    has_lift_in_range: bool = False
    has_row_before_customers: bool = False


class EvaluateRows(Task[EvaluatedRows], frozen=True):
    """Evaluate one partition of the rows. `subset_counts` has an entry for each of its batches, or none."""

    rows: RowPartition
    subset_counts: list[SubsetCounts]
    criteria: Criteria

    def run(self, context: TaskContext) -> EvaluatedRows:
        criteria = self.criteria
        model = criteria.model
        used = [*list_blobs(self.rows.chunks), *(blob for counts in self.subset_counts for blob in counts.blobs)]
        outcome = EvaluatedRows([], used)
        tables = model and (context.scratch.get(model.item_counts)[0], model.load_size_model(context))
        buffered: list[RuleRows] = []
        for batch, counts in zip(self.rows.iter_batches(context), self.subset_counts or repeat(None), strict=False):
            if tables:
                rules, is_significant, is_customer_significant = self._compare_with_model(
                    context, batch, counts, *tables
                )
            else:
                rules = batch.rules
                is_significant = is_customer_significant = self._test_without_model(rules)
            lifts = rules.get_numeric_column("adjusted_lift", self.criteria.basket_count)
            keep_mask = np.ones(len(lifts), bool)
            if criteria.min_lift:
                keep_mask &= lifts >= criteria.min_lift
            if criteria.max_lift is not None:
                keep_mask &= lifts <= criteria.max_lift
            outcome.has_lift_in_range |= bool(keep_mask.any())
            outcome.has_row_before_customers |= bool((keep_mask & is_significant).any())
            buffered.append(rules.select(keep_mask & is_significant & is_customer_significant))
        outcome.chunks = store_rules(context, _concat_batches(buffered))
        return outcome

    def _test_without_model(self, rules: RuleRows) -> Bools:
        """Apply Fisher's test for the lower tail. Mining has applied that for the upper tail."""
        criteria = self.criteria
        if not (criteria.log_critical and criteria.is_lower_tail):
            return np.ones(len(rules.rows), bool)
        log_p_values = rules.get_numeric_column("log_fisher_p", criteria.basket_count, is_lower_tail=True)
        is_significant: Bools = log_p_values * math.log(10) <= criteria.log_critical[2]
        return is_significant

    def _compare_with_model(
        self,
        context: TaskContext,
        batch: ComparisonBatch,
        counts: SubsetCounts | None,
        item_counts: Int32s,
        size_model: SizeModel,
    ) -> tuple[RuleRows, Bools, Bools]:
        """Return the rows of `batch` with expected counts, and which are significant by basket and by customer."""
        criteria = self.criteria
        rules = batch.rules
        nodes = np.zeros(batch.subset_masks.shape, np.int32)
        node_counts = np.zeros(0, np.int32)
        if counts:
            nodes[batch.select_trie_subsets(criteria.by_customer)] = context.scratch.get(counts.nodes)[0]
            if counts.by_stratum:
                [node_counts] = sum_partial_aggregates(context, counts.by_stratum)
        stratum_counts = StratumCounts(item_counts.reshape(-1), node_counts.reshape(-1), item_counts.shape[1])
        statistics = CountStatistics(*np.empty((3, len(batch.parents))))
        fill_statistics(
            rules.itemsets,
            _build_comparisons(batch, nodes, self.rows.items.size),
            stratum_counts,
            size_model,
            StratumTerms(*np.empty((4, stratum_counts.stratum_count))),
            statistics,
        )
        if size_model.side_count:
            rules = rules._replace(
                extras={**rules.extras, EXPECTED_COUNT: from_numpy(statistics.expected[batch.offsets[:-1]])}
            )
        is_significant = self._test_counts(batch, statistics, 1.0)
        if not (counts and counts.by_customer):
            return rules, is_significant, is_significant
        _, _, repeats, customer_pairs = sum_partial_aggregates(context, counts.by_customer)
        if counts.by_stratum:
            basket_counts = node_counts.sum(axis=1, dtype=np.int64)
            basket_counts[0] = criteria.basket_count  # The root is the empty subset.
            subset_counts = list(basket_counts[nodes.T])
        else:  # Each row is a pair, and has one comparison.
            empty_counts = np.full(len(nodes), criteria.basket_count)
            subset_counts = [empty_counts, rules.antecedent_counts, rules.consequent_counts, rules.counts]
        design_effects = compute_design_effects(subset_counts, list(customer_pairs[nodes.T]))
        if criteria.adds_distinct:
            row_distinct = from_numpy(rules.counts - repeats[nodes[batch.offsets[:-1], -1]])
            rules = rules._replace(extras={DISTINCT_FIELD.name: row_distinct, **rules.extras})
        return rules, is_significant, self._test_counts(batch, statistics, design_effects)

    def _test_counts(
        self, batch: ComparisonBatch, statistics: CountStatistics, design_effects: Floats | float
    ) -> Bools:
        """Return which rows of `batch` are significant in all their comparisons."""
        criteria, rules = self.criteria, batch.rules
        if not criteria.log_critical:
            return np.ones(len(rules.rows), bool)
        log_p_values = compute_log_p_values(
            gather(rules.counts, batch.parents), statistics, design_effects, criteria.is_lower_tail
        )
        max_log_p_values = np.maximum.reduceat(log_p_values, batch.offsets[:-1])
        is_significant: Bools = max_log_p_values <= np.array(criteria.log_critical)[rules.compute_lengths()]
        return is_significant


def _build_comparisons(batch: ComparisonBatch, nodes: Int32s, item_count: int) -> Comparisons:
    """Convert `batch` for the kernel. `nodes` has the trie node of each subset of several items."""
    masks = batch.subset_masks[:, :3]
    rows = batch.get_itemset_rows()
    offsets, ids = batch.rules.itemsets
    single_ids = ids.take(gather(offsets, rows)[:, None] + np.bitwise_count(masks - 1), mode="clip")
    subsets = np.where(masks & masks - 1, ~nodes[:, :3], np.where(masks, single_ids, np.int32(item_count)))
    return Comparisons(rows, masks[:, 1] ^ masks[:, 0], masks[:, 2] ^ masks[:, 0], subsets.reshape(-1))


def _concat_batches(batches: list[RuleRows]) -> RuleRows:
    """Concatenate rows that share their `itemsets`."""
    itemsets, *columns, extras = zip(*batches, strict=True)
    rows, masks, counts, antecedent_counts, consequent_counts = map(arrays.concatenate, columns)
    merged_extras = {name: pa.concat_arrays([part[name] for part in extras]) for name in extras[0]}
    return RuleRows(itemsets[0], rows, masks, counts, antecedent_counts, consequent_counts, merged_extras)
