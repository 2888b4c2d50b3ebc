"""Estimates the distinct rows of a stream that does not fit in memory, so that an error can name a sufficient limit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io.arrow import compute_string_bytes, to_numpy
from fimjob.io.input.values import compute_hash_keys
from fimjob.stages.shuffle import hash_rows

# The standard error is 1 / sqrt(_SAMPLE_SIZE), or 0.4%, and the margin is more than ten times that.
_SAMPLE_SIZE = 1 << 16
_MARGIN = 1.05
# The shuffle has partitioned rows by the hashes of the first levels, so those would give a biased sample.
_HASH_LEVEL = 1 << 10


class Cardinality(NamedTuple):
    """The number of distinct rows, and the bytes of their text."""

    row_count: int
    text_bytes: int


def estimate_cardinality(batches: Iterable[Sequence[pa.Array]]) -> Cardinality:
    """Estimate from the k minimum hash values, with a margin. The columns are canonical or dictionary-encoded."""
    hashes = np.zeros(0, np.uint32)
    sizes = np.zeros(0, np.int64)
    for columns in batches:
        batch_hashes = hash_rows([_to_hash_keys(column) for column in columns], _HASH_LEVEL)
        is_candidate = batch_hashes <= (hashes[-1] if len(hashes) == _SAMPLE_SIZE else np.iinfo(np.uint32).max)
        hashes, indices = np.unique(np.append(hashes, batch_hashes[is_candidate]), return_index=True)
        sizes = np.append(sizes, np.sum([compute_string_bytes(column)[is_candidate] for column in columns], axis=0))
        hashes = hashes[:_SAMPLE_SIZE]
        sizes = sizes[indices[:_SAMPLE_SIZE]]
    scale = _MARGIN * (2**32 / int(hashes[-1]) if len(hashes) == _SAMPLE_SIZE else 1)
    return Cardinality(int(scale * len(hashes)), int(scale * sizes.sum()))


def _to_hash_keys(column: pa.Array) -> NDArray[np.int64]:
    if pa.types.is_dictionary(column.type):
        return np.append(compute_hash_keys(column.dictionary)[0], 0).take(
            to_numpy(column.indices.cast(pa.int32()), null=-1)
        )
    return compute_hash_keys(column)[0]
