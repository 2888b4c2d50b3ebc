"""Exports as shops and offices write them: money, several item columns, workbooks and JSON arrays."""

import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.spec.loading.manifest import from_spec

CASES = Path(__file__).with_name("cases")
SALES = "--basket-column sale --item-column item --min-count 1"
CLAIMS = "codes.csv --basket-column claim --min-count 2"
DIAGNOSIS_PAIRS = {("A10", "B20"): 3, ("A10", "C30"): 3, ("B20", "C30"): 2}
LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}


@pytest.fixture
def mine_case(run_command_line, tmp_path):
    """Return a function that runs a command line in a copy of `CASES`, and opens its result."""
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)

    def run(line):
        cli_result = run_command_line(f"{line} -o result --overwrite")
        assert cli_result.exit_code == 0, cli_result.output
        return fimjob.open("result")

    return run


def get_counts(result):
    return {tuple(sorted(row.get("items") or (row["item_a"], row["item_b"]))): row["count"] for row in result}


@pytest.mark.parametrize(("line", "value"), [("dollars.csv", 14), ("thousands.csv --where 'net > 0'", 1212)])
def test_money_is_summed_as_the_export_writes_it(mine_case, line, value):
    [row] = mine_case(f"pairs {line} {SALES} --value-column net")
    assert ({row["item_a"], row["item_b"]}, row["count"], row["value"]) == ({"bun", "tea"}, 2, value)


@pytest.mark.parametrize(
    ("line", "basket_count", "counts"),
    [
        (f"pairs {CLAIMS} --item-column dx_1 --item-column dx_2 --item-column dx_3", 4, DIAGNOSIS_PAIRS),
        (f"pairs {CLAIMS} --item-column 'dx_*'", 4, DIAGNOSIS_PAIRS),
        ("pairs codes.csv --item-column 'DX*' --min-count 2", 4, DIAGNOSIS_PAIRS),
        (
            "pairs two-sheets.xlsx --basket-column invoice --item-column item --sheet '*' --min-count 2",
            3,
            {("bun", "tea"): 2},
        ),
        (f"pairs sheet.ods {SALES}", 2, {("bun", "tea"): 2}),
        (f"pairs sheet.xls {SALES}", 2, {("bun", "tea"): 2}),
        ("pairs array.json --item-column items --min-count 2", 2, {("bun", "tea"): 2}),
        (
            r"itemsets counted.csv --item-column description --item-separator , --item-pattern '(?:\d+ x )?(.+)' "
            "--min-count 2",
            4,
            {("Tea",): 3, ("Bun",): 3, ("Bun", "Tea"): 3},
        ),
        (
            "itemsets quantities.basket --item-pattern '([^=]+)' --min-count 2",
            4,
            {("tea",): 3, ("bun",): 3, ("jam",): 2, ("bun", "tea"): 3},
        ),
    ],
)
def test_a_case_gives_the_expected_counts(mine_case, line, basket_count, counts):
    result = mine_case(line)
    assert (result.summary["baskets"], get_counts(result)) == (basket_count, counts)


def test_a_sqlite_database_is_named_in_the_error(run_command_line):
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.execute("create table sales (sale, item)")
    cli_result = run_command_line(f"pairs shop.db {SALES}")
    assert cli_result.exit_code == 2 and "is a SQLite database" in cli_result.output


@pytest.mark.parametrize("tiny", [False, True])
def test_several_item_columns_combine_with_conditions_on_them(read_input, write_file, tiny):
    path = write_file("order,a,b,c\n" + "".join(f"{n},1,,NA\n{n},2,1,3\n{n},9,4,\n" for n in range(60)))
    options = {"basket_columns": ("order",), "item_column": ("a", "b", "c"), "missing": ("NA",)}
    assert read_input(path, tiny, where=("a != 9",), **options).has_baskets(*[[1, 2, 3]] * 60)


def test_item_columns_may_mix_single_items_lists_and_types(read_input):
    table = pa.table({"main": ["tea", None, None], "sides": [["jam", "bun"], [], None], "code": [7, None, None]})
    assert read_input(table, item_column=("main", "sides", "code")).has_baskets(["tea", "jam", "bun", "7"], [])
    numbers = pd.DataFrame({"dx1": [1, 2], "dx2": [3.0, None], "dx3": [None, None]})
    assert read_input(numbers, item_column="dx*").has_baskets([1, 3], [2])
    assert read_input(numbers, item_column="*1").has_baskets([1], [2])
    assert read_input(pd.DataFrame({"a": ["x|y"], "b": ["z"]}), item_column="*", item_separator="|").has_baskets("xyz")


