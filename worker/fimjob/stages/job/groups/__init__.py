"""`group_by`: runs `compute_rows` for each group, and concatenates the rows of all groups into one result.

Most groups are mined inside tasks, in parallel with each other. A group that would delay the others, or that exceeds
the budget of a task, is deferred, and is then mined with all threads and pods.
"""

from msgspec.structs import replace

from fimjob.errors import FimjobError, InvalidInput
from fimjob.messages import format_count
from fimjob.stages.blob_scope import BlobScope, free_blobs
from fimjob.stages.job.groups.batches import (
    Group,
    GroupKey,
    find_large_groups,
    format_group_name,
    get_group_columns,
    wrap_blocks,
)
from fimjob.stages.job.groups.output import GroupOutcome, MaterializeRows, merge_outcomes
from fimjob.stages.job.groups.tasks import MineGroup, MineGroupBatch
from fimjob.stages.job.pipeline import compute_rows
from fimjob.stages.job.window_items import restore_input_items
from fimjob.stages.prepare.histogram import build_count_histogram
from fimjob.stages.prepare.items import Items, select_frequent_items
from fimjob.stages.read import Baskets
from fimjob.stages.read.order_lines.by_group import MIN_GROUP_BATCH_SIZE
from fimjob.stages.read.outcome import get_basket_blobs
from fimjob.stages.rows.chunks import sum_row_counts
from fimjob.stages.rows.row_sets import EmptyReason, InputRows, MaterializedColumns, ResultRows
from fimjob.stages.rows.rule_chunks import group_chunks_by_slots
from fimjob.stages.shuffle import run_consuming_tasks
from fimjob.stages.task import JobContext, Task
lazy from fimjob.stages.compare.sides import select_side

STAGE = "mine groups"
_MAX_SUMMARY_ITEMS = 1000


