"""Rewrites the baskets for aggregation. Unlike D′, these segments keep every basket, and each item's value."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.arrow import to_numpy
from fimjob.io.gathering import gather_rows
from fimjob.io.input.order_lines import get_customer_index
from fimjob.io.narrowing import widen_integers
from fimjob.io.scratch import Blob
from fimjob.kernels.aggregate.repeats import copy_repeated_items
from fimjob.kernels.aggregate.walk import AggregateSegment
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Int32s
from fimjob.offsets import split_by_weight
from fimjob.stages.aggregate.trie import convert_to_fids
from fimjob.stages.prepare.blocks import load_blocks
from fimjob.stages.prepare.compress import order_ids_by_fid
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.blocks import load_values
from fimjob.stages.read.outcome import Block
from fimjob.stages.rows.extras import pack_columns
from fimjob.stages.task import ExecutionContext, JobContext, Task, TaskContext

STAGE = "tally"
_NO_IDS = np.zeros(0, np.int32)


class StoredSegment(Struct, frozen=True, array_like=True):
    """`blob` has offsets, FIDs, values, and optionally the baskets' distinct values (distinct ids after sorting)."""

    blob: Blob
    basket_count: int


# Segments that one task must process in order, because a distinct value may span consecutive segments.
SegmentPartition = list[StoredSegment]


class BasketSplit(Struct, frozen=True):
    """A subset of the baskets: input `blocks`, or `partitions` that were sorted by distinct value."""

    items: Items
    blocks: list[Block]
    partitions: list[SegmentPartition]

    def split(self, split_count: int) -> list[BasketSplit]:
        """Divide the baskets into `split_count` subsets. The blocks of one `customer_partition` stay together."""
        splits = [BasketSplit(self.items, [], self.partitions[first::split_count]) for first in range(split_count)]
        for index, block in enumerate(self.blocks):
            number = index if block.customer_partition is None else block.customer_partition
            splits[number % split_count].blocks.append(block)
        return splits


class SegmentContent(Struct, frozen=True, kw_only=True):
    """What a pass needs of each basket besides its items. `repeats_only` needs `distinct_ids`, and no `values`."""

    values: bool = False
    distinct_ids: bool = False
    repeats_only: bool = False  # See `kernels/aggregate/repeats.py`.


def narrow_fids(fids: Int32s) -> NDArray[Any]:
    """Copy `fids` for storage, in 16 bits if they fit."""
    return arrays.copy(fids, np.uint16 if fids.max(initial=0) < 1 << 16 else None)


def build_fid_by_id(context: ExecutionContext, items: Items) -> Int32s:
    """Return the FID of each id. The extra last element maps the id -1 to -1.

    A rule's root in the trie is its highest FID. That is never a window item, since windows are the longer side.
    """
    fids = np.full(items.size + 1, -1, np.int32)
    fids[order_ids_by_fid(context, items, window_items_first=items.has_window_items)] = np.arange(items.size)
    return fids


def iter_segments(
    context: TaskContext, blocks: list[Block], items: Items, content: SegmentContent
) -> Iterator[AggregateSegment]:
    """Convert each block to a segment that contains only `items`. For distinct ids, `blocks` are sorted by customer."""

    def build_segment(block: Block, loaded: tuple[Int32s, Int32s, Int32s], distinct_ids: Int32s) -> AggregateSegment:
        offsets, codes, fid_by_code = loaded
        if content.repeats_only:
            offsets, codes = _keep_repeated_items(offsets, codes, distinct_ids, len(fid_by_code))
        offsets, fids, sources = convert_to_fids(offsets, codes, fid_by_code)
        value_limbs = np.empty((len(fids), 0), np.int64)
        if content.values and block.values:
            value_limbs = gather_rows(load_values(context, block), sources)
        return AggregateSegment(offsets, fids, value_limbs.reshape(-1), value_limbs.shape[1], distinct_ids, _NO_IDS)

    all_ids = _iter_customer_ids(context, blocks) if content.distinct_ids else [_NO_IDS] * len(blocks)
    loaded_blocks = load_blocks(context, blocks, items, build_fid_by_id(context, items))
    return map(build_segment, blocks, loaded_blocks, all_ids, strict=True)


def _iter_customer_ids(context: TaskContext, blocks: list[Block]) -> Iterator[Int32s]:
    """Yield ascending ids for the customers of each of `blocks`, which are sorted by customer and have no null."""
    last_id, last_customer = -1, None
    for block in blocks:
        assert block.details
        customers = load_batch(context, block.details)[get_customer_index(context.job.input)]
        is_new = np.append(customers[0].as_py() != last_customer, to_numpy(pc.not_equal(customers[1:], customers[:-1])))
        ids = is_new.cumsum(dtype=np.int32) + last_id
        last_id, last_customer = int(ids[-1]), customers[-1].as_py()
        yield ids


def _keep_repeated_items(offsets: Int32s, ids: Int32s, distinct_ids: Int32s, item_count: int) -> IdLists:
    out = IdLists(np.empty_like(offsets), arrays.empty(len(ids), np.int32))
    copy_repeated_items(offsets, ids, distinct_ids, np.full(item_count, -1, np.int32), out)
    return IdLists(out.offsets, out.ids[: out.offsets[-1]])


def store_segments(
    run: JobContext, baskets: Baskets, items: Items, *, values: bool, id_index: int | None
) -> list[StoredSegment]:
    """Store one segment per block, in block order. The detail column `id_index` has the distinct values."""
    size = max(sum(block.occurrence_count for block in baskets.blocks) // (4 * run.slots), run.budget.segment_size)
    batches = split_by_weight(baskets.blocks, size, lambda block: block.occurrence_count)
    outcomes = run.map(STAGE, [MakeSegments(blocks, items, values, id_index) for blocks in batches])
    return [segment for task_segments in outcomes for segment in task_segments]


def load_segment(context: TaskContext, stored: StoredSegment, repeats_only: bool = False) -> AggregateSegment:
    offsets, fids, values, *optional_ids = context.scratch.get(stored.blob)
    fids = widen_integers(fids, np.int32)
    distinct_ids = optional_ids[0] if optional_ids else _NO_IDS
    if repeats_only:
        offsets, fids = _keep_repeated_items(offsets, fids, distinct_ids, int(fids.max(initial=0)) + 1)
    return AggregateSegment(offsets, fids, values.reshape(-1), values.shape[1], distinct_ids, _NO_IDS)


class MakeSegments(Task[list[StoredSegment]], frozen=True):
    """Store one segment for each block."""

    blocks: list[Block]
    items: Items
    values: bool
    id_index: int | None

    def run(self, context: TaskContext) -> list[StoredSegment]:
        segments = []
        converted = iter_segments(context, self.blocks, self.items, SegmentContent(values=self.values))
        for block, (offsets, fids, values, limb_count, *_) in zip(self.blocks, converted, strict=True):
            stored = [offsets, narrow_fids(fids), values.reshape(len(fids), limb_count)]
            if self.id_index is not None:
                assert block.details
                stored.append(pack_columns({"": load_batch(context, block.details)[self.id_index]}))
            segments.append(StoredSegment(context.scratch.put(*stored), block.basket_count))
        return segments
