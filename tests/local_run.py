"""A minimal run for calling stages directly, with an explicit budget and without an output or a journal."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fimjob.io.scratch import Scratch
from fimjob.io.storage import open_directory
from fimjob.plan.memory import Budget
from fimjob.plan.strategies import NO_OVERRIDES, StrategyOverrides
from fimjob.runtime.run import JobRun
from fimjob.spec.job import Job
from fimjob.stages.job import run_job
from fimjob.stages.rows.row_sets import ResultRows
from fimjob.stages.write import Destination

REPOSITORY_ROOT = Path(__file__).parents[1]


class LocalRun(JobRun):
    """A run that also implements `TaskContext`, so that tests can call task-level functions directly."""

    def check(self, done: float | None = None) -> None:
        pass

    def has_idle_workers(self) -> bool:
        return False


@contextmanager
def open_run(
    job: Job, budget: Budget, data: Any = None, overrides: StrategyOverrides = NO_OVERRIDES
) -> Iterator[LocalRun]:
    """Yield a run on this process's threads, and delete its scratch data on exit."""
    with tempfile.TemporaryDirectory() as path:
        scratch = Scratch(lambda: open_directory(path), budget.cache_bytes)
        with closing(LocalRun(job, budget, scratch, data)) as run:
            run.execution_plan = replace(run.execution_plan, overrides=overrides)
            yield run


class _CapturingDestination(Destination):
    def write(self, run, result, summary):
        self.result = result


def compute_result(run: JobRun) -> ResultRows:
    """Run the job, and return its rows instead of writing them."""
    run_job(run, destination := _CapturingDestination())
    return destination.result


def capture_runs(monkeypatch, overrides: StrategyOverrides = NO_OVERRIDES) -> list[JobRun]:
    """Give the plan of each job that starts from now on these `overrides`. The returned list collects the runs."""

    def create_run(*arguments):
        runs.append(run := JobRun(*arguments))
        run.execution_plan = replace(run.execution_plan, overrides=overrides)
        return run

    runs: list[JobRun] = []
    monkeypatch.setattr("fimjob.runtime.execute.JobRun", create_run)
    return runs
