"""Computes the cut points of numeric attribute columns at exact quantiles, in bounded memory.

Each batch stores its numbers sorted. A quantile is found by radix selection on its 64 bits: each pass over the batches
counts the cells up to each of many probes, and keeps the interval in which the count reaches the quantile's rank.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.input.formatting import format_interval, format_scalar
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.layouts.attributes import deduplicate_sorted
from fimjob.io.input.number_parser import format_number_hint
from fimjob.io.scratch import Blob
from fimjob.messages import format_list
from fimjob.spec.bins import Bins
from fimjob.stages.task import JobContext, Task, TaskContext

# A column with more distinct numbers than this is binned by default.
AUTO_BIN_THRESHOLD = 20
DEFAULT_BINS = 4
# In a mostly numeric column, up to this many distinct non-numeric tokens are likely missing-value markers.
MAX_MISSING_TOKENS = 3

_SIGN_BIT = np.uint64(1 << 63)
_BOUND_PATTERN = r"-?(?:inf|\d+(?:\.\d+)?)"

# The bounds of the bins in the input rows of a `score` or `recommend` job, by attribute column.
BinRanges = dict[str, set[tuple[str, str]]]
FindBinRanges = Callable[[Sequence[str]], BinRanges]


class NumericStatistics(Struct, frozen=True, array_like=True):
    """A column's numeric cell count, and its smallest distinct numbers (at most `AUTO_BIN_THRESHOLD` + 1)."""

    cell_count: int
    lowest: list[float]


