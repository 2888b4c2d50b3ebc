"""Opens the input rules, and normalizes them to the schema of a rules result with list-typed sides."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy
from fimjob.io.input import input_rows
from fimjob.io.input.python.labels import get_input_rows
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import decode_column
from fimjob.io.output.columns import decode_batch, decode_schema, flatten_column
from fimjob.io.output.schema import RANK, SIDE_COLUMNS, get_label_column
from fimjob.io.output.stored.opening import open_result
from fimjob.io.output.stored.result_data import ResultData, RowGroup, to_row_groups
from fimjob.offsets import compute_offsets
from fimjob.plan.memory import Budget
from fimjob.stages.read.attributes.bins import BinRanges, collect_bin_ranges
from fimjob.stages.task import ExecutionContext, Task, TaskContext

SIDES = SIDE_COLUMNS["rules"]
# The columns of flat rules that become lists, with their new names.
_FLAT_COLUMNS = {side: side for side in SIDES} | {
    get_label_column(side, has_single_items=True): get_label_column(side, has_single_items=False) for side in SIDES
}


def open_input_rules(context: ExecutionContext) -> ResultData:
    """Open the job's rules: a stored result, or a result or a data frame passed from Python."""
    if (rules := get_input_rows(context.data)) is None:
        if context.job.input_rows_path is None:
            raise InvalidInput("`rules` is required")
        return normalize_rules(open_result(context.job.input_rows_path))
    if isinstance(rules, ResultData):
        return normalize_rules(rules)
    return normalize_rules(_from_frame(rules, context.budget))


class FindRuleBinRanges(Task[BinRanges], frozen=True):
    columns: Sequence[str]

    def run(self, context: TaskContext) -> BinRanges:
        def iter_items() -> Iterator[pa.Array]:
            for read in open_input_rules(context).row_groups():
                context.check()
                yield from (decode_column(flatten_column(side).unique()) for side in read(SIDES).columns)

        return collect_bin_ranges(iter_items(), self.columns)


def normalize_rules(rows: ResultData) -> ResultData:
    """Return `rows` with a decoded schema. The sides of flat rules become lists, and their rank column is dropped."""
    schema = decode_schema(rows.schema)
    if (kind := "recommendations" if rows.summary.job_kind == "recommend" else rows.summary.kind) != "rules":
        raise InvalidInput(f"recommendations come from rules, and this result holds {kind}")
    if pa.types.is_list(schema.field("antecedent").type):
        return rows._replace(schema=schema)

    def read_as_lists(read: RowGroup, columns: Sequence[str] | None) -> pa.RecordBatch:
        batch = _wrap_sides_in_lists(decode_batch(read(None)))
        return batch if columns is None else batch.select(columns)

    empty_batch = pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)
    return rows._replace(
        schema=_wrap_sides_in_lists(empty_batch).schema,
        row_groups=lambda: (functools.partial(read_as_lists, row_group) for row_group in rows.row_groups()),
    )


def _wrap_sides_in_lists(rules: pa.RecordBatch) -> pa.RecordBatch:
    offsets = from_numpy(np.arange(len(rules) + 1, dtype=np.int32))
    return pa.record_batch(
        {
            _FLAT_COLUMNS.get(name, name): pa.ListArray.from_arrays(offsets, column)
            if name in _FLAT_COLUMNS
            else column
            for name, column in zip(rules.schema.names, rules.columns, strict=True)
            if name != RANK
        }
    )


def _from_frame(frame: Any, budget: Budget) -> ResultData:
    """Convert a data frame of rules. Its group columns are the non-measure columns before `count`."""
    table = input_rows.from_object(frame, budget)
    if table.kind != "rules" or "count" not in table.extra_columns:
        raise InvalidInput("a frame of rules needs the columns antecedent, consequent and count")
    groups = [
        name
        for name in table.extra_columns[: table.extra_columns.index("count")]
        if name not in input_rows.NUMERIC_COLUMN_TYPES
    ]
    tables = []
    for sides, extra_columns in table.batches:
        columns = {name: extra_columns[name] for name in groups if name in extra_columns}
        columns |= dict(zip(SIDES, map(_to_list_array, sides), strict=True), count=extra_columns["count"])
        tables.append(pa.table(columns | {name: column for name, column in extra_columns.items() if name != RANK}))
    if not tables:
        raise InvalidInput("the frame of rules has no rows")
    try:
        rules = pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InvalidInput(f"a column of the rules mixes numbers and text: {error}") from None
    return ResultData.from_rows(rules.schema, to_row_groups(rules.to_batches()), len(rules), "the frame of rules")


def _to_list_array(side: RawBlock) -> pa.Array:
    """Convert `side` to a list array without blank items."""
    non_null = side.items.codes >= 0
    offsets = compute_offsets(non_null, np.int32)[side.offsets]
    return pa.ListArray.from_arrays(from_numpy(offsets), side.items.take_values(side.items.codes[non_null]))
