"""Applies a job's conditions to rows, and to baskets whose order lines may be anywhere in the input.

The reader encodes what a line implies for its basket as *flags*, a bit field that is shuffled under the basket's key.
Flags implement `basket_where`. They also detect a column that is filled once per basket, such as an order's status or
total in a shop export, which neither `where` nor `value_column` may treat as a property of that one line.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take, to_numpy
from fimjob.io.input.column_ref import ColumnSource, RowBatch
from fimjob.io.input.conditions.compare import Kind, Mask, evaluate_condition, is_filled
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.number_parser import NumberParser, NumberParsers
from fimjob.io.input.table import InputTable
from fimjob.io.input.values import compute_group_ids
from fimjob.spec.conditions import Condition
from fimjob.spec.input import BASKET_CONDITION_OPTIONS, Input

# An item's line has flags 0. A flag record represents an evaluated line, or retains a basket that has no items.
# Two bits follow for each tracked column, in the order `where`, `Input.basket_conditions`, `value_column`.
IS_LINE = 1
KEEPS_BASKET = 2
# The fill patterns that a basket can show in a tracked column: several filled cells; a filled cell after its first
# line; several lines and no filled cell; an empty cell beside a filled one that is treated differently.
MULTIPLE = "multiple"
NOT_FIRST = "not first"
EMPTY = "empty"
PARTIAL = "partial"


def get_flags_dtype(options: Input) -> np.dtype[Any]:
    return np.min_scalar_type(2 << 2 * _count_tracked_columns(options))


def _count_tracked_columns(options: Input) -> int:
    return len(options.where) + len(options.basket_conditions) + (options.value_column is not None)


def _get_filled_bit(position: int) -> int:
    return 4 << 2 * position


def _get_match_bit(position: int) -> int:
    """For a basket condition, set if the cell satisfies it. Otherwise, if the cell is treated unlike an empty one."""
    return 8 << 2 * position


def get_baseline_bit(options: Input) -> int:
    """Return the flag of the lines that meet `baseline`."""
    return _get_match_bit(len(options.where) + len(options.basket_conditions) - 1)


def evaluate_basket_flags(
    options: Input, flags: NDArray[Any], basket_ids: NDArray[np.int32], basket_count: int, statistics: InputStatistics
) -> Mask:
    """Mask of the baskets to keep, from `flags` in input order. Adds fill patterns to `statistics`."""

    def count_lines(bit: int) -> NDArray[np.intp]:
        return np.bincount(basket_ids[flags & bit > 0], minlength=basket_count)

    line_counts = count_lines(IS_LINE)
    keep_mask = np.ones(basket_count, bool)
    first_line_flags = np.zeros(basket_count, flags.dtype)
    reversed_lines = np.flatnonzero(flags & IS_LINE)[::-1]
    first_line_flags[basket_ids[reversed_lines]] = flags[reversed_lines]
    basket_conditions = dict(enumerate(options.basket_conditions, len(options.where)))
    for position in range(_count_tracked_columns(options)):
        has_match = count_lines(_get_match_bit(position)) > 0
        if condition := basket_conditions.get(position):
            if condition.option in BASKET_CONDITION_OPTIONS:
                keep_mask &= has_match if condition.option == "basket_where" else ~has_match
            continue
        filled_counts = count_lines(_get_filled_bit(position))
        patterns = {
            MULTIPLE: filled_counts > 1,
            NOT_FIRST: (filled_counts > 0) & (first_line_flags & _get_filled_bit(position) == 0),
            EMPTY: (filled_counts == 0) & (line_counts > 1),
            PARTIAL: has_match & (filled_counts < line_counts),
        }
        statistics.fill_patterns.update((position, pattern) for pattern, mask in patterns.items() if mask.any())
    return keep_mask


def validate_line_columns(options: Input, statistics: InputStatistics) -> None:
    """Reject `where` or `value_column` on a column with one cell per basket: on first lines only, or in all baskets."""
    for position in range(_count_tracked_columns(options)):
        patterns = {pattern for tracked, pattern in statistics.fill_patterns if tracked == position}
        if PARTIAL not in patterns or MULTIPLE in patterns or {NOT_FIRST, EMPTY} <= patterns:
            continue
        if position < len(options.where):
            raise InvalidInput(
                f"`where` would cut baskets apart: the column in {options.where[position]!r} is filled on only one "
                f"line per basket. To filter entire baskets, use `basket_where={options.where[position]}` instead"
            )
        raise InvalidInput(
            f"`value_column`: {options.value_column!r} is filled on only one line per basket, like an order total, so "
            "the sums would attribute it to that line's item. Set `value_column` to a column with each line's value"
        )


def evaluate_joined_condition(
    column: pa.Array, condition: Condition, kinds: set[Kind], parser: NumberParser | None
) -> Mask:
    """`evaluate_condition` for a column of the item table. Errors name that table, not the input file."""
    try:
        return evaluate_condition(column, condition, kinds, parser)
    except InvalidInput as error:
        raise InvalidInput(f"in the table of `labels`, {error}") from None


def _select_run_starts(keys: Sequence[pa.Array], mask: Mask) -> Mask:
    """Return `mask` without the lines that follow a line of `mask` with the same `keys`. One record flags a basket."""
    is_repeat = mask[:-1].copy()
    for key in keys:
        is_repeat &= to_numpy(pc.equal(key[:-1], key[1:]))
    run_starts = mask.copy()
    run_starts[1:] &= ~is_repeat
    return run_starts


class Filters:
    """Evaluates the conditions on one table. `columns` are the tracked columns.

    In layouts with one basket per row, conditions on joined columns apply to items, and `ItemTableJoin` evaluates them.
    """

    def __init__(self, table: InputTable, options: Input, statistics: InputStatistics, parsers: NumberParsers) -> None:
        self._options = options
        self._parsers = parsers
        self._statistics = statistics
        self._conditions = [*options.conditions, *options.basket_conditions]
        self._kinds: list[set[Kind]] = [set() for _ in self._conditions]
        self.columns = [table.find(condition.column, condition.option) for condition in self._conditions]
        # Listing '' among several values declares that a column describes lines. Joined columns always do.
        line_columns = {
            ref
            for ref, condition in zip(self.columns, self._conditions, strict=True)
            if "" in condition.values and len(condition.values) > 1
        }
        if options.value_column is not None:
            self.columns.append(table.find(options.value_column, "value_column"))
        statistics.fill_patterns.update(
            (position, MULTIPLE)
            for position, ref in enumerate(self.columns)
            if ref.is_joined or ref.depends_on(ColumnSource.LOOKUP) or ref in line_columns
        )

    def filter_baskets(self, batch: RowBatch) -> Mask:
        """Mask of the rows to keep, in a layout with one basket per row."""
        where_count = len(self._options.where)
        keep_mask = np.ones(batch.row_count, bool)
        positions = [position for position, ref in enumerate(self.columns) if not ref.is_joined]
        for position in positions:
            if (option := self._conditions[position].option) in BASKET_CONDITION_OPTIONS:
                is_match = self._evaluate(position, batch) & is_filled(batch[self.columns[position]])
                keep_mask &= is_match if option == "basket_where" else ~is_match
        self._statistics.filtered_baskets += batch.row_count - int(keep_mask.sum())
        matches = [self._evaluate(position, batch) for position in positions if position < where_count]
        return self._apply_where(matches, keep_mask)

    def match_baseline(self, batch: RowBatch) -> Mask:
        """Mask of the rows that meet `baseline`, which the job must have."""
        position = len(self._conditions) - 1
        return self._evaluate(position, batch) & is_filled(batch[self.columns[position]])

    def filter_lines(self, batch: RowBatch, keys: Sequence[pa.Array], has_key: Mask) -> tuple[Mask, NDArray[Any]]:
        """Mask of the order lines that `where` keeps, and each line's flags, which are 0 if no record is needed."""
        matches = [self._evaluate(position, batch) for position in range(len(self._conditions))]
        flags = np.zeros(len(has_key), get_flags_dtype(self._options))
        for position, ref in enumerate(self.columns):
            condition = self._conditions[position] if position < len(matches) else None
            if condition and condition.option in BASKET_CONDITION_OPTIONS:
                flags[matches[position] & is_filled(batch[ref])] |= IS_LINE | _get_match_bit(position)
            elif condition and condition.option == "baseline":
                is_match = matches[position] & is_filled(batch[ref]) & has_key
                flags[_select_run_starts(keys, is_match)] |= _get_match_bit(position)
            elif (position, MULTIPLE) not in self._statistics.fill_patterns:
                filled = is_filled(batch[ref]) & has_key
                # The first batch nearly always has a basket with two filled cells, and then no flags are needed.
                if filled.any() and compute_group_ids([take(key, filled) for key in keys])[1] < filled.sum():
                    self._statistics.fill_patterns.add((position, MULTIPLE))
                    continue
                flags |= IS_LINE
                flags[filled] |= _get_filled_bit(position)
                if condition:
                    filled &= matches[position] != evaluate_condition(pa.nulls(1), condition)[0]
                flags[filled] |= _get_match_bit(position)
        flags[~has_key] = 0
        return self._apply_where(matches[: len(self._options.where)], np.ones(len(has_key), bool)), flags

    def _apply_where(self, matches: list[Mask], candidates: Mask) -> Mask:
        keep_mask: Mask = np.logical_and.reduce([candidates, *matches])
        self._statistics.filtered_rows += int(np.count_nonzero(candidates) - np.count_nonzero(keep_mask))
        return keep_mask

    def _evaluate(self, position: int, batch: RowBatch) -> Mask:
        ref = self.columns[position]
        evaluate = evaluate_joined_condition if ref.is_joined else evaluate_condition
        condition = self._conditions[position]
        parser = self._parsers.create_for_column(condition.option, ref)
        matches = evaluate(batch[ref], condition, self._kinds[position], parser)
        self._statistics.value_kinds.update((position, kind) for kind in self._kinds[position])
        return matches
