"""Implements `list_baskets`: repeats each row for every basket that contains it, with that basket's key.

A task scans all baskets for as many rows as it has memory for the matches of, which preserves row order.
"""

from collections.abc import Iterator
from itertools import starmap

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from fimjob.io.arrow import compute_string_bytes, from_numpy, take
from fimjob.kernels.compiler.jit import Int32s
from fimjob.offsets import compute_offsets, split_range
from fimjob.stages.aggregate.counter import TrieCounter
from fimjob.stages.aggregate.segments import StoredSegment, build_fid_by_id, load_segment, store_segments
from fimjob.stages.aggregate.trie import build_trie
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import SpilledBatch, load_batch
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.extras import get_extra_fields, with_extras
from fimjob.stages.rows.row_sets import RowSet
from fimjob.stages.rows.rule_chunks import read_rules, store_rules
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "list baskets"


def list_baskets(run: JobContext, baskets: Baskets, rows: RowSet) -> RowSet:
    """Expand `rows`, whose counts must be exact, to one row per basket. A row with no basket gets a null key."""
    assert baskets.grouping
    form = baskets.grouping.form
    names = [f"basket_{name}" for name in form.keys] if len(form.keys) > 1 else ["basket"]
    columns = dict(zip(names, range(len(form.groups), len(form.groups) + len(names)), strict=True))
    details = [block.details for block in baskets.blocks if block.details]
    # A long key counts as several matches.
    key_words = max(batch.blob.size // batch.row_count for batch in details) // 8 + 1
    ranges_by_chunk = run.map(
        STAGE, [PlanRowRanges(chunk, max(1, run.budget.chunk_size // key_words)) for chunk in rows.chunks]
    )
    row_count = sum(size for row_ranges in ranges_by_chunk for _, _, size in row_ranges)
    description = f"rows (`list_baskets` would give {row_count:,} rows)"
    replace(run.execution_plan.result_limit, description=description).check_rows(row_count)
    [types] = run.map(STAGE, [ReadKeyTypes(details[0], list(columns.values()))])
    segments = store_segments(run, baskets, rows.items, values=False, id_index=None)
    keyed_segments = list(zip(segments, details, strict=True))
    tasks = [
        ListBaskets(chunk, first, end, rows.items, keyed_segments, columns)
        for chunk, row_ranges in zip(rows.chunks, ranges_by_chunk, strict=True)
        for first, end, _ in row_ranges
    ]
    with BlobScope(run, segments, rows.chunks):
        chunks = [chunk for task_chunks in run.map(STAGE, tasks) for chunk in task_chunks]
    return with_extras(replace(rows, chunks=chunks), [*get_extra_fields(rows), *zip(names, types, strict=True)])


class ReadKeyTypes(Task[list[str]], frozen=True):
    details: SpilledBatch
    columns: list[int]

    def run(self, context: TaskContext) -> list[str]:
        details = load_batch(context, self.details)
        return [str(details[column].type) for column in self.columns]


class PlanRowRanges(Task[list[tuple[int, int, int]]], frozen=True):
    """Split `chunk` into ranges of at most `max_matches` matches, or one row. Returns (first, end, output rows)."""

    chunk: Chunk
    max_matches: int

    def run(self, context: TaskContext) -> list[tuple[int, int, int]]:
        ends = compute_offsets(np.maximum(read_rules(context, self.chunk).counts, 1))
        return [
            (first, end, int(ends[end] - ends[first]))
            for first, end in split_range(0, len(ends) - 1, (ends, self.max_matches))
        ]


class ListBaskets(Task[list[Chunk]], frozen=True):
    """List the baskets of the rows `first` to `end` of `chunk`. `columns` maps key names to indices in the details."""

    chunk: Chunk
    first: int
    end: int
    items: Items
    segments: list[tuple[StoredSegment, SpilledBatch]]
    columns: dict[str, int]

    def run(self, context: TaskContext) -> list[Chunk]:
        rules = read_rules(context, self.chunk).take(np.arange(self.first, self.end, dtype=np.int32))
        itemset_trie = build_trie(rules.take_itemsets(), build_fid_by_id(context, self.items))
        max_matches = int(np.minimum(rules.counts, max(segment.basket_count for segment, _ in self.segments)).sum())
        counter = TrieCounter(context, itemset_trie, max_matches=max_matches)
        matches = self._iter_matches(context, counter)
        # A single row may have any number of matches, but they need no sorting, so store them segment by segment.
        is_single = len(rules.rows) == 1 and rules.counts[0] > 0
        match_groups = (
            ([segment_matches] for segment_matches in matches if len(segment_matches[0]))
            if is_single
            else [list(matches)]
        )
        return [
            chunk
            for match_group in match_groups
            for chunk in self._store_matches(context, rules, itemset_trie.nodes, match_group)
        ]

    def _iter_matches(self, context: TaskContext, counter: TrieCounter) -> Iterator[tuple[Int32s, list[pa.Array]]]:
        """Yield the node and the key columns of the matches in each segment."""
        for index, (segment, details) in enumerate(self.segments):
            context.check(index / len(self.segments))
            counter.add(load_segment(context, segment))
            nodes, baskets = counter.get_matches()
            keys = load_batch(context, details)
            yield nodes.copy(), [take(keys[column], baskets) for column in self.columns.values()]

    def _store_matches(
        self, context: TaskContext, rules: RuleRows, node_by_row: Int32s, matches: list[tuple[Int32s, list[pa.Array]]]
    ) -> Iterator[Chunk]:
        nodes = np.concatenate([nodes for nodes, _ in matches])
        keys = [pa.concat_arrays(parts) for parts in zip(*(keys for _, keys in matches), strict=True)]
        # The extra last index is a placeholder for the null key of a row without matches.
        order = np.append(nodes.argsort(kind="stable"), 0)
        starts, ends = (np.sort(nodes).searchsorted(node_by_row, side) for side in ("left", "right"))
        repeats = np.maximum(ends - starts, 1)
        rows = np.arange(len(repeats), dtype=np.int32).repeat(repeats)
        match_indices = order[(starts - compute_offsets(repeats)[:-1])[rows] + np.arange(len(rows))]
        # A rule's text is repeated for each match, so use the exact size of each row and not the mean.
        rule_bytes = sum(
            map(compute_string_bytes, rules.extras.values()), 8 * (rules.compute_lengths() + len(rules.extras) + 2)
        )
        for row_slice in starmap(
            slice, split_range(0, len(rows), (compute_offsets(rule_bytes[rows]), context.budget.chunk_bytes))
        ):
            expanded_rules = rules.take(rows[row_slice])
            key_indices = from_numpy(match_indices[row_slice], (ends > starts)[rows[row_slice]])
            key_columns = {name: key.take(key_indices) for name, key in zip(self.columns, keys, strict=True)}
            yield from store_rules(context, expanded_rules._replace(extras={**expanded_rules.extras, **key_columns}))
