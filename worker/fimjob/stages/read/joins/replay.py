"""Stores a Python table that cannot be read twice, such as a stream, for a job that may need several passes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.input.files.lines import Part
from fimjob.io.input.table import ColumnBatch, InputTable
from fimjob.io.scratch import Blob
from fimjob.plan.memory import Budget
from fimjob.stages.read.batches import pack_arrays, unpack_arrays
from fimjob.stages.task import JobContext, Task, TaskContext


class StoredTable(InputTable):
    """The `used_columns` of `table`, in scratch. The caller frees the `blobs`."""

    def __init__(self, run: JobContext, table: InputTable) -> None:
        self._table = table
        self._scratch = run.scratch
        self._indices = list(dict.fromkeys(table.used_columns or [0]))
        self.names = table.names
        self.has_typed_names = table.has_typed_names
        self.lookup_columns = table.lookup_columns
        [self.blobs] = run.map("read", [StoreBatches(table, self._indices)])

    @cached_property
    def sample(self) -> list[list[str]]:
        return self._table.sample

    def list_columns(self) -> list[int]:
        return self._table.list_columns()

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        return max(1, min(slot_count, len(self.blobs)))

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        positions = part.get_range(len(self.blobs))
        for count, position in enumerate(positions):
            stored = dict(zip(self._indices, unpack_arrays(*self._scratch.get(self.blobs[position])), strict=True))
            yield ColumnBatch({index: stored[index] for index in columns}, count / len(positions))


class StoreBatches(Task[list[Blob]], frozen=True):
    local: ClassVar[bool] = True
    table: InputTable
    indices: list[int]

    def run(self, context: TaskContext) -> list[Blob]:
        blobs = []
        try:
            for columns, _ in self.table.iter_batches(self.indices, Part(), context.budget):
                context.check()
                blobs.append(context.scratch.put(pack_arrays(*(columns[index] for index in self.indices))))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise InvalidInput(f"cannot read the data: {error}") from None
        return blobs
