"""Finds the values in JSON Lines that a program wrote from a table. The text ends with `PADDING`.

Only a strict subset of JSON is taken: each line is one object with the same keys in the same order, with at most one
space after a colon or a comma. A value is null, true, false, a number with no exponent, or a text with no escape.
"""

import numpy as np

from fimjob.kernels.common.bits import at, trailing_zeros
from fimjob.kernels.common.vectors import VECTOR_BYTES, copy_bytes
from fimjob.kernels.compiler.jit import Bytes, Const, Int32s, inline, kernel
from fimjob.kernels.read.bytes import mask_equal_bytes, mask_lower_bytes, read_word
from fimjob.kernels.read.text import PADDING

_LF, _CR, _SPACE, _QUOTE, _BACKSLASH, _OPEN, _CLOSE, _COMMA, _MINUS, _POINT, _ZERO = b'\n\r "\\{},-.0'
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))


@inline
def _count_digits(text: Bytes, start: int) -> int:
    """Return the number of digits from `start` on, at most 63."""
    digits = mask_lower_bytes(text, start, _ZERO + 10) & ~mask_lower_bytes(text, start, _ZERO)
    return int(trailing_zeros(~digits | np.uint64(1 << 63)))


@inline
def _find_value_end(text: Bytes, start: int) -> int:
    """Return the end of the value at `start`, or -1 if it is outside the supported subset."""
    if text[at(start)] == _QUOTE:
        end = start + 1 - 64
        stops = np.uint64(0)
        while not stops:
            end += 64
            stops = (
                mask_equal_bytes(text, end, _QUOTE)
                | mask_equal_bytes(text, end, _BACKSLASH)
                | mask_lower_bytes(text, end, _SPACE)
            )
        end += trailing_zeros(stops)
        return end + 1 if text[at(end)] == _QUOTE else -1
    end = start + int(text[at(start)] == _MINUS)
    digits = _count_digits(text, end)
    if digits == 0:
        word = np.int64(read_word(text, start))
        if (word & 0xFFFFFFFF == _NULL) | (word & 0xFFFFFFFF == _TRUE):
            return start + 4
        return start + 5 if word & 0xFFFFFFFFFF == _FALSE else -1
    if (digits > 1) & (text[at(end)] == _ZERO):
        return -1
    end += digits
    if text[at(end)] != _POINT:
        return end
    digits = _count_digits(text, end + 1)
    return end + 1 + digits if digits else -1


@inline
def _has_key(text: Bytes, position: int, keys: Bytes, start: int, end: int) -> bool:
    while end - start >= 8:
        if read_word(text, position) != read_word(keys, start):
            return False
        position = position + 8
        start = start + 8
    differing = read_word(text, position) ^ read_word(keys, start)
    return bool(differing & ((np.uint64(1) << np.uint64(8 * (end - start))) - np.uint64(1)) == 0)


@kernel
def find_values(text: Const[Bytes], key_ends: Const[Int32s], keys: Const[Bytes], spans: Int32s) -> int:
    """List the start and the end of every value in `spans`. Returns how many numbers those are, or -1.

    Key k is `keys[key_ends[k]:key_ends[k + 1]]`, with its quotes and its colon. `keys` is padded too.
    """
    position = count = 0
    while position < len(text) - len(PADDING):
        if (text[at(position)] == _LF) | (text[at(position)] == _CR):
            position += 1
            continue
        for key in range(len(key_ends) - 1):
            if text[at(position)] != (_COMMA if key else _OPEN):
                return -1
            position += 1 + int(text[at(position + 1)] == _SPACE)
            start, end = key_ends[at(key)], key_ends[at(key + 1)]
            if not _has_key(text, position, keys, start, end):
                return -1
            position += end - start
            position += int(text[at(position)] == _SPACE)
            value_end = _find_value_end(text, position)
            if value_end < 0:
                return -1
            spans[at(count)] = position
            spans[at(count + 1)] = value_end
            position = value_end
            count = count + 2
        after = text[at(position + 1)]
        if (text[at(position)] != _CLOSE) | ((after != _LF) & (after != _CR)):
            return -1
        position += 1
    return count


@kernel
def copy_values(
    text: Const[Bytes], spans: Const[Int32s], step: int, is_quoted: bool, ends: Int32s, cells: Bytes
) -> bool:
    """Copy every `step`-th span's value without quotes. Return False if a value's quoting differs from `is_quoted`."""
    size = ends[0] = 0
    for row in range(len(ends) - 1):
        start, end = spans[at(row * step)], spans[at(row * step + 1)]
        if (text[at(start)] == _QUOTE) != is_quoted:
            return False
        first = start + int(is_quoted)
        length = end - start - 2 * int(is_quoted)
        for offset in range(0, length, VECTOR_BYTES):
            copy_bytes(text, cells, first + offset, size + offset)
        size += length
        ends[at(row + 1)] = size
    return True
