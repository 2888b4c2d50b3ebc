"""A table in memory, in which rows are found by key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io.arrow import from_indices, to_numpy
from fimjob.io.input.joins.index import KeyIndex
from fimjob.io.input.values import EncodedItems, decode_column


class Lookup(NamedTuple):
    """Distinct `keys`, and `columns` in the same order."""

    keys: KeyIndex
    columns: Sequence[pa.Array]


def take_cells(column: pa.Array, rows: NDArray[np.int32]) -> pa.Array:
    """Return the cells at `rows`, with null for -1. A dictionary is compacted to the used values."""
    cells = column.take(from_indices(rows))
    if not pa.types.is_dictionary(cells.type):
        return cells
    if len(cells.dictionary) > len(cells):
        return decode_column(cells)
    return (
        EncodedItems(to_numpy(cells.indices.cast(pa.int32()), null=-1), cells.dictionary, "")
        .compact()
        .to_dictionary_array()
    )
