"""Joins tokens into lines of text, for every text format and every kind of row.

A *token* is one distinct value of a column, already formatted. A line is therefore a few short copies. Text is copied
by vectors, so the tokens and the output each end with `TEXT_PADDING` unused bytes.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.common.bits import at, trailing_zeros, view_array
from fimjob.kernels.common.vectors import VECTOR_BYTES, copy_bytes
from fimjob.kernels.compiler.jit import Bytes, Const, Int32s, Int64s, KernelRecord, inline, kernel, operation
lazy from fimjob.kernels.compiler.emitter import Emitter

TEXT_PADDING = 2 * VECTOR_BYTES
MAX_DIGITS = 8  # of an integer that needs no token


class LineField(KernelRecord):
    """One column of the lines. A kernel cannot take a list of arrays, so each is passed as an address and a length.

    Token t is `text[starts[t]:starts[t + 1]]`. The last token is the punctuation that follows the field.
    """

    text: int
    text_length: int
    starts: int
    starts_length: int
    cells: int  # the token of each value
    cells_length: int
    offsets: int  # Row r has the values `cells[offsets[r]:offsets[r + 1]]`, or without offsets just `cells[r]`.
    offsets_length: int
    separator_size: int  # Each token of a list ends with a separator of this many bytes.
    is_integer: bool  # whether the cells are the values themselves: non-negative, with up to `MAX_DIGITS` digits


Fields = Annotated[NDArray[Any], LineField]


class ExpansionWorkspace(NamedTuple):
    """The workspace of `join_expanded_lines`. The last two have an element for each line of one row, and one more."""

    removal_ranges: Int64s  # two elements for each value of the longest row, and two more
    line_starts: Int64s
    line_lengths: Int32s  # in values


@inline
def _copy_token(text: Bytes, starts: Int32s, token: int, out: Bytes, size: int) -> int:
    start, end = int(starts[at(token)]), int(starts[at(token + 1)])
    copy_bytes(text, out, start, size)
    copied = VECTOR_BYTES
    while copied < end - start:
        copy_bytes(text, out, start + copied, size + copied)
        copied += VECTOR_BYTES
    return size + end - start


@operation(np.int64)
def _write_word(emitter: Emitter, out: Any, position: Any, word: Any) -> Any:
    """Write a word as eight little-endian bytes."""
    return emitter.write(out, position, emitter.bitcast(word, emitter.vector(out.element, 8)))


@inline
def _format_integer(value: int, out: Bytes, size: int) -> int:
    """Append the decimal digits of `value`. One word holds its halves, then its pairs of digits, then its digits."""
    word = np.uint64(value) // np.uint64(10000) | np.uint64(value) % np.uint64(10000) << np.uint64(32)
    quotients = (word * np.uint64(10486)) >> np.uint64(20) & np.uint64(0x0000007F0000007F)
    word = quotients | (word - quotients * np.uint64(100)) << np.uint64(16)
    quotients = (word * np.uint64(103)) >> np.uint64(10) & np.uint64(0x000F000F000F000F)
    word = quotients | (word - quotients * np.uint64(10)) << np.uint64(8)
    zero_count = min(MAX_DIGITS - 1, trailing_zeros(word) >> 3)
    _write_word(out, size, (word | np.uint64(0x3030303030303030)) >> np.uint64(8 * zero_count))
    return size + MAX_DIGITS - zero_count


@inline
def _copy_line(out: Bytes, start: int, end: int, size: int) -> int:
    """Append an earlier part of `out`. Most lines fit two vectors, which keeps the loop predictable."""
    copied = 0
    while True:
        copy_bytes(out, out, start + copied, size + copied)
        copy_bytes(out, out, start + copied + VECTOR_BYTES, size + copied + VECTOR_BYTES)
        copied += 2 * VECTOR_BYTES
        if copied >= end - start:
            return size + end - start


@inline
def _join_line(
    fields: Fields, row: int, out: Bytes, size: int, optional: Any, removal_ranges: Any
) -> tuple[int, int, int]:
    """Append a row's line. Return the new size, the number of values in lists, and how many of those are optional.

    Unless `optional` is None, `removal_ranges` gets the start and end of the text to remove with each optional value.
    """
    length = optional_count = 0
    for field_index in range(fields.size):
        field = fields[field_index]
        text = view_array(field.text, field.text_length, np.uint8)
        starts = view_array(field.starts, field.starts_length, np.int32)
        cells = view_array(field.cells, field.cells_length, np.int32)
        if field.offsets_length:
            offsets = view_array(field.offsets, field.offsets_length, np.int32)
            separator_size = field.separator_size
            first, end = int(offsets[at(row)]), int(offsets[at(row + 1)])
            for cell in range(first, end):
                start = size
                size = _copy_token(text, starts, cells[at(cell)], out, size)
                if optional is not None:
                    # A value is removed with the separator before it, but the first value with the separator after it.
                    shift = separator_size if cell > first else 0
                    removal_ranges[at(2 * optional_count)] = start - shift
                    removal_ranges[at(2 * optional_count + 1)] = size - shift
                    optional_count += optional[at(cell)]
            size = size - (separator_size if end > first else 0)
            length = length + end - first
        elif field.is_integer:
            size = _format_integer(cells[at(row)], out, size)
        elif field.cells_length:
            size = _copy_token(text, starts, cells[at(row)], out, size)
        size = _copy_token(text, starts, starts.size - 2, out, size)
    return size, length, optional_count


@kernel
def join_lines(fields: Fields, row_count: int, out: Bytes) -> int:
    """Write a line for each row, and return their size."""
    size = 0
    for row in range(row_count):
        size = _join_line(fields, row, out, size, None, None)[0]
    return size


@kernel
def join_expanded_lines(
    fields: Fields, row_count: int, optional: Const[Bytes], min_length: int, workspace: ExpansionWorkspace, out: Bytes
) -> int:
    """Write each row with every subset of its optional values that leaves `min_length` values. Return the text's size.

    Only one field may be a list. `optional` has 1 or 0 for each of its values.
    """
    removal_ranges, line_starts, line_lengths = workspace
    size = 0
    for row in range(row_count):
        first = line_starts[0] = size
        size, line_lengths[0], optional_count = _join_line(fields, row, out, size, optional, removal_ranges)
        line_starts[1] = size
        line_count = 1
        # Each optional value doubles the lines, which are copied without it. Going from right to left keeps the value
        # at the same offset in all of them.
        for index in range(optional_count - 1, -1, -1):
            cut_start, cut_end = removal_ranges[at(2 * index)] - first, removal_ranges[at(2 * index + 1)] - first
            for line in range(line_count):
                if line_lengths[line] > min_length:
                    start, end = line_starts[line], line_starts[line + 1]
                    size = _copy_line(out, start, start + cut_start, size)
                    size = _copy_line(out, start + cut_end, end, size)
                    line_lengths[at(line_count)] = line_lengths[line] - 1
                    line_starts[at(line_count + 1)] = size
                    line_count += 1
    return size
