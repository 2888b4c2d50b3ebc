"""Buffers one task's order lines into spilled batches, and tracks their distinct items."""

from itertools import pairwise

import pyarrow as pa
from msgspec.structs import replace

from fimjob.batching import BatchBuffer
from fimjob.io.arrow import to_numpy
from fimjob.io.input.order_lines import OrderLineSchema
from fimjob.io.input.runs import RunColumns, encode_runs
from fimjob.stages.read.batches import store_batch, store_runs
from fimjob.stages.read.columns import compute_key_range, concat_runs, is_non_null_integer
from fimjob.stages.read.order_lines.shared_items import merge_item_dictionaries
from fimjob.stages.read.outcome import ReadOutcome
from fimjob.stages.task import TaskContext

_MIN_SPLIT_LINES = 64


class LineBuffer:
    """Coalesces order lines. Each spilled batch may carry a dictionary, so large batches take less space."""

    def __init__(self, context: TaskContext, outcome: ReadOutcome) -> None:
        self._context = context
        self._outcome = outcome
        self._buffer = BatchBuffer(8 * context.budget.segment_size, concat_runs)
        self._key_count = 0
        self._items: pa.Array | None = None

    def add(self, columns: list[pa.Array], form: OrderLineSchema) -> None:
        """Add lines. The last column has the items, as small integers or a dictionary."""
        self._key_count = form.key_column_count
        runs = encode_runs(columns[: -form.line_column_count], columns[-form.line_column_count :])
        self._store_batches(self._buffer.add(runs, sum(column.get_total_buffer_size() for column in columns)))

    def finish(self) -> None:
        self._store_batches(self._buffer.flush())
        if self._items is not None:
            self._outcome.line_items.append(store_batch(self._context, self._items))
            self._items = None

    def _store_batches(self, batches: list[RunColumns]) -> None:
        while batches:
            runs = batches.pop(0)
            items = runs.row_columns[-1]
            self._outcome.has_no_dictionary |= is_non_null_integer(items)
            if not self._outcome.has_no_dictionary:
                self._items = merge_item_dictionaries(self._items, items.dictionary, self._context.budget)
                self._outcome.has_no_dictionary = self._items is None
            keys = runs.run_columns[: self._key_count]
            offsets = _find_split_offsets(keys, len(items))
            for batch, (start, end) in zip(store_runs(self._context, runs, offsets), pairwise(offsets), strict=True):
                spans = tuple(compute_key_range(key[start:end]) for key in keys)
                self._outcome.order_lines.append(replace(batch, spans=spans))


def _find_split_offsets(keys: list[pa.Array], line_count: int) -> list[int]:
    """Return the indices of the runs at which to split the lines.

    If they are sorted by a key, its first and last values may continue in other batches. Those lines become separate
    batches, so that the key range of the remainder overlaps no other.
    """
    run_count = len(keys[0])
    for key in (to_numpy(key) for key in keys if is_non_null_integer(key) and line_count > _MIN_SPLIT_LINES):
        key = key if key[0] <= key[-1] else ~key
        if key[0] < key[-1] and (key[:-1] <= key[1:]).all():
            return sorted({0, int(key.searchsorted(key[0], "right")), int(key.searchsorted(key[-1])), run_count})
    return [0, run_count]
