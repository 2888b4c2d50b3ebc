"""Groups rows by key: hashing, partitioning and counting sort."""

from typing import Any

import numpy as np

from fimjob.kernels.common.bits import at, prefetch, view_array
from fimjob.kernels.compiler.jit import Bytes, Const, Int32s, Int64s, UInt32s, inline, kernel

_PREFETCH_DISTANCE = 16


@inline
def hash_integer(number: int) -> np.uint64:
    """Return a 32-bit hash that depends on all bits of `number`."""
    word = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    return ((word ^ (word >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(32)


@kernel
def update_hashes(numbers: Const[Int64s], hashes: UInt32s) -> None:
    """Mix the column `numbers` into each row's hash."""
    for row in range(len(numbers)):
        hashes[at(row)] = hash_integer(numbers[at(row)] ^ (np.int64(hashes[at(row)]) * 0x100000001B3))


@kernel
def compute_partition_positions(hashes: Const[UInt32s], offsets: Int32s, positions: Int32s) -> None:
    """Write each row's position in a stable sort by hash modulo the partition count. `offsets` starts as zeros."""
    partition_count = np.uint32(len(offsets) - 1)
    for row in range(len(hashes)):
        positions[at(row)] = np.uint32(hashes[at(row)] % partition_count)
        offsets[at(positions[at(row)])] += 1
    for partition in range(1, len(offsets)):
        offsets[at(partition)] += offsets[at(partition - 1)]
    for row in range(len(hashes) - 1, -1, -1):
        partition = at(positions[at(row)])
        positions[at(row)] = offsets[partition] = offsets[partition] - 1


@inline
def _scatter_as(scalar: Any, values: Bytes, positions: Int32s, out: Bytes) -> None:
    source, target = (
        view_array(values.ctypes.data, len(positions), scalar),
        view_array(out.ctypes.data, len(positions), scalar),
    )
    for row in range(len(positions)):
        target[at(positions[at(row)])] = source[at(row)]


@kernel
def scatter_values(values: Const[Bytes], width: int, positions: Const[Int32s], out: Bytes) -> None:
    """Copy value i, of `width` 1, 2, 4 or 8 bytes, to index `positions[i]` of `out`."""
    if width == 1:
        _scatter_as(np.uint8, values, positions, out)
    elif width == 2:
        _scatter_as(np.uint16, values, positions, out)
    elif width == 4:
        _scatter_as(np.uint32, values, positions, out)
    else:
        _scatter_as(np.uint64, values, positions, out)


@kernel
def sort_by_group(groups: Const[Int32s], values: Const[Int32s], offsets: Int32s, ordered: Int32s) -> None:
    """Counting sort. Group g gets `ordered[offsets[g]:offsets[g + 1]]`. `offsets` starts as zeros."""
    for row in range(len(groups)):
        offsets[at(groups[at(row)])] += 1
    for group in range(1, len(offsets)):
        offsets[at(group)] += offsets[at(group - 1)]
    for row in range(len(groups) - 1, -1, -1):
        group = at(groups[at(row)])
        offsets[group] -= 1
        ordered[at(offsets[group])] = values[at(row)]


@kernel
def fill_last_rows(groups: Const[Int32s], rows: Int32s) -> None:
    """Set `rows[g]` to the last row of each group g that has one."""
    for row in range(len(groups)):
        rows[at(groups[at(row)])] = row


@kernel
def fill_group_minima(groups: Const[Int32s], values: Const[Int64s], minima: Int64s) -> None:
    """Lower `minima[g]` to the smallest value in group g."""
    for row in range(len(groups)):
        group = at(groups[at(row)])
        minima[group] = min(minima[group], values[at(row)])


@kernel
def merge_duplicate_items(offsets: Int32s, codes: Int32s, values: Int64s, limb_count: int, positions: Int32s) -> int:
    """Deduplicate each basket in place, adding a duplicate's values to the first occurrence. Return the code count.

    `values` has `limb_count` numbers, possibly 0, for each code. `positions` starts as -1 for each distinct code.
    """
    start = size = 0
    for basket in range(1, len(offsets)):
        first, end = size, offsets[at(basket)]
        for position in range(start, end):
            code = codes[at(position)]
            first_position = positions[at(code)]
            if first_position < first:
                positions[at(code)] = size
                codes[at(size)] = code
                for limb in range(limb_count):
                    values[at(size * limb_count + limb)] = values[at(position * limb_count + limb)]
                size += 1
            else:
                for limb in range(limb_count):
                    values[at(first_position * limb_count + limb)] += values[at(position * limb_count + limb)]
        start = end
        offsets[at(basket)] = size
    return size


@kernel
def find_in_buckets(
    keys: Const[Int64s], starts: Const[Int32s], buckets: Const[Int32s], query_keys: Const[Int64s], rows: Int32s
) -> None:
    """Write the first row of each query key to `rows`, or -1. Bucket b has `keys[starts[b]:starts[b + 1]]`."""
    # In a loop without branches, the cache misses on `starts` overlap.
    for query in range(len(query_keys)):
        rows[at(query)] = starts[at(buckets[at(query)])]
    for query in range(len(query_keys)):
        prefetch(keys, rows[at(min(query + _PREFETCH_DISTANCE, len(query_keys) - 1))])
        match = -1
        for row in range(rows[at(query)], starts[at(buckets[at(query)] + 1)]):
            if keys[at(row)] == query_keys[at(query)]:
                match = row
                break
        rows[at(query)] = match
