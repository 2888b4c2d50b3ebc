"""Chooses each frame's kind of projection by cost: bitsets, then weighted rows, then a table of counts.

Costs are in nanoseconds. A frame is examined before its child `switch_child`, and again before later children.
"""

import math

from fimjob.kernels.common.bits import at
from fimjob.kernels.compiler.jit import inline
from fimjob.kernels.search import count_table, weighted_rows
from fimjob.kernels.search.state import CLOSED, MAXIMAL, NO_OFFSET, ROWS, SearchFrame, SearchParameters, SearchStack

_BASKET_COST = 8.0  # converting a basket from bitsets, and searching below its row
_ROW_COST = 2.5  # searching below an ancestor's row
_COUNT_COST = 1.0  # counting a row for one child
_TABLE_CANDIDATES = 16  # the typical number of candidates in a table
_EXCESS_CANDIDATES = 6  # Each time this many more candidates remain, a row is scanned once more.
_TABLE_COST = 0.06  # an entry of a table, per candidate
_MIN_BITSET_COST = 8.0  # Intersecting shorter bitsets costs little beside the rest of a child's visit.
ESTIMATE_STEPS = 16


@inline
def schedule_switch(stack: SearchStack, frame: SearchFrame) -> None:
    """Set `switch_child` of a new frame, unless bitsets would be cheaper even if all its subsets were frequent."""
    candidate_count = frame.end_column - frame.first_candidate
    bitset_cost = frame.width * stack.merging.word_cost
    if frame.projection == ROWS:
        frame.switch_child = frame.first_candidate if candidate_count > 1 else NO_OFFSET
    elif bitset_cost > _MIN_BITSET_COST and bitset_cost * (2 << min(candidate_count, 40)) > _estimate_row_cost(frame):
        frame.switch_child = frame.first_candidate


@inline
def _estimate_row_cost(frame: SearchFrame) -> float:
    """Estimate the cost of searching the unvisited children on weighted rows, assuming that few of those merge."""
    cost = frame.row_count * _ROW_COST if frame.row_count else 64 * frame.width * _BASKET_COST
    return cost * (1 + max(0, frame.end_column - frame.next_child - _TABLE_CANDIDATES) / _EXCESS_CANDIDATES)


@inline
def choose_projection(parameters: SearchParameters, stack: SearchStack, frame: SearchFrame) -> None:
    """Give the top frame the cheapest projection for its unvisited children."""
    child = frame.next_child
    first = frame.first_column if parameters.kind >= CLOSED else child
    column_count = frame.end_column - first
    candidate_count = frame.end_column - child
    # The rows must leave space for the bitsets of a child.
    end_offset = stack.bits.size - (column_count + 1) * frame.width
    frame.switch_child = NO_OFFSET
    if column_count > weighted_rows.MAX_COLUMNS:
        if parameters.kind < CLOSED:
            frame.switch_child = frame.end_column - weighted_rows.MAX_COLUMNS
        return
    bitset_cost = math.inf
    if frame.width:
        intersections = _estimate_itemset_count(parameters, stack, frame) * (2 + (child - first) / 4)
        bitset_cost = intersections * frame.width * stack.merging.word_cost
        if bitset_cost < _estimate_row_cost(frame):
            return

    if frame.row_count == 0:
        if frame.count <= weighted_rows.MAX_WEIGHT:
            weighted_rows.convert_bitsets(stack, frame, first, end_offset)
        if frame.row_count == 0:
            return
        stack.cursor.conversions += 1
        _schedule_merge(frame, frame.count)
    if count_table.has_capacity(parameters, stack, frame):
        table_cost = (candidate_count << candidate_count) * _TABLE_COST
        if table_cost <= min(frame.row_count * _BASKET_COST, bitset_cost - frame.row_count * _ROW_COST):
            count_table.push_table(parameters, stack, frame)
            return
    if frame.row_filter or child >= frame.merge_child:
        max_row_count = min(frame.row_count, frame.count)
        weighted_rows.merge_rows(stack, frame, end_offset)
        _schedule_merge(frame, max_row_count)
    if (
        parameters.kind != MAXIMAL
        and frame.row_count * _COUNT_COST < column_count * frame.width * stack.merging.word_cost
    ):
        frame.projection = ROWS
        frame.width = 0
        frame.transposed_offset = NO_OFFSET
    frame.switch_child = child + 1


@inline
def _schedule_merge(frame: SearchFrame, previous_row_count: int) -> None:
    """Merge again after two children, or after eight if the last merge removed under an eighth of the rows."""
    frame.merge_child = frame.next_child + (2 if 8 * frame.row_count < 7 * previous_row_count else 8)


@inline
def _estimate_itemset_count(parameters: SearchParameters, stack: SearchStack, frame: SearchFrame) -> float:
    """Estimate the frequent subsets of the unvisited candidates, as if those were independent.

    The ratio of `min_count` to the frame's count is divided into equal factors, or steps. Each candidate uses some of
    them, and `subset_counts[s]` is the number of subsets that use s steps.
    """
    subset_counts = stack.merging.subset_counts
    for step in range(ESTIMATE_STEPS + 1):
        subset_counts[at(step)] = step == 0
    half_step = (parameters.min_count / frame.count) ** (0.5 / ESTIMATE_STEPS)
    for column in range(frame.next_child, frame.end_column):
        step_count = 0
        threshold = frame.count * half_step
        while stack.columns.counts[at(column)] < threshold and step_count < ESTIMATE_STEPS:
            threshold *= half_step * half_step
            step_count += 1
        for step in range(ESTIMATE_STEPS, step_count - 1, -1):
            subset_counts[at(step)] += subset_counts[at(step - step_count)]
    total = 0.0
    for step in range(ESTIMATE_STEPS + 1):
        total += subset_counts[at(step)]

    # No subset is longer than `max_length` allows.
    candidate_count = frame.end_column - frame.next_child
    binomial = max_total = 1.0
    for length in range(min(candidate_count, parameters.max_length - frame.length)):
        binomial *= (candidate_count - length) / (length + 1)
        max_total += binomial
    return min(total, max_total)
