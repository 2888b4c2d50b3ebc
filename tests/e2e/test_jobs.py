"""Undisturbed jobs give what the same manifest gives on one machine."""

import csv
import os
from pathlib import Path

import pytest
import yaml

from tests.e2e.capacity import exclusive, make_workers, shares
from tests.e2e.cluster import ROOT, FIMJob, build_manifest, wait_until
from tests.e2e.rows import compute_digest, read_summary, run_locally

EXAMPLES = ROOT / "examples/kubernetes"


@pytest.fixture
def copy_public_dataset(volume):
    """Copies a public data set to the volume."""
    if not (directory := os.environ.get("FIMJOB_DATA")):
        pytest.skip("FIMJOB_DATA is not set")
    return lambda name: volume.write(Path(name).name, Path(directory, name).read_bytes())


@shares(3)
def test_the_example_on_a_claim_runs_as_shipped(other_namespace, volume, tmp_path):
    directory = volume.directory / "example"
    directory.mkdir()
    directory.chmod(0o777)
    volume.write("example/orders.csv", (ROOT / "examples/orders.csv").read_bytes())
    shared, claim = yaml.safe_load_all((EXAMPLES / "claim.yaml").read_text().replace("/fimjob-data", str(directory)))
    shared["metadata"] = {"name": other_namespace.name, "labels": {"fimjob.dev/e2e": "true"}}
    claim["spec"]["volumeName"] = other_namespace.name
    other_namespace.apply(shared, claim)
    other_namespace.run_kubectl("apply", f"--filename={EXAMPLES / 'orders.yaml'}")
    job = FIMJob(other_namespace, "orders")
    status = job.wait_for_success()
    other_namespace.run_kubectl("wait", "fimjob/orders", "--for=condition=Complete")

    spec = yaml.safe_load((EXAMPLES / "orders.yaml").read_text())["spec"]
    expected = run_locally(spec, directory / "orders.csv", tmp_path)
    assert compute_digest(directory / "results/orders") == expected
    assert status["result"]["path"] == "/data/results/orders"
    row = other_namespace.run_kubectl("get", "fimjobs", "--no-headers").split()
    assert row[:6] == ["orders", "Succeeded", "done", "100", str(expected[0]), "Completed"]
    assert not (directory / "results/orders/_work").exists()
    job.wait_for_pods_to_stop()


@shares(3)
def test_the_example_on_s3_runs_as_shipped(namespace, bucket, tmp_path):
    bucket.store.put("orders.csv", ROOT / "examples/orders.csv")
    text = (EXAMPLES / "s3.yaml").read_text().replace("my-bucket", bucket.name)
    example = yaml.safe_load(text.replace("http://s3.storage.svc:8333", bucket.endpoint))
    namespace.apply(example)
    expected = run_locally(example["spec"], ROOT / "examples/orders.csv", tmp_path / "here")
    FIMJob(namespace, "orders-s3").wait_for_success()
    assert compute_digest(bucket.download(example["spec"], tmp_path)) == expected
    assert not [name for name in bucket.list_names(example["spec"]) if "/" in name]


def test_an_s3_listing_of_several_pages_is_read_to_its_end(namespace, bucket):
    # A page has 1,000 keys. Names that start with _ are skipped, and are listed before the others.
    for number in range(1001):
        bucket.store.put(f"paged/_{number}", b"9\n")
    for name, content in (("0.dat", b"1 2\n"), ("z.dat", b"1 2\n1\n")):
        bucket.store.put(f"paged/{name}", content)
    result = namespace.submit(bucket.make_spec("paged", itemsets={"minCount": 2})).wait_for_success()["result"]
    assert (result["baskets"], result["rows"]) == (3, 3)


@exclusive
@pytest.mark.parametrize(
    ("name", "fields", "rounds"),
    [
        ("retail.dat", {"itemsets": {"minCount": 5}}, 0),
        ("textdocs.dat.zst", {"pairs": {"minCount": 8, "minConfidence": 0.85}}, 0),
        ("chess.dat", {"itemsets": {"minCount": 1918}, "beta": 0.9}, 3),
    ],
)
def test_two_workers_on_two_nodes_share_real_data(
    namespace, volume, copy_public_dataset, tmp_path, name, fields, rounds
):
    spec = volume.make_spec(copy_public_dataset(name), workers=make_workers(2, 2000), **fields)
    job = namespace.submit(spec)

    def get_assigned_nodes():
        nodes = [pod["spec"]["nodeName"] for pod in job.list_pods() if "nodeName" in pod["spec"]]
        return len(nodes) == 2 and nodes

    nodes = set(wait_until(get_assigned_nodes, "both pods to have a node"))
    status = job.wait_for_success()
    assert compute_digest(volume.get_output_path(spec)) == run_locally(spec, volume.directory / name, tmp_path)
    assert len(nodes) == 2
    assert read_summary(volume.get_output_path(spec))["workers"].keys() == {"worker-0", "worker-1"}
    assert status["plan"].items() <= read_summary(volume.get_output_path(spec))["plan"].items()
    assert status["plan"]["globalRounds"] >= rounds
    assert ("beta" in status["plan"]) == ("itemsets" in fields)


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("retail.dat", "frequent", 89),
        ("retail.dat", "closed", 18),
        ("mushroom.dat", "closed", 407),
        ("mushroom.dat", "maximal", 407),
        ("retail.dat", "generators", 5),
        ("files/groceries.csv", "rules", 10),
    ],
)
def test_each_kind_gives_the_known_count(namespace, volume, copy_public_dataset, tmp_path, name, kind, count):
    with open(Path(os.environ["FIMJOB_DATA"], "counts.csv")) as file:
        [expected] = (row for row in csv.DictReader(file) if [*row.values()][:3] == [name, kind, str(count)])
    fields = {"itemsets": {"minCount": count, "kind": kind}}
    if kind == "rules":
        fields = {"rules": {"minCount": count, "minConfidence": float(expected["min_confidence"])}}
    spec = volume.make_spec(copy_public_dataset(name), 2, **fields)
    assert namespace.submit(spec).wait_for_success()["result"]["rows"] == int(expected["rows"])
    assert compute_digest(volume.get_output_path(spec)) == run_locally(
        spec, volume.directory / Path(name).name, tmp_path
    )


def test_mined_rules_are_scored_and_recommend(namespace, volume, tmp_path):
    source = volume.write("orders-to-score.csv", (ROOT / "examples/orders.csv").read_bytes())
    orders = {"basketColumns": ["order_id"], "itemColumn": "product"}
    mined = volume.make_spec(source, input=orders, rules={"minSupport": "1%", "minConfidence": 0.3})
    namespace.submit(mined).wait_for_success()
    jobs = [
        ("score", "rows", {}),
        ("recommend", "rules", {"n": 2}),
        ("evaluate", "rules", {"n": 2, "fillPopular": True}),
    ]
    for kind, field, options in jobs:
        spec = volume.make_spec(source, 2, input=orders, **{kind: {field: mined["output"]["path"], **options}})
        # As YAML, in which kubectl takes a bare n for false.
        namespace.run_kubectl("apply", "--filename=-", stdin=yaml.safe_dump(build_manifest(spec, name=kind)))
        local_spec = spec | {kind: {field: str(volume.get_output_path(mined)), **options}}
        expected = run_locally(local_spec, volume.directory / source, tmp_path / kind)
        assert FIMJob(namespace, kind).wait_for_success()["result"]["rows"] == expected[0] > 0
        assert compute_digest(volume.get_output_path(spec)) == expected
