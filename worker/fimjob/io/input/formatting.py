"""Formats values other than text and integers canonically, regardless of unit, scale or storage type.

The text depends only on the value, so an item or key is the same in every batch and file.
"""

import json
import math
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_texts, to_numpy

_DIGITS_OF_UNIT = {"s": 0, "ms": 3, "us": 6, "ns": 9}
# The periods of pandas that count one of numpy's units from 1970, under their present and their former names.
_PERIOD_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


def format_column(column: pa.Array) -> pa.Array:
    """Format a column of scalars as text."""
    data_type = column.type
    if pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        return _format_numbers(column)
    if pa.types.is_timestamp(data_type) or pa.types.is_time(data_type):
        # Without its zone a timestamp reads as UTC. Naming that zone would need a database, which Windows may lack.
        is_zoned = bool(getattr(data_type, "tz", None))
        texts = (column.cast(pa.timestamp(data_type.unit)) if is_zoned else column).cast(pa.string())
        texts = pc.replace_substring_regex(texts, r"(?:\.0+|(\.\d*[1-9])0*)$", r"\1")
        if is_zoned:
            return pc.replace_substring_regex(texts, r"(\d)$", r"\1Z")
        # pandas stores dates as midnight timestamps
        return pc.replace_substring_regex(texts, r" 00:00:00$", "")
    if pa.types.is_duration(data_type):
        digits = _DIGITS_OF_UNIT[data_type.unit]
        return map_distinct(column.cast(pa.int64()), lambda ticks: f"{format_scalar(Decimal(ticks).scaleb(-digits))} s")
    if data_type in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(data_type):
        column = column.cast(pa.binary())
        is_ascii = pc.all(pc.match_substring_regex(column, r"^[ -~]*$"), min_count=0).as_py()
        return column.cast(pa.string()) if is_ascii else map_distinct(column, format_scalar)
    return column.cast(pa.string())


def format_scalar(value: Any) -> str:
    """Format a Python value as `format_column` would."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Decimal | Real) and math.isfinite(value):
        digits = format(Decimal(str(value if isinstance(value, Decimal | np.floating) else float(value))), "f")
        return str(integer) if value == (integer := int(cast(float, value))) else digits.rstrip("0")
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else str(uuid.UUID(bytes=value)) if len(value) == 16 else f"\\x{value.hex()}"
    if isinstance(value, datetime):
        zone = "Z" if value.tzinfo else ""
        text = (value.astimezone(UTC) if zone else value).replace(tzinfo=None).isoformat(" ")
        return ((text.rstrip("0") if "." in text else text) + zone).removesuffix(" 00:00:00")
    return str(value)


def format_interval(low: float, high: float, closed: str = "left") -> str:
    """Format an interval, such as [18,35)."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    return f"{opening}{format_scalar(low)},{format_scalar(high)}{closing}"


def from_extension(name: str, metadata: bytes, storage: pa.Array) -> pa.Array:
    """Convert an extension column's `storage`: pandas periods and intervals to text, other types unchanged."""
    if name == "pandas.period":
        return _format_periods(storage, json.loads(metadata)["freq"])
    if name == "pandas.interval":
        closed = json.loads(metadata)["closed"]
        ends = storage.to_pylist()
        texts = from_texts([format_interval(end["left"], end["right"], closed) if end else "" for end in ends])
        return texts.take(from_numpy(np.arange(len(ends)), to_numpy(storage.is_valid())))
    return storage


def map_distinct(column: pa.Array, formatter: Callable[[Any], str]) -> pa.Array:
    """Format `column` as text, calling `formatter` once for each distinct value."""
    coded = column.dictionary_encode()
    return from_texts(list(map(formatter, coded.dictionary.to_pylist()))).take(coded.indices)


def _format_numbers(column: pa.Array) -> pa.Array:
    texts = column.cast(pa.string())
    if pa.types.is_decimal(column.type):
        texts = pc.replace_substring_regex(texts, r"(?:\.0+|(\.\d*[1-9])0*)$", r"\1")
    needs_reformatting = pc.match_substring_regex(texts, r"[eE]|^-0$")
    if not pc.any(needs_reformatting).as_py():
        return texts
    # Arrow writes very large and very small numbers with an exponent.
    values = zip(
        column.filter(needs_reformatting).to_pylist(), texts.filter(needs_reformatting).to_pylist(), strict=True
    )
    formatted = from_texts([format_scalar(value if value == int(value) else Decimal(text)) for value, text in values])
    return pc.replace_with_mask(texts, from_numpy(to_numpy(needs_reformatting)), formatted)


def _format_periods(ordinals: pa.Array, frequency: str) -> pa.Array:
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")

    def format_period(ordinal: int) -> str:
        if unit == "Q":
            return f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}"
        if unit == "W":
            end = np.datetime64(7 * ordinal - 4 + _WEEKDAYS.index(anchor), "D")
            return f"{end - np.timedelta64(6, 'D')}/{end}"
        if unit not in _PERIOD_UNITS:
            raise InvalidInput(f"cannot read periods of the frequency {frequency}; turn them into text or timestamps")
        timestamp = np.datetime64(ordinal, _PERIOD_UNITS[unit])  # type: ignore[call-overload]
        return str(timestamp.astype("M8[m]") if _PERIOD_UNITS[unit] == "h" else timestamp).replace("T", " ")

    return map_distinct(ordinals, format_period)
