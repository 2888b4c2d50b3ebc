"""Stores and loads rules, and groups chunks into tasks. A chunk of rules holds the arrays of a `RuleRows`."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from fimjob.io import arrays
from fimjob.io.gathering import gather, take_lists
from fimjob.io.narrowing import narrow_integers, widen_integers
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.rules.masks import enumerate_runs
from fimjob.offsets import split_by_weight
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk, ChunkLayout, get_id_count, sum_row_counts
from fimjob.stages.rows.extras import pack_columns, unpack_columns
from fimjob.stages.rows.lists import concat_lists
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.task import ExecutionContext, JobContext, TaskContext


def store_rules(context: TaskContext, rules: RuleRows) -> list[Chunk]:
    """Store `rules` as chunks, taking ownership of their arrays. Each chunk keeps only the itemsets that it uses."""
    chunks = []
    max_size = context.budget.chunk_size
    if extra_words := sum(column.nbytes for column in rules.extras.values()) // 8:
        max_size = max_size * rules.count_items() // (rules.count_items() + extra_words)
    for batch, size in rules.split_batches(max(1, max_size)):
        rows = arrays.empty(len(batch.rows), np.int32)
        used_itemsets = arrays.empty(len(batch.rows), np.int32)
        itemsets = take_lists(batch.itemsets, used_itemsets[: enumerate_runs(batch.rows, rows, used_itemsets)])
        columns = [*itemsets, rows, *batch[2:-1]]
        # Narrow integers take a third of the memory. With extra columns, the blob's size must equal the loaded size.
        stored = [*columns, pack_columns(batch.extras)] if batch.extras else map(narrow_integers, columns)
        chunks.append(Chunk(ChunkLayout.RULES, context.scratch.put(*stored), len(rows), size))
    return chunks


def read_rules(context: ExecutionContext, chunk: Chunk) -> RuleRows:
    offsets, ids, rows, masks, counts, antecedent_counts, consequent_counts, *packed_extras = context.scratch.get(
        chunk.blob
    )
    offsets, ids, rows = (widen_integers(column, np.int32) for column in (offsets, ids, rows))
    masks, counts, antecedent_counts, consequent_counts = (
        widen_integers(column, np.int64) for column in (masks, counts, antecedent_counts, consequent_counts)
    )
    extras = unpack_columns(*packed_extras) if packed_extras else {}
    return RuleRows(IdLists(offsets, ids), rows, masks, counts, antecedent_counts, consequent_counts, extras)


def estimate_loaded_bytes(chunk: Chunk) -> int:
    """Return an upper bound on the bytes of `chunk` after loading, which widens its integers."""
    return max(chunk.blob.size, 40 * chunk.row_count + 4 * chunk.value_count)


def load_rules(context: TaskContext, chunks: Sequence[Chunk], items: Items | None = None) -> RuleRows:
    """Load one or more chunks of any kind of row. Pairs need the `items`, whose counts are those of their sides.

    An itemset is loaded as a rule whose consequent is still empty and has no count.
    """
    if chunks[0].layout is ChunkLayout.PAIR_RUNS:
        assert items
        return _load_pairs(context, chunks, items)
    if chunks[0].layout is not ChunkLayout.RULES:
        unpacked = [unpack.load_itemsets(context, chunk) for chunk in chunks]
        itemsets = concat_lists([IdLists(part.offsets, part.ids) for part in unpacked])
        counts = arrays.concatenate([part.counts for part in unpacked])
        zeros = arrays.zeros(len(counts), np.int64)
        return RuleRows(itemsets, np.arange(len(counts), dtype=np.int32), zeros, counts, counts, zeros)
    lists, rows, *columns, extras = zip(*(read_rules(context, chunk) for chunk in chunks), strict=True)
    first_indices = accumulate((len(part.offsets) - 1 for part in lists), initial=0)
    shifted = [indices + first_index for indices, first_index in zip(rows, first_indices, strict=False)]
    masks, counts, antecedent_counts, consequent_counts = map(arrays.concatenate, columns)
    merged_extras = {name: pa.concat_arrays([part[name] for part in extras]) for name in extras[0]}
    return RuleRows(
        concat_lists(lists),
        arrays.concatenate(shifted),
        masks,
        counts,
        antecedent_counts,
        consequent_counts,
        merged_extras,
    )


def _load_pairs(context: TaskContext, chunks: Sequence[Chunk], items: Items) -> RuleRows:
    ids_a, ids_b, counts = map(
        arrays.concatenate, zip(*(unpack.load_pairs(context, chunk) for chunk in chunks), strict=True)
    )
    ids = np.stack([np.minimum(ids_a, ids_b), np.maximum(ids_a, ids_b)], axis=1).reshape(-1)
    itemsets = IdLists(np.arange(0, len(ids) + 1, 2, dtype=np.int32), ids)
    antecedent_counts, consequent_counts = (
        gather(load_item_table(context, items).counts, side) for side in (ids_a, ids_b)
    )
    return RuleRows(
        itemsets,
        np.arange(len(ids_a), dtype=np.int32),
        (ids_a < ids_b).astype(np.int64) + 1,
        counts,
        antecedent_counts,
        consequent_counts,
    )


def compute_batch_size(context: ExecutionContext, row_count: int, id_count: int) -> int:
    """Return the ids per batch. Each id can yield one new rule, and the new rules should fit in one chunk."""
    return context.budget.chunk_size // max(4, id_count // max(1, row_count) + 2) + 1


def iter_rule_batches(context: TaskContext, chunks: Sequence[Chunk]) -> Iterator[RuleRows]:
    """Yield the rows of `chunks` in batches of `compute_batch_size` ids."""
    size = compute_batch_size(context, sum_row_counts(chunks), sum(map(get_id_count, chunks)))
    chunk_groups = split_by_weight(chunks, size, get_id_count)
    for index, chunk_group in enumerate(chunk_groups):
        for batch, _ in load_rules(context, chunk_group).split_batches(size):
            context.check(index / len(chunk_groups))
            yield batch


def group_chunks_by_memory(run: JobContext, chunks: list[Chunk]) -> list[list[Chunk]]:
    """Group `chunks` so that one task can partition or sort each group."""

    def get_weight(chunk: Chunk) -> int:
        """Return the size of `chunk` in item ids. A rule's counts and keys take as much memory as six."""
        # Extra columns affect only the blob's size.
        return max(6 * chunk.row_count + chunk.value_count, chunk.blob.size // 6)

    return split_by_weight(chunks, 4 * run.budget.chunk_size, get_weight)


def group_chunks_by_slots(run: JobContext, chunks: list[Chunk]) -> list[list[Chunk]]:
    """Group `chunks` into several tasks per slot, but none so small that its startup cost dominates."""
    size = sum(map(get_id_count, chunks)) // (4 * run.slots)
    return split_by_weight(chunks, min(max(size, run.budget.chunk_size // 8), 8 * run.budget.chunk_size), get_id_count)
