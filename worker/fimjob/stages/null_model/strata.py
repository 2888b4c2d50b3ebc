"""Assigns each basket to a stratum by its size, and counts items by stratum.

An item belongs to the basket's own side, to that of its window, or to none if it is an attribute. A stratum is one
size class for each side. Only the strata that have baskets are numbered.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fimjob.errors import InvalidInput
from fimjob.io.gathering import gather
from fimjob.io.scratch import Blob
from fimjob.kernels.compiler.jit import Int32s, Int64Matrix, Int64s
from fimjob.kernels.null_model.expected import count_by_stratum
from fimjob.offsets import compute_offsets
from fimjob.stages.aggregate import sum_partial_aggregates
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.blocks import load_blocks
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.labels.properties import match_attribute_items
from fimjob.stages.read.outcome import Block
from fimjob.stages.read.window_items import is_window_item
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "null model"
# The lowest size of each class: 0 to 5, 7, 9, 12, 15, 19 and so on, each 1.25 times the last, rounded up.
_CLASS_BOUNDS = [0, 1]
while _CLASS_BOUNDS[-1] < 1 << 31:
    _CLASS_BOUNDS.append(-(-5 * _CLASS_BOUNDS[-1] // 4))
_MAX_STRATUM_BASKETS = (1 << 31) - 1
# A table of counts up to this size is covered by the reserved memory.
_RESERVED_TABLE_BYTES = 1 << 19


class ItemSides(Struct, frozen=True):
    """Tells which items count toward which size. With a `side_count` of 0, all baskets form one stratum."""

    side_count: int
    attributes: list[str]

    @classmethod
    def from_baskets(cls, baskets: Baskets, adjusts_for_size: bool) -> Self:
        # In the attributes layout, every item is an attribute, and no column is exempt from the item table.
        has_only_attributes = bool(baskets.attributes) and not baskets.classes.exempt_columns
        side_count = 2 if baskets.window else 1
        return cls(side_count * (adjusts_for_size and not has_only_attributes), list(baskets.attributes))

    def classify(self, values: pa.Array) -> Int32s:
        """Return the side of each item in `values`: 0 for the basket, 1 for its window, or -1 for an attribute."""
        sides = is_window_item(values) if self.side_count == 2 else np.zeros(len(values), bool)
        return np.where(match_attribute_items(values, self.attributes), -1, sides.astype(np.int32))

    def compute_sizes(self, context: TaskContext, block: Block, offsets: Int32s, codes: Int32s) -> Int64Matrix:
        """Return the size of each basket of `block`, indexed by (side, basket)."""
        if not self.side_count:
            return np.zeros((0, block.basket_count), np.int64)
        if not block.item_counts or (self.side_count == 1 and not self.attributes):
            sizes = np.zeros((self.side_count, block.basket_count), np.int64)
            sizes[0] = np.diff(offsets)
            return sizes
        sides = self.classify(load_batch(context, block.item_counts)[0]).take(codes)
        return np.stack([np.diff(compute_offsets(sides == side)[offsets]) for side in range(self.side_count)])


def _compute_keys(sizes: Int64Matrix) -> Int64s:
    """Return each basket's stratum key, whose digits are its size classes."""
    keys = np.zeros(sizes.shape[1], np.int64)
    for side_sizes in sizes:
        classes = np.searchsorted(_CLASS_BOUNDS, np.arange(side_sizes.max() + 1), "right") - 1
        keys = keys * len(_CLASS_BOUNDS) + classes.take(side_sizes)
    return keys


class Stratum(Struct, frozen=True, array_like=True):
    """Some baskets with one `key`. For each side: the sum of their sizes, that of the squares, and the maximum."""

    key: int
    basket_count: int
    size_sums: list[int]
    square_sums: list[int]
    max_sizes: list[int]

    def merge(self, other: Stratum) -> Stratum:
        return Stratum(
            self.key,
            self.basket_count + other.basket_count,
            list(map(sum, zip(self.size_sums, other.size_sums, strict=True))),
            list(map(sum, zip(self.square_sums, other.square_sums, strict=True))),
            list(map(max, zip(self.max_sizes, other.max_sizes, strict=True))),
        )


