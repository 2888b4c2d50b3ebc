"""Builds baskets from order lines, after the shuffle has moved all lines of each basket to one partition."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import compute_string_bytes, from_indices, from_numpy, take, to_numpy
from fimjob.io.gathering import gather, gather_rows
from fimjob.io.input.conditions.filters import KEEPS_BASKET, evaluate_basket_flags
from fimjob.io.input.decimal_values import DecimalValues
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.order_lines import OrderLineSchema
from fimjob.io.input.raw_block import RawBlock, group_by_basket
from fimjob.io.input.runs import RunColumns
from fimjob.io.input.times import NO_TIME
from fimjob.io.input.values import DIRECT_INDEX_THRESHOLD, TEXT, EncodedItems, compute_group_ids, encode
from fimjob.kernels.read.group import fill_group_minima, merge_duplicate_items
from fimjob.offsets import compute_offsets
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.read.batches import HASHED_TEXT_BYTES, SpilledBatch, estimate_grouping_cost, load_batch, load_runs
from fimjob.stages.read.blocks import BlockWriter, DetailedBaskets
from fimjob.stages.read.cardinality import Cardinality, estimate_cardinality
from fimjob.stages.read.columns import concat_column_batches, ensure_dictionary, find_last_rows, is_non_null_integer
from fimjob.stages.read.order_lines.value_scale import ValueScale, choose_scale
from fimjob.stages.read.outcome import ReadOutcome, merge_outcomes
from fimjob.stages.read.partition import get_partition_capacity, partition_by_key
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "group"


class Grouping(Struct, frozen=True):
    """The global properties of the input that a task needs to group a partition of its lines."""

    form: OrderLineSchema
    scale: ValueScale | None
    # Stored columns that are text in any batch, and so are cast to text in all.
    text_columns: list[int]
    first_rows: list[tuple[int, int]]  # (source, index of its first row), for numbered baskets
    attributes: Sequence[str] = ()  # the names of the attribute columns
    items: SpilledBatch | None = None  # the dictionary that shuffled lines share
    time_kinds: Sequence[str] = ()

    @classmethod
    def from_statistics(cls, form: OrderLineSchema, statistics: InputStatistics, attributes: Sequence[str]) -> Grouping:
        sources = sorted(statistics.rows_by_source) if form.keeps_keys else []
        row_offsets = np.cumsum([0, *(rows for _, rows in sources)]).tolist()
        first_rows = [(source, first) for (source, _), first in zip(sources, row_offsets, strict=False)]
        scale = choose_scale(statistics) if form.has_value else None
        return cls(
            form,
            scale,
            sorted(statistics.text_columns),
            first_rows,
            attributes,
            time_kinds=sorted(statistics.time_kinds),
        )


def group_order_lines(run: JobContext, batches: list[SpilledBatch], grouping: Grouping) -> ReadOutcome:
    partitions = partition_by_key(run, STAGE, batches, grouping.form.key_column_count, shared=grouping.items)
    with BlobScope(run, partitions):
        return merge_outcomes(run.map(STAGE, [BuildBaskets(partition, grouping) for partition in partitions]))


class BuildBaskets(Task[ReadOutcome], frozen=True):
    """Store the baskets of one partition."""

    batches: list[SpilledBatch]
    grouping: Grouping

    def run(self, context: TaskContext) -> ReadOutcome:
        writer = BlockWriter(context)
        writer.add_detailed(build_baskets(context, self.batches, self.grouping, writer.outcome))
        writer.outcome.types.clear()  # The readers have recorded the original types.
        return writer.finish()


class _Lines(NamedTuple):
    """Order lines in memory. The runs have the keys and the optional flags, time and ids, and the rows the item."""

    runs: RunColumns
    # One row of limbs per line, of zero width if the job has no `value_column`.
    values: NDArray[np.int64]


def build_baskets(
    context: TaskContext, batches: list[SpilledBatch], grouping: Grouping, outcome: ReadOutcome
) -> DetailedBaskets:
    """Return a partition's baskets that pass `basket_where` and `max_basket_size`; count the others in `outcome`."""
    form = grouping.form
    options = context.job.input
    is_small = estimate_grouping_cost(batches) <= get_partition_capacity(context.budget)
    runs, values = (
        _load_lines(context, batches, grouping) if is_small else _deduplicate_lines(context, batches, grouping)
    )
    columns = runs.run_columns
    basket_by_run, basket_count = compute_group_ids(columns[: form.key_column_count])
    details = _build_details(columns, basket_by_run, basket_count, grouping)
    basket_by_line = runs.repeat(basket_by_run)
    items = _encode_items(*runs.row_columns)
    keep_mask = np.ones(basket_count, bool)
    is_counted = np.zeros(basket_count, bool)
    if form.flags_dtype:
        flags = to_numpy(columns[form.key_column_count])
        is_flag_run = flags > 0
        is_counted[basket_by_run[flags & KEEPS_BASKET > 0]] = True
        if form.baseline_bit:
            is_baseline = np.zeros(basket_count, np.int8)
            is_baseline[basket_by_run[flags & form.baseline_bit > 0]] = 1
            details.insert(form.baseline_detail_index, from_numpy(is_baseline))
        if form.keys and (is_flag_run.any() or options.basket_conditions):
            keep_mask = evaluate_basket_flags(
                options, flags[is_flag_run], basket_by_run[is_flag_run], basket_count, outcome.statistics
            )
        if is_flag_run.any():
            is_flag_line = runs.repeat(is_flag_run.astype(np.int32)) > 0
            basket_by_line = basket_by_line[~is_flag_line]
            items = items._replace(codes=items.codes[~is_flag_line])
            values = values[~is_flag_line]
    baskets = _group_lines(basket_by_line, basket_count, items, values)._replace(details=details)
    for name in grouping.attributes if form.has_value else ():
        _validate_basket_attribute(baskets.block.select(keep_mask), name)
    lengths = np.diff(baskets.block.offsets)
    is_counted |= lengths > 0
    outcome.statistics.filtered_baskets += int((is_counted & ~keep_mask).sum())
    is_large = lengths > (options.max_basket_size or lengths.max())
    outcome.oversized_basket_count += int((keep_mask & is_large).sum())
    return baskets.select(is_counted & keep_mask & ~is_large)


