"""Writes a result as a single file, with the commit protocol of `io.output.commit.file`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from fimjob.errors import FimjobError, InvalidInput, StorageError
from fimjob.io.output.columns import compact_batch, decode_batch, decode_schema, split_batch
from fimjob.io.output.commit import file as single
from fimjob.io.output.formats.syntax import get_file_suffix
from fimjob.io.output.formats.xlsx import load_xlsx_library, require_one_sheet
from fimjob.io.output.stored.opening import FileMetadata, open_result_file, read_file_metadata
from fimjob.io.output.stored.result_data import PinnedFile, ResultData
from fimjob.io.storage import Directory, Entry, LocalDirectory, open_directory
from fimjob.spec.job import Job
from fimjob.spec.summary import Summary
from fimjob.stages.rows.row_sets import ResultRows
from fimjob.stages.task import JobContext, TaskContext
from fimjob.stages.write import columns
from fimjob.stages.write.destination import ReadableDestination, iter_batches, require_writable, run_exclusively
from fimjob.stages.write.inputs import reject_input_overwrite
from fimjob.stages.write.stream import estimate_max_bytes, stream_parquet, stream_text
lazy from fimjob.io.output.formats.any_file import write_file


class _ExistingFile(NamedTuple):
    """The existing file at the output path. `summary` is set if it is a result, and `schema` if it has a sidecar."""

    file: PinnedFile
    version_token: str | None
    summary: Summary | None
    schema: pa.Schema | None = None

    @property
    def version(self) -> tuple[Entry | None, str | None]:
        return self.file.entry, self.version_token


class FileDestination(ReadableDestination):
    """Publishes the file atomically after its last row is written."""

    def __init__(self, job: Job, path: str) -> None:
        self._job = job
        self._path = path
        self._suffix = str(get_file_suffix(path))
        parent, self._name = os.path.split(path)
        self._directory = open_directory(parent or ".")
        self._identity: str | None = None
        self._created_directories: list[Directory] = []
        self._is_checked = False
        self._initial_version: tuple[Entry | None, str | None] | None = None
        self._result: _ExistingFile | None = None

    def check(self, identity: str | None) -> Summary | None:
        if self._suffix == ".txt" and self._job.input.group_by:
            raise InvalidInput("FIMI text cannot store the columns of `group_by`; write a .csv file, or Parquet")
        self._created_directories = self._created_directories or require_writable(self._directory)
        self._reject_special_file()
        if self._suffix == ".xlsx":
            load_xlsx_library()
        existing = self._scan_output()
        if existing:
            reject_input_overwrite(self._job, self._directory, [self._name], is_result=existing.summary is not None)
        if not self._is_checked:
            self._is_checked = True
            self._identity = identity
            self._initial_version = existing.version if existing else None
        if existing and self._is_done(existing):
            return self._accept_existing(existing)
        if existing and not self._job.output.overwrite:
            raise self._create_exists_error()
        return None

    def write(self, run: JobContext, result: ResultRows, summary: Summary) -> None:
        if self._suffix == ".xlsx":
            require_one_sheet(result.row_count)
        summary = replace(summary, identity=self._identity)
        schema = decode_schema(columns.build_schema(run, result))

        def write_and_publish(context: TaskContext) -> None:
            # Encoding leaves at least this much of the tasks' memory free for the buffers of an upload.
            buffer_bytes = context.budget.threads * context.budget.task_bytes // 4
            with self._directory.create_pending_file(
                self._name, size=estimate_max_bytes(context, result), memory=buffer_bytes
            ) as pending_file:
                if self._suffix == ".parquet":
                    stream_parquet(context, result, pending_file.stream, summary)
                elif self._suffix in (".arrow", ".xlsx"):
                    _stream_decoded(context, result, pending_file.stream, self._suffix, summary)
                else:
                    stream_text(context, result, pending_file.stream.write, self._suffix)
                version_token = pending_file.finalize()
                sidecar_metadata = single.create_sidecar(self._name, pending_file, summary, schema)
                overwrite = self._job.output.overwrite
                is_published = single.publish(
                    self._directory, self._name, pending_file, self._identity, sidecar_metadata, replace=overwrite
                )
            existing = self._scan_output()
            if existing and existing.version_token == version_token:
                self._result = existing._replace(summary=summary, schema=schema)
            elif existing and self._is_done(existing):
                self._result = existing
            elif not is_published:
                raise self._create_exists_error()

        run_exclusively(run, write_and_publish)

    def commit(self, summary: Summary) -> Summary:
        return replace(summary, identity=self._identity)

    def open_rows(self, summary: Summary) -> ResultData:
        if self._result is None:
            raise StorageError(f"this result's rows are gone: {self._path} was replaced immediately after the write")
        return open_result_file(self._result.file, FileMetadata(summary, self._result.schema))

    def discard(self) -> None:
        for directory in self._created_directories:
            directory.remove_if_empty()

    def _scan_output(self) -> _ExistingFile | None:
        # Read the entry first. If the file is replaced later, reading fails instead of returning another job's rows.
        if (entry := self._directory.get_entry(self._name)) is None:
            return None
        file = PinnedFile(self._directory, self._name, entry)
        version_token = self._directory.get_version_token(self._name)
        # A file that is to be replaced need not be readable.
        with suppress(FimjobError if self._job.output.overwrite else InvalidInput):
            return _ExistingFile(file, version_token, *read_file_metadata(file))
        return _ExistingFile(file, version_token, None)

    def _is_done(self, existing: _ExistingFile) -> bool:
        """Whether `existing` is this job's result. With `overwrite`, one that predates this run does not count."""
        if existing.summary is None or self._identity is None or existing.summary.identity != self._identity:
            return False
        return not (self._job.output.overwrite and existing.version == self._initial_version)

    def _accept_existing(self, existing: _ExistingFile) -> Summary | None:
        """Use an identical result as this run's, and finish its commit in case its writer crashed."""
        self._result = existing
        if existing.version_token:
            with suppress(StorageError):
                single.finish(self._directory, self._name, existing.version_token)
        return existing.summary

    def _reject_special_file(self) -> None:
        if not isinstance(self._directory, LocalDirectory):
            return
        path = self._directory.path / self._name
        if os.path.isdir(path):
            raise InvalidInput(f"{self._path} is a directory; end `output` with / to write a result directory there")
        if os.path.lexists(path) and not os.path.isfile(path):
            raise InvalidInput(f"{self._path} is a pipe, a device or a broken link; choose another `output`")

    def _create_exists_error(self) -> InvalidInput:
        return InvalidInput(f"{self._path} already exists; set `overwrite` to replace it, or choose another `output`")


def _stream_decoded(context: TaskContext, result: ResultRows, stream: BinaryIO, suffix: str, summary: Summary) -> None:
    """Write a format that needs decoded text, which can be far larger than a chunk."""
    max_bytes = max(1, min(2 << 20, context.budget.task_bytes // 16))

    def iter_slices() -> Iterator[pa.RecordBatch]:
        for batch in iter_batches(context, result):
            for rows in split_batch(compact_batch(batch), max_bytes):
                context.check()
                yield decode_batch(rows)

    write_file(stream, suffix, decode_schema(columns.build_schema(context, result)), iter_slices(), summary)
