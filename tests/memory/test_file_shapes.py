"""Files that decode to far more than their size stay within the limit, or are rejected with a sufficient limit."""

import json
import re
import zipfile

import deltalake
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fimjob.io.input.files.zstd import zstd

MIN_LIMIT_MIB = 200
ORDER_LINE_FLAGS = ("--basket-column", "order", "--item-column", "sku")
LIST_FLAGS = ("--layout", "list", "--item-column", "items")


@pytest.fixture
def mine(run_measured, tmp_path):
    """Counts single items under a limit in MiB and checks the peak. Returns the process and the summary, if any."""

    def run(path, limit, *options):
        options = (*options, "--min-count", 2, "--max-length", 1, "--threads", 2, "--memory", f"{limit}Mi")
        process = run_measured("itemsets", path, *options, "-o", "out", "--overwrite")
        print(f"{limit}Mi: exit code {process.code}, peak {process.peak_mib:.0f} MiB")
        assert process.peak_mib <= limit, process.stderr
        return process, None if process.code else json.loads((tmp_path / "out/_summary.json").read_text())

    return run


@pytest.fixture
def mine_within_limits(mine):
    """Returns the counts of baskets and frequent items, which must be equal at 384Mi and at the minimum limit."""

    def run(path, *options):
        distinct_counts = set()
        for limit in (MIN_LIMIT_MIB, 384):
            process, summary = mine(path, limit, *options)
            assert process.code == 0, process.stderr
            distinct_counts.add((summary["baskets"], summary["rows"]))
        [counts] = distinct_counts
        return counts

    return run


@pytest.fixture
def mine_at_suggested_limit(mine):
    """Asserts that the job is rejected at 288Mi for `cause`. Returns the same counts, mined at the suggested limit."""

    def run(path, cause, *options):
        rejection, _ = mine(path, 288, *options)
        assert rejection.code == 2 and cause in rejection.stderr, rejection.stderr
        process, summary = mine(path, int(re.search(r"at least\s+(\d+)Mi", rejection.stderr)[1]), *options)
        assert process.code == 0, process.stderr
        return summary["baskets"], summary["rows"]

    return run


def make_names(count, length):
    return pa.array([f"{number:06}".rjust(length, "x") for number in range(count)])


def repeat_values(values, row_count):
    return pa.DictionaryArray.from_arrays(np.arange(row_count, dtype=np.int32) % len(values), values)


