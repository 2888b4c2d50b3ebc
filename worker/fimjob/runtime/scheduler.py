"""Assigns queued tasks to free worker slots. A slot is one thread, of this process or of a connected worker.

The scheduler never blocks and has no clock, so threads, gRPC streams and a simulation can all drive it.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from fimjob.stages.task import Task

# The process that runs the stages: pod 0, or the whole of a local run.
LOCAL_WORKER = "worker-0"


@dataclass(eq=False, slots=True)
class TaskHandle:
    """A task and its execution state."""

    task: Task[Any]
    children: list[TaskHandle] = field(default_factory=list)
    fraction_done: float = 0.0
    is_stopped: bool = False
    # These are set when the task ends.
    worker: str = LOCAL_WORKER
    seconds: float = 0.0
    outcome: Any = None
    error: BaseException | None = None
    # Frees what the task stored in this process, if its outcome will never be used.
    discard_output: Callable[[], None] = lambda: None

    @property
    def is_local(self) -> bool:
        """Whether the task holds Python objects, and so cannot be sent to a worker or recorded."""
        return getattr(self.task, "local", False)


@dataclass(eq=False, slots=True)
class WorkerSlot:
    """Capacity for one task on a worker. `start_task` must not block."""

    worker: str
    start_task: Callable[[TaskHandle], None]


class Scheduler:
    """A thread-safe scheduler. The handles of ended tasks are put on the queue `finished`."""

    def __init__(self) -> None:
        self.finished: SimpleQueue[TaskHandle] = SimpleQueue()
        self._waiting: deque[TaskHandle] = deque()
        self._free_slots: list[WorkerSlot] = []
        self._running: dict[TaskHandle, WorkerSlot] = {}
        self._task_counts: Counter[str] = Counter()
        self._lock = threading.Condition()

    def submit(self, handles: Iterable[TaskHandle]) -> None:
        """Queue tasks, which start in this order."""
        with self._lock:
            self._waiting.extend(handles)
            self._dispatch()

    def add_slot(self, slot: WorkerSlot) -> None:
        """Add a slot, which becomes free again whenever its task has finished."""
        with self._lock:
            self._free_slots.append(slot)
            self._dispatch()

    def finish(self, handle: TaskHandle) -> None:
        """Release the slot of a handle that has its outcome or error."""
        with self._lock:
            slot = self._release_slot(handle)
            handle.worker = slot.worker
            if handle.is_stopped:
                handle.discard_output()
            else:
                self.finished.put(handle)
            self._free_slots.append(slot)
            self._dispatch()

    def remove_slots(self, slots: list[WorkerSlot]) -> int:
        """Remove a lost worker's slots, and requeue their tasks at the front. Return the number of tasks."""
        with self._lock:
            self._free_slots = [slot for slot in self._free_slots if slot not in slots]
            lost = [handle for handle, slot in self._running.items() if slot in slots]
            for handle in reversed(lost):
                self._release_slot(handle)
                handle.fraction_done = 0.0
                if not handle.is_stopped:
                    self._waiting.appendleft(handle)
            self._dispatch()
            return len(lost)

    def fail(self, error: Exception) -> None:
        """End the stage with an error that belongs to no task."""
        self.finished.put(TaskHandle(Task(), error=error))

    def stop(self, timeout: float) -> None:
        """Cancel every task, and wait up to `timeout` seconds for the running ones to end."""
        with self._lock:
            self._waiting.clear()
            for handle in self._running:
                handle.is_stopped = True
            unread = self.finished
            self.finished = SimpleQueue()
            while not unread.empty():
                unread.get().discard_output()
            self._lock.wait_for(lambda: not self._running, timeout)

    def count_idle_slots(self) -> int:
        """Return the number of free slots, or 0 while an outcome is unread, since that may lead to more tasks."""
        return len(self._free_slots) if self.finished.empty() else 0

    def list_running(self) -> list[TaskHandle]:
        """Return the handles that occupy a slot."""
        with self._lock:
            return list(self._running)

    def _release_slot(self, handle: TaskHandle) -> WorkerSlot:
        slot = self._running.pop(handle)
        self._task_counts[slot.worker] -= 1
        self._lock.notify_all()
        return slot

    def _dispatch(self) -> None:
        while self._waiting:
            handle = self._waiting[0]
            slots = (
                [slot for slot in self._free_slots if slot.worker == LOCAL_WORKER]
                if handle.is_local
                else self._free_slots
            )
            if not slots:
                return
            # The least busy worker first, so that even a few tasks spread over all of them.
            unused = (slot for slot in slots if not self._task_counts[slot.worker])
            slot = next(unused, None) or min(slots, key=lambda slot: self._task_counts[slot.worker])
            self._free_slots.remove(slot)
            self._running[self._waiting.popleft()] = slot
            self._task_counts[slot.worker] += 1
            slot.start_task(handle)
