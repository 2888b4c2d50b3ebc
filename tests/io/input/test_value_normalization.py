"""Equal values map to one item or key, and no row is lost, for any data type, file format and batch boundary."""

import csv
import io
import json
import random
import subprocess
import sys
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fimjob.errors import InvalidInput

LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize(
    ("values", "data_type", "texts"),
    [
        ([Decimal("250.00"), Decimal("2.50")], pa.decimal128(10, 2), ["250", "2.5"]),
        ([Decimal("0E-8"), Decimal("1E-8")], pa.decimal128(12, 8), ["0", "0.00000001"]),
        ([1e15, 1e-7], pa.float64(), ["1000000000000000", "0.0000001"]),
        ([3.0, 0.1], pa.float32(), ["3", "0.1"]),
        (
            [datetime(2024, 1, 1), datetime(2024, 1, 1, 9, 0, 0, 5000)],
            pa.timestamp("ns"),
            ["2024-01-01", "2024-01-01 09:00:00.005"],
        ),
        ([b"tea", b"\xff\x00"], pa.binary(), ["tea", "\\xff00"]),
        ([uuid.UUID(int=1).bytes] * 2, pa.binary(16), [str(uuid.UUID(int=1))] * 2),
    ],
)
def test_a_value_is_formatted_identically_in_every_batch_and_as_a_python_object(
    read_input, values, data_type, texts, tiny
):
    items = [values[0]] * 200 + values
    for data in (pa.table({"item": pa.array(items, data_type)}), pd.DataFrame({"item": items}, dtype=object)):
        data = (
            data.assign(order=range(202))
            if isinstance(data, pd.DataFrame)
            else data.append_column("order", [range(202)])
        )
        assert read_input(data, tiny, **LONG_OPTIONS).has_baskets(*[texts[:1]] * 201, texts[1:])


@pytest.mark.parametrize("frequency", ["M", "D", "Q-MAR", "Y", "W", "W-WED", "h", "min", "s"])
def test_periods_are_formatted_as_pandas_formats_them(read_input, tmp_path, frequency):
    frame = pd.DataFrame(
        {"order": [1, 2, 3], "item": pd.PeriodIndex(["2024-02-29 10:20:30", "1960-01-01", None], freq=frequency)}
    )
    expected = [[str(period)] for period in frame["item"][:2]]
    assert read_input(frame, item_type="text", **LONG_OPTIONS).has_baskets(*expected)
    assert read_input(frame.astype({"item": "category"}), item_type="text", **LONG_OPTIONS).has_baskets(*expected)


def test_periods_in_parquet_are_formatted_without_pandas(tmp_path):
    months = pd.PeriodIndex(["2024-01", "2024-02"], freq="M")
    pd.DataFrame({"month": months, "age": pd.arrays.IntervalArray.from_breaks([0, 18, 65])}).to_parquet(
        tmp_path / "x.parquet"
    )
    options = ["--layout", "attributes", "--min-count", "1", "--min-length", "2", "--where", "month > 2024-01"]
    cli_result = subprocess.run(
        [sys.executable, "-m", "fimjob", "itemsets", tmp_path, *options], capture_output=True, text=True
    )
    assert cli_result.stdout.splitlines()[1:] == ['"[""age=(18,65]"",""month=2024-02""]",1,1.0'], cli_result.stderr


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("""["Jerry's", 'milk']""", ["Jerry's", "milk"]),
        ("['a' 'b']", "ab"),
        ("('a',)", "a"),
        ("{'a', 'b, c'}", ["a", "b, c"]),
        ("frozenset({'a'})", "a"),
        ("[np.str_('a'), np.int64(7), nan, None]", "a7"),
        ("[ 7 12]", ["7", "12"]),
        ("array(['a', 'b'], dtype=object)", "ab"),
        (r"['caf\xe9\n!']", ["café\n!"]),
        ("set()", ""),
    ],
)
@pytest.mark.parametrize("separator", [None, ","])
def test_a_list_is_read_as_python_printed_it(read_input, cell, items, separator):
    table = pa.table({"items": ['["x"]', cell]})
    assert read_input(table, layout="list", item_column="items", item_separator=separator).has_baskets("x", items)


def test_a_list_without_quotes_needs_its_separator_and_a_shortened_one_is_rejected(read_input):
    table = pa.table({"items": ["[whole milk, tea]", "{tea,jam}", "[new] tea,jam [1]"]})
    assert read_input(table, item_separator=",").has_baskets(
        ["whole milk", "tea"], ["tea", "jam"], ["[new] tea", "jam [1]"]
    )
    for data in (table, pa.table({"items": ["['a' 'b' ... 'z']"]})):
        with pytest.raises(InvalidInput, match="is not a complete list"):
            read_input(data, layout="list", item_column="items")


PRODUCTS = ["whole milk", "tea", "jam", "rye bread", "eggs", "salt"]


