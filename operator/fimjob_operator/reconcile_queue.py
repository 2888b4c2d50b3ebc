"""Schedules reconciles: at most one at a time per FIMJob, with exponential backoff after an error.

kopf drops the errors of event handlers, and its timers would put a finalizer on every FIMJob.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from fimjob_operator import metrics

THREAD_COUNT = 16
MIN_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 30.0

logger = logging.getLogger(__name__)


class JobKey(NamedTuple):
    namespace: str
    name: str


class ReconcileQueue:
    """Runs `reconcile` on a thread pool. It returns the delay in seconds until its next call, or None."""

    def __init__(self, reconcile: Callable[[JobKey], float | None]) -> None:
        self._reconcile = metrics.RECONCILE_SECONDS.time()(reconcile)
        self._executor = ThreadPoolExecutor(THREAD_COUNT)
        self._loops: dict[JobKey, tuple[asyncio.Event, asyncio.Task[None]]] = {}

    def enqueue(self, key: JobKey) -> None:
        """Schedule a reconcile of `key`. If one is running, the new one starts after it."""
        if key not in self._loops:
            is_enqueued = asyncio.Event()
            self._loops[key] = is_enqueued, asyncio.create_task(self._run_loop(key, is_enqueued))
        self._loops[key][0].set()

    async def _run_loop(self, key: JobKey, is_enqueued: asyncio.Event) -> None:
        retry_delay = MIN_RETRY_SECONDS
        while True:
            is_enqueued.clear()
            try:
                delay = await asyncio.get_running_loop().run_in_executor(self._executor, self._reconcile, key)
                retry_delay = MIN_RETRY_SECONDS
            except Exception as error:
                metrics.RECONCILE_ERRORS.inc()
                logger.warning("a reconcile failed and will be retried: %r", error, extra={"fimjob": key._asdict()})
                delay = retry_delay
                retry_delay = min(2 * retry_delay, MAX_RETRY_SECONDS)
            if delay is None and not is_enqueued.is_set():
                del self._loops[key]
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(is_enqueued.wait(), delay)
