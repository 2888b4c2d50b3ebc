"""Run-length encoding of columns. The lines of an order are usually adjacent, and repeat its key, time and customer."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.io.arrow import take, to_numpy
from fimjob.io.gathering import decode_runs
from fimjob.kernels.compiler.jit import Bools, Int32s

PROBED_ROWS = 1 << 10


class RunColumns(NamedTuple):
    """`run_columns` have a value for each run of `lengths` rows, and `row_columns` for each row.

    If `lengths` is None, each row is a run.
    """

    lengths: Int32s | None
    run_columns: list[pa.Array]
    row_columns: list[pa.Array]

    def get_lengths(self) -> Int32s:
        return np.ones(len(self.run_columns[0]), np.int32) if self.lengths is None else self.lengths

    def repeat(self, values: Int32s) -> Int32s:
        """Return the value of each row, given that of each run."""
        return values if self.lengths is None else decode_runs(values, self.lengths)

    def expand(self) -> list[pa.Array]:
        """Return all columns with one value for each row."""
        if self.lengths is None:
            return self.run_columns + self.row_columns
        runs = self.repeat(np.arange(len(self.lengths), dtype=np.int32))
        return [*(take(column, runs) for column in self.run_columns), *self.row_columns]

    def slice_runs(self, start: int, end: int) -> RunColumns:
        lengths, rows = self.lengths, slice(start, end)
        if lengths is not None:
            first_row = int(lengths[:start].sum())
            lengths = lengths[start:end]
            rows = slice(first_row, first_row + int(lengths.sum()))
        return RunColumns(
            lengths, [column[start:end] for column in self.run_columns], [column[rows] for column in self.row_columns]
        )


def encode_runs(run_columns: Sequence[pa.Array], row_columns: Sequence[pa.Array] = ()) -> RunColumns:
    """Merge the adjacent rows that agree in `run_columns`, unless that would not halve the first `PROBED_ROWS`."""
    is_probed_start = _find_run_starts([column[:PROBED_ROWS] for column in run_columns])
    if 2 * is_probed_start.sum() > len(is_probed_start):
        return RunColumns(None, list(run_columns), list(row_columns))
    starts = np.flatnonzero(_find_run_starts(run_columns))
    lengths = np.diff(starts, append=len(run_columns[0])).astype(np.int32)
    return RunColumns(lengths, [take(column, starts) for column in run_columns], list(row_columns))


def _find_run_starts(columns: Sequence[pa.Array]) -> Bools:
    """Return whether each row is the first, or differs from the previous one. A null equals another null."""

    def find_changes(column: pa.Array) -> Bools:
        if column.type != pa.string() and not column.null_count:
            return np.asarray((numbers := to_numpy(column))[1:] != numbers[:-1])
        is_valid = to_numpy(column.is_valid())
        return np.asarray(to_numpy(pc.not_equal(column[1:], column[:-1]), null=False) | (is_valid[1:] != is_valid[:-1]))

    return np.append(True, reduce(np.logical_or, map(find_changes, columns)))
