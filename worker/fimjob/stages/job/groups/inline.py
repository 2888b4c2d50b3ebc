"""A `Run` inside one task, with which that task takes a group through the ordinary stages."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io.scratch import Arrays, Blob, Scratch, count_bytes
from fimjob.plan.execution import GroupBatching
from fimjob.spec.summary import Plan
from fimjob.stages.task import Task, TaskContext

_MAX_SHARED_VALUES = 4


class InlineRun:
    """Both a `Run` and the `Context` of its tasks, which run on the caller's thread and are not journaled.

    It executes the job of `context`, or that of `batching`, and raises `TooManyResults` above `max_rows` rows.
    """

    def __init__(self, context: TaskContext, max_rows: int, batching: GroupBatching | None = None) -> None:
        self.job, plan = (batching.job, batching.plan) if batching else (context.job, context.execution_plan)
        limit = plan.result_limit.limit_rows(max(1, max_rows))
        self.execution_plan = replace(plan, result_limit=limit, search_limit=limit)
        if (search := plan.top_k_search) and search.rule_options:
            # `max_task_work` bounds the rows. Under the job's own `max_results`, a failed search is final.
            search = replace(search, max_task_work=context.budget.chunk_size)
            self.execution_plan = replace(plan if self.job.max_results else self.execution_plan, top_k_search=search)
        # Mining gets half of the task's memory. The rest is for its blobs, the task's groups and their output rows.
        task_bytes = context.budget.task_bytes
        self.budget = replace(
            context.budget, cache_bytes=task_bytes // 8, threads=1, task_bytes=max(1, task_bytes // 2)
        )
        self.strategies = context.strategies
        self.scratch: Any = _PrivateScratch(context.scratch, self.budget.cache_bytes)
        self.data = None
        self.plan_statistics = Plan()
        self.slots = 1
        self._context = context
        self._shared_values: dict[tuple[Blob, object], Any] = {}

    def close(self) -> None:
        self.scratch.discard_all()

    def map[T](
        self, stage: str, tasks: Sequence[Task[T]], handle_outcome: Callable[[T], Iterable[Task[T]]] | None = None
    ) -> list[T]:
        outcomes = []
        pending_tasks = list(tasks)[::-1]
        while pending_tasks:
            self._context.check()
            outcomes.append(outcome := pending_tasks.pop().run(self))
            pending_tasks += list(handle_outcome(outcome))[::-1] if handle_outcome else []
        return outcomes

    def log_note(self, text: str, *, warning: bool = False) -> None:
        """Drop the note: a task cannot report one."""

    def load_shared[T](self, blob: Blob, load: Callable[..., T]) -> T:
        if (blob, load) not in self._shared_values:
            if len(self._shared_values) == _MAX_SHARED_VALUES:
                del self._shared_values[next(iter(self._shared_values))]
            self._shared_values[blob, load] = load(*self.scratch.get(blob))
        value: T = self._shared_values[blob, load]
        return value

    def check(self, done: float | None = None) -> None:
        self._context.check()

    def has_idle_workers(self) -> bool:
        return False


class _PrivateScratch:
    """Keeps up to `capacity` bytes of blobs in memory, even in a pod, and spills the others to the job's `scratch`.

    It discards only the blobs that it has stored, because the task's input must remain for a retry of the task.
    """

    def __init__(self, scratch: Scratch, capacity: int) -> None:
        self.free_bytes = capacity
        self._scratch = scratch
        self._blob_numbers = itertools.count()
        self._in_memory: dict[Blob, Arrays] = {}
        self._spilled: set[Blob] = set()

    def put(self, *arrays: NDArray[Any]) -> Blob:
        if (size := count_bytes(arrays)) > self.free_bytes:
            self._spilled.add(blob := self._scratch.put(*arrays))
            return blob
        self.free_bytes -= size
        self._in_memory[blob := Blob(f"inline-{next(self._blob_numbers)}", size)] = arrays
        return blob

    def put_all(self, array_tuples: Iterable[Arrays]) -> Iterator[Blob]:
        return (self.put(*(array.copy() for array in arrays)) for arrays in array_tuples)

    def get(self, blob: Blob) -> Arrays:
        return self._in_memory.get(blob) or self._scratch.get(blob)

    def prefetch(self, blobs: Iterable[Blob]) -> None:
        self._scratch.prefetch(blob for blob in blobs if blob not in self._in_memory)

    def discard(self, blobs: Iterable[Blob]) -> None:
        for blob in blobs:
            if self._in_memory.pop(blob, None) is not None:
                self.free_bytes += blob.size
            elif blob in self._spilled:
                self._spilled.remove(blob)
                self._scratch.discard([blob])

    def discard_all(self) -> None:
        self.discard([*self._in_memory, *self._spilled])
