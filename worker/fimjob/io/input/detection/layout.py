"""Infers the layout from the options and a table's sample, and rejects a table for which it is ambiguous.

In the baskets layout an item can occur in any column. In the other layouts each column has its own domain, so any
evidence of column structure rules out baskets.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from fimjob.errors import InvalidInput
from fimjob.io.input.column_ref import ColumnRef, ColumnSource, get_indices
from fimjob.io.input.detection.header import MAX_COMPARED_COLUMNS, find_numbered_prefix
from fimjob.io.input.detection.hints import build_layout_error
from fimjob.io.input.detection.non_data_rows import reject_non_data_rows
from fimjob.io.input.detection.results import reject_mining_result
from fimjob.io.input.detection.shape import (
    MIN_RELIABLE_ROWS,
    Rows,
    count_values,
    get_all_values,
    get_column_values,
    has_list_cells,
    is_ascending,
    is_boolean,
    is_disjoint_column,
    is_grouped,
    is_numeric,
    is_uniform,
)
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.io.input.table import InputTable, normalize_column_name
from fimjob.spec.input import Column, Input, Layout

_MAX_INSPECTED_COLUMNS = 12
# A line of an SPMF utility file: "items:total utility:item utilities", and in some variants further fields.
_SPMF_UTILITIES = re.compile(r"[\d ]+:-?[\d.]+:(?P<utilities>[-\d. ]+)(?::[-\d. ]+)*")


def get_excluded_columns(table: InputTable, options: Input) -> set[ColumnRef]:
    """Return the columns that hold no items: those that options name, and a leading row number or basket size."""
    excluded = {ref for column in options.ignore_columns for ref in table.find_all(column, "ignore_columns")}
    excluded |= {table.find(column, "basket_columns") for column in options.basket_columns}
    excluded |= {table.find(column, "group_by") for column in options.group_by}
    excluded |= {table.find(column, option) for option, column in options.id_columns.items()}
    if options.time_column is not None:
        excluded.add(table.find(options.time_column, "time_column"))
    excluded = {leaf for ref in excluded for leaf in ref.iter_leaves() if leaf.source is not ColumnSource.LITERAL}
    if not table.has_header or len(table.names) < 2:
        return excluded
    names = list(map(str, table.names[:MAX_COMPARED_COLUMNS]))
    is_size = find_numbered_prefix(names) and not names[0][-1:].isdigit() and _is_size_column(table.sample, 0)
    return (
        excluded | {table.get_stored_column(0)}
        if normalize_column_name(names[0]) in ("", "unnamed: 0") or is_size
        else excluded
    )


def find_included_columns(table: InputTable, options: Input, columns: Sequence[Column], option: str) -> list[ColumnRef]:
    """Resolve the distinct `columns` that `option` names. A name with * matches no excluded column."""
    refs = []
    for column in columns:
        excluded = get_excluded_columns(table, options) if table.is_wildcard(column) else set()
        if not (matches := [ref for ref in table.find_all(column, option) if ref not in excluded]):
            raise InvalidInput(f"`{option}`: other options exclude all columns that {column!r} matches")
        refs += matches
    return list(dict.fromkeys(refs))


def resolve_layout(table: InputTable, options: Input) -> Layout:
    """Return the layout that the options set or imply, else the format's own, else the one that the sample shows."""
    reject_mining_result(table, options)
    layout = options.layout or _get_implied_layout(table, options) or table.layout or _infer_layout(table, options)
    if layout == "long" and not options.basket_columns:
        raise build_layout_error(table, "basket_columns", "the long layout needs the key of each row's basket")
    if layout == "attributes" and options.item_pattern is not None:
        raise InvalidInput("`item_pattern` does not go with `layout=attributes`, whose items are column=value")
    if layout == "one-hot" and options.present is None:
        _reject_id_column(table, options)
    if isinstance(table, TextTable):
        reject_non_data_rows(table, options, layout, get_indices(get_excluded_columns(table, options)))
    return layout


def resolve_item_columns(table: InputTable, options: Input, used_columns: Iterable[ColumnRef] = ()) -> list[ColumnRef]:
    """Return the columns of `item_column`, or else the only column that is neither excluded nor in `used_columns`.

    If the table has columns of lists, only those are candidates.
    """
    if options.item_columns:
        refs = find_included_columns(table, options, options.item_columns, "item_column")
        if keys := [ref for key in options.basket_columns if (ref := table.find(key, "basket_columns")) in refs]:
            raise InvalidInput(f"{keys[0].name!r} cannot be both `item_column` and in `basket_columns`")
        return refs
    excluded = set(get_indices([*used_columns, *get_excluded_columns(table, options)]))
    candidates = [index for index in table.list_columns() or range(len(table.names)) if index not in excluded]
    if len(candidates) != 1:
        raise build_layout_error(table, "item_column", f"{len(candidates)} columns could hold the items")
    return [table.get_stored_column(candidates[0])]


