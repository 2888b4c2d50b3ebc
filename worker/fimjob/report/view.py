"""A filtered, sorted view of a result.

A scan reads only the required columns, a few row groups at a time. The top rows are first found by row id, and then
fetched from their row groups.
"""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, to_numpy
from fimjob.io.input.conditions.compare import evaluate_condition
from fimjob.io.output.columns import (
    decode_batch,
    decode_schema,
    flatten_column,
    map_values,
    split_batch,
    to_string_scalar,
)
from fimjob.io.output.schema import EVALUATION, ITEM_COLUMNS, RANK
from fimjob.io.output.stored.result_data import ResultData, RowGroup
from fimjob.io.output.top import select_top_rows
from fimjob.io.read_ahead import map_ahead
from fimjob.report import FIGURE_ROWS
from fimjob.report.sizes import Sizes, compute_row_bytes, count_fitting_rows
from fimjob.spec.conditions import Condition, parse_condition
from fimjob.spec.mining import is_lowest_first, is_substitute_search
from fimjob.spec.summary import RecordedOptions

# A row id has the row group index in its high 32 bits and the row index within the group in its low 32 bits.
RowIds = NDArray[np.int64]

# Each thread holds a row group, so their number is fixed: memory must not grow with the machine.
_THREADS = 2
# Long items take far more memory as sort keys than in their dictionary.
_KEY_BYTES = 16 << 20
# The byte limits for the sort keys of the top rows, and for the rows themselves. Sorting copies both.
_TOP_KEY_BYTES = 16 << 20
_TOP_BYTES = 56 << 20
Mask = NDArray[np.bool_]


class TopRows(NamedTuple):
    """The leading rows, and the number of rows that pass the filters."""

    rows: pa.Table
    match_count: int


