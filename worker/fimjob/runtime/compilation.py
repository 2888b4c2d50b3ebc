"""Compiles the missing kernels before a job allocates anything, so that the compiler fits inside `memory`.

An installed package has its kernels. They are missing in an editable install, or on a processor that matches none.
"""

from fimjob.errors import NotEnoughMemory
from fimjob.kernels import cache
from fimjob.kernels.compiler.loader import require_executable_memory
from fimjob.plan.memory import MIB, Budget
from fimjob.runtime.listener import Listener
from fimjob.system.cpu import get_host_level
from fimjob.system.memory import get_resident_bytes


def compile_missing_kernels(budget: Budget, listener: Listener) -> None:
    """Start as many compiler processes as fit in `budget` beside this process. Raise if none fits."""
    require_executable_memory()
    if not (missing := [name for name in cache.list_subpackages() if cache.find_archive(name) is None]):
        return
    # What exceeds the reserve is a Python caller's own data, which `memory` does not cover.
    max_process_count = (
        budget.allowed_bytes - min(get_resident_bytes(), budget.reserved_bytes)
    ) // cache.COMPILER_BYTES
    if max_process_count < 1:
        raise NotEnoughMemory(
            f"{budget.allowed_bytes // MIB}Mi of memory is too little to compile the kernels, which this "
            "installation lacks for this processor; set `memory` to at least "
            f"{-(-(budget.reserved_bytes + cache.COMPILER_BYTES) // MIB)}Mi for one run, or first run: python "
            "-m fimjob.kernels.build"
        )
    listener.on_note("Compiling the kernels for this machine. This happens once, and may take a minute.", False)
    process_count = min(budget.threads, max_process_count)
    cache.compile_archives(missing, get_host_level(), process_count, lambda done: listener.on_progress("compile", done))
    listener.on_progress("compile", 1.0)
