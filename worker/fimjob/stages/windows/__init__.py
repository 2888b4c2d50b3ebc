"""Transforms the baskets for rules across time: each basket gets the items of its window, as window items.

The baskets are shuffled by customer and sorted by time. The later stages then mine or score ordinary `Baskets`, with
the constraint that a consequent has only window items and an antecedent has none.
"""

from collections.abc import Iterable
from operator import attrgetter

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import TEXT, remap_values
from fimjob.messages import format_count
from fimjob.offsets import compute_offsets
from fimjob.spec.window import Window
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read import Baskets, read_baskets
from fimjob.stages.read.attributes.bins import FindBinRanges
from fimjob.stages.read.batches import SpilledBatch, load_batch, store_batch
from fimjob.stages.read.blocks import load_detailed_baskets
from fimjob.stages.read.outcome import Block
from fimjob.stages.read.totals import sum_batches
from fimjob.stages.read.window_items import is_window_item, to_input_items, to_window_items
from fimjob.stages.shuffle import run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext
from fimjob.stages.windows.build import BuildWindows
from fimjob.stages.windows.shuffle import STAGE, partition_by_customer, select_customer_baskets


def read_windowed_baskets(
    run: JobContext, window: Window, find_ranges: FindBinRanges | None = None, keeps_keys: bool = False
) -> Baskets:
    """Read the input, and return the baskets whose `window` is complete, each with the items of that window."""
    window.validate_input(run.job.input)
    # Keys break ties in time, which only `next_baskets` needs.
    baskets = read_baskets(run, keeps_keys or bool(window.next_baskets), find_ranges)
    _validate_time_kinds(run, baskets, window)
    assert baskets.grouping
    item_count = sum(batch.row_count for batch in baskets.totals)
    with BlobScope(run, baskets.totals, [block.item_counts for block in baskets.blocks]):
        blocks, item_counts = _build_windows(run, baskets, window, item_count, keeps_keys)
    classes = {option: _copy_properties(run, batches) for option, batches in baskets.classes.rows.items()}
    return replace(
        baskets,
        count=sum(block.basket_count for block in blocks),
        blocks=blocks,
        totals=sum_batches(run, item_counts, key_count=1, keep_input=bool(run.job.input.group_by)),
        labels=baskets.labels and _copy_properties(run, baskets.labels),
        grouping=replace(baskets.grouping, form=baskets.grouping.form._replace(has_time=False, keeps_keys=keeps_keys)),
        classes=baskets.classes._replace(rows=classes),
        item_type=TEXT,
        window=window,
        input_item_type=baskets.item_type,
        input_item_count=item_count,
    )


def split_block(context: TaskContext, block: Block, item_type: str) -> tuple[RawBlock, RawBlock]:
    """Return the baskets of a windowed `block` and their windows, with the input's items in one shared encoding."""
    offsets, items = load_detailed_baskets(context, block).block
    is_window = is_window_item(items.values).take(items.codes)
    window_offsets = compute_offsets(is_window, np.int32)[offsets]
    items = remap_values(items.codes, to_input_items(items.values, item_type), item_type)
    return RawBlock(offsets - window_offsets, items.select(~is_window)), RawBlock(
        window_offsets, items.select(is_window)
    )


def _validate_time_kinds(run: JobContext, baskets: Baskets, window: Window) -> None:
    assert baskets.grouping
    option = f"`time_column={run.job.input.time_column}`"
    if len(baskets.grouping.time_kinds) > 1:
        raise InvalidInput(f"{option} has both dates and integers; set `date_format` if the integers are dates")
    if window.within and "integers" in baskets.grouping.time_kinds:
        raise InvalidInput(
            f"{window.format_option()} needs dates, but {option} has integers; set `date_format`, such as %Y%m%d, if "
            "they are dates, or else use `next_baskets`"
        )


def _build_windows(
    run: JobContext, baskets: Baskets, window: Window, item_count: int, keeps_keys: bool
) -> tuple[list[Block], list[SpilledBatch]]:
    """Return the new blocks, and (item, count) rows that sum to the counts of their items."""
    assert baskets.grouping
    form = baskets.grouping.form
    datasets: dict[tuple[int | str, ...], list[Block]] = {}
    group_blocks = []
    # A block without details has only empty baskets, which have no customer.
    for block in filter(attrgetter("details"), baskets.blocks):
        if form.groups and block.group is None:
            group_blocks.append(block)
        else:
            datasets.setdefault(tuple(block.group or ()), []).append(block)
    shuffled = partition_by_customer(run, list(datasets.values()), form, item_count)
    group_batches = select_customer_baskets(run, [([block], 1) for block in group_blocks], form)
    last_time = max(shuffled.last_time, group_batches.last_time)
    tasks = [
        BuildWindows(batches, form, window, last_time, item_count, keeps_keys, is_group_batch=source is group_batches)
        for source in (shuffled, group_batches)
        for batches in source.partitions
    ]
    outcomes = run_consuming_tasks(run, STAGE, tasks)
    blocks = [
        block if form.groups else replace(block, customer_partition=index)
        for index, outcome in enumerate(outcomes)
        for block in outcome.blocks
    ]
    _report_counts(run, baskets, window, (batch for task in tasks for batch in task.batches), blocks)
    if not any(outcome.has_nonempty_window for outcome in outcomes):
        run.log_note(
            f"{window.format_option()}: every window is empty, since no customer returns that soon", warning=True
        )
    return blocks, [batch for outcome in outcomes for batch in outcome.item_counts]


def _report_counts(
    run: JobContext, baskets: Baskets, window: Window, batches: Iterable[SpilledBatch], blocks: list[Block]
) -> None:
    """Report the baskets that have no customer or no complete window. Raise `InvalidInput` if no others are left."""
    customer_basket_count = sum(batch.run_count for batch in batches)
    if anonymous_count := baskets.count - customer_basket_count:
        run.log_note(
            f"left out {format_count(anonymous_count, 'basket')} with no value in `customer_column`", warning=True
        )
    if not (complete_count := sum(block.basket_count for block in blocks)):
        reason = (
            f"none is at least {window.within} before the last time in the input"
            if window.within
            else f"no customer has more than {format_count(window.next_baskets or 0, 'basket')}"
        )
        raise InvalidInput(f"no basket with a customer has a complete window for {window.format_option()}: {reason}")
    run.log_note(
        f"{window.format_option()}: {complete_count:,} of {format_count(customer_basket_count, 'basket')} have a "
        "complete window"
    )


def _copy_properties(run: JobContext, batches: list[SpilledBatch]) -> list[SpilledBatch]:
    """Return the (item, value, count) rows of `batches`, and a copy of them for the window items."""
    return batches + run.map(STAGE, [CopyProperties(batch) for batch in batches])


class CopyProperties(Task[SpilledBatch], frozen=True):
    batch: SpilledBatch

    def run(self, context: TaskContext) -> SpilledBatch:
        columns: list[pa.Array] = load_batch(context, self.batch)
        return store_batch(context, to_window_items(columns[0]), *columns[1:])
