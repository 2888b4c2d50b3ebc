"""Opens the tables of `join`, resolves their keys, and stores the columns that the job uses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import ClassVar, NamedTuple

import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take, to_numpy
from fimjob.io.input.column_ref import ColumnRef, ColumnSource, RowBatch, get_indices
from fimjob.io.input.files.lines import Part
from fimjob.io.input.files.listing import File, list_files
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.io.input.formats.opening import open_table
from fimjob.io.input.joins.keys import assign_column_names, resolve_keys
from fimjob.io.input.joins.steps import JoinStep, add_lookup_columns
from fimjob.io.input.python.labels import get_join_objects, to_join_table
from fimjob.io.input.table import InputTable, is_position
from fimjob.io.input.values import normalize_key
from fimjob.spec.input import Column, Input
from fimjob.spec.joins import JoinClause
from fimjob.stages.read.copy import materialize_files
from fimjob.stages.read.joins.lookup import TableBatch, TableSchema, normalize_cells, store_table_batch
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "read"


class SideTable(NamedTuple):
    """A table besides the input: its largest file as `table`, and all its `files`. A Python object has no files."""

    table: InputTable
    files: Sequence[File] = ()
    options: Input = Input()


class PlannedJoin(NamedTuple):
    """A table that is joined to `target`. `columns` maps each name for options to the name in the table."""

    side: SideTable
    target: InputTable
    input_key: Column
    table_key: Column
    columns: Mapping[Column, Column]


class StoredJoin(NamedTuple):
    """A step that has no lookup yet, and the rows for it."""

    step: JoinStep
    schema: TableSchema
    batches: list[TableBatch]


def open_side_table(
    run: JobContext, option: str, path: str, header_names: Iterable[Column | None], has_header: bool | None = None
) -> SideTable:
    """Open the table at `path`. Any of `header_names` identifies its header."""
    input_options = run.job.input
    names = tuple(name for name in header_names if name is not None)
    options = Input(
        encoding=input_options.encoding, missing=input_options.missing, ignore_columns=names, header=has_header
    )
    files = materialize_files(run, list_files([path]), options)
    table = open_table(max(files, key=lambda file: file.size), run.scratch, options)
    if not table.names:
        raise InvalidInput(f"`{option}`: {table.source} is empty")
    return SideTable(table, [file for file in files if file.size], options)


def plan_joins(run: JobContext, targets: Sequence[InputTable]) -> list[PlannedJoin]:
    """Join each table to the first of `targets` that has its key, and make all its columns resolvable there."""
    entries: list[tuple[JoinClause, object]] = [(clause, None) for clause in run.job.input.joins]
    for position, clause, data in get_join_objects(run.data):
        entries.insert(position, (clause, data))
    if entries and not targets:
        raise InvalidInput("`join` needs a table with columns, such as a DataFrame; a table of items is `labels`")
    planned = []
    for number, (clause, data) in enumerate(entries, 1):
        if data is None:
            has_header = None if is_position(clause.table_key or "") else True
            names = [clause.table_key] if clause.table_key else chain(*(target.names for target in targets))
            side = open_side_table(run, "join", clause.path, names, has_header)
        else:
            side = SideTable(to_join_table(data, f"table {number} of `join`"))
        target, input_key, table_key = resolve_keys(clause, side.table, targets)
        columns = assign_column_names(clause, side.table, targets)
        add_lookup_columns(target, input_key, columns)
        planned.append(PlannedJoin(side, target, input_key, table_key, columns))
    return planned


def read_join_tables(run: JobContext, joins: Iterable[PlannedJoin], refs: Iterable[ColumnRef]) -> Iterator[StoredJoin]:
    """Store the columns of `joins` that `refs` depend on."""
    used_names = {node.name for ref in refs for node in ref.iter_tree() if node.source is ColumnSource.LOOKUP}
    for join in joins:
        table, files, options = join.side
        if not (columns := {name: own_name for name, own_name in join.columns.items() if name in used_names}):
            run.log_note(f"`join` skipped {table.source}, because no option names a column of it", warning=True)
            continue
        names = [join.table_key, *columns.values()]
        # A part of a text file may start inside a quoted cell.
        part_count = (
            table.count_parts(run.budget, run.slots) if len(files) == 1 and not isinstance(table, TextTable) else 1
        )
        tasks: list[Task[list[TableBatch]]] = [
            ReadJoinFile(file, options, Part(index, part_count), names) for file in files for index in range(part_count)
        ]
        batches = list(chain(*run.map(STAGE, tasks or [ReadJoinObject(table, names)])))
        schema = TableSchema.from_batches("join", table.source, join.table_key, names[1:], batches)
        yield StoredJoin(JoinStep("join", [join.input_key], list(columns), table.source), schema, batches)


def iter_row_batches(
    context: TaskContext, table: InputTable, refs: Sequence[ColumnRef], part: Part
) -> Iterator[RowBatch]:
    """Yield batches of a `SideTable` with the stored columns that `refs` depend on."""
    for columns, progress in table.iter_batches(get_indices(refs), part, context.budget):
        context.check(progress)
        yield RowBatch({ColumnSource.STORED: columns}, len(next(iter(columns.values()))))


class ReadJoinFile(Task[list[TableBatch]], frozen=True):
    """Store the columns `names` of one part of a file. The first is the key."""

    file: File
    options: Input
    part: Part
    names: Sequence[Column]

    def run(self, context: TaskContext) -> list[TableBatch]:
        return _store_rows(context, open_table(self.file, context.scratch, self.options), self.names, self.part)


class ReadJoinObject(Task[list[TableBatch]], frozen=True):
    """The same for a table that exists only in this process."""

    local: ClassVar[bool] = True
    table: InputTable
    names: Sequence[Column]

    def run(self, context: TaskContext) -> list[TableBatch]:
        try:
            return _store_rows(context, self.table, self.names, Part())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise InvalidInput(f"cannot read {self.table.source}: {error}") from None


def _store_rows(context: TaskContext, table: InputTable, names: Sequence[Column], part: Part) -> list[TableBatch]:
    refs = [table.find(name, "join") for name in names]
    missing = [str(value) for value in context.job.input.missing]
    stored = []
    for batch in iter_row_batches(context, table, refs, part):
        keys, *columns = (normalize_cells(batch[ref], missing, table.needs_normalization) for ref in refs)
        keys = normalize_key(keys, table.needs_normalization)
        if (has_key := to_numpy(keys.is_valid())).any():
            keys, *columns = (take(column, has_key) for column in (keys, *columns))
            stored.append(store_table_batch(context, keys, columns, table.is_untyped))
    return stored
