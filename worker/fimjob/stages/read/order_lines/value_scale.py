"""Fixed-point representation of `value_column`: a power of ten that scales every value to an integer.

Integer sums are exact in any order. A sum that could exceed 64 bits is split into two base-10**9 limbs, which are
summed separately.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_texts
from fimjob.io.input.decimal_values import DecimalValues
from fimjob.io.input.input_statistics import InputStatistics

_LIMB_DIGITS = 9
_LIMB = 10**_LIMB_DIGITS
_WORD_DIGITS = 18
# Floats may be rounded to the unit only if that keeps at least this many digits after the point.
_MIN_ROUNDED_SCALE = 6
_POWERS = 10 ** np.arange(_WORD_DIGITS + 1, dtype=np.int64)


class ValueScale(Struct, frozen=True):
    """The unit is 10 ** -`scale`. The output type is int64, float64, or a decimal with `decimal_scale`."""

    scale: int
    limb_count: int
    is_float: bool
    decimal_scale: int | None

    @property
    def type(self) -> pa.DataType:
        if self.is_float or self.decimal_scale is None:
            return pa.float64() if self.is_float else pa.int64()
        return pa.decimal128(38, self.decimal_scale)

    def to_limbs(self, decimal_values: DecimalValues) -> NDArray[np.int64]:
        """Convert each of `decimal_values` to a row of limbs."""
        digits, exponents = decimal_values
        if len(exponents) and exponents.min() == exponents.max():
            exponents = exponents[:1]
        shifts = exponents.astype(np.intp) + self.scale
        if shifts.min(initial=0) < 0:  # Only values far smaller than the maximum are rounded.
            divisors = _POWERS.take(-shifts, mode="clip")
            digits = (digits + divisors // 2) // divisors * (-shifts <= _WORD_DIGITS)
            shifts = np.maximum(shifts, 0)
        if self.limb_count == 1:
            return (digits * _POWERS.take(shifts, mode="clip") if shifts.any() else digits)[:, None]
        high, low = np.divmod(digits, _POWERS.take(_LIMB_DIGITS - shifts, mode="clip"))
        high *= _POWERS.take(shifts - _LIMB_DIGITS, mode="clip")
        return np.stack([high, low * _POWERS.take(shifts, mode="clip")], axis=1)

    def to_floats(self, sums: NDArray[np.int64]) -> NDArray[np.float64]:
        """Convert rows of limbs to floats. Equal sums give equal floats, regardless of pending carries."""
        units = sums[:, 0].astype(np.float64)
        if self.limb_count == 2:
            carry, low = np.divmod(sums[:, 1], _LIMB)
            units = (sums[:, 0] + carry).astype(np.float64) * _LIMB + low
        return units / 10.0**self.scale

    def to_column(self, sums: NDArray[np.int64]) -> pa.Array:
        """Convert rows of limbs to the output column."""
        if self.is_float:
            return from_numpy(self.to_floats(sums))
        units = from_numpy(sums[:, 0]).cast(pa.decimal128(19, 0))
        if self.limb_count == 2:
            billion = from_texts([str(_LIMB)]).cast(pa.decimal128(10, 0))[0]
            units = pc.add(pc.multiply(units, billion), from_numpy(sums[:, 1]).cast(pa.decimal128(19, 0)))
        try:
            return units.cast(pa.decimal128(38, 0)).view(pa.decimal128(38, self.scale)).cast(self.type)
        except pa.ArrowInvalid:
            raise InvalidInput("a sum of `value_column` does not fit in 64 bits; store the column as floats") from None


def choose_scale(statistics: InputStatistics) -> ValueScale:
    """Return the scale that fits all values in `statistics`."""
    decimals = [int(type_name.split()[1]) for type_name in statistics.value_types if type_name.startswith("decimal")]
    exact_scale = max(statistics.value_scales, default=0)  # negative if all values are multiples of ten
    scale = max(exact_scale, 0)
    is_float = "float" in statistics.value_types or scale > max(decimals, default=0)
    integer_digits = max(statistics.value_integer_digits, default=0) + len(str(statistics.value_line_count))
    max_scale = _WORD_DIGITS + _LIMB_DIGITS - integer_digits
    if max_scale < min(exact_scale, _MIN_ROUNDED_SCALE):
        raise InvalidInput(
            f"`value_column` has a value of magnitude 1e{max(statistics.value_integer_digits) - 1} and others "
            f"with digits down to 1e{-exact_scale}, which sums of 27 digits would lose. Correct that value, "
            "or clear its cell"
        )
    if scale > max_scale and not is_float:
        raise InvalidInput("the sums of `value_column` could pass 27 digits; store the column as floats")
    scale = min(scale, max_scale)
    return ValueScale(scale, 1 if integer_digits + scale <= _WORD_DIGITS else 2, is_float, max(decimals, default=None))
