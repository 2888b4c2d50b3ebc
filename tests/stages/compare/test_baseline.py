"""`baseline` compares each row's counts in two sets of baskets."""

import re
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import fimjob
from fimjob.errors import InvalidInput
from fimjob.runtime.execute import execute
from fimjob.spec.loading.manifest import from_spec
from tests import markers
from tests.cluster.loopback import create_credentials, start_worker_pool
from tests.cluster.serialization import encode_tasks
from tests.conftest import BUDGETS
from tests.stages.compare.brute_force import (
    OPTIONS,
    assert_rows_match,
    compare_row,
    compute_clustered_log_p,
    count_baskets,
    generate_orders,
    get_key,
    mine_keys,
    split_sides,
    to_order_lines,
)

JOBS = [
    ("itemsets", {"min_support": 0.04}),
    ("itemsets", {"min_count": 8, "kind": "maximal"}),
    ("itemsets", {"min_count": 5, "kind": "closed", "min_length": 2, "include": [6]}),
    ("pairs", {"min_count": 3, "min_confidence": 0.3}),
    ("pairs", {"min_support": 0.05, "min_lift": 1.1, "exclude": [9]}),
    ("rules", {"min_count": 9, "min_confidence": 0.4, "max_consequent_length": 2}),
    ("rules", {"min_support": 0.05, "min_confidence": 0.2, "prune_redundant": True, "consequent": [3, 6]}),
]
ORDERS = generate_orders(1)
LINES = to_order_lines(ORDERS)
DAYS = pa.table({name: [order[name] for order in ORDERS] for name in ("receipt", "day")})
SIDES = split_sides(ORDERS)
CHANGE_COLUMNS = ["change", "log_change_p", "trend"]


@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS)))
def test_rows_equal_brute_force_also_when_tasks_are_serialized(any_budget, monkeypatch, seed, job):
    encode_tasks(monkeypatch, "fimjob.stages.compare")
    kind, options = job
    orders = generate_orders(seed)
    sides = split_sides(orders)
    result = getattr(fimjob, kind)(to_order_lines(orders, seed), **OPTIONS, **options)
    rows = list(result)
    assert_rows_match(rows, kind, mine_keys(kind, sides, **options), sides)
    assert {"stable"} < {row["trend"] for row in rows}
    log_p_values = [round(row["log_change_p"], 6) for row in rows]
    assert log_p_values == sorted(log_p_values)
    assert (result.summary["baskets"], result.summary["baselineBaskets"]) == tuple(map(len, sides))


@markers.require_unix("pods, which run on Linux only")
def test_two_workers_give_the_rows_of_one_process(tmp_path, monkeypatch):
    pq.write_table(LINES, path := tmp_path / "lines.parquet")
    expected = fimjob.rules(path, **OPTIONS, customer_column="customer", min_count=9, min_confidence=0.4)
    source = {"path": str(path), "basketColumns": ["receipt"], "itemColumn": "item", "baseline": "day < 40"}
    spec = {"input": source | {"customerColumn": "customer"}, "rules": {"minCount": 9, "minConfidence": 0.4}}
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: replace(BUDGETS["tiny"], threads=1))
    with start_worker_pool(create_credentials(), 2) as pool:
        summary = execute(from_spec(spec | {"output": {"path": str(tmp_path / "out")}}), worker_pool=pool)
    assert list(fimjob.open(tmp_path / "out")) == list(expected)
    assert len(summary.workers) == 2


def test_each_group_is_compared_separately_even_if_one_side_is_empty(any_budget):
    orders = [*ORDERS, {"receipt": -1, "day": 1, "store": "closed", "customer": 0, "items": {"i0", "i1"}}]
    orders.append({**orders[-1], "receipt": -2, "day": 99, "store": "opened"})
    result = fimjob.pairs(to_order_lines(orders), **OPTIONS, min_support=0.1, group_by="store")
    for store in {order["store"] for order in orders}:
        sides = split_sides([order for order in orders if order["store"] == store])
        rows = [row for row in result if row["store"] == store]
        assert_rows_match(rows, "pairs", mine_keys("pairs", sides, min_support=0.1), sides)
    assert result.summary["baskets"] == len(SIDES[0]) + 1


@pytest.mark.parametrize("kind", ["itemsets", "pairs"])
def test_customers_divide_the_tested_counts_by_their_design_effect(any_budget, kind):
    orders = [order | {"customer": order["customer"] or None} for order in ORDERS]
    # Without the excluded items, some baskets are empty.
    options = {"min_count": 10, "exclude": ["i5", "i6"], "customer_column": "customer"}
    for row in getattr(fimjob, kind)(to_order_lines(orders), **OPTIONS, **options):
        assert row["log_change_p"] == pytest.approx(compute_clustered_log_p(get_key(row), orders), abs=1e-9)


