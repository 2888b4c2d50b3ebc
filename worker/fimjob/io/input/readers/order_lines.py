"""The reader for the long layout, in which each row is an order line with its basket's key."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take, to_numpy
from fimjob.io.input.column_ref import ColumnSource, RowBatch
from fimjob.io.input.conditions.compare import Mask
from fimjob.io.input.conditions.filters import KEEPS_BASKET
from fimjob.io.input.decimal_values import read_decimal_values
from fimjob.io.input.files.lines import Part
from fimjob.io.input.item_table.columns import LEVEL, NO_LEVEL
from fimjob.io.input.item_table.join import ItemTableJoin
from fimjob.io.input.layouts.lists import flatten_lists
from fimjob.io.input.order_lines import AttributeRows, OrderLines, PropertyRows
from fimjob.io.input.readers.base import LayoutReader, Rows, filter_column, has_complete_key
from fimjob.io.input.table import is_list
from fimjob.io.input.values import encode, join_text_columns, try_cast_to_integers


class LongReader(LayoutReader):
    """Joins each batch to the item table, filters it, and replaces its items by their levels."""

    def _read_rows(self, part: Part) -> Iterator[Rows]:
        for batch in self._read_batches(part, [*self.item_columns, *self._line_columns]):
            if not self._apply_joins(batch := self._mask_missing(batch)):
                continue
            self._evaluator.add_columns(batch, self.item_columns)
            if self._join:
                batch = self._add_joined_columns(batch, self._join)
            self._evaluator.add_columns(batch, [*self._line_columns, *self._common_columns])
            keys = self._get_keys(batch, [*self._group_columns, *self._key_columns])
            all_rows = np.ones(batch.row_count, bool)
            if self._filters.columns:
                keep_mask, flags = self._filters.filter_lines(batch, keys, has_complete_key(keys, all_rows))
                if (has_flags := flags > 0).any():
                    yield OrderLines(
                        [try_cast_to_integers(take(key, has_flags)) for key in keys], flags=flags[has_flags]
                    )
                if not keep_mask.all():
                    batch = batch.take_rows(keep_mask)
                    keys = [take(key, keep_mask) for key in keys]
            yield from self._emit_lines(batch, keys)

    def _add_joined_columns(self, batch: RowBatch, join: ItemTableJoin) -> RowBatch:
        """Return the batch with one item per row, and with the item table's columns for that item."""
        self._add_item_column(batch)
        if self._has_lists(column := batch.pop_column(self.item_column)):
            rows, items = flatten_lists(self._parse_lists(column))
            batch = batch.take_rows(rows)
        else:
            items = encode(column, self._table.needs_normalization)
        batch[self.item_column] = items.to_column()
        batch.columns[ColumnSource.ITEM_TABLE] = dict(enumerate(join.lookup_columns(items)))
        return batch

    def _has_lists(self, column: pa.Array) -> bool:
        has_lists = is_list(column.type) or bool(self._options.item_separator)
        if has_lists and self._value_column:
            raise InvalidInput(f"`value_column` needs one item per row, but {self.item_column.name!r} holds lists")
        return has_lists

    def _emit_lines(self, batch: RowBatch, keys: list[pa.Array]) -> Iterator[Rows]:
        """Yield the lines that have an item and a complete key, with their attributes and item properties."""
        needs_normalizing = self._table.needs_normalization
        if not self._join:
            self._add_item_column(batch)
        column = batch[self.item_column]
        if not self._join and self._has_lists(column):
            offsets, items = self._parse_lists(column)
            rows = np.arange(len(column)).repeat(np.diff(offsets))
            # Repeat only the columns that are still needed, since a long list multiplies its row.
            exploded = RowBatch({}, len(rows))
            exploded.row_numbers = None if batch.row_numbers is None else batch.row_numbers[rows]
            property_columns = (ref for refs in self._property_columns.values() for ref in refs)
            for ref in filter(
                None,
                [
                    self._level_column,
                    *self._id_columns,
                    self._time_column,
                    *self._key_columns,
                    *self._attribute_columns,
                    *property_columns,
                ],
            ):
                exploded[ref] = take(batch[ref], rows)
            batch = exploded
            keys = [take(key, rows) for key in keys]
        else:
            items = encode(column, needs_normalizing)
        mask = has_complete_key(keys, items.codes >= 0)
        if not mask.all():
            non_blank = np.logical_or.reduce([items.codes >= 0, *(to_numpy(key.is_valid()) for key in keys)])
            self._statistics.incomplete_rows += int((non_blank & ~mask).sum() if needs_normalizing else (~mask).sum())
            keys = [take(key, mask) for key in keys]
            items = items.select(mask)
        keys = [try_cast_to_integers(key) for key in keys]
        if self._attribute_columns:
            yield AttributeRows(self._get_attributes(batch, mask), keys)
        if self._level_column:
            levels = encode(filter_column(batch[self._level_column], mask), needs_normalizing)
            if not self._level_column.is_joined:
                yield PropertyRows(LEVEL, items, levels)
            if (is_missing := levels.codes < 0).any():
                yield PropertyRows(NO_LEVEL, items.select(is_missing), None)
                yield OrderLines(
                    [take(key, is_missing) for key in keys],
                    flags=np.full(is_missing.sum(), KEEPS_BASKET),
                    ids=self._get_ids(batch, _apply_submask(mask, is_missing)),
                    times=self._get_times(batch, _apply_submask(mask, is_missing)),
                )
                keys = [take(key, ~is_missing) for key in keys]
                levels = levels.select(~is_missing)
                mask = _apply_submask(mask, ~is_missing)
            items = levels
        values = None
        if value_column := self._value_column:
            parser = self._number_parsers.create_for_column("value_column", value_column)
            values = read_decimal_values(
                filter_column(batch[value_column], mask), value_column.name, self._statistics, parser
            )
        yield OrderLines(
            keys,
            items,
            ids=self._get_ids(batch, mask),
            decimal_values=values,
            times=self._get_times(batch, mask),
        )
        for option, refs in self._property_columns.items():
            texts = join_text_columns([filter_column(batch[ref], mask) for ref in refs], needs_normalizing)
            yield PropertyRows(option, items, encode(texts, needs_normalizing))


def _apply_submask(mask: Mask, submask: Mask) -> Mask:
    """Return `mask` restricted to `submask`, which has one element for each true element of `mask`."""
    refined = mask.copy()
    refined[mask] = submask
    return refined
