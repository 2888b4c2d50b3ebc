import pytest
from click.testing import CliRunner

from fimjob.cli.group import cli
from tests.kube.fake_api_server import serve_api

MANIFEST = """
apiVersion: fimjob.dev/v1alpha1
kind: FIMJob
metadata: {name: orders}
spec:
  input: {path: /data/orders.dat}
  itemsets: {minCount: 2}
  output: {path: /data/result}
  volumes: [{claimName: data, mountPath: /data}]
"""


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """The current directory, which contains job.yaml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fimjob.kube.submission.RETRY_SECONDS", 0)
    (tmp_path / "job.yaml").write_text(MANIFEST)
    return tmp_path


@pytest.fixture
def server(working_directory):
    """An API server on loopback. The file `kubeconfig` in the current directory points at it."""
    with serve_api() as server:
        server.write_kubeconfig()
        yield server


@pytest.fixture
def run_command():
    return lambda *args: CliRunner().invoke(cli, args, catch_exceptions=False)


@pytest.fixture
def submit(working_directory, run_command):
    return lambda *args: run_command("submit", "job.yaml", "--kubeconfig=kubeconfig", *args)
