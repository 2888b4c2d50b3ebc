"""Resolves each column that an option names to the input or the item table.

An *item property* is an item's name, its level, or its value for `different` or `same`. The options for properties
search the item table first. All other options search the input first.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from fimjob.errors import InvalidInput
from fimjob.io.input.column_ref import ColumnRef, ColumnSource
from fimjob.io.input.expressions.parser import UnknownOperand, parse_expression
from fimjob.io.input.table import InputTable, is_position, normalize_column_name
from fimjob.spec.input import BASKET_CONDITION_OPTIONS, Column, Input
from fimjob.spec.job import Job

# Each item property is identified by the name of its option.
NAME = "label_column"
LEVEL = "level"
CONSTRAINT_OPTIONS = ("different", "same")
# The pseudo-property under which readers record the items that have no level.
NO_LEVEL = "no level"


class PropertyColumn(NamedTuple):
    """A column of the input or, if `is_joined`, of the item table."""

    column: Column
    is_joined: bool = False
    joined_operands: Sequence[Column] = ()  # the item table's columns in it, if it is an expression

    def find(self, table: InputTable, option: str) -> ColumnRef:
        if self.is_joined:
            return ColumnRef(ColumnSource.ITEM_TABLE, table.joined.index(self.column), self.column)
        return table.find(self.column, option)


class ItemColumns(NamedTuple):
    """The sources of a job's item properties. Item table columns are identified by name, or else by position."""

    joined: Sequence[Column] = ()  # the item table's columns that readers look up for each item
    level: PropertyColumn | None = None
    # properties read from the lines of a long input
    line_properties: Mapping[str, Sequence[PropertyColumn]] = {}
    table_properties: Mapping[str, Sequence[Column]] = {}  # properties read directly from the item table
    # pairs of a condition's index and its column's index in `joined`
    condition_columns: Sequence[tuple[int, int]] = ()


def get_property_columns(job: Job) -> dict[str, tuple[Column, ...]]:
    """Return the columns that `job` specifies for each item property."""
    single = {LEVEL: job.input.level} | {option: getattr(job.selection, option, None) for option in CONSTRAINT_OPTIONS}
    named = {option: (column,) for option, column in single.items() if column is not None}
    return named | ({NAME: job.input.label_columns} if job.input.label_columns else {})


def find_key(labels: InputTable, labels_key: Column | None, item_column: Column | None) -> int:
    """Return the index of the item table's key column."""
    if labels_key is not None:
        if not (ref := labels.find(labels_key, "labels_key")).is_stored:
            raise InvalidInput(
                f"`labels_key`: {labels_key!r} is a partition key of {labels.source}; set a stored column"
            )
        return ref.index
    names = map(normalize_column_name, labels.names if labels.has_header else ())
    return next((index for index, name in enumerate(names) if name == normalize_column_name(item_column or "")), 0)


def choose_columns(
    job: Job, table: InputTable | None, labels: InputTable | None, labels_key: Column | None
) -> ItemColumns:
    """Resolve the job's columns. `table` is the input, or None if it has no columns."""
    properties = {
        option: [_locate(column, option, table, labels) for column in columns]
        for option, columns in get_property_columns(job).items()
    }
    option_sources = {
        number: _locate(column, option, table, labels)
        for number, (column, option) in enumerate(get_non_property_columns(job.input) if labels else ())
        if table is None or (table.find_unjoined(column) is None and not is_position(column))
    }
    joined_option_columns = {number: source.column for number, source in option_sources.items() if source.is_joined}
    joined_operands = [
        name for source in chain(option_sources.values(), *properties.values()) for name in source.joined_operands
    ]
    if labels:
        key = find_key(labels, labels_key, job.input.single_item_column)
        if table and table.has_header and labels.has_header and not is_position(labels_key or ""):
            _validate_key(job.input, table, labels, key, is_explicit=labels_key is not None)
        if not any(source.is_joined for sources in properties.values() for source in sources):
            properties |= _infer_name_column(
                labels, key, properties, is_used=bool(joined_option_columns or joined_operands)
            )
        # A property that equals the key indicates that the first column was wrongly inferred as the key.
        key_properties = {
            option
            for option, sources in properties.items()
            if sources == [PropertyColumn(labels.get_column_name(key), is_joined=True)]
        }
        is_key_inferred = labels_key is None and normalize_column_name(
            labels.get_column_name(key)
        ) != normalize_column_name(job.input.single_item_column or "")
        if (NAME in key_properties and LEVEL not in properties) or (is_key_inferred and key_properties):
            raise InvalidInput(
                f"set `labels_key` to the column of codes in {labels.source}. {labels.describe_columns()}"
            )
    level = properties.pop(LEVEL, [None])[0]
    # If the levels come from the input, only its lines map item table rows to levels.
    is_direct = level is None or level.is_joined
    table_properties = {
        option: [source.column for source in sources]
        for option, sources in properties.items()
        if is_direct and all(source.is_joined for source in sources)
    }
    line_properties = {option: sources for option, sources in properties.items() if option not in table_properties}
    line_sources = [level, *(source for sources in line_properties.values() for source in sources)]
    joined = list(
        dict.fromkeys(
            [
                *joined_option_columns.values(),
                *joined_operands,
                *(source.column for source in line_sources if source and source.is_joined),
            ]
        )
    )
    condition_count = len(job.input.where) + len(job.input.basket_conditions)
    condition_columns = [
        (number, joined.index(column)) for number, column in joined_option_columns.items() if number < condition_count
    ]
    return ItemColumns(joined, level, line_properties, table_properties, condition_columns)


