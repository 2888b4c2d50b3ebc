"""Stores order lines as spilled batches, with the columns that their format specifies."""

import numpy as np
import pyarrow as pa

from fimjob.io.arrow import from_numpy
from fimjob.io.input.decimal_values import DecimalValues
from fimjob.io.input.order_lines import OrderLines, OrderLineSchema
from fimjob.io.input.times import NO_TIME
from fimjob.io.input.values import EncodedItems
from fimjob.stages.read.blocks import BlockWriter, cast_to_item_type


def store_order_lines(writer: BlockWriter, form: OrderLineSchema, lines: OrderLines, untyped: bool) -> None:
    """Store `lines`. `untyped` text may parse as integers. Flag lines get a placeholder item, item lines flags 0."""
    context = writer.context
    outcome = writer.outcome
    line_count = len(lines.keys[0])
    if lines.items:
        outcome.column_types.add(lines.items.type)
    if not line_count:
        return
    items = EncodedItems(np.zeros(line_count, np.int32), from_numpy(np.zeros(1, np.int64)), "int64")
    if lines.items:
        items = cast_to_item_type(context, lines.items)
        items = items if isinstance(items.values, range) else items.compact()
        items = items.try_cast_to_integers() if untyped else items
        outcome.types.add(items.type)
    columns = list(lines.keys)
    if form.flags_dtype:
        columns.append(
            from_numpy(
                np.zeros(line_count, form.flags_dtype) if lines.flags is None else lines.flags.astype(form.flags_dtype)
            )
        )
    if form.has_time:
        columns.append(from_numpy(np.full(line_count, NO_TIME) if lines.times is None else lines.times))
    columns += lines.ids or [pa.nulls(line_count, pa.int64()) for _ in form.id_options]
    outcome.statistics.text_columns.update(index for index, column in enumerate(columns) if column.type == pa.string())
    if form.has_value:
        decimal_values = lines.decimal_values or DecimalValues(
            np.zeros(line_count, np.int64), np.zeros(line_count, np.int8)
        )
        columns += [from_numpy(decimal_values.digits), from_numpy(decimal_values.exponents)]
    columns.append(from_numpy(items.codes) if isinstance(items.values, range) else items.to_dictionary_array())
    writer.lines.add(columns, form)
