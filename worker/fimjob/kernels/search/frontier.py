"""The frontier: prefixes that have yet to be searched. The frequent pairs give the first frontier.

A prefix is a *path* of items plus its *pivot*, and has a range of *columns*: its witnesses, the pivot, then its
candidates. Candidates may extend it. Witnesses belong to another branch of the search, and only show whether an itemset
is closed or maximal. Siblings share one range and differ in their pivot, so each prefix is extended by the siblings
after it, as in MapFIM's join.

In a path, `~fid` marks a perfect extension: the itemset has the same count with or without that item.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.common.bits import at
from fimjob.kernels.compiler.jit import Bools, Int32s, Int64s, KernelRecord, inline, kernel


class Prefix(KernelRecord):
    """The offsets of a prefix's path and columns in the frontier's `pool`, and the number of baskets that contain
    it.
    """

    path: int
    path_end: int
    first: int
    pivot: int
    end: int
    count: int


class Frontier(NamedTuple):
    """Prefixes, a `pool` with the items of their paths and columns, and each column's count with the path, or 0."""

    prefixes: Annotated[NDArray[Any], Prefix]
    pool: Int32s
    counts: Int64s

    def count_columns(self) -> Int64s:
        """Return the number of columns of each prefix."""
        return np.asarray(self.prefixes["end"] - self.prefixes["first"])

    def select(self, keep_mask: Bools) -> Frontier:
        return self._replace(prefixes=self.prefixes.compress(keep_mask))


class RootColumns(NamedTuple):
    """For each one-item prefix from FID `first_root` on, the end offsets of its candidates and witnesses in `pool`.

    Each added column decrements its offset. Unless `is_writing`, nothing is written and the offsets only count columns.
    """

    first_root: int
    candidate_offsets: Int64s
    witness_offsets: Int64s
    needs_witnesses: bool
    is_writing: bool = False
    pool: Int32s = np.empty(0, np.int32)
    counts: Int64s = np.empty(0, np.int64)


@kernel
def mark_items(frontier: Frontier, prefix_indices: Int64s, used: Bools) -> None:
    """Set `used` for the items in the paths and columns of the prefixes at `prefix_indices`, except perfect
    extensions.
    """
    prefixes, pool, _ = frontier
    for prefix_index in prefix_indices:
        prefix = prefixes[prefix_index]
        for start, end in ((prefix.path, prefix.path_end), (prefix.first, prefix.end)):
            for position in range(start, end):
                if pool[at(position)] >= 0:
                    used[at(pool[at(position)])] = True


@inline
def _add_column(root_columns: RootColumns, offsets: Int64s, root: int, item: int, count: int) -> None:
    position = offsets[at(root)] = offsets[at(root)] - 1
    if root_columns.is_writing:
        root_columns.pool[at(position)] = item
        root_columns.counts[at(position)] = count


@kernel
def scatter_pairs(rows: Int32s, ends: Int32s, columns: Int32s, counts: Int64s, root_columns: RootColumns) -> None:
    """Add each pair of a chunk to its rarer item's prefix as a candidate, and to the other item's as a witness."""
    start = 0
    root_count = root_columns.candidate_offsets.size
    for run in range(rows.size):
        root = rows[run] - root_columns.first_root
        for pair in range(start, ends[run] if 0 <= root < root_count else 0):
            _add_column(root_columns, root_columns.candidate_offsets, root, columns[at(pair)], counts[at(pair)])
        for pair in range(start, ends[run] if root_columns.needs_witnesses and root > 0 else 0):
            if at(columns[at(pair)] - root_columns.first_root) < at(root_count):
                _add_column(
                    root_columns,
                    root_columns.witness_offsets,
                    columns[at(pair)] - root_columns.first_root,
                    rows[run],
                    counts[at(pair)],
                )
        start = ends[run]
