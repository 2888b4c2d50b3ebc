"""Finds the header among a text file's first rows, by comparing each candidate with the rows below it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from fimjob.io.input.detection.shape import (
    Rows,
    count_values,
    get_all_values,
    get_column_values,
    is_boolean,
    is_numeric,
)
from fimjob.io.input.table import match_names, normalize_column_name

MAX_TITLE_ROWS = 30
# Only the first columns of a wide table are compared.
MAX_COMPARED_COLUMNS = 50


def find_header(rows: Rows, requested_names: Sequence[str]) -> tuple[int, bool | None]:
    """Return the index of the first row below any title, and whether it is a header (None if ambiguous).

    The row with the most `requested_names` is the header. A title is a row of one or two cells above a wider row.
    """
    names = set(map(normalize_column_name, requested_names))
    match_counts = [sum(bool(match_names(name, row)) for name in names - {"*"}) for row in rows[:MAX_TITLE_ROWS]]
    if any(match_counts):
        return match_counts.index(max(match_counts)), True
    if rows[0][0] == "" and is_header(rows[0], rows[1:]):
        return 0, True
    widths = [next(width for width in range(len(row), 0, -1) if row[width - 1]) for row in rows[: MAX_TITLE_ROWS + 3]]
    non_titles = (
        index
        for index, width in enumerate(widths[:MAX_TITLE_ROWS])
        if width >= max(2, min(3, max(widths[index + 1 : index + 4], default=0)))
    )
    row_index = next(non_titles, 0)
    body = rows[row_index + 1 :]
    has_header = is_header(rows[row_index], body)
    # A short first row may be a basket, so it is a title only if it shares no value with the body.
    if not has_header and not set(get_all_values(rows[:row_index])).isdisjoint(get_all_values(body)):
        return 0, False
    return row_index, has_header


def is_header(row: Sequence[str], body: Rows, by_type_only: bool = False) -> bool | None:
    """Whether `row` names the columns of `body`, or None if that is ambiguous.

    With `by_type_only`, its cells must differ in type from their columns; unseen values of the same type do not count.
    """
    data_rows = [other for other in body if other != row]
    columns = [(name, get_column_values(data_rows, index)) for index, name in enumerate(row[:MAX_COMPARED_COLUMNS])]
    is_rectangular = len(row) > 1 and all(len(other) == len(row) for other in body)
    boolean_names = [name for name, values in columns if is_boolean([values])]
    if is_rectangular and len(boolean_names) > max(1, len(columns) // 2) and not is_boolean([boolean_names]):
        return len(set(filter(None, row))) == count_values(row) and (len(body) > 1 or not is_numeric(boolean_names))
    if (prefix := find_numbered_prefix(row)) is not None and data_rows:
        pattern = re.compile(rf"\D{{{len(prefix)}}}\d+")
        covers_body = is_rectangular if prefix == "" else max(map(len, body)) <= len(row)
        if covers_body and not any(map(pattern.fullmatch, get_all_values(data_rows, row[0] == ""))):
            return True
    mismatches = [_has_type_mismatch(name, values) for name, values in columns]
    same_type = [column for column, mismatch in zip(columns, mismatches, strict=True) if column[0] and not mismatch]
    # A name such as "page 2" is not one of the codes below it if they have no spaces.
    is_data = any(
        is_numeric([name]) or (_is_code_sequence([name, *values]) and (" " not in name or " " in "".join(values)))
        for name, values in same_type
    )
    is_data = is_data or not _split_cells(get_all_values(data_rows)).isdisjoint(_split_cells(row))
    if any(mismatches) or is_data or by_type_only:
        return None if any(mismatches) == is_data else any(mismatches)
    return (len(data_rows) == len(body) and has_improbable_values(same_type)) or None


def has_improbable_values(columns: Iterable[tuple[str, Sequence[str]]]) -> bool:
    """Whether a row has several cells, all unseen in their columns, which has a probability below 5% for a data row.

    `columns` pairs each non-empty cell with the other values of its column. The probability of an unseen value is the
    Good-Turing estimate: the fraction of the column's values that occur once.
    """
    probabilities = []
    for cell, values in columns:
        if cell in values:
            return False
        probabilities.append((list(Counter(values).values()).count(1) + 1) / (len(values) + 1))
    return len(probabilities) > 1 and math.prod(probabilities) < 0.05


def _split_cells(cells: Sequence[str]) -> set[str]:
    """Return the distinct values of cells that may each hold a list of items."""
    return set(re.split("[,;|]", ",".join(cells))) - {""}


def _has_type_mismatch(name: str, values: Sequence[str]) -> bool:
    """Whether `name` is text above numbers, codes or lists, or is empty above row numbers."""
    if not name:
        return len(values) > 1 and any(values == [str(first + n) for n in range(len(values))] for first in (0, 1))
    return not is_numeric([name]) and (
        is_numeric(values, 0.9) or (_is_code_sequence(values) and not _is_code_sequence([name]))
    )


def _is_code_sequence(values: Sequence[str]) -> bool:
    """Whether each value contains a digit or is a bracketed list."""
    return bool(values) and all(re.search(r"\d|^\[", value) for value in values)


def find_numbered_prefix(names: Sequence[str]) -> str | None:
    """Return the prefix "Item " of consecutively numbered names such as Item 1, Item 2, which may follow one other."""
    matches = [re.fullmatch(r"(\D*?)(\d{1,9})", name) for name in names[:MAX_COMPARED_COLUMNS] if name]
    matches = matches[1:] if matches and not matches[0] else matches
    prefixes = {match and match[1] for match in matches}
    numbers = [int(match[2]) for match in matches if match]
    is_consecutive = any(numbers == [*range(first, first + len(matches))] for first in (0, 1))
    prefix = prefixes.pop() if len(prefixes) == 1 and len(numbers) > 1 and is_consecutive else None
    return None if prefix == "" and numbers[0] else prefix


def is_plausible_data_row(header: Sequence[str], body: Rows) -> bool:
    """Whether a later row that equals `header` may be data, and not the repeated header of concatenated files."""
    data_rows = [row for row in body if row != header]
    header_values = get_all_values([header])
    body_values = set().union(*data_rows) - {""}
    if body_values.issuperset(header_values) or is_boolean([header]):
        return True
    return is_numeric(header_values) and not is_boolean(data_rows) and is_numeric([*body_values, "0"])
