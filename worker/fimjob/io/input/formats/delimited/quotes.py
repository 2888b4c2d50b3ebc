"""Finds stray quotes, which would join all the lines between them into one value."""

import re
from collections.abc import Collection

import numpy as np

from fimjob.kernels.read.text import find_multiline_cells

# A quoted item with more lines than this is treated as a stray quote.
_MAX_ITEM_LINES = 10


def find_stray_quote(
    text: bytearray, separator: str, width: int | None, items: Collection[str], multiline: bool
) -> tuple[int, int, bool] | None:
    """Return the first stray quote's offset, the number of lines that it joins, and whether it closes at a cell's end.

    A quoted value that spans lines is stray if its closing quote is in the middle of a cell, or if its lines look like
    rows: `width` cells in a table, or else baskets of known `items`. `multiline` disables the second check.
    """
    array = np.frombuffer(text, np.uint8)
    separator_bytes = separator.encode()
    quotes = np.flatnonzero(array == ord('"'))
    cell_end = re.compile(rb" *(?:[\r\n]|%b|$)" % re.escape(separator_bytes))
    for start, end in quotes[: 2 * find_multiline_cells(array, ord(separator), quotes)].reshape(-1, 2).tolist():
        lines = [line for line in text[start + 1 : end].splitlines() if line.strip()]
        if not cell_end.match(text, end + 1):
            return start, len(text[start : end + 1].splitlines()), False
        if multiline or len(lines) < 2:
            continue
        if width is None:
            cells = {cell.strip().decode() for line in lines for cell in line.split(separator_bytes)}
            is_rows = len(lines) > _MAX_ITEM_LINES or 2 * sum(cell in items for cell in cells) > max(2, len(cells))
        else:
            is_rows = width > 1 and _is_row_sequence(text, start, end, separator_bytes, width)
        if is_rows:
            return start, len(text[start : end + 1].splitlines()), True
    return None


def _is_row_sequence(text: bytearray, start: int, end: int, separator_bytes: bytes, width: int) -> bool:
    """Return whether most lines between the quotes at `start` and `end` have `width` cells without those quotes."""
    line_end = b"\n" if b"\n" in text[start:end] else b"\r"
    before, after = text[text.rfind(line_end, 0, start) + 1 : start], text[end + 1 : text.find(line_end, end)]
    outside = [re.sub(rb'"[^"]*"', b"", side) for side in (before, after)]
    lines = bytes(text[start + 1 : end]).join(outside).splitlines()
    has_expected_width = [line.count(separator_bytes) == width - 1 for line in lines if line.strip()]
    return 2 * sum(has_expected_width) > len(has_expected_width)
