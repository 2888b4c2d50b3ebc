"""Finds key-disjoint batches from their key ranges, so that input that is sorted by key needs no shuffle."""

from collections.abc import Iterator
from itertools import chain

from fimjob.offsets import split_by_weight
from fimjob.stages.read.batches import SpilledBatch, estimate_grouping_cost


def split_by_key_range(batches: list[SpilledBatch], key_count: int, target_cost: int) -> list[list[SpilledBatch]]:
    """Split `batches` into sets that share no key in the first `key_count` columns.

    Each set costs about `target_cost`, unless its key ranges overlap too much to split it.
    """
    sets = [batches]
    for column in range(key_count):
        sets = [subset for batch_set in sets for subset in _group_overlapping(batch_set, column)]
    return (
        [list(chain(*set_group)) for set_group in split_by_weight(sets, target_cost, estimate_grouping_cost)]
        if len(sets) > 1
        else sets
    )


def _group_overlapping(batches: list[SpilledBatch], column: int) -> Iterator[list[SpilledBatch]]:
    """Yield the sets of `batches` whose ranges in `column` overlap transitively, preserving order within a set."""
    spans = [span for batch in batches if column < len(batch.spans) and (span := batch.spans[column])]
    if len(spans) < max(2, len(batches)):
        yield batches
        return
    indices: list[int] = []
    max_key = min(spans)[0]
    for (low, high), index in sorted(zip(spans, range(len(batches)), strict=True)):
        if low > max_key:
            yield [batches[member] for member in sorted(indices)]
            indices = []
        indices.append(index)
        max_key = max(max_key, high)
    yield [batches[member] for member in sorted(indices)]
