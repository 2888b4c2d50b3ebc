"""The task that sorts one partition by customer and time, and stores each basket with the items of its window."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from fimjob.errors import InvalidInput
from fimjob.io import arrays
from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.gathering import gather, sort_rows_by_group
from fimjob.io.input.order_lines import OrderLineSchema, get_customer_index
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import TEXT, EncodedItems, compute_group_ids
from fimjob.io.scratch import Blob
from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.kernels.compiler.jit import Int32s, Int64s
from fimjob.kernels.read.item_counts import count_codes
from fimjob.kernels.windows.sliding import CodeLists, WindowBounds, WindowCursor, WindowMultiset, append_window_items
from fimjob.plan.memory import MIB
from fimjob.spec.window import Window
from fimjob.stages.read.batches import SpilledBatch, store_batch
from fimjob.stages.read.blocks import BlockWriter, DetailedBaskets
from fimjob.stages.read.order_lines.by_group import store_by_group
from fimjob.stages.read.outcome import Block
from fimjob.stages.read.window_items import WINDOW_SUFFIX, to_window_items
from fimjob.stages.shuffle import list_blobs
from fimjob.stages.task import Task, TaskContext
from fimjob.stages.windows.shuffle import estimate_window_cost, load_baskets


class WindowOutcome(Struct):
    """The blocks, and (item, count) rows that sum to the counts of their items."""

    blocks: list[Block]
    item_counts: list[SpilledBatch]
    has_nonempty_window: bool
    used: list[Blob]


class BuildWindows(Task[WindowOutcome], frozen=True):
    """Store the baskets of `batches` whose window is complete. `last_time` is the last time in the input.

    With `is_group_batch`, the batches have all baskets of their groups. The new blocks have no times, and have keys
    only if `keeps_keys`.
    """

    batches: list[SpilledBatch]
    form: OrderLineSchema
    window: Window
    last_time: int
    item_count: int
    keeps_keys: bool
    is_group_batch: bool

    def run(self, context: TaskContext) -> WindowOutcome:
        self._require_memory(context)
        baskets, bounds = self._load_sorted_baskets(context)
        values = _build_dictionary(baskets.block.items)
        segments = _iter_segments(context, baskets, bounds, values)
        if self.form.groups:
            return self._store_by_group(context, segments, baskets, bounds)
        writer = BlockWriter(context)
        dictionary = store_batch(context, values)
        counts = np.zeros(len(values), np.int32)  # An item is in a basket once, and row indices have 32 bits.
        for _, segment in segments:
            count_codes(segment.block.items.codes, counts)
            writer.add_detailed(segment, dictionary)
        item_counts = store_batch(context, take(values, counts > 0), from_numpy(counts[counts > 0]))
        return WindowOutcome(
            writer.finish().blocks, [item_counts], _has_nonempty_window(bounds), list_blobs(self.batches)
        )

    def _store_by_group(
        self,
        context: TaskContext,
        segments: Iterator[tuple[slice, DetailedBaskets]],
        baskets: DetailedBaskets,
        bounds: WindowBounds,
    ) -> WindowOutcome:
        writer = BlockWriter(context)
        group_column_count = len(self.form.groups)
        # The sentinel -1 is the group before the first basket and after the last.
        group_ids = np.append(compute_group_ids(baskets.details[:group_column_count])[0][bounds.baskets], -1)
        group_batch_size = max(1, context.budget.segment_size // 4)
        for rows, segment in segments:
            # A group that continues in another segment or partition needs blocks of its own.
            is_complete = ~np.isin(group_ids[rows], group_ids[[rows.start - 1, rows.stop]]) & self.is_group_batch
            store_by_group(writer, segment.select(is_complete), group_column_count, group_batch_size, True)
            store_by_group(writer, segment.select(~is_complete), group_column_count, group_batch_size, False)
        blocks = writer.finish().blocks
        item_counts = [block.item_counts for block in blocks if block.item_counts]
        return WindowOutcome(blocks, item_counts, _has_nonempty_window(bounds), list_blobs(self.batches))

    def _require_memory(self, context: TaskContext) -> None:
        """Raise `NotEnoughMemory` if the partition is too large, in which case it has only one customer."""
        task_bytes = estimate_window_cost(self.batches, self.item_count) * 4 // 3
        if task_bytes > max(context.budget.task_bytes, MIB) and not self.is_group_batch:
            customer = load_baskets(context, self.batches[:1]).details[get_customer_index(context.job.input)][0].as_py()
            context.budget.require(
                task_bytes,
                f"the {sum(batch.run_count for batch in self.batches):,} baskets of the customer {customer!r:.60} "
                "(if that is a placeholder, leave it out with `where`)",
            )

    def _load_sorted_baskets(self, context: TaskContext) -> tuple[DetailedBaskets, WindowBounds]:
        """Return the sorted baskets with the details that the new blocks store, and their complete windows."""
        form = self.form
        baskets = load_baskets(context, self.batches)
        details = list(baskets.details)
        order, customer_ids = self._compute_order(context, details)
        bounds = self._find_windows(customer_ids, gather(to_numpy(details.pop(form.time_index)), order))
        if not self.keeps_keys:
            del details[len(form.groups) : form.baseline_detail_index]
        return baskets._replace(details=details).take(order).with_dictionary_items(), bounds

    def _compute_order(self, context: TaskContext, details: list[pa.Array]) -> tuple[Int32s, Int32s]:
        """Return the order by group, customer, time and key, and a non-decreasing customer id for each position."""
        groups = details[: len(self.form.groups)]
        customer_ids, customer_count = compute_group_ids([*groups, details[get_customer_index(context.job.input)]])
        order = sort_rows_by_group(customer_ids, customer_count)
        is_new_customer = np.diff(gather(customer_ids, order)) != 0
        # Most input is chronological, and then the order by customer is already that by time.
        if (
            groups
            or not (is_new_customer | (np.diff(gather(to_numpy(details[self.form.time_index]), order)) > 0)).all()
        ):
            keys = [*groups, from_numpy(customer_ids), details[self.form.time_index]]
            keys += details[len(groups) : self.form.time_index]
            names = list(map(str, range(len(keys))))
            sort_keys = [(name, "ascending") for name in names]
            order = to_numpy(pc.sort_indices(pa.RecordBatch.from_arrays(keys, names), sort_keys)).astype(np.int32)
        return order, (np.diff(gather(customer_ids, order), prepend=-1) != 0).cumsum(dtype=np.int32)

    def _find_windows(self, customer_ids: Int32s, times: Int64s) -> WindowBounds:
        """Return the complete windows of the sorted baskets."""
        if count := self.window.next_baskets:
            rows = np.flatnonzero(customer_ids[count:] == customer_ids[:-count])
            starts = rows + 1
            ends = starts + count
        else:
            rows = np.flatnonzero(times <= self.last_time - self.window.microseconds)
            # Ranks are below 2³¹, so a customer id and the rank of a time form one ascending key.
            distinct_times, ranks = np.unique(times, return_inverse=True)
            end_ranks = distinct_times.searchsorted(distinct_times + self.window.microseconds, "right")
            keys = customer_ids.astype(np.int64) << 32 | ranks
            starts = keys.searchsorted(keys[rows], "right")
            ends = keys.searchsorted(keys[rows] + (end_ranks[ranks] - ranks)[rows])
        return WindowBounds(*(column.astype(np.int32) for column in (rows, starts, ends)))

    def get_weight(self) -> float:
        return float(sum(batch.row_count + batch.run_count for batch in self.batches))


def _has_nonempty_window(bounds: WindowBounds) -> bool:
    return bool((bounds.starts < bounds.ends).any())


def _build_dictionary(items: EncodedItems) -> pa.Array:
    """Return the values of `items` as text, followed by their window items."""
    assert not isinstance(items.values, range)
    texts = items.values.cast(TEXT)
    if len(reserved := take(texts, to_numpy(pc.match_substring(texts, WINDOW_SUFFIX)))):
        raise InvalidInput(
            f"the item {reserved[0].as_py()!r} contains {WINDOW_SUFFIX!r}, which is reserved for windows"
        )
    return pa.concat_arrays([texts, to_window_items(texts)])


def _iter_segments(
    context: TaskContext, baskets: DetailedBaskets, bounds: WindowBounds, values: pa.Array
) -> Iterator[tuple[slice, DetailedBaskets]]:
    """Yield the baskets of `bounds` with their window items, one segment at a time, and its range in `bounds`.

    All segments share one buffer.
    """
    offsets, items = baskets.block
    window = WindowMultiset(*np.zeros((3, len(items.values)), np.int32))
    cursor = WindowCursor.zeros()
    max_size = context.budget.segment_size
    max_codes = max(max_size, len(values)) + VECTOR_ITEMS
    out = CodeLists(arrays.empty(max_size + 1, np.int32), arrays.empty(max_codes, np.int32))
    while (first := int(cursor.index)) < len(bounds.baskets):
        context.check(first / len(bounds.baskets))
        count = append_window_items(CodeLists(offsets, items.codes), bounds, window, cursor, max_size, out)
        rows = slice(first, first + count)
        codes = out.codes[: out.offsets[count]]
        block = RawBlock(out.offsets[: count + 1], EncodedItems(codes, values, TEXT))
        details = [take(column, bounds.baskets[rows]) for column in baskets.details]
        yield rows, DetailedBaskets(block, details, np.empty((len(codes), 0), np.int64))
