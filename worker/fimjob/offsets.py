"""Prefix sums, and splitting of index ranges by them."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_offsets(lengths: NDArray[Any], dtype: type[np.generic] | None = None) -> NDArray[Any]:
    """Return the prefix sums of `lengths`, starting at 0. The default `dtype` has 64 bits."""
    offsets = np.zeros(len(lengths) + 1, dtype or (np.float64 if lengths.dtype.kind == "f" else np.int64))
    np.add.accumulate(lengths, out=offsets[1:], dtype=offsets.dtype)
    return offsets


def split_range(start: int, end: int, *limits: tuple[NDArray[Any] | range, float]) -> list[tuple[int, int]]:
    """Split `start:end` greedily into non-empty ranges.

    Each `(prefix_sums, limit)` in `limits` bounds a range's sum.
    """
    ranges = []
    while start < end:
        stop = min(bisect_right(sums, float(sums[start]) + limit, start) - 1 for sums, limit in limits)
        ranges.append((start, min(end, max(stop, start + 1))))
        start = ranges[-1][1]
    return ranges


def split_by_weight[T](elements: Sequence[T], size: int, weight: Callable[[T], int]) -> list[list[T]]:
    """Split `elements` into consecutive groups of total `weight` at most `size`.

    A heavier element forms its own group.
    """
    weights = np.cumsum([0, *map(weight, elements)])
    return [list(elements[first:end]) for first, end in split_range(0, len(elements), (weights, size))]


def split_by_cost(start: int, end: int, costs: NDArray[Any], target: float, *limits: Any) -> list[tuple[int, int]]:
    """Split `start:end` within `limits`, then into parts of about `target` cost. `costs` holds prefix sums."""
    ranges: list[tuple[int, int]] = []
    for first, last in split_range(start, end, *limits) if limits else [(start, end)]:
        before = float(costs[first])
        total = float(costs[last] - costs[first])
        part_count = round(total / target)
        split_points = costs.searchsorted(
            [before + total * part / part_count for part in range(1, part_count)]
        ).tolist()
        boundaries = sorted({first, last, *(split_point for split_point in split_points if first < split_point < last)})
        ranges += pairwise(boundaries)
    return ranges


def split_lists(offsets: NDArray[Any], size: int) -> list[tuple[int, int]]:
    """Split lists into ranges of at most `size` lists and `size` values. A longer list forms its own range."""
    total = int(offsets[-1] - offsets[0])
    if 0 < len(offsets) - 1 <= size and total <= size:
        return [(0, len(offsets) - 1)]
    # Balance the ranges, so that a small excess does not produce a tiny last range.
    values_per_range = min(size, total // max(1, -(-total // size)) * 9 // 8 + 1)
    return split_range(0, len(offsets) - 1, (offsets, values_per_range), (range(len(offsets)), size))
