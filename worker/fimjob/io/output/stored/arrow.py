"""Reads an Arrow IPC result back, a batch at a time."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.output.formats.syntax import SUMMARY_KEY
from fimjob.io.output.stored.result_data import PinnedFile, RowGroup
from fimjob.spec.summary import Summary, decode_summary


def read_arrow_footer(file: PinnedFile) -> tuple[pa.Schema, Summary | None]:
    """The file's columns, and its summary unless another tool saved it."""
    with _open_reader(file) as reader:
        data = (reader.metadata or {}).get(SUMMARY_KEY.encode())
        return reader.schema.remove_metadata(), None if data is None else decode_summary(data, str(file))


def iter_arrow_row_groups(file: PinnedFile, schema: pa.Schema) -> Iterator[RowGroup]:
    """The file's batches, with the types of `schema`."""

    def read(index: int, columns: Sequence[str] | None) -> pa.RecordBatch:
        names = schema.names if columns is None else columns
        with _open_reader(file) as reader:
            batch = reader.get_batch(index).select(names)
            # The format has no checksums, and a damaged offset would lead outside the buffers.
            batch.validate(full=True)
            return batch.cast(pa.schema(map(schema.field, names)))

    with _open_reader(file) as reader:
        batch_count = reader.num_record_batches
    return (functools.partial(read, index) for index in range(batch_count))


@contextmanager
def _open_reader(file: PinnedFile) -> Iterator[pa.ipc.RecordBatchFileReader]:
    with file.open_reader() as stream:
        try:
            yield pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        except (pa.ArrowInvalid, OSError) as error:
            raise InvalidInput(f"{file} cannot be read as Arrow: {error}") from error
