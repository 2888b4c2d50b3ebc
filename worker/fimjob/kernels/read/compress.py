"""Turns baskets of codes into a segment of D′: baskets of frequent items, as FIDs in ascending order."""

from typing import Any, NamedTuple

import numpy as np

from fimjob.kernels.common.bits import at, prefetch
from fimjob.kernels.common.ranks import RankWorkspace, rank_fids
from fimjob.kernels.common.vectors import VECTOR_ITEMS, copy_items
from fimjob.kernels.compiler.jit import Const, Int32s, Int64s, inline, kernel, operation
lazy from fimjob.kernels.compiler.emitter import Emitter

# The values of `fid_by_code` that are not FIDs.
DROPPED = -1
REQUIRED = -2
_CACHED_SUMS = 1 << 17
PENDING_CAPACITY = 1024  # the number of FIDs of short baskets that are added to the sums in one batch


class NewSegment(NamedTuple):
    """The output segment. `sums` interleaves, for each FID, its count and the sum of its column counts.

    A column count is the number of FIDs in the basket that are below both this FID and `end_column`.
    """

    offsets: Int32s
    items: Int32s
    sums: Int64s
    end_column: int


class SortWorkspace(NamedTuple):
    """The buffers for sorting one long basket, and for the FIDs of short baskets that are not in the sums yet."""

    basket: RankWorkspace
    pending_fids: Int32s  # capacity: `PENDING_CAPACITY` + one vector
    pending_column_counts: Int32s  # as long as `pending_fids`


@inline
def _add_to_sums(out: NewSegment, column_count: int, fid: int) -> None:
    out.sums[at(2 * fid)] += 1
    out.sums[at(2 * fid + 1)] += column_count


@inline
def _add_pending(workspace: SortWorkspace, pending_count: int, out: NewSegment) -> None:
    for index in range(pending_count):
        _add_to_sums(out, workspace.pending_column_counts[index], workspace.pending_fids[index])


def _emit_bitonic_sort(emitter: Emitter, vector: Any) -> Any:
    """Emit a network that sorts the vector's lanes in ascending order, as unsigned numbers."""
    lanes = range(VECTOR_ITEMS)
    bits = range(VECTOR_ITEMS.bit_length() - 1)
    for run, step in ((2 << high, 1 << low) for high in bits for low in range(high, -1, -1)):
        other = emitter.shuffle_vector(vector, vector, vector.type([lane ^ step for lane in lanes]))
        ends = [
            emitter.call_llvm(f"llvm.u{end}.v{VECTOR_ITEMS}i32", vector.type, vector, other) for end in ("min", "max")
        ]
        lane_sources = [lane + VECTOR_ITEMS * (bool(lane & step) != bool(lane & run)) for lane in lanes]
        vector = emitter.shuffle_vector(*ends, vector.type(lane_sources))
    return vector


def _emit_lane_count(emitter: Emitter, vector: Any, test: str, value: Any) -> Any:
    """Emit the number of lanes that pass the unsigned comparison `test` with `value`."""
    mask = emitter.icmp_unsigned(test, vector, emitter.broadcast(value, vector.type))
    return emitter.ctpop(emitter.zext(emitter.bitcast(mask, emitter.integer(VECTOR_ITEMS)), emitter.word))


