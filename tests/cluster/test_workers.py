import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import grpc
import pytest
from msgspec import msgpack

from fimjob.cluster import channel, coordinator, worker
from fimjob.cluster.channel import read_progress
from fimjob.cluster.contract import TLS_NAME
from fimjob.cluster.coordinator import CoordinatorServer
from fimjob.cluster.proto import coordinator_pb2 as wire
from fimjob.errors import StorageError, TooManyResults
from fimjob.io.scratch import SharedScratch
from fimjob.io.storage import open_directory
from fimjob.runtime import codec
from fimjob.runtime.limits import STREAM_BYTES
from fimjob.runtime.run import JobRun
from tests import markers
from tests.cluster.loopback import TcpProxy, create_credentials, start_worker, start_worker_pool
from tests.runtime.harness import (
    JOB,
    Echo,
    Fail,
    SplitRange,
    Store,
    Sum,
    Wait,
    WaitForIdle,
    gates,
    make_budget,
    split_range,
    start_counts,
    wait_until,
)

pytestmark = markers.require_unix("pods, which run on Linux only")

CREDENTIALS = create_credentials()


@contextmanager
def open_distributed_run(server, path, cache_bytes=0):
    """Yield a run with one thread per worker, so a stage's first task runs locally and its second remotely."""
    directory = open_directory(path)
    with closing(
        JobRun(JOB, make_budget(1), SharedScratch(lambda: directory, cache_bytes), worker_count=server.worker_count)
    ) as run:
        server.attach(run, directory)
        yield run


@pytest.fixture
def run(tmp_path):
    with start_worker_pool(CREDENTIALS, 2) as server, open_distributed_run(server, tmp_path) as run:
        yield run


def test_workers_share_tasks_and_each_others_blobs(run):
    blobs = run.map("store", [Store(3), Store(4)])
    assert run.map("sum", [Sum(blob) for blob in reversed(blobs)]) == [6, 3]
    assert len(run.map("split", [SplitRange(0, 30)], split_range)) == 59
    assert run.tasks_by_worker["worker-1"] >= 2 and set(start_counts.values()) == {1}


def test_payloads_may_exceed_the_largest_message(run):
    tasks = [Echo(random.Random(size).randbytes(size)) for size in (9 << 20, 5 << 20)]
    assert run.map("echo", tasks) == [task.data for task in tasks]
    assert run.tasks_by_worker["worker-1"]


def test_a_workers_error_keeps_its_reason_and_a_crash_its_trace(run):
    with pytest.raises(TooManyResults, match=r"^far too many$"):
        run.map("fail", [Wait("never"), Fail()])
    wait_until(lambda: run.scheduler.count_idle_slots() == 2)
    with pytest.raises(RuntimeError, match=r"(?s)on worker-\d: Traceback.*a fault"):
        run.map("crash", [Fail(crash=True), Wait("never")])


def test_a_failure_stops_the_tasks_of_other_workers(run):
    with pytest.raises(TooManyResults):
        run.map("fail", [Fail(after=1), Wait("never")])
    assert wait_until(lambda: start_counts["ended"])


def test_a_remote_task_learns_that_others_are_idle(run):
    assert run.map("tail", [SplitRange(0, 1), WaitForIdle()]) == [[0, 1], True]


def test_progress_goes_only_to_a_client_with_the_jobs_certificate(tmp_path):
    with (
        start_worker_pool(CREDENTIALS, 2) as server,
        open_distributed_run(server, tmp_path) as run,
        ThreadPoolExecutor() as pool,
    ):
        address = f"127.0.0.1:{server.port}"
        run.plan_statistics.beta = 0.25
        pool.submit(run.map, "wait", [Wait("open", 0), Wait("open", 1)])
        wait_until(lambda: read_progress(address, CREDENTIALS).percent == 50)
        progress = read_progress(address, CREDENTIALS)
        gates["open"].set()
        assert (progress.stage, progress.tasks, progress.workers, progress.plan.beta) == ("wait", 2, 2, 0.25)

        assert read_progress(address, create_credentials()._replace(ca=CREDENTIALS.ca)) is None
        anonymous = grpc.ssl_channel_credentials(CREDENTIALS.ca)
        options = [*channel.get_grpc_options(), ("grpc.ssl_target_name_override", TLS_NAME)]
        for unauthenticated_channel in (
            grpc.secure_channel(address, anonymous, options),
            grpc.insecure_channel(address, options),
        ):
            with unauthenticated_channel, pytest.raises(grpc.RpcError):
                channel.create_stub(unauthenticated_channel).GetProgress(wire.ProgressRequest(), timeout=2)


def test_a_worker_that_cannot_access_the_work_directory_fails_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "open_directory", lambda _: open_directory(tmp_path / "elsewhere"))
    monkeypatch.setattr(worker, "PROBE_SECONDS", 0)
    message = r"worker-1 cannot see the work directory .*ReadWriteMany"
    with (
        start_worker_pool(CREDENTIALS, 2) as server,
        pytest.raises(StorageError, match=message),
        open_distributed_run(server, tmp_path),
    ):
        pass


