"""Scans a workbook's XML as a stream, for what the parsing library does not report: memory and uncomputed formulas.

The library holds the file, the shared strings, and the whole sheet as a rectangle that reaches to its farthest cell.
Each cell has its own copy of a shared string. So the file's size does not bound the memory. A sheet that does not
fit is cut between rows, and each slice is given to the library as a workbook of its own.
"""

import io
import re
import zipfile
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import BinaryIO, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.input.files.archive import iter_member_chunks
from fimjob.io.input.files.file import File
from fimjob.plan.memory import MIB, Budget

MAX_COLUMNS = 1 << 14
# The library's bytes per grid cell, and its extra bytes per non-empty cell and per string.
_GRID_CELL_BYTES = 32
_CELL_BYTES = 48
_STRING_BYTES = 32
_MERGED_RANGE_BYTES = 320
# The minimum XML size of a non-empty cell. Any excess may be text, which the library retains.
_MIN_CELL_XML_BYTES = 24
# Shared strings beyond this count are all estimated at the maximum length among them.
_MAX_MEASURED_STRINGS = 1 << 20
# A slice's XML is in its zip archive, which the library copies twice.
_XML_COPIES = 3
_SLICE_BYTES = 32 * MIB

_RELATIONSHIPS = "xl/_rels/workbook.xml.rels"
# The parts that the library reads for every sheet.
_SHARED_PART = re.compile(r"xl/(workbook|styles|sharedstrings)\.xml|xl/_rels/workbook\.xml\.rels|_rels/\.rels")
_ROW_END = re.compile(rb".*</(?:\w++:)?row>", re.DOTALL)
_SHEET_CUT = (_ROW_END, re.compile(rb".*c>", re.DOTALL))
_STRINGS_CUT = (re.compile(rb".*si>", re.DOTALL),)

_NON_EMPTY = rb"[^>]*+(?<!/)>(?!</)"
_NON_EMPTY_COLUMN = re.compile(rb" r=[\"']([A-Z]++)\d" + _NON_EMPTY)
_LAST_NON_EMPTY_ROW = re.compile(rb".* r=[\"'][A-Z]++(\d++)" + _NON_EMPTY, re.DOTALL)
_SHARED = re.compile(rb" t=[\"']s[\"'][^>]*+>\s*+<[\w:]++>(\d{1,9})<")
_CELL = re.compile(rb"<(?:\w++:)?c[\s>]")
_ROW = re.compile(rb"<(?:\w++:)?row\b(?:[^>]*? r=[\"'](\d++))?")
_FORMULA_TAG = re.compile(rb"f[\s/>](?<=[<:]..)", re.DOTALL)
_FORMULA_CELL = re.compile(
    rb"<(?:\w++:)?c\b([^>]*+)>\s*+<(?:\w++:)?f\b[^>]*+>(?:(?<=/>)|[^<]*+<[^>]*+>)\s*+(?:<(?:\w++:)?v>([^<]*+))?"
)
_REFERENCE = re.compile(rb" r=[\"']([A-Z]{1,3})(\d{1,7})[\"']")
_STRING_END = re.compile(rb"</(?:\w++:)?si>|<(?:\w++:)?si/>")


class RowSlice(NamedTuple):
    """Consecutive chunks of a sheet's XML that end with a complete row, and the extent of the rows before them."""

    chunk_count: int
    preceding_row_count: int


class SheetScan(NamedTuple):
    """`slices` is empty if the sheet fits in memory entirely.

    `uncomputed_cells` has `row * MAX_COLUMNS + column`, both from 0, for each formula without a stored value.
    """

    slices: Sequence[RowSlice]
    has_merged_cells: bool
    uncomputed_cells: Sequence[int]


class _ChunkScan(NamedTuple):
    """The extent of a sheet's non-empty cells up to the end of one XML chunk, and the bytes for that chunk's cells."""

    row_count: int
    column_count: int
    cell_bytes: int
    xml_bytes: int
    merged_range_count: int
    ends_with_row: bool


