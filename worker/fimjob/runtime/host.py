"""Runs tasks in this process: on its threads, with its scratch and its shared values."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any
from weakref import WeakValueDictionary

from fimjob.io.scratch import Arrays, Blob, Scratch
from fimjob.plan.execution import plan_execution
from fimjob.plan.memory import MIB, Budget
from fimjob.plan.strategies import StrategySelector
from fimjob.runtime.scheduler import LOCAL_WORKER, Scheduler, TaskHandle, WorkerSlot
from fimjob.spec.job import Job
from fimjob.system import memory

_SMALL_BLOB_BYTES = 1 << 18


class TaskStopped(BaseException):
    """Ends a task whose outcome is no longer needed. It is not an `Exception`, so that a task does not catch it."""


@dataclass(eq=False)
class _SharedValue:
    """Holds a shared value, so that a weak reference can tell whether any task still uses it."""

    value: Any


class TaskHost:
    """The `ExecutionContext` of one process, which runs tasks and caches the values that they share.

    A shared value stays loaded while a running task uses it, and then until another is loaded or a stage starts. The
    last four small ones always stay, since loading them again would slow a small job.
    """

    def __init__(self, job: Job, budget: Budget, scratch: Scratch, data: Any = None) -> None:
        self.job = job
        self.budget = budget
        self.scratch = scratch
        self.data = data
        self.execution_plan = plan_execution(job)
        self._executed_strategies: set[str] = set()
        caller_bytes = memory.get_resident_excess(budget.reserved_bytes)
        # Below this resident size, the next tasks fit even if they can reuse no freed memory.
        self._safe_resident_bytes = caller_bytes + budget.reserved_bytes + budget.cache_bytes // 2 - 32 * MIB
        self._loaded: WeakValueDictionary[tuple[Blob, object], _SharedValue] = WeakValueDictionary()
        self._recent_values: set[_SharedValue] = set()
        self._small_values: deque[_SharedValue] = deque(maxlen=4)
        self._last_task_type: type | None = None
        self._lock = threading.RLock()

    @property
    def strategies(self) -> StrategySelector:
        return StrategySelector(self.execution_plan.overrides, self._executed_strategies)

    def load_shared[T](self, blob: Blob, load: Callable[..., T]) -> T:
        value: T = self.load(blob, load).value
        return value

    def load(self, blob: Blob, load: Callable[..., Any]) -> _SharedValue:
        """Load a shared value, or return the cached one. It stays cached while the returned holder is referenced."""
        with self._lock:
            if (loaded := self._loaded.get((blob, load))) is None:
                self._recent_values.clear()
                self._recent_values.update(self._loaded.values())  # Only those that are still in use are left.
                loaded = self._loaded[blob, load] = _SharedValue(load(*self.scratch.get(blob)))
                if blob.size < _SMALL_BLOB_BYTES:
                    self._small_values.append(loaded)
            self._recent_values.add(loaded)
            return loaded

    def start_stage(self) -> None:
        """Free the memory that the previous stage used."""
        self._recent_values.clear()
        self.scratch.start_stage()
        self._release_memory(self._safe_resident_bytes)
        self._last_task_type = None

    def execute_task(
        self, handle: TaskHandle, has_idle_workers: Callable[[], bool], tick: Callable[[], None] = lambda: None
    ) -> None:
        """Run the handle's task on this thread, and store the outcome or error in `handle`."""
        start = time.perf_counter()
        context = _RunningTaskContext(self, handle, has_idle_workers, tick)
        handle.discard_output = context.scratch.discard_task_blobs
        # A task reuses most of the memory that the previous task of its type freed.
        reusable_bytes = (
            self.budget.threads * self.budget.task_bytes // 2
            if self._last_task_type in (None, type(handle.task))
            else 0
        )
        self._last_task_type = type(handle.task)
        self._release_memory(self._safe_resident_bytes + reusable_bytes)
        try:
            handle.outcome = handle.task.run(context)
        except BaseException as error:
            handle.error = error
            handle.discard_output()
        del context  # Its shared values can now be freed.
        handle.seconds = time.perf_counter() - start

    def _release_memory(self, threshold_bytes: int) -> None:
        """Return freed memory to the system if the resident size exceeds `threshold_bytes`.

        Below it, reuse is faster.
        """
        if memory.get_resident_excess(threshold_bytes):
            memory.release_freed_memory()


class _TaskScratch:
    """A proxy of `Scratch` that tracks one task's blobs, so that they can be freed if its outcome is discarded."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._task_blobs: list[Blob] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scratch, name)

    def put(self, *arrays: Any) -> Blob:
        self._task_blobs.append(blob := self._scratch.put(*arrays))
        return blob

    def put_all(self, array_tuples: Iterable[Arrays]) -> Iterator[Blob]:
        for blob in self._scratch.put_all(array_tuples):
            self._task_blobs.append(blob)
            yield blob

    def discard_task_blobs(self) -> None:
        blobs = self._task_blobs
        self._task_blobs = []
        self._scratch.discard(blobs)


class _RunningTaskContext:
    """The `TaskContext` of one running task. It keeps the shared values that the task has used loaded until it ends."""

    def __init__(
        self, host: TaskHost, handle: TaskHandle, has_idle_workers: Callable[[], bool], tick: Callable[[], None]
    ) -> None:
        self.job = host.job
        self.budget = host.budget
        self.data = host.data
        self.execution_plan = host.execution_plan
        self.strategies = host.strategies
        self.scratch: Any = _TaskScratch(host.scratch)
        self._host = host
        self._handle = handle
        self.has_idle_workers = has_idle_workers
        self._tick = tick
        self._used: dict[tuple[Blob, object], _SharedValue] = {}

    def load_shared[T](self, blob: Blob, load: Callable[..., T]) -> T:
        if (blob, load) not in self._used:
            self._used[blob, load] = self._host.load(blob, load)
        value: T = self._used[blob, load].value
        return value

    def check(self, done: float | None = None) -> None:
        if self._handle.is_stopped:
            raise TaskStopped
        if done is not None:
            self._handle.fraction_done = done
        self._tick()


class WorkerThread:
    """A worker slot whose thread starts with its first task, so that a small job starts no thread.

    The thread is a daemon: a task that is blocked in a library must not keep an interrupted process alive.
    """

    def __init__(self, host: TaskHost, scheduler: Scheduler) -> None:
        self._host = host
        self._scheduler = scheduler
        self._inbox: SimpleQueue[TaskHandle | None] = SimpleQueue()
        self._started = False
        self._slot = WorkerSlot(LOCAL_WORKER, self._enqueue)
        scheduler.add_slot(self._slot)

    def close(self) -> None:
        """Let the thread end after its current task."""
        self._inbox.put(None)
        self._slot.start_task = _reject_task  # This breaks a cycle that would keep every blob until Python collects it.

    def _enqueue(self, handle: TaskHandle) -> None:
        self._inbox.put(handle)
        if not self._started:
            self._started = True
            threading.Thread(target=self._run_tasks, name="fimjob", daemon=True).start()

    def _run_tasks(self) -> None:
        while handle := self._inbox.get():
            self._host.execute_task(handle, lambda: self._scheduler.count_idle_slots() > 0)
            self._scheduler.finish(handle)
            del handle  # Otherwise its outcome would stay in memory while this thread waits.


def _reject_task(handle: TaskHandle) -> None:
    raise RuntimeError("the run is closed")
