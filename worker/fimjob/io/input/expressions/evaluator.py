"""Evaluates the expressions that a job names, one batch at a time."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fimjob.io.arrow import from_numpy, from_texts, to_numpy
from fimjob.io.input.column_ref import ColumnRef, ColumnSource, RowBatch
from fimjob.io.input.conditions.compare import is_filled
from fimjob.io.input.decimal_values import DecimalValues, parse_distinct_decimals
from fimjob.io.input.expressions.arithmetic import Operand, evaluate_parsed, evaluate_typed
from fimjob.io.input.expressions.date_parts import evaluate_date_function
from fimjob.io.input.expressions.parser import DATE_FUNCTIONS
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.number_parser import NumberParsers
from fimjob.io.input.values import remap_codes
from fimjob.spec.input import Input


class ExpressionEvaluator:
    """Evaluates expressions on batches that have all their operands. An empty operand gives an empty result."""

    def __init__(self, options: Input, statistics: InputStatistics, parsers: NumberParsers | None = None) -> None:
        self._options = options
        self._statistics = statistics
        self._parsers = parsers

    def add_columns(self, batch: RowBatch, refs: Iterable[ColumnRef]) -> None:
        for ref in refs:
            if ref.source is ColumnSource.COMPUTED:
                batch[ref] = self.evaluate(batch, ref)

    def evaluate(self, batch: RowBatch, ref: ColumnRef) -> pa.Array:
        if ref.source is ColumnSource.LITERAL:
            return pa.DictionaryArray.from_arrays(
                from_numpy(np.zeros(batch.row_count, np.int32)), from_texts([str(ref.name)]), safe=False
            )
        if ref.source is not ColumnSource.COMPUTED or ref in batch:
            return batch[ref]
        columns = [self.evaluate(batch, operand) for operand in ref.operands]
        if ref.operator in DATE_FUNCTIONS:
            return evaluate_date_function(ref, columns[0], self._options.date_format, self._statistics)
        if (result := evaluate_typed(ref.operator, *columns)) is not None:
            return result
        left, right = (self._parse_operand(ref, *pair) for pair in zip(ref.operands, columns, strict=True))
        if self._parsers and ref.operator != "*":  # A factor, such as an exchange rate, may have another currency.
            self._parsers.merge_currencies(ref)
        has_floats = any(pa.types.is_floating(column.type) for column in columns)
        return evaluate_parsed(ref.operator, left, right, has_floats)

    def _parse_operand(self, expression: ColumnRef, operand: ColumnRef, column: pa.Array) -> Operand:
        if pa.types.is_integer(column.type) and not column.null_count:
            numbers = to_numpy(column)
            # Small integers, such as quantities, are their own codes and need no hashing.
            if numbers.min(initial=0) >= 0 and (code_count := int(numbers.max(initial=0)) + 1) <= len(numbers):
                values = DecimalValues(np.arange(code_count, dtype=np.int64), np.zeros(code_count, np.int8))
                return Operand(numbers.astype(np.int32), values)
        description = f"cannot compute {expression.name!r}: {operand.name!r}"
        is_plain = operand.source is ColumnSource.LITERAL
        parser = self._parsers.create_for_column("", operand) if self._parsers and not is_plain else None
        codes, cells, values = parse_distinct_decimals(column, description, parser)
        if not (filled := is_filled(cells)).all():
            codes = remap_codes(codes, np.where(filled, np.arange(len(filled), dtype=np.int32), np.int32(-1)))
        return Operand(codes, values)
