"""Runs the engine under budgets far below any that a user could set."""

import pyarrow as pa
from hypothesis import strategies as st

from fimjob.plan.memory import Budget
from fimjob.plan.strategies import NO_OVERRIDES, StrategyOverrides
from fimjob.spec.job import Job
from fimjob.stages.write import columns as tables
from tests.local_run import compute_result, open_run

LARGE_BUDGET = Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 28, threads=2, task_bytes=1 << 26)

budgets = st.builds(
    lambda threads, task_bytes: Budget(
        allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 28, threads=threads, task_bytes=task_bytes
    ),
    st.sampled_from([1, 3]),
    st.sampled_from([1 << 12, 1 << 13, 1 << 26]),
)
baskets = st.lists(st.lists(st.integers(0, 5), max_size=6), min_size=1, max_size=12)


def materialize_rows(run, result):
    batches = [tables.build_batch(run, result, chunk) for chunk in result.chunks]
    table = pa.Table.from_batches(batches, tables.build_schema(run, result))
    table.validate(full=True)
    assert len(table) == result.row_count
    return table.to_pylist()


def mine_rows(data, budget=LARGE_BUDGET, forced=(), max_surplus_rows=NO_OVERRIDES.max_surplus_rows, **job):
    """Return the job's rows, and assert that each `forced` strategy was executed."""
    with open_run(Job(**job), budget, data, StrategyOverrides(forced, max_surplus_rows=max_surplus_rows)) as run:
        rows = materialize_rows(run, compute_result(run))
    assert run.strategies.executed.issuperset(forced)
    return rows
