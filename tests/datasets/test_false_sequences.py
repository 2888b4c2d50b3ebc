"""The error rate and the power of `significance` for rules with a window, on generated orders."""

import numpy as np
import pyarrow as pa
import pytest

import fimjob

pytestmark = pytest.mark.filterwarnings("ignore:the result is empty")

COLUMNS = {"basket_columns": "order", "item_column": "item", "customer_column": "customer", "time_column": "date"}
WINDOWS = [{"within": "14d"}, {"next_baskets": 1}]
CUSTOMER_COUNT = 1500
ITEM_COUNT = 30
PRINTER, INK = 20, 21


def generate_orders(seed, follow_rate=0.0):
    """Generate orders at random times. Customers differ in frequency and basket size, but not in item popularity.

    With the probability `follow_rate`, a customer's next order after one with `PRINTER` also has `INK`.
    """
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(0, 0.7, CUSTOMER_COUNT)
    customers = np.arange(CUSTOMER_COUNT).repeat(1 + rng.poisson(6 * activity))
    days = rng.integers(0, 90, len(customers))
    days = days[np.lexsort((days, customers))]
    orders = np.arange(len(customers)).repeat(1 + rng.poisson(2.5 * activity[customers]))
    popularity = 1 / np.arange(3, 3 + ITEM_COUNT)
    items = rng.choice(ITEM_COUNT, len(orders), p=popularity / popularity.sum())
    printer_orders = np.unique(orders[items == PRINTER])
    next_orders = printer_orders[rng.random(len(printer_orders)) < follow_rate] + 1
    next_orders = next_orders[np.append(customers, -1)[next_orders] == customers[next_orders - 1]]
    orders = np.append(orders, next_orders)
    items = np.append(items, np.full(len(next_orders), INK))
    dates = np.datetime64("2026-01-01") + days[orders]
    return pa.table({"order": orders, "customer": customers[orders], "date": dates, "item": items})


def find_rules(orders, **options):
    result = fimjob.rules(orders, min_count=5, min_confidence=0, significance=0.05, threads=1, **COLUMNS, **options)
    return [(row["antecedent"], row["consequent"]) for row in result]


def test_at_most_5_percent_of_seeds_give_a_finding_without_a_sequence():
    finding_count = sum(
        bool(find_rules(generate_orders(seed), max_length=3, **WINDOWS[seed % 2])) for seed in range(200)
    )
    assert finding_count <= 10


def test_heavy_shoppers_give_findings_unless_sizes_are_allowed_for():
    results = [
        find_rules(generate_orders(seed), max_length=2, adjust_for="none", **WINDOWS[seed % 2]) for seed in range(10)
    ]
    assert sum(map(bool, results)) >= 5


@pytest.mark.parametrize("window", WINDOWS)
def test_a_planted_sequence_is_found_without_padded_forms(window):
    results = [find_rules(generate_orders(seed, follow_rate=0.4), max_length=3, **window) for seed in range(20)]
    assert results.count([([PRINTER], [INK])]) >= 18
