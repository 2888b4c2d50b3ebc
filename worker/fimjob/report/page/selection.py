"""Selects the page's rows from a large result: the top rows, plus the strongest rows of each top item and group.

The overall top rows may omit the item that a reader filters by. One scan finds the top items, and a second selects a
few rows per slot, which is a combination of a top item and a row length.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io.arrow import compute_string_bytes, from_numpy, to_numpy
from fimjob.io.output.columns import flatten_column, get_value_type, split_batch
from fimjob.report import FIGURE_ROWS
from fimjob.report.sizes import count_fitting_rows
from fimjob.report.view import RowIds, TopRows, View, find_lift_column

_MAX_TOP_ITEMS = 500
_MAX_TOP_GROUPS = 100
_MAX_TOP_VALUE_BYTES = 2 << 20
_ROWS_PER_SLOT = 20
# Lengths 1, 2 and 3 or more have separate slots, so that long rules do not displace pairs.
_LENGTHS = 3
_BATCH_BYTES = 4 << 20

Numbers = NDArray[Any]


class PageSelection(NamedTuple):
    """Rows in priority order. `first_row_indices` has the index of one row for each top item."""

    best: TopRows
    first_row_indices: Numbers


class _Entries(NamedTuple):
    """Rows assigned to slots. A row has one entry per top item that it contains."""

    slot: Numbers
    strength: Numbers
    row_id: RowIds


def select_page_rows(view: View, n: int) -> PageSelection:
    """Select at most `n` rows: the first `FIGURE_ROWS`, then the slots' rows round-robin, then further top rows."""
    top, match_count = view.find_top_row_ids(n)
    if match_count <= FIGURE_ROWS or n <= FIGURE_ROWS:
        return PageSelection(TopRows(view.fetch_rows(top), match_count), np.zeros(0, np.int64))
    items = _select_strongest(view, view.result.columns.item_columns, _MAX_TOP_ITEMS)
    entry_sets = [items, *(_select_strongest(view, [group], _MAX_TOP_GROUPS) for group in view.groups)]
    round_robin_order = np.argsort(
        np.concatenate([_compute_ranks(entries.slot) for entries in entry_sets]), kind="stable"
    )
    slotted = np.concatenate([entries.row_id for entries in entry_sets])[round_robin_order]
    candidates = np.concatenate([top[:FIGURE_ROWS], slotted, top[FIGURE_ROWS:]])
    distinct, first_occurrences = np.unique(candidates, return_index=True)
    order = np.argsort(first_occurrences)
    _, first_entries = np.unique(items.slot // _LENGTHS, return_index=True)
    first_row_indices = np.argsort(order)[np.searchsorted(distinct, items.row_id[first_entries])]
    return PageSelection(TopRows(view.fetch_rows(distinct[order][:n]), match_count), first_row_indices)


def _select_strongest(view: View, columns: list[str], max_values: int) -> _Entries:
    """Select the strongest rows for the top `max_values` values of `columns`, sorted by slot and
    descending strength.
    """
    top_values = _find_top_values(view, columns, max_values)
    selected = _Entries(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))
    # The strength that a row must exceed to enter each slot.
    slot_thresholds = np.full(len(top_values) * _LENGTHS, -1.0)
    measures = [name for name in ("count", "lift", "adjusted_lift", "log_change_p") if name in view.schema.names]
    for row_ids, batch in _iter_batches(view, [*columns, "length", *measures]):
        strengths = _compute_strengths(batch, view.options.min_expected or 0.0)
        lengths = np.minimum(to_numpy(batch["length"]), _LENGTHS) - 1
        for name in columns:
            values, codes, rows = _list_occurrences(batch[name])
            value_indices = to_numpy(pc.index_in(values.cast(top_values.type), top_values), null=-1)[codes]
            slots = value_indices * _LENGTHS + lengths[rows]
            enters = (value_indices >= 0) & (strengths[rows] > slot_thresholds[slots])
            if enters.any():
                selected = _merge_entries(
                    selected, _Entries(slots[enters], strengths[rows[enters]], row_ids[rows[enters]])
                )
                last = _compute_ranks(selected.slot) == _ROWS_PER_SLOT - 1
                slot_thresholds[selected.slot[last]] = selected.strength[last]
    return selected