def compute_group_rows(run: JobContext, baskets: Baskets, input_rows: InputRows | None) -> ResultRows:
    """Compute the rows of every group, with the columns of `group_by` in front."""
    template = replace(baskets, blocks=[], totals=[])
    current = baskets
    if run.execution_plan.baseline_step:  # The summary has the counts of the current baskets.
        current = select_side(run, baskets, is_baseline=False)
        free_blobs(run, get_basket_blobs(current.blocks))
    counter = _RowCounter(run, baskets)
    min_size = run.job.input.min_group_size or 1
    groups = sorted(find_large_groups(baskets), key=lambda group: -group.occurrence_count)
    outcomes = [GroupOutcome.from_skipped(1, group.basket_count) for group in groups if group.basket_count < min_size]
    groups = [group for group in groups if group.basket_count >= min_size]
    occurrence_count = sum(block.occurrence_count for block in baskets.blocks)
    max_task_size = max(min(MIN_GROUP_BATCH_SIZE, run.budget.segment_size), occurrence_count // (2 * run.slots))
    tasks: list[Task[GroupOutcome]] = [
        *(MineGroup(template, group, input_rows) for group in groups if group.occurrence_count <= max_task_size),
        *(MineGroupBatch(template, block, input_rows) for block in baskets.blocks if block.group is None),
    ]
    outcomes += run_consuming_tasks(run, STAGE, tasks, counter.add_outcome)
    deferred_groups = [group for group in groups if group.occurrence_count > max_task_size]
    deferred_groups += [group for outcome in outcomes for group in outcome.deferred_groups]
    # The group with the longest baskets is the most likely to exceed a limit, which then fails the job early.
    for group in sorted(deferred_groups, key=lambda group: -group.occurrence_count / group.basket_count):
        outcomes += _mine_deferred_group(run, template, group, input_rows, counter)
    result = _create_result(run, current, input_rows, merge_outcomes(outcomes))
    return restore_input_items(run, baskets, result) if baskets.window else result


def _mine_deferred_group(
    run: JobContext, template: Baskets, group: Group, input_rows: InputRows | None, counter: _RowCounter
) -> list[GroupOutcome]:
    """Mine one group with all threads and pods, and materialize its rows in parallel."""
    columns = list(get_group_columns(template))
    try:
        rows = compute_rows(run, wrap_blocks(run, template, group.blocks), input_rows)
    except FimjobError as error:
        raise type(error)(f"in the group {format_group_name(columns, group.key)}, {error}") from None
    counter.add_rows(rows.row_count, group.key, rows.row_count)
    with BlobScope(run, rows.blobs, get_basket_blobs(group.blocks)):
        partitions = group_chunks_by_slots(run, rows.chunks) or [[]]
        tasks = [MaterializeRows(replace(rows, chunks=chunks), columns, group.key) for chunks in partitions]
        outcomes = run_consuming_tasks(run, STAGE, tasks)
    return [GroupOutcome(group_count=1, non_empty_group_count=int(rows.row_count > 0)), *outcomes]


class _RowCounter:
    """Enforces `max_results` on the rows of all groups together."""

    def __init__(self, run: JobContext, baskets: Baskets) -> None:
        self._limit = run.execution_plan.result_limit
        self._columns = get_group_columns(baskets)
        self._row_count = self._max_group_rows = 0
        self._max_group_key: GroupKey = []

    def add_outcome(self, outcome: GroupOutcome) -> None:
        self.add_rows(sum_row_counts(outcome.chunks), outcome.max_group_key, outcome.max_group_rows)

    def add_rows(self, row_count: int, max_group_key: GroupKey, max_group_rows: int) -> None:
        """Count `row_count` rows, of which the group `max_group_key` has the most, `max_group_rows`."""
        self._row_count += row_count
        if max_group_rows > self._max_group_rows:
            self._max_group_key = max_group_key
            self._max_group_rows = max_group_rows
        if self._limit.is_exceeded(self._row_count):
            name = format_group_name(self._columns, self._max_group_key)
            description = (
                f"{self._limit.description} together, and the group {name} "
                f"has the most so far, {self._max_group_rows:,}"
            )
            hint = f"{self._limit.hint}, or skip small groups with `min_group_size`"
            replace(self._limit, description=description, hint=hint).check_rows(self._row_count)


def _create_result(run: JobContext, baskets: Baskets, input_rows: InputRows | None, total: GroupOutcome) -> ResultRows:
    """Report how many groups were mined and skipped, and describe the rows of all of them."""
    if total.schema is None or total.min_count is None:
        option = f"`min_group_size={run.job.input.min_group_size}`"
        raise InvalidInput(f"no group has {option} baskets; the largest has {total.max_skipped_size:,}")
    run.log_note(f"{format_count(total.group_count, 'group')}, {total.non_empty_group_count:,} of them with rows")
    if total.skipped_group_count:
        skipped_groups = format_count(total.skipped_group_count, "group")
        run.log_note(
            f"`min_group_size` skipped {skipped_groups} with {format_count(total.skipped_basket_count, 'basket')}"
        )
    kind = input_rows.kind if input_rows else run.job.kind
    empty_reason = (input_rows and input_rows.empty_reason) or EmptyReason("no_group_row")
    return ResultRows(
        kind=kind,
        chunks=total.chunks,
        items=_select_summary_items(run, baskets),
        basket_count=baskets.count,
        min_count=total.min_count,
        empty_reason=None if total.chunks else empty_reason,
        columns=MaterializedColumns(total.schema, total.max_text_bytes),
        ranking=run.job.get_ranking(kind),
        group_count=total.group_count,
        skipped_group_count=total.skipped_group_count,
        skipped_basket_count=total.skipped_basket_count,
    )


def _select_summary_items(run: JobContext, baskets: Baskets) -> Items:
    """Select at most `_MAX_SUMMARY_ITEMS` of the most frequent items of all groups together."""
    histogram = build_count_histogram(run, baskets)
    selected_count = 0
    min_count = baskets.count + 1
    for count, item_count in zip(histogram.counts, histogram.item_counts, strict=True):
        if (selected_count := selected_count + item_count) > _MAX_SUMMARY_ITEMS:
            break
        min_count = count
    return select_frequent_items(run, baskets, min_count)
