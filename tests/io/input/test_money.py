"""Numbers as spreadsheets display them, in conditions, values, expressions and bins."""

import random
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import fimjob
from fimjob.errors import InvalidInput

LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}
# The group separator, the decimal separator, and the templates for positive and negative values.
STYLES = [
    (",", ".", "${}", "-${}"),
    (",", ".", "$ {} ", "$ ({})"),
    (",", ".", "£{}", "(£{})"),
    ("'", ".", "{}", "{}-"),
    (".", ",", "{} €", "-{} €"),
    (".", ",", "R$ {}", "R$ -{}"),
    ("\u202f", ",", "{}\xa0€", "−{}\xa0€"),
    ("", ",", "{}", "({})"),
]


@pytest.fixture
def write_cells(write_file):
    def write(cells, separator=";"):
        rows = [("order", "item", "net"), *((order, "tea", f'"{cell}"') for order, cell in enumerate(cells))]
        return write_file("".join(separator.join(map(str, row)) + "\n" for row in rows))

    return write


def sum_values(source, value_column="net", **options):
    [row] = fimjob.itemsets(source, value_column=value_column, min_count=1, **options, **LONG_OPTIONS)
    return Decimal(str(row["value"]))


@pytest.mark.parametrize("style", STYLES)
def test_sums_of_money_equal_decimal(write_cells, any_budget, style):
    group_separator, decimal_separator, positive, negative = style
    generator = random.Random(STYLES.index(style))
    values = [Decimal(generator.randint(-(limit := 10 ** generator.randint(1, 8)), limit)) for _ in range(400)]
    values = [value.scaleb(-generator.choice([0, 2, 3])) for value in values]
    separators = str.maketrans({",": group_separator, ".": decimal_separator})
    cells = [(negative if value < 0 else positive).format(f"{abs(value):,}".translate(separators)) for value in values]
    assert sum_values(write_cells(cells), where="net > -500") == sum(value for value in values if value > -500)


@pytest.mark.parametrize(
    ("cells", "options", "total"),
    [
        (["1.500", "3,50"], {}, "1503.5"),
        (["1,500", "3.50"], {}, "1503.5"),
        (["1,500", "0,250"], {}, "1.75"),
        (["1.500", "1.000.000"], {}, "1001500"),
        (["₹1,23,456.50", "₹1,000"], {}, "124456.5"),
        (["1,234", "5"], {"decimal_separator": "."}, "1239"),
        (["1,234", "5"], {"decimal_separator": ","}, "6.234"),
        (["1.234", "5"], {"decimal_separator": ","}, "1239"),
        (["1.500", "3,50"], {"value_column": "net * 2.000"}, "3007"),
        (["1.500", "3,50"], {"where": "net > 1.200,50"}, "1500"),
        (["$9.00", "$50.00"], {"where": "net > $10"}, "50"),
        (["$5", "€7"], {"where": "order = 0"}, "5"),
    ],
)
def test_the_column_or_the_option_decides_the_decimal_separator(write_cells, cells, options, total):
    assert sum_values(write_cells(cells), **options) == Decimal(total)
    assert sum_values(pd.DataFrame({"order": [0, 1], "item": "tea", "net": cells}), **options) == Decimal(total)


@pytest.mark.parametrize(
    "options",
    [
        {"value_column": "net"},
        {"value_column": "net * order"},
        {"where": "net > 0"},
        {"attribute_columns": "net", "bins": "net=3"},
    ],
)
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "5"], "'net' holds '1,234', whose separator may mark decimals or thousands; set decimal_separator"),
        (["1.234", "5"], "'1.234', whose separator may mark"),
        (["1.500", *"5" * 400, "3,50"], "'1.500'.* and '3,50'.*; set decimal_separator=.,"),
        (["1.500", "2.5", "3,50"], "save the column in one format"),
        (["$5", *"5" * 400, "€5"], r"two currencies, in '\$5' and '€5'"),
    ],
)
def test_an_ambiguous_column_stops_the_job(write_cells, cells, message, options):
    with pytest.raises(InvalidInput, match=message):
        fimjob.itemsets(write_cells(cells), min_count=1, **options, **LONG_OPTIONS)


