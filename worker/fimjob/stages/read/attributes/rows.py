"""Stores rows with attribute columns until their bins are known, then converts them to items."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.io.arrow import from_indices, from_numpy, take, to_numpy
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.layouts.attributes import build_attribute_items, has_leading_zeros
from fimjob.io.input.number_parser import NumberParsers, is_formatted_number, parse_floats, validate_number_formats
from fimjob.io.input.order_lines import AttributeRows, OrderLines
from fimjob.io.input.raw_block import RawBlock, from_columns, group_by_basket
from fimjob.io.input.readers.base import ReadConfig
from fimjob.io.input.values import TEXT, EncodedItems, compute_group_ids, concat_canonical, remap_values
from fimjob.offsets import compute_offsets
from fimjob.spec.bins import Bins
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.attributes.bins import AUTO_BIN_THRESHOLD, MAX_MISSING_TOKENS, FindBinRanges, choose_cuts
from fimjob.stages.read.batches import SpilledBatch, load_batch, store_batch
from fimjob.stages.read.blocks import BlockWriter
from fimjob.stages.read.columns import find_last_rows
from fimjob.stages.read.labels.join import open_join
from fimjob.stages.read.order_lines.storing import store_order_lines
from fimjob.stages.read.outcome import ReadOutcome, UnbinnedRows, merge_outcomes
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "attributes"


def store_attribute_rows(context: TaskContext, outcome: ReadOutcome, rows: AttributeRows, config: ReadConfig) -> None:
    if not len(rows.columns[0]):
        return
    sorted_numbers = []
    parsers = NumberParsers(config.number_format, outcome.statistics)
    for column, name in zip(rows.columns, config.attributes, strict=True):
        numbers = parse_floats(column.dictionary, parsers.create("bins", name))
        is_text = np.isnan(numbers)
        if is_text.any():
            tokens = take(column.dictionary, is_text)
            is_formatted = is_formatted_number(tokens)
            statistics = outcome.statistics
            statistics.non_numeric_samples.update(
                (name, token) for token in _select_smallest(take(tokens, ~is_formatted), MAX_MISSING_TOKENS + 1)
            )
            statistics.formatted_number_samples.update(
                (name, token) for token in _select_smallest(take(tokens, is_formatted), AUTO_BIN_THRESHOLD + 1)
            )
        if has_leading_zeros(column.dictionary):
            outcome.statistics.zero_padded_columns.add(name)
        counts = np.bincount(to_numpy(column.indices, null=-1) + 1, minlength=len(numbers) + 1)[1:]
        order = np.argsort(numbers)[: len(numbers) - int(is_text.sum())]
        sorted_numbers += [numbers[order], compute_offsets(counts[order])]
    basket_columns = list(rows.keys)
    if rows.baskets:
        codes, values, _ = rows.baskets.items.compact()
        items = pa.DictionaryArray.from_arrays(from_indices(codes), values, safe=False)
        basket_columns = [pa.ListArray.from_arrays(from_numpy(rows.baskets.offsets), items)]
    outcome.unbinned.append(
        UnbinnedRows(store_batch(context, *basket_columns, *rows.columns), context.scratch.put(*sorted_numbers))
    )


def _select_smallest(texts: pa.Array, count: int) -> list[str]:
    return list(texts.take(pc.bottom_k_unstable(texts, count)).to_pylist()) if len(texts) else []


def add_attributes(
    run: JobContext,
    outcome: ReadOutcome,
    config: ReadConfig,
    bins: Mapping[str, Bins],
    find_ranges: FindBinRanges | None,
) -> list[str]:
    """Add the attribute items to the baskets or order lines of `outcome`. Returns log messages about the bins."""
    numbers = [unbinned.numbers for unbinned in outcome.unbinned]
    batches = [unbinned.rows for unbinned in outcome.unbinned]
    cuts, notes = choose_cuts(run, STAGE, numbers, config.attributes, bins, outcome.statistics, find_ranges)
    validate_number_formats(outcome.statistics, lambda option, column: option == "bins" and column in cuts)
    step = max(1, min(32, len(batches) // (4 * run.slots)))
    tasks = [BuildAttributeItems(batches[first : first + step], config, cuts) for first in range(0, len(batches), step)]
    with BlobScope(run, numbers, batches):
        outcome.add(merge_outcomes(run.map(STAGE, tasks)))
    return notes


class BuildAttributeItems(Task[ReadOutcome], frozen=True):
    """Convert the attribute columns of `batches` to baskets, or to order lines if baskets have keys."""

    batches: list[SpilledBatch]
    config: ReadConfig
    cuts: dict[str, list[float]]

    def run(self, context: TaskContext) -> ReadOutcome:
        writer = BlockWriter(context)
        parsers = NumberParsers(self.config.number_format, InputStatistics())
        width = len(self.config.attributes)
        # In the other layouts, attributes describe the basket and have no level.
        join = open_join(writer, self.config) if self.config.layout == "attributes" else None
        for index, batch in enumerate(self.batches):
            context.check(index / len(self.batches))
            columns = load_batch(context, batch)
            basket_columns = columns[:-width]
            items = build_attribute_items(columns[-width:], self.config.attributes, self.cuts, parsers)
            items = join.lookup_levels(items) if join else items
            if form := self.config.form:
                store_order_lines(writer, form, _to_order_lines(basket_columns, items), untyped=False)
            else:
                writer.add(
                    _append_attributes(basket_columns[0], items) if basket_columns else from_columns(items, width)
                )
        return writer.finish()


def _to_order_lines(keys: list[pa.Array], items: EncodedItems) -> OrderLines:
    """Return the distinct (key, item) order lines. The lines of a basket mostly repeat its attributes."""
    cells = np.flatnonzero(items.codes >= 0)
    rows = cells % len(keys[0])
    distinct = find_last_rows(
        *compute_group_ids([from_numpy(compute_group_ids(keys)[0][rows]), from_numpy(items.codes[cells])])
    )
    return OrderLines([take(key, rows[distinct]) for key in keys], items._replace(codes=items.codes[cells[distinct]]))


def _append_attributes(lists: pa.Array, attributes: EncodedItems) -> RawBlock:
    """Return baskets that combine each row of `lists` with its `attributes`."""
    list_items = lists.flatten()
    rows = np.arange(len(lists), dtype=np.int32)
    codes = to_numpy(list_items.indices, null=-1)
    codes = np.concatenate([attributes.codes, np.where(codes < 0, codes, codes + len(attributes.values))])
    baskets = np.concatenate([np.resize(rows, len(attributes.codes)), rows.repeat(np.diff(to_numpy(lists.offsets)))])
    return group_by_basket(
        baskets, len(lists), remap_values(codes, concat_canonical([attributes.values, list_items.dictionary]), TEXT)
    )
