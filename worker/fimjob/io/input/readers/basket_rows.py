"""Readers for the layouts with one basket per row: list, attributes, one-hot and baskets."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, starmap
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take
from fimjob.io.input.column_ref import ColumnRef, ColumnSource, RowBatch, get_indices
from fimjob.io.input.conditions.compare import Mask, is_filled
from fimjob.io.input.detection.layout import get_excluded_columns
from fimjob.io.input.files.lines import Part
from fimjob.io.input.formats.delimited.cells import LineCells
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.io.input.item_columns import apply_item_pattern
from fimjob.io.input.layouts.one_hot import encode_column_names, from_matrix, from_one_hot
from fimjob.io.input.order_lines import AttributeRows, OrderLines, build_row_keys, to_order_lines
from fimjob.io.input.raw_block import RawBlock, coalesce_blocks, from_padded_columns
from fimjob.io.input.readers.base import LayoutReader, Rows, has_complete_key, is_filled_cell
from fimjob.io.input.values import EncodedItems, encode, try_cast_to_integers


class _BasketRowReader(LayoutReader):
    def _read_filtered_batches(
        self, part: Part, refs: Sequence[ColumnRef] = (), detects_blank_rows: bool = False
    ) -> Iterator[tuple[RowBatch, Mask]]:
        """Yield the rows that satisfy the conditions, and a mask of those that are not blank.

        Only an untyped table has blank rows. Detecting them reads all of its columns.
        """
        all_indices = range(len(self._table.names)) if detects_blank_rows and self._table.is_untyped else range(0)
        unused_indices = set(all_indices).difference(self._item_indices, get_indices([*refs, *self._common_columns]))
        for batch in self._read_batches(part, refs, [*self._item_indices, *all_indices]):
            stored_columns = batch.columns[ColumnSource.STORED]
            non_blank = np.ones(batch.row_count, bool)
            if all_indices:
                non_blank = _has_any_value((stored_columns[index] for index in all_indices), batch.row_count)
            for index in unused_indices:
                del stored_columns[index]
            if not self._apply_joins(batch := self._mask_missing(batch)):
                continue
            self._evaluator.add_columns(batch, [*refs, *self._common_columns])
            if self._filters.columns and not (keep_mask := self._filters.filter_baskets(batch)).all():
                batch = batch.take_rows(keep_mask)
                non_blank = non_blank[keep_mask]
            if batch.row_count:
                yield batch, non_blank

    def _emit_baskets(self, block: RawBlock | None, batch: RowBatch, keep_mask: Mask) -> Iterator[Rows]:
        """Yield the rows in `keep_mask` with their attributes: as order lines if they need keys, else as baskets."""
        groups = self._get_keys(batch, self._group_columns)
        mask = has_complete_key(groups, keep_mask)
        self._statistics.incomplete_rows += int(keep_mask.sum() - mask.sum())
        if block and self._join:
            block, mask = self._join.join_baskets(block, mask)
        block = block and block.select(mask)
        if batch.row_numbers is None:
            has_attributes = bool(self._attribute_columns)
            yield (
                AttributeRows(self._get_attributes(batch, mask), baskets=block)
                if has_attributes or not block
                else block
            )
            return
        keys = [try_cast_to_integers(take(group, mask)) for group in groups]
        keys += build_row_keys(self._source_id, batch.row_numbers[mask])
        yield from to_order_lines(block, keys, self._get_ids(batch, mask), self._get_times(batch, mask))
        if self._config.form and (baseline_bit := self._config.form.baseline_bit):
            is_baseline = self._filters.match_baseline(batch)[mask]
            yield OrderLines([take(key, is_baseline) for key in keys], flags=np.full(is_baseline.sum(), baseline_bit))
        if self._attribute_columns:
            yield AttributeRows(self._get_attributes(batch, mask), keys)


class ListReader(_BasketRowReader):
    """One column holds each basket's items as a list."""

    def _read_rows(self, part: Part) -> Iterator[Rows]:
        for batch, _ in self._read_filtered_batches(part, [*self.item_columns, *self._attribute_columns]):
            self._add_item_column(batch)
            column = batch[self.item_column]
            non_null = is_filled_cell(column)
            self._statistics.incomplete_rows += batch.row_count - int(non_null.sum())
            yield from self._emit_baskets(self._parse_lists(column), batch, non_null)


class AttributesReader(_BasketRowReader):
    """Each cell is the item `column=value`."""

    def _resolve_item_columns(self) -> list[int]:
        return get_indices(self._attribute_columns)

    def _read_rows(self, part: Part) -> Iterator[Rows]:
        for batch, non_blank in self._read_filtered_batches(part, self._attribute_columns, detects_blank_rows=True):
            yield from self._emit_baskets(None, batch, non_blank)


