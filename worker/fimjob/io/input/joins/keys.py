"""Resolves the keys of a `join`, and names its columns."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from fimjob.errors import InvalidInput
from fimjob.io.input.table import InputTable, is_position
from fimjob.messages import format_list
from fimjob.spec.input import Column
from fimjob.spec.joins import JoinClause


def resolve_keys(
    clause: JoinClause, table: InputTable, targets: Sequence[InputTable]
) -> tuple[InputTable, Column, Column]:
    """Return the first of `targets` that has the key, the key's name there, and its name in `table`."""
    if clause.input_key is None or clause.table_key is None:
        input_key = table_key = _infer_key(clause, table, targets)
    else:
        input_key, table_key = clause.input_key, clause.table_key
    if not ((ref := table.find_unjoined(table_key)) and ref.is_stored):
        raise InvalidInput(table.format_missing_column(table_key, "join"))
    for target in targets:
        with suppress(InvalidInput):
            target.find(input_key, "join")
            return target, input_key, table_key
    raise InvalidInput(targets[0].format_missing_column(input_key, "join"))


def _infer_key(clause: JoinClause, table: InputTable, targets: Sequence[InputTable]) -> str:
    shared_names = [str(name) for name in table.names if _is_taken(name, targets)]
    if len(shared_names) == 1:
        return shared_names[0]
    if shared_names:
        raise InvalidInput(
            f"`join`: {table.source} shares the columns {format_list(shared_names)} with the input; "
            f"name the key, as in {_format_example(clause, shared_names[0])}"
        )
    raise InvalidInput(
        f"`join`: {table.source} shares no column name with the input; name both keys, as in "
        f"{_format_example(clause, 'INPUT_COLUMN = ITS_COLUMN')}. {table.describe_columns()}"
    )


def _format_example(clause: JoinClause, keys: str) -> str:
    return repr(f"{clause.path} on {keys}") if clause.path else f"{{{keys!r}: table}}"


def assign_column_names(clause: JoinClause, table: InputTable, targets: Sequence[InputTable]) -> dict[Column, Column]:
    """Map the name by which options refer to each column to its name in `table`.

    A name that `targets` already have is prefixed with the file's, as in `aisles.name`.
    """
    prefix = PurePath(clause.path).name.partition(".")[0] or "join"
    names = map(table.get_column_name, range(len(table.names)))
    return {f"{prefix}.{name}" if is_position(name) or _is_taken(name, targets) else name: name for name in names}


def _is_taken(name: Column, targets: Sequence[InputTable]) -> bool:
    return name != "" and not is_position(name) and any(target.find_unjoined(name) for target in targets)
