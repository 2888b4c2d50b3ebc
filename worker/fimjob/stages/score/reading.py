"""Reads the input rows once, before the baskets, so that errors in them are reported early."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take
from fimjob.io.input import input_rows
from fimjob.io.input.detection.separator import Dialect
from fimjob.io.input.files.listing import STDIN, File, list_files
from fimjob.io.input.formats.opening import open_table
from fimjob.io.input.input_rows import InputRowBatch, InputRowTable
from fimjob.io.input.python.labels import get_input_rows
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import concat_canonical, remap_values
from fimjob.io.output.commit.directory import SUMMARY
from fimjob.io.output.stored.opening import open_result
from fimjob.io.scratch import Blob
from fimjob.io.storage import open_directory
from fimjob.offsets import compute_offsets, split_lists
from fimjob.spec.input import Input
from fimjob.stages.read.blocks import cast_to_item_type
from fimjob.stages.read.copy import materialize_files
from fimjob.stages.rows.extras import pack_columns
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "read rows"


class StoredRowBatch(Struct, frozen=True):
    """A batch of input rows in scratch.

    `items` has the row index, side and code of each item occurrence, followed by the value of each code. Row indices
    include blank rows. `extra_columns` has the remaining columns, if any.
    """

    first_row: int
    row_count: int
    items: Blob
    extra_columns: Blob | None


class StoredInputRows(Struct):
    """The stored input rows. `schemas` has each distinct schema of the batches' extra columns."""

    kind: str
    extra_names: list[str]
    batches: list[StoredRowBatch] = []
    schemas: list[bytes] = []


def read_input_rows(run: JobContext, sheet: str | None) -> StoredInputRows:
    if (rows := get_input_rows(run.data)) is not None:
        return run.map(STAGE, [ReadLocalRows(rows)])[0]
    if (path := run.job.input_rows_path) is None:
        raise InvalidInput("`rows` is required")
    files = list_files([path])
    # A single Parquet file uses the input reader, which stays within the budget for any row group size.
    if path != STDIN and not sheet and not (len(files) == 1 and path.lower().endswith(".parquet")):
        [result] = run.map(STAGE, [ReadResult(path)])
        if result:
            return result
    item_columns = tuple(dict.fromkeys(chain.from_iterable(input_rows.ITEM_COLUMNS)))
    options = Input(
        encoding=run.job.input.encoding,
        missing=run.job.input.missing,
        header=True,
        ignore_columns=item_columns,
        sheet=sheet,
    )
    try:
        files = materialize_files(run, files, options)
    except InvalidInput as error:  # The option `sheet` applies to the baskets.
        raise InvalidInput(str(error).replace("`sheet=", "`rows_sheet=")) from None
    outcomes = run.map(STAGE, [ReadRowsFile(file, options) for file in files])
    if len(kinds := sorted({outcome.kind for outcome in outcomes})) > 1:
        raise InvalidInput(f"{path} holds both {kinds[0]} and {kinds[1]}; score one kind at a time")
    return StoredInputRows(
        kinds[0],
        list(dict.fromkeys(name for outcome in outcomes for name in outcome.extra_names)),
        [batch for outcome in outcomes for batch in outcome.batches],
        [schema for outcome in outcomes for schema in outcome.schemas],
    )


class ReadResult(Task[StoredInputRows | None], frozen=True):
    """Read a fimjob result, preserving its items exactly. Returns None if `path` is any other table."""

    path: str

    def run(self, context: TaskContext) -> StoredInputRows | None:
        try:
            rows = open_result(self.path)
        except InvalidInput:
            if open_directory(self.path).exists(SUMMARY):
                raise
            return None
        return _store_table(context, input_rows.from_result(rows, context.budget))


class ReadRowsFile(Task[StoredInputRows], frozen=True):
    file: File
    options: Input

    def run(self, context: TaskContext) -> StoredInputRows:
        # A single-column file has no separator to detect, and spaces in its items must not be detected as one.
        dialect = Dialect(",", None) if self.file.suffix == ".csv" else None
        table = open_table(self.file, context.scratch, self.options, dialect)
        return _store_table(context, input_rows.from_table(table, context.budget))


class ReadLocalRows(Task[StoredInputRows], frozen=True):
    """Read `rows`, an object that exists only in this process."""

    local: ClassVar[bool] = True
    rows: Any

    def run(self, context: TaskContext) -> StoredInputRows:
        try:
            return _store_table(context, input_rows.from_object(self.rows, context.budget))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise InvalidInput(f"cannot read the rows: {error}") from None


def _store_table(context: TaskContext, table: InputRowTable) -> StoredInputRows:
    stored_rows = StoredInputRows(table.kind, table.extra_columns)
    first_row = 0
    for batch in table.batches:
        context.check()
        schema = pa.schema((name, column.type) for name, column in batch.extra_columns.items()).serialize().to_pybytes()
        stored_rows.schemas += [] if schema in stored_rows.schemas else [schema]
        stored_rows.batches += _store_batch(context, batch, first_row)
        first_row += len(batch.sides[0].offsets) - 1
    return stored_rows


def _store_batch(context: TaskContext, batch: InputRowBatch, first_row: int) -> Iterator[StoredRowBatch]:
    """Store `batch` in quarters of a chunk, which also fit the smaller budget of a task that scores groups."""
    offsets = np.sum([side.offsets for side in batch.sides], axis=0)
    for start, end in split_lists(offsets, max(1, context.budget.chunk_size // 4)):
        blocks = [_slice_side(context, side, start, end) for side in batch.sides]
        sizes = np.array([len(block.items.values) for block in blocks])
        shifted = [block.items.codes + shift for block, shift in zip(blocks, compute_offsets(sizes), strict=False)]
        codes, values, _ = remap_values(
            np.concatenate(shifted), concat_canonical([block.items.values for block in blocks]), ""
        )
        rows = np.concatenate(
            [np.arange(end - start, dtype=np.int32).repeat(np.diff(block.offsets)) for block in blocks]
        )
        sides = np.arange(len(blocks), dtype=np.int8).repeat([len(block.items.codes) for block in blocks])
        extra_columns = {name: take(column, np.arange(start, end)) for name, column in batch.extra_columns.items()}
        items = context.scratch.put(rows, sides, codes.astype(np.int32), pack_columns({"": values}))
        yield StoredRowBatch(
            first_row + start,
            end - start,
            items,
            context.scratch.put(pack_columns(extra_columns)) if extra_columns else None,
        )


def _slice_side(context: TaskContext, side: RawBlock, start: int, end: int) -> RawBlock:
    """Return the lists `start` to `end` of `side`, without blank items and unused dictionary values."""
    codes = side.items.codes[side.offsets[start] : side.offsets[end]]
    offsets = compute_offsets(codes >= 0)[side.offsets[start : end + 1] - side.offsets[start]]
    return RawBlock(offsets, cast_to_item_type(context, side.items._replace(codes=codes[codes >= 0])).compact())
