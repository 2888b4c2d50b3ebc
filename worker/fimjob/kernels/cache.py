"""Finds compiled kernels, and compiles the missing ones in child processes, without importing numpy or Numba.

One archive file holds the object code of one subpackage of `kernels` for one CPU level. Its name has a hash of
everything that the code depends on: the source of that subpackage, of `common` and of `compiler`, the CPU level and
bounds checking. The code calls only the C library and Python's stable ABI, so the versions of Python, numpy and Numba
are not in the hash. An archive that is unreadable or fails its checksum counts as missing.
"""

import functools
import hashlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
lazy import subprocess

import msgspec

from fimjob.errors import FimjobError, InvalidInput
from fimjob.system.cpu import CpuLevel, get_host_level
from fimjob.system.process import run_modules
from fimjob.system.sources import read_sources
from fimjob.system.user_cache import get_kernel_cache, is_trusted

# Object files, by the qualified name of their kernel.
Archive = dict[str, bytes]

SOURCE_DIRECTORY = Path(__file__).parent
# The environment variable that names an output directory of `python -m fimjob.kernels.build`.
DIRECTORY_VARIABLE = "FIMJOB_KERNELS"
# An upper bound on the peak resident size of one compiler process.
COMPILER_BYTES = 240 << 20

_CHECKSUM_BYTES = 4
_loaded_archives: dict[str, Archive] = {}


@functools.cache
def list_subpackages() -> list[str]:
    """The subpackages that define kernels. Those with the most source, which compile slowest, come first."""
    names = {path.parent.name for path in SOURCE_DIRECTORY.glob("*/__init__.py")} - {"compiler"}
    return sorted(names, key=lambda name: (-len(read_sources(SOURCE_DIRECTORY / name)), name))


@functools.cache
def get_archive_name(subpackage: str, level: CpuLevel) -> str:
    """The file name for the source as this process first read it, which a later upgrade does not change."""
    settings = (level.cpu, level.extra_features, os.environ.get("NUMBA_BOUNDSCHECK", "0"))
    source = b"".join(read_sources(SOURCE_DIRECTORY / name) for name in ("compiler", "common", subpackage))
    key = hashlib.sha256(ascii(settings).encode() + source).hexdigest()[:16]
    return f"{subpackage}-{sys.platform}-{level.name}-{key}"


def find_archive(subpackage: str) -> Archive | None:
    """The archive for this processor: from the installed package, `FIMJOB_KERNELS` or the user's cache."""
    if subpackage not in _loaded_archives:
        name = get_archive_name(subpackage, get_host_level())
        # The installed package's archives are as trustworthy as its source, whoever owns them.
        archive = read_archive(SOURCE_DIRECTORY / "precompiled" / name, check_owner=False)
        if archive is None and (directory := _get_configured_directory()):
            archive = read_archive(directory / name)
        if archive is None and (archive := read_archive(get_kernel_cache() / name)) is None:
            return None
        _loaded_archives[subpackage] = archive
    return _loaded_archives[subpackage]


def load_archive(subpackage: str) -> Archive:
    """The archive for this processor, which is compiled first if it is missing."""
    if find_archive(subpackage) is None:
        compile_archives([subpackage], get_host_level())
    if (archive := find_archive(subpackage)) is None:
        raise FimjobError(f"cannot read the compiled kernels in {get_kernel_cache()}; set XDG_CACHE_HOME elsewhere")
    return archive


def read_archive(path: Path, *, check_owner: bool = True) -> Archive | None:
    """The archive at `path`, or None if it is missing, corrupt, or writable by another user."""
    with suppress(OSError, msgspec.DecodeError), path.open("rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        payload = file.read()
        if checksum == _compute_checksum(path, payload) and (not check_owner or is_trusted(os.fstat(file.fileno()))):
            return msgspec.msgpack.decode(payload, type=Archive)
    return None


def write_archive(path: Path, archive: Archive) -> None:
    """Write `archive` atomically, since another process may be reading `path`."""
    payload = msgspec.msgpack.encode(archive)
    temporary_path = path.with_name(f".{os.urandom(8).hex()}")
    try:
        temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
        temporary_path.chmod(0o644)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def compile_archives(
    subpackages: Iterable[str],
    level: CpuLevel,
    process_count: int = 1,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> None:
    """Compile the archives of `subpackages` that the user's cache lacks, each in a child process.

    The compiler never runs in the caller's process, which would not get its memory back.
    """
    paths = {name: get_kernel_cache() / get_archive_name(name, level) for name in subpackages}
    commands = [
        ["fimjob.kernels.compiler", name, str(path)] for name, path in paths.items() if read_archive(path) is None
    ]
    # Numba reads its target from the environment, once per process.
    variables = {"NUMBA_CPU_NAME": level.cpu, "NUMBA_CPU_FEATURES": level.extra_features, "NUMBA_DISABLE_JIT": "0"}
    variables |= {"OPENBLAS_NUM_THREADS": "1"}
    try:
        run_modules(commands, process_count, variables, lambda done_count: on_progress(done_count / len(commands)))
    except subprocess.CalledProcessError as error:
        output = error.output.decode(errors="replace").strip()
        raise FimjobError(f"the kernel compiler failed with exit code {error.returncode}:\n{output}") from None
    except OSError as error:
        raise FimjobError(f"cannot start the kernel compiler with {sys.executable}: {error}") from error


def _get_configured_directory() -> Path | None:
    if not (directory := os.environ.get(DIRECTORY_VARIABLE)) or not os.path.isdir(directory):
        return None
    if not is_trusted(os.stat(directory)):
        raise InvalidInput(
            f"{DIRECTORY_VARIABLE} is {directory}, which another user owns or can write, so its machine code is not "
            f"loaded; make it writable only by you or root, or unset {DIRECTORY_VARIABLE}"
        )
    return Path(directory)


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """The checksum also covers the file name, so that a renamed archive is rejected."""
    return zlib.crc32(payload, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES, "little")
