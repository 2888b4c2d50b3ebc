"""Turns a chunk of item ids into the rows of a result."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from fimjob.io.arrow import from_numpy, to_numpy
from fimjob.io.gathering import gather
from fimjob.io.output.schema import RANK, SIDE_COLUMNS, get_label_column
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Floats, Int32s, Int64s
from fimjob.stages.prepare.items import ItemTable, load_item_table
from fimjob.stages.read import batches
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.rows.extras import get_extra_fields
from fimjob.stages.rows.measures import NULLABLE_MEASURES, Measures
from fimjob.stages.rows.recommendations import load_recommendation_columns
from fimjob.stages.rows.row_sets import MaterializedColumns, ResultRows
from fimjob.stages.rows.rule_chunks import read_rules
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.rows.unpack import ItemsetRows
from fimjob.stages.task import ExecutionContext, TaskContext

# For rows of merged groups: maps the first item column to the basket count of each row's group.
BasketCountLookup = Callable[[pa.Array], Int64s]


def build_schema(context: ExecutionContext, result: ResultRows) -> pa.Schema:
    """Return the schema of `result`. Text is dictionary-encoded."""
    if isinstance(result.columns, MaterializedColumns):
        return pa.ipc.read_schema(pa.py_buffer(result.columns.schema))
    kind = result.kind
    table = load_item_table(context, result.items)
    item_type = table.values.type
    is_flat = result.columns.is_flat
    cell_types = [item_type if pa.types.is_integer(item_type) else pa.dictionary(pa.int32(), item_type)]
    cell_types += [] if table.labels is None else [table.labels.type]
    has_single_items = kind == "pairs" or is_flat
    fields = [
        (name, cell_type if has_single_items else pa.list_(cell_type))
        for side in SIDE_COLUMNS[kind]
        for name, cell_type in zip(
            (side, get_label_column(side, has_single_items=has_single_items)), cell_types, strict=False
        )
    ]
    measures = [(name, pa.float64()) for name in result.columns.measures]
    return pa.schema([*fields, ("count", pa.int64()), *measures, *_list_extra_fields(result, is_flat)])


def build_batch(
    context: TaskContext, result: ResultRows, chunk: Chunk, get_basket_counts: BasketCountLookup | None = None
) -> pa.RecordBatch:
    """Build the rows of `chunk`. Without groups, all batches share one dictionary of text items and one of labels."""
    if chunk.layout is ChunkLayout.RECOMMENDATIONS:
        return pa.RecordBatch.from_arrays(
            load_recommendation_columns(context, chunk), schema=build_schema(context, result)
        )
    if isinstance(result.columns, MaterializedColumns):
        return pa.RecordBatch.from_arrays(
            batches.unpack_arrays(*context.scratch.get(chunk.blob)), schema=build_schema(context, result)
        )
    arrays = _build_columns(
        context, result, chunk, result.columns.measures, is_encoded=False, get_basket_counts=get_basket_counts
    )
    return pa.RecordBatch.from_arrays(arrays, schema=build_schema(context, result))


def create_text_batch_builder(
    context: TaskContext, result: ResultRows, requested_names: list[str]
) -> Callable[[Chunk | ItemsetRows], pa.RecordBatch]:
    """Return a batch builder for text output. It computes only measures in `requested_names`, and encodes all items."""
    if isinstance(result.columns, MaterializedColumns):
        return lambda chunk: build_batch(context, result, cast(Chunk, chunk))
    omitted_names = set(result.columns.measures).difference(requested_names)
    measures = [name for name in result.columns.measures if name not in omitted_names]
    names = [name for name in build_schema(context, result).names if name not in omitted_names]
    return lambda chunk: pa.RecordBatch.from_arrays(
        _build_columns(context, result, chunk, measures, is_encoded=True), names
    )


def _build_columns(
    context: TaskContext,
    result: ResultRows,
    chunk: Chunk | ItemsetRows,
    measure_names: Sequence[str],
    *,
    is_encoded: bool,
    get_basket_counts: BasketCountLookup | None = None,
) -> list[pa.Array]:
    """Build the columns of mined rows, with the measures in `measure_names`."""
    table = load_item_table(context, result.items)
    options = result.columns
    assert not isinstance(options, MaterializedColumns)
    is_encoded = is_encoded or not pa.types.is_integer(table.values.type)
    # If no column needs the ids, the lists are filled directly with the items' values, which saves a pass.
    has_values = not is_encoded and table.labels is None and table.values.type == pa.int32() and not result.id_map
    values = to_numpy(table.values) if has_values else None
    kind = result.kind
    extras = []
    if isinstance(chunk, Chunk) and chunk.layout is ChunkLayout.RULES:
        rules = read_rules(context, chunk)
        if kind == "pairs" or options.is_flat:
            columns = [
                column
                for side in _split_sides(context, result, rules)
                for column in _build_item_columns(table, side.ids, is_encoded)
            ]
        elif kind == "rules":
            columns = [
                lists
                for side in _split_sides(context, result, rules, values)
                for lists in _build_list_columns(table, *side, is_encoded, has_values)
            ]
        else:
            columns = [*_build_list_columns(table, *rules.take_itemsets(), is_encoded, has_values=False)]
        extras = [rules.extras[field.name] for field in _list_extra_fields(result, options.is_flat)]
        counts = rules.counts
        measures = rules.get_measures(result.basket_count)
    elif isinstance(chunk, Chunk) and chunk.layout is ChunkLayout.PAIR_RUNS:
        ids_a, ids_b, counts = unpack.load_pairs(context, chunk)
        columns = [*_build_item_columns(table, ids_a, is_encoded), *_build_item_columns(table, ids_b, is_encoded)]
        counts_a, counts_b = (gather(table.counts, ids) if measure_names else counts for ids in (ids_a, ids_b))
        measures = Measures(counts, counts_a, counts_b, result.basket_count)
    else:
        rows = unpack.load_itemsets(context, chunk, values) if isinstance(chunk, Chunk) else chunk
        columns = [*_build_list_columns(table, rows.offsets, rows.ids, is_encoded, has_values)]
        counts = rows.counts
        measures = Measures(counts, counts, counts, result.basket_count)
    measures = measures._replace(is_lower_tail=options.is_lower_tail)
    measures = measures._replace(basket_count=get_basket_counts(columns[0])) if get_basket_counts else measures
    nullable_names = measure_names if options.allows_absent_sides else NULLABLE_MEASURES
    columns += [
        from_numpy(counts),
        *(_to_float_column(measures.compute_column(name), name in nullable_names) for name in measure_names),
    ]
    return columns + extras


def _split_sides(
    context: TaskContext, result: ResultRows, rules: RuleRows, values: Int32s | None = None
) -> Sequence[IdLists]:
    """Do `rules.split_sides`, and map the ids to those of `result.items`."""
    sides = rules.split_sides(values)
    if not result.id_map:
        return sides
    [id_map] = context.scratch.get(result.id_map)
    return [side._replace(ids=gather(id_map, side.ids)) for side in sides]


def _list_extra_fields(result: ResultRows, is_flat: bool) -> list[pa.Field]:
    return [*get_extra_fields(result), *([pa.field(RANK, pa.int64())] if is_flat else [])]


def _build_list_columns(
    table: ItemTable, offsets: Int32s, items: Int32s, is_encoded: bool, has_values: bool
) -> Iterator[pa.Array]:
    for elements in [from_numpy(items)] if has_values else _build_item_columns(table, items, is_encoded):
        buffers = [None, pa.py_buffer(offsets)]
        yield pa.Array.from_buffers(pa.list_(elements.type), len(offsets) - 1, buffers, children=[elements])


def _build_item_columns(table: ItemTable, ids: Int32s, is_encoded: bool) -> Iterator[pa.Array]:
    """Yield the column of items for `ids`, and that of their labels if `table` has any."""
    if is_encoded:
        yield pa.DictionaryArray.from_arrays(from_numpy(ids), table.values, safe=False)
    else:
        yield _take_numbers(table.values, ids)
    if table.labels is not None:
        yield pa.DictionaryArray.from_arrays(
            _take_numbers(table.labels.indices, ids), table.labels.dictionary, safe=False
        )


def _take_numbers(numbers: pa.Array, ids: Int32s) -> pa.Array:
    """Take numbers by index. `gather` is quicker than Arrow, but handles neither nulls nor narrow types."""
    if numbers.null_count or numbers.type.bit_width < 32:
        return numbers.take(from_numpy(ids))
    return from_numpy(gather(to_numpy(numbers), ids))


def _to_float_column(values: Floats, is_nullable: bool) -> pa.Array:
    """Convert `values` to a column, in which NaN becomes null if `is_nullable`."""
    return from_numpy(values, ~undefined if is_nullable and (undefined := np.isnan(values)).any() else None)
