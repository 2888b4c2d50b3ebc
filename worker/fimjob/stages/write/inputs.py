"""Prevents a job from overwriting one of its input files, under any path or link."""

import os
import sys
from collections.abc import Hashable, Iterable
from contextlib import suppress

from fimjob.errors import InvalidInput
from fimjob.io.input.files.listing import STDIN, list_files, list_input
from fimjob.io.storage import Directory, open_directory
from fimjob.spec.job import Job
from fimjob.system.paths import is_url, resolve_real_path


def reject_input_overwrite(job: Job, directory: Directory, names: Iterable[str], *, is_result: bool) -> None:
    """Raise `InvalidInput` if one of the files `names` in `directory`, which the output would replace, is an input.

    The listing of an input directory excludes the job's output. That is correct only for an earlier result
    (`is_result`). Any other file of that name is the user's data, and a link to a result is an intended input.
    """
    replaced = {_get_file_identity(url): url for url in (f"{directory.url}/{name}" for name in names)}
    paths = list(job.input_paths)
    if job.input.paths:
        excluded_locations = set(map(_resolve_location, replaced.values())) if is_result else set()
        paths += [
            file.path for file in list_files(job.input.paths) if _resolve_location(file.path) not in excluded_locations
        ]
        paths += [file.path for file in list_input(job).files]
    if job.table_paths:
        paths += [file.path for file in list_files(job.table_paths)]
    for path in paths:
        if (identity := _get_file_identity(path)) is not None and identity in replaced:
            source = "standard input" if path == STDIN else path
            raise InvalidInput(f"the output {replaced[identity]} is part of the input ({source}); change `output`")


def _resolve_location(path: str) -> tuple[str, str]:
    """Return the resolved parent directory of `path`, and its base name, which is not resolved if it is a link."""
    parent, name = os.path.split(path)
    return open_directory(parent).url if is_url(parent) else resolve_real_path(parent), name


def _get_file_identity(path: str) -> Hashable | None:
    """Return a key that is equal for all paths to one file, or None if the file does not exist."""
    if is_url(path):
        return _resolve_location(path)
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdin.fileno()) if path == STDIN else os.stat(os.path.expanduser(path))
        return status.st_dev, status.st_ino
    return None
