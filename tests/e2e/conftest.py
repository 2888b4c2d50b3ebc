import os
from contextlib import closing

import pytest
from xdist import is_xdist_worker

from tests.e2e.capacity import acquire_shares, get_share_count
from tests.e2e.cluster import OPERATOR, Namespace, Operator
from tests.e2e.gate import S3Proxy
from tests.e2e.harness import MINING, JobHarness, generate_fimi_bytes
from tests.e2e.rows import run_locally
from tests.e2e.settings import get_setting
from tests.e2e.storage import Bucket, Volume, make_unique_name


def get_configured_operator():
    context = os.environ.get("FIMJOB_E2E_CONTEXT")
    image = os.environ.get("FIMJOB_E2E_IMAGE")
    if not (context and image):
        pytest.exit("name the cluster and the image in FIMJOB_E2E_CONTEXT and FIMJOB_E2E_IMAGE, or run `make e2e`", 2)
    return Operator(context, image)


def pytest_configure(config):
    config.addinivalue_line("markers", "shares(count): how much of the cluster the test needs; see capacity.py")


def pytest_sessionstart(session):
    """The first process installs the chart for all of them."""
    if is_xdist_worker(session) or session.config.option.collectonly:
        return
    operator = get_configured_operator()
    # The suite upgrades the CRD and stops the operator, so it must not run against an existing installation.
    owner = r"--output=jsonpath={.metadata.annotations.meta\.helm\.sh/release-namespace}"
    if operator.run_kubectl("get", "crd/fimjobs.fimjob.dev", "--ignore-not-found", "--output=name"):
        assert operator.run_kubectl("get", "crd/fimjobs.fimjob.dev", owner) == OPERATOR, (
            "fimjob is installed here already"
        )
    session.config.add_cleanup(operator.remove)
    # The previous run's namespace may still be terminating.
    operator.run_kubectl("delete", "namespace", OPERATOR, "--ignore-not-found")
    operator.create().install()


def pytest_collection_modifyitems(items):
    """Run tests that need many shares last, because shares are idle while a test waits for the rest."""
    items.sort(key=get_share_count)


@pytest.fixture(autouse=True)
def cluster_capacity(request, tmp_path_factory):
    with acquire_shares(get_share_count(request.node), tmp_path_factory.getbasetemp().parent):
        yield


@pytest.fixture(scope="session")
def operator():
    return get_configured_operator()


@pytest.fixture(scope="session")
def shared_namespace(operator):
    return Namespace(operator.context, make_unique_name("fimjob-e2e")).create()


@pytest.fixture
def namespace(shared_namespace, operator, request):
    """The namespace of most tests. Deletes a test's jobs afterwards, printing their state first if it failed."""
    failed_before = request.session.testsfailed
    yield shared_namespace
    if request.session.testsfailed > failed_before:
        print(shared_namespace.run_kubectl("get", "fimjobs,pods", "--output=wide"))
        print(shared_namespace.run_kubectl("events", "--types=Warning"))
        print(operator.run_kubectl("logs", "deployment/fimjob", "--tail=30", check=False).stdout)
        logs = ("logs", "--selector=fimjob.dev/job", "--prefix", "--tail=30", "--ignore-errors")
        print(shared_namespace.run_kubectl(*logs, check=False).stdout)
    shared_namespace.run_kubectl("delete", "fimjobs", "--all", "--wait=false")
    # The next test needs the nodes' capacity.
    shared_namespace.wait_for_pods_to_stop()


@pytest.fixture
def other_namespace(operator):
    namespace = Namespace(operator.context, make_unique_name("fimjob-e2e")).create()
    yield namespace
    namespace.run_kubectl("delete", "namespace", namespace.name, "--wait=false")


@pytest.fixture(scope="session")
def volume(shared_namespace):
    """A volume with tiny.dat, which has 7 itemsets at `min_count` 2."""
    volume = Volume(shared_namespace)
    volume.write("tiny.dat", b"1 2 3\n1 2 3\n1 2\n4\n")
    return volume


@pytest.fixture
def make_tiny_spec(volume):
    return lambda **fields: volume.make_spec("tiny.dat", **({"itemsets": {"minCount": 2}} | fields))


@pytest.fixture(scope="session")
def bucket(shared_namespace):
    return Bucket(shared_namespace)


@pytest.fixture(scope="session")
def upload(bucket, tmp_path_factory):
    """Uploads a basket file for each seed under a prefix, and returns the digest of a local run on them."""

    def upload(prefix, seeds):
        directory = tmp_path_factory.mktemp("baskets")
        for number, seed in enumerate(seeds):
            (directory / f"{number}.dat").write_bytes(generate_fimi_bytes(seed))
            bucket.store.put(f"{prefix}/{number}.dat", directory / f"{number}.dat")
        return run_locally(MINING, directory, tmp_path_factory.mktemp("here"))

    return upload


@pytest.fixture(scope="session")
def expected_digest(upload):
    return upload("baskets", range(4))


@pytest.fixture
def harness(namespace, bucket, expected_digest, tmp_path):
    with closing(S3Proxy(get_setting("HOST"), bucket.endpoint)) as gate:
        yield JobHarness(namespace, bucket, gate, expected_digest, tmp_path)
