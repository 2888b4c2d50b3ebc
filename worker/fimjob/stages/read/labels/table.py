"""Reads the columns that a job uses from its item table (the option `labels`)."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import pyarrow as pa
from msgspec import Struct

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take
from fimjob.io.input.files.lines import Part
from fimjob.io.input.files.listing import File
from fimjob.io.input.formats.opening import open_table
from fimjob.io.input.input_statistics import UnmatchedRows
from fimjob.io.input.item_table.columns import (
    ItemColumns,
    choose_columns,
    find_key,
    get_non_property_columns,
    get_property_columns,
)
from fimjob.io.input.joins.steps import JoinStep
from fimjob.io.input.python.labels import DataWithLabels, to_item_table
from fimjob.io.input.table import InputTable, is_position
from fimjob.io.input.values import encode, join_text_columns
from fimjob.io.scratch import Blob
from fimjob.spec.input import Column, Input
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.batches import SpilledBatch
from fimjob.stages.read.blocks import cast_to_item_type
from fimjob.stages.read.joins.joiner import Joiner
from fimjob.stages.read.joins.lookup import (
    BuildLookup,
    TableBatch,
    TableSchema,
    encode_text,
    normalize_cells,
    store_table_batch,
)
from fimjob.stages.read.joins.passes import JoinPasses, log_unmatched_rows
from fimjob.stages.read.joins.tables import (
    PlannedJoin,
    SideTable,
    iter_row_batches,
    open_side_table,
    plan_joins,
    read_join_tables,
)
from fimjob.stages.read.labels.properties import store_item_property
from fimjob.stages.read.outcome import ReadOutcome
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "read"


class StoredLabels(NamedTuple):
    """The location of the job's columns, the readers' lookup table, and the properties that need no join."""

    columns: ItemColumns
    lookup: Blob | None = None
    item_properties: Sequence[tuple[str, SpilledBatch]] = ()
    side_tables: Sequence[InputTable] = ()  # the item table and all joined tables
    input_joins: Sequence[PlannedJoin] = ()  # the joins that are left to read, because their key is in the input


class LabelRows(Struct):
    """The item table rows that one task stored."""

    joined: list[TableBatch] = []
    item_properties: list[tuple[str, SpilledBatch]] = []
    unmatched_rows: list[UnmatchedRows] = []


def read_labels(run: JobContext, table: InputTable | None) -> StoredLabels:
    """Read the item table with the tables that are joined to it. `table` is the input, if it has columns."""
    side, labels_key = _open_labels(run, table)
    labels = side.table if side else None
    joins = plan_joins(run, [target for target in (table, labels) if target])
    input_joins = [join for join in joins if join.target is table]
    side_tables = [*filter(None, [labels]), *(join.side.table for join in joins)]
    columns = choose_columns(run.job, table, labels, labels_key)
    if not (side and labels):
        return StoredLabels(columns, side_tables=side_tables, input_joins=input_joins)
    # Like the item table itself, the tables that are joined to it must fit in memory.
    passes = JoinPasses(run, lookup_bytes=math.inf)
    refs = [labels.find(name, "labels") for name in _list_used_columns(columns)]
    passes.add_joins(read_join_tables(run, (join for join in joins if join.target is labels), refs))
    key = find_key(labels, labels_key, run.job.input.single_item_column)
    tasks: list[Task[LabelRows]] = [ReadLabels(file, side.options, columns, passes.steps) for file in side.files]
    with BlobScope(run, list(passes.iter_blobs())):
        outcomes = run.map(STAGE, tasks or [ReadLocalLabels(labels, key, columns, passes.steps)])
    log_unmatched_rows(run, (rows for outcome in outcomes for rows in outcome.unmatched_rows))
    batches = [batch for outcome in outcomes for batch in outcome.joined]
    schema = TableSchema.from_batches("labels", labels.source, labels.get_column_name(key), columns.joined, batches)
    with BlobScope(run, batches):
        lookup = run.map(STAGE, [BuildLookup(batches, schema)])[0] if columns.joined else None
    item_properties = [item_property for outcome in outcomes for item_property in outcome.item_properties]
    return StoredLabels(columns, lookup, item_properties, side_tables, input_joins)


def _open_labels(run: JobContext, table: InputTable | None) -> tuple[SideTable | None, Column | None]:
    """Return the item table and `labels_key`. The column names in the job's options identify a file's header."""
    options = run.job.input
    if isinstance(run.data, DataWithLabels):
        return SideTable(to_item_table(run.data.labels, _choose_value_name(run, table))), run.data.labels_key
    if not options.labels:
        return None, None
    header_names = [
        options.labels_key,
        options.single_item_column,
        *(column for columns in get_property_columns(run.job).values() for column in columns),
        *(column for column, _ in get_non_property_columns(options)),
    ]
    return open_side_table(run, "labels", options.labels, header_names), options.labels_key


def _list_used_columns(columns: ItemColumns) -> list[Column]:
    return [*columns.joined, *(name for names in columns.table_properties.values() for name in names)]


def _choose_value_name(run: JobContext, table: InputTable | None) -> Column:
    """Return a name for the values of a dict: the first item property column that is missing from `table`."""
    column_names = (
        column for columns in get_property_columns(run.job).values() for column in columns if not is_position(column)
    )
    return next((column for column in column_names if table is None or table.find_unjoined(column) is None), "label")


class ReadLabels(Task[LabelRows], frozen=True):
    """Read one file of the item table."""

    file: File
    options: Input
    columns: ItemColumns
    joins: Sequence[JoinStep]

    def run(self, context: TaskContext) -> LabelRows:
        input_options = context.job.input
        table = open_table(self.file, context.scratch, self.options)
        return _store_rows(
            context,
            table,
            find_key(table, input_options.labels_key, input_options.single_item_column),
            self.columns,
            self.joins,
        )


class ReadLocalLabels(Task[LabelRows], frozen=True):
    """Read an item table that exists only in this process."""

    local: ClassVar[bool] = True
    table: InputTable
    key: int
    columns: ItemColumns
    joins: Sequence[JoinStep]

    def run(self, context: TaskContext) -> LabelRows:
        try:
            return _store_rows(context, self.table, self.key, self.columns, self.joins)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise InvalidInput(f"cannot read `labels`: {error}") from None


def _store_rows(
    context: TaskContext, table: InputTable, key: int, columns: ItemColumns, joins: Sequence[JoinStep]
) -> LabelRows:
    outcome = ReadOutcome()
    joiner = Joiner(context, outcome, table, joins, source=0)
    key_ref = table.get_stored_column(key)
    refs = {name: table.find(name, "labels") for name in _list_used_columns(columns)}
    missing = [str(value) for value in context.job.input.missing]
    stored = LabelRows(unmatched_rows=outcome.statistics.unmatched_rows)
    for batch in iter_row_batches(context, table, [key_ref, *refs.values()], Part()):
        joiner.apply_steps(batch)
        items = encode(batch[key_ref], table.needs_normalization)
        items = items if columns.level else cast_to_item_type(context, items)
        has_item = items.codes >= 0
        items = items._replace(codes=items.codes[has_item])
        cells = {
            name: encode_text(normalize_cells(take(batch[ref], has_item), missing, table.needs_normalization))
            for name, ref in refs.items()
        }
        if columns.joined and len(items.codes):
            keys = (items.try_cast_to_integers() if table.is_untyped else items).take_values(items.codes)
            stored.joined.append(
                store_table_batch(context, keys, [cells[name] for name in columns.joined], table.is_untyped)
            )
        if columns.level and columns.table_properties:
            items = cast_to_item_type(context, encode(cells[columns.level.column]))
        for item_property, property_columns in columns.table_properties.items():
            values = encode(join_text_columns([cells[name] for name in property_columns]))
            stored.item_properties.append((item_property, store_item_property(context, item_property, items, values)))
    return stored
