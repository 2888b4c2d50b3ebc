import json
from base64 import b64decode

import pytest

from fimjob.cluster import contract
from fimjob.cluster.channel import Credentials, read_progress
from fimjob.cluster.contract import SPEC_VARIABLE, TLS_FILES
from fimjob.cluster.coordinator import CoordinatorServer
from fimjob_operator.snapshot import Settings
from tests.operator.fake_api_server import CHILD, FakeApiServer


def create_children(**spec):
    server = FakeApiServer(**spec)
    server.reconcile()
    return server


def read_credentials(server):
    return Credentials(*(b64decode(server.objects["secrets", CHILD]["data"][name]) for name in TLS_FILES))


def test_the_fimjob_owns_four_children_and_the_job_comes_last():
    server = create_children()
    created = [kind for method, kind in server.calls if method == "POST" and kind != "events"]
    assert created == ["secrets", "services", "networkpolicies", "jobs"]
    assert {server.objects[kind, CHILD]["metadata"]["ownerReferences"][0]["uid"] for kind in created} == {"abcdef"}


def test_a_jobs_certificate_authenticates_only_to_its_own_coordinator():
    own = read_credentials(create_children())
    other = read_credentials(create_children())
    coordinator = CoordinatorServer("127.0.0.1:0", own, 1)
    address = f"127.0.0.1:{coordinator.port}"
    try:
        assert read_progress(address, other._replace(ca=own.ca), timeout=20) is None
        assert read_progress(address, own, timeout=20) is not None
    finally:
        coordinator.close(is_job_finished=False)


