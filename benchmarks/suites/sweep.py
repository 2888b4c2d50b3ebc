"""Time every case of `sweep_cases` through each interface, small and large, so that the worst stands out."""

import contextlib
import functools
import io
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import fimjob
from benchmarks.data import datasets
from benchmarks.data.formats import BasketTables, FileSource
from benchmarks.harness import measure, records
from benchmarks.harness.cluster import Cluster
from benchmarks.harness.records import Record, format_slowest_stages, format_table, repeat, time_function
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload
from benchmarks.suites.sweep_cases import Case, iter_cases

SIZES = {"small": 10_000, "large": 1_000_000}
INTERFACES = ("python", "command", "FIMJob")
OUTLIER_FACTOR = 3

# Runs a workload, given its data, an output path and a timeout.
Runner = Callable[[Workload, Any, Path, float], Record]


def run(session: Session, sizes: Sequence[str], interfaces: Sequence[str], cluster: Cluster | None) -> None:
    """Python objects go through Python alone, and FIMJobs need a cluster."""
    for size in sizes:
        baskets = SIZES[size] if size == "small" else round(SIZES[size] * session.scale)
        for case in iter_cases(baskets):
            if not session.is_selected(name := f"{case.group}: {case.name}"):
                continue
            tables = case.shape.build_tables(baskets)
            directory = datasets.get_data_directory() / "sweep" / f"{case.shape.name}-{baskets}"
            data = (
                case.source.ensure_written(tables, directory)
                if isinstance(case.source, FileSource)
                else case.source.make(tables)
            )
            workload = _build_workload(case, data, tables, directory)
            stored = isinstance(case.source, FileSource) and not case.output.startswith("to_")
            runners: dict[str, Runner] = {"python": functools.partial(_measure_python, case)}
            if stored:
                runners |= {"command": _measure_command} | ({"FIMJob": cluster.run_once} if cluster else {})
            for interface in filter(runners.__contains__, interfaces):
                parent_directory = cluster.directory if cluster else None
                record = _repeat(
                    functools.partial(runners[interface], workload, data), case.output, session, parent_directory
                )
                record.figures = {"occurrences": len(tables.values)}
                session.add("sweep", name, f"{size} {interface}", record)


def _build_workload(case: Case, data: Any, tables: BasketTables, directory: Path) -> Workload:
    """Build the case's workload, writing its auxiliary files to `directory` if they are missing."""

    def mine(_: BasketTables, output: Path) -> None:
        fimjob.rules(data, output=output, **case.source.options | (case.rule_options or {}))

    options = {
        name: str(value.ensure_written(tables, directory)) if isinstance(value, FileSource) else value
        for name, value in (case.source.options | case.options).items()
    }
    input_rows = str(FileSource("rules", mine, {}).ensure_written(tables, directory)) if case.rule_options else None
    return Workload("", case.command, options, input_rows=input_rows)


def _repeat(
    measure_once: Callable[[Path, float], Record], suffix: str, session: Session, parent_directory: Path | None
) -> Record:
    def measure_in_new_directory() -> Record:
        with measure.create_scratch_directory(parent_directory) as directory:
            return measure_once(directory / f"result{suffix}", session.cap)

    return repeat(measure_in_new_directory, session.repeats)


def _measure_python(case: Case, workload: Workload, data: Any, output: Path, timeout: float) -> Record:
    method = case.output if case.output.startswith("to_") else None
    stored = case.group.startswith("write") and not method

    def call() -> fimjob.Result:
        source = data if isinstance(case.source, FileSource) else case.source.renew(data)
        options = workload.options | {"output": output if stored else None}
        result: fimjob.Result = getattr(fimjob, case.command)(*filter(None, [workload.input_rows]), source, **options)
        if not stored:
            getattr(result, method or "to_arrow")()
        return result

    try:
        with contextlib.redirect_stderr(io.StringIO()):
            record, result = time_function(call)
    except Exception as error:  # one broken case must not end the sweep
        return Record(error=f"{type(error).__name__}: {error}"[:300])
    record.rows = len(result)
    record.stages = {stage["name"]: stage["seconds"] for stage in result.summary["stages"]}
    return record


def _measure_command(workload: Workload, data: Any, output: Path, timeout: float) -> Record:
    record = measure.measure_command(workload.build_command(data, output), timeout)
    record.rows = None if record.error else len(fimjob.open(output))
    return record


def report(log: Path) -> str:
    cases = records.read(log, "sweep")
    columns = list(dict.fromkeys(variant for variants in cases.values() for variant in variants))
    groups: dict[str, dict[str, dict[str, Record]]] = {}
    for case, variants in cases.items():
        group, name = case.split(": ")
        groups.setdefault(group, {})[name] = variants
    text = ""
    outliers = []
    for group, members in groups.items():
        rows = []
        for name, variants in members.items():
            last = variants[max(variants, key=lambda variant: ("large" in variant, "python" in variant))]
            times = (variants[column].time if column in variants else "" for column in columns)
            rows.append([name, *times, last.rows, _format_throughput(group, last), format_slowest_stages(last.stages)])
            for column, record in variants.items():
                if anomaly := _describe_anomaly(
                    group, record, [other[column] for other in members.values() if column in other]
                ):
                    outliers.append([record.case, column, record.time, anomaly, format_slowest_stages(record.stages)])
        text += format_table(group, ["case", *columns, "rows", "a second", "longest stages"], rows)
    return format_table("What stands out", ["case", "run", "time", "why", "longest stages"], outliers) + text


def _format_throughput(group: str, record: Record) -> str:
    if record.error:
        return ""
    if group.startswith(("read", "clean")):
        return f"{record.figures['occurrences'] / record.seconds / 1e6:.3g} M items"
    return f"{(record.rows or 0) / record.seconds / 1e6:.3g} M rows"


def _describe_anomaly(group: str, record: Record, others: list[Record]) -> str | None:
    if record.error:
        return "failed"
    finished = [other for other in others if not other.error]
    expected_rows = statistics.mode(other.rows for other in finished)
    if group.startswith(("read", "write", "measures")) and record.rows != expected_rows:
        return f"{record.rows} rows, not {expected_rows}"
    slowness = record.seconds / statistics.median(other.seconds for other in finished)
    return f"{slowness:.1f}× its group's median" if slowness > OUTLIER_FACTOR else None