@pytest.mark.parametrize("cell", ["1,23,4", "$5€", "(5", "-5-", "5%", "1.2.3", "1 23"])
def test_a_malformed_number_is_named(write_cells, cell):
    with pytest.raises(InvalidInput, match="which is not a plain number") as error:
        sum_values(write_cells([cell, "2.5"]))
    assert repr(cell) in str(error.value) and "missing" not in str(error.value)


def test_a_cell_anywhere_in_the_column_can_confirm_the_decimal_point(write_cells, any_budget):
    assert sum_values(write_cells(["1,500", *"0" * 400, "0.25"])) == Decimal("1500.25")


def test_a_plain_number_needs_no_option_in_a_comma_separated_file(write_cells):
    assert sum_values(write_cells(["1.234", "5"], ",")) == Decimal("6.234")
    with pytest.raises(InvalidInput, match="decimal_separator"):
        sum_values(write_cells(["$1.234", "$5"], ","))


def test_decimal_separator_does_not_change_typed_numbers(tmp_path):
    table = pa.table({"order": [1], "item": ["tea"], "net": [Decimal("1.234")]})
    assert sum_values(table, decimal_separator=",") == Decimal("1.234")
    book = openpyxl.Workbook()
    for row in [["order", "item", "net"], [1, "tea", 1.234], [2, "tea", "2.000 €"]]:
        book.active.append(row)
    book.save(tmp_path / "x.xlsx")
    assert sum_values(tmp_path / "x.xlsx", decimal_separator=",") == Decimal("2001.234")


def test_money_gets_bins_but_codes_that_resemble_it_stay_items(read_input, write_cells):
    options = {"layout": "attributes", "attribute_columns": ("net",)}
    result = read_input(write_cells(["1.500 €", "3,50 €", "(2,00 €)"]), bins=("net=0,100",), **options)
    assert result.has_baskets(["net=[100,inf)"], ["net=[0,100)"], ["net=[-inf,0)"])
    assert read_input(write_cells(["$5", "€1,234"]), **options).has_baskets(["net=$5"], ["net=€1,234"])


def test_a_sheet_needs_decimal_separator_for_ambiguous_text_but_not_for_numbers(tmp_path):
    def write_sheet(cell):
        pd.DataFrame({"order": [1], "item": "tea", "net": [cell]}).to_excel(tmp_path / "x.xlsx", index=False)
        return tmp_path / "x.xlsx"

    assert sum_values(write_sheet(1.125)) == Decimal("1.125")
    with pytest.raises(InvalidInput, match="whose separator may mark"):
        sum_values(write_sheet("1.125"))


def test_a_joined_table_has_its_own_decimal_separator(write_file):
    lines = write_file("order,item,quantity\n1,tea,0.5\n2,tea,1.250\n")
    prices = write_file("item;price\ntea;1.000 €\njam;2,50 €\n", "prices.csv")
    assert sum_values(lines, "quantity * price", join=str(prices)) == 1750
    assert sum_values(lines, "price", labels=prices) == 2000


@pytest.mark.parametrize("expression", ["price + fee", "quantity * price - fee"])
def test_a_sum_of_columns_with_two_currencies_stops_the_job(expression):
    lines = pa.table({"order": [1], "item": ["tea"], "quantity": [2], "price": ["$5"], "fee": ["€1"]})
    with pytest.raises(InvalidInput, match=r"two currencies, in '\$5' and '€1'"):
        fimjob.itemsets(lines, value_column=expression, min_count=1, **LONG_OPTIONS)
    [row] = fimjob.itemsets(lines, value_column="price * fee", min_count=1, **LONG_OPTIONS)
    assert row["value"] == 5
