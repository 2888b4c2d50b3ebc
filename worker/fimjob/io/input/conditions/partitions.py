"""Partition pruning: skips the files whose `key=value` directory or Delta partition value fails `where`."""

from collections import defaultdict
from itertools import compress

import numpy as np

from fimjob.io.input.conditions.compare import Kind, evaluate_condition, validate_literal_kinds
from fimjob.io.input.files.delta_types import parse_partition_values
from fimjob.io.input.files.file import File
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.number_parser import NumberFormat, NumberParsers
from fimjob.io.input.table import InputTable, normalize_column_name
from fimjob.io.input.values import mask_missing_values
from fimjob.spec.input import Input


def prune_partitions(
    files: list[File], options: Input, statistics: InputStatistics, table: InputTable | None
) -> list[File]:
    """The files that may hold rows satisfying `where`. With a basket condition, any file can decide about a basket.

    A stored column shadows a directory key of the same name. `table` is an opened file that shows which do.
    """
    keep_mask = np.ones(len(files), bool)
    parsers = NumberParsers(NumberFormat(options.decimal_separator), statistics)
    missing = list(map(str, options.missing))
    for position, condition in enumerate(options.conditions):
        key = normalize_column_name(condition.column)
        kinds = set[Kind]()
        if (
            table
            and key in map(normalize_column_name, table.constants)
            and table.find(condition.column, "where").is_stored
        ):
            continue
        values_by_type = defaultdict[str, dict[int, str]](dict)
        for index, file in enumerate(files):
            for name, text in file.partition.items():
                if normalize_column_name(name) == key:
                    values_by_type[_get_partition_type(file, name)][index] = text
        for delta_type, texts in values_by_type.items():
            values = mask_missing_values(
                parse_partition_values(list(texts.values()), delta_type), missing, needs_normalization=True
            )
            keep_mask[list(texts)] &= evaluate_condition(
                values, condition, kinds, parsers.create("where", condition.column)
            )
        validate_literal_kinds(condition, kinds)
        statistics.value_kinds.update((position, kind) for kind in kinds)
    return files if options.basket_conditions and options.basket_columns else list(compress(files, keep_mask))


def _get_partition_type(file: File, key: str) -> str:
    return dict(file.lake.columns)[key] if file.lake and key in dict(file.lake.partition) else "string"
