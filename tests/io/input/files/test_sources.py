"""Input from directories, globs, pipes and workbooks."""

import gzip
import io
import json
import os
import shutil
import time

import obstore.store
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fimjob.errors import InvalidInput
from fimjob.io.input.files.listing import compute_fingerprint
from fimjob.spec.loading.options import build_job
from tests import markers

LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "sku"}


def make_parquet(**columns):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream)
    return stream.getvalue()


@pytest.fixture
def partitioned_directory(write_file, tmp_path):
    write_file(
        make_parquet(order=pa.array([1, 2], pa.int8()), sku=pa.array([10, 10], pa.int16())), "shop=a/day=1/0.parquet"
    )
    write_file(make_parquet(SKU=pa.array([70_000], pa.int32()), order=[1]), "shop=b%20c/day=2/0.parquet")
    for junk in ("_SUCCESS", ".0.parquet.crc", "_temporary/0.parquet", "shop=a/.hidden"):
        write_file("junk", junk)
    return tmp_path


def test_files_that_differ_in_column_order_and_width_read_as_one(read_input, partitioned_directory):
    result = read_input(partitioned_directory, **LONG_OPTIONS)
    assert result.has_baskets([10, 70_000], [10]) and result.type == "int32"


def test_a_basket_may_span_formats(read_input, partitioned_directory, write_file):
    write_file("sku;order\ntea;2\njam;x\n", "more.csv")
    paths = [f"{partitioned_directory}/**/*.parquet", f"{partitioned_directory}/*.csv"]
    assert read_input(None, path=paths, **LONG_OPTIONS).has_baskets(["10", "70000"], ["10", "tea"], ["jam"])


def test_partition_keys_are_columns(read_input, partitioned_directory):
    assert read_input(partitioned_directory, basket_columns=("shop", "order"), item_column="sku").has_baskets(
        [10], [10], [70_000]
    )
    assert read_input(partitioned_directory, basket_columns=("order",), item_column="shop").has_baskets(
        ["a", "b c"], ["a"]
    )


def test_where_never_opens_a_partition_that_it_rules_out(read_input, partitioned_directory, write_file):
    write_file("not Parquet", "shop=a/day=10/0.parquet")
    result = read_input(partitioned_directory, where=("day < 2",), **LONG_OPTIONS)
    assert result.has_baskets([10], [10]) and "2 whole files" in result.notes


def test_globs_and_lists_name_each_file_once(read_input, write_file, tmp_path):
    first = write_file("a,b\nc\n\n\n\n\n\n\n\n", "1.csv")
    _ = write_file("whole milk\n", "deep/2.csv")
    write_file("x,y\n", "_skipped.csv")
    assert read_input(None, path=[str(first), f"{tmp_path}/**/*.csv"]).has_baskets("ab", "c", ["whole milk"])


@pytest.mark.parametrize("name", ["missing.csv", "*.csv", ""])
def test_a_path_with_no_file_is_rejected(read_input, tmp_path, name):
    with pytest.raises(InvalidInput, match=tmp_path.name):
        read_input(tmp_path / name)


def test_a_file_that_lacks_a_column_is_named(read_input, partitioned_directory, write_file):
    write_file(make_parquet(order=[1]), "odd.parquet")
    with pytest.raises(InvalidInput, match=r"odd\.parquet has no column 'sku'"):
        read_input(partitioned_directory, **LONG_OPTIONS)


def test_a_truncated_parquet_file_is_named(read_input, write_file):
    with pytest.raises(InvalidInput, match=r"x\.parquet is truncated"):
        read_input(write_file(make_parquet(order=[1], sku=[1])[:-9], "x.parquet"), **LONG_OPTIONS)


@pytest.mark.parametrize("late_value", ["tea", 2.5, "2024-01-01", 2**64])
def test_json_lines_may_change_type_further_down(read_input, write_file, late_value):
    rows = [{"order": order, "sku": sku} for order, sku in enumerate([7] * 400 + [late_value, 7])]
    path = write_file("".join(json.dumps(row) + "\n" for row in rows), "x.jsonl")
    assert read_input(path, tiny=True, **LONG_OPTIONS).has_baskets(*[["7"]] * 401, [str(late_value)])


