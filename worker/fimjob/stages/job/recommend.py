"""The stages of a recommend job: read the baskets, index the rules, and match each block of baskets against them."""

import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.input.order_lines import OrderLineSchema
from fimjob.io.output.schema import ITEM_COLUMNS, RANK
from fimjob.messages import format_count
from fimjob.spec.recommend import Recommend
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
from fimjob.stages.read.batches import SpilledBatch, load_batch
from fimjob.stages.read.outcome import Block
from fimjob.stages.recommend.match import MatchBlocks, MatchOutcome
from fimjob.stages.recommend.matcher import Matcher
from fimjob.stages.rows.chunks import sum_row_counts
from fimjob.stages.rows.recommendations import build_recommendation_schema
from fimjob.stages.rows.row_sets import EmptyReason, MaterializedColumns, ResultRows
from fimjob.stages.shuffle import run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext


def compute_recommendations(run: JobContext, options: Recommend) -> tuple[Baskets, ResultRows]:
    """Return the baskets and, for each of them, the rules that yield its top `options.n` consequents."""
    rules = open_valid_rules(run, options)
    baskets = read_baskets(run, keeps_keys=True, find_ranges=create_bin_range_finder(run))
    assert baskets.grouping
    line_form = baskets.grouping.form
    rule_schema = pa.schema(list(rules.schema)[len(rules.columns.group_columns) :])
    key_indices = _find_key_indices(line_form, rule_schema.names)
    group_indices = find_group_indices(rules, line_form.groups)
    # A block without details has only the input's empty rows, which have no key.
    blocks = [block for block in baskets.blocks if block.details]
    matcher = create_matcher(run, rules, baskets, options)
    [detail_schema] = run.map("index", [ReadDetailSchema(blocks[0].details if blocks else None)])
    detail_types = pa.ipc.read_schema(pa.py_buffer(detail_schema)).types
    schema = build_recommendation_schema(
        pa.schema((name, detail_types[index]) for name, index in key_indices.items()), rule_schema
    )

    with BlobScope(run, matcher.rules.shards):
        outcomes = _match_blocks(run, blocks, matcher, list(key_indices.values()), group_indices)
    chunks = [chunk for outcome in outcomes for chunk in outcome.chunks]
    if chunks:
        matched_count = sum(outcome.matched_count for outcome in outcomes)
        run.log_note(f"{matched_count:,} of {format_count(baskets.count, 'basket')} got a recommendation")
    max_text_bytes = max([matcher.rules.max_text_bytes, *(outcome.max_text_bytes for outcome in outcomes)])
    return baskets, ResultRows(
        kind="rules",
        chunks=chunks,
        items=select_frequent_items(run, baskets, baskets.count + 1),  # The summary lists no items, only their number.
        basket_count=baskets.count,
        min_count=run.execution_plan.threshold.min_count,
        empty_reason=None if chunks else EmptyReason("no_matching_rule"),
        columns=MaterializedColumns(schema.serialize().to_pybytes(), max_text_bytes),
        ranking=None,
    )


def _match_blocks(
    run: JobContext, blocks: list[Block], matcher: Matcher, key_indices: list[int], group_indices: list[int]
) -> list[MatchOutcome]:
    """Select the rules of each basket. The indices refer to the detail columns of `blocks`."""
    if not matcher.rules.shards:
        return []
    add_rows = run.execution_plan.result_limit.create_counter()
    tasks = [MatchBlocks(partition, matcher, key_indices, group_indices) for partition in partition_blocks(run, blocks)]
    return run_consuming_tasks(run, "recommend", tasks, lambda outcome: add_rows(sum_row_counts(outcome.chunks)))


class ReadDetailSchema(Task[bytes], frozen=True):
    """Serialize the schema of a block's `details`, which all blocks share. For None, it has only a row number."""

    details: SpilledBatch | None

    def run(self, context: TaskContext) -> bytes:
        types = [column.type for column in load_batch(context, self.details)] if self.details else [pa.int64()]
        return bytes(pa.schema(("", data_type) for data_type in types).serialize())


def _find_key_indices(line_form: OrderLineSchema, rule_columns: list[str]) -> dict[str, int]:
    """Map each result column that identifies a basket to its index among the detail columns."""
    input_names = [*line_form.groups, *line_form.keys]
    reserved_names = {RANK, *ITEM_COLUMNS, *rule_columns, *([] if line_form.keys else ["basket"])}
    if conflicts := [name for name in input_names if name in reserved_names]:
        raise InvalidInput(
            f"recommendations keep the name {conflicts[0]!r} for a column of theirs; rename it in the input"
        )
    names = input_names if line_form.keys else [*input_names, "basket"]
    return {name: names.index(name) for name in names}
