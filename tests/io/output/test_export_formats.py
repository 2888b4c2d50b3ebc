"""Workbooks, Arrow files and mlxtend's frames."""

import io
import math
import random
import sys
import zipfile
from datetime import date
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mlxtend.frequent_patterns import association_rules, fpgrowth
from python_calamine import CalamineWorkbook

import fimjob
from fimjob.errors import InvalidInput
from fimjob.io.output.formats.xlsx import write_xlsx
from fimjob.io.output.stored.result_data import PinnedFile
from fimjob.io.output.stored.xlsx import open_xlsx
from fimjob.io.storage import open_directory

pytestmark = pytest.mark.usefixtures("in_empty_directory")

SPECIAL_ITEMS = [
    "=1+1",
    "{=A1}",
    "http://a.b",
    'say "hi"',
    "a, b",
    "007",
    "7",
    "x\x01\ry\nz",
    "_x0041_",
    "<r>é🥑</r>",
    "inf",
]
RULES = {"min_count": 1, "min_confidence": 0, "max_length": 3, "measures": ["conviction", "confidence"]}
JOBS = [(fimjob.itemsets, {"min_count": 1, "max_length": 3}), (fimjob.pairs, {"min_count": 1}), (fimjob.rules, RULES)]


def round_rows(result):
    """Return the sorted rows with floats rounded, because a workbook stores only 16 digits."""
    rows = (
        {key: f"{value:.12g}" if isinstance(value, float) else value for key, value in row.items()} for row in result
    )
    return sorted(rows, key=repr)


@pytest.mark.parametrize("name", ["x.xlsx", "x.arrow"])
@pytest.mark.parametrize("items", [SPECIAL_ITEMS, [-3, 0, 4006381333931, 2**62 + 1]], ids=["text", "integers"])
@pytest.mark.parametrize(("job", "options"), JOBS)
def test_a_file_opens_with_the_rows_and_types_that_were_mined(name, items, job, options):
    baskets = [items, items[:2], items[1:]]
    expected = job(baskets, **options)
    for result in (job(baskets, output=name, **options), fimjob.open(name)):
        assert (result.kind, len(result), result.schema) == (expected.kind, len(expected), expected.schema)
        assert round_rows(result) == round_rows(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["x.xlsx", "x.arrow"])
def test_an_empty_result_keeps_its_columns(name):
    fimjob.pairs([["a"], ["b"]], min_count=1, output=name)
    assert (list(fimjob.open(name)), fimjob.open(name).schema.names[:3]) == ([], ["item_a", "item_b", "count"])


def test_a_sheet_has_readable_lists_under_a_frozen_header():
    fimjob.itemsets([["tea", "jam, red"]], min_count=1, min_length=2, output="x.xlsx")
    [sheet] = openpyxl.load_workbook("x.xlsx")
    assert (sheet.title, sheet.freeze_panes, sheet.auto_filter.ref) == ("itemsets", "A2", "A1:C2")
    assert list(sheet.values) == [("items", "count", "support"), ('"jam, red", tea', 1, 1)]


