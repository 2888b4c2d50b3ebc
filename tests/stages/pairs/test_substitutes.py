"""`max_lift` and `min_expected`: the pairs that are seen less often than chance, or never."""

import math
import random
from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fimjob
from fimjob.spec.mining import Pairs
from tests import oracle
from tests.stages.rules import brute_force, harness
from tests.stages.rules.test_rules import TINY_BUDGET
from tests.stages.rules.test_significance import generate_independent_baskets

COLAS = [["coke", "crisps"]] * 20 + [["pepsi", "crisps"]] * 19 + [["coke", "pepsi"]] + [["tea"]] * 10


def generate_substitute_baskets(seed, baskets=120, items=12):
    """Return baskets in which items that are congruent modulo 3 are substitutes, and so rarely co-occur."""
    rng = random.Random(seed)
    selections = [[shelf + 3 * int(items / 3 * rng.random() ** 2) for shelf in range(3)] for _ in range(baskets)]
    return [[item for item in (*row, rng.randrange(20 * items)) if rng.random() < 0.8] for row in selections]


def compute_expected_pairs(
    baskets, max_lift, min_expected, min_count=0, significance=None, include=(), exclude=(), **ranked
):
    counts = Counter(item for basket in baskets for item in set(basket) - set(exclude))
    n = len(baskets)
    pair_counts = Counter(pair for basket in baskets for pair in combinations(sorted(set(basket)), 2))
    rows = {}
    values = {}
    ranking = ranked.get("sort_by", "leverage")
    for pair in combinations(sorted(counts), 2):
        both = pair_counts[pair]
        (a, b) = sorted(counts[item] for item in pair)
        if a * b / n < min_expected or both * n / (a * b) > max_lift or both < min_count or set(include) - set(pair):
            continue
        p_value = brute_force.compute_p_value(a - both, a, n - b, n)
        if significance is None or p_value <= significance / math.comb(len(counts), 2):
            pair = tuple(sorted(pair, key=counts.get))
            value = p_value if ranking == "log_fisher_p" else brute_force.compute_measure(ranking, both, a, b, n)
            rows[pair] = both
            values[pair] = value if ranking == "count" else -value
    return {pair: rows[pair] for pair in oracle.select_top_k(values, ranked.get("top_k"))}


def check_substitutes(baskets, budget, **options):
    rows = harness.mine_rows(baskets, budget, pairs=Pairs(adjust_for="none", **options))
    assert sorted(((row["item_a"], row["item_b"]), row["count"]) for row in rows) == sorted(
        compute_expected_pairs(baskets, **options).items()
    )
    return rows


options = st.fixed_dictionaries(
    {"max_lift": st.sampled_from([0, 0.5, 1]), "min_expected": st.sampled_from([0.2, 1, 4])},
    optional={
        "min_count": st.just(1),
        "significance": st.just(0.5),
        "include": st.sampled_from([(0,), (4,), (0, 3)]),
        "exclude": st.just((1,)),
        "top_k": st.integers(1, 6),
        "sort_by": st.sampled_from(["count", "lift", "confidence", "log_fisher_p"]),
    },
)


@settings(max_examples=50)
@given(st.integers(0, 99), harness.budgets, options)
def test_substitutes_match_brute_force(seed, budget, options):
    check_substitutes(generate_substitute_baskets(seed), budget, **options)


@pytest.mark.parametrize("budget", [harness.LARGE_BUDGET, TINY_BUDGET], ids=["roomy", "tiny"])
def test_rare_items_and_items_that_are_always_alone_have_substitutes_too(budget):
    assert (
        len(check_substitutes(generate_substitute_baskets(1, 300, 60), budget, max_lift=0.9, min_expected=0.05)) > 1000
    )
    for items in (6, 150):
        singleton_baskets = [[item] for item in range(items)] * 5
        assert len(check_substitutes(singleton_baskets, budget, max_lift=0, min_expected=0.01)) == math.comb(items, 2)


def test_the_lowest_leverage_ranks_first_and_the_p_value_is_lower_tailed():
    rows = list(fimjob.pairs(COLAS, max_lift=0.5, min_expected=4, adjust_for="none", measures="all"))
    assert [(row["item_a"], row["item_b"], row["count"]) for row in rows[:2]] == [
        ("tea", "crisps", 0),
        ("pepsi", "coke", 1),
    ]
    assert all(earlier["leverage"] <= later["leverage"] for earlier, later in pairwise(rows))
    assert rows[1]["fisher_p"] == pytest.approx(stats.fisher_exact([[1, 19], [20, 10]], "less").pvalue)
    assert rows[0]["lift"] == rows[0]["lift_low"] == rows[0]["odds_ratio"] == 0
    assert not [value for row in rows for value in row.values() if value is None or value != value]


