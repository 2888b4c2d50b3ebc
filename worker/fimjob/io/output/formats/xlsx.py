"""Rows as a workbook of one sheet, for people to read.

XlsxWriter holds one row at a time, and keeps the others in a temporary file until it packs the workbook. A cell does
not say which type its column has, so the schema goes into the document's properties.
"""

import base64
import math
import re
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from types import ModuleType
from typing import Any, BinaryIO

import pyarrow as pa
lazy import xlsxwriter

from fimjob.errors import InvalidInput
from fimjob.extras import require_extra
from fimjob.io.output.temporary import create_result_directory

# A sheet has 2²⁰ rows, and the header takes one.
SHEET_ROWS = (1 << 20) - 1
SCHEMA_PROPERTY = "fimjob.schema."
_PROPERTY_LENGTH = 255
# Excel rounds a number to this many digits, so a longer exact one is written as text.
_EXACT_DIGITS = 15
_NEEDS_QUOTES = re.compile(r'[,"]|^\s|\s$|^$')
_TEXT_WIDTH = 40
_NUMBER_WIDTH = 14
# Rows become Python objects this many at a time.
_SLICE_ROWS = 1024


def load_xlsx_library() -> ModuleType:
    """The library that writes workbooks. A job asks for it before any work, in case it is missing."""
    require_extra("excel", "xlsxwriter", "Writing xlsx")
    library: ModuleType = xlsxwriter
    return library


def require_one_sheet(row_count: int) -> None:
    if row_count > SHEET_ROWS:
        raise InvalidInput(
            f"a sheet holds {SHEET_ROWS:,} rows, and there are {row_count:,}; "
            "keep fewer, or make `output` a directory or a .parquet, .arrow or .csv file"
        )


def write_xlsx(stream: BinaryIO, title: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write batches that have no dictionaries, and that `require_one_sheet` has let through."""
    library = load_xlsx_library()
    with create_result_directory() as temporary:
        workbook = library.Workbook(stream, {"constant_memory": True, "tmpdir": temporary, "use_zip64": True})
        _store_schema(workbook, schema)
        sheet = workbook.add_worksheet(title)
        # The library closes its temporary file only when all goes well.
        with closing(sheet.row_data_fh):
            _write_header(workbook, sheet, schema)
            row_count = _write_rows(sheet, batches)
            sheet.autofilter(0, 0, row_count, len(schema) - 1)
            try:
                workbook.close()
            except library.exceptions.FileCreateError as error:
                raise error.args[0] from None


def _store_schema(workbook: Any, schema: pa.Schema) -> None:
    text = base64.b64encode(schema.serialize()).decode()
    for number, start in enumerate(range(0, len(text), _PROPERTY_LENGTH)):
        workbook.set_custom_property(f"{SCHEMA_PROPERTY}{number:04}", text[start : start + _PROPERTY_LENGTH])


def _write_header(workbook: Any, sheet: Any, schema: pa.Schema) -> None:
    bold = workbook.add_format({"bold": True})
    # Without a format, Excel shows a barcode as 4.00638E+12, and runs a text like =A1 once its cell is edited.
    integer_format = workbook.add_format({"num_format": "0"})
    text_format = workbook.add_format({"num_format": "@"})
    for column, field in enumerate(schema):
        if pa.types.is_list(field.type) or pa.types.is_string(field.type):
            sheet.set_column(column, column, _TEXT_WIDTH, text_format)
        else:
            width = max(_NUMBER_WIDTH, len(field.name) + 4)
            sheet.set_column(column, column, width, integer_format if pa.types.is_integer(field.type) else None)
        sheet.write_string(0, column, field.name, bold)
    sheet.freeze_panes(1, 0)


def _write_rows(sheet: Any, batches: Iterable[pa.RecordBatch]) -> int:
    """Return the number of rows. `write_string` never makes a formula or a link of a text, as `write` would."""
    row = 0
    for batch in batches:
        for start in range(0, len(batch), _SLICE_ROWS):
            for cells in zip(*map(_to_cells, batch.slice(start, _SLICE_ROWS).columns), strict=True):
                row += 1
                for column, cell in enumerate(cells):
                    if isinstance(cell, str):
                        if sheet.write_string(row, column, cell):
                            raise _create_cell_length_error(batch.schema.names[column], cell)
                    elif cell is not None:
                        sheet.write_number(row, column, cell)
    return row


def _to_cells(column: pa.Array) -> list[Any]:
    """Each value as a number that a sheet can hold, as text, or as None."""
    column_type = column.type
    if pa.types.is_list(column_type):
        return [", ".join(map(_format_list_item, items)) for items in column.to_pylist()]
    if pa.types.is_floating(column_type):
        return [value if value is None or math.isfinite(value) else str(value) for value in column.to_pylist()]
    if pa.types.is_integer(column_type) or pa.types.is_decimal(column_type):
        return [value if value is None or _is_exact_in_excel(value) else str(value) for value in column.to_pylist()]
    return list(column.cast(pa.string()).to_pylist())


def _is_exact_in_excel(number: int | Decimal) -> bool:
    if isinstance(number, int):
        return bool(abs(number) < 10**_EXACT_DIGITS)
    return len(number.as_tuple().digits) <= _EXACT_DIGITS


def _format_list_item(item: int | str | None) -> str:
    """An item in a list, quoted as in CSV where the list would otherwise be ambiguous. A missing label is blank."""
    if isinstance(item, str) and _NEEDS_QUOTES.search(item):
        return '"' + item.replace('"', '""') + '"'
    return "" if item is None else str(item)


def _create_cell_length_error(column: str, cell: str) -> InvalidInput:
    return InvalidInput(
        f"a cell of a sheet holds 32,767 characters, and one in the column {column} would have {len(cell):,}; "
        "make `output` a directory or a .parquet, .arrow or .csv file"
    )
