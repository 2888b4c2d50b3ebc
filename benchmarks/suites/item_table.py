"""Jobs whose time must grow linearly with the item table. Each runs at two sizes, one ten times the other."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.harness import measure, records
from benchmarks.harness.records import format_ratio, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload

SUITE = "item table"
_SIZE_FACTORS = {"small": 1, "large": 10}
_CLASS_SIZE = 5

Columns = dict[str, NDArray[np.int64]]


class GrowthCase(NamedTuple):
    """`item_count` is the item table's size in the small variant. `generate_lines` takes that of either variant."""

    item_count: int
    generate_lines: Callable[[int], Columns]
    options: dict[str, Any]


def _generate_stores(item_count: int) -> Columns:
    """One store for each 4,000 items. A store has two orders of the same three items."""
    lines = np.arange(max(1, item_count // 4000) * 6)
    return {"store": lines // 6, "order": lines // 3, "item": lines // 6 * 4000 + lines % 3}


def _generate_orders(item_count: int) -> Columns:
    """Each item is in three orders of four items."""
    items = np.random.default_rng(0).permutation(np.arange(item_count).repeat(3))
    return {"order": np.arange(len(items)) // 4, "item": items}


CASES = {
    # `min_expected` prevents merging the groups, so they are mined one by one.
    "groups one by one": GrowthCase(
        100_000, _generate_stores, {"group_by": "store", "label_column": "name", "max_lift": 1, "min_expected": 1}
    ),
    "substitutes in classes": GrowthCase(
        20_000, _generate_orders, {"same": "category", "max_lift": 0.5, "min_expected": 1e-9}
    ),
}


def run(session: Session) -> None:
    for name, case in CASES.items():
        for variant, factor in _SIZE_FACTORS.items() if session.is_selected(name) else ():
            with measure.create_scratch_directory() as directory:
                command = _write_inputs(directory, case, max(200, int(case.item_count * factor * session.scale)))
                session.add(
                    SUITE, name, variant, measure.measure_parquet_command(command, session.repeats, session.cap)
                )


def _write_inputs(directory: Path, case: GrowthCase, item_count: int) -> Callable[[Path], list[object]]:
    """Write the order lines and the item table. Returns the command line for an output path."""

    def format_codes(numbers: NDArray[np.int64]) -> pa.Array:
        return pc.binary_join_element_wise("sku-", pa.array(numbers).cast(pa.string()), "")

    items = np.arange(item_count)
    lines = case.generate_lines(item_count)
    properties = {"item": format_codes(items), "name": format_codes(-items), "category": items // _CLASS_SIZE}
    pq.write_table(pa.table(properties), directory / "items.parquet")
    pq.write_table(pa.table(lines | {"item": format_codes(lines["item"])}), directory / "lines.parquet")
    layout = {"basket_columns": ["order"], "item_column": "item", "labels": directory / "items.parquet"}
    workload = Workload("lines.parquet", "pairs", layout | case.options)
    return functools.partial(workload.build_command, directory / workload.data)


def report(log: Path) -> str:
    rows = [
        [
            name,
            variants["small"].time,
            variants["large"].time,
            format_ratio(variants["large"], variants["small"]),
            "≤ 10×",
        ]
        for name, variants in records.read(log, SUITE).items()
        if variants.keys() >= _SIZE_FACTORS.keys()
    ]
    return format_table("Ten times the item table", ["job", "small", "large", "ratio", "target"], rows)