def _validate_basket_attribute(baskets: RawBlock, name: str) -> None:
    """Reject an attribute that varies within a basket. It shares lines with the items, so sums would overlap."""
    if isinstance(items := baskets.items.values, range):
        return
    is_attribute = to_numpy(pc.starts_with(items.cast(TEXT), f"{name}=")).take(baskets.items.codes)
    if np.diff(compute_offsets(is_attribute)[baskets.offsets]).max(initial=0) > 1:
        raise InvalidInput(
            f"`value_column` cannot be combined with `attribute_columns={name}`, which varies between the lines of a "
            f"basket: its items would add nothing to `value`. To sum the lines by {name!r}, use `level={name}` instead"
        )


def _encode_items(column: pa.Array) -> EncodedItems:
    """Encode `column`. Integers are used directly as codes, unless they are too sparse to index an array."""
    if not is_non_null_integer(column):
        return EncodedItems(to_numpy(column.indices), column.dictionary, str(column.dictionary.type))
    items = encode(column)
    return items if len(items.values) <= max(DIRECT_INDEX_THRESHOLD, len(column)) else items.compact()


def _group_lines(
    basket_by_line: NDArray[np.int32], basket_count: int, items: EncodedItems, values: NDArray[Any]
) -> DetailedBaskets:
    """Group the lines by basket. Duplicate items within a basket are merged, and their values summed."""
    limb_count = values.shape[1]
    if limb_count:
        offsets, order = group_by_basket(
            basket_by_line, basket_count, items._replace(codes=np.arange(len(values), dtype=np.int32))
        )
        codes = gather(items.codes, order.codes)
        values = gather_rows(values, order.codes)
    else:
        offsets, (codes, _, _) = group_by_basket(basket_by_line, basket_count, items)
    size = merge_duplicate_items(
        offsets, codes, values.reshape(-1), limb_count, np.full(len(items.values), -1, np.int32)
    )
    return DetailedBaskets(RawBlock(offsets, items._replace(codes=codes[:size])), [], values[:size])


def _load_lines(context: TaskContext, batches: list[SpilledBatch], grouping: Grouping) -> _Lines:
    runs = load_runs(context, batches, grouping.form.line_column_count)
    *value_columns, items = runs.row_columns
    if grouping.items and not pa.types.is_dictionary(items.type):
        items = pa.DictionaryArray.from_arrays(items, *load_batch(context, grouping.items), safe=False)
    runs = runs._replace(row_columns=[items])
    if grouping.scale is None:
        return _Lines(runs, np.empty((len(items), 0), np.int64))
    return _Lines(runs, grouping.scale.to_limbs(DecimalValues(*map(to_numpy, value_columns))))


def _build_details(
    columns: list[pa.Array], basket_by_run: NDArray[np.int32], basket_count: int, grouping: Grouping
) -> list[pa.Array]:
    """Return each basket's group, its key if `form.keeps_keys`, its earliest time, and its ids."""
    form = grouping.form
    if not (form.groups or form.keeps_keys or form.has_time or form.id_options):
        return []
    last_runs = find_last_rows(basket_by_run, basket_count)
    keys = [take(column, last_runs) for column in columns[: form.key_column_count]]
    keys = [key.cast(TEXT) if index in grouping.text_columns else key for index, key in enumerate(keys)]
    details = keys if form.keeps_keys and form.keys else keys[: len(form.groups)]
    if form.keeps_keys and not form.keys:
        sources, row_offsets = np.array(grouping.first_rows).T
        details.append(from_numpy(row_offsets[sources.searchsorted(to_numpy(keys[-2]))] + to_numpy(keys[-1])))
    if form.has_time:
        earliest_times = np.full(basket_count, NO_TIME)
        fill_group_minima(basket_by_run, to_numpy(columns[form.time_index]), earliest_times)
        details = [*details, from_numpy(earliest_times)]
    for index, option in enumerate(form.id_options, len(columns) - len(form.id_options)):
        ids = _resolve_basket_values(columns[index], basket_by_run, keys, option)
        details = [*details, ids.cast(TEXT) if index in grouping.text_columns else ids]
    return details


