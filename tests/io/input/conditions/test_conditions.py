"""Condition semantics for every column type."""

import operator
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from fimjob.errors import InvalidInput
from tests import markers

OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}


def select_rows(read_input, column, condition, **options):
    """Return the indexes of the rows of `column` that satisfy `condition`."""
    table = pa.table({"items": [[row] for row in range(len(column))], "x": column})
    try:
        return sorted(row for [row] in read_input(table, where=(condition,), **options).baskets)
    except InvalidInput as error:
        if "has no baskets" not in str(error):
            raise
        return []


@pytest.mark.parametrize(
    ("values", "data_type", "literals"),
    [
        (["19.98", "19.99", "20", "-0.07"], pa.decimal128(10, 2), ["19.99", "19.985", "-0.07", "1e9", "-1e9"]),
        (["19.98", "19.99", "20"], pa.float32(), ["19.99"]),
        (["-128", "0", "127"], pa.int8(), ["-0.5", "127", "300"]),
        (["9007199254740992", "9007199254740993"], pa.uint64(), ["9007199254740993", "-1"]),
        (["9007199254740992", "9007199254740993", "19.990"], pa.string(), ["9007199254740993", "19.99"]),
    ],
)
def test_numbers_compare_exactly(read_input, values, data_type, literals):
    for literal in literals:
        for operator_symbol, compare in OPERATORS.items():
            expected = [row for row, value in enumerate(values) if compare(Decimal(value), Decimal(literal))]
            assert (
                select_rows(read_input, pa.array(values).cast(data_type), f"x {operator_symbol} {literal}") == expected
            ), (operator_symbol, literal)


TIMES = [datetime(2024, 1, 31, 23, 59), datetime(2024, 2, 1), datetime(2024, 2, 1, 18, 30), datetime(2024, 2, 2)]


@pytest.mark.parametrize(
    ("column", "date_format"),
    [
        (pa.array(TIMES, pa.timestamp("ns")), None),
        pytest.param(pa.array(pd.DatetimeIndex(TIMES).tz_localize("Asia/Tokyo")), None, marks=markers.time_zones),
        (pa.array([time.isoformat() + "-05:00" for time in TIMES]), None),
        (pa.array([f"{time.day}/{time:%m/%Y %H:%M}" for time in TIMES]), "%d/%m/%Y %H:%M"),
        (pa.array([int(f"{time:%Y%m%d%H%M}") for time in TIMES]), "%Y%m%d%H%M"),
    ],
)
def test_a_bare_date_compares_days_and_a_time_compares_times(read_input, column, date_format):
    for operator_symbol, compare in OPERATORS.items():
        days = [row for row, time in enumerate(TIMES) if compare(time.date(), date(2024, 2, 1))]
        assert select_rows(read_input, column, f"x {operator_symbol} 2024-02-01", date_format=date_format) == days
        times = [row for row, time in enumerate(TIMES) if compare(time, TIMES[2])]
        assert (
            select_rows(read_input, column, f"x {operator_symbol} 2024-02-01 18:30", date_format=date_format) == times
        )
    assert select_rows(read_input, column, "x = 2024-02", date_format=date_format) == [1, 2, 3]


def test_today_counts_from_the_utc_day(read_input):
    today = datetime.now(UTC).date()
    column = pa.array([today - timedelta(days) for days in (200, 92, 88, 0, -2)])
    assert select_rows(read_input, column, "x >= today-90d") == [2, 3, 4]
    assert select_rows(read_input, column, "x > today + 1d") == [4]
    assert select_rows(read_input, pa.array(["today", "later"]), "x = 'today'") == [0]


@pytest.mark.parametrize(
    ("column", "condition", "date_format"),
    [
        (["2024-01-01", "2024-02-01"], "x >= ${SINCE}", None),
        (["2024-01-01", "2024-02-01"], "x >= '${SINCE}'", None),
        (["2024-01-01", "2024-02-01"], "x != ${DAY}", None),
        (["2024-01-01", "2024-02-01"], "x != 2024", None),
        (["2024-01-01", "2024-02-01"], "x >= 2024-02-30", None),
        (["2024-01-01", "2024-02-01"], "x >= 01/02/2024", None),
        (["01/02/2024"], "x != 2024-02-01", None),
        (["01-02-24"], "x >= 2024-02-01", "%d-%m-%Y"),
        (["1", "2", "n/a"], "x > ${LEAST}", None),
        (["1", "2"], "x not in (1, two)", None),
        ([1, 2], "x != two", None),
        (["2/12/2010 08:26"], "x != 2/12/2010", None),
        (["2024-01-01"], "x >= 20240101", None),
        ([date(2024, 1, 1)], "x >= ${SINCE}", None),
        ([Decimal("1.5")], "x < nan", None),
    ],
)
def test_a_literal_of_another_type_than_its_column_is_rejected(read_input, column, condition, date_format):
    with pytest.raises(InvalidInput, match=r"`where`.* not"):
        select_rows(read_input, pa.array(column), condition, date_format=date_format)