def write_lines(path, skus, row_group_size, **options):
    """Four lines an order. The texts are stored as plain strings, a row group at a time."""
    sku_type = skus.type.value_type if pa.types.is_dictionary(skus.type) else skus.type
    with pq.ParquetWriter(path, pa.schema({"order": pa.int64(), "sku": sku_type}), **options) as writer:
        for start in range(0, len(skus), row_group_size):
            group_skus = skus[start : start + row_group_size].cast(sku_type)
            writer.write_table(
                pa.table({"order": np.arange(start, start + len(group_skus)) // 4, "sku": group_skus}), row_group_size
            )
    return path


def test_parquet_with_long_names_in_small_row_groups_fits(mine_within_limits, tmp_path):
    path = write_lines(tmp_path / "x.parquet", repeat_values(make_names(200, 1000), 1_000_000), 20_000)
    assert mine_within_limits(path, *ORDER_LINE_FLAGS) == (250_000, 200)


def test_parquet_with_long_keys_in_a_dictionary_fits(mine_within_limits, tmp_path):
    table = pa.table({"order": repeat_values(make_names(200, 1000), 200_000), "sku": np.arange(200_000) % 7})
    pq.write_table(table, tmp_path / "x.parquet")
    assert mine_within_limits("x.parquet", *ORDER_LINE_FLAGS) == (200, 7)


@pytest.mark.parametrize(
    "options",
    [
        {"dictionary_pagesize_limit": 1 << 20, "write_batch_size": 64},
        {"use_dictionary": False, "column_encoding": {"sku": "DELTA_BYTE_ARRAY"}},
    ],
    ids=["outgrown dictionary", "shared prefixes"],
)
def test_parquet_whose_encoding_repeats_long_texts_fits(mine_within_limits, tmp_path, options):
    skus = pa.chunked_array([repeat_values(make_names(4, 2000), 200_000).cast(pa.string()), make_names(2000, 2001)])
    path = write_lines(tmp_path / "x.parquet", skus, len(skus), **options)
    assert mine_within_limits(path, *ORDER_LINE_FLAGS) == (50_500, 4)


def test_parquet_with_wide_fixed_values_fits(mine_within_limits, tmp_path):
    path = write_lines(
        tmp_path / "x.parquet", repeat_values(make_names(8, 1000).cast(pa.binary(1000)), 400_000), 100_000
    )
    assert mine_within_limits(path, *ORDER_LINE_FLAGS) == (100_000, 8)


def test_parquet_whose_long_texts_all_lie_together_fits(mine_within_limits, tmp_path):
    parts = [repeat_values(make_names(4, 6), 3_000_000), repeat_values(make_names(4, 10_000), 30_000)]
    skus = pa.chunked_array([part.cast(pa.string()) for part in parts])
    path = write_lines(tmp_path / "x.parquet", skus, len(skus), use_dictionary=False, write_batch_size=64)
    assert mine_within_limits(path, *ORDER_LINE_FLAGS) == (757_500, 8)


def make_list_table(lengths, values):
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return pa.table({"items": pa.ListArray.from_arrays(offsets, repeat_values(values, offsets[-1]).cast(values.type))})


def test_parquet_lists_of_long_names_fit(mine_within_limits, tmp_path):
    pq.write_table(make_list_table([10] * 40_000, make_names(200, 1000)), tmp_path / "x.parquet", 2000)
    assert mine_within_limits("x.parquet") == (40_000, 200)


def test_parquet_whose_long_lists_all_lie_together_fits(mine_within_limits, tmp_path):
    pq.write_table(
        make_list_table([1] * 1_000_000 + [4000] * 6000, pa.array(range(4000))), tmp_path / "x.parquet", 1 << 21
    )
    assert mine_within_limits("x.parquet", *LIST_FLAGS) == (1_006_000, 4000)


def test_one_giant_list_among_short_ones_is_rejected(mine_at_suggested_limit, tmp_path):
    pq.write_table(make_list_table([2] * 500_000 + [15_000_000], pa.array(range(2))), tmp_path / "x.parquet")
    assert mine_at_suggested_limit("x.parquet", "rows of about", *LIST_FLAGS) == (500_001, 2)


def test_a_huge_parquet_page_is_rejected(mine_at_suggested_limit, tmp_path):
    options = {"use_dictionary": False, "data_page_size": 1 << 30, "max_rows_per_page": 1 << 30}
    path = write_lines(tmp_path / "x.parquet", repeat_values(make_names(4, 1000), 300_000), 300_000, **options)
    assert mine_at_suggested_limit(path, "pages and dictionaries", *ORDER_LINE_FLAGS) == (75_000, 4)


def test_a_huge_parquet_dictionary_is_rejected(mine_at_suggested_limit, tmp_path):
    table = pa.table({"order": make_names(100_000, 1000), "sku": np.arange(100_000) % 5})
    pq.write_table(table, tmp_path / "x.parquet", dictionary_pagesize_limit=1 << 30)
    assert mine_at_suggested_limit("x.parquet", "pages and dictionaries", *ORDER_LINE_FLAGS) == (100_000, 5)


def test_looking_at_the_first_rows_of_a_parquet_file_with_large_cells_fits(mine_within_limits, tmp_path):
    pictures = repeat_values(make_names(400, 1 << 20), 400).cast(pa.string())
    pq.write_table(pa.table({"items": [[1, 2]] * 400, "picture": pictures}), tmp_path / "x.parquet", write_batch_size=1)
    assert mine_within_limits("x.parquet") == (400, 2)


def test_a_workbook_with_a_stray_cell_is_rejected_but_one_with_stray_formatting_fits(
    mine_within_limits, mine_at_suggested_limit, tmp_path
):
    workbook = openpyxl.Workbook()
    for row in [["order", "sku"], [1, 7], [2, 7]]:
        workbook.active.append(row)
    workbook.active["Z1048576"].number_format = "0.00"
    workbook.save(tmp_path / "x.xlsx")
    assert mine_within_limits("x.xlsx", *ORDER_LINE_FLAGS) == (2, 1)
    workbook.active["Z1048576"] = "stray"
    workbook.save(tmp_path / "x.xlsx")
    assert mine_at_suggested_limit("x.xlsx", "row 1,048,576 and column 26", *ORDER_LINE_FLAGS) == (2, 1)


def write_workbook(path, rows, strings=()):
    """A workbook whose sheet has these rows of XML, and these shared strings."""
    openpyxl.Workbook().save(empty := path.with_name("empty.xlsx"))
    parts = {
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{''.join(rows)}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst>{''.join(f'<si><t>{text}</t></si>' for text in strings)}</sst>",
    }
    with zipfile.ZipFile(empty) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name in {*source.namelist(), *parts}:
            target.writestr(name, parts.get(name) or source.read(name))


WORKBOOKS = {
    "shared strings": (
        lambda row: f'<row r="{row}"><c r="A{row}" t="s"><v>{row % 2}</v></c></row>',
        15_000,
        ["a" * 16_000, "b" * 16_000],
    ),
    "cells without places": (
        lambda row: "<row>" + f"<c><v>{row % 2}</v></c>" * (1 if row < 3000 else 4000) + "</row>",
        3000,
        [],
    ),
}


@pytest.mark.parametrize("shape", WORKBOOKS)
def test_a_workbook_that_grows_when_it_is_loaded_is_rejected(mine_at_suggested_limit, tmp_path, shape):
    row, rows, strings = WORKBOOKS[shape]
    write_workbook(tmp_path / "x.xlsx", map(row, range(1, rows + 1)), strings)
    assert mine_at_suggested_limit("x.xlsx", "a range of rows", "--layout", "baskets", "--no-header") == (rows, 2)


def test_a_sheet_that_exceeds_the_limit_is_read_in_slices(mine_within_limits, tmp_path):
    def format_row(row):
        return f'<row r="{row}">' + "".join(f'<c r="{c}{row}"><v>{row % 2}</v></c>' for c in "ABCDEFGH") + "</row>"

    write_workbook(tmp_path / "x.xlsx", map(format_row, range(1, 100_001)))
    assert mine_within_limits("x.xlsx", "--layout", "baskets", "--no-header") == (100_000, 2)


LINE = b"1" + b" " * 1020 + b" 2\n"


def write_zstd(path, *frames):
    """Write one frame for each (window_log, size in MiB) pair in `frames`."""
    for window_log, size in frames:
        with zstd.open(path, "ab", options={zstd.CompressionParameter.window_log: window_log}) as stream:
            for _ in range(size):
                stream.write(LINE * 1024)


@pytest.mark.parametrize("frames", [[(27, 200)], [(31, 200)], [(20, 10), (27, 180), (20, 10)]], ids=str)
def test_a_long_zstd_window_is_rejected(mine_at_suggested_limit, tmp_path, frames):
    write_zstd(tmp_path / "x.dat.zst", *frames)
    assert mine_at_suggested_limit("x.dat.zst", "zstd window") == (200 * 1024, 2)


def test_zstd_frames_that_use_little_of_a_long_window_fit(mine_within_limits, tmp_path):
    write_zstd(tmp_path / "x.dat.zst", *[(31, 8)] * 20, (23, 40))
    assert mine_within_limits("x.dat.zst") == (200 * 1024, 2)


def test_a_zip_that_expands_a_thousandfold_fits(mine_within_limits, tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("x.dat", "w") as member,
    ):
        for _ in range(400):
            member.write(LINE * 1024)
    assert mine_within_limits("x.zip") == (400 * 1024, 2)


def test_a_zip_of_very_many_files_is_rejected(mine_at_suggested_limit, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for number in range(300_000):
            archive.writestr(f"{number}.dat", "1 2\n1 2\n")
    assert mine_at_suggested_limit("x.zip", "the list of the files", "--member", "7.dat") == (2, 2)


def test_a_delta_table_fits(mine_within_limits, tmp_path):
    rows = np.arange(2_000_000)
    table = pa.table({"order": rows // 4, "sku": rows % 1000, "day": rows // 200_000})
    deltalake.write_deltalake(tmp_path / "sales", table, partition_by=["day"])
    assert mine_within_limits("sales", *ORDER_LINE_FLAGS) == (500_000, 1000)


@pytest.mark.parametrize(("row", "rows"), [("{}", 40_000), (",".join(["'a'"] * 300), 15_000)], ids=["sparse", "dense"])
def test_arff_rows_fit_however_many_values_they_omit(mine_within_limits, tmp_path, row, rows):
    header = "".join(f"@attribute c{number} {{a,b}}\n" for number in range(300))
    (tmp_path / "x.arff").write_text(f"@relation r\n{header}@data\n" + f"{row}\n" * rows)
    assert mine_within_limits("x.arff") == (rows, 300)


def test_a_delta_table_with_a_long_log_is_rejected(mine_at_suggested_limit, tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"order": [1, 2], "sku": [7, 7], "day": [0, 0]}), partition_by=["day"])
    # The condition rules these files out, so they need not exist.
    added = {"partitionValues": {"day": "1"}, "size": 9, "modificationTime": 1, "dataChange": True}
    lines = (json.dumps({"add": added | {"path": f"day=1/{number:0200}.parquet"}}) for number in range(130_000))
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(lines))
    assert mine_at_suggested_limit(".", "the log of the Delta table", *ORDER_LINE_FLAGS, "--where", "day = 0") == (2, 1)