class _AllColumnsReader(_BasketRowReader):
    """Every stored column holds items, unless an option excludes it."""

    def _resolve_item_columns(self) -> list[int]:
        table = self._table
        table.reads_all_columns = True
        self._excluded_indices = set(get_indices(get_excluded_columns(table, self._options)))
        if not (indices := [index for index in range(len(table.names)) if index not in self._excluded_indices]):
            raise InvalidInput(f"{table.source} has no item column: the options exclude all of its columns")
        return indices

    def _get_item_columns(self, batch: RowBatch) -> list[pa.Array]:
        stored_columns = batch.columns[ColumnSource.STORED]
        return [stored_columns[index] for index in self._item_indices]

    def _apply_join(self, blocks: Iterator[RawBlock]) -> Iterator[RawBlock]:
        return map(self._join.select_baskets, blocks) if self._join else blocks


class OneHotReader(_AllColumnsReader):
    """Each column is an item, and its cells tell which baskets contain it."""

    def _read_rows(self, part: Part) -> Iterator[Rows]:
        table = self._table
        options = self._options
        names = [table.names[index] for index in self._item_indices]
        items = encode_column_names(names, table.has_typed_names or options.item_type == "text")
        if options.item_pattern is not None:
            items = apply_item_pattern(items, options.item_pattern)
            if (items.codes < 0).any():
                raise InvalidInput(f"`item_pattern` leaves no item of the column {names[items.codes.argmin()]!r}")
            items = items if table.has_typed_names or options.item_type == "text" else items.try_cast_to_integers()
        present = None if options.present is None else str(options.present)
        # A row that is also empty in a column that holds no item, such as an id, is blank and never an empty basket.
        may_be_baskets = len(names) == len(table.names) and not self._config.item_properties.condition_columns

        def convert_batches() -> Iterator[tuple[RawBlock, RowBatch, Mask]]:
            for batch, non_blank in self._read_filtered_batches(part, detects_blank_rows=True):
                blank_count = batch.row_count - int(non_blank.sum())
                self._statistics.empty_rows += blank_count if may_be_baskets else 0
                self._statistics.empty_cells -= blank_count * len(names)
                yield (
                    from_one_hot(self._get_item_columns(batch), names, items, present, self._statistics),
                    batch,
                    non_blank,
                )

        if self._has_row_keys:
            yield from chain.from_iterable(starmap(self._emit_baskets, convert_batches()))
            return
        needs_columns = self._filters.columns or self._missing_values or present
        if not needs_columns and (matrices := table.iter_matrices(self._item_indices, part, self._budget)):
            blocks = self._convert_matrices(matrices, items)
        else:
            blocks = (block.select(non_blank) for block, _, non_blank in convert_batches())
        yield from self._apply_join(coalesce_blocks(blocks, self._budget.segment_size))

    def _convert_matrices(self, matrices: Iterator[NDArray[Any]], items: EncodedItems) -> Iterator[RawBlock]:
        for matrix in matrices:
            self._report_progress(None)
            yield from_matrix(matrix, items)


class BasketsReader(_AllColumnsReader):
    """Each cell is an item. Lines of text vary in length, so they are not read as columns."""

    def _read_rows(self, part: Part) -> Iterator[Rows]:
        table = self._table
        if not isinstance(table, TextTable):
            for batch, _ in self._read_filtered_batches(part):
                block = from_padded_columns(self._get_item_columns(batch), table.needs_normalization)
                yield from self._emit_baskets(self._apply_item_pattern(block), batch, block.has_items())
            return
        for chunk in table.iter_chunks(part, self._budget):
            self._report_progress(chunk.progress)
            if self._excluded_indices or self._filters.columns or self._missing_values or self._has_row_keys:
                for cells in table.split_cells(chunk).split_by_budget(self._budget):
                    yield from self._filter_lines(table, cells)
            else:
                yield from self._apply_join(map(self._apply_item_pattern, table.iter_baskets(chunk, self._budget)))

    def _filter_lines(self, table: TextTable, cells: LineCells) -> Iterator[Rows]:
        """Yield the lines that satisfy the conditions, without the cells of excluded columns."""
        lengths = np.diff(cells.offsets)
        items = table.preamble.apply_item_names(
            encode(cells.values, needs_normalization=True).mask_missing(self._missing_values)
        )
        codes = items.codes.copy()
        for index in self._excluded_indices:
            codes[cells.offsets[:-1][lengths > index] + index] = -1
        block = RawBlock(cells.offsets, items._replace(codes=codes))
        stored_columns = cells.take_columns(get_indices(self._common_columns))
        batch = self._mask_missing(self._build_batch(stored_columns, self._common_columns, len(lengths)))
        if not self._apply_joins(batch):
            return iter(())
        self._evaluator.add_columns(batch, self._common_columns)
        keep_mask = self._filters.filter_baskets(batch) & block.has_items()
        return self._emit_baskets(self._apply_item_pattern(block), batch, keep_mask)


def _has_any_value(columns: Iterable[pa.Array], row_count: int) -> Mask:
    has_value = np.zeros(row_count, bool)
    for column in columns:
        has_value |= is_filled(column)
        if has_value.all():
            break
    return has_value
