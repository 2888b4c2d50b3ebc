"""Atomic commit of a single result file, with metadata that identifies the job that wrote it.

Parquet and Arrow files store the summary in the footer. Other formats store it in a hidden sidecar file. The sidecar
records the file's version token (see `PendingFile`), so it is ignored once the file is edited or replaced.

The sidecar is written before the file is published, under a name derived from the token, and then renamed. A published
file therefore always has its sidecar, and a job that loses a race does not modify the winner's.

Object stores have no conditional multipart upload. There a job first creates a lock object for the name, which only one
job can do, and removes it after publishing.
"""

import hashlib
import os
import time
from contextlib import suppress

import msgspec
import pyarrow as pa
from msgspec import Struct

from fimjob.errors import InvalidInput
from fimjob.io.output.formats.syntax import FOOTER_SUFFIXES, get_file_suffix
from fimjob.io.storage import PARTIAL_PREFIX, Directory, PendingFile
from fimjob.spec.summary import Summary

# How long a job with `overwrite` waits for another job's lock before treating it as stale.
LOCK_TIMEOUT_SECONDS = 30.0
_MAX_NAME_BYTES = 200


class SidecarMetadata(Struct, frozen=True):
    """The content of a sidecar file. `mark` is the result file's version token, and `schema` is in Arrow IPC format."""

    mark: str
    summary: Summary
    schema: bytes


def create_sidecar(
    name: str, pending_file: PendingFile, summary: Summary | None, schema: pa.Schema
) -> SidecarMetadata | None:
    """The sidecar for a completely written file. None if there is no summary, or if the file's footer has it."""
    if summary is None or get_file_suffix(name) in FOOTER_SUFFIXES:
        return None
    return SidecarMetadata(pending_file.finalize(), summary, schema.serialize().to_pybytes())


def read_sidecar(directory: Directory, name: str, version_token: str) -> SidecarMetadata | None:
    """Read the sidecar of the file `name`. Return None if none matches `version_token`."""
    # Check the pending name first, so that a concurrent rename cannot hide the sidecar.
    for sidecar_name in (_get_pending_sidecar_name(name, version_token), _get_sidecar_name(name)):
        with suppress(msgspec.DecodeError, UnicodeError):
            sidecar = msgspec.json.decode(directory.read(sidecar_name) or b"", type=SidecarMetadata)
            if sidecar.mark == version_token:
                return sidecar
    return None


def publish(
    directory: Directory,
    name: str,
    pending_file: PendingFile,
    identity: str | None,
    sidecar: SidecarMetadata | None,
    *,
    replace: bool,
) -> bool:
    """Publish `pending_file` as `name`. Return False if that exists and `replace` is false."""
    version_token = pending_file.finalize()
    if sidecar:
        with directory.open_writer(
            _get_pending_sidecar_name(name, version_token), directory.get_access(name)
        ) as stream:
            stream.write(msgspec.json.encode(sidecar))
    if not pending_file.is_exclusive and not _acquire_lock(directory, name, identity, replace=replace):
        directory.remove([_get_pending_sidecar_name(name, version_token)])
        raise InvalidInput(
            f"another job is already writing {directory.url}/{name}, or was stopped as it finished; "
            "set `overwrite` to write there all the same, or choose another `output`"
        )
    # After an error here the sidecar and the lock remain, because an interrupted request may still take effect.
    published = pending_file.publish(replace=replace)
    if not published:
        directory.remove([_get_pending_sidecar_name(name, version_token)])
    elif not sidecar and directory.exists(_get_sidecar_name(name)):
        directory.remove([_get_sidecar_name(name)])
    finish(directory, name, version_token)
    return published


def finish(directory: Directory, name: str, version_token: str) -> None:
    """Release the lock and rename the pending sidecar. Any job may do this if the writer crashed."""
    if directory.exists(_get_lock_name(name)):
        directory.remove([_get_lock_name(name)])
    directory.move(_get_pending_sidecar_name(name, version_token), _get_sidecar_name(name))


def _acquire_lock(directory: Directory, name: str, identity: str | None, *, replace: bool) -> bool:
    """Lock `name`, and return whether to proceed. Runs with one `identity` share the lock, so a killed run blocks no
    rerun.
    """
    owner = (identity or os.urandom(16).hex()).encode()
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while not directory.create(_get_lock_name(name), owner):
        if not replace or time.monotonic() > deadline:
            return replace
        time.sleep(0.5)
    return True


def _get_sidecar_name(name: str) -> str:
    # A long name plus the suffix would exceed the file name limit, so use its digest.
    return f".{name if len(os.fsencode(name)) <= _MAX_NAME_BYTES else _digest(name)}.fimjob"


def _get_pending_sidecar_name(name: str, version_token: str) -> str:
    return PARTIAL_PREFIX + _digest(f"{name}/{version_token}")


def _get_lock_name(name: str) -> str:
    return f".fimjob-claim-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
