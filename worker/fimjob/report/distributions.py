"""Counts all the rows of a view by length, by trend, or by count and confidence."""

from collections import Counter

import numpy as np

from fimjob.io.arrow import to_numpy
from fimjob.report.view import View

# The levels of Table 10 in Sandler's thesis.
_LEVELS = (0.25, 0.5, 0.8, 0.85, 0.9, 0.95)


def count_rows_by_length(view: View) -> dict[int, int]:
    """How many rows have each number of items."""
    total: Counter[int] = Counter()
    for _, [lengths] in view.scan(["length"]):
        counts = np.bincount(to_numpy(lengths))
        total.update({int(length): int(counts[length]) for length in np.flatnonzero(counts)})
    return dict(sorted(total.items()))


def count_rows_by_trend(view: View) -> dict[str, int]:
    """Return the number of rows with each `trend`, from new to gone."""
    total = Counter(dict.fromkeys(("new", "stronger", "stable", "weaker", "gone"), 0))
    for _, [trends] in view.scan(["trend"]):
        total.update({entry["values"]: entry["counts"] for entry in trends.drop_null().value_counts().to_pylist()})
    return dict(total)


def count_pairs_by_confidence(view: View) -> tuple[list[float], dict[int, list[int]]]:
    """The confidence levels, and how many pairs reach each, at the least count and at each power of ten above it.

    The first level is the job's own threshold: what lies below it was never stored.
    """
    min_confidence = view.options.min_confidence or 0.0
    levels = [min_confidence, *(level for level in _LEVELS if level > min_confidence)]
    min_count = view.result.summary.min_count
    count_thresholds = [min_count, *(10**power for power in range(len(str(min_count)), 16))]
    pair_counts = np.zeros((len(count_thresholds), len(levels)), np.int64)
    for _, columns in view.scan(["count", "confidence"]):
        counts, confidences = map(to_numpy, columns)
        for row, count_threshold in zip(pair_counts, count_thresholds, strict=True):
            keep_mask = counts >= count_threshold
            counts = counts[keep_mask]
            confidences = confidences[keep_mask]
            row += [np.count_nonzero(confidences >= level) for level in levels]
    rows = dict(zip(count_thresholds, pair_counts.tolist(), strict=True))
    return levels, {
        count_threshold: row for count_threshold, row in rows.items() if any(row) or count_threshold == min_count
    }