def test_several_item_columns_are_joined_to_the_item_table():
    options = {"basket_columns": "claim", "item_column": "dx_*", "min_count": 1}
    labels = pd.DataFrame({"code": ["A10", "B20", "C30"], "chapter": ["a", "b", "b"]})
    assert get_counts(fimjob.pairs(CASES / "codes.csv", labels=labels, level="chapter", **options)) == {("a", "b"): 4}


def test_a_wildcard_selects_ignored_attribute_and_binned_columns(read_input, write_file):
    path = write_file("id,q1,q2,note 1,note 2,a*\n1,5,7,x,y,z\n")
    options = {"layout": "attributes", "header": True}
    assert read_input(path, ignore_columns=("id", "note*", "a*"), **options).has_baskets(["q1=5", "q2=7"])
    assert read_input(path, attribute_columns=("q*",), ignore_columns=("q1",), **options).has_baskets(["q2=7"])
    assert read_input(path, attribute_columns=("q*",), bins=("q*=6",), **options).has_baskets(
        ["q1=[-inf,6)", "q2=[6,inf)"]
    )
    assert read_input(path, attribute_columns=("q1*q2",), **options).has_baskets(["q1 * q2=35"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"item_column": "icd_*"}, "has no column 'icd_"),
        ({"item_column": "dx_*", "ignore_columns": "dx*"}, "exclude all columns that 'dx_"),
        ({"item_column": "dx_*", "value_column": "paid"}, "value_column needs one item per row"),
        ({"item_column": ["dx_1", "claim"]}, "'claim' cannot be both"),
        ({"item_column": "dx_1", "item_pattern": "(A"}, "is not a regular expression"),
        ({"item_column": "dx_1", "item_pattern": "A"}, "needs a group"),
        ({"item_column": "dx_1", "item_pattern": "([AB])"}, "does not match the start of the item 'C30'"),
        ({"layout": "attributes", "item_pattern": "(.)"}, "does not go with"),
        ({"item_column": "dx_1", "as_of": "31/12/2024"}, "as_of must be a date such as 2024-12-31"),
    ],
)
def test_an_invalid_option_is_named(options, message):
    with pytest.raises(InvalidInput, match=message):
        fimjob.pairs(CASES / "codes.csv", basket_columns="claim", min_count=1, **options)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("7-a,7-b,8-a\n8-c\n", {}),
        ("x,7-a,8-a\nx,8-c,-\n", {"ignore_columns": (1,), "missing": ("-",), "layout": "baskets", "header": False}),
        ("7-a,7-b,8-a\n1,1,1\n0,0,1\n", {"layout": "one-hot"}),
        ("order,item\n1,7-a\n1,7-b\n1,8-a\n2,8-c\n2,tip\n", {"where": ("item contains -",), **LONG_OPTIONS}),
        ([["7-a", "7-b", "8-a"], ["8-c"]], {"item_type": "integer"}),
    ],
)
def test_an_item_pattern_applies_in_every_layout(read_input, write_file, source, options):
    source = write_file(source) if isinstance(source, str) else source
    assert read_input(source, item_pattern=r"(\d+)-", **options).has_baskets([7, 8], [8])


def test_an_item_pattern_precedes_the_item_table_and_keeps_values():
    lines = pd.DataFrame({"order": 1, "item": ["tea/S", "tea/L", "jam/S"], "net": [1, 2, 4]})
    options = {"item_pattern": "([a-z]+)", "value_column": "net", "labels": {"tea": "Tea", "jam": "Jam"}}
    [row] = fimjob.pairs(lines, min_count=1, **options, **LONG_OPTIONS)
    assert ({row["item_a_name"], row["item_b_name"]}, row["value"]) == ({"Tea", "Jam"}, 7)


@pytest.mark.parametrize("tiny", [False, True])
def test_basket_where_not_keeps_the_baskets_that_basket_where_drops(read_input, write_file, tiny):
    lines = [(n, item, "refund" if (n % 3, item) == (0, "b") else "") for item in "ab" for n in range(90)]
    path = write_file("order,item,kind\n" + "".join(f"{n},{item}{n},{kind}\n" for n, item, kind in lines))
    result = read_input(path, tiny, basket_where_not=("kind != sale",), basket_where=("order < 60",), **LONG_OPTIONS)
    assert result.has_baskets(*([f"a{n}", f"b{n}"] for n in range(60) if n % 3))
    assert "`basket_where` and `basket_where_not` dropped 50 baskets" in result.notes


