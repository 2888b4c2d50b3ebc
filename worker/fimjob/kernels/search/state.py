"""The parameters of an itemset search, and the explicit stack that lets it pause and resume."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.common.classes import FidClasses
from fimjob.kernels.compiler.jit import Floats, Int32s, Int64s, KernelRecord, Words

FREQUENT, GENERATORS, CLOSED, MAXIMAL = range(4)  # The kinds from CLOSED on need witnesses.
# A frame's kind of projection. In a global round it has none, but the counts of one level.
COUNTS, BITSETS, ROWS, TABLE = range(4)
NO_OFFSET = -1


class SearchParameters(NamedTuple):
    """The itemset kind and thresholds of a search. `item_counts`, `ids` and `classes` are indexed by FID."""

    kind: int
    min_count: int
    min_length: int
    max_length: int
    min_h_confidence: float
    max_perfect_extensions: int  # the maximum number of perfect extensions in one path
    item_counts: Int64s
    ids: Int32s
    classes: FidClasses
    # the number of included items that start every path. The next item is the root: the highest FID of the others.
    included_count: int
    # a higher `min_count` for the itemsets of each root, indexed by FID, or empty
    root_min_counts: Int64s


class SearchColumns(NamedTuple):
    """The columns of all frames: each column's item, its count together with the frame's path, and its bitset's
    offset. In a frame that reads a table, the offset is the index of the column's entry.
    """

    items: Int32s
    counts: Int64s
    bitset_offsets: Int64s


class SearchFrame(KernelRecord):
    """One level of the search stack: an itemset, which is a prefix of the stack's `path`, and its columns."""

    length: int  # the number of items in the path
    perfect_count: int  # how many of them are perfect extensions
    count: int  # the number of baskets that contain the path
    max_item_count: int  # the count of the path's most frequent item
    first_column: int  # The witnesses are the columns from `first_column` to `first_candidate`.
    first_candidate: int  # The candidates are the columns from `first_candidate` to `end_column`.
    end_column: int
    next_child: int  # The candidates from `next_child` to `children_end` have not been visited yet.
    children_end: int
    projection: int  # what counts the children's columns. A frame with BITSETS may also have rows.
    width: int  # the words in each column's bitset, or 0 without BITSETS
    row_offset: int  # the offset of the weighted rows in the stack's `bits` (see weighted_rows.py)
    row_count: int  # 0 if the frame has no rows
    row_filter: np.uint64  # the bits that a row must have; 0 if the rows are the frame's own
    table_index: int  # with a TABLE, the index of the path's entry
    merge_child: int  # the child before which the frame's own rows are next merged
    switch_child: int  # the child before which switching.py next chooses the projection, or NO_OFFSET
    free_offset: int  # the offset of the unused part of the stack's `bits`
    transposed_offset: int  # the offset of the transposed copy of the bitsets (see sparse.py), or NO_OFFSET
    # the offset of the path and columns in the pool of the deferred frontier, or NO_OFFSET
    pool_offset: int


class SearchCursor(KernelRecord):
    """The progress of a search."""

    depth: int  # the number of frames on the stack
    started_prefixes: int  # the number of prefixes that have been pushed
    deferred_prefixes: int  # the number of prefixes in the deferred frontier
    deferred_items: int  # the number of items in that frontier's pool
    extra_work: int  # the words that this call has intersected for frames that read a table
    conversions: int  # the number of frames whose bitsets were converted to weighted rows
    tables: int  # the number of tables that were built. At most one is in use (see count_table.py).
    table_offset: int  # its offset in the stack's `bits`
    table_depth: int  # the index of the first frame that reads it
    count_mask: np.uint64  # the bits of an entry that hold its count


class MergeWorkspace(NamedTuple):
    """The arrays and the cost that weighted projections need."""

    word_cost: float  # the nanoseconds to intersect one word of two bitsets
    bit_indices: Int32s  # each FID's bit in the rows' masks
    bit_counts: Int32s  # the count of each bit together with the current child
    slots: Int32s  # a hash table of row indices
    subset_counts: Floats  # see `_estimate_itemset_count`


class SearchStack(NamedTuple):
    """The state of a search. `bits` holds the prefixes' projections and, from `free_offset` on, the frames' bitsets."""

    cursor: SearchCursor
    frames: Annotated[NDArray[Any], SearchFrame]
    columns: SearchColumns
    path: Int32s
    bits: Words
    free_offset: int
    positions: Int32s  # workspace for the indices of a bitset's nonzero words, or of its baskets
    basket_words: Words  # workspace for sparse.py
    merging: MergeWorkspace
