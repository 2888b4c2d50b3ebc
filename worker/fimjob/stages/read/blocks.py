"""Stores baskets in blocks, and counts their items.

Dense integer items index one counter array per task. Other items are dictionary-encoded and counted per block.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.arrow import from_numpy, take
from fimjob.io.gathering import take_item_values, take_lists
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import DIRECT_INDEX_THRESHOLD, EncodedItems, parse_integer_items
from fimjob.io.narrowing import narrow_integers, widen_integers
from fimjob.io.scratch import Blob
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.read.item_counts import count_codes, deduplicate_baskets, has_ascending_codes
from fimjob.stages.read.batches import SpilledBatch, load_batch, store_batch
from fimjob.stages.read.columns import narrow_columns
from fimjob.stages.read.counters import BYTES_PER_COUNTER, ByteCounters
from fimjob.stages.read.order_lines.buffer import LineBuffer
from fimjob.stages.read.outcome import Block, CountWindow, ReadOutcome
from fimjob.stages.task import Task, TaskContext

# Direct indexing is faster than hashing up to this many counters per occurrence.
_COUNTERS_PER_OCCURRENCE = 4


class DetailedBaskets(NamedTuple):
    """Deduplicated baskets, with the per-basket and per-item data that later passes need."""

    block: RawBlock
    details: list[pa.Array]  # per basket: group columns, key, baseline flag, time, ids
    values: NDArray[np.int64]  # per code: the limbs of its `value_column` sum, if any

    def with_dictionary_items(self) -> DetailedBaskets:
        """Return the baskets dictionary-encoded, so that each of their blocks stores its item counts."""
        return self._replace(block=self.block._replace(items=self.block.items.compact()))

    def take(self, rows: NDArray[np.int32]) -> DetailedBaskets:
        """Copy the baskets at the indices `rows`, in that order."""
        (offsets, items), details, values = self
        taken = take_lists(IdLists(offsets, items.codes), rows)
        block = RawBlock(taken.offsets, items._replace(codes=taken.ids))
        return DetailedBaskets(
            block, [take(column, rows) for column in details], take_item_values(values, offsets, rows)
        )

    def select(self, keep_mask: NDArray[np.bool_]) -> DetailedBaskets:
        if keep_mask.all():
            return self
        values = self.values[keep_mask.repeat(np.diff(self.block.offsets))]
        return DetailedBaskets(
            self.block.select(keep_mask), [take(column, keep_mask) for column in self.details], values
        )


class BlockWriter:
    """Stores one task's baskets. `outcome` is complete after `finish`. `expected` estimates the occurrence count."""

    def __init__(self, context: TaskContext, expected: int = 0) -> None:
        self.context = context
        self.outcome = ReadOutcome()
        self._expected = expected
        self._counters = ByteCounters()
        self._seen = np.zeros(0, bool)
        self._occurrence_count = 0
        self.lines = LineBuffer(context, self.outcome)

    def add(self, baskets: RawBlock, untyped: bool = False) -> None:
        """Remove repeated items within each of `baskets`, drop those over `max_basket_size`, and store the rest.

        `untyped` text may parse as integers.
        """
        baskets = baskets._replace(items=cast_to_item_type(self.context, baskets.items))
        self.outcome.column_types.add(baskets.items.type)
        for block in baskets.split_by_size(self.context.budget.segment_size):
            offsets, items = self._deduplicate_items(self._prepare_block(block))
            items, item_counts = self._count_items(items, untyped)
            self._store_block(RawBlock(offsets, items), item_counts)

    def add_detailed(self, baskets: DetailedBaskets, dictionary: SpilledBatch | None = None) -> None:
        """Store deduplicated `baskets` whose items have their final type, with their details and values.

        If `dictionary` has the items' values, the blocks share it, and the items are not counted.
        """
        basket = occurrence = 0
        for block in baskets.block.split_by_size(self.context.budget.segment_size):
            size = len(block.offsets) - 1
            occurrence_count = len(block.items.codes)
            details, types = narrow_columns([column[basket : basket + size] for column in baskets.details])
            values = baskets.values[occurrence : occurrence + occurrence_count]
            block = self._prepare_block(block)
            items, item_counts = (block.items, dictionary) if dictionary else self._count_items(block.items, False)
            self._store_block(
                RawBlock(block.offsets, items),
                item_counts,
                store_batch(self.context, *details, types=types) if details else None,
                self.context.scratch.put(narrow_integers(values)) if values.shape[1] else None,
            )
            basket = basket + size
            occurrence = occurrence + occurrence_count

    def _prepare_block(self, block: RawBlock) -> RawBlock:
        """Return `block`, dictionary-encoded if its items are integers that are too sparse for the counters."""
        self.context.check()
        # Flush before a count can overflow, or the list of carries grows larger than a block.
        if self._occurrence_count > 1 << 30 or self._counters.carry_count > self.context.budget.segment_size:
            self.finish()
        offsets, items = block
        self._occurrence_count += len(items.codes)
        is_sparse = isinstance(items.values, range) and len(items.values) > self._get_max_counters()
        return RawBlock(offsets, items.compact()) if is_sparse else block

    def finish(self) -> ReadOutcome:
        """Flush the buffered order lines, and store the counters in windows that can be summed in parallel."""
        self.lines.finish()
        for window, items, counts in self._counters.iter_windows(
            max(DIRECT_INDEX_THRESHOLD, self.context.budget.segment_size)
        ):
            item_counts = store_batch(self.context, from_numpy(items), from_numpy(counts))
            self.outcome.windows.append(CountWindow(window.start, window.stop, item_counts))
        self._counters = ByteCounters()
        self._occurrence_count = 0
        return self.outcome

    def _get_max_counters(self) -> int:
        """Return the maximum number of counters. They may use the task memory that parsing a block does not need."""
        budget = self.context.budget
        break_even_count = _COUNTERS_PER_OCCURRENCE * max(self._occurrence_count, self._expected)
        return max(
            DIRECT_INDEX_THRESHOLD,
            min((budget.task_bytes - 48 * budget.segment_size) // BYTES_PER_COUNTER, break_even_count),
        )

    def _deduplicate_items(self, baskets: RawBlock) -> RawBlock:
        offsets, items = baskets
        max_size = self.context.job.input.max_basket_size
        if has_ascending_codes(offsets, items.codes) and not (max_size and np.diff(offsets).max() > max_size):
            return baskets
        set_offsets, codes = np.empty_like(offsets), arrays.empty(len(items.codes), np.int32)
        if len(self._seen) < len(items.values):
            self._seen = arrays.zeros(len(items.values), np.bool_)
        basket_count = deduplicate_baskets(offsets, items.codes, max_size or len(codes), self._seen, set_offsets, codes)
        if set_offsets[basket_count] == len(codes):
            return baskets
        self.outcome.oversized_basket_count += len(offsets) - 1 - basket_count
        return RawBlock(
            set_offsets[: basket_count + 1].copy(), items._replace(codes=codes[: set_offsets[basket_count]])
        )

    def _count_items(self, items: EncodedItems, untyped: bool) -> tuple[EncodedItems, SpilledBatch | None]:
        """Count `items`. Return them as their block stores them, and its `item_counts`."""
        counts = None
        if isinstance(items.values, range):
            self._counters.add(items.codes, len(items.values))
        else:
            counts = np.zeros(len(items.values), np.int32)
            count_codes(items.codes, counts)
            items = items.keep_values(counts > 0)
            counts = counts[counts > 0]
        items = items.try_cast_to_integers() if untyped else items
        if len(items.codes):
            self.outcome.types.add(items.type)
        return items, None if counts is None else store_batch(self.context, items.values, from_numpy(counts))

    def _store_block(
        self,
        sets: RawBlock,
        item_counts: SpilledBatch | None,
        details: SpilledBatch | None = None,
        values: Blob | None = None,
    ) -> None:
        offsets, items = sets
        blob = self.context.scratch.put(offsets, self._prepare_codes(items))
        self.outcome.blocks.append(
            Block(len(offsets) - 1, len(items.codes), blob, len(items.values), item_counts, details, values)
        )

    def _prepare_codes(self, items: EncodedItems) -> np.ndarray:
        """Return the codes to store: a view if they alias the caller's data, else a copy (16-bit if they fit)."""
        source = getattr(self.context.data, "indices", None)
        if isinstance(source, np.ndarray) and np.may_share_memory(source, items.codes):
            return items.codes
        return arrays.copy(items.codes, np.uint16 if len(items.values) <= 1 << 16 else np.int32)


class StoreEmptyBaskets(Task[ReadOutcome], frozen=True):
    """Store `count` empty baskets, which are included in the basket count."""

    count: int

    def run(self, context: TaskContext) -> ReadOutcome:
        writer = BlockWriter(context)
        size = context.budget.segment_size
        for first in range(0, self.count, size):
            offsets = np.zeros(min(size, self.count - first) + 1, np.int32)
            writer.add(RawBlock(offsets, EncodedItems(np.zeros(0, np.int32), range(0), "int64")))
        return ReadOutcome(blocks=writer.finish().blocks)


def load_detailed_baskets(context: TaskContext, block: Block) -> DetailedBaskets:
    """Load the baskets of `block` with their details and values."""
    offsets, codes = context.scratch.get(block.blob)
    items = EncodedItems(widen_integers(codes, np.int32), range(block.span), "int64")
    if block.item_counts:
        item_values = load_batch(context, block.item_counts)[0]
        items = items._replace(values=item_values, type=str(item_values.type))
    details = load_batch(context, block.details) if block.details else []
    return DetailedBaskets(RawBlock(offsets, items), details, load_values(context, block))


def load_values(context: TaskContext, block: Block) -> NDArray[np.int64]:
    """Return one row of limbs per code of `block`. The rows have zero width if the job has no `value_column`."""
    if block.values is None:
        return np.empty((block.occurrence_count, 0), np.int64)
    return widen_integers(context.scratch.get(block.values)[0], np.int64)


def cast_to_item_type(context: TaskContext, items: EncodedItems) -> EncodedItems:
    """Parse text items as integers if `item_type` is "integer", so that 007 equals 7."""
    return parse_integer_items(items) if context.job.input.item_type == "integer" else items
