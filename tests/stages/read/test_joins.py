"""`join`, and the columns that are filled once per basket."""

import random
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.plan.memory import MIB, Budget
from tests.cluster.serialization import encode_tasks

pytestmark = pytest.mark.filterwarnings("ignore:join found no match", "ignore:skipped", "ignore:baskets have")

CASES = Path(__file__).parents[2] / "io" / "input" / "cases"
LINES = {"basket_columns": "order_id", "item_column": "product_id", "min_count": 1}
ORDERS = {"basket_columns": "order", "item_column": "item", "min_count": 1}


def get_rows(result, *columns):
    table = result.to_arrow()
    return sorted(zip(*(table[name].to_pylist() for name in columns or table.column_names), strict=True), key=repr)


def get_pair_counts(result):
    return {frozenset((a, b)): count for a, b, count in get_rows(result, "item_a", "item_b", "count")}


def get_stage_names(result):
    return {stage["name"] for stage in result.summary["stages"]}


@pytest.fixture
def write_csv(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


MONDAY_PAIRS = {frozenset((1, 2)): 1, frozenset((3, 4)): 1, frozenset((3, 5)): 1}


@pytest.mark.parametrize("keys", ["", " on order_id", " on ORDER_ID = 1"])
def test_a_condition_can_name_a_column_of_the_orders(run_cli, tmp_path, keys):
    arguments = ["--basket-column", "order_id", "--item-column", "product_id", "--min-count", "1"]
    arguments += ["--join", f"{CASES / 'orders.csv'}{keys}", "--where", "weekday = Mon", "-o", str(tmp_path / "o.csv")]
    assert run_cli("pairs", str(CASES / "lines.csv"), *arguments).exit_code == 0
    assert get_pair_counts(fimjob.open(tmp_path / "o.csv")) == MONDAY_PAIRS


def test_a_table_of_orders_as_labels_is_rejected_in_favour_of_join():
    with pytest.raises(InvalidInput, match="Pass a table of 'order_id' as join"):
        fimjob.pairs(CASES / "lines.csv", labels=CASES / "orders.csv", where="weekday = Mon", **LINES)


def test_python_passes_frames_with_or_without_their_keys():
    orders = pd.read_csv(CASES / "orders.csv")
    renamed = pa.table({"id": orders["order_id"], "weekday": orders["weekday"]})
    for join in (
        orders,
        [orders.set_index("order_id")],
        {"order_id": orders},
        {"order_id = id": renamed},
        {"order_id": CASES / "orders.csv"},
    ):
        result = fimjob.pairs(pd.read_csv(CASES / "lines.csv"), join=join, where="weekday = Mon", **LINES)
        assert get_pair_counts(result) == MONDAY_PAIRS


def test_a_table_is_joined_to_the_item_table_in_every_layout():
    options = {"labels": CASES / "products.csv", "join": CASES / "aisles.csv", "level": "aisle"}
    expected = {frozenset(("bakery", "drinks")): 2}
    assert get_pair_counts(fimjob.pairs(CASES / "aisle-lines.csv", **options, **LINES)) == expected
    assert get_pair_counts(fimjob.pairs([[1, 2], [1, 4], [3]], **options, min_count=1)) == expected


def test_joins_form_a_chain_and_a_shadowed_column_takes_its_file_name(write_csv):
    aisles = write_csv("aisles.csv", "aisle_id,name\n10,drinks\n20,bakery\n30,spreads\n")
    products = pd.read_csv(CASES / "products.csv")
    result = fimjob.pairs(
        CASES / "aisle-lines.csv", join=[products, f"{aisles} on aisle_id"], level="aisles.name", **LINES
    )
    assert get_pair_counts(result) == {frozenset(("bakery", "drinks")): 2}


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize("layout", ["one-hot", "baskets"])
def test_a_layout_with_one_basket_per_row_joins_on_a_column_that_is_then_no_item(write_csv, layout):
    row = "1,1" if layout == "one-hot" else "tea,bun"
    header = "store,tea,bun" if layout == "one-hot" else "store,item 1,item 2"
    path = write_csv("in.csv", f"{header}\n" + "".join(f"s{store},{row}\n" for store in range(900)))
    stores = write_csv("stores.csv", "store,region\n" + "".join(f"s{n},r{n % 3 // 2}\n" for n in range(900)))
    result = fimjob.pairs(path, layout=layout, join=stores, group_by="region", min_count=1)
    assert get_rows(result, "region", "count") == [("r0", 600), ("r1", 300)]


def test_unmatched_lines_get_empty_cells_and_are_counted(write_csv):
    orders = write_csv("orders.csv", "order_id,weekday\n1,Mon\n1,Mon\n2,Mon\n3,Tue\n4,Tue\n")
    with pytest.warns(UserWarning, match="no match in .*orders.csv for 4 rows, such as 'order_id' = '5'"):
        result = fimjob.pairs(CASES / "lines.csv", join=orders, where="weekday = ''", **LINES)
    assert get_pair_counts(result) == {frozenset((1, 2)): 1, frozenset((3, 5)): 1}


def test_an_unused_table_is_reported():
    with pytest.warns(UserWarning, match="skipped .*orders.csv, because no option names a column of it"):
        fimjob.pairs(CASES / "lines.csv", join=CASES / "orders.csv", **LINES)


ORDERS_CSV = "order_id,weekday\n" + "".join(f"{order},Mon\n" for order in range(2000))


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (
            ORDERS_CSV + "1999,Tue\n",
            "",
            "1999 has both 'Mon' and 'Tue' in the column 'weekday'.*orders.csv.*'order_id'",
        ),
        (ORDERS_CSV + "3,\n", "", "3 has both '' and 'Mon' in the column 'weekday'"),
        ("order_id,weekday\n1,Mon\n", " on order", "orders.csv has no column 'order'; did you mean order_id"),
        ("id,weekday\n1,Mon\n", " on ordr_id = id", "lines.csv has no column 'ordr_id'; did you mean order_id"),
        ("id,weekday\n1,Mon\n", "", "orders.csv shares no column name.*on INPUT_COLUMN = ITS_COLUMN"),
        ("order_id,product_id,weekday\n1,1,Mon\n", "", "shares the columns 'order_id', 'product_id'.* on order_id'"),
        ("order_id,weekday\n1,Mon\n", " on a = b = c", "one column, or two"),
        ("order_id,day\n1,Mon\n", "", "no column 'weekday'.*'day'"),
    ],
    ids=range(8),
)
def test_an_invalid_join_stops_the_job_and_writes_nothing(write_csv, tmp_path, table, keys, message):
    join = f"{write_csv('orders.csv', table)}{keys}"
    with pytest.raises(InvalidInput, match=message):
        fimjob.pairs(CASES / "lines.csv", join=join, where="weekday = Mon", output=tmp_path / "out.csv", **LINES)
    assert not (tmp_path / "out.csv").exists()


