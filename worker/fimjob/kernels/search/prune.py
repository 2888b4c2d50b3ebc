"""The pruning rules, which global rounds and local mining share. A new rule goes into one of three functions:

- `should_keep_column`, if it tests a column by its count as soon as that is known;
- `should_prune_branch`, if it rules out an itemset together with all of its supersets;
- `exclude_candidates`, if it rules out extending an itemset by one candidate, which must still serve as a witness.

A rule's threshold is a field of `SearchParameters`, which stages/search/query.py fills from the job.
"""

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.bitsets import count_common, intersect
from fimjob.kernels.common.classes import has_class_conflict, has_classes
from fimjob.kernels.compiler.jit import inline
from fimjob.kernels.search import count_table
from fimjob.kernels.search.state import (
    FREQUENT,
    GENERATORS,
    TABLE,
    SearchColumns,
    SearchFrame,
    SearchParameters,
    SearchStack,
)


@inline
def should_keep_column(parameters: SearchParameters, count: int, count_before: int) -> int:
    """Return 1 if a sibling stays a column of the child, else 0.

    `count` includes the child; `count_before` does not.
    """
    # Every item of a generator lowers its count.
    return int(count >= parameters.min_count) & int((parameters.kind != GENERATORS) | (count != count_before))


@inline
def should_prune_branch(
    parameters: SearchParameters, stack: SearchStack, frame: SearchFrame, checked_length: int
) -> bool:
    """Return whether neither the frame's itemset nor a superset can be a row. The first `checked_length` items are
    valid.
    """
    if frame.length > parameters.max_length:
        return True
    if has_classes(parameters.classes):
        for position in range(checked_length, frame.length):
            if _has_conflict(parameters, stack, stack.path[at(position)], 0, position):
                return True
    return parameters.min_h_confidence > 0 and frame.count / frame.max_item_count < parameters.min_h_confidence


@inline
def exclude_candidates(
    parameters: SearchParameters, stack: SearchStack, frame: SearchFrame, checked_length: int
) -> None:
    """Convert the candidates that must not extend the frame's itemset into witnesses."""
    columns = stack.columns
    has_root = frame.length > parameters.included_count
    root_min_count = (
        parameters.root_min_counts[at(stack.path[at(parameters.included_count)])]
        if parameters.root_min_counts.size and has_root
        else 0
    )
    if frame.length >= parameters.max_length:
        frame.first_candidate = frame.end_column
    elif parameters.min_h_confidence or has_classes(parameters.classes) or root_min_count:
        for column in range(frame.first_candidate, frame.end_column):
            item = columns.items[at(column)]
            is_excluded = (
                columns.counts[at(column)] / max(frame.max_item_count, parameters.item_counts[at(item)])
                < parameters.min_h_confidence
            )
            is_excluded |= columns.counts[at(column)] < root_min_count
            if is_excluded or (
                has_classes(parameters.classes) and _has_conflict(parameters, stack, item, checked_length, frame.length)
            ):
                _move_column(columns, column, frame.end_column)  # The column at `end_column` is scratch space.
                _move_column(columns, frame.first_candidate, column)
                _move_column(columns, frame.end_column, frame.first_candidate)
                frame.first_candidate += 1


@inline
def _has_conflict(parameters: SearchParameters, stack: SearchStack, item: int, first: int, end: int) -> bool:
    """Return whether `item` conflicts with one of `path[first:end]`. With classes, a path has no perfect extensions."""
    while first < end and not has_class_conflict(parameters.classes, item, stack.path[at(first)]):
        first += 1
    return first < end


