"""One set of baskets in every form that fimjob reads: files and Python objects, with the options that each needs."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
lazy import deltalake

from benchmarks.data.baskets import Baskets
from benchmarks.data.datasets import make_product_names

LONG = {"basket_columns": ["order_id"], "item_column": "product"}
LIST = {"layout": "list", "item_column": "items"}
ONE_HOT = {"layout": "one-hot"}
ATTRIBUTES = {"layout": "attributes"}


class BasketTables:
    """The baskets as Arrow tables of each layout."""

    def __init__(self, baskets: Baskets, *, text: bool) -> None:
        self.baskets = baskets
        self.values = (
            make_product_names(int(baskets.items.max()) + 1).take(baskets.items) if text else pa.array(baskets.items)
        )
        self.lists = pa.table({"items": pa.ListArray.from_arrays(baskets.offsets.astype(np.int32), self.values)})

    @functools.cached_property
    def long(self) -> pa.Table:
        """Order lines in random order."""
        basket_indices = self.baskets.basket_indices
        items = self.baskets.items
        columns = {"order_id": basket_indices, "shop": basket_indices % 8, "sku": items, "product": self.values}
        lines = pa.table(columns | {"quantity": (basket_indices + items) % 50})
        return lines.take(np.random.default_rng(0).permutation(len(lines)))

    @functools.cached_property
    def sales(self) -> pa.Table:
        """The order lines with each line's amount, and each order's customer, day, channel and age."""
        orders = self.long["order_id"].to_numpy()
        items = self.long["sku"].to_numpy()
        customers = orders * 7919 % (1 + self.baskets.size // 20)
        extra_columns = {
            "customer": customers,
            "day": orders % 365,
            "age": 18 + customers % 70,
            "amount": 29 + items % 1971,
        }
        channels = pa.array(["till", "web", "app"]).take(orders % 3)
        return pa.table(
            dict(zip(self.long.column_names, self.long.columns, strict=True)) | extra_columns | {"channel": channels}
        )

    @functools.cached_property
    def products(self) -> pa.Table:
        """The item table of the order lines."""
        skus = np.arange(self.baskets.items.max() + 1)
        categories = pa.array([f"category {number}" for number in range(300)]).take(skus % 300)
        return pa.table({"sku": skus, "name": make_product_names(len(skus)), "category": categories})

    @functools.cached_property
    def survey(self) -> pa.Table:
        """A row for each basket, with eight answers in words and two in numbers."""
        rng = np.random.default_rng(0)
        size = self.baskets.size
        choices = pa.array(["never", "rarely", "sometimes", "often", "always"])
        moods = rng.integers(3, size=size)
        answers = {f"question {number}": choices.take(moods + rng.integers(3, size=size)) for number in range(8)}
        return pa.table(answers | {"age": rng.integers(18, 90, size), "income": rng.lognormal(10, 1, size).round()})

    @functools.cached_property
    def one_hot(self) -> pa.Table:
        return pa.table({f"item {item}": column for item, column in enumerate(self.baskets.to_sparse().T.toarray())})

    def join_items(self, separator: str) -> pa.ChunkedArray:
        return pc.binary_join(self.lists["items"].cast(pa.list_(pa.string())), separator)

    def format_lists(self) -> pa.Table:
        """The lists as pandas writes them into cells."""
        return pa.table({"items": list(map(str, self.lists["items"].to_pylist()))})

    def write_lines(self, file: Path, separator: str, encoding: str = "utf-8") -> None:
        with pa.output_stream(file) as stream:  # compressed according to its suffix
            stream.write("\n".join([*self.join_items(separator).to_pylist(), ""]).encode(encoding))


class FileSource(NamedTuple):
    name: str
    write: Callable[[BasketTables, Path], object]
    options: dict[str, Any]

    def ensure_written(self, tables: BasketTables, directory: Path) -> Path:
        """Return the file's path in `directory`, writing the file if it is missing."""
        path = directory / self.name
        partial = directory / "partial" / self.name
        if not path.exists():
            shutil.rmtree(partial.parent, ignore_errors=True)
            partial.parent.mkdir(parents=True)
            self.write(tables, partial)
            partial.rename(path)
        return path


def _write_csv(table: pa.Table, file: Path, separator: str = ",") -> None:
    with pa.output_stream(file) as stream:
        pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(delimiter=separator, quoting_style="needed"))


def _write_hive(tables: BasketTables, directory: Path) -> None:
    pyarrow.dataset.write_dataset(
        tables.long, directory, format="parquet", partitioning=["shop"], partitioning_flavor="hive"
    )


