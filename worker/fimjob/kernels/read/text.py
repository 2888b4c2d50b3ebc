"""Splits text into lines and cells.

The text ends with `PADDING`. A line ends with LF, CR or both, and an empty line is skipped. A space as the separator
stands for any run of spaces and tabs, with no quoting. Any other separator follows the rules of CSV.
"""

import numpy as np

from fimjob.kernels.common.bits import ONE, at, trailing_zeros
from fimjob.kernels.common.vectors import VECTOR_BYTES, copy_bytes
from fimjob.kernels.compiler.jit import Bytes, Const, Int32s, Int64s, inline, kernel
from fimjob.kernels.read.bytes import mask_equal_bytes, mask_lower_bytes, read_word

PADDING = b"\n" * 72
_LF, _CR, _TAB, _SPACE, _QUOTE, _ZERO = b'\n\r\t "0'


@inline
def _read_digit_word(text: Bytes, start: int) -> np.uint64:
    """Read eight bytes in one load, with each ASCII digit converted to its value."""
    return np.uint64(read_word(text, start) ^ np.uint64(0x3030303030303030))


@inline
def _mask_non_digits(text: Bytes, start: int) -> np.uint64:
    """Return a bit for each of 64 bytes that is not a digit.

    The lowest set bit is exact, and all are for ASCII text.
    """
    bits = np.uint64(0)
    for offset in range(0, 64, 8):
        word = _read_digit_word(text, start + offset)
        non_digits = (word | (word + np.uint64(0x7676767676767676))) & np.uint64(0x8080808080808080)
        bits |= (non_digits * np.uint64(0x0002040810204081)) >> np.uint64(56) << np.uint64(offset)
    return bits


@inline
def _parse_digits(text: Bytes, start: int, digits: int) -> np.uint64:
    """Parse up to eight digits without branches."""
    word = _read_digit_word(text, start) << np.uint64(64 - 8 * digits)
    word = (word * np.uint64(10 << 8 | 1)) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 << 16 | 1)) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
    return (word * np.uint64(10000 << 32 | 1)) >> np.uint64(32)


@kernel
def split_integers(text: Const[Bytes], separator: int, offsets: Int32s, values: Int32s) -> int:
    """Line i gets `values[offsets[i]:offsets[i + 1]]`. Returns the number of lines that hold a value.

    Returns -1 at the first cell that is neither empty nor a plain integer of up to eight digits.
    """
    line_count = count = start = 0
    offsets[0] = 0
    for block in range(0, len(text) - len(PADDING) + 1, 64):
        ends = _mask_non_digits(text, block)
        while ends:
            end = block + trailing_zeros(ends)
            ends &= ends - np.uint64(1)
            if end > start:
                if (end - start > 8) | ((end - start > 1) & (text[at(start)] == _ZERO)):
                    return -1
                values[at(count)] = _parse_digits(text, start, end - start)
                count += 1
            start = end + 1
            after = text[at(end)]
            if after == separator:
                continue
            if (after == _LF) | (after == _CR):
                if count > offsets[at(line_count)]:
                    line_count += 1
                    offsets[at(line_count)] = count
            elif after != _TAB or separator != _SPACE:
                return -1
    return line_count


@kernel
def split_cells(text: Const[Bytes], separator: int, offsets: Int32s, ends: Int32s, cells: Bytes) -> int:
    """Line i gets the cells `offsets[i]` to `offsets[i + 1]`, and cell j is `cells[ends[j]:ends[j + 1]]`, unquoted.

    Empty cells at the end of a line are left out. Returns the number of lines that have a cell.
    """
    line_count = count = nonempty_end = size = 0
    offsets[0] = ends[0] = 0
    is_space_separated = separator == _SPACE
    is_quoted = False
    is_blank = True
    position = 0
    while position <= len(text) - len(PADDING):
        byte = text[at(position)]
        stops = mask_equal_bytes(text, position, separator) | mask_equal_bytes(text, position, _QUOTE)
        run = trailing_zeros(stops | mask_lower_bytes(text, position, _CR + 1) | ONE << np.uint64(VECTOR_BYTES))
        if run and byte != _SPACE:  # Bytes without syntactic meaning are copied as one vector.
            copy_bytes(text, cells, position, size)
            position = position + run
            size = size + run
            is_blank = False
            byte = text[at(position)]
        position += 1
        if byte == _QUOTE and not is_space_separated and (is_quoted or is_blank):
            if not is_quoted or text[at(position)] != _QUOTE:
                is_quoted = not is_quoted
                is_blank = False
                continue
            position += 1
        elif not is_quoted:
            line_end = (byte == _LF) | (byte == _CR)
            if line_end | (byte == separator) | (is_space_separated & (byte == _TAB)):
                if not (is_space_separated and is_blank):
                    count += 1
                    ends[at(count)] = size
                    nonempty_end = nonempty_end if is_blank else count
                is_blank = True
                if line_end:
                    count = nonempty_end
                    size = ends[at(nonempty_end)]
                    if count > offsets[at(line_count)]:
                        line_count += 1
                        offsets[at(line_count)] = count
                continue
            is_blank &= byte == _SPACE
        cells[at(size)] = byte
        size += 1
    return line_count


