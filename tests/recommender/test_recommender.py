"""`Recommender`, the in-memory index for single-basket queries."""

import datetime
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fimjob
from fimjob.errors import InvalidInput
from tests.stages.rules import brute_force

OPTIONS = {"min_count": 2, "min_confidence": 0.2, "max_consequent_length": 2}


def generate_baskets(rng, items, count, density=0.5):
    return [[item for item in items if rng.random() < density] for _ in range(count)]


@pytest.fixture(scope="module")
def rules():
    return fimjob.rules(generate_baskets(random.Random(0), "abcdefg", 40), **OPTIONS)


@pytest.mark.parametrize("seed", range(12))
def test_recommendations_equal_brute_force(seed):
    rng = random.Random(seed)
    items = rng.choice([list("abcdefg"), [-3, 0, 2, 10, 11, 1 << 40]])
    history = generate_baskets(rng, items, rng.choice([6, 30]), rng.choice([0.3, 0.6]))
    rules = fimjob.rules([*history, items[:2]], measures=["lift", "confidence", "conviction"], **OPTIONS)
    by = rng.choice(["lift", "count", "confidence", "conviction"])
    rows = list(rules)
    recommender = rules.recommender(by)
    for _ in range(40):
        basket = rng.choices([*items, 99], k=rng.randrange(7))
        n = rng.choice([1, 2, 5, 10**12])
        assert recommender.recommend(basket, n) == brute_force.recommend(rows, basket, n, by)


@pytest.mark.parametrize(
    "basket", [{"a", "c", "unknown"}, ("c", None, "a", "a", 7), pd.Series(["a", "c"]), np.array([" a", "c\n"])]
)
def test_the_recommender_equals_result_recommend(rules, basket):
    assert rules.recommender().recommend(basket, 4) == rules.recommend(basket, 4).to_pylist() != []


def test_a_number_finds_its_rules_in_any_representation():
    for history in ([[1, 2]], [["1", "2"]]):
        recommender = fimjob.rules(history, min_count=1, min_confidence=1).recommender()
        for item in (1, "1", 1.0, np.int8(1)):
            assert [row["consequent"] for row in recommender.recommend([item])] == [history[0][1:]]


def test_items_that_differ_only_in_spaces_keep_their_own_rules():
    recommender = fimjob.rules([[" a", "b"], ["a", "c"]], min_count=1, min_confidence=1).recommender()
    assert [recommender.recommend([item])[0]["consequent"] for item in (" a", "a", "a ")] == [["b"], ["c"], ["c"]]


def test_mutating_a_returned_row_does_not_affect_later_calls(rules):
    recommender = rules.recommender()
    row = recommender.recommend(["a"])[0]
    row["consequent"].clear()
    row.clear()
    assert recommender.recommend(["a"]) == brute_force.recommend(list(rules), ["a"], 5)


def test_threads_share_one_recommender_and_a_pickle_answers_identically(rules):
    baskets = generate_baskets(random.Random(1), "abcdefg", 4000)
    recommender = rules.recommender()
    expected = list(map(pickle.loads(pickle.dumps(recommender, 5)).recommend, baskets))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: list(map(recommender.recommend, baskets)), range(4))) == [expected] * 4


def test_no_rules_recommend_nothing():
    with pytest.warns(UserWarning, match="no pair"):
        recommender = fimjob.rules([["a"], ["b"]], min_count=1, min_confidence=1).recommender()
    assert recommender.recommend(["a"]) == pickle.loads(pickle.dumps(recommender)).recommend(["a"]) == []


def test_a_basket_gets_the_rules_of_its_own_group():
    rng = random.Random(2)
    days = [datetime.date(2026, 1, day) for day in (1, 2)]
    baskets = generate_baskets(rng, "abcde", 120)
    frame = pd.DataFrame({"items": baskets, "till": rng.choices([1, 2], k=120), "day": rng.choices(days, k=120)})
    rules = fimjob.rules(frame, group_by=["till", "day"], **OPTIONS)
    rows = list(rules)
    recommender = rules.recommender()
    for basket, till, day in frame.itertuples(index=False):
        expected = brute_force.recommend(
            [row for row in rows if (row["till"], row["day"]) == (till, str(day))], basket, 5
        )
        assert recommender.recommend(basket, group=(till, day)) == expected
        assert recommender.recommend(basket, group={"day": str(day), "till": str(till)}) == expected
    assert recommender.recommend(["a"], group=(1, days[0])) != recommender.recommend(["a"], group=(3, days[0])) == []
    with pytest.raises(InvalidInput, match=r"set `group` to the basket's 'till'.* 'day'"):
        recommender.recommend(["a"])


@pytest.mark.parametrize(
    ("basket", "options", "message"),
    [
        ("abc", {}, "a basket is a list"),
        ([["a"]], {}, "must be a single value"),
        (["a"], {"n": 0}, "at least 1"),
        (["a"], {"n": True}, "whole number"),
        (["a"], {"group": "north"}, "not mined in groups"),
    ],
)
def test_an_invalid_request_is_rejected(rules, basket, options, message):
    with pytest.raises(InvalidInput, match=message):
        rules.recommender().recommend(basket, **options)


def test_a_group_may_be_true_or_false():
    orders = pd.DataFrame({"member": [True, False], "items": [["tea", "jam"], ["tea", "bun"]]})
    index = fimjob.rules(orders, item_column="items", group_by="member", min_count=1, min_confidence=1).recommender()
    recommendations = [index.recommend(["tea"], group=group) for group in (True, np.False_)]
    assert [row["consequent"] for [row] in recommendations] == [["jam"], ["bun"]]
