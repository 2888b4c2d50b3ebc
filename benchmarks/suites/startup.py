"""Times small jobs, which consist of fixed costs, and the first job after an installation."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.data import datasets
from benchmarks.harness import measure, records
from benchmarks.harness.cluster import Cluster
from benchmarks.harness.records import Record, format_mebibytes, format_ratio, format_table, repeat, time_function
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import make_workload
from benchmarks.peers.tools import FIMJOB, TOOLS

GROCERIES = make_workload("files/groceries.csv", "frequent", 99)
TARGETS = {
    "warm call": "4×",
    "command": "1.5×",
    "--help": "",
    "first run": "1.3×",
    "release": "0.667×",
    "FIMJob": "10 s",
}
_IMPORTS = "import numba, pyarrow.parquet"


def run(session: Session, cluster: Cluster | None, baseline: Path | None = None) -> None:
    file = datasets.get_path(GROCERIES.data)
    lists = [line.split(",") for line in file.read_text().splitlines()]

    def add_call(tool: str) -> None:
        def measure_once() -> Record:
            return time_function(lambda: TOOLS[tool].mine(lists, GROCERIES))[0]

        measure_once()
        session.add("startup", "warm call", tool, repeat(measure_once, 20 * session.repeats))

    def add_command(case: str, variant: str, arguments: list[object], repeats: int, **env: str) -> None:
        if session.is_selected(case):
            session.add(
                "startup", case, variant, repeat(lambda: measure.measure_command(arguments, session.cap, env), repeats)
            )

    if session.is_selected("warm call"):
        for tool in (FIMJOB, "pyfim-eclat", "pyfim-fpgrowth"):
            add_call(tool)
    command = GROCERIES.build_command(file)
    add_command("command", FIMJOB, command, 2 * session.repeats)
    add_command("command", _IMPORTS, [sys.executable, "-c", _IMPORTS], 2 * session.repeats)
    add_command("--help", FIMJOB, [command[0], "--help"], 2 * session.repeats)
    if baseline and session.is_selected(case := "release"):
        _compare_commands(session, case, {FIMJOB: command, "baseline": [baseline, *command[1:]]})
    for kind in ("frequent", "pairs", "rules"):
        if session.is_selected(case := f"first run, {kind}"):
            with measure.create_scratch_directory() as directory:
                # This is what a wheel carries.
                subprocess.run([sys.executable, "-m", "fimjob.kernels.build", "--host-only", directory], check=True)
                variables = {"FIMJOB_KERNELS": str(directory), "XDG_CACHE_HOME": str(directory / "cache")}
                for variant in (FIMJOB, "second run"):
                    add_command(
                        case, variant, make_workload(GROCERIES.data, kind, 99, 0.1).build_command(file), 1, **variables
                    )
    if cluster and session.is_selected(case := "FIMJob, from kubectl to Complete"):
        record = cluster.run(GROCERIES, file, session, cpu=1)
        record.seconds = record.figures.get("complete", record.seconds)
        session.add("startup", case, FIMJOB, record)


def _compare_commands(session: Session, case: str, commands: dict[str, list[object]]) -> None:
    """Run the commands alternately, so that they share any drift, and record the median run of each."""
    rounds = [
        {variant: measure.measure_command(command, session.cap) for variant, command in commands.items()}
        for _ in range(1 + 4 * session.repeats)
    ]
    for variant in commands:
        runs = {timings[variant].seconds: timings[variant] for timings in rounds[1:]}  # The first round is a warm-up.
        session.add("startup", case, variant, runs[statistics.median_low(runs)])


def report(log: Path) -> str:
    rows = []
    for case, variants in records.read(log, "startup").items():
        fimjob_record = variants.pop(FIMJOB)
        other = min(variants.values(), key=lambda record: record.seconds, default=None)
        baseline_text = f"{other.time} ({other.variant})" if other else ""
        peak = format_mebibytes(fimjob_record.peak) if fimjob_record.peak else ""
        rows.append(
            [
                case,
                fimjob_record.time,
                peak,
                baseline_text,
                format_ratio(fimjob_record, other),
                TARGETS[case.split(",")[0]],
            ]
        )
    return format_table("Groceries at count 99", ["case", "fimjob", "peak", "beside", "ratio", "at most"], rows)
