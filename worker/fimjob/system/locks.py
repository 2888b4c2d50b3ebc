"""Exclusive locks on files. The system releases a lock when its process dies, so a free lock shows a dead owner."""

import errno
from pathlib import Path
from typing import BinaryIO

lazy from filelock import lock_descriptor


def lock_file(path: Path, *, create: bool = False, wait: bool = False) -> BinaryIO:
    """Open the file and lock it until it is closed. Without `wait`, raise `BlockingIOError` if it is already locked.

    On Windows, no other process can read the file while it is locked, nor remove it or rename its directory while it is
    open.
    """
    file = path.open("ab" if create else "r+b")
    try:
        if not lock_descriptor(file.fileno(), blocking=wait):
            raise BlockingIOError(errno.EWOULDBLOCK, "the lock is held", str(path))
    except BaseException:
        file.close()
        raise
    return file