def test_text_is_never_a_formula_or_a_link():
    fimjob.pairs([SPECIAL_ITEMS], min_count=1, measures=["conviction", "odds_ratio"], output="x.xlsx")
    [sheet] = openpyxl.load_workbook("x.xlsx")
    assert {(cell.data_type, cell.hyperlink) for row in sheet["A:B"] for cell in row} == {("s", None)}
    rows = CalamineWorkbook.from_path("x.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert {item for row in rows[1:] for item in row[:2]} == set(SPECIAL_ITEMS)


def test_columns_of_any_type_round_trip_through_a_workbook():
    table = pa.table(
        {
            "day": [date(2026, 1, 31), None],
            "open": [True, False],
            "items": [["a", "b", "c"], ["d"]],
            "item_names": [[None, "", " x"], [None]],
            "count": [1, 2],
            "conviction": [math.inf, None],
            "value": pa.array([Decimal("0.10"), Decimal("12345678901234567890.12")], pa.decimal128(38, 2)),
        }
    )
    write_xlsx(stream := io.BytesIO(), "itemsets", table.schema, table.to_batches())
    Path("x.xlsx").write_bytes(stream.getvalue())
    _, groups = open_xlsx(PinnedFile(open_directory("."), "x.xlsx"))
    assert pa.Table.from_batches(read(None) for read in groups()) == table


def test_a_workbook_opens_after_another_program_has_edited_it():
    rows = list(fimjob.itemsets([list("abcdefghijklm")], min_count=1, output="x.xlsx"))
    workbook = openpyxl.load_workbook("x.xlsx")
    workbook.active.delete_rows(2)
    workbook.active.insert_cols(1)
    workbook.active["A1"] = "remarks"
    workbook.save("x.xlsx")
    assert list(fimjob.open("x.xlsx")) == rows[1:]
    assert len(rows) == 8191
    with zipfile.ZipFile("x.xlsx") as archive:  # The sheet is read one MiB at a time.
        assert archive.getinfo("xl/worksheets/sheet1.xml").file_size > 1 << 20


def test_more_rows_than_a_sheet_holds_are_rejected_before_any_is_written(monkeypatch):
    monkeypatch.setattr("xlsxwriter.Workbook", None)
    with pytest.raises(InvalidInput, match="a sheet holds 1,048,575 rows, and there are 1,048,576"):
        fimjob.itemsets([list(range(20)), [20]], min_count=1, output="x.xlsx")
    assert not list(Path().iterdir())


def test_text_that_a_cell_would_cut_short_is_rejected():
    with pytest.raises(InvalidInput, match="32,767 characters"):
        fimjob.itemsets([["a" * 20_000, "b" * 20_000]], min_count=1, output="x.xlsx")
    assert not list(Path().iterdir())


def test_a_workbook_may_exceed_the_write_buffer():
    baskets = [[random.Random(seed).randbytes(15_000).hex()] for seed in range(80)]
    assert sorted(row["items"] for row in fimjob.itemsets(baskets, min_count=1, output="x.xlsx")) == sorted(baskets)
    assert Path("x.xlsx").stat().st_size > 1 << 20


def test_a_missing_library_is_named_before_the_input_is_read(monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(ImportError, match=r"Writing xlsx needs the extra fimjob\[excel\]"):
        fimjob.itemsets((1 / 0 for _ in "x"), min_count=1, output="x.xlsx")


@pytest.mark.parametrize("name", ["x.xlsx", "x.arrow"])
def test_a_file_that_is_no_result_is_rejected(name):
    Path(name).write_text("nothing")
    with pytest.raises(InvalidInput, match=name):
        fimjob.open(name)


def test_an_arrow_file_goes_to_polars_and_back():
    result = fimjob.rules([SPECIAL_ITEMS], output="x.arrow", **RULES)
    assert fimjob.open("x.arrow").summary["baskets"] == 1
    pl.read_ipc("x.arrow").head(3).write_ipc("y.arrow")
    assert (len(fimjob.open("y.arrow")), list(fimjob.open("y.arrow"))) == (3, list(result)[:3])


@pytest.fixture
def one_hot():
    rng = random.Random(0)
    frame = pd.DataFrame([{item: rng.random() < 0.6 for item in "abcd"} for _ in range(49)])
    return frame.assign(always=True, with_a=frame["a"])


def assert_same_frame(actual, expected):
    def sort_frame(frame):
        keys = frame.select_dtypes(object).map(sorted).apply(lambda row: repr(list(row)), axis=1)
        return frame.loc[keys.sort_values().index].reset_index(drop=True)

    pd.testing.assert_frame_equal(sort_frame(actual), sort_frame(expected), atol=1e-12)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_to_mlxtend_gives_the_frames_that_mlxtend_does(one_hot):
    itemsets = fpgrowth(one_hot, min_support=0.1, use_colnames=True)
    rules = association_rules(itemsets, min_threshold=0)
    actual = fimjob.itemsets(one_hot, min_support=0.1).to_mlxtend()
    assert_same_frame(actual, itemsets)
    assert_same_frame(association_rules(actual, min_threshold=0), rules)
    assert_same_frame(
        fimjob.rules(one_hot, min_support=0.1, min_confidence=0, max_consequent_length=9).to_mlxtend(), rules
    )
    pairs = fimjob.pairs(one_hot, min_support=0.1).to_mlxtend()
    assert_same_frame(pairs, rules.merge(pairs[["antecedents", "consequents"]]))
    assert len(pairs) == 15


def test_to_mlxtend_names_the_measures_that_it_lacks():
    with pytest.raises(InvalidInput, match="without support and lift"):
        fimjob.rules([[1, 2]], **RULES).to_mlxtend()


def test_a_list_that_was_typed_into_a_workbook_keeps_all_its_items():
    fimjob.itemsets([["tea"]], min_count=1, output="x.xlsx")
    workbook = openpyxl.load_workbook("x.xlsx")
    for cell_text in ("tea,jam", " tea ,  jam ", '"jam, red",tea', '"big" tea, jam'):
        workbook.active.append([cell_text])
    workbook.save("x.xlsx")
    scored = fimjob.score("x.xlsx", [["tea"], ["tea", "jam"], ["tea", "jam, red"], ['"big" tea', "jam"]])
    assert [(row["items"], row["count"]) for row in scored][1:] == [
        (["jam", "tea"], 1),
        (["jam", "tea"], 1),
        (["jam, red", "tea"], 1),
        (['"big" tea', "jam"], 1),
    ]
