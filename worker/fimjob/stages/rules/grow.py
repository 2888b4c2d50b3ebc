"""Derives rules from itemsets by extending their consequents one item at a time.

Moving an item from the antecedent to the consequent never raises confidence, so only confident rules are extended.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fimjob.io import arrays
from fimjob.io.gathering import gather, take_lists
from fimjob.kernels.compiler.jit import Bools, Int32s, Int64s, Words
from fimjob.kernels.rules.masks import ConsequentExtensions, RuleColumns, extend_consequents, select_confident
from fimjob.kernels.rules.shortlist import AntecedentSlot, mark_candidates
from fimjob.spec.mining import ADJUSTED_MEASURES, Rules
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.rank.order import RankOrder
from fimjob.stages.rows.bounds import compute_max_strengths
from fimjob.stages.rows.chunks import get_id_count
from fimjob.stages.rows.rule_chunks import iter_rule_batches, store_rules
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.rules.generalizations import ImprovementCriteria
from fimjob.stages.rules.redundant import prune_within_batch
from fimjob.stages.rules.repeats import create_repeats_filter
from fimjob.stages.subsets.lookup import SubsetOutcome, SubsetTask
from fimjob.stages.task import TaskContext

# Above this many rules for each antecedent or consequent, keeping a list of the best for each costs more than it saves.
_MAX_SHORTLIST_LENGTH = 128


class _LookupState(NamedTuple):
    """The `extensions` of `parent_rules`, and a mask of the new rules that the job allows, or None for all.

    A rule is not allowed while its antecedent has an item outside `antecedent_ids`. It may still be extended.
    """

    parent_rules: RuleRows
    extensions: ConsequentExtensions
    allowed_mask: Bools | None


class ExtendConsequents(SubsetTask, frozen=True, kw_only=True):
    """Derive the rules with `order.width` items in the consequent from those with one fewer.

    `antecedent_ids` and `consequent_ids` are the ids allowed on each side; None allows any id. Rules below
    `min_strength` are known to be outside the `top_k`.
    """

    options: Rules
    items: Items
    order: RankOrder
    antecedent_ids: list[int] | None
    consequent_ids: list[int] | None
    criteria: ImprovementCriteria | None
    min_strength: float | None

    def generate_lookup_keys(self, context: TaskContext) -> Iterator[tuple[_LookupState, Words]]:
        """Yield the keys of the new antecedents, followed by those of the new consequents if `order.width > 1`."""
        remaining_steps = self.options.max_consequent_length - self.order.width
        excluded_antecedents = self._mark_excluded(self.antecedent_ids)
        excluded_consequents = self._mark_excluded(self.consequent_ids)
        for parent_rules in self._filter_by_length(iter_rule_batches(context, self.chunks)):
            extensions = parent_rules.list_extensions(self.index.hasher, excluded_consequents)
            allowed_mask = None
            if excluded_antecedents is not None:
                moved_ids = gather(parent_rules.itemsets.ids, extensions.id_offsets)
                excluded_counts = gather(
                    _count_flagged(parent_rules, excluded_antecedents), extensions.parents
                ) - gather(excluded_antecedents, moved_ids)
                selected = np.flatnonzero(excluded_counts <= remaining_steps).astype(np.int32)
                allowed_mask = gather(excluded_counts, selected) == 0
                extensions = ConsequentExtensions(*(gather(column, selected) for column in extensions))
            keys = extensions.keys
            if self.order.width > 1:
                itemset_keys = parent_rules.compute_keys(np.full(len(parent_rules.rows), -1), self.index.hasher)
                keys = np.concatenate([keys, gather(itemset_keys, extensions.parents) - keys])
            yield _LookupState(parent_rules, extensions, allowed_mask), keys

    def process_counts(self, context: TaskContext, lookups: Iterator[tuple[_LookupState, Int64s]]) -> SubsetOutcome:
        options = self.options
        min_confidence = self.options.min_confidence or 0.0
        outcome = SubsetOutcome()
        filter_candidates = _create_candidate_filter(context, options, self.order, sum(map(get_id_count, self.chunks)))
        filter_repeats = create_repeats_filter(context, self.items, options.repeats)
        for (parent_rules, extensions, is_allowed), counts in lookups:
            selected = arrays.empty(len(extensions.parents), np.int32)
            selected = selected[: select_confident(parent_rules.counts, extensions, counts, min_confidence, selected)]
            confident = self._apply_extensions(context, parent_rules, extensions, counts, selected)
            allowed_rules = filter_repeats(confident if is_allowed is None else confident.select(is_allowed[selected]))
            output_rules = allowed_rules
            if options.min_lift:
                output_rules = output_rules.select(
                    output_rules.get_measures(self.order.basket_count).compute_column("lift") >= options.min_lift
                )
            if self.min_strength is not None:
                strengths = compute_max_strengths(
                    output_rules.get_measures(self.order.basket_count), self.order.ranking
                )
                output_rules = output_rules.select(strengths >= self.min_strength)
            if self.criteria:
                output_rules = self.criteria.filter_by_empty_antecedent(output_rules)
            outcome.output_chunks += store_rules(context, filter_candidates(output_rules))
            if self.order.width < options.max_consequent_length:
                outcome.extendable_chunks += store_rules(
                    context, confident.select(confident.compute_lengths() > self.order.width + 1)
                )
            if not outcome.output_chunks:
                confidences = gather(parent_rules.counts, extensions.parents) / counts[: len(extensions.parents)]
                outcome.update_best("confidence", confidences if is_allowed is None else confidences[is_allowed])
                outcome.update_best("lift", allowed_rules.get_measures(self.order.basket_count).compute_column("lift"))
        return outcome

    def _filter_by_length(self, batches: Iterator[RuleRows]) -> Iterator[RuleRows]:
        if (min_length := self.options.min_length) <= 2:
            return batches
        return (
            long_rules
            for rules in batches
            if len((long_rules := rules.select(rules.compute_lengths() >= min_length)).rows)
        )

    def _apply_extensions(
        self,
        context: TaskContext,
        parent_rules: RuleRows,
        extensions: ConsequentExtensions,
        counts: Int64s,
        selected: Int32s,
    ) -> RuleRows:
        """Apply the `selected` extensions. `counts` has the lookup results for all `extensions`."""
        rows, masks, rule_counts, moved_ids = (
            arrays.empty(len(selected), dtype) for dtype in (np.int32, np.int64, np.int64, np.int32)
        )
        extend_consequents(
            parent_rules.itemsets,
            parent_rules.get_columns(),
            extensions,
            selected,
            RuleColumns(rows, masks, rule_counts),
            moved_ids,
        )
        if self.order.width > 1:
            consequent_counts = gather(counts[len(extensions.parents) :], selected)
        else:
            consequent_counts = gather(load_item_table(context, self.items).counts, moved_ids)
        return RuleRows(parent_rules.itemsets, rows, masks, rule_counts, gather(counts, selected), consequent_counts)

    def _mark_excluded(self, allowed_ids: list[int] | None) -> Int32s | None:
        """Return, for each id, 0 if it is in `allowed_ids`, and otherwise 1."""
        if allowed_ids is None:
            return None
        excluded = np.ones(self.items.size, np.int32)
        excluded[[item for item in allowed_ids if item >= 0]] = 0
        return excluded


def _create_candidate_filter(
    context: TaskContext, options: Rules, order: RankOrder, max_rules: int
) -> Callable[[RuleRows], RuleRows]:
    """Return a filter for the at most `max_rules` rules that one task derives.

    It drops rules that pruning or ranking would certainly drop later, which avoids storing them.
    """
    top_k = options.top_k
    limit = options.top_per_consequent or options.top_per_antecedent
    hash_sides = order.hash_consequents if options.top_per_consequent else order.hash_antecedents
    if options.needs_generalizations:
        return lambda rules: rules
    if options.prune_redundant:
        return lambda rules: prune_within_batch(context, rules, order.hasher)
    if options.depends_on_aggregates or options.filters_by_null_model or options.ranking in ADJUSTED_MEASURES:
        return lambda rules: rules
    if top_k and not limit:
        return lambda rules: order.select_top_k(rules, top_k)
    if not limit or limit > _MAX_SHORTLIST_LENGTH:
        return lambda rules: rules
    slot_count = min(max_rules, context.budget.chunk_size // (limit + 2)) + 1
    slots = np.zeros(slot_count, AntecedentSlot.dtype)
    min_costs = np.zeros((slot_count, limit), np.int64)

    def select_candidates(rules: RuleRows) -> RuleRows:
        keep_mask = np.empty(len(rules.rows), bool)
        mark_candidates(hash_sides(rules), order.compute_costs(rules), slots, min_costs, keep_mask)
        return rules.select(keep_mask)

    return select_candidates


def _count_flagged(rules: RuleRows, flags: Int32s) -> Int32s:
    """Count the ids in each antecedent whose entry in `flags` is 1."""
    offsets, ids = rules.split_sides()[0] if rules.masks.any() else take_lists(rules.itemsets, rules.rows)
    totals: Int32s = np.add.reduceat(gather(flags, ids), offsets[:-1], dtype=np.int32)
    return totals
