"""The test for change finds a planted change, and rarely any other. tests/datasets repeats this with 200 seeds."""

import pytest

from tests.stages.compare.simulation import JOBS, count_seeds_with_changes, find_changes, generate_shop


def test_a_random_baseline_rarely_gives_a_change():
    assert count_seeds_with_changes("pairs", 20) <= 1


@pytest.mark.parametrize("kind", JOBS)
def test_habits_look_like_changes_unless_the_customers_are_named(kind):
    assert count_seeds_with_changes(kind, 3, has_habits=True) == 3
    assert count_seeds_with_changes(kind, 3, has_habits=True, customer_column="customer") == 0


@pytest.mark.parametrize("options", [{}, {"customer_column": "customer"}], ids=["baskets", "customers"])
def test_only_the_planted_change_is_found(options):
    rows = find_changes("pairs", generate_shop(0, planted_confidence=0.8), **options)
    assert [(row["item_a"], row["item_b"], row["trend"]) for row in rows] == [(19, 10, "stronger")]