@inline
def _mask_byte(text: Bytes, start: int, byte: int) -> np.uint64:
    """Return a bit for each of the next 64 bytes, or fewer at the end, that equals `byte`."""
    if start + 64 <= len(text):
        return np.uint64(mask_equal_bytes(text, start, byte))
    bits = np.uint64(0)
    for position in range(start, len(text)):
        bits |= np.uint64(text[at(position)] == byte) << np.uint64(position - start)
    return bits


@kernel
def has_regular_quotes(text: Const[Bytes], separator: int) -> bool:
    """Return whether every opening quote starts a cell or escapes a quote, and closes on its own line.

    Such text needs no further quote analysis. It needs no padding, and its last line may be truncated.
    """
    open_before = np.uint64(0)
    may_open_first = ONE
    for block in range(0, len(text), 64):
        quotes = _mask_byte(text, block, _QUOTE)
        line_ends = _mask_byte(text, block, _LF) | _mask_byte(text, block, _CR)
        edges = quotes | line_ends | _mask_byte(text, block, separator)
        # A byte is inside if an odd number of quotes lead up to it, itself included.
        inside = quotes ^ open_before
        for step in range(6):
            inside ^= inside << np.uint64(1 << step)
        if inside & (line_ends | (quotes & ~(edges << ONE | may_open_first))):
            return False
        open_before = inside >> np.uint64(63)
        may_open_first = edges >> np.uint64(63)
    return True


@inline
def _keep_cell_quotes(text: Bytes, separator: int, quotes: Int64s) -> int:
    """Reduce `quotes`, the position of each quote, to those that open or close a cell. Returns how many those are.

    One in the middle of a cell, as in 12" pizza, does neither. A doubled one closes the cell and opens it again.
    """
    count = 0
    for quote in quotes:
        before = quote - 1
        while before >= 0 and text[at(before)] == _SPACE:
            before -= 1
        byte = text[at(before)] if before >= 0 else _LF
        starts_cell = (byte == separator) | (byte == _LF) | (byte == _CR)
        if count & 1 or starts_cell or (count and quotes[at(count - 1)] == quote - 1):
            quotes[at(count)] = quote
            count += 1
    return count


@kernel
def find_last_line_end(text: Const[Bytes], separator: int, quotes: Int64s) -> int:
    """Return the position after the last line end outside quotes, or 0. `text` needs no padding.

    `quotes` has the position of each quote, and is overwritten.
    """
    count = _keep_cell_quotes(text, separator, quotes)
    for position in range(len(text) - 1, -1, -1):
        if count and quotes[at(count - 1)] == position:
            count -= 1
        elif not count & 1 and (text[at(position)] == _LF) | (text[at(position)] == _CR):
            return position + 1
    return 0


@kernel
def find_multiline_cells(text: Const[Bytes], separator: int, quotes: Int64s) -> int:
    """Find the quoted cells that hold a line break, and return their number. This text needs no padding.

    `quotes` has the position of each quote, and is overwritten with each such cell's opening and closing quote.
    """
    count = _keep_cell_quotes(text, separator, quotes)
    cell_count = opening = 0
    while opening + 1 < count:
        closing = opening + 1
        while closing + 2 < count and quotes[at(closing + 1)] == quotes[at(closing)] + 1:
            closing += 2
        start = quotes[at(opening)]
        end = quotes[at(closing)]
        break_count = 0
        for position in range(start, end):
            break_count += int((text[at(position)] == _LF) | (text[at(position)] == _CR))
        if break_count:
            quotes[at(2 * cell_count)] = start
            quotes[at(2 * cell_count + 1)] = end
            cell_count += 1
        opening = closing + 1
    return cell_count
