"""Atomic commit of a result directory, safe against concurrent writers and crashes.

Parts are staged under `_work/`. A job commits by exclusively creating the commit record. The remaining steps are
idempotent, and any process that finds the record may run them: remove the replaced result, move the parts, write
`_summary.json`, remove the record.
"""

from collections.abc import Collection

import msgspec
from msgspec import Struct

from fimjob.errors import StorageError
from fimjob.io.storage import PARTIAL_PREFIX, Access, Directory
from fimjob.spec.summary import Part, Summary, decode_summary, encode_summary

SUMMARY = "_summary.json"
WORK = "_work"
_RECORD = "_commit.json"
# The limit on commit attempts. An attempt fails only if another job committed concurrently.
MAX_ATTEMPTS = 20
# File systems and desktops put these names in a directory that its user sees as empty.
_IGNORED_NAMES = (WORK, "lost+found", ".DS_Store")


class OutputState(Struct, frozen=True):
    """An output directory's committed summary, if any, its unrelated files, and the listed parts that are missing."""

    summary: Summary | None
    other_files: list[str]
    missing_parts: list[str]


class _CommitRecord(Struct, frozen=True):
    summary: Summary
    staging: str
    replaces: list[Part]
    access: Access | None = None


def get_staged_name(part: str) -> str:
    """A part's name until the commit. The suffix hides it from tools that search for Parquet files."""
    return f"{part}.staged"


def scan_output(directory: Directory) -> OutputState:
    """Return the state of `directory`, after completing any commit in progress."""
    for _ in range(MAX_ATTEMPTS):
        names = _list_names(directory)
        if _RECORD in names:
            finish(directory)
            continue
        summary = read_summary(directory) if SUMMARY in names else None
        if not names or _list_names(directory) == names:
            parts = set(summary.parts if summary else ())
            return OutputState(summary, sorted(names - parts - {SUMMARY}), sorted(parts - names))
    raise create_contention_error(directory)


def create_contention_error(directory: Directory) -> StorageError:
    """Create the error for a directory that changed during each of `MAX_ATTEMPTS` attempts."""
    return StorageError(f"cannot commit to {directory.url}: it keeps changing, or its listing does not match its files")


def read_summary(directory: Directory) -> Summary | None:
    """The summary of the result in a directory, if there is one."""
    data = directory.read(SUMMARY)
    return None if data is None else decode_summary(data, f"{directory.url}/{SUMMARY}")


def publish(directory: Directory, summary: Summary, staging: str, replaces: Summary | None) -> bool:
    """Commit the parts in `_work/<staging>`, replacing the result `replaces`. Return False if another commit came
    first.
    """
    if not _has_all_parts(directory, summary.parts, staging):
        raise StorageError(f"parts of the result were removed from {directory.url}/{WORK} before the job ended")
    record = _CommitRecord(summary, staging, replaces.parts if replaces else [], directory.get_access(SUMMARY))
    return directory.create(_RECORD, msgspec.json.encode(record)) and _apply(directory, record)


def finish(directory: Directory) -> None:
    """Finish the commit that is under way, if any."""
    if (data := directory.read(_RECORD)) is None:
        return
    try:
        record = msgspec.json.decode(data, type=_CommitRecord)
    except msgspec.DecodeError as error:
        raise StorageError(f"{directory.url}/{_RECORD} is damaged; remove it if no job is writing there") from error
    _apply(directory, record)


def _apply(directory: Directory, record: _CommitRecord) -> bool:
    parts = record.summary.parts
    current_summary = read_summary(directory)
    applied = current_summary is not None and current_summary.parts == parts
    # Any other summary means that another job committed after this one's scan, which invalidates the record.
    if (current_summary is None or current_summary.parts == record.replaces) and _has_all_parts(
        directory, parts, record.staging
    ):
        directory.remove([SUMMARY, *record.replaces] if current_summary else record.replaces)
        for part in parts:
            directory.move(f"{WORK}/{record.staging}/{get_staged_name(part)}", part)
        with directory.open_writer(SUMMARY, record.access) as stream:
            stream.write(encode_summary(record.summary))
        applied = True
    directory.remove([_RECORD])
    return applied


def _has_all_parts(directory: Directory, parts: Collection[str], staging: str) -> bool:
    # List the staging directory first, so that a concurrent move cannot hide a part.
    names = {*(directory / WORK / staging).list_children(), *directory.list_children()}
    return all(part in names or get_staged_name(part) in names for part in parts)


def _list_names(directory: Directory) -> set[str]:
    return {
        name for name in directory.list_children() if name not in _IGNORED_NAMES and not name.startswith(PARTIAL_PREFIX)
    }
