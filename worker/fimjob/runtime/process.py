"""Sets up the command's process, or a pod's, for one job. A Python caller's process is left as it is."""

import importlib
import os
import sys

from fimjob.plan.memory import MIB, Budget
from fimjob.runtime.compilation import compile_missing_kernels
from fimjob.runtime.limits import compute_budget
from fimjob.runtime.listener import Listener
from fimjob.spec.job import Job
from fimjob.system import memory
from fimjob.system.imports import UNUSED_MODULES, freeze_new_objects, hide_modules, import_arrow_compute
from fimjob.system.process import schedule_exit_on_signal

# A stopped job must end within two seconds, but a request to an object store that is down can block for minutes.
STOP_SECONDS = 1.8


def prepare_process(
    job: Job, listener: Listener | None = None, *, pod: bool = False, stop_exit_code: int = 130
) -> None:
    """Compile any missing kernels, and configure allocators and thread pools unless numpy is already imported.

    `stop_exit_code` is the exit code if the process must be terminated by force after a signal.
    """
    budget = compute_budget(job, pod=pod)
    with freeze_new_objects():
        compile_missing_kernels(budget, listener or Listener())
    if "numpy" not in sys.modules:
        _configure_allocators(budget)
        # Arrow sizes its pool by OpenMP's variable. No kernel uses BLAS, whose threads take time to start.
        threads = str(budget.threads)
        os.environ.update(OMP_NUM_THREADS=threads, ARROW_IO_THREADS=threads, TOKIO_WORKER_THREADS=threads)
        os.environ.update(OPENBLAS_NUM_THREADS="1")
        schedule_exit_on_signal(STOP_SECONDS, stop_exit_code)
        _import_engine()


def _configure_allocators(budget: Budget) -> None:
    memory.use_system_allocator()
    if budget.allowed_bytes < 2048 * MIB:
        # Blobs reuse freed memory, which is fast. Anything larger goes back to the system as soon as it is freed.
        memory.use_single_heap()
        memory.set_heap_thresholds(mmap_bytes=5 * MIB, trim_bytes=16 * MIB)
    else:
        memory.set_heap_thresholds(mmap_bytes=32 * MIB, trim_bytes=min(budget.task_bytes // 4, 512 * MIB))


def _import_engine() -> None:
    with freeze_new_objects(), hide_modules(*UNUSED_MODULES, "yaml"):
        import_arrow_compute()
        importlib.import_module("fimjob.runtime.execute")
