"""Applies a segment to prefixes: builds their projections for a shard, or counts their columns for a round.

A projection is one bitset for each column, over the baskets that contain the prefix. Column j of prefix p is `j` widths
after `starts[p]`, and `basket_counts[p]` of its baskets have been appended so far.
"""

from typing import NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, popcount
from fimjob.kernels.common.bitsets import (
    BitBlock,
    compute_width,
    count_common,
    intersect,
    list_nonzero_words,
    pack_bits,
)
from fimjob.kernels.common.scatter import ScatterQueue, add_slice, flush_queue
from fimjob.kernels.common.slices import Slices, get_slice
from fimjob.kernels.compiler.jit import Int32s, Int64s, Words, inline, kernel
from fimjob.kernels.search.frontier import Frontier

_WORK_QUOTA = 200_000_000  # words processed between returns to Python


class Projections(NamedTuple):
    """The projections of a frontier's prefixes, in `bits`, which starts as zeros."""

    starts: Int64s
    basket_counts: Int64s
    bits: Words


class ColumnCounts(NamedTuple):
    """The count of column j of prefix p is `counts[starts[p] + j]`."""

    starts: Int64s
    counts: Int64s


@kernel
def project_slices(
    frontier: Frontier, prefix_indices: Int64s, slices: Slices, words: Words, queue: ScatterQueue, out: Projections
) -> None:
    """Append a segment to the projections of the one-item prefixes at `prefix_indices`. `words` has a word per FID."""
    prefixes, pool, _ = frontier
    for prefix in prefix_indices:
        first = prefixes[prefix].first
        end = prefixes[prefix].end
        width = compute_width(prefixes[prefix].count)
        root = pool[prefixes[prefix].pivot]
        slice_index = slices.starts[root - slices.first_row]
        last = slices.ends[root - slices.first_row]
        for column in range(first, end if slice_index < last else first):
            words[at(pool[at(column)])] = 0
        while slice_index < last:
            position = out.basket_counts[prefix]
            batch_size = min(last - slice_index, 64 - (position & 63))
            queued = 0
            root_word = np.uint64(0)
            for index in range(batch_size):
                bit = ONE << np.uint64((position + index) & 63)
                queued = add_slice(slices.items, get_slice(slices, slice_index + index), (words, 0), bit, queue, queued)
                root_word |= bit
            flush_queue(queue, queued, (words, 0))
            words[at(root)] = root_word
            target = out.starts[prefix] + (position >> 6)
            for column in range(end - first):
                item = at(pool[at(first + column)])
                out.bits[at(target + column * width)] |= words[item]
                words[item] = 0
            out.basket_counts[prefix] += batch_size
            slice_index += batch_size


@inline
def _compute_cover(
    frontier: Frontier, prefix_indices: Int64s, step: int, block: BitBlock, index_by_fid: Int32s
) -> tuple[int, int]:
    """Compute the bitset of the block's baskets that contain prefix `prefix_indices[step]`. Return its offset and
    count.

    `index_by_fid` gives an item's index in the block, or -1 for an item that is in every basket of D′.
    """
    (prefixes, pool, _) = frontier
    (used, bits, width, _) = block
    prefix = prefixes[prefix_indices[step]]
    previous = prefixes[prefix_indices[step - 1]]
    path = used.size * width
    cover = (used.size + 1) * width
    if step == 0 or prefix.path != previous.path or prefix.path_end != previous.path_end:  # Siblings share a path.
        for word in range(width):
            bits[at(path + word)] = ~np.uint64(0)
        for position in range(prefix.path, prefix.path_end):
            if pool[position] >= 0 and index_by_fid[pool[position]] >= 0:
                intersect(bits, path, path, index_by_fid[pool[position]] * width, width)
    return cover, intersect(bits, cover, path, index_by_fid[pool[prefix.pivot]] * width, width)


@kernel
def project_block(
    frontier: Frontier, prefix_indices: Int64s, block: BitBlock, index_by_fid: Int32s, words: Int32s, out: Projections
) -> int:
    """Append a block to the projections of the prefixes at `prefix_indices`. Return how many were done within the
    quota.
    """
    done_count = work = 0
    while done_count < prefix_indices.size and work < _WORK_QUOTA:
        prefix_index = prefix_indices[done_count]
        prefix = frontier.prefixes[prefix_indices[done_count]]
        cover, count = _compute_cover(frontier, prefix_indices, done_count, block, index_by_fid)
        nonzero_words = words[: list_nonzero_words(block.bits, cover, block.width, words) if count else 0]
        position = 64 * out.starts[prefix_index] + out.basket_counts[prefix_index]
        bits_per_column = 64 * compute_width(prefix.count)
        for index in range(prefix.end - prefix.first if count else 0):
            column = index_by_fid[at(frontier.pool[at(prefix.first + index)])] * block.width
            pack_bits(block.bits, column, cover, nonzero_words, out.bits, position + index * bits_per_column)
        out.basket_counts[prefix_index] += count
        work += (prefix.end - prefix.first) * nonzero_words.size + block.width
        done_count += 1
    return done_count


@kernel
def count_block(
    frontier: Frontier,
    prefix_indices: Int64s,
    block: BitBlock,
    index_by_fid: Int32s,
    words: Int32s,
    out: ColumnCounts,
    look_ahead: bool,
) -> int:
    """Add a block to the column counts of the prefixes at `prefix_indices`. Return how many were done within the quota.

    With `look_ahead`, the pivot's column gets the count of the prefix together with all its candidates.
    """
    pool = frontier.pool
    bits = block.bits
    width = block.width
    done_count = work = 0
    while done_count < prefix_indices.size and work < _WORK_QUOTA:
        prefix = frontier.prefixes[prefix_indices[done_count]]
        counts = out.counts[out.starts[prefix_indices[done_count]] :]
        cover, count = _compute_cover(frontier, prefix_indices, done_count, block, index_by_fid)
        is_dense = count * 8 > width
        nonzero_words = words[: 0 if is_dense or not count else list_nonzero_words(bits, cover, width, words)]
        for index in range(prefix.end - prefix.first if count else 0):
            column = index_by_fid[at(pool[at(prefix.first + index)])] * width
            if is_dense:
                counts[at(index)] += count_common(bits, cover, column, width)
            for word in nonzero_words:
                counts[at(index)] += popcount(bits[at(cover + word)] & bits[at(column + word)])
        if look_ahead:
            combined_count = count
            for position in range(prefix.pivot + 1, prefix.end):
                if combined_count:
                    combined_count = intersect(bits, cover, cover, index_by_fid[at(pool[at(position)])] * width, width)
            counts[at(prefix.pivot - prefix.first)] += combined_count - count
        work += (prefix.end - prefix.first) * (width if is_dense else nonzero_words.size) + width
        done_count += 1
    return done_count
