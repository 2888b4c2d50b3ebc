"""Project a job onto many workers: run it locally, one task at a time, with the real scheduler on a simulated clock.

Each task is executed, and its CPU time advances its worker's clock. A task that checks for idle workers is paused until
the simulation reaches its time, so it defers work when it would on a cluster. The projection excludes network and
storage latency.
"""

import heapq
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from queue import SimpleQueue

from benchmarks.harness.records import Record
from fimjob.io.storage import Directory
from fimjob.runtime.execute import execute
from fimjob.runtime.host import TaskHost
from fimjob.runtime.listener import Listener
from fimjob.runtime.run import JobRun
from fimjob.runtime.scheduler import Scheduler, TaskHandle, WorkerSlot
from fimjob.spec.job import Job


class Simulation(Scheduler, Listener):
    """The `WorkerPool` of a one-thread job. A stage lasts until the next begins; `serial` is the coordinator's time."""

    def __init__(self, workers: int, clock: Callable[[], float] = time.process_time) -> None:
        super().__init__()
        self.worker_count = workers
        self.now = 0.0
        self.stages: dict[str, float] = defaultdict(float)
        self.serial: dict[str, float] = defaultdict(float)
        self._stage = "start"
        self._clock = clock
        self._lap_start = clock()
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._paused: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def attach(self, run: JobRun, directory: Directory) -> None:
        run.scheduler = self
        for worker in range(self.worker_count):
            self.add_slot(
                WorkerSlot(f"worker-{worker}", partial(self._start, TaskHost(run.job, run.budget, run.scratch)))
            )

    def on_stage_start(self, stage: str, task_count: int) -> None:
        self._advance_coordinator_time()
        self._stage = stage

    def submit(self, handles: Iterable[TaskHandle]) -> None:
        """Submit tasks and simulate until one finishes. The run calls this before each wait for an outcome."""
        self._advance_coordinator_time()
        super().submit(handles)
        while self.finished.empty():
            self._process_next_event()

    def _advance_coordinator_time(self) -> None:
        """Advance the simulated clock by the CPU time that the coordinator has just used."""
        seconds = self._measure_lap()
        self.serial[self._stage] += seconds
        end = self.now + seconds
        while self._events and self._events[0][0] < end:
            self._process_next_event()
        self._move_to(end)

    def _process_next_event(self) -> None:
        event_time, _, callback = heapq.heappop(self._events)
        self._move_to(event_time)
        callback()

    def _move_to(self, event_time: float) -> None:
        self.stages[self._stage] += event_time - self.now
        self.now = event_time

    def _start(self, host: TaskHost, handle: TaskHandle) -> None:
        resume = threading.Semaphore(0)

        def has_idle_workers() -> bool:
            self._paused.put(partial(self._resume_task, resume.release))
            resume.acquire()
            return self.count_idle_slots() > 0

        def run_task() -> None:
            host.execute_task(handle, has_idle_workers)
            self._paused.put(partial(self.finish, handle))

        self._schedule(0.0, partial(self._resume_task, threading.Thread(target=run_task, daemon=True).start))

    def _resume_task(self, wake: Callable[[], None]) -> None:
        """Run a task until it pauses or ends, and schedule its next event after the CPU time that it used."""
        wake()
        callback = self._paused.get()
        self._schedule(self._measure_lap(), callback)

    def _schedule(self, delay: float, callback: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._order), callback))

    def _measure_lap(self) -> float:
        start = self._lap_start
        self._lap_start = self._clock()
        return self._lap_start - start


def project(job: Job, workers: int) -> Record:
    """Simulate `job` on `workers` workers. The record's `figures` are the coordinator's serial seconds per stage."""
    simulation = Simulation(workers)
    summary = execute(job, listener=simulation, worker_pool=simulation)
    simulation.on_stage_start("", 0)
    return Record(simulation.now, rows=summary.rows, stages=simulation.stages, figures=simulation.serial)
