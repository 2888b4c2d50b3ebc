"""The `JobContext` of stages: it restores a task's outcome from the journal, or runs the task and records it."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from queue import Empty
from typing import Any

from fimjob.io.scratch import Scratch
from fimjob.plan.memory import Budget
from fimjob.runtime import codec
from fimjob.runtime.host import TaskHost, WorkerThread
from fimjob.runtime.journal import Journal, TaskRecord
from fimjob.runtime.listener import Listener
from fimjob.runtime.meter import TICK_SECONDS, ProgressMeter
from fimjob.runtime.scheduler import Scheduler, TaskHandle
from fimjob.spec.job import Job
from fimjob.spec.summary import Plan
from fimjob.stages.task import Task

# The timeout for stopped tasks to end. They check for cancellation twice a second.
STOP_TIMEOUT_SECONDS = 1.0


class JobRun(TaskHost):
    """One attempt at a job. `worker_count` is the number of processes to plan for, even if some never connect."""

    def __init__(
        self,
        job: Job,
        budget: Budget,
        scratch: Scratch,
        data: Any = None,
        listener: Listener | None = None,
        journal: Journal | None = None,
        worker_count: int = 1,
    ) -> None:
        super().__init__(job, budget, scratch, data)
        self.plan_statistics = Plan()
        self.slots = worker_count * budget.threads
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.tasks_by_worker: Counter[str] = Counter()
        self.scheduler = Scheduler()
        self._listener = listener or Listener()
        self.meter = ProgressMeter(self._listener, self.scheduler)
        self._journal = journal
        self._threads = [WorkerThread(self, self.scheduler) for _ in range(budget.threads)]

    @property
    def is_open(self) -> bool:
        """Whether the run has yet to be closed."""
        return bool(self._threads)

    def close(self) -> None:
        """Let the threads end."""
        while self._threads:
            self._threads.pop().close()

    def log_note(self, text: str, *, warning: bool = False) -> None:
        self.notes.append(text)
        if warning:
            self.warnings.append(text)
        self._listener.on_note(text, warning)

    def map[T](
        self, stage: str, tasks: Sequence[Task[T]], handle_outcome: Callable[[T], Iterable[Task[T]]] | None = None
    ) -> list[T]:
        self.start_stage()
        self.meter.start_stage(stage)
        self._listener.on_stage_start(stage, len(tasks))
        roots = self._create_handles(tasks)
        try:
            for handle in self._iter_finished(stage, roots):
                self.meter.finish_task(handle)
                self.tasks_by_worker[handle.worker] += 1
                self._listener.on_task_finish(handle.seconds)
                if handle_outcome:
                    handle.children = self._create_handles(handle_outcome(handle.outcome))
        except BaseException:
            self.scheduler.stop(STOP_TIMEOUT_SECONDS)
            raise
        self.meter.finish_stage()
        return _collect_outcomes(roots)

    def _create_handles[T](self, tasks: Iterable[Task[T]]) -> list[TaskHandle]:
        handles = [TaskHandle(task) for task in tasks]
        self.meter.add_tasks(handles)
        return handles

    def _iter_finished(self, stage: str, roots: list[TaskHandle]) -> Iterator[TaskHandle]:
        """Yield each handle as its task ends, and then start the `children` that the caller has set on it.

        Tasks in the journal come first and in journal order, so `handle_outcome` sees the earlier attempt's order.
        """
        recorded: list[tuple[int, TaskHandle]] = []
        unrecorded: list[TaskHandle] = []
        new_handles = roots
        pending_count = 0
        while True:
            for handle in new_handles:
                if (position := self._restore_outcome(handle)) is None:
                    unrecorded.append(handle)
                else:
                    heapq.heappush(recorded, (position, handle))
            if recorded:
                handle = heapq.heappop(recorded)[1]
            elif unrecorded or pending_count:
                pending_count += len(unrecorded) - 1
                handle = (
                    self._run_inline(unrecorded[0])
                    if unrecorded and not pending_count
                    else self._await_next(unrecorded)
                )
                unrecorded = []
                self._record(stage, handle)
            else:
                return
            yield handle
            new_handles = handle.children

    def _run_inline(self, handle: TaskHandle) -> TaskHandle:
        """Run the only pending task on the caller's thread, instead of in one of the idle slots."""
        self.meter.inline_task = handle
        self.execute_task(handle, lambda: self.scheduler.count_idle_slots() > 1, self.meter.report_progress)
        return handle

    def _await_next(self, unrecorded: list[TaskHandle]) -> TaskHandle:
        self.scheduler.submit(unrecorded)
        while True:
            self.meter.report_progress()
            with suppress(Empty):
                return self.scheduler.finished.get(timeout=TICK_SECONDS)

    def _restore_outcome(self, handle: TaskHandle) -> int | None:
        if not self._journal or not self._journal.has_adopted_records or handle.is_local:
            return None
        with suppress(UnicodeEncodeError):
            if entry := self._journal.pop_record(codec.compute_task_key(handle.task)):
                position, record = entry
                handle.outcome = codec.decode_outcome(handle.task, record.outcome)
                handle.worker = record.worker
                return position
        return None

    def _record(self, stage: str, handle: TaskHandle) -> None:
        if handle.error:
            raise handle.error
        if self._journal and not handle.is_local:
            # A task that names a file whose name is not UTF-8 goes unrecorded, and would just run again.
            with suppress(UnicodeEncodeError):
                key = codec.compute_task_key(handle.task)
                outcome = codec.encode(handle.outcome)
                self._journal.add(TaskRecord(key, stage, handle.worker, round(handle.seconds, 6), outcome))


def _collect_outcomes(roots: list[TaskHandle]) -> list[Any]:
    outcomes = []
    stack = roots[::-1]
    while stack:
        handle = stack.pop()
        outcomes.append(handle.outcome)
        stack += handle.children[::-1]
    return outcomes