def test_a_max_lift_above_1_is_a_plain_filter():
    rows = list(fimjob.pairs(COLAS, min_count=1, max_lift=2, top_k=1, measures="fisher_p"))
    assert rows[0]["count"] == 20 and rows[0]["fisher_p"] < 0.05


def test_substitutes_of_one_type_in_each_store_with_their_value():
    lines = [
        {"store": store, "order": order, "item": item, "type": "cola" if item in ("coke", "pepsi") else item, "eur": 2}
        for store, baskets in (("north", COLAS), ("south", COLAS[:39]))
        for order, basket in enumerate(baskets)
        for item in basket
    ]
    layout = {"basket_columns": "order", "item_column": "item", "group_by": "store", "value_column": "eur"}
    rows = fimjob.pairs(pa.Table.from_pylist(lines), max_lift=0.5, min_expected=4, same="type", measures=[], **layout)
    assert rows.summary["minCount"] == 0
    assert sorted(tuple(row.values()) for row in rows) == [
        ("north", "pepsi", "coke", 1, 4),
        ("south", "pepsi", "coke", 0, 0),
    ]


def test_independent_items_give_a_substitute_in_one_data_set_of_twenty_at_most():
    job = Pairs(max_lift=1, min_expected=1, significance=0.05, adjust_for="none")
    assert sum(bool(harness.mine_rows(generate_independent_baskets(seed), pairs=job)) for seed in range(200)) <= 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_expected": 999}, "no pair reaches min_expected=999; the most frequent item is in 39"),
        ({"min_expected": 17}, "no pair reaches min_expected=17.0; the best is 16.3"),
        ({"min_expected": 8}, "no pair stays within max_lift=0.1; the lowest lift is 0.119"),
        ({"min_expected": 4, "significance": 1e-20}, "no pair passes significance"),
    ],
)
def test_an_empty_result_names_its_cause(options, cause):
    with pytest.warns(UserWarning, match=cause):
        assert not len(fimjob.pairs(COLAS, max_lift=0.1, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"top_k": 5}, "give min_expected"), ({"min_expected": 0}, "above 0"), ({"min_count": 1, "min_lift": 2}, "above")],
)
def test_options_that_cannot_work_are_rejected(options, message):
    with pytest.raises(fimjob.InvalidInput, match=message):
        fimjob.pairs(COLAS, max_lift=0.5, **options)


@pytest.mark.parametrize("seed", range(3))
def test_substitutes_with_same_are_the_substitutes_within_each_class(seed):
    """An attribute has no class, and so pairs with any item."""
    baskets = [sorted(set(basket)) for basket in generate_substitute_baskets(seed) if basket]
    lines = [
        {"order": order, "item": f"i{item}", "type": item % 3, "day": order % 2}
        for order, basket in enumerate(baskets)
        for item in basket
    ]
    options = {"basket_columns": "order", "item_column": "item", "attribute_columns": "day"}
    options |= {"max_lift": 0.9, "min_expected": 0.2, "measures": []}

    def mine_pairs(**extra_options):
        return {tuple(row.values()) for row in fimjob.pairs(pa.Table.from_pylist(lines), **options, **extra_options)}

    def is_same_class(*items):
        return len({int(item[1:]) % 3 for item in items if item.startswith("i")}) <= 1

    expected_rows = {row for row in mine_pairs() if is_same_class(*row[:2])}
    assert any(row[1].startswith("day") for row in expected_rows)
    assert mine_pairs(same="type") == expected_rows


def test_substitutes_among_many_items_compare_only_the_items_of_each_class():
    """There are 4.5e10 pairs of items, and 150,000 within the classes."""
    items = np.arange(300_000)
    lines = pa.table({"order": items % 150_000, "item": items, "type": items // 2})
    layout = {"basket_columns": "order", "item_column": "item"}
    rows = fimjob.pairs(lines, **layout, same="type", max_lift=0.5, min_expected=1e-9, measures=[]).to_arrow()
    assert len(rows) == 150_000 and (rows["item_a"].to_numpy() // 2 == rows["item_b"].to_numpy() // 2).all()
