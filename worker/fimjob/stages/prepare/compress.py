"""Assigns FIDs to the frequent items by their counts, and rewrites the baskets as D′."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from fimjob.io import arrays
from fimjob.io.scratch import Blob
from fimjob.kernels.common.ranks import create_rank_workspace
from fimjob.kernels.common.slices import Segment
from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.kernels.compiler.jit import Int32s
from fimjob.kernels.read.compress import (
    DROPPED,
    PENDING_CAPACITY,
    REQUIRED,
    NewSegment,
    SortWorkspace,
    compress_baskets,
)
from fimjob.plan.costs import LOAD, START, Shape, estimate_bitset_segment_cost
from fimjob.plan.strategies import Strategy
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.blocks import load_blocks
from fimjob.stages.prepare.database import Database, FidTable, iter_bit_blocks
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.read import Baskets
from fimjob.stages.read.outcome import Block
from fimjob.stages.read.window_items import is_window_item
from fimjob.stages.task import ExecutionContext, JobContext, Task, TaskContext
from fimjob.system.cpu import get_host_level

_BLOCKS_PER_TASK = 64

# Storage format of segments. 16-bit (narrow) FIDs halve the bytes written to the work directory.
SegmentFormat = Literal["wide", "narrow", "bitsets"]


class CompressOutcome(Struct, frozen=True):
    """The segments of one task, and their contribution (`sums`) to the count and the work of each FID."""

    segments: list[Blob]
    sums: Blob
    matched_count: int
    stored_count: int
    occurrence_count: int
    has_vector_popcount: bool


def build_database(
    run: JobContext,
    baskets: Baskets,
    items: Items,
    included: list[int],
    allowed: list[int] | None = None,
    excluded: Sequence[int] = (),
) -> Database:
    """Build D′ from the baskets that contain all `included` ids.

    Only the `allowed` ids (default: all) that are not `excluded` are stored.
    """
    run.budget.require_items(items.size)
    occurrence_count = int(load_item_table(run, items).counts.sum())
    # Merged groups store more baskets than `baskets.count`.
    total_basket_count = sum(block.basket_count for block in baskets.blocks)
    as_bitsets = run.strategies.run_cheapest(
        Strategy(
            "bitset_segments",
            lambda: estimate_bitset_segment_cost(total_basket_count, items.size, occurrence_count),
            lambda: True,
        ),
        Strategy("list_segments", lambda: occurrence_count * LOAD, lambda: False),
    )
    in_memory = (
        total_basket_count * items.size // 8 if as_bitsets else 4 * occurrence_count
    ) < run.budget.cache_bytes // 2
    segment_format: SegmentFormat = (
        "bitsets" if as_bitsets else "narrow" if items.size <= 1 << 16 and not in_memory else "wide"
    )
    blocks_per_task = max(1, min(_BLOCKS_PER_TASK, len(baskets.blocks) // (4 * run.slots)))
    block_groups = [
        baskets.blocks[first : first + blocks_per_task] for first in range(0, len(baskets.blocks), blocks_per_task)
    ]
    outcomes = run.map(
        "compress",
        [
            CompressBlocks(block_group, items, included, allowed, list(excluded), segment_format)
            for block_group in block_groups
        ],
    )
    with BlobScope(run) as scope:
        [fids] = run.map("compress", [BuildFidTable(items, scope.add([outcome.sums for outcome in outcomes]))])
    segments = [segment for outcome in outcomes for segment in outcome.segments]
    stored_count = sum(outcome.stored_count for outcome in outcomes)
    occurrence_count = sum(outcome.occurrence_count for outcome in outcomes)
    word_count = sum(segment.size for segment in segments) // 8 if as_bitsets else 0
    shape = Shape(
        stored_count,
        occurrence_count,
        len(segments),
        in_memory,
        word_count,
        1 if run.strategies.overrides.smallest_tasks else START,
        all(outcome.has_vector_popcount for outcome in outcomes),
        items.split_fid,
    )
    included_fids = np.flatnonzero(np.isin(run.load_shared(fids, FidTable).ids, included)).tolist() if included else []
    matched_count = sum(outcome.matched_count for outcome in outcomes)
    return Database(segments, fids, items.size, baskets.count, matched_count, included_fids, shape)


def order_ids_by_fid(context: ExecutionContext, items: Items, *, window_items_first: bool = False) -> Int32s:
    """Return the item id of each FID, by descending count. `items.split_fid` implies `window_items_first`.

    On equal counts the smaller value gets the higher FID, and so becomes `item_a`.
    """
    shift = items.size.bit_length()
    table = load_item_table(context, items)
    # NumPy vectorizes sort, but not argsort.
    keys = np.sort(table.counts << shift | np.arange(items.size))
    ids = (keys[::-1] & (1 << shift) - 1).astype(np.int32)
    if not (window_items_first or items.split_fid):
        return ids
    is_window = is_window_item(table.values)[ids]
    return np.concatenate([ids[is_window], ids[~is_window]])


class CompressBlocks(Task[CompressOutcome], frozen=True):
    """Convert `blocks` to segments."""

    blocks: list[Block]
    items: Items
    included: list[int]
    allowed: list[int] | None
    excluded: list[int]
    segment_format: SegmentFormat

    def run(self, context: TaskContext) -> CompressOutcome:
        fid_by_id = self._build_fid_by_id(context)
        sums = np.zeros(2 * self.items.size, np.int64)
        pending = np.empty((2, PENDING_CAPACITY + VECTOR_ITEMS), np.int32)
        workspace = SortWorkspace(create_rank_workspace(self.items.size, self.items.size), *pending)
        end_column = self.items.split_fid or self.items.size
        segments: list[Blob] = []
        matched_count = stored_count = occurrence_count = 0
        for offsets, codes, fid_by_code in load_blocks(context, self.blocks, self.items, fid_by_id):
            out = NewSegment(arrays.empty(len(offsets), np.int32), arrays.empty(len(codes), np.int32), sums, end_column)
            block_matched_count, block_stored_count = compress_baskets(
                offsets, codes, fid_by_code, len(self.included), workspace, out
            )
            matched_count += block_matched_count
            if block_stored_count:
                segment = Segment(out.offsets[: block_stored_count + 1], out.items[: out.offsets[block_stored_count]])
                segments += self._store_segment(context, segment)
                stored_count = stored_count + block_stored_count
                occurrence_count = occurrence_count + len(segment.items)
        counts = matched_count, stored_count, occurrence_count
        return CompressOutcome(segments, context.scratch.put(sums), *counts, get_host_level().has_vector_popcount)

    def _store_segment(self, context: TaskContext, segment: Segment) -> Iterator[Blob]:
        if self.segment_format == "bitsets":
            item_count = self.items.size
            for block in iter_bit_blocks(context, segment, np.arange(item_count, dtype=np.int32), item_count):
                yield context.scratch.put(arrays.copy(block.bits[: item_count * block.width]).reshape(item_count, -1))
        else:
            items = arrays.copy(segment.items, np.uint16 if self.segment_format == "narrow" else None)
            yield context.scratch.put(segment.offsets.copy(), items)

    def _build_fid_by_id(self, context: TaskContext) -> Int32s:
        """Return the FID of each id. The extra last element maps the id -1 of infrequent items."""
        fids = np.full(self.items.size + 1, DROPPED, np.int32)
        fids[order_ids_by_fid(context, self.items)] = np.arange(self.items.size)
        if self.allowed is not None:
            fids[~np.isin(np.arange(len(fids)), self.allowed)] = DROPPED
        fids[self.excluded] = DROPPED
        fids[self.included] = REQUIRED
        return fids

    def get_weight(self) -> float:
        return float(sum(block.occurrence_count for block in self.blocks))


class BuildFidTable(Task[Blob], frozen=True):
    """Add the `sums` of the `CompressBlocks` tasks, and store the `FidTable`."""

    items: Items
    sums: list[Blob]

    def run(self, context: TaskContext) -> Blob:
        sums = np.zeros(2 * self.items.size, np.int64)
        for blob in self.sums:
            sums += context.scratch.get(blob)[0]
        counts = sums[::2].copy()
        work = sums[1::2].copy()
        work[: self.items.split_fid or 0] = 0
        ids = order_ids_by_fid(context, self.items)
        table = load_item_table(context, self.items)
        return context.scratch.put(*FidTable(ids, table.counts[ids], counts, work, *table.get_classes(ids)))
