"""Reads input rows (itemsets, pairs or rules) from a result, or from any table with a result's item columns."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.errors import InvalidInput
from fimjob.io.arrow import combine_chunks
from fimjob.io.input.files.lines import Part
from fimjob.io.input.layouts.lists import from_lists
from fimjob.io.input.number_parser import normalize_numbers
from fimjob.io.input.python.frames import to_input_table
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.table import InputTable, is_list, normalize_column_name
from fimjob.io.input.values import decode_column, encode, to_canonical
from fimjob.io.output.columns import decode_batch, decode_schema, split_batch
from fimjob.io.output.schema import RANK, SIDE_COLUMNS, get_label_column
from fimjob.io.output.stored.result_data import ResultData
from fimjob.plan.memory import Budget
from fimjob.spec.mining import MEASURES

# The item columns of each kind of row, by fimjob's names and by mlxtend's.
ITEM_COLUMNS = {SIDE_COLUMNS[kind]: kind for kind in ("rules", "pairs", "itemsets")} | {
    ("antecedents", "consequents"): "rules",
    ("itemsets",): "itemsets",
}
_LABEL_COLUMNS = [
    get_label_column(side, has_single_items=has_single_items)
    for side in chain.from_iterable(SIDE_COLUMNS.values())
    for has_single_items in (False, True)
]
NUMERIC_COLUMN_TYPES = {"count": pa.int64(), "distinct": pa.int64()} | dict.fromkeys((*MEASURES, "value"), pa.float64())


class InputRowBatch(NamedTuple):
    """A batch of rows: the items of their one or two `sides`, which may be empty, and their `extra_columns`."""

    sides: list[RawBlock]
    extra_columns: dict[str, pa.Array]


class InputRowTable(NamedTuple):
    """`batches` can be read once. A table with no rows has one empty batch if the types of its columns are known."""

    kind: str
    extra_columns: list[str]
    batches: Iterator[InputRowBatch]


def from_result(result: ResultData, budget: Budget) -> InputRowTable:
    schema = decode_schema(result.schema)
    kind, sides, extra_columns = _find_columns(schema.names, "the result")

    def iter_batches() -> Iterator[InputRowBatch]:
        yield _build_batch(
            kind, [pa.nulls(0, field.type) for field in schema], sides, extra_columns, needs_normalization=False
        )
        for read in result.row_groups():
            for batch in split_batch(read(None), 8 * budget.chunk_size):
                yield _build_batch(kind, decode_batch(batch).columns, sides, extra_columns, needs_normalization=False)

    return InputRowTable(kind, list(extra_columns), iter_batches())


def from_table(table: InputTable, budget: Budget) -> InputRowTable:
    kind, sides, extra_columns = _find_columns(list(map(str, table.names)), table.source)
    batches = table.iter_batches([*sides, *extra_columns.values()], Part(), budget)
    return InputRowTable(
        kind,
        list(extra_columns),
        (_build_batch(kind, columns, sides, extra_columns, table.needs_normalization) for columns, _ in batches),
    )


def from_object(rows: Any, budget: Budget) -> InputRowTable:
    if isinstance(rows, ResultData):
        return from_result(rows, budget)
    if (table := to_input_table(rows)) is None:
        raise InvalidInput(f"the rows must be a path, a result or a frame, not a {type(rows).__name__}")
    table.source = "the table of rows"
    return from_table(table, budget)


def _find_columns(names: Sequence[str], source: str) -> tuple[str, list[int], dict[str, int]]:
    """Return the row kind, the indices of the item columns, and the indices of the other columns by name."""
    index_by_name = {normalize_column_name(name): index for index, name in reversed(list(enumerate(names)))}
    for columns, kind in ITEM_COLUMNS.items():
        if all(column in index_by_name for column in columns):
            excluded_names = (*columns, *_LABEL_COLUMNS, "", "__index_level_0__")
            extra_indices = sorted(index for name, index in index_by_name.items() if name not in excluded_names)
            extra_columns = {
                normalize_column_name(names[index])
                if normalize_column_name(names[index]) in NUMERIC_COLUMN_TYPES
                else names[index]: index
                for index in extra_indices
            }
            return kind, [index_by_name[column] for column in columns], extra_columns
    raise InvalidInput(
        f"{source} has no rows to count: it needs a header with the column items, or item_a and item_b, or "
        "antecedent and consequent. The rows come first, and the baskets second"
    )


def _build_batch(
    kind: str, columns: Any, sides: list[int], extra_columns: dict[str, int], needs_normalization: bool
) -> InputRowBatch:
    """Build a batch from `columns`. A list in a text cell may be JSON or comma-separated."""
    items = [combine_chunks(columns[index]) for index in sides]
    # Flat rules have a rank after their count, and one item in a cell as pairs do.
    is_flat = extra_columns.get(RANK, -1) > extra_columns.get("count", math.inf) and not is_list(items[0].type)
    is_single = kind == "pairs" or is_flat
    lists = [
        _wrap_single_items(cells, needs_normalization) if is_single else from_lists(cells, ",", needs_normalization)
        for cells in items
    ]
    extra_cells = {name: combine_chunks(columns[index]) for name, index in extra_columns.items()}
    return InputRowBatch(
        lists,
        {name: _convert_extra_column(name, cells) for name, cells in extra_cells.items() if not _is_nested(cells)},
    )


def _wrap_single_items(cells: pa.Array, needs_normalization: bool) -> RawBlock:
    return RawBlock(np.arange(len(cells) + 1, dtype=np.int32), encode(cells, needs_normalization))


def _is_nested(cells: pa.Array) -> bool:
    return bool(pa.types.is_nested(cells.type))


def _convert_extra_column(name: str, cells: pa.Array) -> pa.Array:
    """Cast counts and measures to their numeric types, and any other non-numeric column to text."""
    cells = decode_column(cells)
    if name in NUMERIC_COLUMN_TYPES and not (
        name == "value" and (pa.types.is_decimal(cells.type) or cells.type == pa.int64())
    ):
        is_text = cells.type in (pa.string(), pa.large_string())
        try:
            if is_text:  # Text that is not a number is passed on, so that the cast accepts NaN and reports the rest.
                texts = to_canonical(cells, needs_normalization=True)
                cells = pc.coalesce(normalize_numbers(texts), texts).cast(pa.float64())
            return cells.cast(NUMERIC_COLUMN_TYPES[name])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InvalidInput(f"the column {name} of the rows must hold plain numbers: {error}") from None
    if pa.types.is_floating(cells.type):
        return cells.cast(pa.float64())
    return cells if pa.types.is_decimal(cells.type) or not len(cells.drop_null()) else to_canonical(cells)
