"""The interface of every tabular source, whether a file or a Python object."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import to_numpy
from fimjob.io.input.column_ref import ColumnRef, ColumnSource
from fimjob.io.input.expressions.parser import UnknownOperand, parse_expression
from fimjob.io.input.files.lines import Part
from fimjob.io.input.values import to_canonical
from fimjob.messages import format_suggestion
from fimjob.plan.memory import Budget
from fimjob.spec.input import Column, Layout

SAMPLE_ROWS = 300


class ColumnBatch(NamedTuple):
    """A batch of the requested columns by index, and the fraction of the part that has been read."""

    columns: dict[int, pa.Array]
    progress: float


class InputTable:
    """A tabular source.

    A format implements `sample` and `iter_batches`, and sets the attributes that apply to it.
    """

    source = "the data"  # how messages name the table
    names: Sequence[Column] = ()  # with no header, these are the positions from 1
    has_header = True
    constants: Mapping[str, str] = {}  # further columns from the file's path, such as year=2024
    joined: Sequence[Column] = ()  # further columns from the item table, which the reader looks up
    lookup_columns: Sequence[ColumnRef] = ()  # further columns from the tables of `join`
    needs_normalization = False  # its text may have stray spaces and decomposed accents
    is_localized = False  # a spreadsheet in a locale with a decimal comma may have written it
    is_untyped = False  # its text may represent integers
    has_typed_names = False  # a name such as "7" is never parsed as an integer
    reads_all_columns = False  # set by the reader if a column missing from `names` would lose items
    used_columns: Sequence[int] | None = None  # set by a reader that requests more columns than it uses the values of
    continuations: frozenset[int] = frozenset()  # the columns that continue the name before them, under `header_rows`
    layout: Layout | None = None  # the layout that the format itself declares
    nominal: frozenset[int] = frozenset()  # the columns whose numbers are codes, which get no bins

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first rows as text, in which a missing value is empty."""
        raise NotImplementedError

    def list_columns(self) -> list[int]:
        return []

    def estimate_overhead(self, column_count: int) -> int:
        """Return the bytes that a task needs to read `column_count` columns, regardless of batch size."""
        return 0

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        """Return the number of tasks that should read the table, if `slot_count` can run concurrently."""
        return 1

    def has_ordered_parts(self) -> bool:
        """Return whether all rows of each part precede those of the next."""
        return True

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        """Yield the rows of `part`, about `compute_batch_size` values at a time."""
        raise NotImplementedError

    def iter_matrices(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[NDArray[Any]] | None:
        """Return the rows as matrices if `columns` are stored as one numeric array, else None."""
        return None

    def find(self, column: Column, option: str) -> ColumnRef:
        """Resolve the `column` that `option` names: as a name or position if possible, else as an expression."""
        try:
            return self.find_named(column) or parse_expression(str(column), self.find_named, self.has_header)
        except UnknownOperand as error:
            raise InvalidInput(
                self.format_missing_column(error.name if isinstance(column, str) else column, option)
            ) from None

    def find_named(self, column: Column) -> ColumnRef | None:
        """Resolve a name or position. The table's own columns take precedence over `joined` ones."""
        if ref := self.find_unjoined(column):
            return ref
        for index, name in enumerate(self.joined):
            if normalize_column_name(name) == normalize_column_name(column):
                return ColumnRef(ColumnSource.ITEM_TABLE, index, name)
        return None

    def find_all(self, column: Column, option: str) -> list[ColumnRef]:
        """Resolve one column, all that a name spans through `continuations`, or all that a name with * matches."""
        if self.is_wildcard(column):
            return list(map(self.get_stored_column, match_names(str(column), self.names)))
        indices = [
            index
            for index, name in enumerate(self.names)
            if self.continuations and normalize_column_name(name) == normalize_column_name(column)
        ]
        is_span = indices and self.continuations.issuperset(indices[1:])
        return list(map(self.get_stored_column, indices)) if is_span else [self.find(column, option)]

    def is_wildcard(self, column: Column) -> bool:
        """Whether `column` has a * and matches stored columns, but is not the name of one."""
        return "*" in str(column) and bool(match_names(str(column), self.names)) and not self.find_named(column)

    def format_missing_column(self, column: Column, option: str) -> str:
        """Return the error message for a `column` that does not exist."""
        known_names = list(map(str, self._list_names()))
        hint = (
            "; positions count from 1." if is_position(column) else format_suggestion(str(column), known_names) or "."
        )
        return f"`{option}`: {self.source} has no column {column!r}{hint} {self.describe_columns()}"

    def find_unjoined(self, column: Column) -> ColumnRef | None:
        """Resolve a column that needs no item table by exact name, then by normalized name, then by position."""
        for normalize in (str, normalize_column_name):
            indices = [index for index, name in enumerate(self.names) if normalize(name) == normalize(column)]
            if len(indices) > 1:
                raise InvalidInput(f"{self.source} has several columns named {column!r}; choose one by position")
            if indices:
                return self.get_stored_column(indices[0])
            for index, key in enumerate(self.constants):
                if normalize(key) == normalize(column):
                    return ColumnRef(ColumnSource.PARTITION, index, key)
            for ref in self.lookup_columns:
                if normalize(ref.name) == normalize(column):
                    return ref
        is_valid_position = is_position(column) and 0 < int(column) <= len(self.names)
        return self.get_stored_column(int(column) - 1) if is_valid_position else None

    def get_stored_column(self, index: int) -> ColumnRef:
        return ColumnRef(ColumnSource.STORED, index, self.get_column_name(index))

    def get_column_name(self, index: int) -> Column:
        """Return a stored column's name, or its position from 1 if it is unnamed."""
        return index + 1 if self.names[index] == "" else self.names[index]

    def _list_names(self) -> list[Column]:
        return [*self.names, *self.constants, *(ref.name for ref in self.lookup_columns)]

    def describe_columns(self) -> str:
        if not self.has_header:
            first = self.sample[0] if self.sample else []
            column_list = ", ".join(f"{number} ({value[:30]!r})" for number, value in enumerate(first[:20], 1))
            return f"It seems to have no header; its columns are {column_list}."
        names = self._list_names()
        return f"Its columns are {', '.join(map(repr, names[:40]))}{', ...' if len(names) > 40 else '.'}"


def normalize_column_name(name: Column) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def match_names(pattern: str, names: Sequence[Column]) -> list[int]:
    """Return the indices of the `names` that equal `pattern` or, if none does, that match it with * as any text."""
    normalized_names = list(map(normalize_column_name, names))
    pattern = normalize_column_name(pattern)
    parts = [pattern] if pattern in normalized_names else pattern.split("*")
    regex = re.compile(".*".join(map(re.escape, parts)))
    return [index for index, name in enumerate(normalized_names) if regex.fullmatch(name)]


def is_position(column: Column) -> bool:
    return str(column).isascii() and str(column).isdigit()


def is_list(data_type: pa.DataType) -> bool:
    return hasattr(data_type, "value_field")


def compute_sample_size(column_count: int) -> int:
    """Return the number of rows to sample from a table with `column_count` columns."""
    return max(10, min(SAMPLE_ROWS, 5_000 // max(1, column_count)))


def compute_batch_size(column_count: int, budget: Budget) -> int:
    """Return the number of values per batch. It grows with `column_count` to amortize per-column overhead."""
    return max(budget.segment_size, min(8192 * column_count, budget.task_bytes // 96))


def format_sample(columns: Sequence[pa.Array]) -> list[list[str]]:
    """Format the first rows of `columns` as text, with "" for null."""
    return [list(row) for row in zip(*(_format_cells(column[:SAMPLE_ROWS]) for column in columns), strict=True)]


def _format_cells(column: pa.Array) -> list[str]:
    data_type = column.type
    if pa.types.is_nested(data_type):
        return ["[...]" if is_valid else "" for is_valid in to_numpy(column.is_valid())]
    is_builtin = pa.types.is_integer(data_type) or pa.types.is_boolean(data_type) or data_type == pa.string()
    return ["" if cell is None else str(cell) for cell in (column if is_builtin else to_canonical(column)).to_pylist()]
