"""Weighted rows and count tables give the rows of the oracle, wherever the search switches to them."""

import random
from collections import Counter

import pytest

from fimjob.plan.strategies import StrategyOverrides
from tests import oracle
from tests.stages import runner

KINDS = ["frequent", "closed", "maximal", "generators"]
ALWAYS_MERGE = StrategyOverrides(bitset_word_cost=1e6)
NEVER_MERGE = StrategyOverrides(bitset_word_cost=1e-6)


def draw_baskets(rng, probabilities, distinct_count, max_copies):
    distinct = [
        [item for item, probability in enumerate(probabilities) if rng.random() < probability]
        for _ in range(distinct_count)
    ]
    baskets = [basket for basket in distinct for _ in range(rng.randint(1, max_copies))]
    rng.shuffle(baskets)
    return baskets


@pytest.mark.parametrize("kind", KINDS)
def test_any_switching_point_equals_the_oracle_under_any_budget(kind):
    executed = Counter()
    for seed in range(15):
        rng = random.Random(seed)
        probabilities = [rng.choice([0.4, 0.6, 0.8, 0.95]) for _ in range(rng.randint(9, 11))]
        baskets = draw_baskets(rng, probabilities, rng.choice([10, 30]), rng.choice([2, 12]))
        options = {"kind": kind, "min_count": rng.randint(1, len(baskets) // 4)}
        options |= rng.choice([{}, {}, {"max_length": 6}, {"min_length": 4}, {"min_h_confidence": 0.3}])
        budget = runner.make_budget(rng.choice([12_000, 40_000, 1 << 20]), threads=rng.randint(1, 3))
        overrides = StrategyOverrides(smallest_tasks=seed % 2 == 0, bitset_word_cost=rng.choice([3.0, 10.0, 40.0, 1e6]))
        mined = runner.mine_itemsets(baskets, budget, {"beta": rng.choice([0.8, 1.0])}, overrides, **options)
        assert mined.rows == oracle.compute_itemsets(baskets, **options), seed
        executed.update(mined.strategies)
    assert executed["weighted_rows"] >= 5
    assert executed["count_table"] >= 5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("item_count", [40, 64, 65, 66, 90])
def test_masks_of_any_length_equal_the_bitset_search(kind, item_count):
    """The columns need two counting passes, fill the mask, or fit only after some children."""
    baskets = draw_baskets(random.Random(item_count), [0.2] * (item_count - 4) + [0.8] * 4, 300, 3)
    merged = runner.mine_itemsets(baskets, overrides=ALWAYS_MERGE, kind=kind, min_count=1 + item_count // 5)
    expected = runner.mine_itemsets(baskets, overrides=NEVER_MERGE, kind=kind, min_count=1 + item_count // 5)
    assert merged.rows == expected.rows
    assert "weighted_rows" in merged.strategies - expected.strategies


def test_the_cost_model_merges_only_many_dense_baskets():
    rng = random.Random(0)
    dense = draw_baskets(rng, [0.9] * 13, 400, 40)
    sparse = draw_baskets(rng, [0.1] * 13, 400, 40)
    assert "count_table" in runner.mine_itemsets(dense, min_count=len(dense) // 4).strategies
    assert "weighted_rows" not in runner.mine_itemsets(sparse, min_count=len(sparse) // 100).strategies


@pytest.mark.parametrize("kind", ["frequent", "closed", "generators"])
@pytest.mark.parametrize("options", [{}, {"include": (0,)}, {"include": (69,)}])
def test_merged_baskets_equal_the_bitset_search(kind, options):
    """Prefixes within the 64 most frequent items start from the merged rows, and the others from bitsets."""
    rng = random.Random(0)
    baskets = draw_baskets(rng, [0.9] * 4 + [0.2] * 66, 60, 1) * 16
    options = options | {"kind": kind, "min_count": 64}
    overrides = StrategyOverrides(("bitset_segments", "merged_baskets"), smallest_tasks=True)
    expected = runner.mine_itemsets(baskets, overrides=NEVER_MERGE, **options)
    for job in ({}, {"beta": 0.2}):
        merged = runner.mine_itemsets(baskets, runner.make_budget(1 << 20, threads=2), job, overrides, **options)
        assert merged.rows == expected.rows
        assert all(task.query.merged_rows for tasks in merged.tasks["local mining"] for task in tasks)


def test_merged_baskets_need_no_rounds_where_bitsets_do():
    baskets = draw_baskets(random.Random(0), [0.8] * 10, 20, 1) * 1000
    budget = runner.make_budget(60_000)
    merged, unmerged = (
        runner.mine_itemsets(baskets, budget, {}, StrategyOverrides(("bitset_segments", name)), min_count=5000)
        for name in ("merged_baskets", "unmerged_baskets")
    )
    assert merged.rows == unmerged.rows
    assert "global rounds" in unmerged.tasks.keys() - merged.tasks.keys()