def choose_cuts(
    run: JobContext,
    stage: str,
    blobs: list[Blob],
    names: Sequence[str],
    requested_bins: Mapping[str, Bins],
    statistics: InputStatistics,
    find_ranges: FindBinRanges | None,
) -> tuple[dict[str, list[float]], list[str]]:
    """Return the cut points of each binned column, and log messages about them.

    Quantiles depend on the input, so a column that occurs in the job's input rows reuses the bins of those rows.
    """
    [columns] = run.map(stage, [ScanNumbers(blobs, len(names))])
    numeric = [name for name, column in zip(names, columns, strict=True) if column.cell_count]
    unresolved = [name for name in numeric if name not in requested_bins or requested_bins[name].bin_count]
    input_ranges = find_ranges(unresolved) if find_ranges and unresolved else {}
    tokens_by_column = _group_by_column(statistics.non_numeric_samples)
    formatted_by_column = _group_by_column(statistics.formatted_number_samples)
    cuts = dict[str, list[float]]()
    ranks = dict[int, list[int]]()
    mixed = list[str]()
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        tokens = tokens_by_column[name]
        formatted_numbers = formatted_by_column[name]
        is_high_cardinality = (
            len(column.lowest) + len(formatted_numbers) > AUTO_BIN_THRESHOLD
            and name not in statistics.zero_padded_columns
        )
        bins = requested_bins.get(name) or Bins(name, DEFAULT_BINS if is_high_cardinality else 0)
        if name in input_ranges:
            bins = Bins(name, cut_points=_convert_ranges_to_cuts(name, input_ranges[name]))
        if (tokens or formatted_numbers) and (bins.bin_count or bins.cut_points):
            if name in requested_bins or len(tokens) <= MAX_MISSING_TOKENS:
                raise _build_non_numeric_error(name, tokens, formatted_numbers, is_requested=name in requested_bins)
            mixed.append(name)
        elif bins.cut_points:
            cuts[name] = list(bins.cut_points)
        elif bins.bin_count and column.cell_count:
            ranks[index] = [
                -(-(column.cell_count - 1) * bin_index // bins.bin_count) for bin_index in range(1, bins.bin_count)
            ]
    for index, quantiles in (run.map(stage, [FindQuantiles(blobs, ranks)])[0] if ranks else {}).items():
        lowest = columns[index].lowest
        # If the minimum fills at least one bin, as zero often does, it gets a separate bin.
        cuts[names[index]] = sorted({max(quantile, lowest[:2][-1]) + 0.0 for quantile in quantiles} - {np.inf, -np.inf})
    descriptions = [f"{names[index]!r} at {', '.join(map(format_scalar, cuts[names[index]][:20]))}" for index in ranks]
    notes = (
        [f"cut into equally filled bins, which `bins` can change: {'; '.join(descriptions[:50])}"]
        if descriptions
        else []
    )
    notes += [f"no bins for {format_list(mixed)}, where many numbers are mixed with text"] if mixed else []
    return cuts, notes


def collect_bin_ranges(batches: Iterable[pa.Array], names: Sequence[str]) -> BinRanges:
    """Collect the bin ranges of the columns `names` from item `batches`. A column with only other values has none."""
    ranges: BinRanges = {}
    for items in (batch for batch in batches if batch.type == pa.string()):
        for name in names:
            if len(column_items := items.filter(pc.starts_with(items, f"{name}="))):
                ends = (
                    pc.extract_regex(column_items, rf"=\[(?P<low>{_BOUND_PATTERN}),(?P<high>{_BOUND_PATTERN})\)$")
                    .drop_null()
                    .to_pylist()
                )
                ranges.setdefault(name, set()).update((end["low"], end["high"]) for end in ends)
    return ranges


def _convert_ranges_to_cuts(name: str, range_texts: set[tuple[str, str]]) -> tuple[float, ...]:
    ranges = sorted({(float(low), float(high)) for low, high in range_texts})
    for first, second in pairwise(ranges):
        if first[1] > second[0]:
            raise InvalidInput(
                f"the given rows have {name!r} in both {format_interval(*first)} and "
                f"{format_interval(*second)}, but a number can lie in only one bin; give rows with other bins "
                "to another job"
            )
    return tuple(sorted({end for ends in ranges for end in ends} - {-np.inf, np.inf}))


def _group_by_column(values: Collection[tuple[str, str]]) -> defaultdict[str, list[str]]:
    by_column = defaultdict(list)
    for name, value in sorted(values):
        by_column[name].append(value)
    return by_column


def _build_non_numeric_error(
    name: str, tokens: list[str], formatted_numbers: list[str], is_requested: bool
) -> InvalidInput:
    sentences = [
        f"cannot cut {name!r} into bins, since "
        f"{format_list((formatted_numbers[:1] or tokens)[:MAX_MISSING_TOKENS])} is not a plain number"
    ]
    if formatted_numbers or len(tokens) <= MAX_MISSING_TOKENS:
        sentences.append(format_number_hint(formatted_numbers or tokens))
    if not is_requested:
        sentences.append(f"if the values are codes, set `bins={name}:none`")
    return InvalidInput("; ".join(sentences))


def _iter_columns(
    context: TaskContext, blobs: list[Blob]
) -> Iterator[tuple[int, NDArray[np.float64], NDArray[np.int64]]]:
    """Yield (column index, sorted numbers, exclusive prefix sums of their counts) for each column of each batch."""
    for blob in blobs:
        context.check()
        arrays = context.scratch.get(blob)
        yield from zip(range(len(arrays) // 2), arrays[::2], arrays[1::2], strict=True)


class ScanNumbers(Task[list[NumericStatistics]], frozen=True):
    """Compute the `NumericStatistics` of each column."""

    blobs: list[Blob]
    column_count: int

    def run(self, context: TaskContext) -> list[NumericStatistics]:
        cell_counts = [0] * self.column_count
        lowest = [list[float]()] * self.column_count
        for index, numbers, prefix_counts in _iter_columns(context, self.blobs):
            cell_counts[index] += int(prefix_counts[-1])
            distinct = deduplicate_sorted(numbers)  # 2.5 may also be formatted as 2.50
            lowest[index] = sorted({*lowest[index], *distinct[: AUTO_BIN_THRESHOLD + 1].tolist()})[
                : AUTO_BIN_THRESHOLD + 1
            ]
        return list(map(NumericStatistics, cell_counts, lowest, strict=True))


class FindQuantiles(Task[dict[int, list[float]]], frozen=True):
    """Find the number at each 0-based ascending rank in `ranks`, which is keyed by column index."""

    blobs: list[Blob]
    ranks: dict[int, list[int]]

    def run(self, context: TaskContext) -> dict[int, list[float]]:
        ranks = np.concatenate(list(self.ranks.values()))
        starts = np.cumsum([0, *map(len, self.ranks.values())])
        rows_by_column = {index: slice(*starts[position : position + 2]) for position, index in enumerate(self.ranks)}
        bits = next((bits for bits in (8, 4, 2) if 64 * len(ranks) << bits <= context.budget.task_bytes), 1)
        keys = np.zeros(len(ranks), np.uint64)
        for shift in range(64 - bits, -1, -bits):
            # Each probe is the largest key with one value of the next `bits` bits.
            probes = _to_floats(keys[:, None] | (np.arange(1 << bits, dtype=np.uint64) << shift) | (1 << shift) - 1)
            counts = np.zeros(probes.shape, np.int64)
            for index, numbers, prefix_counts in _iter_columns(context, self.blobs):
                if rows := rows_by_column.get(index):
                    counts[rows] += prefix_counts[np.searchsorted(numbers, probes[rows], "right")]
            keys |= (counts <= ranks[:, None]).sum(axis=1).astype(np.uint64) << shift
        return {index: _to_floats(keys[rows]).tolist() for index, rows in rows_by_column.items()}


def _to_floats(keys: NDArray[Any]) -> NDArray[np.float64]:
    """Convert order-preserving integer `keys` to floats. NaN keys lie at both extremes, and map to infinities."""
    numbers = np.where(keys >= _SIGN_BIT, keys ^ _SIGN_BIT, ~keys).view(np.float64)
    return np.where(np.isnan(numbers), np.where(keys >= _SIGN_BIT, np.inf, -np.inf), numbers)