def test_a_join_on_items_in_lists_is_rejected_in_favour_of_labels():
    with pytest.raises(InvalidInput, match=r"pass .*products.csv as labels"):
        fimjob.pairs(CASES / "lines.csv", join=CASES / "products.csv", item_separator=";", level="name", **LINES)
    with pytest.raises(InvalidInput, match="a table of items is labels"):
        fimjob.pairs([[1, 2]], join=CASES / "products.csv", min_count=1)


def test_the_output_cannot_replace_a_joined_table(write_csv):
    orders = write_csv("orders.csv", ORDERS_CSV)
    with pytest.raises(InvalidInput):
        fimjob.pairs(CASES / "lines.csv", join=orders, where="weekday = Mon", output=orders, overwrite=True, **LINES)
    assert orders.read_text() == ORDERS_CSV


def test_a_group_on_the_first_line_holds_for_the_whole_basket():
    result = fimjob.pairs(CASES / "store-on-first-line.csv", group_by="store", **ORDERS)
    assert get_rows(result, "store", "count") == [("north", 1), ("south", 1)]


def test_a_value_holds_for_its_basket_even_if_its_line_is_dropped(write_csv):
    path = write_csv("in.csv", "order,customer,city,item\nA,ann,Oslo,bag\nA,,,tea\nB,bob,Oslo,\nB,,,tea\n")
    options = {"where": "item != bag", "distinct_column": "customer", "attribute_columns": "city", "min_length": 2}
    assert get_rows(fimjob.itemsets(path, **options, **ORDERS), "items", "count", "distinct") == [
        (["city=Oslo", "tea"], 2, 2)
    ]