@dataclass(frozen=True)
class View:
    """A result with filters and an order. Besides its own columns, a row has a `length`: its number of items."""

    result: ResultData
    sort_by: str | None = None
    reverse: bool = False
    where: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        names = [*self.result.schema.names, "length"]
        if self.sort_by is not None and self.sort_by not in names:
            raise InvalidInput(f"cannot sort by {self.order!r}; choose from {', '.join(names)}")
        filterable_columns = [name for name in names if name not in self._item_columns]
        for condition in self._conditions:
            if condition.column not in filterable_columns:
                raise InvalidInput(
                    f"`where` cannot test {condition.column!r}; choose from {', '.join(filterable_columns)}, "
                    "or pick items with `include` and `exclude`"
                )

    @functools.cached_property
    def options(self) -> RecordedOptions:
        return self.result.summary.options

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The result's columns, with plain values in place of dictionaries."""
        return decode_schema(self.result.schema)

    @property
    def groups(self) -> list[str]:
        """The columns of `group_by`."""
        return self.result.columns.group_columns

    @property
    def order(self) -> str:
        """The column to sort by: `sort_by`, else the job's ranking if the result shows it, else the row's count."""
        summary = self.result.summary
        names = self.result.schema.names
        if summary.kind == EVALUATION:
            return self.sort_by or "hit_rate"
        job_ranking = self.options.sort_by or ("log_change_p" if "log_change_p" in names else summary.ranking)
        ranking = job_ranking or ("lift" if summary.kind == "rules" else "count")
        is_as_mined = self.result.path is None or summary.identity  # A saved view may have any order.
        is_stored_by_it = job_ranking and summary.ordered and is_as_mined
        return self.sort_by or (ranking if ranking in names or is_stored_by_it else "count")

    @property
    def _is_in_stored_order(self) -> bool:
        """Whether the ranking is no column, so that the stored order stands for it."""
        return self.order not in (*self.result.schema.names, "length")

    @property
    def descending(self) -> bool:
        """Groups and items go from A to Z and measures from best to worst, unless reversed."""
        lowest_first = is_lowest_first(self.order, is_substitute_search(self.options.max_lift))
        is_ascending = (
            lowest_first or self._is_in_stored_order or self.order in (RANK, *self.groups, *self._item_columns)
        )
        return is_ascending == self.reverse

    def select_top(self, n: int = FIGURE_ROWS) -> TopRows:
        """The first `n` rows, or as many as fit in memory. Of rows that tie, those stored first come first."""
        row_ids, match_count = self.find_top_row_ids(n)
        return TopRows(self.fetch_rows(row_ids), match_count)

    def find_top_row_ids(self, n: int) -> tuple[RowIds, int]:
        """Return the ids of the first `n` rows, and the number of rows that match the filters."""
        key = compute_sort_key(self._get_column(_create_empty_batch(self.schema), self.order))
        schema = pa.schema([("key", key.type), ("place", pa.int64())])
        match_count = 0

        def iter_keyed_batches() -> Iterator[pa.RecordBatch]:
            nonlocal match_count
            for row_ids, [column] in self.scan([self.order]):
                match_count += len(row_ids)
                for part in split_batch(pa.record_batch([column, from_numpy(row_ids)], schema.names), _KEY_BYTES):
                    yield pa.record_batch([compute_sort_key(part["key"]), part["place"]], schema=schema)

        if self.order in (*self.groups, *self._item_columns):
            top_keys = self._select_top_by_items(iter_keyed_batches(), schema, n)
        else:
            top_keys = select_top_rows(iter_keyed_batches(), schema, "key", n, self.descending)
        return np.array(top_keys["place"].to_pylist(), np.int64), match_count

    def fetch_rows(self, row_ids: RowIds) -> pa.Table:
        """Fetch the longest prefix of `row_ids` that fits in `_TOP_BYTES`."""
        ordered = np.sort(row_ids)
        ranks = np.searchsorted(ordered, row_ids)
        rows, sizes = self._read(ordered)
        if (fitting_count := count_fitting_rows(sizes[ranks], _TOP_BYTES)) < len(row_ids):
            return self.fetch_rows(row_ids[:fitting_count])
        # `take` would combine the batches anyway, but it would keep the originals in memory too.
        rows = rows.combine_chunks()
        return rows.take(from_numpy(ranks))

    def scan(self, columns: Sequence[str]) -> Iterator[tuple[RowIds, list[pa.Array]]]:
        """Yield the ids and the `columns` of the matching rows in each row group."""
        needed = {*columns, *(condition.column for condition in self._conditions)}
        if self._is_in_stored_order:
            needed = (needed - {self.order}) | {"count"}
        if "length" in needed:
            needed = (needed - {"length"}) | (ITEM_COLUMNS.keys() & self._item_columns)
        if self.include or self.exclude:
            needed.update(self._item_columns)

        def scan_group(group: tuple[int, RowGroup]) -> tuple[RowIds, list[pa.Array]]:
            index, read = group
            batch = read(sorted(needed))
            positions = np.flatnonzero(self._evaluate_filters(batch))
            values = [self._get_column(batch, name, index << 32) for name in columns]
            if len(positions) < len(batch):
                values = [column.take(from_numpy(positions)) for column in values]
            return positions + (index << 32), values

        return map_ahead(scan_group, enumerate(self.result.row_groups()), _THREADS)

    @functools.cached_property
    def _item_columns(self) -> list[str]:
        """The columns of items and of their labels, which come between the groups and the count."""
        return self.result.columns.item_and_label_columns

    @functools.cached_property
    def _conditions(self) -> list[Condition]:
        """A percentage is a number, except in the name of a group."""
        return [
            parse_condition(text if parse_condition(text).column in self.groups else re.sub(r"\s*%", "e-2", text))
            for text in self.where
        ]

    def _get_column(self, batch: pa.RecordBatch, name: str, first_row_id: int = 0) -> pa.Array:
        if name == self.order and self._is_in_stored_order:
            return from_numpy(np.arange(first_row_id, first_row_id + len(batch)))
        if name != "length":
            return batch[name]
        lengths = np.zeros(len(batch), np.int64)
        for column in (batch[name] for name in batch.schema.names if name in ITEM_COLUMNS):
            lengths += np.diff(to_numpy(column.offsets)) if pa.types.is_list(column.type) else 1
        return from_numpy(lengths)

    def _evaluate_filters(self, batch: pa.RecordBatch) -> Mask:
        mask = np.ones(len(batch), np.bool_)
        for condition in self._conditions:
            mask &= evaluate_condition(self._get_column(batch, condition.column), condition)
        for items, is_required in ((self.include, True), (self.exclude, False)):
            for item in (unicodedata.normalize("NFC", item.strip()) for item in items):
                mask &= np.any([_has_item(batch[name], item) for name in self._item_columns], axis=0) == is_required
        return mask

    def _select_top_by_items(self, keyed: Iterator[pa.RecordBatch], schema: pa.Schema, n: int) -> pa.RecordBatch:
        """Select the first `n` keys.

        Item keys are unbounded in size, so truncate to `_TOP_KEY_BYTES` after each batch.
        """
        compare, order = (pc.greater, "descending") if self.descending else (pc.less, "ascending")
        top_keys = _create_empty_batch(schema)
        for batch in keyed:
            if len(top_keys) == n and top_keys["key"][-1].is_valid:
                batch = batch.filter(compare(batch["key"], top_keys["key"][-1]))
            if len(batch):
                top_keys = pa.concat_batches([top_keys, batch])
                first = pc.array_sort_indices(top_keys["key"], order)[:n]
                if (
                    fitting_count := count_fitting_rows(compute_row_bytes(top_keys)[to_numpy(first)], _TOP_KEY_BYTES)
                ) < len(first):
                    n = fitting_count
                top_keys = top_keys.take(first[:n])
        return top_keys

    def _read(self, row_ids: RowIds) -> tuple[pa.Table, Sizes]:
        """Read the rows at ascending `row_ids`, with their sizes. The table is empty if they exceed `_TOP_BYTES`."""
        groups = row_ids >> 32

        def read_group(group: tuple[int, RowGroup]) -> pa.RecordBatch:
            index, read = group
            return read(None).take(from_numpy(row_ids[groups == index] - (index << 32)))

        selected_groups = ((index, read) for index, read in enumerate(self.result.row_groups()) if index in groups)
        sizes: Sizes = np.zeros(0, np.int64)
        batches: list[pa.RecordBatch] = []
        for batch in map_ahead(read_group, selected_groups, _THREADS):
            sizes = np.append(sizes, compute_row_bytes(batch))
            batches = [*batches, decode_batch(batch)] if sizes.sum() <= _TOP_BYTES or len(row_ids) == 1 else []
            # Return freed memory to the system, since its gaps are too small for the next group to reuse.
            pa.default_memory_pool().release_unused()
        return pa.Table.from_batches(batches, self.schema), sizes


