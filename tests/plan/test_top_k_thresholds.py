"""`get_next_threshold` reaches a conclusive attempt within its budget, or aborts, for any growth rate of
the row count.
"""

import math

from hypothesis import given
from hypothesis import strategies as st

from fimjob.plan.top_k import Attempt, TopKParameters, get_next_threshold

RULES_PER_ITEMSET = 5


@given(
    growth=st.floats(1.001, 1.1),
    safe_min_count=st.integers(1, 200),
    is_safe_count_known=st.booleans(),
    work_budget=st.sampled_from([10**4, 10**7, math.inf]),
    min_prunable_count=st.sampled_from([1, 2, math.inf]),
)
def test_a_search_fails_only_if_its_conclusive_attempt_exceeds_the_budget(
    growth, safe_min_count, is_safe_count_known, work_budget, min_prunable_count
):
    def count_rows(min_count):
        return int(growth ** (200 - min_count))

    parameters = TopKParameters(
        floor=1,
        ceiling=200,
        initial_count=150,
        initial_max_rows=100,
        work_budget=work_budget,
        min_prunable_count=min_prunable_count,
        safe_min_count=safe_min_count if is_safe_count_known else 0,
    )
    history = []
    while threshold := get_next_threshold(parameters, history):
        assert 1 <= threshold.min_count <= 200 and threshold not in [attempt.threshold for attempt in history]
        row_count = count_rows(threshold.min_count)
        work = RULES_PER_ITEMSET * row_count
        is_aborted = row_count > threshold.max_rows or work > threshold.max_work
        history.append(Attempt(threshold) if is_aborted else Attempt(threshold, row_count, work))
        if not is_aborted and threshold.min_count <= safe_min_count:
            break
    else:
        assert RULES_PER_ITEMSET * count_rows(parameters.safe_min_count or 1) > 2 * work_budget
    assert sum(attempt.work for attempt in history) <= 6 * work_budget
