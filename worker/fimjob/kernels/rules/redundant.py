"""Searches the subsets of a rule's antecedent for a dominating rule: one with that consequent and no less confidence.

Rules are looked up in a hash table. The search also memoizes there each antecedent whose subsets it has all visited, so
that no later rule visits them again.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.common.bits import at, trailing_zeros
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Bools, Int64s, KernelRecord, inline, kernel
from fimjob.kernels.rules.masks import RuleColumns
from fimjob.kernels.rules.subsets import clip_mask, hash_to_range

# After this many lookups a call starts no further rule, so that its task can be cancelled.
_WORK_QUOTA = 1 << 20


class RuleEntry(KernelRecord):
    """The keys of a rule's sides, and a note, which is 0 in a free slot.

    The note holds the bits of the confidence, which order as the floats do, shifted left by one. If its lowest bit is
    set, all subsets of the antecedent were searched, and the confidence is the best among them.
    """

    antecedent: int
    consequent: int
    note: int


class SubsetFrame(KernelRecord):
    """A frame of the subset search: the antecedent's key, its position mask, the positions left to remove, and the best
    confidence.
    """

    key: int
    present: int
    unvisited: int
    best: int


Entries = Annotated[NDArray[Any], RuleEntry]


class DominanceSearch(NamedTuple):
    """The hash table, each id's hash, and a stack of 64 frames. Unless `is_exhaustive`, only one item is removed."""

    table: Entries
    item_hashes: Int64s
    stack: Annotated[NDArray[Any], SubsetFrame]
    is_exhaustive: bool


@inline
def _find_entry(table: Entries, antecedent: int, consequent: int) -> Any:
    """Return the entry of a rule, or the free entry where it belongs."""
    slot = hash_to_range(np.uint64(antecedent ^ consequent * 3), len(table))
    entry = table[at(slot)]
    while entry.note and (entry.antecedent ^ antecedent) | (entry.consequent ^ consequent):
        slot = slot + 1 if slot + 1 < len(table) else 0
        entry = table[at(slot)]
    return entry


@inline
def _update_entry(table: Entries, antecedent: int, consequent: int, note: int) -> bool:
    """Raise a rule's `note` to at least the given one, and return whether that used a free slot."""
    entry = _find_entry(table, antecedent, consequent)
    before = entry.note
    entry.antecedent = antecedent
    entry.consequent = consequent
    entry.note = max(before, note) | note & 1
    return bool(before == 0)


@kernel
def add_entries(table: Entries, entries: Entries) -> None:
    """Add the entries that are not free to the hash table."""
    for entry in entries:
        if entry.note:
            _update_entry(table, entry.antecedent, entry.consequent, entry.note)


@kernel
def mark_redundant(
    itemsets: IdLists,
    rules: RuleColumns,
    entries: Entries,
    search: DominanceSearch,
    keep_mask: Bools,
    first: int,
    free_slots: int,
) -> tuple[int, int]:
    """Clear `keep_mask` for the dominated rules from `first` on. Return `first` and `free_slots` for the next call.

    `entries` are those of the rules. `free_slots` is how many slots may be used to memoize antecedents.
    """
    (offsets, ids) = itemsets
    (rows, masks, _) = rules
    (table, item_hashes, stack, is_exhaustive) = search
    work = 0
    for index in range(first, len(rows)):
        if work > _WORK_QUOTA:
            return index, free_slots
        start = offsets[at(rows[index])]
        key = entries[index].antecedent
        consequent = entries[index].consequent
        present = unvisited = int(np.int64(clip_mask(offsets, rows[index], ~masks[index])))
        depth = best = 0
        while keep_mask[index]:
            if unvisited and present & (present - 1):
                position = trailing_zeros(unvisited)
                unvisited &= unvisited - 1
                subset_key = key - item_hashes[at(ids[at(start + position)])]
                note = _find_entry(table, subset_key, consequent).note
                best = max(best, note >> 1)
                work = work + 1
                keep_mask[index] = 2 * best < entries[index].note
                if is_exhaustive and not note & 1:
                    frame = stack[at(depth)]
                    frame.key = key
                    frame.present = present
                    frame.unvisited = unvisited
                    frame.best = best
                    key = subset_key
                    present = present ^ 1 << position
                    depth = depth + 1
                    best = 0
                    # Without memoization, only later items are removed, which still reaches each subset exactly once.
                    unvisited = present if free_slots else unvisited
                continue
            if free_slots:
                free_slots -= _update_entry(table, key, consequent, 2 * best + 1)
            if not depth:
                break
            depth -= 1
            frame = stack[at(depth)]
            key = frame.key
            present = frame.present
            unvisited = frame.unvisited
            best = max(best, frame.best)
    return len(rows), free_slots
