"""Builds the error for an ambiguous layout. It suggests only the options that are consistent with the sample."""

import re
from collections.abc import Iterator
from itertools import groupby, zip_longest

from fimjob.errors import InvalidInput
from fimjob.io.input.detection.header import find_numbered_prefix
from fimjob.io.input.detection.shape import (
    Rows,
    count_values,
    get_all_values,
    get_column_values,
    has_list_cells,
    is_boolean,
    is_disjoint_column,
    is_numeric,
    is_uniform,
)
from fimjob.io.input.table import InputTable

_MAX_INSPECTED_COLUMNS = 1000


def build_layout_error(table: InputTable, option: str, cause: str) -> InvalidInput:
    """Return the error for an `option` that cannot be inferred, with one line for each plausible layout."""
    hints = "".join(f"\n  if {condition}: {settings}" for condition, settings in _generate_hints(table))
    return InvalidInput(
        f"cannot infer `{option}` for {table.source}: {cause}. {table.describe_columns()} Set{hints}"
        "\n  otherwise `layout` to baskets, list, one-hot or attributes"
    )


def _generate_hints(table: InputTable) -> Iterator[tuple[str, str]]:
    """Yield (condition, settings), the most probable first.

    The sample cannot identify the key and item columns of the long layout, so that hint names none.
    """
    rows = table.sample
    names = [table.get_column_name(index) for index in range(len(table.names))]
    columns = [get_column_values(rows, index) for index in range(min(len(names), _MAX_INSPECTED_COLUMNS))]
    for name, values in zip(names, columns, strict=False):
        # Names and addresses contain commas too, so in a table of three or more columns only brackets indicate a list.
        if values and all(re.fullmatch(r"\[[^A-Za-z].*", value) for value in values):
            yield "that column lists each basket's items", f"`item_column={name}`"
        elif len(names) <= 2 and has_list_cells([[value] for value in values]):
            separator = max(",;|", key="".join(values).count) if re.search("[,;|]", "".join(values)) else " "
            if separator == " " or not is_numeric(values):
                yield "that column lists each basket's items", f"`item_column={name}` `item_separator={separator}`"

    non_boolean = {
        name: values for name, values in zip(names, columns, strict=False) if values and not is_boolean([values])
    }
    are_ids = all(2 * len(set(values)) > len(rows) for values in non_boolean.values())
    prefix = find_numbered_prefix(list(map(str, names))) if table.has_header else None
    is_ragged = not is_uniform(list(map(count_values, rows))) and len(names) > 2 and not is_disjoint_column(rows, 1)
    is_right_padded = is_ragged and all(all(row[: count_values(row)]) for row in rows)
    keys = get_column_values(rows, 0)
    if table.has_header and 2 * len(non_boolean) < len(names) and are_ids:
        ignored = "".join(f" `ignore_columns={name}`" for name in non_boolean)
        yield "each other column is an item", f"`layout=one-hot`{ignored}"
    elif table.has_header and _is_quantity_table(rows, first_column := int(len(set(keys)) == len(rows) > 2)):
        ignored = f" `ignore_columns={names[0]}`" * first_column
        yield "each column is an item, and its cells are quantities", f"`layout=one-hot`{ignored}"
    elif is_right_padded and all(re.fullmatch(r"\S+ .*", key) for key in keys) and is_disjoint_column(rows, 0):
        yield "a line starts with an id", "put the separator after the id too"
    elif is_right_padded and (
        is_disjoint_column(rows, 0) or is_numeric(keys) or (prefix and prefix not in str(names[0]))
    ):
        yield "the rest of a row is a basket", f"`layout=baskets` `ignore_columns={names[0]}`"
    elif is_right_padded:
        yield "each row is a basket", "`layout=baskets`"

    long_hint = "each row is one item of a basket", "`basket_columns=COLUMN` `item_column=COLUMN`"
    attributes_hint = "each row describes one case, as in a survey", "`layout=attributes`"
    has_key = any(_is_key_column(values, len(rows)) for values in columns)
    yield from (long_hint, attributes_hint) if has_key else (attributes_hint, long_hint)
    if table.has_header and len({value for values in columns[1:] for value in values}) <= 2 < len(names):
        yield "each column is an item, and one value means present", "`layout=one-hot` `present=WORD`"


def _is_quantity_table(rows: Rows, first_column: int) -> bool:
    """Whether the cells from `first_column` on are numbers, with a zero or an empty cell in nearly every column."""
    columns = list(zip_longest(*rows, fillvalue=""))[first_column:_MAX_INSPECTED_COLUMNS]
    sparse_count = sum(any(not cell.strip("0.,") for cell in column) for column in columns)
    # Baskets that are padded to one width have a value in every row of their first column.
    has_gaps = bool(columns) and any(not cell.strip("0.,") for cell in columns[0])
    return has_gaps and sparse_count >= max(2, 0.9 * len(columns)) and is_numeric(get_all_values(rows, first_column))


def _is_key_column(values: list[str], row_count: int) -> bool:
    """Whether the column has high cardinality, or one run for each value. A survey's answers have neither."""
    cardinality = len(set(values))
    return cardinality > max(3, min(12, row_count // 2)) or len(list(groupby(values))) == cardinality > 2
