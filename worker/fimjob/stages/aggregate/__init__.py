"""Aggregates over the baskets that contain each row: their count, the sum of their values, and their distinct values.

This is a global round with fixed candidates. Each batch of rows is stored as a trie, which is often far smaller than
the rows. A task runs as many tries as fit in memory over one split of the baskets, and the aggregates of the splits are
then summed. Row order is preserved.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io.arrow import from_numpy
from fimjob.io.gathering import gather, gather_rows
from fimjob.io.input.order_lines import get_customer_index
from fimjob.io.scratch import Blob
from fimjob.kernels.aggregate.trie import Trie
from fimjob.kernels.compiler.jit import Int32s
from fimjob.offsets import compute_offsets, split_by_weight
from fimjob.plan.execution import AggregateStep
from fimjob.stages.aggregate.counter import TrieCounter
from fimjob.stages.aggregate.distinct import sort_by_distinct_value
from fimjob.stages.aggregate.segments import (
    STAGE,
    BasketSplit,
    SegmentContent,
    build_fid_by_id,
    iter_segments,
    load_segment,
)
from fimjob.stages.aggregate.trie import ItemsetTrie, build_trie, merge_tries
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets
from fimjob.stages.read.order_lines.value_scale import ValueScale
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.extras import get_extra_fields, with_extras
from fimjob.stages.rows.lists import concat_lists
from fimjob.stages.rows.row_sets import RowSet
from fimjob.stages.rows.rule_chunks import estimate_loaded_bytes, load_rules, store_rules
from fimjob.stages.shuffle import list_blobs, run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext

# The allocator would not reuse the arrays of a larger batch, and page faults on new memory are slow.
_MAX_BATCH_BYTES = 96 << 20
# The extra columns of `AggregateStep.counts_customer_pairs`. They are not written.
CUSTOMER_PAIRS = "customer_pairs"
ANTECEDENT_CUSTOMER_PAIRS = "antecedent_customer_pairs"
DISTINCT_FIELD = pa.field("distinct", "int64")
# `distinct` counts the last of a basket's details.
_DISTINCT_INDEX = -1


class AggregateRequest(Struct, frozen=True):
    """The aggregates to compute: row `counts`, the counts of their `sides`, value sums at `scale`, and `distinct`.

    `customer_pairs` needs `distinct`, and counts the pairs of baskets that have the same distinct value.
    """

    counts: bool
    sides: bool
    scale: ValueScale | None
    distinct: bool
    customer_pairs: bool = False

    @property
    def limb_count(self) -> int:
        return self.scale.limb_count if self.scale else 0

    @property
    def segment_content(self) -> SegmentContent:
        needs_all_items = self.counts or bool(self.scale)
        return SegmentContent(
            values=bool(self.scale), distinct_ids=self.distinct, repeats_only=self.distinct and not needs_all_items
        )

    @property
    def node_bytes(self) -> int:
        """The peak memory per node, during trie construction or aggregation."""
        return 48 + 8 * self.limb_count + 12 * self.distinct + 24 * self.customer_pairs


def aggregate_rows[R: RowSet](run: JobContext, baskets: Baskets, rows: R, step: AggregateStep) -> R:
    """Return `rows` with the aggregates of `step`.

    With `step.counts_baskets`, the rows and their sides are counted too, and the chunks of `rows` are not freed.
    """
    scale = baskets.grouping.scale if baskets.grouping and step.sums_values else None
    sides = step.counts_baskets and rows.kind != "itemsets"
    # The null model's pass over the customers may have counted them already.
    extra_fields = get_extra_fields(rows)
    needs_distinct = step.counts_distinct and (step.counts_baskets or DISTINCT_FIELD not in extra_fields)
    request = AggregateRequest(step.counts_baskets, sides, scale, needs_distinct, step.counts_customer_pairs)
    fields = [("value", scale.type)] if scale else []
    rows = with_extras(rows, fields + [DISTINCT_FIELD] * needs_distinct + extra_fields)
    if not rows.row_count or not (request.counts or scale or needs_distinct):
        return rows
    run.budget.require_items(rows.items.size)
    customer_index = get_customer_index(run.job.input)
    if not request.customer_pairs or customer_index == _DISTINCT_INDEX:
        return _add_aggregates(run, baskets, rows, request, _DISTINCT_INDEX)
    # Each id column needs the baskets in an order of its own. The second pass keeps the first one's `distinct`.
    rows = _add_aggregates(run, baskets, rows, replace(request, customer_pairs=False), _DISTINCT_INDEX)
    with BlobScope(run, rows.chunks):
        return _add_aggregates(run, baskets, rows, replace(request, scale=None), customer_index)


def _add_aggregates[R: RowSet](
    run: JobContext, baskets: Baskets, rows: R, request: AggregateRequest, id_index: int
) -> R:
    """Make one pass over `baskets`, whose detail column `id_index` has the distinct values."""
    sides = request.sides
    batches = _group_chunks(run, [chunk for chunk in rows.chunks if chunk.row_count], request)
    tries = run.map(STAGE, [BuildTrie(batch, rows.items, sides) for batch in batches])
    all_baskets = BasketSplit(rows.items, baskets.blocks, [])
    if request.distinct:
        keeps_empty = request.customer_pairs and not sides
        all_baskets = sort_by_distinct_value(
            run, baskets, rows.items, id_index, values=bool(request.scale), keeps_empty=keeps_empty
        )
    with BlobScope(run, all_baskets.partitions, tries):
        aggregates = aggregate_tries(run, tries, all_baskets, request.node_bytes, partial(AggregateTries, request))
    merge_tasks = [
        MergeAggregates(batch, rows.items, trie.nodes, trie_aggregates, request)
        for batch, trie, trie_aggregates in zip(batches, tries, aggregates, strict=True)
    ]
    return replace(
        rows, chunks=[chunk for outcome in run_consuming_tasks(run, STAGE, merge_tasks) for chunk in outcome.chunks]
    )


def _group_chunks(run: JobContext, chunks: list[Chunk], request: AggregateRequest) -> list[list[Chunk]]:
    """Batch `chunks` so that a trie takes at most about half of the task memory, even if no rows share a node."""

    def estimate_bytes(chunk: Chunk) -> int:
        return (2 if request.sides else 1) * chunk.value_count * request.node_bytes + estimate_loaded_bytes(chunk)

    return split_by_weight(chunks, min(run.budget.task_bytes // 2, _MAX_BATCH_BYTES), estimate_bytes)


def aggregate_tries(
    run: JobContext,
    tries: list[StoredTrie],
    baskets: BasketSplit,
    node_bytes: int,
    create_task: Callable[[list[Blob], BasketSplit], Task[list[Blob]]],
) -> list[list[Blob]]:
    """Return, for each trie, its aggregates in each split of the baskets. A task returns one blob for each trie."""
    # Merging tries saves passes over the baskets, which helps only while the baskets are larger than the tries.
    basket_bytes = sum(blob.size for blob in list_blobs([*baskets.blocks, *chain(*baskets.partitions)]))
    capacity = min(run.budget.task_bytes // 2, basket_bytes * node_bytes)
    passes = split_by_weight(tries, capacity, lambda trie: trie.size * node_bytes)
    # Each split adds a copy of the aggregates, so use only as many splits as keep every slot busy.
    split_count = (
        1 if len(passes) >= 4 * run.slots else max(1, min(run.slots, len(baskets.blocks or baskets.partitions)))
    )
    splits = baskets.split(split_count)
    tasks = [create_task(list_blobs(trie_group), split) for trie_group in passes for split in splits]
    outcomes = iter(run.map(STAGE, tasks))
    return [list(trie_group) for _ in passes for trie_group in zip(*islice(outcomes, split_count), strict=True)]


def load_merged_tries(context: TaskContext, blobs: list[Blob]) -> tuple[ItemsetTrie, Iterator[Int32s]]:
    """Merge the tries in `blobs`. Also yield, for each of them, the merged node of each of its nodes."""
    tries = [Trie(*context.scratch.get(blob)) for blob in blobs]
    bounds = compute_offsets(np.array([len(trie.fids) for trie in tries]))
    merged = merge_tries(tries)
    return merged, (merged.nodes[first:end] for first, end in pairwise(bounds))


def sum_partial_aggregates(context: TaskContext, blobs: list[Blob]) -> list[NDArray[Any]]:
    """Return the elementwise sums of the arrays in `blobs`."""
    totals = [array.copy() for array in context.scratch.get(blobs[0])]
    for blob in blobs[1:]:
        for total, partial_total in zip(totals, context.scratch.get(blob), strict=True):
            total += partial_total
    return totals


class StoredTrie(Struct, frozen=True):
    """A trie of `size` nodes. `nodes` has the node of each row, followed by those of their sides if requested."""

    blob: Blob
    size: int
    nodes: Blob


class BuildTrie(Task[StoredTrie], frozen=True):
    chunks: list[Chunk]
    items: Items
    sides: bool

    def run(self, context: TaskContext) -> StoredTrie:
        rules = load_rules(context, self.chunks, self.items)
        lists = concat_lists([rules.take_itemsets(), *(rules.split_sides() if self.sides else ())])
        del rules
        trie, nodes, _ = build_trie(lists, build_fid_by_id(context, self.items))
        return StoredTrie(context.scratch.put(*trie), len(trie.fids), context.scratch.put(nodes))


class AggregateTries(Task[list[Blob]], frozen=True):
    """Store the counts, sums, repeats and customer pairs of each trie's nodes over one split of the baskets."""

    request: AggregateRequest
    tries: list[Blob]
    split: BasketSplit

    def run(self, context: TaskContext) -> list[Blob]:
        request = self.request
        merged, node_lists = load_merged_tries(context, self.tries)
        counter = TrieCounter(
            context,
            merged,
            limb_count=request.limb_count,
            distinct=request.distinct,
            customer_pairs=request.customer_pairs,
        )
        counter.start_partition()
        content = request.segment_content
        for segment in iter_segments(context, self.split.blocks, self.split.items, content):
            counter.add(segment)
            del segment  # Free it before the next segment is built.
        for index, partition in enumerate(self.split.partitions):
            context.check(index / len(self.split.partitions))
            counter.start_partition()
            for stored in partition:
                counter.add(load_segment(context, stored, content.repeats_only))
        totals = counter.aggregates
        sums = totals.sums.reshape(len(totals.counts), request.limb_count)
        return [
            context.scratch.put(
                gather(totals.counts, nodes if request.counts else nodes[:0]),
                gather_rows(sums, nodes),
                gather(totals.repeats, nodes if request.distinct else nodes[:0]),
                gather(totals.customer_pairs, nodes if request.customer_pairs else nodes[:0]),
            )
            for nodes in node_lists
        ]


