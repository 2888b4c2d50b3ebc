"""The tasks that take groups through the whole pipeline, in an `InlineRun`."""

from bisect import bisect_right
from collections import Counter
from contextlib import closing, suppress

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.errors import NotEnoughMemory, TooManyResults
from fimjob.plan.execution import ExecutionPlan
from fimjob.stages.blob_scope import LIMIT_ERRORS
from fimjob.stages.job.groups.batches import (
    Group,
    GroupBatch,
    format_group_name,
    get_group_columns,
    load_group_batch,
    store_baskets,
    store_group,
    wrap_blocks,
)
from fimjob.stages.job.groups.inline import InlineRun
from fimjob.stages.job.groups.merging import mine_merged_groups
from fimjob.stages.job.groups.output import GroupOutcome, GroupRowWriter, merge_outcomes, to_key_columns
from fimjob.stages.job.groups.properties import ItemProperties
from fimjob.stages.job.pipeline import compute_rows
from fimjob.stages.read import Baskets
from fimjob.stages.read.outcome import Block, get_basket_blobs
from fimjob.stages.rows.row_sets import InputRows
from fimjob.stages.task import Task, TaskContext

# A group whose rows would fill more chunks than this is deferred.
_MAX_CHUNKS = 4


class MineGroup(Task[GroupOutcome], frozen=True):
    """Mine one group that has blocks of its own, or defer it if it exceeds the task's budget."""

    template: Baskets
    group: Group
    input_rows: InputRows | None

    def run(self, context: TaskContext) -> GroupOutcome:
        writer = GroupRowWriter(context, get_group_columns(self.template))
        with closing(InlineRun(context, _MAX_CHUNKS * context.budget.chunk_size)) as run:
            try:
                rows = compute_rows(run, wrap_blocks(run, self.template, self.group.blocks), self.input_rows)
            except LIMIT_ERRORS as error:
                return GroupOutcome(deferred_groups=[_defer_group(context, run, self.template, self.group, error)])
            writer.add_group(run, rows, to_key_columns(self.group.key))
        return replace(writer.finish(), used=get_basket_blobs(self.group.blocks))

    def get_weight(self) -> float:
        return float(self.group.occurrence_count + self.group.basket_count)


class MineGroupBatch(Task[GroupOutcome], frozen=True):
    """Mine the small groups in one block: merged where the plan has `group_batching`, and otherwise separately."""

    template: Baskets
    block: Block
    input_rows: InputRows | None

    def run(self, context: TaskContext) -> GroupOutcome:
        columns = get_group_columns(self.template)
        writer = GroupRowWriter(context, columns)
        batch = load_group_batch(context, self.block, len(columns))
        skipped_count = int(batch.sizes.searchsorted(context.job.input.min_group_size or 1))
        skipped_sizes = Counter(batch.sizes[:skipped_count].tolist())
        skipped = [GroupOutcome.from_skipped(count, size) for size, count in skipped_sizes.items()]
        deferred_groups = self._mine_groups(context, batch.slice_groups(skipped_count, len(batch.sizes)), writer)
        outcome = merge_outcomes([writer.finish(), *skipped])
        return replace(outcome, deferred_groups=deferred_groups, used=get_basket_blobs([self.block]))

    def _mine_groups(self, context: TaskContext, batch: GroupBatch, writer: GroupRowWriter) -> list[Group]:
        """Add the rows of the groups in `batch` to `writer`, and return the groups that exceed the task's budget."""
        plan = context.execution_plan
        sizes = batch.sizes
        deferred_groups = list[Group]()
        properties = None
        with suppress(NotEnoughMemory), closing(InlineRun(context, context.budget.chunk_size)) as run:
            properties = ItemProperties(run, self.template, batch.baskets.block.items)
        if properties is None:
            if len(sizes) == 1:
                return [store_group(context, batch)]
            halves = batch.slice_groups(0, len(sizes) // 2), batch.slice_groups(len(sizes) // 2, len(sizes))
            return [group for half in halves for group in self._mine_groups(context, half, writer)]
        # Items that are exempt from `different` and `same` are identified by their text, which merging replaces.
        has_exempt_items = self.template.classes.rows and self.template.classes.exempt_columns
        start = 0
        merge_size = len(sizes) if plan.group_batching and not has_exempt_items else 1
        while start < len(sizes) and not plan.result_limit.is_exceeded(writer.row_count):
            context.check(batch.offsets[start] / batch.offsets[-1])
            end = _find_merge_end(plan, sizes, start, merge_size)
            if end == start + 1:
                deferred_groups += self._mine_group(context, properties, batch.slice_groups(start, end), writer)
            elif not mine_merged_groups(context, properties, batch.slice_groups(start, end), writer):
                merge_size = (end - start) // 2
                continue
            start = end
        return deferred_groups

    def _mine_group(
        self, context: TaskContext, properties: ItemProperties, batch: GroupBatch, writer: GroupRowWriter
    ) -> list[Group]:
        """Like `_mine_groups`, for a `batch` of one group."""
        items = batch.baskets.block.items
        codes = np.unique(items.codes)
        with closing(InlineRun(context, _MAX_CHUNKS * context.budget.chunk_size)) as run:
            try:
                baskets = store_baskets(run, self.template, batch.baskets)
                baskets = properties.attach(run, baskets, items.take_values(codes), codes)
                rows = compute_rows(run, baskets, self.input_rows)
            except LIMIT_ERRORS as error:
                return [_defer_group(context, run, self.template, store_group(context, batch), error)]
            writer.add_group(run, rows, batch.keys)
        return []

    def get_weight(self) -> float:
        return float(self.block.occurrence_count + self.block.basket_count)


def _defer_group(context: TaskContext, run: InlineRun, template: Baskets, group: Group, error: Exception) -> Group:
    """Return `group` for deferral, unless `error` is from the job's own limit, which deferral does not raise."""
    if isinstance(error, TooManyResults) and run.execution_plan.result_limit is context.execution_plan.result_limit:
        raise TooManyResults(f"in the group {format_group_name(get_group_columns(template), group.key)}, {error}")
    return group


def _find_merge_end(plan: ExecutionPlan, sizes: NDArray[np.int64], start: int, max_count: int) -> int:
    """Return the end index of the groups that can be merged with the one at `start`, at most `max_count` in total."""
    if max_count == 1 or plan.group_batching is None:
        return start + 1
    get_key = plan.group_batching.get_batching_key
    end = min(start + max_count, len(sizes))
    return bisect_right(sizes, get_key(int(sizes[start])), start, end, key=lambda size: get_key(int(size)))
