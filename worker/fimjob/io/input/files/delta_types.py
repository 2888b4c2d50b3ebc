"""Converts a Delta table's stored columns and partition values to the types in its schema."""

import re
from collections.abc import Sequence

import pyarrow as pa

from fimjob.io.arrow import from_texts
from fimjob.io.input.formatting import format_scalar
from fimjob.io.input.values import to_canonical

_TYPES = {"byte": pa.int8(), "short": pa.int16(), "integer": pa.int32(), "long": pa.int64(), "boolean": pa.bool_()}
_TYPES |= {"float": pa.float32(), "double": pa.float64(), "date": pa.date32(), "timestamp_ntz": pa.timestamp("us")}
_TYPES |= {"timestamp": pa.timestamp("us", "UTC")}


def get_arrow_type(delta_type: str) -> pa.DataType:
    """Return the Arrow type for a name such as `long` or `array<date>`. Binary, structs and maps give string."""
    if element := re.fullmatch(r"array<(.*)>", delta_type):
        return pa.list_(get_arrow_type(element[1]))
    if decimal := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", delta_type):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    return _TYPES.get(delta_type, pa.string())


def cast_stored_column(column: pa.Array, delta_type: str) -> pa.Array:
    """Cast a column whose physical type depends on the writer, such as a timestamp without a zone from INT96."""
    target = get_arrow_type(delta_type)
    if str(target).rstrip(">").endswith("string"):  # A cast would only expand the dictionary.
        return column
    return column.cast(target, safe="timestamp" not in delta_type)  # Delta truncates nanoseconds.


def parse_partition_values(texts: Sequence[str], delta_type: str) -> pa.Array:
    """Parse partition values as `delta_log.py` prints them. The empty string is null, and binary becomes text."""
    is_binary = delta_type == "binary"
    values = from_texts([format_scalar(bytes.fromhex(text)) for text in texts] if is_binary else texts)
    return to_canonical(values).cast(get_arrow_type(delta_type))
