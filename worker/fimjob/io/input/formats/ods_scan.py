"""Scans an ODS workbook's XML as a stream, for what the parsing library does not report: memory and merged cells.

The library loads all sheets at once, and expands each repeated row and cell, so the file's size bounds nothing.
"""

import zipfile
from collections import defaultdict
from xml.parsers import expat

from fimjob.io.input.files.archive import iter_member_chunks
from fimjob.io.input.files.file import File
from fimjob.plan.memory import MIB, Budget

type CellRange = tuple[tuple[int, int], tuple[int, int]]

# The library keeps a grid of values and a grid of formulas, and copies each once.
_GRID_CELL_BYTES = 160
_TEXT_BYTES = 64
_MERGED_RANGE_BYTES = 320


class OdsScan:
    """`merged_ranges` has, for each sheet name, the first and last (row, column) of the ranges that span rows."""

    def __init__(self, archive: zipfile.ZipFile, file: File, budget: Budget) -> None:
        self.merged_ranges = defaultdict[str, list[CellRange]](list)
        self._extents = defaultdict[str, tuple[int, int]](lambda: (0, 0))
        self._sheet_name = ""
        self._row_stop = self._column_stop = self._cell_bytes = 0
        self._row_repeats = self._cell_repeats = 1
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._scan_element
        parser.CharacterDataHandler = self._scan_text
        for chunk in iter_member_chunks(archive, archive.getinfo("content.xml"), file, MIB):
            parser.Parse(chunk)
        grid_bytes = _GRID_CELL_BYTES * sum(rows * columns for rows, columns in self._extents.values())
        if (required_bytes := 2 * file.size + grid_bytes + self._cell_bytes) > MIB:
            budget.require(required_bytes, f"the workbook {file}, which unlike CSV or xlsx is loaded entirely")

    def _scan_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("table:table-cell", "table:covered-table-cell"):
            self._scan_cell(attributes)
        elif tag == "table:table-row":
            self._row_repeats = int(attributes.get("table:number-rows-repeated", 1))
            self._row_stop += self._row_repeats
            self._column_stop = 0
        elif tag == "table:table":
            self._sheet_name = attributes.get("table:name", "")
            self._row_stop = 0

    def _scan_cell(self, attributes: dict[str, str]) -> None:
        column = self._column_stop
        column_repeats = int(attributes.get("table:number-columns-repeated", 1))
        self._column_stop += column_repeats
        self._cell_repeats = self._row_repeats * column_repeats
        if "office:value-type" in attributes or "table:formula" in attributes:
            self._extents[self._sheet_name] = self._row_stop, max(self._extents[self._sheet_name][1], self._column_stop)
            self._scan_text(attributes.get("table:formula", "") + attributes.get("office:string-value", ""))
            if (row_span := int(attributes.get("table:number-rows-spanned", 1))) > 1:
                row = self._row_stop - 1
                self.merged_ranges[self._sheet_name].append(((row, column), (row + row_span - 1, column)))
                self._cell_bytes += _MERGED_RANGE_BYTES

    def _scan_text(self, text: str) -> None:
        if text.strip():
            self._cell_bytes += self._cell_repeats * (_TEXT_BYTES + 2 * len(text.encode()))
