"""The cost of `join` and of column expressions, on 50 million order lines of 5 million orders in 512Mi."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import measure, records
from benchmarks.harness.records import format_ratio, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload

SUITE = "joins"
_ORDER_COUNT = 5_000_000
_LINES_PER_ORDER = 10
_PRODUCT_COUNT = 50_000
_LINES_PER_BLOCK = 1 << 20
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_OPTIONS = {"basket_columns": ["order_id"], "item_column": "product", "min_support": 0.001, "memory": "512Mi"}


class Comparison(NamedTuple):
    """Two jobs with the same rows. `options` may name the file `orders.parquet` in `join`."""

    plain_options: dict[str, Any]
    options: dict[str, Any]
    target: str
    is_sorted: bool = True


_JOIN = {"join": "orders.parquet", "where": "weekday != none"}
CASES = {
    "join": Comparison({}, _JOIN, "≤ 2.5×"),
    "join, lines in random order": Comparison({}, _JOIN, "≤ 2.5×", is_sorted=False),
    "quantity * price": Comparison({"value_column": "total"}, {"value_column": "quantity * price"}, "≤ 1.2×"),
    "hour(ordered_at)": Comparison({"where": "hour < 12"}, {"where": "hour(ordered_at) < 12"}, "≤ 1.2×"),
}


def run(session: Session) -> None:
    order_count = max(1000, int(_ORDER_COUNT * session.scale))
    for is_sorted in (True, False):
        names = [name for name, case in CASES.items() if case.is_sorted == is_sorted and session.is_selected(name)]
        if names:
            with measure.create_scratch_directory() as directory:
                _write_inputs(directory, order_count, is_sorted)
                for name in names:
                    _measure_case(session, name, directory)


def _measure_case(session: Session, name: str, directory: Path) -> None:
    for variant, options in (("plain", CASES[name].plain_options), ("with", CASES[name].options)):
        paths = {"join": directory / options["join"]} if "join" in options else {}
        workload = Workload("lines.parquet", "pairs", _OPTIONS | options | paths)
        command = functools.partial(workload.build_command, directory / workload.data)
        session.add(SUITE, name, variant, measure.measure_parquet_command(command, session.repeats, session.cap))


def _write_inputs(directory: Path, order_count: int, is_sorted: bool) -> None:
    """Write the orders, and their lines with `total` and `hour` computed in advance."""
    rng = np.random.default_rng(0)
    weekdays = pa.array(_WEEKDAYS).take(rng.integers(0, 7, order_count))
    pq.write_table(pa.table({"order_id": np.arange(order_count), "weekday": weekdays}), directory / "orders.parquet")
    cents_by_product = rng.integers(29, 2000, _PRODUCT_COUNT)
    line_count = order_count * _LINES_PER_ORDER

    def generate_block(start: int) -> pa.Table:
        lines = np.arange(start, min(start + _LINES_PER_BLOCK, line_count))
        orders = lines // _LINES_PER_ORDER if is_sorted else rng.integers(0, order_count, len(lines))
        products = (_PRODUCT_COUNT ** rng.random(len(lines))).astype(np.int64) - 1
        quantities = rng.integers(1, 5, len(lines))
        cents = cents_by_product[products]
        columns = {"order_id": orders, "product": products, "quantity": quantities, "price": cents / 100}
        times = {"ordered_at": (orders * 7).astype("M8[s]"), "hour": orders * 7 // 3600 % 24}
        return pa.table(columns | times | {"total": quantities * cents / 100})

    first_block = generate_block(0)
    with pq.ParquetWriter(directory / "lines.parquet", first_block.schema) as writer:
        writer.write_table(first_block)
        for start in range(_LINES_PER_BLOCK, line_count, _LINES_PER_BLOCK):
            writer.write_table(generate_block(start))


def report(log: Path) -> str:
    rows = [
        [
            name,
            variants["plain"].time,
            variants["with"].time,
            format_ratio(variants["with"], variants["plain"]),
            CASES[name].target,
            "yes" if variants["with"].digest == variants["plain"].digest else "NO",
        ]
        for name, variants in records.read(log, SUITE).items()
        if variants.keys() >= {"plain", "with"}
    ]
    return format_table("Joins and expressions", ["job", "plain", "with it", "ratio", "target", "same rows"], rows)
