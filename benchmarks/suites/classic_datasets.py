"""Whole classic data sets: in little memory against ample memory, and ten copies against one."""

import functools
from pathlib import Path

import msgspec

from benchmarks.data import datasets
from benchmarks.harness import measure, records
from benchmarks.harness.records import Record, format_ratio, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import CLASSIC_WORKLOADS, Workload

SUITE = "classic datasets"
_COPIES = 10


def run(session: Session) -> None:
    for workload in session.select_workloads(CLASSIC_WORKLOADS):
        ample = _measure(session, workload, 1)
        session.add(SUITE, f"{workload.name} in 384Mi", "job", _measure(session, workload, 1, memory="384Mi"))
        session.add(SUITE, f"{workload.name} in 384Mi", "baseline", ample)
        if workload.data == "accidents.dat.zst" and workload.kind != "rules":
            for variant, record in (("job", _measure(session, workload, _COPIES)), ("baseline", ample)):
                search = msgspec.structs.replace(record, seconds=record.mining_seconds)
                session.add(SUITE, f"{workload.name}, the search of {_COPIES} copies", variant, search)


def _measure(session: Session, workload: Workload, copies: int, **options: str) -> Record:
    file = datasets.repeat_baskets(workload.data, copies)
    min_count = copies * workload.options["min_count"]
    command = functools.partial(workload.build_command, file, min_count=min_count, **options)
    return measure.measure_parquet_command(command, session.repeats, session.cap)


def report(log: Path) -> str:
    rows = [
        [case, job.rows, job.time, baseline.time, format_ratio(job, baseline), "≤ 2×" if "copies" in case else "≤ 1.3×"]
        for case, variants in records.read(log, SUITE).items()
        if (job := variants.get("job")) and (baseline := variants.get("baseline"))
    ]
    return format_table("Classic data sets", ["job", "rows", "time", "baseline's time", "ratio", "target"], rows)
