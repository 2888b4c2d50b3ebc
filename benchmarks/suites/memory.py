"""Large jobs under an enforced memory limit, beside the same jobs without one."""

import functools
import itertools
import sys
from pathlib import Path

from msgspec.structs import replace

from benchmarks.data import datasets
from benchmarks.data.formats import LONG
from benchmarks.harness import cgroup, measure, process, records
from benchmarks.harness.cluster import Cluster
from benchmarks.harness.records import (
    Record,
    format_agreement,
    format_duration,
    format_mebibytes,
    format_ratio,
    format_slowest_stages,
    format_table,
    repeat,
)
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload
from fimjob.runtime.execute import estimate_job
from fimjob.spec.quantity import parse_memory

UNLIMITED = "12Gi"
THESIS = {"min_support": 0.00001, "min_confidence": 0.85}
WORKLOADS = [
    Workload("quest-1m.dat", "itemsets", {"min_support": 0.01, "memory": "512Mi"}),
    Workload("quest-10m.dat", "itemsets", {"min_support": 0.01, "memory": "512Mi"}),
    Workload("webdocs-1700k.dat", "pairs", THESIS | {"memory": "1Gi"}),
    Workload("webdocs-1700k.dat", "pairs", THESIS | {"memory": "512Mi"}, label="pairs in 512Mi"),
    Workload("webdocs-1700k.dat", "pairs", {"min_support": 0.001, "memory": "512Mi"}, label="pairs at 0.1%"),
    Workload("webdocs-1700k.dat", "itemsets", {"min_support": 0.045, "memory": "512Mi"}),
    Workload("chess-20m.dat", "itemsets", {"min_support": 0.6, "memory": "384Mi"}),
    Workload("textdocs.dat.zst", "pairs", {"min_count": 2, "max_results": 0, "memory": "384Mi"}, 151_598_443),
    Workload("chess.dat", "itemsets", {"min_count": 959, "memory": "384Mi"}, 37_282_962),
    Workload("orders-50m.parquet", "itemsets", LONG | {"min_support": 0.0005, "memory": "512Mi"}, label="Parquet"),
    Workload("orders-50m.csv", "itemsets", LONG | {"min_support": 0.0005, "memory": "512Mi"}, label="CSV"),
    Workload("clicks-70m.dat", "pairs", {"min_support": 0.00001, "memory": "512Mi"}),
    # The costs behind the predicted pair time were not fitted on these.
    Workload("clicks-4m.dat", "pairs", {"min_count": 5, "memory": "512Mi"}, label="unfitted pairs"),
    Workload("long-100.dat", "pairs", {"min_count": 8, "memory": "512Mi"}, label="unfitted pairs"),
    Workload("chess-1m.dat", "pairs", {"min_count": 5, "memory": "512Mi"}, label="unfitted pairs"),
]

_GROUP_INTO_LISTS = """
import duckdb, sys, time
start = time.perf_counter()
duckdb.execute("create table baskets as select list(product) from query_table(?) group by order_id", [sys.argv[1]])
print(time.perf_counter() - start)
"""


def run(session: Session, cluster: Cluster | None, *, unlimited: bool) -> None:
    """The limit is a pod's, or without a cluster, a cgroup's."""
    for workload in session.select_workloads(WORKLOADS):
        file = datasets.get_path(workload.data)
        limit = workload.options["memory"]
        for memory in (limit, UNLIMITED) if unlimited else (limit,):
            sized = replace(workload, options=workload.options | {"memory": memory})
            record = cluster.run(sized, file, session) if cluster else _run_confined(sized, file, session)
            record.figures["allowed"] = parse_memory(memory)
            if workload.command == "pairs" and memory == limit:
                record.figures["predicted"] = estimate_job(sized.build_job(file)).pair_seconds
            session.add(
                "memory",
                workload.name,
                "limited" if memory == limit else "unlimited",
                record.check_row_count(workload.rows),
            )
        if unlimited and workload.data.startswith("orders"):
            session.add(
                "memory",
                workload.name,
                "DuckDB",
                repeat(functools.partial(_measure_duckdb_grouping, file, session.cap), session.repeats),
            )


def _run_confined(workload: Workload, file: Path, session: Session) -> Record:
    with cgroup.limit_memory(parse_memory(workload.options["memory"])) as confine:
        return measure.measure_parquet_command(
            lambda output: [*confine, *workload.build_command(file, output)], session.repeats, session.cap
        )


def _measure_duckdb_grouping(file: Path, timeout: float) -> Record:
    """Measure DuckDB's time to group order lines into lists, without a memory limit."""
    usage = process.run([sys.executable, "-c", _GROUP_INTO_LISTS, file], timeout)
    return Record(timeout if usage.error else float(usage.output.split()[-1]), peak=usage.peak, error=usage.error)


def report(log: Path) -> str:
    cases = records.read(log, "memory")
    limits = []
    checks = []
    for case, variants in cases.items():
        limited = variants["limited"]
        unlimited_run = variants.get("unlimited")
        limits.append(
            [
                *(
                    case,
                    limited.rows,
                    format_mebibytes(limited.figures["allowed"]),
                    format_mebibytes(limited.peak),
                    limited.time,
                ),
                *((format_mebibytes(unlimited_run.peak), unlimited_run.time) if unlimited_run else ("", "")),
                *(format_ratio(limited, unlimited_run), format_agreement(variants.values())),
                *(int(limited.figures.get("globalRounds", 0)), format_slowest_stages(limited.stages)),
            ]
        )
        if duckdb := variants.get("DuckDB"):
            reading = Record(limited.reading_seconds, error=limited.error)
            checks.append(
                [f"{case}: reading, and DuckDB", reading.time, duckdb.time, format_ratio(reading, duckdb), "≤ 2×"]
            )
        if predicted := limited.figures.get("predicted"):
            pairs = Record(limited.mining_seconds, error=limited.error)
            times = pairs.time, format_duration(predicted), format_ratio(pairs, Record(predicted))
            checks.append([f"{case}: counting, and its prediction", *times, "0.5× to 2×"])
    quests = sorted(
        (runs["limited"] for case, runs in cases.items() if case.startswith("quest")), key=_get_basket_count
    )
    for small, large in itertools.pairwise(quests):
        target = f"≤ {1.2 * _get_basket_count(large) / _get_basket_count(small):g}×"
        checks.append([f"{large.case}, and {small.case}", large.time, small.time, format_ratio(large, small), target])
    header = ["workload", "rows", "limit", "peak", "time", "unlimited peak", "unlimited time", "ratio", "same rows"]
    return format_table("Under a memory limit", [*header, "global rounds", "longest stages"], limits) + format_table(
        "Under the limit, one time against another", ["what", "first", "second", "ratio", "target"], checks
    )


def _get_basket_count(record: Record) -> int:
    return datasets.parse_size(f"{record.case.split()[0]}.dat") or 0
