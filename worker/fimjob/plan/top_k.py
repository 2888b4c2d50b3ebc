"""Chooses the `min_count` of each attempt of a `top_k` search, from the attempts so far.

The count is halved until an attempt proves that it has found the top rows. An attempt that exceeds its limit is
aborted, and the search then bisects between its count and the lowest count that completed.

Work is the number of rules that an attempt derives. That costs far more than finding the itemsets, so an attempt is
aborted between the two if it would exceed the work budget.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

# An attempt may find this many times the rows of the largest completed attempt.
_GROWTH_FACTOR = 8
# An attempt that is known to end the search may bring the total work to this many times the budget.
_CONCLUSIVE_BUDGET_FACTOR = 6
# Converts a limit on work into one on itemsets, which the search can enforce while it runs.
_MIN_RULES_PER_ITEMSET = 2


class TopKParameters(Struct, frozen=True, kw_only=True):
    """The constants of one `top_k` search."""

    # The range of `min_count`, and its value in the first attempt. No row with a count below `floor` is in the result.
    floor: int
    ceiling: int
    initial_count: int
    # The row limit of the first attempt, and the limit of all attempts.
    initial_max_rows: int
    max_rows: float = math.inf
    work_budget: float = math.inf
    # From this `min_count` up, an attempt can give each item its own threshold.
    min_prunable_count: float = math.inf
    # A count that is known to be low enough before any attempt, or 0.
    safe_min_count: int = 0


class Threshold(NamedTuple):
    """The parameters of one attempt, which is aborted if it exceeds `max_rows` or `max_work`."""

    min_count: int
    is_pruned: bool
    max_rows: float
    max_work: float


class Attempt(NamedTuple):
    """The outcome of one attempt. `row_count` is the number of pairs or itemsets, or None if it was aborted.

    Any `min_count <= safe_min_count` finds the top rows; 0 means unknown. No top row is weaker than `min_strength`.
    """

    threshold: Threshold
    row_count: int | None = None
    work: int = 0
    safe_min_count: int = 0
    min_strength: float | None = None


def get_next_threshold(parameters: TopKParameters, history: Sequence[Attempt]) -> Threshold | None:
    """Return the next attempt after those in `history`, of which none sufficed, or None if the search has failed."""
    completed = [attempt for attempt in history if attempt.row_count is not None]
    aborted = [attempt.threshold for attempt in history if attempt.row_count is None]
    is_dense = any(threshold.min_count >= parameters.min_prunable_count for threshold in aborted)
    max_count = min((attempt.threshold.min_count - 1 for attempt in completed), default=parameters.ceiling)
    safe_counts = [parameters.safe_min_count, *(attempt.safe_min_count for attempt in completed)]
    safe_count = max((count for count in safe_counts if count <= max_count), default=0)
    conclusive_count = max(safe_count, parameters.floor)
    spent_work = sum(attempt.work for attempt in completed)
    expected_rows = max(
        [parameters.initial_max_rows, *(_GROWTH_FACTOR * (attempt.row_count or 0) for attempt in completed)]
    )

    def create_threshold(min_count: int, max_rows: float) -> Threshold:
        factor = _CONCLUSIVE_BUDGET_FACTOR if min_count <= conclusive_count else 1
        max_work = max(0, factor * parameters.work_budget - spent_work)
        max_rows = min(max_rows, parameters.max_rows, max_work / _MIN_RULES_PER_ITEMSET)
        return Threshold(min_count, is_dense and min_count >= parameters.min_prunable_count, max_rows, max_work)

    def is_futile(threshold: Threshold) -> bool:
        """Whether an attempt with no more rows and with similar limits was aborted."""
        return any(
            other.min_count >= threshold.min_count
            and other.is_pruned >= threshold.is_pruned
            and 2 * other.max_rows >= threshold.max_rows
            and 2 * other.max_work >= threshold.max_work
            for other in aborted
        )

    futile_counts = (
        other.min_count for other in aborted if is_futile(create_threshold(other.min_count, expected_rows))
    )
    too_low = max((count for count in futile_counts if count <= max_count), default=0)
    count = (too_low + max_count + 1) // 2 if completed or too_low else parameters.initial_count
    # A safe count saves an attempt, unless it is so much lower that its attempt could be far larger than necessary.
    if safe_count > too_low and 2 * safe_count > count:
        count = safe_count
    count = max(parameters.floor, min(count, max_count))
    # At `max_count` bisection has ended, so only pruning or a higher limit can make progress.
    has_alternative = count < max_count or (count >= parameters.min_prunable_count and not is_dense)
    candidates = [
        create_threshold(count, expected_rows if has_alternative else math.inf),
        create_threshold(max(parameters.floor, max_count), math.inf),
        create_threshold(conclusive_count, math.inf),
    ]
    # A lower count takes no less work than the last completed attempt.
    min_work = completed[-1].work if completed else 0
    return next(
        (candidate for candidate in candidates if candidate.max_work > min_work and not is_futile(candidate)), None
    )
