"""Every pod but pod 0: connects to the coordinator, runs its tasks, and reconnects if the stream ends."""

import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import grpc
from msgspec import msgpack

from fimjob.cluster.channel import Credentials, create_stub, join_messages, open_channel, split_message
from fimjob.cluster.proto import coordinator_pb2 as wire
from fimjob.errors import FimjobError, StorageError
from fimjob.io.scratch import SharedScratch
from fimjob.io.storage import open_directory
from fimjob.plan.memory import Budget
from fimjob.runtime import codec
from fimjob.runtime.host import TaskHost
from fimjob.runtime.listener import log_event
from fimjob.runtime.scheduler import TaskHandle
from fimjob.spec.job import Job
from fimjob.system.memory import get_peak_bytes

# Pods start together, so the backoff starts short.
INITIAL_BACKOFF_SECONDS = 0.02
MAX_BACKOFF_SECONDS = 0.25
CONNECT_SECONDS = 2.0
HEARTBEAT_SECONDS = 0.5
# An NFS client may remember that a name was missing for up to a minute: see acdirmax in nfs(5).
PROBE_SECONDS = 75.0


def run_worker(address: str, credentials: Credentials, name: str, address_file: Path | None = None) -> None:
    """Run tasks for the coordinator and its successors, until one reports that the job has finished.

    It alternates between `address` and the address in `address_file`, either of which may be out of date.
    """
    last_errors: dict[str, str | None] = {}
    backoff_seconds = INITIAL_BACKOFF_SECONDS
    for target in _iter_addresses(address, address_file):
        with open_channel(target, credentials) as channel:
            try:
                # This call fails quickly. Opening a stream would wait 20 s on the address of a pod that is gone.
                create_stub(channel).GetProgress(wire.ProgressRequest(), timeout=CONNECT_SECONDS)
                if _Session(name).serve(channel):
                    return
            except grpc.RpcError as error:
                if last_errors.get(target) != error.details():
                    last_errors[target] = error.details()
                    log_event("waiting", coordinator=target, message=error.details())
        time.sleep(backoff_seconds)
        backoff_seconds = min(1.25 * backoff_seconds, MAX_BACKOFF_SECONDS)


def _iter_addresses(address: str, address_file: Path | None) -> Iterator[str]:
    while True:
        yield address
        with suppress(FileNotFoundError):
            if address_file and (file_address := address_file.read_text()):
                yield file_address


class _Session:
    """The worker's end of one stream to a coordinator."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._outbox: SimpleQueue[Iterator[wire.FromWorker] | None] = SimpleQueue()
        self._running: dict[int, TaskHandle] = {}
        self._has_idle_workers = False

    def serve(self, channel: grpc.Channel) -> bool:
        """Run tasks until the stream ends, and return whether the job is over.

        It waits for the running tasks to stop, so that their memory is free for the next session.
        """
        self._send(hello=wire.Hello(worker=self._name))
        host = None
        pool = ThreadPoolExecutor(1)
        stage = 0
        try:
            call = create_stub(channel).Work(self._iter_outgoing())
            for message, payload in join_messages(call):
                match message:
                    case wire.Welcome():
                        job, budget = msgpack.decode(payload, type=tuple[Job, Budget])
                        if host := self._open_host(message, job, budget, call.is_active):
                            pool = ThreadPoolExecutor(host.budget.threads)
                            self._send(ready=wire.Ready(threads=host.budget.threads))
                    case wire.Assignment() if host:
                        if stage != (stage := message.stage):
                            host.start_stage()
                        self._running[message.task] = TaskHandle(codec.decode_task(payload))
                        pool.submit(self._execute_task, host, message.task)
                    case wire.Control():
                        self._has_idle_workers = message.has_idle_workers
                        for task_id, handle in self._running.copy().items():
                            handle.is_stopped |= task_id in message.stop
                    case wire.JobFinished():
                        return True
            return False
        finally:
            self._outbox.put(None)
            for handle in self._running.copy().values():
                handle.is_stopped = True
            pool.shutdown()

    def _open_host(
        self, welcome: wire.Welcome, job: Job, budget: Budget, is_active: Callable[[], bool]
    ) -> TaskHost | None:
        directory = open_directory(welcome.work_directory)
        deadline = time.monotonic() + PROBE_SECONDS
        try:
            while not directory.exists(welcome.probe):
                if not is_active():
                    return None
                if time.monotonic() > deadline:
                    raise StorageError(
                        f"{self._name} cannot see the work directory {directory.url} that pod 0 wrote. Several workers "
                        "need `output` or `work_dir` on a volume that they share (ReadWriteMany) or on an object store"
                    )
                time.sleep(0.1)
        except StorageError as error:
            self._fail(0, error)
            return None
        log_event("joined", workFolder=directory.url)
        return TaskHost(job, budget, SharedScratch(lambda: directory, budget.cache_bytes))

    def _execute_task(self, host: TaskHost, task_id: int) -> None:
        handle = self._running[task_id]
        host.execute_task(handle, lambda: self._has_idle_workers)
        del self._running[task_id]
        try:
            if handle.error:
                raise handle.error
            finished = wire.Finished(task=task_id, seconds=handle.seconds, peak_memory=get_peak_bytes())
            self._send(codec.encode(handle.outcome), finished=finished)
        except BaseException as error:
            self._fail(task_id, error)

    def _fail(self, task_id: int, error: BaseException) -> None:
        crash = f"on {self._name}: {''.join(traceback.format_exception(error))}"
        message = str(error) if isinstance(error, FimjobError) else crash
        self._send(message.encode(errors="replace"), failed=wire.Failed(task=task_id, error=type(error).__name__))

    def _send(self, payload: bytes = b"", **kind: object) -> None:
        self._outbox.put(split_message(wire.FromWorker, payload, **kind))

    def _iter_outgoing(self) -> Iterator[wire.FromWorker]:
        while True:
            try:
                if (messages := self._outbox.get(timeout=HEARTBEAT_SECONDS)) is None:
                    return
                yield from messages
            except Empty:
                if done := {task_id: handle.fraction_done for task_id, handle in self._running.copy().items()}:
                    yield wire.FromWorker(heartbeat=wire.Heartbeat(done=done))
