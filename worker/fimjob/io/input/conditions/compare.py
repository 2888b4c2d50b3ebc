"""Evaluates one condition on one column.

A typed column is compared in its own type. A text cell is parsed as a number, date or time if the condition's literal
is one, in the same way for every operator. Cells are evaluated independently, so batch boundaries have no effect.
"""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_texts, take, to_numpy
from fimjob.io.input.conditions.dates import (
    ANY_DATE,
    DAY_LENGTH,
    ISO_DATE,
    MONTH_LENGTH,
    TIME_OF_DAY,
    UTC_OFFSET,
    normalize_dates,
    normalize_times,
    parse_date_literal,
    to_local_timestamps,
)
from fimjob.io.input.number_parser import (
    NumberParser,
    format_number_hint,
    is_formatted_number,
    normalize_numbers,
    parse_floats,
)
from fimjob.io.input.values import decode_column, normalize_text, to_canonical
from fimjob.spec.conditions import Condition

Mask = NDArray[np.bool_]
Kind = Literal["numbers", "dates", "text"]

_COMPARISONS = {"=": pc.equal, "<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}


class _Literal(NamedTuple):
    """A non-empty value of a condition. `number` and `date` are its normalized forms, if it has them."""

    text: str
    number: str | None
    date: str | None


def evaluate_condition(
    column: pa.Array, condition: Condition, kinds: set[Kind] | None = None, parser: NumberParser | None = None
) -> Mask:
    """Mask of the rows that satisfy `condition`. A null equals only '', and fails every ordering comparison.

    The kinds of value found in a text column are added to `kinds`, for `validate_literal_kinds`. Without a `parser`,
    an ambiguous number in text is an error.
    """
    column = column if pa.types.is_dictionary(column.type) else decode_column(column)
    if pa.types.is_dictionary(column.type) or _is_text(column.type):
        encoded = column if pa.types.is_dictionary(column.type) else column.cast(pa.string()).dictionary_encode()
        by_code = np.append(
            _match_values(decode_column(encoded.dictionary), condition, kinds, parser), _matches_null(condition)
        )
        matches = by_code.take(to_numpy(encoded.indices.cast(pa.int32()), null=-1))
    else:
        matches = _match_values(column, condition, kinds, parser)
    return ~matches if condition.is_negated else matches


def is_filled(column: pa.Array) -> Mask:
    """Mask of the cells that are not null, NaN or only whitespace."""
    column = decode_column(column)
    if _is_text(column.type):
        return to_numpy(pc.binary_length(pc.utf8_trim_whitespace(column.cast(pa.string())))) > 0
    return ~to_numpy(column.is_null(nan_is_null=True))


def validate_literal_kinds(condition: Condition, kinds: Collection[str]) -> None:
    """Reject a literal whose kind is not among the `kinds` that the text column has in the entire input."""
    if kinds and "text" not in kinds and condition.operator in _COMPARISONS:
        for literal in _parse_literals(condition):
            literal_kinds = _detect_kinds(from_texts([literal.text]), condition)
            if literal_kinds.isdisjoint(kinds) and not (literal.date and "dates" in kinds):
                raise _build_type_error(condition, " and ".join(sorted(kinds)), literal)


@lru_cache(maxsize=64)
def _parse_literals(condition: Condition, decimal_separator: str | None = None) -> list[_Literal]:
    """Parse the values like the column's cells, whose `decimal_separator` decides a value such as 1,234."""
    texts = normalize_text(from_texts(condition.values))
    numbers = normalize_numbers(texts, decimal_separator)
    # A number is never a date, even if a `date_format` such as %Y%m%d could parse it.
    return [
        _Literal(text, number, None if number else parse_date_literal(text, condition))
        for text, number in zip(texts.to_pylist(), numbers.to_pylist(), strict=True)
        if text
    ]


def _is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.null())


