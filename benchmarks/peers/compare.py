"""fimjob against its peers: as a Python call, and as a whole process from a file to Parquet."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.data import datasets
from benchmarks.harness import measure, records, workloads
from benchmarks.harness.child import RunRequest
from benchmarks.harness.records import Record
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload, make_workload
from benchmarks.peers.tools import FIMJOB, TOOLS

SPARK = "spark"
# Spark takes minutes, so it is stopped at this multiple of fimjob's time, which already meets the target.
SPARK_TARGET = 20
# A peer that takes this many times as long as another is slower by more than the noise.
NOISE_FACTOR = 1.3
# The minimum timeout of a peer, since the first of several short runs is the slowest.
MIN_TIMEOUT_SECONDS = 3.0


def list_workloads(scale: float) -> list[Workload]:
    selected = workloads.list_public_workloads()
    if datasets.is_available("BMS-WebView-2.dat"):
        selected += [make_workload("BMS-WebView-2.dat", "pairs", 8), make_workload("T10I4D100K.dat", "pairs", 5)]
        selected += [*workloads.CLASSIC_WORKLOADS, make_workload("kosarak.dat.zst", "pairs", 100)]
    for data, kind, support in [
        ("quest-1m.dat", "frequent", 0.01),
        ("webdocs-1m.dat", "frequent", 0.15),
        ("quest-1m.dat", "pairs", 0.0001),
        ("webdocs-1m.dat", "pairs", 0.01),
        ("clicks-1m.dat", "pairs", 0.00001),
    ]:
        selected.append(make_workload(datasets.scale_name(data, scale), kind, max(2, round(support * 1e6 * scale))))
    return sorted(selected, key=lambda workload: TOOLS[FIMJOB].kinds.index(workload.kind))


def compare(session: Session, mode: str, patterns: Sequence[str], shortlist: Path | None) -> None:
    """Run the tools that match any pattern. A `shortlist` is an earlier log, whose slower peers are skipped."""
    for workload in list_workloads(session.scale):
        if not session.is_selected(workload.name) or (mode == "process" and ".dat" not in workload.data):
            continue
        variants: dict[str, Record] = {}
        for tool in _select_tools(workload, mode, shortlist):
            if patterns and not any(re.search(pattern, tool) for pattern in patterns):
                continue
            timeout = min(session.cap, compute_timeout(tool, variants))
            record = (_measure_call if mode == "call" else _measure_process)(tool, workload, session.repeats, timeout)
            variants[tool] = session.add(mode, workload.name, tool, record.check_row_count(workload.rows))


def compute_timeout(tool: str, earlier: dict[str, Record]) -> float:
    """Return the seconds after which `tool` is clearly slower than its reference run and can be stopped."""
    reference, factor = (
        (earlier.get(FIMJOB), SPARK_TARGET) if tool == SPARK else (find_fastest_peer(earlier), NOISE_FACTOR)
    )
    return max(MIN_TIMEOUT_SECONDS, factor * reference.seconds) if reference and not reference.error else math.inf


def find_fastest_peer(variants: dict[str, Record]) -> Record | None:
    """Return the fastest peer that finished, else the one that ran longest before hitting a limit.

    Spark is excluded.
    """
    peers = [record for tool, record in variants.items() if tool not in (FIMJOB, SPARK)]
    if finished := [record for record in peers if not record.error]:
        return min(finished, key=lambda record: record.seconds)
    return max((record for record in peers if record.capped), key=lambda record: record.seconds, default=None)


def _select_tools(workload: Workload, mode: str, shortlist: Path | None) -> list[str]:
    tools = [name for name, tool in TOOLS.items() if workload.kind in tool.kinds]
    earlier = records.read(shortlist, "call").get(workload.name, {}) if shortlist else {}
    if best := find_fastest_peer(earlier):
        close = {
            tool
            for tool, record in earlier.items()
            if not record.error and record.seconds < NOISE_FACTOR * best.seconds
        }
        tools = [tool for tool in tools if tool in {FIMJOB, best.variant, *close}]
    return [*tools, SPARK] if mode == "process" and workload.kind in ("frequent", "rules") else tools


def _measure_call(tool: str, workload: Workload, repeats: int, timeout: float) -> Record:
    return measure.measure_call(
        RunRequest(tool, workload, str(datasets.get_arrays_path(workload.data)), repeats=repeats, timeout=timeout)
    )


def _measure_process(tool: str, workload: Workload, repeats: int, timeout: float) -> Record:
    file = str(datasets.get_path(workload.data))

    def build_command(output: Path) -> list[object]:
        if tool == FIMJOB:
            return workload.build_command(file, output)
        return RunRequest(tool, workload, file, str(output)).build_command(
            "peers.spark" if tool == SPARK else "harness.child"
        )

    return measure.measure_parquet_command(build_command, repeats, timeout)
