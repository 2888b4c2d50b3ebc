import csv
import io
import json
import math
import random
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import fimjob
from fimjob.io.output.columns import compact_batch, split_batch
from fimjob.io.output.formats import text
from fimjob.io.output.top import select_top_rows
from fimjob.plan.memory import Budget
from fimjob.spec.loading.options import build_job
from fimjob.stages.write import create_destination, directory, write_result
from tests import oracle
from tests.local_run import compute_result, open_run

pytestmark = pytest.mark.usefixtures("in_empty_directory")

OUTPUTS = ["out", "out.parquet", "out.csv", "out.jsonl", "out.txt"]
SPECIAL_ITEMS = [
    "a,b",
    'say "hi"',
    "two\nlines",
    "back\\slash",
    "=1+1",
    "'@x",
    "\x1b[2J\x9b",
    "(3)",
    "=>",
    "é ü",
    "007",
    "NA",
]


def serialize_rows(result, columns=None):
    return sorted(
        json.dumps(row, sort_keys=True) for row in result.to_arrow().select(columns or result.schema.names).to_pylist()
    )


def format_batch(make_format, batch):
    line_format = make_format(batch.schema)
    return line_format.header + line_format.format_batch(batch)


def make_dictionary_batch(**columns):
    return pa.record_batch({name: pa.array(values).dictionary_encode() for name, values in columns.items()})


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("items", [SPECIAL_ITEMS, [-5, 0, 7, 2**40]], ids=["text", "integers"])
@pytest.mark.parametrize("kind", ["itemsets", "pairs", "rules"])
def test_every_row_survives_every_format(kind, items, output):
    baskets = [[a, b] for a, b in zip(items, items[1:] + items[:1], strict=True)] + [items[:2]]
    options = {"min_count": 1}
    if kind == "rules":
        options |= {"min_confidence": 0.1, "measures": ["lift", "odds_ratio", "conviction"]}
    expected = getattr(fimjob, kind)(baskets, **options)
    returned = getattr(fimjob, kind)(baskets, output=output, **options)
    assert serialize_rows(returned) == serialize_rows(expected, returned.schema.names)
    result = fimjob.open(output)
    assert len(result) == len(expected)
    if output != "out.txt":
        assert (result.kind, result.schema, serialize_rows(result)) == (kind, expected.schema, serialize_rows(expected))
    else:
        assert (result.kind, serialize_rows(result)) == (kind, serialize_rows(expected, result.schema.names))
    # Without the sidecar, the columns and their types are inferred from the text.
    Path(f".{output}.fimjob").unlink(missing_ok=True)
    result = fimjob.open(output)
    assert len(result) == len(expected)
    if output != "out.txt":
        assert (result.kind, result.schema, serialize_rows(result)) == (kind, expected.schema, serialize_rows(expected))
    elif kind == "pairs":
        stored_pairs = {(*row["items"], row["count"]) for row in result}
        assert stored_pairs == {(row["item_a"], row["item_b"], row["count"]) for row in expected}
    else:
        assert serialize_rows(result) == serialize_rows(expected, result.schema.names)


@pytest.mark.parametrize("output", OUTPUTS)
def test_many_chunks_and_parts_keep_every_row_in_its_order(output, monkeypatch):
    monkeypatch.setattr(directory, "MIN_PART_SIZE", 50)
    rng = random.Random(1)
    baskets = [[f"item {i}" for i in rng.sample(range(12), 6)] for _ in range(40)]
    job = build_job("rules", None, {"min_count": 4, "min_confidence": 0.1, "sort_by": "count", "output": output})
    destination = create_destination(job)
    destination.check(None)
    with open_run(job, Budget(1 << 30, 0, 1 << 24, threads=2, task_bytes=1 << 16), baskets) as run:
        result = compute_result(run)
        summary = destination.commit(write_result(run, result, destination))
    assert len(result.chunks) > 4 and len(summary.parts) == (4 if output == "out" else 0)
    counts = oracle.count_frequent_itemsets(baskets, min_count=4)
    rows = list(fimjob.open(output))
    assert len({(*row["antecedent"], *row["consequent"]) for row in rows}) == result.row_count
    assert all(counts[frozenset(row["antecedent"] + row["consequent"])] == row["count"] for row in rows)
    assert [row["count"] for row in rows] == sorted((row["count"] for row in rows), reverse=True)


