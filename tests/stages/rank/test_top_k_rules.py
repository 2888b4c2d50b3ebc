"""`top_k` with no threshold gives exactly the k best rows of all."""

import random
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fimjob
from fimjob.plan.strategies import StrategyOverrides
from fimjob.spec.mining import Pairs, Rules
from tests import oracle
from tests.local_run import capture_runs
from tests.stages.rules import brute_force, harness
from tests.stages.rules.test_rules import SHOP, TINY_BUDGET
from tests.stages.rules.test_significance import generate_correlated_baskets, generate_planted_baskets

RANKINGS = ["count", "leverage", "log_fisher_p"]


def generate_mixed_baskets(seed):
    """Return baskets with two near-universal items, some correlated items, and a rare pair that always co-occurs."""
    rng = random.Random(seed)
    baskets = [
        row + [item for item in (4, 5) if rng.random() < 0.9] for row in generate_correlated_baskets(seed, 60, 4)
    ]
    return baskets + [[6, 7, 4]] * (seed % 7)


def mine_top_rules(baskets, budget, max_surplus_rows, forced=(), **options):
    """Return {rule: count}. With a low `max_surplus_rows`, even a small input counts as dense."""
    rows = harness.mine_rows(baskets, budget, forced, max_surplus_rows, rules=Rules(**options))
    return {(tuple(row["antecedent"]), tuple(row["consequent"])): row["count"] for row in rows}


def compute_expected_rules(baskets, **options):
    rows = brute_force.compute_rules(baskets, **{"min_count": 1, "min_confidence": 0, "sort_by": "leverage"} | options)
    return {rule: count for rule, (count, _) in rows.items()}


sides = st.lists(st.integers(0, 7), min_size=2, max_size=5, unique=True).map(tuple)
selectors = st.fixed_dictionaries(
    {},
    optional={
        "min_confidence": st.just(0.7),
        "max_length": st.integers(3, 4),
        "max_consequent_length": st.integers(1, 3),
        "antecedent": sides,
        "consequent": sides,
        "include": st.sampled_from([(2,), (4,), (6,)]),
        "significance": st.just(0.5),
        "min_improvement": st.sampled_from([0, 0.05]),
        "min_length": st.just(3),
        "prune_redundant": st.just(True),
        "top_per_antecedent": st.just(1),
        "top_per_consequent": st.just(3),
    },
)


@settings(max_examples=40)
@given(st.integers(0, 99), harness.budgets, st.sampled_from(RANKINGS), st.integers(1, 12), st.booleans(), selectors)
def test_the_best_rules_match_brute_force(seed, budget, ranking, k, is_dense, options):
    assume(len(options) <= 4)
    options |= {"top_k": k, "sort_by": ranking, "adjust_for": "none"}
    assert mine_top_rules(
        generate_mixed_baskets(seed), budget, 0 if is_dense else 10**6, **options
    ) == compute_expected_rules(generate_mixed_baskets(seed), **options)


@pytest.mark.parametrize("ranking", RANKINGS[1:])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"include": (4,)},
        {"include": (2,)},
        {"consequent": (3, 5)},
        {"significance": 0.5, "adjust_for": "none"},
        {"prune_redundant": True},
    ],
    ids=str,
)
def test_a_pruned_search_misses_no_rule(ranking, options):
    options |= {"top_k": 2, "sort_by": ranking}
    for seed, budget in ((5, TINY_BUDGET), (13, harness.LARGE_BUDGET)):
        assert mine_top_rules(
            generate_mixed_baskets(seed), budget, 0, ("pruned_search",), **options
        ) == compute_expected_rules(generate_mixed_baskets(seed), **options)


def test_items_that_nearly_all_baskets_hold_do_not_multiply_the_search(monkeypatch):
    runs = capture_runs(monkeypatch)
    rng = random.Random(0)
    common = [[item for item in range(10, 50) if rng.random() < 0.9] for _ in range(400)]
    baskets = [row + [1, 2] * (number % 5 < 2) for number, row in enumerate(common)]
    with pytest.raises(fimjob.TooManyResults):
        fimjob.rules(baskets, min_count=160, min_confidence=0, top_k=2, sort_by="leverage", max_results=10**6)
    rules = fimjob.rules(baskets, top_k=2, max_results=10**6)
    assert sorted((row["antecedent"], row["consequent"]) for row in rules) == [([1], [2]), ([2], [1])]
    assert {"full_search", "pruned_search"} <= runs[-1].strategies.executed


@pytest.mark.parametrize("budget", [harness.LARGE_BUDGET, TINY_BUDGET], ids=["roomy", "tiny"])
@pytest.mark.parametrize("ranking", RANKINGS[1:])
@pytest.mark.parametrize(("k", "options"), [(1, {}), (4, {}), (99, {}), (2, {"include": (4,)}), (3, {"min_lift": 1.5})])
def test_the_best_pairs_match_brute_force(budget, ranking, k, options):
    baskets = generate_mixed_baskets(6)
    counts = Counter(item for row in baskets for item in row)
    pairs = oracle.compute_pairs(baskets, min_count=1, **options)
    values = {
        (a, b): -brute_force.get_sort_key(
            brute_force.compute_measure(ranking, both, counts[a], counts[b], len(baskets)), ranking
        )
        for (a, b), both in pairs.items()
    }
    rows = harness.mine_rows(baskets, budget, pairs=Pairs(top_k=k, sort_by=ranking, **options))
    assert {(row["item_a"], row["item_b"]) for row in rows} == set(oracle.select_top_k(values, k))


