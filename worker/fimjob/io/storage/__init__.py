"""Directories with atomic file writes, on a local file system or an object store."""

import os
from pathlib import Path

from fimjob.errors import InvalidInput
from fimjob.io.storage.directory import Access, Directory, Entry, PendingFile
from fimjob.io.storage.local import PARTIAL_PREFIX, LocalDirectory
from fimjob.system.paths import is_url
lazy from fimjob.io.storage.remote import open_remote

__all__ = ["PARTIAL_PREFIX", "Access", "Directory", "Entry", "LocalDirectory", "PendingFile", "open_directory"]


def open_directory(url: str | os.PathLike[str]) -> Directory:
    """The directory at a local path, `s3://bucket/path` or `gs://bucket/path`. Touches no storage."""
    url = os.fspath(url)
    if not is_url(url):
        return LocalDirectory(Path(url).expanduser().absolute())
    if (scheme := url.partition("://")[0]) not in ("s3", "gs"):
        raise InvalidInput(f"{scheme}:// is not supported; use a local path, s3:// or gs://")
    return open_remote(url)
