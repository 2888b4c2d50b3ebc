"""Weka's ARFF files: a header that declares each attribute, then a row on each line, dense or sparse.

Text is cut into tokens as Weka does it: commas and white space separate them, and each brace is a token. A token
keeps its quotes, so that a quoted ? or brace is an ordinary value.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_string_buffers, from_texts, take, to_numpy
from fimjob.io.input.files.lines import LineReader, Part, TextChunk
from fimjob.io.input.number_parser import parse_floats
from fimjob.io.input.table import ColumnBatch, InputTable, compute_batch_size, compute_sample_size, format_sample
from fimjob.plan.memory import MIB, Budget

_ATTRIBUTE_TYPES = {"numeric": "numeric", "real": "numeric", "integer": "numeric", "string": "string", "date": "date"}
_HEADER_CHUNK_BYTES = 1 << 16
# Bytes of memory per byte of text: during tokenization, and for the parsed attribute declarations.
_TOKEN_MEMORY_FACTOR = 48
_HEADER_MEMORY_FACTOR = 16
_OPEN, _CLOSE = b"{}"
_QUOTE_OR_COMMENT = re.compile(rb"""('(?:[^'\\\r\n]++|\\[^\r\n])*+'|"(?:[^"\\\r\n]++|\\[^\r\n])*+"|%[^\r\n]*+)""")
_ESCAPE = re.compile(r"\\([0-3][0-7]{0,2}|[4-7][0-7]?|u001E|.)", re.DOTALL)
_ESCAPED = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "u001E": "\x1e"}


class Attribute(NamedTuple):
    """`values` are those that a nominal attribute declares."""

    name: str
    kind: str
    values: pa.Array | None = None


class _Tokens(NamedTuple):
    """`starts` has each token's byte offset in the chunk.

    Non-empty line i has the tokens from `offsets[i]` to `offsets[i + 1]`.
    """

    texts: pa.Array
    starts: NDArray[np.intp]
    first_bytes: NDArray[np.uint8]
    offsets: NDArray[np.intp]


