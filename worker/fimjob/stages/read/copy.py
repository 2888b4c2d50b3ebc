"""Copies to scratch what cannot be read in place: pipes, archives, workbooks, JSON arrays and long-window zstd."""

from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np
from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.input.files.file import File
from fimjob.io.input.files.streams import detect_codec, open_bytes, open_text
from fimjob.io.input.files.zstd import DEFAULT_MAX_WINDOW_BYTES, ZstdReader, iter_frames
from fimjob.spec.input import Input
from fimjob.stages.task import JobContext, Task, TaskContext
lazy from fimjob.io.input.files.archive import choose_member, detect_workbook_format, iter_member_chunks, open_archive
lazy from fimjob.io.input.formats.json_array import JSON_ARRAY_START, convert_json_array
lazy from fimjob.io.input.formats.workbook import Sheet, open_workbook
lazy from fimjob.io.input.formats.xlsx import convert_sheet_to_csv

_BLOB_BYTES = 4 << 20
_ARCHIVE_SUFFIXES = (".zip", ".xlsx", ".xlsm", ".xlsb", ".ods")
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_TASKS_PER_SLOT = 8
# Archives may be nested, as with a zipped workbook. The limit stops an archive that contains itself.
_MAX_NESTING_DEPTH = 4


def materialize_files(run: JobContext, files: list[File], options: Input) -> list[File]:
    """Return `files`, each with the job's budget and, if it cannot be read in place, a copy in scratch.

    A workbook gives one file for each selected sheet.
    """
    candidates = [file for file in files if _needs_copy_check(file, options)]
    task_count = min(len(candidates), _TASKS_PER_SLOT * run.slots)
    tasks = [CopyFiles(candidates[first::task_count], options) for first in range(task_count)]
    results = chain.from_iterable(run.map("read", tasks) if tasks else ())
    copies = dict(zip((file for task in tasks for file in task.files), results, strict=True))
    return [replace(copy, budget=run.budget) for file in files for copy in copies.get(file, [file])]


def _needs_copy_check(file: File, options: Input) -> bool:
    is_container = file.path.lower().endswith((".zst", ".zstd", ".xls", *_ARCHIVE_SUFFIXES)) or options.format == "xlsx"
    return is_container or file.version_token is None or options.member is not None or _is_json(file, options)


def _is_json(file: File, options: Input) -> bool:
    return options.format == "jsonl" if options.format else file.suffix == ".json"


class CopyFiles(Task[list[list[File]]], frozen=True):
    """Copy each pipe, which can be read only once, and extract each file until it can be read as a stream."""

    files: list[File]
    options: Input

    def run(self, context: TaskContext) -> list[list[File]]:
        return [self._make_streamable(context, file) for file in self.files]

    def _make_streamable(self, context: TaskContext, file: File) -> list[File]:
        if file.version_token is None:
            with open_bytes(file, context.scratch) as stream:
                file = _store_copy(context, file, iter(lambda: stream.read(_BLOB_BYTES), b""))
        for _ in range(_MAX_NESTING_DEPTH):
            context.check()
            if not (extracted_files := self._extract_files(context, file)):
                return [self._convert_json_array(context, file)]
            if (file := extracted_files[0]).is_sheet:
                return extracted_files
        raise InvalidInput(
            f"{file} exceeds the maximum archive nesting depth of {_MAX_NESTING_DEPTH}; extract it first"
        )

    def _extract_files(self, context: TaskContext, file: File) -> list[File]:
        """Return copies of the sheets of `file`, or of its decompressed content; none if it can be streamed."""
        with open_bytes(file, context.scratch) as stream:
            if detect_codec(stream) == "zstd":
                return _decompress_long_window(context, stream, file)
            signature = stream.read(4)
            if is_zip := signature != _XLS_SIGNATURE:
                if not (
                    signature in _ZIP_SIGNATURES or file.suffix in _ARCHIVE_SUFFIXES or self.options.format == "xlsx"
                ):
                    return []
                with open_archive(stream, file, context.budget) as archive:
                    if not detect_workbook_format(archive):
                        entry = choose_member(archive, file, self.options.member if file.member is None else None)
                        content = iter_member_chunks(archive, entry, file, _BLOB_BYTES)
                        return [replace(_store_copy(context, file, content), member=entry.filename)]
            with open_workbook(stream, file, is_zip, context.budget) as workbook:
                names = workbook.select_sheets(self.options.sheets)
                sheets = [replace(file, is_sheet=True, sheet=name if len(names) > 1 else None) for name in names]
                return [
                    self._store_sheet(context, sheet, workbook.load_sheet(name))
                    for sheet, name in zip(sheets, names, strict=True)
                ]

    def _store_sheet(self, context: TaskContext, file: File, sheet: Sheet) -> File:
        has_ambiguous_text = False

        def record_ambiguous_text() -> None:
            nonlocal has_ambiguous_text
            has_ambiguous_text = True

        file = _store_copy(context, file, convert_sheet_to_csv(sheet, self.options, record_ambiguous_text))
        return replace(file, has_ambiguous_text=has_ambiguous_text)

    def _convert_json_array(self, context: TaskContext, file: File) -> File:
        """Return a copy of `file` as JSON Lines if it is one JSON array, else `file`."""
        is_json = _is_json(file, self.options)
        if not is_json and (self.options.format or file.suffix):
            return file
        encoding = self.options.encoding if is_json and not self.options.is_utf8 else None
        with open_text(file, context.scratch, encoding) as stream:
            start = JSON_ARRAY_START.match(stream.read(1 << 12))
        # Without a name or `format`, nested brackets may also be lists in a line of text.
        if not start or (start["nested"] and not is_json):
            return file
        with open_text(file, context.scratch, encoding) as stream:
            lines = convert_json_array(stream, file, context.budget)
            return _store_copy(context, replace(file, is_json_array=True), lines)


def _decompress_long_window(context: TaskContext, stream: BinaryIO, file: File) -> list[File]:
    """Return a decompressed copy of the zstd `file` if its window is too long for a streaming read."""
    window = used_window = 0
    for frame in iter_frames(stream):
        context.check()
        window = max(window, frame.window_bytes)
        used_window = max(used_window, frame.used_bytes)
    if window <= DEFAULT_MAX_WINDOW_BYTES:
        return []
    if used_window > DEFAULT_MAX_WINDOW_BYTES:
        description = f"the zstd window of {used_window >> 20:,} MiB that {file} was compressed with"
        context.budget.require(used_window + 3 * _BLOB_BYTES, description)
    stream.seek(0)
    with ZstdReader(stream, allow_large_windows=True) as unzipped:
        return [_store_copy(context, file, iter(lambda: unzipped.read(_BLOB_BYTES), b""))]


def _store_copy(context: TaskContext, file: File, content: Iterator[bytes]) -> File:
    blobs = []
    for data in filter(None, content):
        context.check()
        blobs.append(context.scratch.put(np.frombuffer(data, np.uint8)))
    return replace(file, size=sum(blob.size for blob in blobs), copy=tuple(blobs))
