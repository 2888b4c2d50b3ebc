"""A `Directory` on a mounted file system."""

import errno
import io
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from fimjob.errors import StorageError
from fimjob.io.storage.directory import Access, Directory, Entry, PendingFile, split_bytes
from fimjob.system.files import HAS_MODES, format_os_error, prefetch_file, retry_if_in_use, start_writeback
lazy from fimjob.io.storage.direct import DirectStream

# Dirty pages count against a container's memory limit, so no file is left with more than this unflushed.
FLUSH_BYTES = 8 << 20
PARTIAL_PREFIX = ".fimjob-partial-"
_SEND_BYTES = 1 << 20
# A file that may grow past this is worth a thread and buffers of its own.
_LARGE_BYTES = 64 << 20


class LocalDirectory(Directory):
    """Writes each file under a temporary name and renames it when complete."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.url = path.as_posix()

    def __truediv__(self, name: str) -> LocalDirectory:
        return LocalDirectory(self.path / name)

    @contextmanager
    def open_reader(self, name: str, expected: Entry | None = None, *, end: int = 0) -> Iterator[BinaryIO]:
        with self._translate_errors("read", name), (self.path / name).open("rb") as stream:
            if expected and _to_entry(name, os.fstat(stream.fileno())) != expected:
                raise OSError("it has changed")
            yield stream

    def prefetch(self, name: str) -> None:
        with suppress(OSError), (self.path / name).open("rb", buffering=0) as stream:
            prefetch_file(stream.fileno())

    def read(self, name: str) -> bytes | None:
        with self._translate_errors("read", name), suppress(FileNotFoundError, NotADirectoryError):
            return retry_if_in_use((self.path / name).read_bytes)
        return None

    def get_entry(self, name: str) -> Entry | None:
        return _to_entry(name, status) if (status := self._get_file_status(name)) else None

    def get_version_token(self, name: str) -> str | None:
        return _to_version_token(status) if (status := self._get_file_status(name)) else None

    def get_access(self, name: str) -> Access | None:
        status = self._get_file_status(name) if HAS_MODES else None
        return Access(status.st_mode & 0o777, status.st_uid, status.st_gid) if status else None

    @contextmanager
    def create_pending_file(
        self, name: str, access: Access | None = None, *, size: int = 0, memory: int = 0
    ) -> Iterator[PendingFile]:
        with self._reserve_partial_path(name) as partial:
            stream: BinaryIO = _FlushingFile(_create(partial, access or self.get_access(name)))
            if size > _LARGE_BYTES and memory >= _SEND_BYTES:
                stream = cast(BinaryIO, DirectStream(stream, memory))
            with stream:
                yield _LocalPendingFile(stream, partial, self.path / name)

    @contextmanager
    def open_unsynced_writer(self, name: str) -> Iterator[BinaryIO]:
        path = self.path / name
        with self._translate_errors("write", name):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with _FlushingFile(io.FileIO(path, "x")) as stream:
                    yield stream
                    stream.flush_without_sync()
            except BaseException:
                _remove(path)
                raise

    def fsync(self, names: Iterable[str]) -> None:
        for name in names:
            with (
                self._translate_errors("write", name),
                suppress(FileNotFoundError),
                (self.path / name).open("r+b", 0) as file,
            ):
                os.fsync(file.fileno())

    def create(self, name: str, data: bytes) -> bool:
        with self._reserve_partial_path(name) as partial:
            with _FlushingFile(io.FileIO(partial, "x")) as stream:
                stream.write(data)
            return _rename_exclusively(partial, self.path / name)

    def list_files(self) -> Iterator[Entry]:
        for parent, _, names in os.walk(self.path):
            relative_parent = Path(parent).relative_to(self.path)
            yield from filter(None, (self.get_entry((relative_parent / name).as_posix()) for name in names))

    def list_children(self) -> list[str]:
        with self._translate_errors("list", ""), suppress(FileNotFoundError):
            return sorted(os.listdir(self.path))
        return []

    def move(self, name: str, new_name: str) -> bool:
        source, target = self.path / name, self.path / new_name
        with self._translate_errors("write", new_name), suppress(FileNotFoundError):
            target.parent.mkdir(parents=True, exist_ok=True)
            retry_if_in_use(source.replace, target)
            return True
        return False

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with self._translate_errors("remove", name):
                _remove(self.path / name)

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def _get_file_status(self, name: str) -> os.stat_result | None:
        """A regular file's status, or None. A disk error is raised, since callers discard work if a file is missing."""
        with self._translate_errors("read", name), suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((status := (self.path / name).stat()).st_mode):
                return status
        return None

    @contextmanager
    def _reserve_partial_path(self, name: str) -> Iterator[Path]:
        """A new path beside the file, which is gone afterwards."""
        partial = (self.path / name).with_name(PARTIAL_PREFIX + os.urandom(8).hex())
        with self._translate_errors("write", name):
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield partial
            finally:
                _remove(partial)

    @contextmanager
    def _translate_errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"cannot {verb} {self.path / name}: {format_os_error(error)}") from error


