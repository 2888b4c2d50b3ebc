"""The table of frequent items, sorted by value. An item's id is its row index."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.input.item_table.columns import CONSTRAINT_OPTIONS
from fimjob.io.input.values import concat_canonical
from fimjob.io.scratch import Blob
from fimjob.plan.memory import ITEM_BYTES
from fimjob.stages.prepare.names import match_items, resolve_item_names
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import HASHED_TEXT_BYTES, SpilledBatch, load_batch, store_batch, unpack_arrays
from fimjob.stages.read.labels.lookup import resolve_labels
from fimjob.stages.read.labels.properties import ItemConstraints, match_attribute_items
from fimjob.stages.read.window_items import to_input_items
from fimjob.stages.task import ExecutionContext, JobContext, Task, TaskContext
lazy from fimjob.stages.prepare.window_pairs import add_window_classes, choose_split_fid

# A table up to this size is covered by the reserved memory.
_RESERVED_TABLE_BYTES = 1 << 20


class Items(Struct, frozen=True):
    """The frequent items that are not in `exclude`. `load_item_table` loads them.

    A bipartite job may set `split_fid` to the number of window items, which then have the first FIDs. Both sides of it
    have at least one item.
    """

    table: Blob
    size: int
    distinct_count: int
    has_window_items: bool = False
    split_fid: int | None = None


class ItemTable(NamedTuple):
    """The value, count and optional label (null if missing) of each frequent item.

    `different` and `same` encode each item's value in the column of that option. An item with -1 is unconstrained.
    """

    values: pa.Array
    counts: NDArray[np.int64]
    labels: pa.Array | None
    different: NDArray[np.int32] | None = None
    same: NDArray[np.int32] | None = None

    def get_classes(self, ids: NDArray[Any]) -> list[NDArray[np.int32]]:
        """Return the `different` and `same` classes of `ids`, or an empty list if the job has neither option."""
        if self.different is None and self.same is None:
            return []
        return [
            np.full(len(ids), -1, np.int32) if classes is None else classes[ids]
            for classes in (self.different, self.same)
        ]

    def find_violated_option(self, ids: list[int]) -> str | None:
        """Return the option that forbids `ids` in one row, or None."""
        rows = self.find_violating_rows(np.zeros(len(ids), np.int32), np.array(ids))
        return next((option for option, violating_rows in rows.items() if len(violating_rows)), None)

    def find_violating_rows(self, rows: NDArray[Any], ids: NDArray[Any]) -> dict[str, NDArray[np.int64]]:
        """Return, by option, the rows that violate it, possibly repeated. Row `rows[i]` contains the item `ids[i]`."""
        rows_by_option = {}
        for option, classes in zip(CONSTRAINT_OPTIONS, self.get_classes(ids), strict=False):
            keys = np.sort((rows.astype(np.int64) << 32 | classes)[classes >= 0])
            is_same_row = np.diff(keys >> 32) == 0
            is_same_class = np.diff(keys) == 0
            rows_by_option[option] = (
                keys[1:][is_same_class if option == "different" else is_same_row & ~is_same_class] >> 32
            )
        return rows_by_option


def select_frequent_items(run: JobContext, baskets: Baskets, min_count: int) -> Items:
    """Select the items that reach `min_count`, are not excluded, and have a value for `different` and `same`."""
    excluded = resolve_item_names(baskets, getattr(run.job.selection, "exclude", ()))
    select = SelectFrequentItems(
        baskets.totals, baskets.labels, baskets.item_type, excluded, min_count, baskets.count, baskets.classes
    )
    if baskets.window:
        select = replace(select, input_item_type=baskets.input_item_type)
    return run.map("count", [select])[0]


class SelectFrequentItems(Task[Items], frozen=True):
    """Build the table of frequent items. `input_item_type` is set if the baskets have window items."""

    totals: list[SpilledBatch]
    labels: list[SpilledBatch] | None
    item_type: str
    excluded: list[str]
    min_count: int
    basket_count: int
    classes: ItemConstraints = ItemConstraints()
    input_item_type: str | None = None

    def run(self, context: TaskContext) -> Items:
        selected = []
        item_count = 0
        table_bytes = 0
        bytes_per_item = HASHED_TEXT_BYTES if self.labels is not None or self.classes.rows else 40
        for batch in self.totals:
            context.check()
            values, counts = load_batch(context, batch)
            counts = to_numpy(counts)
            rows = (counts >= self.min_count).nonzero()[0]
            if self.excluded:
                rows = rows[~match_items(take(values, rows), self.excluded)]
            values = take(values, rows).cast(self.item_type)
            item_count += len(rows)
            table_bytes += 3 * values.nbytes + bytes_per_item * len(rows)
            if table_bytes <= max(context.budget.task_bytes, _RESERVED_TABLE_BYTES):
                selected.append((values, counts[rows]))
        if table_bytes > max(context.budget.task_bytes, _RESERVED_TABLE_BYTES):
            # The suggested limit must also satisfy `require_items`, which the next stage calls.
            context.budget.require(
                max(table_bytes, 2 * ITEM_BYTES * item_count), f"the table of {item_count:,} frequent items"
            )
        values, counts = zip(*selected or [(pa.nulls(0, self.item_type), np.zeros(0, np.int64))], strict=True)
        table = concat_canonical(values)
        del selected, values  # Each copy of the items is freed once the next is made, so at most three exist at once.
        order = compute_id_order(table, self.input_item_type)
        columns = [take(table, order), from_numpy(np.concatenate(counts, dtype=np.int64)[order])]
        del table
        if self.labels is not None:
            columns.append(resolve_labels(context, columns[0], self.labels))
        if self.classes.rows:
            columns = append_classes(context, columns, self.classes)
        split_fid = None
        if self.input_item_type and context.execution_plan.limits_window_items:
            columns = add_window_classes(context, columns)
            if context.execution_plan.is_bipartite:
                split_fid = choose_split_fid(context, columns[0], columns[1], self.basket_count)
        distinct_count = sum(batch.row_count for batch in self.totals)
        blob = store_batch(context, *columns).blob
        return Items(blob, len(columns[0]), distinct_count, bool(self.input_item_type), split_fid)


def compute_id_order(values: pa.Array, input_item_type: str | None) -> NDArray[Any]:
    """Return the indices of `values` in the order of their ids. `input_item_type` is set if there are window items."""
    order = to_numpy(pc.sort_indices(values))
    if input_item_type:  # This sort is stable, so each item precedes its window item.
        order = order[to_numpy(pc.sort_indices(to_input_items(take(values, order), input_item_type)))]
    return order


def append_classes(context: TaskContext, columns: list[pa.Array], classes: ItemConstraints) -> list[pa.Array]:
    """Append a struct column of classes for the items in `columns[0]`, and drop the items with a missing class."""
    numbers = {option: resolve_labels(context, columns[0], rows).indices for option, rows in classes.rows.items()}
    has_all = np.logical_and.reduce([to_numpy(column.is_valid()) for column in numbers.values()])
    keep_mask = has_all | match_attribute_items(columns[0], classes.exempt_columns)
    return [
        take(column, keep_mask) for column in (*columns, pa.StructArray.from_arrays([*numbers.values()], [*numbers]))
    ]


def load_item_table(context: ExecutionContext, items: Items) -> ItemTable:
    return context.load_shared(items.table, _unpack_item_table)


def _unpack_item_table(*stored: NDArray[Any]) -> ItemTable:
    values, counts, *optional_columns = unpack_arrays(*stored)
    classes = {}
    if optional_columns and pa.types.is_struct(optional_columns[-1].type):
        class_column = optional_columns.pop()
        classes = {field.name: to_numpy(class_column.field(field.name), null=-1) for field in class_column.type}
    return ItemTable(values, to_numpy(counts), optional_columns[0] if optional_columns else None, **classes)
