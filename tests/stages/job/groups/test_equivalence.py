"""A grouped job gives the rows of one job for each group."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fimjob.plan.memory import Budget
from fimjob.spec.loading.options import build_job
from fimjob.spec.mining import MEASURES
from tests.local_run import compute_result, open_run
from tests.stages.rules.harness import LARGE_BUDGET, materialize_rows

LONG_OPTIONS = {"basket_columns": ["order"], "item_column": "product"}
RULE = {"min_confidence": 0.5}
JOBS = [
    ("itemsets", {"min_count": 1}),
    ("itemsets", {"min_support": 0.4, "min_count": 2}),
    ("itemsets", {"min_support": 0.3, "kind": "closed", "min_length": 2}),
    ("itemsets", {"min_count": 2, "kind": "maximal", "top_k": 2}),
    ("itemsets", {"min_count": 1, "kind": "generators", "max_length": 3}),
    ("itemsets", {"top_k": 3, "min_h_confidence": 0.5}),
    ("itemsets", {"min_count": 1, "include": [2], "exclude": [3]}),
    ("itemsets", {"min_count": 2, "exclude": [0, "name 1"], "label_column": "name"}),
    ("pairs", {"min_count": 1, "min_lift": 1, "measures": ["lift", "conviction", "fisher_p"]}),
    ("pairs", {"top_k": 2, "label_column": "name"}),
    ("pairs", {"min_support": 0.2, "include": [1]}),
    ("rules", {**RULE, "min_support": 0.3, "max_consequent_length": 2, "label_column": "name"}),
    ("rules", {**RULE, "min_count": 1, "top_k": 2, "sort_by": "conviction", "measures": []}),
    ("rules", {**RULE, "min_count": 2, "top_per_antecedent": 1, "prune_redundant": True}),
    ("rules", {**RULE, "min_count": 1, "antecedent": [0, 1, 2], "consequent": [2, 10, 99]}),
    ("itemsets", {"min_count": 1, "top_k": 3, "sort_by": "value", "value_column": "cents"}),
    ("pairs", {"min_count": 1, "top_k": 3, "sort_by": "lift", "measures": [], "value_column": "cents"}),
    ("rules", {**RULE, "min_count": 1, "distinct_column": "customer", "min_distinct": 2}),
    ("itemsets", {"top_k": 4, "min_length": 3}),
    ("rules", {**RULE, "min_count": 1, "min_improvement": 0.1, "top_per_consequent": 2, "min_length": 3}),
    ("rules", {**RULE, "min_count": 1, "flat": True, "top_k": 4, "label_column": "name"}),
    ("pairs", {"min_count": 2, "significance": 0.9}),
    ("pairs", {"max_lift": 0.9, "min_expected": 0.3, "top_k": 3, "different": "aisle"}),
    ("rules", {"top_k": 3}),
    ("rules", {"top_k": 2, "sort_by": "log_fisher_p", "different": "aisle"}),
    ("rules", {"top_k": 2, "min_improvement": 0.1}),
    ("pairs", {"top_k": 2, "sort_by": "leverage"}),
    ("pairs", {"min_count": 1, "level": "aisle"}),
    ("pairs", {"min_support": 0.25, "measures": MEASURES[1:], "value_column": "cents"}),
    ("rules", {**RULE, "min_support": 0.25, "measures": MEASURES[1:], "prune_redundant": True}),
    ("rules", {**RULE, "min_count": 1, "top_per_antecedent": 1, "sort_by": "count"}),
    ("itemsets", {"min_support": 0.25, "kind": "maximal"}),
    ("itemsets", {"min_support": 0.25, "kind": "generators", "top_k": 2}),
]
budgets = st.builds(
    lambda task_bytes, threads, cache_bytes: Budget(
        allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=cache_bytes, threads=threads, task_bytes=task_bytes
    ),
    st.sampled_from([1 << 13, 1 << 16, 1 << 26]),
    st.sampled_from([1, 3]),
    st.sampled_from([0, 1 << 28]),
)


def generate_sales(sizes, seed, has_text_items=False):
    """Return shuffled order lines, with `sizes[i]` orders in store i. Each store numbers its orders from 0."""
    rng = np.random.default_rng(seed)
    lines = [
        {
            "region": "ns"[store % 2],
            "store": store // 2,
            "order": order,
            "product": product,
            "name": f"name {product}",
            "cents": int(rng.integers(-5, 90)),
            "customer": order % 3,
            "aisle": f"aisle {product % 3}",
        }
        for store, size in enumerate(sizes)
        for order in range(size)
        for product in rng.choice([0, 1, 2, 3, 10, 11], rng.integers(1, 6)).tolist()
    ]
    table = pa.Table.from_pylist(lines).take(rng.permutation(len(lines)))
    return table.set_column(3, "product", table["product"].cast(pa.string() if has_text_items else pa.int32()))


def mine_rows(kind, table, budget=LARGE_BUDGET, /, **options):
    with open_run(build_job(kind, None, LONG_OPTIONS | options), budget, table) as run:
        return materialize_rows(run, compute_result(run))


def mine_each_group(kind, table, /, min_group_size=1, **options):
    rows = []
    for key in table.group_by(["region", "store"]).aggregate([]).to_pylist():
        group_lines = table.filter(
            (pa.compute.field("region") == key["region"]) & (pa.compute.field("store") == key["store"])
        )
        if len(group_lines["order"].unique()) >= min_group_size:
            rows += [key | row for row in mine_rows(kind, group_lines, **options)]
    return rows


def assert_same_rows(rows, expected):
    assert Counter(map(repr, rows)) == Counter(map(repr, expected))


@pytest.mark.parametrize(("kind", "options"), JOBS, ids=str)
@settings(max_examples=6)
@given(
    st.lists(st.sampled_from([1, 3, 3, 3, 4, 5, 21, 25]), min_size=2, max_size=7),
    st.integers(0, 99),
    st.booleans(),
    budgets,
)
@pytest.mark.slow
def test_a_grouped_job_equals_one_job_for_each_group(kind, options, sizes, seed, has_text_items, budget):
    table = generate_sales([4, 4, 5, *sizes], seed, has_text_items)
    rows = mine_rows(kind, table, budget, group_by=["region", "store"], **options)
    assert_same_rows(rows, mine_each_group(kind, table, **options))


@pytest.mark.parametrize("task_bytes", [1 << 17, 1 << 26])
def test_a_giant_group_among_small_ones_is_mined_by_the_whole_run(task_bytes):
    table = generate_sales([3, 3, 9000, 40, 700, 2], 0)
    options = {"min_support": 0.1, "min_confidence": 0.3}
    job = build_job("rules", None, LONG_OPTIONS | options | {"group_by": ["region", "store"], "min_group_size": 3})
    with open_run(
        job,
        Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 20, threads=2, task_bytes=task_bytes),
        table,
    ) as run:
        assert_same_rows(
            materialize_rows(run, compute_result(run)), mine_each_group("rules", table, min_group_size=3, **options)
        )
        assert {"compress", "mine groups"} <= run.meter.stages.keys()
        assert "`min_group_size` skipped 1 group with 2 baskets" in run.notes


def test_no_group_is_searched_below_its_own_threshold():
    """At a count of 1, the second store's large order has billions of itemsets, none of them long enough."""
    lines = [(store, order, order % 3) for store, size in enumerate([100, 101]) for order in range(size)]
    stores, orders, products = zip(*lines, *((1, 0, product) for product in range(10, 90)), strict=True)
    table = pa.table(
        {"store": stores, "order": orders, "product": products, "aisle": [product % 11 for product in products]}
    )
    assert not mine_rows("itemsets", table, group_by=["store"], min_support=0.01, different="aisle", min_length=12)


def test_the_rules_of_each_group_are_contiguous_and_best_first():
    rows = mine_rows(
        "rules", generate_sales([5] * 6, 1), group_by=["region", "store"], min_count=1, sort_by="lift", **RULE
    )
    groups = [(row["region"], row["store"]) for row in rows]
    assert len(set(groups)) == 6
    assert rows == sorted(rows, key=lambda row: (groups.index((row["region"], row["store"])), -row["lift"]))