def test_measures_and_values_are_those_of_a_score_on_each_side():
    options = {"basket_columns": "receipt", "item_column": "item", "value_column": "price", "measures": "all"}
    result = fimjob.rules(LINES, **options, baseline="day < 40", min_count=12, min_confidence=0.3)
    rules = result.to_arrow().select(["antecedent", "consequent"])
    for prefix, condition in (("", "day >= 40"), ("baseline_", "day < 40")):
        expected = fimjob.score(rules, LINES, **options, basket_where=condition).to_arrow()
        for name in expected.column_names[2:]:
            assert result.to_arrow()[prefix + name] == expected[name], name


def test_a_table_with_one_basket_per_row_gives_the_same_rows():
    table = pa.Table.from_pylist([{"day": order["day"], "items": sorted(order["items"])} for order in ORDERS])
    result = fimjob.pairs(table, item_column="items", baseline="day < 40", min_count=5)
    assert list(result) == list(fimjob.pairs(LINES, **OPTIONS, min_count=5))
    assert result.schema.names[-4:] == ["baseline_lift", *CHANGE_COLUMNS]


def test_the_condition_sees_the_lines_that_where_drops():
    lines = LINES.sort_by("receipt")
    rows = fimjob.itemsets(lines, **OPTIONS | {"baseline": "item = i8"}, where="item != i8", min_count=20)
    sides = [[order["items"] - {"i8"} for order in ORDERS if ("i8" in order["items"]) == flag] for flag in (0, 1)]
    assert_rows_match(list(rows), "itemsets", mine_keys("itemsets", sides, min_count=20), sides)


def test_a_level_and_a_condition_may_come_from_the_item_table():
    labels = pa.table({"item": [f"i{n}" for n in range(9)], "aisle": list("abcdefghh"), "promoted": [0] * 8 + [1]})
    rows = fimjob.pairs(LINES, **OPTIONS | {"baseline": "promoted = 1"}, labels=labels, level="aisle", min_count=4)
    sides = [
        [{"abcdefghh"[int(item[1])] for item in order["items"]} for order in ORDERS if ("i8" in order["items"]) == flag]
        for flag in (0, 1)
    ]
    assert_rows_match(list(rows), "pairs", mine_keys("pairs", sides, min_count=4), sides)


def test_a_basket_keeps_its_window_even_if_that_lies_on_the_other_side(any_budget):
    sides = [[], []]
    ordered = sorted(ORDERS, key=lambda order: (order["customer"], order["day"], order["receipt"]))
    for order, following in pairwise(ordered):
        if order["customer"] == following["customer"]:
            sides[order["day"] < 40].append(order["items"] | {f"next {item}" for item in following["items"]})
    window = {"customer_column": "customer", "time_column": "day", "next_baskets": 1}
    lines = LINES.drop_columns("day").join(DAYS, "receipt")
    rows = fimjob.rules(lines, **OPTIONS, **window, min_count=12, min_confidence=0, max_length=2)
    keys = mine_keys("rules", sides, min_count=12, min_confidence=0, max_length=2)
    expected = {
        (left, right.removeprefix("next ")): [count_baskets(side, [left, right]) for side in sides]
        for (left,), (right,) in keys
        if right.startswith("next") and not left.startswith("next")
    }
    assert {(*row["antecedent"], *row["consequent"]): [row["count"], row["baseline_count"]] for row in rows} == expected
    assert len(rows) == len(expected) > 10


def test_the_condition_may_name_an_expression_of_a_joined_column():
    options = OPTIONS | {"baseline": "day + day < 80", "join": {"receipt": DAYS}}
    result = fimjob.pairs(LINES.drop_columns("day"), **options, min_count=5)
    assert list(result) == list(fimjob.pairs(LINES, **OPTIONS, min_count=5))


@pytest.mark.parametrize("kind", ["itemsets", "pairs", "rules"])
def test_significance_keeps_exactly_the_rows_that_changed(kind):
    options = {"min_count": 6} | ({"min_confidence": 0.1} if kind == "rules" else {})
    keys = mine_keys(kind, SIDES, **options)
    changed = {key for key in keys if compare_row(kind, key, SIDES, significance=0.001)["trend"] != "stable"}
    rows = getattr(fimjob, kind)(LINES, **OPTIONS, **options, significance=0.001)
    assert set(map(get_key, rows)) == changed and 0 < len(changed) < len(keys)


