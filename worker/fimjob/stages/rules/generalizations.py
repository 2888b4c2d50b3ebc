"""Keeps the rules that improve on all their generalizations: `significance`, `min_improvement`, `prune_redundant`.

A generalization has the same consequent and a subset of the antecedent. Its counts come from the index, so it need not
be among the job's rules. The first step removes one item from each antecedent, the next two, and so on. Few rules pass
the first step, so the many subsets of a long antecedent are rarely visited.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fimjob.io import arrays
from fimjob.kernels.compiler.jit import Int32s, Int64s, Words
from fimjob.kernels.rules.generalizations import (
    CandidateRules,
    GeneralizationCursor,
    Generalizations,
    ImprovementThresholds,
    compare_with_empty_antecedent,
    compare_with_generalizations,
    list_generalizations,
)
from fimjob.spec.mining import Rules
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.rule_chunks import iter_rule_batches, store_rules
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.subsets.index import CountIndex
from fimjob.stages.subsets.lookup import SubsetOutcome, SubsetTask, run_subset_tasks
from fimjob.stages.task import JobContext, TaskContext

_ANY_GAIN = math.ulp(0.0)
_ANY_LOSS = -1.0


class ImprovementCriteria(Struct, frozen=True):
    """The minimum confidence gains over the empty antecedent and other generalizations, and the critical values."""

    min_gain_over_empty: float
    min_gain: float
    log_critical: list[float]
    basket_count: int

    @classmethod
    def from_options(cls, options: Rules, log_critical: list[float], basket_count: int) -> ImprovementCriteria | None:
        if not options.needs_generalizations:
            return None
        min_gain = _ANY_LOSS if options.min_improvement is None else float(options.min_improvement)
        return cls(
            min_gain, max(min_gain, _ANY_GAIN) if options.prune_redundant else min_gain, log_critical, basket_count
        )

    def build_thresholds(self, min_gain: float) -> ImprovementThresholds:
        return ImprovementThresholds(min_gain, np.array(self.log_critical, np.float64), self.basket_count)

    def filter_by_empty_antecedent(self, rules: RuleRows) -> RuleRows:
        candidates = _create_candidates(rules)
        compare_with_empty_antecedent(
            candidates, rules.consequent_counts, self.build_thresholds(self.min_gain_over_empty)
        )
        return rules.select(candidates.keep_mask)


def select_improving_rules(
    run: JobContext, chunks: list[Chunk], index: CountIndex, criteria: ImprovementCriteria, width: int
) -> list[Chunk]:
    """Keep the rules that improve on all generalizations with an antecedent. `width` bounds a consequent's length."""
    chunks = _run_comparisons(
        run,
        chunks,
        lambda removed_count: CompareGeneralizations(index=index, criteria=criteria, removed_count=removed_count),
    )
    if width > 1 and criteria.log_critical:
        # An unrelated item pads a consequent as easily as an antecedent, so the reverse rule must be significant too.
        reverse_criteria = replace(criteria, min_gain=_ANY_LOSS)
        chunks = _run_comparisons(
            run,
            chunks,
            lambda removed_count: CompareGeneralizations(
                index=index, criteria=reverse_criteria, removed_count=removed_count, is_reversed=True
            ),
        )
    return chunks


def _run_comparisons(
    run: JobContext, pending_chunks: list[Chunk], create_task: Callable[[int], CompareGeneralizations]
) -> list[Chunk]:
    output_chunks: list[Chunk] = []
    removed_count = 1
    while pending_chunks:
        outcome = run_subset_tasks(run, "shorter rules", create_task(removed_count), pending_chunks)
        output_chunks = output_chunks + outcome.output_chunks
        pending_chunks = outcome.extendable_chunks
        removed_count = removed_count + 1
    return output_chunks


class _LookupState(NamedTuple):
    """The index into `rules` of each generalization (`parents`), and whether this is the last lookup for `rules`."""

    rules: RuleRows
    candidates: CandidateRules
    parents: Int32s
    is_last: bool


class CompareGeneralizations(SubsetTask, frozen=True, kw_only=True):
    """Compare each rule, or its reverse if `is_reversed`, with the generalizations that lack `removed_count` items.

    Passing rules that have shorter generalizations are returned in `extendable_chunks`.
    """

    criteria: ImprovementCriteria
    removed_count: int
    is_reversed: bool = False

    def generate_lookup_keys(self, context: TaskContext) -> Iterator[tuple[_LookupState, Words]]:
        item_hashes = self.index.hasher.compute_item_hashes()
        antecedent_hashes = np.empty(64, np.uint64)
        for rules in iter_rule_batches(context, self.chunks):
            tested_rules = self._get_tested_rules(rules)
            candidates = _create_candidates(tested_rules)
            cursor = GeneralizationCursor.zeros()
            capacity = rules.count_items()
            while cursor.rule < len(rules.rows):
                context.check()
                generalizations = Generalizations(
                    arrays.empty(capacity, np.int32), arrays.empty(2 * capacity, np.uint64)
                )
                size = list_generalizations(
                    rules.itemsets,
                    tested_rules.get_columns(),
                    item_hashes,
                    self.removed_count,
                    cursor,
                    antecedent_hashes,
                    generalizations,
                )
                yield (
                    _LookupState(rules, candidates, generalizations.parents[:size], cursor.rule == len(rules.rows)),
                    generalizations.keys[: 2 * size],
                )

    def process_counts(self, context: TaskContext, lookups: Iterator[tuple[_LookupState, Int64s]]) -> SubsetOutcome:
        outcome = SubsetOutcome()
        thresholds = self.criteria.build_thresholds(self.criteria.min_gain)
        for (rules, candidates, parents, is_last), counts in lookups:
            compare_with_generalizations(candidates, parents, counts, thresholds)
            if is_last:
                passing_rules = rules.select(candidates.keep_mask)
                widths = np.bitwise_count(passing_rules.masks)
                has_more = (
                    widths if self.is_reversed else passing_rules.compute_lengths() - widths
                ) > self.removed_count + 1
                outcome.output_chunks += store_rules(context, passing_rules.select(~has_more))
                outcome.extendable_chunks += store_rules(context, passing_rules.select(has_more))
        return outcome

    def _get_tested_rules(self, rules: RuleRows) -> RuleRows:
        if not self.is_reversed:
            return rules
        return rules._replace(masks=~rules.masks, antecedent_counts=rules.consequent_counts)


def _create_candidates(rules: RuleRows) -> CandidateRules:
    return CandidateRules(
        rules.counts, rules.antecedent_counts, rules.compute_lengths(), np.ones(len(rules.rows), bool)
    )
