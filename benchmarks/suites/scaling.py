"""One worker against two, over gRPC, and a projection for many."""

import functools
import os
import socket
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks.data import datasets
from benchmarks.harness import measure, records, replay
from benchmarks.harness.cluster import Cluster
from benchmarks.harness.records import Record, format_duration, format_ratio, format_slowest_stages, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload
from fimjob.cluster import contract
from fimjob_operator.children.certificates import issue_credentials

WORKLOADS = [
    Workload("webdocs-1m.dat", "itemsets", {"min_support": 0.045, "memory": "2Gi"}),
    Workload("webdocs-1m.dat", "pairs", {"min_support": 0.00001, "min_confidence": 0.85, "memory": "2Gi"}),
]
# This one takes a single worker over five minutes. So does each projection, which runs all the tasks in turn.
LONG_JOB = Workload(
    "webdocs-1700k.dat", "itemsets", {"min_support": 0.028, "max_results": 0, "memory": "2Gi"}, label="long job"
)
PROJECTED_WORKERS = (1, 8, 32, 128)


def run_workers(session: Session, cluster: Cluster | None) -> None:
    """The workers are pods of one CPU, or without a cluster, one-thread processes pinned to a core each."""

    def measure_once(workload: Workload, workers: int) -> Record:
        file = datasets.get_path(workload.data)
        if cluster:
            return cluster.run(workload, file, replace(session, repeats=1), workers=workers, cpu=1)
        return measure.measure_with_digest(functools.partial(_run_pinned, workload, file, workers, session.cap), 1)

    for workload in session.select_workloads(WORKLOADS):
        for workers, record in records.measure_one_and_two(
            functools.partial(measure_once, workload), session.repeats
        ).items():
            session.add("workers", f"{workload.name}, {'pods' if cluster else 'processes'}", workers, record)


def _run_pinned(workload: Workload, file: Path, workers: int, timeout: float, output: Path) -> Record:
    """The time is pod 0's whole process, start-up and clean-up included. Each worker has the workload's `memory`."""
    for name, content in issue_credentials(datetime.now(UTC)).items():
        (output.parent / name).write_bytes(content)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    spec = msgspec.to_builtins(workload.build_job(file, output, threads=1))
    spec["workers"]["count"] = workers
    env = {contract.SPEC_VARIABLE: msgspec.json.encode(spec).decode(), contract.COORDINATOR_VARIABLE: address}
    exit_status_file = output.parent / "verdict"
    cores = sorted(os.sched_getaffinity(0))
    options = ["--listen", address, "--tls", output.parent, "--verdict", exit_status_file]

    def run(index: int) -> Record:
        pinned = ["taskset", "--cpu-list", cores[index % len(cores)], sys.executable, *contract.COMMAND[1:], *options]
        return measure.measure_command(pinned, timeout, env | {contract.INDEX_VARIABLE: str(index)})

    with ThreadPoolExecutor(workers) as pool:
        record, *_ = pool.map(run, range(workers))
    if not record.error:
        exit_status = msgspec.json.decode(exit_status_file.read_bytes(), type=contract.ExitStatus)
        record.error = None if exit_status.succeeded else exit_status.message
    return record


def run_replay(session: Session, counts: Sequence[int]) -> None:
    for workload in session.select_workloads([*WORKLOADS, LONG_JOB]):
        for workers in counts:
            with measure.create_scratch_directory() as directory:
                job = workload.build_job(datasets.get_path(workload.data), directory / "result", threads=1)
                session.add("replay", workload.name, str(workers), replay.project(job, workers))


def report(log: Path) -> str:
    projected = (
        [
            case,
            workers,
            record.time,
            format_ratio(variants.get("1"), record),
            format_slowest_stages(record.stages),
            _format_serial_time(record),
        ]
        for case, variants in records.read(log, "replay").items()
        for workers, record in variants.items()
    )
    return records.format_scaling_table(log, "workers", "worker", 1.7) + format_table(
        "Many workers: a projection on a simulated clock, not a measurement",
        ["workload", "one-thread workers", "projected time", "speed-up", "longest stages", "the coordinator alone"],
        projected,
    )


def _format_serial_time(record: Record) -> str:
    return f"{format_duration(sum(record.figures.values()))}: {format_slowest_stages(record.figures)}"