def test_an_invalid_json_line_is_named(read_input, write_file):
    with pytest.raises(InvalidInput, match=r"x\.jsonl, line 3"):
        read_input(write_file('["a"]\n\n["a", "b\n', "x.jsonl"))


@pytest.mark.parametrize(
    "content",
    [b"1 2\n2\n", gzip.compress(b"1,2\n2\n"), b"[1, 2]\n[2]\n", make_parquet(items=[[1, 2], [2]])],
    ids=range(4),
)
def test_standard_input_may_hold_any_format(read_input, monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_input("-").has_baskets([1, 2], [2])


@pytest.mark.parametrize("path", ["s3://b/in", "gs://b/in/", "s3://b/in/*/*.*", "s3://b/**/day=*"])
def test_an_object_store_is_read_as_a_directory_is(read_input, use_object_store, path):
    store = obstore.store.MemoryStore()
    use_object_store(store)
    store.put("in/day=1/0.parquet", make_parquet(order=[1], sku=[10]))
    store.put("in/day=2/0.parquet", make_parquet(sku=[20], order=[1]))
    store.put("in/README.md", b"Orders, by day")
    store.put("other/0.csv.gz", gzip.compress(b"sku,order\n20,1\n"))
    store.put("in/day=2/_SUCCESS", b"junk")
    assert read_input(path, **LONG_OPTIONS).has_baskets([10, 20])
    assert read_input("s3://b/in/day=1/0.parquet", **LONG_OPTIONS).has_baskets([10])
    assert read_input("s3://b/other", **LONG_OPTIONS).has_baskets([20])


def test_a_workbook_with_several_sheets_needs_one_selected(read_input, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["notes"])
    sheet = workbook.create_sheet("Sales")
    for row in [["March"], [], ["order", "sku"], [1, 10], [1, 20.0]]:
        sheet.append(row)
    workbook.save(tmp_path / "x.xlsx")
    with pytest.raises(InvalidInput, match="'Sheet', 'Sales'"):
        read_input(tmp_path / "x.xlsx", **LONG_OPTIONS)
    assert read_input(tmp_path / "x.xlsx", sheet="sales", **LONG_OPTIONS).has_baskets([10, 20])


@markers.require_unix("ctime")
@pytest.mark.parametrize("name", ["in.dat", "labels.csv"])
@pytest.mark.parametrize("method", [shutil.copy2, os.replace])
def test_the_fingerprint_changes_when_a_file_is_replaced_with_equal_size_and_mtime(write_file, tmp_path, name, method):
    path = write_file("1 2\n", "in.dat")
    labels = write_file("1,a\n", "labels.csv")
    job = build_job("pairs", str(path), {"min_count": 1, "labels": str(labels)})
    replacement = write_file("3,b\n", "replacement")
    for target in (tmp_path / name, replacement):
        os.utime(target, ns=(1, 1))
    original_fingerprint = compute_fingerprint(job)
    time.sleep(0.02)  # longer than a tick of the file system's clock
    method(replacement, tmp_path / name)
    assert compute_fingerprint(job) != original_fingerprint


def test_the_fingerprint_changes_with_any_file(write_file, tmp_path):
    path = write_file("1 2\n", "in/a.dat")
    labels = write_file("1,a\n", "labels.csv")
    job = build_job("pairs", str(tmp_path / "in"), {"min_count": 1, "labels": str(labels)})
    fingerprints = [compute_fingerprint(job)]
    assert compute_fingerprint(job) == fingerprints[0]
    for change in (
        lambda: os.utime(path, ns=(1, 1)),
        lambda: write_file("3\n", "in/b.dat"),
        lambda: labels.write_text(""),
    ):
        change()
        fingerprints.append(compute_fingerprint(job))
    assert len(set(fingerprints)) == 4
    assert all(compute_fingerprint(build_job("pairs", path, {"min_count": 1})) is None for path in ("-", None))
