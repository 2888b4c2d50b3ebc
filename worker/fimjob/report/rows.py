"""The few rows that are drawn, in one form for itemsets, pairs and rules."""

from typing import Any, NamedTuple

import pyarrow as pa

from fimjob.io.output.schema import ITEM_COLUMNS, ResultSchema
from fimjob.messages import escape_control_characters
from fimjob.report import FIGURE_ROWS
from fimjob.report.sizes import split_table


class Item(NamedTuple):
    """An item, and the text that people know it by."""

    value: Any
    label: str


class Row(NamedTuple):
    """`sides` is an itemset alone, or the two sides of a pair or a rule. `group` has a text for each column."""

    sides: list[list[Item]]
    numbers: dict[str, Any]
    group: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        items = " → ".join(", ".join(item.label for item in side) for side in self.sides)
        return f"{', '.join(self.group)}: {items}" if self.group else items


def create_item(value: Any, label: str | None) -> Item:
    return Item(value, escape_control_characters(str(value) if label is None else label))


def select_figure_rows(table: pa.Table) -> list[Row]:
    """The first rows of a table, as many as a figure can show and memory allows.

    A scored row that no basket holds is left out, since it links nothing and its measures may be undefined.
    """
    return [row for row in to_rows(next(split_table(table.slice(0, FIGURE_ROWS)))) if row.numbers["count"]]


def to_rows(table: pa.Table) -> list[Row]:
    """The rows of a small table."""
    names = table.column_names
    groups = ResultSchema(names).group_columns
    first_number = names.index("count")
    return [
        Row(
            _extract_sides(names[len(groups) : first_number], row),
            {name: row[name] for name in names[first_number:]},
            tuple(escape_control_characters(str(row[name])) for name in groups),
        )
        for row in table.to_pylist()
    ]


def _extract_sides(columns: list[str], row: dict[str, Any]) -> list[list[Item]]:
    sides: list[list[Item]] = []
    for column in columns:
        values = row[column] if isinstance(row[column], list) else [row[column]]
        if column in ITEM_COLUMNS:
            sides.append([create_item(value, None) for value in values])
        else:  # This column has the labels of the one before it.
            sides[-1] = [
                create_item(unlabeled_item.value, label)
                for unlabeled_item, label in zip(sides[-1], values, strict=True)
            ]
    return sides
