"""Computes the next results of a stream on threads, while the caller uses the current one."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def map_ahead[A, B](function: Callable[[A], B], arguments: Iterable[A], prefetch_count: int) -> Iterator[B]:
    """Like `map`, but evaluate up to `prefetch_count` further arguments on threads."""
    remaining = iter(arguments)
    first = list(itertools.islice(remaining, 2))
    all_arguments = itertools.chain((first.pop(0) for _ in range(len(first))), remaining)
    if len(first) < 2 or not prefetch_count:
        # Starting a thread would take longer than a small job's rows.
        yield from map(function, all_arguments)
        return
    with ThreadPoolExecutor(prefetch_count) as pool:
        yield from pool.map(function, all_arguments, buffersize=prefetch_count)
