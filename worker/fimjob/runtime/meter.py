"""Progress within a stage, and each stage's time and peak memory."""

import time

from fimjob.runtime.listener import Listener
from fimjob.runtime.scheduler import Scheduler, TaskHandle
from fimjob.spec.summary import Stage
from fimjob.system.memory import get_peak_bytes

TICK_SECONDS = 0.1


class ProgressMeter:
    """Accumulates statistics by stage name. A stage's time includes the planning since the previous stage."""

    def __init__(self, listener: Listener, scheduler: Scheduler) -> None:
        self.stages: dict[str, Stage] = {}
        self.max_worker_bytes = self.stage_index = 0
        self._listener = listener
        self._scheduler = scheduler
        self._last_end = time.perf_counter()
        self.start_stage("")

    def start_stage(self, stage: str) -> None:
        self.stage = stage
        self.stage_index += 1
        self.task_count = self.tasks_done = 0
        self.done = self._weight = self._weight_done = 0.0
        self.inline_task: TaskHandle | None = None
        self._next_tick = time.perf_counter() + TICK_SECONDS
        self._has_reported = False

    def add_tasks(self, handles: list[TaskHandle]) -> None:
        self._weight += sum(handle.task.get_weight() for handle in handles)
        self.task_count += len(handles)

    def finish_task(self, handle: TaskHandle) -> None:
        self._weight_done += handle.task.get_weight()
        self.tasks_done += 1
        self.inline_task = None

    def report_progress(self) -> None:
        """Report progress, at most once per `TICK_SECONDS`.

        The fraction never decreases, even when tasks add weight.
        """
        if (now := time.perf_counter()) >= self._next_tick:
            running = [self.inline_task] if self.inline_task else self._scheduler.list_running()
            weight = self._weight_done + sum(handle.task.get_weight() * handle.fraction_done for handle in running)
            self.done = max(self.done, min(0.99, weight / (self._weight or 1)))
            self._next_tick = now + TICK_SECONDS
            self._has_reported = True
            self._listener.on_progress(self.stage, self.done)

    def finish_stage(self) -> None:
        self.done = 1.0
        if self._has_reported:
            self._listener.on_progress(self.stage, 1.0)
        previous = self.stages.get(self.stage) or Stage(self.stage, 0.0)
        start, self._last_end = self._last_end, time.perf_counter()
        seconds = round(previous.seconds + self._last_end - start, 6)
        self.stages[self.stage] = Stage(self.stage, seconds, previous.tasks + self.task_count, self.get_peak_memory())

    def get_peak_memory(self) -> int:
        """The largest resident size of any of the job's processes so far."""
        return max(get_peak_bytes(), self.max_worker_bytes)