def test_basket_where_not_applies_to_rows_partitions_and_the_item_table(read_input, write_file, tmp_path):
    table = pa.table({"items": [["a"], ["b"], ["c"]], "kind": ["refund", None, "sale"]})
    assert read_input(table, basket_where_not=("kind = refund",)).has_baskets("b", "c")
    labels = str(write_file("item,kind\na,gift\nb,food\n", "labels.csv"))
    assert read_input([["a", "b"], ["b", "c"]], labels=labels, basket_where_not=("kind = gift",)).has_baskets("bc")
    write_file("order,item\n1,a\n2,b\n", "lines/kind=sale/0.csv")
    write_file("order,item\n1,c\n", "lines/kind=refund/0.csv")
    options = {"where": ("kind = sale",), "basket_where_not": ("item = c",)}
    assert read_input(tmp_path / "lines", **options, **LONG_OPTIONS).has_baskets("b")


@pytest.mark.parametrize("as_of", ["2024-03-01", date(2024, 3, 1)])
def test_as_of_is_the_date_that_today_stands_for(as_of):
    lines = pd.DataFrame({"order": [1, 2, 3], "item": list("abc"), "day": ["2024-02-27", "2024-02-28", "2024-03-01"]})
    options = {"where": "day >= today-2d", "basket_where_not": "day = today", "as_of": as_of}
    assert get_counts(fimjob.itemsets(lines, min_count=1, **options, **LONG_OPTIONS)) == {("b",): 1}
    job = from_spec({"input": {"path": "x", "where": ["day < today"], "asOf": as_of}, "pairs": {"minCount": 1}})
    assert job.input.where == ("day < 2024-03-01",)


def test_a_header_with_numbered_names_above_codes_gets_the_message_for_named_columns(run_command_line):
    cli_result = run_command_line(f"pairs '{CASES / 'numeric-header.csv'}' --min-count 1")
    assert cli_result.exit_code == 2 and "it has named columns. Its columns are 'year', 'month'" in cli_result.output


@pytest.mark.parametrize("options", [{}, {"item_column": "items"}])
def test_a_column_of_space_separated_numbers_points_to_item_separator(options):
    frame = pd.DataFrame({"items": ["1 2 5", "2 4", "2", "1 2 4"]})
    with pytest.raises(InvalidInput, match='item_column="items", item_separator=" "'):
        fimjob.pairs(frame, min_count=2, **options)
    assert len(fimjob.pairs(frame, min_count=2, item_column="items", item_separator=" ")) == 2


def test_a_pivot_table_of_quantities_points_to_one_hot():
    lines = pd.DataFrame({"order": [11, 11, 12, 13, 13, 14], "item": list("abcabc"), "quantity": [2, 3, 1, 2, 4, 6]})
    pivot = lines.pivot_table(index="order", columns="item", values="quantity")
    with pytest.raises(InvalidInput, match=r'Set\n  if .* quantities: layout="one-hot"\n'):
        fimjob.pairs(pivot, min_count=1)
    with pytest.raises(InvalidInput, match=r'quantities: layout="one-hot", ignore_columns=\["order"\]'):
        fimjob.pairs(pivot.fillna(0).reset_index(), min_count=1)


@pytest.mark.parametrize(("option", "suggestion"), [("weight_column", None), ("item_colum", "item_column")])
def test_an_unknown_option_gets_a_suggestion_only_if_one_is_close(run_command_line, option, suggestion):
    with pytest.raises(TypeError, match=f"did you mean {suggestion}" if suggestion else "; choose from"):
        fimjob.pairs([[1, 2]], min_count=1, **{option: "x"})
    output = run_command_line(f"pairs x.csv --{option.replace('_', '-')} x").output
    assert ("Did you mean --item-column" in output.replace("'", "")) if suggestion else ("Did you mean" not in output)


def test_a_result_recommends_from_the_attribute_columns_that_a_wildcard_named():
    lines = pd.DataFrame({"order": [1, 2], "item": ["tea", "jam"], "day name": ["Mon", "Tue"]})
    rules = fimjob.rules(
        lines, attribute_columns="day*", consequent="tea", min_count=1, min_confidence=1, **LONG_OPTIONS
    )
    recommendations = rules.recommend(pd.DataFrame({"order": [7], "item": ["bun"], "day name": ["Mon"]}))
    assert len(recommendations) == 1
