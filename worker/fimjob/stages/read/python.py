"""Reads the object that a Python caller passed."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.input.detection.results import build_mining_result_error
from fimjob.io.input.files.lines import Part
from fimjob.io.input.item_columns import apply_item_pattern
from fimjob.io.input.item_table.columns import get_property_columns
from fimjob.io.input.joins.steps import JoinStep
from fimjob.io.input.order_lines import build_line_schema, build_row_keys, to_order_lines
from fimjob.io.input.python.frames import Frame, concatenate_frames, to_input_table
from fimjob.io.input.python.labels import DataWithLabels, get_baskets
from fimjob.io.input.python.objects import read_iterable
from fimjob.io.input.python.sparse import is_sparse_frame, is_sparse_matrix, read_sparse, read_sparse_frame
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.readers.base import ReadConfig
from fimjob.io.input.table import InputTable
from fimjob.spec.input import BASKET_CONDITION_OPTIONS
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.blocks import BlockWriter
from fimjob.stages.read.joins.replay import StoredTable
from fimjob.stages.read.labels.join import open_join
from fimjob.stages.read.labels.table import read_labels
from fimjob.stages.read.outcome import ReadOutcome, merge_outcomes
from fimjob.stages.read.table import ReadPlan, build_number_format, plan_read, read_part, store_rows
from fimjob.stages.task import JobContext, Task, TaskContext
lazy from fimjob.io.output.stored.result_data import ResultData

_COLUMN_OPTIONS = (
    *("basket_columns", "item_column", "ignore_columns", "attribute_columns", "bins"),
    *("where", *BASKET_CONDITION_OPTIONS, "item_separator", "present"),
    *("group_by", "baseline", "value_column", "distinct_column", "time_column"),
)
# With fewer occurrences than this, a part is counted faster than another thread could start.
_MIN_PART_OCCURRENCES = 1 << 21


class ReadLocal(Task[ReadOutcome], frozen=True):
    """Read objects that exist only in this process."""

    local: ClassVar[bool] = True
    read: Callable[[BlockWriter], None]
    expected: int = 0

    def run(self, context: TaskContext) -> ReadOutcome:
        writer = BlockWriter(context, self.expected)
        try:
            self.read(writer)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise InvalidInput(f"cannot read the data: {error}") from None
        return writer.finish()


def read_python(run: JobContext, keeps_keys: bool) -> tuple[ReadOutcome, ReadPlan]:
    """Read `run.data`, and return the outcome and the `ReadPlan`."""
    data = get_baskets(run.data)
    options = run.job.input
    size = run.budget.segment_size
    column_options = [name for name in _COLUMN_OPTIONS if getattr(options, name) not in (None, ())]
    if not (options.labels or isinstance(run.data, DataWithLabels)):
        column_options += get_property_columns(run.job)
    # For data without columns, the conditions apply to the item table.
    elif not is_sparse_frame(data):
        column_options = [name for name in column_options if name not in ("where", *BASKET_CONDITION_OPTIONS)]
    sources: list[Iterable[RawBlock]]
    expected = 0
    gaps = array("q")
    if isinstance(data, ResultData):
        raise build_mining_result_error("the data")
    if not column_options and not options.missing and options.layout in (None, "one-hot") and is_sparse_frame(data):
        sources = [read_sparse_frame(data, size)]
        description = "one-hot, one column an item"
    elif (table := to_input_table(data := concatenate_frames(data))) is not None:
        if not table.names:
            raise InvalidInput("the input has no baskets: the table has no columns")
        return _read_table(run, table, keeps_keys)
    elif column_options:
        raise InvalidInput(f"`{column_options[0]}` needs a table with columns, such as a DataFrame")
    elif is_sparse_matrix(data) and data.ndim == 2 and not options.missing and options.layout in (None, "one-hot"):
        if data.format != "csr" and data.nnz > 1 << 16:
            run.budget.require(32 * data.nnz, f"converting a {data.format} matrix to CSR, which is read in place")
        matrix = data.tocsr()
        part_count = max(1, min(run.budget.threads, matrix.nnz // _MIN_PART_OCCURRENCES))
        sources = [read_sparse(matrix, Part(index, part_count), size) for index in range(part_count)]
        description = "one-hot, one column an item"
        expected = matrix.nnz // part_count
    elif (
        isinstance(data, Iterable)
        and not isinstance(data, Mapping | bytes)
        and not is_sparse_matrix(data)
        and options.layout in (None, "baskets", "list")
    ):
        sources = [read_iterable(data, size, options, gaps if keeps_keys else None)]
        description = "one basket an element"
    else:
        raise InvalidInput(
            f"cannot read a {type(data).__name__}{f' as `layout={options.layout}`' if options.layout else ''}; "
            "pass a path, a DataFrame, a sparse matrix or an iterable of baskets"
        )
    labels = read_labels(run, None)
    config = ReadConfig("baskets", (), build_line_schema(options, (), (), keeps_keys), labels.columns, labels.lookup)
    config = config._replace(number_format=build_number_format(labels.side_tables, options))
    tasks = [
        ReadLocal(partial(_store_blocks, blocks, config, index, gaps), expected) for index, blocks in enumerate(sources)
    ]
    return merge_outcomes(run.map("read", tasks)), ReadPlan(config, description, item_properties=labels.item_properties)


def _read_table(run: JobContext, table: InputTable, keeps_keys: bool) -> tuple[ReadOutcome, ReadPlan]:
    read_plan, passes = plan_read(run, table, keeps_keys)
    copy = StoredTable(run, table) if passes.may_repeat and not isinstance(table, Frame) else None
    table = copy or table
    part_count = table.count_parts(run.budget, run.budget.threads)

    def read_pass(steps: Sequence[JoinStep]) -> ReadOutcome:
        read = partial(read_part, table=table, config=read_plan.config._replace(joins=steps))
        tasks = [ReadLocal(partial(read, part=Part(index, part_count), source=index)) for index in range(part_count)]
        return merge_outcomes(run.map("read", tasks))

    with BlobScope(run, copy.blobs if copy else None):
        return passes.read_all(read_pass), read_plan


def _store_blocks(
    blocks: Iterable[RawBlock], config: ReadConfig, source: int, gaps: Sequence[int], writer: BlockWriter
) -> None:
    """Store `blocks`. `gaps` locates the null baskets that `read_iterable` skipped, which each use a row number."""
    missing = [str(value) for value in writer.context.job.input.missing]
    row_count = 0
    join = open_join(writer, config)
    for offsets, items in blocks:
        block = RawBlock(
            offsets, apply_item_pattern(items.mask_missing(missing), writer.context.job.input.item_pattern)
        )
        keep_mask = np.ones(len(offsets) - 1, bool)
        if join:
            block, keep_mask = join.join_baskets(block, keep_mask)
            block = block.select(keep_mask)
        if config.form:
            row_indices = row_count + np.flatnonzero(keep_mask)
            keys = build_row_keys(source, row_indices + np.searchsorted(gaps, row_indices, "right"))
            store_rows(writer, to_order_lines(block, keys), config, untyped=False)
        else:
            writer.add(block)
        row_count += len(offsets) - 1
    writer.outcome.statistics.rows_by_source.append((source, row_count + len(gaps)))