@inline
def absorb_perfect_extensions(
    parameters: SearchParameters, stack: SearchStack, frame: SearchFrame, start: int, count: int
) -> None:
    """Remove the perfect extensions: the candidates from `start` on that are in at least `count` baskets.

    A closed or maximal itemset must contain them, and a generator cannot. For frequent itemsets they are appended to
    the path as `~fid`, unless a constraint could accept some of the resulting itemsets and reject others.
    """
    columns = stack.columns
    new_end = start
    is_too_long = frame.length + frame.end_column - start > parameters.max_length
    is_constrained = is_too_long or parameters.min_h_confidence > 0 or has_classes(parameters.classes)
    for column in range(start, frame.end_column):
        item = columns.items[at(column)]
        must_enumerate = is_constrained or frame.perfect_count == parameters.max_perfect_extensions
        if columns.counts[at(column)] < count or (parameters.kind == FREQUENT and must_enumerate):
            _move_column(columns, column, new_end)
            new_end += 1
        elif parameters.kind == FREQUENT:
            stack.path[at(frame.length)] = ~item
            frame.length = frame.length + 1
            frame.perfect_count = frame.perfect_count + 1
        elif parameters.kind != GENERATORS:
            stack.path[at(frame.length)] = item
            frame.length = frame.length + 1
            frame.max_item_count = max(frame.max_item_count, parameters.item_counts[at(item)])
    frame.end_column = new_end


@inline
def try_all_candidates(parameters: SearchParameters, stack: SearchStack, frame: SearchFrame) -> bool:
    """Add all candidates to the itemset if it stays frequent, since no other itemset in the branch is then maximal.

    Return whether the result is a maximal itemset.
    """
    offsets = stack.columns.bitset_offsets
    count = 0
    common_offset = offsets[at(frame.first_candidate)]
    for column in range(frame.first_candidate + 1, frame.end_column):
        if frame.projection == TABLE:
            common_offset |= offsets[at(column)]
            count = count_table.get_count(stack, common_offset)
        else:
            count = intersect(stack.bits, frame.free_offset, common_offset, offsets[at(column)], frame.width)
            common_offset = frame.free_offset
        if count < parameters.min_count:
            return False
    absorb_perfect_extensions(parameters, stack, frame, frame.first_candidate, 0)
    frame.count = count
    frame.table_index = common_offset
    for witness in range(frame.first_column, frame.first_candidate):
        if frame.projection == TABLE:
            count = count_table.get_count(stack, common_offset | offsets[at(witness)])
        else:
            count = count_common(stack.bits, common_offset, offsets[at(witness)], frame.width)
        if count >= parameters.min_count:
            return False
    return True


@inline
def try_all_candidates_in_round(
    parameters: SearchParameters, stack: SearchStack, frame: SearchFrame, combined_count: int
) -> None:
    """Do `try_all_candidates` in a global round, where `combined_count` is the count of the itemset with all
    candidates.

    The round has not counted that itemset with the witnesses, so one candidate remains for the next round to test.
    """
    if combined_count >= parameters.min_count:
        stack.columns.counts[at(frame.first_candidate)] = combined_count
        absorb_perfect_extensions(parameters, stack, frame, frame.first_candidate + 1, 0)


@inline
def sort_rarest_first(parameters: SearchParameters, columns: SearchColumns, split: int, end: int) -> None:
    """Insertion-sort the candidates by ascending count, so that those with the most later siblings have the fewest
    baskets.
    """
    for column in range(split + 1, end):
        sort_key = _get_sort_key(parameters, columns, column)
        if _get_sort_key(parameters, columns, column - 1) > sort_key:
            _move_column(columns, column, end)
            target = column
            while target > split and _get_sort_key(parameters, columns, target - 1) > sort_key:
                _move_column(columns, target - 1, target)
                target -= 1
            _move_column(columns, end, target)


@inline
def _get_sort_key(parameters: SearchParameters, columns: SearchColumns, column: int) -> int:
    # Generators keep the FID order. Only then is every subset of a candidate found too, which their later check needs.
    return -int(columns.items[at(column)]) if parameters.kind == GENERATORS else int(columns.counts[at(column)])


@inline
def _move_column(columns: SearchColumns, source: int, target: int) -> None:
    columns.items[at(target)] = columns.items[at(source)]
    columns.counts[at(target)] = columns.counts[at(source)]
    columns.bitset_offsets[at(target)] = columns.bitset_offsets[at(source)]
