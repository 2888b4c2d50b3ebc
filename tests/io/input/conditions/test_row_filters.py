"""`where`, `max_basket_size` and labels."""

import io

import pandas as pd
import pytest

from fimjob.errors import InvalidInput
from fimjob.spec.input import Input

SALES = """order,sku,name,quantity,unit price,day,country
1,10,Tea,2,2.50,2024-01-05,France
1,20,Jam,1,10,2024-01-05,France
C2,10,tea?,-1,2.5,2024-02-01,United Kingdom
3,10,Tea,12,0.99,2024-03-09,
3,30,,1,7,2024-03-09,
"""
LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "sku"}


@pytest.fixture(params=["text", "typed"])
def sales(request, write_file):
    return write_file(SALES) if request.param == "text" else pd.read_csv(io.StringIO(SALES), parse_dates=["day"])


@pytest.mark.parametrize(
    ("where", "baskets"),
    [
        (["quantity > 0"], [[10, 20], [10, 30]]),
        (["Quantity>=2", "unit price < 2"], [[10]]),
        (["quantity < 1.5"], [[20], [10], [30]]),
        (["'unit price' = 2.5"], [[10], [10]]),
        (["country == 'United Kingdom'"], [[10]]),
        (["country != France"], [[10], [10, 30]]),
        (["country != ''"], [[10, 20], [10]]),
        (["country in (France, 'United Kingdom')"], [[10, 20], [10]]),
        (["sku not in (10, 20)"], [[30]]),
        (["order not startswith C"], [[10, 20], [10, 30]]),
        (["name contains ea"], [[10], [10], [10]]),
        (["day >= 2024-02-01"], [[10], [10, 30]]),
    ],
)
def test_where_keeps_the_rows_that_meet_every_condition(read_input, sales, where, baskets):
    assert read_input(sales, where=tuple(where), **LONG_OPTIONS).has_baskets(*baskets)


def test_where_and_max_basket_size_report_what_they_dropped(read_input, sales):
    result = read_input(sales, where=("sku != 20",), max_basket_size=1, **LONG_OPTIONS)
    assert result.has_baskets([10], [10])
    assert "`where` dropped 1 row" in result.notes and "dropped 1 basket of more than 1" in result.notes


def test_max_basket_size_counts_distinct_items(read_input):
    assert read_input([[1, 1, 1, 2], [1, 2, 3], []], max_basket_size=2).has_baskets([1, 2], [])


def test_where_parses_a_decimal_comma_and_rejects_an_ambiguous_one(read_input, write_file):
    assert read_input(write_file("order;sku;p\n1;10;2,55\n1;20;0,5\n"), where=("p > 1",), **LONG_OPTIONS).has_baskets(
        [10]
    )
    with pytest.raises(InvalidInput, match="'1,234', whose separator may mark decimals or thousands"):
        read_input(write_file("order;sku;p\n1;10;1,234\n"), where=("p > 1",), **LONG_OPTIONS)


def test_where_rejects_dates_that_do_not_sort(read_input, write_file):
    with pytest.raises(InvalidInput, match="'01/02/2024' is not a date"):
        read_input(write_file("order,sku,day\n1,10,01/02/2024\n"), where=("day > 2024-01-01",), **LONG_OPTIONS)


def test_where_applies_to_ragged_lines(read_input, write_file):
    assert read_input(
        write_file("web,a,b\nshop,c\nweb,b\n"), layout="baskets", ignore_columns=(1,), where=("1 = web",)
    ).has_baskets("ab", "b")


@pytest.mark.parametrize(
    "options",
    [
        {"where": ("quantity",)},
        {"where": ("a > 1 and b < 2",)},
        {"encoding": "klingon"},
        {"separator": "::"},
        {"layout": "one-hot", "item_column": "x"},
        {"labels_key": "x"},
    ],
)
def test_invalid_options_are_rejected_before_any_reading(options):
    with pytest.raises(InvalidInput):
        Input(**options)


def test_rows_without_an_item_or_key_are_skipped_and_reported(read_input, write_file):
    result = read_input(write_file("order,sku\n1,a\n,b\n2,\n,\n"), **LONG_OPTIONS)
    assert result.has_baskets("a")
    assert "skipped 2 rows" in result.notes


@pytest.mark.parametrize("tiny", [False, True])
def test_a_code_takes_its_most_frequent_name(read_input, sales, tiny):
    assert read_input(sales, tiny, label_column="name", **LONG_OPTIONS).labels == {10: "Tea", 20: "Jam", 30: None}


def test_names_come_from_a_separate_file(read_input, write_file, sales):
    two_column_path = str(write_file("code,title\n10,Tea\n30,Rye\nx,Other\n", "two.csv"))
    assert read_input(sales, labels=two_column_path, **LONG_OPTIONS).labels == {10: "Tea", 20: None, 30: "Rye"}
    three_column_path = str(write_file("aisle;title;SKU\n1;Tea;10\n", "three.csv"))
    assert read_input(sales, labels=three_column_path, label_column="title", **LONG_OPTIONS).labels[10] == "Tea"
    assert read_input([[10]], labels=three_column_path, label_column="title", labels_key="sku").labels == {10: "Tea"}
    with pytest.raises(InvalidInput, match="`label_column`"):
        read_input(sales, labels=three_column_path, **LONG_OPTIONS)
