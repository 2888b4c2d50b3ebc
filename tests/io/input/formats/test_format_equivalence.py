"""One data set gives the same baskets in every layout and format."""

import csv
import gzip
import io
import json
import random

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from fimjob.errors import InvalidInput, NotEnoughMemory

ITEMS = {
    "text": ["whole milk", "NA", "null", "None", "crème", "a,b", 'say "hi"', "two\nlines", "007", "7", "x;y", "tea"],
    "integers": [0, 3, 7, 10, 20, 99, 1234, 70_000, 12_345_678, 123_456_789, 4_006_381_333_931, -5],
}
LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}


def generate_baskets(items):
    rng = random.Random(1)
    return [rng.sample(items, rng.randint(1, 6)) for _ in range(150)]


def build_table(layout, items):
    """Return the column names, rows and read options for `layout`."""
    baskets = generate_baskets(items)
    if layout == "long":
        rows = [[f"o{number}", item] for number, basket in enumerate(baskets) for item in basket + basket[:1]]
        random.Random(2).shuffle(rows)
        return ["Order", "Item"], rows, LONG_OPTIONS
    if layout == "one-hot":
        return items, [[item in basket for item in items] for basket in baskets], {}
    if layout == "list":
        return ["id", "items"], list(map(list, enumerate(baskets))), {}
    return [f"item{position}" for position in range(1, 7)], [(basket + [None] * 6)[:6] for basket in baskets], {}


def to_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([json.dumps(c) if isinstance(c, list) else c for c in row] for row in rows)
    return text.getvalue().encode()


def to_arrow(names, rows):
    return pa.table([list(column) for column in zip(*rows, strict=True)], names=list(map(str, names)))


def write_table(format_name, names, rows, path):
    if format_name == "parquet":
        pq.write_table(to_arrow(names, rows), path, row_group_size=40)
    elif format_name == "jsonl":
        path.write_text("".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows))
    elif format_name == "xlsx":
        workbook = openpyxl.Workbook()
        for row in [names, *rows]:
            workbook.active.append([json.dumps(cell) if isinstance(cell, list) else cell for cell in row])
        workbook.save(path)
    else:
        text = to_csv([names, *rows], delimiter="\t" if format_name == "tsv" else ",")
        compressors = {"csv.gz": gzip.compress, "csv.zst": lambda raw: pa.compress(raw, "zstd", asbytes=True)}
        path.write_bytes(compressors.get(format_name, bytes)(text))


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("item_type", ITEMS)
@pytest.mark.parametrize("layout", ["baskets", "long", "one-hot", "list"])
@pytest.mark.parametrize("format_name", ["csv", "tsv", "csv.gz", "csv.zst", "parquet", "jsonl", "xlsx"])
def test_every_file_gives_the_same_baskets(read_input, tmp_path, format_name, layout, item_type, tiny):
    names, rows, options = build_table(layout, ITEMS[item_type])
    write_table(format_name, names, rows, tmp_path / f"data.{format_name}")
    if layout == "list" and format_name not in ("parquet", "jsonl"):
        options = {"layout": "list", "item_column": "items"}
    assert read_input(tmp_path / f"data.{format_name}", tiny, **options).has_baskets(
        *generate_baskets(ITEMS[item_type])
    )


