"""Converts one JSON array of objects or arrays to JSON Lines, as a stream."""

import codecs
import json
import re
from collections.abc import Buffer, Iterator, Sequence
from typing import BinaryIO

import msgspec

from fimjob.batching import coalesce_batches
from fimjob.errors import InvalidInput
from fimjob.io.input.files.file import File
from fimjob.io.input.files.lines import MAX_LINE_BYTES
from fimjob.plan.memory import MIB, Budget

# A line of JSON Lines that is an array holds items, never objects or arrays.
JSON_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*(?:\{\s*[\"}]|(?P<nested>\[))")

_READ_BYTES = 1 << 18
# The bytes of Python objects for each character of an element.
_DECODED_MEMORY_FACTOR = 32
_WHITESPACE = re.compile(r"[ \t\r\n\ufeff]*")
# An object with its first key, or an array.
_ELEMENT_START = re.compile(r'\{\s*"[^"]*"|\[')
_SPLITTER = msgspec.json.Decoder(list[msgspec.Raw])
_NUL_TO_LINE_FEED = bytes.maketrans(b"\0", b"\n")


def convert_json_array(stream: BinaryIO, file: File, budget: Budget) -> Iterator[bytes]:
    """Yield the UTF-8 text of `stream` in chunks, with element n on line n."""
    return coalesce_batches(map(_join_lines, _ElementReader(stream, file, budget).iter_elements()), MIB, len, b"".join)


def _join_lines(elements: Sequence[Buffer]) -> bytes:
    # Valid JSON has no NUL, and no line break inside a string.
    return b"\0".join([*elements, b""]).translate(_NUL_TO_LINE_FEED, b"\r\n")


class _ElementReader:
    """Splits the array with JSON decoders, over a buffer that is refilled from the stream."""

    def __init__(self, stream: BinaryIO, file: File, budget: Budget) -> None:
        self._stream = stream
        self._file = file
        self._budget = budget
        self._text_decoder = codecs.getincrementaldecoder("utf-8")()
        self._json_decoder = json.JSONDecoder()
        self._text = ""
        self._offset = 0
        self._is_buffer_new = False

    def iter_elements(self) -> Iterator[Sequence[Buffer]]:
        """Yield the elements, several at a time."""
        self._read_character()
        element_number = 0
        while True:
            elements = self._read_buffered_elements() or [self._read_element(element_number + 1).encode()]
            element_number += len(elements)
            yield elements
            if (delimiter := self._read_character()) == "]" and not self._skip_whitespace():
                return
            if delimiter != ",":
                raise self._build_error(element_number, "expected a comma, or ] and the end of the file, after it")

    def _read_buffered_elements(self) -> Sequence[Buffer]:
        """Split most of a new buffer in one call, up to the last text that looks like the start of an element.

        Return no elements if that text is inside one, or an element is invalid. They are then read one at a time.
        """
        self._skip_whitespace()
        if not self._is_buffer_new or not (start := _ELEMENT_START.match(self._text, self._offset)):
            return []
        self._is_buffer_new = False
        text = self._text[self._offset : self._text.rfind(start[0])].rstrip(" \t\r\n")
        if not text.endswith(","):
            return []
        try:
            elements = _SPLITTER.decode(f"[{text[:-1]}]".encode())
        except msgspec.DecodeError, RecursionError:
            return []
        self._offset += len(text) - 1
        return elements

    def _read_element(self, element_number: int) -> str:
        self._skip_whitespace()
        while True:
            try:
                start, self._offset = self._offset, self._json_decoder.raw_decode(self._text, self._offset)[1]
                return self._text[start : self._offset]
            except (ValueError, RecursionError) as error:
                # A truncated element fails at the end of the buffer, or at the start of its last string.
                is_invalid = not isinstance(error, json.JSONDecodeError) or (
                    error.pos < len(self._text) - 16 and not error.msg.startswith("Unterminated")
                )
                if is_invalid or not self._fill_buffer():
                    raise self._build_error(element_number, getattr(error, "msg", str(error))) from None

    def _read_character(self) -> str:
        if not self._skip_whitespace():
            return ""
        self._offset += 1
        return self._text[self._offset - 1]

    def _skip_whitespace(self) -> bool:
        """Advance to the next token, and return whether there is one."""
        while (match := _WHITESPACE.match(self._text, self._offset)) and match.end() == len(self._text):
            self._offset = match.end()
            if not self._fill_buffer():
                return False
        self._offset = match.end() if match else self._offset
        return True

    def _fill_buffer(self) -> bool:
        """Append to the unread text, and return False at the end of the stream."""
        unread_text = self._text[self._offset :]
        if len(unread_text) > MAX_LINE_BYTES:
            raise InvalidInput(f"{self._file} has an element longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        if len(unread_text) > _READ_BYTES:
            purpose = f"an element of over {len(unread_text):,} characters in {self._file}"
            self._budget.require(2 * _DECODED_MEMORY_FACTOR * len(unread_text), purpose)
        data = self._stream.read(max(_READ_BYTES, len(unread_text)))
        self._text = unread_text + self._text_decoder.decode(data, final=not data)
        self._offset = 0
        self._is_buffer_new = True
        return bool(data)

    def _build_error(self, element_number: int, problem: str) -> InvalidInput:
        return InvalidInput(f"{self._file} is truncated or not valid JSON, in element {element_number:,}: {problem}")