def with_stray_quotes(lines, first, second, at_end):
    lines = list(lines)
    lines[first - 1] = '"' + lines[first - 1]
    lines[second - 1] = lines[second - 1] + '"' if at_end else '"' + lines[second - 1]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(("first", "second"), [(100, 5000), (400, 402), (3, 900)])
def test_stray_quotes_fail_the_job_with_the_line(read_input, write_file, first, second, at_end, tiny):
    rng = random.Random(1)
    baskets = [",".join(rng.sample(PRODUCTS, rng.randint(1, 4))) for _ in range(5100)]
    with pytest.raises(InvalidInput, match=f"line {first}: a quote joins {second - first + 1:,} lines"):
        read_input(write_file(with_stray_quotes(baskets, first, second, at_end)), tiny)
    lines = ["item,order", *(f"{rng.choice(PRODUCTS)},{n // 3}" for n in range(5100))]
    lines[second - 1] = lines[second - 1].replace(",", '",') if at_end else '"' + lines[second - 1]
    lines[first - 1] = '"' + lines[first - 1]
    with pytest.raises(InvalidInput, match=f"line {first}: a quote joins"):
        read_input(write_file("\n".join(lines)), tiny, **LONG_OPTIONS)


@pytest.mark.parametrize("tiny", [False, True])
def test_a_description_may_run_over_many_lines(read_input, write_file, tiny):
    text = io.StringIO()
    csv.writer(text).writerows(
        [["order", "note", "item"], *([n, 'A "fine", dark\nblend.\n' * n, "tea"] for n in range(30))]
    )
    assert read_input(write_file(text.getvalue()), tiny, **LONG_OPTIONS).has_baskets(*[["tea"]] * 30)


@pytest.mark.parametrize("width", [2, 600])
@pytest.mark.parametrize(("absent", "empty_baskets"), [("", 2), ("0", 0), ("FALSE", 0)])
def test_a_row_of_empty_cells_is_a_basket_where_the_empty_cell_means_absent(
    read_input, write_file, width, absent, empty_baskets
):
    names = [f"c{n}" for n in range(width)]
    blank = "," * (width - 1) + "\n"
    text = (
        ",".join(names)
        + "\n"
        + blank
        + ("1," * (width - 1) + "1\n") * 150
        + "1"
        + f",{absent}" * (width - 1)
        + "\n\n"
        + blank
    )
    assert read_input(write_file(text), tiny=True).has_baskets(*[names] * 150, names[:1], *[[]] * empty_baskets)


def test_a_row_that_equals_the_header_is_kept_where_it_can_be_data(read_input, write_file):
    assert read_input(write_file("a,b\na,b\nb,c\na\n"), layout="baskets", header=True).has_baskets("ab", "bc", "a")
    assert read_input(write_file("1,2\n1,2\n3,4\n"), header=True, basket_columns=(1,), item_column=2).has_baskets(
        [2], [4]
    )
    assert read_input(write_file("10,20\n1,0\n1,1\n10,20\n0,1\n"), layout="one-hot").has_baskets([10], [10, 20], [20])


def test_a_third_value_in_a_one_hot_table_fails_the_job(read_input, write_file):
    path = write_file("a,b\n" + "Oui,non\n" * 300 + "peut-être,oui\n")
    with pytest.raises(InvalidInput, match="'non', 'peut-être'; only one can mean absent"):
        read_input(path, tiny=True, present="oui")
    assert read_input(path, tiny=True, present="oui", missing=("peut-être",)).has_baskets(*["a"] * 300, "b")


def test_a_string_for_present_that_never_occurs_is_rejected(read_input, write_file):
    with pytest.raises(InvalidInput, match="no cell of the input holds that"):
        read_input(write_file("a,b\nja,\n,ja\nja,ja\n"), present="yes")


def test_stray_quotes_are_found_among_uneven_rows(read_input, write_file):
    with pytest.raises(InvalidInput, match="line 3: a quote joins 4 lines"):
        read_input(write_file('order,item\n1,a\n2,"b\n3,c\n4,d,\n5,e"\n6,a\n'), **LONG_OPTIONS)


def test_a_key_that_pandas_wrote_as_a_float_is_the_same_key(read_input, write_file):
    paths = [str(write_file("order,item\n1,a\n", "1.csv")), str(write_file("order,item\n1.0,b\n,c\n", "2.csv"))]
    assert read_input(None, path=paths, **LONG_OPTIONS).has_baskets("ab")


def test_missing_values_are_no_items_in_any_layout(read_input, write_file):
    assert read_input(write_file("a,NA\nb,a,c\nNA\n"), missing=("NA",)).has_baskets("a", "abc")
    assert read_input([[1, -1], [-1]], missing=(-1,)).has_baskets([1], [])
    assert read_input(write_file("order,item\n1,a\n1,NA\nNA,b\n"), missing=("NA",), **LONG_OPTIONS).has_baskets("a")


