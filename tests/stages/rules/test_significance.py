import math
import random
from collections import Counter

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fimjob
from fimjob.kernels.common.significance import compute_bound_slack, is_significant
from fimjob.plan.significance import SearchSpace, compute_log_critical_values
from fimjob.spec.mining import Pairs, Rules
from tests import oracle
from tests.stages.rules import brute_force, harness
from tests.stages.rules.test_rules import TINY_BUDGET, check_rules


def generate_independent_baskets(seed, baskets=400, items=12):
    rng = np.random.default_rng(seed)
    incidence = rng.random((baskets, items)) < rng.uniform(0.15, 0.7, items)
    return [np.flatnonzero(row).tolist() for row in incidence]


def generate_correlated_baskets(seed, baskets=300, items=6):
    """Each item after the first two is far more likely in the baskets that hold some earlier ones."""
    rng = random.Random(seed)
    rows = [set() for _ in range(baskets)]
    for item in range(items):
        causes = set(rng.sample(range(item), min(item, rng.randint(1, 3)))) if item > 1 else {-1}
        base_probability = rng.uniform(0.1, 0.4) if item > 1 else 0.6
        for row in rows:
            row.update([item] * (rng.random() < (0.95 if causes <= row else base_probability)))
    return [sorted(row) for row in rows]


def generate_planted_baskets(seed=0):
    """Return baskets in which jam depends on bread and butter jointly. Soap and tea are independent of all items."""
    rng = random.Random(seed)
    rows = [[item for item in ("bread", "butter", "soap", "tea") if rng.random() < 0.5] for _ in range(3000)]
    return [row + ["jam"] * (rng.random() < (0.8 if {"bread", "butter"} <= set(row) else 0.1)) for row in rows]


def get_rule_sides(rows):
    return {(" ".join(row["antecedent"]), " ".join(row["consequent"])) for row in rows}


@pytest.mark.parametrize(
    "job",
    [
        {"pairs": Pairs(min_count=1, significance=0.05, adjust_for="none")},
        {"rules": Rules(min_count=5, min_confidence=0, significance=0.05, adjust_for="none")},
        {
            "rules": Rules(
                min_count=5, min_confidence=0, significance=0.05, adjust_for="none", max_length=3, consequent=(0,)
            )
        },
    ],
    ids=["pairs", "rules", "one consequent"],
)
@pytest.mark.slow
def test_the_familywise_error_rate_on_independent_items_is_at_most_5_percent(job):
    assert sum(bool(harness.mine_rows(generate_independent_baskets(seed), **job)) for seed in range(200)) <= 10


def test_without_the_correction_most_independent_data_sets_give_a_false_positive():
    job = Pairs(min_count=1, measures=("fisher_p",))
    lowest = [
        min(row["fisher_p"] for row in harness.mine_rows(generate_independent_baskets(seed), pairs=job))
        for seed in range(20)
    ]
    assert sum(p <= 0.05 for p in lowest) > 10


@pytest.mark.parametrize("criterion", [{"significance": 0.05, "adjust_for": "none"}, {"min_improvement": 0.1}], ids=str)
def test_a_planted_rule_is_found_and_not_with_an_unrelated_item_added(criterion):
    options = {"min_count": 20, "min_confidence": 0.7, "consequent": "jam"}
    assert ("bread butter soap", "jam") in get_rule_sides(fimjob.rules(generate_planted_baskets(), **options))
    assert get_rule_sides(fimjob.rules(generate_planted_baskets(), **options, **criterion)) == {("bread butter", "jam")}


def test_an_unrelated_item_in_the_consequent_is_not_significant_either():
    rules = get_rule_sides(
        fimjob.rules(
            generate_planted_baskets(),
            min_count=20,
            min_confidence=0,
            max_consequent_length=3,
            significance=0.05,
            adjust_for="none",
        )
    )
    assert ("jam", "bread butter") in rules
    assert not [rule for rule in rules if {"soap", "tea"} & set(" ".join(rule).split())]


def test_a_rule_must_improve_on_a_generalization_with_two_fewer_items():
    baskets = [list("abcz")] * 3 + [list("abc")] * 2 + [list("ab"), list("ac"), list("bc")] * 3 + [list("az")] * 30
    baskets += [list("q")] * 100
    rules = get_rule_sides(fimjob.rules(baskets, min_count=1, min_confidence=0, consequent="z", min_improvement=0.1))
    assert ("a", "z") in rules and ("a b c", "z") not in rules


def test_an_improvement_that_equals_the_threshold_passes():
    baskets = [["a", "z"]] * 3 + [["a"]] * 7 + [["z"]] + [["q"]] * 9
    assert 0.3 - 0.2 < 0.1
    assert get_rule_sides(fimjob.rules(baskets, min_count=1, min_confidence=0, consequent="z", min_improvement=0.1))


