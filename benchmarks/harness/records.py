"""Measurements, kept in a JSON Lines file as they are made, and Markdown tables of them."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.harness.process import OVER_MEMORY, OVER_TIME

# A measurement is repeated only while its total time is below this many seconds.
REPEAT_BUDGET_SECONDS = 3.0
# The stages that turn the input into baskets and count their items.
READING_STAGES = ("read", "group", "count")


class Record(Struct, omit_defaults=True):
    """One measurement. `seconds` is a median, or a lower bound if the run was stopped at a cap."""

    seconds: float = 0.0
    cpu: float = 0.0
    runs: int = 1
    peak: int = 0
    error: str | None = None
    rows: int | None = None
    digest: str | None = None
    stages: dict[str, float] = {}
    figures: dict[str, float] = {}
    suite: str = ""
    case: str = ""
    variant: str = ""

    @property
    def capped(self) -> bool:
        return self.error in (OVER_TIME, OVER_MEMORY)

    @property
    def time(self) -> str:
        """The time as a table shows it."""
        if self.error and self.error != OVER_TIME:
            return self.error
        return f"> {format_duration(self.seconds)}" if self.error else format_duration(self.seconds)

    @property
    def reading_seconds(self) -> float:
        return sum(seconds for stage, seconds in self.stages.items() if stage in READING_STAGES)

    @property
    def mining_seconds(self) -> float:
        return sum(
            seconds for stage, seconds in self.stages.items() if stage not in (*READING_STAGES, "compress", "write")
        )

    def check_row_count(self, rows: int | None) -> Record:
        """Return this record, marked as failed if its row count differs from `rows`."""
        if self.error or rows in (None, self.rows):
            return self
        return msgspec.structs.replace(self, error=f"{self.rows} rows, not {rows}")


def read(log: Path, suite: str) -> dict[str, dict[str, Record]]:
    """Return a suite's latest record of each case and variant."""
    cases: dict[str, dict[str, Record]] = {}
    for record in msgspec.json.Decoder(Record).decode_lines(log.read_bytes() if log.exists() else b""):
        if record.suite == suite:
            cases.setdefault(record.case, {})[record.variant] = record
    return cases


def repeat(measure: Callable[[], Record], repeats: int) -> Record:
    """Measure up to `repeats` times. Return the last record, with the median times and the maximum peak."""
    runs = [measure()]
    while len(runs) < repeats and not runs[-1].error and sum(run.seconds for run in runs) < REPEAT_BUDGET_SECONDS:
        runs.append(measure())
    return compute_median(runs)


def measure_one_and_two(measure: Callable[[int], Record], repeats: int) -> dict[str, Record]:
    """Alternate `measure(1)` and `measure(2)`. Slow runs are repeated too, since a single ratio is mostly noise."""
    ones, twos = zip(*((measure(1), measure(2)) for _ in range(repeats)), strict=True)
    return {"1": compute_median(ones), "2": compute_median(twos)}


def compute_median(runs: Sequence[Record]) -> Record:
    if failed := [run for run in runs if run.error]:
        return failed[0]
    seconds = statistics.median(run.seconds for run in runs)
    cpu = statistics.median(run.cpu for run in runs)
    peak = max(run.peak for run in runs)
    return msgspec.structs.replace(runs[-1], seconds=seconds, cpu=cpu, runs=len(runs), peak=peak)


def time_function[T](call: Callable[[], T]) -> tuple[Record, T]:
    """Time one call in this process."""
    start = time.perf_counter()
    cpu = time.process_time()
    result = call()
    return Record(time.perf_counter() - start, time.process_time() - cpu), result


def format_agreement(records: Iterable[Record]) -> str:
    """Format whether the finished runs have equal digests."""
    digests = [(record.rows, record.digest) for record in records if record.digest]
    return "not compared" if len(digests) < 2 else "yes" if len(set(digests)) == 1 else "NO"


def format_ratio(first: Record | None, second: Record | None) -> str:
    """Format the first record's time divided by the second's."""
    if first is None or second is None or first.error or second.error:
        return ""
    return f"{first.seconds / second.seconds:.2f}×"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def format_slowest_stages(stages: dict[str, float]) -> str:
    names = sorted(stages, key=stages.__getitem__, reverse=True)[:3]
    return ", ".join(f"{name} {format_duration(stages[name])}" for name in names)


def format_mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def format_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table under a heading, or return "" if it has no rows."""
    lines = ["| " + " | ".join(map(_format_cell, row)) + " |" for row in rows]
    return (
        "\n".join([f"### {title}\n", f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines, "\n"])
        if lines
        else ""
    )


def format_scaling_table(log: Path, suite: str, unit: str, target: float) -> str:
    """Format the table of a suite whose variants are one and two of `unit`."""
    rows = (
        [case, double.rows, single.time, double.time, format_ratio(single, double), format_agreement([single, double])]
        for case, variants in read(log, suite).items()
        if (single := variants.get("1")) and (double := variants.get("2"))
    )
    header = ["workload", "rows", f"one {unit}", f"two {unit}s", f"ratio (target {target}×)", "same rows"]
    return format_table(suite.capitalize(), header, rows)


def _format_cell(value: object) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value).replace("|", "\\|")
