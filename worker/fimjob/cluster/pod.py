"""The entry point of a job's pods: `python -m fimjob.cluster.pod`. `contract` defines its inputs and its exit status.

Pod 0 writes an exit status whether the job succeeds or fails. A pod that ends without one has crashed or was stopped.
"""

import argparse
import errno
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from fimjob.cluster import contract
from fimjob.cluster.contract import ExitStatus
from fimjob.errors import FimjobError
from fimjob.runtime.listener import LogListener, log_event, log_to_stdout
from fimjob.runtime.process import prepare_process
from fimjob.spec.job import Job
from fimjob.spec.loading.manifest import from_spec
from fimjob.spec.option_names import format_option_names
from fimjob.spec.summary import Plan, Summary
lazy from fimjob.cluster.channel import Credentials
lazy from fimjob.cluster.coordinator import CoordinatorServer
lazy from fimjob.cluster.worker import run_worker
lazy from fimjob.runtime.execute import execute

FAILED = 2
STOPPED = 128 + signal.SIGTERM


class _RecordingListener(LogListener):
    """Also records notes for the exit status, since a reused result's summary has the notes of an earlier job."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.has_mined = False

    def on_note(self, text: str, warning: bool) -> None:
        super().on_note(text, warning)
        self.notes.append(text)
        if warning:
            self.warnings.append(format_option_names(text, "manifest"))

    def on_stage_start(self, stage: str, task_count: int) -> None:
        super().on_stage_start(stage, task_count)
        self.has_mined = True


def main() -> NoReturn:
    # Process 1 of a container ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log_to_stdout()
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    code = 0
    try:
        options = _parse_arguments()
        if index := int(os.environ.get(contract.INDEX_VARIABLE, "0")):
            _run_worker(options, index)
        elif not _run_coordinator(options).succeeded:
            code = FAILED
    except KeyboardInterrupt:
        log_event("stopped")
        code = STOPPED
    except Exception:
        log_event("crash", message=traceback.format_exc())
        code = 1
    sys.stdout.flush()
    os._exit(code)  # without waiting for gRPC's threads


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run one pod of a FIMJob. The options serve runs outside a cluster.")
    parser.add_argument("--listen", default=f"[::]:{contract.PORT}")
    parser.add_argument("--tls", default=contract.TLS_DIRECTORY)
    parser.add_argument("--verdict", default=contract.TERMINATION_LOG)
    return parser.parse_args()


def _prepare_job() -> Job:
    job = from_spec(contract.decode_spec(os.environ))
    prepare_process(job, LogListener(), pod=True, stop_exit_code=STOPPED)
    return job


def _run_worker(options: argparse.Namespace, index: int) -> None:
    try:
        _prepare_job()
    except FimjobError:
        return  # pod 0 reports it
    run_worker(
        os.environ[contract.COORDINATOR_VARIABLE],
        Credentials.read(options.tls),
        f"worker-{index}",
        Path(contract.ADDRESS_FILE),
    )


def _run_coordinator(options: argparse.Namespace) -> ExitStatus:
    coordinator = None
    try:
        job = _prepare_job()
        coordinator = CoordinatorServer(options.listen, Credentials.read(options.tls), job.workers.count)
        log_event("listening", port=coordinator.port)
        listener = _RecordingListener()
        exit_status = _build_success_status(execute(job, listener=listener, worker_pool=coordinator), listener)
    except FimjobError as error:
        exit_status = ExitStatus(
            False, error.reason, _with_permission_hint(format_option_names(str(error), "manifest"))
        )
    # The job's outcome is final, and a late signal must not cause a retry.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    Path(options.verdict).write_bytes(encode_exit_status(exit_status))
    log_event("verdict", **msgspec.to_builtins(exit_status))
    if coordinator:
        coordinator.close(is_job_finished=True)
    return exit_status


def _build_success_status(summary: Summary, listener: _RecordingListener) -> ExitStatus:
    sentences = [f"{summary.rows:,} rows from {summary.baskets:,} baskets", *dict.fromkeys(listener.notes)]
    message = format_option_names(" ".join(f"{sentence.removesuffix('.')}." for sentence in sentences), "manifest")
    result = (msgspec.convert(summary.plan, Plan), summary.baskets, summary.rows)
    return ExitStatus(True, "Completed", message, *result, not listener.has_mined, [*dict.fromkeys(listener.warnings)])


def _with_permission_hint(message: str) -> str:
    """Append a hint on pod users to a permission error. A worker's error arrives as text, so the text is matched."""
    if os.strerror(errno.EACCES) not in message:
        return message
    groups = ", ".join(map(str, sorted({os.getgid(), *os.getgroups()})))
    return (
        f"{message.removesuffix('.')}. The pods run as user {os.getuid()}, with the groups {groups}. "
        "Set pod.fsGroup, which gives a volume's files to that group, or pod.runAsUser to their owner"
    )


def encode_exit_status(exit_status: ExitStatus) -> bytes:
    """Encode as JSON within `TERMINATION_BYTES`.

    The kubelet truncates it further in a pod with many containers, so the free text comes after the other fields.
    """
    fields = msgspec.to_builtins(exit_status)
    texts = (fields.pop("message"), *fields.pop("warnings", ()))
    message, *warnings = (text.encode(errors="replace").decode() for text in texts)
    while (
        len(data := msgspec.json.encode(fields | {"message": message, "warnings": warnings}))
        > contract.TERMINATION_BYTES
    ):
        if warnings:
            warnings.pop()
        else:
            message = message[: len(message) * 3 // 4]
    return data


if __name__ == "__main__":
    main()
