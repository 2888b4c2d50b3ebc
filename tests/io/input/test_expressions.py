"""Column expressions, wherever an option names a column."""

import random
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import fimjob
from fimjob.errors import InvalidInput

pytestmark = pytest.mark.filterwarnings("ignore:skipped", "ignore:baskets have just one item")

CASES = Path(__file__).parent / "cases"
ORDER_LINES = {"basket_columns": "order", "item_column": "item", "min_count": 1}


def evaluate(expression, options=None, **columns):
    """Return the expression's value in each row, as `group_by` reports it. An empty result gives None."""
    row_count = len(next(iter(columns.values())))
    table = pa.table({"order": range(row_count), "item": range(row_count), **columns})
    result = fimjob.itemsets(table, group_by=expression, **ORDER_LINES, **options or {}).to_arrow()
    values = {items[0]: value for items, value in zip(result["items"].to_pylist(), result[0].to_pylist(), strict=True)}
    return [values.get(row) for row in range(row_count)]


def sum_by_item(data, expression, **options):
    result = fimjob.itemsets(data, value_column=expression, max_length=1, **ORDER_LINES, **options).to_arrow()
    return {row["items"][0]: row["value"] for row in result.to_pylist()}


def test_the_value_of_a_line_is_its_quantity_times_its_price():
    result = fimjob.pairs(CASES / "price-quantity.csv", value_column="quantity * price", **ORDER_LINES)
    assert result.to_arrow()["value"].to_pylist() == [21.5]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a + b * c", 14),
        ("(a + b) * c", 20),
        ("c - b - a", -1),
        ("c - (b - a)", 3),
        ("a*b-c", 2),
        ("a * 10 + -1", 19),
        ("A * unit-price", 10),
        ("Price (USD) * a", 14),
        ('"unit-price" - a', 3),
        ("a * b", 99),
    ],
)
def test_operators_have_the_usual_precedence_and_a_column_with_that_very_name_wins(expression, expected):
    columns = {"a": [2], "b": [3], "c": [4], "unit-price": [5], "Price (USD)": [7], "a * b": [99]}
    assert evaluate(expression, **columns) == [expected]


def test_an_integer_is_a_position_only_in_a_file_without_a_header(write_file):
    path = write_file("A,tea,2,5\nB,tea,3,7\n")
    result = fimjob.itemsets(path, header=False, basket_columns=1, item_column=2, value_column="3 * 4", min_count=1)
    assert result.to_arrow()["value"].to_pylist() == [31]
    assert sum_by_item(write_file("order,item,a,b\nA,tea,2,5\n"), "a * 4") == {"tea": 8}


@pytest.mark.parametrize("operator", ["*", "+", "-"])
@pytest.mark.parametrize("column_type", [pa.string(), pa.float64(), pa.decimal128(12, 3)], ids=str)
@pytest.mark.parametrize("max_units", [10**4, 10**9], ids=["short", "long"])
def test_arithmetic_equals_decimal(operator, column_type, max_units):
    generator = random.Random(max_units)
    left, right = ([Decimal(generator.randint(-max_units, max_units)).scaleb(-3) for _ in range(50)] for _ in "lr")
    columns = {name: pa.array(map(str, cells)).cast(column_type) for name, cells in (("a", left), ("b", right))}
    expected = [{"*": a * b, "+": a + b, "-": a - b}[operator] for a, b in zip(left, right, strict=True)]
    assert [Decimal(str(value)) for value in evaluate(f"a {operator} b", **columns)] == expected


def test_a_condition_compares_the_decimal_result_and_not_a_rounded_float(write_file):
    path = write_file("order,item,a,b\nA,tea,0.1,0.2\nB,bun,0.1,0.3\n")
    assert sum_by_item(path, "a * 3", where="a + b = 0.3") == {"tea": 0.3}


def test_the_sum_keeps_the_type_of_integers_and_decimals():
    prices = pa.array([Decimal("0.10"), Decimal("19.99")], pa.decimal128(38, 2))
    table = pa.table({"order": [1, 2], "item": ["tea"] * 2, "quantity": [3, 2], "price": prices, "text": ["4", "5"]})
    assert repr(sum_by_item(table, "quantity * price")["tea"]) == "Decimal('40.28')"
    assert repr(sum_by_item(table, "quantity * text")["tea"]) == "22"


def test_an_empty_or_missing_operand_gives_an_empty_result(write_file):
    path = write_file("order,item,a,b\nA,tea,2,3\nA,bun,1,1\nB,tea,,3\nC,tea,NA,1\nD,tea, ,1\n")
    assert sum_by_item(path, "a + b", missing="NA") == {"tea": 5, "bun": 2}
    assert evaluate("a + b", a=[1.0, float("nan"), None], b=[1, 1, 1]) == [2, None, None]


