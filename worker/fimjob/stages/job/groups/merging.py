"""Mines many small groups at the cost of one job.

Groups with the same threshold are merged into one set of baskets, in which each (group, item) is a distinct item. No
basket contains items of two groups, so no row does. Each row gets the measures of its own group.
"""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.input.values import encode_integers, remap_codes
from fimjob.io.narrowing import get_min_dtype
from fimjob.io.output.columns import flatten_column, map_values
from fimjob.io.output.schema import ITEM_COLUMNS
from fimjob.kernels.read.item_counts import count_codes
from fimjob.offsets import compute_offsets
from fimjob.stages.blob_scope import LIMIT_ERRORS
from fimjob.stages.job.groups.batches import GroupBatch, store_baskets
from fimjob.stages.job.groups.inline import InlineRun
from fimjob.stages.job.groups.output import GroupRowWriter, iterate_record_batches
from fimjob.stages.job.groups.properties import ItemProperties
from fimjob.stages.job.pipeline import compute_rows
from fimjob.stages.prepare.names import match_items, resolve_item_names
from fimjob.stages.rank.order import compute_column_costs
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import load_batch
from fimjob.stages.task import TaskContext

_ITEM_OPTIONS = ("exclude", "antecedent", "consequent")


def mine_merged_groups(
    context: TaskContext, properties: ItemProperties, batch: GroupBatch, writer: GroupRowWriter
) -> bool:
    """Add the rows of groups with equal batching keys to `writer`. Return False if they exceed the task's budget."""
    batching = context.execution_plan.group_batching
    sizes = batch.sizes
    assert batching
    min_count = batching.plan.threshold.compute_min_count(int(sizes[-1]))
    merged = _MergedGroups(batch, properties.template.item_type, min_count)
    with closing(InlineRun(context, context.budget.chunk_size // 2, batching)) as run:
        try:
            rows = compute_rows(run, merged.create_baskets(run, properties), None)
        except LIMIT_ERRORS:
            return False
        if sum(chunk.value_count + chunk.row_count for chunk in rows.chunks) > run.budget.chunk_size:
            return False
        record_batches = iterate_record_batches(run, rows, lambda items: sizes[merged.get_group_indices(items)])
        records = pa.concat_batches(list(record_batches))
    group_indices = merged.get_group_indices(records[0])
    order = np.argsort(group_indices, kind="stable")
    if batching.top_k:
        costs = compute_column_costs(records[batching.ranking], batching.ranking)
        order = order[_compute_top_k_mask(group_indices, costs, batching.top_k)[order]]
        if batching.drops_ranking_column:
            records = records.drop_columns([batching.ranking])
    writer.add_groups(merged.restore_items(take(records, order)), batch.keys, group_indices[order], rows.basket_count)
    return True


def _compute_top_k_mask(group_indices: NDArray[np.int32], costs: NDArray[np.int64], k: int) -> NDArray[np.bool_]:
    """Mark the rows that have one of the `k` lowest `costs` of their group, ties included."""
    offsets = compute_offsets(np.bincount(group_indices))
    last_indices = np.minimum(offsets[:-1] + k, offsets[1:]) - 1
    keep_mask: NDArray[np.bool_] = costs <= costs[np.lexsort((costs, group_indices))][last_indices][group_indices]
    return keep_mask


class _MergedGroups:
    """Replaces the item with the r-th smallest value, in group g, by the integer `g * stride + r`.

    Within a group this preserves the order of the values, which decides the sides of a pair and the order in a row.
    Items below `min_count` in all groups together are numbered last, in any order, because no row contains them.
    """

    def __init__(self, batch: GroupBatch, item_type: str, min_count: int) -> None:
        item_offsets, items = batch.baskets.block
        counts = np.zeros(len(items.values), np.int32)
        count_codes(items.codes, counts)
        is_infrequent = counts < min_count
        frequent_codes = (~is_infrequent).nonzero()[0]
        infrequent_codes = (is_infrequent & (counts > 0)).nonzero()[0]
        item_count = len(frequent_codes) + len(infrequent_codes)
        values = items.take_values(frequent_codes).cast(item_type)
        order = to_numpy(pc.sort_indices(values))
        self._values = take(values, order)
        self._codes = frequent_codes[order]
        self._stride = max(1, item_count)
        ranks = np.empty(len(counts), np.int32)
        ranks[np.append(self._codes, infrequent_codes)] = np.arange(item_count)
        end = len(batch.sizes) * self._stride
        group_bases = np.arange(0, end, self._stride, dtype=get_min_dtype(0, end))
        merged_items = remap_codes(items.codes, ranks) + group_bases.repeat(np.diff(item_offsets[batch.offsets]))
        self._baskets = batch.baskets._replace(block=batch.baskets.block._replace(items=encode_integers(merged_items)))
        self._min_count, self._max_size = min_count, int(batch.sizes[-1])

    def create_baskets(self, run: InlineRun, properties: ItemProperties) -> Baskets:
        """Store the merged groups as one set of baskets, whose `count` is that of the largest group."""
        baskets = store_baskets(run, properties.template, self._baskets)
        totals = [list(map(to_numpy, load_batch(run, stored_totals))) for stored_totals in baskets.totals]
        # Only frequent items need names, labels and classes.
        frequent_items = np.concatenate(
            [np.zeros(0, np.int64), *(items[counts >= self._min_count] for items, counts in totals)]
        )
        ranks = frequent_items % self._stride
        items_by_name = {}
        for name in (name for option in _ITEM_OPTIONS for name in getattr(run.job.mining, option, ())):
            is_named = match_items(self._values, resolve_item_names(properties.template, [name]))[ranks]
            # The list must not be empty, and no basket contains -1.
            items_by_name[str(name)] = ["-1", *map(str, frequent_items[is_named].tolist())]
        baskets = properties.attach(run, baskets, from_numpy(frequent_items), self._codes[ranks])
        return replace(baskets, count=self._max_size, item_type="int64", codes=items_by_name)

    def get_group_indices(self, item_column: pa.Array) -> NDArray[np.int32]:
        """Return the index of each row's group, which follows from the row's first item."""
        items = to_numpy(flatten_column(item_column))
        if pa.types.is_list(item_column.type) and len(item_column):
            items = items[to_numpy(item_column.offsets)[:-1]]
        return np.asarray(items // self._stride, np.int32)

    def restore_items(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Replace the integers in the item columns of `records` by the original values."""

        def decode_items(items: pa.Array) -> pa.Array:
            ranks = from_numpy((to_numpy(items) % self._stride).astype(np.int32))
            if pa.types.is_integer(self._values.type):
                return self._values.take(ranks)
            return pa.DictionaryArray.from_arrays(ranks, self._values, safe=False)

        names = records.schema.names
        arrays = [map_values(records[name], decode_items) if name in ITEM_COLUMNS else records[name] for name in names]
        return pa.RecordBatch.from_arrays(arrays, names)
