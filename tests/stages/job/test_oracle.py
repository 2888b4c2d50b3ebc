"""The rows equal those of the brute-force oracle under every plan."""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fimjob.plan.strategies import StrategyOverrides
from fimjob.stages.pairs.count import RangeTask
from tests import oracle
from tests.stages import runner

PROJECTIONS = ("slice_projection", "bitset_block_projection")


class Case(NamedTuple):
    baskets: list
    options: dict
    budget: object
    job: dict
    overrides: StrategyOverrides


def draw_case(rng):
    """Draw options, a budget and overrides that together cover every method. Duplicate baskets lengthen the bitsets."""
    item_count = max(rng.randint(1, 9), rng.randint(1, 9))
    probabilities = [rng.choice([0.1, 0.3, 0.6, 0.9, 1.0]) for _ in range(item_count)]
    distinct = [
        [item for item in range(item_count) if rng.random() < probabilities[item]] for _ in range(rng.randint(1, 14))
    ]
    copies = rng.choice([1, 1, 1, 12, 90])
    baskets = [basket for basket in distinct for _ in range(rng.randint(1, copies))]
    rng.shuffle(baskets)
    options = rng.choice(
        [{"min_count": rng.randint(1, 1 + len(baskets) // 4)}, {"min_support": rng.randint(1, 8) / 20}]
    )
    option_items = rng.sample(range(item_count + 1), min(item_count, 3))
    for name, value in {
        "min_h_confidence": rng.choice([0.25, 0.5, 2 / 3, 1.0]),
        "include": tuple(option_items[1 : rng.randint(2, 3)]),
        "exclude": tuple(option_items[:1]),
        "top_k": rng.choice([1, 3, 20]),
    }.items():
        if rng.random() < 0.2:
            options[name] = value
    task_bytes = rng.choice([700, 1500, 3000, 10_000, 1 << 20]) * (1 if copies == 1 else 8)
    budget = runner.make_budget(
        task_bytes, threads=rng.randint(1, 3), cache_bytes=rng.choice([0, 1 << 20, 1 << 20, 1 << 20])
    )
    forced = [method for method in ("bitset_pairs", "dense_pairs") if rng.random() < 0.5]
    forced += rng.choice([[], ["row_wise_pairs"], ["row_list_pairs"], ["column_block_pairs"]])
    forced += [rng.choice(["list_segments", "list_segments", "bitset_segments"]), rng.choice(PROJECTIONS)]
    forced += rng.choice([[], ["merged_baskets"]])
    overrides = StrategyOverrides(
        tuple(forced), rng.random() < 0.7, rng.choice([None, 0, 1]), bitset_word_cost=rng.choice([None, 20.0, 1e6])
    )
    beta = rng.choice([None, None, 0.01, rng.uniform(0.2, 0.8), 0.5, 1.0])
    return Case(baskets, options, budget, {"beta": beta}, overrides)


def check_against_oracle(case, mine, compute_expected, **options):
    options |= case.options
    mined = mine(case.baskets, case.budget, case.job, case.overrides, **options)
    assert mined.rows == compute_expected(case.baskets, **options)
    assert mined.rows or mined.warnings
    return mined


def check_itemsets(rng, kind):
    case = draw_case(rng)
    lengths = {}
    if rng.random() < 0.3:
        lengths["max_length"] = rng.randint(max(1, len(case.options.get("include", ()))), 5)
    if rng.random() < 0.3:
        lengths["min_length"] = rng.randint(1, lengths.get("max_length", 6))
    return check_against_oracle(case, runner.mine_itemsets, oracle.compute_itemsets, kind=kind, **lengths)


def check_pairs(rng):
    thresholds = {
        "min_confidence": rng.choice([None, 0.5, 5 / 6, 1.0]),
        "min_lift": rng.choice([None, None, 1.0, 1.2]),
    }
    return check_against_oracle(draw_case(rng), runner.mine_pairs, oracle.compute_pairs, **thresholds)


SEEDS = st.integers(0, 1 << 32).map(random.Random)


@pytest.mark.parametrize("kind", ["frequent", "closed", "maximal", "generators"])
@settings(max_examples=150)
@given(rng=SEEDS)
def test_itemsets_equal_the_oracle_under_any_plan(kind, rng):
    check_itemsets(rng, kind)


@settings(max_examples=200)
@given(rng=SEEDS)
def test_pairs_equal_the_oracle_under_any_plan(rng):
    check_pairs(rng)


@settings(max_examples=30)
@given(rng=SEEDS)
def test_pairs_of_many_items_equal_the_matrix_product_under_any_plan(rng):
    """Cover several item tiles, and slices both shorter and longer than the queueing threshold."""
    case = draw_case(rng)
    numpy_rng = np.random.default_rng(rng.randrange(1000))
    baskets = numpy_rng.random((rng.choice([70, 700, 7000]), rng.randint(30, 140)))
    baskets = baskets < numpy_rng.random((len(baskets), 1))
    product = baskets.T.astype(float) @ baskets
    budget = runner.make_budget(rng.choice([1 << 18, 1 << 22, 1 << 27]), threads=case.budget.threads)
    min_count = int(np.median(product))
    confidence = rng.choice([None, 0.6, 0.7])
    options = {"min_count": min_count, "min_confidence": confidence}
    rows = runner.mine_pairs(sparse.csr_array(baskets), budget, overrides=case.overrides, **options).rows
    min_counts = np.minimum.outer(product.diagonal(), product.diagonal())
    a, b = np.triu((product >= min_count) & (product / min_counts >= (confidence or 0)), 1).nonzero()
    expected = dict(zip(zip(a, b, strict=True), product[a, b], strict=True))
    assert {tuple(sorted(pair)): count for pair, count in rows.items()} == expected


@settings(max_examples=40)
@given(rng=SEEDS, k=st.integers(1, 40), kind=st.sampled_from(["frequent", "closed", "generators"]))
def test_top_k_needs_no_threshold(rng, k, kind):
    baskets = draw_case(rng).baskets
    overrides = StrategyOverrides(max_surplus_rows=rng.choice([0, 1000]))
    mined = runner.mine_itemsets(baskets, overrides=overrides, top_k=k, kind=kind)
    assert mined.rows == oracle.compute_itemsets(baskets, top_k=k, kind=kind)
    assert runner.mine_pairs(baskets, overrides=overrides, top_k=k).rows == oracle.compute_pairs(baskets, top_k=k)


def test_the_random_plans_cover_every_strategy():
    coverage = Counter()
    for seed in range(120):
        mined = check_itemsets(random.Random(seed), "frequent")
        ranges = [
            task.row_range for tasks in mined.tasks.get("pairs", []) for task in tasks if isinstance(task, RangeTask)
        ]
        rounds = mined.tasks.get("global rounds", [])
        coverage.update({row_range.method for row_range in ranges})
        coverage.update(mined.strategies.intersection(PROJECTIONS))
        coverage.update({task.segment_format for task in mined.tasks.get("compress", [[]])[0]})
        coverage["several ranges"] += mined.plan.row_ranges > 2
        coverage["shared range"] += any(row_range.split_count > 1 for row_range in ranges)
        coverage["several rounds"] += mined.plan.global_rounds > 2
        coverage["several batches"] += any(len({task.batch for task in tasks}) > 1 for tasks in rounds)
        coverage["several shards"] += mined.plan.local_shards > 1
        coverage["rounds and shards"] += bool(rounds and mined.plan.local_shards)
    assert len(+coverage) == 16, coverage


@pytest.mark.parametrize("kind", ["frequent", "closed", "maximal", "generators"])
def test_a_shard_that_projects_both_from_slices_and_from_bitset_blocks_equals_the_oracle(kind):
    rng = random.Random(1)
    baskets = [rng.sample(range(6), 4) for _ in range(8000)] + [rng.sample(range(4, 12), 4) for _ in range(12)]
    overrides = StrategyOverrides(("list_segments", "mixed_projection"))
    mined = runner.mine_itemsets(baskets, overrides=overrides, kind=kind, min_count=2)
    assert mined.rows == oracle.compute_itemsets(baskets, kind=kind, min_count=2)
    assert "mixed_projection" in mined.strategies


@pytest.mark.parametrize("kind", ["frequent", "closed", "maximal", "generators"])
def test_wide_sparse_equivalence_classes_equal_the_oracle(kind):
    """With hundreds of low-count siblings, bitsets are transposed and repacked, and overflow a small arena."""
    rng = random.Random(1)
    baskets = [[0, *rng.sample(range(1, 4), 1), *rng.sample(range(4, 150), 3)] for _ in range(1500)]
    baskets += [rng.sample(range(1, 150), 2) for _ in range(6000)] + [[item] for item in range(1, 150)] * 1500
    expected = oracle.compute_itemsets(baskets, kind=kind, min_count=2)
    assert runner.mine_itemsets(baskets, kind=kind, min_count=2).rows == expected
    assert (
        runner.mine_itemsets(baskets, runner.make_budget(1 << 20, threads=2), kind=kind, min_count=2).rows == expected
    )
