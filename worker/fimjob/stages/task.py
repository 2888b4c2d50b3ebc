"""The interface between stages and the runtime.

A stage is a function of a `JobContext`. It describes work as `Task`s and receives their outcomes, without knowing
whether a thread or a pod ran them. A resumed job calls the same functions again and receives the recorded outcomes, so
a stage must derive its tasks from the job, the budget and earlier outcomes alone. Only tasks may store blobs.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from fimjob.io.scratch import Blob, Scratch
from fimjob.plan.execution import ExecutionPlan
from fimjob.plan.memory import Budget
from fimjob.plan.strategies import StrategySelector
from fimjob.spec.job import Job
from fimjob.spec.summary import Plan


class ExecutionContext(Protocol):
    """The state that is available to both tasks and stages."""

    job: Job
    execution_plan: ExecutionPlan
    budget: Budget
    scratch: Scratch
    # The object that a Python caller passed in place of a path, or None.
    data: Any

    @property
    def strategies(self) -> StrategySelector:
        """Makes the data-dependent choices under the plan's `overrides`, and records those that this process made."""

    def load_shared[T](self, blob: Blob, load: Callable[..., T]) -> T:
        """Return `load` applied to the blob's arrays, computed once for all threads of the process."""


class TaskContext(ExecutionContext, Protocol):
    """The context of a running task."""

    def check(self, done: float | None = None) -> None:
        """Raise if the job was stopped, and report the fraction `done`. Call it at least twice a second."""

    def has_idle_workers(self) -> bool:
        """Return whether any worker thread is idle, so that splitting this task would help."""


class Task[T](Struct, frozen=True):
    """An idempotent unit of work. Its fields and the annotated type of its outcome must be serializable by msgspec."""

    def run(self, context: TaskContext) -> T:
        """Do the work within `context.budget.task_bytes`."""
        raise NotImplementedError

    def get_weight(self) -> float:
        """Return this task's relative cost within its stage, for progress reporting."""
        return 1.0


class JobContext(ExecutionContext, Protocol):
    """The context of a stage."""

    # How the job was divided, for the summary. Stages update it; their parameters are in `execution_plan`.
    plan_statistics: Plan
    # How many tasks can run at once when every worker is connected.
    slots: int

    def map[T](
        self, stage: str, tasks: Sequence[Task[T]], handle_outcome: Callable[[T], Iterable[Task[T]]] | None = None
    ) -> list[T]:
        """Run the tasks, starting them in order, and return their outcomes in that order.

        `handle_outcome` receives each outcome as it arrives, one at a time, and returns further tasks, whose outcomes
        come after their parent's. If it or a task raises, `map` stops the other tasks and raises that error.
        """

    def log_note(self, text: str, *, warning: bool = False) -> None:
        """Report a message to the user, now and in the summary."""
