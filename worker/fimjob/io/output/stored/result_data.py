"""The data of a result, in memory or stored, as row groups that are read on demand."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from fimjob.errors import StorageError
from fimjob.io.output.schema import ResultSchema
from fimjob.io.storage import Directory, Entry
from fimjob.spec.summary import Summary

# A function that reads some columns, or with None all, of one batch of rows. Text may be dictionary-encoded.
RowGroup = Callable[[Sequence[str] | None], pa.RecordBatch]
RowGroups = Callable[[], Iterator[RowGroup]]


class ResultData(NamedTuple):
    """The content of a result. Without `has_summary`, only the `kind` and `rows` of `summary` are known."""

    summary: Summary
    schema: pa.Schema
    row_groups: RowGroups
    has_summary: bool = True
    path: str | None = None  # None for a result that is not stored

    @classmethod
    def from_rows(cls, schema: pa.Schema, row_groups: RowGroups, row_count: int, source: str) -> ResultData:
        """A result whose summary is unavailable. `source` names it in errors."""
        summary = Summary(kind=ResultSchema(schema.names, source).kind, rows=row_count, baskets=0, min_count=1)
        return cls(summary, schema, row_groups, has_summary=False)

    @property
    def columns(self) -> ResultSchema:
        return ResultSchema(self.schema.names)


def _to_row_group(batch: pa.RecordBatch) -> RowGroup:
    return lambda columns: batch if columns is None else batch.select(columns)


def to_row_groups(batches: list[pa.RecordBatch]) -> RowGroups:
    """Wrap in-memory `batches` as picklable row groups."""
    return functools.partial(map, _to_row_group, batches)


class PinnedFile(NamedTuple):
    """One version of a result file. A part in a result directory needs no `entry`, because its name is never reused."""

    directory: Directory
    name: str
    entry: Entry | None = None

    def __str__(self) -> str:
        return f"{self.directory.url}/{self.name}"

    @contextmanager
    def open_reader(self) -> Iterator[BinaryIO]:
        """Open the file. Raise `StorageError` if it was replaced or removed after the result was opened."""
        with ExitStack() as stack:
            try:
                stream = stack.enter_context(self.directory.open_reader(self.name, self.entry))
            except StorageError:
                current_entry = self.directory.get_entry(self.name)
                if current_entry and self.entry in (current_entry, None):
                    raise
                raise StorageError(
                    f"this result's rows are gone: {self} has been {'replaced' if current_entry else 'removed'} since"
                    " the result was made or opened"
                ) from None
            yield stream
