"""Keys of itemsets and of their subsets, and a hash table from keys to counts.

An itemset's key is the sum of a random 64-bit hash for each of its ids, so removing an item is one subtraction.

The hash table is an array of buckets of four slots, of which at least one stays free. A slot is one word, which is 0 if
the slot is free. Otherwise its lowest `count_bits` bits hold a count, and the rest a tag made of the key's low bits.
"""

import numpy as np

from fimjob.kernels.common.bits import ONE, at, popcount, prefetch, trailing_zeros
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Const, Int32s, Int64s, Words, inline, kernel
from fimjob.kernels.rules.masks import ConsequentExtensions

BUCKET_SLOTS = 4
# How many keys ahead a bucket is fetched, so that cache misses overlap.
_PREFETCH_DISTANCE = 32


@kernel
def fill_item_hashes(seed: int, item_hashes: Words) -> None:
    """Write a random 64-bit hash for each id, by SplitMix64."""
    for item in range(len(item_hashes)):
        word = np.uint64(item + 1 + (seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        item_hashes[item] = word ^ (word >> np.uint64(31))


@inline
def clip_mask(offsets: Int32s, row: int, mask: int) -> np.uint64:
    """Clear the bits of a mask that lie past the end of the list `row`, which has 63 ids at most."""
    return np.uint64(mask & ~(-1 << int(offsets[at(row + 1)] - offsets[at(row)])))


@inline
def hash_to_range(key: np.uint64, size: int) -> int:
    """Map a key to a number below `size`. This uses the key's high half, as tags use the low half."""
    return int(np.int64(((key >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32)))


@inline
def _compute_key(ids: Int32s, item_hashes: Words, start: int, positions: np.uint64) -> np.uint64:
    key = np.uint64(0)
    while positions:
        key += item_hashes[at(ids[at(start + trailing_zeros(positions))])]
        positions &= positions - ONE
    return key


@kernel
def fill_keys(itemsets: IdLists, rows: Const[Int32s], masks: Const[Int64s], item_hashes: Words, keys: Words) -> None:
    """Compute the key of those ids of each itemset `rows[i]` whose positions are set in `masks[i]`."""
    offsets, ids = itemsets
    for index in range(len(rows)):
        keys[index] = _compute_key(
            ids, item_hashes, int(offsets[at(rows[index])]), clip_mask(offsets, rows[index], masks[index])
        )


@kernel
def list_consequent_extensions(
    itemsets: IdLists,
    rows: Const[Int32s],
    masks: Const[Int64s],
    item_hashes: Words,
    excluded: Int32s,
    extensions: ConsequentExtensions,
) -> int:
    """List the ways to move one id from each rule's antecedent to its consequent, and return their number.

    The antecedent never becomes empty. Only an id after the entire consequent moves, so that repeated extensions reach
    each rule exactly once. `excluded` is empty, or has 1 for each id that must not move and 0 for the others.
    """
    offsets, ids = itemsets
    size = 0
    for index in range(len(rows)):
        start = int(offsets[at(rows[index])])
        movable = clip_mask(offsets, rows[index], ~masks[index])
        key = _compute_key(ids, item_hashes, start, movable)
        consequent = masks[index]
        movable = movable if popcount(movable) > 1 else np.uint64(0)
        if excluded.size:
            for position in range(offsets[at(rows[index] + 1)] - start):
                movable &= ~(np.uint64(excluded[at(ids[at(start + position)])]) << np.uint64(position))
        while movable:
            position = trailing_zeros(movable)
            movable &= movable - ONE
            extensions.parents[at(size)] = index
            extensions.id_offsets[at(size)] = start + position
            extensions.keys[at(size)] = key - item_hashes[at(ids[at(start + position)])]
            size += 1 << position > consequent
    return size


@inline
def _locate_bucket(table: Words, count_bits: int, keys: Words, index: int) -> tuple[int, np.uint64]:
    """Return the first slot of a key's bucket, and the key's tag. The tag's top bit is set, so it is never 0."""
    bucket_count = len(table) // BUCKET_SLOTS
    prefetch(
        table, BUCKET_SLOTS * hash_to_range(keys[at(min(index + _PREFETCH_DISTANCE, len(keys) - 1))], bucket_count)
    )
    key = keys[at(index)]
    return BUCKET_SLOTS * hash_to_range(key, bucket_count), key << np.uint64(count_bits) | ONE << np.uint64(63)


@inline
def _probe(table: Words, count_bits: int, slot: int, tag: np.uint64) -> int:
    """Return the first slot from `slot` on that has the tag or is free."""
    while table[at(slot)] and (table[at(slot)] ^ tag) >> np.uint64(count_bits):
        slot = slot + 1 if slot + 1 < len(table) else 0
    return slot


@kernel
def insert_counts(table: Words, count_bits: int, keys: Const[Words], counts: Const[Int64s], may_repeat: bool) -> bool:
    """Insert keys with their counts. Return False at the first key that collides with an earlier one.

    If keys `may_repeat`, equal tags with equal counts are not a collision.
    """
    for index in range(len(keys)):
        slot, tag = _locate_bucket(table, count_bits, keys, index)
        slot = _probe(table, count_bits, slot, tag)
        entry = tag | np.uint64(counts[index])
        if table[at(slot)] and not (may_repeat and table[at(slot)] == entry):
            return False
        table[at(slot)] = entry
    return True


@kernel
def lookup_counts(table: Const[Words], count_bits: int, keys: Const[Words], counts: Int64s) -> None:
    """Find the count of each key. A key that was never added gets 0, unless its tag happens to match another's."""
    for index in range(len(keys)):
        slot, tag = _locate_bucket(table, count_bits, keys, index)
        # XOR leaves a bare count only in the key's own slot. Trying all four slots avoids an unpredictable branch.
        count = table[at(slot)] ^ tag
        for other in range(1, BUCKET_SLOTS):
            count = min(count, table[at(slot + other)] ^ tag)
        if count >> np.uint64(count_bits):
            count = table[at(_probe(table, count_bits, slot, tag))] & (ONE << np.uint64(count_bits)) - ONE
        counts[index] = count
