"""Pod 0's gRPC server: assigns the run's tasks to the workers that connect, and reports progress to the operator."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import msgspec

from fimjob.cluster.channel import Credentials, get_grpc_options, join_messages, split_message
from fimjob.cluster.contract import Progress
from fimjob.cluster.lease import Lease
from fimjob.cluster.proto import coordinator_pb2 as wire
from fimjob.cluster.proto.coordinator_pb2_grpc import add_CoordinatorServicer_to_server
from fimjob.io.storage import Directory
from fimjob.runtime import codec
from fimjob.runtime.limits import STREAM_BYTES
from fimjob.runtime.run import JobRun
from fimjob.spec.cluster import MAX_WORKERS, Pod
from fimjob.spec.option_names import format_option_names

# Pods start together, so a short job waits this long for the others before it begins without them.
JOIN_TIMEOUT_SECONDS = 5.0


class CoordinatorServer:
    """The `WorkerPool` of a job that is planned for `worker_count` processes, including this one. More or fewer may
    join.

    `port` is the port that it listens on.
    """

    def __init__(self, address: str, credentials: Credentials, worker_count: int) -> None:
        self.worker_count = worker_count
        self._run: JobRun | None = None
        self._welcome: list[wire.FromCoordinator] = []
        self._leases: set[Lease] = set()
        self._admitted: set[str] = set()
        self._is_job_finished = False
        self._changed = threading.Condition()
        # Each stream takes a thread, and a replaced worker's old stream keeps its thread until the lease expires.
        self._server = grpc.server(ThreadPoolExecutor(3 * MAX_WORKERS), options=get_grpc_options())
        add_CoordinatorServicer_to_server(self, self._server)  # type: ignore[no-untyped-call]
        tls = grpc.ssl_server_credentials([(credentials.key, credentials.certificate)], credentials.ca, True)
        self.port = self._server.add_secure_port(address, tls)
        self._server.start()

    def attach(self, run: JobRun, directory: Directory) -> None:
        """Assign this run's tasks to the workers from now on, and wait briefly for them to connect."""
        welcome = wire.Welcome(work_directory=directory.url, probe=f"probe-{os.urandom(8).hex()}")
        directory.write(welcome.probe, b"")
        payload = codec.encode((msgspec.structs.replace(run.job, pod=Pod()), run.budget))
        with self._changed:
            self._run = run
            self._welcome = list(split_message(wire.FromCoordinator, payload, welcome=welcome))
            self._admitted.clear()
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._count_workers() >= self.worker_count, JOIN_TIMEOUT_SECONDS)
        if not run.scheduler.finished.empty() and (error := run.scheduler.finished.get().error):
            raise error

    def close(self, *, is_job_finished: bool) -> None:
        """Stop serving. Unless `is_job_finished`, the workers wait for the next pod 0."""
        with self._changed:
            self._is_job_finished = is_job_finished
            self._run = None
            self._changed.notify_all()
            for lease in self._leases:
                lease.interrupt_wait()
        self._server.stop(0.5 if is_job_finished else None).wait()

    def Work(
        self, requests: Iterator[wire.FromWorker], context: grpc.ServicerContext
    ) -> Iterator[wire.FromCoordinator]:
        messages = join_messages(requests)
        with suppress(grpc.RpcError, StopIteration):
            hello, _ = next(messages)
            with self._changed:
                while not (self._run or self._is_job_finished) and context.is_active():
                    self._changed.wait(0.5)
                run = self._run
                welcome = self._welcome
                if run and not self._accept_worker(run, hello.worker):
                    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "pod 0 has no memory for another worker")
            if run:
                yield from welcome
                yield from self._assign_tasks(Lease(run, hello.worker, messages, self._notify), run)
            if self._is_job_finished:
                yield wire.FromCoordinator(job_finished=wire.JobFinished())

    def GetProgress(self, request: wire.ProgressRequest, context: grpc.ServicerContext) -> wire.ProgressReply:
        progress = Progress()
        if run := self._run:
            meter = run.meter
            warnings = [format_option_names(text, "manifest") for text in run.warnings]
            percent = round(100 * meter.done, 1)
            worker_count = self._count_workers()
            progress = Progress(
                meter.stage, percent, meter.tasks_done, meter.task_count, worker_count, run.plan_statistics, warnings
            )
        return wire.ProgressReply(payload=codec.encode(progress))

    def _accept_worker(self, run: JobRun, worker: str) -> bool:
        """Return whether `worker` may join.

        Memory for a worker beyond the planned count is taken from the blob cache.
        """
        if (
            worker in self._admitted
            or len(self._admitted) < self.worker_count - 1
            or run.scratch.shrink_cache(STREAM_BYTES)
        ):
            self._admitted.add(worker)
        return worker in self._admitted

    def _assign_tasks(self, lease: Lease, run: JobRun) -> Iterator[wire.FromCoordinator]:
        with self._changed:
            self._leases.add(lease)
        try:
            lease.start()
            while self._run is run and lease.is_alive:
                yield from lease.poll_messages()
        finally:
            with self._changed:
                self._leases.remove(lease)

    def _count_workers(self) -> int:
        with self._changed:
            return 1 + len({lease.worker for lease in self._leases if lease.has_responded and lease.run is self._run})

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
