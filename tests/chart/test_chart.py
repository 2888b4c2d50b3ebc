"""The chart as helm renders it. Needs helm, but no cluster."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client import REGISTRY

from fimjob_operator.children.objects import OPERATOR_LABELS
from fimjob_operator.metrics import JobGauges

CHART = Path(__file__).parents[2] / "charts/fimjob"


def run_helm_template(*settings):
    command = ["helm", "template", "one", CHART, "--namespace=ops", "--kube-version=1.31.0"]
    return subprocess.run([*command, *(f"--set={text}" for text in settings)], capture_output=True, text=True)


def render_manifests(kind, *settings):
    process = run_helm_template(*settings)
    assert process.returncode == 0, process.stderr
    return [manifest for manifest in yaml.safe_load_all(process.stdout) if manifest and manifest["kind"] == kind]


def test_no_role_can_list_secrets_or_has_a_wildcard():
    rules = [rule for kind in ("Role", "ClusterRole") for role in render_manifests(kind) for rule in role["rules"]]
    assert "*" not in str(rules)
    assert {verb for rule in rules if "secrets" in rule["resources"] for verb in rule["verbs"]} == {"get", "create"}


def test_watch_namespaces_creates_no_cluster_role_binding():
    setting = "watchNamespaces={a,b}"
    assert render_manifests("ClusterRoleBinding", setting) == []
    assert {binding["metadata"]["namespace"] for binding in render_manifests("RoleBinding", setting)} == {"a", "b"}


@pytest.mark.parametrize("setting", ["imag.tag=1", "image.pullPolicy=Sometimes", "watchNamespaces={Not_A_Name}"])
def test_a_wrong_value_is_rejected(setting):
    assert "schema" in run_helm_template(setting).stderr


def test_the_service_monitor_is_optional_and_finds_the_metrics():
    assert render_manifests("ServiceMonitor") == []
    [monitor] = render_manifests("ServiceMonitor", "metrics.serviceMonitor.enabled=true")
    [service] = render_manifests("Service")
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_the_alerts_are_optional_and_name_only_metrics_that_exist():
    assert render_manifests("PrometheusRule") == []
    [alerts] = render_manifests("PrometheusRule", "metrics.prometheusRule.enabled=true")
    [group] = alerts["spec"]["groups"]
    metric_names = {name for rule in group["rules"] for name in re.findall(r"fimjob_\w+", rule["expr"])}
    families = [*JobGauges().collect(), *REGISTRY.collect()]
    assert {name.removesuffix("_total") for name in metric_names} <= {family.name for family in families}
    assert "{{ $labels.name }}" in group["rules"][0]["annotations"]["summary"]


def test_only_the_named_namespaces_get_an_account_that_submits():
    def list_submit_namespaces(*settings):
        names = (account["metadata"] for account in render_manifests("ServiceAccount", *settings))
        return [metadata["namespace"] for metadata in names if metadata["name"] == "fimjob-submit"]

    assert (list_submit_namespaces("watchNamespaces={a}"), list_submit_namespaces("rbac.submitNamespaces={a,b}")) == (
        [],
        ["a", "b"],
    )


def test_image_pull_secrets_are_passed_to_the_operator():
    [operator] = render_manifests("Deployment", "imagePullSecrets[0].name=pull")
    assert "--image-pull-secret=pull" in operator["spec"]["template"]["spec"]["containers"][0]["args"]


def test_the_operators_pod_takes_its_settings_and_keeps_the_labels_that_jobs_admit():
    [operator] = render_manifests(
        "Deployment", "podLabels.team=data", "nodeSelector.pool=system", "priorityClassName=high"
    )
    pod = operator["spec"]["template"]
    assert (OPERATOR_LABELS | {"team": "data"}).items() <= pod["metadata"]["labels"].items()
    assert (pod["spec"]["nodeSelector"], pod["spec"]["priorityClassName"]) == ({"pool": "system"}, "high")


def test_every_field_of_a_fimjob_is_described():
    def find_undescribed_fields(schema, path):
        if "description" not in schema:
            yield path
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from find_undescribed_fields(field, f"{path}.{name}")

    [crd] = render_manifests("CustomResourceDefinition")
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert [path for name in ("spec", "status") for path in find_undescribed_fields(fields[name], name)] == []


def test_the_crd_takes_n_both_quoted_and_bare():
    """Kubernetes reads a bare n as the boolean false, in the CRD as in a FIMJob."""
    [crd] = render_manifests("CustomResourceDefinition")
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert {"n", "false"} <= spec["properties"]["recommend"]["properties"].keys()