def _is_temporal(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def _matches_null(condition: Condition) -> bool:
    return condition.operator == "=" and "" in condition.values


def _match_values(column: pa.Array, condition: Condition, kinds: set[Kind] | None, parser: NumberParser | None) -> Mask:
    """`evaluate_condition` for a decoded column, before negation."""
    data_type = column.type
    literals = _parse_literals(condition, parser.decimal_separator if parser else None)
    is_numeric = pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)
    is_typed = is_numeric or data_type == pa.bool_() or _is_temporal(data_type)
    is_numeric_date = is_numeric and condition.date_format and any(literal.date for literal in literals)
    if not is_typed or is_numeric_date or condition.operator not in _COMPARISONS:
        column = to_canonical(column, needs_normalization=True).cast(pa.string())
        if kinds is not None and "text" not in kinds:
            kinds |= _detect_kinds(column, condition)
    matches: Mask = to_numpy(column.is_null(nan_is_null=True)) & _matches_null(condition)
    is_text = column.type == pa.string()
    if is_text and condition.operator in _COMPARISONS and not condition.is_quoted:
        matches |= _compare_text_numbers(column, [literal for literal in literals if literal.number], condition, parser)
        literals = [literal for literal in literals if not literal.number]
    for literal in literals:
        matches |= (_compare_text if is_text else _compare_typed)(column, literal, condition)
    return matches


def _compare_typed(column: pa.Array, literal: _Literal, condition: Condition) -> Mask:
    data_type = column.type
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError, OverflowError):
        if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type):
            if literal.number:
                return _compare_fixed_point(column, Fraction(Decimal(literal.number)), condition.operator)
        elif not _is_temporal(data_type):
            return _apply_operator(column, from_texts([literal.number or literal.text]).cast(data_type), condition)
        elif date := literal.date:
            has_offset = bool(re.search(UTC_OFFSET, date))
            if getattr(data_type, "tz", None) and not has_offset:
                column = to_local_timestamps(column, f"`{condition.option}` cannot compare {condition.column!r}")
            if len(date) <= DAY_LENGTH:
                unit = "D" if len(date) > MONTH_LENGTH else "M"
                days = to_numpy(column.cast(pa.date32()).cast(pa.int32())).astype("M8[D]").astype(f"M8[{unit}]")
                differences = from_numpy((days - np.datetime64(date)).astype(np.int64), to_numpy(column.is_valid()))
                return _apply_operator(differences, from_numpy(np.zeros(1, np.int64)), condition)
            unit = "ns" if getattr(data_type, "unit", "") == "ns" else "us"
            common_type = pa.timestamp(unit, "UTC" if has_offset else None)
            if has_offset == bool(getattr(column.type, "tz", None)):
                return _apply_operator(column.cast(common_type), from_texts([date]).cast(common_type), condition)
    raise _build_type_error(condition, str(data_type), literal)


def _compare_fixed_point(column: pa.Array, number: Fraction, operator: str) -> Mask:
    """Compare integers or decimals exactly, by rounding `number` to their type in the result-preserving direction."""
    data_type = column.type
    scale = getattr(data_type, "scale", 0)
    if pa.types.is_decimal(data_type):
        min_units, max_units = 1 - 10**data_type.precision, 10**data_type.precision - 1
    else:
        min_units, max_units = np.iinfo(str(data_type)).min, np.iinfo(str(data_type)).max
    units = number * Fraction(10) ** scale
    rounded = math.ceil(units) if operator in ("<", ">=") else math.floor(units)
    if (operator == "=" and rounded != units) or not min_units <= rounded <= max_units:
        is_always_true = operator[0] == ("<" if rounded > max_units else ">")
        return to_numpy(column.is_valid()) if is_always_true else np.zeros(len(column), bool)
    bound = from_texts([f"{rounded}e{-scale}" if scale else str(rounded)]).cast(data_type)[0]
    return to_numpy(_COMPARISONS[operator](column, bound))


