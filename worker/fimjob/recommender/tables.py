"""`Result.recommend`: a recommend job on baskets in memory, whose result keeps the caller's order and keys.

A job returns baskets in any order, and keys as integers or text. So it receives each basket's number as its only key,
and the caller's keys are looked up by those numbers afterwards.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.errors import InvalidInput
from fimjob.io.arrow import combine_chunks, from_numpy, take, to_numpy
from fimjob.io.input.column_ref import ColumnRef
from fimjob.io.input.detection.layout import resolve_item_columns, resolve_layout
from fimjob.io.input.python.frames import Frame, to_input_table
from fimjob.io.input.python.labels import DataWithRows
from fimjob.io.input.python.objects import build_column
from fimjob.io.input.table import is_list, match_names, normalize_column_name
from fimjob.io.input.values import compute_group_ids, decode_column, to_canonical
from fimjob.io.output.columns import decode_batch, decode_schema
from fimjob.io.output.schema import RANK, ResultSchema
from fimjob.io.output.stored.result_data import ResultData
from fimjob.io.output.temporary import create_result_directory
from fimjob.recommender.request import is_collection, parse_group_values, require_basket, require_n
from fimjob.runtime.execute import execute
from fimjob.spec.input import Input
from fimjob.spec.job import Job
from fimjob.spec.loading.options import build_job
from fimjob.stages.read.columns import find_last_rows
from fimjob.stages.recommend.input_rules import normalize_rules
from fimjob.stages.recommend.ranking import resolve_ranking
from fimjob.stages.write.memory import MemoryDestination

# Columns of the table that the job reads, beside those of any groups.
_ITEMS = "items of the basket"
_NUMBER = "number of the basket"
# Upper bound for `n`: it exceeds any rule count, and fits the job's 64-bit field.
_MAX_N = 1 << 40


class NumberedBaskets(NamedTuple):
    """The job's `data`, or None if there is no basket, and its input options. `keys` has a row for each number."""

    data: Any
    options: dict[str, Any]
    keys: dict[str, pa.Array]


def recommend(
    rows: ResultData,
    data: Any,
    n: int = 5,
    *,
    by: str | None = None,
    fill_popular: bool = False,
    allow_repeats: bool | None = None,
    basket_columns: Sequence[str] | str = (),
    item_column: str | None = None,
    group: Any = None,
) -> pa.Table:
    """Return, for each basket in input order, the rules of its top `n` distinct consequents, by rank."""
    rules = normalize_rules(rows)
    n = require_n(n)
    resolve_ranking(rules, by)
    groups = ResultSchema(rules.schema.names).group_columns
    if hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__"):
        frame = pa.table(data)
        frame = frame.drop_columns([name for name in frame.column_names if name.startswith("__index_level_")])
        keys = [basket_columns] if isinstance(basket_columns, str) else list(basket_columns)
        mining_options = rules.summary.options
        item_pattern = None
        frame_names = {normalize_column_name(name): name for name in reversed(frame.column_names)}
        if (
            isinstance(mining_options.item_column, str | int)
            and normalize_column_name(mining_options.item_column) in frame_names
            and not keys
            and item_column is None
        ):
            keys = list(map(str, mining_options.basket_columns))
            item_pattern = None if mining_options.level else mining_options.item_pattern
            item_column = str(mining_options.level or mining_options.item_column)
            if normalize_column_name(item_column) not in frame_names:
                raise InvalidInput(
                    f"these rules are about values of {item_column!r}, a column that the frame lacks; add it, or call "
                    "fimjob.recommend with the job's `labels` and `level`"
                )
        attributes = [
            name
            for name in frame_names.values()
            if any(match_names(str(pattern), [name]) for pattern in mining_options.attribute_columns)
        ]
        baskets = _from_frame(frame, keys, item_column, _get_group_columns(frame, groups, group), attributes)
        baskets.options["item_pattern"] = item_pattern
    else:
        baskets = _from_iterable(data, groups, group)
    # A key that is also a column of the groups is in the rules' rows already.
    output_keys = {name: key for name, key in baskets.keys.items() if name not in groups}
    if conflicts := [name for name in output_keys if name in rules.schema.names]:
        raise InvalidInput(f"the rules have a column {conflicts[0]!r} too; rename the frame's basket column")
    table = pa.Table.from_batches([], rules.schema)
    numbers = np.zeros(0, np.int64)
    if baskets.data is not None:
        options = baskets.options | {"group_by": groups, "n": min(n, _MAX_N), "by": by, "max_results": 0}
        options |= {"fill_popular": fill_popular, "allow_repeats": allow_repeats}
        matches = _execute_in_memory(build_job("recommend", None, options), DataWithRows(baskets.data, rules))
        numbers = to_numpy(combine_chunks(matches[len(groups)]))
        order = np.lexsort((to_numpy(combine_chunks(matches[RANK])), numbers))
        table = take(matches.select(rules.schema.names), order).cast(rules.schema)
        numbers = numbers[order]
    for index, (name, key) in enumerate(output_keys.items()):
        table = table.add_column(index, name, take(key, numbers))
    return table


def _execute_in_memory(job: Job, data: DataWithRows) -> pa.Table:
    with ExitStack() as cleanup:
        destination = MemoryDestination(lambda: cleanup.enter_context(create_result_directory()))
        result = destination.open_rows(execute(job, destination, data))
        return pa.Table.from_batches(
            [decode_batch(read(None)) for read in result.row_groups()], decode_schema(result.schema)
        )