FRAMES = {
    "arrow": to_arrow,
    "reader": lambda names, rows: to_arrow(names, rows).to_reader(max_chunksize=33),
    "pandas": lambda names, rows: pd.DataFrame(rows, columns=names),
    "objects": lambda names, rows: pd.DataFrame(rows, columns=names, dtype=object),
    "polars": lambda names, rows: pl.from_arrow(to_arrow(names, rows)),
    "lazy": lambda names, rows: pl.from_arrow(to_arrow(names, rows)).lazy(),
    "duckdb": lambda names, rows: duckdb.from_arrow(to_arrow(names, rows)),
}


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("item_type", ITEMS)
@pytest.mark.parametrize("layout", ["baskets", "long", "one-hot", "list"])
@pytest.mark.parametrize("format_name", FRAMES)
def test_every_frame_gives_the_same_baskets(read_input, format_name, layout, item_type, tiny):
    names, rows, options = build_table(layout, ITEMS[item_type])
    assert read_input(FRAMES[format_name](names, rows), tiny, **options).has_baskets(
        *generate_baskets(ITEMS[item_type])
    )


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("item_type", ITEMS)
@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda baskets: (iter(basket) for basket in baskets),
        lambda baskets: tuple(map(set, baskets)),
        lambda baskets: list(map(np.array, baskets)),
        pa.array,
        lambda baskets: pa.chunked_array([baskets[:7], baskets[7:]]),
        lambda baskets: pa.array([[], *baskets])[1:],
        pd.Series,
        pl.Series,
    ],
)
def test_every_collection_of_baskets_gives_them(read_input, convert, item_type, tiny):
    assert read_input(convert(generate_baskets(ITEMS[item_type])), tiny).has_baskets(
        *generate_baskets(ITEMS[item_type])
    )


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        lambda matrix: matrix.astype(np.int8),
        np.asfortranarray,
        pd.DataFrame,
        scipy.sparse.csr_array,
        scipy.sparse.csc_matrix,
        lambda matrix: scipy.sparse.coo_array(matrix * 2.5),
        lambda matrix: pd.DataFrame(matrix).astype(pd.SparseDtype(bool, False)),
    ],
)
def test_every_matrix_gives_its_columns_as_items(read_input, convert, tiny):
    matrix = np.random.default_rng(1).random((100, 9)) < 0.2
    assert read_input(convert(matrix), tiny).has_baskets(*(np.flatnonzero(row).tolist() for row in matrix))


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("item_type", ITEMS)
def test_ragged_lines_give_the_same_baskets(read_input, write_file, item_type, tiny):
    baskets = generate_baskets(ITEMS[item_type])
    assert read_input(write_file(to_csv(baskets)), tiny).has_baskets(*baskets)
    assert read_input(write_file("\n".join(map(json.dumps, baskets)), "lines"), tiny).has_baskets(*baskets)


def generate_wide_table(width):
    """Return a one-hot table with `width` columns, and its baskets."""
    cells = np.random.default_rng(1).random((12, width)) < 0.01
    table = pa.table({f"c{number}": column.astype(np.int8) for number, column in enumerate(cells.T)})
    return table, [[f"c{number}" for number in np.flatnonzero(row)] for row in cells]


def test_a_wide_csv_file_is_split_without_arrow_but_still_has_even_rows(read_input, write_file):
    table, baskets = generate_wide_table(600)
    text = table.to_pandas().to_csv(index=False).replace(",0\n", ",\n").replace(",1,", ',"1",')
    assert read_input(write_file(text)).has_baskets(*baskets)
    assert read_input(write_file(text), tiny=True, where=("c0=0",)).has_baskets(
        *(basket for basket in baskets if "c0" not in basket)
    )
    with pytest.raises(InvalidInput, match="line 14: expected 600 values but found 2"):
        read_input(write_file(text + "0,1\n"), layout="one-hot")


def test_a_parquet_file_is_rejected_if_the_readers_of_its_columns_do_not_fit(read_input, tmp_path):
    (table, baskets) = generate_wide_table(2500)
    path = tmp_path / "wide.parquet"
    pq.write_table(table, path)
    assert read_input(path).has_baskets(*baskets)
    with pytest.raises(NotEnoughMemory, match="reading the 2,500 columns"):
        read_input(path, tiny=True)


def test_parquet_rows_that_are_too_long_for_a_task_are_rejected(read_input, tmp_path):
    pq.write_table(pa.table({"items": [np.arange(300_000)]}), path := tmp_path / "long.parquet")
    assert read_input(path).has_baskets(range(300_000))
    with pytest.raises(NotEnoughMemory, match="rows of about 300,000 values"):
        read_input(path, tiny=True)
