"""The memory and cores of the machine, and the limits that a container puts on them."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

lazy import psutil


@functools.cache
def get_physical_memory() -> int:
    """The machine's physical memory."""
    if sys.platform != "win32":  # Importing psutil would slow a short job.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return psutil.virtual_memory().total


def count_usable_cores() -> int:
    """The cores that this process may run on, within its container's CPU limit."""
    return max(1, math.ceil(min(os.process_cpu_count() or 1, read_container_limits()[1])))


@functools.cache
def read_container_limits(root: Path = Path("/")) -> tuple[float, float]:
    """The tightest limits on bytes and on cores among this process's cgroups, v1 or v2. Infinite if there is none."""
    memory = cores = math.inf
    for directory in _list_cgroup_directories(root):
        for text in _read_tokens(directory / "memory.max") + _read_tokens(directory / "memory.limit_in_bytes"):
            memory = min(memory, int(text)) if text.isdigit() else memory
        cpu = _read_tokens(directory / "cpu.max") or _read_tokens(directory / "cpu.cfs_quota_us") + _read_tokens(
            directory / "cpu.cfs_period_us"
        )
        if len(cpu) == 2 and cpu[0].isdigit():
            cores = min(cores, int(cpu[0]) / int(cpu[1]))
    return memory, cores


def _list_cgroup_directories(root: Path) -> Iterator[Path]:
    """Yield the directories of this process's cgroups and their ancestors.

    In a container, the root is its own cgroup.
    """
    for line in _read_tokens(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or {"memory", "cpu"} & set(controllers.split(",")):
            group = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / level for level in (group, *group.parents))


def _read_tokens(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
