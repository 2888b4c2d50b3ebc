"""Converts the cells of `time_column` to integers in chronological order."""

from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.io.arrow import from_indices
from fimjob.io.input.conditions.dates import UTC_OFFSET, normalize_dates
from fimjob.io.input.values import (
    TEXT,
    decode_column,
    enumerate_values,
    strip_point_zero,
    to_canonical,
)

type TimeKind = Literal["dates", "integers"]

# The time of a line that has none, such as a flag line. It is later than any other.
NO_TIME = np.iinfo(np.int64).max


class ParsedTimes(NamedTuple):
    """Dates as microseconds since 1970 in UTC, or integers, which only define an order.

    The first missing or unparsable cell is null in `values`. Later values are then undefined.
    """

    values: pa.Array
    kind: TimeKind


def parse_times(column: pa.Array, date_format: str | None) -> ParsedTimes:
    """Parse typed dates and timestamps, text in ISO 8601 or `date_format`, or integers. A naive time counts as UTC."""
    column = decode_column(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return ParsedTimes(column.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()), "dates")
    if pa.types.is_integer(column.type) and not date_format:
        return ParsedTimes(column.cast(pa.int64(), safe=False), "integers")
    # Each distinct cell is parsed once, in the order of first occurrence.
    codes, distinct = enumerate_values(column if column.type == pa.string() else to_canonical(column))
    texts = strip_point_zero(to_canonical(distinct, needs_normalization=True).cast(TEXT))
    indices = from_indices(codes)
    if not date_format:
        with suppress(pa.ArrowInvalid):
            return ParsedTimes(texts.cast(pa.int64()).take(indices), "integers")
    return ParsedTimes(_parse_timestamps(normalize_dates(texts, date_format)).take(indices), "dates")


def _parse_timestamps(texts: pa.Array) -> pa.Array:
    """Parse ISO 8601 `texts`, with null for each that is invalid."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.timestamp("us")).cast(pa.int64())
    texts = pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1")
    has_offset = pc.match_substring_regex(texts, UTC_OFFSET)
    # Arrow parses either only naive or only zoned text, and accepts no space before an offset.
    texts = pc.replace_substring_regex(texts, r" ([-+Z])", r"\1")
    naive_texts = pc.replace_substring_regex(texts, r"^(\d{4}-\d\d-\d\d)$", r"\1 00:00")
    return _cast_zoned(pc.if_else(has_offset, texts, pc.replace_substring_regex(naive_texts, r"^.+$", r"\0Z")))


def _cast_zoned(texts: pa.Array) -> pa.Array:
    """Cast `texts` up to the first invalid one, which bisection finds, and return null from there on."""
    try:
        return texts.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    except pa.ArrowInvalid:
        if len(texts) == 1:
            return pa.nulls(1, pa.int64())
    middle = len(texts) // 2
    head = _cast_zoned(texts[:middle])
    return pa.concat_arrays(
        [head, pa.nulls(len(texts) - middle, head.type) if head.null_count else _cast_zoned(texts[middle:])]
    )