def find_lift_column(columns: Collection[str]) -> str | None:
    """Return the lift among `columns`. The adjusted one takes precedence, because basket size does not inflate it."""
    return next((name for name in ("adjusted_lift", "lift") if name in columns), None)


def _create_empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)


def _has_item(column: pa.Array, item: str) -> Mask:
    """Which rows of a column of items, or of lists of items, have the item that is written as `item`."""
    indices = to_numpy(pc.indices_nonzero(_match_item(flatten_column(column), item))).view(np.int64)
    if pa.types.is_list(column.type):
        offsets = to_numpy(column.offsets)
        indices = np.searchsorted(offsets - offsets[0], indices.astype(np.int32), side="right") - 1
    mask = np.zeros(len(column), np.bool_)
    mask[indices] = True
    return mask


def compute_sort_key(column: pa.Array) -> pa.Array:
    """Values that sort as the column should. Arrow cannot sort lists, so each becomes one string of bytes."""
    if not pa.types.is_list(column.type):
        return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column
    if not pa.types.is_signed_integer(column.type.value_type):
        return pc.binary_join(map_values(column, lambda values: values.cast(pa.string())), to_string_scalar("\0"))
    # Big-endian with the sign bit flipped, an integer's bytes are in the order of its value.
    values = to_numpy(flatten_column(column).cast(pa.int64())) ^ np.iinfo(np.int64).min
    offsets = to_numpy(column.offsets)
    buffers = [None, pa.py_buffer(8 * (offsets - offsets[0])), pa.py_buffer(values.byteswap(inplace=True))]
    return pa.Array.from_buffers(pa.binary(), len(column), buffers)


def _match_item(values: pa.Array, item: str) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return _match_item(values.dictionary, item).take(values.indices)
    if values.type == pa.int64() and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", item):
        return pc.equal(values, from_numpy(np.array([int(item)]))[0])
    return pc.equal(values.cast(pa.string()), to_string_scalar(item))
