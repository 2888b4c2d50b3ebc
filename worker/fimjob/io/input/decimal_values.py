"""Reads `value_column` as decimal numbers, so that sums are exact and do not depend on the order of the lines."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take, to_numpy
from fimjob.io.gathering import gather_or_zero
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.number_parser import NumberParser, format_number_hint, normalize_numbers
from fimjob.io.input.values import TEXT, EncodedItems, decode_column, enumerate_values, to_canonical

# Any integer with this many decimal digits fits in int64.
MAX_DIGITS = 18
# The number of significant decimal digits that float64 preserves.
FLOAT_DIGITS = 15
_MIN_MAGNITUDE = 1e-100


class DecimalValues(NamedTuple):
    """Each value is `digits` × 10 ** `exponents`. An empty cell is 0."""

    digits: NDArray[np.int64]
    exponents: NDArray[np.int8]


def read_decimal_values(
    column: pa.Array, column_name: object, statistics: InputStatistics, parser: NumberParser | None
) -> DecimalValues:
    """Parse `column` as decimals, and record their type and scale in `statistics` for choosing a common scale."""
    statistics.value_line_count += len(column)
    if pa.types.is_integer(column.type):
        numbers = to_numpy(column)
        if (max_magnitude := max(int(numbers.max(initial=0)), -int(numbers.min(initial=0)))) < 10**MAX_DIGITS:
            _record_statistics(np.array([max_magnitude]), np.zeros(1, np.int64), column.type, statistics)
            return DecimalValues(numbers.astype(np.int64, copy=False), np.zeros(len(numbers), np.int8))
    codes, cells, (digits, exponents) = parse_distinct_decimals(column, f"`value_column`: {column_name!r}", parser)
    _record_statistics(digits, exponents.astype(np.int64), cells.type, statistics)
    return DecimalValues(
        gather_or_zero(digits, codes), gather_or_zero(exponents.astype(np.int32), codes).astype(np.int8)
    )


def parse_distinct_decimals(
    column: pa.Array, subject: str, parser: NumberParser | None
) -> tuple[NDArray[np.int32], pa.Array, DecimalValues]:
    """Return each row's code (-1 for null), and each code's cell and value. `subject` names the column in errors."""
    codes, cells = _encode_distinct(column)
    if cells.type == pa.float64():
        digits, exponents = _convert_floats(to_numpy(cells), subject)
    else:
        texts = to_canonical(cells, needs_normalization=True).cast(TEXT)
        is_exact = pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type)
        is_text = cells.type in (pa.string(), pa.large_string())
        digits, exponents = _parse_texts(texts, subject, is_exact, parser if is_text else None)
    return codes, cells, DecimalValues(digits, exponents.astype(np.int8))


def _encode_distinct(column: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """Return each row's index into the distinct values (-1 for null), and those values."""
    if pa.types.is_dictionary(column.type):
        codes = to_numpy(column.indices.cast(pa.int32()), null=-1)
        codes, values, _ = EncodedItems(codes, decode_column(column.dictionary), "").compact()
        return codes, values
    return enumerate_values(decode_column(column))


def _record_statistics(
    digits: NDArray[np.int64], exponents: NDArray[np.int64], data_type: pa.DataType, statistics: InputStatistics
) -> None:
    if digits.any():
        statistics.value_scales.add(-int(exponents[digits != 0].min()))
        statistics.value_integer_digits.add(
            int(np.floor(np.log10(np.abs(digits[digits != 0])) + exponents[digits != 0]).max()) + 1
        )
    statistics.value_types.add(
        f"decimal {data_type.scale}"
        if pa.types.is_decimal(data_type)
        else "float"
        if pa.types.is_floating(data_type)
        else ""
    )


def _parse_texts(
    cells: pa.Array, subject: str, is_exact: bool, parser: NumberParser | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    texts = parser.normalize_numbers(cells) if parser else normalize_numbers(cells)
    if len(invalid := cells.filter(texts.is_null()).drop_null()):
        cell = invalid[0].as_py()
        hint = format_number_hint([cell])
        raise InvalidInput(f"{subject} holds {cell!r}, which is not a plain number; {hint}")
    lengths = to_numpy(pc.binary_length(pc.utf8_ltrim(pc.replace_substring(texts, ".", ""), "-0")))
    is_short = to_numpy(pc.match_substring_regex(texts, r"^-?\d+(\.\d{1,40})?$")) & (lengths <= MAX_DIGITS)
    is_long = to_numpy(texts.is_valid()) & ~is_short
    digits, exponents = np.zeros((2, len(texts)), np.int64)
    short_texts = take(texts, is_short)
    long_texts = take(texts, is_long)
    if is_exact and len(long_texts):
        raise InvalidInput(
            f"{subject} holds {long_texts[0].as_py()}, which has over {MAX_DIGITS} digits; store it as floats"
        )
    digits[is_short] = to_numpy(pc.replace_substring(short_texts, ".", "").cast(pa.int64()))
    point_offsets = to_numpy(pc.find_substring(short_texts, "."))
    exponents[is_short] = np.where(point_offsets < 0, 0, point_offsets + 1 - to_numpy(pc.binary_length(short_texts)))
    digits[is_long], exponents[is_long] = _convert_floats(to_numpy(long_texts.cast(pa.float64())), subject)
    return _strip_trailing_zeros(digits, exponents)


def _convert_floats(numbers: NDArray[np.float64], subject: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Round `numbers` to `FLOAT_DIGITS` significant digits, which recovers decimal literals such as 19.99."""
    if len(out_of_range := numbers[np.abs(numbers) > 1 / _MIN_MAGNITUDE]):
        raise InvalidInput(f"{subject} holds {out_of_range[0]}, which exceeds the limit of {1 / _MIN_MAGNITUDE}")
    numbers = np.where(np.abs(numbers) > _MIN_MAGNITUDE, numbers, 0)  # NaN too is an empty cell
    exponents = np.floor(np.log10(np.abs(numbers) + (numbers == 0))).astype(np.int64) + 1 - FLOAT_DIGITS
    return _strip_trailing_zeros(np.rint(numbers * 10.0**-exponents).astype(np.int64), exponents)


def _strip_trailing_zeros(
    digits: NDArray[np.int64], exponents: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    for zero_count in (8, 4, 2, 1):
        is_divisible = digits % 10**zero_count == 0
        digits = np.where(is_divisible, digits // 10**zero_count, digits)
        exponents = exponents + zero_count * is_divisible
    return digits, exponents
