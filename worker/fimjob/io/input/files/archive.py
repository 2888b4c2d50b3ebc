"""Zip archives, of which a job reads one member. A workbook is such an archive too."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal

from fimjob.errors import InvalidInput
from fimjob.io.input.files.file import File
from fimjob.io.input.files.file_types import find_non_data_files, is_hidden
from fimjob.plan.memory import MIB, Budget

# `zipfile` loads the entire central directory, as objects of up to this many times its size.
_DIRECTORY_MEMORY_FACTOR = 16
_MAX_LISTED_MEMBERS = 20
_ODS_MEDIA_TYPE = b"application/vnd.oasis.opendocument.spreadsheet"


@contextmanager
def open_archive(stream: BinaryIO, file: File, budget: Budget) -> Iterator[zipfile.ZipFile]:
    """Open the archive. Corruption errors inside the `with` block are raised as `InvalidInput`."""
    try:
        budgeted_stream = _BudgetedStream(stream, file, budget)
        with zipfile.ZipFile(budgeted_stream) as archive:
            budgeted_stream.is_directory_read = True
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{file} is truncated or corrupt, or not a workbook or zip archive: {error}") from None


def detect_workbook_format(archive: zipfile.ZipFile) -> Literal["xlsx", "xlsb", "ods"] | None:
    names = archive.namelist()
    if {"mimetype", "content.xml"}.issubset(names):
        with archive.open("mimetype") as member:
            return "ods" if member.read(len(_ODS_MEDIA_TYPE)) == _ODS_MEDIA_TYPE else None
    return "xlsx" if "xl/workbook.xml" in names else "xlsb" if "xl/workbook.bin" in names else None


def choose_member(archive: zipfile.ZipFile, file: File, name: str | None) -> zipfile.ZipInfo:
    """Return the member called `name` or, if `name` is None, the only data member."""
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    if {"mimetype", "[Content_Types].xml"} & {entry.filename for entry in entries}:
        raise InvalidInput(f"{file} is an office document other than a workbook; save it as xlsx or CSV")

    def read_first_line(member: str) -> str:
        return (
            next(iter_member_chunks(archive, archive.getinfo(member), file, 4096), b"")
            .decode(errors="replace")
            .split("\n")[0]
        )

    visible = [entry for entry in entries if not any(map(is_hidden, entry.filename.split("/")))]
    skipped = find_non_data_files([entry.filename for entry in visible], read_first_line)
    matches = data_entries = [entry for entry in visible if entry.filename not in skipped]
    if name is not None:
        matches = [entry for entry in entries if entry.filename == name]
        matches = matches or [entry for entry in entries if os.path.basename(entry.filename) == name]
    if len(matches) == 1:
        return matches[0]
    if not data_entries:
        raise InvalidInput(f"{file} holds no data file; names that start with _ or . are skipped")
    member_list = ", ".join(repr(entry.filename) for entry in data_entries[:_MAX_LISTED_MEMBERS]) + (
        ", ..." if len(data_entries) > _MAX_LISTED_MEMBERS else ""
    )
    missing = f"has no member {name!r}. It " if not matches else ""
    example = max(data_entries, key=lambda entry: entry.file_size).filename
    raise InvalidInput(f"{file} {missing}holds {member_list}; choose one, as in `member={example}`")


def iter_member_chunks(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, file: File, chunk_bytes: int
) -> Iterator[bytes]:
    """Yield the decompressed content of `entry` in chunks of `chunk_bytes`."""
    if entry.flag_bits & 1:
        raise InvalidInput(f"{entry.filename} in {file} is encrypted; unpack it first")
    # For other compression methods, Python does not limit how much one read expands.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidInput(f"{entry.filename} in {file} uses a compression method other than deflate; extract it first")
    with archive.open(entry) as member:
        yield from iter(lambda: member.read(chunk_bytes), b"")


class _BudgetedStream(io.RawIOBase):
    """Checks the central directory's size against the budget. It is the only large read while `zipfile` opens."""

    is_directory_read = False

    def __init__(self, stream: BinaryIO, file: File, budget: Budget) -> None:
        self._stream = stream
        self._file = file
        self._budget = budget

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if whence == io.SEEK_END and -offset > self._stream.seek(0, whence):
            raise OSError("the file is too short")
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1, /) -> Any:
        if not self.is_directory_read and size > MIB // 4:
            self._budget.require(_DIRECTORY_MEMORY_FACTOR * size, f"the list of the files in {self._file}")
        return self._stream.read(size)