# One data set for every layout and format. Its items are prices and its keys are dates.
PRICES = [Decimal(text) for text in ("250", "2.5", "19.99", "0", "7", "0.1")]
ITEM_TYPES = [
    pa.decimal128(10, 2),
    pa.decimal128(20, 6),
    pa.float64(),
    pa.float32(),
    pa.string(),
    pa.large_string(),
    pa.binary(),
]
KEY_TYPES = [pa.date32(), pa.timestamp("ms"), pa.timestamp("us"), pa.timestamp("ns"), pa.string(), pa.binary()]


def build_layout_table(layout, baskets, draw):
    """Build a table of (key, basket) pairs in `layout`, with column types drawn by Hypothesis."""
    data_type = draw(st.sampled_from(ITEM_TYPES))

    def make_item_array(values):
        return pa.array([value if value is None else str(value) for value in values], pa.string()).cast(data_type)

    if layout == "long":
        days = pa.array([str(key) for key, basket in baskets for _ in basket]).cast(draw(st.sampled_from(KEY_TYPES)))
        column = make_item_array(item for _, basket in baskets for item in basket)
        return pa.table({"order": days, "item": column.dictionary_encode() if draw(st.booleans()) else column})
    if layout == "list":
        return pa.table(
            {
                "id": range(len(baskets)),
                "items": pa.array([make_item_array(b) for _, b in baskets], pa.list_(data_type)),
            }
        )
    if layout == "baskets":
        return pa.table(
            {f"Item {n + 1}": make_item_array([*basket, *[None] * 6][n] for _, basket in baskets) for n in range(6)}
        )
    if layout == "attributes":
        return pa.table(
            {
                f"q{n}": make_item_array(price if price in basket else None for _, basket in baskets)
                for n, price in enumerate(PRICES)
            }
        )
    yes, no = draw(st.sampled_from([(True, False), (1, 0), (2.0, None), ("Yes", "no"), ("x", None)]))
    return pa.table({str(price): [yes if price in basket else no for _, basket in baskets] for price in PRICES})


def to_builtin(cell):
    """Convert `cell` to the builtin value that a text format would store."""
    if isinstance(cell, list):
        return list(map(to_builtin, cell))
    if isinstance(cell, Decimal | float):
        return float(f"{cell:.6g}") if cell % 1 else int(cell)
    return cell.decode() if isinstance(cell, bytes) else f"{cell:%Y-%m-%d}" if isinstance(cell, date) else cell


def write_table(table, path, draw):
    format_name = draw(st.sampled_from(["parquet", "csv", "tsv", "jsonl"]))
    rows = [{name: to_builtin(cell) for name, cell in row.items()} for row in table.to_pylist()]
    if format_name == "parquet":
        pq.write_table(table, path.with_suffix(".parquet"), row_group_size=draw(st.integers(1, 50)))
    elif format_name == "jsonl":
        path.with_suffix(".jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.with_suffix(f".{format_name}").open("w", newline="") as stream:
            csv.writer(stream, delimiter="\t" if format_name == "tsv" else ",").writerows(
                [table.column_names, *map(dict.values, rows)]
            )
    return str(path.with_suffix(f".{format_name}"))


@pytest.mark.parametrize("layout", ["long", "list", "baskets", "one-hot", "attributes"])
@settings(max_examples=12, database=None)
@given(data=st.data(), seed=st.integers(0, 99), file_count=st.integers(1, 3), tiny=st.booleans())
def test_one_data_set_gives_the_same_baskets_however_it_is_written(
    read_input, tmp_path_factory, layout, data, seed, file_count, tiny
):
    rng = random.Random(seed)
    directory = tmp_path_factory.mktemp("written")
    # Integer prices come first, so that some batches and files contain no fractions.
    baskets = [rng.sample(PRICES[::3] if n < 50 else PRICES, rng.randint(1, 2 if n < 50 else 5)) for n in range(90)]
    keyed = [(date(2024, 1, 1) + timedelta(n), basket) for n, basket in enumerate(baskets)]
    if layout == "long":
        keyed = [(key, [item]) for key, basket in keyed for item in basket]
        keyed = keyed[::2] + keyed[1::2]
    splits = np.array_split(np.arange(len(keyed)), file_count)
    paths = [
        write_table(
            build_layout_table(layout, [keyed[n] for n in split], data.draw), directory / f"f{split[0]}", data.draw
        )
        for split in splits
    ]
    options = {"long": LONG_OPTIONS, "list": {"item_column": "items"}}.get(layout, {})
    format_item = (lambda price: f"q{PRICES.index(price)}={price}") if layout == "attributes" else str
    assert read_input(None, tiny, path=paths, layout=layout, header=True, **options).has_baskets(
        *(map(format_item, basket) for basket in baskets)
    )
