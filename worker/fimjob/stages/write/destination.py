"""The `Destination` interface, and the helpers with which its implementations iterate over rows."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.output.stored.result_data import ResultData
from fimjob.io.storage import PARTIAL_PREFIX, Directory, LocalDirectory
from fimjob.spec.summary import Summary
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.row_sets import ResultRows
from fimjob.stages.task import JobContext, Task, TaskContext
from fimjob.stages.write import columns

STAGE = "write"


class Destination(ABC):
    """The runtime calls `check` before any work, `write` and `commit` after mining, and `discard` last of all."""

    def check(self, identity: str | None) -> Summary | None:
        """Validate the destination. Return the summary of an existing result with the same `identity`, if any.

        It may be called again, to detect that another coordinator has finished the job.
        """
        return None

    @abstractmethod
    def write(self, run: JobContext, result: ResultRows, summary: Summary) -> None:
        """Write every row."""

    def commit(self, summary: Summary) -> Summary:
        """Commit the result, and return its final summary."""
        return summary

    def discard(self) -> None:
        """Remove everything that was written and is not part of a committed result."""
        return


class ReadableDestination(Destination):
    """A destination that stores all rows, so that they can be read back."""

    @abstractmethod
    def open_rows(self, summary: Summary) -> ResultData:
        """Open the committed result."""


def require_writable(directory: Directory) -> list[Directory]:
    """Reject a directory that cannot take a commit. Return the directories that writing creates, deepest first."""
    if not isinstance(directory, LocalDirectory):
        _require_conditional_writes(directory)
        return []
    lineage = [directory.path, *directory.path.parents]
    nearest = next(path for path in lineage if os.path.lexists(path))
    if not os.path.isdir(nearest):
        raise InvalidInput(f"cannot write the result under {nearest}, which is not a directory")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InvalidInput(f"cannot write the result under {nearest}: {os.strerror(errno.EACCES)}, or it is read-only")
    return [LocalDirectory(path) for path in lineage[: lineage.index(nearest)]]


def _require_conditional_writes(directory: Directory) -> None:
    """Create one probe object twice. A store that accepts both writes would let two jobs commit to one output."""
    name = f"{PARTIAL_PREFIX}probe-{os.urandom(8).hex()}"
    directory.create(name, b"1")
    is_overwritten = directory.create(name, b"2")
    directory.remove([name])
    if is_overwritten:
        raise InvalidInput(
            f"the store at {directory.url} ignores conditional writes (If-None-Match), so concurrent jobs could "
            "corrupt the result; upgrade the store, or set `output` to a local path"
        )


class _ExclusiveTask(Task[None], frozen=True):
    local: ClassVar[bool] = True
    function: Callable[[TaskContext], None]

    def run(self, context: TaskContext) -> None:
        self.function(context)


def run_exclusively(run: JobContext, function: Callable[[TaskContext], None]) -> None:
    """Run `function` in this process as the stage's only task, so that it may use the memory of every thread."""
    run.map(STAGE, [_ExclusiveTask(function)])


def iter_chunks(context: TaskContext, result: ResultRows) -> Iterator[Chunk]:
    """Yield the non-empty chunks of `result`, and report progress."""
    row_count = result.row_count
    done_count = 0
    for chunk in result.chunks:
        if chunk.row_count:
            context.check(done_count / row_count)
            yield chunk
            done_count += chunk.row_count


def iter_batches(context: TaskContext, result: ResultRows) -> Iterator[pa.RecordBatch]:
    """Yield one record batch for each chunk."""
    return (columns.build_batch(context, result, chunk) for chunk in iter_chunks(context, result))