def test_rows_are_ranked_after_the_comparison(any_budget):
    options = OPTIONS | {"min_count": 5, "min_confidence": 0}
    all_rows = list(fimjob.rules(LINES, **options, max_length=2))
    assert list(fimjob.rules(LINES, **options, max_length=2, top_k=3))[:3] == all_rows[:3]
    best = {}
    for row in all_rows:
        best.setdefault(row["antecedent"][0], row["log_change_p"])
    flat = list(fimjob.rules(LINES, **options, flat=True, top_per_antecedent=1))
    assert {row["antecedent"]: row["log_change_p"] for row in flat} == pytest.approx(best)
    assert {row["rank"] for row in flat} == {1}
    changes = [row["change"] for row in fimjob.rules(LINES, **options, max_length=2, sort_by="change")]
    defined = sorted((change for change in changes if change is not None), reverse=True)
    assert changes == defined + [None] * (len(changes) - len(defined)) and None in changes


def test_the_plan_describes_the_larger_side(run_cli, tmp_path):
    pq.write_table(LINES, path := tmp_path / "lines.parquet")
    flags = ["--basket-column", "receipt", "--item-column", "item", "--baseline", "day < 40", "--min-count", "5"]
    output = run_cli("pairs", str(path), *flags, "--plan").output
    assert "the larger one" in output and re.search(rf"baskets\s+{len(SIDES[0])}\b", output)


def test_a_score_with_a_baseline_keeps_its_rows_and_lists_the_current_baskets():
    mined = fimjob.pairs(LINES, basket_columns="receipt", item_column="item", min_count=10)
    scored = list(fimjob.score(mined, LINES, **OPTIONS))
    assert_rows_match(scored, "pairs", map(get_key, mined), SIDES)
    assert {get_key(row): row["mined_count"] for row in scored} == {get_key(row): row["count"] for row in mined}
    listed = fimjob.score(pa.table({"items": [["i2"]]}), LINES, **OPTIONS, list_baskets=True)
    expected = [order["receipt"] for order in ORDERS if order["day"] >= 40 and "i2" in order["items"]]
    assert sorted(row["basket"] for row in listed) == expected


@pytest.mark.parametrize("kind", ["itemsets", "pairs", "rules"])
def test_a_score_compares_its_rows_with_their_mined_counts(kind):
    options = {"min_count": 6} | ({"min_confidence": 0.1} if kind == "rules" else {})
    mined = getattr(fimjob, kind)(SIDES[1], **options)
    scored = fimjob.score(mined, SIDES[0])
    assert scored.schema.names[-3:] == CHANGE_COLUMNS
    for row in scored:
        expected = compare_row(kind, get_key(row), SIDES)
        assert [row[name] for name in CHANGE_COLUMNS] == [expected[name] for name in CHANGE_COLUMNS]
    changed = [row for row in scored if row["trend"] != "stable"]
    assert changed and list(fimjob.score(mined, SIDES[0], significance=0.05)) == changed


def test_mined_counts_without_their_denominators_give_empty_change_columns():
    [row] = fimjob.score(pa.table({"item_a": ["i0"], "item_b": ["i1"], "count": [5]}), SIDES[0])
    assert [row[name] for name in CHANGE_COLUMNS] == [None] * 3


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_stored_result_is_opened_with_its_change_columns(tmp_path, suffix):
    expected = fimjob.pairs(LINES, **OPTIONS, min_count=20).to_arrow()
    fimjob.pairs(LINES, **OPTIONS, min_count=20, output=tmp_path / f"out.{suffix}")
    opened = fimjob.open(tmp_path / f"out.{suffix}").to_arrow()
    assert opened.schema == expected.schema
    for name in ("baseline_count", "trend"):
        assert opened[name] == expected[name]
    assert pc.sum(opened["log_change_p"]).as_py() == pytest.approx(pc.sum(expected["log_change_p"]).as_py())


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("pairs", {"min_count": 2, "baseline": "day < 0"}, 'baseline="day < 0" matches none of the 260'),
        ("pairs", {"min_count": 2, "baseline": "day < 100"}, "matches all of the 260 baskets"),
        ("pairs", {"min_count": 2, "baseline": "week < 4"}, "baseline.*'week'"),
        ("pairs", {"min_count": 2, "baseline": "day"}, "baseline takes a column, an operator and a value"),
        ("pairs", {"top_k": 2}, "baseline needs a threshold"),
        ("pairs", {"min_count": 2, "baseline": None, "sort_by": "change"}, 'sort_by="change" needs baseline'),
        ("itemsets", {"min_count": 2, "baseline": None, "significance": 0.05}, "needs baseline"),
    ],
)
def test_invalid_options_are_rejected_by_name(kind, options, message):
    with pytest.raises(InvalidInput, match=message):
        getattr(fimjob, kind)(LINES, **OPTIONS | options)


def test_a_score_without_counts_to_compare_rejects_significance():
    with pytest.raises(InvalidInput, match=r"significance=0\.05 needs counts to compare with"):
        fimjob.score(pa.table({"items": [["i0"]]}), SIDES[0], significance=0.05)
