"""Loads the blocks of the input, each with the table that maps its codes to FIDs."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.arrow import take, to_numpy
from fimjob.io.input.values import find_key_rows
from fimjob.io.narrowing import widen_integers
from fimjob.kernels.read.numbering import rank_codes
from fimjob.offsets import compute_offsets
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.read.batches import SpilledBatch, load_batch
from fimjob.stages.read.outcome import Block
from fimjob.stages.task import TaskContext

# Above this span, an array of FIDs indexed by code would use too much task memory and miss the cache.
_MAX_DENSE_SPAN = 1 << 20


def load_blocks(
    context: TaskContext, blocks: list[Block], items: Items, fid_by_id: NDArray[np.int32]
) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]]:
    """Yield (offsets, codes, fid_by_code) for each block. The arrays are read-only.

    The code of an infrequent item maps to the last element of `fid_by_id`.
    """
    table = load_item_table(context, items).values
    span = max((block.span for block in blocks if not block.item_counts), default=0)
    integers, ids = _find_integers_below(span, table)
    rank_words = _build_rank_words(integers, span) if span > _MAX_DENSE_SPAN else None
    if rank_words is None:
        fid_by_integer = _build_fid_by_code(fid_by_id, span, integers, ids)
    else:
        fid_by_integer = fid_by_id[np.append(ids[integers.argsort(kind="stable")], -1)]

    @lru_cache(1)  # Consecutive blocks may share their values.
    def join_codes(item_counts: SpilledBatch) -> NDArray[np.int32]:
        values = load_batch(context, item_counts)[0].cast(table.type)
        return _build_fid_by_code(fid_by_id, len(values), *_join_values(values, table))

    for index, block in enumerate(blocks):
        context.check(index / len(blocks))
        context.scratch.prefetch(next_block.blob for next_block in blocks[index + 1 : index + 2])
        offsets, codes = context.scratch.get(block.blob)
        codes = widen_integers(codes, np.int32)
        fid_by_code = fid_by_integer
        if block.item_counts:
            fid_by_code = join_codes(block.item_counts)
        elif rank_words is not None:
            rank_codes(codes, rank_words, len(integers), codes := arrays.empty(len(codes), np.int32))
        yield offsets, codes, fid_by_code


def _build_rank_words(integers: NDArray[Any], span: int) -> NDArray[np.uint64]:
    """Build the rank index of `integers` for `rank_codes`: per word, a 32-bit bitset and the rank of its first bit."""
    rank_words = np.zeros(span // 32 + 1, np.uint64)
    integers = integers.astype(np.int64)
    np.add.at(rank_words, integers >> 5, (1 << (integers & 31)).view(np.uint64))
    rank_words |= compute_offsets(np.bitwise_count(rank_words), np.uint64)[:-1] << np.uint64(32)
    return rank_words


def _build_fid_by_code(
    fid_by_id: NDArray[np.int32], span: int, codes: NDArray[Any], ids: NDArray[Any]
) -> NDArray[np.int32]:
    fid_by_code = arrays.empty(span, np.int32)
    fid_by_code.fill(fid_by_id[-1])
    fid_by_code[codes] = fid_by_id[ids]
    return fid_by_code


def _find_integers_below(span: int, table: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the integers of `table` in [0, `span`) and their row indices. `table` is text if any item is."""
    if not pa.types.is_integer(table.type):
        rows = np.flatnonzero(to_numpy(pc.match_substring_regex(table if span else table[:0], r"^(0|[1-9]\d{0,9})$")))
        numbers, indices = _find_integers_below(span, take(table, rows).cast("int64"))
        return numbers, rows[indices]
    numbers = to_numpy(table)
    rows = ((numbers >= 0) & (numbers < span)).nonzero()[0]
    return numbers[rows], rows


def _join_values(left: pa.Array, right: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the `left` and `right` row indices of the values in both columns. Only the shorter column is hashed."""
    if len(left) < len(right):
        return _join_values(right, left)[::-1]
    rows = ((right_rows := find_key_rows(right, left)) >= 0).nonzero()[0]
    return rows, right_rows[rows]
