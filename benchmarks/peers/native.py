"""fimjob against Christian Borgelt's command-line miners, from a FIMI file to a FIMI file."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmarks.data import datasets
from benchmarks.harness import measure, records
from benchmarks.harness.records import Record
from benchmarks.harness.session import Session
from benchmarks.harness.text_digest import digest_fimi
from benchmarks.harness.workloads import CLASSIC_WORKLOADS, Workload, make_workload
from benchmarks.peers.compare import compute_timeout
from benchmarks.peers.tools import FIMJOB

PROGRAMS = ("fpgrowth", "eclat")
# The suites: fimjob's text output, and its Parquet directory, each against the peers' text output.
TEXT = "text"
PARQUET = "parquet"
# Each threshold is about the highest at which the faster program needs 2 s. A shorter job would time our start-up.
WORKLOADS = [
    *CLASSIC_WORKLOADS,
    make_workload("chess.dat", "frequent", 800),
    make_workload("mushroom.dat", "frequent", 80),
    make_workload("BMS-WebView-2.dat", "frequent", 4),
    make_workload("textdocs.dat.zst", "frequent", 13000),
    make_workload("chess.dat", "closed", 1000),
    make_workload("BMS-WebView-2.dat", "closed", 2),
    make_workload("T10I4D100K.dat", "closed", 2),
    make_workload("textdocs.dat.zst", "closed", 13000),
    make_workload("chess.dat", "maximal", 700),
    make_workload("retail.dat", "maximal", 2),
    make_workload("textdocs.dat.zst", "maximal", 13000),
    make_workload("chess.dat", "rules", 1400, 0.9),
    make_workload("retail.dat", "rules", 4, 0.5),
    make_workload("T10I4D100K.dat", "rules", 4, 0.5),
    make_workload("textdocs.dat.zst", "rules", 14000, 0.9),
]


def compare(session: Session, patterns: Sequence[str]) -> None:
    """Run fimjob and those programs on the PATH that match any pattern."""
    programs = [name for name in PROGRAMS if shutil.which(name)]
    if not programs:
        print(f"skipping the text mode: neither {' nor '.join(PROGRAMS)} is on the PATH", file=sys.stderr)
        return
    tools = [
        tool for tool in (FIMJOB, *programs) if not patterns or any(re.search(pattern, tool) for pattern in patterns)
    ]
    for workload in session.select_workloads(WORKLOADS):
        variants: dict[str, Record] = {}
        for tool in tools:
            record = measure_text_output(
                tool, workload, session.repeats, min(session.cap, compute_timeout(tool, variants))
            )
            variants[tool] = session.add(TEXT, workload.name, tool, record)
        if FIMJOB in variants:
            variants[FIMJOB] = _measure_parquet_output(workload, session.repeats, session.cap).check_row_count(
                variants[FIMJOB].rows
            )
        for tool, record in variants.items():
            session.add(PARQUET, workload.name, tool, record)


def _build_command(tool: str, workload: Workload, output: Path) -> list[object]:
    # Without an empty basket, the programs omit the itemsets that are in every basket.
    file = datasets.copy_with_empty_basket(workload.data)
    options = workload.options
    if tool == FIMJOB:
        return workload.build_command(file, output, max_results=0)
    if workload.kind == "rules":
        # The threshold is for the whole rule, and the antecedent is not empty.
        target = ["-tr", "-o", "-m2", f"-c{100 * options['min_confidence']:g}"]
    else:
        target = [{"frequent": "-ts", "closed": "-tc", "maximal": "-tm"}[workload.kind]]
    return [tool, *target, f"-s-{options['min_count']}", "-v (%a)", file, output]


def measure_text_output(tool: str, workload: Workload, repeats: int, timeout: float) -> Record:
    with measure.create_scratch_directory() as directory:
        output = directory / "run" / "result.txt"
        record = records.repeat(lambda: _run(tool, workload, output, timeout), repeats)
        if not record.error:
            record.rows, record.digest = digest_fimi(output)
        return record


def _measure_parquet_output(workload: Workload, repeats: int, timeout: float) -> Record:
    """Check only the row count, since a digest of the directory would take longer than all the runs."""
    with measure.create_scratch_directory() as directory:
        output = directory / "run" / "result"
        record = records.repeat(lambda: _run(FIMJOB, workload, output, timeout), repeats)
        if summary := measure.read_summary(output):
            stages = {stage.name: stage.seconds for stage in summary.stages}
            record = msgspec.structs.replace(record, rows=summary.rows, stages=stages)
        return record


def _run(tool: str, workload: Workload, output: Path, timeout: float) -> Record:
    shutil.rmtree(output.parent, ignore_errors=True)
    output.parent.mkdir()
    record = measure.measure_command(_build_command(tool, workload, output), timeout)
    if tool != FIMJOB and not record.error:
        # fimjob's time includes making its output durable, and a peer's does not.
        with output.open("rb") as file:
            record.figures["sync"] = records.time_function(lambda: os.fsync(file.fileno()))[0].seconds
    return record
