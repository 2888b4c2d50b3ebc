"""Directories in the user's cache for results that outgrow a Python call's memory."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fimjob.errors import StorageError
from fimjob.io.output.commit.directory import WORK
from fimjob.system.locks import lock_file
from fimjob.system.user_cache import get_user_cache

_PREFIX = "result-"
# A new directory is not locked at once, so other processes leave it alone for this long.
_GRACE_SECONDS = 60


@contextmanager
def create_result_directory() -> Iterator[str]:
    """Create a temporary directory, locked while in use. First remove those left by killed processes."""
    for existing_directory in get_user_cache().glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if existing_directory.stat().st_mtime < time.time() - _GRACE_SECONDS:
                _lock_directory(str(existing_directory)).close()
                shutil.rmtree(existing_directory)
    try:
        path = tempfile.mkdtemp(prefix=_PREFIX, dir=get_user_cache())
    except OSError as error:
        raise StorageError(f"cannot keep the result in {get_user_cache()}: {error.strerror}; set `output`") from error
    owner_pid = os.getpid()
    try:
        with _lock_directory(path):
            yield path
    finally:
        # A forked child also comes here when it exits, while its parent still needs the directory.
        if os.getpid() == owner_pid:
            shutil.rmtree(path, ignore_errors=True)


def _lock_directory(directory: str) -> BinaryIO:
    # NFS cannot lock a directory, so a file is locked. It lies in the work directory, which the commit ignores.
    os.makedirs(os.path.join(directory, WORK), exist_ok=True)
    return lock_file(Path(directory, WORK, "lock"), create=True)
