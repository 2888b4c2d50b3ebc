"""A direct I/O stream for large files, which bypasses the page cache.

Filling the cache takes more CPU time than formatting the rows, and its pages count against a container's memory limit.
Writes are double-buffered: one block fills while a thread writes the other.
"""

import io
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np

from fimjob.system.files import ALIGNMENT, write_direct

MAX_BLOCK_BYTES = 8 << 20


class DirectStream(io.RawIOBase):
    """Buffers at most `memory` bytes. Data that cannot be written directly goes through `stream`, which it closes."""

    def __init__(self, stream: BinaryIO, memory: int) -> None:
        size = max(1, min(MAX_BLOCK_BYTES, memory // 2) // ALIGNMENT - 1) * ALIGNMENT
        buffer = np.empty(2 * size + ALIGNMENT, np.uint8)
        start = -buffer.ctypes.data % ALIGNMENT
        self._block, self._back_block = buffer[start : start + 2 * size].reshape(2, size)
        self._stream = stream
        self._buffered_bytes = 0
        self._position = 0
        self._thread = ThreadPoolExecutor(1, "fimjob-disk")
        self._pending_write: Future[None] | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any, /) -> int:
        remaining = np.frombuffer(data, np.uint8)
        size = len(remaining)
        while len(remaining):
            part, remaining = np.split(remaining, [len(self._block) - self._buffered_bytes])
            # Unlike a memoryview, numpy lets other threads run while it copies.
            self._block[self._buffered_bytes : self._buffered_bytes + len(part)] = part
            self._buffered_bytes += len(part)
            if self._buffered_bytes == len(self._block):
                self._wait()
                self._pending_write = self._thread.submit(self._send, self._block.data)
                self._block, self._back_block, self._buffered_bytes = self._back_block, self._block, 0
        self._position += size
        return size

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._stream, self._thread:
                self._wait()
                self._stream.write(self._block[: self._buffered_bytes].data)

    def _wait(self) -> None:
        if self._pending_write:
            self._pending_write.result()

    def _send(self, block: memoryview) -> None:
        self._stream.write(block[write_direct(self._stream.fileno(), block) :])
        self._stream.flush()
