"""Applies `JoinStep`s to the batches of one part of a table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io.arrow import from_texts, take, to_numpy
from fimjob.io.input.column_ref import RowBatch
from fimjob.io.input.conditions.compare import is_filled
from fimjob.io.input.conditions.filters import MULTIPLE
from fimjob.io.input.expressions.evaluator import ExpressionEvaluator
from fimjob.io.input.input_statistics import UnmatchedRows
from fimjob.io.input.joins.lookup import take_cells
from fimjob.io.input.joins.steps import JoinStep, attach_joins
from fimjob.io.input.table import InputTable
from fimjob.io.input.values import TEXT, EncodedItems, compute_group_ids, encode, normalize_key, remap_codes
from fimjob.stages.read.batches import store_batch
from fimjob.stages.read.joins.lookup import load_lookup, normalize_cells
from fimjob.stages.read.joins.shuffled import load_matches, store_probes
from fimjob.stages.read.outcome import ReadOutcome
from fimjob.stages.task import TaskContext

# The fill patterns of a column besides `MULTIPLE`: it has a filled cell, and it has an empty one.
HAS_FILLED, HAS_EMPTY = "has filled", "has empty"
# So many lines nearly always show `MULTIPLE`, if a column has it and the lines of a basket are adjacent.
_PROBED_ROW_COUNT = 1 << 10
# If the keys are in random order, fewer duplicates among this many first rows mean over 500,000 keys. A batch then has
# too few duplicates to hash for.
_KEY_SAMPLE_SIZE = 1 << 12
_MAX_SAMPLE_DUPLICATES = 16


class Joiner:
    """Adds the columns of `steps` to `table`. `source` identifies the part, and `outcome` receives what is stored."""

    def __init__(
        self, context: TaskContext, outcome: ReadOutcome, table: InputTable, steps: Sequence[JoinStep], source: int
    ) -> None:
        attach_joins(table, steps)
        self._context = context
        self._outcome = outcome
        self._table = table
        self._steps = steps
        self._source = source
        self._evaluator = ExpressionEvaluator(context.job.input, outcome.statistics)
        self._batch_index = -1

    def apply_steps(self, batch: RowBatch) -> bool:
        """Update the part's next `batch` in place. Return False if a step ends it, so that another pass is needed."""
        self._batch_index += 1
        for step in self._steps:
            if step.action == "detect":
                self._detect_fill_patterns(batch, step)
            elif step.action == "collect":
                self._collect_filled_cells(batch, step)
                return False
            elif not self._join(batch, step):
                return False
        return True

    def _join(self, batch: RowBatch, step: JoinStep) -> bool:
        keys = _encode_keys(self._build_key(batch, step))
        if step.lookup is None:
            if len(keys.values):
                address = (self._source, self._batch_index)
                self._outcome.probes += store_probes(self._context, keys.values, address, step.partition_count)
            return False
        columns: Sequence[pa.Array]
        if matches := (step.matches or {}).get(self._source, {}).get(self._batch_index):
            rows_by_code, columns = load_matches(self._context, matches, len(keys.values))
        else:
            index, columns = load_lookup(self._context, step.lookup)
            rows_by_code = index.find(keys.values)
        rows = remap_codes(keys.codes, rows_by_code)
        for name, column in zip(step.columns, columns, strict=True):
            batch[self._table.find(name, "join")] = take_cells(column, rows)
        if step.action == "join":
            self._count_unmatched(step, keys, rows_by_code)
        return True

    def _count_unmatched(self, step: JoinStep, keys: EncodedItems, rows_by_code: NDArray[np.int32]) -> None:
        if (is_unmatched := rows_by_code < 0).any():
            row_count = int(np.count_nonzero(np.append(is_unmatched, False).take(keys.codes)))
            example = pc.min(take(keys.values, is_unmatched).cast(TEXT)).as_py()
            self._outcome.statistics.unmatched_rows.append(
                UnmatchedRows(step.source, str(step.keys[0]), row_count, example)
            )

    def _build_key(self, batch: RowBatch, step: JoinStep, row_count: int | None = None) -> pa.Array:
        """Return one canonical key for each of the first `row_count` rows, which is null if any of its parts is."""
        columns = (self._evaluator.evaluate(batch, self._table.find(name, "join")) for name in step.keys)
        keys = [normalize_key(column[:row_count], self._table.needs_normalization) for column in columns]
        if len(keys) == 1:
            return keys[0]
        return pc.binary_join_element_wise(*(key.cast(TEXT) for key in keys), from_texts(["\0"])[0])

    def _detect_fill_patterns(self, batch: RowBatch, step: JoinStep) -> None:
        """Record patterns from which the columns that need filling follow. Only `MULTIPLE` may be missed."""
        patterns = self._outcome.statistics.basket_fill_patterns
        for row_count in (_PROBED_ROW_COUNT, batch.row_count):
            keys = None
            for position, name in enumerate(step.columns):
                if (position, MULTIPLE) in patterns:
                    continue
                filled = is_filled(batch[self._table.find(name, "join")][:row_count])
                if filled.any():
                    patterns.add((position, HAS_FILLED))
                if not filled.all():
                    patterns.add((position, HAS_EMPTY))
                if filled.any() and (row_count == _PROBED_ROW_COUNT or not filled.all()):
                    keys = self._build_key(batch, step, row_count) if keys is None else keys
                    if has_duplicates(take(keys, filled).drop_null()):
                        patterns.add((position, MULTIPLE))

    def _collect_filled_cells(self, batch: RowBatch, step: JoinStep) -> None:
        keys = self._build_key(batch, step)
        for position, name in enumerate(step.columns):
            cells = batch[self._table.find(name, "join")]
            if (filled := is_filled(cells) & to_numpy(keys.is_valid())).any():
                cells = normalize_cells(take(cells, filled), (), self._table.needs_normalization)
                self._outcome.filled_cells.append((position, store_batch(self._context, take(keys, filled), cells)))


def _encode_keys(keys: pa.Array) -> EncodedItems:
    """Encode `keys` for a lookup. If a sample has nearly no duplicates, each row keeps a value of its own."""
    if len(keys) > _KEY_SAMPLE_SIZE and not keys.null_count:
        distinct_count = compute_group_ids([keys[:_KEY_SAMPLE_SIZE]])[1]
        if distinct_count > _KEY_SAMPLE_SIZE - _MAX_SAMPLE_DUPLICATES:
            return EncodedItems(np.arange(len(keys), dtype=np.int32), keys, str(keys.type))
    return encode(keys).compact()


def has_duplicates(keys: pa.Array) -> bool:
    return len(keys) > 1 and compute_group_ids([keys])[1] < len(keys)