@pytest.mark.usefixtures("any_budget")
def test_a_column_describes_lines_if_any_basket_has_two_filled_cells(write_csv, monkeypatch):
    encode_tasks(monkeypatch, "fimjob.stages.read")
    lines = "".join(f"{order},north,tea\n{order},,bun\n" for order in range(1000))
    path = write_csv("in.csv", f"order,shelf,item\n{lines}0,north,jam\n")
    result = fimjob.itemsets(path, group_by="shelf", max_length=1, **ORDERS)
    assert get_rows(result, "items", "count") == [(["jam"], 1), (["tea"], 1000)]


def generate_shop(seed, order_count):
    """Return tables with unmatched keys, empty cells and repeated rows. Lines are shuffled for an odd `seed`."""
    generator = random.Random(seed)
    customers = [{"id": f"c{n}", "region": generator.choice(["north", "south", None])} for n in range(order_count)]
    orders = [
        {
            "order_id": order,
            "customer_id": generator.choice([f"c{generator.randrange(order_count + 20)}"] * 9 + [None]),
            "ordered_at": datetime(2024, 1, 1) + timedelta(minutes=generator.randrange(80_000)),
        }
        for order in range(order_count)
    ]
    products = [{"product_id": n, "price": Decimal(generator.randint(1, 9999)).scaleb(-2)} for n in range(8)]
    lines = [
        {"order_id": order, "product_id": product, "quantity": generator.randint(1, 9)}
        for order in range(order_count + 10)
        for product in generator.sample(range(9), generator.randint(1, 4))
    ]
    if seed % 2:
        generator.shuffle(lines)
    tables = {"lines": lines, "orders": orders + orders[:9], "customers": customers, "products": products}
    return {name: pa.Table.from_pylist(rows) for name, rows in tables.items()}


def query_tables(tables, query):
    connection = duckdb.connect(config={"threads": 1})
    for name, table in tables.items():
        connection.register(name, table)
    return connection.sql(query).to_arrow_table()


def write_tables(tables, directory, suffix):
    write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
    for name, table in tables.items():
        write(table, directory / f"{name}.{suffix}")
    return {name: directory / f"{name}.{suffix}" for name in tables}


def get_summed_rows(result):
    return [
        (*row, Decimal(str(value))) for *row, value in get_rows(result, 0, 1, "items", "count", "distinct", "value")
    ]


