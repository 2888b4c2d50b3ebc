"""`top_k` without a threshold either returns or fails with a `max_length` hint, after work bounded by
the input size.
"""

import random
from collections import Counter

import pyarrow as pa
import pytest

import fimjob
from tests.local_run import REPOSITORY_ROOT
from tests.stages.rank.test_top_k_rules import compute_expected_rules, generate_mixed_baskets

ORDERS = REPOSITORY_ROOT / "examples" / "orders.csv"
# With this `max_results`, a search that needs over a million itemsets fails, so an answer proves that it needed fewer.
ORDER_OPTIONS = {"basket_columns": "order_id", "item_column": "product", "memory": "512Mi", "max_results": 10**6}


def get_counts(rules):
    return {(tuple(row["antecedent"]), tuple(row["consequent"])): row["count"] for row in rules}


def test_the_search_ends_once_every_consequent_has_its_best_rule():
    rules = fimjob.rules(ORDERS, top_k=100, top_per_consequent=1, **ORDER_OPTIONS)
    options = {"min_count": 10, "min_confidence": 0, "sort_by": "leverage", "top_per_consequent": 1}
    assert len(rules) == 60
    assert get_counts(rules) == get_counts(fimjob.rules(ORDERS, **options, **ORDER_OPTIONS))


def test_a_min_lift_that_no_item_allows_needs_no_search():
    with pytest.warns(UserWarning, match=r"min_lift=100.*no lift exceeds 31\.9"):
        rules = fimjob.rules(ORDERS, top_k=50, min_lift=100, **ORDER_OPTIONS)
    assert len(rules) == 0


@pytest.mark.parametrize("rare_item_count", [0, 5])
def test_random_answers_give_no_significant_rule_without_a_search_of_the_lowest_counts(rare_item_count):
    rng = random.Random(0)
    baskets = [[5 * question + rng.randrange(5) for question in range(30)] for _ in range(1000)]
    for basket in baskets[:rare_item_count]:
        basket.append(999)
    with pytest.warns(UserWarning, match="significance=0.05"):
        rules = fimjob.rules(baskets, top_k=50, significance=0.05, max_results=10**6, memory="512Mi")
    assert len(rules) == 0


@pytest.mark.parametrize("options", [{}, {"max_consequent_length": 2}, {"max_length": 20}], ids=str)
def test_a_small_input_stops_far_below_max_results(options):
    baskets = [list(range(24))] * 2 + [[99]] * 2  # All 2^24 itemsets tie.
    with pytest.raises(fimjob.TooManyResults, match=r"input of this size.*max_length"):
        fimjob.rules(baskets, top_k=3, top_per_consequent=1, memory="512Mi", **options)


def test_a_group_whose_search_cannot_end_is_named():
    with pytest.raises(fimjob.TooManyResults, match=r"in the group customer=.*input of this size.*max_length"):
        fimjob.rules(ORDERS, top_k=3, group_by="customer", **ORDER_OPTIONS | {"max_results": 10**8})


@pytest.mark.parametrize("ranking", ["count", "leverage", "log_fisher_p"])
@pytest.mark.parametrize(
    "options",
    [
        {"top_per_consequent": 1},
        {"top_per_consequent": 2, "consequent": (2, 6)},
        {"min_lift": 2},
        {"min_lift": 11},  # Exactly the lift of the rarest pair.
        {"significance": 0.5, "adjust_for": "none"},
    ],
    ids=str,
)
def test_bounds_from_item_counts_miss_no_rule(ranking, options):
    options = {"top_k": 100, "sort_by": ranking} | options
    assert get_counts(fimjob.rules(generate_mixed_baskets(6), **options)) == compute_expected_rules(
        generate_mixed_baskets(6), **options
    )


def test_a_group_with_more_rules_than_one_task_may_derive_is_still_answered():
    lines = {"store": ["long"] * 18 + ["short"] * 2, "order": [1] * 20, "item": [*range(18), 0, 1]}
    columns = {"basket_columns": "order", "item_column": "item", "group_by": "store"}
    rules = fimjob.rules(pa.table(lines), top_k=3, top_per_consequent=1, memory="512Mi", **columns)
    assert Counter(row["store"] for row in rules) == {"long": 18, "short": 2}