@markers.symlinks
def test_a_worker_waits_for_a_work_directory_that_its_file_system_shows_late(tmp_path, monkeypatch):
    """NFS caches a failed lookup for up to acdirmax, which is 60 s by default."""
    clock = SimpleNamespace(now=0.0)

    def sleep(seconds):
        clock.now += 1
        if clock.now == 60:
            (tmp_path / "late").symlink_to(tmp_path)

    monkeypatch.setattr(worker, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(worker, "open_directory", lambda _: open_directory(tmp_path / "late"))
    with start_worker_pool(CREDENTIALS, 2) as server, open_distributed_run(server, tmp_path) as run:
        assert wait_until(lambda: run.scheduler.count_idle_slots() == 2)
    assert clock.now >= 60


def test_a_worker_falls_back_to_the_address_file_when_pod_0_is_unreachable(tmp_path):
    server = CoordinatorServer("127.0.0.1:0", CREDENTIALS, 2)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        thread = start_worker(non_listening_socket.getsockname()[1], CREDENTIALS, "worker-1", tmp_path / "address")
        (tmp_path / "address").write_text(f"127.0.0.1:{server.port}")
        with open_distributed_run(server, tmp_path) as run:
            assert wait_until(lambda: run.scheduler.count_idle_slots() == 2)
        server.close(is_job_finished=True)
        thread.join()


def test_unplanned_workers_join_only_while_the_cache_has_capacity(tmp_path, monkeypatch):
    wait_messages = []
    monkeypatch.setattr(worker, "log_event", lambda name, **fields: wait_messages.append(fields.get("message")))
    server = CoordinatorServer("127.0.0.1:0", CREDENTIALS, 1)
    with open_distributed_run(server, tmp_path, cache_bytes=STREAM_BYTES) as run:
        run.map("store", [Store(3)])
        threads = [start_worker(server.port, CREDENTIALS, f"worker-{index}") for index in (1, 2)]
        wait_until(
            lambda: "pod 0 has no memory for another worker" in wait_messages and run.scheduler.count_idle_slots() == 2
        )
        assert run.scratch.free_bytes == 0
        # The rejected worker has no stream on which to receive the end of the job, so let it join.
        run.scratch.free_bytes = STREAM_BYTES
        wait_until(lambda: run.scheduler.count_idle_slots() == 3)
    server.close(is_job_finished=True)
    for thread in threads:
        thread.join()


def test_a_job_starts_without_absent_workers_and_accepts_late_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(coordinator, "JOIN_TIMEOUT_SECONDS", 0)
    server = CoordinatorServer("127.0.0.1:0", CREDENTIALS, 3)
    with open_distributed_run(server, tmp_path) as run, ThreadPoolExecutor() as pool:
        outcomes = pool.submit(run.map, "wait", [Wait("open", 0), Wait("open", 1)])
        wait_until(start_counts.total)
        late_worker = start_worker(server.port, CREDENTIALS, "worker-2")
        wait_until(lambda: start_counts.total() == 2)
        gates["open"].set()
        assert (outcomes.result(), run.slots) == (["open", "open"], 3)
    server.close(is_job_finished=True)
    late_worker.join()
    assert run.tasks_by_worker == {"worker-0": 1, "worker-2": 1}


def test_a_partitioned_workers_task_is_reassigned_and_the_worker_joins_a_new_coordinator(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "LEASE_SECONDS", 0.5)
    first, second = (CoordinatorServer("127.0.0.1:0", CREDENTIALS, 2) for _ in range(2))
    with closing(TcpProxy(first.port)) as proxy, ThreadPoolExecutor() as pool:
        thread = start_worker(proxy.port, CREDENTIALS, "worker-1")
        with open_distributed_run(first, tmp_path) as run:
            outcomes = pool.submit(run.map, "wait", [SplitRange(0, 1), Wait("open")])
            wait_until(lambda: start_counts[Wait("open")])
            proxy.partitioned.set()
            wait_until(lambda: start_counts[Wait("open")] == 2 and start_counts["ended"] == 1)
            gates["open"].set()
            assert (outcomes.result(), run.tasks_by_worker) == ([[0, 1], "open"], {"worker-0": 2})
        first.close(is_job_finished=False)
        proxy.target = second.port
        proxy.partitioned.clear()
        with open_distributed_run(second, tmp_path) as run:
            wait_until(lambda: run.scheduler.count_idle_slots() == 2)
            run.map("split", [SplitRange(0, 1), SplitRange(1, 2)])
        second.close(is_job_finished=True)
        thread.join()
    assert run.tasks_by_worker == {"worker-0": 1, "worker-1": 1}


@pytest.mark.parametrize(
    "name", ["collections.Counter", "fimjob.stages.rows.chunks.Chunk", "fimjob.stages.task.Absent"]
)
def test_only_the_stages_tasks_are_decoded(name):
    with pytest.raises(ValueError, match="is not a task"):
        codec.decode_task(msgpack.encode([*name.rsplit(".", 1), {}]))


def test_the_operators_client_loads_no_numerical_library():
    code = "import sys, fimjob.cluster.channel; print({'numpy', 'numba', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