sides = st.lists(st.integers(0, 6), min_size=2, max_size=5, unique=True).map(tuple)
options = st.fixed_dictionaries(
    {
        "min_count": st.sampled_from([1, 30]),
        "min_confidence": st.sampled_from([0, 0.6]),
        "significance": st.just(0.3),
        "adjust_for": st.just("none"),
    },
    optional={
        "min_improvement": st.sampled_from([0, 0.15]),
        "min_length": st.just(3),
        "max_length": st.integers(3, 5),
        "max_consequent_length": st.integers(2, 4),
        "antecedent": sides,
        "consequent": sides,
        "include": st.just((3,)),
        "top_per_consequent": st.integers(1, 2),
        "top_k": st.integers(1, 8),
    },
)


@settings(max_examples=60)
@given(st.integers(0, 99), harness.budgets, options)
def test_significant_rules_match_brute_force(seed, budget, options):
    check_rules(generate_correlated_baskets(seed), budget, **options)


@pytest.mark.parametrize(
    "criterion",
    [{"significance": 0.3, "adjust_for": "none"}, {"min_improvement": 0}, {"min_improvement": 0.02}],
    ids=str,
)
def test_rules_are_compared_exactly_when_the_index_is_larger_than_a_task(criterion):
    assert (
        check_rules(
            generate_correlated_baskets(1, items=8),
            TINY_BUDGET,
            min_count=1,
            min_confidence=0,
            max_consequent_length=2,
            **criterion,
        )
        > 20
    )


@pytest.mark.parametrize(
    "options", [{}, {"top_k": 3}, {"include": (2,)}, {"exclude": (0, 77)}, {"min_lift": 1.3}], ids=str
)
@pytest.mark.parametrize("budget", [harness.LARGE_BUDGET, TINY_BUDGET], ids=["roomy", "tiny"])
def test_significant_pairs_match_brute_force(options, budget):
    baskets = [*generate_correlated_baskets(3, items=10), [20, 21], [20, 21], [20, 21], [22]]
    items = {item for basket in baskets for item in basket} - set(options.get("exclude", ()))
    counts = Counter(item for basket in baskets for item in basket)
    passing = {
        pair: count
        for pair, count in oracle.compute_pairs(baskets, min_count=2, **options | {"top_k": None}).items()
        if brute_force.compute_p_value(count, *(counts[item] for item in pair), len(baskets))
        <= 0.05 / math.comb(len(items), 2)
    }
    rows = harness.mine_rows(baskets, budget, pairs=Pairs(min_count=2, significance=0.05, adjust_for="none", **options))
    assert {(row["item_a"], row["item_b"]): row["count"] for row in rows} == oracle.select_top_k(
        passing, options.get("top_k")
    )
    assert rows


def test_items_below_the_threshold_count_toward_the_correction_and_excluded_ones_do_not():
    baskets = [["a", "b"]] * 4 + [[f"rare{number}"] for number in range(16)]
    options = {"min_count": 4, "significance": 0.01, "adjust_for": "none"}
    assert not len(fimjob.pairs(baskets, **options))
    assert len(fimjob.pairs(baskets, exclude=[row[0] for row in baskets[4:]], **options)) == 1


@pytest.mark.parametrize("space", [SearchSpace(5), SearchSpace(2, 2, 2), SearchSpace(0, 4, 1), SearchSpace(1, 0, 4)])
@pytest.mark.parametrize(("max_length", "width"), [(None, 1), (None, 3), (2, 1), (4, 2)])
def test_the_critical_values_of_all_possible_tests_add_up_to_the_significance(space, max_length, width):
    left = set(range(space.either_side + space.antecedent_only))
    right = {*range(space.either_side), *range(100, 100 + space.consequent_only)}
    critical = compute_log_critical_values(0.05, space, max_length, width)
    tests = brute_force.count_possible_tests(left, right, max_length, width)
    assert sum(number * math.exp(critical[length]) for length, number in tests.items()) == pytest.approx(0.05)


def test_the_quick_bounds_never_disagree_with_the_exact_test():
    decide = numba.njit(lambda both, a, b, n, critical: is_significant(both, a, b, n, critical, compute_bound_slack(n)))
    rng = np.random.default_rng(2)
    n = (10 ** rng.uniform(0.5, 4, 3000)).astype(int)
    a, b = (np.maximum(1, n * rng.random(len(n)) ** power).astype(int) for power in (1, 3))
    both = np.minimum(a * b // n + 1 + rng.random(len(n)) ** 2 * np.minimum(a, b), np.minimum(a, b)).astype(int)
    p_values = stats.hypergeom.sf(both - 1, n, a, b)
    for *table, p in zip(both, a, b, n, p_values, strict=True):
        if 1e-300 < p < 0.99:
            assert decide(*table, math.log(p) + 1e-6) and not decide(*table, math.log(p) - 1e-6)


@pytest.mark.parametrize("job", [fimjob.pairs, fimjob.rules])
def test_a_result_that_significance_empties_reports_it(job):
    with pytest.warns(UserWarning, match=r"empty: no .* significance=0.05"):
        assert not len(job(generate_independent_baskets(0), min_count=5, min_confidence=0.1, significance=0.05))


@pytest.mark.parametrize("value", [0, 1, 5, -0.1])
def test_a_significance_outside_the_open_unit_interval_is_rejected(value):
    with pytest.raises(fimjob.InvalidInput, match="significance"):
        fimjob.pairs([[1, 2]], min_count=1, significance=value)
