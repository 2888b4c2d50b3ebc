"""Lake tables: directories whose Parquet data files are defined by a log instead of the directory listing."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from fimjob.errors import InvalidInput, NotEnoughMemory, StorageError
from fimjob.extras import require_extra
from fimjob.io.storage import Directory, open_directory
from fimjob.io.storage.aws import S3Settings
from fimjob.plan.memory import MIB, RESERVED_BYTES

StringPairs = tuple[tuple[str, str], ...]

# For each format, its marker subdirectory and a pattern for a file in it. Delta comes first, because a Delta table may
# also write metadata for the other formats.
_MARKERS = {
    "Delta": ("_delta_log", r""),
    "Iceberg": ("metadata", r"(v\d+|\d+-[-0-9a-f]{36})(\.gz)?\.metadata\.json|snap-\d+-.*\.avro$|.{36}-m\d+\.avro$"),
    "Hudi": (".hoodie", r""),
    "Spark Structured Streaming": ("_spark_metadata", r""),
}
MARKER_DIRECTORIES = frozenset(directory for directory, _ in _MARKERS.values())
# The directories whose name alone identifies a table, even if they cannot be listed.
FORMAT_BY_RESERVED_DIRECTORY = {
    directory: lake_format for lake_format, (directory, pattern) in _MARKERS.items() if not pattern
}
# Every Delta log has at least one of these.
_DELTA_LOG_FILES = (f"{0:020}.json", "_last_checkpoint")
# These Delta reader features leave a table's rows exactly those of its Parquet files.
_SUPPORTED_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"}
# Memory for reading a snapshot: bytes per byte of the log's JSON, and per checkpoint entry.
_JSON_MEMORY_FACTOR = 8
_ENTRY_BYTES = 4 << 10


class DataFile(NamedTuple):
    """A file of a snapshot, named relative to the table, and its partition values as text."""

    path: str
    size: int
    partition: StringPairs


class DeltaSnapshot(msgspec.Struct):
    """A Delta table at one `version`. Each of its `columns` is a name and Delta's name for the type."""

    version: str
    columns: StringPairs
    features: list[str]
    files: list[DataFile] = []


def detect_lake_format(url: str) -> str | None:
    """Return the format of the lake table whose root is `url`, or None."""
    for lake_format, (marker, pattern) in _MARKERS.items():
        if not pattern and os.path.isdir(f"{url}/{marker}"):
            return lake_format
        directory = open_directory(url) / marker
        try:
            if any(re.match(pattern, entry.name) for entry in islice(directory.list_files(), 1000)):
                return lake_format
        except StorageError:
            # Permission to read a directory does not imply permission to list its ancestors, so probe known names.
            for name in _DELTA_LOG_FILES if lake_format == "Delta" else ():
                with suppress(StorageError):
                    if directory.get_entry(name):
                        return lake_format
    return None


def read_snapshot(url: str, lake_format: str, memory: int | None) -> DeltaSnapshot:
    """Read the current snapshot. Reject a table whose rows are not exactly those of its current files."""
    if lake_format != "Delta":
        raise InvalidInput(
            f"{url} is an Apache {lake_format} table, which fimjob does not read: its directory may hold uncommitted, "
            "deleted or replaced rows. Export the table to Parquet, or pass its rows from Python as Arrow data."
        )
    require_extra("delta", "deltalake", f"Reading the Delta table {url}")
    if (
        memory is not None
        and (required_bytes := RESERVED_BYTES + _estimate_snapshot_bytes(open_directory(url) / "_delta_log")) > memory
    ):
        raise NotEnoughMemory(
            f"{memory // MIB}Mi of memory is too little for the log of the Delta table {url}; "
            f"set `memory` to at least {-(-required_bytes // MIB)}Mi"
        )
    snapshot = _run_reader(url)
    features = [feature for feature in snapshot.features if feature not in _SUPPORTED_FEATURES]
    if any(re.match(r"/|\w+:/", file.path) for file in snapshot.files):
        features.append("files outside its directory, as a shallow clone does")
    if features:
        raise InvalidInput(
            f"the Delta table {url} uses {' and '.join(features)}, which fimjob does not read. "
            "Export the table to Parquet, or pass its rows from Python as Arrow data."
        )
    return snapshot


def _estimate_snapshot_bytes(log: Directory) -> int:
    version = -1
    entry_count = 0
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        checkpoint = msgspec.json.decode(log.read("_last_checkpoint") or b"")
        version = checkpoint["version"]
        entry_count = max(checkpoint["size"], checkpoint.get("numOfAddFiles") or 0)
    commits = (entry for entry in log.list_files() if re.fullmatch(r"\d+\.json", entry.name))
    commit_bytes = sum(entry.size for entry in commits if int(entry.name.removesuffix(".json")) > version)
    return _ENTRY_BYTES * entry_count + _JSON_MEMORY_FACTOR * commit_bytes


def _run_reader(url: str) -> DeltaSnapshot:
    command = [sys.executable, "-P", str(Path(__file__).with_name("delta_log.py")), url]
    environment = S3Settings().build_environment() if url.startswith("s3:") else dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    with tempfile.TemporaryFile() as lines:
        process = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=lines, stderr=subprocess.PIPE
        )
        if process.returncode:
            # The rest of the object store's response may contain the request's credentials.
            cause = re.sub(r"\x1b\[[\d;]*m|\?\S+", "", process.stderr.decode(errors="replace").split("<")[0])
            cause = " ".join(cause.split()) or f"its reader ended with code {process.returncode}"
            raise InvalidInput(f"cannot read the Delta table {url}: {cause[:500]}")
        lines.seek(0)
        snapshot = msgspec.json.decode(lines.readline(), type=DeltaSnapshot)
        files = map(msgspec.json.Decoder(DataFile).decode, lines)
        interned: dict[StringPairs, StringPairs] = {}
        snapshot.files = [DataFile(unquote(path), size, interned.setdefault(keys, keys)) for path, size, keys in files]
    return snapshot
