"""Splits a chunk of text. Arrow parses the columns of a table, and our own kernels parse lines of any length."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy from pyarrow import csv as arrow_csv

from fimjob.io.arrow import combine_chunks, from_numpy, from_string_buffers
from fimjob.io.input.files.lines import LineReader, TextChunk
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import encode_integers
from fimjob.kernels.read.text import PADDING, split_cells, split_integers
from fimjob.offsets import split_lists
from fimjob.plan.memory import Budget

# A Unicode noncharacter. In a converted sheet it precedes the error message of a cell that has no valid value.
INVALID_CELL_PREFIX = "\ufdd0"


class LineCells(NamedTuple):
    """Lines of any length. Line i has `values[offsets[i]:offsets[i + 1]]`."""

    offsets: NDArray[np.int32]
    values: pa.Array

    def split_by_budget(self, budget: Budget) -> Iterator[LineCells]:
        """Yield ranges of lines whose values can be hashed within `budget`, even if all are distinct."""
        for start, end in split_lists(self.offsets, max(1, budget.task_bytes // 384)):
            offsets = self.offsets[start : end + 1]
            yield LineCells(offsets - offsets[0], self.values[offsets[0] : offsets[-1]])

    def take_columns(self, indices: Sequence[int]) -> dict[int, pa.Array]:
        """Return the columns `indices`, with null where a line is too short."""
        line_count = len(self.offsets) - 1
        cell_indices = np.array(indices, np.int32)[:, None] + self.offsets[:-1]
        values = self.values.take(from_numpy(cell_indices.ravel(), (cell_indices < self.offsets[1:]).ravel()))
        return {index: values.slice(number * line_count, line_count) for number, index in enumerate(indices)}


def parse_cells(chunk: TextChunk, separator: str) -> LineCells:
    text = _pad_text(chunk.text)
    offsets = np.empty(len(text) // 2, np.int32)
    ends = np.empty(len(text), np.int32)
    cells = np.empty_like(text)
    offsets = offsets[: split_cells(text, ord(separator), offsets, ends, cells) + 1]
    return LineCells(offsets, from_string_buffers(ends[: offsets[-1] + 1], cells[: ends[offsets[-1]]]))


def parse_integers(chunk: TextChunk, separator: str) -> RawBlock | None:
    """Parse the lines as baskets, or return None unless all cells are short canonical integers."""
    text = _pad_text(chunk.text)
    offsets = np.empty(len(text) // 2, np.int32)
    numbers = np.empty(len(text) // 2, np.int32)
    line_count = split_integers(text, ord(separator), offsets, numbers)
    return (
        RawBlock(offsets[: line_count + 1], encode_integers(numbers[: offsets[line_count]]))
        if line_count >= 0
        else None
    )


def _pad_text(text: bytearray) -> NDArray[np.uint8]:
    """Append blank lines to `text` in place, because the kernels read past its end."""
    text += PADDING
    return np.frombuffer(text, np.uint8)


def parse_columns(
    lines: LineReader, chunk: TextChunk, separator: str, columns: Sequence[int], width: int
) -> dict[int, pa.Array]:
    """Parse `columns` from rows that must all have `width` cells."""
    ragged_rows = []

    def on_ragged_row(row: Any) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        ragged_rows.append(row)
        return "error"

    names = list(map(str, range(width)))
    requested_names = list(map(str, columns))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(chunk.text),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(chunk.text) + 1, column_names=names),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged_row),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(requested_names, pa.string()),
                include_columns=requested_names,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise
        row = ragged_rows[0]
        line = re.search(rb"(?<![^\r\n])" + re.escape(row.text.encode()) + rb"[\r\n]", chunk.text)
        message = f"expected {width} values but found {row.actual_columns} in {row.text[:80]!r}"
        raise lines.build_line_error(chunk.position + (line.start() if line else 0), message) from None
    return {index: combine_chunks(table[str(index)]) for index in columns}


def has_spaced_quote(text: bytearray, separator: str) -> bool:
    array = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(array == ord('"'))
    quotes_after_space = quotes[array[quotes - 1] == ord(" ")]
    return bool(len(quotes_after_space)) and bool(
        re.search(rb'(?:^|[\r\n%b]) +"' % re.escape(separator.encode()), text)
    )