class AggregateOutcome(Struct):
    chunks: list[Chunk]
    used: list[Blob]


class MergeAggregates(Task[AggregateOutcome], frozen=True):
    """Sum the partial aggregates of one batch, and store its rows with the totals."""

    chunks: list[Chunk]
    items: Items
    nodes: Blob
    aggregates: list[Blob]
    request: AggregateRequest

    def run(self, context: TaskContext) -> AggregateOutcome:
        counts, sums, repeats, customer_pairs = sum_partial_aggregates(context, self.aggregates)
        rules = load_rules(context, self.chunks, self.items)
        nodes, *sides = context.scratch.get(self.nodes)[0].reshape(-1, len(rules.rows))
        if self.request.counts:
            row_counts, left, right = (gather(counts, node_ids) for node_ids in (nodes, *(sides or (nodes, nodes))))
            rules = rules._replace(counts=row_counts, antecedent_counts=left, consequent_counts=right)
        columns = {"value": self.request.scale.to_column(sums.take(nodes, axis=0))} if self.request.scale else {}
        columns |= {"distinct": from_numpy(rules.counts - gather(repeats, nodes))} if self.request.distinct else {}
        if self.request.customer_pairs:
            # The antecedent of an itemset is empty, and so is the root.
            antecedent_nodes = sides[0] if sides else np.zeros_like(nodes)
            columns[CUSTOMER_PAIRS] = from_numpy(gather(customer_pairs, nodes))
            columns[ANTECEDENT_CUSTOMER_PAIRS] = from_numpy(gather(customer_pairs, antecedent_nodes))
        rules = rules._replace(extras={**columns, **rules.extras})
        used = [self.nodes, *self.aggregates, *list_blobs([] if self.request.counts else self.chunks)]
        return AggregateOutcome(store_rules(context, rules), used)
