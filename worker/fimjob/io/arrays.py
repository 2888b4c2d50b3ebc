"""Array allocation from Arrow's pool, which reuses pages. A page fault costs more than filling the page."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_HUGE_PAGE_MIN_BYTES = 5 << 20  # from here on the heap keeps no freed array
_POOL_MIN_BYTES = 1 << 16  # The heap reuses these too, and asking Arrow would hand the GIL to another thread.
_ALIGNMENT = 64


def empty(size: int, dtype: type[np.generic]) -> NDArray[Any]:
    """An array of undefined values."""
    byte_count = int(size) * np.dtype(dtype).itemsize
    if byte_count < _POOL_MIN_BYTES:
        return np.empty(size, dtype)
    if byte_count < _HUGE_PAGE_MIN_BYTES or pa.default_memory_pool().backend_name != "system":
        return np.frombuffer(pa.allocate_buffer(byte_count), dtype)
    # In a command or a pod, Arrow uses the system's allocator. Unlike numpy, that does not ask for huge pages.
    return allocate_huge_pages(size, dtype)


def allocate_huge_pages(size: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Allocate an uninitialized array. A large one uses huge pages, which speed up random access."""
    byte_count = int(size) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + byte_count].view(dtype)


def zeros(size: int, dtype: type[np.generic]) -> NDArray[Any]:
    """An array of zeros."""
    array = empty(size, dtype)
    array.fill(0)
    return array


def concatenate(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate the one-dimensional `parts`, as the type of the first. A single part is returned without a copy."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts, out=empty(sum(map(len, parts)), parts[0].dtype.type))


def copy(values: NDArray[Any], dtype: type[np.generic] | None = None) -> NDArray[Any]:
    """Copy `values` into a new array, cast to `dtype` if set."""
    array = empty(values.size, dtype or values.dtype.type).reshape(values.shape)
    np.copyto(array, values, casting="unsafe")
    return array