@pytest.mark.parametrize(
    ("a", "b", "arrow_type", "sql_type"), [(1, 2, pa.int64(), "BIGINT[]"), ("a", "b", pa.string(), "VARCHAR[]")]
)
def test_other_tools_read_a_directory_as_plain_lists(a, b, arrow_type, sql_type):
    fimjob.itemsets([[a, b], [a]], min_count=1, output="out")
    expected = [([a], 2), ([a, b], 1), ([b], 1)]
    assert pq.read_table("out").schema.field("items").type == pa.list_(arrow_type)
    assert sorted((list(row["items"]), row["count"]) for row in pd.read_parquet("out").to_dict("records")) == expected
    assert sorted(pl.read_parquet("out/*.parquet").select("items", "count").rows()) == expected
    relation = duckdb.sql("select items, count from 'out/*.parquet'")
    assert (str(relation.types[0]), sorted(relation.fetchall())) == (sql_type, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("output", [None, *OUTPUTS])
def test_an_empty_result_has_the_same_columns_and_types(output):
    empty = fimjob.pairs([["a", "b"]], min_count=2, output=output)
    assert len(empty) == empty.to_arrow().num_rows == 0
    assert empty.schema == fimjob.pairs([["a", "b"]], min_count=1, output=output, overwrite=True).schema
    assert empty.schema.field("item_b").type == pa.string()


@pytest.mark.parametrize("output", OUTPUTS[:-1])
def test_names_that_are_shared_or_missing_survive(output):
    lines = pa.table({"order": [1, 1, 1], "sku": [1, 2, 3], "name": ["=jam", "=jam", None]})
    options = {"min_count": 1, "basket_columns": "order", "item_column": "sku", "label_column": "name"}
    fimjob.itemsets(lines, min_length=3, output=output, **options)
    assert [row["item_names"] for row in fimjob.open(output)] == [["=jam", "=jam", None]]
    fimjob.pairs(lines, output=output, overwrite=True, **options)
    names = {row["item_a"] + row["item_b"]: (row["item_a_name"], row["item_b_name"]) for row in fimjob.open(output)}
    assert names == {3: ("=jam", "=jam"), 4: ("=jam", None), 5: ("=jam", None)}


def test_csv_escapes_only_formula_like_text():
    cells = ["=cmd()", "+1", "-1", "@a", "\tx", " =1", "a=b", "it's", None]
    batch = make_dictionary_batch(item_a=cells).append_column("item_b", pa.array([-1] * len(cells)))
    _, *read = csv.reader(io.StringIO(format_batch(text.create_csv_format, batch).decode()))
    assert [row[0] for row in read] == ["'=cmd()", "'+1", "'-1", "'@a", "'\tx", "' =1", "a=b", "it's", ""]
    assert {row[1] for row in read} == {"-1"}


def test_json_lines_keep_floats_exact_and_other_tools_read_their_infinity():
    values = [0.1, 1 / 3, 1e-300, -1.0, 1e22, None, math.inf, -math.inf]
    Path("out.jsonl").write_bytes(format_batch(text.create_json_format, pa.record_batch({"lift": values})))
    expected = [*values[:-2], 1e308, -1e308]
    assert pl.read_ndjson("out.jsonl")["lift"].to_list() == expected
    assert pyarrow.json.read_json("out.jsonl")["lift"].to_pylist() == expected
    assert [lift for (lift,) in duckdb.sql("from 'out.jsonl'").fetchall()] == expected


def test_a_float_column_with_leading_integral_values_is_read_as_float():
    batch = pa.record_batch({"confidence": [1.0, -1.0] * 500 + [0.5]})
    assert pl.read_csv(format_batch(text.create_csv_format, batch))[-1, 0] == 0.5
    assert pl.read_ndjson(format_batch(text.create_json_format, batch))[-1, 0] == 0.5


@pytest.mark.parametrize("min_value", [-(2**63), -1, 2**63 - 3])
def test_a_slice_of_integers_in_a_narrow_range_is_written_exactly(min_value):
    rows = [{"items": [min_value, min_value + 1, min_value + 2][: 1 + row % 3], "count": row % 5} for row in range(100)]
    lines = format_batch(text.create_json_format, pa.RecordBatch.from_pylist(rows)[7:]).splitlines()
    assert list(map(json.loads, lines)) == rows[7:]


def test_fimi_is_items_then_the_count(shop_file):
    fimjob.itemsets(shop_file, min_count=3, output="out.txt")
    assert sorted(Path("out.txt").read_text().splitlines()) == ["1 (3)", "1 2 (3)", "2 (4)"]


def test_long_items_are_written_in_small_slices_with_small_dictionaries():
    batch = make_dictionary_batch(item_a=[f"{index:01000}" for index in range(1000)])
    slices = [compact_batch(batch_slice) for batch_slice in split_batch(batch, 50_000)]
    assert max(batch_slice.nbytes for batch_slice in slices) <= 55_000
    assert [row for batch_slice in slices for row in batch_slice.to_pylist()] == batch.to_pylist()


@pytest.mark.parametrize("descending", [True, False])
@pytest.mark.parametrize("n", [0, 1, 7, 500])
def test_top_rows_are_those_of_a_stable_sort_with_nulls_last(n, descending):
    rng = random.Random(n)
    table = pa.table({"key": [rng.choice([None, *range(20)]) for _ in range(300)], "row": range(300)})
    expected = table.sort_by([("key", "descending" if descending else "ascending")])[:n]
    assert select_top_rows(table.to_batches(11), table.schema, "key", n, descending).to_pylist() == expected.to_pylist()