def _write_small_files(tables: BasketTables, directory: Path) -> None:
    """Write the order lines as 10,000 CSV files, in which the fixed cost of each file dominates."""
    directory.mkdir()
    for index, batch in enumerate(tables.long.combine_chunks().to_batches(-(-len(tables.long) // 10_000))):
        _write_csv(pa.table(batch), directory / f"{index:05}.csv")


def _write_delta(tables: BasketTables, directory: Path) -> None:
    deltalake.write_deltalake(directory, tables.long, partition_by=["shop"])


def _write_xlsx(tables: BasketTables, file: Path) -> None:
    tables.long.slice(0, 200_000).to_pandas().to_excel(file, index=False)  # a sheet holds a million rows at most


def _write_customers(tables: BasketTables, file: Path) -> None:
    customers = np.unique(tables.sales["customer"].to_numpy())
    regions = pa.array([f"region {number}" for number in range(12)]).take(customers % 12)
    pq.write_table(pa.table({"customer": customers, "region": regions}), file)


LIST_PARQUET = FileSource("list.parquet", lambda tables, file: pq.write_table(tables.lists, file, 1 << 16), LIST)
LONG_PARQUET = FileSource("long.parquet", lambda tables, file: pq.write_table(tables.long, file), LONG)
SALES = FileSource("sales.parquet", lambda tables, file: pq.write_table(tables.sales, file), LONG)
PRODUCTS = FileSource("products.parquet", lambda tables, file: pq.write_table(tables.products, file), {})
CUSTOMERS = FileSource("customers.parquet", _write_customers, {})
SURVEYS = [
    FileSource("survey.csv", lambda tables, file: _write_csv(tables.survey, file), ATTRIBUTES),
    FileSource("survey.parquet", lambda tables, file: pq.write_table(tables.survey, file), ATTRIBUTES),
]
XLSX = FileSource("long.xlsx", _write_xlsx, LONG)
FIMI_FILES = [
    FileSource(f"fimi.dat{end}", lambda tables, file: tables.write_lines(file, " "), {}) for end in ("", ".gz", ".zst")
]
FILES = [
    FileSource("baskets.csv", lambda tables, file: tables.write_lines(file, ","), {"layout": "baskets"}),
    FileSource(
        "latin-1.csv",
        lambda tables, file: tables.write_lines(file, ",", "latin-1"),
        {"layout": "baskets", "encoding": "latin-1"},
    ),
    LIST_PARQUET,
    FileSource("list.jsonl", lambda tables, file: polars.DataFrame(tables.lists).write_ndjson(file), LIST),
    FileSource(
        "list.csv",
        lambda tables, file: _write_csv(pa.table({"items": tables.join_items("|")}), file),
        LIST | {"item_separator": "|"},
    ),
    FileSource("printed-lists.csv", lambda tables, file: _write_csv(tables.format_lists(), file), LIST),
    LONG_PARQUET,
    FileSource("long-sorted.parquet", lambda tables, file: pq.write_table(tables.long.sort_by("order_id"), file), LONG),
    FileSource("long-hive", _write_hive, LONG),
    FileSource("long-delta", _write_delta, LONG),
    FileSource("long.csv", lambda tables, file: _write_csv(tables.long, file), LONG),
    FileSource("long-small-files", _write_small_files, LONG),
    FileSource("long.csv.zst", lambda tables, file: _write_csv(tables.long, file), LONG),
    FileSource("long.tsv", lambda tables, file: _write_csv(tables.long, file, "\t"), LONG),
    FileSource("long.jsonl", lambda tables, file: polars.DataFrame(tables.long).write_ndjson(file), LONG),
    FileSource("long.json", lambda tables, file: polars.DataFrame(tables.long).write_json(file), LONG),
]
ONE_HOT_FILES = [
    FileSource("one-hot.parquet", lambda tables, file: pq.write_table(tables.one_hot, file), ONE_HOT),
    FileSource("one-hot.csv", lambda tables, file: _write_csv(tables.one_hot, file), ONE_HOT),
]


class ObjectSource(NamedTuple):
    """`make` builds the input object. For an input that can be read only once, `renew` recreates it for each run."""

    name: str
    make: Callable[[BasketTables], Any]
    options: dict[str, Any]
    renew: Callable[[Any], Any] = lambda data: data


def _to_python_lists(tables: BasketTables) -> Any:
    return tables.lists["items"].to_pylist()


OBJECTS = [
    ObjectSource("lists", _to_python_lists, {}),
    ObjectSource("sets", lambda tables: list(map(set, _to_python_lists(tables))), {}),
    ObjectSource("generator", _to_python_lists, {}, lambda lists: (basket for basket in lists)),
    ObjectSource("Arrow lists", lambda tables: tables.lists, LIST),
    ObjectSource("Arrow long", lambda tables: tables.long, LONG),
    ObjectSource("Arrow dataset", lambda tables: pyarrow.dataset.dataset(tables.long), LONG),
    ObjectSource("record batches", lambda tables: tables.long.to_batches(1 << 16), LONG, iter),
    ObjectSource("pandas lists", lambda tables: tables.lists.to_pandas(), LIST),
    ObjectSource("pandas long", lambda tables: tables.long.to_pandas(), LONG),
    ObjectSource("pandas categories", lambda tables: tables.long.to_pandas().astype({"product": "category"}), LONG),
    ObjectSource("Polars lists", lambda tables: polars.DataFrame(tables.lists), LIST),
    ObjectSource("Polars long", lambda tables: polars.DataFrame(tables.long), LONG),
    ObjectSource("DuckDB long", lambda tables: tables.long, LONG, duckdb.from_arrow),
]
SPARSE_OBJECTS = [
    ObjectSource("SciPy CSR", lambda tables: tables.baskets.to_sparse(), {}),
    ObjectSource("SciPy CSC", lambda tables: tables.baskets.to_sparse().tocsc(), {}),
]
ONE_HOT_OBJECTS = [
    ObjectSource("NumPy", lambda tables: tables.baskets.to_sparse().toarray(), {}),
    ObjectSource("pandas one-hot", lambda tables: tables.one_hot.to_pandas(), ONE_HOT),
    ObjectSource("pandas sparse", lambda tables: tables.one_hot.to_pandas().astype("Sparse[bool]"), ONE_HOT),
]
