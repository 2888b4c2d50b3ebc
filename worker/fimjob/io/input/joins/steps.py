"""The joins that a reader applies to each batch, and the columns that they add to its table."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from fimjob.io.input.column_ref import ColumnRef, ColumnSource
from fimjob.io.input.table import InputTable
from fimjob.io.scratch import Blob
from fimjob.spec.input import Column


class JoinStep(Struct, frozen=True):
    """One operation on a batch, by the values of its `keys`.

    - "join" adds the `columns` of the table `source`.
    - "detect" records whether the stored `columns` may be filled only once per basket.
    - "collect" stores their filled cells, and ends the batch.
    - "fill" joins those cells back to all lines of their baskets.

    A join or fill has a `lookup` of all rows, or else it is shuffled: `matches` then has the rows for each batch, by
    source and batch index, and `lookup` is empty. With neither, the step stores the batch's keys in `partition_count`
    partitions, and ends the batch.
    """

    action: Literal["join", "detect", "collect", "fill"]
    keys: Sequence[Column]
    columns: Sequence[Column]
    source: str = ""
    lookup: Blob | None = None
    matches: dict[int, dict[int, Blob]] | None = None
    partition_count: int = 1

    @property
    def is_shuffled(self) -> bool:
        return self.action in ("join", "fill") and (self.lookup is None or self.matches is not None)


def add_lookup_columns(table: InputTable, key: Column, names: Iterable[Column]) -> None:
    """Make the `names` resolvable in `table`, as columns that are looked up by its column `key`."""
    operands = (table.find(key, "join"),)
    refs = (ColumnRef(ColumnSource.LOOKUP, 0, name, operands=operands) for name in names)
    table.lookup_columns = [*table.lookup_columns, *refs]


def attach_joins(table: InputTable, steps: Iterable[JoinStep]) -> None:
    """Add the columns of `steps` to `table`, unless it is the table on which they were planned."""
    if not table.lookup_columns:
        for step in steps:
            if step.action == "join":
                add_lookup_columns(table, step.keys[0], step.columns)
