"""One thread against two, for the whole command, reading and writing included."""

import functools
from pathlib import Path

from msgspec.structs import replace

from benchmarks.data import datasets
from benchmarks.harness import measure, records
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload
from benchmarks.peers import native
from benchmarks.peers.tools import FIMJOB

WORKLOADS = [
    Workload("quest-1m.dat", "itemsets", {"min_support": 0.005}),
    Workload("webdocs-1m.dat", "itemsets", {"min_support": 0.1}),
    Workload("webdocs-1m.dat", "pairs", {"min_support": 0.001, "min_confidence": 0.85}),
    Workload("chess.dat", "itemsets", {"min_count": 959}),
    Workload("textdocs.dat.zst", "pairs", {"min_count": 8}),
    Workload("textdocs.dat.zst", "rules", {"min_count": 11784, "min_confidence": 0.95}),
]
# Jobs of the comparison with the native miners, to text.
TEXT_WORKLOADS = [
    replace(workload, label=f"{workload.kind} to text")
    for workload in native.WORKLOADS
    if workload.name in ("mushroom frequent", "T10I4D100K closed", "retail maximal", "chess rules")
]
# This job has nothing to do, so its time is that of starting the command.
START = Workload("chess.dat", "itemsets", {"min_count": 3195}, label="start-up")


def run(session: Session) -> None:
    workloads = session.select_workloads([*WORKLOADS, *TEXT_WORKLOADS])
    for workload in [START, *workloads] if workloads and datasets.is_available(START.data) else workloads:
        for threads, record in records.measure_one_and_two(
            functools.partial(_measure_once, session, workload), session.repeats
        ).items():
            session.add("threads", workload.name, threads, record)


def _measure_once(session: Session, workload: Workload, threads: int) -> records.Record:
    limited = replace(workload, options=workload.options | {"threads": threads})
    if workload in TEXT_WORKLOADS:
        return native.measure_text_output(FIMJOB, limited, 1, session.cap)
    return measure.measure_parquet_command(
        functools.partial(limited.build_command, datasets.get_path(workload.data)), 1, session.cap
    )


def report(log: Path) -> str:
    cases = records.read(log, "threads")
    rows = []
    start = cases.pop(START.name, {})
    for case, variants in cases.items():
        if variants.keys() == start.keys() == {"1", "2"}:
            single, double = (replace(variants[n], seconds=variants[n].seconds - start[n].seconds) for n in "12")
            rows.append([case, single.time, double.time, records.format_ratio(single, double)])
    net_table = records.format_table(
        "Threads, start-up aside", ["workload", "one thread", "two threads", "ratio"], rows
    )
    return records.format_scaling_table(log, "threads", "thread", 1.8) + net_table
