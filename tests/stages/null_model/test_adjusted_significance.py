import math

import numpy as np
import pyarrow as pa
import pytest

import fimjob
from fimjob.plan.significance import SearchSpace, compute_log_critical_values
from fimjob.spec.mining import Pairs, Rules
from tests.cluster.serialization import encode_tasks
from tests.stages.null_model.generators import (
    draw_by_popularity,
    draw_customer_habits,
    insert_rule,
    to_baskets,
    to_order_lines,
)
from tests.stages.null_model.reference import ReferenceModel
from tests.stages.null_model.test_adjusted_measures import LINES, index_rows
from tests.stages.rules import harness

UNRELATED = to_baskets(draw_by_popularity(np.random.default_rng(0), 2000, 30))
# The engine's tail is an upper bound on the reference's, which is within this of it in the logarithm.
TAIL_ERROR = 0.2


def draw_related_items(seed, basket_count=500):
    """Return baskets of varied size in which items 1 to 3 come together, 4 needs 5 and 6, and 8 replaces 7."""
    rng = np.random.default_rng(seed)
    incidence = rng.random((basket_count, 24)) < rng.uniform(0.05, 0.55, (basket_count, 1))
    incidence[:, 0] |= ~incidence.any(axis=1)
    for item, causes in ((2, [1]), (3, [1, 2]), (4, [5, 6])):
        incidence[:, item] |= incidence[:, causes].all(axis=1) & (rng.random(basket_count) < 0.9)
    incidence[:, 8] &= ~incidence[:, 7] | (rng.random(basket_count) < 0.1)
    return incidence


def check_selection(rows, candidates, log_p_values, log_critical_values):
    keys = index_rows(rows)
    assert keys.keys() <= index_rows(candidates).keys()
    assert 0 < len(keys) < len(candidates)
    for key, log_p_value, log_critical in zip(index_rows(candidates), log_p_values, log_critical_values, strict=True):
        assert log_p_value <= log_critical + 0.01 if key in keys else log_p_value > log_critical - TAIL_ERROR


@pytest.mark.parametrize("has_customers", [False, True])
def test_rows_equal_the_reference_also_when_tasks_are_serialized(any_budget, monkeypatch, has_customers):
    encode_tasks(monkeypatch, "fimjob.stages.null_model")
    incidence = draw_related_items(0)
    customers = np.random.default_rng(0).integers(0, 250, len(incidence)) if has_customers else None
    model = ReferenceModel(incidence, customers=customers)
    lines = to_order_lines(incidence, customers)
    options = {"significance": 0.5, "exclude": range(9, 24), **LINES}
    adjusted = options | ({"customer_column": "customer"} if has_customers else {})

    rule_options = {"min_count": 20, "min_confidence": 0, "max_length": 3, "max_consequent_length": 2}
    candidates = list(fimjob.rules(lines, adjust_for="none", **rule_options, **options))
    log_critical = compute_log_critical_values(0.5, SearchSpace(9), 3, 2)
    rules = list(fimjob.rules(lines, **rule_options, **adjusted))
    assert has_customers or any(len(row["antecedent"]) == 2 for row in rules)
    check_selection(
        rules,
        candidates,
        [model.compute_max_log_p_value(row["antecedent"], row["consequent"]) for row in candidates],
        [log_critical[len(row["antecedent"] + row["consequent"])] for row in candidates],
    )

    candidates = list(fimjob.pairs(lines, min_expected=1, exclude=range(9, 24), **LINES))
    check_selection(
        fimjob.pairs(lines, min_expected=1, max_adjusted_lift=1, **adjusted),
        candidates,
        [model.compute_log_p_value([row["item_a"]], [row["item_b"]], is_lower_tail=True) for row in candidates],
        [math.log(0.5 / 36)] * 36,
    )


@pytest.mark.parametrize(
    ("job", "options"), [(fimjob.pairs, {}), (fimjob.rules, {"min_confidence": 0, "max_length": 3})]
)
def test_basket_size_alone_gives_no_finding_and_the_warning_names_adjust_for(job, options):
    options = options | {"min_count": 10, "significance": 0.05}
    assert len(job(UNRELATED, adjust_for="none", **options)) > 50
    with pytest.warns(UserWarning, match="significance=0.05 among baskets of about one size.*adjust_for=.none"):
        assert not len(job(UNRELATED, **options))


def test_an_empty_top_k_search_names_adjust_for():
    with pytest.warns(UserWarning, match="adjust_for=.none"):
        assert not len(fimjob.rules(UNRELATED[:600], top_k=5, max_length=3, significance=0.05))


def test_an_item_that_only_marks_a_larger_basket_does_not_pad_a_rule():
    rng = np.random.default_rng(0)
    baskets = to_baskets(insert_rule(rng, draw_by_popularity(rng, 10_000, 12), [8], 9, 1300))
    options = {"min_count": 50, "min_confidence": 0, "max_length": 3, "significance": 0.05, "include": [8, 9]}
    assert len(fimjob.rules(baskets, adjust_for="none", **options)) > 2
    assert index_rows(fimjob.rules(baskets, **options)).keys() == {"[[8], [9]]", "[[9], [8]]"}