def _get_sample_values(table: InputTable, ref: ColumnRef) -> list[str]:
    """Return a column's non-empty cells in the sample, which has only stored columns."""
    return get_column_values(table.sample, ref.index) if ref.is_stored else []


def _get_implied_layout(table: InputTable, options: Input) -> Layout | None:
    """Return the layout that the column options or a column of lists imply."""
    if options.item_columns:
        item_column, *other_columns = find_included_columns(table, options, options.item_columns, "item_column")
        if other_columns or (table.is_wildcard(options.item_columns[0]) and not options.basket_columns):
            return "long" if options.basket_columns else "list"
        keys = [_get_sample_values(table, table.find(key, "basket_columns")) for key in options.basket_columns]
        if not options.item_separator and not (item_column.is_stored and item_column.index in table.list_columns()):
            cells = _get_sample_values(table, item_column)
            if not has_list_cells([[cell] for cell in cells]) or is_numeric(cells):
                return "long"
            if keys and 2 < len(cells) == len(set(zip(*keys, strict=False))):
                raise InvalidInput(
                    f"cannot infer `layout` for {table.source}: each row has a unique key, and `item_column` holds "
                    f"lists such as {max(cells, key=len)!r:.60}; set `item_separator`, or `layout=long` if a cell is "
                    "one item"
                )
        return "long" if keys else "list"
    if options.basket_columns:
        return "long"
    if options.item_separator or table.list_columns():
        return "list"
    return "attributes" if options.attribute_columns or options.bins else "one-hot" if options.present else None


def _infer_layout(table: InputTable, options: Input) -> Layout:
    """Return baskets or one-hot, the only layouts that need no options. Raise if the sample fits neither."""
    excluded = set(get_indices(get_excluded_columns(table, options)))
    missing = set(map(str, options.missing))
    indices = [index for index in range(len(table.names)) if index not in excluded]
    rows = table.sample
    if excluded or missing:
        rows = [["" if cell in missing else cell for i, cell in enumerate(row) if i not in excluded] for row in rows]
    if not (rows := [row for row in rows if any(row)]):
        return "baskets"
    if table.has_header and is_boolean(rows):
        return "one-hot"
    is_space_separated = isinstance(table, TextTable) and table.separator == " "
    if is_space_separated and _is_spmf_sequences_or_utilities(rows):
        raise InvalidInput(f"{table.source} holds SPMF sequences or utilities, not baskets")
    names = [str(table.names[index]) for index in indices]
    prefix = find_numbered_prefix(names)
    is_numbered = prefix is not None and all(re.fullmatch(rf"{re.escape(prefix)}\d+", name) for name in names if name)
    if table.has_header and len(names) > 1 and not is_numbered:
        raise build_layout_error(table, "layout", "it has named columns")
    for position, index in enumerate(indices[:_MAX_INSPECTED_COLUMNS]):
        if len(rows) > 2 and _is_size_column(rows, position) and len(set(get_column_values(rows, position))) > 1:
            ignored = " ".join(f"`ignore_columns={table.get_column_name(other)}`" for other in indices[: position + 1])
            raise InvalidInput(
                f"cannot infer `layout` for {table.source}: column {index + 1} is the number of values after it. Set"
                f"\n  if those values are the basket: `layout=baskets` {ignored}"
            )
    if evidence := _find_column_structure(rows, is_space_separated):
        raise build_layout_error(table, "layout", evidence)
    return "baskets"


def _is_spmf_sequences_or_utilities(rows: Rows) -> bool:
    """Whether all rows are sequences, which end in "-1 -2", or all have utilities, which tells them from times."""
    if all("-1" in row and "-2" in row[-2:] for row in rows):
        return True
    matches = [_SPMF_UTILITIES.fullmatch(" ".join(row)) for row in rows]
    return all(matches) and any(match and " " in match["utilities"] for match in matches)


def _is_size_column(rows: Rows, column_index: int) -> bool:
    """Whether the column holds, in every row, the number of non-empty cells after it."""
    return all(
        column_index < len(row) and row[column_index].removesuffix(".0") == str(count_values(row[column_index + 1 :]))
        for row in rows
    )


