"""Evaluates the date functions on timestamps, dates and text. A time keeps its own zone or UTC offset."""

from collections.abc import Callable
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_indices, from_numpy, from_texts, take, to_numpy
from fimjob.io.input.column_ref import ColumnRef
from fimjob.io.input.conditions.dates import DAY_LENGTH, normalize_dates, to_local_timestamps
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.values import TEXT, decode_column, encode, remap_values

_DAY = r"\d{4}-(0[1-9]|1[0-2])-\d\d"
_TIME = r"([01]?\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?( ?(Z|UTC|[-+]\d\d(:?\d\d)?))?"
_EPOCH = date(1970, 1, 1)
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_FORMATTERS: dict[str, Callable[[date], str]] = {
    "date": date.isoformat,
    "month": lambda day: f"{day.year:04}-{day.month:02}",
    "quarter": lambda day: f"{day.year:04}Q{(day.month + 2) // 3}",
    "week": lambda day: f"{day.isocalendar().year:04}-W{day.isocalendar().week:02}",
    "weekday": lambda day: _WEEKDAYS[day.weekday()],
}


def evaluate_date_function(
    ref: ColumnRef, column: pa.Array, date_format: str | None, statistics: InputStatistics
) -> pa.Array:
    """Apply `ref.operator` to `column`. `year` and `hour` give integers, and the others dictionary-encoded text."""
    if pa.types.is_timestamp(column.type):
        times = to_local_timestamps(column, f"cannot compute {ref.name!r}") if column.type.tz else column
        return pc.hour(times) if ref.operator == "hour" else _format_days(ref, times.cast(pa.date32(), safe=False))
    if pa.types.is_date(column.type) and ref.operator != "hour":
        return _format_days(ref, column.cast(pa.date32(), safe=False))
    if pa.types.is_dictionary(column.type) and pa.types.is_temporal(column.type.value_type):
        return evaluate_date_function(ref, decode_column(column), date_format, statistics)
    values: pa.Array
    codes, values, _ = encode(column, needs_normalization=True).compact()
    texts = normalize_dates(values.cast(TEXT), date_format)
    results = (
        _parse_hours(ref, texts, statistics) if ref.operator == "hour" else _format_days(ref, _parse_days(ref, texts))
    )
    return results.take(from_indices(codes))


def _parse_days(ref: ColumnRef, texts: pa.Array) -> pa.Array:
    _validate_texts(ref, texts, rf"^{_DAY}([T ]\d.*)?$", "a date written as 2024-12-31")
    try:
        return pc.utf8_slice_codeunits(texts, 0, DAY_LENGTH).cast(pa.date32())
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"cannot compute {ref.name!r}: {error}") from None


def validate_hour_columns(statistics: InputStatistics) -> None:
    """Reject `hour()` of a column that has only dates in the entire input."""
    for name, has_time in sorted(statistics.time_patterns):
        if not has_time and (name, True) not in statistics.time_patterns:
            raise InvalidInput(f"cannot compute 'hour({name})': {name!r} holds dates without a time of day")


def _parse_hours(ref: ColumnRef, texts: pa.Array, statistics: InputStatistics) -> pa.Array:
    """A date alone is midnight, because a sheet's cells do not tell the two apart."""
    _validate_texts(ref, texts, rf"^(({_DAY}[T ])?{_TIME}|{_DAY})$", "a time written as 2024-12-31 23:59 or 23:59")
    colon_offsets = to_numpy(pc.find_substring(texts, ":"))
    has_time = colon_offsets >= 0
    statistics.time_patterns.update((str(ref.operands[0].name), flag) for flag in (True, False) if flag in has_time)
    has_day = from_numpy(colon_offsets > DAY_LENGTH)
    hours = pc.if_else(has_day, pc.utf8_slice_codeunits(texts, 11, 13), pc.utf8_slice_codeunits(texts, 0, 2))
    hours = pc.if_else(from_numpy(has_time), hours, from_texts(["0"])[0])
    return pc.utf8_rtrim(hours, ":").cast(pa.int64())


def _validate_texts(ref: ColumnRef, texts: pa.Array, pattern: str, expected: str) -> None:
    if len(invalid := take(texts, ~to_numpy(pc.match_substring_regex(texts, pattern)))):
        cell = invalid[0].as_py()
        hint = f"if it denotes a missing value, set `missing={cell}`"
        if any(map(str.isdigit, cell)):
            hint = "if it is one in another format, set `date_format` to that, such as %d-%m-%Y or %m/%d/%Y %H:%M"
        raise InvalidInput(
            f"cannot compute {ref.name!r}: {ref.operands[0].name!r} holds {cell!r:.60}, which is not {expected}; {hint}"
        )


def _format_days(ref: ColumnRef, days: pa.Array) -> pa.Array:
    if ref.operator == "year":
        return pc.year(days)
    codes, day_numbers, _ = encode(days.cast(pa.int32())).compact()
    try:
        texts = [_FORMATTERS[ref.operator](_EPOCH + timedelta(number)) for number in to_numpy(day_numbers).tolist()]
    except OverflowError:
        raise InvalidInput(f"cannot compute {ref.name!r}: a date is outside the years 1 to 9999") from None
    return remap_values(codes, from_texts(texts), TEXT).to_column()
