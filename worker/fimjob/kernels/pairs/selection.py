"""Tests counted pairs against the job's thresholds, and buffers those that pass."""

from typing import NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, trailing_zeros
from fimjob.kernels.common.classes import FidClasses, has_class_conflict, has_classes
from fimjob.kernels.common.measures import compute_confidence, compute_lift
from fimjob.kernels.common.scatter import ScatterTarget
from fimjob.kernels.common.vectors import mask_greater_equal
from fimjob.kernels.compiler.jit import Int32s, Int64s, KernelRecord, inline

_MIN_DIVISOR = 1e-300


class BestMeasures(KernelRecord):
    """The best value of each measure, among the pairs that pass the tests of the measures before it."""

    count: int
    expected: float
    confidence: float
    h_confidence: float
    lift: float
    inverse_lift: float


class PairSelection(NamedTuple):
    """The thresholds for pairs. The arrays are indexed by FID."""

    min_count: int
    min_confidence: float
    min_h_confidence: float
    min_lift: float
    max_lift: float
    min_expected: float
    basket_count: int
    item_counts: Int64s
    output_ids: Int32s  # the number that is stored for each item: its id or its FID
    # If set, no pair is selected and only `best` is filled, to explain an empty result.
    is_scan_only: bool
    best: BestMeasures
    classes: FidClasses
    # The FIDs sorted by their class for `same`, those without one first, and the start index of each FID's class.
    class_members: Int32s
    class_starts: Int32s


class PairBufferSize(KernelRecord):
    runs: int
    pairs: int


class PairBuffer(NamedTuple):
    """Selected pairs. Run i pairs `rows[i]` with the `columns` from `ends[i - 1]` to `ends[i]`."""

    rows: Int32s
    ends: Int32s
    columns: Int32s
    counts: Int64s
    size: PairBufferSize
    chunk_size: int  # the number of pairs at which the buffer is stored as a chunk


@inline
def compute_row_min_count(selection: PairSelection, row: int) -> int:
    """Return the lowest count that passes `min_count` and `min_confidence` in `row`; at most 1 if `is_scan_only`."""
    if selection.is_scan_only:
        return min(1, selection.min_count)
    row_count = selection.item_counts[row]
    min_count = max(selection.min_count, int(selection.min_confidence * row_count) - 1)
    while compute_confidence(min_count, row_count) < selection.min_confidence:
        min_count += 1
    return min_count


@inline
def _compute_expected_count(selection: PairSelection, row: int, column: int) -> float:
    """Return the pair's expected count under independence. It decreases with `column`."""
    return float(float(selection.item_counts[at(row)]) * selection.item_counts[at(column)] / selection.basket_count)


@inline
def _update_best_measures(selection: PairSelection, row: int, column: int, count: int) -> None:
    best = selection.best
    row_count = selection.item_counts[row]
    column_count = selection.item_counts[column]
    best.count = max(best.count, count)
    if count < selection.min_count:
        return
    best.expected = max(best.expected, _compute_expected_count(selection, row, column))
    if _compute_expected_count(selection, row, column) >= selection.min_expected:
        best.confidence = max(best.confidence, compute_confidence(count, row_count))
        if compute_confidence(count, row_count) >= selection.min_confidence:
            best.h_confidence = max(best.h_confidence, compute_confidence(count, column_count))
            if compute_confidence(count, column_count) >= selection.min_h_confidence:
                pair_lift = compute_lift(count, row_count, column_count, selection.basket_count)
                best.lift = max(best.lift, pair_lift)
                if pair_lift >= selection.min_lift:
                    best.inverse_lift = max(best.inverse_lift, 1 / max(pair_lift, _MIN_DIVISOR))


@inline
def append_if_selected(
    selection: PairSelection, row: int, column: int, count: int, selected: PairBuffer, size: int
) -> int:
    """Append the pair if it passes the tests not covered by `compute_row_min_count`. Return the new number of pairs."""
    if has_classes(selection.classes) and has_class_conflict(selection.classes, row, column):
        return size
    if selection.is_scan_only:
        _update_best_measures(selection, row, column, count)
        return size
    if selection.min_h_confidence or selection.min_lift or selection.min_expected or selection.max_lift < np.inf:
        row_count = selection.item_counts[row]
        column_count = selection.item_counts[column]
        pair_lift = compute_lift(count, row_count, column_count, selection.basket_count)
        if compute_confidence(count, column_count) < selection.min_h_confidence or pair_lift < selection.min_lift:
            return size
        if pair_lift > selection.max_lift or _compute_expected_count(selection, row, column) < selection.min_expected:
            return size
    selected.columns[at(size)] = selection.output_ids[at(column)]
    selected.counts[at(size)] = count
    return size + 1


@inline
def _scan_class(
    selection: PairSelection,
    row: int,
    target: ScatterTarget,
    columns: tuple[int, int],
    start: int,
    selected: PairBuffer,
    size: int,
) -> int:
    """Test the range `columns` of the class at `class_members[start]`. Return the new number of pairs."""
    first, end = columns
    counters, origin = target
    for index in range(start, selection.class_members.size):
        column = int(selection.class_members[at(index)])
        if column >= end or selection.class_starts[at(column)] != start:
            break
        if column >= first:
            size = append_if_selected(selection, row, column, int(counters[at(origin + column)]), selected, size)
        if _compute_expected_count(selection, row, column) < selection.min_expected:
            break
    return size


@inline
def scan_row(
    selection: PairSelection, row: int, target: ScatterTarget, first: int, end: int, selected: PairBuffer
) -> int:
    """Test the columns from `first` to `end` that reach the row's minimum count, 64 at a time. Return the number of
    pairs.
    """
    (counters, origin) = target
    min_count = compute_row_min_count(selection, row)
    size = selected.size.pairs
    if not min_count and has_classes(selection.classes) and selection.classes.same[row] >= 0:
        # A count of 0 passes, so only `same` limits the candidates: the row's class, and the items without a class.
        if selection.classes.same[at(selection.class_members[0])] < 0:
            size = _scan_class(selection, row, target, (first, end), 0, selected, size)
        return _scan_class(selection, row, target, (first, end), int(selection.class_starts[row]), selected, size)
    for group in range(first, end, 64):
        if selection.min_expected and group and _compute_expected_count(selection, row, group) < selection.min_expected:
            break
        column_mask = mask_greater_equal(counters, origin + group, min_count)
        if end - group < 64:
            column_mask &= (ONE << np.uint64(end - group)) - ONE
        while column_mask:
            column = group + trailing_zeros(column_mask)
            size = append_if_selected(selection, row, column, int(counters[at(origin + column)]), selected, size)
            column_mask &= column_mask - ONE
    return size


@inline
def finish_run(selection: PairSelection, row: int, selected: PairBuffer, size: int) -> None:
    if size > selected.size.pairs:
        selected.rows[selected.size.runs] = selection.output_ids[row]
        selected.ends[selected.size.runs] = size
        selected.size.runs += 1
        selected.size.pairs = size
