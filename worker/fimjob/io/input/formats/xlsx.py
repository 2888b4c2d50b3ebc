"""Converts a sheet of a workbook to CSV, which is then read like any other CSV file."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
lazy from python_calamine import CellError

from fimjob.io.input.detection.header import MAX_TITLE_ROWS
from fimjob.io.input.formats.delimited.cells import INVALID_CELL_PREFIX
from fimjob.io.input.formats.ods_scan import CellRange
from fimjob.io.input.formats.workbook import Sheet
from fimjob.io.input.formats.xlsx_scan import MAX_COLUMNS
from fimjob.io.input.table import normalize_column_name
from fimjob.spec.input import Input

type Row = list[Any]

_UNCOMPUTED = object()
_AMBIGUOUS_TEXT = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")


class _Extent(NamedTuple):
    """The columns that a slice's cells occupy, and its merged ranges."""

    columns: range
    merged_ranges: list[CellRange]


def convert_sheet_to_csv(sheet: Sheet, options: Input, on_ambiguous_text: Callable[[], None]) -> Iterator[bytes]:
    """Yield the CSV text in chunks. A cell without a valid value holds `INVALID_CELL_PREFIX` and an error message.

    `on_ambiguous_text` is called for a text cell such as 1.500, which the CSV cannot tell from a number cell.
    """

    def get_extent(row_slice: Any) -> _Extent:
        columns = range(row_slice.start[1], row_slice.end[1] + 1) if row_slice.height else range(0)
        return _Extent(columns, row_slice.merged_cell_ranges if sheet.has_merged_cells else [])

    extents = list(map(get_extent, sheet.iter_slices()))
    # The library reads uncomputed cells as empty, so they may lie outside its rectangles.
    used_columns = np.unique(np.asarray(sheet.uncomputed_cells, np.int64) % MAX_COLUMNS).tolist()
    used_columns += [extent.columns[index] for extent in extents if extent.columns for index in (0, -1)]
    columns = range(min(used_columns, default=0), max(used_columns, default=-1) + 1)
    rows = _read_rows(sheet, columns)
    if len(sheet.uncomputed_cells):
        rows = _mark_uncomputed_cells(rows, sheet, columns)
    if merged_ranges := [*sheet.merged_ranges, *(cells for extent in extents for cells in extent.merged_ranges)]:
        rows = _fill_merged_cells(rows, merged_ranges, columns.start, options)
    text = io.StringIO()
    writer = csv.writer(text)
    missing = set(map(str, options.missing))
    for row_index, row in enumerate(rows):
        for index, cell in enumerate(row):
            if type(cell) is str:
                if "." in cell and _AMBIGUOUS_TEXT.fullmatch(cell):
                    on_ambiguous_text()
            elif type(cell) is float and cell.is_integer():
                row[index] = int(cell)
            elif type(cell) is float and options.decimal_separator == ",":
                row[index] = str(cell) if "e" in str(cell) else str(cell).replace(".", ",")
            elif cell is _UNCOMPUTED or type(cell) is CellError:
                row[index] = _format_invalid_cell(cell, row_index, columns.start + index, missing)
        writer.writerow(row)
        if text.tell() > 1 << 20:
            yield text.getvalue().encode()
            text.truncate(text.seek(0))
    yield text.getvalue().encode()


def _read_rows(sheet: Sheet, columns: range) -> Iterator[Row]:
    """Return the cells in `columns` of all rows from row 1 on, with only one slice in memory at a time."""
    row_count = 0

    def read_slice(row_slice: Any) -> Iterator[Row]:
        nonlocal row_count
        if not row_slice.height:
            return iter(())
        # Every slice starts with empty rows from row 1 on.
        rows: Iterator[Row] = islice(
            row_slice.iter_rows(preserve_errors=True), min(row_count, row_slice.start[0]), None
        )
        row_count = row_slice.end[0] + 1
        left = [""] * (row_slice.start[1] - columns.start)
        right = [""] * (columns.stop - 1 - row_slice.end[1])
        return (left + row + right for row in rows) if left or right else rows

    return chain.from_iterable(map(read_slice, sheet.iter_slices()))


def _mark_uncomputed_cells(rows: Iterator[Row], sheet: Sheet, columns: range) -> Iterator[Row]:
    formula_rows, formula_columns = np.divmod(np.sort(sheet.uncomputed_cells), MAX_COLUMNS)
    for row_index in range(formula_rows[-1] + 1):
        row = next(rows, None) or [""] * len(columns)
        for column in formula_columns[slice(*formula_rows.searchsorted([row_index, row_index + 1]))]:
            row[column - columns.start] = _UNCOMPUTED
        yield row
    yield from rows


def _fill_merged_cells(
    rows: Iterator[Row], ranges: list[CellRange], first_column: int, options: Input
) -> Iterator[Row]:
    """Repeat the value of each merged range down its first column, in the rows that are not blank.

    `value_column` is not filled, because its value would be summed once for each row.
    """
    ranges_by_row = defaultdict(list)
    for (top, left), (bottom, _) in ranges:
        ranges_by_row[top].append((left - first_column, bottom))
    value_name = None if options.value_column is None else normalize_column_name(options.value_column)
    value_indices: set[int] = set()
    # For each column, the value of its latest range and the range's last row.
    open_ranges: dict[int, tuple[Any, int]] = {}
    for row_index, row in enumerate(rows):
        if value_name and row_index < options.skip_rows + MAX_TITLE_ROWS and not value_indices:
            value_indices = {index for index, cell in enumerate(row) if normalize_column_name(cell) == value_name}
        for index, bottom in ranges_by_row.pop(row_index, ()):
            if 0 <= index < len(row) and index not in value_indices and str(index + 1) != value_name:
                open_ranges[index] = row[index], bottom
        if row.count("") < len(row):
            for index, (value, bottom) in open_ranges.items():
                if row_index <= bottom:
                    row[index] = value
        yield row


def _format_invalid_cell(cell: Any, row_index: int, column_index: int, missing: set[str]) -> str:
    location = f"{INVALID_CELL_PREFIX}the cell in row {row_index + 1}, column {column_index + 1}"
    if cell is _UNCOMPUTED:
        return f"{location} is a formula with no stored value; open the workbook and save it to compute one"
    if cell.value in missing:
        return ""
    return f"{location} holds the error {cell.value}; correct it, or set `missing={cell.value}` to read it as empty"
