"""The JSON that the page's scripts read: what the result is, and its rows."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa

from fimjob.io.output.columns import get_value_type, is_number
from fimjob.io.output.formats.syntax import FORMULA
from fimjob.io.output.schema import EVALUATION, RANK, ResultSchema
from fimjob.messages import escape_control_characters
from fimjob.report import FIGURE_ROWS
from fimjob.report.page.selection import PageSelection
from fimjob.report.rows import Item, create_item, to_rows
from fimjob.report.significance import compute_error_rate, describe_test, is_solid
from fimjob.report.sizes import split_table
from fimjob.report.summary_text import describe_rows, describe_trends
from fimjob.report.view import TopRows, View
from fimjob.spec.mining import LOWEST_FIRST


def generate_page_json(view: View, selection: PageSelection, max_bytes: float) -> Iterator[bytes]:
    """Yield the JSON in chunks, with as many rows as fit in `max_bytes`, and at least one."""
    if view.result.summary.kind == EVALUATION:
        yield _encode_json({"methods": selection.best.rows.to_pylist()})
        return
    columns = _select_columns(view.schema)
    metadata = _build_metadata(view, columns)
    row_count = 0
    max_bytes -= len(_encode_json(metadata))
    yield b'{"parts":['
    for rows in split_table(selection.best.rows):
        slice_rows = len(rows)
        while len(part := _encode_part(rows.slice(0, slice_rows), columns)) > max_bytes and slice_rows > (
            0 if row_count else 1
        ):
            slice_rows //= 2
        yield b"," + part if row_count else part
        row_count = row_count + slice_rows
        max_bytes = max_bytes - len(part)
        if slice_rows < len(rows):
            break
    yield b'],"metadata":' + _encode_json(metadata | _describe_extent(view, selection, row_count)) + b"}"


def _encode_part(table: pa.Table, columns: list[str]) -> bytes:
    """Encode rows as [group, sides, numbers]. A side lists indices into the part's `items`."""
    item_indices: dict[Item, int] = {}
    rows = [
        [
            row.group,
            [[item_indices.setdefault(row_item, len(item_indices)) for row_item in side] for side in row.sides],
            [_encode_number(row.numbers[name]) for name in columns],
        ]
        for row in to_rows(table)
    ]
    return _encode_json({"items": list(map(_encode_item, item_indices)), "rows": rows})


def _encode_item(row_item: Item) -> list[str]:
    """An item's value and, if it has another, its label. Values are text, since JavaScript rounds long integers."""
    value = create_item(row_item.value, None).label
    return [value] if value == row_item.label else [value, row_item.label]


def _encode_number(value: Any) -> Any:
    """JSON has no infinity and no exact decimal, so those are text."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value) if isinstance(value, Decimal) or (isinstance(value, int) and abs(value) > 2**53) else value


def _select_columns(schema: pa.Schema) -> list[str]:
    """Return the columns from `count` onwards that the page shows: the numeric ones, and `trend`."""
    names = ResultSchema(schema.names).trailing_columns
    return [name for name in names if name == "trend" or is_number(schema.field(name).type)]


def _build_metadata(view: View, columns: list[str]) -> dict[str, Any]:
    summary = view.result.summary
    schema = view.schema
    first_side = view.result.columns.item_columns[0]
    is_ordered = view.sort_by or view.reverse or view.options.sort_by == view.order
    basket_count = summary.baskets + (summary.baseline_baskets or 0)
    return {
        "kind": view.result.summary.kind,
        "baskets": basket_count if view.result.has_summary else None,
        "distinctItems": summary.distinct_items if view.result.has_summary else None,
        "groupCount": summary.groups,
        "skippedGroups": summary.skipped_groups,
        "coveredBaskets": summary.skipped_baskets and basket_count - summary.skipped_baskets,
        "topItems": [[_encode_item(create_item(entry.item, entry.name)), entry.count] for entry in summary.top_items],
        "integerItems": pa.types.is_integer(get_value_type(schema.field(first_side).type)),
        "groups": [{"name": name, "integer": pa.types.is_integer(schema.field(name).type)} for name in view.groups],
        "columns": columns,
        "lowestFirst": [*LOWEST_FIRST, RANK],
        "rankingColumn": view.order,
        "order": {"column": view.order, "descending": view.descending} if is_ordered else None,
        "minExpected": view.options.min_expected,
        "adjustFor": view.options.adjust_for,
        "isSignificant": compute_error_rate(view) is not None,
        "isSolid": is_solid(view),
        "testDescription": describe_test(view),
        "baselineBaskets": summary.baseline_baskets,
        "baseline": view.options.baseline,
        "window": view.options.within or view.options.next_baskets,
        "valueColumn": view.options.value_column,
        "distinctColumn": view.options.distinct_column or view.options.customer_column,
        "formula": FORMULA,
    }


def _describe_extent(view: View, selection: PageSelection, row_count: int) -> dict[str, Any]:
    """Which of the result's rows the page has."""
    rows, match_count = selection.best
    is_covered = len(selection.first_row_indices) > 0 and FIGURE_ROWS < row_count < match_count
    extent = describe_rows(view, TopRows(rows.slice(0, FIGURE_ROWS if is_covered else row_count), match_count))
    if is_covered:
        extent += (
            f" Another {row_count - FIGURE_ROWS:,} were added, so that each of the"
            f" {(selection.first_row_indices < row_count).sum():,} leading products has its strongest ones."
        )
    if row_count < match_count and "trend" in view.schema.names:
        extent += f" {describe_trends(view)}"
    return {"extent": escape_control_characters(extent), "isComplete": 0 < row_count == view.result.summary.rows}


def _encode_json(value: Any) -> bytes:
    """JSON with "<" escaped, so that nothing in the data can end its script element."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c").encode()
