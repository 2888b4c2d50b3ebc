"""The directory `_run-<job>-<identity>-<owner>` under `work_dir`, where a run keeps its blobs and its journal.

On one machine the owner is random and the run locks the directory. So two runs of a job are isolated, and a later run
can detect that an earlier one has died. Pods and object stores have no locks, so all their attempts use the owner
`shared`.

`work_dir` may hold the user's own files, so a subdirectory is modified only if a run provably created it: a shared one
has this job's digest in its name, and any other has a lock file that contains the directory's name.
"""

import os
import re
import threading
import time
from contextlib import suppress
from typing import BinaryIO

from fimjob.errors import StorageError
from fimjob.io.storage import Directory, LocalDirectory
from fimjob.system import locks
from fimjob.system.files import format_os_error

# How long the user's cache keeps a killed run's work.
RETENTION_SECONDS = 2 * 24 * 3600

_SHARED = "shared"
_RUN_NAME = re.compile(r"_run-\w+-\w+-\w+")


class WorkDirectory:
    """One run's directory. `identity` digests all that tasks depend on, or is None if the job cannot resume.

    Nothing is created until `open` is called. `cached` is set if `root` is the user's cache, which all jobs share.
    """

    def __init__(
        self, root: Directory, job_digest: str, identity: str | None, *, shared: bool, cached: bool = False
    ) -> None:
        self._root = root
        self._is_in_cache = cached
        self._job_prefix = f"_run-{job_digest[:12]}-"
        self._prefix = f"{self._job_prefix}{(identity or os.urandom(8).hex())[:16]}-"
        self._shared = shared or not isinstance(root, LocalDirectory)
        self._name = self._prefix + (_SHARED if self._shared else os.urandom(4).hex())
        self._lock_file: BinaryIO | None = None
        self._opened = self._closed = False
        self._mutex = threading.Lock()

    @property
    def url(self) -> str:
        return (self._root / self._name).url

    def acquire_previous(self) -> Directory | None:
        """Acquire the directory of an earlier attempt, if there is one, and remove those that cannot be resumed."""
        for name in self._list_runs():
            if name.startswith(self._prefix) and not self._opened and self._try_acquire(name):
                self._name = name
                self._opened = True
            elif name != self._name and self._is_stale(name):
                self._remove_abandoned(name)
        return self._root / self._name if self._opened else None

    def open(self) -> Directory:
        """Return the directory, creating it if necessary."""
        with self._mutex:
            if self._closed:
                raise StorageError("the job has ended")
            if not self._opened and not self._shared:
                self._create()
            self._opened = True
            return self._root / self._name

    def close(self, *, keep: bool, succeeded: bool = False) -> None:
        """Remove the directory unless `keep`. If the job `succeeded`, also remove those of dead runs."""
        with self._mutex:
            self._closed = True
        with suppress(StorageError):
            if self._opened and not keep:
                # Remove the journal first, so that a crash here leaves no journal that references missing blobs.
                (self._root / self._name / "journal").clear()
                _remove(self._root / self._name, self._lock_file)
            for name in self._list_runs() if succeeded and not self._is_in_cache else ():
                self._remove_abandoned(name)
        if self._lock_file:
            self._lock_file.close()

    def _create(self) -> None:
        """Create and lock the directory.

        The name is written after locking, or another run would consider it abandoned.
        """
        directory = self._root / self._name
        directory.write("lock", b"")
        if file := _lock(directory):
            self._lock_file = file
            try:
                os.write(file.fileno(), self._name.encode())
                os.fsync(file.fileno())
            except OSError as error:
                file.close()
                directory.clear()
                raise StorageError(f"cannot write {directory.url}/lock: {format_os_error(error)}") from error

    def _list_runs(self) -> list[str]:
        return [
            name for name in self._root.list_children() if _RUN_NAME.fullmatch(name) and self._is_run_directory(name)
        ]

    def _is_run_directory(self, name: str) -> bool:
        if name.endswith(_SHARED):
            return name.startswith(self._job_prefix)
        with suppress(StorageError):
            lock = self._root.get_entry(f"{name}/lock")
            if lock and lock.size == len(name):
                # Windows denies this read while the run is alive, and such a directory must not be modified anyway.
                with self._root.open_reader(lock.name) as file:
                    return file.read() == name.encode()
            # Only fimjob writes to its cache. A lock file there stays empty if its run died before locking it.
            return self._is_in_cache and lock is not None and int(lock.stamp) / 1e9 < time.time() - RETENTION_SECONDS
        return False

    def _try_acquire(self, name: str) -> bool:
        if self._shared or name.endswith(_SHARED):
            return name == self._name
        if (file := _lock(self._root / name)) is None:
            return False
        # The directory's owner may have removed it since it was listed.
        if file.read() != name.encode():
            file.close()
            return False
        self._lock_file = file
        return True

    def _is_stale(self, name: str) -> bool:
        """Return whether the directory is this job's under another identity, has no journal, or has expired in the
        cache.
        """
        if name.endswith(_SHARED) or not isinstance(directory := self._root / name, LocalDirectory):
            return False
        if name.startswith(self._job_prefix) and not name.startswith(self._prefix):
            return True
        try:
            return self._is_in_cache and (directory.path / "journal").stat().st_mtime < time.time() - RETENTION_SECONDS
        except OSError:
            return True

    def _remove_abandoned(self, name: str) -> None:
        directory = self._root / name
        if name.endswith(_SHARED):
            directory.clear()
        elif lock := _lock(directory):
            _remove(directory, lock)


def _remove(directory: Directory, lock: BinaryIO | None) -> None:
    """Remove `directory`. Windows keeps the lock file until it is closed, so it is truncated first to disown it."""
    directory.clear()
    if lock:
        with suppress(OSError), lock:
            lock.truncate(0)
        directory.clear()


def _lock(directory: Directory) -> BinaryIO | None:
    """Lock the directory and return its lock file. Return None if a live run holds the lock, or locking fails."""
    with suppress(OSError):
        return locks.lock_file(directory.path / "lock") if isinstance(directory, LocalDirectory) else None
    return None