def _compare_text_numbers(
    texts: pa.Array, literals: Sequence[_Literal], condition: Condition, parser: NumberParser | None
) -> Mask:
    """Compare text cells exactly with numeric `literals`. Other text is unequal to a number, and has no order."""
    matches, is_ambiguous = np.zeros((2, len(texts)), bool)
    if not literals:
        return matches
    numbers = parser.normalize_numbers(texts) if parser else normalize_numbers(texts)
    is_equality = condition.operator == "="
    floats = parse_floats(numbers.cast(pa.float64()))
    invalid = take(texts, np.isnan(floats)).drop_null()
    if len(invalid := take(invalid, is_formatted_number(invalid)) if is_equality else invalid):
        cell = invalid[0].as_py()
        if re.match(ANY_DATE, cell):
            raise _build_cell_error(condition, cell, f"is a date, which {literals[0].text} is not")
        raise _build_cell_error(condition, cell, f"is not a plain number; {format_number_hint([cell])}")
    if parser:
        parser.record_currencies([literal.text for literal in literals])
    for number in filter(None, (literal.number for literal in literals)):
        with np.errstate(invalid="ignore", over="ignore"):
            signs = np.sign(floats - float(number))
        # float64 has about 16 significant digits, so ties are resolved with `Decimal`.
        for row in np.flatnonzero(floats == float(number)):
            cell = numbers[row].as_py()
            signs[row] = Decimal(cell).compare(Decimal(number))
            # 007 may be the number 7 or a distinct code.
            if is_equality and not signs[row] and _count_leading_zeros(cell) != _count_leading_zeros(number):
                signs[row] = np.nan
                is_ambiguous[row] = True
        matches |= _apply_operator(from_numpy(signs), from_numpy(np.zeros(1)), condition)
    if len(ambiguous := take(texts, is_ambiguous & ~matches)):
        cell = ambiguous[0].as_py()
        value = floats[is_ambiguous & ~matches][0]
        text = next(literal.text for literal in literals if float(literal.number or "nan") == value)
        hint = f"write {cell} to match it, or quote '{text}' to match only that text"
        raise _build_cell_error(condition, cell, f"may be {text}; {hint}")
    return matches


def _count_leading_zeros(number: str) -> int:
    return len(padding[1]) if (padding := re.match(r"-?(0*)\d", number)) else 0


def _compare_text(texts: pa.Array, literal: _Literal, condition: Condition) -> Mask:
    """Compare text cells with a literal that is quoted or not a number."""
    operand = from_texts([literal.text])
    is_equality = condition.operator == "="
    if condition.operator not in _COMPARISONS:
        match_substring = pc.starts_with if condition.operator == "startswith" else pc.match_substring
        return to_numpy(match_substring(texts, literal.text))
    if literal.date:
        return _compare_text_dates(texts, literal, literal.date, condition)
    if re.match(TIME_OF_DAY, literal.text):
        # Unrelated text is unequal to a time, but 9:30 AM could be equal.
        needs_parsing = (_match_regex(texts, r"^\d\d?:\d\d") & (not condition.is_quoted)) | (not is_equality)
        if len(invalid := take(texts, needs_parsing & ~_match_regex(texts, TIME_OF_DAY)).drop_null()):
            raise _build_cell_error(condition, invalid[0].as_py(), "is not a time of day in the format 23:59:59")
        return _apply_operator(normalize_times(texts), normalize_times(operand), condition)
    if condition.is_quoted:
        return _apply_operator(texts, operand, condition)
    if re.match(ANY_DATE, literal.text) and _match_regex(texts, ANY_DATE).any():
        hint = "write it as 2024-12-31, and set `date_format` to the format of the cells"
        raise InvalidInput(f"`{condition.option}`: {literal.text!r} is not an ISO 8601 date; {hint}")
    if not is_equality:
        _validate_text_order(texts, literal, condition)
    if literal.text.lower() in ("true", "false"):
        return _apply_operator(pc.utf8_lower(texts), pc.utf8_lower(operand), condition)
    return _apply_operator(texts, operand, condition)


