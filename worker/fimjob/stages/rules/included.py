"""Counts the subsets that rules need and that the search omitted.

With `include`, each mined itemset contains all included items, and after `search_by_consequent` it contains an item of
`consequent`. A side of a rule, or a generalization, may lack them. A pruned search may likewise omit the subsets that
lack an itemset's root, the highest other FID. Those subsets are listed here, and counted in all baskets.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from msgspec.structs import replace

from fimjob.io.gathering import gather
from fimjob.io.narrowing import narrow_integers
from fimjob.offsets import compute_offsets
from fimjob.plan.execution import AggregateStep, InputLifetime
from fimjob.stages.aggregate import aggregate_rows
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.compress import order_ids_by_fid
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets, release_input
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.row_sets import MinedItemsets
from fimjob.stages.rows.rule_chunks import group_chunks_by_slots
from fimjob.stages.task import JobContext, Task, TaskContext


def count_missing_subsets(run: JobContext, baskets: Baskets, itemsets: MinedItemsets) -> list[Chunk]:
    """Count each itemset minus each subset of `included_ids`, or minus its id in `consequent_ids`.

    If `itemsets.is_pruned`, an itemset's root is removable too. In that case, and with several `consequent_ids`,
    the result may contain duplicates.
    """
    pruned_items = itemsets.items if itemsets.is_pruned else None
    if included := list(itemsets.included_ids):
        run.execution_plan.search_limit.check_rows(itemsets.row_count << len(included))
    non_empty = [chunk for chunk in itemsets.chunks if chunk.row_count]
    chunk_lists = run.map(
        "index",
        [
            ListMissingSubsets(chunk_group, included, itemsets.consequent_ids, pruned_items)
            for chunk_group in group_chunks_by_slots(run, non_empty)
        ],
    )
    chunks = list(chain.from_iterable(chunk_lists))
    with BlobScope(run, chunks):
        counted = aggregate_rows(run, baskets, replace(itemsets, chunks=chunks), AggregateStep(counts_baskets=True))
    release_input(run, baskets, InputLifetime.RULES)
    return counted.chunks


class ListMissingSubsets(Task[list[Chunk]], frozen=True):
    """Store the non-empty subsets with counts of 0. `pruned_items` is set if the rarest item is removable."""

    chunks: list[Chunk]
    included: list[int]
    consequent_ids: tuple[int, ...]
    pruned_items: Items | None

    def run(self, context: TaskContext) -> list[Chunk]:
        iter_missing = self._iter_antecedents if self.consequent_ids else self._iter_subsets
        subsets = chain.from_iterable(iter_missing(context, chunk) for chunk in self.chunks)
        non_empty = (rows for rows in subsets if len(rows.counts))
        narrowed_rows = (
            rows._replace(ids=narrow_integers(rows.ids), counts=narrow_integers(rows.counts)) for rows in non_empty
        )
        return [unpack.store_itemsets(context, rows) for rows in narrowed_rows]

    def _iter_antecedents(self, context: TaskContext, chunk: Chunk) -> Iterator[unpack.ItemsetRows]:
        """Yield the itemsets minus their id in `consequent_ids`. Skip those with two, whose subsets were mined."""
        context.check()
        offsets, ids, _ = unpack.load_itemsets(context, chunk)
        is_other = ~np.isin(ids, self.consequent_ids, kind="sort")
        lengths = np.diff(offsets) - 1
        has_antecedent = lengths > 0
        if len(self.consequent_ids) > 1:
            has_antecedent &= np.add.reduceat(is_other, offsets[:-1], dtype=np.int32) == lengths
            is_other &= has_antecedent.repeat(lengths + 1)
        lengths = lengths[has_antecedent]
        yield unpack.ItemsetRows(compute_offsets(lengths, np.int32), ids[is_other], np.zeros(len(lengths), np.int64))

    def _iter_subsets(self, context: TaskContext, chunk: Chunk) -> Iterator[unpack.ItemsetRows]:
        offsets, ids, _ = unpack.load_itemsets(context, chunk)
        # Each included id has a bit, so an integer encodes a set of ids to remove.
        bits = np.zeros(len(ids), np.int64)
        end = 1 << len(self.included)
        for bit_index, item in enumerate(self.included):
            bits[ids == item] = 1 << bit_index
        if self.pruned_items:
            fids = np.argsort(order_ids_by_fid(context, self.pruned_items)).astype(np.int32)
            fids[self.included] = -1
            item_fids = gather(fids, ids)
            bits[
                (item_fids == np.maximum.reduceat(item_fids, offsets[:-1]).repeat(np.diff(offsets))) & (item_fids >= 0)
            ] = end
            end *= 2
        step = max(1, context.budget.chunk_size // len(ids))
        for first in range(1, end, step):
            context.check()
            keep_mask = (np.arange(first, min(first + step, end))[:, None] & bits) == 0
            lengths = np.add.reduceat(keep_mask, offsets[:-1], axis=1, dtype=np.int32)
            lengths = lengths[lengths > 0]
            remaining_ids = np.broadcast_to(ids, keep_mask.shape)[keep_mask]
            yield unpack.ItemsetRows(
                compute_offsets(lengths, np.int32), remaining_ids, np.zeros(len(lengths), np.int64)
            )