def _resolve_basket_values(
    column: pa.Array, basket_by_run: NDArray[np.int32], keys: list[pa.Array], option: str
) -> pa.Array:
    """Return each basket's non-null value in `column`, or null. Raises if a basket has two values."""
    if column.null_count:
        non_null = np.flatnonzero(to_numpy(column.is_valid()))
        column, basket_by_run = take(column, non_null), basket_by_run[non_null]
    source_runs = find_last_rows(basket_by_run, len(keys[0]))
    values = column.take(from_indices(source_runs))
    if column.type == pa.int64():
        is_conflict = to_numpy(column) != gather(to_numpy(values), basket_by_run)
    else:
        is_conflict = to_numpy(pc.not_equal(column, take(values, basket_by_run)))
    if is_conflict.any():
        basket = int(basket_by_run[run := int(is_conflict.argmax())])
        value_texts = " and ".join(sorted(repr(value.as_py()) for value in (column[run], values[basket])))
        raise InvalidInput(
            f"`{option}`: the basket {_format_key(keys, basket)} has both {value_texts}, but a basket can have only one"
        )
    return values


def _deduplicate_lines(context: TaskContext, batches: list[SpilledBatch], grouping: Grouping) -> _Lines:
    """Deduplicate an oversized partition batch by batch, summing the values of equal lines.

    Hashing cannot split such a partition; an example is all sales without an order number. A basket over
    `max_basket_size` is truncated to one line more than that limit, so that it is still dropped.
    """
    max_size = context.job.input.max_basket_size
    key_count = grouping.form.key_column_count
    buffered: list[_Lines] = []
    for index, batch in enumerate(batches):
        context.check(index / len(batches))
        buffered.append(_load_lines(context, [batch], grouping))
        columns = concat_column_batches([lines.runs.expand() for lines in buffered])
        values = np.concatenate([lines.values for lines in buffered])
        columns[-1] = ensure_dictionary(columns[-1])
        line_ids, line_count = compute_group_ids([*columns[:-1], columns[-1].indices])
        rows = find_last_rows(line_ids, line_count)
        sums = np.zeros((line_count, values.shape[1]), np.int64)
        np.add.at(sums, line_ids, values)
        if max_size:
            basket_ids = compute_group_ids([take(column, rows) for column in columns[:-1]])[0]
            order = np.argsort(basket_ids, kind="stable")
            selected = np.sort(
                order[np.arange(line_count) - np.searchsorted(basket_ids[order], basket_ids[order]) <= max_size]
            )
            rows = rows[selected]
            sums = sums[selected]
        items = EncodedItems(to_numpy(columns[-1].indices)[rows], columns[-1].dictionary, "").compact()
        columns = [*(take(column, rows) for column in columns[:-1]), items.to_dictionary_array()]
        buffered = [_Lines(RunColumns(None, columns[:-1], columns[-1:]), sums)]
        size = Cardinality(len(rows), sum(int(compute_string_bytes(column).sum()) for column in columns))
        if len(rows) > 1 << 14 and _estimate_merge_bytes(size, buffered[0]) > context.budget.task_bytes:
            size = estimate_cardinality(_load_lines(context, [batch], grouping).runs.expand() for batch in batches)
            description = f"the basket {_format_key(columns[:key_count], 0)} of about {size.row_count:,} distinct lines"
            required_bytes = _estimate_merge_bytes(size, buffered[0])
            context.budget.require(required_bytes, f"{description}, which `max_basket_size` or `where` can leave out")
    return buffered[0]


def _estimate_merge_bytes(size: Cardinality, lines: _Lines) -> int:
    """Estimate the peak memory of merging `size` distinct lines that have the columns of `lines`."""
    fixed_bytes: int = 8 * (len(lines.runs.run_columns) + 1 + lines.values.shape[1])
    # Hash tables dominate for short items, and the copies of their text for long ones.
    peak_bytes = max(2 * HASHED_TEXT_BYTES * size.row_count, 4 * size.text_bytes)
    return size.row_count * (HASHED_TEXT_BYTES + 4 * fixed_bytes) + peak_bytes


def _format_key(keys: list[pa.Array], row: int) -> str:
    return ", ".join(repr(key[row].as_py()) for key in keys)
