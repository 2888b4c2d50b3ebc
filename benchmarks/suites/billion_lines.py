"""Rules from one billion shuffled order lines in 512Mi, against the same job on 50 million."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.data import datasets
from benchmarks.data.formats import LONG
from benchmarks.harness import measure, records
from benchmarks.harness.records import Record, format_mebibytes, format_ratio, format_slowest_stages, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload

SUITE = "billion lines"
_COPIES = 20
_OPTIONS = LONG | {"min_support": 0.0001, "min_confidence": 0.5, "memory": "512Mi"}
_SAMPLE_SECONDS = 0.25


def run(session: Session) -> None:
    name = datasets.scale_name("orders-50m.parquet", session.scale)
    for copies in (1, _COPIES):
        session.add(SUITE, name, str(copies), _measure_job(session, datasets.repeat_order_lines(name, copies)))


def _measure_job(session: Session, file: Path) -> Record:
    """Measure the job. The figure `disk` is the largest drop of the disk's free bytes while it runs."""
    workload = Workload(file.name, "rules", _OPTIONS)
    is_finished = threading.Event()

    def sample_disk_bytes() -> int:
        initial = minimum = shutil.disk_usage(file).free
        while not is_finished.wait(_SAMPLE_SECONDS):
            minimum = min(minimum, shutil.disk_usage(file).free)
        return initial - minimum

    with ThreadPoolExecutor(1) as executor:
        disk_bytes = executor.submit(sample_disk_bytes)
        try:
            record = measure.measure_parquet_command(
                lambda output: workload.build_command(file, output), session.repeats, _COPIES * session.cap
            )
        finally:
            is_finished.set()
    record.figures["disk"] = disk_bytes.result()
    return record


def report(log: Path) -> str:
    rows = [
        [
            *(f"{name} × {copies}", job.rows, job.time, format_ratio(job, variants["1"]), format_mebibytes(job.peak)),
            *(format_mebibytes(job.figures["disk"]), format_slowest_stages(job.stages)),
        ]
        for name, variants in records.read(log, SUITE).items()
        for copies, job in variants.items()
    ]
    header = ["input", "rules", "time", "ratio (at most 25×)", "peak", "work directory", "longest stages"]
    return format_table("One billion order lines", header, rows)
