"""An index of itemset counts across all shards, for rules and generators.

It maps each itemset's 64-bit key to its count, and stores no items. If two keys collide, it is rebuilt with another
seed, so the count of an indexed itemset is exact. An index that fits in a task is one hash table. A larger one is a
tree of hash tables, partitioned by key with the same fan-out at every level.
"""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fimjob.io import arrays
from fimjob.io.gathering import gather
from fimjob.io.scratch import Blob
from fimjob.kernels.compiler.jit import Int64s, Words
from fimjob.kernels.rules.subsets import BUCKET_SLOTS, insert_counts, lookup_counts
from fimjob.offsets import split_by_weight, split_range
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk, ChunkLayout, get_id_count, sum_row_counts
from fimjob.stages.rows.row_sets import MinedItemsets
from fimjob.stages.rows.rule_chunks import compute_batch_size, group_chunks_by_slots, load_rules
from fimjob.stages.rows.rule_rows import ItemsetHasher, RuleRows
from fimjob.stages.shuffle import MAX_PARTITIONS, PartitionResult, PartitionTask, hash_rows, list_blobs, shuffle_batches
from fimjob.stages.task import JobContext, Task, TaskContext

_SLOTS_PER_ITEMSET = 3
# Up to this size, storing expanded itemsets is faster than expanding their trace a second time.
_MAX_EXPANDED_BYTES = 32 << 20


class CountIndex(Struct, frozen=True):
    """One hash table, or `fan_out` smaller indexes that are selected by a key's hash at `level`."""

    tables: list[Blob]
    hasher: ItemsetHasher
    count_bits: int
    fan_out: int
    level: int = 0

    def split(self) -> list[CountIndex]:
        size = len(self.tables) // self.fan_out
        starts = range(0, len(self.tables), size)
        return [replace(self, tables=self.tables[start : start + size], level=self.level + 1) for start in starts]

    def lookup_counts(self, table: Words, keys: Words) -> Int64s:
        """Return the counts of `keys`, all of which belong to `table`."""
        counts = arrays.empty(len(keys), np.int64)
        lookup_counts(table, self.count_bits, keys, counts)
        return counts


def build_index(
    run: JobContext, itemsets: MinedItemsets, lookup_only_chunks: Sequence[Chunk] = ()
) -> tuple[CountIndex, list[Chunk]]:
    """Index distinct itemsets. Return the index, and the chunks that hold the itemsets from now on.

    `lookup_only_chunks` are further itemsets to index, and are freed afterwards. They may repeat if the itemsets are
    pruned, or come from several searches.
    """
    chunks = itemsets.chunks
    count_bits = itemsets.basket_count.bit_length()
    may_repeat = itemsets.is_pruned or len(itemsets.consequent_ids) > 1
    # A hash table takes about a third of a task's memory at most.
    min_table_count = (
        1
        + (itemsets.row_count + sum_row_counts(lookup_only_chunks))
        * _SLOTS_PER_ITEMSET
        * 8
        * 3
        // run.budget.task_bytes
    )
    levels = next(levels for levels in count() if MAX_PARTITIONS**levels >= min_table_count)
    fan_out = next(parts for parts in count(1) if parts**levels >= min_table_count)
    should_expand = sum(12 * chunk.row_count + 4 * chunk.value_count for chunk in chunks) <= min(
        _MAX_EXPANDED_BYTES, run.budget.cache_bytes // 4
    )

    def plan_partition_tasks(part: list[Chunk], level: int) -> list[PartitionKeys]:
        chunk_groups = split_by_weight(part, 2 * run.budget.chunk_size, get_id_count) if level < levels else []
        return [PartitionKeys(chunk_group, fan_out, level) for chunk_group in chunk_groups]

    with BlobScope(run, lookup_only_chunks) as scope:
        for seed in count():
            hasher = ItemsetHasher(itemsets.items.size, seed)
            tasks = [
                ComputeKeys(chunk_group, hasher, should_expand) for chunk_group in group_chunks_by_slots(run, chunks)
            ]
            outcomes = run.map(
                "index",
                tasks
                + [
                    ComputeKeys(chunk_group, hasher, False)
                    for chunk_group in group_chunks_by_slots(run, list(lookup_only_chunks))
                ],
            )
            if should_expand:
                scope.free(chunks)
                chunks = [chunk for outcome in outcomes for chunk in outcome.expanded]
            parts = shuffle_batches(
                run, "index", [chunk for outcome in outcomes for chunk in outcome.keys], plan_partition_tasks
            )
            with BlobScope(run, parts):
                tables = list(
                    filter(None, run.map("index", [BuildHashTable(part, count_bits, may_repeat) for part in parts]))
                )
            if len(tables) == len(parts):
                break
            scope.free(tables)
    return CountIndex(tables, hasher, count_bits, fan_out), chunks