@pytest.mark.parametrize(("seed", "form"), [(0, "csv"), (1, "parquet"), (3, "stream")])
def test_joins_and_expressions_equal_a_table_that_duckdb_computed(request, any_budget, tmp_path, seed, form):
    tables = generate_shop(seed, order_count=500)
    computed = query_tables(
        tables,
        """SELECT order_id, product_id, customer_id, region, strftime(ordered_at, '%Y-%m') AS month,
            hour(ordered_at) AS hour, quantity * price AS total
        FROM lines LEFT JOIN (SELECT DISTINCT * FROM orders) USING (order_id)
        LEFT JOIN customers ON customer_id = id LEFT JOIN products USING (product_id)""",
    )
    options = {"distinct_column": "customer_id", "max_length": 2, **LINES}
    expected = fimjob.itemsets(
        computed, group_by=["region", "month"], where="hour < 20", value_column="total", **options
    )
    if form == "parquet":  # as between pods
        encode_tasks(request.getfixturevalue("monkeypatch"), "fimjob.stages.read")
    sources = tables if form == "stream" else write_tables(tables, tmp_path, form)
    result = fimjob.itemsets(
        sources["lines"].to_reader(500) if form == "stream" else sources["lines"],
        join=[sources["orders"], {"customer_id = id": sources["customers"]}, sources["products"]],
        group_by=["region", "month(ordered_at)"],
        where="hour(ordered_at) < 20",
        value_column="quantity * price",
        **options,
    )
    assert len(expected) > 100 and get_summed_rows(result) == get_summed_rows(expected)
    assert ("join" in get_stage_names(result)) == (request.node.callspec.params["any_budget"] == "tiny")


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize(("seed", "form"), [(4, "csv"), (5, "stream")])
def test_cells_that_are_filled_once_equal_cells_on_every_line(tmp_path, seed, form):
    tables = generate_shop(seed, order_count=500)
    query = """SELECT order_id % 7 AS till, 'o' || order_id // 7 AS receipt, product_id, quantity,
            CASE WHEN is_filled THEN customer_id END AS customer_id, CASE WHEN is_filled THEN ordered_at END AS "at"
        FROM (SELECT *, {} AS is_filled FROM lines LEFT JOIN (SELECT DISTINCT * FROM orders) USING (order_id))
        ORDER BY hash(order_id, product_id) * {}, order_id"""
    options = {
        "basket_columns": ["till", "receipt"],
        "item_column": "product_id",
        "join": {"customer_id = id": tables["customers"]},
        "group_by": "month(at)",
        "attribute_columns": "weekday(at)",
        "distinct_column": "customer_id",
        "where": ["region = north", "quantity > 1"],
        "min_count": 2,
    }
    expected = fimjob.itemsets(query_tables(tables, query.format("true", 0)), **options)
    sparse = query_tables(tables, query.format("product_id = min(product_id) OVER (PARTITION BY order_id)", seed % 2))
    source = sparse.to_reader(500) if form == "stream" else write_tables({"sparse": sparse}, tmp_path, form)["sparse"]
    assert len(expected) > 50 and get_rows(fimjob.itemsets(source, **options)) == get_rows(expected)


@pytest.mark.usefixtures("any_budget")
def test_many_files_and_quoted_line_breaks_get_their_own_matches(write_csv, tmp_path, monkeypatch):
    encode_tasks(monkeypatch, "fimjob.stages.read")
    (tmp_path / "lines").mkdir()
    note = '"' + "x\n" * 40 + '"'
    write_csv("lines/0.csv", "order_id,product_id,note\n" + "".join(f"{n},{n % 2},{note}\n" for n in range(400)))
    for n in range(400, 410):
        write_csv(f"lines/{n}.csv", f"order_id,product_id,note\n{n},{n % 2},x\n")
    orders = write_csv("orders.csv", "order_id,parity\n" + "".join(f"{n},{n % 2}\n" for n in range(3000)))
    result = fimjob.itemsets(tmp_path / "lines", join=orders, group_by="parity", multiline=True, **LINES)
    assert get_rows(result, "parity", "items", "count") == [(0, [0], 205), (1, [1], 205)]


def test_large_batches_of_lines_in_random_order_get_their_own_matches(monkeypatch):
    budget = Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=64 * MIB, threads=2, task_bytes=8 * MIB)
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: budget)
    orders = np.random.default_rng(0).permutation(150_000)
    lines = pa.table({"order_id": orders, "product_id": orders % 3})
    table = pa.table({"order_id": np.arange(150_000), "remainder": np.arange(150_000) % 3})
    result = fimjob.itemsets(lines, join=table, group_by="remainder", **LINES)
    assert "join" in get_stage_names(result)
    assert get_rows(result, "remainder", "items", "count") == [(number, [number], 50_000) for number in range(3)]


