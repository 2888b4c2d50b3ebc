"""Equivalent items, which occur in exactly the same baskets, are searched as one item and expanded in every row."""

import random
from itertools import combinations

import pytest
from msgspec.structs import replace

from tests import oracle
from tests.stages import runner
from tests.stages.job.test_oracle import check_against_oracle, draw_case


def check_strategy(strategy, case, **options):
    """Force `strategy`, compare the rows with the oracle's, and return whether there were any to search for."""
    overrides = replace(case.overrides, forced=(*case.overrides.forced, "equivalence_detection", strategy))
    mined = check_against_oracle(
        case._replace(overrides=overrides), runner.mine_itemsets, oracle.compute_itemsets, **options
    )
    # A job ends before the search if no item is frequent, or if the included items are not.
    assert strategy in mined.strategies or not mined.rows
    assert "direct_search" not in mined.strategies
    return bool(mined.rows)


@pytest.mark.parametrize("kind", ["closed", "maximal"])
def test_itemsets_with_equivalent_items_equal_the_oracle(kind):
    search_count = 0
    for rng in map(random.Random, range(40)):
        case = draw_case(rng)
        source_items = [rng.randrange(6) for _ in range(9)]
        baskets = [[item for item in range(9) if source_items[item] in basket] for basket in case.baskets]
        lengths = rng.choice([{}, {}, {"min_length": rng.randint(2, 6)}, {"max_length": rng.randint(2, 6)}])
        search_count += check_strategy("equivalent_items", case._replace(baskets=baskets), kind=kind, **lengths)
    assert search_count >= 20


@pytest.mark.parametrize("kind", ["closed", "maximal"])
def test_row_enumeration_equals_the_oracle(kind):
    search_count = 0
    for rng in map(random.Random, range(60)):
        case = draw_case(rng)
        case.options.pop("min_h_confidence", None)
        case = case._replace(baskets=case.baskets[:256])  # Row enumeration is not applicable to more baskets.
        search_count += check_strategy("row_enumeration", case, kind=kind, min_length=rng.choice([1, 1, 3]))
    assert search_count >= 30


def test_70_long_baskets_without_equivalent_items_give_their_maximal_itemsets_without_counting_pairs():
    rng = random.Random(1)
    baskets = [frozenset(rng.sample(range(2000), 1000)) for _ in range(70)]
    mined = runner.mine_itemsets([*map(list, baskets)], kind="maximal", min_count=1)
    assert mined.rows == dict.fromkeys(baskets, 1)
    assert "pairs" not in mined.tasks
    assert "row_enumeration" in mined.strategies


def test_only_pairs_of_representatives_are_counted_for_long_baskets():
    rng = random.Random(1)
    long_baskets = [frozenset(rng.sample(range(40_000), 20_000)) for _ in range(5)]
    intersection_counts = {
        frozenset.intersection(*subset): size for size in range(2, 6) for subset in combinations(long_baskets, size)
    }
    mined = runner.mine_itemsets([*map(list, long_baskets)] + [[-1, -2]] * 300, kind="closed", min_count=2)
    assert mined.rows == intersection_counts | {frozenset([-1, -2]): 300}
    assert {task.database.item_count for tasks in mined.tasks["pairs"] for task in tasks} == {27}
