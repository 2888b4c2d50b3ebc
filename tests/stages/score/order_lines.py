"""Small random order lines."""

import random
from decimal import Decimal

import pyarrow as pa

LONG_OPTIONS = {"basket_columns": "receipt", "item_column": "item"}


def generate_order_lines(seed, orders=250, items=9, prices=("19.99", "-4.50", "0.01", "250"), data_type=None):
    """Return order lines with one dominant customer, some null customers, and items repeated within an order."""
    rng = random.Random(seed)
    rows = []
    for order in range(orders):
        customer = rng.choice(["guest", "guest", None, *(f"c{rng.randrange(40)}" for _ in range(3))])
        for _ in range(rng.randint(1, 7)):
            item = int(items * rng.random() ** 2)
            price = Decimal(rng.choice(prices)) if rng.random() < 0.95 else None
            rows.append((order, f"s{order % 3}", customer, f"i{item}" if seed % 2 else 3 * item, price))
    rng.shuffle(rows)
    table = pa.table(list(zip(*rows, strict=True)), names=["receipt", "store", "customer", "item", "price"])
    return table.set_column(4, "price", table["price"].cast(data_type or pa.decimal128(12, 2)))


def get_items(row):
    """Return the items of both sides of `row`."""
    if "item_a" in row:
        return [row["item_a"], row["item_b"]]
    return row["items"] if "items" in row else row["antecedent"] + row["consequent"]
