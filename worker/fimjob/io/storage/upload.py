"""A stream that becomes an object on a store.

obstore's own writer cannot be cancelled, and the store would keep the parts of a failed upload and charge for them. Its
`put` does abort when its source raises an error. So a thread runs `put` on what is written to the stream.
"""

import io
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Queue, ShutDown
from typing import Any, BinaryIO, cast

from obstore.store import ObjectStore

from fimjob.io.storage.directory import PendingFile, split_bytes

# S3's minimum part size and maximum part count. An upload buffers one part.
PART_BYTES = 5 << 20
MAX_PARTS = 10_000
_SLICE_BYTES = 256 << 10
# The object metadata key of the version token.
VERSION_TOKEN_KEY = "fimjob-mark"


class Upload(io.RawIOBase, PendingFile):
    """A pending file that is its own stream.

    Closing does not publish it, since libraries also close streams on errors.
    """

    is_exclusive = False

    def __init__(self, store: ObjectStore, key: str, part_bytes: int, key_exists: Callable[[], bool]) -> None:
        self._store = store
        self._key = key
        self._part_bytes = part_bytes
        self._key_exists = key_exists
        self._metadata = {VERSION_TOKEN_KEY: os.urandom(12).hex()}
        self.stream = cast(BinaryIO, self)
        self._position = 0
        # A file of one part is sent in one request, so nothing is sent until there is more.
        self._initial_slices: deque[bytes] = deque()
        self._queue: Queue[bytes] = Queue(1)
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._cancelled = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any, /) -> int:
        for view in split_bytes(data, _SLICE_BYTES):
            self._position += len(view)
            if self._position > self._part_bytes * MAX_PARTS:
                raise OSError(
                    f"one object can take {self._part_bytes * MAX_PARTS >> 20:,} MiB with this much memory; "
                    "raise `memory`, or make `output` a directory"
                )
            if self._thread:
                with suppress(ShutDown):
                    self._queue.put(view.tobytes())
                self._raise_error()
            else:
                self._initial_slices.append(view.tobytes())
                if self._position > PART_BYTES:
                    self._thread = threading.Thread(target=self._send, name="fimjob-upload", daemon=True)
                    self._thread.start()
        return memoryview(data).nbytes

    def finalize(self) -> str:
        return self._metadata[VERSION_TOKEN_KEY]

    def publish(self, *, replace: bool = True) -> bool:
        if not replace and self._key_exists():
            return False
        if self._thread:
            self._queue.shutdown()
            self._thread.join()
            self._raise_error()
        else:
            self._store.put(self._key, iter(self._initial_slices), attributes=self._metadata, use_multipart=False)
        return True

    def cancel(self, timeout: float) -> None:
        """Abort an incomplete upload. After `timeout` seconds the abort continues in the background."""
        self._cancelled = True
        if self._thread:
            self._queue.shutdown(immediate=True)
            self._thread.join(timeout)
        else:
            self._initial_slices.clear()

    def _send(self) -> None:
        try:
            # One part at a time: a part that is still under way when the upload is aborted may stay on the store.
            self._store.put(
                self._key,
                self._iter_slices(),
                attributes=self._metadata,
                chunk_size=self._part_bytes,
                max_concurrency=1,
            )
        except BaseException as error:
            self._error = error
            self._queue.shutdown(immediate=True)  # Unblocks a writer that waits on the full queue.

    def _iter_slices(self) -> Iterator[bytes]:
        while self._initial_slices:
            yield self._initial_slices.popleft()
        with suppress(ShutDown):
            while True:
                yield self._queue.get()
        if self._cancelled:
            raise InterruptedError("the upload was cancelled")

    def _raise_error(self) -> None:
        if self._error:
            raise self._error