def test_rules_rank_by_leverage_and_the_summary_reports_the_min_count():
    rules = fimjob.rules(generate_planted_baskets(), top_k=3, significance=0.05, adjust_for="none", measures="leverage")
    rows = list(rules)
    min_count = rules.summary["minCount"]
    assert (rows[0]["antecedent"], rows[0]["consequent"]) == (["bread", "butter"], ["jam"])
    assert [row["leverage"] for row in rows] == sorted((row["leverage"] for row in rows), reverse=True)
    assert min_count == min(row["count"] for row in rows)
    explicit_options = {"min_count": min_count, "min_confidence": 0, "sort_by": "leverage", "adjust_for": "none"}
    assert (
        list(
            fimjob.rules(
                generate_planted_baskets(), top_k=3, significance=0.05, measures="leverage", **explicit_options
            )
        )
        == rows
    )


def test_all_rules_are_returned_if_fewer_than_top_k_exist():
    rules = fimjob.rules(SHOP, top_k=1000)
    assert len(rules) == 4
    assert any("found only 4" in note for note in rules.summary["notes"])


@pytest.mark.parametrize("options", [{}, {"consequent": [100, 1]}, {"include": [100]}, {"max_consequent_length": 2}])
def test_a_few_large_orders_do_not_stop_the_search_for_more_significant_rules(options):
    baskets = [list(range(100, 140))] * 3 + [[1, 2]] * 40 + [[3]] * 400
    rules = fimjob.rules(baskets, top_k=10_000, significance=0.05, adjust_for="none", max_results=2000, **options)
    pairs = [(a, b) for order in (range(100, 140), (1, 2)) for a in order for b in order if a != b]
    expected = [
        ([a], [b])
        for a, b in pairs
        if b in options.get("consequent", [b]) and {a, b}.issuperset(options.get("include", []))
    ]
    assert sorted((row["antecedent"], row["consequent"]) for row in rules) == sorted(expected)


def test_an_empty_result_names_no_threshold_that_was_not_given():
    with pytest.warns(UserWarning, match="min_length=9 reaches the count that significance=0.05 needs"):
        assert not len(fimjob.rules(generate_planted_baskets(), top_k=3, min_length=9, significance=0.05))


def test_a_slow_search_suggests_a_faster_option(monkeypatch):
    capture_runs(monkeypatch, StrategyOverrides(max_surplus_rows=1))
    assert any("far quicker" in note for note in fimjob.rules(SHOP, top_k=1).summary["notes"])
    assert not any("far quicker" in note for note in fimjob.rules(SHOP, top_k=1, max_length=3).summary["notes"])


@pytest.mark.parametrize("k", [1, 2, 9])
def test_top_k_pairs_include_zero_count_pairs(k):
    pairs = fimjob.pairs([["a", "b"]] * 2 + [["c"]] * 2, min_expected=1, top_k=k)
    assert [row["count"] for row in pairs] == ([2] if k == 1 else [2, 0, 0])


def test_an_empty_result_and_a_misspelled_side_are_explained_once():
    with pytest.warns(UserWarning) as caught:
        assert not len(fimjob.rules(SHOP, top_k=3, min_lift=9))
        assert len(fimjob.rules(generate_planted_baskets(), top_k=1, consequent=["jam", "jamm"]))
    empty, misspelled = (str(warning.message) for warning in caught)
    assert "min_lift=9" in empty and "'jamm' is not in the data" in misspelled


def test_an_infeasible_search_suggests_max_length():
    baskets = [list(range(30)), list(range(30, 60))] * 6
    with pytest.raises(fimjob.TooManyResults, match="set max_length"):
        fimjob.rules(baskets, top_k=5, max_results=1000)


@pytest.mark.parametrize("job", [fimjob.itemsets, fimjob.pairs, fimjob.rules])
def test_a_job_with_no_threshold_is_offered_top_k(job):
    with pytest.raises(fimjob.InvalidInput, match=r"a threshold is missing: .*min_support.*top_k"):
        job(SHOP)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (fimjob.itemsets, {"top_k": 5, "sort_by": "support"}),
        (fimjob.itemsets, {"top_k": 5}),
        (fimjob.pairs, {"top_k": 5}),
        (fimjob.rules, {"top_k": 5, "min_confidence": 0, "max_length": 2}),
    ],
)
def test_too_many_results_names_max_results_and_suggests_no_option_that_is_set(job, options):
    with pytest.raises(fimjob.TooManyResults) as caught:
        job([list(range(30))], min_count=1, max_results=100, **options)
    message = str(caught.value)
    assert "more than 100 " in message or "max_results=100 " in message
    assert "top_k" not in message and "000" not in message


@pytest.mark.parametrize("threshold", [{}, {"min_count": 1}], ids=str)
def test_different_tables_with_the_same_p_value_tie(threshold):
    baskets = [["x", "y"], ["u", "v"], ["u", "v"], ["v"], [], [], []]  # Both pairs have p = 1/7.
    pairs = fimjob.pairs(baskets, top_k=1, sort_by="log_fisher_p", **threshold)
    assert [row["count"] for row in pairs] == [2, 1]
