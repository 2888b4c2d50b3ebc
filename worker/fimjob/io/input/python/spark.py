"""A Spark DataFrame, fetched in small chunks and only in the columns that the job reads.

Spark's own conversions collect every row, or batches of 10,000 rows regardless of size. Here the executors split their
batches by bytes and send each chunk as one cell. The driver holds one partition at a time, and Python one chunk.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from fimjob.io.input.files.lines import Part
from fimjob.io.input.table import ColumnBatch, InputTable, compute_sample_size, format_sample
from fimjob.plan.memory import MIB, Budget

_CHUNK_BYTES = MIB


class SparkFrame(InputTable):
    """`make_table` wraps one chunk as an `InputTable`."""

    def __init__(self, frame: Any, make_table: Callable[[pa.RecordBatch], InputTable]) -> None:
        self.names = frame.columns
        self._make_table = make_table
        # Spark would parse a name that holds a dot, and could not tell two equal names apart.
        self._frame = frame.toDF(*(f"c{index}" for index in range(len(self.names))))

    @cached_property
    def sample(self) -> list[list[str]]:
        head = self._frame.limit(compute_sample_size(len(self.names)))
        return [row for chunk in _fetch(_serialize_batches(head)) for row in format_sample(chunk.columns)]

    def list_columns(self) -> list[int]:
        return [index for index, field in enumerate(self._frame.schema) if field.dataType.typeName() == "array"]

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        selected = self._frame.select(*(f"c{index}" for index in columns))
        for chunk in _fetch(_split_partitions(_serialize_batches(selected))):
            for batch in self._make_table(chunk).iter_batches(range(len(columns)), part, budget):
                yield ColumnBatch({columns[position]: column for position, column in batch.columns.items()}, 0.0)


def _serialize_batches(frame: Any) -> Any:
    """Return a frame with one compressed chunk per row. A chunk has at most `_CHUNK_BYTES`, or one row."""

    # Spark sends an inner function as code, so the executors need pyarrow but not fimjob.
    def pack(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        for batch in batches:
            if batch.nbytes > _CHUNK_BYTES and len(batch) > 1:
                yield from pack(iter([batch[: len(batch) // 2], batch[len(batch) // 2 :]]))
            elif len(batch):
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema, options=options) as writer:
                    writer.write_batch(batch)
                yield pa.RecordBatch.from_pydict({"chunk": [sink.getvalue().to_pybytes()]})

    return frame.mapInArrow(pack, "chunk binary")


def _split_partitions(chunks: Any) -> Any:
    """Repartition `chunks` in order, because one of the frame's own partitions could exhaust the driver's memory.

    The shuffle also makes the executors compute the frame in parallel, instead of one fetched partition at a time.
    """
    numbered = chunks.selectExpr("chunk", "monotonically_increasing_id() as position")
    return numbered.repartitionByRange("position").sortWithinPartitions("position")


def _fetch(chunks: Any) -> Iterator[pa.RecordBatch]:
    for row in chunks.toLocalIterator():
        yield from pa.ipc.open_stream(row.chunk)