@pytest.mark.parametrize("region_count", [5, 300, 15_000])
def test_a_shuffled_table_keeps_its_empty_and_missing_text_cells(monkeypatch, region_count):
    budget = Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=64 * MIB, threads=2, task_bytes=4 * MIB)
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: budget)
    regions = [None if order % 7 == 0 else f"r{order % region_count}" for order in range(60_000)]
    orders = np.random.default_rng(0).integers(0, 70_000, 80_000)
    table = pa.table({"order_id": np.arange(len(regions)), "region": regions})
    lines = pa.table({"line": np.arange(len(orders)), "order_id": orders})
    result = fimjob.itemsets(lines, join=table, basket_columns="line", item_column="region", min_count=1)
    expected = Counter(regions[order] for order in orders if order < len(regions) and regions[order])
    assert "join" in get_stage_names(result)
    assert {item: count for [item], count in get_rows(result, "items", "count")} == expected


def test_every_kind_of_job_reads_the_joined_columns():
    options = {"basket_columns": "order_id", "item_column": "product_id", "join": CASES / "orders.csv"}
    options["where"] = "weekday = Mon"
    rules = fimjob.rules(CASES / "lines.csv", min_count=1, min_confidence=1, **options)
    assert get_rows(rules, "antecedent", "consequent") == [([1], [2]), ([2], [1]), ([4], [3]), ([5], [3])]
    assert get_rows(fimjob.score(rules, CASES / "lines.csv", **options), "count") == [(1,)] * 4
    recommendations = fimjob.recommend(rules, pa.table({"order_id": [1, 3], "product_id": [4, 5]}), **options)
    assert get_rows(recommendations, "order_id", "consequent") == [(1, [3])]


@pytest.mark.parametrize(
    ("separator", "encoding", "prices"),
    [
        (",", "utf-8", ['"$1,200.50"', '"$1,234"', "($8.00)"]),
        (";", "utf-8-sig", ["1.200,50 €", "1.234 €", "-8,00 €"]),
        (";", "cp1252", ["1\xa0200,50 €", "1\xa0234 €", "-8,00 €"]),
        (";", "utf-8", ["1'200.50", "1'234", "-8.00"]),
        ("\t", "utf-16", ["1200,50", "1.234", "8,00-"]),
    ],
    ids=["US", "Germany", "France", "Switzerland", "Unicode text"],
)
def test_money_in_a_joined_table_has_one_value_in_every_locale(tmp_path, separator, encoding, prices):
    tables = {
        "lines": [("order", "item", "quantity"), ("A", "tea", "2"), ("A", "café", "1"), ("A", "coupon", "3")],
        "prices": [("item", "price"), *zip(("tea", "café", "coupon"), prices, strict=True)],
    }
    for name, rows in tables.items():
        (tmp_path / f"{name}.csv").write_bytes("".join(separator.join(row) + "\r\n" for row in rows).encode(encoding))
    options = {"join": tmp_path / "prices.csv", "value_column": "quantity * price", "encoding": encoding}
    result = fimjob.itemsets(tmp_path / "lines.csv", max_length=1, **options, **ORDERS)
    assert get_rows(result, "items", "value") == [(["café"], 1234), (["coupon"], -24), (["tea"], 2401)]


def test_ambiguous_money_in_a_joined_table_stops_the_job(write_csv):
    lines = write_csv("lines.csv", "order,item,quantity\nA,tea,2\n")
    prices = write_csv("prices.csv", "item;price\ntea;1.234\n")
    with pytest.raises(InvalidInput, match=r"'price' holds '1\.234'.*decimal_separator"):
        fimjob.itemsets(lines, join=prices, value_column="quantity * price", **ORDERS)