def store_keys(context: TaskContext, *columns: Words | Int64s) -> Chunk:
    return Chunk(ChunkLayout.HASH_KEYS, context.scratch.put(*columns), len(columns[0]), len(columns[0]))


class ItemsetKeys(Struct):
    """The keys and counts of some itemsets, and their expanded rows if those were requested."""

    keys: list[Chunk] = []
    expanded: list[Chunk] = []


class ComputeKeys(Task[ItemsetKeys], frozen=True):
    chunks: list[Chunk]
    hasher: ItemsetHasher
    should_expand: bool

    def run(self, context: TaskContext) -> ItemsetKeys:
        outcome = ItemsetKeys()
        for chunks in split_by_weight(self.chunks, context.budget.chunk_size, get_id_count):
            context.check()
            itemsets = load_rules(context, chunks)
            outcome.keys.append(
                store_keys(context, itemsets.compute_keys(~itemsets.masks, self.hasher), itemsets.counts)
            )
            if self.should_expand:
                outcome.expanded += _store_parts(context, itemsets)
        return outcome


class PartitionKeys(PartitionTask[Chunk], frozen=True):
    """Partition keys by hash. Every partition gets a chunk, even an empty one, so that all have the same depth."""

    has_repeated_keys = False

    def run(self, context: TaskContext) -> PartitionResult[Chunk]:
        keys, counts = map(arrays.concatenate, zip(*map(context.scratch.get, list_blobs(self.batches)), strict=True))
        hashes = hash_rows([keys.view(np.int64)], self.level)
        return self.partition_rows(
            context, hashes, lambda rows: [store_keys(context, gather(keys, rows), gather(counts, rows))]
        )


def _store_parts(context: TaskContext, itemsets: RuleRows) -> Iterator[Chunk]:
    """Store the itemsets in small chunks, so that threads can share even a small job evenly."""
    offsets, ids = itemsets.itemsets
    size = compute_batch_size(context, len(itemsets.rows), len(ids)) * 7 // 8
    for first, end in split_range(0, len(itemsets.rows), (offsets, size)):
        columns = arrays.copy(ids[offsets[first] : offsets[end]]), arrays.copy(itemsets.counts[first:end])
        yield unpack.store_itemsets(context, unpack.ItemsetRows(offsets[first : end + 1] - offsets[first], *columns))


class BuildHashTable(Task[Blob | None], frozen=True):
    """Build one hash table, or return None if two keys collide."""

    chunks: list[Chunk]
    count_bits: int
    may_repeat: bool

    def run(self, context: TaskContext) -> Blob | None:
        itemset_count = sum_row_counts(self.chunks)
        table = arrays.zeros((itemset_count * _SLOTS_PER_ITEMSET // BUCKET_SLOTS + 1) * BUCKET_SLOTS, np.uint64)
        for chunk in self.chunks:
            context.check()
            keys, counts = context.scratch.get(chunk.blob)
            if not insert_counts(table, self.count_bits, keys, counts, self.may_repeat):
                return None
        return context.scratch.put(table)
