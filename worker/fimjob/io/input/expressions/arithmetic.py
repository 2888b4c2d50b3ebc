"""Exact decimal arithmetic on two columns of numbers or text.

A result is stored in a type from which every consumer recovers its decimal digits: int64, a decimal, float64 for at
most `FLOAT_DIGITS` significant digits, and otherwise text.
"""

from contextlib import suppress
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io.arrow import from_numpy, from_texts
from fimjob.io.gathering import gather_or_zero
from fimjob.io.input.decimal_values import FLOAT_DIGITS, DecimalValues
from fimjob.io.input.values import enumerate_integers

_ARROW_FUNCTIONS = {"+": pc.add_checked, "-": pc.subtract_checked, "*": pc.multiply_checked}
_NUMPY_FUNCTIONS: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply}
# The exponents of `DecimalValues` are int8, so this precision never rounds.
_EXACT = Context(prec=300)
_DECIMAL_FUNCTIONS = {"+": _EXACT.add, "-": _EXACT.subtract, "*": _EXACT.multiply}
# The highest power of ten that float64 represents exactly.
_MAX_FLOAT_SCALE = 22
# With a higher scale, trailing zeros would use up the digits that `DecimalValues` can hold.
_MAX_TYPED_SCALE = 9
_PYTHON_BATCH_SIZE = 1 << 13


class Operand(NamedTuple):
    """A column of decimals. Each code is an index into `values`, or -1 for an empty cell."""

    codes: NDArray[np.int32]
    values: DecimalValues

    @property
    def scale(self) -> int:
        """The maximum number of digits after the point."""
        return -int(self.values.exponents[self.values.digits != 0].min(initial=0))

    def to_units(self, scale: int) -> tuple[NDArray[np.float64], float]:
        """Return each row times 10 ** `scale` as an integral float, or 0 if empty, and their maximum magnitude."""
        units = self.values.digits * 10.0 ** (self.values.exponents.astype(np.int64) + scale)
        return gather_or_zero(units, self.codes), float(np.abs(units).max(initial=0))

    def to_decimals(self, codes: NDArray[np.int64]) -> list[Decimal]:
        pairs = zip(self.values.digits[codes].tolist(), self.values.exponents[codes].tolist(), strict=True)
        return [_EXACT.scaleb(digits, exponent) for digits, exponent in pairs]


def evaluate_typed(operator: str, left: pa.Array, right: pa.Array) -> pa.Array | None:
    """Compute with integers and decimals in their own types. Return None for other types, or on overflow."""
    is_exact = all(pa.types.is_integer(column.type) or pa.types.is_decimal(column.type) for column in (left, right))
    if is_exact and getattr(left.type, "scale", 0) + getattr(right.type, "scale", 0) <= _MAX_TYPED_SCALE:
        with suppress(pa.ArrowInvalid):
            return _ARROW_FUNCTIONS[operator](_widen(left), _widen(right))
    return None


def _widen(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        return column.cast(pa.int64())
    return column.cast(pa.decimal256(column.type.precision, column.type.scale))


def evaluate_parsed(operator: str, left: Operand, right: Operand, has_floats: bool) -> pa.Array:
    """Compute with parsed operands. Integral results are int64, unless an operand `has_floats`."""
    scale = left.scale + right.scale if operator == "*" else max(left.scale, right.scale)
    if scale > _MAX_FLOAT_SCALE:
        return _evaluate_long(operator, left, right)
    left_units, left_max = left.to_units(left.scale if operator == "*" else scale)
    right_units, right_max = right.to_units(right.scale if operator == "*" else scale)
    if (left_max * right_max if operator == "*" else left_max + right_max) >= 10**FLOAT_DIGITS:
        return _evaluate_long(operator, left, right)
    # The units are exact, so the one rounding of the division gives the float nearest to the decimal result.
    units = _NUMPY_FUNCTIONS[operator](left_units, right_units, out=left_units)
    units += 0  # This turns -0.0 into 0.0.
    units /= 10.0**scale
    is_valid = (left.codes | right.codes) >= 0
    results = from_numpy(units, None if is_valid.all() else is_valid)
    if not has_floats:
        with suppress(pa.ArrowInvalid):
            return results.cast(pa.int64())
    return results


def _evaluate_long(operator: str, left: Operand, right: Operand) -> pa.Array:
    """Compute each distinct pair of operands with `Decimal`, and return the results as text."""
    is_valid = (left.codes >= 0) & (right.codes >= 0)
    right_count = max(1, len(right.values.digits))
    pair_codes, pairs = enumerate_integers((left.codes.astype(np.int64) * right_count + right.codes)[is_valid])
    texts = [from_texts([])]
    for start in range(0, len(pairs), _PYTHON_BATCH_SIZE):
        left_codes, right_codes = np.divmod(pairs[start : start + _PYTHON_BATCH_SIZE], right_count)
        results = map(
            _DECIMAL_FUNCTIONS[operator], left.to_decimals(left_codes), right.to_decimals(right_codes), strict=True
        )
        texts.append(from_texts([f"{_EXACT.normalize(result):zf}" for result in results]))
    codes = np.zeros(len(is_valid), np.int32)
    codes[is_valid] = pair_codes
    return pa.concat_arrays(texts).take(from_numpy(codes, is_valid))
