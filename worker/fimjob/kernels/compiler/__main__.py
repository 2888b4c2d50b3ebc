"""The compiler process: `python -m fimjob.kernels.compiler SUBPACKAGE PATH` writes one archive. See `cache.py`."""

import gc
import importlib
import pkgutil
import sys
from pathlib import Path

from fimjob.kernels import cache
from fimjob.kernels.compiler.loader import get_entry_name
from fimjob.system.cpu import get_host_level, get_release_levels
from fimjob.system.imports import hide_modules
from fimjob.system.locks import lock_file
lazy from fimjob.kernels.compiler.jit import Kernel
lazy from fimjob.kernels.compiler.machine_code import compile_kernel


def compile_subpackage(subpackage: str) -> cache.Archive:
    package = importlib.import_module(f"fimjob.kernels.{subpackage}")
    module_names = [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    return {
        get_entry_name(value.function): compile_kernel(value.function)
        for module_name in module_names
        for value in list(vars(importlib.import_module(module_name)).values())
        if isinstance(value, Kernel) and value.function.__module__ == module_name
    }


def main() -> None:
    subpackage = sys.argv[1]
    path = Path(sys.argv[2])
    # Python would collect garbage too often, and Numba would import SciPy's linear algebra, which no kernel uses.
    gc.set_threshold(50_000, 10, 10)
    # The lock makes concurrent jobs compile an archive once.
    with lock_file(path.with_suffix(".lock"), create=True, wait=True), hide_modules("scipy"):
        levels = (get_host_level(), *get_release_levels())
        if path.name not in [cache.get_archive_name(subpackage, level) for level in levels]:
            sys.exit("fimjob's source changed after this process imported it; restart the process")
        if cache.read_archive(path) is None:
            archive = compile_subpackage(subpackage)
            try:
                cache.write_archive(path, archive)
            except OSError as error:
                sys.exit(f"cannot write {path}: {error.strerror}; set XDG_CACHE_HOME to another directory")


if __name__ == "__main__":
    main()
