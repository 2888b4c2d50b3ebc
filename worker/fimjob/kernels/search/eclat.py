"""The itemset search: Eclat on an explicit stack, inside a fixed arena.

`search` takes the next child of the top frame, and `_visit_child` builds that child's frame, applying the rules in
prune.py. A child that cannot be visited here is deferred: it becomes a prefix of a new frontier. That happens when the
arena is full, when the task redistributes its work, and in a global round, which has counts for its own prefixes only.

A frame counts its children's columns from bitsets, weighted rows or a table, as switching.py chooses.
"""

from typing import NamedTuple

import numpy as np

from fimjob.kernels.common.bits import ONE, at, copy_record, create_local_record
from fimjob.kernels.common.bitsets import compute_width, list_nonzero_words, pack_bits
from fimjob.kernels.compiler.jit import Int64s, inline, kernel
from fimjob.kernels.search import count_table, prune, sparse, switching, weighted_rows
from fimjob.kernels.search.columns import ChildVisit, count_columns
from fimjob.kernels.search.frontier import Frontier
from fimjob.kernels.search.state import (
    BITSETS,
    CLOSED,
    COUNTS,
    MAXIMAL,
    NO_OFFSET,
    ROWS,
    TABLE,
    SearchFrame,
    SearchParameters,
    SearchStack,
)
from fimjob.kernels.search.trace import Trace, add_entry

DONE, PAUSED, TRACE_FULL, DEFERRED_FULL = range(4)  # the return values of `search`
_WORK_QUOTA = 20_000_000  # words processed between returns to Python: a few milliseconds


class SearchRoots(NamedTuple):
    """The prefixes to search below. The projection of prefix p is at `projection_offsets[p]` in the stack's `bits`.

    If `is_counted`, as in a global round, there are no bitsets, and its columns' counts are at that offset in `totals`.
    A prefix with NO_OFFSET uses the `row_count` weighted rows of D′, which start `bits` and have bit i for FID i.
    """

    frontier: Frontier
    projection_offsets: Int64s
    is_counted: bool
    totals: Int64s
    row_count: int = 0


@kernel
def search(
    parameters: SearchParameters,
    roots: SearchRoots,
    stack: SearchStack,
    is_deferring: bool,
    trace: Trace,
    deferred: Frontier,
) -> int:
    """Resume the search, and return the reason for stopping. If `is_deferring`, defer all remaining children."""
    cursor = stack.cursor
    work = cursor.extra_work = 0
    while work + cursor.extra_work < _WORK_QUOTA:
        if max(trace.size.ids, trace.size.numbers) >= trace.chunk_size:
            return TRACE_FULL
        if cursor.depth == 0:
            if cursor.started_prefixes == roots.projection_offsets.size:
                return DONE
            _push_prefix(parameters, roots, stack)
            trace.size.shared_length = 0
        parent = stack.frames[at(cursor.depth - 1)]
        child = parent.next_child
        if child == parent.children_end:
            cursor.depth -= 1
            continue
        if (child == parent.switch_child) & (not is_deferring):
            work += 512 * parent.width + 16 * parent.row_count
            switching.choose_projection(parameters, stack, parent)
            continue
        # The child is intersected with the siblings after it, and with those before it if it needs witnesses.
        first = parent.first_column if parameters.kind >= CLOSED else child
        end = parent.end_column if _needs_bitsets(parameters, parent) else child + 1
        sibling_count = end - first - 1
        if (
            (sibling_count == 0)
            | (parent.projection == TABLE)
            | ((not is_deferring) & ((cursor.depth == 1) | _has_capacity(stack, parent, sibling_count)))
        ):
            _visit_child(parameters, stack, roots.totals, parent, (first, end), trace)
        elif 2 * cursor.deferred_items > deferred.pool.size or cursor.deferred_prefixes == deferred.prefixes.size:
            return DEFERRED_FULL
        else:
            _defer_child(parameters, stack, parent, deferred)
        parent.next_child = child + 1
        work += (sibling_count + 4) * (parent.width + 16) + 8 * parent.row_count
    return PAUSED


