"""`value` and `distinct`, and the ranking of every kind of row."""

import random
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import fimjob
from tests.stages.score.order_lines import LONG_OPTIONS, generate_order_lines, get_items

AGGREGATE_OPTIONS = LONG_OPTIONS | {"value_column": "price", "distinct_column": "customer"}
JOBS = [
    (fimjob.itemsets, {"min_count": 6}),
    (fimjob.itemsets, {"min_count": 6, "kind": "closed", "min_length": 2}),
    (fimjob.pairs, {"min_count": 2}),
    (fimjob.rules, {"min_count": 12, "min_confidence": 0.3, "max_consequent_length": 2}),
]


def aggregate_with_duckdb(lines, rows):
    """Compute (count, value, distinct) for each row with DuckDB."""
    database = duckdb.connect(config={"threads": 1})
    database.register("lines", lines)
    database.register("given", pa.table({"number": range(len(rows)), "items": list(map(get_items, rows))}))
    return database.sql("""
        select count(*), coalesce(sum(value), 0), count(distinct customer) from (
            select number, any_value(customer) as customer, sum(price) as value
            from given join lines on list_contains(items, item)
            group by number, items, receipt having count(distinct item) = len(items)
        ) group by number order by number
    """).fetchall()


def get_aggregates(rows):
    return [(row["count"], row["value"], row["distinct"]) for row in rows]


@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS)))
def test_value_and_distinct_equal_duckdbs_and_change_no_other_column(any_budget, seed, job):
    (mine, options) = job
    lines = generate_order_lines(seed)
    rows = list(mine(lines, **options, **AGGREGATE_OPTIONS))
    assert len(rows) > 20 and get_aggregates(rows) == aggregate_with_duckdb(lines, rows)
    others = [{name: row[name] for name in list(row)[:-2]} for row in rows]
    assert sorted(map(str, others)) == sorted(map(str, mine(lines, **options, **LONG_OPTIONS)))


@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS)))
def test_distinct_without_values_equals_duckdbs(any_budget, seed, job):
    """Such a pass visits only the items that a customer repeats."""
    (mine, options) = job
    lines = generate_order_lines(seed)
    rows = list(mine(lines, distinct_column="customer", **options, **LONG_OPTIONS))
    expected = [(count, distinct) for count, _, distinct in aggregate_with_duckdb(lines, rows)]
    assert [(row["count"], row["distinct"]) for row in rows] == expected
    assert any(count > distinct for count, distinct in expected)


@pytest.mark.parametrize(
    ("prices", "data_type", "expected"),
    [
        (["999999999999999.999", "-0.001"], pa.decimal128(30, 12), pa.decimal128(38, 12)),
        (["3", "-1", "90000000000000"], pa.int64(), pa.int64()),
        (["19.99", "-0.01", "1000"], pa.float64(), pa.float64()),
    ],
)
def test_a_sum_has_the_type_of_its_column(prices, data_type, expected):
    lines = generate_order_lines(1, prices=prices, data_type=data_type)
    result = fimjob.itemsets(lines, min_count=9, **AGGREGATE_OPTIONS)
    values = [value for _, value, _ in aggregate_with_duckdb(lines, list(result))]
    assert result.schema.field("value").type == expected
    assert [row["value"] for row in result] == (
        pytest.approx(values, rel=1e-12) if data_type == pa.float64() else values
    )
    with pytest.warns(UserWarning, match="empty"):
        assert fimjob.itemsets(lines, min_count=999, **AGGREGATE_OPTIONS).schema == result.schema


def test_long_baskets_and_long_itemsets_are_summed_and_ranked():
    lines = [(receipt, item, item) for receipt in range(3) for item in range(300 - 100 * receipt)]
    table = pa.table(list(zip(*lines, strict=True)), names=["receipt", "item", "price"])
    result = fimjob.itemsets(table, min_count=1, kind="closed", value_column="price", sort_by="value", **LONG_OPTIONS)
    assert [(row["items"], row["value"]) for row in result] == [
        (list(range(length)), count * sum(range(length))) for length, count in [(300, 1), (200, 2), (100, 3)]
    ]


@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS)))
def test_top_k_takes_the_best_of_the_filtered_rows_in_order(any_budget, seed, job):
    (mine, options) = job
    lines = generate_order_lines(seed)
    all_rows = list(mine(lines, **options, **AGGREGATE_OPTIONS))
    for column, min_distinct in [("count", 9), ("value", None), ("distinct", 9), ("support", None)]:
        selected_rows = sorted(
            (row for row in all_rows if row["distinct"] >= (min_distinct or 0)), key=lambda row: -row[column]
        )
        result = mine(lines, sort_by=column, top_k=7, min_distinct=min_distinct, **options, **AGGREGATE_OPTIONS)
        rows = list(result)
        assert result.summary["ordered"] and [row[column] for row in rows] == [
            row[column] for row in selected_rows[: len(rows)]
        ]
        assert sorted(map(str, rows)) == sorted(
            str(row) for row in selected_rows if row[column] >= selected_rows[6][column]
        )