def validate_non_long_layout(columns: ItemColumns, options: Input, table: InputTable, layout: str) -> None:
    """Reject the options that require the long layout."""
    properties = [*columns.line_properties, *([LEVEL] if columns.level and not columns.level.is_joined else [])]
    if properties:
        raise InvalidInput(f"`{properties[0]}` needs the long layout, or a `labels` table that has its column")
    for column, option in get_non_property_columns(options):
        ref = table.find_all(column, option)[0]
        is_supported = option in ("where", *BASKET_CONDITION_OPTIONS) and layout != "attributes" and not ref.operands
        if not is_supported and ref.is_joined:
            raise InvalidInput(f"`{option}` can name {column!r} of `labels` in the long layout, but not in {layout}")


def get_non_property_columns(options: Input) -> list[tuple[Column, str]]:
    """Return (column, option) for the non-property columns that the item table may supply, conditions first."""
    named = [(condition.column, condition.option) for condition in (*options.conditions, *options.basket_conditions)]
    lists = [(column, option) for option in ("group_by", "attribute_columns") for column in getattr(options, option)]
    single = [(getattr(options, option), option) for option in ("value_column", *options.id_columns, "time_column")]
    return [*named, *lists, *((column, option) for column, option in single if column is not None)]


def _validate_key(options: Input, table: InputTable, labels: InputTable, key: int, is_explicit: bool) -> None:
    """Reject a table whose key is named after an input column other than the items, such as a table of orders."""
    name = labels.get_column_name(key)
    if is_position(name) or (ref := table.find_unjoined(name)) is None:
        return
    basket_level = (*options.basket_columns, *options.group_by, *options.id_columns.values(), *options.ignore_columns)
    is_basket_level = ref in map(table.find_unjoined, basket_level)
    is_other_column = options.single_item_column is not None and ref != table.find_unjoined(options.single_item_column)
    if is_basket_level or (is_other_column and not is_explicit):
        role = "a basket column" if is_basket_level else "not the item column"
        raise InvalidInput(
            f"`labels` must have one row per item, but the key of {labels.source} is {name!r}, which is {role} of the "
            f"input. Pass a table of {name!r} as `join`. In a table of items, name the key like the input's item "
            "column"
        )


def _locate(column: Column, option: str, table: InputTable | None, labels: InputTable | None) -> PropertyColumn:
    if labels and (ref := labels.find_unjoined(column)) and ref.source is not ColumnSource.PARTITION:
        return PropertyColumn(ref.name, is_joined=True)
    if labels and (table is None or table.find_unjoined(column) is None):
        try:
            if table:
                return PropertyColumn(column, joined_operands=_find_joined_operands(str(column), table, labels))
        except UnknownOperand as error:
            column = error.name if isinstance(column, str) else column
        input_hint = (
            f" The input has no such column either. {table.describe_columns()}" if table and table.has_header else ""
        )
        raise InvalidInput(f"{labels.format_missing_column(column, option)}{input_hint}")
    return PropertyColumn(column)


def _find_joined_operands(expression: str, table: InputTable, labels: InputTable) -> list[Column]:
    """Return the operands of `expression` that only the item table has."""

    def find_column(name: str) -> ColumnRef | None:
        if (ref := table.find_unjoined(name)) or is_position(name):
            return ref
        ref = labels.find_unjoined(name)
        return ref and ColumnRef(ColumnSource.ITEM_TABLE, 0, ref.name)

    root = parse_expression(expression, find_column, table.has_header)
    return [leaf.name for leaf in root.iter_leaves() if leaf.is_joined]


def _infer_name_column(
    labels: InputTable, key: int, properties: dict[str, list[PropertyColumn]], is_used: bool
) -> dict[str, list[PropertyColumn]]:
    """Use the non-key column of a two-column table as the name, unless a name or level is already set."""
    if len(labels.names) == 2 and not properties.keys() & {NAME, LEVEL}:
        return {NAME: [PropertyColumn(labels.get_column_name(1 - key), is_joined=True)]}
    if not (is_used or properties):
        raise InvalidInput(f"set `label_column` to the column of names in {labels.source}. {labels.describe_columns()}")
    return {}
