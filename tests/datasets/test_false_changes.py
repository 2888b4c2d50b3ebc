"""At `significance=0.05`, at most 5% of 200 random baselines give any change."""

import pytest

from tests.stages.compare.simulation import JOBS, count_seeds_with_changes


@pytest.mark.parametrize("kind", JOBS)
def test_baskets_are_assigned_at_random(kind):
    assert count_seeds_with_changes(kind, 200) <= 10


def test_customers_with_habits_are_assigned_at_random():
    assert count_seeds_with_changes("rules", 200, has_habits=True, customer_column="customer") <= 10
