"""Reads a workbook that fimjob wrote, also after a spreadsheet program has saved it again.

The library that reads workbooks as input loads a whole sheet, and a full one takes several hundred MiB. So the sheet's
XML is cut here into runs of whole rows, and each run is parsed when it is asked for.
"""

import base64
import functools
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_texts
from fimjob.io.output.formats.xlsx import SCHEMA_PROPERTY
from fimjob.io.output.stored.result_data import PinnedFile, RowGroup, RowGroups
from fimjob.offsets import compute_offsets

_CHUNK_BYTES = 1 << 20
_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_STRINGS = "xl/sharedStrings.xml"
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
# An item with spaces around it is written in quotes, so any other spaces were typed by someone who edited the cell.
_LIST_ITEM = re.compile(r',\s*(?:"((?:[^"]|"")*)"\s*(?=,|$)|([^,]*))')

# The text of a row's filled cells, by their columns' letters.
Cells = dict[str, str]


def open_xlsx(file: PinnedFile) -> tuple[pa.Schema, RowGroups]:
    """Return the schema of the written columns that the sheet still has, and its row groups."""
    with _open_workbook(file) as workbook:
        properties = ElementTree.fromstring(workbook.read("docProps/custom.xml"))
        fragments = sorted((entry.get("name", ""), entry[0].text or "") for entry in properties)
        encoded = "".join(text for name, text in fragments if name.startswith(SCHEMA_PROPERTY))
        written_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
        header = _parse_rows(next(_split_sheet(workbook), b""), _read_shared_strings(workbook))[0]
    letters = {name: letter for letter, name in header.items()}
    schema = pa.schema(field for field in written_schema if field.name in letters)
    return schema, functools.partial(_iter_row_groups, file, schema, letters)


def _iter_row_groups(file: PinnedFile, schema: pa.Schema, letters: dict[str, str]) -> Iterator[RowGroup]:
    def parse_field(rows: list[Cells], field: pa.Field) -> pa.Array:
        cells = [row.get(letters[field.name]) for row in rows]
        if not pa.types.is_list(field.type):
            return _parse_column(cells, field.type)
        # A blank cell is one missing label, unless its items are blank too, as in the antecedent of a popular item.
        item_letter = letters.get(field.name.removesuffix("_names"))
        lists = [
            [] if item_letter and not row.get(item_letter) else _parse_items(cell or "")
            for row, cell in zip(rows, cells, strict=True)
        ]
        offsets = compute_offsets(np.fromiter(map(len, lists), np.int32), np.int32)
        values = _parse_column([item for items in lists for item in items], field.type.value_type)
        return pa.ListArray.from_arrays(from_numpy(offsets), values, field.type)

    def read(xml_chunk: bytes, skip: int, columns: Sequence[str] | None) -> pa.RecordBatch:
        fields = list(schema if columns is None else map(schema.field, columns))
        with _translate_parse_errors(file):
            rows = _parse_rows(xml_chunk, strings)[skip:]
            arrays = [parse_field(rows, field) for field in fields]
        return pa.record_batch(arrays, schema=pa.schema(fields))

    with _open_workbook(file) as workbook:
        strings = _read_shared_strings(workbook)
        for index, xml_chunk in enumerate(_split_sheet(workbook)):
            yield functools.partial(read, xml_chunk, 0 if index else 1)


def _split_sheet(workbook: zipfile.ZipFile) -> Iterator[bytes]:
    """Split the first sheet into XML documents of complete rows."""
    with workbook.open("xl/worksheets/sheet1.xml") as sheet:
        head, _, rest = sheet.read(_CHUNK_BYTES).partition(b"<sheetData>")
        while True:
            rows, end, rest = rest.rpartition(b"</row>")
            if end:
                yield b"".join([head, b"<sheetData>", rows, end, b"</sheetData></worksheet>"])
            if not (next_bytes := sheet.read(_CHUNK_BYTES)):
                return
            rest += next_bytes


def _read_shared_strings(workbook: zipfile.ZipFile) -> list[str]:
    """fimjob puts text in the cells themselves. A spreadsheet program moves it to this table."""
    strings = []
    if _STRINGS in workbook.namelist():
        with workbook.open(_STRINGS) as stream:
            for _, element in ElementTree.iterparse(stream):
                if element.tag == f"{_MAIN}si":
                    strings.append(_extract_text(element))
                    element.clear()
    return strings


def _parse_rows(xml_chunk: bytes, strings: list[str]) -> list[Cells]:
    """The rows that are not blank."""

    def get_cell_text(cell: Element) -> str:
        if cell.get("t") == "inlineStr":
            return _extract_text(cell)
        value = cell.findtext(f"{_MAIN}v", "")
        return strings[int(value)] if cell.get("t") == "s" else value

    rows = ElementTree.fromstring(xml_chunk).iter(f"{_MAIN}row")
    non_empty_cells = (
        {cell.attrib["r"].rstrip("0123456789"): get_cell_text(cell) for cell in row if len(cell)} for row in rows
    )
    return list(filter(None, non_empty_cells))


def _extract_text(element: Element) -> str:
    text = "".join(part.text or "" for part in element.iter(f"{_MAIN}t"))
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def _parse_column(cells: list[str | None], column_type: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(column_type):
        # Excel saves 12.3 as 12.300000000000001.
        cells = [cell and f"{Decimal(cell):.{column_type.scale}f}" for cell in cells]
    non_null = np.fromiter((cell is not None for cell in cells), np.bool_)
    return (
        from_texts([cell or "" for cell in cells]).take(from_numpy(np.arange(len(cells)), non_null)).cast(column_type)
    )


def _parse_items(cell: str) -> list[str | None]:
    # With a separator in front, a blank first label is found like any other.
    matches = _LIST_ITEM.finditer(f",{cell}")
    return [match[2].rstrip() or None if match[1] is None else match[1].replace('""', '"') for match in matches]


@contextmanager
def _open_workbook(file: PinnedFile) -> Iterator[zipfile.ZipFile]:
    with file.open_reader() as stream, _translate_parse_errors(file), zipfile.ZipFile(stream) as workbook:
        yield workbook


@contextmanager
def _translate_parse_errors(file: PinnedFile) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, ArithmeticError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        raise InvalidInput(f"{file} is not a result that fimjob wrote") from error
