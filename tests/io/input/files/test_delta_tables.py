"""A Delta table is read as its current snapshot through any path. Other table formats are rejected."""

import datetime
import decimal
import json
import sys

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fimjob.errors import InvalidInput, NotEnoughMemory
from fimjob.extras import MissingExtra
from fimjob.io.input.files.listing import compute_fingerprint, list_input
from fimjob.spec.loading.options import build_job
from tests import markers

LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "sku"}


def write_delta_table(path, mode="append", partition_by=None, schema_mode=None, configuration=None, **columns):
    options = {"partition_by": partition_by, "schema_mode": schema_mode, "configuration": configuration}
    deltalake.write_deltalake(path, pa.table(columns), mode=mode, **options)


def commit_actions(path, *actions):
    """Append a commit to the Delta log, for actions that `deltalake` cannot write."""
    log = path / "_delta_log"
    version = len(list(log.glob("*.json")))
    (log / f"{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))


def get_first_action(path, type_name):
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action[type_name] for action in map(json.loads, lines) if type_name in action)


@pytest.fixture(scope="module")
def lake_directory(tmp_path_factory):
    """A directory with a Delta table whose data files still contain one overwritten and one deleted row."""
    path = tmp_path_factory.mktemp("lake") / "sales"
    write_delta_table(path, partition_by=["shop"], order=[9], sku=["replaced"], shop=["a"])
    write_delta_table(
        path, "overwrite", order=[1, 1, 2, 3], sku=["tea", "jam", "deleted", "ink"], shop=["a", "a", "a", "b/%é c"]
    )
    deltalake.DeltaTable(path).delete("sku = 'deleted'")
    return path.parent


@pytest.mark.parametrize("path", ["sales", "", "*", "sales/*", "**/*.parquet", "sales/**", "sales/shop=*/"])
def test_a_table_has_its_current_rows_however_it_is_reached(read_input, lake_directory, path):
    result = read_input(f"{lake_directory}/{path}", **LONG_OPTIONS)
    assert result.has_baskets(["tea", "jam"], ["ink"]) and "version 2 of the Delta table" in result.notes


@markers.symlinks
def test_a_link_to_a_partition_has_its_current_rows(read_input, lake_directory, tmp_path):
    (tmp_path / "link").symlink_to(lake_directory / "sales/shop=a", target_is_directory=True)
    assert read_input(tmp_path, **LONG_OPTIONS).has_baskets(["tea", "jam"])


def test_a_partition_directory_has_its_current_rows(read_input, lake_directory, monkeypatch):
    assert read_input(lake_directory / "sales/shop=a", **LONG_OPTIONS).has_baskets(["tea", "jam"])
    monkeypatch.chdir(lake_directory / "sales/shop=a")
    assert read_input("*.parquet", **LONG_OPTIONS).has_baskets(["tea", "jam"])


def test_a_file_that_the_table_has_dropped_is_rejected(read_input, lake_directory):
    with pytest.raises(InvalidInput, match="no file of the current version"):
        read_input(lake_directory / "sales" / get_first_action(lake_directory / "sales", "add")["path"], **LONG_OPTIONS)


def test_partition_values_come_from_the_log(read_input, lake_directory):
    assert read_input(lake_directory, basket_columns=("order",), item_column="shop").has_baskets(["a"], ["b/%é c"])
    result = read_input(lake_directory, where=("shop = a",), **LONG_OPTIONS)
    assert result.has_baskets(["tea", "jam"]) and "1 whole file" in result.notes


@pytest.mark.parametrize(
    "values",
    [
        pa.array([7, None, -8], pa.int16()),
        pa.array(["007", None, "7"]),
        pa.array([True, None, False]),
        pa.array([b"tea", None, b"\xff\x00"]),
        pa.array([datetime.date(2024, 1, 31), None, datetime.date(2024, 2, 1)]),
        pa.array([datetime.datetime(2024, 1, 31, 3, 4, 5, 6), None, 0], pa.timestamp("us", "UTC")),
        pa.array([decimal.Decimal("19.99"), None, decimal.Decimal("250.25")], pa.decimal128(10, 2)),
    ],
    ids=lambda values: str(values.type),
)
def test_a_partition_column_reads_as_it_would_if_it_were_stored(read_input, tmp_path, values):
    write_delta_table(tmp_path / "table", partition_by=["sku"], order=[1, 2, 3], sku=values)
    pq.write_table(pa.table({"order": [1, 2, 3], "sku": values}), tmp_path / "plain.parquet")
    assert (
        read_input(tmp_path / "table", **LONG_OPTIONS)[:2] == read_input(tmp_path / "plain.parquet", **LONG_OPTIONS)[:2]
    )


