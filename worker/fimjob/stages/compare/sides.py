"""Splits baskets into the current ones and the baseline, by the flag that the read stage stores in their details."""

import numpy as np
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import to_numpy
from fimjob.messages import format_count
from fimjob.offsets import split_by_weight
from fimjob.stages.read import Baskets, create_subset
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.blocks import BlockWriter, load_detailed_baskets
from fimjob.stages.read.outcome import Block, ReadOutcome, merge_outcomes
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "compare"


def validate_sides(run: JobContext, baskets: Baskets) -> int:
    """Return the number of baskets in the baseline, and report it. Raises if either side has none."""
    flag_index = _get_flag_index(baskets)
    baseline_count = sum(run.map(STAGE, [CountBaseline(blocks, flag_index) for blocks in _group_blocks(run, baskets)]))
    option = f"`baseline={run.job.input.baseline}`"
    if baseline_count in (0, baskets.count):
        raise InvalidInput(
            f"{option} matches {'all' if baseline_count else 'none'} of the {format_count(baskets.count, 'basket')}, "
            "so there is nothing to compare; set a condition that only some baskets meet"
        )
    run.log_note(f"{option}: {baseline_count:,} baseline and {baskets.count - baseline_count:,} current baskets")
    return baseline_count


def select_side(run: JobContext, baskets: Baskets, is_baseline: bool) -> Baskets:
    """Copy the baseline or the current baskets, of which a group may have none. The caller owns the new blocks."""
    tasks = [SelectSide(blocks, _get_flag_index(baskets), is_baseline) for blocks in _group_blocks(run, baskets)]
    return create_subset(run, baskets, merge_outcomes(run.map(STAGE, tasks)))


def _get_flag_index(baskets: Baskets) -> int:
    assert baskets.grouping
    return baskets.grouping.form.baseline_detail_index


def _group_blocks(run: JobContext, baskets: Baskets) -> list[list[Block]]:
    size = max(sum(block.occurrence_count for block in baskets.blocks) // (2 * run.slots), run.budget.segment_size)
    return split_by_weight(baskets.blocks, size, lambda block: block.occurrence_count)


def _load_baseline_mask(context: TaskContext, block: Block, flag_index: int) -> NDArray[np.bool_]:
    assert block.details
    return to_numpy(load_batch(context, block.details)[flag_index]) > 0


class CountBaseline(Task[int], frozen=True):
    blocks: list[Block]
    flag_index: int

    def run(self, context: TaskContext) -> int:
        return sum(int(_load_baseline_mask(context, block, self.flag_index).sum()) for block in self.blocks)


class SelectSide(Task[ReadOutcome], frozen=True):
    """Store the baskets of `blocks` whose flag equals `is_baseline`, and count their items."""

    blocks: list[Block]
    flag_index: int
    is_baseline: bool

    def run(self, context: TaskContext) -> ReadOutcome:
        writer = BlockWriter(context, sum(block.occurrence_count for block in self.blocks))
        for index, block in enumerate(self.blocks):
            context.check(index / len(self.blocks))
            if (keep_mask := _load_baseline_mask(context, block, self.flag_index) == self.is_baseline).any():
                writer.add_detailed(load_detailed_baskets(context, block).select(keep_mask))
        return writer.finish()
