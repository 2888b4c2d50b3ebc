"""Compiles all kernels ahead of their use, on all cores, into the user's cache.

With DIRECTORY, it also copies them there, for a wheel or for FIMJOB_KERNELS.
"""

import argparse
import shutil
from pathlib import Path

from fimjob.kernels import cache
from fimjob.system.cpu import get_host_level, get_release_levels
from fimjob.system.limits import count_usable_cores, get_physical_memory, read_container_limits
from fimjob.system.user_cache import get_kernel_cache


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fimjob.kernels.build", description=__doc__)
    parser.add_argument("directory", metavar="DIRECTORY", type=Path, nargs="?")
    parser.add_argument("--host-only", action="store_true", help="give DIRECTORY only this processor's CPU level")
    options = parser.parse_args()
    max_process_count = int(min(read_container_limits()[0], get_physical_memory())) // cache.COMPILER_BYTES
    process_count = max(1, min(count_usable_cores(), max_process_count))
    for level in get_release_levels() if options.directory and not options.host_only else [get_host_level()]:
        cache.compile_archives(cache.list_subpackages(), level, process_count)
        if options.directory:
            options.directory.mkdir(mode=0o755, parents=True, exist_ok=True)
            for subpackage in cache.list_subpackages():
                shutil.copy(get_kernel_cache() / cache.get_archive_name(subpackage, level), options.directory)


if __name__ == "__main__":
    main()