def _validate_text_order(texts: pa.Array, literal: _Literal, condition: Condition) -> None:
    """Reject a lexicographic comparison of cells that are numbers, dates or times."""
    if normalize_numbers(from_texts([literal.text]), ".")[0].is_valid:
        hint = "write it without a thousands separator, or set `decimal_separator`"
        raise InvalidInput(f"`{condition.option}`: the separator in {literal.text!r} is ambiguous; {hint}")
    if len(formatted := take(texts, is_formatted_number(texts))):
        cell = formatted[0].as_py()
        raise _build_cell_error(condition, cell, f"is not a plain number; {format_number_hint([cell])}")
    if len(typed := take(texts, ~np.isnan(parse_floats(texts)) | _match_regex(texts, f"{ANY_DATE}|{TIME_OF_DAY}"))):
        cell = typed[0].as_py()
        # Only a literal such as C100 is a code. Quoting 10kg or 1O would order the numbers as text.
        is_code = cell.isdigit() and re.fullmatch(r"[A-Za-z]+\d*", literal.text)
        hint = "; if the column holds codes, quote it to compare text" if is_code else ""
        raise _build_type_error(condition, f"values such as {cell!r}", literal, hint)


def _compare_text_dates(texts: pa.Array, literal: _Literal, date: str, condition: Condition) -> Mask:
    texts = normalize_dates(texts, condition.date_format)
    is_iso = _match_regex(texts, ISO_DATE)
    # Unrelated text is unequal to a date, but a date in another format could be equal.
    if len(invalid := take(texts, ~is_iso & (_match_regex(texts, ANY_DATE) | (condition.operator != "="))).drop_null()):
        cell = invalid[0].as_py()
        hint = "set `date_format` to its format, such as %d-%m-%Y or %m/%d/%Y %H:%M"
        hint = hint if re.search(r"\d", cell) else f"if it denotes a missing value, set `missing={cell}`"
        raise _build_cell_error(
            condition, cell, f"is not a date written as {condition.date_format or '2024-12-31'}; {hint}"
        )
    # A month is compared as its first day.
    texts = pc.replace_substring_regex(texts.take(from_numpy(np.arange(len(texts)), is_iso)), r"^.{7}$", r"\0-01")
    if len(date) <= DAY_LENGTH:
        return _apply_operator(pc.utf8_slice_codeunits(texts, 0, len(date)), from_texts([date]), condition)
    zone = "UTC" if re.search(UTC_OFFSET, date) else None
    texts = texts if zone else pc.replace_substring_regex(texts, UTC_OFFSET, r"\1")
    try:
        timestamps = pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1").cast(pa.timestamp("us", zone))
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"`{condition.option}` cannot compare {condition.column!r} with {date!r}: {error}") from None
    return _compare_typed(timestamps, literal, condition)


def _apply_operator(column: pa.Array, operand: pa.Array, condition: Condition) -> Mask:
    return to_numpy(_COMPARISONS[condition.operator](column, operand[0]))


def _detect_kinds(texts: pa.Array, condition: Condition) -> set[Kind]:
    texts = texts.drop_null()
    is_number = to_numpy(normalize_numbers(texts, ".").is_valid())
    is_date = _match_regex(normalize_dates(texts, condition.date_format), ANY_DATE)
    masks: dict[Kind, Mask] = {"numbers": is_number, "dates": is_date, "text": ~is_number & ~is_date}
    return {kind for kind, mask in masks.items() if mask.any()}


def _match_regex(texts: pa.Array, pattern: str) -> Mask:
    return to_numpy(pc.match_substring_regex(texts, pattern))


def _build_cell_error(condition: Condition, cell: str, problem: str) -> InvalidInput:
    return InvalidInput(f"`{condition.option}` cannot compare {condition.column!r}: {cell!r} {problem}")


def _build_type_error(condition: Condition, column_type: str, literal: _Literal, hint: str = "") -> InvalidInput:
    problem = f"{condition.column!r} holds {column_type}, which {literal.text!r} is not"
    return InvalidInput(f"`{condition.option}`: {problem}{hint}")
