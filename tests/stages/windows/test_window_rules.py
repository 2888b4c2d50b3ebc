"""Rules with a window equal those of a brute-force search on windows that are built by their definition."""

from collections import Counter, namedtuple
from datetime import datetime, timedelta
from itertools import product
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import fimjob
from fimjob.plan.strategies import PairMethod
from fimjob.spec.input import Input
from fimjob.spec.job import Job
from fimjob.spec.mining import Rules
from fimjob.stages.prepare.items import select_frequent_items
from fimjob.stages.windows import read_windowed_baskets
from tests.cluster.serialization import encode_tasks
from tests.local_run import open_run
from tests.stages.rules import brute_force
from tests.stages.rules.harness import LARGE_BUDGET, budgets, mine_rows

Order = namedtuple("Order", "key customer hour store items")
COLUMNS = {"basket_columns": ("key",), "item_column": "item", "customer_column": "customer", "time_column": "time"}
# Their numeric order differs from their text order.
ITEMS = [2, 10, 33, 100]


@st.composite
def order_lists(draw):
    """Orders with ties in time, customers with one order, and orders without a customer."""
    keys = draw(st.permutations(range(5, 5 + draw(st.integers(4, 14)))))
    customers = st.sampled_from([1, 1, 1, 2, 2, 3, None])
    items = st.sets(st.sampled_from(ITEMS), min_size=1, max_size=3)
    return [Order(key, *draw(st.tuples(customers, st.integers(0, 6), st.integers(0, 1), items))) for key in keys]


def generate_orders(rng, order_count, customer_count, store_count):
    return [
        Order(
            key,
            int(rng.integers(customer_count)),
            int(rng.integers(40)),
            int(rng.zipf(1.5) % store_count),
            set(rng.choice(ITEMS, 2).tolist()),
        )
        for key in range(order_count)
    ]


def to_table(orders):
    """Return one line per item. Only the first line of an order has its earliest time."""
    lines = [
        {"key": order.key, "customer": order.customer, "store": order.store, "item": item}
        | {"time": datetime(2026, 1, 1) + timedelta(hours=order.hour + 3 * index)}
        for order in orders
        for index, item in enumerate(order.items)
    ]
    return pa.Table.from_pylist(lines[::-1])


def build_windows(orders, last_hour, within=None, next_baskets=None):
    """Return each basket that has a complete window. Item i is 2i in the basket, and 2i + 1 in its window."""
    baskets = []
    for order in (order for order in orders if order.customer is not None):
        history = [other for other in orders if other.customer == order.customer]
        history.sort(key=lambda other: (other.hour, other.key))
        if within:
            end = order.hour + int(within.removesuffix("h"))
            window = [other for other in history if order.hour < other.hour <= end]
            is_complete = end <= last_hour
        else:
            window = history[history.index(order) + 1 :][:next_baskets]
            is_complete = len(window) == next_baskets
        if is_complete:
            baskets.append({2 * i for i in order.items} | {2 * i + 1 for other in window for i in other.items})
    return baskets


