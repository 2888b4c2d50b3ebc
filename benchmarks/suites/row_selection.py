"""The cost of row selection, measured on complete commands.

`top_k` without a threshold is compared with the job that is given the resulting `min_count`, and `significance` against
the same job without it. Searches that cannot find k rules quickly must answer or stop within a fixed time.
"""

import functools
from pathlib import Path
from typing import Any

import fimjob
from benchmarks.data import datasets
from benchmarks.harness import measure, records
from benchmarks.harness.process import ROOT
from benchmarks.harness.records import format_ratio, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload

SUITE = "choosing"


_TOP_K_WORKLOADS = [
    *(Workload(data, "rules", {"top_k": 100}) for data in ("retail.dat", "chess.dat", "textdocs.dat.zst")),
    Workload("long-100.dat", "itemsets", {"top_k": 100, "min_length": 3}),
]
_SIGNIFICANCE_WORKLOADS = [
    Workload("retail.dat", "pairs", {"min_count": 1}),
    Workload("textdocs.dat.zst", "pairs", {"min_count": 8}),
    Workload("retail.dat", "rules", {"min_count": 4, "min_confidence": 0.1}),
    Workload("chess.dat", "rules", {"min_count": 1400, "min_confidence": 0.5}),
    Workload("mushroom.dat", "rules", {"min_count": 400, "min_confidence": 0.5}),
    Workload("textdocs.dat.zst", "rules", {"min_count": 11784, "min_confidence": 0.5}),
]
# Each job, and its target.
CASES = {f"{job.name} top 100": (job, "≤ 3×") for job in _TOP_K_WORKLOADS}
CASES |= {f"{job.name} significance": (job, "≤ 2×") for job in _SIGNIFICANCE_WORKLOADS}

_EXAMPLE_ORDERS = "examples/orders.csv"
_ORDER_COLUMNS = {"basket_columns": "order_id", "item_column": "product"}
_SIGNIFICANT = {"top_k": 50, "significance": 0.05}
_ORDER_SEARCHES: dict[str, dict[str, Any]] = {
    "top 100, one per consequent": {"top_k": 100, "top_per_consequent": 1},
    "top 50, lift 100": {"top_k": 50, "min_lift": 100},
    "top 3 by customer": {"top_k": 3, "group_by": "customer"},
}
# Each search, and the seconds within which it must answer or stop.
BOUNDED_SEARCHES = [
    *(
        (Workload(_EXAMPLE_ORDERS, "rules", _ORDER_COLUMNS | options, label=label), 5)
        for label, options in _ORDER_SEARCHES.items()
    ),
    (Workload("chess.dat", "rules", _SIGNIFICANT, label="top 50 significant"), 5),
    (Workload("answers-1000.dat", "rules", _SIGNIFICANT, label="top 50 significant"), 3),
]


def run(session: Session) -> None:
    for job, _ in BOUNDED_SEARCHES:
        is_example = job.data == _EXAMPLE_ORDERS
        if session.is_selected(job.name) and (is_example or datasets.is_available(job.data)):
            file = ROOT / job.data if is_example else datasets.get_path(job.data)
            command = functools.partial(job.build_command, file, memory="512Mi")
            session.add(
                SUITE, job.name, "bounded", measure.measure_parquet_command(command, session.repeats, session.cap)
            )
    for name, (job, _) in CASES.items():
        if session.is_selected(name) and datasets.is_available(job.data):
            for variant, options in _build_variants(job).items():
                command = functools.partial(
                    Workload(job.data, job.command, options).build_command, datasets.get_path(job.data)
                )
                session.add(
                    SUITE, name, variant, measure.measure_parquet_command(command, session.repeats, session.cap)
                )


def _build_variants(job: Workload) -> dict[str, dict[str, Any]]:
    """Return the options of the job with row selection, and of its baseline."""
    if "top_k" not in job.options:
        return {"plain": job.options, "chosen": job.options | {"significance": 0.05}}
    count = getattr(fimjob, job.command)(datasets.get_path(job.data), **job.options).summary["minCount"]
    explicit_options = job.options | {"min_count": count}
    if job.command == "rules":
        explicit_options |= {"min_confidence": 0, "sort_by": "leverage"}
    else:
        del explicit_options["top_k"]  # By count, it would try higher thresholds first.
    return {"plain": explicit_options, "chosen": job.options}


def report(log: Path) -> str:
    measured = records.read(log, SUITE)
    rows = []
    for name, (_, target) in CASES.items():
        if {"plain", "chosen"} <= (variants := measured.get(name, {})).keys():
            baseline = variants["plain"]
            selecting = variants["chosen"]
            rows.append(
                [
                    name,
                    selecting.rows,
                    selecting.time,
                    baseline.rows,
                    baseline.time,
                    format_ratio(selecting, baseline),
                    target,
                ]
            )
    bounded_rows = [
        [job.name, _format_outcome(record), records.format_duration(record.seconds), f"≤ {target_seconds} s"]
        for job, target_seconds in BOUNDED_SEARCHES
        if (record := measured.get(job.name, {}).get("bounded"))
    ]
    comparisons = format_table(
        "Choosing rows", ["job", "rows", "time", "plain rows", "plain time", "ratio", "target"], rows
    )
    return comparisons + format_table("Bounded searches", ["job", "outcome", "time", "target"], bounded_rows)


def _format_outcome(record: records.Record) -> str:
    if record.error:
        return "stops and names `--max-length`" if "--max-length" in record.error else record.error
    return f"{record.rows:,} rows"
