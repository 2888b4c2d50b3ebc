"""The interface that local disks and object stores share."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO, NamedTuple


class Entry(NamedTuple):
    """A file, with `name` relative to the listed directory. `stamp` changes when the file does."""

    name: str
    size: int
    stamp: str


class Access(NamedTuple):
    """Who may read and write a file on a disk."""

    mode: int
    owner: int
    group: int


class PendingFile(ABC):
    """A file that is invisible until published.

    Its version token distinguishes it from other files of the same name.
    """

    stream: BinaryIO
    # Whether `publish(replace=False)` is atomic. If not, two writers can both find the name unused.
    is_exclusive: bool

    @abstractmethod
    def finalize(self) -> str:
        """Finish writing, and return the token that `Directory.get_version_token` will return for the
        published file.
        """

    @abstractmethod
    def publish(self, *, replace: bool = True) -> bool:
        """Publish the file under its name. Return False if that exists and `replace` is false."""


class Directory(ABC):
    """A directory that need not exist: writing creates it. Names may hold `/`. Any failure is a `StorageError`."""

    url: str

    @abstractmethod
    def __truediv__(self, name: str) -> Directory:
        """A subdirectory."""

    @abstractmethod
    def open_reader(
        self, name: str, expected: Entry | None = None, *, end: int = 0
    ) -> AbstractContextManager[BinaryIO]:
        """A seekable stream of a file that must exist, and must still be the `expected` one.

        If the caller will read only up to an `end`, the storage need not fetch ahead beyond that.
        """

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """A whole file, or None if there is none."""

    @abstractmethod
    def get_entry(self, name: str) -> Entry | None:
        """One file, or None if there is none."""

    @abstractmethod
    def get_version_token(self, name: str) -> str | None:
        """Return the version token of the file `name`. It changes or becomes None if the file is edited or replaced."""

    @abstractmethod
    def create_pending_file(
        self, name: str, access: Access | None = None, *, size: int = 0, memory: int = 0
    ) -> AbstractContextManager[PendingFile]:
        """Create a file that is removed on exit unless it was published.

        Its permissions are `access`, or else those of the file it replaces. `size` is an upper estimate of its bytes,
        and `memory` limits the buffers used for a large file.
        """

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Write a file only if there is none. Of several callers with different data, exactly one gets True."""

    @abstractmethod
    def list_files(self) -> Iterator[Entry]:
        """Every file at any depth, in no particular order."""

    @abstractmethod
    def list_children(self) -> list[str]:
        """The sorted names of the files and subdirectories directly inside."""

    @abstractmethod
    def move(self, name: str, new_name: str) -> bool:
        """Rename a file. It replaces any file of the new name. Returns False if the file is missing."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Remove those of the files that exist."""

    @abstractmethod
    def clear(self) -> None:
        """Remove the directory and all that it holds."""

    @abstractmethod
    def remove_if_empty(self) -> None:
        """Remove the directory if it holds nothing."""

    def prefetch(self, name: str) -> None:  # noqa: B027
        """Hint that the file `name` will be read soon."""

    def exists(self, name: str) -> bool:
        """Whether there is such a file."""
        return self.get_entry(name) is not None

    def get_access(self, name: str) -> Access | None:
        """None if there is no such file, or if the storage grants access by rules of its own."""
        return None

    @contextmanager
    def open_writer(self, name: str, access: Access | None = None) -> Iterator[BinaryIO]:
        """A stream whose bytes replace the file when the block ends without an error, and not otherwise."""
        with self.create_pending_file(name, access) as pending_file:
            yield pending_file.stream
            pending_file.publish()

    def open_unsynced_writer(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Like `open_writer`, for a new file that is not durable until `fsync` is called."""
        return self.open_writer(name)

    def fsync(self, names: Iterable[str]) -> None:  # noqa: B027
        """Make the files in `names` durable, skipping missing ones."""

    def write(self, name: str, data: bytes) -> None:
        """Replace a file in one step."""
        with self.open_writer(name) as stream:
            stream.write(data)


class RangeReader(io.RawIOBase):
    """A seekable stream of `size` bytes. `fetch(start, max_bytes)` returns at least one byte from offset `start`."""

    def __init__(self, size: int, fetch: Callable[[int, int], Any]) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        max_bytes = min(len(buffer), self._size - self._position)
        data = self._fetch(self._position, max_bytes) if max_bytes > 0 else b""
        memoryview(buffer)[: len(data)] = data
        self._position += len(data)
        return len(data)


def split_bytes(data: Any, size: int) -> Iterator[memoryview]:
    """A buffer's bytes, at most `size` at a time."""
    view = memoryview(data)
    return (view.cast("B")[start : start + size] for start in range(0, view.nbytes, size))
