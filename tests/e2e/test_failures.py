"""Pods and nodes fail while a job runs. `JobHarness.finish` checks that the rows equal those of a local run."""

import os
import signal
from contextlib import contextmanager, suppress

import pyarrow.parquet as pq
import pytest

import fimjob
from fimjob_operator.snapshot import INDEX_ANNOTATION
from tests.e2e.capacity import SHARE_MILLICORES, exclusive, make_workers, shares
from tests.e2e.cluster import EVICT_IMMEDIATELY, run_command, wait_until
from tests.e2e.harness import STAGES, is_task_request
from tests.e2e.rows import compute_digest
from tests.e2e.settings import get_shell_command
from tests.e2e.storage import make_unique_name


def assert_resumed(harness, recorded):
    """Assert that the last pod 0 adopted the journaled tasks and executed none of them again."""
    pod = harness.job.get_last_coordinator()
    [resumed] = harness.namespace.read_events(pod, "resumed")
    assert resumed["tasks"] >= len(recorded) > 0
    assert not {task["task"] for task in recorded} & {
        task["task"] for task in harness.namespace.read_events(pod, "task")
    }


def run_until_journaled(harness, stage, **options):
    """Pause in `stage`, wait until the previous stage is journaled, and return the journaled tasks."""
    harness.run_to_stage(stage, **options)
    before = STAGES[STAGES.index(stage) - 1]
    wait_until(lambda: before in {task["stage"] for task in harness.read_events("task")}, "the record")
    return harness.read_events("task")


@shares(3)
def test_a_worker_is_deleted_in_each_stage(harness):
    original = list(range(1, len(STAGES) + 1))
    job = harness.start(workers=make_workers(len(original) + 1, 3 * SHARE_MILLICORES))
    pods = {index: job.wait_for_pod(index) for index in original}
    for lost, stage in enumerate(STAGES):
        # Pod 0 runs a single-task stage itself, in which case an idle worker is deleted.
        busy = harness.run_to_stage(stage, min_joined=len(STAGES))
        victim = busy or original[0]
        harness.namespace.delete_pod(pods[victim] if victim in original else job.wait_for_pod(victim))
        original = [index for index in original if index != victim]
        loss = wait_until(lambda lost=lost: harness.read_events("lost")[lost:], "the loss")[0]
        assert (loss["worker"], loss["tasks"]) == (f"worker-{victim}", 1 if busy else 0)
        harness.gate.drop(victim)
    harness.finish()


def test_pod_0_is_deleted_and_its_successor_redoes_nothing(harness):
    job = harness.start()
    recorded = run_until_journaled(harness, "local mining")
    harness.namespace.delete_pod(harness.coordinator)
    harness.gate.drop(0)
    harness.coordinator = job.wait_for_pod(0)
    harness.run_to_stage("local mining")
    harness.finish()
    assert_resumed(harness, recorded)


def test_pod_0_is_deleted_in_the_middle_of_the_commit(harness):
    harness.start(1)
    harness.gate.set_block_filter(lambda request: "/part-00001" in request.path and "/_work/" not in request.path)
    wait_until(harness.gate.get_blocked_requests, "the move of the second part")
    top = [name for name in harness.bucket.list_names(harness.spec) if "/" not in name]
    assert [name[:10] for name in top] == ["_commit.js", "part-00000"]
    harness.namespace.delete_pod(harness.coordinator)
    harness.gate.drop(0)
    harness.finish()
    assert harness.namespace.read_events(harness.job.get_last_coordinator(), "stage") == []


@pytest.mark.parametrize("timing", ["before", "after"])
def test_pod_0_is_deleted_just_as_a_single_file_appears(harness, timing, tmp_path):
    key = make_unique_name("single") + "/x.csv"
    output = {"path": f"s3://{harness.bucket.name}/{key}"}

    def is_publish_request(request):
        path, _, query = request.path.partition("?")
        last = ("POST", True) if query else ("PUT", False)
        return path.endswith(key) and (request.method, "uploadId=" in query) == last

    def is_after_publish(request):
        return any(is_publish_request(earlier) for earlier in harness.gate.requests)

    def list_output_names():
        return [
            name.rpartition("/")[2] for name in harness.bucket.list_names({"output": {"path": output["path"][:-6]}})
        ]

    job = harness.start(1, output=output)
    harness.gate.set_block_filter(is_publish_request if timing == "before" else is_after_publish)
    wait_until(
        lambda: harness.gate.get_blocked_requests() and ("x.csv" in list_output_names()) == (timing == "after"),
        "the end of the write",
    )
    harness.namespace.delete_pod(harness.coordinator)
    harness.gate.drop(0)
    harness.gate.open()
    assert job.wait_for_success()["result"]["rows"] == harness.expected[0]
    if timing == "after":
        assert harness.namespace.read_events(job.get_last_coordinator(), "stage") == []
        assert list_output_names() == [".x.csv.fimjob", "x.csv"]
    (tmp_path / "x.csv").write_bytes(harness.bucket.store.get(key).bytes())
    pq.write_table(fimjob.open(tmp_path / "x.csv").to_arrow(), tmp_path / "x.parquet")
    assert compute_digest(tmp_path) == harness.expected

    # A scheduler creates the job again.
    resubmitted = harness.namespace.submit(harness.spec)
    assert resubmitted.wait_for_success()["result"]["rows"] == harness.expected[0]
    assert harness.namespace.read_events(resubmitted.get_last_coordinator(), "stage") == []


