"""Runs tasks that look up the counts of subsets in a `CountIndex`.

If the index is one hash table, a `SubsetTask` looks its keys up directly. Otherwise the task runs twice: first to store
requests for the partitions of the index, and then to read the responses. In between, `LookupTask`s resolve them.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fimjob.batching import coalesce_batches
from fimjob.io.gathering import gather
from fimjob.io.scratch import Blob
from fimjob.kernels.compiler.jit import Floats, Int64s, Words
from fimjob.offsets import split_by_weight
from fimjob.stages.rows.chunks import Chunk, get_id_count
from fimjob.stages.rows.rule_chunks import group_chunks_by_slots
from fimjob.stages.shuffle import MAX_PARTITIONS, Partitioning, hash_rows, list_blobs, run_consuming_tasks
from fimjob.stages.subsets.index import CountIndex, store_keys
from fimjob.stages.task import JobContext, Task, TaskContext


class LookupBatch(Struct, frozen=True, array_like=True):
    """A request's keys or a response's counts, one chunk per partition, and the `layout` that restores their order."""

    layout: Blob
    parts: list[Chunk]


class SubsetOutcome(Struct):
    """A task's output rows, the rows to extend further, and the best value of each measure."""

    output_chunks: list[Chunk] = []
    extendable_chunks: list[Chunk] = []
    best: dict[str, float] = {}
    requests: list[LookupBatch] = []
    used: list[Blob] = []

    def update_best(self, measure: str, values: Floats) -> None:
        if len(values):
            self.best[measure] = max(float(values.max()), self.best.get(measure, 0))


class SubsetTask(Task[SubsetOutcome], frozen=True, kw_only=True):
    """A task on some chunks that needs counts from the index."""

    index: CountIndex
    chunks: tuple[Chunk, ...] = ()
    responses: list[LookupBatch] | None = None

    def generate_lookup_keys(self, context: TaskContext) -> Iterator[tuple[Any, Words]]:
        """Yield arrays of keys, each with the state that `process_counts` needs for it. It must be deterministic."""
        raise NotImplementedError

    def process_counts(self, context: TaskContext, lookups: Iterator[tuple[Any, Int64s]]) -> SubsetOutcome:
        """Do the task's work on the output of `generate_lookup_keys`, with the keys replaced by their counts."""
        raise NotImplementedError

    def run(self, context: TaskContext) -> SubsetOutcome:
        lookup_keys = self.generate_lookup_keys(context)
        if len(self.index.tables) == 1:
            (table,) = context.scratch.get(self.index.tables[0])
            lookups = ((state, self.index.lookup_counts(table, keys)) for state, keys in lookup_keys)
        elif self.responses is None:
            return SubsetOutcome(requests=list(_store_requests(context, (keys for _, keys in lookup_keys), self.index)))
        else:
            responses = chain.from_iterable(_read_response(context, batch) for batch in self.responses)
            lookups = ((state, counts) for (state, _), counts in zip(lookup_keys, responses, strict=True))
        response_blobs = [blob for batch in self.responses or () for blob in (batch.layout, *list_blobs(batch.parts))]
        return replace(self.process_counts(context, lookups), used=list_blobs(self.chunks) + response_blobs)

    def get_weight(self) -> float:
        return sum(map(get_id_count, self.chunks))


class LookupTask(SubsetTask, frozen=True, kw_only=True):
    """Turn each chunk of keys into a chunk of their counts."""

    def generate_lookup_keys(self, context: TaskContext) -> Iterator[tuple[None, Words]]:
        for done, chunk in enumerate(self.chunks):
            context.check(done / len(self.chunks))
            yield None, context.scratch.get(chunk.blob)[0]

    def process_counts(self, context: TaskContext, lookups: Iterator[tuple[None, Int64s]]) -> SubsetOutcome:
        # Counts from a response are views, which would keep the entire response in memory.
        return SubsetOutcome(
            [store_keys(context, counts.copy() if self.responses else counts) for _, counts in lookups]
        )


def run_subset_tasks(
    run: JobContext,
    stage: str,
    task: SubsetTask,
    chunks: list[Chunk],
    on_outcome: Callable[[SubsetOutcome], None] = lambda _: None,
) -> SubsetOutcome:
    """Run `task` on `chunks`, which are then freed. `on_outcome` is called with each outcome as it arrives."""
    tasks = _resolve_lookups(
        run, stage, [replace(task, chunks=tuple(chunk_group)) for chunk_group in group_chunks_by_slots(run, chunks)]
    )
    outcomes = run_consuming_tasks(run, stage, tasks, on_outcome)
    output_chunks = [chunk for outcome in outcomes for chunk in outcome.output_chunks]
    return SubsetOutcome(output_chunks, [chunk for outcome in outcomes for chunk in outcome.extendable_chunks])


def _resolve_lookups(run: JobContext, stage: str, tasks: list[SubsetTask]) -> list[SubsetTask]:
    """Resolve the lookups of tasks that share one index, and return the tasks with their `responses` set."""
    if not tasks or len(tasks[0].index.tables) == 1:
        return tasks
    requests = [outcome.requests for outcome in run.map(stage, tasks)]
    batches = list(chain.from_iterable(requests))
    lookup_tasks: list[list[SubsetTask]] = []
    for part, index in enumerate(tasks[0].index.split()):
        chunk_groups = split_by_weight(
            [batch.parts[part] for batch in batches], 8 * run.budget.chunk_size, get_id_count
        )
        lookup_tasks.append([LookupTask(index=index, chunks=tuple(chunk_group)) for chunk_group in chunk_groups])
    # Partitions that partition their keys again run one after another, so that only one holds two copies.
    waves = lookup_tasks if len(index.tables) > 1 else [list(chain(*lookup_tasks))]
    outcomes = chain.from_iterable(
        run_consuming_tasks(run, stage, _resolve_lookups(run, stage, wave)) for wave in waves
    )
    counts = [chunk for outcome in outcomes for chunk in outcome.output_chunks]
    responses = (
        LookupBatch(batch.layout, counts[batch_index :: len(batches)]) for batch_index, batch in enumerate(batches)
    )
    return [
        replace(task, responses=[next(responses) for _ in task_requests])
        for task, task_requests in zip(tasks, requests, strict=True)
    ]


def _store_requests(context: TaskContext, lookup_keys: Iterator[Words], index: CountIndex) -> Iterator[LookupBatch]:
    """Store keys as requests. A request grows with the fan-out, so that its chunks keep their size."""
    max_bytes = 2 * context.budget.chunk_bytes * index.fan_out // MAX_PARTITIONS
    for key_arrays in coalesce_batches(lookup_keys, max_bytes, lambda keys: keys.nbytes, list):
        keys = np.concatenate(key_arrays)
        parts = Partitioning(hash_rows([keys.view(np.int64)], index.level), index.fan_out).list_row_indices()
        layout = context.scratch.put(np.concatenate(parts), np.cumsum([*map(len, key_arrays)]))
        yield LookupBatch(layout, [store_keys(context, gather(keys, part)) for part in parts])


def _read_response(context: TaskContext, batch: LookupBatch) -> list[Int64s]:
    """Return the counts of a response, split into the arrays in which the keys were generated."""
    order, ends = context.scratch.get(batch.layout)
    counts = np.empty(len(order), np.int64)
    counts[order] = np.concatenate([context.scratch.get(part.blob)[0] for part in batch.parts])
    return np.split(counts, ends[:-1])