def test_max_adjusted_lift_finds_substitutes_whose_lift_is_above_1():
    rng = np.random.default_rng(0)
    incidence = rng.random((6000, 60)) < rng.choice([0.02, 0.4], (6000, 1), p=[0.8, 0.2])
    incidence[:, 1] &= ~incidence[:, 0] | (rng.random(6000) < 0.4)
    [row] = fimjob.pairs(to_baskets(incidence), min_expected=10, max_adjusted_lift=1, significance=0.05)
    assert {row["item_a"], row["item_b"]} == {0, 1}
    assert row["adjusted_lift"] < 0.7 < 1 < row["lift"]


@pytest.mark.parametrize("option", ["customer_column", "distinct_column"])
def test_the_habits_of_customers_give_no_finding(option):
    incidence, customers, regions = draw_customer_habits(np.random.default_rng(0), 80)
    lines = to_order_lines(incidence, customers, region=regions)
    options = {"min_count": 5, "significance": 0.05, "attribute_columns": "region", **LINES}
    assert len(fimjob.pairs(lines, **options)) > 10
    with pytest.warns(UserWarning, match=rf"one customer \({option}=.customer.\)"):
        assert not len(fimjob.pairs(lines, **options, **{option: "customer"}))


def test_adjust_for_none_allows_for_customers_only_with_customer_column():
    incidence, customers, _ = draw_customer_habits(np.random.default_rng(0), 80)
    lines = to_order_lines(incidence, customers)
    options = {"min_count": 5, "significance": 0.05, "adjust_for": "none", **LINES}
    plain = index_rows(fimjob.pairs(lines, **options)).keys()
    assert index_rows(fimjob.pairs(lines, distinct_column="customer", **options)).keys() == plain
    with pytest.warns(UserWarning, match="customer_column=.customer"):
        assert len(fimjob.pairs(lines, customer_column="customer", **options)) < len(plain)


def test_baskets_without_a_customer_are_independent(any_budget):
    incidence = draw_related_items(1)
    lines = to_order_lines(incidence)
    options = {"min_count": 20, "significance": 0.05, "measures": "none", **LINES}
    guests = lines.append_column("customer", pa.nulls(len(lines), pa.int64()))
    rows = index_rows(fimjob.pairs(guests, customer_column="customer", **options))
    assert rows.keys() == index_rows(fimjob.pairs(lines, **options)).keys()
    assert {row["distinct"] for row in rows.values()} == {0}


@pytest.mark.parametrize("forced", [(), ("pruned_search",)])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("options", [{"significance": 0.05}, {"sort_by": "adjusted_leverage"}], ids=str)
def test_top_k_with_no_threshold_finds_the_best_rules_by_adjusted_leverage(options, seed, forced):
    baskets = to_baskets(draw_related_items(seed, 300)[:, : 12 if seed else 7])
    options = options | {"max_length": 4, "measures": ("adjusted_leverage",)}
    all_rows = harness.mine_rows(baskets, rules=Rules(min_count=1, min_confidence=0, **options))
    rows = harness.mine_rows(baskets, forced=forced, rules=Rules(top_k=4, **options))
    leverages = sorted((row["adjusted_leverage"] for row in all_rows), reverse=True)
    assert [row["adjusted_leverage"] for row in rows] == [value for value in leverages if value >= leverages[:4][-1]]


def test_top_k_with_no_threshold_finds_the_best_pairs_by_adjusted_leverage():
    baskets = to_baskets(draw_related_items(0))
    options = {"top_k": 5, "sort_by": "adjusted_leverage"}
    rows = harness.mine_rows(baskets, pairs=Pairs(**options))
    assert rows == harness.mine_rows(baskets, pairs=Pairs(min_count=1, **options))


@pytest.mark.parametrize(
    ("job", "options", "ranking"),
    [
        (fimjob.rules, {"min_count": 5, "min_confidence": 0, "max_length": 3, "top_k": 9}, "adjusted_lift"),
        (fimjob.rules, {"top_k": 9}, "adjusted_leverage"),
        (fimjob.pairs, {"min_expected": 5, "max_adjusted_lift": 1}, "adjusted_leverage"),
    ],
)
def test_significance_ranks_by_the_adjusted_form_of_the_default_measure(job, options, ranking):
    baskets = to_baskets(draw_related_items(0))
    result = job(baskets, significance=0.05, **options)
    assert result.schema.names[-1] == "adjusted_lift"
    assert list(result) == list(job(baskets, significance=0.05, sort_by=ranking, **options))
    assert result.summary["ranking"] == ranking


@pytest.mark.parametrize(("job", "options"), [(fimjob.pairs, {}), (fimjob.rules, {"min_confidence": 0.1})])
def test_the_customer_test_leaves_the_aggregates_of_a_job_without_it(any_budget, job, options):
    rng = np.random.default_rng(1)
    rows = [
        (basket, item, basket % 400, basket % 7)
        for basket in range(1200)
        for item in ([20, 21, 22, 0] if basket % 9 == 0 else rng.choice(20, 4, replace=False).tolist())
    ]
    lines = pa.table(list(zip(*rows, strict=True)), names=["basket", "item", "customer", "price"])
    options |= {"basket_columns": "basket", "item_column": "item", "min_count": 20, "measures": ["lift"]}
    options |= {"customer_column": "customer", "value_column": "price"}
    significant, plain = job(lines, significance=0.05, **options), job(lines, **options)
    assert significant.schema == plain.schema and 0 < len(significant) < len(plain)
    assert all(row in list(plain) for row in significant)