def compute_rules(baskets, antecedent=ITEMS, consequent=ITEMS, exclude=(), repeats="keep", **options):
    """Return {(antecedent, consequent): (count, lift)}."""
    rules = brute_force.compute_rules(
        baskets,
        antecedent=[2 * item for item in antecedent],
        consequent=[2 * item + 1 for item in consequent],
        exclude=[2 * item + side for item in exclude for side in (0, 1)],
        **options,
    )
    rules = {tuple(tuple(code // 2 for code in side) for side in rule): row for rule, row in rules.items()}
    return {
        (left, right): (count, pytest.approx(float(value)))
        for (left, right), (count, value) in rules.items()
        if {"keep": True, "drop": set(left).isdisjoint(right), "only": set(left) >= set(right)}[repeats]
    }


def index_rows(rows, measure="lift"):
    rules = {(tuple(row["antecedent"]), tuple(row["consequent"])): (row["count"], row[measure]) for row in rows}
    assert len(rules) == len(rows)
    return rules


windows = st.sampled_from([{"within": "1h"}, {"within": "3h"}, {"next_baskets": 1}, {"next_baskets": 2}])
rule_options = st.sampled_from(
    [
        {},
        {"min_count": 2, "min_confidence": 0.5},
        {"max_consequent_length": 2, "max_length": 4},
        {"repeats": "drop", "max_consequent_length": 2},
        {"repeats": "only", "max_consequent_length": 2},
        {"repeats": "only", "prune_redundant": True},
        {"prune_redundant": True},
        {"min_improvement": 0.1},
        {"antecedent": (10,), "consequent": (10,)},
        {"consequent": (2, 33)},
        {"antecedent": (2, 100), "exclude": (33,)},
        {"top_per_antecedent": 1, "sort_by": "lift"},
        {"max_length": 2},
        {"max_length": 2, "min_count": 3},
        {"max_length": 2, "repeats": "only"},
        {"max_length": 2, "consequent": (2, 33)},
        {"max_length": 2, "antecedent": (2, 100), "repeats": "drop"},
    ]
)


@settings(max_examples=80)
@given(order_lists(), windows, rule_options, budgets)
def test_rules_equal_the_oracle(orders, window, options, budget):
    assume(baskets := build_windows(orders, max(order.hour for order in orders), **window))
    options = {"min_count": 1, "min_confidence": 0} | options
    rows = mine_rows(to_table(orders), budget, input=Input(**COLUMNS), rules=Rules(**options, **window))
    assert index_rows(rows) == compute_rules(baskets, **options)


@pytest.mark.parametrize("task_bytes", [150_000, 1 << 26])
@pytest.mark.parametrize("method", get_args(PairMethod.__value__))
@pytest.mark.parametrize("region", ["pair_triangle", "pair_rectangle"])
def test_each_pair_method_counts_basket_items_with_window_items(region, method, task_bytes):
    rng = np.random.default_rng(5)
    # Windows have from 1 to over 64 items, so they end in any vector of a basket.
    orders = [
        Order(key, key % 30, key, 0, set(rng.integers(0, 130, rng.choice([1, 4, 12, 60])).tolist()))
        for key in range(240)
    ]
    baskets = build_windows(orders, 0, next_baskets=2)
    counts = Counter(pair for basket in baskets for pair in product(basket, basket) if pair[0] % 2 < pair[1] % 2)
    expected = {((left // 2,), (right // 2,)): count for (left, right), count in counts.items() if count >= 9}
    budget = replace(LARGE_BUDGET, task_bytes=task_bytes)
    rules = Rules(min_count=9, min_confidence=0, max_length=2, next_baskets=2)
    rows = mine_rows(to_table(orders), budget, ("list_segments", region, method), input=Input(**COLUMNS), rules=rules)
    assert {rule: count for rule, (count, _) in index_rows(rows).items()} == expected
    assert len(expected) > 1000


@pytest.mark.parametrize(("dense_count", "expected"), [(0, "pair_rectangle"), (60, "pair_triangle")])
def test_dense_items_among_many_rare_ones_keep_the_triangle(dense_count, expected):
    rng = np.random.default_rng(6)
    keys, items = np.nonzero(rng.random((20_000, dense_count)) < 0.5)
    keys = np.append(keys, np.arange(20_000).repeat(3))
    items = np.append(items, rng.integers(100, 20_000, 60_000))
    lines = pa.table({"key": keys, "item": items, "customer": keys // 20, "time": keys})
    job = Job(input=Input(**COLUMNS), rules=Rules(min_count=2, min_confidence=0, max_length=2, next_baskets=1))
    with open_run(job, LARGE_BUDGET, lines) as run:
        select_frequent_items(run, read_windowed_baskets(run, job.rules.window), 2)
    assert run.strategies.executed == {expected}


@settings(max_examples=24)
@given(order_lists(), windows, st.sampled_from([{}, {"max_length": 2}]), budgets)
def test_top_k_without_a_threshold_equals_the_oracle(orders, window, length, budget):
    assume(baskets := build_windows(orders, max(order.hour for order in orders), **window))
    options = {"top_k": 3, "sort_by": "leverage"} | length
    rules = Rules(measures=("leverage",), **options, **window)
    rows = mine_rows(to_table(orders), budget, input=Input(**COLUMNS), rules=rules)
    assert index_rows(rows, "leverage") == compute_rules(baskets, min_confidence=0, **options)


@pytest.mark.parametrize("window", [{"within": "9h"}, {"next_baskets": 2}])
def test_shuffled_and_serialized_tasks_give_the_oracles_rules(any_budget, monkeypatch, tmp_path, window):
    orders = generate_orders(np.random.default_rng(0), 900, 120, 1)
    baskets = build_windows(orders, 39, **window)
    pq.write_table(to_table(orders), path := tmp_path / "orders.parquet")
    encode_tasks(monkeypatch)
    result = fimjob.rules(
        path, output=tmp_path / "rules", min_count=5, min_confidence=0, max_length=3, **COLUMNS, **window
    )
    assert result.summary["baskets"] == len(baskets)
    assert index_rows(list(result)) == compute_rules(baskets, min_count=5, min_confidence=0, max_length=3)


def test_each_group_has_its_own_windows(any_budget):
    orders = generate_orders(np.random.default_rng(1), 500, 4, 12)
    options = {"min_count": 2, "min_confidence": 0, "max_length": 2}
    rows = list(fimjob.rules(to_table(orders), group_by="store", within="9h", **options, **COLUMNS))
    assert len({row["store"] for row in rows}) > 5
    for store in range(12):
        baskets = build_windows([order for order in orders if order.store == store], 39, within="9h")
        assert index_rows([row for row in rows if row["store"] == store]) == compute_rules(baskets, **options)


def test_score_uses_and_records_the_window_of_its_rules(any_budget, tmp_path):
    rng = np.random.default_rng(2)
    options = {"min_count": 1, "min_confidence": 0, "max_length": 3}
    mined = fimjob.rules(
        to_table(generate_orders(rng, 20, 3, 1)), within="9h", output=tmp_path / "rules.csv", **options, **COLUMNS
    )
    orders = generate_orders(rng, 300, 20, 1)
    expected = compute_rules(build_windows(orders, 39, within="9h"), **options)
    expected = {rule: expected[rule] for rule in index_rows(list(mined))}
    assert ((10,), (10,)) in expected
    for rows, window in ((tmp_path / "rules.csv", {}), (mined, {}), (mined.to_arrow(), {"within": "9h"})):
        scored = fimjob.score(rows, to_table(orders), **COLUMNS, **window)
        assert index_rows(list(scored)) == expected
        assert scored.summary["job"]["score"]["within"] == "9h"


@pytest.mark.parametrize("is_chronological", [False, True])
def test_distinct_counts_the_customers_of_each_rule(any_budget, is_chronological):
    orders = generate_orders(np.random.default_rng(3), 900, 25, 1)
    if is_chronological:  # `to_table` reverses the lines.
        orders = [order._replace(hour=-order.key) for order in orders]
    options = {"min_count": 1, "min_confidence": 0, "max_length": 3}
    by_customer = [
        compute_rules(build_windows([order for order in orders if order.customer == customer], 0, None, 1), **options)
        for customer in range(25)
    ]
    rows = list(fimjob.rules(to_table(orders), next_baskets=1, **options, **COLUMNS))
    distinct = {rule: value for rule, (_, value) in index_rows(rows, "distinct").items()}
    assert distinct == Counter(rule for rules in by_customer for rule in rules)


def test_a_baseline_basket_keeps_its_window_in_the_other_set(any_budget):
    orders = generate_orders(np.random.default_rng(4), 300, 10, 2)
    options = {"min_count": 1, "min_confidence": 0, "max_length": 3}
    # The item 500 marks the baskets of the baseline.
    marked = [order._replace(items=order.items | {500} if order.store else order.items) for order in orders]
    baskets = build_windows(marked, 39, next_baskets=1)
    baseline = compute_rules([basket for basket in baskets if 1000 in basket], **options)
    current = compute_rules([basket for basket in baskets if 1000 not in basket], **options)
    rows = list(fimjob.rules(to_table(orders), next_baskets=1, baseline="store = 1", **options, **COLUMNS))
    assert baseline.keys() == current.keys()
    assert index_rows(rows, "baseline_count") == {rule: (current[rule][0], baseline[rule][0]) for rule in current}