def test_times_and_decimal_commas_compare_by_value(read_input):
    assert select_rows(read_input, pa.array(["9:30", "13:00", "8:05", "12:00:00"]), "x <= 12:00") == [0, 2, 3]
    assert select_rows(read_input, pa.array([time(8), time(10)]), "x < 9:00") == [0]
    assert select_rows(read_input, pa.array(["2,55", "10,5", "1,2"]), "x > 2,55") == [1]
    assert select_rows(
        read_input, pa.array(["1/12/2010 08:26", "2/12/2010 09:00"]), "x != 2/12/2010", date_format="%d/%m/%Y %H:%M"
    ) == [0]
    months = pa.array(["01", "02", "10"])
    with pytest.raises(InvalidInput, match="'01' may be 1; write 01"):
        select_rows(read_input, months, "x in (1, 10)")
    assert select_rows(read_input, months, "x in (01, 10)") == [0, 2]


def test_a_column_type_is_inferred_from_the_entire_input(read_input, write_file):
    path = write_file("order,item\n" + "".join(f"{n},a\n" for n in range(400)) + "C7,b\n")
    assert read_input(path, tiny=True, where=("order != C7",), **LONG_OPTIONS).has_baskets(*["a"] * 400)


@pytest.mark.parametrize("condition", ["day >= ${SINCE}", "day != ${DAY}", "day = 7"])
def test_a_partition_key_rejects_a_value_of_another_kind(read_input, write_file, tmp_path, condition):
    for day in ("2024-01-01", "2024-01-02"):
        write_file("order,item\n1,a\n", f"day={day}/0.csv")
    with pytest.raises(InvalidInput, match="'day' holds"):
        read_input(tmp_path, where=(condition,), **LONG_OPTIONS)


def generate_order_lines(seed):
    """Return order lines whose status is non-null only on the first line of each order."""
    rng = random.Random(seed)
    return [
        (order, None if line else rng.choice(["paid", "refunded"]), item, rng.choice([-1, 1, 2]))
        for order in range(150)
        for line, item in enumerate(rng.sample("abcdef", rng.randint(1, 4)))
    ]


def to_table(rows):
    return pa.table(list(zip(*rows, strict=True)), names=["order", "status", "item", "quantity"])


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_basket_where_keeps_whole_baskets_before_where_drops_lines(read_input, tiny, is_shuffled):
    rows = (
        random.Random(1).sample(generate_order_lines(1), len(generate_order_lines(1)))
        if is_shuffled
        else generate_order_lines(1)
    )
    paid = {order for order, status, *_ in rows if status == "paid"} & {row[0] for row in rows if row[3] == -1}
    baskets = [[item for other, _, item, quantity in rows if other == order and quantity > 0] for order in paid]
    conditions = {"basket_where": ("status != refunded", "quantity < 0"), "where": ("quantity > 0",)}
    assert read_input(to_table(rows), tiny, **conditions, **LONG_OPTIONS).has_baskets(*filter(None, baskets))
    for condition in ("status = paid", "status != refunded"):
        with pytest.raises(InvalidInput, match=f"would cut baskets apart.*`basket_where={condition}`"):
            read_input(to_table(rows), tiny, where=(condition,), **LONG_OPTIONS)


def test_where_drops_single_lines_by_a_sparse_column(read_input):
    rows = [(1, None, "a", 1), (1, "returned", "b", 1), (2, None, "a", 1), (2, None, "b", 1)]
    assert read_input(to_table(rows), where=("status != returned",), **LONG_OPTIONS).has_baskets("a", "ab")
    assert read_input(to_table(rows[1::-1]), where=("status in (sold, '')",), **LONG_OPTIONS).has_baskets("a")


def test_basket_where_sees_the_partitions_that_where_rules_out(read_input, write_file, tmp_path):
    write_file("order,item\n1,a\n2,b\n", "kind=sale/0.csv")
    write_file("order,item\n1,c\n", "kind=return/0.csv")
    assert read_input(tmp_path, basket_where=("kind = return",), where=("kind = sale",), **LONG_OPTIONS).has_baskets(
        "a"
    )


