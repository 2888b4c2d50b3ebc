"""`fimjob fetch` against a fake `pods/exec` endpoint."""

import tracemalloc
from pathlib import Path

import pytest

from tests.kube.fake_api_server import EXIT_STATUS, STDERR, STDOUT

SUCCESS = EXIT_STATUS + b'{"status": "Success"}'


@pytest.fixture
def fetch(server, submit, run_command):
    submit("--set=output.path=/data/result.csv")
    server.fimjob["status"] = {"phase": "Succeeded", "jobName": "orders-1", "result": {"rows": 1}}

    def fetch(frames, destination="copy.csv"):
        server.exec_frames = frames
        return run_command("fetch", "orders", "--kubeconfig=kubeconfig", "-o", destination)

    return fetch


def test_a_large_file_is_copied_without_buffering_it(fetch):
    fetch([SUCCESS], "imports.csv")
    chunks = [bytes([index]) * 32768 for index in range(256)]
    frames = [STDOUT, EXIT_STATUS, *(STDOUT + chunk for chunk in chunks), SUCCESS]
    tracemalloc.start()
    try:
        assert fetch(frames).exit_code == 0
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert Path("copy.csv").read_bytes() == b"".join(chunks)
    assert peak_bytes < 1 << 20


@pytest.mark.parametrize(
    ("frames", "expected_message"),
    [([], "connection was closed"), ([STDERR + b"I/O error", EXIT_STATUS + b'{"status": "Failure"}'], "I/O error")],
)
def test_an_incomplete_copy_leaves_no_file(fetch, frames, expected_message):
    result = fetch([STDOUT + b"a,b\n", *frames])
    assert (result.exit_code, expected_message in result.stderr, Path("copy.csv").exists()) == (1, True, False)


def test_every_request_carries_the_impersonation_headers(server, fetch):
    server.write_kubeconfig({"token": "secret", "as": "ada", "as-groups": ["a", "b"]})
    server.request_headers.clear()
    assert fetch([SUCCESS]).exit_code == 0
    assert any(headers["Upgrade"] for headers in server.request_headers)
    assert {
        (headers["Authorization"], *headers.get_all("Impersonate-Group", [])) for headers in server.request_headers
    } == {("Bearer secret", "a", "b")}