class _LocalPendingFile(PendingFile):
    is_exclusive = True

    def __init__(self, stream: BinaryIO, partial: Path, target: Path) -> None:
        self.stream = stream
        self._partial = partial
        self._target = target
        self._version_token: str | None = None

    def finalize(self) -> str:
        if self._version_token is None:
            self.stream.close()
            # The file system's own clock is so coarse that two files could have the same size and time.
            with suppress(OSError):
                os.utime(self._partial, ns=(time.time_ns(),) * 2)
            self._version_token = _to_version_token(self._partial.stat())
        return self._version_token

    def publish(self, *, replace: bool = True) -> bool:
        self.stream.close()
        if not replace:
            return _rename_exclusively(self._partial, self._target)
        retry_if_in_use(self._partial.replace, self._target)
        return True


def _to_entry(name: str, status: os.stat_result) -> Entry:
    return Entry(name, status.st_size, str(status.st_mtime_ns))


def _to_version_token(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


def _create(path: Path, access: Access | None) -> io.FileIO:
    """A new file that is at no moment open to more people than `access` allows."""
    if access is None:
        return io.FileIO(path, "x")
    file = io.FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600))
    # Only root may give a file away, only a member may give it to a group, and some mounts have no owners or modes.
    for owner, group in ((-1, access.group), (access.owner, -1)):
        with suppress(OSError):
            os.fchown(file.fileno(), owner, group)
    with suppress(OSError):
        same_group = os.fstat(file.fileno()).st_gid == access.group
        # If the group could not be kept, the new group gets only the rights that everyone else had.
        os.fchmod(file.fileno(), access.mode if same_group else access.mode & 0o707 | (access.mode & 0o7) << 3)
    return file


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        retry_if_in_use(path.unlink)


def _rename_exclusively(source: Path, target: Path) -> bool:
    try:
        try:
            os.link(source, target)
            _remove(source)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL):
                raise
            # FAT and many FUSE mounts have no hard links. This is exclusive too, but the file is briefly empty.
            source.stat()
            target.touch(exist_ok=False)
            retry_if_in_use(source.replace, target)
    except FileExistsError:
        return False
    return True


class _FlushingFile(io.BufferedWriter):
    """Sends its bytes to the disk as they come, and the last of them when it is closed."""

    _dirty_bytes = _unsent_bytes = 0
    _should_skip_sync = False

    def write(self, data: Any, /) -> int:
        for view in split_bytes(data, _SEND_BYTES):
            self._dirty_bytes += super().write(view)
            self._unsent_bytes += len(view)
            if self._dirty_bytes >= FLUSH_BYTES:
                self._sync()
            elif self._unsent_bytes >= _SEND_BYTES:
                self._start_writeback()
        return memoryview(data).nbytes

    def flush_without_sync(self) -> None:
        """Start writeback of the remaining bytes, and skip the fsync on close."""
        self.flush()
        self._start_writeback()
        self._should_skip_sync = True

    def close(self) -> None:
        try:
            # Bytes that went past this stream, directly to the file, may still lie in the disk's own cache.
            if not self.closed and self.tell() and not self._should_skip_sync:
                self._sync()
        finally:
            super().close()

    def _start_writeback(self) -> None:
        # The writer of a zip archive seeks back, to before bytes that are not sent yet.
        start_writeback(self.fileno(), max(0, self.tell() - self._unsent_bytes), self._unsent_bytes)
        self._unsent_bytes = 0

    def _sync(self) -> None:
        self._dirty_bytes = self._unsent_bytes = 0
        self.flush()
        os.fsync(self.fileno())