def test_basket_where_requires_a_non_null_cell_when_each_row_is_a_basket(read_input):
    assert sorted(
        read_input(pa.table({"items": [[0], [1], [2]], "x": ["a", "b", None]}), basket_where=("x != a",)).baskets
    ) == [{1}]


@pytest.mark.parametrize("literal", ["0.5", ".50", "0", "-0", "5", "+5.0", "1000", "1e3", "0,5"])
def test_every_operator_parses_numbers_in_text_identically(read_input, literal):
    cells = [".5", "0.50", "0,5", "5e-1", "-0.00", "0", "+5", "5.", "1e3", "1000", "-5"]
    numbers = [Decimal(text.replace(",", ".")) for text in (*cells, literal)]
    for operator_symbol, compare in OPERATORS.items():
        expected = [row for row, number in enumerate(numbers[:-1]) if compare(number, numbers[-1])]
        assert select_rows(read_input, pa.array(cells), f"x {operator_symbol} {literal}") == expected, operator_symbol
        assert (
            select_rows(read_input, pa.array(map(float, numbers[:-1])), f"x {operator_symbol} {literal}") == expected
        ), operator_symbol


@pytest.mark.parametrize("literal", ["10:00", "10:00:00.0", "10:00:00.50"])
def test_every_operator_parses_times_in_text_identically(read_input, literal):
    cells = ["10:00:00.000", "10:00", "10:00:00.5", "10:00:00.500", "10:00:10", "09:59:59.999"]
    for operator_symbol, compare in OPERATORS.items():
        expected = [row for row, cell in enumerate(cells) if compare(*map(time.fromisoformat, (cell, literal)))]
        assert select_rows(read_input, pa.array(cells), f"x {operator_symbol} {literal}") == expected, operator_symbol


@pytest.mark.parametrize(
    ("cells", "condition", "message"),
    [
        (["1,234", "5"], "x = 1234", "'1,234', whose separator may mark decimals or thousands"),
        (["0%", "5%"], "x != 0", "'0%' is not a plain number"),
        (["9%", "50%"], "x > 10%", "'9%' is not a plain number"),
        (["$9.00", "$50.00"], "x > €10.00", "two currencies"),
        (["9", "5000"], "x > 1,000", "the separator in '1,000' is ambiguous"),
        (["1", "12"], "x in (01, 12)", "'1' may be 01; write 1"),
        (["9:30 AM", "noon"], "x != 9:30", "'9:30 AM' is not a time of day"),
    ],
)
def test_a_cell_that_may_equal_the_literal_is_not_compared_as_text(read_input, cells, condition, message):
    with pytest.raises(InvalidInput, match=message):
        select_rows(read_input, pa.array(cells), condition)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["3,00", "1.20.0,50"], {"where": ("x > 0",)}),
        (["3", "12 EUR"], {"where": ("x > 0",)}),
        (["3", "12 EUR"], {"attribute_columns": ("x",), "bins": ("x=5",)}),
        (["2024-01-01", "31.01.2024"], {"where": ("x > 2023-01-01",)}),
        (["31/01/2024", "02/02/2024"], {"where": ("x > 01/02/2024",)}),
        (["3", "20"], {"where": ("x > 10kg",)}),
    ],
)
def test_no_hint_suggests_dropping_a_value_or_ordering_it_as_text(read_input, cells, options):
    with pytest.raises(InvalidInput) as error:
        read_input(pa.table({"order": [1, 1], "item": ["a", "b"], "x": cells}), **options, **LONG_OPTIONS)
    assert "missing" not in str(error.value) and "quote" not in str(error.value)


def test_the_suggested_missing_value_makes_the_condition_run(read_input):
    with pytest.raises(InvalidInput, match="`missing=n/a`"):
        select_rows(read_input, pa.array(["3", "n/a"]), "x > 0")
    assert select_rows(read_input, pa.array(["3", "n/a"]), "x > 0", missing=("n/a",)) == [0]


@pytest.mark.parametrize("directories", [("2024-01-01", "2024-01-02"), ("2023-01-01", "2023-01-02"), ("old", "new")])
def test_a_stored_column_shadows_a_directory_key_of_the_same_name(read_input, write_file, tmp_path, directories):
    write_file("order,item,day\n1,a,2024-01-01\n2,b,2024-01-02\n", f"day={directories[0]}/0.csv")
    write_file("order,item,day\n3,c,2024-01-01\n4,d,2024-01-02\n", f"day={directories[1]}/0.csv")
    assert read_input(tmp_path, where=("day >= 2024-01-02",), **LONG_OPTIONS).has_baskets("b", "d")
