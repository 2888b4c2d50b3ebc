"""The operator's own life: restarts, upgrades, its probes and its removal."""

import json
import shutil

from tests.e2e.capacity import exclusive, make_workers
from tests.e2e.cluster import CHART, wait_until
from tests.e2e.storage import DISCARD

CHILDREN = "jobs,pods,services,secrets,networkpolicies"


@exclusive
def test_a_job_outlives_a_restart_an_upgrade_and_the_operators_absence(harness, operator, tmp_path_factory):
    job = harness.start(workers=make_workers(2, 2000))
    harness.run_to_stage("pairs")
    operator.delete_pod(operator.wait())
    harness.run_to_stage("global rounds")
    wait_until(lambda: job.status.get("progress", {}).get("stage") == "global rounds", "progress after the restart")

    newer = shutil.copytree(CHART, tmp_path_factory.mktemp("chart") / "fimjob")
    crd = newer / "files/crd.yaml"
    crd.write_text(crd.read_text().replace("- name: Beta", "- name: Upgraded"))
    before = operator.wait()
    operator.install(newer, podAnnotations={"upgraded": "yes"})
    assert operator.wait()["metadata"]["uid"] != before["metadata"]["uid"]
    harness.run_to_stage("local mining")
    wait_until(lambda: job.status["progress"]["stage"] == "local mining", "progress after the upgrade")
    header, row = harness.namespace.run_kubectl("get", "fimjob", job.name, "--output=wide").splitlines()
    assert header.split()[1:5] == ["PHASE", "STAGE", "PROGRESS", "ROWS"]
    assert row[header.index("STAGE") :].startswith("local mining") and row[header.index("UPGRADED") :].startswith("0.5")

    operator.scale(0)
    try:
        harness.gate.open()
        harness.namespace.run_kubectl("wait", "job", job.status["jobName"], "--for=condition=Complete", "--timeout=4m")
        assert job.status["phase"] == "Running"
    finally:
        operator.scale(1)
    harness.finish()
    assert job.get_last_coordinator()["metadata"]["uid"] == harness.coordinator["metadata"]["uid"]


def test_deleting_a_running_job_deletes_its_child_objects(harness):
    job = harness.start()
    harness.run_to_stage("read")

    def list_children():
        return harness.namespace.run_kubectl("get", CHILDREN, f"--selector={job.selector}", "--output=name").split()

    assert len(list_children()) == 6
    harness.namespace.run_kubectl("delete", "fimjob", job.name)
    wait_until(lambda: not list_children(), "the children to go")


def test_the_operator_logs_json_and_counts_jobs(namespace, operator, make_tiny_spec):
    job = namespace.submit(make_tiny_spec(ttlSecondsAfterFinished=0, output={"path": "/nowhere"}))
    wait_until(lambda: namespace.api.get("FIMJob", job.name) is None, "the end of its time to live")
    lines = [json.loads(line) for line in operator.read_log(operator.wait()).splitlines()]
    assert [line["reason"] for line in lines if line.get("fimjob", {}).get("name") == job.name][:1] == ["InvalidInput"]
    proxy = f"/api/v1/namespaces/{operator.name}/services/fimjob-metrics:metrics/proxy/metrics"
    metrics = operator.run_kubectl("get", "--raw", proxy)
    assert f'fimjob_jobs_finished_total{{namespace="{namespace.name}",phase="Failed",reason="NoVerdict"}} 0' in metrics
    assert f'finished_total{{namespace="{namespace.name}",phase="Failed",reason="InvalidInput"}} 0' not in metrics

    retained_job = namespace.submit(make_tiny_spec(output={"path": "/nowhere"}))
    labels = f'name="{retained_job.name}",namespace="{namespace.name}",phase="Failed",reason="InvalidInput"'
    series = f"fimjob_job_status{{{labels}}} 1"
    wait_until(lambda: series in operator.run_kubectl("get", "--raw", proxy), "the job's own series")


@exclusive
def test_with_watch_namespaces_helm_test_passes_and_uninstall_leaves_no_resources(namespace, other_namespace, operator):
    unschedulable_spec = {
        "input": {"path": "/data/in"},
        "itemsets": {"minCount": 1},
        "output": {"path": "/data/out"},
        "workers": make_workers(),
        "volumes": [{"emptyDir": True, "mountPath": "/data"}],
        "pod": {"nodeSelector": {"no-such": "node"}},
    }
    try:
        operator.install(watchNamespaces=[other_namespace.name])
        unserved, served = (
            target_namespace.submit(unschedulable_spec, annotations=DISCARD)
            for target_namespace in (namespace, other_namespace)
        )
        assert "Succeeded" in operator.run_helm("test", "fimjob")
        served.wait_for_status(reason="Unschedulable")
        assert unserved.status == {}

        operator.run_helm("uninstall", "fimjob", "--wait")
        resource_types = "deployments,services,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
        assert not operator.run_kubectl(
            "get", resource_types, "-A", "--selector=app.kubernetes.io/name=fimjob", "-o=name"
        )
        other_namespace.run_kubectl("delete", "fimjob", served.name, "--cascade=foreground", "--timeout=4m")
        assert served.list_pods() == []
    finally:
        operator.install()
