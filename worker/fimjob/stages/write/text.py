"""Formats the chunks of a result as text, on all threads."""

import functools
import operator
from collections.abc import Callable, Iterator

import pyarrow as pa

from fimjob.io.output.columns import compact_batch, split_batch
from fimjob.io.output.formats.lines import RowExpansion
from fimjob.io.output.formats.text import create_line_format
from fimjob.io.read_ahead import map_ahead
from fimjob.stages.prepare.items import load_item_table
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.rows.row_sets import MaterializedColumns, ResultRows
from fimjob.stages.task import TaskContext
from fimjob.stages.write import columns
from fimjob.stages.write.destination import iter_chunks

_MAX_SLICE_BYTES = 32 << 20
# The bytes of a formatted item besides its text: its punctuation and its offset.
_TOKEN_OVERHEAD_BYTES = 16
# The minimum size of a search record. With more bytes per row, most records have a single row.
_RECORD_BYTES = 4

Slice = Callable[[], memoryview]


def iter_text_slices(context: TaskContext, result: ResultRows, format_name: str) -> Iterator[memoryview]:
    """Yield the text of all rows, in order. `format_name` is a text file's suffix, or "pipe"."""
    slicer = _Slicer(context, result, format_name)
    threads = context.budget.threads
    yield memoryview(slicer.format.header)
    slices = (
        text_slice
        for chunk_slices in map_ahead(slicer.split_chunk, iter_chunks(context, result), threads - 1)
        for text_slice in chunk_slices
    )
    yield from map_ahead(operator.call, slices, threads)


class _Slicer:
    """Splits a chunk into slices that fit the budget. A slice is a function that returns its text."""

    def __init__(self, context: TaskContext, result: ResultRows, format_name: str) -> None:
        self._context = context
        schema = columns.build_schema(context, result)
        table = load_item_table(context, result.items)
        self.format = create_line_format(format_name, schema, escape_formulas=context.job.output.escape_formulas)
        self._build_batch = columns.create_text_batch_builder(context, result, self.format.names)
        # Formatting holds the text several times over, and escapes can make it longer.
        self._max_bytes = max(1, min(_MAX_SLICE_BYTES, context.budget.task_bytes // 16))
        # All items are formatted once for the whole result, unless they are too large or most would not be used.
        texts = [table.values] if table.labels is None else [table.values, table.labels.dictionary]
        size = sum(column.nbytes + _TOKEN_OVERHEAD_BYTES * len(column) for column in texts)
        has_item_ids = not isinstance(result.columns, MaterializedColumns)
        are_used = has_item_ids and len(table.values) <= sum(chunk.value_count for chunk in result.chunks)
        self._formats_all_items = size <= self._max_bytes and are_used
        self._has_one_list = sum(pa.types.is_list(schema.field(name).type) for name in self.format.names) == 1

    def split_chunk(self, chunk: Chunk) -> list[Slice]:
        is_expanding = chunk.layout is ChunkLayout.SEARCH_RECORDS and chunk.blob.size < _RECORD_BYTES * chunk.row_count
        if is_expanding and self._formats_all_items and self._has_one_list:
            # The rows of a search record differ by a few items, so their text is copied without building the rows.
            rows, perfect_flags, min_length = unpack.load_equivalence_classes(self._context, chunk)
            batch = self._build_batch(rows)
            lines = self.format.prepare_lines(
                batch, RowExpansion(perfect_flags, min_length, chunk.row_count, chunk.value_count)
            )
            if lines.size <= self._context.budget.task_bytes // 4:
                return [lines.join]
        batch = self._build_batch(chunk)
        return [
            functools.partial(self._format_rows, rows) for rows in split_batch(self._compact(batch), self._max_bytes)
        ]

    def _format_rows(self, rows: pa.RecordBatch) -> memoryview:
        return self.format.format_batch(self._compact(rows))

    def _compact(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows if self._formats_all_items else compact_batch(rows)
