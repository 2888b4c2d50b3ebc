"""Python objects that a caller may pass besides the baskets: input rows, the item table and tables to join."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fimjob.errors import InvalidInput
from fimjob.io.input.python.frames import Frame, to_input_table
from fimjob.io.input.python.objects import build_column
from fimjob.io.input.table import InputTable
from fimjob.spec.input import Column
from fimjob.spec.joins import JoinClause


class DataWithLabels(NamedTuple):
    """A run's `data` if `labels` is an object, which a job cannot hold. `baskets` is None if the input is files."""

    baskets: Any
    labels: Any
    labels_key: Column | None


class DataWithRows(NamedTuple):
    """Wraps the baskets, also within `DataWithLabels`, if the job's input rows are an object."""

    baskets: Any
    rows: Any


class DataWithJoins(NamedTuple):
    """The innermost wrapper, if `join` has objects. Each comes with its position among all entries, and its keys."""

    baskets: Any
    joins: Sequence[tuple[int, JoinClause, Any]]


def get_baskets(data: Any) -> Any:
    return get_baskets(data.baskets) if isinstance(data, DataWithLabels | DataWithRows | DataWithJoins) else data


def get_join_objects(data: Any) -> Sequence[tuple[int, JoinClause, Any]]:
    if isinstance(data, DataWithLabels | DataWithRows):
        return get_join_objects(data.baskets)
    return data.joins if isinstance(data, DataWithJoins) else ()


def get_input_rows(data: Any) -> Any:
    """Return the input rows if they are an object, else None."""
    data = data.baskets if isinstance(data, DataWithLabels) else data
    return data.rows if isinstance(data, DataWithRows) else None


def to_join_table(data: Any, source: str) -> InputTable:
    """Convert an object in `join` to a table. A named pandas index becomes a column."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series) and any(data.index.names):
        is_column = set(data.index.names) <= set(getattr(data, "columns", ()))
        data = data.reset_index(drop=is_column)
    if (table := to_input_table(data)) is None:
        raise InvalidInput(f"`join` takes paths, frames, or a dict from each key to one of those, not {data!r:.60}")
    table.source = source
    return table


def to_item_table(labels: Any, default_column: Column) -> InputTable:
    """Convert `labels` to a table. The values of a flat dict or an unnamed Series become `default_column`."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(labels, pandas.Series):
        labels = labels.to_frame(default_column if labels.name is None else labels.name).reset_index(
            allow_duplicates=True
        )
    elif pandas and isinstance(labels, pandas.DataFrame) and _has_items_as_index(labels):
        labels = labels.reset_index(allow_duplicates=True)
    table = _from_mapping(labels, default_column) if isinstance(labels, Mapping) else to_input_table(labels)
    if table is None or len(table.names) < 2:
        raise InvalidInput(
            "`labels` must be a path, a dict, a pandas Series, or a frame with a column of items and at least one more"
        )
    table.source = "the `labels` table"
    return table


def _has_items_as_index(frame: Any) -> bool:
    """Return whether the index is the key. An unnamed integer index is one only if the frame has a single column."""
    index = frame.index
    if index.nlevels > 1 or index.name is not None:
        return not set(index.names) <= set(frame.columns)
    return index.dtype.kind not in "iu" or len(frame.columns) == 1


def _from_mapping(labels: Mapping[Any, Any], default_column: Column) -> InputTable:
    """Convert a mapping from each item to one value, or to a dict of values by column."""
    items = list(labels)
    values = list(labels.values())
    if not any(isinstance(value, Mapping) for value in values):
        return Frame(["", default_column], len(items), lambda index, rows: build_column((items, values)[index][rows]))
    if not all(isinstance(value, Mapping) for value in values):
        raise InvalidInput("in `labels`, some items have a dict of columns and others a single value")
    names = list(dict.fromkeys(name for value in values for name in value))

    def read_column(index: int, rows: slice) -> Any:
        return build_column([value.get(names[index - 1]) for value in values[rows]] if index else items[rows])

    return Frame(["", *map(str, names)], len(items), read_column)