class ArffTable(InputTable):
    """Numeric attributes are floats, as in Weka, and all others are text."""

    layout = "attributes"

    def __init__(self, lines: LineReader) -> None:
        self.lines = lines
        self.source = str(lines.file)
        self.constants = lines.file.partition
        self._attributes: list[Attribute] = []
        self._start = self._read_header()
        self.names = [attribute.name for attribute in self._attributes]
        self.nominal = frozenset(
            index for index, attribute in enumerate(self._attributes) if attribute.kind != "numeric"
        )

    def _read_header(self) -> int:
        """Parse the attribute declarations, and return the byte offset of the data section."""
        for chunk in self.lines.iter_chunks(_HEADER_CHUNK_BYTES, 0, Part()):
            required_bytes = _TOKEN_MEMORY_FACTOR * len(chunk.text) + _HEADER_MEMORY_FACTOR * chunk.position
            if (budget := self.lines.file.budget) and required_bytes > max(budget.task_bytes, 16 * MIB):
                # The header's total size is unknown until its end, so require headroom.
                budget.require(4 * required_bytes, f"the header of {self.source}")
            tokens = _tokenize(self.lines, chunk)
            for first, end in pairwise(tokens.offsets.tolist()):
                line_tokens = tokens.texts[first:end].to_pylist()
                position = chunk.position + int(tokens.starts[first])
                keyword = line_tokens[0].lower()
                if keyword == "@data" and len(line_tokens) == 1 and self._attributes:
                    return position + len(keyword)
                if keyword == "@attribute" and len(line_tokens) > 2:
                    self._attributes.append(
                        self._parse_attribute(_decode_token(line_tokens[1]), line_tokens[2:], position)
                    )
                elif keyword != "@relation":
                    raise self.lines.build_line_error(
                        position, "expected @relation, @attribute with a name and a type, or @data"
                    )
        raise InvalidInput(f"{self.source} has no line @data; is it a complete ARFF file?")

    def _parse_attribute(self, name: str, line_tokens: list[str], position: int) -> Attribute:
        if line_tokens[0] == "{" and line_tokens[-1] == "}":
            return Attribute(name, "nominal", from_texts(list(dict.fromkeys(map(_decode_token, line_tokens[1:-1])))))
        if line_tokens[0].lower() not in _ATTRIBUTE_TYPES:
            raise self.lines.build_line_error(
                position,
                f"the attribute {name!r} has the type {' '.join(line_tokens)[:40]!r}; fimjob reads numeric, "
                "string and date attributes, and nominal ones with their values in braces on the same line",
            )
        return Attribute(name, _ATTRIBUTE_TYPES[line_tokens[0].lower()])

    @cached_property
    def sample(self) -> list[list[str]]:
        all_columns = range(len(self.names))
        for chunk in self.lines.iter_chunks(_HEADER_CHUNK_BYTES, self._start, Part()):
            if (rows := _ChunkRows(self.lines, chunk, self._attributes)).row_count:
                columns = rows.read_columns(all_columns, 0, min(rows.row_count, compute_sample_size(len(all_columns))))
                return format_sample(list(columns.values()))
        return []

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        return self.lines.count_parts(budget.segment_size, slot_count)

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        size = max(256, budget.segment_size)
        # Sparse rows have a cell in every column, however short their text is.
        batch_rows = max(1, compute_batch_size(len(columns), budget) // len(columns))
        for chunk in self.lines.iter_chunks(size, self._start, part):
            if len(chunk.text) > max(2 * size, MIB // 2):
                budget.require_line(len(chunk.text), _TOKEN_MEMORY_FACTOR, self.source)
            rows = _ChunkRows(self.lines, chunk, self._attributes)
            for start in range(0, rows.row_count, batch_rows):
                yield ColumnBatch(
                    rows.read_columns(columns, start, min(start + batch_rows, rows.row_count)), chunk.progress
                )


class _ChunkRows:
    """The validated rows of one chunk. A dense row is treated as a sparse row with no omitted values."""

    def __init__(self, lines: LineReader, chunk: TextChunk, attributes: list[Attribute]) -> None:
        self._lines = lines
        self._position = chunk.position
        self._attributes = attributes
        self._tokens = tokens = _tokenize(lines, chunk)
        self.row_count = len(tokens.offsets) - 1
        coded = tokens.texts.dictionary_encode()
        self._codes = to_numpy(coded.indices)
        self._values = _decode_tokens(coded.dictionary)
        self._row_starts = tokens.offsets[:-1]
        self._is_sparse = tokens.first_bytes[self._row_starts] == _OPEN
        ends = self._find_value_ends(tokens)
        lengths = ends - self._row_starts
        width = len(attributes)
        braces = np.append(0, np.isin(tokens.first_bytes, (_OPEN, _CLOSE)).cumsum(dtype=np.int32))
        is_closed = (tokens.first_bytes[ends - 1] == _CLOSE) & (lengths % 2 == 0)
        is_well_formed = np.where(self._is_sparse, is_closed, lengths == width)
        is_well_formed &= braces[ends] - braces[self._row_starts] == 2 * self._is_sparse
        self._require(
            is_well_formed, self._row_starts, f"expected {width} values, or pairs of an index and a value in braces"
        )
        self._pair_counts = np.where(self._is_sparse, lengths // 2 - 1, 0)

    def _find_value_ends(self, tokens: _Tokens) -> NDArray[np.intp]:
        ends = tokens.offsets[1:]
        has_weight = (ends - 3 > self._row_starts) & (tokens.first_bytes[ends - 1] == _CLOSE)
        has_weight &= tokens.first_bytes[np.maximum(ends - 3, 0)] == _OPEN
        if len(weights := ends[has_weight] - 2):
            message = "the row has a weight other than 1, but each basket counts once; remove the weights"
            self._require(self._numbers[self._codes[weights]] == 1, weights, message)
        return np.where(has_weight, ends - 3, ends)

    @cached_property
    def _is_number(self) -> NDArray[np.bool_]:
        return np.where(np.isnan(self._numbers), to_numpy(pc.is_in(self._values, from_texts(["NaN"]))), True)

    @cached_property
    def _numbers(self) -> NDArray[np.float64]:
        """Each distinct token as a number, or NaN."""
        return parse_floats(pc.replace_substring(self._values, "Infinity", "inf"))

    def read_columns(self, indices: Sequence[int], start: int, end: int) -> dict[int, pa.Array]:
        """Return the columns `indices` of the rows from `start` to `end`."""
        row_starts = self._row_starts[start:end]
        pair_counts = self._pair_counts[start:end]
        token_indices = np.where(self._is_sparse[start:end], -1, np.array(indices)[:, None] + row_starts)
        if pair_counts.any():
            rows = np.arange(len(pair_counts)).repeat(pair_counts)
            index_tokens = 2 * np.arange(len(rows)) + (row_starts + 1 - 2 * (pair_counts.cumsum() - pair_counts))[rows]
            numbers = self._numbers[self._codes[index_tokens]]
            width = len(self._attributes)
            is_index = (numbers >= 0) & (numbers < width) & (numbers == np.floor(numbers))
            is_index[1:] &= (numbers[1:] > numbers[:-1]) | (rows[1:] != rows[:-1])
            self._require(
                is_index, index_tokens, f"the indices of a sparse row must ascend, from 0 to at most {width - 1}"
            )
            output_index = np.full(width, -1)
            output_index[list(indices)] = np.arange(len(indices))
            columns = output_index[numbers.astype(np.intp)]
            token_indices[columns[columns >= 0], rows[columns >= 0]] = index_tokens[columns >= 0] + 1
        column_tokens = zip(indices, token_indices, strict=True)
        return {
            index: self._build_column(self._attributes[index], tokens, row_starts) for index, tokens in column_tokens
        }

    def _build_column(self, attribute: Attribute, tokens: NDArray[np.intp], row_starts: NDArray[np.intp]) -> pa.Array:
        """Build a column from each row's token index. -1 is an omitted value: 0, or the first declared value."""
        name, attribute_type, declared = attribute
        is_present = tokens >= 0
        present_tokens = tokens[is_present]
        codes = self._codes[present_tokens]
        is_non_null = np.ones(len(tokens), bool)
        is_non_null[is_present] = has_value = self._has_value[codes]
        if attribute_type == "numeric":
            self._require(self._is_number[codes] | ~has_value, present_tokens, f"the value of {name!r} is not a number")
            numbers = np.zeros(len(tokens))
            numbers[is_present] = self._numbers[codes]
            if (is_large := np.abs(numbers[is_present]) >= 2.0**53).any():
                is_exact = ~to_numpy(pc.utf8_is_digit(pc.utf8_ltrim(take(self._values, codes[is_large]), "+-")))
                self._require(
                    is_exact, present_tokens[is_large], f"{name!r} has too many digits for a number; make it a string"
                )
            return from_numpy(numbers, is_non_null)
        texts = take(self._values, codes)
        if declared is None or not len(declared):
            self._require(
                is_present,
                row_starts,
                f"a sparse row must give the value of the {attribute_type} attribute {name!r}, or ?",
            )
        if declared is None:
            return texts
        dictionary_indices = np.zeros(len(tokens), np.int32)
        dictionary_indices[is_present] = value_indices = to_numpy(pc.index_in(texts, declared), null=-1)
        self._require(
            (value_indices >= 0) | ~has_value, present_tokens, f"the header does not declare this value of {name!r}"
        )
        return pa.DictionaryArray.from_arrays(from_numpy(dictionary_indices, is_non_null), declared, safe=False)

    @cached_property
    def _has_value(self) -> NDArray[np.bool_]:
        return to_numpy(self._values.is_valid())

    def _require(self, is_valid: NDArray[Any], tokens: NDArray[np.intp], message: str) -> None:
        if not is_valid.all():
            raise self._lines.build_line_error(
                self._position + int(self._tokens.starts[tokens[is_valid.argmin()]]), message
            )


def _tokenize(lines: LineReader, chunk: TextChunk) -> _Tokens:
    """Split `chunk`, which must end with a line break, into tokens."""
    text = np.frombuffer(chunk.text, np.uint8)
    is_token_byte = (text > ord(" ")) & (text != ord(","))
    is_boundary = np.zeros(len(text) + 1, bool)  # where a token may start with no separator before it
    is_unquoted = is_token_byte.copy()
    if any(char in chunk.text for char in b"'\"%"):
        lengths = np.fromiter(map(len, _QUOTE_OR_COMMENT.split(chunk.text)), np.intp)
        ends = lengths.cumsum()
        is_boundary[ends] = True
        opening_bytes = np.zeros(len(lengths), np.uint8)
        opening_bytes[1::2] = text[ends[:-1:2]]
        opened_by = opening_bytes.repeat(lengths)
        is_unquoted &= opened_by == 0
        is_token_byte = is_unquoted | ((opened_by != 0) & (opened_by != ord("%")))
        if len(unclosed := np.flatnonzero(is_unquoted & ((text == ord("'")) | (text == ord('"'))))):
            raise lines.build_line_error(chunk.position + int(unclosed[0]), "a quote is never closed")
    braces = np.flatnonzero(is_unquoted & ((text == ord("{")) | (text == ord("}"))))
    is_boundary[braces] = is_boundary[braces + 1] = is_boundary[0] = True
    is_boundary[1:] |= ~is_token_byte
    is_start = is_token_byte & is_boundary[:-1]
    starts = np.flatnonzero(is_start)
    token_bytes = text[is_token_byte]
    texts = from_string_buffers(
        np.append(np.flatnonzero(is_start[is_token_byte]), len(token_bytes)).astype(np.int32), token_bytes
    )
    line_ends = np.searchsorted(starts, np.flatnonzero((text == ord("\n")) | (text == ord("\r"))))
    return _Tokens(texts, starts, text[starts], np.append(0, line_ends[np.diff(line_ends, prepend=0) > 0]))


def _decode_token(token: str) -> str:
    return _ESCAPE.sub(_decode_escape, token[1:-1]) if token[0] in "'\"" else token


def _decode_tokens(tokens: pa.Array) -> pa.Array:
    """Return the value of each token: its text without quotes and escapes, or null for an unquoted ?."""
    is_quoted = pc.or_(pc.starts_with(tokens, "'"), pc.starts_with(tokens, '"'))
    values = pc.if_else(is_quoted, pc.utf8_slice_codeunits(tokens, 1, -1), tokens)
    if to_numpy(is_escaped := pc.and_(is_quoted, pc.match_substring(tokens, "\\"))).any():
        unescaped = from_texts([_decode_token(token) for token in tokens.filter(is_escaped).to_pylist()])
        values = pc.replace_with_mask(values, is_escaped, unescaped)
    return values.take(from_numpy(np.arange(len(tokens)), ~to_numpy(pc.equal(tokens, from_texts(["?"])[0]))))


def _decode_escape(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 8)) if escape[1][0] in "01234567" else _ESCAPED.get(escape[1], escape[1])
