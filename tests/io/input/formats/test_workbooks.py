"""Workbook formats, sheets and slices, and the cells that hold no plain value: errors, formulas and merged ranges."""

import re
import struct
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import fimjob
from fimjob.errors import InvalidInput, NotEnoughMemory
from fimjob.plan.memory import Budget

CASES = Path(__file__).parents[1] / "cases"
LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}
HEADER = ["order", "item", "note"]


@pytest.fixture
def make_workbook(tmp_path):
    def write_workbook(*rows, merged=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(path := tmp_path / "x.xlsx")
        return path

    return write_workbook


def test_an_error_cell_fails_the_job_unless_it_is_named_as_missing(read_input, make_workbook):
    path = make_workbook(HEADER, [1, "tea"], [1, "#N/A"], [2, "jam"])
    with pytest.raises(InvalidInput, match=r"row 3, column 2 holds the error #N/A.*`missing=#N/A`"):
        read_input(path, **LONG_OPTIONS)
    assert read_input(path, missing=("#N/A",), **LONG_OPTIONS).has_baskets(["tea"], ["jam"])


@pytest.mark.parametrize("cell", ["#DIV/0!", "=1+1"])
def test_an_invalid_cell_matters_only_in_a_column_that_is_used(read_input, make_workbook, cell):
    path = make_workbook(HEADER, [1, "tea", cell], [2, "jam", "x"])
    assert read_input(path, **LONG_OPTIONS).has_baskets(["tea"], ["jam"])
    assert read_input(path, layout="attributes", attribute_columns=("item",)).has_baskets(["item=tea"], ["item=jam"])
    assert read_input(path, layout="baskets", ignore_columns=("order", "note")).has_baskets(["tea"], ["jam"])
    for options in ({"layout": "attributes"}, {"layout": "baskets", "ignore_columns": ("order",)}):
        with pytest.raises(InvalidInput, match="row 2, column 3"):
            read_input(path, **options)
    with pytest.raises(InvalidInput, match="row 2, column 3"):
        read_input(path, where=("note != x",), **LONG_OPTIONS)


@pytest.mark.parametrize(
    ("rows", "location"),
    [
        ([["tea", "jam"], ["tea"], ["=A1"]], "row 3, column 1"),
        ([["tea", "jam"], ["tea", "jam", "=A1"]], "row 2, column 3"),
        ([[None, "tea", "jam"], ["=B1", "tea"]], "row 2, column 1"),
    ],
)
def test_a_formula_without_a_value_fails_the_job_even_outside_the_other_cells(
    read_input, make_workbook, rows, location
):
    with pytest.raises(InvalidInput, match=f"{location} is a formula with no stored value"):
        read_input(make_workbook(*rows), layout="baskets", header=False)


def test_a_formula_is_read_as_its_stored_value_but_not_as_a_placeholder(read_input, tmp_path):
    def write_formula(*stored_value):
        with xlsxwriter.Workbook(path := tmp_path / "x.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, HEADER)
            sheet.write(1, 0, 1)
            sheet.write_formula(1, 1, '="tea"', None, *stored_value)
        return path

    assert read_input(write_formula("tea"), **LONG_OPTIONS).has_baskets(["tea"])
    with pytest.raises(InvalidInput, match="row 2, column 2 is a formula with no stored value"):
        read_input(write_formula(), **LONG_OPTIONS)


@pytest.mark.parametrize("offset", [0, 2])
def test_the_merged_index_that_pandas_writes_is_filled(read_input, tmp_path, offset):
    lines = pd.DataFrame({"order": [1, 1, 1, 2, 3, 3], "item": list("abcabc"), "quantity": 1})
    lines.set_index(["order", "item"]).to_excel(path := tmp_path / "x.xlsx", startrow=offset, startcol=offset)
    assert read_input(path, **LONG_OPTIONS).has_baskets("abc", "a", "bc")


def test_a_merged_title_stays_a_title(read_input, make_workbook):
    path = make_workbook(
        ["Sales"], [], HEADER, [1, "tea", 5], [None, "jam", 6], [2, "tea", 7], merged=["A1:C2", "A4:A5"]
    )
    assert read_input(path, basket_columns=(1,), item_column=2).has_baskets(["tea", "jam"], ["tea"])


def test_a_merged_total_is_not_summed_once_for_each_line(make_workbook):
    rows = [[1, "tea", 30], [None, "jam"], [2, "jam", 20], [None, "tea"]]
    path = make_workbook(["order", "item", "total"], *rows, merged=["A2:A3", "C2:C3", "A4:A5", "C4:C5"])
    with pytest.raises(InvalidInput, match="total"):
        fimjob.pairs(path, value_column="total", min_count=1, **LONG_OPTIONS)


def test_sheets_with_different_column_orders_are_one_input(read_input, tmp_path):
    book = openpyxl.Workbook()
    sheets = {"Jan 24": [HEADER, [1, "tea", "x"]], "Notes": [["free text"]], "Feb 24": [["item", "order"], ["jam", 1]]}
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path := tmp_path / "x.xlsx")
    for selection in ("* 24", ("feb 24", "jan*", "Sheet", "Jan 24")):
        assert read_input(path, sheet=selection, **LONG_OPTIONS).has_baskets(["tea", "jam"])
    with pytest.raises(InvalidInput, match=r"sheet 'Notes' of .*x\.xlsx"):
        read_input(path, sheet="*", **LONG_OPTIONS)
    with pytest.raises(InvalidInput, match="has the sheets 'Sheet', 'Jan 24'"):
        read_input(path, sheet=("Jan 24", "Mar*"), **LONG_OPTIONS)


@pytest.mark.parametrize("has_references", [True, False])
def test_a_sheet_that_is_read_in_slices_equals_the_entire_sheet(make_workbook, monkeypatch, tmp_path, has_references):
    def format_row(number):
        cells = HEADER if number == 1 else [number // 2 if number % 2 == 0 else None, f"item {number % 5}"]
        xml = "".join(
            f"<c{f" r='{letter}{number}'" * has_references}" + ("/>" if cell is None else f' t="str"><v>{cell}</v></c>')
            for letter, cell in zip("BCD", cells, strict=False)
        )
        # The padding spreads few rows over several chunks of XML.
        return f"<row{f" r='{number}'" * has_references}>{xml}</row>{' ' * 4000}"

    letter = "B" if has_references else "A"
    merged = "".join(f'<mergeCell ref="{letter}{number}:{letter}{number + 1}"/>' for number in range(2, 2002, 2))
    rows = "".join(map(format_row, range(1, 2002)))
    sheet = f"<worksheet><sheetData>{rows}</sheetData><mergeCells>{merged}</mergeCells></worksheet>"
    with zipfile.ZipFile(make_workbook()) as source, zipfile.ZipFile(path := tmp_path / "y.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, sheet if name.endswith("sheet1.xml") else source.read(name))

    def count_pairs(task_bytes):
        budget = Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=1 << 26, threads=1, task_bytes=task_bytes)
        monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: budget)
        return [row["count"] for row in fimjob.pairs(path, basket_columns=1, item_column=2, min_count=1)]

    assert count_pairs(6 << 20) == count_pairs(1 << 28) == [200] * 5


def write_ods(path, *rows):
    with zipfile.ZipFile(CASES / "sheet.ods") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "content.xml":
                content = re.sub("(?s)<table:table-row.*</table:table-row>", "".join(rows), content.decode())
            target.writestr(name, content)
    return path


def format_ods_row(*cells, row_attributes="", first_cell_attributes=""):
    xml = "".join(
        f'<table:table-cell office:value-type="string" {first_cell_attributes * (index == 0)}><text:p>{cell}</text:p>'
        "</table:table-cell>"
        if cell
        else "<table:covered-table-cell/>"
        for index, cell in enumerate(cells)
    )
    return f"<table:table-row {row_attributes}>{xml}</table:table-row>"


def test_merged_cells_of_an_ods_sheet_are_filled(read_input, tmp_path):
    first_line = format_ods_row("A", "tea", first_cell_attributes='table:number-rows-spanned="2"')
    path = write_ods(tmp_path / "x.ods", format_ods_row("order", "item"), first_line, format_ods_row("", "jam"))
    assert read_input(path, **LONG_OPTIONS).has_baskets(["tea", "jam"])


def test_repeated_ods_cells_are_measured_before_they_are_loaded(read_input, tmp_path):
    row = format_ods_row("A", "tea", row_attributes='table:number-rows-repeated="1000000"')
    with pytest.raises(NotEnoughMemory, match="loaded entirely"):
        read_input(write_ods(tmp_path / "x.ods", row), **LONG_OPTIONS)


def write_xlsb(path, rows):
    """Write `rows`, which maps each row index to its cells' texts."""

    def encode_record(record_type, payload=b""):
        prefix = [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
        return bytes([*prefix, len(payload)]) + payload

    def encode_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    cells = b"".join(
        encode_record(0, struct.pack("<I", row_index) + bytes(13))
        + b"".join(encode_record(6, struct.pack("<II", index, 0) + encode_text(cell)) for index, cell in enumerate(row))
        for row_index, row in rows.items()
    )
    dimension = encode_record(148, struct.pack("<4I", 0, 2, 0, 1))
    sheet_entry = encode_record(156, struct.pack("<II", 0, 1) + encode_text("rId1") + encode_text("Sales"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.bin", sheet_entry + encode_record(144) + encode_record(157))
        archive.writestr(
            "xl/_rels/workbook.bin.rels",
            '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin" Type="http://schemas.openxmlformats'
            '.org/officeDocument/2006/relationships/worksheet"/></Relationships>',
        )
        archive.writestr(
            "xl/worksheets/sheet1.bin",
            encode_record(129) + dimension + encode_record(145) + cells + encode_record(146) + encode_record(130),
        )
    return path


def test_an_xlsb_workbook_is_read(read_input, tmp_path):
    path = write_xlsb(tmp_path / "x.xlsb", {0: HEADER[:2], 1: ["A", "tea"], 2: ["A", "jam"]})
    assert read_input(path, **LONG_OPTIONS).has_baskets(["tea", "jam"])


def test_a_far_cell_of_an_xlsb_workbook_is_measured_before_it_is_loaded(read_input, tmp_path):
    path = write_xlsb(tmp_path / "x.xlsb", {0: HEADER[:2], 1: ["A", "tea"], 999_999: ["note"] * 50})
    with pytest.raises(NotEnoughMemory, match=r"the 50,000,000 cells that the sheets of .*x\.xlsb span"):
        read_input(path, **LONG_OPTIONS)


def test_a_far_cell_of_an_xls_workbook_is_measured_before_it_is_loaded(read_input, write_file):
    content = (CASES / "sheet.xls").read_bytes()
    text_record = struct.pack("<HH", 0xFD, 10)
    position = content.rindex(text_record) + len(text_record)
    moved = content[:position] + struct.pack("<HH", 59_999, 249) + content[position + 4 :]
    with pytest.raises(NotEnoughMemory, match=r"the 15,000,000 cells that the sheets of .*far\.xls span"):
        read_input(write_file(moved, "far.xls"), **LONG_OPTIONS)


@pytest.mark.parametrize("name", ["sheet.xls", "sheet.ods"])
def test_a_truncated_workbook_is_rejected(read_input, write_file, name):
    with pytest.raises(InvalidInput, match="truncated or corrupt"):
        read_input(write_file((CASES / name).read_bytes()[:700], name))
