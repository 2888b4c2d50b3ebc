"""The start of the search: each frequent item becomes a prefix, with its frequent pairs as columns."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.kernels.compiler.jit import Int32s, Int64s
from fimjob.kernels.search.frontier import Frontier, Prefix, RootColumns, scatter_pairs
from fimjob.offsets import compute_offsets, split_range
from fimjob.stages.pairs.selection import SelectedPairs
from fimjob.stages.search.dispatch import choose_beta, dispatch_prefixes, is_above_beta, mark_overfrequent
from fimjob.stages.search.query import SearchOutcome, SearchQuery
from fimjob.stages.search.searcher import Searcher
from fimjob.stages.task import Task, TaskContext

_PREFIX_COST = 8  # a prefix takes the memory of this many columns


class StartRoots(Task[SearchOutcome], frozen=True):
    """Build the prefixes of the FIDs `first` to `end`, or split that range if their columns would not fit.

    The first such task covers every FID. It is the first to know the size of every projection, so it computes β.
    """

    query: SearchQuery
    pairs: list[SelectedPairs]
    first: int
    end: int

    def run(self, context: TaskContext) -> SearchOutcome:
        candidates, witnesses = np.zeros((2, self.end - self.first), np.int64)
        self._scatter_pairs(context, RootColumns(self.first, candidates, witnesses, self.query.needs_witnesses))
        candidates = -candidates
        witnesses = -witnesses
        query = self.query
        outcome = SearchOutcome()
        if query.beta is None:
            outcome.beta = choose_beta(context, query.database, query.min_count, candidates + witnesses + 1)
            query = replace(query, beta=outcome.beta)
        sizes = compute_offsets(candidates + witnesses + _PREFIX_COST)
        ranges = split_range(0, len(candidates), (sizes, context.budget.frontier_size))
        if len(ranges) > 1:
            outcome.roots = [(self.first + first, self.first + end) for first, end in ranges]
            return outcome

        frontier, totals = self._build_frontier(context, candidates, witnesses)
        # The pair counts are what a round would count. So a prefix is expanded now if it is overfrequent, or if none of
        # its children needs a projection.
        prefixes = frontier.prefixes
        length = len(query.database.included) + (1 if query.needs_witnesses else 2)
        is_leaf = prefixes["end"] - prefixes["pivot"] == 1
        is_counted = is_leaf | (frontier.count_columns() == 2) | (length >= query.max_length)
        round_mask = mark_overfrequent(context, query, frontier.select(~is_counted))
        is_counted[~is_counted] = round_mask
        outcome.had_round = bool(round_mask.any() or is_above_beta(prefixes["count"], query.database, query.beta).any())
        if is_counted.any():
            Searcher(context, query, frontier.select(is_counted), outcome).step(prefixes["first"][is_counted], totals)
        local = frontier.select(~is_counted)
        dispatch_prefixes(context, query, local, np.zeros(len(local.prefixes), np.bool_), outcome)
        return outcome

    def _build_frontier(self, context: TaskContext, candidates: Int64s, witnesses: Int64s) -> tuple[Frontier, Int64s]:
        """Return the frequent roots, whose common path is the included items, and the counts of their columns."""
        included = self.query.database.included
        offsets = compute_offsets(witnesses + 1 + candidates) + len(included)
        prefixes = np.zeros(len(candidates), Prefix.dtype)
        prefixes["path_end"] = len(included)
        prefixes["first"] = offsets[:-1]
        prefixes["pivot"] = offsets[:-1] + witnesses
        prefixes["end"] = offsets[1:]
        prefixes["count"] = self.query.database.load_fid_table(context).counts[self.first : self.end]
        pool = arrays.empty(offsets[-1], np.int32)
        totals = arrays.zeros(offsets[-1], np.int64)
        pool[: len(included)] = included
        pool[prefixes["pivot"]] = np.arange(self.first, self.end)
        ends = prefixes["end"].copy()
        pivots = prefixes["pivot"].copy()
        needs_witnesses = self.query.needs_witnesses
        self._scatter_pairs(
            context, RootColumns(self.first, ends, pivots, needs_witnesses, is_writing=True, pool=pool, counts=totals)
        )
        keep_mask = prefixes["count"] >= self.query.min_count
        if needs_witnesses:
            # Nothing below a root is closed if a witness is in all its baskets. With no witness, this reads a 0.
            bounds = np.column_stack([prefixes["first"], prefixes["pivot"]]).ravel()
            keep_mask &= np.maximum.reduceat(totals, bounds)[::2] < prefixes["count"]
        if self.query.kind == "closed":
            pool, totals = _drop_rare_witnesses(prefixes, pool, totals)
        return Frontier(prefixes.compress(keep_mask), pool, arrays.zeros(len(pool), np.int64)), totals

    def _scatter_pairs(self, context: TaskContext, root_columns: RootColumns) -> None:
        for selected in self.pairs:
            if selected.end_row > self.first and (root_columns.needs_witnesses or selected.first_row < self.end):
                for chunk in selected.chunks:
                    context.check()
                    rows, ends, columns, counts = context.scratch.get(chunk.blob)
                    scatter_pairs(rows, ends, columns, counts, root_columns)


def _drop_rare_witnesses(prefixes: NDArray[Any], pool: Int32s, totals: Int64s) -> tuple[Int32s, Int64s]:
    """Drop the witnesses with a lower count than any itemset below their root, and renumber the `prefixes`' columns.

    Such a witness is never in all baskets of an itemset. The most frequent roots have thousands, and few candidates.
    """
    first, pivot, end = (prefixes[name] for name in ("first", "pivot", "end"))
    sums = compute_offsets(totals)
    # Each candidate removes at most the root's baskets that lack it.
    lowest_counts = sums[end] - sums[pivot + 1] - (end - pivot - 2) * prefixes["count"]
    lengths = np.column_stack([pivot - first, end - pivot]).ravel()
    min_counts = np.column_stack([lowest_counts, np.zeros_like(lowest_counts)]).ravel().repeat(lengths)
    keep_mask = np.ones(len(pool), bool)
    keep_mask[len(pool) - len(min_counts) :] = totals[len(pool) - len(min_counts) :] >= min_counts
    positions = compute_offsets(keep_mask, np.int64)
    for column in (first, pivot, end):
        column[:] = positions[column]
    return pool[keep_mask], totals[keep_mask]


class ReportIncluded(Task[SearchOutcome], frozen=True):
    """Test the itemset of the included items alone. Every other item is a witness for it."""

    query: SearchQuery

    def run(self, context: TaskContext) -> SearchOutcome:
        database = self.query.database
        outcome = SearchOutcome()
        counts = database.load_fid_table(context).counts
        witnesses = np.arange(database.item_count if self.query.needs_witnesses else 0)
        pool = np.concatenate([database.included[1:], witnesses, database.included[:1]]).astype(np.int32)
        path = len(database.included) - 1
        prefixes = np.array([(0, path, path, len(pool) - 1, len(pool), database.matched_count)], Prefix.dtype)
        frontier = Frontier(prefixes, pool, np.zeros(len(pool), np.int64))
        Searcher(context, self.query, frontier, outcome).step(np.zeros(1, np.int64), counts)
        return outcome
