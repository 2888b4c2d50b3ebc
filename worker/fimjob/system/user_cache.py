"""The user's cache directory, which holds compiled kernels and default work directories."""

import functools
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
lazy import tempfile

lazy import platformdirs

from fimjob.errors import StorageError


@functools.cache
def get_user_cache() -> Path:
    """The user's cache directory, or a private temporary directory if that is not writable."""
    with suppress(OSError, RuntimeError):
        # The variable also applies on systems with another convention, so that one setting moves the cache anywhere.
        configured = Path(os.environ.get("XDG_CACHE_HOME", ""), "fimjob")
        directory = configured if configured.is_absolute() else platformdirs.user_cache_path("fimjob", appauthor=False)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return _create_temporary_cache()


@functools.cache
def get_kernel_cache() -> Path:
    """The directory for this user's machine code. No other user owns it or its parent, or can write to either."""
    with suppress(OSError):
        if is_trusted(get_user_cache().stat()):
            (directory := get_user_cache() / "machine-code").mkdir(mode=0o700, exist_ok=True)
            if is_trusted(directory.stat()) and os.access(directory, os.W_OK):
                return directory
    return _create_temporary_cache()


def is_trusted(status: os.stat_result) -> bool:
    """Whether only this user and root can modify a file. Windows has no mode bits, and its profiles are private."""
    return sys.platform == "win32" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def _create_temporary_cache() -> Path:
    try:
        if sys.platform != "win32":
            directory = Path(tempfile.gettempdir(), f"fimjob-{os.geteuid()}")
            directory.mkdir(mode=0o700, exist_ok=True)
            status = directory.lstat()
            if stat.S_ISDIR(status.st_mode) and is_trusted(status) and os.access(directory, os.W_OK):
                return directory
        return Path(tempfile.mkdtemp(prefix="fimjob-"))
    except OSError as error:
        raise StorageError("found no writable cache directory; set XDG_CACHE_HOME to one") from error
