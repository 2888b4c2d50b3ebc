"""Measures this process's resident memory, and tunes how its allocators keep or return what is freed."""

import ctypes
import functools
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
lazy import resource

lazy import psutil

_STATUS = Path("/proc/self/status")
# The parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def get_resident_bytes() -> int:
    """The resident size now, which Windows calls the working set."""
    return psutil.Process().memory_info().rss


def get_resident_excess(size: int) -> int:
    """Return how many bytes the resident size exceeds `size` by, or 0. This is fast if the peak is below `size`."""
    return max(0, get_resident_bytes() - size) if _read_rusage_peak() > size else 0


def get_peak_bytes() -> int:
    """The largest resident size so far."""
    peak = _read_rusage_peak()
    return peak if peak > _get_inherited_peak() else _read_process_peak()


def release_freed_memory() -> None:
    """Return to the system the freed memory that the allocators have kept."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    _load_glibc_function("malloc_trim")(0)


def use_system_allocator() -> None:
    """Make Arrow use malloc, since its default allocator unmaps freed pages at once.

    Call this before importing Arrow.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def use_single_heap() -> None:
    """Make all threads use one heap, so that each reuses what another frees."""
    _load_glibc_function("mallopt")(_M_ARENA_MAX, 1)


def set_heap_thresholds(*, mmap_bytes: int, trim_bytes: int) -> None:
    """Keep freed allocations of up to `mmap_bytes` in the heap for reuse, and up to `trim_bytes` at its top."""
    _load_glibc_function("mallopt")(_M_MMAP_THRESHOLD, mmap_bytes)
    _load_glibc_function("mallopt")(_M_TRIM_THRESHOLD, trim_bytes)


def _read_rusage_peak() -> int:
    """Return the peak, faster than `_read_process_peak`. On Linux it starts at the peak of the parent process."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@functools.cache
def _get_inherited_peak() -> int:
    peak = _read_rusage_peak()
    return peak if peak > _read_process_peak() else 0


def _read_process_peak() -> int:
    """Return the peak without the parent's, on Linux.

    Other systems, gVisor among them, report only the combined one.
    """
    with suppress(OSError):
        if match := re.search(rb"VmHWM:\s*(\d+)", _STATUS.read_bytes()):
            return int(match[1]) * 1024
    return _read_rusage_peak()


@functools.cache
def _load_glibc_function(name: str) -> Callable[..., int]:
    """One of glibc's functions, or a function that does nothing if the C library is another."""
    return getattr(ctypes.CDLL(None) if sys.platform == "linux" else None, name, lambda *_: 0)
