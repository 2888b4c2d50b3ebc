"""Distributes the input files among read tasks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress

from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.input.conditions.partitions import prune_partitions
from fimjob.io.input.detection.separator import Dialect
from fimjob.io.input.files.lines import Part
from fimjob.io.input.files.listing import File, list_input
from fimjob.io.input.formats.delimited.concatenation import concatenate_files
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.io.input.formats.opening import open_table
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.joins.steps import JoinStep
from fimjob.io.input.readers.base import ReadConfig
from fimjob.io.input.table import InputTable
from fimjob.stages.blob_scope import free_blobs
from fimjob.stages.read.blocks import BlockWriter
from fimjob.stages.read.copy import materialize_files
from fimjob.stages.read.outcome import ReadOutcome, merge_outcomes
from fimjob.stages.read.table import ReadPlan, plan_read, read_part
from fimjob.stages.task import JobContext, Task, TaskContext

STAGE = "read"
_BYTES_PER_ITEM = 6
_MAX_FILES_PER_TASK = 1024
_MAX_CONCATENATED_BYTES = 1 << 20


def read_files(run: JobContext, keeps_keys: bool) -> tuple[ReadOutcome, ReadPlan]:
    """Read the input files, and return the outcome and the `ReadPlan`. The largest file determines the layout."""
    options = run.job.input
    listed, notes = list_input(run.job)
    for note in notes:
        run.log_note(note)
    statistics = InputStatistics()
    candidates = listed
    # A stored column may shadow a partition key, so pruning is provisional until one file is open.
    with suppress(InvalidInput):
        candidates = prune_partitions(listed, options, InputStatistics(), None) or listed[:1]
    copies = materialize_files(run, candidates, options)
    largest = max(copies, key=lambda file: file.size)
    table = open_table(largest, run.scratch, options)
    if not table.names:
        raise InvalidInput(f"the input has no baskets: {largest} is empty")
    selected = prune_partitions(listed, options, statistics, table)
    copied_paths = {file.path for file in candidates}
    copies += materialize_files(run, [file for file in selected if file.path not in copied_paths], options)
    position_by_path = {file.path: position for position, file in enumerate(selected)}
    files = [file for file in copies if file.path in position_by_path]
    files.sort(key=lambda file: position_by_path[file.path])
    varying = [key for key, value in table.constants.items() if any(f.partition.get(key) != value for f in listed)]
    read_plan, passes = plan_read(run, table, keeps_keys, varying)
    dialect = table.get_dialect() if isinstance(table, TextTable) else None
    tasks = list(_plan_tasks(run, files, read_plan.config, dialect, {largest: table}))
    outcome = passes.read_all(partial(_run_pass, run, tasks))
    if changed := set(listed) - set(list_input(run.job).files):
        raise InvalidInput(f"{changed.pop()} changed while it was being read")
    outcome = merge_outcomes(
        [
            ReadOutcome(filtered_file_count=len(listed) - len(selected), statistics=statistics),
            outcome,
        ]
    )
    file_noun = "sheets" if len(files) > len(selected) else "files"
    return outcome, read_plan._replace(
        description=read_plan.description + (f", from {len(files):,} {file_noun}" if len(files) > 1 else "")
    )


def _run_pass(run: JobContext, tasks: list[ReadFiles], steps: Sequence[JoinStep]) -> ReadOutcome:
    """Run `tasks` with the join `steps`, and update them in place to those that a later pass must repeat."""
    outcomes = run.map(STAGE, [task.with_joins(steps) for task in tasks])
    # A byte range may start inside a quoted multi-line cell, which only a read from the start can detect.
    retries = {
        task.first_file_index: replace(task, part=Part())
        for task, outcome in zip(tasks, outcomes, strict=True)
        if outcome is None
    }
    is_valid = [task.first_file_index not in retries for task in tasks]
    valid_outcomes = list(compress(outcomes, is_valid))
    if retries:
        discarded = (outcome for outcome, valid in zip(outcomes, is_valid, strict=True) if outcome and not valid)
        free_blobs(run, merge_outcomes(discarded).list_blobs())
        valid_outcomes += run.map(STAGE, [task.with_joins(steps) for task in retries.values()])
    tasks[:] = [replace(task, is_verified=True) for task in (*compress(tasks, is_valid), *retries.values())]
    return merge_outcomes(filter(None, valid_outcomes))


def _plan_tasks(
    run: JobContext, files: list[File], config: ReadConfig, dialect: Dialect | None, opened: dict[File, InputTable]
) -> Iterator[ReadFiles]:
    """Yield tasks that each read one part of a large file, or several small files."""
    segment_size = run.budget.segment_size
    task_bytes = max(segment_size, min(32 * segment_size, sum(file.size for file in files) // (4 * run.slots)))
    # Opening a file has a fixed cost, which several tasks should share even if the files are tiny.
    max_file_count = min(max(64, len(files) // (4 * run.slots)), _MAX_FILES_PER_TASK)
    small_files: list[File] = []
    small_bytes = 0
    for file_index, file in enumerate(files):
        # Rows are numbered in file order, so a task's files must be consecutive.
        if small_files and (max(file.size, small_bytes) > task_bytes or len(small_files) == max_file_count):
            yield ReadFiles(small_files, file_index - len(small_files), Part(), config, dialect)
            small_files, small_bytes = [], 0
        if file.size > task_bytes:
            table = opened.get(file) or open_table(file, run.scratch, run.job.input, dialect)
            form = config.form
            is_numbered = form and form.keeps_keys and not form.keys
            part_count = (
                1 if is_numbered and not table.has_ordered_parts() else table.count_parts(run.budget, run.slots)
            )
            yield from (
                ReadFiles([file], file_index, Part(part, part_count), config, dialect) for part in range(part_count)
            )
        else:
            small_files.append(file)
            small_bytes += file.size
    if small_files:
        yield ReadFiles(small_files, len(files) - len(small_files), Part(), config, dialect)


class ReadFiles(Task[ReadOutcome | None], frozen=True):
    """Read complete `files`, or one `part` of a file. Returns None if a part with quotes cannot be parsed alone."""

    files: list[File]
    first_file_index: int
    part: Part
    config: ReadConfig
    dialect: Dialect | None
    is_verified: bool = False  # an earlier pass has parsed `part` by itself

    def with_joins(self, steps: Sequence[JoinStep]) -> ReadFiles:
        """Return this task with `steps`, and with only those of their `matches` that it needs."""
        sources = list(map(self._get_source, range(len(self.files))))
        joins = [
            replace(step, matches={source: step.matches[source] for source in sources if source in step.matches})
            if step.matches
            else step
            for step in steps
        ]
        return replace(self, config=self.config._replace(joins=joins))

    def _get_source(self, index: int) -> int:
        return (self.first_file_index + index) << 32 | self.part.part_index

    def run(self, context: TaskContext) -> ReadOutcome | None:
        # A shuffled join needs the same batches in every pass.
        has_fixed_batches = any(step.is_shuffled for step in self.config.joins)
        if len(self.files) > 1 and self.dialect and self.dialect.header_text and not has_fixed_batches:
            max_bytes = min(context.budget.segment_size, _MAX_CONCATENATED_BYTES)
            files = concatenate_files(self.files, self.dialect, context.scratch, context.job.input, max_bytes)
            # After an error the files are read one by one, so that the message names the right file and line.
            with suppress(InvalidInput):
                return self._read_files(context, files)
        return self._read_files(context, enumerate(self.files))

    def _read_files(self, context: TaskContext, files: Iterable[tuple[int, File]]) -> ReadOutcome | None:
        writer = BlockWriter(context, expected=int(self.get_weight()) // _BYTES_PER_ITEM)
        for index, file in files:
            if not file.size:
                continue
            table = open_table(file, context.scratch, context.job.input, self.dialect)
            try:
                read_part(writer, table, self.config, self.part, self._get_source(index))
            except InvalidInput as error:
                may_be_misaligned = self.part.part_count > 1 and not self.is_verified
                if may_be_misaligned and isinstance(table, TextTable) and table.separator != " ":
                    return None
                raise error if str(file) in str(error) else InvalidInput(f"{file}: {error}") from None
        return writer.finish()

    def get_weight(self) -> float:
        return sum(file.size for file in self.files) / self.part.part_count
