"""Merges the rows that were mined on each side into one set of distinct rows, with one table of items.

Ids ascend with the items' values in every table, so renumbering preserves the order of a row's items, and its mask.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct

from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.gathering import gather
from fimjob.io.input.values import compute_group_ids, concat_canonical
from fimjob.io.scratch import Blob
from fimjob.kernels.common.id_lists import IdLists
from fimjob.plan.execution import RankStep
from fimjob.stages.aggregate.segments import build_fid_by_id
from fimjob.stages.aggregate.trie import build_trie
from fimjob.stages.blob_scope import BlobScope, free_blobs
from fimjob.stages.compare.sides import STAGE
from fimjob.stages.prepare.items import Items, compute_id_order, load_item_table
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import store_batch
from fimjob.stages.read.columns import find_last_rows
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.lists import concat_lists
from fimjob.stages.rows.row_sets import EmptyReason, MinedItemsets, MinedRules, RowSet
from fimjob.stages.rows.rule_chunks import (
    group_chunks_by_memory,
    group_chunks_by_slots,
    iter_rule_batches,
    load_rules,
    store_rules,
)
from fimjob.stages.rows.rule_rows import ItemsetHasher, RuleRows
from fimjob.stages.score.encoding import count_items
from fimjob.stages.shuffle import (
    MAX_PARTITIONS,
    PartitionResult,
    PartitionTask,
    hash_rows,
    list_blobs,
    run_consuming_tasks,
    shuffle_batches,
)
from fimjob.stages.subsets.index import build_index
from fimjob.stages.task import JobContext, Task, TaskContext


def merge_rows(run: JobContext, baskets: Baskets, row_sets: Sequence[RowSet]) -> RowSet:
    """Return the distinct rows of `row_sets`, and free those. The item counts are those of all `baskets`.

    The rows' own counts are meaningless until they are counted again.
    """
    kind = row_sets[0].kind
    input_item_type = baskets.input_item_type if baskets.window else None
    [values] = run.map(STAGE, [MergeItems([rows.items for rows in row_sets], input_item_type)])
    with BlobScope(run, values, [rows.blobs for rows in row_sets]):
        items = count_items(run, baskets, values)
        tasks = [
            RenumberRows(chunks, rows.items, items, kind == "pairs")
            for rows in row_sets
            for chunks in group_chunks_by_slots(run, [chunk for chunk in rows.chunks if chunk.row_count])
        ]
        chunks = _deduplicate_rows(run, [chunk for outcome in run.map(STAGE, tasks) for chunk in outcome], items)
    # Equal keys in the rank stage must mean equal sides only where it limits or numbers the rules of each side.
    ranks_per_side = any(
        isinstance(step, RankStep) and (step.top_per_antecedent or step.top_per_consequent or step.is_flat)
        for step in run.execution_plan.final_steps
    )
    # The fields of `MinedRules` tell the rank stage how to order rules with equal itemsets.
    return MinedRules(
        kind=kind,
        chunks=chunks,
        items=items,
        basket_count=baskets.count,
        min_count=row_sets[0].min_count,
        empty_reason=None if chunks else EmptyReason("no_row_on_either_side"),
        key_seed=_find_key_seed(run, chunks, items) if ranks_per_side and chunks else 0,
        max_consequent_length=max(
            rows.max_consequent_length if isinstance(rows, MinedRules) else 0 for rows in row_sets
        ),
    )


def _deduplicate_rows(run: JobContext, chunks: list[Chunk], items: Items) -> list[Chunk]:
    def plan_tasks(partition: list[Chunk], level: int) -> list[PartitionRows]:
        if len(chunk_groups := group_chunks_by_memory(run, partition)) <= 1:
            return []
        partition_count = min(MAX_PARTITIONS, 2 * len(chunk_groups))
        return [PartitionRows(chunk_group, partition_count, level, items) for chunk_group in chunk_groups]

    partitions = shuffle_batches(run, STAGE, chunks, plan_tasks)
    tasks = [DeduplicateRows(partition, items) for partition in partitions if partition]
    return [chunk for outcome in run_consuming_tasks(run, STAGE, tasks) for chunk in outcome.chunks]


def _find_key_seed(run: JobContext, chunks: list[Chunk], items: Items) -> int:
    """Return a seed with which no two distinct sides of the rules in `chunks` have equal hash keys."""
    outcomes = run.map(STAGE, [ListSides(chunk_group) for chunk_group in group_chunks_by_slots(run, chunks)])
    sides = _deduplicate_rows(run, [chunk for outcome in outcomes for chunk in outcome], items)
    index, sides = build_index(
        run, MinedItemsets(kind="itemsets", chunks=sides, items=items, basket_count=1, min_count=1)
    )
    free_blobs(run, [sides, index.tables])
    return index.hasher.seed


class ListSides(Task[list[Chunk]], frozen=True):
    """Store the antecedents and the consequents of `chunks` as itemsets with a count of 1."""

    chunks: list[Chunk]

    def run(self, context: TaskContext) -> list[Chunk]:
        chunks = []
        for rules in iter_rule_batches(context, self.chunks):
            sides = concat_lists(rules.split_sides())
            rows = np.arange(2 * len(rules.rows), dtype=np.int32)
            ones = np.ones(len(rows), np.int64)
            chunks += store_rules(context, RuleRows(sides, rows, np.zeros_like(ones), ones, ones, ones))
        return chunks


class MergeItems(Task[Blob], frozen=True):
    """Store the distinct values of `tables` in the order of their ids, which all tables share."""

    tables: list[Items]
    input_item_type: str | None

    def run(self, context: TaskContext) -> Blob:
        values = pc.unique(concat_canonical([load_item_table(context, items).values for items in self.tables]))
        return store_batch(context, take(values, compute_id_order(values, self.input_item_type))).blob


class RenumberRows(Task[list[Chunk]], frozen=True):
    """Convert `chunks` from ids of `source` to ids of `target`, which also decides the rarer item of a pair."""

    chunks: list[Chunk]
    source: Items
    target: Items
    is_pairs: bool

    def run(self, context: TaskContext) -> list[Chunk]:
        source, target = (load_item_table(context, items).values for items in (self.source, self.target))
        target_ids = to_numpy(pc.index_in(source, target))
        fid_by_id = build_fid_by_id(context, self.target)
        chunks = []
        for index, chunk in enumerate(self.chunks):
            context.check(index / len(self.chunks))
            rules = load_rules(context, [chunk], self.source)
            ids = gather(target_ids, rules.itemsets.ids)
            masks = rules.masks
            if self.is_pairs:
                fids = gather(fid_by_id, ids).reshape(-1, 2)[rules.rows]
                masks = (fids[:, 0] > fids[:, 1]).astype(np.int64) + 1
            zeros = np.zeros(len(masks), np.int64)
            itemsets = IdLists(rules.itemsets.offsets, ids)
            chunks += store_rules(context, RuleRows(itemsets, rules.rows, masks, zeros, zeros, zeros))
        return chunks


class PartitionRows(PartitionTask[Chunk], frozen=True):
    """Partition rows by their items and mask."""

    items: Items

    def run(self, context: TaskContext) -> PartitionResult[Chunk]:
        rules = load_rules(context, self.batches)
        keys = rules.compute_itemset_keys(ItemsetHasher(self.items.size, 0))
        return self.partition_rows(
            context, hash_rows([keys, rules.masks], self.level), lambda rows: store_rules(context, rules.take(rows))
        )


class DistinctRows(Struct):
    chunks: list[Chunk]
    used: list[Blob]


class DeduplicateRows(Task[DistinctRows], frozen=True):
    """Keep one of each row of a partition. Two itemsets are equal if and only if they end at one node of a trie."""

    chunks: list[Chunk]
    items: Items

    def run(self, context: TaskContext) -> DistinctRows:
        rules = load_rules(context, self.chunks)
        nodes = gather(build_trie(rules.itemsets, build_fid_by_id(context, self.items)).nodes, rules.rows)
        rows = find_last_rows(*compute_group_ids([from_numpy(nodes), from_numpy(rules.masks)]))
        return DistinctRows(store_rules(context, rules.take(np.sort(rows).astype(np.int32))), list_blobs(self.chunks))
