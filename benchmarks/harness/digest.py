"""A digest for comparing results. It ignores the order of rows, the order of items in a row, and the measures."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.dataset
from numpy.typing import NDArray
from pandas.util import hash_array

# The multiplier of each column's hash. A pair's two items are interchangeable, and a rule's two sides are not.
_WEIGHTS = {"items": 1, "item_a": 1, "item_b": 1, "antecedent": 1, "consequent": 3, "count": 0x9E3779B97F4A7C15}


def digest(batches: Iterable[pa.RecordBatch]) -> tuple[int, str]:
    """Return the row count and the sum of the row hashes."""
    row_count = total = 0
    for batch in batches:
        hashes = np.zeros(len(batch), np.uint64)
        for name in _WEIGHTS.keys() & batch.schema.names:
            hashes += _hash(batch[name]) * np.uint64(_WEIGHTS[name])
        row_count += len(batch)
        total += int(hash_array(hashes).sum())
    return row_count, f"{total % 2**64:016x}"


def digest_parquet(path: Path) -> tuple[int, str]:
    """Return the digest of a Parquet file or directory."""
    dataset = pyarrow.dataset.dataset(path)
    return digest(dataset.to_batches(columns=[name for name in dataset.schema.names if name in _WEIGHTS]))


def _hash(column: pa.Array) -> NDArray[np.uint64]:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(_hash(column.flatten()))])
        offsets = column.offsets.to_numpy()
        return cast(NDArray[np.uint64], np.diff(sums[offsets - offsets[0]]))
    if pa.types.is_dictionary(column.type):
        return cast(NDArray[np.uint64], _hash(column.dictionary)[column.indices.to_numpy()])
    values: Any = column.to_numpy(zero_copy_only=False)
    if pa.types.is_integer(column.type):
        values = values.astype(np.int64) + 2**40  # zero would hash to zero
    return cast(NDArray[np.uint64], hash_array(values))
