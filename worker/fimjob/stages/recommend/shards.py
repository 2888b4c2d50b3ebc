"""Indexes the input rules in shards that each fit in one task."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from fimjob.io.arrow import compute_string_bytes, take, to_numpy
from fimjob.io.input.values import TEXT, concat_canonical, normalize_text
from fimjob.io.output.columns import flatten_column
from fimjob.io.scratch import Blob
from fimjob.offsets import compute_offsets
from fimjob.plan.memory import Budget
from fimjob.stages.read.batches import SpilledBatch, load_batch, store_batch
from fimjob.stages.recommend.index import IndexingCost, RuleIndex
from fimjob.stages.recommend.input_rules import open_input_rules
from fimjob.stages.recommend.popular import build_popular_rules
from fimjob.stages.recommend.ranking import find_unnormalized_items, iter_rules_with_costs
from fimjob.stages.task import Task, TaskContext

# Rules are prefiltered by the input's items only up to this item count, for which lookups are fast.
_MAX_PREFILTER_ITEMS = 1 << 14


class IndexedRules(Struct):
    """The index shards. `unnormalized_items` has the rules' items that `normalize_text` would change."""

    shards: list[Blob] = []  # With `fill_popular`, each has all the fallback rules.
    popular_index: Blob | None = None  # the index of only the fallback rules
    unnormalized_items: SpilledBatch | None = None
    consequent_count: int = 0  # upper bound on the distinct consequents
    max_value_count: int = 0  # maximum per rule, over all columns
    max_text_bytes: int = 0
    bytes_per_rule: int = 0  # maximum indexing memory per rule


def get_indexing_capacity(budget: Budget) -> int:
    """Return the memory for indexing. The remaining task memory holds a row group of rules or a block of baskets."""
    return max(1 << 12, budget.task_bytes * 2 // 3)


class IndexRules(Task[IndexedRules], frozen=True):
    """Read and index the rules in one pass.

    Rules whose antecedent has an item that is not in `totals` may be dropped.
    """

    totals: list[SpilledBatch]
    ranking: str | None
    fills_popular: bool
    builds_popular_index: bool

    def run(self, context: TaskContext) -> IndexedRules:
        outcome = IndexedRules()
        input_items = self._load_input_items(context)
        capacity = get_indexing_capacity(context.budget)
        input_rules = open_input_rules(context)
        popular_rules = build_popular_rules(input_rules)
        fallback_rules = popular_rules if self.fills_popular and len(popular_rules) else None
        unnormalized_items = pa.nulls(0, pa.string())
        if self.fills_popular or self.builds_popular_index:
            unnormalized_items = find_unnormalized_items(popular_rules)
        pending = list[pa.RecordBatch]()
        cost = IndexingCost()
        for rules in iter_rules_with_costs(input_rules, self.ranking, max(1, capacity >> 14)):
            context.check()
            unnormalized_items = concat_canonical([unnormalized_items, find_unnormalized_items(rules)]).unique()
            if not len(rules := rules if input_items is None else _filter_applicable(rules, input_items)):
                continue
            if pending and cost.with_rules(rules).total_bytes > capacity:
                _store_shard(context, pending, fallback_rules, outcome)
                cost = IndexingCost()
            pending.append(rules)
            cost = cost.with_rules(rules)
            outcome.bytes_per_rule = max(outcome.bytes_per_rule, cost.total_bytes // cost.rule_count)
        if pending or fallback_rules is not None:
            _store_shard(context, pending or [popular_rules[:0]], fallback_rules, outcome)
        if self.builds_popular_index:
            outcome.popular_index = context.scratch.put(
                *RuleIndex.from_rules(popular_rules[:0], popular_rules).to_arrays()
            )
        outcome.unnormalized_items = store_batch(context, unnormalized_items)
        return outcome

    def _load_input_items(self, context: TaskContext) -> pa.Array | None:
        if sum(batch.row_count for batch in self.totals) > _MAX_PREFILTER_ITEMS:
            return None
        items = concat_canonical([pa.nulls(0, pa.int64()), *(load_batch(context, batch)[0] for batch in self.totals)])
        return concat_canonical([items, normalize_text(items)]) if items.type == pa.string() else items


def _filter_applicable(rules: pa.RecordBatch, input_items: pa.Array) -> pa.RecordBatch:
    """Return the `rules` whose antecedent items are all in `input_items`."""
    items = rules["antecedent"].flatten()
    data_type = pa.int64() if pa.types.is_signed_integer(items.type) and input_items.type == pa.int64() else TEXT
    starts = compute_offsets(to_numpy(pc.list_value_length(rules["antecedent"])))[:-1]
    return take(
        rules, np.logical_and.reduceat(to_numpy(pc.is_in(items.cast(data_type), input_items.cast(data_type))), starts)
    )


def _store_shard(
    context: TaskContext, pending: list[pa.RecordBatch], fallback_rules: pa.RecordBatch | None, outcome: IndexedRules
) -> None:
    """Index and store the `pending` rules as one shard, and clear that list."""
    rules = pa.concat_batches(pending)
    pending.clear()
    index = RuleIndex.from_rules(rules, fallback_rules)
    rules = index.rules
    lists = [column for column in rules.columns if pa.types.is_list(column.type)]
    value_count = rules.num_columns + sum(int(to_numpy(pc.list_value_length(column)).max()) for column in lists)
    max_text_bytes = max(int(compute_string_bytes(flatten_column(column)).max(initial=0)) for column in rules.columns)
    outcome.shards.append(context.scratch.put(*index.to_arrays()))
    outcome.consequent_count += index.consequent_count
    outcome.max_value_count = max(outcome.max_value_count, value_count)
    outcome.max_text_bytes = max(outcome.max_text_bytes, max_text_bytes)
