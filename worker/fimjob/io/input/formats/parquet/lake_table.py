"""A Parquet file of a Delta table, with the table's columns in place of its own."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take
from fimjob.io.input.files.delta_types import cast_stored_column, get_arrow_type, parse_partition_values
from fimjob.io.input.files.file import LakePart
from fimjob.io.input.files.lines import Part
from fimjob.io.input.table import ColumnBatch, InputTable, format_sample
from fimjob.plan.memory import Budget


class LakeTable(InputTable):
    """Adds the columns that the file omits: partition columns from the log, and later-added columns as nulls."""

    def __init__(self, stored: InputTable, lake: LakePart) -> None:
        self._stored = stored
        self._columns = lake.columns
        self._partition = dict(lake.partition)
        self.source = stored.source
        self.names = [name for name, _ in lake.columns]
        self.constants = {key: value for key, value in stored.constants.items() if key not in self._partition}
        index_by_name = {
            str(name).lower(): index for index, name in enumerate(stored.names)
        }  # Delta ignores letter case
        self._stored_index = {
            index: index_by_name[name.lower()]
            for index, (name, _) in enumerate(lake.columns)
            if name.lower() in index_by_name and name not in self._partition
        }

    @cached_property
    def sample(self) -> list[list[str]]:
        stored_indices = [self._stored_index.get(index) for index in range(len(self.names))]
        [constants] = format_sample([self._get_constant(index) for index in range(len(self.names))])
        pairs = list(zip(stored_indices, constants, strict=True))
        return [
            [value if stored_index is None else row[stored_index] for stored_index, value in pairs]
            for row in self._stored.sample
        ]

    def list_columns(self) -> list[int]:
        return [index for index, (_, delta_type) in enumerate(self._columns) if delta_type.startswith("array")]

    def estimate_overhead(self, column_count: int) -> int:
        return self._stored.estimate_overhead(column_count)

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        return self._stored.count_parts(budget, slot_count)

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        stored = {index: self._stored_index[index] for index in columns if index in self._stored_index}
        constants = {index: self._get_constant(index) for index in columns if index not in stored}
        # The stored table sizes a batch by its own columns alone.
        max_rows = max(1, budget.segment_size // len(constants)) if len(constants) > 2 else 1 << 31
        for batch, progress in self._stored.iter_batches(list(stored.values()) or [0], part, budget):
            for start in range(0, row_count := len(next(iter(batch.values()))), max_rows):
                zero_indices = np.zeros(min(max_rows, row_count - start), np.int32)
                stored_columns = {
                    index: self._cast_column(batch[stored_index].slice(start, max_rows), index)
                    for index, stored_index in stored.items()
                }
                yield ColumnBatch(
                    stored_columns | {index: take(value, zero_indices) for index, value in constants.items()}, progress
                )

    def _cast_column(self, column: pa.Array, index: int) -> pa.Array:
        name, delta_type = self._columns[index]
        try:
            return cast_stored_column(column, delta_type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InvalidInput(f"{self.source}: {name!r} does not match its Delta type {delta_type}: {error}") from None

    def _get_constant(self, index: int) -> pa.Array:
        """Return, as an array of length 1, the value of a column that the file does not store."""
        name, delta_type = self._columns[index]
        if not (text := self._partition.get(name)):
            return pa.nulls(1, get_arrow_type(delta_type))
        value = parse_partition_values([text], delta_type)
        return value.dictionary_encode() if value.type == pa.string() else value