def test_a_column_that_was_added_later_is_empty_in_older_files(read_input, tmp_path):
    write_delta_table(tmp_path, order=[1, 1, 1], sku=["tea", "jam", "ink"])
    write_delta_table(tmp_path, schema_mode="merge", order=[2, 3], sku=["pen", "pad"], status=["paid", "returned"])
    assert read_input(tmp_path, where=("status != returned",), **LONG_OPTIONS).has_baskets(
        ["tea", "jam", "ink"], ["pen"]
    )


def test_a_run_keeps_the_version_that_its_fingerprint_covers(tmp_path):
    write_delta_table(tmp_path, order=[1], sku=[1])
    job = build_job("pairs", str(tmp_path), {"min_count": 1})
    before = compute_fingerprint(job)
    files = list_input(job).files
    write_delta_table(tmp_path, "overwrite", order=[2], sku=[2])
    assert list_input(job).files == files
    assert compute_fingerprint(job) != before and list_input(job).files != files


def test_a_missing_file_of_the_snapshot_fails_the_job(read_input, tmp_path):
    write_delta_table(tmp_path, order=[1], sku=[1])
    write_delta_table(tmp_path, order=[2], sku=[2])
    (tmp_path / get_first_action(tmp_path, "add")["path"]).unlink()
    with pytest.raises(InvalidInput, match="No such file"):
        read_input(tmp_path, **LONG_OPTIONS)


def test_deletion_vectors_are_rejected_once_there_is_one(read_input, tmp_path):
    write_delta_table(tmp_path, configuration={"delta.enableDeletionVectors": "true"}, order=[1, 2], sku=[1, 2])
    assert read_input(tmp_path, **LONG_OPTIONS).has_baskets([1], [2])
    added = get_first_action(tmp_path, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "^-aqEH.-t@S}K{vb[*k^", "sizeInBytes": 34, "cardinality": 1}
    removed = {"path": added["path"], "dataChange": True}
    commit_actions(tmp_path, {"remove": removed}, {"add": added | {"deletionVector": vector | {"offset": 1}}})
    with pytest.raises(InvalidInput, match="uses deletionVectors"):
        read_input(tmp_path, **LONG_OPTIONS)


