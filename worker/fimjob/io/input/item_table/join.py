"""Looks items up in the item table while the input is read."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io.input.conditions.compare import Kind, Mask, is_filled
from fimjob.io.input.conditions.filters import evaluate_joined_condition
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.item_table.columns import ItemColumns
from fimjob.io.input.joins.lookup import Lookup, take_cells
from fimjob.io.input.number_parser import NumberFormat, NumberParsers
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import EncodedItems, encode, parse_integer_items
from fimjob.offsets import compute_offsets
from fimjob.spec.conditions import Condition
from fimjob.spec.input import Input


class ItemTableJoin:
    """One task's join with the item table. `on_missing_level` receives the items that have no level."""

    def __init__(
        self,
        lookup: Lookup,
        columns: ItemColumns,
        options: Input,
        statistics: InputStatistics,
        number_format: NumberFormat,
        on_missing_level: Callable[[EncodedItems], None],
    ) -> None:
        self._lookup = lookup
        self._statistics = statistics
        self._parsers = NumberParsers(number_format, statistics)
        self._on_missing_level = on_missing_level
        self._condition_columns = columns.condition_columns
        self._conditions = [*options.conditions, *options.basket_conditions]
        self._level = columns.joined.index(columns.level.column) if columns.level and columns.level.is_joined else None
        self._parses_integers = options.item_type == "integer" and not columns.level

    def lookup_columns(self, items: EncodedItems) -> list[pa.Array]:
        """Return each joined column for `items`, with null where the table has no value."""
        items = self._compact_items(items)
        rows = np.append(self._find_rows(items), np.int32(-1)).take(items.codes)
        return [take_cells(column, rows) for column in self._lookup.columns]

    def join_baskets(self, block: RawBlock, keep_mask: Mask | None = None) -> tuple[RawBlock, Mask]:
        """Return `block` with items replaced by their levels, and `keep_mask` restricted by the conditions.

        Each item is evaluated like an order line, so a basket is dropped if `where` removes all its items.
        """
        offsets = block.offsets
        items = self._compact_items(block.items)
        keep_mask = np.ones(len(offsets) - 1, bool) if keep_mask is None else keep_mask
        rows = self._find_rows(items)

        def count_per_basket(flags: Mask) -> NDArray[np.int32]:
            return np.diff(compute_offsets(flags, np.int32)[offsets])

        line_mask = (items.codes >= 0) & keep_mask.repeat(np.diff(offsets))
        masks_by_option: dict[str, list[Mask]] = {"where": [], "basket_where": [], "basket_where_not": []}
        for condition_index, column_index in self._condition_columns:
            condition = self._conditions[condition_index]
            is_match = self._evaluate_condition(
                condition_index, condition, take_cells(self._lookup.columns[column_index], rows)
            )
            masks_by_option[condition.option].append(np.append(is_match, False).take(items.codes))
        if masks_by_option["basket_where"] or masks_by_option["basket_where_not"]:
            basket_matches = np.logical_and.reduce(
                [count_per_basket(is_match) > 0 for is_match in masks_by_option["basket_where"]]
                + [count_per_basket(is_match) == 0 for is_match in masks_by_option["basket_where_not"]]
            )
            self._statistics.filtered_baskets += int((keep_mask & ~basket_matches).sum())
            keep_mask = keep_mask & basket_matches
            line_mask = line_mask & basket_matches.repeat(np.diff(offsets))
        if masks_by_option["where"]:
            line_count = int(line_mask.sum())
            line_mask = np.logical_and.reduce([line_mask, *masks_by_option["where"]])
            self._statistics.filtered_rows += line_count - int(line_mask.sum())
            keep_mask = keep_mask & (count_per_basket(line_mask) > 0)
        items = self._map_to_levels(items._replace(codes=np.where(line_mask, items.codes, np.int32(-1))), rows)
        has_item = items.codes >= 0
        return RawBlock(
            compute_offsets(has_item, np.int32)[offsets], items._replace(codes=items.codes[has_item])
        ), keep_mask

    def select_baskets(self, block: RawBlock) -> RawBlock:
        block, keep_mask = self.join_baskets(block)
        return block.select(keep_mask)

    def lookup_levels(self, items: EncodedItems) -> EncodedItems:
        """Return each item's level, or the item itself if the job has no `level`."""
        items = self._compact_items(items)
        return self._map_to_levels(items, self._find_rows(items))

    def _find_rows(self, items: EncodedItems) -> NDArray[np.int32]:
        """Return the item table's row for each of `items.values`, or -1."""
        statistics = self._statistics
        index = self._lookup.keys
        rows = index.find(items.values)
        statistics.has_join_match |= bool(rows.max(initial=-1) >= 0)
        if len(rows) and not (statistics.has_join_match or statistics.join_mismatch_samples):
            statistics.join_mismatch_samples.add((str(items.values[0]), str(index.keys[0]) if len(index.keys) else ""))
        return rows

    def _map_to_levels(self, items: EncodedItems, rows: NDArray[np.int32]) -> EncodedItems:
        if self._level is None:
            return items
        levels = encode(take_cells(self._lookup.columns[self._level], rows))
        codes = np.append(levels.codes, np.int32(-1)).take(items.codes)
        if (is_level_missing := (codes < 0) & (items.codes >= 0)).any():
            self._on_missing_level(items._replace(codes=items.codes[is_level_missing]))
        return levels._replace(codes=codes)

    def _compact_items(self, items: EncodedItems) -> EncodedItems:
        return (parse_integer_items(items) if self._parses_integers else items).compact()

    def _evaluate_condition(self, condition_index: int, condition: Condition, column: pa.Array) -> Mask:
        kinds: set[Kind] = set()
        parser = self._parsers.create(condition.option, condition.column)
        is_match = evaluate_joined_condition(column, condition, kinds, parser)
        self._statistics.value_kinds.update((condition_index, kind) for kind in kinds)
        return is_match & is_filled(column) if condition.option != "where" else is_match