@inline
def _push_prefix(parameters: SearchParameters, roots: SearchRoots, stack: SearchStack) -> None:
    """Push the next prefix onto the empty stack, as a frame whose only child is the pivot."""
    (prefixes, pool, counts) = roots.frontier
    columns = stack.columns
    frame = stack.frames[0]
    prefix = prefixes[stack.cursor.started_prefixes]
    offset = roots.projection_offsets[stack.cursor.started_prefixes]
    frame.first_column = 0
    frame.next_child = prefix.pivot - prefix.first
    frame.end_column = prefix.end - prefix.first
    frame.children_end = frame.next_child + 1
    frame.projection = COUNTS if roots.is_counted else ROWS if offset == NO_OFFSET else BITSETS
    frame.width = compute_width(prefix.count) if frame.projection == BITSETS else 0
    frame.row_count = roots.row_count if frame.projection == ROWS else 0
    frame.row_offset = 0
    frame.row_filter = np.uint64(0)
    frame.switch_child = NO_OFFSET
    frame.free_offset = stack.free_offset
    frame.transposed_offset = NO_OFFSET
    frame.pool_offset = NO_OFFSET
    for column in range(frame.end_column):
        columns.items[at(column)] = pool[at(prefix.first + column)]
        columns.counts[at(column)] = counts[at(prefix.first + column)]
        stack.merging.bit_indices[at(columns.items[at(column)])] = columns.items[at(column)]
        columns.bitset_offsets[at(column)] = offset + column * max(frame.width, 1)
    columns.counts[frame.next_child] = prefix.count
    frame.length = prefix.path_end - prefix.path
    frame.perfect_count = 0
    frame.max_item_count = 0
    for position in range(frame.length):
        item = stack.path[at(position)] = pool[at(prefix.path + position)]
        frame.perfect_count += int(item < 0)
        frame.max_item_count = max(frame.max_item_count, parameters.item_counts[at(item)] if item >= 0 else 0)
        if frame.row_count and item >= 0 and position >= parameters.included_count:
            frame.row_filter |= ONE << np.uint64(item)
    stack.cursor.started_prefixes += 1
    stack.cursor.depth = 1


@inline
def _needs_bitsets(parameters: SearchParameters, frame: SearchFrame) -> bool:
    """Return whether the frame's children are intersected with any sibling."""
    return parameters.kind >= CLOSED or frame.length + 1 < parameters.max_length


@inline
def _has_capacity(stack: SearchStack, parent: SearchFrame, sibling_count: int) -> bool:
    """Return whether a child's frame is certain to fit in the stack, with one scratch column after it."""
    has_bits = (parent.projection != COUNTS) & (
        parent.free_offset + (sibling_count + 1) * parent.width <= stack.bits.size
    )
    has_columns = parent.end_column + sibling_count + 1 < stack.columns.items.size
    return has_bits & has_columns & (stack.cursor.depth < stack.frames.size)


