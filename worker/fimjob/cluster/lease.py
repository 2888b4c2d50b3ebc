"""The coordinator's end of one worker's stream. While the stream is open, each of the worker's threads has a slot."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from fimjob.cluster.channel import split_message
from fimjob.cluster.proto import coordinator_pb2 as wire
from fimjob.runtime import codec
from fimjob.runtime.listener import log_event
from fimjob.runtime.meter import TICK_SECONDS
from fimjob.runtime.run import JobRun
from fimjob.runtime.scheduler import TaskHandle, WorkerSlot


class Lease:
    """Only the thread that reads the stream finishes tasks, so an outcome and the loss of the worker cannot race."""

    def __init__(
        self, run: JobRun, worker: str, messages: Iterator[tuple[Any, bytes]], on_response: Callable[[], None]
    ) -> None:
        self.run = run
        self.worker = worker
        self.is_alive = True
        self.has_responded = False
        self._messages = messages
        self._on_response = on_response
        self._slots: list[WorkerSlot] = []
        self._outbox: SimpleQueue[TaskHandle | None] = SimpleQueue()
        self._assigned: dict[int, TaskHandle] = {}
        self._task_ids = itertools.count(1)
        self._control = wire.Control()

    def start(self) -> None:
        threading.Thread(target=self._listen, name="fimjob-lease", daemon=True).start()

    def interrupt_wait(self) -> None:
        """Make `poll_messages` return."""
        self._outbox.put(None)

    def poll_messages(self) -> Iterator[wire.FromCoordinator]:
        """Yield the messages to send to the worker, after waiting up to `TICK_SECONDS` for a task."""
        handle = None
        with suppress(Empty):
            handle = self._outbox.get(timeout=TICK_SECONDS)
        stop = [task_id for task_id, assigned in self._assigned.copy().items() if assigned.is_stopped]
        control = wire.Control(has_idle_workers=self.run.scheduler.count_idle_slots() > 0, stop=stop)
        if control != self._control:
            self._control = control
            yield wire.FromCoordinator(control=control)
        if handle:
            assignment = wire.Assignment(task=next(self._task_ids), stage=self.run.meter.stage_index)
            self._assigned[assignment.task] = handle
            yield from split_message(wire.FromCoordinator, codec.encode_task(handle.task), assignment=assignment)

    def _listen(self) -> None:
        try:
            for message, payload in self._messages:
                self._handle(message, payload)
        except grpc.RpcError:
            pass
        except Exception as error:
            self.run.scheduler.fail(error)
        finally:
            self.is_alive = False
            self.interrupt_wait()
            log_event(
                "lost" if self.run.is_open else "left",
                worker=self.worker,
                tasks=self.run.scheduler.remove_slots(self._slots),
            )

    def _handle(self, message: Any, payload: bytes) -> None:
        scheduler = self.run.scheduler
        match message:
            case wire.Ready(threads=threads):
                log_event("joined", worker=self.worker, threads=threads)
                self._slots = [WorkerSlot(self.worker, self._outbox.put) for _ in range(threads)]
                for slot in self._slots:
                    scheduler.add_slot(slot)
                self._mark_responded()
            case wire.Failed(task=0):
                scheduler.fail(codec.decode_error(message.error, payload.decode()))
                self._mark_responded()
            case wire.Heartbeat():
                for task_id in self._assigned.copy().keys() & message.done.keys():
                    self._assigned[task_id].fraction_done = message.done[task_id]
            case wire.Finished():
                handle = self._assigned.pop(message.task)
                handle.outcome = codec.decode_outcome(handle.task, payload)
                handle.seconds = message.seconds
                self.run.meter.max_worker_bytes = max(self.run.meter.max_worker_bytes, message.peak_memory)
                scheduler.finish(handle)
            case wire.Failed():
                handle = self._assigned.pop(message.task)
                handle.error = codec.decode_error(message.error, payload.decode())
                scheduler.finish(handle)

    def _mark_responded(self) -> None:
        self.has_responded = True
        self._on_response()
