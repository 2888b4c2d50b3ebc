"""Estimates the duration of the pairs stage: counting the row ranges, and storing the pairs that pass."""

from collections.abc import Callable

import numpy as np

from fimjob.offsets import compute_offsets
from fimjob.plan import costs
from fimjob.plan.column_blocks import Numbers, Sums, compute_grid_edges
from fimjob.plan.costs import Shape
from fimjob.plan.ranges import RowRange, sum_costs

_PAIR_BYTES = 8


def estimate_pair_count(counts: Numbers, work: Numbers, get_min_counts: Callable[[Sums, Sums], Sums]) -> float:
    """Estimate how many pairs reach `get_min_counts(rarer_item_counts, other_item_counts)`.

    A row's increments are assumed to be distributed over the columns in proportion to their counts. Real items are
    correlated, so a pair's count is modeled as geometric with that mean, which has a longer tail than independence.
    """
    edges = np.append(0, compute_grid_edges(len(counts)))
    occurrences = compute_offsets(counts)
    sizes = np.diff(edges)
    mean_counts = np.diff(occurrences[edges]) / sizes
    increments = np.diff(compute_offsets(work)[edges]) / sizes
    means = np.outer(increments / np.maximum(1, occurrences[edges[:-1] + sizes // 2]), mean_counts)
    probabilities = (means / (1 + means)) ** get_min_counts(mean_counts[:, None], mean_counts)
    pair_counts = np.tril(np.outer(sizes, sizes), -1) + np.diag(sizes * (sizes - 1) // 2)
    return float((pair_counts * probabilities).sum())


def estimate_counting_cost(counts: Numbers, shape: Shape) -> float:
    """Estimate the cost of all rows from the item `counts` by FID alone, as if the items were independent."""
    basket_count, split_fid = shape.basket_count, shape.split_fid
    column_occurrences = compute_offsets(counts)[:-1]
    if split_fid:
        column_occurrences = np.minimum(column_occurrences, column_occurrences[split_fid])
    column_cost = (costs.INCREMENT + costs.ROW_LIST_ITEM) / basket_count
    list_costs = counts * (costs.ROW_LIST_SLICE + column_occurrences * column_cost)
    bitset_costs = np.arange(len(counts)) * (basket_count / 64 * shape.tiled_word_cost)
    return float(np.minimum(list_costs, bitset_costs)[split_fid:].sum())


def estimate_pair_seconds(ranges: list[RowRange], pair_count: float, cache_bytes: int, slots: int) -> float:
    """Estimate the duration on `slots` cores, if `cache_bytes` of the pairs can stay in memory."""
    counting_cost = sum_costs(ranges)
    storage_cost = pair_count * costs.PAIR_OUTPUT + max(0, pair_count * _PAIR_BYTES - cache_bytes) * costs.WRITE
    max_task_cost = max((row_range.cost / row_range.split_count for row_range in ranges), default=0)
    return (costs.LAUNCH + (counting_cost + storage_cost) * max(1 / slots, max_task_cost / max(1, counting_cost))) / 1e9
