"""One data set in every layout and format, as 30 small jobs that are applied at once."""

import json
import random

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tests import oracle, survey
from tests.e2e.capacity import exclusive

ITEMS = ["bread", "butter", "eggs", "jam", "milk", "tea"]
_rng = random.Random(1)
BASKETS = [_rng.sample(ITEMS, _rng.randint(1, 5)) for _ in range(60)]
LINES = sorted(((item, order) for order, basket in enumerate(BASKETS) for item in basket), reverse=True)
MIN_COUNT = 6

# Each layout as a table, and the options that read it.
TABLES = {
    "baskets": (
        pa.table({f"item{n}": [basket[n] if n < len(basket) else None for basket in BASKETS] for n in range(5)}),
        {"layout": "baskets", "header": True},
    ),
    "long": (
        pa.table({"order": [order for _, order in LINES], "item": [item for item, _ in LINES]}),
        {"basketColumns": ["order"], "itemColumn": 2},
    ),
    "one-hot": (pa.table({item: [item in basket for basket in BASKETS] for item in ITEMS}), {"layout": "one-hot"}),
}


def write_csv(table, path, delimiter=","):
    with pa.output_stream(str(path)) as stream:
        pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(delimiter=delimiter))


def write_jsonl(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def write_xlsx(table, path):
    workbook = openpyxl.Workbook()
    for row in (table.column_names, *(list(row.values()) for row in table.to_pylist())):
        workbook.active.append(row)
    workbook.save(path)


WRITERS = {
    "csv": write_csv,
    "csv.gz": write_csv,
    "tsv": lambda table, path: write_csv(table, path, "\t"),
    "parquet": pyarrow.parquet.write_table,
    "jsonl": write_jsonl,
    "xlsx": write_xlsx,
}


def write_inputs(directory):
    """Each input's path under the folder, and its options."""
    for layout, (table, options) in TABLES.items():
        for suffix, write in WRITERS.items():
            write(table, directory / f"{layout}.{suffix}")
            yield f"{layout}.{suffix}", options
    for suffix in ("parquet", "jsonl"):
        WRITERS[suffix](pa.table({"items": BASKETS}), directory / f"list.{suffix}")
        yield f"list.{suffix}", {"layout": "list", "itemColumn": "items"}
    write_csv(pa.table({"items": ["|".join(basket) for basket in BASKETS]}), directory / "list.csv")
    yield "list.csv", {"layout": "list", "itemColumn": "items", "itemSeparator": "|"}

    for suffix, separator in (("dat", " "), ("dat.gz", " "), ("dat.zst", " "), ("csv", ",")):
        with pa.output_stream(str(directory / f"ragged.{suffix}")) as stream:
            stream.write("".join(separator.join(basket) + "\n" for basket in BASKETS).encode())
        yield f"ragged.{suffix}", {"layout": "baskets", "separator": separator}
    names = [f"@ITEM={number}={item}" for number, item in enumerate(ITEMS, 1)]
    numbers = [" ".join(str(ITEMS.index(item) + 1) for item in basket) for basket in BASKETS]
    (directory / "spmf.txt").write_text("\n".join(["@CONVERTED_FROM_TEXT", *names, *numbers, ""]))
    yield "spmf.txt", {}

    lines, options = TABLES["long"]
    pyarrow.parquet.write_to_dataset(lines, directory / "hive", partition_cols=["item"])
    yield "hive", options | {"itemColumn": "item"}
    (directory / "parts").mkdir()
    write_csv(lines[:70], directory / "parts/a.csv"), write_csv(lines[70:], directory / "parts/b.csv")
    yield "parts", options
    yield "parts/*.csv", options
    yield "parts/a.csv", options | {"path": ["/data/formats/parts/a.csv", "/data/formats/parts/b.csv"]}


def read_itemsets(output):
    rows = duckdb.read_parquet(f"{output}/*.parquet").to_arrow_table().to_pylist()
    return sorted((sorted(row.get("names", row["items"])), row["count"]) for row in rows)


@exclusive
def test_thirty_jobs_at_once_read_every_layout_and_format_alike(namespace, volume):
    (volume.directory / "formats").mkdir()
    inputs = list(write_inputs(volume.directory / "formats"))
    mining = {"itemsets": {"minCount": MIN_COUNT}, "workers": {"memory": "384Mi", "cpu": "500m"}}
    specs = [volume.make_spec(f"formats/{name}", input=options, **mining) for name, options in inputs]
    jobs = namespace.submit(*specs)
    assert len(jobs) == 30
    expected = sorted(
        (sorted(items), count) for items, count in oracle.count_frequent_itemsets(BASKETS, MIN_COUNT).items()
    )
    for job, spec in zip(jobs, specs, strict=True):
        job.wait_for_success()
        assert read_itemsets(volume.get_output_path(spec)) == expected, spec["input"]


def test_rules_for_one_column_of_a_survey_equal_those_from_pandas_and_the_oracle(namespace, volume):
    frame = survey.generate_survey()
    frame.assign(day="2024-01-01").to_csv(volume.directory / "survey.csv", index=False)
    options = {"layout": "attributes", "bins": survey.OPTIONS["bins"], "missing": ["?"], "where": ["day < today-1d"]}
    rules = {"minCount": 12, "minConfidence": 0.55, "consequent": ["happy=*"]}
    spec = volume.make_spec("survey.csv", 2, input=options | {"ignoreColumns": ["id", "day"]}, rules=rules)
    namespace.submit(spec).wait_for_success()
    rows = duckdb.read_parquet(f"{volume.get_output_path(spec)}/*.parquet").to_arrow_table().to_pylist()
    assert survey.index_rules(rows) == survey.compute_expected_rules(frame)
