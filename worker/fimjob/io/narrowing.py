"""Keeps integers in the smallest type that holds them. Converting costs less than touching fresh memory or a disk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fimjob.io import arrays


def narrow_integers(values: NDArray[Any]) -> NDArray[Any]:
    """Copy `values` into the smallest sufficient signed dtype. `widen_integers` reverses this."""
    return arrays.copy(values, get_min_dtype(int(values.min(initial=0)), int(values.max(initial=0))).type)


def get_min_dtype(min_value: int, max_value: int) -> np.dtype[Any]:
    """Return the smallest signed dtype for the range `min_value` to `max_value`."""
    return np.min_scalar_type(min(min_value, ~max_value, -1))


def widen_integers(values: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """The values in that type. They are not copied if they have it."""
    return values if values.dtype == dtype else arrays.copy(values, dtype)