def test_only_the_jobs_pods_and_the_operator_are_admitted():
    policy = create_children().objects["networkpolicies", CHILD]["spec"]
    [rule] = policy["ingress"]
    peers, operator = rule["from"]
    assert peers == {"podSelector": policy["podSelector"]}
    assert operator["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "operators"}
    assert operator["podSelector"]["matchLabels"]["app.kubernetes.io/component"] == "operator"


def test_pod_fields_reach_the_pods():
    direct = {
        "serviceAccountName": "miner",
        "nodeSelector": {"pool": "batch"},
        "affinity": {"nodeAffinity": {}},
        "priorityClassName": "low",
        "imagePullSecrets": [{"name": "pull"}],
    }
    ids = {"runAsUser": 7, "runAsGroup": 0, "fsGroup": 9}
    env = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    variables = {"env": [env], "envFrom": [{"secretRef": {"name": "s"}}]}
    server = create_children(
        pod=direct | ids | variables | {"labels": {"a": "b", "fimjob.dev/job": "x"}, "annotations": {"c": "d"}}
    )
    assert {field: server.template[field] for field in direct} == direct
    assert ids.items() <= server.template["securityContext"].items()
    [container] = server.template["containers"]
    assert env in container["env"] and container["envFrom"] == variables["envFrom"]
    metadata = {"labels": {"a": "b", "fimjob.dev/job": "orders"}, "annotations": {"c": "d"}}
    metadata["annotations"]["kubectl.kubernetes.io/default-container"] = "worker"
    assert server.job["spec"]["template"]["metadata"] == metadata


def test_the_spec_variable_has_the_pods_limits_but_not_its_settings():
    server = create_children(workers={"memory": "0.5GiB", "cpu": 1.1}, pod={"env": [{"name": "KEY", "value": "hush"}]})
    [container] = server.template["containers"]
    limits = {"memory": "524288Ki", "cpu": "1100m"}
    assert container["resources"] == {"requests": limits, "limits": limits}
    [spec] = [json.loads(entry["value"]) for entry in container["env"] if entry["name"] == SPEC_VARIABLE]
    assert spec["workers"] == {"count": 1} | limits
    assert "hush" not in str(spec)


def test_a_large_spec_is_split_into_variables_that_linux_accepts():
    options = {"minCount": 2, "exclude": [f"$(🍎{index})" for index in range(30_000)]}
    [container] = create_children(itemsets=options).template["containers"]
    # The kubelet turns $$ into $.
    environment = {variable["name"]: variable.get("value", "").replace("$$", "$") for variable in container["env"]}
    assert max(len(f"{name}={value}".encode()) for name, value in environment.items()) < 128 * 1024
    assert contract.decode_spec(environment)["itemsets"] == options


def test_a_claim_that_is_mounted_twice_is_one_volume():
    volumes = [
        {"claimName": "data", "mountPath": "/in", "subPath": "raw", "readOnly": True},
        {"claimName": "data", "mountPath": "/data"},
    ]
    template = create_children(volumes=volumes).template
    [volume] = [volume for volume in template["volumes"] if "persistentVolumeClaim" in volume]
    assert volume["persistentVolumeClaim"] == {"claimName": "data", "readOnly": False}
    assert template["containers"][0]["volumeMounts"][-2:] == [
        {"name": volume["name"], "mountPath": "/in", "subPath": "raw", "readOnly": True},
        {"name": volume["name"], "mountPath": "/data"},
    ]


def test_secrets_and_scratch_space_become_volumes():
    volumes = [
        {"claimName": "data", "mountPath": "/data"},
        {"secretName": "keys", "mountPath": "/keys"},
        {"emptyDir": True, "size": "2Gi", "mountPath": "/small"},
        {"ephemeral": True, "size": "1Ti", "storageClassName": "fast", "mountPath": "/large"},
    ]
    template = create_children(volumes=volumes, workers={"ephemeralStorage": "3Gi"}, workDir="/large/work").template
    secret, small, large = template["volumes"][-3:]
    assert (secret["secret"], small["emptyDir"]) == ({"secretName": "keys"}, {"sizeLimit": "2Gi"})
    claim = large["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert (claim["resources"], claim["storageClassName"]) == ({"requests": {"storage": "1Ti"}}, "fast")
    assert template["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "3Gi"


def test_the_fimjobs_labels_reach_its_pods_except_those_of_kueue_and_of_jobs():
    labels = {"team": "a", "tier": "low", "kueue.x-k8s.io/queue-name": "q", "job-name": "x"}
    job = create_children(labels=labels, pod={"labels": {"tier": "high"}}).job
    assert job["spec"]["template"]["metadata"]["labels"] == {"team": "a", "tier": "high", "fimjob.dev/job": "orders"}
    assert job["metadata"]["labels"]["team"] == "a"


def test_pods_get_the_charts_pull_secrets_beside_their_own():
    server = FakeApiServer(pod={"imagePullSecrets": [{"name": "own"}, {"name": "both"}]})
    server.settings = Settings("operators", "fimjob:1", image_pull_secrets=("both", "chart"))
    server.reconcile()
    assert [secret["name"] for secret in server.template["imagePullSecrets"]] == ["own", "both", "chart"]


def test_the_service_port_declares_tls():
    [port] = create_children().objects["services", CHILD]["spec"]["ports"]
    assert (port["name"], port["appProtocol"]) == ("tls", "tls")


def test_a_lost_node_is_tolerated_for_30_seconds_by_default():
    own = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 900}
    tolerations = create_children(pod={"tolerations": [own]}).template["tolerations"]
    assert [(entry["key"].rpartition("/")[2], entry["tolerationSeconds"]) for entry in tolerations] == [
        ("unreachable", 900),
        ("not-ready", 30),
    ]


def test_today_is_the_day_on_which_the_fimjob_was_created():
    conditions = {"where": ["day >= today-90d", "note != 'today'"], "basketWhere": ["paid <= today"]}
    [container] = create_children(input={"path": "/data/in"} | conditions).template["containers"]
    [spec] = [json.loads(entry["value"]) for entry in container["env"] if entry["name"] == SPEC_VARIABLE]
    assert spec["input"]["where"] == ["day >= 2024-01-01", "note != 'today'"]
    assert spec["input"]["basketWhere"] == ["paid <= 2024-03-31"]


@pytest.mark.parametrize(("options", "day"), [({}, "2024-03-31"), ({"asOf": "2023-06-30"}, "2023-06-30")])
def test_every_condition_takes_today_from_as_of_or_the_creation_date(options, day):
    conditions = {"basketWhereNot": ["paid = today"], "baseline": "day < today"}
    [container] = create_children(input={"path": "/data/in"} | conditions | options).template["containers"]
    [spec] = [json.loads(entry["value"]) for entry in container["env"] if entry["name"] == SPEC_VARIABLE]
    assert (spec["input"]["basketWhereNot"], spec["input"]["baseline"]) == ([f"paid = {day}"], f"day < {day}")
