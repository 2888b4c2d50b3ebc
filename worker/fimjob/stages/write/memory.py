"""Destinations that return the rows to the caller: all of them, or only the top ones."""

import functools
import itertools
from collections.abc import Callable

import pyarrow as pa

from fimjob.io.output.stored.result_data import ResultData, to_row_groups
from fimjob.io.read_ahead import map_ahead
from fimjob.spec.summary import Summary
from fimjob.stages.blob_scope import free_blobs
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.rows.extras import get_extra_fields
from fimjob.stages.rows.row_sets import MaterializedColumns, ResultRows
from fimjob.stages.task import JobContext, TaskContext
from fimjob.stages.write import columns
from fimjob.stages.write.destination import Destination, ReadableDestination, iter_batches, iter_chunks, run_exclusively
from fimjob.stages.write.directory import DirectoryDestination
lazy from fimjob.io.output.top import select_top_rows, take_first_rows

# Rows with fewer items than this are built before a thread could start.
_PARALLEL_THRESHOLD = 1 << 19


class MemoryDestination(ReadableDestination):
    """Keeps the batches if they fit the budget, and otherwise writes a result directory at `make_path()`."""

    def __init__(self, make_path: Callable[[], str]) -> None:
        self._schema = pa.schema([])
        self._batches: list[pa.RecordBatch] = []
        self._make_path = make_path
        self._on_disk: DirectoryDestination | None = None

    def write(self, run: JobContext, result: ResultRows, summary: Summary) -> None:
        self._schema = columns.build_schema(run, result)
        # Mining is over, and building a batch takes less than half of a task's memory.
        if (
            estimate_result_bytes(self._schema, result)
            > run.scratch.free_bytes + run.budget.threads * run.budget.task_bytes // 2
        ):
            self._on_disk = DirectoryDestination(run.job, self._make_path())
            self._on_disk.check(None)
            self._on_disk.write(run, result, summary)
            return

        def build_and_free(context: TaskContext, chunk: Chunk) -> pa.RecordBatch:
            batch = columns.build_batch(context, result, chunk)
            free_blobs(context, chunk)
            return batch

        def collect_rows(context: TaskContext) -> None:
            prefetch_count = (
                run.budget.threads if sum(chunk.value_count for chunk in result.chunks) > _PARALLEL_THRESHOLD else 0
            )
            self._batches = list(
                map_ahead(functools.partial(build_and_free, context), iter_chunks(context, result), prefetch_count)
            )

        run_exclusively(run, collect_rows)

    def commit(self, summary: Summary) -> Summary:
        return self._on_disk.commit(summary) if self._on_disk else summary

    def open_rows(self, summary: Summary) -> ResultData:
        if self._on_disk:
            return self._on_disk.open_rows(summary)
        return ResultData(summary, self._schema, to_row_groups(self._batches))

    def discard(self) -> None:
        if self._on_disk:
            self._on_disk.discard()


class TopRowsDestination(Destination):
    """Keeps `size` rows in `table`: the first ones of an ordered result, and otherwise the top ones by column `by`.

    Recommendations have no ranking, so `by` is None and the first ones are kept.
    """

    def __init__(self, size: int) -> None:
        self.table: pa.Table = None
        self.by: str | None = None
        self._size = size

    def write(self, run: JobContext, result: ResultRows, summary: Summary) -> None:
        schema = columns.build_schema(run, result)
        by = result.ranking if result.ranking and (result.is_ordered or result.ranking in schema.names) else "count"
        self.by = result.ranking and by

        def select_chunk_top(context: TaskContext, chunk: Chunk) -> list[pa.RecordBatch]:
            return list(
                select_top_rows([columns.build_batch(context, result, chunk)], schema, by, self._size).to_batches()
            )

        def collect_rows(context: TaskContext) -> None:
            if result.is_ordered or not result.ranking:
                self.table = take_first_rows(iter_batches(context, result), schema, self._size)
            else:
                top_batches = map_ahead(
                    functools.partial(select_chunk_top, context), iter_chunks(context, result), run.budget.threads
                )
                self.table = select_top_rows(itertools.chain.from_iterable(top_batches), schema, by, self._size)

        run_exclusively(run, collect_rows)


def estimate_result_bytes(schema: pa.Schema, result: ResultRows) -> int:
    """Estimate the bytes of all batches. Their dictionaries are the item table, which is already in memory."""
    if isinstance(result.columns, MaterializedColumns):
        return sum(
            chunk.blob.size + (8 * chunk.value_count if chunk.layout is ChunkLayout.RECOMMENDATIONS else 0)
            for chunk in result.chunks
        )

    extra_bytes = sum(chunk.blob.size for chunk in result.chunks) if result.extras else 0
    schema = pa.schema(list(schema)[: len(schema) - len(get_extra_fields(result))])

    def get_byte_width(data_type: pa.DataType) -> int:
        return int((data_type.index_type if pa.types.is_dictionary(data_type) else data_type).bit_width + 7) // 8

    element_types = [field.type.value_type for field in schema if pa.types.is_list(field.type)]
    per_row = sum(4 if pa.types.is_list(field.type) else get_byte_width(field.type) for field in schema)
    # A rule's items are spread over two lists, and so are their labels.
    per_item = sum(map(get_byte_width, element_types)) // (2 if "antecedent" in schema.names else 1)
    return result.row_count * per_row + sum(chunk.value_count for chunk in result.chunks) * per_item + extra_bytes
