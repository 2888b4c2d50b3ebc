"""Instrumented tasks and small runs for testing the runtime."""

import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager

import numpy as np
import pytest

from fimjob.errors import TooManyResults
from fimjob.io.scratch import Blob, Scratch
from fimjob.io.storage import open_directory
from fimjob.plan.memory import Budget
from fimjob.runtime.run import JobRun
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets
from fimjob.stages.task import Task, TaskContext

JOB = Job(itemsets=Itemsets(min_count=1))

# How often each task started, and events that unblock `Wait` tasks. `reset_task_state` clears both.
start_counts = Counter()
gates = defaultdict(threading.Event)

# The codec decodes only tasks that are defined under fimjob.stages.
sys.modules["fimjob.stages.trial"] = sys.modules[__name__]


def register_as_stage_task(task_type):
    task_type.__module__ = "fimjob.stages.trial"
    return task_type


def make_budget(threads=2, cache_bytes=1 << 20):
    return Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=cache_bytes, threads=threads, task_bytes=1 << 20)


@contextmanager
def open_test_run(directory, threads=2, **options):
    with closing(
        JobRun(JOB, make_budget(threads), Scratch(lambda: open_directory(directory), 1 << 20), **options)
    ) as run:
        yield run


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.005)
    return value


@register_as_stage_task
class SplitRange(Task[list[int]], frozen=True):
    """Returns a range, which `split_range` bisects until it has one element."""

    start: int
    end: int

    def run(self, context: TaskContext) -> list[int]:
        start_counts[self] += 1
        return [self.start, self.end]


def split_range(outcome):
    start, end = outcome
    return [SplitRange(start, (start + end) // 2), SplitRange((start + end) // 2, end)] if end - start > 1 else []


@register_as_stage_task
class Echo(Task[bytes], frozen=True):
    data: bytes

    def run(self, context: TaskContext) -> bytes:
        return self.data


@register_as_stage_task
class Wait(Task[str], frozen=True):
    """Runs until the event `gates[gate]` is set."""

    gate: str
    number: int = 0

    def run(self, context: TaskContext) -> str:
        start_counts[self] += 1
        try:
            while not gates[self.gate].wait(0.005):
                context.check(0.5)
        finally:
            start_counts["ended"] += 1
        return self.gate


@register_as_stage_task
class WaitForIdle(Task[bool], frozen=True):
    def run(self, context: TaskContext) -> bool:
        return wait_until(context.has_idle_workers)


@register_as_stage_task
class Fail(Task[None], frozen=True):
    """Fails once `after` other tasks have started."""

    crash: bool = False
    after: int = 0

    def run(self, context: TaskContext) -> None:
        wait_until(lambda: start_counts.total() >= self.after)
        raise ZeroDivisionError("a fault") if self.crash else TooManyResults("far too many")


@register_as_stage_task
class Store(Task[Blob], frozen=True):
    size: int

    def run(self, context: TaskContext) -> Blob:
        start_counts[self] += 1
        return context.scratch.put(np.arange(self.size))


@register_as_stage_task
class Sum(Task[int], frozen=True):
    blob: Blob

    def run(self, context: TaskContext) -> int:
        start_counts[self] += 1
        return context.scratch.get(self.blob)[0].sum()


@pytest.fixture(autouse=True)
def reset_task_state():
    start_counts.clear()
    gates.clear()
    yield
    for gate in list(gates.values()):
        gate.set()
