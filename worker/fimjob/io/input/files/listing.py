"""Selects a job's data files among those that its input paths match."""

import functools
import hashlib
import os
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from fimjob.errors import InvalidInput, StorageError
from fimjob.io.input.files.file import STDIN, File
from fimjob.io.input.files.file_types import find_non_data_files, get_file_type
from fimjob.io.input.files.lakes import DeltaSnapshot, read_snapshot
from fimjob.io.input.files.paths import find_files
from fimjob.io.storage import open_directory
from fimjob.messages import format_count
from fimjob.spec.job import Job
from fimjob.spec.quantity import parse_memory
from fimjob.system.paths import is_url, resolve_real_path

__all__ = ["STDIN", "File", "Listing", "compute_fingerprint", "list_files", "list_input"]


class Listing(NamedTuple):
    """The files that hold a job's baskets, and notes for the user on how they were chosen."""

    files: list[File]
    notes: list[str]


class _SnapshotCache(dict[str, DeltaSnapshot]):
    """Lake table snapshots by root directory. Each is read once, when `job` first needs it."""

    def __init__(self, job: Job | None = None) -> None:
        self.job = job

    def load_snapshot(self, root: str, lake_format: str) -> DeltaSnapshot:
        if root not in self:
            memory = self.job.workers.memory if self.job else None
            self[root] = read_snapshot(root, lake_format, None if memory is None else parse_memory(memory))
        return self[root]


# A run lists its input several times, and must see one version of a table despite concurrent commits.
_recent_runs: deque[_SnapshotCache] = deque(maxlen=8)


def list_files(paths: Sequence[str]) -> list[File]:
    """List each data file once, in a deterministic order, without filtering by file type or excluding outputs."""
    snapshots = _SnapshotCache()
    return _select_data_files([_find_input_files(path, snapshots) for path in paths]).files


def list_input(job: Job) -> Listing:
    """List the job's input files, excluding its output. The files of each path must have one file type."""
    snapshots = next((run for run in list(_recent_runs) if run.job is job), None)
    return _list_input(job, snapshots or _SnapshotCache(job))


def compute_fingerprint(job: Job) -> str | None:
    """Return a digest that changes when any input file does, or None for Python data and pipes.

    This starts a run: `list_input` then returns for `job` the lake table versions that the digest covers.
    """
    if not job.input.paths:
        return None
    files = _list_input(job, _SnapshotCache(job)).files + (list_files(job.table_paths) if job.table_paths else [])
    if any(file.version_token is None for file in files):
        return None
    return hashlib.sha256(repr([(file.path, file.size, file.version_token) for file in files]).encode()).hexdigest()


def _list_input(job: Job, snapshots: _SnapshotCache) -> Listing:
    is_new = not snapshots
    matches = [_find_input_files(path, snapshots, _build_output_predicate(job, path)) for path in job.input.paths]
    if is_new and snapshots:
        _recent_runs.appendleft(snapshots)
    files, notes = _select_data_files(matches)
    selected = set(files)
    for path, path_files in zip(job.input.paths, matches, strict=True):
        _require_single_file_type(path, [file for file in path_files if file in selected])
    versions = (
        f"version {table.version.partition('@')[2]} of the Delta table {root}" for root, table in snapshots.items()
    )
    return Listing(files, [*notes, *(f"Read {version}." for version in versions)])


def _find_input_files(
    path: str, snapshots: _SnapshotCache, is_output: Callable[[File], bool] = lambda file: False
) -> list[File]:
    matches = find_files(path, snapshots.load_snapshot)
    if not matches:
        raise InvalidInput(f"there is no file at {path}; in a directory, names that start with _ or . are skipped")
    if not (files := [file for file in matches if not is_output(file)]):
        raise InvalidInput(f"the input {path} contains only the job's own `output`; set another `output` path")
    return files


def _build_output_predicate(job: Job, path: str) -> Callable[[File], bool]:
    """Return a predicate for the job's result files under `path`. Its other files have hidden names."""
    # An input at or inside the output path stays listed, so that the destination can reject it.
    if job.output.path is None or f"{_normalize_path(path)}/".startswith(f"{_normalize_path(job.output.path)}/"):
        return lambda file: False
    # A symlink's own name is not resolved, because a link to a result is an explicit request to read it.
    normalize_directory = functools.cache(_normalize_path)

    def normalize_parent(file_path: str) -> str:
        directory, name = os.path.split(file_path)
        return f"{normalize_directory(directory or '.')}/{name}/"

    outputs = (f"{_normalize_path(job.output.path)}/", normalize_parent(job.output.path))
    return lambda file: normalize_parent(file.path).startswith(outputs)


def _normalize_path(path: str) -> str:
    """Return the canonical form of `path`, which is equal for all paths to the same file."""
    return path.rstrip("/") if is_url(path) or path == STDIN else resolve_real_path(os.path.expanduser(path))


def _select_data_files(matches: Sequence[list[File]]) -> Listing:
    if not matches:
        raise InvalidInput("no input was given")
    all_files = list(chain.from_iterable(matches))
    # Resolving a path is slow, and only files of one size and version can be the same.
    version_counts = Counter((file.size, file.version_token) for file in all_files)
    files: dict[str, File] = {}
    for file in all_files:
        is_unique = file.lake or version_counts[file.size, file.version_token] == 1
        files.setdefault(file.path if is_unique else _normalize_path(file.path), file)
    skipped = find_non_data_files(
        [file.path for file in files.values() if file.version_token is not None], _read_first_line
    )
    note = f"Skipped {format_count(len(skipped), 'file')} of documents or checksums: {_format_paths(sorted(skipped))}."
    return Listing([file for file in files.values() if file.path not in skipped], [note] if skipped else [])


def _read_first_line(path: str) -> str:
    directory, name = os.path.split(path)
    with suppress(StorageError), open_directory(directory or ".").open_reader(name) as stream:
        return stream.readline(4096).decode(errors="replace").rstrip("\r\n")
    return ""


def _require_single_file_type(path: str, files: list[File]) -> None:
    paths_by_type: dict[str, list[str]] = {}
    for file in files:
        if file.size:
            paths_by_type.setdefault(".parquet" if file.lake else get_file_type(file.path), []).append(file.path)
    if len(paths_by_type) > 1:
        type_list = "; ".join(
            f"{file_type or 'no extension'} ({_format_paths(paths)})" for file_type, paths in paths_by_type.items()
        )
        raise InvalidInput(
            f"{path} holds files of {len(paths_by_type)} kinds, and not all of them may be data: {type_list}. "
            "Name the data by a glob that ends in its extension. To read several kinds, give a path or glob for each."
        )


def _format_paths(paths: Sequence[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "")
