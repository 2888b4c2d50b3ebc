"""Finds the extent of each sheet in an xls or xlsb workbook.

The parsing library allocates a grid from a sheet's first cell to its last, so one far cell can take gigabytes.
"""

import struct
import zipfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

lazy import olefile

type _Cell = tuple[int, int]  # row, column

# The record types of [MS-XLS]. A cell's record starts with its row and column, and a run's ends with its last column.
_XLS_CELLS = frozenset({0x006, 0x0D6, 0x0FD, 0x203, 0x204, 0x205, 0x27E})
_XLS_CELL_RUN = 0x0BD
_XLS_END_OF_SHEET = 0x00A
_XLS_STREAMS = ("Workbook", "Book")
# The record types of [MS-XLSB]. A row's record starts with its index, and a cell's with its column.
_XLSB_ROW = 0
_XLSB_CELLS = range(2, 12)


def count_xls_grid_cells(stream: BinaryIO) -> int:
    """Return the number of cells in the grids of all sheets."""
    stream.seek(0)
    try:
        container = olefile.OleFileIO(stream)
        streams = [container.openstream(name).read() for name in _XLS_STREAMS if container.exists(name)]
    except olefile.olefile.OleFileError as error:
        raise ValueError(str(error)) from None
    return sum(_count_grid_cells(cells) for data in streams for cells in _iter_xls_sheets(data))


def count_xlsb_grid_cells(archive: zipfile.ZipFile) -> int:
    """Return the number of cells in the grids of all sheets."""
    names = (name for name in archive.namelist() if "worksheets/" in name and name.endswith(".bin"))
    return sum(_count_grid_cells(_iter_xlsb_cells(archive.read(name))) for name in names)


def _count_grid_cells(cells: Iterable[_Cell]) -> int:
    rows, columns = set[int](), set[int]()
    for row, column in cells:
        rows.add(row)
        columns.add(column)
    return (max(rows) - min(rows) + 1) * (max(columns) - min(columns) + 1) if rows else 0


def _iter_xls_sheets(data: bytes) -> Iterator[list[_Cell]]:
    cells: list[_Cell] = []
    position = 0
    while position + 4 <= len(data):
        record_type, size = struct.unpack_from("<HH", data, position)
        end = position + 4 + size
        if record_type in _XLS_CELLS or record_type == _XLS_CELL_RUN:
            row, column = struct.unpack_from("<HH", data, position + 4)
            cells.append((row, column))
            if record_type == _XLS_CELL_RUN:
                cells.append((row, *struct.unpack_from("<H", data, end - 2)))
        elif record_type == _XLS_END_OF_SHEET:
            yield cells
            cells = []
        position = end
    yield cells


def _iter_xlsb_cells(data: bytes) -> Iterator[_Cell]:
    row = position = 0
    while position < len(data):
        record_type, position = _read_varint(data, position)
        size, position = _read_varint(data, position)
        if record_type == _XLSB_ROW:
            [row] = struct.unpack_from("<I", data, position)
        elif record_type in _XLSB_CELLS:
            yield row, struct.unpack_from("<I", data, position)[0]
        position += size


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number at `position`, whose bytes have seven bits each, and the position after it."""
    number = 0
    for index, byte in enumerate(data[position : position + 4]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise ValueError(f"the record header at byte {position} is invalid")