def test_an_operand_can_be_a_column_of_the_item_table():
    table = pa.table({"order": [1, 1, 2], "item": ["tea", "bun", "tea"], "quantity": [2, 1, 3]})
    labels = {"tea": {"price": 1.1, "name": "Tea"}, "bun": {"price": 0.5, "name": "Bun"}}
    assert sum_by_item(table, "quantity * price", labels=labels) == {"tea": 5.5, "bun": 0.5}
    with pytest.raises(InvalidInput, match="'price \\* 2' of labels in the long layout"):
        fimjob.itemsets(table.select(["item"]), layout="baskets", labels=labels, where="price * 2 > 1", min_count=1)


TIMES = [datetime(2024, 1, 31, 9, 5), datetime(2024, 12, 30, 23, 59), None, datetime(1969, 12, 31, 0, 30)]
EXPECTED_PARTS = {
    "date": ["2024-01-31", "2024-12-30", None, "1969-12-31"],
    "month": ["2024-01", "2024-12", None, "1969-12"],
    "quarter": ["2024Q1", "2024Q4", None, "1969Q4"],
    "year": [2024, 2024, None, 1969],
    "week": ["2024-W05", "2025-W01", None, "1970-W01"],
    "weekday": ["Wed", "Mon", None, "Wed"],
    "hour": [9, 23, None, 0],
}


@pytest.mark.parametrize("function", EXPECTED_PARTS)
def test_date_functions_agree_on_timestamps_and_text(function):
    def format_times(pattern):
        return [time and time.strftime(pattern) for time in TIMES]

    expression = f"{function}(at)"
    zoned = pa.compute.assume_timezone(pa.array(TIMES), "-05:00")
    for column in (TIMES, zoned, format_times("%Y-%m-%dT%H:%M:%S.000Z"), format_times("%Y-%m-%d %H:%M:%S -0500")):
        assert evaluate(expression, at=column) == EXPECTED_PARTS[function]
    options = {"date_format": "%d/%m/%Y %H:%M"}
    assert evaluate(expression, options, at=format_times(options["date_format"])) == EXPECTED_PARTS[function]


def test_dates_and_times_of_day_work_by_themselves():
    assert evaluate("month(at)", at=[date(2024, 2, 29)]) == ["2024-02"]
    assert evaluate("month(at)", {"date_format": "%Y%m%d"}, at=[20240229]) == ["2024-02"]
    assert evaluate("hour(at)", at=["9:05", "13:00:59", "2024-01-01"]) == [9, 13, 0]


def test_expressions_serve_as_basket_keys_attributes_and_conditions(read_input, write_file):
    path = write_file(
        "customer,at,item\nann,2024-01-01 09:00,tea\nann,2024-01-01 11:00,bun\n"
        "ann,2024-01-01 15:00,jam\nann,2024-01-02 09:00,tea\n"
    )
    options = {"attribute_columns": ("weekday(at)",), "where": ("hour(at) < 12",), "item_column": "item"}
    assert read_input(path, basket_columns=("customer", "date(at)"), **options).has_baskets(
        ["tea", "bun", "weekday(at)=Mon"], ["tea", "weekday(at)=Tue"]
    )


def test_the_operand_of_a_group_is_no_item_of_a_one_hot_table(write_file):
    path = write_file("day,tea,bun\n2024-01-01,1,1\n2024-02-01,1,0\n")
    result = fimjob.pairs(path, layout="one-hot", group_by="month(day)", min_count=1).to_arrow()
    assert result.select(["month(day)", "item_a", "item_b"]).to_pylist() == [
        {"month(day)": "2024-01", "item_a": "bun", "item_b": "tea"}
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_column": "quantity * price"}, r"input.csv.*'quantity \* price': 'price' holds 'free'.*missing="),
        (
            {"value_column": "quantity * prise"},
            r"value_column: .*input.csv has no column 'prise'; did you mean price",
        ),
        ({"value_column": "quantity / price"}, "has no column 'quantity / price'"),
        ({"value_column": "(quantity * 2"}, r"has no column '\(quantity \* 2'"),
        ({"value_column": "2 * 3"}, r"has no column '2 \* 3'"),
        ({"value_column": "__import__('os')"}, "has no column"),
        ({"group_by": "month(dya)"}, "has no column 'dya'"),
        ({"group_by": "month(day)"}, r"input.csv.*'day' holds '01/02/2024'.*date_format"),
        ({"group_by": "hour(iso)"}, "'iso' holds dates without a time of day"),
        ({"group_by": "hour(price)"}, "'price' holds 'free', which is not a time"),
        ({"group_by": "week(iso)"}, "2024-02-30"),
    ],
)
def test_an_invalid_expression_or_operand_stops_the_job_and_writes_nothing(write_file, tmp_path, options, message):
    path = write_file("order,item,quantity,price,day,iso\nA,tea,2,free,01/02/2024,2024-02-30\n")
    with pytest.raises(InvalidInput, match=message):
        fimjob.itemsets(path, output=tmp_path / "out.csv", **ORDER_LINES, **options)
    assert not (tmp_path / "out.csv").exists()