@inline
def _visit_child(
    parameters: SearchParameters,
    stack: SearchStack,
    totals: Int64s,
    parent: SearchFrame,
    sibling_range: tuple[int, int],
    trace: Trace,
) -> None:
    """Visit the parent's next child: count its columns, prune, record its itemset in `trace`, and push its frame."""
    columns = stack.columns
    child = parent.next_child
    offset = columns.bitset_offsets[at(child)]
    frame = create_local_record(parent)
    if not count_columns(parameters, stack, ChildVisit(parent, sibling_range[0], sibling_range[1], frame, totals)):
        return
    item = stack.path[at(parent.length)] = columns.items[at(child)]
    trace.size.shared_length = min(trace.size.shared_length, parent.length)
    frame.length = parent.length + 1
    frame.perfect_count = parent.perfect_count
    frame.count = columns.counts[at(child)]
    frame.table_index = offset
    frame.max_item_count = max(parent.max_item_count, parameters.item_counts[at(item)])

    prune.absorb_perfect_extensions(parameters, stack, frame, frame.first_candidate, frame.count)
    is_reported = parameters.kind != MAXIMAL or frame.end_column == frame.first_column
    if parameters.kind == MAXIMAL and frame.end_column - frame.first_candidate > 1:
        if frame.projection == COUNTS:
            prune.try_all_candidates_in_round(parameters, stack, frame, totals[offset])
        else:
            is_reported = prune.try_all_candidates(parameters, stack, frame)
    if prune.should_prune_branch(parameters, stack, frame, parent.length):
        return
    if is_reported and parameters.kind == MAXIMAL and frame.projection == TABLE:
        is_reported = not count_table.has_frequent_witness(stack, frame, parameters.min_count)
        stack.cursor.extra_work += 16 * stack.frames[at(stack.cursor.table_depth - 1)].width
    if is_reported and frame.length >= parameters.min_length:
        add_entry(trace, parameters, stack.path, frame)
    prune.exclude_candidates(parameters, stack, frame, parent.length)

    # A child can gain only the siblings after it, so the last children may never reach `min_length`.
    frame.children_end = min(frame.end_column, frame.end_column + 1 + frame.length - parameters.min_length)
    if frame.first_candidate < frame.children_end:
        frame.next_child = frame.first_candidate
        frame.transposed_offset = NO_OFFSET
        frame.pool_offset = NO_OFFSET
        frame.switch_child = NO_OFFSET
        if parent.row_count:
            frame.row_offset = parent.row_offset
            frame.row_count = parent.row_count
            frame.row_filter = parent.row_filter | weighted_rows.get_column_bit(stack, child)
        if _needs_bitsets(parameters, frame):
            prune.sort_rarest_first(parameters, columns, frame.first_candidate, frame.end_column)
            if frame.width:
                _repack_if_worthwhile(stack, frame, offset)
                sparse.transpose_if_worthwhile(parameters, stack, frame)
            switching.schedule_switch(stack, frame)
        copy_record(frame, stack.frames[at(stack.cursor.depth)])
        stack.cursor.depth += 1


@inline
def _repack_if_worthwhile(stack: SearchStack, frame: SearchFrame, cover_offset: int) -> None:
    """Shrink the frame's bitsets to the baskets in the bitset at `cover_offset`, if that saves more than it costs."""
    width = compute_width(frame.count)
    if (frame.end_column - frame.first_candidate) * (frame.width - width) > 16 * frame.width > 0:
        words = stack.positions[: list_nonzero_words(stack.bits, cover_offset, frame.width, stack.positions)]
        for column in range(frame.first_column, frame.end_column):
            offset = stack.columns.bitset_offsets[at(column)]
            pack_bits(stack.bits, offset, cover_offset, words, stack.bits, 64 * offset)
            for word in range((frame.count + 63) >> 6, width):
                stack.bits[at(offset + word)] = 0
        frame.width = width


@inline
def _defer_child(parameters: SearchParameters, stack: SearchStack, parent: SearchFrame, deferred: Frontier) -> None:
    """Append the parent's next child to the `deferred` frontier.

    Siblings share one copy of the path and the columns.
    """
    cursor = stack.cursor
    column_count = parent.end_column - parent.first_column
    if parent.pool_offset == NO_OFFSET:
        parent.pool_offset = cursor.deferred_items
        cursor.deferred_items += parent.length + column_count
        for position in range(parent.length):
            deferred.pool[at(parent.pool_offset + position)] = stack.path[at(position)]
        for column in range(column_count):
            deferred.pool[at(parent.pool_offset + parent.length + column)] = stack.columns.items[
                at(parent.first_column + column)
            ]
            deferred.counts[at(parent.pool_offset + parent.length + column)] = stack.columns.counts[
                at(parent.first_column + column)
            ]
    prefix = deferred.prefixes[cursor.deferred_prefixes]
    prefix.path = parent.pool_offset
    prefix.path_end = parent.pool_offset + parent.length
    prefix.pivot = prefix.path_end + parent.next_child - parent.first_column
    prefix.end = prefix.path_end + column_count
    prefix.first = prefix.path_end if parameters.kind >= CLOSED else prefix.pivot
    prefix.count = stack.columns.counts[parent.next_child]
    cursor.deferred_prefixes += 1
