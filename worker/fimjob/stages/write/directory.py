"""Writes a result as a directory of Parquet parts, in parallel tasks."""

import itertools
import os
from contextlib import suppress

from msgspec.structs import replace

from fimjob.errors import FimjobError, InvalidInput, StorageError
from fimjob.io.output.commit import directory as commit
from fimjob.io.output.commit.directory import OutputState
from fimjob.io.output.schema import ITEM_COLUMNS
from fimjob.io.output.stored.opening import open_result_directory
from fimjob.io.output.stored.result_data import ResultData
from fimjob.io.storage import Access, Directory, open_directory
from fimjob.spec.job import Job
from fimjob.spec.summary import Summary
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.row_sets import ResultRows
from fimjob.stages.task import JobContext, Task, TaskContext
from fimjob.stages.write import columns
from fimjob.stages.write.destination import STAGE, ReadableDestination, iter_batches, require_writable
from fimjob.stages.write.inputs import reject_input_overwrite
lazy from fimjob.io.output.formats.parquet import write_parquet

# Part sizes, in values of all columns. The maximum bounds a writer's footer, and the work lost with a pod.
MIN_PART_SIZE = 1 << 19
_MAX_PART_SIZE = 1 << 26
_PARTS_PER_SLOT = 2
_WRITE_ATTEMPTS = 5


class WritePart(Task[str], frozen=True):
    """Write all of `result` to a new file in `directory`, and return the file's name."""

    directory: str
    index: int
    result: ResultRows
    access: Access | None = None
    attempt: int = 0

    def run(self, context: TaskContext) -> str:
        name = f"part-{self.index:05}-{os.urandom(8).hex()}.parquet"
        schema = columns.build_schema(context, self.result)
        with open_directory(self.directory).open_writer(commit.get_staged_name(name), self.access) as stream:
            write_parquet(stream, schema, iter_batches(context, self.result), context.budget.chunk_bytes)
        return name

    def get_weight(self) -> float:
        return 1 + sum(chunk.value_count for chunk in self.result.chunks)


class DirectoryDestination(ReadableDestination):
    """Writes Parquet parts and `_summary.json`, with the directory protocol of `io.output.commit`."""

    def __init__(self, job: Job, path: str) -> None:
        self._job = job
        self._directory = open_directory(path)
        self._identity: str | None = None
        self._staging = f"parts-{os.urandom(16).hex()}"
        self._initial_summary: Summary | None = None
        self._parts: list[str] = []
        self._created_directories: list[Directory] = []

    def check(self, identity: str | None) -> Summary | None:
        created_directories = require_writable(self._directory)
        state = self._scan_output()
        if state.summary:
            reject_input_overwrite(self._job, self._directory, [commit.SUMMARY, *state.summary.parts], is_result=True)
        if not self._created_directories:
            self._identity = identity
            self._initial_summary = state.summary
        is_done = self._is_done(state)
        if not is_done:
            self._reject_existing_files(state)
        if identity:
            # The same name for every attempt, so that a resumed job finds the parts that are done.
            self._staging = f"parts-{identity}"
        self._created_directories = self._created_directories or [self._directory / commit.WORK, *created_directories]
        return state.summary if is_done else None

    def write(self, run: JobContext, result: ResultRows, summary: Summary) -> None:
        staging = self._directory / commit.WORK / self._staging
        numeric_column_count = len(set(columns.build_schema(run, result).names) - ITEM_COLUMNS.keys())
        groups = _split_into_parts(
            result.chunks,
            [chunk.value_count + numeric_column_count * chunk.row_count for chunk in result.chunks],
            run.slots,
        )
        access = (
            self._directory.get_access(self._initial_summary.parts[0])
            if self._initial_summary and self._initial_summary.parts
            else None
        )
        tasks = [
            WritePart(staging.url, index, replace(result, chunks=group), access) for index, group in enumerate(groups)
        ]
        self._parts = [""] * len(tasks)
        # A resumed job gets the names of parts from its journal, but the files may have been removed since.
        for _ in range(_WRITE_ATTEMPTS):
            for task, name in zip(tasks, run.map(STAGE, tasks), strict=True):
                self._parts[task.index] = name
            staged_names = set(staging.list_children())
            lost_tasks = (task for task in tasks if commit.get_staged_name(self._parts[task.index]) not in staged_names)
            tasks = [replace(task, attempt=task.attempt + 1) for task in lost_tasks]
            if not tasks:
                return
        raise StorageError(f"written parts are missing from {staging.url} after {_WRITE_ATTEMPTS} attempts")

    def commit(self, summary: Summary) -> Summary:
        summary = replace(summary, parts=self._parts, identity=self._identity)
        for _ in range(commit.MAX_ATTEMPTS):
            if self._is_done(state := self._scan_output()):
                assert state.summary is not None
                return state.summary
            self._reject_existing_files(state)
            if commit.publish(self._directory, summary, self._staging, state.summary):
                return summary
        raise commit.create_contention_error(self._directory)

    def open_rows(self, summary: Summary) -> ResultData:
        return open_result_directory(self._directory, summary)

    def discard(self) -> None:
        with suppress(FimjobError):
            if self._created_directories:
                # Finish a commit that is under way before its staged parts are removed.
                commit.finish(self._directory)
                (self._directory / commit.WORK / self._staging).clear()
            for directory in self._created_directories:
                directory.remove_if_empty()

    def _scan_output(self) -> OutputState:
        state = commit.scan_output(self._directory)
        work_prefix = open_directory(self._job.work_dir).url + "/" if self._job.work_dir else ""
        return replace(
            state,
            other_files=[
                name for name in state.other_files if not work_prefix.startswith(f"{self._directory.url}/{name}/")
            ],
        )

    def _is_done(self, state: OutputState) -> bool:
        """Whether `state` has this job's result. With `overwrite`, one that predates this run does not count."""
        summary = state.summary
        if summary is None or self._identity is None or summary.identity != self._identity:
            return False
        return not (
            state.missing_parts
            or _list_foreign_parts(state)
            or (self._job.output.overwrite and summary == self._initial_summary)
        )

    def _reject_existing_files(self, state: OutputState) -> None:
        if foreign_names := _list_foreign_parts(state) if state.summary else state.other_files:
            raise InvalidInput(
                f"{self._directory.url} contains files that are not part of a result, such as {foreign_names[0]!r}; "
                "choose an empty or new directory as `output`"
            )
        if state.summary and not self._job.output.overwrite:
            raise InvalidInput(
                f"{self._directory.url} already holds a result; set `overwrite` to replace it, or choose "
                "another `output`"
            )


def _list_foreign_parts(state: OutputState) -> list[str]:
    """List the Parquet files that do not belong to the result, but that a reader would load as parts."""
    return [name for name in state.other_files if name.endswith(".parquet")]


def _split_into_parts(chunks: list[Chunk], sizes: list[int], slots: int) -> list[list[Chunk]]:
    """Split `chunks` into parts of similar size, to occupy all `slots`. An empty result has one empty part."""
    total = sum(sizes)
    part_count = max(
        1, min(total // MIN_PART_SIZE, slots * max(_PARTS_PER_SLOT, -(-total // (_MAX_PART_SIZE * slots))))
    )
    groups: list[list[Chunk]] = [[] for _ in range(part_count)]
    for chunk, size, end in zip(chunks, sizes, itertools.accumulate(sizes), strict=True):
        groups[min(part_count - 1, (end - size // 2) * part_count // max(1, total))].append(chunk)
    return [group for group in groups if group] or [[]]
