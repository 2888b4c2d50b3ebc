"""Inputs that each stress one part of the memory model. Each entry of INPUT_SHAPES writes one and returns its flags."""

import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

ORDER_LINE_FLAGS = ["--basket-column", "order", "--item-column", "item"]


def write_lines(path, lines):
    with open(path, "w") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_baskets(path, baskets):
    write_lines(path, (" ".join(map(str, basket)) for basket in baskets))


def make_padded_names(numbers, width):
    """Format each number as a distinct name of `width` bytes."""
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "x")


def make_order_lines(row_count, key_width=36):
    """Shuffled lines of two-item orders with long keys, so that no order is complete before the last block."""
    lines = np.random.default_rng(0).permutation(row_count)
    return pa.table({"order": make_padded_names(lines // 2, key_width), "item": make_padded_names(lines % 1000, 12)})


def generate_rare_item_baskets(basket_count):
    """Each basket has two common items and two that occur nowhere else."""
    return ([number % 500, 500 + number % 500, f"u{number}", f"v{number}"] for number in range(basket_count))


def write_fimi_with_millions_of_items(directory):
    write_baskets(directory / "in.dat", generate_rare_item_baskets(1_000_000))
    return ["in.dat", "--layout", "baskets"]


def write_fimi_with_megabyte_lines(directory):
    write_baskets(
        directory / "in.dat", ([0, 1, *range(start, start + 500_000)] for start in range(2, 2_000_000, 500_000))
    )
    return ["in.dat"]


def write_highly_compressed_gzip(directory):
    (directory / "in.dat.gz").write_bytes(gzip.compress(b"1 2\n" * 1_000_000) * 20)
    return ["in.dat.gz"]


def write_utf16_zstd(directory):
    with pa.CompressedOutputStream(directory / "in.csv.zst", "zstd") as file:
        file.write(
            "".join(
                ",".join(f"é{item}" for item in basket) + "\n" for basket in generate_rare_item_baskets(500_000)
            ).encode("utf-16")
        )
    return ["in.csv.zst", "--encoding", "utf-16", "--layout", "baskets", "--no-header"]


def write_order_lines_with_max_shared_items(directory):
    lines = np.random.default_rng(0).permutation(3_000_000)
    pq.write_table(
        pa.table({"order": lines // 2, "item": make_padded_names(lines % 36_000, 12)}), directory / "in.parquet"
    )
    return ["in.parquet", *ORDER_LINE_FLAGS]


def write_shuffled_order_lines_csv(directory):
    pyarrow.csv.write_csv(make_order_lines(2_000_000), directory / "in.csv")
    return ["in.csv", *ORDER_LINE_FLAGS]


def write_csv_with_long_labels(directory):
    table = make_order_lines(600_000, 8).append_column("name", make_padded_names(np.arange(600_000), 150))
    pyarrow.csv.write_csv(table, directory / "in.csv")
    return ["in.csv", *ORDER_LINE_FLAGS, "--label-column", "name"]


def write_wide_one_hot_csv(directory):
    rows = (",".join(["0"] * column + ["1", "1"] + ["0"] * (4998 - column)) for column in range(0, 4998, 2))
    write_lines(directory / "in.csv", [",".join(f"item{column}" for column in range(5000)), *list(rows) * 2])
    return ["in.csv", "--layout", "one-hot"]


def write_thousand_small_files(directory):
    (directory / "in").mkdir()
    for number in range(1000):
        write_baskets(directory / f"in/{number}.dat", [["tea", "jam", f"u{number}"], ["tea", "bun"]])
    return ["in", "--layout", "baskets", "--no-header", "--separator", "space"]


def write_jsonl_arrays(directory):
    write_lines(
        directory / "in.jsonl", (json.dumps(list(map(str, basket))) for basket in generate_rare_item_baskets(500_000))
    )
    return ["in.jsonl"]


def write_jsonl_with_large_unused_fields(directory):
    rows = ({"order": number // 2, "item": number % 100, "note": "n" * 5000} for number in range(30_000))
    write_lines(directory / "in.jsonl", map(json.dumps, rows))
    return ["in.jsonl", *ORDER_LINE_FLAGS]


def write_single_row_group_parquet(directory):
    pq.write_table(make_order_lines(3_000_000), directory / "in.parquet", row_group_size=3_000_000)
    return ["in.parquet", *ORDER_LINE_FLAGS]


def write_long_list_parquet(directory):
    items = np.tile(np.arange(1000, dtype=np.int16), 30_000)
    lists = pa.ListArray.from_arrays(np.arange(0, len(items) + 1, 1000, dtype=np.int32), items)
    pq.write_table(pa.table({"items": lists}), directory / "in.parquet")
    return ["in.parquet"]


def write_wide_one_hot_parquet(directory):
    rows = np.arange(20_000) % 1000
    pq.write_table(pa.table({f"item{column}": rows == column // 2 for column in range(2000)}), directory / "in.parquet")
    return ["in.parquet"]


def write_order_lines_xlsx(directory):
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(["order", "item"])
    for number in range(50_000):
        sheet.append([f"order {number // 2}", f"item {number % 100}"])
    workbook.save(directory / "in.xlsx")
    return ["in.xlsx", *ORDER_LINE_FLAGS]


INPUT_SHAPES = [
    write_fimi_with_millions_of_items,
    write_fimi_with_megabyte_lines,
    write_highly_compressed_gzip,
    write_utf16_zstd,
    write_order_lines_with_max_shared_items,
    write_shuffled_order_lines_csv,
    write_csv_with_long_labels,
    write_wide_one_hot_csv,
    write_thousand_small_files,
    write_jsonl_arrays,
    write_jsonl_with_large_unused_fields,
    write_single_row_group_parquet,
    write_long_list_parquet,
    write_wide_one_hot_parquet,
    write_order_lines_xlsx,
]
# One line, or one page per Parquet column, must fit in memory, so these may be rejected with a sufficient limit.
NON_STREAMING_SHAPES = [write_fimi_with_megabyte_lines, write_wide_one_hot_parquet]
