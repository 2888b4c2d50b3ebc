"""Predicates on a sample: a table's first rows as text, in which a missing value is an empty string."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

type Rows = Sequence[Sequence[str]]

# In a smaller sample, baskets can have the column structure of a table by chance.
MIN_RELIABLE_ROWS = 20
BOOLEAN_VALUES = dict.fromkeys(("true", "t", "yes", "y", "x", "1", "1.0"), True)
BOOLEAN_VALUES |= dict.fromkeys(("false", "f", "no", "n", "?", "0", "0.0", ""), False)
_NUMERIC_PATTERN = re.compile(r"[-+]?[$€£]?\d[-+\d.,:/ TZe]*")
_SEPARATED_ITEMS = re.compile(r"[,;|]|^\d+( +\d+)+$")


def get_column_values(rows: Rows, column_index: int) -> list[str]:
    """Return the non-empty cells of one column."""
    return [row[column_index] for row in rows if 0 <= column_index < len(row) and row[column_index]]


def get_all_values(rows: Rows, first_column: int = 0) -> list[str]:
    """Return the non-empty cells of all columns from `first_column` on."""
    return [value for row in rows for value in row[first_column:] if value]


def count_values(row: Sequence[str]) -> int:
    """Count the non-empty cells of a row."""
    return sum(map(bool, row))


def is_numeric(values: Sequence[str], min_fraction: float = 1.0) -> bool:
    """Whether at least `min_fraction` of the values are numbers, dates or times."""
    matches = map(_NUMERIC_PATTERN.fullmatch, values)
    return bool(values) and (
        all(matches) if min_fraction == 1 else sum(map(bool, matches)) >= min_fraction * len(values)
    )


def is_boolean(rows: Rows) -> bool:
    """Whether all cells are in `BOOLEAN_VALUES`. Letters from different pairs, such as x and y, count as items."""
    values = {value.lower() for value in set().union(*rows)}
    letters = {value for value in values if len(value) == 1 and value.isalpha()}
    return any(values) and values <= BOOLEAN_VALUES.keys() and any(letters <= set(pair) for pair in ("tf", "yn", "x"))


def is_uniform(widths: Sequence[int]) -> bool:
    """Whether at least 90% of the widths are equal."""
    return bool(widths) and widths.count(sorted(widths)[len(widths) // 2]) >= 0.9 * len(widths)


def is_disjoint_column(rows: Rows, column_index: int) -> bool:
    """Whether at most 5% of the column's distinct values occur in other columns."""
    column_values = set(get_column_values(rows, column_index))
    other_values = {cell for row in rows for index, cell in enumerate(row) if index != column_index}
    return len(column_values & other_values) <= 0.05 * len(column_values)


def is_ascending(rows: Rows) -> bool:
    """Whether each row holds strictly ascending integers, as the baskets of a FIMI file do."""
    baskets = (list(filter(None, row)) for row in rows)
    return all(all(map(str.isdecimal, row)) and all(a < b for a, b in pairwise(map(float, row))) for row in baskets)


def is_grouped(keys: Sequence[str]) -> bool:
    """Whether the keys form many short runs, one for each key, as the order ids of order lines do."""
    run_keys = [key for key, _ in groupby(keys)]
    return max(5, len(keys) / 20) <= len(run_keys) == len(set(run_keys)) < 0.9 * len(keys)


def has_list_cells(rows: Rows) -> bool:
    """Whether each row is a bracketed list, or has one non-empty cell that in most rows contains a separator."""
    if all(re.fullmatch(r"\[.*\]|\w*\(?\{.*\}\)?|\(.*\)", "".join(row)) for row in rows):
        return bool(rows)
    is_single_cell = all(count_values(row) <= 1 for row in rows)
    return is_single_cell and 2 * sum(bool(_SEPARATED_ITEMS.search(cell)) for cell in get_all_values(rows)) > len(rows)
