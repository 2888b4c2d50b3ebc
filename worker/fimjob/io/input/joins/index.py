"""A reusable hash index of keys. Arrow would rebuild its hash table for every batch."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io.arrow import take, to_numpy
from fimjob.io.input.values import TEXT, compute_hash_keys
from fimjob.kernels.read.group import find_in_buckets, sort_by_group, update_hashes

# Limits the size of the temporary arrays of a lookup.
_LOOKUP_BATCH_SIZE = 1 << 15


class KeyIndex(NamedTuple):
    """Canonical keys, sorted by their hash's bucket. Bucket b has the rows `starts[b]` to `starts[b + 1]`."""

    keys: pa.Array
    starts: NDArray[np.int32]

    @classmethod
    def from_keys(cls, keys: pa.Array) -> tuple[KeyIndex, NDArray[np.int32]]:
        """Return the index, and the original position in `keys` of each of its rows. `keys` must have no nulls."""
        starts = np.zeros(len(keys) + 2, np.int32)
        order = np.empty(len(keys), np.int32)
        sort_by_group(_compute_buckets(keys, len(keys) + 1), np.arange(len(keys), dtype=np.int32), starts, order)
        return cls(take(keys, order), starts), order

    def find(self, values: pa.Array) -> NDArray[np.int32]:
        """Return the first row that has each canonical value, or -1. The key 7 and the value "7" are equal."""
        matched_rows = np.full(len(values), -1, np.int32)
        for first in range(0, len(values), _LOOKUP_BATCH_SIZE):
            self._find_batch(
                values[first : first + _LOOKUP_BATCH_SIZE], matched_rows[first : first + _LOOKUP_BATCH_SIZE]
            )
        return matched_rows

    def _find_batch(self, values: pa.Array, matched_rows: NDArray[np.int32]) -> None:
        buckets = _compute_buckets(values, len(self.starts) - 1)
        if values.type == self.keys.type == pa.int64():
            find_in_buckets(to_numpy(self.keys), self.starts, buckets, to_numpy(values), matched_rows)
            return
        query_indices = np.arange(len(values))
        rows = self.starts.take(buckets)
        ends = self.starts.take(buckets + 1)
        key_type = values.type if values.type == self.keys.type else TEXT
        values = values.cast(key_type)
        is_pending = rows < ends
        while is_pending.any():
            query_indices = query_indices[is_pending]
            rows = rows[is_pending]
            ends = ends[is_pending]
            is_equal = to_numpy(pc.equal(take(self.keys, rows).cast(key_type), take(values, query_indices)))
            matched_rows[query_indices[is_equal]] = rows[is_equal]
            rows += 1
            is_pending = ~is_equal & (rows < ends)


def _compute_buckets(values: pa.Array, bucket_count: int) -> NDArray[np.int32]:
    hashes = np.zeros(len(values), np.uint32)
    update_hashes(compute_hash_keys(values)[0], hashes)
    # numpy vectorizes the division by a scalar, but not the remainder.
    return (hashes - hashes // np.uint32(bucket_count) * np.uint32(bucket_count)).view(np.int32)
