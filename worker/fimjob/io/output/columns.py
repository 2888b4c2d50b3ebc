"""Small operations on result columns, each of which holds plain values, items, or lists of items."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from fimjob.io.arrow import compact_dictionary, compute_string_bytes, from_texts, to_numpy


def to_string_scalar(text: str) -> pa.Scalar:
    """Text as an argument for a compute function. Passing a `str` would make Arrow import pandas."""
    return from_texts([text])[0]


def get_value_type(column_type: pa.DataType) -> pa.DataType:
    """The type of a column's flat values."""
    return column_type.value_type if pa.types.is_list(column_type) else column_type


def is_number(column_type: pa.DataType) -> bool:
    return any(test(column_type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def flatten_column(column: pa.Array) -> pa.Array:
    """Return the child values of a list column. Any other column is returned unchanged."""
    if not pa.types.is_list(column.type):
        return column
    start, end = column.offsets[0].as_py(), column.offsets[-1].as_py()
    return column.values[start:end]


def map_values(column: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The column with `function` applied to its flat values."""
    values = function(flatten_column(column))
    if not pa.types.is_list(column.type):
        return values
    offsets = to_numpy(column.offsets)
    buffer = pa.py_buffer(offsets - offsets[0] if offsets[0] else offsets)
    column_type = pa.list_(column.type.value_field.with_type(values.type))
    return pa.Array.from_buffers(column_type, len(column), [None, buffer], children=[values])


def compact_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch with its large dictionaries cut down to the entries that its rows use."""

    def shrink(values: pa.Array) -> pa.Array:
        return values if values.dictionary.nbytes <= max(1 << 14, len(values) // 4) else compact_dictionary(values)

    columns = [
        map_values(column, shrink) if _is_dictionary_encoded(column.type) else column for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def decode_schema(schema: pa.Schema) -> pa.Schema:
    """Replace the dictionary types in `schema` with their value types."""

    def decode_field(field: pa.Field) -> pa.Field:
        if pa.types.is_list(field.type):
            return field.with_type(pa.list_(decode_field(field.type.value_field)))
        return field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field

    return pa.schema(map(decode_field, schema)) if any(map(_is_dictionary_encoded, schema.types)) else schema


def decode_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode the dictionary-encoded columns of `batch`."""
    if not any(map(_is_dictionary_encoded, batch.schema.types)):
        return batch
    columns = [
        map_values(column, lambda values: values.dictionary_decode()) if _is_dictionary_encoded(column.type) else column
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, schema=decode_schema(batch.schema))


def split_batch(batch: pa.RecordBatch, max_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield slices of `batch` whose estimated text size is at most `max_bytes`, or single rows."""
    slice_count = min(
        len(batch), -(-sum(_estimate_text_bytes(flatten_column(column)) for column in batch.columns) // max_bytes)
    )
    if slice_count <= 1:
        yield batch
        return
    slice_rows = -(-len(batch) // slice_count)
    for start in range(0, len(batch), slice_rows):
        yield from split_batch(batch.slice(start, slice_rows), max_bytes)


def _is_dictionary_encoded(column_type: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(get_value_type(column_type)))


def _estimate_text_bytes(values: pa.Array) -> int:
    decoded_type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return 16 * len(values) + (0 if pa.types.is_primitive(decoded_type) else int(compute_string_bytes(values).sum()))