@pytest.mark.parametrize(("mine", "column"), [(fimjob.pairs, "lift"), (fimjob.itemsets, "count")])
def test_sorted_rows_have_one_order_for_any_memory(any_budget, monkeypatch, mine, column):
    lines = generate_order_lines(2, orders=600, items=60)
    rows = list(mine(lines, min_count=1, sort_by=column, **LONG_OPTIONS))
    monkeypatch.undo()
    assert rows == list(mine(lines, min_count=1, sort_by=column, **LONG_OPTIONS))
    assert [row[column] for row in rows] == sorted((row[column] for row in rows), reverse=True)
    assert len(rows) == len(mine(lines, min_count=1, **LONG_OPTIONS)) > 1000


def test_top_k_without_a_threshold_skips_rows_below_min_distinct():
    lines = [(n, item, "ann") for n in range(50) for item in "ab"]
    lines += [(n, item, f"c{n}") for n in (60, 61) for item in "cd"]
    table = pa.table(list(zip(*lines, strict=True)), names=["receipt", "item", "customer"])
    [row] = fimjob.pairs(table, top_k=1, min_distinct=2, distinct_column="customer", **LONG_OPTIONS)
    assert (get_items(row), row["distinct"]) == (["c", "d"], 2)
    with pytest.warns(UserWarning, match="no row reaches min_distinct=3; the best is 2"):
        assert not len(fimjob.pairs(table, top_k=1, min_distinct=3, distinct_column="customer", **LONG_OPTIONS))


def test_each_antecedent_keeps_its_most_valuable_rule(any_budget):
    lines = generate_order_lines(3)
    options = {"min_count": 9, "min_confidence": 0.1, "sort_by": "value"} | AGGREGATE_OPTIONS
    best = {}
    for row in fimjob.rules(lines, **options):
        best.setdefault(tuple(row["antecedent"]), row)
    assert list(fimjob.rules(lines, top_per_antecedent=1, **options)) == list(best.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_count": 1, "min_distinct": 2}, "min_distinct needs distinct_column"),
        ({"min_count": 1, "sort_by": "value"}, "sort_by=.?value.? needs value_column"),
        ({"min_count": 1, "sort_by": "lift"}, "itemsets have no lift"),
        ({"top_k": 1, "sort_by": "value", "value_column": "price"}, "top_k by value needs a threshold"),
        ({"min_count": 1, "value_column": "prize"}, "has no column 'prize'"),
    ],
)
def test_options_that_lack_their_column_or_threshold_are_rejected(options, message):
    with pytest.raises(fimjob.InvalidInput, match=message):
        fimjob.itemsets(generate_order_lines(0, orders=5), **options, **LONG_OPTIONS)


def test_a_decimal_sum_is_shown_with_its_full_scale():
    table = pa.table({"receipt": [1, 1], "item": ["a", "b"], "price": [Decimal("12345.60"), Decimal("0.10")]})
    assert "12,345.70" in repr(fimjob.pairs(table, min_count=1, value_column="price", **LONG_OPTIONS))


@pytest.mark.parametrize("options", [{}, {"sort_by": "value", "top_k": 2}, {"min_distinct": 2, "top_k": 2}])
def test_each_group_has_the_aggregates_and_the_best_rows_of_its_own_baskets(options):
    lines = generate_order_lines(1, orders=120)
    options = options | {"min_count": 1} | AGGREGATE_OPTIONS
    shifts = [receipt % 12 for receipt in lines["receipt"].to_pylist()]
    grouped = fimjob.pairs(lines.append_column("shift", [shifts]), group_by="shift", **options)
    expected = [
        {"shift": shift} | row
        for shift in range(12)
        for row in fimjob.pairs(lines.filter([line_shift == shift for line_shift in shifts]), **options)
    ]
    assert sorted(map(str, grouped)) == sorted(map(str, expected))


def test_a_level_sums_the_values_of_its_items():
    lines = generate_order_lines(1)
    kinds = {f"i{item}": f"kind {item % 4}" for item in range(9)}
    rows = list(fimjob.pairs(lines, min_count=1, labels=kinds, level="kind", **AGGREGATE_OPTIONS))
    joined = lines.set_column(3, "item", [[kinds[item] for item in lines["item"].to_pylist()]])
    assert len(rows) == 6 and get_aggregates(rows) == aggregate_with_duckdb(joined, rows)


def sum_prices(prices):
    lines = pd.DataFrame({"receipt": 1, "item": "tea", "price": prices})
    [row] = fimjob.itemsets(lines, basket_columns="receipt", item_column="item", value_column="price", min_count=1)
    return row["value"]


def test_decimals_that_pandas_holds_as_objects_are_summed_as_decimals():
    prices = [Decimal("1234567890123456.10"), None, float("nan"), Decimal("0.01")]
    assert repr(sum_prices(prices)) == "Decimal('1234567890123456.11')"
    assert repr(sum_prices([Decimal("2.00")])) == "Decimal('2.00')"
    assert sum_prices([Decimal(1) / 3, Decimal(1)]) == pytest.approx(4 / 3)
    assert sum_prices([Decimal("0.5"), 0.25, "1"]) == 1.75


