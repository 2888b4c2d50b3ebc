"""Rows as a table for people: text for a terminal, HTML for a notebook. In both, an item is only ever text."""

import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any
lazy import html

lazy import pyarrow as pa

from fimjob.io.output.schema import ResultSchema
from fimjob.messages import escape_control_characters

_MAX_CELL_WIDTH = 200
_MIN_CELL_WIDTH = 24
_GAP = "  "


def format_table(table: pa.Table, width: int | None = None) -> str:
    """All the rows of a small table as aligned text."""
    return format_rows(table.column_names, _to_python_rows(table), width)


def format_rows(header: Sequence[str], rows: Sequence[Sequence[Any]], width: int | None = None) -> str:
    """Python values as aligned text. The widest columns are cut short to come near `width`."""
    lines = [[format_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(_measure_width, column)) for column in zip(*lines, strict=True)]
    while width and sum(widths) + len(_GAP) * (len(widths) - 1) > width and max(widths) > _MIN_CELL_WIDTH:
        widths[widths.index(max(widths))] -= 1
    numeric = [any(isinstance(row[index], int | float | Decimal) for row in rows) for index in range(len(header))]
    return "\n".join(_GAP.join(map(_fit_cell, line, widths, numeric, strict=True)).rstrip() for line in lines)


def format_html(table: pa.Table) -> str:
    """All the rows of a small table as HTML."""

    def format_row(tag: str, values: Sequence[Any]) -> str:
        # A notebook would typeset what stands between dollar signs.
        cells = (html.escape(format_cell(value)).replace("$", "<span>$</span>") for value in values)
        return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"

    body = "".join(format_row("td", values) for values in _to_python_rows(table))
    head = format_row("th", table.column_names)
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'


def format_cell(value: Any) -> str:
    """A value for people to read, rounded and safe to print."""
    if isinstance(value, list):
        value = ", ".join("" if item is None else f'"{item}"' if "," in str(item) else str(item) for item in value)
    elif isinstance(value, float):
        value = f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    elif isinstance(value, int):
        value = f"{value:,}"
    elif isinstance(value, Decimal):
        value = f"{value:,f}"
    text = "" if value is None else str(value)
    return escape_control_characters(text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 1] + "…")


def _to_python_rows(table: pa.Table) -> list[tuple[Any, ...]]:
    # Only a measure gets thousands separators. Any other integer is an identifier, such as an item or a basket's key.
    measures = ResultSchema(table.column_names).measure_columns
    columns = (
        [str(value) if isinstance(value, int) and name not in measures else value for value in column.to_pylist()]
        for name, column in zip(table.column_names, table.columns, strict=True)
    )
    return list(zip(*columns, strict=True))


def _measure_width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _fit_cell(text: str, width: int, is_right_aligned: bool) -> str:
    if _measure_width(text) > width:
        text = text[:width]
        while _measure_width(text) >= width:
            text = text[:-1]
        text += "…"
    padding = " " * (width - _measure_width(text))
    return padding + text if is_right_aligned else text + padding
