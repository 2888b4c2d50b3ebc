"""Reads text in chunks of complete lines, so that threads can read one file in parallel.

Byte-order marks are removed here, before any format parses the text.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_string_buffers
from fimjob.io.input.files.file import File
from fimjob.io.input.files.streams import open_text
from fimjob.io.scratch import Scratch
from fimjob.kernels.read.text import find_last_line_end, has_regular_quotes

MAX_LINE_BYTES = 8 << 20
_SMALL_FILE_BYTES = 1 << 18
_TAIL_BYTES = 1 << 12


class Part(NamedTuple):
    """Part `part_index` of a table that is split into `part_count` equal parts."""

    part_index: int = 0
    part_count: int = 1

    def get_range(self, size: int) -> range:
        return range(size * self.part_index // self.part_count, size * (self.part_index + 1) // self.part_count)


class TextChunk(NamedTuple):
    """Complete lines of valid UTF-8, their byte offset in the file's text, and the fraction of the part read."""

    text: bytearray
    position: int
    progress: float
    has_irregular_quotes: bool = False  # only computed if `iter_chunks` received a separator


class LineReader(NamedTuple):
    """A text file. `encoding` is None for UTF-8."""

    file: File
    scratch: Scratch
    encoding: str | None

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_text(self.file, self.scratch, self.encoding)

    def count_parts(self, size: int, slot_count: int) -> int:
        """Return the number of tasks that should read the file in chunks of `size` bytes."""
        chunk_count = -(-self.file.size // size)
        with self.open() as stream:
            if stream.seekable():
                return max(1, chunk_count // (32 * slot_count) * slot_count, min(2 * slot_count, chunk_count))
        return min(slot_count, 3) if 4 * self.file.size > size else 1

    def read_head(self, size: int) -> bytes:
        """Return about the first `size` bytes, which need not be text."""
        with self.open() as stream:
            return stream.read(size).removeprefix(BOM_UTF8)

    def read_tail(self) -> str:
        """Return the last complete lines, or "" for a large file that is not seekable."""
        with self.open() as stream:
            start = max(0, self.file.size - _TAIL_BYTES) if stream.seekable() else 0
            if start:
                stream.seek(start)
            text = stream.read(_SMALL_FILE_BYTES)
        lines = text[-_TAIL_BYTES:].splitlines()[bool(start or len(text) > _TAIL_BYTES) :]
        return (
            b"\n".join([*lines, b""]).replace(BOM_UTF8, b"").decode(errors="replace")
            if len(text) < _SMALL_FILE_BYTES
            else ""
        )

    def iter_chunks(self, size: int, start: int, part: Part, separator: str | None = None) -> Iterator[TextChunk]:
        """Yield the lines of `part` from byte `start`. With a `separator`, quoted line breaks do not end a line.

        A seekable file is split by byte range. Otherwise each part reads the entire stream and keeps every n-th chunk,
        because decompression is cheaper than parsing.
        """
        with self.open() as stream:
            if stream.seekable():
                byte_range = part.get_range(self.file.size - start)
                first = self._find_line_start(stream, start + byte_range.start) if byte_range.start else start
                end = self._find_line_start(stream, start + byte_range.stop)
                stream.seek(first)
                for position, text, is_irregular in self._split_chunks(stream, first, end, size, separator):
                    yield self._validate_chunk(text, position, (position - first) / (end - first), is_irregular)
            else:
                for skipped in range(0, start, size):
                    stream.read(min(size, start - skipped))
                for chunk_index, (position, text, is_irregular) in enumerate(
                    self._split_chunks(stream, start, 1 << 62, size, separator)
                ):
                    if chunk_index % part.part_count == part.part_index:
                        yield self._validate_chunk(
                            text, position, position / (position + 2 * self.file.size), is_irregular
                        )

    def build_line_error(self, position: int, message: str) -> InvalidInput:
        """Return an error that gives the line number of byte `position`."""
        lf_count = cr_count = 0
        with self.open() as stream:
            for offset in range(0, position, 1 << 20):
                text = stream.read(min(1 << 20, position - offset))
                lf_count = lf_count + text.count(b"\n")
                cr_count = cr_count + text.count(b"\r")
        return InvalidInput(f"{self.file}, line {(lf_count or cr_count) + 1}: {message}")

    def _find_line_start(self, stream: BinaryIO, position: int) -> int:
        stream.seek(position)
        while text := stream.read(1 << 16):
            if line_end := re.search(rb"[\r\n]", text):
                return position + line_end.end()
            position += len(text)
        return position

    def _split_chunks(
        self, stream: BinaryIO, position: int, end: int, size: int, separator: str | None
    ) -> Iterator[tuple[int, bytearray, bool]]:
        remainder = bytearray()
        while True:
            # Read and truncate in place, because copying a chunk holds the GIL.
            text = bytearray(
                len(remainder) + min(max(size, min(len(remainder), 1 << 20)), end - position - len(remainder))
            )
            text[: len(remainder)] = remainder
            bytes_read = stream.readinto(memoryview(text)[len(remainder) :])  # type: ignore[attr-defined]
            text[len(remainder) + bytes_read :] = b"" if bytes_read else b"\n"
            has_quotes = separator not in (None, " ") and b'"' in text
            is_irregular = bool(separator and has_quotes and contains_irregular_quotes(text, separator))
            if separator and is_irregular:
                split_offset = _find_last_unquoted_line_end(np.frombuffer(text, np.uint8), separator)
            else:
                split_offset = text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1
            if len(text) > MAX_LINE_BYTES and not (split_offset and re.search(rb"[\r\n]", text[: MAX_LINE_BYTES + 1])):
                hint = "is a closing quote missing?" if has_quotes else "is this a text file?"
                raise self.build_line_error(
                    position, f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB; {hint}"
                )
            if not bytes_read and split_offset < len(text):
                raise self.build_line_error(position + split_offset, "a quote is never closed; is the file truncated?")
            if not bytes_read and not remainder:
                return
            remainder = text[split_offset:]
            del text[split_offset:]
            if split_offset:
                yield position, text, is_irregular
            if not bytes_read:
                return
            position += split_offset

    def _validate_chunk(self, text: bytearray, position: int, progress: float, has_irregular_quotes: bool) -> TextChunk:
        if np.frombuffer(text, np.int8).min() > 0:  # ASCII
            return TextChunk(text, position, progress, has_irregular_quotes)
        error_offset = text.find(b"\0")
        try:
            from_string_buffers(np.array([0, len(text)], np.int32), text).validate(full=True)  # it releases the GIL
        except pa.ArrowInvalid:
            # Each invalid byte decodes to one surrogate, which valid UTF-8 cannot hold.
            error_offset = len(
                re.split("[\0\udc80-\udcff]", text.decode(errors="surrogateescape"), maxsplit=1)[0].encode()
            )
        if error_offset >= 0:
            raise self.build_line_error(
                position + error_offset,
                f"byte {text[error_offset]:#04x} is not {self.encoding or 'UTF-8'} text. If this is a text file, set "
                "`encoding` to the one that it was saved in, which depends on its language and source (for example "
                "cp1250, cp1251, cp1252, shift_jis or utf-16)",
            )
        if BOM_UTF8 in text:
            if text.startswith(BOM_UTF8):
                text = text[len(BOM_UTF8) :]
                position = position + len(BOM_UTF8)
            # Concatenated files have further byte-order marks. Padding preserves the offsets of later lines.
            text = bytearray(re.sub(BOM_UTF8 + rb"[^\r\n]*", _remove_byte_order_marks, text))
        return TextChunk(text, position, progress, has_irregular_quotes)


def _remove_byte_order_marks(line: re.Match[bytes]) -> bytes:
    return line[0].replace(BOM_UTF8, b"").ljust(len(line[0]))


def contains_irregular_quotes(text: bytearray, separator: str) -> bool:
    """Return whether a quote occurs inside a cell or after a space, or a quoted value spans lines."""
    return b'"' in text and not has_regular_quotes(np.frombuffer(text, np.uint8), ord(separator))


def _find_last_unquoted_line_end(text: NDArray[np.uint8], separator: str) -> int:
    """Scan in a separate function, so that no NumPy view outlives it and prevents resizing the caller's buffer."""
    return find_last_line_end(text, ord(separator), np.flatnonzero(text == ord('"')))