def _from_iterable(data: Any, groups: list[str], group: Any) -> NumberedBaskets:
    require_basket(data)
    entries = data.to_pylist() if isinstance(data, pa.Array | pa.ChunkedArray) else list(data)
    is_nested = any(map(is_collection, entries))
    if is_nested and any(isinstance(entry, str | int) for entry in entries):
        raise InvalidInput("`basket` must be one basket or a list of baskets, not a list of both items and baskets")
    frame = pa.table(
        [build_column([list(entry) if is_collection(entry) else [] for entry in entries] if is_nested else [entries])],
        [_ITEMS],
    )
    values = parse_group_values(group, groups) if groups or group is not None else ()
    baskets = _from_frame(frame, (), _ITEMS, _repeat_values(groups, values, len(frame)))
    return baskets if is_nested else baskets._replace(keys={})


def _get_group_columns(frame: pa.Table, groups: list[str], group: Any) -> dict[str, pa.Array]:
    """Return each row's group: `group` if it is set, or else the frame's values in the columns `groups`."""
    if group is not None:
        return _repeat_values(groups, parse_group_values(group, groups), len(frame))
    table = cast(Frame, to_input_table(frame))
    return {name: combine_chunks(frame[table.find(name, "group_by").index]) for name in groups}


def _repeat_values(names: list[str], values: Sequence[Any], row_count: int) -> dict[str, pa.Array]:
    indices = np.zeros(row_count, np.int32)
    return {name: take(build_column([value]), indices) for name, value in zip(names, values, strict=True)}


def _from_frame(
    frame: pa.Table,
    keys: Sequence[str],
    item_column: str | None,
    groups: dict[str, pa.Array],
    attributes: Sequence[str] = (),
) -> NumberedBaskets:
    positions = {"basket": from_numpy(np.arange(len(frame)))}
    table = cast(Frame, to_input_table(frame))
    group_names = [
        name for name in frame.column_names if normalize_column_name(name) in map(normalize_column_name, groups)
    ]
    key_indices = [table.find(key, "basket_columns").index for key in keys]
    item_index = _find_item_index(
        table, Input(basket_columns=tuple(keys), item_column=item_column, ignore_columns=tuple(group_names))
    )
    if item_index is None:
        item_columns = frame.drop_columns(group_names)
        one_hot = pa.table([*groups.values(), *item_columns.columns], [*groups, *item_columns.column_names])
        return NumberedBaskets(one_hot if _has_rows(len(frame), groups) else None, {"layout": "one-hot"}, positions)
    key_columns = {frame.column_names[index]: decode_column(combine_chunks(frame[index])) for index in key_indices}
    items = combine_chunks(frame[item_index])
    cells = {name: combine_chunks(frame[name]) for name in attributes} | groups | {_ITEMS: items}
    options = {"item_column": _ITEMS, "attribute_columns": list(attributes)}
    if is_list(items.type):  # A row with a list of items is a basket by itself, whatever its keys are.
        lists = pa.table(cells) if _has_rows(len(frame), groups, items.is_valid()) else None
        return NumberedBaskets(lists, options | {"layout": "list"}, key_columns or positions)
    columns = list(map(to_canonical, key_columns.values()))
    numbers, basket_count = compute_group_ids(columns)
    is_complete = np.logical_and.reduce([to_numpy(column.is_valid()) for column in (*columns, to_canonical(items))])
    lines = pa.table(cells | {_NUMBER: from_numpy(numbers, is_complete)})
    return NumberedBaskets(
        lines if _has_rows(len(frame), groups, from_numpy(is_complete)) else None,
        options | {"layout": "long", "basket_columns": [_NUMBER]},
        {name: take(key, find_last_rows(numbers, basket_count)) for name, key in key_columns.items()},
    )


def _resolve_single_item_column(table: Frame, options: Input) -> ColumnRef:
    ref, *other_refs = resolve_item_columns(table, options)
    if other_refs:
        raise InvalidInput("`item_column` must name one column here; for several, call fimjob.recommend")
    return ref


def _find_item_index(table: Frame, options: Input) -> int | None:
    """Return the index of the item column, or None if the frame is one-hot."""
    if options.item_column is not None:
        ref = _resolve_single_item_column(table, options)
        if options.basket_columns or ref.index in table.list_columns():
            return ref.index
    else:
        # The errors of layout detection suggest options such as `layout`, which `Result.recommend` does not have.
        with suppress(InvalidInput):
            layout = resolve_layout(table, options)
            if layout in ("long", "list"):
                return resolve_item_columns(table, options)[0].index
            # A sample without values is no evidence against one-hot.
            if layout == "one-hot" or (table.names and not any(map(any, table.sample))):
                return None
    raise InvalidInput(
        "cannot infer the layout of the frame: set `item_column` for a column of lists, or `basket_columns` and "
        f"`item_column` for one item per row. {table.describe_columns()}"
    )


def _has_rows(row_count: int, groups: dict[str, pa.Array], non_null: pa.Array | None = None) -> bool:
    """Whether any row in `non_null` has a group. A job rejects an input without baskets."""
    mask = np.ones(row_count, bool) if non_null is None else to_numpy(non_null)
    for column in groups.values():
        mask = mask & to_numpy(pc.is_valid(to_canonical(column)))
    return bool(mask.any())
