"""Decodes chunks of itemsets and pairs into arrays of item ids."""

from typing import NamedTuple

import numpy as np

from fimjob.io import arrays
from fimjob.io.gathering import decode_runs, gather
from fimjob.io.narrowing import widen_integers
from fimjob.kernels.common.vectors import VECTOR_ITEMS
from fimjob.kernels.compiler.jit import Bytes, Int32s, Int64s
from fimjob.kernels.search.trace import AS_FLAGGED, AS_IDS, AS_VALUES, SORTED_COPIES_SIZE, expand_trace
from fimjob.kernels.search.trace import ItemsetRows as ItemsetRows
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.task import TaskContext


class PairRows(NamedTuple):
    """`ids_a` has the rarer item of each pair."""

    ids_a: Int32s
    ids_b: Int32s
    counts: Int64s


def load_itemsets(context: TaskContext, chunk: Chunk, values: Int32s | None = None) -> ItemsetRows:
    """Load a chunk of itemsets or search records. If the items' ascending `values` are set, they replace the ids."""
    if chunk.layout is ChunkLayout.ITEMSETS:
        offsets, ids, counts = context.scratch.get(chunk.blob)
        rows = ItemsetRows(offsets, widen_integers(ids, np.int32), widen_integers(counts, np.int64))
        return rows if values is None else rows._replace(ids=gather(values, rows.ids))
    trace, entry_counts, min_length, max_length = _load_trace(context, chunk)
    rows, workspace = _allocate_expansion(chunk.row_count, chunk.value_count, max_length)
    encoding, values = (AS_IDS, workspace) if values is None else (AS_VALUES, values)
    expand_trace(trace, entry_counts, min_length, encoding, values, workspace, rows)
    return rows._replace(ids=rows.ids[: chunk.value_count])


def load_equivalence_classes(context: TaskContext, chunk: Chunk) -> tuple[ItemsetRows, Bytes, int]:
    """Return the longest row of each search record, a perfect-extension flag for each id, and the minimum length."""
    trace, entry_counts, min_length, max_length = _load_trace(context, chunk)
    rows, workspace = _allocate_expansion(
        len(entry_counts), min(chunk.value_count, len(entry_counts) * max_length), max_length
    )
    # A record's longest row is always written, and none of its other rows has `max_length` items.
    expand_trace(trace, entry_counts, max_length, AS_FLAGGED, workspace, workspace, rows)
    ids = rows.ids[: rows.offsets[-1]]
    perfect_flags = arrays.copy(ids, np.uint8)
    perfect_flags &= 1
    ids >>= 1
    return rows._replace(ids=ids), perfect_flags, min_length


def _load_trace(context: TaskContext, chunk: Chunk) -> tuple[Int32s, Int64s, int, int]:
    trace, entry_counts, (min_length, max_length) = context.scratch.get(chunk.blob)
    return widen_integers(trace, np.int32), widen_integers(entry_counts, np.int64), int(min_length), int(max_length)


def _allocate_expansion(row_count: int, id_count: int, max_length: int) -> tuple[ItemsetRows, Int32s]:
    offsets = arrays.empty(row_count + 1, np.int32)
    counts = arrays.empty(row_count, np.int64)
    workspace = np.empty(4 * (max_length + 3 * VECTOR_ITEMS) + SORTED_COPIES_SIZE, np.int32)
    return ItemsetRows(offsets, arrays.empty(id_count + 2 * VECTOR_ITEMS, np.int32), counts), workspace


def load_pairs(context: TaskContext, chunk: Chunk) -> PairRows:
    """Load a chunk with the layout `PAIR_RUNS`."""
    rows, ends, columns, counts = context.scratch.get(chunk.blob)
    ids_a = decode_runs(rows, np.diff(ends, prepend=np.int32(0)))
    return PairRows(ids_a, columns, arrays.copy(counts, np.int64))


def store_itemsets(context: TaskContext, rows: ItemsetRows) -> Chunk:
    """Store `rows` as a chunk, taking ownership of their arrays."""
    return Chunk(ChunkLayout.ITEMSETS, context.scratch.put(*rows), len(rows.counts), len(rows.ids))
