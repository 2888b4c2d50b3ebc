"""Routine cluster life: evictions, injected sidecars, resizing, and volumes of every kind."""

import json
import os
import signal
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from fimjob_operator.snapshot import ADDRESS_ANNOTATION, get_completion_index, get_container_state, is_live
from tests.e2e.capacity import SHARE_MILLICORES, make_workers
from tests.e2e.cluster import wait_until
from tests.e2e.production.injector import inject_sidecars
from tests.e2e.settings import get_setting, get_shell_command
from tests.e2e.storage import make_unique_name


def test_every_pod_is_evicted_three_times_and_replaced_within_30_seconds(harness):
    job = harness.start(3, backoffLimit=0)
    namespace = harness.namespace
    for stage in ("compress", "global rounds", "local mining"):
        harness.run_to_stage(stage, min_joined=2)
        pods = [job.wait_for_pod(index) for index in range(3)]
        evicted = datetime.now(UTC)
        for pod in pods:
            name = pod["metadata"]["name"]
            eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
            url = f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction"
            namespace.run_kubectl("create", f"--raw={url}", "--filename=-", stdin=eviction)
        assert "Eviction API" in job.wait_for_status(phase="Running", reason="PodLost")["message"]
        for pod in pods:
            namespace.wait_for_pod_end(pod)
        harness.gate.drop(0, 1, 2)
        successors = [job.wait_for_pod(index) for index in range(3)]
        created = max(datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in successors)
        starts = (get_container_state(pod, "running")["startedAt"] for pod in successors)
        print(f"evicted at {evicted}, replaced at {created}, running at {max(starts)}")
        assert (created - evicted).total_seconds() < 30
        harness.coordinator = successors[0]
    harness.finish()
    job.wait_for_batch_job("Complete")


def test_with_an_injected_sidecar_a_crashed_pod_0_is_replaced_and_the_job_ends(harness, operator, tmp_path_factory):
    find_pid = get_shell_command("PID")
    with inject_sidecars(
        harness.namespace, get_setting("HOST"), operator.image, tmp_path_factory.mktemp("webhook")
    ) as labels:
        job = harness.start(pod={"labels": labels})
        harness.run_to_stage("pairs")
        assert [container["name"] for container in harness.coordinator["spec"]["containers"]] == ["a-sidecar", "worker"]
        # The command finds the sidecar. The worker's process is the other one in the pod's network.
        sidecar = int(find_pid(NAMESPACE=harness.namespace.name, POD=harness.coordinator["metadata"]["name"]))
        os.kill(find_worker_pid(sidecar), signal.SIGKILL)
        assert "exit code 137" in job.wait_for_status(reason="PodFailed")["message"]
        harness.gate.drop(0)
        harness.finish()
        job.wait_for_batch_job("Complete")
    assert not list(filter(is_live, job.list_pods()))
    assert harness.namespace.read_events(job.get_last_coordinator(), "verdict")


def test_with_four_containers_a_long_error_message_is_truncated_but_still_read(
    namespace, operator, make_tiny_spec, tmp_path
):
    missing_path = "/data" + f"/{'x' * 180}" * 20
    with inject_sidecars(
        namespace, get_setting("HOST"), operator.image, tmp_path, ("sidecar-a", "sidecar-b", "sidecar-c")
    ) as labels:
        job = namespace.submit(make_tiny_spec(input={"path": missing_path}, pod={"labels": labels}, backoffLimit=0))
        status = job.wait_for_completion()
    assert len(get_container_state(job.get_last_coordinator(), "terminated")["message"]) == 12 * 1024 // 4
    assert (status["reason"], missing_path[:2000] in status["message"]) == ("InvalidInput", True)


def test_a_spec_of_over_128_kib_reaches_the_pod(namespace, make_tiny_spec):
    excluded_items = [*range(1_000_000, 1_020_000), 3]
    job = namespace.submit(make_tiny_spec(itemsets={"minCount": 2, "exclude": excluded_items}))
    assert job.wait_for_success()["result"]["rows"] == 3


def find_worker_pid(sidecar):
    network = os.readlink(f"/proc/{sidecar}/ns/net")

    def is_worker(process):
        with suppress(OSError, psutil.Error):  # other processes end meanwhile
            return "fimjob.cluster.pod" in process.cmdline() and os.readlink(f"/proc/{process.pid}/ns/net") == network

    [worker] = filter(is_worker, psutil.process_iter())
    return worker.pid


def test_a_running_job_scales_up_and_down(harness):
    job = harness.start(workers=make_workers(1, SHARE_MILLICORES // 3))
    harness.run_to_stage("compress", min_joined=0)
    job.patch(workers={"count": 3})
    wait_until(lambda: job.status["progress"]["workers"] == 3, "the new workers")
    address = f"{harness.coordinator['status']['podIP']}:7070"
    assert job.wait_for_pod(1)["metadata"]["annotations"][ADDRESS_ANNOTATION] == address
    read = ("exec", job.wait_for_pod(1)["metadata"]["name"], "--", "cat", "/etc/fimjob/coordinator/address")
    wait_until(lambda: harness.namespace.run_kubectl(*read) == address, "pod 0's address in a worker")
    harness.run_to_stage("local mining", min_joined=2)
    job.patch(workers={"count": 2})
    wait_until(lambda: sorted(map(get_completion_index, job.list_pods())) == [0, 1], "the third pod to go")
    harness.gate.drop(2)
    assert harness.finish()["workers"].keys() > {"worker-0"}
    assert job.get_last_coordinator()["metadata"]["uid"] == harness.coordinator["metadata"]["uid"]


def test_a_job_reads_a_secret_and_works_on_an_ephemeral_volume(namespace, volume, make_tiny_spec):
    name = make_unique_name("scratch")
    (volume.directory / name).mkdir()
    (volume.directory / name).chmod(0o777)
    disk = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": name}
    namespace.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"in.dat": "1 2\n1 2\n"}},
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name, "labels": {"fimjob.dev/e2e": "true"}},
            "spec": disk | {"hostPath": {"path": str(volume.directory / name)}},
        },
    )
    spec = make_tiny_spec(input={"path": "/secret/in.dat"}, workDir="/scratch/work")
    spec["workers"]["ephemeralStorage"] = "10Mi"
    spec["volumes"] += [
        {"secretName": name, "mountPath": "/secret"},
        {"ephemeral": True, "size": "1Gi", "storageClassName": name, "mountPath": "/scratch"},
        {"emptyDir": True, "size": "10Mi", "mountPath": "/spare"},
    ]
    job = namespace.submit(spec, labels={"team": name})
    assert job.wait_for_success()["result"]["rows"] == 3
    assert (volume.directory / name / "work").exists()
    assert len(namespace.api.list("Pod", labelSelector=f"team={name}")) == 1
    for phase, names in (("Succeeded", [job.name]), ("Running", [])):
        listed_jobs = namespace.api.list("FIMJob", fieldSelector=f"status.phase={phase}")
        assert [fimjob["metadata"]["name"] for fimjob in listed_jobs] == names
