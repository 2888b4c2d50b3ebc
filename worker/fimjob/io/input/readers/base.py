"""What the readers of all layouts share: resolving the columns that options name, and supplying them in batches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_texts, take, to_numpy
from fimjob.io.input.column_ref import ColumnRef, ColumnSource, RowBatch, get_indices
from fimjob.io.input.conditions.compare import Mask, is_filled
from fimjob.io.input.conditions.filters import Filters
from fimjob.io.input.detection.layout import resolve_item_columns
from fimjob.io.input.detection.results import reject_mining_result
from fimjob.io.input.expressions.evaluator import ExpressionEvaluator
from fimjob.io.input.files.lines import Part
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.item_columns import apply_item_pattern, merge_item_lists, to_list_column
from fimjob.io.input.item_table.columns import LEVEL, ItemColumns
from fimjob.io.input.item_table.join import ItemTableJoin
from fimjob.io.input.joins.steps import JoinStep
from fimjob.io.input.layouts.attributes import encode_attribute, match_attribute_columns
from fimjob.io.input.layouts.lists import from_lists
from fimjob.io.input.number_parser import NumberFormat, NumberParsers
from fimjob.io.input.order_lines import AttributeRows, OrderLines, OrderLineSchema, PropertyRows
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.table import InputTable, is_list
from fimjob.io.input.times import parse_times
from fimjob.io.input.values import encode, mask_missing_values, normalize_key, to_canonical
from fimjob.io.scratch import Blob
from fimjob.plan.memory import MIB, Budget
from fimjob.spec.input import Input, Layout

# A table's fixed overhead up to this size fits in a task's headroom and needs no reservation.
_MAX_UNRESERVED_BYTES = 16 * MIB

type Rows = RawBlock | OrderLines | AttributeRows | PropertyRows


class ReadConfig(NamedTuple):
    """How every table of one input is read: its layout, its attribute columns, and the `form` of any order lines.

    `lookup` holds the item table's columns that `item_properties.joined` names.
    """

    layout: Layout
    attributes: Sequence[str] = ()
    form: OrderLineSchema | None = None
    item_properties: ItemColumns = ItemColumns()
    lookup: Blob | None = None
    joins: Sequence[JoinStep] = ()
    number_format: NumberFormat = NumberFormat()


class LayoutReader:
    """Reads one part of a table and updates `statistics`. `report_progress` receives the fraction read.

    The constructor resolves every column that the options name, and raises if they do not fit the table.
    `apply_joins` adds the columns of `config.joins` to a batch, or returns False if this pass must skip it.
    """

    # Only in the long and list layouts. `item_column` is the one of `item_columns`, or else is derived from them.
    item_columns: Sequence[ColumnRef] = ()
    item_column: ColumnRef

    def __init__(
        self,
        table: InputTable,
        options: Input,
        config: ReadConfig,
        budget: Budget,
        statistics: InputStatistics,
        report_progress: Callable[[float | None], None],
        join: ItemTableJoin | None = None,
        apply_joins: Callable[[RowBatch], bool] = lambda batch: True,
    ) -> None:
        reject_mining_result(table, options)
        self._table = table
        self._options = options
        self._config = config
        self._budget = budget
        self._statistics = statistics
        self._report_progress = report_progress
        self._join = join
        self._apply_joins = apply_joins
        self._number_parsers = NumberParsers(config.number_format, statistics)
        self._evaluator = ExpressionEvaluator(options, statistics, self._number_parsers)
        self._has_row_keys = bool(config.form and not config.form.keys)
        self._source_id = self._rows_read = 0
        self._missing_values = [str(value) for value in options.missing]

        properties = config.item_properties
        table.joined = properties.joined
        self._filters = Filters(table, options, statistics, self._number_parsers)
        self._key_columns = [table.find(column, "basket_columns") for column in options.basket_columns]
        self._group_columns = [table.find(column, "group_by") for column in options.group_by]
        value_name = options.value_column
        self._id_columns = [table.find(column, option) for option, column in options.id_columns.items()]
        time_name = options.time_column
        self._time_column = None if time_name is None else table.find(time_name, "time_column")
        self._value_column = None if value_name is None else table.find(value_name, "value_column")
        if self._value_column and (config.layout != "long" or options.item_separator):
            raise InvalidInput(
                f"`value_column={value_name}` needs the long layout without `item_separator`, with one item per row"
            )
        self._level_column = properties.level.find(table, LEVEL) if properties.level else None
        self._property_columns = {
            option: [column.find(table, option) for column in columns]
            for option, columns in properties.line_properties.items()
        }
        self._attribute_columns = match_attribute_columns(table, options, config.layout, config.attributes)
        # The columns that describe a basket, those that every layout reads, and those that describe an order line.
        self._basket_columns = [*self._group_columns, *self._id_columns, *filter(None, [self._time_column])]
        self._common_columns = [*self._filters.columns, *self._basket_columns]
        self._line_columns = [
            *self._key_columns,
            *filter(None, [self._level_column]),
            *chain(*self._property_columns.values()),
            *self._attribute_columns,
            *filter(None, [self._value_column]),
        ]
        self._item_indices = self._resolve_item_columns()
        table.used_columns = [*self._item_indices, *get_indices([*self._line_columns, *self._common_columns])]
        overhead = table.estimate_overhead(len({*self._item_indices, *get_indices(self._attribute_columns)}))
        if overhead > _MAX_UNRESERVED_BYTES:
            budget.require(overhead * 3 // 2, f"reading the {len(table.names):,} columns of {table.source}")

    @property
    def columns(self) -> list[ColumnRef]:
        """The columns that options name."""
        return [*self.item_columns, *self._line_columns, *self._common_columns]

    @property
    def basket_level_columns(self) -> list[ColumnRef]:
        """The columns that hold for a whole basket if only one of its lines has a value."""
        return [*self._basket_columns, *self._attribute_columns]

    @property
    def line_level_columns(self) -> list[ColumnRef]:
        """The stored columns that always describe a single line."""
        value_columns = self._value_column.iter_operands() if self._value_column else ()
        return [*self.item_columns, *value_columns]

    def read_part(self, part: Part, source_id: int) -> Iterator[Rows]:
        """`source_id` identifies the part within the input, and increases in input order."""
        self._source_id = source_id
        self._reads_all_rows = part.part_count == 1
        yield from self._read_rows(part)
        if self._has_row_keys:
            self._statistics.rows_by_source.append((source_id, self._rows_read))

    def _read_rows(self, part: Part) -> Iterator[Rows]:
        raise NotImplementedError

    def _resolve_item_columns(self) -> list[int]:
        """Return the indices of the stored columns that hold items. The default is those of `item_column`."""
        self.item_columns = refs = resolve_item_columns(self._table, self._options, self._line_columns)
        if len(refs) > 1 and self._value_column:
            raise InvalidInput(f"`value_column` needs one item per row, but `item_column` names {len(refs)} columns")
        # A name with * may match a single column, whose cells are still single items.
        has_lists = self._options.item_separator or not self._table.is_wildcard(self._options.single_item_column or "")
        self._merges_item_columns = len(refs) > 1 or (self._config.layout == "list" and not has_lists)
        is_derived = self._merges_item_columns or self._options.item_pattern is not None
        self.item_column = ColumnRef(ColumnSource.ITEMS, 0, refs[0].name, "", tuple(refs)) if is_derived else refs[0]
        return get_indices(refs)

    def _add_item_column(self, batch: RowBatch) -> None:
        """Supply `item_column` if it is derived. Conditions still see the original cells of `item_columns`."""
        if self.item_column.source is not ColumnSource.ITEMS:
            return
        columns = [batch[ref] for ref in self.item_columns]
        is_list_cell = self._options.item_separator or (self._config.layout == "list" and not self._merges_item_columns)
        has_lists = [bool(is_list_cell) or is_list(column.type) for column in columns]
        blocks = [
            self._parse_lists(column)
            if is_list_column
            else RawBlock(np.arange(len(column) + 1, dtype=np.int32), encode(column, self._table.needs_normalization))
            for column, is_list_column in zip(columns, has_lists, strict=True)
        ]
        block = self._apply_item_pattern(merge_item_lists(blocks) if self._merges_item_columns else blocks[0])
        if self._merges_item_columns or has_lists[0]:
            has_cell = np.logical_or.reduce([is_filled_cell(column) for column in columns])
            batch[self.item_column] = to_list_column(block, has_cell)
        else:
            batch[self.item_column] = block.items.to_column()

    def _apply_item_pattern(self, block: RawBlock) -> RawBlock:
        return block._replace(items=apply_item_pattern(block.items, self._options.item_pattern))

    def _read_batches(
        self, part: Part, refs: Sequence[ColumnRef], stored_indices: Sequence[int] = ()
    ) -> Iterator[RowBatch]:
        """Yield non-empty batches with `refs`, the common columns, and the stored columns at `stored_indices`."""
        refs = [*refs, *self._common_columns]
        # Without any stored column, the first one is read to count the rows.
        indices = list(dict.fromkeys([*stored_indices, *get_indices(refs)])) or [0]
        for stored_columns, progress in self._table.iter_batches(indices, part, self._budget):
            self._report_progress(progress)
            if row_count := len(next(iter(stored_columns.values()))):
                yield self._build_batch(stored_columns, refs, row_count)

    def _build_batch(self, stored_columns: dict[int, pa.Array], refs: Sequence[ColumnRef], row_count: int) -> RowBatch:
        """Build the part's next batch from its stored columns, and the partition columns that `refs` need."""
        batch = RowBatch({ColumnSource.STORED: stored_columns}, row_count)
        for leaf in {leaf for ref in refs for leaf in ref.iter_leaves()}:
            if leaf.source is ColumnSource.PARTITION:
                batch[leaf] = take(from_texts([self._table.constants[str(leaf.name)]]), np.zeros(row_count, np.int32))
        if self._has_row_keys or self._time_column:
            batch.row_numbers = np.arange(self._rows_read, self._rows_read + row_count)
        self._rows_read += row_count
        return batch

    def _mask_missing(self, batch: RowBatch) -> RowBatch:
        """Replace the `missing` values by null, except in list columns, which `_parse_lists` handles."""
        if not self._missing_values:
            return batch
        return batch.map_columns(
            lambda column: (
                column
                if is_list(column.type)
                else mask_missing_values(column, self._missing_values, self._table.needs_normalization)
            )
        )

    def _parse_lists(self, column: pa.Array) -> RawBlock:
        offsets, items = from_lists(column, self._options.item_separator, self._table.needs_normalization)
        return RawBlock(offsets, items.mask_missing(self._missing_values))

    def _get_keys(self, batch: RowBatch, refs: Sequence[ColumnRef]) -> list[pa.Array]:
        """Return the keys as integers where possible, and record which are typed text and so stay text in a result."""
        for position, ref in enumerate(refs):
            is_joined = ref.source in (ColumnSource.ITEM_TABLE, ColumnSource.LOOKUP)
            is_typed = is_joined or (ref.is_stored and not self._table.is_untyped)
            if is_typed and to_canonical(batch[ref][:0]).type == pa.string():
                self._statistics.text_columns.add(position)
        return [self._normalize_key(batch[ref]) for ref in refs]

    def _get_ids(self, batch: RowBatch, mask: Mask) -> list[pa.Array]:
        return [self._normalize_key(filter_column(batch[ref], mask)) for ref in self._id_columns]

    def _get_times(self, batch: RowBatch, mask: Mask) -> NDArray[np.int64] | None:
        """Return the times of the rows in `mask`. Raises `InvalidInput` for the first that is missing or invalid.

        While the column may yet turn out to be filled once per basket, the error is only recorded.
        """
        if not self._time_column or not mask.any():
            return None
        times, kind = parse_times(filter_column(batch[self._time_column], mask), self._options.date_format)
        if times.null_count:
            row = batch.take_rows(np.flatnonzero(mask)[[to_numpy(times.is_valid()).argmin()]])
            error = self._build_time_error(row)
            if is_filled(row[self._time_column])[0] or all(step.action != "detect" for step in self._config.joins):
                raise error
            self._statistics.time_errors = self._statistics.time_errors or [f"{self._table.source}: {error}"]
        self._statistics.time_kinds.add(kind)
        return to_numpy(times)

    def _build_time_error(self, row: RowBatch) -> InvalidInput:
        """Describe the time in the batch `row`, which has one row."""
        assert self._time_column and row.row_numbers is not None
        cell, *key = (
            to_canonical(row[ref], needs_normalization=True)[0].as_py()
            for ref in (self._time_column, *self._key_columns)
        )
        location = f"row {row.row_numbers[0] + 1:,} (not counting a header)" if self._reads_all_rows else "a row"
        location += f" of the basket {', '.join(map(repr, key))}" if key else ""
        prefix = f"`time_column`: {self._time_column.name!r}"
        if cell is None:
            return InvalidInput(f"{prefix} is empty in {location}; fill it in, or drop such rows with `where`")
        return InvalidInput(
            f"{prefix} has {cell!r:.60} in {location}, which is not a date or time written as "
            f"{self._options.date_format or '2024-12-31 23:59'}; set `date_format` to the format of the cells, such as "
            "%d-%m-%Y or %m/%d/%Y %H:%M"
        )

    def _get_attributes(self, batch: RowBatch, mask: Mask) -> list[pa.Array]:
        return [
            encode_attribute(filter_column(batch[ref], mask), self._table.needs_normalization)
            for ref in self._attribute_columns
        ]

    def _normalize_key(self, column: pa.Array) -> pa.Array:
        return normalize_key(column, self._table.needs_normalization)


def has_complete_key(keys: Sequence[pa.Array], mask: Mask) -> Mask:
    """Return `mask` without the rows in which any of `keys` is null."""
    for key in keys:
        mask = mask & to_numpy(key.is_valid()) if key.null_count else mask
    return mask


def is_filled_cell(column: pa.Array) -> Mask:
    """Mask of the cells that hold a value or a list, even an empty one."""
    return to_numpy(column.is_valid()) if is_list(column.type) else is_filled(column)


def filter_column(column: pa.Array, mask: Mask) -> pa.Array:
    return column if mask.all() else take(column, mask)
