"""Data sets by name: public files from FIMJOB_DATA, and generated ones, which are kept in FIMJOB_BENCH.

A generated set is named by its shape, its number of baskets (or order lines) and its format, as in `quest-10m.dat`.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import platformdirs
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.data import generators, sales
from benchmarks.data.baskets import Baskets, concatenate, from_lengths, read

SHAPES: dict[str, Callable[[int], Iterator[Baskets]]] = {
    "quest": generators.generate_quest,
    "webdocs": generators.generate_webdocs,
    "chess": lambda baskets: generators.generate_noisy_copies(load("chess.dat"), baskets),
    "clicks": generators.generate_clicks,
    "answers": generators.generate_random_answers,
    "long": generators.generate_long_baskets,
    "wide": lambda baskets: generators.generate_half_baskets(baskets, items=50_000),
    "wider": lambda baskets: generators.generate_half_baskets(baskets, items=100_000),
    "shop": lambda baskets: generators.generate_quest(baskets, length=10, items=50_000, patterns=10_000, seed=1),
}
_GENERATED = re.compile(rf"({'|'.join(SHAPES)}|orders|sales)-(\d+)([km]?)(\.dat|\.csv|\.parquet)")
_UNITS = {"": 1, "k": 1000, "m": 1_000_000}


def get_data_directory() -> Path:
    """Return the directory for generated data, scratch files and measurements."""
    path = Path(os.environ.get("FIMJOB_BENCH") or platformdirs.user_cache_path("fimjob-bench"))
    path.mkdir(parents=True, exist_ok=True)
    return path


def parse_size(name: str) -> int | None:
    """Return the number of baskets or order lines of a generated set, or None for a public file."""
    match = _GENERATED.fullmatch(name)
    return int(match[2]) * _UNITS[match[3]] if match else None


def scale_name(name: str, scale: float) -> str:
    """Return the name of a generated set with `scale` times the baskets. A public file keeps its name."""
    number = parse_size(name)
    return name if number is None or scale == 1 else re.sub(r"-\w+", f"-{round(number * scale)}", name)


def is_available(name: str) -> bool:
    return parse_size(name) is not None or "FIMJOB_DATA" in os.environ


def get_path(name: str) -> Path:
    """Return the path of the set's file, generating it if it is missing."""
    if not is_available(name):
        raise FileNotFoundError(f"{name} is a public data set: set FIMJOB_DATA to the directory that holds it")
    if (number := parse_size(name)) is None:
        return Path(os.environ["FIMJOB_DATA"], name)
    if (shape := name.split("-")[0]) in SHAPES:
        return _get_or_create_file(name, lambda file: write_fimi(SHAPES[shape](number), file))
    if shape == "sales":
        return _get_or_create_file(
            name, lambda file: sales.write_sales(SHAPES["shop"](number // 9 + 100), number, file)
        )
    write = pq.write_table if name.endswith(".parquet") else pyarrow.csv.write_csv
    return _get_or_create_file(name, lambda file: write(generate_order_lines(number), file))


def copy_with_empty_basket(name: str) -> Path:
    """Return an uncompressed copy of a FIMI file, with an empty line appended."""

    def write(file: Path) -> None:
        file.write_bytes(pa.input_stream(get_path(name)).read().rstrip() + b"\n\n")

    return _get_or_create_file(f"{name.split('.')[0]}-with-empty-basket.dat", write)


def repeat_baskets(name: str, copies: int) -> Path:
    """Return an uncompressed FIMI file that holds the set's baskets `copies` times."""

    def write(file: Path) -> None:
        file.write_bytes((pa.input_stream(get_path(name)).read().rstrip() + b"\n") * copies)

    return _get_or_create_file(f"{name.split('.')[0]}-{copies}-copies.dat", write)


def repeat_order_lines(name: str, copies: int) -> Path:
    """Return a Parquet file with the set's orders `copies` times under new ids. All copies are shuffled together."""

    def write(file: Path) -> None:
        lines = pq.read_table(get_path(name), columns=["order_id", "product"], read_dictionary=["product"])
        orders = lines["order_id"].to_numpy()
        first_copies = np.random.default_rng(0).integers(0, copies, len(orders), np.int8)
        with pq.ParquetWriter(file, lines.schema, use_dictionary=["product"], store_schema=False) as writer:
            for shift in range(copies):
                order_ids = orders * copies + (first_copies + shift) % copies
                writer.write_table(lines.set_column(0, "order_id", pa.array(order_ids)))

    return _get_or_create_file(f"{name.split('.')[0]}-{copies}-copies.parquet", write)


def get_product_table_path() -> Path:
    """Return the path of the item table for the sets named `sales`."""
    return _get_or_create_file("products.parquet", lambda file: pq.write_table(sales.generate_products(), file))


def get_arrays_path(name: str) -> Path:
    """Return a file of the set's CSR arrays, which each timed process loads instead of parsing text."""

    def parse(file: Path) -> None:
        baskets = read(get_path(name))
        baskets = from_lengths(np.diff(baskets.offsets), baskets.items)
        np.savez(file, offsets=baskets.offsets, items=baskets.items)

    return _get_or_create_file(f"{Path(name).name}.npz", parse)


def load(name: str) -> Baskets:
    return read(get_arrays_path(name))


def _get_or_create_file(name: str, write: Callable[[Path], None]) -> Path:
    file = get_data_directory() / name
    if not file.exists():
        partial = file.with_name(f".{os.getpid()}-{name}")
        write(partial)
        partial.rename(file)
    return file


def write_fimi(blocks: Iterable[Baskets], file: Path) -> None:
    with file.open("wb") as out:
        for block in blocks:
            out.write(_format_fimi(block).data)


@generators.compile_kernel
def _format_fimi(baskets: Baskets) -> NDArray[np.uint8]:
    """Format non-empty baskets as FIMI text.

    The buffer fills backwards, because division yields the last digit first.
    """
    text = np.empty(11 * len(baskets.items), np.uint8)
    start = len(text)
    for basket in range(len(baskets.offsets) - 2, -1, -1):
        separator = ord("\n")
        for item in baskets.items[baskets.offsets[basket] : baskets.offsets[basket + 1]][::-1]:
            start -= 2
            text[start] = ord("0") + item % 10
            text[start + 1] = separator
            separator = ord(" ")
            while item >= 10:
                item //= 10
                start -= 1
                text[start] = ord("0") + item % 10
    return text[start:]


def make_product_names(item_count: int) -> pa.Array:
    """Return a product name of realistic length for each item below `item_count`."""
    goods = ["whole milk", "rye bread", "crème fraîche", "green tea", "dish soap", "hanging heart lantern", "eggs"]
    return pa.array([f"{goods[item % len(goods)]} no. {item}" for item in range(item_count)])


def generate_order_lines(line_count: int) -> pa.Table:
    """Generate one row for each product of each order, shuffled, with about ten lines per order."""
    baskets = concatenate(SHAPES["shop"](line_count // 9 + 100))
    rng = np.random.default_rng(0)
    order = rng.permutation(line_count)
    products = pa.chunked_array(np.array_split(baskets.items[order], 1 + (line_count >> 20)))
    return pa.table(
        {
            "order_id": 10_000_000 + baskets.basket_indices[order],
            "product": make_product_names(int(baskets.items.max()) + 1).take(products),
            "quantity": rng.integers(1, 5, line_count, dtype=np.int32),
        }
    )