class XlsxPackage:
    """The XML parts of an xlsx workbook. `sheet_paths` maps each sheet's name to its part."""

    def __init__(self, archive: zipfile.ZipFile, file: File, budget: Budget) -> None:
        self._archive = archive
        self._file = file
        self._budget = budget
        self._parts = {entry.filename.lower(): entry for entry in archive.infolist()}
        targets = {link["Id"]: link.get("Target", "") for link in self._parse_elements(_RELATIONSHIPS) if "Id" in link}
        workbook = self._parse_elements("xl/workbook.xml")
        self.sheet_paths = {
            element.get("name", ""): "xl/" + targets.get(element["id"], "").lower().lstrip("/").removeprefix("xl/")
            for element in workbook
            if {"sheetId", "id"} <= element.keys()
        }
        # XlsxWriter stores 0 for each formula, and sets this flag so that a spreadsheet program computes the values.
        self._is_stale = any(element.get("fullCalcOnLoad") in ("1", "true") for element in workbook)
        string_count, self._string_sizes = _measure_strings(self._iter_xml("xl/sharedstrings.xml", _STRINGS_CUT))
        self._shared_parts = [name for name in self._parts if _SHARED_PART.fullmatch(name)]
        self._shared_xml_bytes = sum(self._parts[name].file_size for name in self._shared_parts)
        self._shared_bytes = 2 * (self._shared_xml_bytes + _STRING_BYTES * string_count)

    def scan_sheet(self, name: str) -> SheetScan:
        """Scan a sheet, divide it into slices unless it fits, and require the memory to load the largest slice."""
        uncomputed_cells = array("q")
        xml = self._iter_xml(self.sheet_paths[name], _SHEET_CUT)
        chunks = list(_scan_chunks(xml, self._string_sizes, self._is_stale, uncomputed_cells))
        merged_bytes = _MERGED_RANGE_BYTES * sum(chunk.merged_range_count for chunk in chunks)
        resident_bytes = self._shared_bytes + merged_bytes
        sheet_bytes = resident_bytes + 2 * self._file.size + (_estimate_cell_bytes(chunks, 0) if chunks else 0)
        fits = not chunks or sheet_bytes <= max(MIB, self._budget.task_bytes)
        slices = [] if fits else list(self._plan_slices(chunks, resident_bytes + self._shared_xml_bytes))
        return SheetScan(slices, merged_bytes > 0, uncomputed_cells)

    def iter_slice_workbooks(self, name: str, scan: SheetScan) -> Iterator[BinaryIO]:
        """Yield, for each slice, a workbook in which the sheet has only that slice's rows, at their own positions."""
        shared_parts = io.BytesIO()
        with zipfile.ZipFile(shared_parts, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
            for part in self._shared_parts:
                with target.open(self._parts[part].filename, "w") as member:
                    member.writelines(iter_member_chunks(self._archive, self._parts[part], self._file, MIB))
        path = self.sheet_paths[name]
        xml = self._iter_xml(path, _SHEET_CUT)
        for index, (chunk_count, row_count) in enumerate(scan.slices):
            with io.BytesIO(shared_parts.getvalue()) as workbook:
                with zipfile.ZipFile(workbook, "a") as target, target.open(self._parts[path].filename, "w") as member:
                    member.write(b"<worksheet><sheetData>" if index else b"")
                    # A row without a reference follows the previous row.
                    member.write(b'<row r="%d"></row>' % row_count if row_count else b"")
                    member.writelines(islice(xml, chunk_count))
                    member.write(b"</sheetData></worksheet>" if index < len(scan.slices) - 1 else b"")
                yield workbook

    def _plan_slices(self, chunks: list[_ChunkScan], resident_bytes: int) -> Iterator[RowSlice]:
        def estimate_bytes(first: int, stop: int) -> int:
            row_count = chunks[first - 1].row_count if first else 0
            xml_bytes = sum(chunk.xml_bytes for chunk in chunks[first:stop])
            return _estimate_cell_bytes(chunks[first:stop], row_count) + _XML_COPIES * xml_bytes

        # Each slice parses the shared strings again, so many strings call for large slices.
        max_bytes = min(max(_SLICE_BYTES, 8 * resident_bytes), (self._budget.task_bytes - resident_bytes) * 3 // 4)
        bounds = [0]
        for stop, chunk in enumerate(chunks, 1):
            if chunk.ends_with_row or stop == len(chunks):
                if len(bounds) > 1 and estimate_bytes(bounds[-2], stop) <= max_bytes:
                    bounds.pop()
                bounds.append(stop)
        first, stop = max(pairwise(bounds), key=lambda pair: estimate_bytes(*pair))
        extent = (
            f"its non-empty cells in row {chunks[stop - 1].row_count:,} and column {chunks[stop - 1].column_count:,}"
        )
        self._budget.require(
            resident_bytes + estimate_bytes(first, stop),
            f"the shared strings of the workbook {self._file} and a range of rows up to {extent}",
        )
        return (RowSlice(stop - first, chunks[first - 1].row_count if first else 0) for first, stop in pairwise(bounds))

    def _iter_xml(self, part: str, cuts: Sequence[re.Pattern[bytes]]) -> Iterator[bytes]:
        """Yield a part in chunks that each end where one of `cuts` does, which avoids splitting an XML element."""
        remainder = b""
        for data in (
            iter_member_chunks(self._archive, self._parts[part], self._file, MIB) if part in self._parts else ()
        ):
            cut = next((match.end() for pattern in cuts if (match := pattern.match(data))), len(data))
            yield remainder + data[:cut]
            remainder = data[cut:]
        yield remainder

    def _parse_elements(self, part: str) -> list[dict[str, str]]:
        if part in self._parts and self._parts[part].file_size > MIB // 4:
            self._budget.require(16 * self._parts[part].file_size, f"the list of the sheets in {self._file}")
        root = ElementTree.fromstring(b"".join(self._iter_xml(part, ())))
        return [{key.rpartition("}")[2]: value for key, value in element.items()} for element in root.iter()]


def _estimate_cell_bytes(chunks: Sequence[_ChunkScan], preceding_row_count: int) -> int:
    grid_cell_count = (chunks[-1].row_count - preceding_row_count) * chunks[-1].column_count
    return _GRID_CELL_BYTES * grid_cell_count + sum(chunk.cell_bytes for chunk in chunks)


def _measure_strings(xml: Iterator[bytes]) -> tuple[int, NDArray[np.int64]]:
    """Return the number of shared strings and upper bounds on their sizes. The last bound covers all later strings."""
    sizes = []
    count = 0
    max_unmeasured_bytes = 0
    carried_bytes = 0
    for xml_chunk in xml:
        lengths = np.fromiter(map(len, _STRING_END.split(xml_chunk)), np.int64)
        lengths[0] += carried_bytes
        lengths, carried_bytes = lengths[:-1], int(lengths[-1])
        if count < _MAX_MEASURED_STRINGS:
            sizes.append(lengths)
        else:
            max_unmeasured_bytes = int(lengths.max(initial=max_unmeasured_bytes))
        count += len(lengths)
    return count, np.concatenate([*sizes, [max_unmeasured_bytes]])


def _scan_chunks(
    xml: Iterator[bytes], string_sizes: NDArray[np.int64], is_stale: bool, uncomputed_cells: array[int]
) -> Iterator[_ChunkScan]:
    """Scan each chunk of a sheet's `xml`, and append its formulas without a stored value to `uncomputed_cells`."""
    row_count = column_count = row_length = 0
    for xml_chunk in xml:
        if _FORMULA_TAG.search(xml_chunk):
            uncomputed_cells.extend(_find_uncomputed_cells(xml_chunk, is_stale))
        if letters := _NON_EMPTY_COLUMN.findall(xml_chunk):
            column_count = max(column_count, *map(_parse_column_letters, set(letters)))
            non_empty_count = len(letters)
            row_count = max(row_count, int(last[1])) if (last := _LAST_NON_EMPTY_ROW.match(xml_chunk)) else row_count
        else:  # a cell without a reference follows the previous cell
            row_splits = _ROW.split(xml_chunk)
            lengths = [len(_CELL.findall(row)) for row in row_splits[::2]]
            if non_empty_count := sum(lengths) if b"v>" in xml_chunk or b"is>" in xml_chunk else 0:
                lengths[0] += row_length
                column_count = max(column_count, *lengths)
                row_length = lengths[-1]
                row_count = max(row_count + len(lengths) - 1, *(int(number or 0) for number in row_splits[1::2]), 0)
        shared = np.fromiter(map(int, _SHARED.findall(xml_chunk)), np.int64)
        text_bytes = int(string_sizes.take(shared, mode="clip").sum()) + _STRING_BYTES * len(shared)
        text_bytes += max(0, len(xml_chunk) - _MIN_CELL_XML_BYTES * non_empty_count)
        yield _ChunkScan(
            row_count,
            column_count,
            _CELL_BYTES * non_empty_count + text_bytes,
            len(xml_chunk),
            xml_chunk.count(b"mergeCell "),
            bool(_ROW_END.fullmatch(xml_chunk[-32:])),
        )


def _find_uncomputed_cells(xml: bytes, is_stale: bool) -> Iterator[int]:
    """Yield the index of each formula that has no stored value or, if the workbook `is_stale`, the placeholder 0."""
    for attributes, value in _FORMULA_CELL.findall(xml):
        # A formula of type "str" may have the empty string as its value.
        if (value == b"0" and is_stale) or not (value or re.search(rb" t=[\"']str", attributes)):
            if not (reference := _REFERENCE.search(attributes)):
                raise InvalidInput("a formula has no stored value; open the workbook and save it to compute one")
            yield (int(reference[2]) - 1) * MAX_COLUMNS + _parse_column_letters(reference[1]) - 1


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**exponent for exponent, letter in enumerate(reversed(letters[:8])))
