"""A grocery chain's order lines, with stores, customers and prices, and the table of its products."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data.baskets import Baskets

PRODUCTS = 50_000
STORES = 1000
LINES_PER_SHIFT = 100
_LINES_PER_ORDER = 10
_ORDERS_PER_CUSTOMER = 20


def generate_products() -> pa.Table:
    """Each product's name, category, department and price in cents."""
    rng = np.random.default_rng(0)
    categories = rng.integers(0, 500, PRODUCTS)
    return pa.table(
        {
            "product": np.arange(PRODUCTS, dtype=np.int32),
            "name": [f"product {number}" for number in range(PRODUCTS)],
            "category": [f"category {number}" for number in categories],
            "department": [f"department {number // 25}" for number in categories],
            "price": rng.integers(29, 2000, PRODUCTS),
        }
    )


def write_sales(orders: Iterable[Baskets], line_count: int, file: Path) -> None:
    """Write the first `line_count` order lines. An order's lines are adjacent, and the stores are interleaved.

    `shift` divides the orders into groups of about `LINES_PER_SHIFT` lines, and `amount` is a line's price in cents.
    `ordered_at` increases over about a year.
    """
    rng = np.random.default_rng(1)
    prices = generate_products()["price"].to_numpy()
    column_names = ("order_id", "store", "shift", "customer", "product", "amount")
    first_order = 0
    remaining_lines = line_count
    schema = pa.schema(dict.fromkeys(column_names, pa.int64()) | {"ordered_at": pa.timestamp("ms")})
    order_interval = np.timedelta64(365, "D").astype("m8[ms]") * _LINES_PER_ORDER // line_count
    with pq.ParquetWriter(file, schema) as writer:
        for block in orders:
            size = len(block.offsets) - 1
            items = block.items[:remaining_lines]
            order_indices = block.basket_indices[:remaining_lines]
            columns = [
                10_000_000 + first_order + order_indices,
                rng.integers(0, STORES, size)[order_indices],
                rng.integers(0, 1 + line_count // LINES_PER_SHIFT, size)[order_indices],
                rng.integers(0, 1 + line_count // (_LINES_PER_ORDER * _ORDERS_PER_CUSTOMER), size)[order_indices],
                items,
                prices[items] * rng.integers(1, 5, len(items)),
            ]
            times = np.datetime64("2026-01-01") + (first_order + order_indices) * order_interval
            writer.write_table(pa.table([*(np.asarray(column, np.int64) for column in columns), times], schema=schema))
            first_order = first_order + size
            remaining_lines = remaining_lines - len(items)
            if not remaining_lines:
                return
