"""The stages of an evaluate job: read the baskets, index the rules, and count the hits of each method."""

import math

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_texts
from fimjob.io.output.schema import EVALUATION, EVALUATION_COLUMNS
from fimjob.messages import format_count
from fimjob.spec.recommend import Evaluate
from fimjob.spec.window import Window
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.job.matching import (
    create_bin_range_finder,
    create_matcher,
    find_group_indices,
    open_valid_rules,
    partition_blocks,
)
from fimjob.stages.prepare.items import select_frequent_items
from fimjob.stages.read import Baskets, read_baskets
from fimjob.stages.read.batches import store_batch
from fimjob.stages.recommend.evaluate import EvaluateBlocks, HitCounts
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.rows.row_sets import MaterializedColumns, ResultRows
from fimjob.stages.shuffle import run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext
lazy from fimjob.stages.windows import read_windowed_baskets

STAGE = "evaluate"
_SCHEMA = pa.schema(zip(EVALUATION_COLUMNS, [pa.string(), pa.int64(), *[pa.float64()] * 3], strict=True))


def compute_evaluation(run: JobContext, options: Evaluate) -> tuple[Baskets, ResultRows]:
    """Return the baskets, and one row for each method."""
    rules = open_valid_rules(run, options)
    if not rules.has_summary:
        run.log_note("the rules have no summary with item counts, so the method `popular` is omitted", warning=True)
    baskets = _read_cases(run, rules.summary.options.window)
    group_indices = find_group_indices(rules, baskets.grouping.form.groups if baskets.grouping else [])
    matcher = create_matcher(run, rules, baskets, options, builds_popular_index=rules.has_summary)
    blocks = [block for block in baskets.blocks if block.occurrence_count]
    window_item_type = baskets.input_item_type if baskets.window else None
    tasks = [
        EvaluateBlocks(partition, matcher, group_indices, window_item_type)
        for partition in partition_blocks(run, blocks)
    ]
    with BlobScope(run, matcher.rules.shards, matcher.rules.popular_index):
        outcomes = run_consuming_tasks(run, STAGE, tasks)

    if not (case_count := sum(outcome.case_count for outcome in outcomes)):
        requirement = "an item in its window" if baskets.window else "two items"
        raise InvalidInput(
            f"there is no case to evaluate: none of {format_count(baskets.count, 'basket')} has {requirement}"
        )
    totals = {method: HitCounts() for method in (["rules", "popular"] if rules.has_summary else ["rules"])}
    for method, total in totals.items():
        for outcome in outcomes:
            total.add(getattr(outcome, method))
    items = select_frequent_items(run, baskets, baskets.count + 1)  # The summary lists no items, only their number.
    return baskets, ResultRows(
        kind=EVALUATION,
        chunks=run.map(STAGE, [StoreEvaluation(case_count, totals)]),
        items=replace(items, distinct_count=baskets.input_item_count) if baskets.window else items,
        basket_count=baskets.count,
        min_count=run.execution_plan.threshold.min_count,
        columns=MaterializedColumns(_SCHEMA.serialize().to_pybytes(), max(map(len, totals))),
        ranking=None,
    )


def _read_cases(run: JobContext, window: Window | None) -> Baskets:
    """Read the baskets, with their `window` if the rules have one."""
    if window:
        return read_windowed_baskets(run, window, create_bin_range_finder(run))
    for option in ("customer_column", "time_column"):
        if getattr(run.job.input, option) is not None:
            raise InvalidInput(f"evaluate uses `{option}` only for rules with a window, and these rules record none")
    return read_baskets(run, keeps_keys=bool(run.job.input.group_by), find_ranges=create_bin_range_finder(run))


class StoreEvaluation(Task[Chunk], frozen=True):
    """Store the result's rows. `totals` maps each method to its counts."""

    case_count: int
    totals: dict[str, HitCounts]

    def run(self, context: TaskContext) -> Chunk:
        totals = self.totals.values()
        numerators = [
            [sum(total.hits_by_rank.values()) for total in totals],
            [math.fsum(count / rank for rank, count in total.hits_by_rank.items()) for total in totals],
            [total.covered_count for total in totals],
        ]
        batch = store_batch(
            context,
            from_texts(list(self.totals)),
            from_numpy(np.full(len(totals), self.case_count, np.int64)),
            *(from_numpy(np.array(values) / self.case_count) for values in numerators),
        )
        return Chunk(ChunkLayout.COLUMNS, batch.blob, len(totals), len(totals) * len(_SCHEMA))
