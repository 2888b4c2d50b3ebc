"""Dictionary-encodes columns. Text i is `text[ends[i]:ends[i + 1]]`, and the code -1 stands for null."""

import numpy as np

from fimjob.kernels.common.bits import ONE, at, popcount, prefetch
from fimjob.kernels.compiler.jit import Bools, Bytes, Const, Int32s, Int64s, Words, inline, kernel
from fimjob.kernels.read.bytes import read_word
from fimjob.kernels.read.group import hash_integer

_MINUS, _ZERO = b"-0"
_INITIAL_SLOT_COUNT = 1 << 12
_PREFETCH_DISTANCE = 16


@inline
def _read_partial_word(text: Bytes, start: int, end: int) -> np.uint64:
    """Read `text[start:end]`, which is shorter than eight bytes, as a word."""
    if start + 8 <= len(text):
        return np.uint64(read_word(text, start) & ((ONE << np.uint64(8 * (end - start))) - ONE))
    word = np.uint64(0)
    for position in range(start, end):
        word |= np.uint64(text[at(position)]) << np.uint64(8 * (position - start))
    return word


@inline
def _update_hash(hashed: np.uint64, word: np.uint64) -> np.uint64:
    hashed = (hashed ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return (hashed ^ (hashed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


@inline
def _hash_text(text: Bytes, start: int, end: int) -> int:
    """Hash `text[start:end]`. The last words overlap, so that most texts take one iteration and no misprediction."""
    hashed = np.uint64(end - start) * np.uint64(0xC2B2AE3D27D4EB4F)
    if end - start < 8:
        return int(np.int64(_update_hash(hashed, _read_partial_word(text, start, end))))
    while start < end:
        for offset in range(0, 32, 8):
            hashed = _update_hash(hashed, read_word(text, min(start + offset, end - 8)))
        start += 32
    return int(np.int64(hashed))


@inline
def _is_text_different(text: Bytes, start: int, other: int, size: int) -> bool:
    if size < 8:
        return bool(_read_partial_word(text, start, start + size) != _read_partial_word(text, other, other + size))
    bits = np.uint64(0)
    done = 0
    while done < size:
        for offset in range(0, 32, 8):
            position = min(done + offset, size - 8)
            bits |= read_word(text, start + position) ^ read_word(text, other + position)
        done += 32
    return bool(bits != 0)


@kernel
def hash_texts(ends: Const[Int32s], text: Const[Bytes], hashes: Int64s) -> None:
    for row in range(len(hashes)):
        hashes[at(row)] = _hash_text(text, ends[at(row)], ends[at(row + 1)])


@kernel
def find_first_rows(ends: Const[Int32s], text: Const[Bytes], groups: Const[Int32s], first_rows: Int32s) -> bool:
    """List the first row of each group, in order of appearance. Return False if a group has different texts."""
    count = 0
    for row in range(len(groups)):
        group = groups[at(row)]
        if group == count:
            first_rows[at(count)] = row
            count += 1
        else:
            start = ends[at(row)]
            first = first_rows[at(group)]
            size = ends[at(row + 1)] - start
            if size != ends[at(first + 1)] - ends[at(first)] or _is_text_different(text, start, ends[at(first)], size):
                return False
    return True


@kernel
def parse_or_hash_texts(ends: Const[Int32s], text: Const[Bytes], numbers: Int64s) -> int:
    """Write each text's value to `numbers` if it is a canonical 64-bit integer, else its hash. Return the hashed count.

    A canonical integer is formatted as Python would print it.
    """
    hashed_count = 0
    for row in range(len(numbers)):
        start, end = ends[at(row)], ends[at(row + 1)]
        is_negative = end - start > 1 and text[at(start)] == _MINUS
        position = start + is_negative
        value = 0
        is_integer = 0 < end - position <= 19 and (text[at(position)] != _ZERO or end - start == 1)
        while is_integer and position < end:
            digit = np.uint64(text[at(position)]) - np.uint64(_ZERO)
            is_integer = digit <= np.uint64(9)
            value = np.int64(np.uint64(value) * np.uint64(10) + digit)  # type: ignore[assignment]
            position += 1
        if is_integer and (value >= 0 or (is_negative and value == -(1 << 63))):
            numbers[at(row)] = -value if is_negative else value
        else:
            numbers[at(row)] = _hash_text(text, start, end)
            hashed_count += 1
    return hashed_count


@inline
def _get_home_slot(key: int, size: int) -> int:
    return int(np.int64(hash_integer(key) * np.uint64(size) >> np.uint64(32)))


@inline
def _fill_table(slots: Int32s, size: int, distinct: Int64s, count: int) -> None:
    """Make the first `size` slots a hash table of the first `count` keys. A slot holds a key's index plus one."""
    for slot in range(size):
        slots[at(slot)] = 0
    for group in range(count):
        prefetch(slots, _get_home_slot(distinct[at(min(group + _PREFETCH_DISTANCE, count - 1))], size))
        slot = _get_home_slot(distinct[at(group)], size)
        while slots[at(slot)]:
            slot = slot + 1 if slot + 1 < size else 0
        slots[at(slot)] = group + 1


@inline
def _find_slot(slots: Int32s, size: int, distinct: Int64s, count: int) -> int:
    """Return the slot of the key `distinct[count]`, or else the empty slot where it belongs."""
    key = distinct[at(count)]
    slot = _get_home_slot(key, size)
    # An empty slot stands for that key, so one test ends the search either way.
    while distinct[at(slots[at(slot)] - 1 if slots[at(slot)] else count)] != key:
        slot = slot + 1 if slot + 1 < size else 0
    return slot


@kernel
def enumerate_keys(keys: Const[Int64s], slots: Int32s, groups: Int32s, distinct: Int64s) -> int:
    """Write each key's index of first appearance to `groups`, list the `distinct` keys, and return their number.

    `slots` is hash table workspace, longer than `keys`. The table grows within it, so a small table stays in the cache.
    """
    count = size = resize_threshold = 0
    for row in range(len(keys)):
        if count == resize_threshold:
            size = min(max(_INITIAL_SLOT_COUNT, 4 * size), len(slots))
            resize_threshold = size // 4 if size < len(slots) else size
            _fill_table(slots, size, distinct, count)
        prefetch(slots, _get_home_slot(keys[at(min(row + _PREFETCH_DISTANCE, len(keys) - 1))], size))
        distinct[at(count)] = keys[at(row)]
        slot = _find_slot(slots, size, distinct, count)
        slot_value = slots[at(slot)]
        group = slot_value - 1 if slot_value else count
        slots[at(slot)] = group + 1
        groups[at(row)] = group
        count += int(slot_value == 0)
    return count


@kernel
def find_keys(keys: Int64s, slots: Int32s, query_keys: Const[Int64s], rows: Int32s) -> None:
    """Write each query key's index in `keys` to `rows`, or -1.

    `keys` are distinct and end with one scratch element. `slots` is longer than `keys`.
    """
    count = len(keys) - 1
    size = len(slots)
    _fill_table(slots, size, keys, count)
    for row in range(len(query_keys)):
        prefetch(slots, _get_home_slot(query_keys[at(min(row + _PREFETCH_DISTANCE, len(query_keys) - 1))], size))
        keys[at(count)] = query_keys[at(row)]
        rows[at(row)] = slots[at(_find_slot(slots, size, keys, count))] - 1


@kernel
def rank_codes(codes: Const[Int32s], rank_words: Const[Words], missing: int, ranks: Int32s) -> None:
    """Write each marked code's rank among the marked codes to `ranks`, and `missing` for any other code.

    The low half of a word of `rank_words` marks 32 codes, and its high half counts the marked codes before them.
    """
    for position in range(len(codes)):
        prefetch(rank_words, codes[at(min(position + 4 * _PREFETCH_DISTANCE, len(codes) - 1))] >> 5)
        code = codes[at(position)]
        word = rank_words[at(code >> 5)]
        bit = ONE << np.uint64(code & 31)
        rank = np.int64(word >> np.uint64(32)) + popcount(word & (bit - ONE))
        ranks[at(position)] = missing + (rank - missing) * int(word & bit != 0)


@kernel
def mark_codes(codes: Const[Int32s], used: Bools) -> None:
    """Set `used` for each code. The code -1 sets the last element."""
    for position in range(len(codes)):
        used[codes[at(position)]] = True


@kernel
def replace_codes(codes: Const[Int32s], new_code: Const[Int32s], replaced: Int32s) -> None:
    for position in range(len(codes)):
        code = codes[at(position)]
        replaced[at(position)] = new_code[at(code)] if code >= 0 else -1
