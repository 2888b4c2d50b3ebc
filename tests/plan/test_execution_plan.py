"""The planner's decisions, and that the pipeline executes them."""

import pyarrow as pa
import pytest
from msgspec.structs import replace

from fimjob.io.scratch import Scratch
from fimjob.plan.execution import AggregateStep, FilterStep, InputLifetime, RankStep, plan_execution
from fimjob.spec.loading.options import build_job
from fimjob.stages.job.groups import output
from tests.local_run import compute_result, open_run
from tests.stages.rules.harness import materialize_rows
from tests.stages.runner import make_budget

LINE_OPTIONS = {"basket_columns": ["order"], "item_column": "item"}
# No two items occur together more than once.
BASKETS = [["a", "b"], ["a", "c"], ["b", "c"], ["a"], ["b"], ["c"]]


def create_plan(kind, **options):
    return plan_execution(build_job(kind, None, options))


@pytest.mark.parametrize(
    ("options", "attempt_steps", "final_steps"),
    [
        ({"min_count": 1}, [], [AggregateStep]),
        ({"min_count": 1, "sort_by": "lift"}, [RankStep], [AggregateStep]),
        ({"min_count": 1, "sort_by": "distinct"}, [AggregateStep, RankStep], []),
        ({"min_count": 1, "min_distinct": 2, "sort_by": "lift"}, [AggregateStep, FilterStep, RankStep], []),
        ({"top_k": 5}, [], [RankStep, AggregateStep]),
        ({"top_k": 5, "sort_by": "leverage"}, [RankStep], [AggregateStep]),
    ],
)
def test_aggregates_come_last_unless_a_step_reads_them(options, attempt_steps, final_steps):
    plan = create_plan("pairs", distinct_column="customer", **LINE_OPTIONS, **options)
    assert list(map(type, plan.attempt_steps)) == attempt_steps
    assert list(map(type, plan.final_steps)) == final_steps


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("pairs", {"min_count": 1, "include": ["a"]}, InputLifetime.PREPARE),
        ("rules", {"min_count": 1, "min_confidence": 0}, InputLifetime.PREPARE),
        ("rules", {"min_count": 1, "min_confidence": 0, "include": ["a"]}, InputLifetime.RULES),
        ("pairs", {"top_k": 1}, InputLifetime.JOB),
        ("pairs", {"min_count": 1, "value_column": "price", **LINE_OPTIONS}, InputLifetime.JOB),
    ],
)
def test_the_input_is_retained_until_its_last_reader(kind, options, expected):
    assert create_plan(kind, **options).input_lifetime is expected


@pytest.mark.parametrize(
    ("options", "expected_keys"),
    [
        ({"min_support": 0.1}, [2, 2, 3]),
        ({"min_support": 0.1, "min_lift": 1}, [11, 20, 21]),
        ({"min_support": 0.1, "include": ["a"]}, None),
    ],
)
def test_groups_are_merged_only_if_the_options_allow_it(options, expected_keys):
    batching = create_plan("pairs", group_by=["store"], **LINE_OPTIONS, **options).group_batching
    assert (batching and [batching.get_batching_key(size) for size in (11, 20, 21)]) == expected_keys


def test_the_pipeline_runs_the_steps_of_the_plan_and_not_the_options():
    baskets = [["a", "b"]] * 3 + [["a", "c"]] * 2 + [["b", "c"]]
    with open_run(build_job("pairs", None, {"min_count": 1}), make_budget(), baskets) as run:
        run.execution_plan = replace(run.execution_plan, final_steps=(RankStep(top_k=2, sorts_rows=True),))
        assert [row["count"] for row in materialize_rows(run, compute_result(run))] == [3, 2]


@pytest.mark.parametrize(
    ("kind", "options", "cause", "message"),
    [
        ("pairs", {"min_count": 5}, "no_frequent_item", "the most frequent is in 3 of 6 baskets"),
        ("pairs", {"min_count": 2}, "no_pair", "the best pair of frequent items is in 1 of 6 baskets"),
        ("pairs", {"top_k": 3, "min_lift": 2}, "no_pair", "`min_lift=2.0`; the best is 0.666"),
        ("itemsets", {"min_count": 2, "include": ["a", "b"]}, "included_items_infrequent", "together in 1 of 6"),
        ("itemsets", {"min_count": 1, "min_length": 3}, "no_pair", "none of them meets `min_length=3`"),
        ("rules", {"min_count": 2, "min_confidence": 0, "include": ["a"]}, "included_item_isolated", "no other item"),
        ("rules", {"min_count": 2, "min_confidence": 0, "consequent": ["a"]}, "no_consequent_itemset", "`consequent`"),
        ("rules", {"min_count": 1, "min_confidence": 0.5}, "min_confidence", "the best is 0.333"),
        ("rules", {"min_count": 1, "min_confidence": 0, "min_lift": 1}, "min_lift", "the best is 0.666"),
        ("rules", {"min_count": 1, "min_confidence": 0, "min_improvement": 0.1}, "no_improving_rule", "shorter rules"),
        ("rules", {"top_k": 3, "min_lift": 9}, "rule_filters", "no lift exceeds 2"),
    ],
)
def test_an_empty_result_has_one_reason_and_one_warning(kind, options, cause, message):
    with open_run(build_job(kind, None, options), make_budget(), BASKETS) as run:
        result = compute_result(run)
    [warning] = run.warnings
    assert (result.row_count, result.empty_reason.cause) == (0, cause)
    assert warning.startswith("the result is empty: ") and message in warning


def test_a_deferred_group_without_rows_frees_its_database_and_is_not_explained(monkeypatch):
    freed_blobs, reasons = set(), []
    discard = Scratch.discard
    materialize = output.MaterializeRows.run

    def record_discard(scratch, blobs):
        freed_blobs.update(blobs := list(blobs))
        discard(scratch, blobs)

    def record_reason(task, context):
        reasons.append(task.rows.empty_reason)
        return materialize(task, context)

    monkeypatch.setattr(Scratch, "discard", record_discard)
    monkeypatch.setattr(output.MaterializeRows, "run", record_reason)
    orders = [index // 2 for index in range(20_000)]
    lines = pa.table({"store": [1] * len(orders), "order": orders, "item": [0, 1, 2, 3] * (len(orders) // 4)})
    job = build_job("pairs", None, {"group_by": ["store"], "min_count": 2, "min_lift": 3, **LINE_OPTIONS})
    with open_run(job, make_budget(task_bytes=1 << 18), lines) as run:
        compute_result(run)
    [reason] = reasons
    [warning] = run.warnings
    assert reason.database.segments and freed_blobs >= set(reason.database.segments)
    assert "no group has a row" in warning
