"""Reads the input as often as its joins need.

One pass is enough if every table fits in memory. A table that does not fit adds a pass that stores the input's keys.
Columns that turn out to be filled once per basket add a pass that collects their cells, which are then joined back
to the lines by basket key.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby

from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.input.column_ref import ColumnRef, ColumnSource
from fimjob.io.input.conditions.filters import MULTIPLE
from fimjob.io.input.input_statistics import UnmatchedRows
from fimjob.io.input.joins.steps import JoinStep
from fimjob.io.input.table import InputTable
from fimjob.io.scratch import Blob
from fimjob.messages import format_count, format_list
from fimjob.spec.input import Column
from fimjob.stages.blob_scope import BlobScope, free_blobs
from fimjob.stages.read.batches import SpilledBatch, estimate_grouping_cost, load_concatenated
from fimjob.stages.read.joins.joiner import HAS_EMPTY, HAS_FILLED, has_duplicates
from fimjob.stages.read.joins.lookup import BuildLookup, TableBatch, TableSchema, estimate_lookup_bytes
from fimjob.stages.read.joins.shuffled import STAGE, choose_partition_count, match_probes
from fimjob.stages.read.joins.tables import StoredJoin
from fimjob.stages.read.outcome import ReadOutcome
from fimjob.stages.read.partition import get_partition_capacity, partition_by_key
from fimjob.stages.task import JobContext, Task, TaskContext


class JoinPasses:
    """The `steps` of the next pass over the input. Lookups that need at most `lookup_bytes` in all stay in memory."""

    def __init__(self, run: JobContext, lookup_bytes: float) -> None:
        self._run = run
        self._lookup_bytes = lookup_bytes
        self._shuffled_joins: dict[Column, StoredJoin] = {}
        self.steps: list[JoinStep] = []

    @property
    def may_repeat(self) -> bool:
        return any(step.lookup is None for step in self.steps)

    def add_joins(self, joins: Iterable[StoredJoin]) -> None:
        self.steps += map(self._prepare_join, joins)

    def add_fill_detection(
        self, table: InputTable, key_names: Sequence[Column], refs: Iterable[ColumnRef], line_refs: Iterable[ColumnRef]
    ) -> None:
        """Check the stored columns behind `refs` and the join keys, but not `line_refs` or those of the basket key."""
        keys = [table.find(name, "basket_columns") for name in key_names]
        key_lookups = {node.name for key in keys for node in key.iter_tree() if node.source is ColumnSource.LOOKUP}
        # The joins that supply the basket key come first.
        position = max((n for n, step in enumerate(self.steps, 1) if key_lookups.intersection(step.columns)), default=0)
        join_keys = [table.find(step.keys[0], "join") for step in self.steps]
        excluded = {*line_refs, *chain(*(ref.iter_leaves() for ref in (*keys, *join_keys[:position])))}
        leaves = dict.fromkeys(leaf for ref in (*refs, *join_keys) for leaf in ref.iter_leaves())
        if names := [leaf.name for leaf in leaves if leaf.is_stored and leaf not in excluded]:
            self.steps.insert(position, JoinStep("detect", key_names, names))

    def read_all(self, read_pass: Callable[[Sequence[JoinStep]], ReadOutcome]) -> ReadOutcome:
        """Call `read_pass` with `steps` until they are complete, and return the last outcome."""
        while True:
            outcome = read_pass(tuple(self.steps))
            if not self._prepare_next_pass(outcome, read_pass):
                break
        free_blobs(self._run, list(self.iter_blobs()))
        if time_errors := outcome.statistics.time_errors:
            raise InvalidInput(time_errors[0])
        log_unmatched_rows(self._run, outcome.statistics.unmatched_rows)
        return outcome

    def iter_blobs(self) -> Iterator[Blob | None]:
        for step in self.steps:
            yield step.lookup
            yield from chain(*(by_batch.values() for by_batch in (step.matches or {}).values()))

    def _prepare_join(self, join: StoredJoin) -> JoinStep:
        if (size := estimate_lookup_bytes(join.batches)) > self._lookup_bytes:
            self._shuffled_joins[join.step.columns[0]] = join
            table = [batch.batch for batch in join.batches]
            return replace(join.step, partition_count=choose_partition_count(self._run, table, self._run.slots))
        self._lookup_bytes -= size
        with BlobScope(self._run, join.batches):
            return replace(join.step, lookup=self._run.map("read", [BuildLookup(join.batches, join.schema)])[0])

    def _prepare_next_pass(self, outcome: ReadOutcome, read_pass: Callable[[Sequence[JoinStep]], ReadOutcome]) -> bool:
        """Complete the steps that the pass of `outcome` has reached. Return whether another pass is needed."""
        for step in [step for step in self.steps if step.lookup is None]:
            position = self.steps.index(step)
            if step.action != "detect":
                _, schema, batches = self._shuffled_joins.pop(step.columns[0])
                table = [batch.batch for batch in batches]
                self.steps[position] = match_probes(self._run, step, schema, table, outcome.probes)
                return True
            del self.steps[position]
            patterns = outcome.statistics.basket_fill_patterns
            if names := [
                name
                for index, name in enumerate(step.columns)
                if {(index, HAS_FILLED), (index, HAS_EMPTY)} <= patterns and (index, MULTIPLE) not in patterns
            ]:
                free_blobs(self._run, outcome.list_blobs())
                collect_step = JoinStep("collect", step.keys, names)
                cells = read_pass((*self.steps[:position], collect_step, *self.steps[position:])).filled_cells
                self.steps[position:position] = self._prepare_fills(collect_step, cells)
                return True
        return False

    def _prepare_fills(self, step: JoinStep, cells: list[tuple[int, SpilledBatch]]) -> list[JoinStep]:
        """Return a step for each of the collected columns in which no basket has two filled cells."""
        run = self._run
        fills = []
        for index, name in enumerate(step.columns):
            partitions = partition_by_key(run, STAGE, [batch for column, batch in cells if column == index], 1)
            if not partitions or any(run.map(STAGE, list(map(FindDuplicateKey, partitions)))):
                free_blobs(run, partitions)
                continue
            batches = [TableBatch(batch, batch.row_count * batch.has_text, [False]) for batch in chain(*partitions)]
            schema = TableSchema("basket_columns", "the input", step.keys[0], [name], [False])
            fills.append(self._prepare_join(StoredJoin(JoinStep("fill", step.keys, [name]), schema, batches)))
        if names := [fill.columns[0] for fill in fills]:
            run.log_note(f"filled on one line per basket, and applied to all its lines: {format_list(names)}")
        return fills


class FindDuplicateKey(Task[bool], frozen=True):
    """Return whether a key occurs twice in a partition. One that is oversized has many rows with one key."""

    batches: list[SpilledBatch]

    def run(self, context: TaskContext) -> bool:
        is_oversized = estimate_grouping_cost(self.batches) > get_partition_capacity(context.budget)
        return has_duplicates(load_concatenated(context, self.batches[:2] if is_oversized else self.batches)[0])


def log_unmatched_rows(run: JobContext, unmatched_rows: Iterable[UnmatchedRows]) -> None:
    for (source, key), group in groupby(sorted(unmatched_rows), lambda rows: (rows.source, rows.key)):
        counts = list(group)
        row_count = format_count(sum(rows.row_count for rows in counts), "row")
        example = min(rows.example for rows in counts)
        run.log_note(
            f"`join` found no match in {source} for {row_count}, such as {key!r} = {example!r:.60}", warning=True
        )
