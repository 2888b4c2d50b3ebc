"""The planner's arithmetic, at sizes that no test could run."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fimjob.errors import NotEnoughMemory
from fimjob.kernels.common.bitsets import compute_widths
from fimjob.plan import shards
from fimjob.plan.column_blocks import CountRequirement
from fimjob.plan.costs import Shape
from fimjob.plan.memory import MIB, create_budget
from fimjob.plan.ranges import plan_row_ranges
from fimjob.plan.shards import convert_support_to_count
from fimjob.plan.strategies import StrategyOverrides, StrategySelector


def make_selector(*names):
    return StrategySelector(StrategyOverrides(names), set())


def generate_zipf_statistics(item_count, basket_count):
    counts = (basket_count / np.arange(2, item_count + 2)).astype(np.int64) + 1
    work = (counts * 3 * np.log1p(np.arange(item_count))).astype(np.int64)
    return counts, work, Shape(basket_count, int(counts.sum()), int(counts.sum() >> 20) + 1, False)


@pytest.mark.parametrize(
    ("item_count", "basket_count", "arena_bytes"),
    [(300_000, 1_700_000, 200 * MIB), (50_000, 1_000_000, 30 * MIB), (9000, 1 << 34, MIB)],
)
def test_row_ranges_cover_each_pair_once_within_the_arena(item_count, basket_count, arena_bytes):
    counts, work, shape = generate_zipf_statistics(item_count, basket_count)
    covered = np.zeros(item_count, np.int64)
    for row_range in plan_row_ranges(counts, work, shape, arena_bytes, slots=4):
        rows = np.arange(row_range.first_row, row_range.end_row)
        covered[rows] += np.clip(rows, row_range.first_column, row_range.end_column) - row_range.first_column
        assert (
            4 * row_range.size + (8 * counts[rows].sum() if row_range.method == "row_wise_pairs" else 0) <= arena_bytes
        )
        # No 32-bit counter may see 2³² baskets.
        assert min(basket_count, -(-shape.segment_count // row_range.split_count) << 20) < 1 << 32
    assert (covered == np.arange(item_count)).all()


@pytest.mark.parametrize("method", ["row_wise_pairs", "row_list_pairs"])
def test_row_ranges_of_a_bipartite_job_cover_only_its_rectangle(method):
    counts, work, shape = generate_zipf_statistics(20_000, 200_000)
    shape = shape._replace(occurrence_count=2 * shape.occurrence_count, split_fid=20_000)
    covered = np.zeros(40_000, np.int64)
    ranges = plan_row_ranges(
        np.tile(counts, 2), np.append(0 * work, work), shape, 4 * MIB, 2, selector=make_selector(method)
    )
    for row_range in ranges:
        assert row_range.method == method
        covered[row_range.first_row : row_range.end_row] += row_range.end_column - row_range.first_column
    assert (covered == np.repeat([0, 20_000], 20_000)).all()


def test_column_blocks_cover_every_column_once_and_fit_the_arena():
    counts, work, shape = generate_zipf_statistics(300_000, 1_700_000)
    ranges = plan_row_ranges(counts, work * 20, shape, 45 * MIB, slots=2, requirement=CountRequirement(17, 0.85))
    block_ranges = [row_range for row_range in ranges if row_range.method == "column_block_pairs"]
    assert len(block_ranges) > 1
    for row_range in block_ranges:
        assert [column_block.first for column_block in row_range.column_blocks] == [
            0,
            *(column_block.end for column_block in row_range.column_blocks[:-1]),
        ]
        assert row_range.column_blocks[-1].end >= row_range.end_row
        assert (
            4 * counts[row_range.first_row : row_range.end_row].sum()
            + max(column_block.size for column_block in row_range.column_blocks)
            <= 45 * MIB
        )


def test_fewer_rows_are_counted_by_bitsets_without_a_vector_popcount():
    counts, work, shape = generate_zipf_statistics(5000, 1_000_000)

    def count_bitset_rows(has_vector_popcount):
        ranges = plan_row_ranges(counts, work, shape._replace(has_vector_popcount=has_vector_popcount), 90 * MIB, 2)
        return sum(
            row_range.end_row - row_range.first_row for row_range in ranges if row_range.method == "bitset_pairs"
        )

    assert count_bitset_rows(False) < count_bitset_rows(True)


def test_short_baskets_with_many_items_are_counted_from_row_lists_that_fit_the_arena():
    counts = np.linspace(5000, 20, 20_000).astype(np.int64)
    work = (counts * np.linspace(0, 16, 20_000)).astype(np.int64)
    ranges = plan_row_ranges(counts, work, Shape(5_000_000, int(counts.sum()), 50, False), 90 * MIB, slots=2)
    list_ranges = [row_range for row_range in ranges if row_range.method == "row_list_pairs"]
    assert sum(row_range.end_row - row_range.first_row for row_range in ranges) == len(counts) - 1
    assert sum(row_range.end_row - row_range.first_row for row_range in list_ranges) > 15_000
    assert all(2 * work[row_range.first_row : row_range.end_row].sum() <= 90 * MIB for row_range in list_ranges)


def test_a_row_range_larger_than_the_arena_is_split_by_columns():
    assert any(
        row_range.first_column
        for row_range in plan_row_ranges(
            *generate_zipf_statistics(50_000, 1_000_000),
            30 * MIB,
            slots=1,
            selector=make_selector("segment_scan_pairs"),
        )
    )


def test_row_ranges_have_balanced_costs():
    counts, work, shape = generate_zipf_statistics(100_000, 100_000)
    ranges = plan_row_ranges(
        counts,
        work * 1000,
        shape._replace(in_memory=True),
        1 << 32,
        slots=4,
        selector=make_selector("segment_scan_pairs"),
    )
    costs = [row_range.cost for row_range in ranges if row_range.method == "row_wise_pairs"]
    assert len(costs) > 2
    assert max(costs) < 1.2 * min(costs)


def test_rare_prefixes_of_many_baskets_stay_in_shards():
    counts = np.full(10_000, 100_000)
    prefixes = shards.Prefixes(counts, np.full(10_000, 4), compute_widths(counts), 5.0 * counts)
    assert (prefixes.needed_bytes / (90 * MIB)).sum() > 10
    assert not shards.mark_round_prefixes(prefixes, Shape(100_000_000, 1_000_000_000, 1000, False), 90 * MIB).any()


def test_prefixes_that_fit_go_to_rounds_once_shards_would_stream_the_data_too_often():
    def select_round_prefixes(basket_count):
        counts = np.full(300, basket_count // 2)
        prefixes = shards.Prefixes(counts, np.full(300, 6), compute_widths(counts), np.full(300, np.inf))
        return shards.mark_round_prefixes(prefixes, Shape(basket_count, 20 * basket_count, 100, False), 64 * MIB)

    assert not select_round_prefixes(100_000).any()
    assert select_round_prefixes(20_000_000).all()


def test_projected_memory_exceeds_the_limit_if_a_task_exceeds_the_arena():
    budget = create_budget(384 * MIB, 2)
    arena_bytes = budget.compute_arena_bytes(1000)
    assert (
        budget.estimate_peak_bytes(1 << 40, 1000, arena_bytes)
        <= budget.allowed_bytes
        < budget.estimate_peak_bytes(1 << 40, 1000, arena_bytes + MIB)
    )


@given(basket_count=st.integers(1, 1 << 40), support=st.floats(0, 1, exclude_min=True))
def test_min_count_is_the_smallest_count_that_reaches_the_support(basket_count, support):
    count = convert_support_to_count(support, basket_count)
    assert count / basket_count >= support > (count - 1) / basket_count


@pytest.mark.parametrize("threads", [1, 2, 16])
@pytest.mark.parametrize("allowed_bytes", [64 * MIB, 384 * MIB, 3000 * MIB])
@pytest.mark.parametrize("item_count", [10, 3_000_000, 40_000_000])
def test_a_memory_error_suggests_a_sufficient_limit(allowed_bytes, threads, item_count):
    for _ in range(2):  # The process is checked before the items are known.
        try:
            create_budget(allowed_bytes, threads).require_items(item_count)
        except NotEnoughMemory as error:
            allowed_bytes = int(re.search(r"at least (\d+)Mi", str(error))[1]) * MIB
    budget = create_budget(allowed_bytes, threads)
    budget.require_items(item_count)
    assert budget.reserved_bytes + budget.cache_bytes + budget.threads * budget.task_bytes <= allowed_bytes
