"""A memory limit that the kernel enforces, as in a container. It needs root, or a delegated cgroup."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def limit_memory(limit_bytes: int) -> Iterator[list[object]]:
    """Yield a prefix that runs a command under the limit. The new cgroup is inside ours, whose limits still hold."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    cgroup_paths = {controller: path.lstrip("/") for _, controller, path in entries}
    if "memory" in cgroup_paths:
        parent = Path("/sys/fs/cgroup/memory", cgroup_paths["memory"])
        limits = {"memory.limit_in_bytes": limit_bytes, "memory.swappiness": 0}
    else:
        parent = Path("/sys/fs/cgroup", cgroup_paths[""])
        limits = {"memory.max": limit_bytes, "memory.swap.max": 0}
    group = parent / f"fimjob-bench-{os.getpid()}"
    group.mkdir()
    try:
        for name, value in limits.items():
            (group / name).write_text(str(value))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        # the children of a killed command exit asynchronously
        while (group / "cgroup.procs").read_text():
            time.sleep(0.05)
        group.rmdir()
