import gc
import threading
import weakref
from typing import Any, ClassVar

import numpy as np
import pytest

from fimjob.errors import TooManyResults
from fimjob.runtime.listener import Listener
from fimjob.runtime.scheduler import LOCAL_WORKER, Scheduler, TaskHandle, WorkerSlot
from fimjob.stages.task import Task
from tests.runtime.harness import (
    Fail,
    SplitRange,
    Wait,
    WaitForIdle,
    gates,
    open_test_run,
    split_range,
    start_counts,
    wait_until,
)


class Call(Task[Any], frozen=True):
    local: ClassVar[bool] = True
    function: Any

    def run(self, context):
        return self.function(context)


@pytest.mark.parametrize("threads", [1, 3])
def test_outcomes_come_in_task_order_with_children_after_their_parent(tmp_path, threads):
    with open_test_run(tmp_path, threads) as run:
        outcomes = run.map("split", [SplitRange(0, 3), SplitRange(3, 4)], split_range)
        assert run.map("nothing", []) == []
    assert outcomes == [[0, 3], [0, 1], [1, 3], [1, 2], [2, 3], [3, 4]]
    assert [(stage.name, stage.tasks) for stage in run.meter.stages.values()] == [("split", 6), ("nothing", 0)]
    assert run.tasks_by_worker == {LOCAL_WORKER: 6}


def test_a_single_task_runs_on_the_callers_thread(tmp_path):
    with open_test_run(tmp_path) as run:
        assert run.map("one", [Call(lambda _: threading.current_thread())]) == [threading.current_thread()]


def test_a_failing_task_cancels_the_others_and_the_run_stays_usable(tmp_path):
    with open_test_run(tmp_path) as run:
        with pytest.raises(TooManyResults, match="far too many"):
            run.map("fail", [Wait("never"), Fail(after=1), *(Wait("never", index) for index in range(1, 9))])
        assert start_counts.pop("ended") == start_counts.total() <= 2
        assert run.map("next", [SplitRange(0, 1), SplitRange(1, 2)]) == [[0, 1], [1, 2]]


def test_an_interrupt_stops_the_running_tasks(tmp_path):
    class InterruptingListener(Listener):
        def on_progress(self, stage, done):
            if start_counts.total() == 2:
                raise KeyboardInterrupt

    with open_test_run(tmp_path, listener=InterruptingListener()) as run, pytest.raises(KeyboardInterrupt):
        run.map("wait", [Wait("never", index) for index in range(5)])
    assert start_counts["ended"] == 2


def test_others_are_idle_only_when_a_thread_has_nothing_to_do(tmp_path):
    barrier = threading.Barrier(2)

    def check_others_idle(context):
        barrier.wait()
        idle = context.has_idle_workers()
        barrier.wait()
        return idle

    with open_test_run(tmp_path) as run:
        assert run.map("busy", [Call(check_others_idle), Call(check_others_idle)]) == [False, False]
        assert run.map("tail", [WaitForIdle(), SplitRange(0, 1)])[0]
        assert run.map("lone", [Call(lambda context: context.has_idle_workers())]) == [True]
    with open_test_run(tmp_path, threads=1) as run:
        assert run.map("lone", [Call(lambda context: context.has_idle_workers())]) == [False]


def test_progress_counts_running_tasks_and_ends_at_one(tmp_path):
    fractions = []

    class ProgressRecorder(Listener):
        def on_progress(self, stage, done):
            fractions.append(done)
            if done == 0.75:
                gates["open"].set()

    with open_test_run(tmp_path, listener=ProgressRecorder()) as run:
        run.map("wait", [Wait("open"), SplitRange(0, 1)])
    assert fractions == sorted(fractions) and 0.75 in fractions and fractions[-1] == 1.0


@pytest.mark.parametrize(("size", "expected_peak", "expected_retained"), [(1 << 16, 2, 0), (3, 6, 4)])
def test_shared_tables_load_once_and_the_cache_retains_only_small_ones(
    tmp_path, size, expected_peak, expected_retained
):
    loaded = []

    def load(array):
        table = array.copy()
        loaded.append(weakref.ref(table))
        return table

    with open_test_run(tmp_path, threads=1) as run:
        common, *batches = (run.scratch.put(np.arange(size)) for _ in range(9))

        def make_task(blob):
            def count_alive(context):
                context.load_shared(common, load), context.load_shared(blob, load)
                return sum(table() is not None for table in loaded)

            return Call(count_alive)

        assert max(run.map("use", [make_task(blob) for blob in batches for _ in range(3)])) == expected_peak
        run.map("other", [])
        assert len(loaded) == 9
        assert sum(table() is not None for table in loaded) == expected_retained


def test_a_closed_run_frees_its_blobs_without_the_collector(tmp_path):
    gc.disable()
    try:
        with open_test_run(tmp_path) as run:
            array = weakref.ref(run.scratch.get(run.scratch.put(np.arange(3)))[0])
            run.map("split", [SplitRange(0, 9)], split_range)
        del run
        assert wait_until(lambda: array() is None)
    finally:
        gc.enable()


def test_tasks_are_spread_over_workers_and_local_tasks_run_locally():
    scheduler, assigned_workers = Scheduler(), []
    for worker in [LOCAL_WORKER, LOCAL_WORKER, LOCAL_WORKER, "other", "other"]:
        scheduler.add_slot(WorkerSlot(worker, lambda _, worker=worker: assigned_workers.append(worker)))
    scheduler.submit(
        TaskHandle(task) for task in [SplitRange(0, 1), SplitRange(1, 2), Call(None), Call(None), Call(None)]
    )
    assert assigned_workers == [LOCAL_WORKER, "other", LOCAL_WORKER, LOCAL_WORKER]
