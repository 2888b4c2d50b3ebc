"""Formats record batches as lines of text, with one `ColumnStyle` per column.

Values repeat often, so each distinct value is formatted once, as a token, and a kernel concatenates the tokens.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.arrow import from_texts, to_numpy, to_string_buffers
from fimjob.io.output.columns import flatten_column, to_string_scalar
from fimjob.kernels.common.id_lists import sum_lengths
from fimjob.kernels.compiler.jit import Bytes, Int32s
from fimjob.kernels.write.lines import (
    MAX_DIGITS,
    TEXT_PADDING,
    ExpansionWorkspace,
    LineField,
    join_expanded_lines,
    join_lines,
)

# Up to this token length, allocating the maximum for every cell is cheaper than summing the lengths.
_SHORT_TOKEN_BYTES = 16
_EMPTY = np.zeros(0, np.int32)


class ColumnStyle(NamedTuple):
    """The text format of a column. `format_values` converts values to strings, and `item_separator` joins list
    elements.
    """

    name: str
    format_values: Callable[[pa.Array], pa.Array]
    before: str = ""
    after: str = ""
    item_separator: str = ","
    null: str = "null"


class RowExpansion(NamedTuple):
    """Expands each row into all sublists of at least `min_length` values that omit only `optional` values.

    The expanded batch has `row_count` rows and `value_count` list values in total.
    """

    optional: Bytes
    min_length: int
    row_count: int
    value_count: int


class _Tokens(NamedTuple):
    """Token i is `text[starts[i]:starts[i + 1]]`. The last two tokens are the null text and the field terminator."""

    text: Bytes
    starts: Int32s
    max_length: int

    @classmethod
    def from_strings(cls, texts: pa.Array, null: str, ending: str) -> _Tokens:
        starts, text = to_string_buffers(texts)
        size = int(starts[-1])
        null_size = len(null.encode())
        trailer = f"{null}{ending}".encode()
        starts = np.append(starts, np.array([size + null_size, size + len(trailer)], np.int32))
        padded = np.frombuffer(b"".join([text[:size].data, trailer, bytes(TEXT_PADDING)]), np.uint8)
        return cls(padded, starts, int((starts[1:-1] - starts[:-2]).max()))

    @property
    def terminator_length(self) -> int:
        return int(self.starts[-1] - self.starts[-2])


class _Column(NamedTuple):
    """The arrays of a kernel's `Field`."""

    tokens: _Tokens
    cells: Int32s = _EMPTY
    offsets: Int32s = _EMPTY
    separator_length: int = 0
    is_integer: bool = False

    def to_field(self) -> tuple[int, ...]:
        parts: list[NDArray[Any]] = [self.tokens.text, self.tokens.starts, self.cells, self.offsets]
        return (
            *(number for part in parts for number in (part.ctypes.data, len(part))),
            self.separator_length,
            self.is_integer,
        )


class UnjoinedLines:
    """The lines of some rows, before they are joined. They will take `size` bytes at most."""

    def __init__(self, columns: list[_Column], row_count: int, expansion: RowExpansion | None) -> None:
        self._columns = columns
        self._row_count = row_count
        self._expansion = expansion
        self.size = sum(map(self._estimate_column_bytes, columns))

    def join(self) -> memoryview:
        """Concatenate the tokens into the output text."""
        fields = np.array([column.to_field() for column in self._columns], LineField.dtype)
        out = arrays.empty(self.size + TEXT_PADDING, np.uint8)
        if (expansion := self._expansion) is None:
            return out[: join_lines(fields, self._row_count, out)].data
        cuts = arrays.empty(2 * len(expansion.optional) + 2, np.int64)
        slot_count = expansion.row_count + 1
        workspace = ExpansionWorkspace(cuts, arrays.empty(slot_count, np.int64), arrays.empty(slot_count, np.int32))
        return out[
            : join_expanded_lines(fields, self._row_count, expansion.optional, expansion.min_length, workspace, out)
        ].data

    def _estimate_column_bytes(self, column: _Column) -> int:
        tokens = column.tokens
        max_length = MAX_DIGITS if column.is_integer else tokens.max_length
        expansion = self._expansion
        if expansion is None:
            cells = column.cells
            is_short = max_length <= _SHORT_TOKEN_BYTES
            size = len(cells) * max_length if is_short else sum_lengths(tokens.starts, cells)
            return size + self._row_count * tokens.terminator_length
        values = expansion.value_count if len(column.offsets) else expansion.row_count
        return values * max_length + expansion.row_count * tokens.terminator_length


