"""Pair counts from the column blocks of a rewritten D′ equal those of a matrix product."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

from fimjob.plan.pair_time import estimate_pair_count
from fimjob.plan.strategies import StrategyOverrides
from fimjob.stages.pairs.selection import PairFilter
from tests import oracle
from tests.cluster.serialization import encode_tasks
from tests.stages import runner

# Each storage form's override for the 64-bit word count of bitset columns.
STORAGE_FORMS = {"lists": 0, "bits": 128, "both": 2}
THRESHOLDS = [
    {"min_count": 1},
    {"min_count": 12},
    {"min_count": 3, "min_confidence": 5 / 6},
    {"min_count": 1, "min_confidence": 1.0},
    {"min_count": 2, "min_h_confidence": 0.25},
    {"min_count": 2, "min_lift": 2.0},
]


@pytest.fixture(autouse=True)
def serialized_tasks(monkeypatch):
    """Serialize the pair tasks as for a pod or the journal. Only large jobs create them, so no other test does."""
    encode_tasks(monkeypatch, "fimjob.stages.pairs")


def generate_documents(basket_count, item_count, seed=0):
    """Return a boolean basket-item matrix with Zipf-like frequencies, uneven basket lengths and correlated items."""
    rng = np.random.default_rng(seed)
    incidence = rng.random((basket_count, item_count)) < rng.lognormal(0, 1, (basket_count, 1)) * 6 / np.arange(
        5, item_count + 5
    )
    for word, companion in rng.integers(item_count, size=(item_count // 4, 2)):
        incidence[:, companion] |= incidence[:, word] & (rng.random(basket_count) < rng.choice([0.8, 0.9, 1]))
    return incidence


def compute_product_pairs(incidence, min_count, min_confidence=0, min_h_confidence=0, min_lift=0):
    matrix = sparse.csr_array(incidence, dtype=np.int64)
    pair_counts = sparse.triu(matrix.T @ matrix, 1).tocoo()
    counts = matrix.sum(0)
    min_counts, max_counts = np.sort([counts[pair_counts.row], counts[pair_counts.col]], 0)
    keep_mask = (
        (pair_counts.data >= min_count)
        & (pair_counts.data / min_counts >= min_confidence)
        & (pair_counts.data / max_counts >= min_h_confidence)
    )
    keep_mask &= pair_counts.data * matrix.shape[0] / (min_counts * max_counts) >= min_lift
    return {
        (a, b): count
        for a, b, count in np.column_stack([pair_counts.row, pair_counts.col, pair_counts.data])[keep_mask].tolist()
    }


def mine_column_blocks(incidence, budget, storage_form, mine=runner.mine_pairs, **options):
    overrides = StrategyOverrides(("list_segments", "column_block_pairs"), True, STORAGE_FORMS[storage_form])
    mined = mine(sparse.csr_array(incidence), budget, overrides=overrides, **options)
    ranges = [task.row_range for task in mined.tasks["pairs"][1]]
    assert {row_range.method for row_range in ranges} == {"column_block_pairs"}
    return mined.rows, ranges


def normalize_pairs(rows):
    return {tuple(sorted(pair)): count for pair, count in rows.items()}


@pytest.mark.parametrize("storage_form", STORAGE_FORMS)
@pytest.mark.parametrize("thresholds", THRESHOLDS)
def test_column_block_pairs_equal_the_product(storage_form, thresholds):
    incidence = generate_documents(900, 400)
    expected = compute_product_pairs(incidence, **thresholds)
    assert expected
    for budget in runner.make_budget(200_000, threads=2), runner.make_budget(1 << 25):
        assert normalize_pairs(mine_column_blocks(incidence, budget, storage_form, **thresholds)[0]) == expected


def test_a_small_budget_gives_several_ranges_and_column_blocks_of_both_forms():
    incidence = generate_documents(3000, 700)
    rows, ranges = mine_column_blocks(incidence, runner.make_budget(300_000), "both", min_count=2, min_confidence=0.7)
    assert normalize_pairs(rows) == compute_product_pairs(incidence, 2, 0.7)
    words = [
        column_block.word_count for column_block in max((row_range.column_blocks for row_range in ranges), key=len)
    ]
    assert len(ranges) > 2
    assert 2 <= words.count(0) < len(words)


def test_a_candidate_column_is_pruned_only_after_exceeding_max_misses():
    incidence = np.zeros((400, 3), bool)
    incidence[:200, 0] = incidence[30:, 1] = incidence[31:, 2] = True
    for storage_form in STORAGE_FORMS:
        rows, _ = mine_column_blocks(incidence, runner.make_budget(), storage_form, min_count=1, min_confidence=0.85)
        assert rows == {(0, 1): 170, (2, 1): 369}


def test_columns_beyond_one_blocks_index_range_are_counted():
    item_count = 70_000
    baskets = np.arange(4 * item_count) % 30_011
    columns = np.arange(4 * item_count) // 4
    incidence = sparse.csr_array((np.ones(4 * item_count, bool), (baskets, columns)))
    rows, ranges = mine_column_blocks(incidence, runner.make_budget(), "lists", min_count=3)
    assert normalize_pairs(rows) == compute_product_pairs(incidence, 3)
    assert max(column_block.end for row_range in ranges for column_block in row_range.column_blocks) == item_count


def test_column_blocks_emit_zero_count_pairs():
    incidence = generate_documents(500, 150)
    incidence[:250, ::2] = incidence[250:, 1::2] = False
    options = {"max_lift": 0.5, "min_expected": 2.0}
    expected = runner.mine_pairs(sparse.csr_array(incidence), **options).rows
    assert 0 in expected.values()
    for storage_form in STORAGE_FORMS:
        assert mine_column_blocks(incidence, runner.make_budget(), storage_form, **options)[0] == expected


@pytest.mark.parametrize("kind", ["frequent", "closed"])
def test_a_search_starts_from_column_block_pairs(kind):
    incidence = generate_documents(200, 100)[:, 8:] & (np.random.default_rng(0).random((200, 92)) < 0.3)
    baskets = [np.flatnonzero(row).tolist() for row in incidence if row.sum() < 10]
    incidence = incidence[incidence.sum(1) < 10]
    rows, _ = mine_column_blocks(
        incidence, runner.make_budget(60_000), "lists", runner.mine_itemsets, min_count=2, kind=kind
    )
    assert rows == oracle.compute_itemsets(baskets, min_count=2, kind=kind)


@pytest.mark.parametrize("method", ["bitset_pairs", "dense_pairs", "row_wise_pairs"])
def test_ranges_that_scan_segments_from_the_work_directory_equal_the_product(method):
    incidence = generate_documents(1500, 300) & (np.random.default_rng(0).random((1500, 300)) < 0.15)
    budget = runner.make_budget(90_000, threads=2, cache_bytes=0)
    overrides = StrategyOverrides(("list_segments", method), smallest_tasks=True)
    mined = runner.mine_pairs(sparse.csr_array(incidence), budget, overrides=overrides, min_count=2)
    assert normalize_pairs(mined.rows) == compute_product_pairs(incidence, 2)
    assert mined.strategies == {"list_segments", "segment_scan_pairs", method}
    assert mined.plan.row_ranges > 1


@pytest.mark.parametrize("min_count", [1, 5, 20])
def test_the_estimate_of_the_pairs_that_pass_is_within_a_factor_of_two(min_count):
    incidence = generate_documents(900, 400, seed=1)
    incidence = incidence[:, np.argsort(-incidence.sum(0))]
    work = (incidence * (incidence.cumsum(1) - 1)).sum(0)
    estimate = estimate_pair_count(
        incidence.sum(0), work, partial(PairFilter(min_count).estimate_min_counts, len(incidence))
    )
    assert 0.5 < estimate / len(compute_product_pairs(incidence, min_count)) < 2


@pytest.mark.parametrize("cache_bytes", [0, 1 << 24])
@pytest.mark.parametrize("options", [{"min_count": 2}, {"max_lift": 0.5, "min_expected": 0.5}])
def test_row_lists_give_the_pairs_of_dense_rows(cache_bytes, options):
    incidence = sparse.csr_array(generate_documents(1500, 300) & (np.random.default_rng(0).random((1500, 300)) < 0.4))
    budget = runner.make_budget(90_000, threads=2, cache_bytes=cache_bytes)
    listed, dense = (
        runner.mine_pairs(incidence, budget, overrides=StrategyOverrides(("list_segments", method), True), **options)
        for method in ("row_list_pairs", "dense_pairs")
    )
    assert listed.rows == dense.rows and len(listed.rows) > 20
    assert "row_list_pairs" in listed.strategies and listed.plan.row_ranges > 1
