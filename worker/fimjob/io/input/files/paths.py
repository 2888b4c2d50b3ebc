"""Finds the files of one path, directory, glob or URL. Inside a lake table, they come from its snapshot."""

import functools
import glob
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from fimjob.errors import InvalidInput
from fimjob.io.input.files.file import STDIN, File, LakePart
from fimjob.io.input.files.file_types import get_file_type, is_hidden
from fimjob.io.input.files.lakes import (
    FORMAT_BY_RESERVED_DIRECTORY,
    MARKER_DIRECTORIES,
    DeltaSnapshot,
    detect_lake_format,
)
from fimjob.io.storage import open_directory
from fimjob.system.paths import is_url, resolve_real_path, to_forward_slashes


class _LakeSelection(NamedTuple):
    """The files of the lake table at `root` that match `pattern`, a glob split into path segments."""

    root: str
    lake_format: str
    pattern: tuple[str, ...]


def find_files(path: str, load_snapshot: Callable[[str, str], DeltaSnapshot]) -> list[File]:
    """Return the files of `path`, sorted by name. `load_snapshot` takes a lake table's root and format."""
    try:
        matches = set(_FileFinder().find_remote(path) if is_url(path) else _FileFinder().find_local(path))
    except OSError as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
        raise InvalidInput(f"the input {error.filename or path} {cause}") from None
    files = [file for file in matches if isinstance(file, File)]
    lakes = sorted(lake for lake in matches if isinstance(lake, _LakeSelection))
    for lake in lakes:
        files += _iter_snapshot_files(lake, load_snapshot(lake.root, lake.lake_format))
    if lakes and not files:
        raise InvalidInput(f"{path} holds no file of the current version of the Delta table {lakes[0].root}")
    return sorted(files, key=lambda file: file.path)


def _iter_snapshot_files(lake: _LakeSelection, snapshot: DeltaSnapshot) -> Iterator[File]:
    make_lake_part = functools.cache(functools.partial(LakePart, lake.root, snapshot.columns))
    for name, size, partition in snapshot.files:
        if _matches((path := f"{lake.root}/{name}").split("/"), lake.pattern):
            yield File(path, size, snapshot.version, lake=make_lake_part(partition))


