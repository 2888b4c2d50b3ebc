"""Jobs whose time must follow their result, as whole commands.

Rules for given consequents run against `itemsets --include` for each of those. Closed and maximal itemsets of a few
very long baskets run against baskets of half the length.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.data import datasets
from benchmarks.harness import measure, records
from benchmarks.harness.records import Record, format_ratio, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload, make_workload

SUITE = "searches"


class Case(NamedTuple):
    """`target` bounds the time of `job` divided by the total time of its `baselines`."""

    name: str
    job: Workload
    baselines: list[Workload]
    target: str


def _make_consequent_case(data: str, count: int, confidence: float, *items: int) -> Case:
    job = Workload(data, "rules", {"min_count": count, "min_confidence": confidence, "consequent": list(items)})
    baselines = [Workload(data, "itemsets", {"min_count": count, "include": item}) for item in items]
    return Case(f"{job.name} at {count} for {', '.join(map(str, items))}", job, baselines, "≤ 3×")


def _make_long_basket_case(kind: str, baskets: int, count: int) -> Case:
    job, half = (make_workload(f"{shape}-{baskets}.dat", kind, count) for shape in ("wider", "wide"))
    return Case(f"{job.name} at {count}", job, [half], "≤ 2×")


CASES = [
    _make_consequent_case("chess.dat", 600, 0, 18),
    _make_consequent_case("chess.dat", 450, 0.5, 18),
    _make_consequent_case("chess.dat", 350, 0.5, 18),
    _make_consequent_case("mushroom.dat", 1000, 0.9, 1, 2),
    _make_consequent_case("retail.dat", 3, 0.1, 38),
    _make_consequent_case("retail.dat", 4, 0.1, 32, 38, 41),
    _make_long_basket_case("closed", 3, 1),
    _make_long_basket_case("closed", 12, 2),
    _make_long_basket_case("maximal", 12, 2),
    _make_long_basket_case("maximal", 40, 2),
]


def run(session: Session) -> None:
    for case in CASES:
        if session.is_selected(case.name) and datasets.is_available(case.job.data):
            session.add(SUITE, case.name, "job", _measure(session, case.job))
            session.add(
                SUITE, case.name, "baseline", _sum_records([_measure(session, baseline) for baseline in case.baselines])
            )


def _measure(session: Session, workload: Workload) -> Record:
    command = functools.partial(workload.build_command, datasets.get_path(workload.data))
    return measure.measure_parquet_command(command, session.repeats, session.cap)


def _sum_records(parts: list[Record]) -> Record:
    sums = {field: sum(getattr(part, field) or 0 for part in parts) for field in ("seconds", "cpu", "rows")}
    return msgspec.structs.replace(next((part for part in parts if part.error), parts[0]), **sums)


def report(log: Path) -> str:
    measured = records.read(log, SUITE)
    rows = []
    for case in CASES:
        if {"job", "baseline"} <= (variants := measured.get(case.name, {})).keys():
            job = variants["job"]
            baseline = variants["baseline"]
            rows.append(
                [case.name, job.rows, job.time, baseline.rows, baseline.time, format_ratio(job, baseline), case.target]
            )
    header = ["job", "rows", "time", "baseline's rows", "its time", "ratio", "target"]
    return format_table("Given consequents and long baskets", header, rows)
