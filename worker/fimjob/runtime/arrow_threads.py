"""Limits Arrow's thread pool, which the calling program and all of its concurrent jobs share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_lock = threading.Lock()
# The pool's original size, followed by the limit of each running job. Empty while no job runs.
_thread_limits: list[int] = []


@contextmanager
def limit_arrow_threads(thread_count: int) -> Iterator[None]:
    """Keep the pool at `thread_count` threads or fewer. The last job to end restores its original size."""
    with _lock:
        if not _thread_limits:
            _thread_limits.append(pa.cpu_count())
        _thread_limits.append(thread_count)
        pa.set_cpu_count(min(_thread_limits))
    try:
        yield
    finally:
        with _lock:
            del _thread_limits[_thread_limits.index(thread_count, 1)]
            pa.set_cpu_count(min(_thread_limits))
            if len(_thread_limits) == 1:
                _thread_limits.clear()
