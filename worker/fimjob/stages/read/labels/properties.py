"""Collects and validates item properties, and reports the items for which one is missing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.input.conditions.compare import Mask
from fimjob.io.input.item_table.columns import (
    CONSTRAINT_OPTIONS,
    LEVEL,
    NAME,
    NO_LEVEL,
    ItemColumns,
    get_property_columns,
)
from fimjob.io.input.joins.index import KeyIndex
from fimjob.io.input.values import TEXT, EncodedItems, compute_group_ids
from fimjob.messages import format_count, format_list
from fimjob.stages.blob_scope import free_blobs
from fimjob.stages.read.batches import SpilledBatch, load_batch, store_batch
from fimjob.stages.read.columns import find_last_rows, sum_by_key
from fimjob.stages.read.totals import STAGE, sum_batches
from fimjob.stages.task import JobContext, Task, TaskContext

# The properties that allow only one value per item.
_SINGLE_VALUED = (LEVEL, *CONSTRAINT_OPTIONS)
_MAX_EXAMPLES = 3


class ItemConstraints(NamedTuple):
    """The (item, value, count) `rows` for `different` and `same`, and the attribute columns that are exempt."""

    rows: Mapping[str, list[SpilledBatch]] = {}
    exempt_columns: Sequence[str] = ()


class MissingValues(Struct, frozen=True):
    """The number of items that have no value in a column, and the first few of them."""

    item_count: int
    examples: list[str]


def store_item_property(
    context: TaskContext, item_property: str, items: EncodedItems, values: EncodedItems | None
) -> SpilledBatch:
    """Store the count of each (item, value) pair, or of each item if `values` is None."""
    coded_columns = [items] if values is None else [items, values]
    non_null = np.logical_and.reduce([column.codes >= 0 for column in coded_columns])
    *codes, counts = sum_by_key(
        [
            *(from_numpy(column.codes[non_null]) for column in coded_columns),
            from_numpy(np.ones(non_null.sum(), np.int8)),
        ]
    )
    columns = [
        column.take_values(to_numpy(column_codes)) for column, column_codes in zip(coded_columns, codes, strict=True)
    ]
    # Validating each batch prevents one item with many values from overflowing a partition.
    if item_property in _SINGLE_VALUED:
        _validate_single_value(context, item_property, columns[0], columns[1])
    return store_batch(context, *columns, counts)


def collect_item_properties(
    run: JobContext, property_batches: list[tuple[str, SpilledBatch]], columns: ItemColumns
) -> dict[str, list[SpilledBatch]]:
    """Return the distinct (item, value, count) rows of each property. Only `NAME` may have several values per item."""
    item_properties = {}
    for item_property in dict.fromkeys(
        [*columns.table_properties, *columns.line_properties, *(name for name, _ in property_batches)]
    ):
        item_properties[item_property] = sum_batches(
            run,
            [batch for name, batch in property_batches if name == item_property],
            key_count=2 if item_property == NAME else 1,
        )
        if item_property in _SINGLE_VALUED:
            run.map(STAGE, [ValidateSingleValue(batch, item_property) for batch in item_properties[item_property]])
    free_blobs(run, item_properties.pop(LEVEL, None))
    return item_properties


def build_conflict_error(option: str, column: object, item: pa.Scalar, values: Sequence[pa.Scalar]) -> InvalidInput:
    value_texts = " and ".join(sorted(f"{value.as_py()!r:.60}" for value in values))
    return InvalidInput(
        f"`{option}`: {item.as_py()!r:.60} has both {value_texts} in the column {column!r}, but it can have only one"
    )


class ValidateSingleValue(Task[None], frozen=True):
    """Raise if an item has two values. `batch` must contain all rows of its items."""

    batch: SpilledBatch
    item_property: str

    def run(self, context: TaskContext) -> None:
        items, values, _ = load_batch(context, self.batch)
        _validate_single_value(context, self.item_property, items, values)


def _validate_single_value(context: TaskContext, item_property: str, items: pa.Array, values: pa.Array) -> None:
    """Raise if an item occurs twice. The (item, value) rows must be distinct."""
    groups, group_count = compute_group_ids([items])
    if group_count < len(items):
        last = find_last_rows(groups, group_count)[groups]
        row = int(np.argmax(last != np.arange(len(items))))
        raise build_conflict_error(
            item_property,
            get_property_columns(context.job)[item_property][0],
            items[row],
            [values[row], values[int(last[row])]],
        )


def report_missing_values(
    run: JobContext,
    item_properties: dict[str, list[SpilledBatch]],
    totals: list[SpilledBatch],
    exempt_columns: Sequence[str],
) -> None:
    """Warn of items that are dropped for a missing property value. Items of `exempt_columns` need no value."""
    tasks = {
        option: [FindMissingValues(batch, item_properties[option], exempt_columns) for batch in totals]
        for option in CONSTRAINT_OPTIONS
        if option in item_properties
    }
    tasks = {LEVEL: [FindMissingValues(batch, [], ()) for batch in item_properties.get(NO_LEVEL, ())]} | tasks
    for option, option_tasks in tasks.items():
        outcomes = run.map(STAGE, option_tasks) if option_tasks else []
        if item_count := sum(outcome.item_count for outcome in outcomes):
            column = get_property_columns(run.job)[option][0]
            examples = format_list(sorted(text for outcome in outcomes for text in outcome.examples)[:_MAX_EXAMPLES])
            connector = ", such as" if item_count > _MAX_EXAMPLES else ":"
            run.log_note(
                f"`{option}` left out {format_count(item_count, 'item')} with no value in "
                f"{column!r}{connector} {examples}",
                warning=True,
            )


def match_attribute_items(items: pa.Array, columns: Sequence[str]) -> Mask:
    """Return a mask of the `items` that are `column=value` for one of the attribute `columns`."""
    mask = np.zeros(len(items), bool)
    for column in columns if items.type == pa.string() else ():
        mask |= to_numpy(pc.starts_with(items, f"{column}="))
    return mask


class FindMissingValues(Task[MissingValues], frozen=True):
    """Find the items in the first column of `items` that have no row in `property_rows`."""

    items: SpilledBatch
    property_rows: list[SpilledBatch]
    exempt_columns: Sequence[str]

    def run(self, context: TaskContext) -> MissingValues:
        index, _ = KeyIndex.from_keys(load_batch(context, self.items)[0])
        has_value = np.append(match_attribute_items(index.keys, self.exempt_columns), True)
        for batch in self.property_rows:
            context.check()
            has_value[index.find(load_batch(context, batch)[0])] = True
        missing = take(index.keys, ~has_value[:-1]).cast(TEXT)
        first = missing.take(pc.bottom_k_unstable(missing, _MAX_EXAMPLES)) if len(missing) else missing
        return MissingValues(len(missing), first.to_pylist())
