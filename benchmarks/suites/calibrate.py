"""The memory model against measured peaks, by the method of MapFIM's Figure 3.

The reserve is the peak of a job with almost no data. At each limit, the projected peak should lie above the measured
one and under the limit. The projection is not capped at the limit, so both checks can fail.
"""

from pathlib import Path

from benchmarks.data import datasets
from benchmarks.data.formats import LONG
from benchmarks.harness import measure, records
from benchmarks.harness.records import Record, format_mebibytes, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload, make_workload
from fimjob.plan.memory import RESERVED_BYTES
from fimjob.runtime.execute import estimate_job
from fimjob.spec.quantity import parse_memory

TINY = [
    *(make_workload("shop-200.dat", kind, 2, 0.5) for kind in ("frequent", "closed", "generators", "pairs", "rules")),
    *(Workload(f"orders-2k{end}", "itemsets", LONG | {"min_count": 2}, label=end) for end in (".csv", ".parquet")),
]
WORKLOADS = [
    make_workload("retail.dat", "frequent", 5),
    make_workload("T10I4D100K.dat", "frequent", 5),
    make_workload("textdocs.dat.zst", "frequent", 11784),
    make_workload("textdocs.dat.zst", "pairs", 8),
    Workload("quest-1m.dat", "itemsets", {"min_support": 0.01}),
    Workload("chess-1m.dat", "itemsets", {"min_support": 0.6}),
    Workload("webdocs-1m.dat", "itemsets", {"min_support": 0.1}),
]
LIMITS = ("384Mi", "512Mi", "1Gi", "8Gi")


def run(session: Session) -> None:
    for workload in TINY:
        if session.is_selected(workload.name):
            session.add("reserve", workload.name, "", _measure(workload, LIMITS[0], session))
    for workload in session.select_workloads(WORKLOADS):
        for limit in LIMITS:
            record = _measure(workload, limit, session)
            projection = estimate_job(workload.build_job(datasets.get_path(workload.data), memory=limit))
            record.figures |= {"projected": projection.projected_bytes}
            session.add("calibrate", workload.name, limit, record)


def _measure(workload: Workload, limit: str, session: Session) -> Record:
    with measure.create_scratch_directory() as directory:
        return measure.measure_command(
            workload.build_command(datasets.get_path(workload.data), directory, memory=limit), session.cap
        )


def report(log: Path) -> str:
    tiny = [variants[""] for variants in records.read(log, "reserve").values()]
    peaks = []
    for case, variants in records.read(log, "calibrate").items():
        for limit, record in variants.items():
            projected = record.figures["projected"]
            within_bounds = record.error or ("yes" if record.peak <= projected <= parse_memory(limit) else "NO")
            peaks.append(
                [case, limit, format_mebibytes(projected), format_mebibytes(record.peak), within_bounds, record.time]
            )
    reserves = (
        [record.case, record.error or format_mebibytes(record.peak), format_mebibytes(RESERVED_BYTES)]
        for record in tiny
    )
    return format_table("The reserve", ["job", "measured peak", "reserved"], reserves) + format_table(
        "Projected and measured peak", ["workload", "limit", "projected", "measured", "holds", "time"], peaks
    )
