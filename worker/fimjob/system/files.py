"""File operations that differ between operating systems: the page cache, modes, and files that are open elsewhere."""

import errno
import os
import sys
import time
from collections.abc import Callable
lazy import fcntl

# Direct writes must start and end at a multiple of this, in memory and in the file.
ALIGNMENT = 4096
# On Windows a file has no mode bits, and inherits its access list from its directory.
HAS_MODES = sys.platform != "win32"

_READAHEAD_BYTES = 512 << 10
# Windows cannot rename, replace or remove an open file, and virus scanners briefly open each new file.
_RETRY_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7) if sys.platform == "win32" else ()


def retry_if_in_use[T](action: Callable[..., T], *arguments: object) -> T:
    """Call `action` on a file.

    On Windows, retry after a `PermissionError`, which may only mean that the file is open.
    """
    for delay in _RETRY_DELAYS:
        try:
            return action(*arguments)
        except PermissionError:
            time.sleep(delay)
    return action(*arguments)


def format_os_error(error: OSError) -> str:
    """Return the cause of a failed file operation, for an error message."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full"
    if _RETRY_DELAYS and isinstance(error, PermissionError):
        return "another program has it open, or permission is denied"
    return error.strerror or str(error)


def is_broken_pipe(error: OSError) -> bool:
    """Return whether a write failed because the pipe's reader has closed it."""
    return error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL)


def prefetch_file(descriptor: int) -> None:
    """Start an asynchronous read of the entire file into the page cache."""
    if sys.platform == "linux":
        # The kernel limits the size of one readahead request.
        for start in range(0, os.fstat(descriptor).st_size, _READAHEAD_BYTES):
            os.posix_fadvise(descriptor, start, _READAHEAD_BYTES, os.POSIX_FADV_WILLNEED)


def start_writeback(descriptor: int, start: int, size: int) -> None:
    """Start an asynchronous writeback of a byte range to the disk."""
    if sys.platform == "linux":
        # For dirty pages, this flag only starts the writeback.
        os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_DONTNEED)


def write_direct(descriptor: int, data: memoryview) -> int:
    """Write `data` with O_DIRECT, bypassing the page cache. Return the bytes written, or 0 if that is unsupported."""
    if sys.platform != "linux":
        return 0
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
        return os.write(descriptor, data)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
