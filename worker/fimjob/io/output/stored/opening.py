"""Reads stored results back, a batch at a time."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
lazy import pyarrow.parquet as pq

from fimjob.errors import InvalidInput
from fimjob.io.output.commit.directory import SUMMARY, read_summary
from fimjob.io.output.commit.file import read_sidecar
from fimjob.io.output.formats.syntax import FOOTER_SUFFIXES, SUMMARY_KEY, get_file_suffix
from fimjob.io.output.stored.arrow import iter_arrow_row_groups, read_arrow_footer
from fimjob.io.output.stored.result_data import PinnedFile, ResultData, RowGroup, RowGroups
from fimjob.io.storage import Directory, LocalDirectory, open_directory
from fimjob.spec.summary import Summary, decode_summary
lazy from fimjob.io.output.stored.text import open_text, open_text_with_schema
lazy from fimjob.io.output.stored.xlsx import open_xlsx


def open_result(path: str) -> ResultData:
    """Open the result in a directory or a file."""
    location = _locate_result(path)
    if isinstance(location, PinnedFile):
        return open_result_file(location, read_file_metadata(location))._replace(path=path)
    return open_result_directory(location, read_summary(location))._replace(path=path)


def read_stored_summary(path: str) -> Summary | None:
    """Read the summary of the result at `path` without reading its rows. None if it has none."""
    location = _locate_result(path)
    return read_file_metadata(location).summary if isinstance(location, PinnedFile) else read_summary(location)


def _locate_result(path: str) -> Directory | PinnedFile:
    directory = open_directory(path)
    if get_file_suffix(path) is None or (isinstance(directory, LocalDirectory) and directory.path.is_dir()):
        return directory
    parent, name = os.path.split(path)
    directory = open_directory(parent or ".")
    if (entry := directory.get_entry(name)) is None:
        raise InvalidInput(f"there is no result at {path}")
    return PinnedFile(directory, name, entry)


class FileMetadata(NamedTuple):
    """A result file's summary, if it has one, and the schema that it was written with, if it has a sidecar."""

    summary: Summary | None = None
    schema: pa.Schema | None = None


def read_file_metadata(file: PinnedFile) -> FileMetadata:
    """Read the metadata from the footer of a Parquet or Arrow file, or from the sidecar of any other."""
    if get_file_suffix(file.name) in FOOTER_SUFFIXES:
        return FileMetadata(_read_footer_summary(file))
    if (version_token := file.directory.get_version_token(file.name)) and (
        sidecar := read_sidecar(file.directory, file.name, version_token)
    ):
        return FileMetadata(sidecar.summary, pa.ipc.read_schema(pa.py_buffer(sidecar.schema)))
    return FileMetadata()


def open_result_file(file: PinnedFile, metadata: FileMetadata) -> ResultData:
    """Open the result in a single file. Whatever `metadata` lacks is inferred from the rows."""
    suffix = get_file_suffix(file.name)
    summary = metadata.summary
    row_count = summary.rows if summary else None
    if suffix == ".parquet":
        with _open_parquet(file) as parquet:
            schema = parquet.schema_arrow.remove_metadata()
            row_count = parquet.metadata.num_rows
        schema = schema if summary else _normalize_schema(schema)
        row_groups: RowGroups = functools.partial(_iter_row_groups, [file], None if summary else schema)
    elif suffix == ".arrow":
        schema = read_arrow_footer(file)[0]
        schema = schema if summary else _normalize_schema(schema)
        row_groups = functools.partial(iter_arrow_row_groups, file, schema)
    elif suffix == ".xlsx":
        schema, row_groups = open_xlsx(file)
    elif summary:
        schema, row_groups = open_text_with_schema(
            file, metadata.schema, has_escaped_formulas=summary.options.escape_formulas
        )
    else:
        schema, row_count, row_groups = open_text(file)
    if summary:
        return ResultData(summary, schema, row_groups)
    if row_count is None:
        row_count = sum(len(read(schema.names[:1])) for read in row_groups())
    return ResultData.from_rows(schema, row_groups, row_count, str(file))


def _read_footer_summary(file: PinnedFile) -> Summary | None:
    """The summary in the footer of a single Parquet or Arrow file."""
    if get_file_suffix(file.name) == ".arrow":
        return read_arrow_footer(file)[1]
    with _open_parquet(file) as parquet:
        data = (parquet.metadata.metadata or {}).get(SUMMARY_KEY.encode())
        row_count = parquet.metadata.num_rows
    summary = None if data is None else decode_summary(data, str(file))
    # A user may have saved only some of the rows with Arrow, which keeps the footer's keys.
    return summary if summary and summary.rows == row_count else None


def open_result_directory(directory: Directory, summary: Summary | None) -> ResultData:
    """Open the result whose parts `summary` lists."""
    if summary is None or not summary.parts:
        raise InvalidInput(f"there is no finished result at {directory.url}: it has no {SUMMARY} that lists parts")
    if missing_parts := set(summary.parts).difference(directory.list_children()):
        raise InvalidInput(f"the result at {directory.url} is incomplete: {min(missing_parts)} is missing")
    files = [PinnedFile(directory, part) for part in summary.parts]
    with _open_parquet(files[0]) as parquet:
        schema = parquet.schema_arrow
    return ResultData(summary, schema, functools.partial(_iter_row_groups, files))


def _normalize_schema(schema: pa.Schema) -> pa.Schema:
    """Undo changes made by other tools: Polars uses large lists and strings, and pandas adds an index column."""

    def normalize_type(column_type: pa.DataType) -> pa.DataType:
        if pa.types.is_list(column_type) or pa.types.is_large_list(column_type):
            return pa.list_(normalize_type(column_type.value_type))
        return pa.string() if column_type in (pa.large_string(), pa.string_view()) else column_type

    return pa.schema(
        (field.name, normalize_type(field.type)) for field in schema if not field.name.startswith("__index_")
    )


def _iter_row_groups(files: list[PinnedFile], cast_to: pa.Schema | None = None) -> Iterator[RowGroup]:
    def read(file: PinnedFile, options: dict[str, Any], index: int, columns: Sequence[str] | None) -> pa.RecordBatch:
        columns = (columns or cast_to.names) if cast_to else columns
        with _open_parquet(file, **options) as parquet:
            [batch] = parquet.read_row_group(index, columns, use_threads=False).combine_chunks().to_batches()
        return batch.cast(pa.schema(map(cast_to.field, batch.schema.names))) if cast_to else batch

    for file in files:
        with _open_parquet(file) as parquet:
            string_columns = [column.path for column in parquet.schema if column.physical_type == "BYTE_ARRAY"]
            options = {"metadata": parquet.metadata, "read_dictionary": string_columns}
            sizes = [parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups)]
        yield from (functools.partial(read, file, options, index) for index, size in enumerate(sizes) if size)


@contextmanager
def _open_parquet(file: PinnedFile, **options: Any) -> Iterator[pq.ParquetFile]:
    with file.open_reader() as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, **options)
        except (pa.ArrowInvalid, OSError) as error:
            raise InvalidInput(f"{file} cannot be read as Parquet: {error}") from error
