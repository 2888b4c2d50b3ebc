"""Merges small batches into larger ones, up to a size in bytes. A count of values says nothing about their memory."""

from collections.abc import Callable, Iterable, Iterator


class BatchBuffer[Batch, Merged]:
    """Buffers consecutive batches and merges them, `max_bytes` at most at a time. A larger batch is merged alone."""

    def __init__(self, max_bytes: int, merge: Callable[[list[Batch]], Merged]) -> None:
        self._max_bytes = max_bytes
        self._merge = merge
        self._batches: list[Batch] = []
        self._byte_count = 0

    def add(self, batch: Batch, byte_count: int) -> list[Merged]:
        """Buffer `batch`, and return the merged batches that this completes.

        If another batch of this size would not fit, the buffer is flushed now and not after that batch is allocated.
        """
        merged = self.flush() if self._byte_count + byte_count > self._max_bytes else []
        self._batches.append(batch)
        self._byte_count += byte_count
        return merged + self.flush() if self._byte_count + byte_count > self._max_bytes else merged

    def flush(self) -> list[Merged]:
        """Empty the buffer. Returns one merged batch, or none if the buffer was empty."""
        batches = self._batches
        self._batches = []
        self._byte_count = 0
        return [self._merge(batches)] if batches else []


def coalesce_batches[Batch, Merged](
    batches: Iterable[Batch], max_bytes: int, get_bytes: Callable[[Batch], int], merge: Callable[[list[Batch]], Merged]
) -> Iterator[Merged]:
    """Pass a stream through a `BatchBuffer`. A flushed batch is not referenced while the next one is produced."""
    buffer = BatchBuffer(max_bytes, merge)
    for merged in map(lambda batch: buffer.add(batch, get_bytes(batch)), batches):  # noqa: C417
        while merged:
            yield merged.pop(0)
    yield from buffer.flush()