def test_column_mapping_is_rejected(read_input, tmp_path):
    write_delta_table(tmp_path, order=[1], sku=[1])
    metadata = get_first_action(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    for number, (field, stored) in enumerate(zip(schema["fields"], ["sku", "order"], strict=True), 1):
        field["metadata"] = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": stored}
    mapping = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"}
    metadata |= {"schemaString": json.dumps(schema), "configuration": mapping}
    commit_actions(tmp_path, {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": metadata})
    with pytest.raises(InvalidInput, match="uses columnMapping"):
        read_input(tmp_path, **LONG_OPTIONS)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (
            {
                "protocol": {"minReaderVersion": 3, "minWriterVersion": 7}
                | {"readerFeatures": ["new"], "writerFeatures": ["new"]}
            },
            "new",
        ),
        ({"protocol": {"minReaderVersion": 4, "minWriterVersion": 2}}, "4"),
        (
            {
                "add": {
                    "path": "file:///x.parquet",
                    "partitionValues": {},
                    "size": 9,
                    "modificationTime": 1,
                    "dataChange": True,
                }
            },
            "outside",
        ),
        ({"add": "damaged"}, "cannot read"),
    ],
)
def test_an_unsupported_log_is_rejected(read_input, tmp_path, action, cause):
    write_delta_table(tmp_path, order=[1], sku=[1])
    commit_actions(tmp_path, action)
    with pytest.raises(InvalidInput) as error:
        read_input(tmp_path, **LONG_OPTIONS)
    assert cause in str(error.value).replace(tmp_path.as_posix(), "")


def test_a_log_too_large_for_memory_is_rejected_before_it_is_read(tmp_path):
    write_delta_table(tmp_path, order=[1], sku=[1])
    (tmp_path / "_delta_log/_last_checkpoint").write_text('{"version": 0, "size": 1000000}')
    with pytest.raises(NotEnoughMemory, match="the log of the Delta table"):
        list_input(build_job("pairs", str(tmp_path), {"min_count": 1, "memory": "384Mi"}))


def test_without_the_extra_a_table_is_rejected(read_input, lake_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(MissingExtra, match=r"fimjob\[delta\]"):
        read_input(lake_directory, **LONG_OPTIONS)


@pytest.mark.parametrize("path", ["", "t", "t/data", "**/*.parquet", "t/data/0.parquet"])
@pytest.mark.parametrize(
    ("type_name", "marker_file"),
    [
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Spark Structured Streaming", "_spark_metadata/0"),
    ],
)
@pytest.mark.parametrize(
    "is_remote",
    [False, pytest.param(True, marks=markers.require_unix("LocalStore that takes a folder for a missing key"))],
)
def test_other_table_formats_are_rejected_by_name(
    read_input, write_file, tmp_path, use_object_store, is_remote, type_name, marker_file, path
):
    import obstore.store

    write_file("{}", f"t/{marker_file}")
    pq.write_table(pa.table({"order": [1], "sku": [1]}), write_file("", "t/data/0.parquet"))
    use_object_store(obstore.store.LocalStore(tmp_path))
    with pytest.raises(InvalidInput, match=f"/t is an Apache {type_name} table"):
        read_input(f"{'s3://b' if is_remote else tmp_path}/{path}", **LONG_OPTIONS)


def test_a_directory_that_is_merely_named_metadata_marks_no_table(read_input, write_file, tmp_path):
    write_file("a,b\nb\n", "metadata/baskets.csv")
    assert read_input(tmp_path).has_baskets("ab", "b")


@pytest.mark.parametrize("condition", ["at >= 2024-01-31T05:00:00+02:00", "at > 2024-01-31 02:00", "at = 2024-01-31"])
def test_a_condition_on_a_timestamp_partition_keeps_the_rows_that_meet_it(read_input, tmp_path, condition):
    times = [datetime.datetime(2024, 1, 30, 23), datetime.datetime(2024, 1, 31, 3, 30)]
    write_delta_table(
        tmp_path, partition_by=["at"], order=[1, 2], sku=[1, 2], at=pa.array(times, pa.timestamp("us", "UTC"))
    )
    assert read_input(tmp_path, where=(condition,), **LONG_OPTIONS).has_baskets([2])


def test_a_partition_column_is_an_attribute_like_any_other(read_input, lake_directory):
    result = read_input(lake_directory / "sales/shop=a", layout="attributes", ignore_columns=("order",))
    assert result.has_baskets(["sku=tea", "shop=a"], ["sku=jam", "shop=a"])


def add_int96_file(path, **columns):
    """Commit a file as Spark writes it, whose timestamps have no zone."""
    pq.write_table(pa.table(columns), path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    size = (path / "spark.parquet").stat().st_size
    action = {"path": "spark.parquet", "partitionValues": {}, "size": size, "modificationTime": 1, "dataChange": True}
    commit_actions(path, {"add": action})


def test_int96_timestamps_outside_the_nanosecond_range_do_not_wrap(read_input, tmp_path):
    timestamps = [datetime.datetime(9999, 12, 31), datetime.datetime(2020, 1, 1), datetime.datetime(1500, 1, 1)]
    table = pa.table({"order": [1, 2, 3], "sku": [1, 2, 3], "valid_to": timestamps})
    pq.write_table(table, tmp_path / "0.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_input(tmp_path, where=("valid_to > 2027-01-01",), **LONG_OPTIONS).has_baskets([1])
    result = read_input(tmp_path, basket_columns=("order",), item_column="valid_to")
    assert result.has_baskets(["9999-12-31"], ["2020-01-01"], ["1500-01-01"])


def test_stored_columns_are_cast_to_the_types_of_the_table(read_input, tmp_path):
    instants = pa.array([datetime.datetime(2024, 1, 31, 9, 30)], pa.timestamp("us", "UTC"))
    lists = pa.ListArray.from_arrays([0, 1], instants)
    write_delta_table(tmp_path, order=instants, sku=["tea"], visits=lists)
    add_int96_file(tmp_path, order=instants, sku=["jam"], visits=lists)
    assert read_input(tmp_path, **LONG_OPTIONS).has_baskets(["tea", "jam"])
    assert read_input(tmp_path, item_column="visits").has_baskets(*[["2024-01-31 09:30:00Z"]] * 2)


def test_a_stored_column_that_cannot_have_the_type_of_the_table_is_rejected(read_input, tmp_path):
    write_delta_table(tmp_path, order=[1], sku=[1])
    add_int96_file(tmp_path, order=[2], sku=["jam"])
    with pytest.raises(InvalidInput, match="'sku' does not match its Delta type long"):
        read_input(tmp_path, **LONG_OPTIONS)


@pytest.mark.parametrize(
    ("values", "condition"),
    [([1, 6, 12], "part in (01, 12)"), ([1, 6, 12], "part != 06"), ([b"\xff", b"b", b"a"], "part != b")],
)
def test_partitions_are_pruned_in_the_type_of_their_column(read_input, tmp_path, values, condition):
    write_delta_table(tmp_path, partition_by=["part"], order=[1, 2, 3], sku=[1, 2, 3], part=values)
    result = read_input(tmp_path, where=(condition,), **LONG_OPTIONS)
    assert result.has_baskets([1], [3]) and "1 whole file" in result.notes


def test_a_log_directory_without_visible_files_is_not_ignored(read_input, tmp_path):
    write_delta_table(tmp_path, order=[1], sku=[1])
    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(InvalidInput, match="cannot read the Delta table"):
        read_input(tmp_path, **LONG_OPTIONS)