class _FileFinder:
    """One file search. It caches lake format detection, so that each directory is checked once."""

    def __init__(self) -> None:
        self._detect_lake_format = functools.cache(detect_lake_format)

    def find_local(self, path: str) -> Iterator[File | _LakeSelection]:
        if path == STDIN:
            yield File(path)
            return
        path = to_forward_slashes(os.path.expanduser(path))
        if os.path.lexists(path) or not glob.has_magic(path):
            yield from self._walk(path)
            return
        names = path.split("/")
        literal_count = _count_literal_segments(names)
        base_path = resolve_real_path("/".join([*names[:literal_count], "."]))
        pattern = (*glob.escape(base_path).rstrip("/").split("/"), *filter(None, names[literal_count:]))
        for match in map(to_forward_slashes, glob.iglob(path, recursive=True)):
            if not any(is_hidden(name) and name not in names for name in match.split("/")):
                yield from self._walk(match, pattern)

    def _walk(
        self, path: str, pattern: tuple[str, ...] = (), outside_lakes: bool = False
    ) -> Iterator[File | _LakeSelection]:
        status = os.stat(path)
        is_directory = stat.S_ISDIR(status.st_mode)
        entries = list(os.scandir(path)) if is_directory else []
        may_be_lake = any(entry.name in MARKER_DIRECTORIES for entry in entries)
        if may_be_lake or (not outside_lakes and (is_directory or _can_be_lake_file(path))):
            resolved_path = resolve_real_path(path)
            if lake := self._find_enclosing_lake(resolved_path if is_directory else os.path.dirname(resolved_path)):
                # The glob is matched against the snapshot's files, which may be newer than this listing.
                is_matched = pattern and _matches(resolved_path.split("/"), pattern)
                yield _LakeSelection(*lake, pattern if is_matched else tuple(glob.escape(resolved_path).split("/")))
                return
        if is_directory:
            for entry in entries:
                if not is_hidden(entry.name):
                    yield from self._walk(to_forward_slashes(entry.path), outside_lakes=not entry.is_symlink())
        elif stat.S_ISREG(status.st_mode):
            yield File(path, status.st_size, _compute_version_token(status))
        else:
            yield File(path)

    def find_remote(self, url: str) -> Iterator[File | _LakeSelection]:
        names = tuple(url.rstrip("/").split("/"))
        if "" in names[2:]:
            raise InvalidInput(f"the input {url} has an empty name: its path must not hold //")
        # As on a disk, the URL is a glob only if no object or directory has exactly that name.
        base_path = "/".join(names)
        escaped_names = tuple(map(glob.escape, names))
        if len(names) > 3 and (entry := open_directory(os.path.dirname(base_path)).get_entry(names[-1])):
            lake = _can_be_lake_file(base_path) and self._find_enclosing_lake(os.path.dirname(base_path))
            yield _LakeSelection(*lake, escaped_names) if lake else File(base_path, entry.size, entry.stamp)
            return
        if names != escaped_names and any(open_directory(base_path).list_files()):
            literal_count = len(names)
            names = escaped_names
        else:
            literal_count = _count_literal_segments(names)
            base_path = "/".join(names[:literal_count])
        files = []
        markers = set()
        for entry in open_directory(base_path).list_files():
            relative_names = entry.name.split("/")
            markers |= {
                ("/".join([base_path, *relative_names[:i]]), name)
                for i, name in enumerate(relative_names)
                if name in MARKER_DIRECTORIES
            }
            if (
                entry.size
                and not any(map(is_hidden, relative_names))
                and _matches(relative_names, names[literal_count:])
            ):
                files.append(File(f"{base_path}/{entry.name}", entry.size, entry.stamp))
        lakes = {
            root: lake_format
            for root, name in sorted(markers)
            if (lake_format := self._detect_lake_format(root) or FORMAT_BY_RESERVED_DIRECTORY.get(name))
        }
        if any(_can_be_lake_file(file.path) for file in files) and (
            lake := self._find_enclosing_lake(os.path.dirname(base_path))
        ):
            lakes[lake[0]] = lake[1]
        for file in files:
            root = (
                next((directory for directory in _iter_ancestors(file.path) if directory in lakes), None)
                if lakes
                else None
            )
            is_named = not _matches(file.path.split("/")[:-1], names)
            yield (
                _LakeSelection(root, lakes[root], names)
                if root and (_can_be_lake_file(file.path) or not is_named)
                else file
            )

    def _find_enclosing_lake(self, directory: str) -> tuple[str, str] | None:
        """Return the root and format of the lake table that is or contains `directory`, or None."""
        return next(
            (
                (root, lake_format)
                for root in _iter_ancestors(directory)
                if (lake_format := self._detect_lake_format(root))
            ),
            None,
        )


def _compute_version_token(status: os.stat_result) -> str:
    """Return a token that changes when a local file is modified or replaced, and is the same in every pod.

    `cp -p`, rsync and tar preserve mtime, but cannot set ctime. Where the two are equal, mtime was not set that way, or
    the file system is a mounted object store, which has no ctime and assigns different inodes on each mount.
    """
    if status.st_ctime_ns == status.st_mtime_ns:
        return str(status.st_mtime_ns)
    return f"{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"


def _can_be_lake_file(path: str) -> bool:
    return get_file_type(path) in (".parquet", ".orc", ".avro", "")


def _iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path` and each parent directory up to the bucket or the root."""
    names = path.split("/")
    return ("/".join(names[:depth]) for depth in range(len(names), 2 if is_url(path) else 1, -1))


def _count_literal_segments(names: Sequence[str]) -> int:
    """Count the path segments before the first one with a wildcard."""
    return next((index for index, name in enumerate(names) if glob.has_magic(name)), len(names))


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether `pattern` matches the path `names` or one of its parent directories."""
    # The added name lets the final ** match when the pattern matches the whole path.
    return PurePosixPath("/".join([*names, "_"])).full_match("/".join([*pattern, "**"]))
