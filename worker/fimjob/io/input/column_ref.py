"""Resolved references to columns, and the batch of rows in which they are looked up."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum, auto
from typing import Any, Self

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.io.arrow import take
from fimjob.spec.input import Column


class ColumnSource(IntEnum):
    """What supplies a column's values."""

    PARTITION = auto()  # a `key=value` directory in the file's path
    STORED = auto()  # the table itself
    ITEM_TABLE = auto()  # the table of `labels`
    LOOKUP = auto()  # a table of `join`, in which the one operand is looked up
    COMPUTED = auto()  # an operator or function of the operands
    ITEMS = auto()  # the items of all operands, after `item_pattern`
    LITERAL = auto()  # a number in an expression, whose text is the name


class ColumnRef(Struct, frozen=True, order=True):
    """A column's `index` among those of its `source`. `name` is its position from 1 if it is unnamed.

    A column that is derived from `operands` is identified by its name instead.
    """

    source: ColumnSource
    index: int
    name: Column
    operator: str = ""
    operands: tuple[ColumnRef, ...] = ()

    @property
    def batch_key(self) -> Column:
        return self.name if self.operands else self.index

    @property
    def is_stored(self) -> bool:
        return self.source is ColumnSource.STORED

    @property
    def is_joined(self) -> bool:
        """Whether the values depend on the item table."""
        return self.depends_on(ColumnSource.ITEM_TABLE)

    def depends_on(self, source: ColumnSource) -> bool:
        return self.source is source or any(operand.depends_on(source) for operand in self.operands)

    def iter_tree(self) -> Iterator[ColumnRef]:
        """Yield this column and all that it is derived from."""
        yield self
        for operand in self.operands:
            yield from operand.iter_tree()

    def iter_operands(self) -> Iterator[ColumnRef]:
        """Yield this column or, if it is an expression, the columns and numbers in it."""
        if self.source is not ColumnSource.COMPUTED:
            yield self
            return
        for operand in self.operands:
            yield from operand.iter_operands()

    def iter_leaves(self) -> Iterator[ColumnRef]:
        return (ref for ref in self.iter_tree() if not ref.operands)


def get_indices(refs: Iterable[ColumnRef], source: ColumnSource = ColumnSource.STORED) -> list[int]:
    """Return the distinct indices of the columns of `source` that `refs` are or are derived from, in order."""
    return list(dict.fromkeys(leaf.index for ref in refs for leaf in ref.iter_tree() if leaf.source is source))


class RowBatch(Struct):
    """Columns by source and `batch_key`, so that a wide table needs no `ColumnRef` for each of its columns.

    `row_numbers` count from the start of the part, and are set only if they serve as basket keys.
    """

    columns: dict[ColumnSource, dict[Any, pa.Array]]
    row_count: int
    row_numbers: NDArray[np.int64] | None = None

    def __getitem__(self, ref: ColumnRef) -> pa.Array:
        return self.columns[ref.source][ref.batch_key]

    def __contains__(self, ref: ColumnRef) -> bool:
        return ref.batch_key in self.columns.get(ref.source, ())

    def __setitem__(self, ref: ColumnRef, column: pa.Array) -> None:
        self.columns.setdefault(ref.source, {})[ref.batch_key] = column

    def pop_column(self, ref: ColumnRef) -> pa.Array:
        return self.columns[ref.source].pop(ref.batch_key)

    def map_columns(self, transform: Callable[[pa.Array], pa.Array]) -> Self:
        columns = {
            source: {index: transform(column) for index, column in by_index.items()}
            for source, by_index in self.columns.items()
        }
        return type(self)(columns, self.row_count, self.row_numbers)

    def take_rows(self, rows: NDArray[Any]) -> Self:
        """Return the batch of `rows`, which is a mask or an array of indices."""
        return type(self)(
            self.map_columns(lambda column: take(column, rows)).columns,
            int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows),
            None if self.row_numbers is None else self.row_numbers[rows],
        )
