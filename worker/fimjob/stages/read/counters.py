"""Counts integer items in a directly indexed array of bytes, so that ids in the millions fit in task memory."""

from collections.abc import Iterator

import numpy as np

from fimjob.io import arrays
from fimjob.kernels.compiler.jit import Int32s, Int64s
from fimjob.kernels.read.item_counts import count_in_bytes

# Peak bytes per counter during resizing, including its entry in the deduplication array.
BYTES_PER_COUNTER = 4


class ByteCounters:
    """8-bit counters. Each overflow appends the item to a list of carries, whose length is `carry_count`."""

    def __init__(self) -> None:
        self.carry_count = 0
        self._low_bytes = np.zeros(0, np.uint8)
        self._carries = list[Int32s]()

    def add(self, codes: Int32s, span: int) -> None:
        if span > len(old := self._low_bytes):
            self._low_bytes = arrays.zeros(min(span + span // 16, 1 << 31), np.uint8)
            self._low_bytes[: len(old)] = old
        carries = arrays.empty(len(codes), np.int32)
        self._carries.append(carries[: count_in_bytes(codes, self._low_bytes, carries)].copy())
        self.carry_count += len(self._carries[-1])

    def iter_windows(self, size: int) -> Iterator[tuple[range, Int64s, Int32s]]:
        """Yield (range, items, counts) for each window of `size` integers that has a non-zero count."""
        carries = np.sort(np.concatenate(self._carries)) if self._carries else np.zeros(0, np.int32)
        for first in range(0, len(self._low_bytes), size):
            counts = arrays.copy(self._low_bytes[first : first + size], np.int32)
            start, end = carries.searchsorted([first, first + size])
            np.add.at(counts, carries[start:end] - first, np.int32(256))
            if len(nonzero := (counts > 0).nonzero()[0]):
                yield range(first, first + len(counts)), nonzero + first, counts.take(nonzero)
