"""Parses the dates and times of day in conditions and in text cells."""

import re
from contextlib import suppress
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from fimjob.errors import InvalidInput
from fimjob.spec.conditions import Condition

ISO_DATE = r"^\d{4}-(0[1-9]|1[0-2])(-\d\d([T ]\d.*)?)?$"
ANY_DATE = (
    rf"{ISO_DATE}|^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{{3,9}})[-/. ](\d\d|\d{{4}}))([T ]\d.*)?$"
)
TIME_OF_DAY = r"^\d\d?:\d\d(:\d\d(\.\d+)?)?$"
UTC_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|[-+]\d\d(?::?\d\d)?)$"
MONTH_LENGTH = len("2024-12")
DAY_LENGTH = len("2024-12-31")


def parse_date_literal(text: str, condition: Condition) -> str | None:
    """Return a value of `condition` as an ISO 8601 month, day or timestamp, or None if it is not a date."""
    if re.match(ISO_DATE, text):
        try:
            datetime.fromisoformat(text if len(text) > MONTH_LENGTH else f"{text}-01")
        except ValueError as error:
            raise InvalidInput(f"`{condition.option}`: {text!r} is not a date: {error}") from None
        return text
    if condition.date_format:
        with suppress(ValueError):  # The literal may omit the time part of `date_format`.
            return str(datetime.strptime(text, re.sub(r"[ T]*%[HI].*", "", condition.date_format)).date())
        with suppress(ValueError):
            return str(datetime.strptime(text, condition.date_format))
    return None


def normalize_dates(texts: pa.Array, date_format: str | None) -> pa.Array:
    """Rewrite the texts that match `date_format` as `2024-12-31 23:59:59`, and leave the others unchanged."""
    if not date_format:
        return texts
    parsed = pc.strptime(texts, date_format, "s", error_is_null=True).cast(pa.timestamp("s")).cast(pa.string())
    # %Y would parse the 24 of 31-12-24 as the year 0024.
    return pc.coalesce(pc.if_else(pc.match_substring_regex(parsed, r"^[1-9]\d{3}-"), parsed, texts), texts)


def normalize_times(texts: pa.Array) -> pa.Array:
    """Rewrite times of day as `09:30:00` or `09:30:00.5`, so that their lexicographic order is chronological."""
    texts = pc.replace_substring_regex(texts, r"^\d:\d\d(:.*)?$", r"0\0")
    texts = pc.replace_substring_regex(texts, r"^\d\d:\d\d$", r"\0:00")
    return pc.replace_substring_regex(texts, r"(?:\.0+|(\.\d*[1-9])0*)$", r"\1")


def to_local_timestamps(column: pa.Array, error_prefix: str) -> pa.Array:
    """Convert zoned timestamps to wall-clock time. UTC needs no time zone database, which Windows may lack."""
    if column.type.tz == "UTC":
        return column.cast(pa.timestamp(column.type.unit))
    try:
        return pc.local_timestamp(column)
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"{error_prefix}: {error}") from None
