"""What somebody who has only the role `edit` can do."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

import fimjob
from tests.e2e.capacity import shares
from tests.e2e.cluster import CHART, ROOT, build_manifest, run_command
from tests.e2e.rows import compute_digest, read_summary


@pytest.fixture(scope="session")
def kubeconfig(shared_namespace, tmp_path_factory):
    namespace = shared_namespace
    namespace.run_kubectl("create", "serviceaccount", "analyst")
    namespace.run_kubectl(
        "create", "rolebinding", "analyst", "--clusterrole=edit", f"--serviceaccount={namespace.name}:analyst"
    )
    config = json.loads(namespace.run_kubectl("config", "view", "--minify", "--flatten", "--output=json"))
    config["users"][0]["user"] = {"token": namespace.run_kubectl("create", "token", "analyst").strip()}
    config["contexts"][0]["context"]["namespace"] = namespace.name
    path = tmp_path_factory.mktemp("analyst") / "kubeconfig"
    path.write_text(json.dumps(config))
    return path


def test_an_analyst_submits_gets_the_exit_status_and_fetches_the_result(
    namespace, volume, make_tiny_spec, kubeconfig, tmp_path
):
    def run_fimjob(*arguments):
        return run_command(sys.executable, "-m", "fimjob", *arguments, f"--kubeconfig={kubeconfig}", check=False)

    spec = make_tiny_spec(itemsets={"minCount": 3})
    (tmp_path / "job.yaml").write_text(json.dumps(build_manifest(spec, generateName="mine-")))
    process = run_fimjob("submit", tmp_path / "job.yaml", "--wait", "--set=itemsets.minCount=2")
    assert (process.returncode, "Succeeded: 7 rows" in process.stderr) == (0, True), process.stderr
    fetched = run_fimjob("fetch", process.stdout.strip(), "-o", tmp_path / "result")
    assert fetched.returncode == 0, fetched.stderr
    assert (compute_digest(tmp_path / "result"), len(fimjob.open(tmp_path / "result"))) == (
        compute_digest(volume.get_output_path(spec)),
        7,
    )

    failed = run_fimjob(
        "submit", tmp_path / "job.yaml", "--wait", "--set=output.path=/x", "--set=ttlSecondsAfterFinished=0"
    )
    assert (failed.returncode, "has failed with InvalidInput" in failed.stderr) == (2, True), failed.stderr


def test_a_kubeconfigs_as_field_limits_the_rights_to_that_users(namespace, make_tiny_spec, kubeconfig, tmp_path):
    config = json.loads(namespace.run_kubectl("config", "view", "--minify", "--flatten", "--output=json"))
    path = tmp_path / "kubeconfig"

    def submit_as(user):
        config["users"][0]["user"]["as"] = user
        path.write_text(json.dumps(config))
        return fimjob.submit(
            build_manifest(make_tiny_spec(), generateName="as-"), namespace=namespace.name, kubeconfig=path
        )

    with pytest.raises(fimjob.FimjobError, match='User "guest" cannot create'):
        submit_as("guest")
    submit_as(f"system:serviceaccount:{namespace.name}:analyst").fetch(tmp_path / "result")
    assert len(fimjob.open(tmp_path / "result")) == 7


def test_python_fetches_a_large_file_and_leaves_nothing_if_it_is_missing(namespace, volume, kubeconfig, tmp_path):
    volume.write("wide.dat", b" ".join(b"%d" % item for item in range(18)) + b"\n")
    spec = volume.make_spec("wide.dat", itemsets={"minCount": 1}, output={"path": "/data/wide.csv"})
    job = fimjob.submit(build_manifest(spec, name="wide"), kubeconfig=kubeconfig)
    job.fetch(tmp_path / "wide.csv")
    assert (tmp_path / "wide.csv").read_bytes() == (volume.directory / "wide.csv").read_bytes()
    assert (tmp_path / "wide.csv").stat().st_size > 5e6

    (volume.directory / "wide.csv").unlink()
    with pytest.raises(fimjob.StorageError, match="No such file"):
        job.fetch(tmp_path / "again.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["wide.csv"]


@shares(2)
def test_the_nightly_example_mines_the_last_90_days_and_keeps_7_results(namespace, operator, volume, kubeconfig):
    values = f"--set=rbac.submitNamespaces={{{namespace.name}}}"
    account = operator.run_helm("template", "fimjob", CHART, values, "--show-only=templates/submit.yaml")
    namespace.run_kubectl("apply", "--filename=-", stdin=account)
    today = datetime.now(UTC).date()
    lines = [f"{age},{today - timedelta(age)},{item},1" for age in (1, 2, 200) for item in ("tea", "jam")]
    volume.write("orders.csv", "\n".join(["order_id,date,product,quantity", *lines]).encode())
    earlier = [f"2020-01-0{day}" for day in range(1, 9)]
    for name in earlier:
        fimjob.itemsets([[1]], min_count=1, output=volume.directory / "nightly" / name)
    run_command("chmod", "-R", "a+rwX", volume.directory / "nightly")

    text = (ROOT / "examples/kubernetes/nightly.yaml").read_text().replace("claimName: datasets", "claimName: data")
    text = text.replace(f"image: fimjob:{fimjob.__version__}", f"image: {operator.image}")
    assert list(yaml.safe_load_all(text))[1]["spec"]["concurrencyPolicy"] == "Forbid"
    try:
        run_command("kubectl", f"--kubeconfig={kubeconfig}", "apply", "--filename=-", stdin=text)
        run_command("kubectl", f"--kubeconfig={kubeconfig}", "create", "job", "tonight", "--from=cronjob/nightly")
        namespace.run_kubectl("wait", "job/tonight", "--for=condition=Complete", "--timeout=3m")
    finally:
        print(namespace.run_kubectl("logs", "job/tonight", check=False).stdout)
        namespace.run_kubectl("delete", "cronjob/nightly", "job/tonight", "--ignore-not-found")
        namespace.run_kubectl("delete", "--filename=-", stdin=account)
    *retained, latest = sorted(path.name for path in (volume.directory / "nightly").iterdir())
    assert (retained, latest >= str(today)) == (earlier[2:], True)
    assert read_summary(volume.directory / "nightly" / latest)["baskets"] == 2
