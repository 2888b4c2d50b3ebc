"""Rejects a text file whose first or last rows may be a title, a further header row or a footer."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_texts
from fimjob.io.input.detection.header import (
    MAX_COMPARED_COLUMNS,
    find_numbered_prefix,
    has_improbable_values,
    is_header,
)
from fimjob.io.input.detection.shape import (
    MIN_RELIABLE_ROWS,
    Rows,
    count_values,
    get_all_values,
    get_column_values,
    is_boolean,
    is_numeric,
)
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.io.input.number_parser import parse_floats
from fimjob.io.input.table import is_position
from fimjob.spec.input import Input, Layout

# A last row of unique items is usually a rare basket. It is an outlier only among at least this many rows.
_MIN_ROWS_FOR_OUTLIER = 50


def reject_non_data_rows(table: TextTable, options: Input, layout: Layout, excluded_columns: Collection[int]) -> None:
    """Run each check that no option overrides. `excluded_columns` hold no items."""
    is_header_inferred = options.has_header is None
    if is_header_inferred and all(map(is_position, options.columns)):
        names = list(map(str, table.names))
        may_be_basket = table.has_header and find_numbered_prefix(names) is None and names[0] != ""
        if may_be_basket if layout == "baskets" else table.is_header_ambiguous:
            raise InvalidInput(
                f"cannot infer whether {_format_row(table, table.first_row)} in {table.source} is a header; "
                "set `header=true` or `header=false`"
            )
    checks_header_end = layout != "baskets" and options.header is None and options.header_rows != 1
    if checks_header_end and _has_further_header_row(table, layout, excluded_columns):
        raise InvalidInput(
            f"{_format_row(table, table.sample[0])} in {table.source} may be a further header row; set `header_rows` "
            "to the number of rows in the header, or set `header=true` if that row is data"
        )
    if is_header_inferred and layout == "baskets" and not table.has_header:
        _reject_title(table)
    checks_footer = options.layout is None if layout == "baskets" else options.header is None
    if layout in ("baskets", "one-hot", "attributes") and checks_footer and not options.where:
        _reject_footer(table, layout)


def _format_row(table: TextTable, row: list[str]) -> str:
    return repr(table.separator.join(row)[:60])


def _has_further_header_row(table: TextTable, layout: Layout, excluded_columns: Collection[int]) -> bool:
    """Whether the row below the header holds question texts, column types, or the labels under a spanning name."""
    if not table.has_header or len(table.sample) <= 3:
        return False
    row, *body = table.sample
    if is_header(row, body, by_type_only=layout != "attributes"):
        return True
    if layout != "attributes":
        return False
    id_columns = (index for index in excluded_columns if len(set(get_column_values(body, index))) == len(body))
    if any(not get_column_values([row], index) for index in id_columns):
        return True
    cells = {index: cell for index, cell in enumerate(row[: len(table.names)]) if index not in excluded_columns}
    unnamed_cells = [cell for index, cell in cells.items() if table.names[index] == ""]
    if any(unnamed_cells) and not is_numeric(unnamed_cells):
        return True
    return has_improbable_values(
        (cell, get_column_values(body, index)) for index, cell in cells.items() if cell and index < MAX_COMPARED_COLUMNS
    )


def _reject_title(table: TextTable) -> None:
    """Raise if the first line, or the lines before the only blank line, are unlike the baskets below."""
    lines = table.preamble.body.rstrip().splitlines()[: len(table.sample)]
    blank_indices = [index for index, line in enumerate(lines) if not line.strip(f" {table.separator}")]
    precedes_blank = len(blank_indices) == 1 and 0 < blank_indices[0] <= 5 and len(lines) >= MIN_RELIABLE_ROWS
    title_rows = blank_indices[0] if precedes_blank else 1
    title = get_all_values(table.sample[:title_rows])
    if len(table.sample) <= 2 or not _is_unique_text(title, table.sample[title_rows:]):
        return
    body = table.parse_head()[title_rows:]
    if _is_unique_text(title, body) and (
        precedes_blank or _has_overlapping_rows(body) or _has_unique_style(title, body)
    ):
        raise InvalidInput(
            f"the first line of {table.source}, {lines[0][:60]!r}, shares no value with the other lines; set "
            f"`skip_rows={table.preamble.line_count + title_rows}` if it is a title or a header, or `header=false` "
            "if it is a basket"
        )


def _reject_footer(table: TextTable, layout: Layout) -> None:
    """Raise if the last row is unlike the rows above, as a total or a row count is."""
    *tail, last_row = table.parse_tail() or [[]]
    if len(table.sample) <= 3 or table.sample.count(last_row) > 1:
        return
    values = get_all_values([last_row])
    sample = [row for row in table.sample if row != last_row]
    is_footer = False
    if layout == "baskets" and last_row not in tail and _is_unique_text(values, sample):
        body = [row for row in (*table.parse_head(), *tail) if row != last_row]
        is_outlier = len(body) >= _MIN_ROWS_FOR_OUTLIER and _has_overlapping_rows(body)
        is_footer = _is_unique_text(values, body) and (is_outlier or _has_unique_style(values, body))
    elif layout == "one-hot":
        sums = [cell for cell in last_row[1:] if is_numeric([cell]) and not is_boolean([[cell]])]
        is_footer = 2 * len(sums) >= len(last_row) - 1 > 0 and is_boolean([row[1:] for row in sample])
        is_footer = is_footer or _contains_column_sums(last_row, sample)
    elif layout == "attributes":
        body = [*sample, *(row for row in tail if row != last_row)]
        is_footer = _is_unique_text(values, body) and all(len(values) < count_values(row) for row in body)
    if is_footer:
        setting = "`layout=baskets`" if layout == "baskets" else f"`header={str(table.has_header).lower()}`"
        raise InvalidInput(
            f"the last line of {table.source}, {_format_row(table, last_row)}, may be a footer; "
            f"remove it, or set {setting} if it is a basket"
        )


def _contains_column_sums(row: list[str], sample: Rows) -> bool:
    """Whether `row` reaches the sample's sum in each column, after the first, that has several positive quantities."""
    reaches_sum = []
    for index, cell in enumerate(row[1:MAX_COMPARED_COLUMNS], 1):
        numbers = parse_floats(from_texts([cell, *get_column_values(sample, index)]))
        if len(quantities := numbers[1:][numbers[1:] > 0]) > 1:
            reaches_sum.append(numbers[0] >= quantities.sum().round(9))
    return len(reaches_sum) > 1 and all(reaches_sum)


def _is_unique_text(values: list[str], rows: Rows) -> bool:
    """Whether none of `values` occurs in `rows`. Values that are all numeric are no title and no label of a total."""
    return bool(values) and not is_numeric(values) and set(get_all_values(rows)).isdisjoint(values)


def _has_overlapping_rows(rows: Rows) -> bool:
    """Whether at least 99.5% of the rows share a value with another row."""
    row_counts = Counter(value for row in rows for value in set(row))
    return sum(all(row_counts[value] == 1 for value in row if value) for row in rows) <= len(rows) // 200


def _has_unique_style(values: list[str], rows: Rows) -> bool:
    """Whether one of `values` has a style feature that no value in `rows` has."""
    return len(rows) > 2 and not _get_style_features(values) <= _get_style_features(set(get_all_values(rows)))


def _get_style_features(values: Collection[str]) -> set[str]:
    """Return the Unicode categories of the values' first characters, and whether any has a number or three words."""
    features = {unicodedata.category(value[0]) for value in values}
    features |= {"number" for value in values if re.search(r"(?<![^\W\d])\d+\b", value)}
    return features | {"sentence" for value in values if value.count(" ") > 1}
