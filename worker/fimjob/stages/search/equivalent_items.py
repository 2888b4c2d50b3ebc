"""Equivalent items are in exactly the same baskets. A closed or maximal itemset contains all of them or none.

So the search needs only one representative of each class, and the others are added to its rows afterwards. That matters
for a few very long baskets: five baskets have at most 31 classes, however many billions of pairs they contain.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fimjob.io.arrow import from_numpy, take
from fimjob.io.gathering import gather, take_lists
from fimjob.io.scratch import Blob
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.search.equivalent_items import ItemPartition, split_sets
from fimjob.offsets import compute_offsets, split_range
from fimjob.plan.execution import ItemsetMiner
from fimjob.plan.strategies import Strategy
from fimjob.stages.blob_scope import BlobScope, free_blobs
from fimjob.stages.prepare.blocks import load_blocks
from fimjob.stages.prepare.compress import build_database
from fimjob.stages.prepare.database import Database
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import store_batch
from fimjob.stages.read.outcome import Block
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk, sum_row_counts
from fimjob.stages.rows.row_sets import MinedItemsets
from fimjob.stages.search.driver import search_itemsets
from fimjob.stages.search.query import SearchQuery
from fimjob.stages.search.row_enumeration import IntersectBaskets, estimate_enumeration_cost
from fimjob.stages.task import JobContext, Task, TaskContext

# Detection costs about as much as counting ten pairs per item occurrence, so it needs far more pairs to pay off.
_PAIRS_PER_OCCURRENCE = 200
# Compressing again pays off if at most this fraction of the items are representatives.
_MAX_REPRESENTATIVE_FRACTION = 0.9


class EquivalentItems(Struct, frozen=True):
    """The item table of the `representatives`. For each of them, `members` lists the ids of its equivalence class."""

    representatives: Items
    members: Blob
    included: list[int]  # ids among the representatives
    # A row with fewer representatives is too short even if they have the largest classes.
    min_length: int
    enumeration_blocks: list[Block] | None = None  # the input blocks, if the search uses row enumeration


type _SearchInput = tuple[Database, EquivalentItems | None]


def merge_equivalent_items(
    run: JobContext, baskets: Baskets, miner: ItemsetMiner, itemsets: MinedItemsets, database: Database
) -> _SearchInput:
    """Return the database to search and, if merging saves time, the equivalent items that it was reduced by."""
    fids = database.load_fid_table(run)
    # Equivalent items may differ in `different` or `same`, and then a row may contain one and not the other.
    occurrence_count = math.inf if fids.same.size else sum(block.occurrence_count for block in baskets.blocks)
    return run.strategies.run_cheapest(
        Strategy[_SearchInput]("direct_search", lambda: int(fids.work.sum()), lambda: (database, None)),
        Strategy(
            "equivalence_detection",
            lambda: _PAIRS_PER_OCCURRENCE * occurrence_count,
            lambda: _detect_equivalent_items(run, baskets, miner, itemsets, database),
        ),
    )


def _detect_equivalent_items(
    run: JobContext, baskets: Baskets, miner: ItemsetMiner, itemsets: MinedItemsets, database: Database
) -> _SearchInput:
    """Find the equivalent items, and prepare the search with the fewest combinations of baskets or pairs of items."""
    included_ids = database.load_fid_table(run).ids[database.included].tolist()
    [equivalent_items] = run.map(
        "compress", [FindEquivalentItems(baskets.blocks, itemsets.items, included_ids, miner.min_length)]
    )

    def compress_representatives() -> _SearchInput:
        free_blobs(run, database.segments)
        return build_database(
            run, baskets, equivalent_items.representatives, equivalent_items.included
        ), equivalent_items

    def keep_all_items() -> _SearchInput:
        free_blobs(run, [equivalent_items.members, equivalent_items.representatives.table])
        return database, None

    return run.strategies.run_cheapest(
        Strategy[_SearchInput](
            "row_enumeration",
            lambda: estimate_enumeration_cost(miner, baskets, itemsets.min_count),
            lambda: (database, replace(equivalent_items, enumeration_blocks=baskets.blocks)),
        ),
        Strategy(
            "equivalent_items", lambda: math.comb(equivalent_items.representatives.size, 2), compress_representatives
        ),
        Strategy(
            "direct_search",
            lambda: math.comb(int(_MAX_REPRESENTATIVE_FRACTION * itemsets.items.size), 2),
            keep_all_items,
        ),
    )


class FindEquivalentItems(Task[EquivalentItems], frozen=True):
    """Partition the items into equivalence classes. Each `included` id stays a singleton, since D′ omits it."""

    blocks: list[Block]
    items: Items
    included: list[int]
    min_length: int

    def run(self, context: TaskContext) -> EquivalentItems:
        size = self.items.size
        table = load_item_table(context, self.items)
        partition = ItemPartition(*np.zeros((4, size), np.int32))
        ids = np.append(np.arange(size), -1).astype(np.int32)
        partition.sizes[0] = size
        set_count = split_sets(np.arange(len(self.included) + 1, dtype=np.int32), ids[self.included], ids, 1, partition)
        for offsets, codes, id_by_code in load_blocks(context, self.blocks, self.items, ids):
            set_count = split_sets(offsets, codes, id_by_code, set_count, partition)
        representative_by_item = np.unique(partition.set_by_item, return_index=True)[1][partition.set_by_item]
        representatives, sizes = np.unique(representative_by_item, return_counts=True)
        stored = store_batch(context, take(table.values, representatives), from_numpy(table.counts[representatives]))
        members = context.scratch.put(
            compute_offsets(sizes, np.int32), representative_by_item.argsort().astype(np.int32)
        )
        min_length = 1 + int(np.sort(sizes)[::-1].cumsum().searchsorted(self.min_length))
        return EquivalentItems(
            Items(stored.blob, set_count, size),
            members,
            representatives.searchsorted(self.included).tolist(),
            min_length,
        )


def search_representatives(run: JobContext, query: SearchQuery, equivalent_items: EquivalentItems) -> list[Chunk]:
    """Find every itemset that satisfies `query`, by searching the representatives and expanding the rows."""
    may_reject_rows = query.min_length > 1 or query.max_length < equivalent_items.representatives.distinct_count
    limit = query.limit.for_candidates() if may_reject_rows else query.limit
    with BlobScope(run, equivalent_items.members) as scope:
        chunks = scope.add(
            _search(run, replace(query, min_length=equivalent_items.min_length, limit=limit), equivalent_items)
        )
        tasks = [ExpandRepresentatives(chunk, equivalent_items, query.min_length, query.max_length) for chunk in chunks]
        return list(chain.from_iterable(run.map("local mining", tasks)))


def _search(run: JobContext, query: SearchQuery, equivalent_items: EquivalentItems) -> list[Chunk]:
    if equivalent_items.enumeration_blocks is None:
        return search_itemsets(run, query)
    parameters = query.min_count, query.min_length, query.kind == "maximal", query.limit
    [chunks] = run.map(
        "local mining",
        [
            IntersectBaskets(
                equivalent_items.enumeration_blocks,
                equivalent_items.representatives,
                equivalent_items.included,
                *parameters,
            )
        ],
    )
    with BlobScope(run, chunks) as scope:
        query.limit.check_rows(sum_row_counts(chunks))
        return scope.detach(chunks)


class ExpandRepresentatives(Task[list[Chunk]], frozen=True):
    """Replace each representative by its class, and keep the rows whose length is within the limits."""

    chunk: Chunk
    equivalent_items: EquivalentItems
    min_length: int
    max_length: int

    def run(self, context: TaskContext) -> list[Chunk]:
        return [unpack.store_itemsets(context, rows) for rows in self._expand_rows(context)]

    def _expand_rows(self, context: TaskContext) -> Iterator[unpack.ItemsetRows]:
        offsets, representatives, counts = unpack.load_itemsets(context, self.chunk)
        members = IdLists(*context.scratch.get(self.equivalent_items.members))
        lengths = np.diff(compute_offsets(gather(np.diff(members.offsets), representatives))[offsets])
        selected = np.flatnonzero((lengths >= self.min_length) & (lengths <= self.max_length)).astype(np.int32)
        for first, end in split_range(
            0, len(selected), (compute_offsets(lengths[selected]), context.budget.chunk_size)
        ):
            context.check(first / len(selected))
            rows = selected[first:end]
            # With the row index in the upper half of each key, one sort orders the ids of every row.
            keys = (np.arange(len(rows)) << 32).repeat(lengths[rows])
            keys |= take_lists(members, take_lists(IdLists(offsets, representatives), rows).ids).ids
            keys.sort()
            yield unpack.ItemsetRows(compute_offsets(lengths[rows], np.int32), keys.astype(np.int32), counts[rows])

    def get_weight(self) -> float:
        return self.chunk.value_count
