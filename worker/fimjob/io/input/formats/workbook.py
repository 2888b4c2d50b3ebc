"""Loads the sheets of an xlsx, xlsb, xls or ods workbook with python-calamine, after checking the memory for it."""

import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

lazy from python_calamine import CalamineError, CalamineWorkbook

from fimjob.errors import InvalidInput
from fimjob.extras import require_extra
from fimjob.io.input.files.archive import detect_workbook_format, open_archive
from fimjob.io.input.files.file import File
from fimjob.io.input.formats.binary_scan import count_xls_grid_cells, count_xlsb_grid_cells
from fimjob.io.input.formats.ods_scan import CellRange, OdsScan
from fimjob.io.input.formats.xlsx_scan import XlsxPackage
from fimjob.io.input.table import match_names
from fimjob.plan.memory import MIB, Budget

# The library's bytes for each uncompressed byte of an xls or xlsb file. A number's record may take only 6 bytes.
_BINARY_MEMORY_FACTOR = 24
# Its bytes for each cell of a grid, empty or not: a value and a formula, and one copy of the value.
_GRID_CELL_BYTES = 96


class Sheet(NamedTuple):
    """`iter_slices()` yields the library's sheet objects for consecutive ranges of rows, and can be called again.

    The slices report their merged ranges if `has_merged_cells`. `merged_ranges` has those that the library omits.
    """

    iter_slices: Callable[[], Iterable[Any]]
    has_merged_cells: bool = False
    merged_ranges: Sequence[CellRange] = ()
    uncomputed_cells: Sequence[int] = ()


@contextmanager
def open_workbook(stream: BinaryIO, file: File, is_zip: bool, budget: Budget) -> Iterator[Workbook]:
    """Open the workbook. Parsing errors inside the `with` block are raised as `InvalidInput`."""
    require_extra("excel", "python_calamine", "Reading a workbook")
    require_extra("excel", "olefile", "Reading a workbook")
    try:
        with ExitStack() as stack:
            archive = stack.enter_context(open_archive(stream, file, budget)) if is_zip else None
            yield Workbook(stream, archive, file, budget)
    except (ParseError, ExpatError, CalamineError, KeyError, ValueError, struct.error) as error:
        if isinstance(error, InvalidInput):
            raise
        raise InvalidInput(f"{file} is truncated or corrupt, or not a workbook: {error}") from None


class Workbook:
    """A workbook in `stream`. `archive` is None for xls, which is not a zip archive."""

    def __init__(self, stream: BinaryIO, archive: zipfile.ZipFile | None, file: File, budget: Budget) -> None:
        self._stream = stream
        self._file = file
        workbook_format = archive and detect_workbook_format(archive)
        self._package = XlsxPackage(archive, file, budget) if archive and workbook_format == "xlsx" else None
        self._ods_scan = OdsScan(archive, file, budget) if archive and workbook_format == "ods" else None
        if not (self._package or self._ods_scan):
            size = sum(entry.file_size for entry in archive.infolist()) if archive else file.size
            if (required_bytes := _BINARY_MEMORY_FACTOR * size) > MIB:
                budget.require(required_bytes, f"the workbook {file}, which unlike CSV or xlsx is loaded entirely")
            cell_count = count_xlsb_grid_cells(archive) if archive else count_xls_grid_cells(stream)
            if (grid_bytes := _GRID_CELL_BYTES * cell_count) > MIB:
                budget.require(grid_bytes, f"the {cell_count:,} cells that the sheets of {file} span, empty or not")

    def select_sheets(self, patterns: Sequence[str]) -> list[str]:
        """Return the names that `patterns` match or, if there are none, the name of the only sheet that has cells."""
        names: list[str] = list(self._package.sheet_paths) if self._package else self._library_workbook.sheet_names
        if patterns:
            matches = [match_names(pattern, names) for pattern in patterns]
            if all(matches):
                return [names[index] for index in sorted(set[int]().union(*matches))]
        elif len(selected := names if len(names) == 1 else list(filter(self._has_cells, names))) == 1:
            return selected
        raise InvalidInput(
            f"{self._file} has the sheets {', '.join(map(repr, names))}; choose one, as in `sheet={''.join(names[:1])}`"
        )

    def load_sheet(self, name: str) -> Sheet:
        if self._ods_scan:
            sheet = self._library_workbook.get_sheet_by_name(name, load_merged_cells=False)
            return Sheet(lambda: [sheet], merged_ranges=self._ods_scan.merged_ranges[name])
        package = self._package
        scan = package and package.scan_sheet(name)
        has_merged_cells = not scan or scan.has_merged_cells
        uncomputed_cells = scan.uncomputed_cells if scan else ()
        load = partial(self._load_from_stream, name=name, has_merged_cells=has_merged_cells)
        if package and scan and scan.slices:
            return Sheet(
                lambda: map(load, package.iter_slice_workbooks(name, scan)), has_merged_cells, (), uncomputed_cells
            )
        # Opening an xls file parses all its sheets, so it is opened only once.
        sheet = (
            load(self._stream) if package else self._library_workbook.get_sheet_by_name(name, load_merged_cells=True)
        )
        return Sheet(lambda: [sheet], has_merged_cells, (), uncomputed_cells)

    def _has_cells(self, name: str) -> bool:
        return any(map(attrgetter("height"), self.load_sheet(name).iter_slices()))

    @cached_property
    def _library_workbook(self) -> Any:
        self._stream.seek(0)
        return CalamineWorkbook.from_filelike(self._stream)

    @staticmethod
    def _load_from_stream(stream: BinaryIO, name: str, has_merged_cells: bool) -> Any:
        stream.seek(0)
        return CalamineWorkbook.from_filelike(stream).get_sheet_by_name(name, load_merged_cells=has_merged_cells)