class Stratification(Struct, frozen=True):
    """The `strata` of all baskets, by ascending key."""

    sides: ItemSides
    strata: list[Stratum]

    def iter_blocks(
        self, context: TaskContext, blocks: list[Block], items: Items, fid_by_id: Int32s
    ) -> Iterator[tuple[tuple[Int32s, Int32s, Int32s], Int32s]]:
        """Yield what `load_blocks` does, together with the stratum index of each basket."""
        index_by_key = np.zeros(self.strata[-1].key + 1, np.int32)
        index_by_key[[stratum.key for stratum in self.strata]] = np.arange(len(self.strata))
        for block, loaded in zip(blocks, load_blocks(context, blocks, items, fid_by_id), strict=True):
            keys = _compute_keys(self.sides.compute_sizes(context, block, *loaded[:2]))
            yield loaded, gather(index_by_key, keys.astype(np.int32))


def _split_blocks(run: JobContext, baskets: Baskets) -> list[list[Block]]:
    split_count = min(run.slots, len(baskets.blocks))
    return [baskets.blocks[first::split_count] for first in range(split_count)]


def _merge_strata(strata: Iterator[Stratum]) -> list[Stratum]:
    by_key: dict[int, Stratum] = {}
    for stratum in strata:
        by_key[stratum.key] = stratum.merge(by_key[stratum.key]) if stratum.key in by_key else stratum
    return [by_key[key] for key in sorted(by_key)]


def build_stratification(run: JobContext, baskets: Baskets, sides: ItemSides) -> Stratification:
    outcomes = run.map(STAGE, [MeasureStrata(blocks, sides) for blocks in _split_blocks(run, baskets)])
    strata = _merge_strata(stratum for outcome in outcomes for stratum in outcome)
    if max(stratum.basket_count for stratum in strata) > _MAX_STRATUM_BASKETS:
        raise InvalidInput(
            f"`adjust_for` and `customer_column` support at most {_MAX_STRATUM_BASKETS:,} baskets of one size; "
            "divide the baskets with `group_by` or `where`"
        )
    return Stratification(sides, strata)


class MeasureStrata(Task[list[Stratum]], frozen=True):
    blocks: list[Block]
    sides: ItemSides

    def run(self, context: TaskContext) -> list[Stratum]:
        return _merge_strata(self._iter_strata(context))

    def _iter_strata(self, context: TaskContext) -> Iterator[Stratum]:
        for index, block in enumerate(self.blocks):
            context.check(index / len(self.blocks))
            sizes = self.sides.compute_sizes(context, block, *context.scratch.get(block.blob))
            keys = _compute_keys(sizes)
            counts = np.bincount(keys)
            totals = np.zeros((3, len(sizes), len(counts)), np.int64)
            for side, side_sizes in enumerate(sizes):
                np.add.at(totals[0, side], keys, side_sizes)
                np.add.at(totals[1, side], keys, side_sizes**2)
                np.maximum.at(totals[2, side], keys, side_sizes)
            for key in np.flatnonzero(counts).tolist():
                yield Stratum(key, int(counts[key]), *totals[:, :, key].tolist())


def count_items_by_stratum(run: JobContext, baskets: Baskets, stratification: Stratification, items: Items) -> Blob:
    """Store a matrix of counts, indexed by (id, stratum). Its extra last row counts all baskets."""
    if (table_bytes := 4 * (items.size + 1) * len(stratification.strata)) > _RESERVED_TABLE_BYTES:
        run.budget.require(
            4 * table_bytes,
            f"the counts of {items.size:,} frequent items by basket size (a higher threshold leaves fewer)",
        )
    tasks = [CountItemsByStratum(blocks, stratification, items) for blocks in _split_blocks(run, baskets)]
    with BlobScope(run, partial_tables := run.map(STAGE, tasks)):
        return run.map(STAGE, [SumItemCounts(partial_tables, stratification)])[0]


class CountItemsByStratum(Task[Blob], frozen=True):
    blocks: list[Block]
    stratification: Stratification
    items: Items

    def run(self, context: TaskContext) -> Blob:
        stratum_count = len(self.stratification.strata)
        # All other items share the last row.
        ids = np.arange(self.items.size + 1, dtype=np.int32)
        counts = np.zeros((len(ids), stratum_count), np.int32)
        for loaded, strata in self.stratification.iter_blocks(context, self.blocks, self.items, ids):
            count_by_stratum(*loaded, strata, stratum_count, counts.reshape(-1))
        return context.scratch.put(counts)


class SumItemCounts(Task[Blob], frozen=True):
    partial_tables: list[Blob]
    stratification: Stratification

    def run(self, context: TaskContext) -> Blob:
        [counts] = sum_partial_aggregates(context, self.partial_tables)
        counts[-1] = [stratum.basket_count for stratum in self.stratification.strata]
        return context.scratch.put(counts)
