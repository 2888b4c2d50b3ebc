"""Removes the counted pairs that are not significant."""

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.significance import compute_bound_slack, is_significant
from fimjob.kernels.compiler.jit import Const, Int64s, kernel
from fimjob.kernels.pairs.selection import PairBuffer

# Most pairs have a count below this.
_SMALL_COUNT_THRESHOLD = 8


@kernel
def keep_significant(
    selected: PairBuffer, item_counts: Const[Int64s], basket_count: int, log_critical: float, is_lower_tail: bool
) -> None:
    """Remove the pairs that are not significant from `selected`.

    `item_counts` is indexed by its row and column values.
    """
    bound_slack = compute_bound_slack(basket_count)
    start = 0
    size = 0
    for run in range(selected.size.runs):
        end = int(selected.ends[run])
        row_count = item_counts[at(selected.rows[run])]
        # No column is rarer than its row, and a more frequent column needs a higher count.
        min_count, max_tested_count = (
            (0, 0) if is_lower_tail else (1, min(_SMALL_COUNT_THRESHOLD, row_count, end - start))
        )
        while min_count < max_tested_count and not is_significant(
            min_count, row_count, row_count, basket_count, log_critical, bound_slack
        ):
            min_count += 1
        for pair in range(start, end):
            count = selected.counts[pair]
            column = selected.columns[pair]
            both = count
            column_count = item_counts[at(column)]
            if is_lower_tail:  # The lower tail for a column is the upper tail for its complement.
                both = row_count - both
                column_count = basket_count - column_count
            if count >= min_count and is_significant(
                both, row_count, column_count, basket_count, log_critical, bound_slack
            ):
                selected.counts[at(size)] = count
                selected.columns[at(size)] = column
                size += 1
        start = end
        selected.ends[run] = size
    selected.size.pairs = size
