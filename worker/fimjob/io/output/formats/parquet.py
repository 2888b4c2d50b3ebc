"""Rows as Parquet, with plain lists of numbers or text that any reader takes."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from fimjob.io.arrow import coalesce_record_batches
from fimjob.io.output.columns import compact_batch, flatten_column, get_value_type, split_batch


def write_parquet(
    stream: BinaryIO,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    row_group_bytes: int,
    metadata: dict[str, bytes] | None = None,
) -> None:
    """Write each batch as a row group, but merge small ones up to `row_group_bytes`."""
    slices = chain.from_iterable(map(partial(_split_row_groups, max_bytes=2 * row_group_bytes), batches))
    # Without Arrow's own schema in the file, readers see text where the writer had dictionaries.
    with pq.ParquetWriter(stream, schema, store_schema=False, **_choose_encodings(schema)) as writer:
        for row_group in coalesce_record_batches(map(compact_batch, slices), row_group_bytes):
            writer.write_batch(row_group, row_group_size=len(row_group))
            del row_group  # Free it before the next one is built.
        if metadata:
            writer.add_key_value_metadata(metadata)


def _split_row_groups(batch: pa.RecordBatch, max_bytes: int) -> Iterable[pa.RecordBatch]:
    """The writer makes several copies of a row group's distinct texts, so those must stay under `max_bytes`."""
    encoded = [values for values in map(flatten_column, batch.columns) if pa.types.is_dictionary(values.type)]
    return split_batch(batch, max_bytes) if sum(values.dictionary.nbytes for values in encoded) > max_bytes else [batch]


def _choose_encodings(schema: pa.Schema) -> dict[str, Any]:
    """Encoding takes longer than mining, so only text gets a dictionary, and only two columns get statistics.

    A column of integers is packed as differences, which leaves little to compress. Lists are compressed as they are,
    since a row repeats most of the row before it.
    """
    leaves = {
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name: get_value_type(field.type)
        for field in schema
    }
    integers = [field.name for field in schema if pa.types.is_signed_integer(field.type)]
    return {
        "use_dictionary": [path for path, leaf_type in leaves.items() if pa.types.is_dictionary(leaf_type)],
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "compression": {path: "none" if path in integers else "snappy" for path in leaves},
        "write_statistics": ["count", "item_a"],
        # Limit pages by bytes only. Writing each page calls into Python and contends for the GIL.
        "max_rows_per_page": 1 << 20,
        # A page that stays in the CPU cache is compressed faster.
        "data_page_size": 1 << 18,
        "write_batch_size": 1 << 13,
    }
