"""Normalizes local paths to forward slashes on every system, so that they can be split and compared like URLs."""

import os


def is_url(path: str) -> bool:
    """On Windows, `C://data` is a path on a drive."""
    return "://" in path and not os.path.splitdrive(path)[0]


def to_forward_slashes(path: str) -> str:
    """A local path with `/` between its names. Outside Windows, a backslash is part of a name."""
    return path.replace(os.sep, "/")


def resolve_real_path(path: str) -> str:
    """The absolute path without links."""
    return to_forward_slashes(os.path.realpath(path))