def test_two_coordinators_run_at_once(harness):
    job = harness.start(workers=make_workers(1, SHARE_MILLICORES // 2))
    run_until_journaled(harness, "global rounds", min_joined=0)
    # A copy of pod 0 that the Job does not own, connected to another port of the proxy.
    metadata = {"name": f"{job.name}-twin", "annotations": {INDEX_ANNOTATION: "0"}}
    duplicate_pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": harness.coordinator["spec"]}
    del duplicate_pod["spec"]["nodeName"]
    for variable in duplicate_pod["spec"]["containers"][0]["env"]:
        if variable["name"] == "AWS_ENDPOINT_URL":
            variable["value"] = variable["value"].replace("$(JOB_COMPLETION_INDEX)", "9")
    harness.gate.set_block_filter(
        lambda request: is_task_request(request) and (request.index == 0 or request.method == "PUT")
    )
    harness.namespace.apply(duplicate_pod)
    wait_until(lambda: 9 in [request.index for request in harness.gate.get_blocked_requests()], "the twin's first task")
    harness.gate.open()
    harness.namespace.run_kubectl(
        "wait", f"pod/{metadata['name']}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=4m"
    )
    harness.finish()
    assert harness.namespace.read_events(duplicate_pod, "resumed")
    assert [exit_status["rows"] for exit_status in harness.namespace.read_events(duplicate_pod, "verdict")] == [
        harness.expected[0]
    ]
    harness.namespace.delete_pod(duplicate_pod)


@contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextmanager
def drop_network_traffic(pid):
    def update_firewall(action):
        for chain in ("INPUT", "OUTPUT"):
            run_command("nsenter", f"--target={pid}", "--net", "iptables", "--wait", action, chain, "--jump", "DROP")

    update_firewall("--insert")
    yield
    update_firewall("--delete")


@pytest.mark.parametrize("inject_failure", [suspend_process, drop_network_traffic])
def test_an_unresponsive_workers_task_is_reassigned_and_its_rejoining_is_harmless(harness, inject_failure):
    find_pid = get_shell_command("PID")
    job = harness.start()
    assert harness.run_to_stage("local mining") == 1
    with inject_failure(int(find_pid(NAMESPACE=harness.namespace.name, POD=job.wait_for_pod(1)["metadata"]["name"]))):
        # Pod 0 can reach the stage of writing only by doing the worker's task too.
        harness.gate.set_block_filter(lambda request: request.index == 1 or ".staged" in request.path)
        wait_until(lambda: harness.read_events("stage")[-1]["stage"] == "write", "the next stage")
        assert [(loss["worker"], loss["tasks"]) for loss in harness.read_events("lost")] == [("worker-1", 1)]
    harness.gate.set_block_filter(lambda request: request.index == 0 and ".staged" in request.path)
    wait_until(lambda: len(harness.read_events("joined")) == 2, "the worker's return")
    harness.finish()


@exclusive
def test_the_node_of_pod_0_is_powered_off(harness, operator):
    stop = get_shell_command("STOP_NODE")
    start = get_shell_command("START_NODE")
    job = harness.start(workers=make_workers(2, 1400), pod={"tolerations": [EVICT_IMMEDIATELY]})
    recorded = run_until_journaled(harness, "local mining")
    node = harness.coordinator["spec"]["nodeName"]
    stop(NODE=node)
    try:
        harness.gate.drop(0)
        harness.finish()
        assert job.get_last_coordinator()["spec"]["nodeName"] != node
        assert_resumed(harness, recorded)
    finally:
        start(NODE=node)
        operator.run_kubectl("wait", f"node/{node}", "--for=condition=Ready", "--timeout=4m")
        wait_until(
            lambda: not operator.run_kubectl("get", f"node/{node}", "--output=jsonpath={.spec.taints}"), "the node"
        )


def test_s3_is_down_for_a_while(harness):
    harness.start()
    harness.run_to_stage("global rounds")
    harness.gate.is_down = True
    harness.gate.open()
    wait_until(lambda: harness.gate.rejected_count >= 16, "many retries")
    harness.gate.is_down = False
    harness.finish()
    assert harness.job.get_last_coordinator()["metadata"]["uid"] == harness.coordinator["metadata"]["uid"]


def test_a_suspended_job_has_no_pods_and_resumes_where_it_was(harness):
    job = harness.start(backoffLimit=0)
    recorded = run_until_journaled(harness, "local mining")
    job.patch(suspend=True)
    job.wait_for_status(phase="Suspended")
    wait_until(lambda: not job.list_pods(), "the pods to go")
    harness.gate.drop(0, 1)
    job.patch(suspend=False)
    harness.finish()
    assert_resumed(harness, recorded)


def test_checkpoints_of_changed_input_are_not_used(harness, upload):
    before = upload("changing", [1, 2])
    job = harness.start(1, "changing")
    run_until_journaled(harness, "local mining", min_joined=0)
    job.patch(suspend=True)
    wait_until(lambda: not job.list_pods(), "the pods to go")
    harness.gate.drop(0)
    harness.expected = upload("changing", [1, 3])
    assert harness.expected != before
    job.patch(suspend=False)
    harness.finish()
    assert harness.namespace.read_events(job.get_last_coordinator(), "resumed") == []


def test_an_unschedulable_worker_takes_the_node_of_a_deleted_pod_0(harness):
    nodes = harness.namespace.run_kubectl("get", "nodes", "--output=jsonpath={.items[*].metadata.name}").split()
    two_nodes = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes[-2:]}]}
    apart = {"labelSelector": {"matchLabels": {"apart": "true"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [two_nodes]}},
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
    }
    job = harness.start(3, pod={"labels": {"apart": "true"}, "affinity": affinity})
    job.wait_for_status(phase="Running", reason="Unschedulable")
    harness.run_to_stage("write")
    harness.namespace.delete_pod(harness.coordinator)
    harness.gate.drop(0)
    job.wait_for_pod(2)
    assert harness.finish()["workers"].keys() >= {"worker-0", "worker-1"}
    job.wait_for_pods_to_stop()
