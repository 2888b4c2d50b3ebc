import asyncio
import subprocess
import sys
import threading

import kopf
import pytest

from fimjob_operator.__main__ import check_watch
from fimjob_operator.reconcile_queue import JobKey, ReconcileQueue
from fimjob_operator.watchdog import Watchdog

KEY = JobKey("shop", "orders")


async def wait_until(predicate):
    async with asyncio.timeout(20):
        while not predicate():
            await asyncio.sleep(0.005)


def test_a_reconcile_is_repeated_after_an_error_or_a_returned_delay():
    script = [OSError("down"), 0.0, None]

    def reconcile(key):
        if isinstance(step := script.pop(0), Exception):
            raise step
        return step

    async def run():
        ReconcileQueue(reconcile).enqueue(KEY)
        await wait_until(lambda: not script)

    asyncio.run(run())
    assert script == []


def test_events_during_a_reconcile_cause_exactly_one_more():
    log = []
    may_end = threading.Event()

    def reconcile(key):
        log.append("begin")
        may_end.wait(20)
        log.append("end")

    async def run():
        queue = ReconcileQueue(reconcile)
        queue.enqueue(KEY)
        await wait_until(lambda: log)
        for _ in range(3):
            queue.enqueue(KEY)
            await asyncio.sleep(0)
        may_end.set()
        await wait_until(lambda: len(asyncio.all_tasks()) == 1)

    asyncio.run(run())
    assert log == ["begin", "end", "begin", "end"]


def test_a_watch_that_lags_behind_a_busy_job_is_alive():
    watchdog = Watchdog()
    for version in range(1, 5):
        watchdog.record_version(KEY, str(version))
        assert watchdog.find_lagging_jobs({KEY: str(version + 1)}) == [KEY]
        assert asyncio.run(check_watch(memo=kopf.Memo(watchdog=watchdog))) == "alive"


@pytest.mark.parametrize("last_version", [None, "1"])
def test_a_watch_that_stalls_fails_the_probe_until_it_delivers_an_event(last_version):
    watchdog = Watchdog()
    if last_version:
        watchdog.record_version(KEY, last_version)
    watchdog.find_lagging_jobs({KEY: "2"}), watchdog.find_lagging_jobs({KEY: "2"})
    with pytest.raises(kopf.PermanentError):
        asyncio.run(check_watch(memo=kopf.Memo(watchdog=watchdog)))
    watchdog.record_version(KEY, "2")
    assert (watchdog.find_lagging_jobs({KEY: "2"}), watchdog.is_stalled) == ([], False)


def test_the_operator_loads_no_part_of_the_engine():
    code = "import sys, fimjob_operator.__main__; print(*{'numpy', 'numba', 'pyarrow'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