class LineFormat:
    """A line is `opening`, the styled columns with `separator` between them, and `closing`. Threads may share it."""

    def __init__(
        self, styles: Sequence[ColumnStyle], opening: str, separator: str, closing: str, header: str = ""
    ) -> None:
        self.header = header.encode()
        self.names = [style.name for style in styles]
        self._styles = styles
        start = opening + styles[0].before
        self._opening = [_Column(_Tokens.from_strings(from_texts([]), "", start))] if start else []
        following = [*(separator + style.before for style in styles[1:]), closing]
        self._endings = {style.name: style.after + text for style, text in zip(styles, following, strict=True)}
        # The most recent dictionary of each column, with its tokens. All batches of a result usually share one.
        self._dictionary_cache: dict[str, tuple[pa.Array, _Tokens]] = {}
        self._terminators = {
            name: _Tokens.from_strings(from_texts([]), "", text) for name, text in self._endings.items()
        }

    def format_batch(self, batch: pa.RecordBatch) -> memoryview:
        """Format one line per row of `batch`."""
        return self.prepare_lines(batch).join()

    def prepare_lines(self, batch: pa.RecordBatch, expansion: RowExpansion | None = None) -> UnjoinedLines:
        """Tokenize `batch`. An `expansion` requires a format with exactly one list column."""
        columns = [self._prepare_column(style, batch[style.name]) for style in self._styles]
        return UnjoinedLines([*self._opening, *columns], len(batch), expansion)

    def _prepare_column(self, style: ColumnStyle, column: pa.Array) -> _Column:
        if _has_small_integers(column):
            return _Column(self._terminators[style.name], arrays.copy(to_numpy(column), np.int32), is_integer=True)
        is_list = pa.types.is_list(column.type)
        values = flatten_column(column)
        item_separator = style.item_separator if is_list else ""
        tokens, cells = self._tokenize(style, values, item_separator)
        if not is_list:
            return _Column(tokens, cells)
        offsets = to_numpy(column.offsets)
        return _Column(tokens, cells, offsets - offsets[0] if offsets[0] else offsets, len(item_separator))

    def _tokenize(self, style: ColumnStyle, values: pa.Array, item_separator: str) -> tuple[_Tokens, Int32s]:
        """Return the tokens and the token index of each value."""
        if pa.types.is_dictionary(values.type):
            tokens = self._get_dictionary_tokens(style, values.dictionary, item_separator)
        else:
            values = values.dictionary_encode()
            tokens = self._format_tokens(style, values.dictionary, item_separator)
        indices = values.indices if values.type.index_type == pa.int32() else values.indices.cast(pa.int32())
        return tokens, to_numpy(indices, null=len(values.dictionary))

    def _get_dictionary_tokens(self, style: ColumnStyle, dictionary: pa.Array, item_separator: str) -> _Tokens:
        cached_dictionary, tokens = self._dictionary_cache.get(style.name, (None, None))
        if tokens is None or _get_buffer_identity(cached_dictionary) != _get_buffer_identity(dictionary):
            tokens = self._format_tokens(style, dictionary, item_separator)
            self._dictionary_cache[style.name] = dictionary, tokens
        return tokens

    def _format_tokens(self, style: ColumnStyle, values: pa.Array, item_separator: str) -> _Tokens:
        texts = style.format_values(values)
        if texts.null_count:
            texts = pc.coalesce(texts, to_string_scalar(style.null))
        texts = concat_texts(texts, item_separator) if item_separator else texts
        return _Tokens.from_strings(texts, style.null + item_separator, self._endings[style.name])


def _has_small_integers(column: pa.Array) -> bool:
    """Return whether the kernel can format `column` itself, as it can most counts."""
    if column.type != pa.int64() or column.null_count:
        return False
    # A negative number is very large in this view.
    return bool(to_numpy(column).view(np.uint64).max(initial=0) < 10**MAX_DIGITS)


def concat_texts(*parts: pa.Array | str) -> pa.Array:
    """Arrays of text and constants, joined in each row."""
    arguments = [to_string_scalar(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*arguments, to_string_scalar(""))


def _get_buffer_identity(array: pa.Array) -> tuple[object, ...]:
    """Return a key that is equal for two arrays only if they are views of the same memory."""
    return array.offset, len(array), *(buffer.address for buffer in array.buffers() if buffer is not None)