@operation(np.int64)
def _sort_vector(
    emitter: Emitter, codes: Any, fid_by_code: Any, fids: Any, first: Any, length: Any, target: Any
) -> Any:
    """Write the FIDs of at most one vector of codes in ascending order, without branches.

    Return the number of FIDs, plus 256 for each required item.
    """
    vector_type = emitter.vector(emitter.int32, VECTOR_ITEMS)
    fid_vector = vector_type(None)
    lanes = vector_type(list(range(VECTOR_ITEMS)))
    for lane in range(VECTOR_ITEMS):
        code = emitter.zext(emitter.read_element(codes, emitter.add(first, emitter.word(lane))), emitter.word)
        fid_vector = emitter.insert_element(fid_vector, emitter.read_element(fid_by_code, code), emitter.int32(lane))
    fid_vector = emitter.select(
        emitter.icmp_signed("<", lanes, emitter.broadcast(length, vector_type)),
        fid_vector,
        vector_type([DROPPED] * VECTOR_ITEMS),
    )
    emitter.write(fids, target, _emit_bitonic_sort(emitter, fid_vector))
    # As unsigned numbers, only FIDs are below `REQUIRED`.
    size, present_count = (_emit_lane_count(emitter, fid_vector, test, emitter.word(REQUIRED)) for test in ("<", "=="))
    return emitter.add(size, emitter.shl(present_count, emitter.word(8)))


@operation(np.int64)
def _count_vector_columns(emitter: Emitter, fids: Any, counts: Any, position: Any, end_column: Any) -> Any:
    """Write the column counts of the sorted vector of `fids` at `position`, as `NewSegment` defines them."""
    fid_vector = emitter.read(fids, position, VECTOR_ITEMS)
    lanes = fid_vector.type(list(range(VECTOR_ITEMS)))
    max_counts = emitter.broadcast(_emit_lane_count(emitter, fid_vector, "<", end_column), fid_vector.type)
    return emitter.write(
        counts, position, emitter.select(emitter.icmp_signed("<", lanes, max_counts), lanes, max_counts)
    )


@inline
def _store_basket(basket: RankWorkspace, size: int, max_column_count: int, out: NewSegment, start: int) -> None:
    """Sort the `size` FIDs of `basket` into `out` at `start`. `max_column_count` of them are below `end_column`."""
    for index in range(size if out.sums.size > _CACHED_SUMS else 0):
        prefetch(out.sums, 2 * basket.fids[index])
    rank_fids(basket, size)
    for index in range(size):
        fid, rank = basket.fids[index], basket.ranks[index]
        out.items[at(start + rank)] = fid
        _add_to_sums(out, min(rank, max_column_count), fid)


@kernel
def compress_baskets(
    offsets: Const[Int32s],
    codes: Const[Int32s],
    fid_by_code: Int32s,
    required_count: int,
    workspace: SortWorkspace,
    out: NewSegment,
) -> tuple[int, int]:
    """Compress the baskets that contain all required items. Return how many do, and how many of them were stored.

    A basket left with one item is counted but not stored. `out.items` is as long as `codes`.
    """
    matched_count = stored_count = start = pending_count = 0
    out.offsets[0] = 0
    for basket in range(offsets.size - 1):
        first = int(offsets[basket])
        length = int(offsets[basket + 1] - offsets[basket])
        if length <= VECTOR_ITEMS and first + VECTOR_ITEMS <= codes.size:
            fids = workspace.pending_fids
            packed_counts = _sort_vector(codes, fid_by_code, fids, first, length, pending_count)
            size = packed_counts & 255
            if packed_counts >> 8 != required_count:
                continue
            _count_vector_columns(fids, workspace.pending_column_counts, pending_count, out.end_column)
            copy_items(fids, out.items, pending_count, start)
            pending_count += size
            if pending_count >= PENDING_CAPACITY:
                _add_pending(workspace, pending_count, out)
                pending_count = 0
        else:
            size = present_count = max_column_count = 0
            for position in range(first, first + length):
                prefetch(fid_by_code, codes[at(min(position + 256, codes.size - 1))])
                fid = workspace.basket.fids[at(size)] = fid_by_code[at(codes[at(position)])]
                size += int(fid >= 0)
                max_column_count += int(np.uint32(fid) < out.end_column)
                present_count += int(fid == REQUIRED)
            if present_count != required_count:
                continue
            _store_basket(workspace.basket, size, max_column_count, out, start)
        matched_count += 1
        stored_count += int(size > 1)
        start += size * int(size > 1)
        out.offsets[at(stored_count)] = start
    _add_pending(workspace, pending_count, out)
    return matched_count, stored_count
