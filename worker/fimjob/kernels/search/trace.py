"""The trace: a compact record of the itemsets that a search found, and its expansion to rows.

An entry is a delta: a prefix length of the previous entry's path, and the items to append. It represents one row for
every subset of the path's perfect extensions, so the rows can be counted without being materialized.
"""

from typing import NamedTuple

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.vectors import VECTOR_ITEMS, copy_items, copy_without, insert_item
from fimjob.kernels.compiler.jit import Const, Int32s, Int64s, KernelRecord, inline, kernel
from fimjob.kernels.search.state import SearchFrame, SearchParameters

_MIN_INT32 = -(1 << 31)
_MAX_INT32 = (1 << 31) - 1
# How `expand_trace` encodes an id: as itself, as `values[id]`, or as `2 * id`, plus 1 for a perfect extension.
AS_IDS, AS_VALUES, AS_FLAGGED = range(3)

# `expand_trace` keeps a sorted copy of each prefix of the path up to this length, so that backtracking costs nothing.
_MAX_COPIED_LENGTH = 2 * VECTOR_ITEMS
_COPY_SIZE = _MAX_COPIED_LENGTH + VECTOR_ITEMS
SORTED_COPIES_SIZE = _MAX_COPIED_LENGTH * _COPY_SIZE


class TraceSize(KernelRecord):
    """The used lengths of a trace's arrays, and the number of rows and ids that it represents."""

    numbers: int
    entries: int
    rows: int
    ids: int
    # the length of the prefix that the search's path has in common with the last entry
    shared_length: int


class Trace(NamedTuple):
    """An entry is (shared length, added count, added ids) in `numbers`, and one of `counts`. `~id` is a perfect
    extension.
    """

    numbers: Int32s
    counts: Int64s
    size: TraceSize
    chunk_size: int  # The trace is full with this many numbers or ids.


class ItemsetRows(NamedTuple):
    """Row i has `ids[offsets[i]:offsets[i + 1]]`, in ascending order."""

    offsets: Int32s
    ids: Int32s
    counts: Int64s


@inline
def add_entry(trace: Trace, parameters: SearchParameters, path: Int32s, frame: SearchFrame) -> None:
    """Append the frame's itemset to `trace`, and count those of its rows that reach `min_length`."""
    numbers = trace.numbers
    size = trace.size
    length = frame.length
    perfect_count = frame.perfect_count
    row_count = 1 << perfect_count
    id_count = (2 * length - perfect_count) << perfect_count >> 1
    subset_count = 1  # the binomial coefficient of `perfect_count` over `subset_size`
    for subset_size in range(parameters.min_length - (length - perfect_count)):
        row_count -= subset_count
        id_count -= subset_count * (length - perfect_count + subset_size)
        subset_count = subset_count * (perfect_count - subset_size) // (subset_size + 1)
    start = size.numbers
    shared_length = size.shared_length
    numbers[at(start)] = shared_length
    numbers[at(start + 1)] = length - shared_length
    for position in range(shared_length, length):
        sign = path[at(position)] >> 31
        numbers[at(start + 2 + position - shared_length)] = parameters.ids[at(path[at(position)] ^ sign)] ^ sign
    trace.counts[at(size.entries)] = frame.count
    size.numbers = start + 2 + length - shared_length
    size.shared_length = length
    size.entries += 1
    size.rows += row_count
    size.ids += id_count


@inline
def _copy_without(source: Int32s, start: int, size: int, target: Int32s, position: int, item: int) -> None:
    for offset in range(0, size, VECTOR_ITEMS):
        copy_without(source, target, start + offset, position + offset, item)


@inline
def _encode_item(item: int, encoding: int, values: Int32s) -> int:
    sign = item >> 31
    item ^= sign
    return int(values[at(item)]) if encoding == AS_VALUES else 2 * item - sign if encoding == AS_FLAGGED else item


@inline
def _get_sorted_offset(length: int) -> int:
    """Return the offset of the sorted copy of a path's prefix. All long prefixes share the last one."""
    return VECTOR_ITEMS + min(length, _MAX_COPIED_LENGTH) * _COPY_SIZE


@kernel
def expand_trace(
    numbers: Const[Int32s],
    entry_counts: Const[Int64s],
    min_length: int,
    encoding: int,
    values: Const[Int32s],
    workspace: Int32s,
    out: ItemsetRows,
) -> None:
    """Write every row of a trace to `out`. With the `encoding` `AS_VALUES`, `values` must ascend.

    `workspace` has four parts, each as long as the longest path plus three vectors, and `SORTED_COPIES_SIZE` more
    elements. `out.ids` has two vectors of padding.
    """
    offsets, ids, counts = out
    part_size = (workspace.size - SORTED_COPIES_SIZE) // 4
    path = workspace[:part_size]
    perfect_extensions = workspace[part_size : 2 * part_size]
    perfect_counts = workspace[2 * part_size : 3 * part_size]  # for each prefix of the path
    # Each sorted copy lies between sentinels: one minimum before it, and maxima after it.
    ordered = workspace[3 * part_size :]
    for position in range(ordered.size):
        ordered[at(position)] = _MAX_INT32
    for length in range(_MAX_COPIED_LENGTH + 1):
        ordered[at(_get_sorted_offset(length) - 1)] = _MIN_INT32
    cursor = length = row = size = 0
    offsets[0] = perfect_counts[0] = 0
    for entry in range(entry_counts.size):
        shared_length = numbers[at(cursor)]
        added_count = numbers[at(cursor + 1)]
        count = entry_counts[entry]
        while length > max(shared_length, _MAX_COPIED_LENGTH):
            source = _get_sorted_offset(length)
            _copy_without(
                ordered, source, length, ordered, source, _encode_item(path[at(length - 1)], encoding, values)
            )
            length = length - 1
        length = shared_length
        perfect_count = perfect_counts[at(length)]
        for position in range(cursor + 2, cursor + 2 + added_count):
            item = path[at(length)] = numbers[at(position)]
            encoded = perfect_extensions[at(perfect_count)] = _encode_item(item, encoding, values)
            for start in range(length & -VECTOR_ITEMS, -1, -VECTOR_ITEMS):
                insert_item(
                    ordered, _get_sorted_offset(length) + start, _get_sorted_offset(length + 1) + start, encoded
                )
            length = length + 1
            perfect_count = perfect_counts[at(length)] = perfect_count - (item >> 31)
        cursor += 2 + added_count

        first = row
        for start in range(0, length, VECTOR_ITEMS):
            copy_items(ordered, ids, _get_sorted_offset(length) + start, size + start)
        counts[at(row)] = count
        size = size + length
        row = row + 1
        offsets[at(row)] = size
        # Each perfect extension doubles the entry's rows: they are copied without it.
        for index in range(perfect_count):
            for source in range(first, row):
                start = offsets[at(source)]
                new_length = offsets[at(source + 1)] - offsets[at(source)] - 1
                if new_length >= min_length:
                    _copy_without(ids, start, new_length, ids, size, perfect_extensions[index])
                    counts[at(row)] = count
                    size = size + new_length
                    row = row + 1
                    offsets[at(row)] = size