def _find_top_values(view: View, columns: list[str], max_values: int) -> pa.Array:
    """Return up to `max_values` values of `columns`, by descending maximum row count."""
    top_values = pa.nulls(0, get_value_type(view.schema.field(columns[0]).type))
    counts = np.zeros(0, np.int64)
    for _, batch in _iter_batches(view, [*columns, "count"]):
        row_counts = to_numpy(batch["count"])
        if len(top_values) == max_values and row_counts.max() <= counts[-1]:
            continue
        for name in columns:
            values, codes, rows = _list_occurrences(batch[name])
            merged = pa.concat_arrays([top_values, values.cast(top_values.type)]).dictionary_encode(
                null_encoding="encode"
            )
            indices = to_numpy(merged.indices)
            highest = np.zeros(len(merged.dictionary), np.int64)
            highest[: len(top_values)] = counts
            np.maximum.at(highest, indices[len(top_values) :][codes], row_counts[rows])
            order = np.argsort(-highest, kind="stable")[:max_values]
            order = order[: count_fitting_rows(compute_string_bytes(merged.dictionary)[order], _MAX_TOP_VALUE_BYTES)]
            top_values = merged.dictionary.take(from_numpy(order))
            counts = highest[order]
    return top_values


def _iter_batches(view: View, columns: Sequence[str]) -> Iterator[tuple[RowIds, pa.RecordBatch]]:
    """Yield the view's row ids and rows in batches of at most `_BATCH_BYTES`."""
    for row_ids, arrays in view.scan(columns):
        start = 0
        for batch in split_batch(pa.record_batch(arrays, list(columns)), _BATCH_BYTES) if len(row_ids) else ():
            yield row_ids[start : start + len(batch)], batch
            start += len(batch)


def _list_occurrences(column: pa.Array) -> tuple[pa.Array, Numbers, Numbers]:
    """A column's distinct values and, for each occurrence of one, its index among them and its row."""
    rows = np.arange(len(column))
    if pa.types.is_list(column.type):
        rows = np.repeat(rows, np.diff(to_numpy(column.offsets)))
    values = flatten_column(column)
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode(null_encoding="encode")
        return values.dictionary, to_numpy(values.indices), rows
    # A stored dictionary may have far more entries than these rows use.
    used = values.indices.dictionary_encode(null_encoding="encode")
    return values.dictionary.take(used.dictionary), to_numpy(used.indices), rows


def _compute_strengths(batch: pa.RecordBatch, min_expected: float) -> Numbers:
    """Return each row's significance of change, or else its count's distance from the expected one, or its count."""
    names = batch.schema.names
    if "log_change_p" in names:
        strengths: Numbers = np.nan_to_num(-to_numpy(batch["log_change_p"]))
        return strengths
    counts = to_numpy(batch["count"]).astype(np.float64)
    if (lift_column := find_lift_column(names)) is None:
        return counts
    lifts = to_numpy(batch[lift_column])
    # A lift of 0 does not determine the expected count, so fall back on `min_expected`.
    expected: Numbers = np.divide(counts, lifts, out=np.full(len(counts), float(min_expected)), where=lifts > 0)
    return np.abs(counts - expected)


def _merge_entries(selected: _Entries, new: _Entries) -> _Entries:
    combined = _Entries(*map(np.concatenate, zip(selected, new, strict=True)))
    order = np.lexsort((-combined.strength, combined.slot))
    order = order[_compute_ranks(combined.slot[order]) < _ROWS_PER_SLOT]
    return _Entries(*(column[order] for column in combined))


def _compute_ranks(slots: Numbers) -> Numbers:
    """The position of each of the sorted entries within its slot."""
    return np.arange(len(slots)) - np.searchsorted(slots, slots)
