"""Writes a result as one byte stream, for a single file or a pipe."""

import functools
from collections.abc import Callable
from typing import BinaryIO

from fimjob.io.arrow import compute_string_bytes
from fimjob.io.output.formats.syntax import SUMMARY_KEY
from fimjob.io.read_ahead import map_ahead
from fimjob.spec.summary import Summary, encode_summary
from fimjob.stages.prepare.items import load_item_table
from fimjob.stages.rows.row_sets import MaterializedColumns, ResultRows
from fimjob.stages.task import JobContext, TaskContext
from fimjob.stages.write import columns
from fimjob.stages.write.destination import Destination, iter_chunks, run_exclusively
lazy from fimjob.io.output.formats.parquet import write_parquet
lazy from fimjob.stages.write.text import iter_text_slices

# The maximum bytes of a formatted number with its punctuation, and of one escaped byte.
_NUMBER_BYTES = 32
_ESCAPE_BYTES = 6


class PipeDestination(Destination):
    """Passes CSV to `send` one slice at a time. A pipe may end in a terminal, so control characters are escaped."""

    def __init__(self, send: Callable[[memoryview], object]) -> None:
        self._send = send

    def write(self, run: JobContext, result: ResultRows, summary: Summary) -> None:
        run_exclusively(run, lambda context: stream_text(context, result, self._send, "pipe"))


def estimate_max_bytes(context: TaskContext, result: ResultRows) -> int:
    """Return an upper bound on the size of `result` in any format."""
    table = load_item_table(context, result.items)
    texts = [table.values] if table.labels is None else [table.values, table.labels.dictionary]
    item_bytes = sum(
        _NUMBER_BYTES + _ESCAPE_BYTES * int(compute_string_bytes(column).max(initial=0)) for column in texts
    )
    if isinstance(result.columns, MaterializedColumns):
        item_bytes = _NUMBER_BYTES + _ESCAPE_BYTES * result.columns.max_text_bytes
    row_bytes = sum(_NUMBER_BYTES + len(ascii(name)) for name in columns.build_schema(context, result).names)
    # Extra columns may contain text of any length, which is stored in the chunks' blobs.
    extra_bytes = _ESCAPE_BYTES * sum(chunk.blob.size for chunk in result.chunks) if result.extras else 0
    return result.row_count * row_bytes + sum(chunk.value_count for chunk in result.chunks) * item_bytes + extra_bytes


def stream_parquet(context: TaskContext, result: ResultRows, stream: BinaryIO, summary: Summary) -> None:
    """Write the rows as one Parquet file that has the summary in its footer."""
    # One file has one encoder, so one more thread suffices to build its batches.
    prefetch_count = min(1, context.budget.threads - 1)
    batches = map_ahead(
        functools.partial(columns.build_batch, context, result), iter_chunks(context, result), prefetch_count
    )
    metadata = {SUMMARY_KEY: encode_summary(summary)}
    write_parquet(stream, columns.build_schema(context, result), batches, context.budget.chunk_bytes, metadata)


def stream_text(
    context: TaskContext, result: ResultRows, send: Callable[[memoryview], object], format_name: str
) -> None:
    """Pass the rows to `send` one slice at a time. `format_name` is a text file's suffix, or "pipe"."""
    for data in iter_text_slices(context, result, format_name):
        context.check()
        send(data)