def test_the_hint_for_a_formatted_number_does_not_suggest_missing():
    with pytest.raises(fimjob.InvalidInput, match=r"'1,234.50 EUR', which is not .*; save it as a number"):
        sum_prices(["3.20", "1,234.50 EUR"])


def sum_by_itemset(rows, names=("receipt", "item", "price"), **options):
    table = pa.table(list(zip(*rows, strict=True)), names=names)
    result = fimjob.itemsets(table, min_count=1, value_column="price", **options, **LONG_OPTIONS)
    return {" ".join(row["items"]): row["value"] for row in result}


@pytest.mark.parametrize("is_sorted_by_item", [False, True])
@pytest.mark.parametrize("options", [{}, {"where": "item != bun"}])
def test_a_total_that_is_filled_once_per_basket_is_rejected(any_budget, is_sorted_by_item, options):
    rows = [
        (receipt, item, None if line else 30)
        for receipt in range(200)
        for line, item in enumerate(["tea", "bun", "jam"][:: 1 if receipt % 2 else -1])
    ]
    with pytest.raises(fimjob.InvalidInput, match="'price' is filled on only one line per basket"):
        sum_by_itemset(sorted(rows, key=lambda row: row[1]) if is_sorted_by_item else rows, **options)


def test_a_sparse_column_of_line_values_is_summed():
    rows = [(1, "tea", None), (1, "bun", 2), (2, "tea", None), (2, "bun", None)]
    assert sum_by_itemset(rows) == {"tea": 0, "bun": 2, "bun tea": 2}


@pytest.mark.parametrize("convert", [float, str])
def test_a_huge_value_does_not_round_the_other_sums_away(convert):
    rows = [(1, "tea", convert(2.5)), (2, "car", convert(1e30))]
    with pytest.raises(fimjob.InvalidInput, match="magnitude 1e30 and others with digits down to 1e-1"):
        sum_by_itemset(rows)
    assert sum_by_itemset(rows, missing=[convert(1e30)]) == {"tea": 2.5, "car": 0}


def test_values_that_are_all_huge_are_summed():
    assert sum_by_itemset([(1, "car", 1e30), (2, "car", 2e30)]) == {"car": pytest.approx(3e30, rel=1e-15)}


def test_an_attribute_of_lines_is_rejected_and_the_suggested_level_sums_them(any_budget):
    rows = [(receipt, *line) for line in [("tea", 2, "drinks"), ("bun", 3, "bakery")] for receipt in range(200)]
    names = ["receipt", "item", "price", "category"]
    with pytest.raises(fimjob.InvalidInput, match=r"varies between the lines.*level=.category"):
        sum_by_itemset(rows, names, attribute_columns="category")
    assert sum_by_itemset(rows, names, level="category") == {"drinks": 400, "bakery": 600, "bakery drinks": 1000}


def test_an_attribute_of_baskets_selects_the_baskets_that_are_summed():
    rows = [(1, "tea", 2, "north"), (1, "bun", 3, "north"), (2, "tea", 5, "south")]
    sums = sum_by_itemset(rows, ["receipt", "item", "price", "store"], attribute_columns="store")
    assert (sums["store=north tea"], sums["store=south tea"], sums["tea"]) == (2, 5, 7)


@pytest.mark.parametrize("data_type", [pa.decimal32(6, 2), pa.decimal64(12, 2), pa.decimal256(40, 2), pa.float16()])
def test_every_numeric_width_works_as_value_item_and_condition(data_type):
    prices = pa.array(["2.50", "1.25", "-4.00", None]).cast(data_type)
    table = pa.table({"receipt": [1, 1, 2, 2], "item": ["tea"] * 4, "price": prices})
    [row] = fimjob.itemsets(table, min_count=1, value_column="price", where="price > 0", **LONG_OPTIONS)
    assert row["value"] == Decimal("3.75")
    items = fimjob.itemsets(table.slice(0, 2), min_count=1, max_length=1, basket_columns="receipt", item_column="price")
    assert sorted(row["items"] for row in items) == [["1.25"], ["2.5"]]


def test_long_baskets_of_one_item_are_aggregated_in_several_tiles():
    rng = random.Random(0)
    lines = [
        (receipt, item, receipt // 3, rng.randrange(100))
        for receipt in range(150)
        for item in range(500)
        if rng.random() < 0.8
    ]
    table = pa.table(list(zip(*lines, strict=True)), names=["receipt", "item", "customer", "price"])
    itemsets = pa.table({"items": [rng.sample(range(500), length) for length in (1, 2, 3, 8) for _ in range(150)]})
    rows = list(fimjob.score(itemsets, table, **AGGREGATE_OPTIONS))
    assert get_aggregates(rows[::20]) == aggregate_with_duckdb(table, rows[::20])
