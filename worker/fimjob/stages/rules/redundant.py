"""Drops a rule if one with the same consequent and a subset of its antecedent is at least as confident.

Such a dominating rule passes every filter that the rule passed, and the one with the shortest antecedent is not
redundant itself. So rules need only be compared with each other, and redundant ones can be dropped immediately.
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from fimjob.io import arrays
from fimjob.kernels.compiler.jit import Bools
from fimjob.kernels.rules.redundant import DominanceSearch, Entries, RuleEntry, SubsetFrame, add_entries, mark_redundant
from fimjob.offsets import split_by_weight
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.rows.chunks import Chunk, get_id_count, sum_row_counts
from fimjob.stages.rows.rule_chunks import (
    group_chunks_by_memory,
    group_chunks_by_slots,
    load_rules,
    read_rules,
    store_rules,
)
from fimjob.stages.rows.rule_rows import ItemsetHasher, RuleRows
from fimjob.stages.shuffle import MAX_PARTITIONS, PartitionResult, PartitionTask, hash_rows, shuffle_batches
from fimjob.stages.task import ExecutionContext, JobContext, Task, TaskContext

_STAGE = "redundant rules"


def prune_redundant(run: JobContext, chunks: list[Chunk], hasher: ItemsetHasher) -> list[Chunk]:
    """Partition the rules by consequent, split each partition into sections that fit a task, and compare all pairs."""
    section_size = _compute_capacity(run) // 2

    def plan_tasks(group: list[Chunk], level: int) -> list[PartitionByConsequent]:
        row_count = sum_row_counts(group)
        # Even rules that fit one section are partitioned once, so that every thread has a group.
        requested_count = max(
            2 * row_count // section_size if row_count > section_size else 1,
            1 if level else len(group_chunks_by_slots(run, group)),
        )
        partition_count = min(MAX_PARTITIONS, requested_count)
        return [
            PartitionByConsequent(chunk_group, partition_count, level, hasher)
            for chunk_group in group_chunks_by_memory(run, group)
            if partition_count > 1
        ]

    groups = shuffle_batches(run, _STAGE, chunks, plan_tasks)
    section_lists = (split_by_weight(group, section_size, lambda chunk: chunk.row_count) for group in groups)
    tasks = [PruneSection(section, sections, hasher) for sections in section_lists for section in sections]
    with BlobScope(run, groups):
        return list(chain.from_iterable(run.map(_STAGE, sorted(tasks, key=PruneSection.get_weight, reverse=True))))


def prune_within_batch(context: TaskContext, rules: RuleRows, hasher: ItemsetHasher) -> RuleRows:
    """Drop the rules that are dominated by one in `rules` with one item fewer, as most redundant rules are."""
    keep_mask = np.ones(len(rules.rows), bool)
    entries = _create_entries(rules, hasher)
    _DominanceTable([entries], len(entries), is_exhaustive=False).mark_dominated(
        context, rules, entries, hasher, keep_mask
    )
    return rules.select(keep_mask)


class PartitionByConsequent(PartitionTask[Chunk], frozen=True):
    hasher: ItemsetHasher

    def run(self, context: TaskContext) -> PartitionResult[Chunk]:
        rules = load_rules(context, self.batches)
        hashes = hash_rows([rules.compute_keys(rules.masks, self.hasher).view(np.int64)], self.level)
        return self.partition_rows(context, hashes, lambda row_count: store_rules(context, rules.take(row_count)))


class PruneSection(Task[list[Chunk]], frozen=True):
    """Keep the rules of `chunks` that no rule in `sections` dominates."""

    chunks: list[Chunk]
    sections: list[list[Chunk]]
    hasher: ItemsetHasher

    def run(self, context: TaskContext) -> list[Chunk]:
        chunk_groups = split_by_weight(self.chunks, context.budget.chunk_size // 2, get_id_count)
        keep_masks = [np.ones(sum_row_counts(chunks), bool) for chunks in chunk_groups]
        for section in self.sections:
            entries = (_create_entries(read_rules(context, chunk), self.hasher) for chunk in section)
            table = _DominanceTable(entries, sum_row_counts(section), is_exhaustive=True)
            for chunks, keep_mask in zip(chunk_groups, keep_masks, strict=True):
                rules = load_rules(context, chunks)
                table.mark_dominated(context, rules, _create_entries(rules, self.hasher), self.hasher, keep_mask)
            del table
        selected = (
            load_rules(context, chunks).select(keep_mask)
            for chunks, keep_mask in zip(chunk_groups, keep_masks, strict=True)
        )
        return [chunk for rules in selected for chunk in store_rules(context, rules)]

    def get_weight(self) -> float:
        return sum(map(get_id_count, self.chunks)) * len(self.sections)


class _DominanceTable:
    """A hash table of `size` rules.

    If `is_exhaustive`, it also memoizes visited subsets, and grows as memory allows.
    """

    def __init__(self, entry_arrays: Iterable[Entries], size: int, *, is_exhaustive: bool) -> None:
        self._is_exhaustive = is_exhaustive
        self._size, self._free_slots = (2 * size, size) if is_exhaustive else (size, 0)
        self._table = _build_hash_table(entry_arrays, self._size)

    def mark_dominated(
        self, context: TaskContext, rules: RuleRows, entries: Entries, hasher: ItemsetHasher, keep_mask: Bools
    ) -> None:
        """Clear `keep_mask` for the `rules` that a rule in this table dominates."""
        done_count = 0
        stack = np.empty(64, SubsetFrame.dtype)
        item_hashes = hasher.compute_item_hashes().view(np.int64)
        while done_count < len(keep_mask):
            context.check()
            if self._is_exhaustive and not self._free_slots and 3 * self._size <= _compute_capacity(context):
                self._size, self._free_slots = 3 * self._size, 2 * self._size
                self._table = _build_hash_table([self._table], self._size)
            search = DominanceSearch(self._table, item_hashes, stack, self._is_exhaustive)
            done_count, self._free_slots = mark_redundant(
                rules.itemsets, rules.get_columns(), entries, search, keep_mask, done_count, self._free_slots
            )


def _build_hash_table(entry_arrays: Iterable[Entries], size: int) -> Entries:
    """Build a hash table with capacity for `size` entries, and insert `entry_arrays`."""
    table = arrays.zeros((2 * size + 1) * RuleEntry.dtype.itemsize, np.uint8).view(RuleEntry.dtype)
    for entries in entry_arrays:
        add_entries(table, entries)
    return table


def _create_entries(rules: RuleRows, hasher: ItemsetHasher) -> Entries:
    entries = np.empty(len(rules.rows), RuleEntry.dtype)
    entries["antecedent"] = rules.compute_keys(~rules.masks, hasher)
    entries["consequent"] = rules.compute_keys(rules.masks, hasher)
    entries["note"] = (rules.counts / rules.antecedent_counts).view(np.int64) << 1
    return entries


def _compute_capacity(context: ExecutionContext) -> int:
    """Return the maximum entries in a table. At 48 bytes each, it and its predecessor take half of `task_bytes`."""
    return max(2, min(context.budget.task_bytes // 128, 1 << 26))