def _find_column_structure(rows: Rows, is_space_separated: bool) -> str | None:
    """Describe the first evidence that the rows are not baskets, or return None.

    Space-separated rows need stronger evidence, because dense FIMI files have a fixed width and disjoint columns.
    """
    sizes = list(map(count_values, rows))
    is_rectangular = is_uniform(list(map(len, rows)))
    has_uniform_size = is_uniform(sizes)
    rows_with_duplicates = sum(len(set(filter(None, row))) < size for row, size in zip(rows, sizes, strict=True))
    if is_rectangular and (rows_with_duplicates > max(1, len(rows) / 10) or (len(rows[0]) > 1 and is_boolean(rows))):
        return "its rows have one width and repeat a value across columns"
    if has_list_cells(rows):
        return "its cells hold lists of items"
    distinct_rows = len({tuple(row) for row, size in zip(rows, sizes, strict=True) if size > 1})
    if distinct_rows <= 1:
        return None
    if 2 * sum(any(right and not left for left, right in pairwise(row)) for row in rows) > len(rows):
        return "most rows have an empty cell before a non-empty one"
    columns = (get_column_values(rows, index) for index in range(min(max(sizes), _MAX_INSPECTED_COLUMNS)))
    dense_columns = {index: values for index, values in enumerate(columns) if len(values) >= 0.9 * len(rows)}
    has_numeric_column = any(is_numeric(values, 0.9) for values in dense_columns.values())
    text_count = sum(not is_numeric([value]) for value in get_all_values(rows)) if has_numeric_column else 0
    if 2 * text_count >= len(rows) and (not is_space_separated or (has_uniform_size and len(rows) > 3)):
        return "one column holds numbers and another holds text"
    if _has_key_in_first_column(rows, is_space_separated):
        return "its first column holds ids"
    size = sizes[-1]
    min_distinct_rows = 4 if size == 2 else MIN_RELIABLE_ROWS
    if is_space_separated and (not has_uniform_size or size > 3 or distinct_rows < min_distinct_rows):
        return None
    if has_uniform_size:
        has_disjoint_column = any(is_disjoint_column(rows, index) for index in dense_columns)
    else:
        # Unanswered last questions make a survey's rows resemble padded baskets, so both first columns must qualify.
        is_padded = is_rectangular and len(rows) > 4 and 2 * len(get_column_values(rows, 1)) > len(rows)
        has_disjoint_column = is_padded and is_disjoint_column(rows, 0) and is_disjoint_column(rows, 1)
    if has_disjoint_column:
        return "at most 5% of the values in one column occur in other columns"
    is_sorted = is_ascending(rows) and (is_space_separated or size > 2 or len(rows) >= MIN_RELIABLE_ROWS)
    if has_uniform_size and has_numeric_column and not is_sorted:
        return f"its rows have a numeric column and {size} values each"
    return None


def _has_key_in_first_column(rows: Rows, is_space_separated: bool) -> bool:
    """Whether the first column holds a unique basket id, or the repeated order id of order lines."""
    keys = get_column_values(rows, 0)
    if len(rows) < 5:
        is_numbered = len(rows) > 2 and bool(find_numbered_prefix(keys)) and keys[0][-1] == "1"
        return is_numbered and is_disjoint_column(rows, 0)
    if len(set(keys)) < 3 or len(keys) < len(rows):
        return False
    if len(set(keys)) < 0.9 * len(rows):
        is_ragged_fimi = is_space_separated and not is_uniform(list(map(len, rows)))
        if len(get_column_values(rows, 1)) < 0.9 * len(rows) or is_ragged_fimi:
            return False
        are_disjoint = not is_space_separated and is_disjoint_column(rows, 0) and is_disjoint_column(rows, 1)
        return are_disjoint or (is_grouped(keys) and not is_ascending(rows))
    is_sorted = keys == sorted(keys, key=lambda key: (len(key), key))
    items = get_all_values(rows, 1)
    # In a short FIMI file, ascending first values may be rare items, unless they start at 0 or 1.
    may_be_items = len(rows) < MIN_RELIABLE_ROWS and is_numeric(keys + items) and keys[0] not in "01"
    if is_space_separated and (not is_sorted or may_be_items):
        return False
    has_repeated_items = len(set(items)) <= 0.8 * len(items)
    return has_repeated_items and ((is_sorted and not is_ascending(rows)) or is_disjoint_column(rows, 0))


def _reject_id_column(table: InputTable, options: Input) -> None:
    """Raise if a one-hot column holds unique ids. Read as quantities, they would be an item in every basket."""
    rows = table.sample
    # pandas writes its index first in CSV and last in Parquet.
    candidates = {0, len(table.names) - 1, *(index for index, name in enumerate(table.names) if name == "")}
    for index in sorted(candidates.difference(get_indices(get_excluded_columns(table, options)))):
        values = get_column_values(rows, index)
        is_unlike_quantity = "0" not in values[1:] or is_boolean([row[:index] + row[index + 1 :] for row in rows])
        min_rows = 3 if is_unlike_quantity else MIN_RELIABLE_ROWS
        if len(set(values)) == len(rows) >= min_rows and all(map(str.isalnum, values)):
            name = table.get_column_name(index)
            raise InvalidInput(f"the column {name!r} of {table.source} holds ids; set `ignore_columns={name}`")
