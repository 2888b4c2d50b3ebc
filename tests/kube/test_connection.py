"""TLS verification, kubeconfig credentials, and responses from a proxy."""

import sys
from pathlib import Path

import pytest

import fimjob
from tests.io.storage.mock_store import write_certificates
from tests.kube.fake_api_server import serve_api


@pytest.fixture
def tls_server(working_directory):
    """A server whose certificates have neither key identifiers nor key usage, like those of an older cluster."""
    ca_file, certificate = write_certificates(working_directory)
    with serve_api(certificate) as server:
        server.ca_file = str(ca_file)
        yield server


def test_an_older_clusters_certificate_is_accepted(tls_server, submit):
    tls_server.write_kubeconfig(cluster={"certificate-authority": tls_server.ca_file})
    assert (submit().exit_code, len(tls_server.created)) == (0, 1)


def test_a_certificate_from_another_authority_is_rejected(tls_server, submit, tmp_path_factory):
    other_ca_file, _ = write_certificates(tmp_path_factory.mktemp("other"))
    tls_server.write_kubeconfig(cluster={"certificate-authority": str(other_ca_file)})
    assert "CERTIFICATE_VERIFY_FAILED" in submit().stderr
    assert tls_server.request_headers == []


def test_a_certificate_for_another_host_name_is_rejected(tls_server, submit):
    tls_server.write_kubeconfig(cluster={"certificate-authority": tls_server.ca_file, "tls-server-name": "other.test"})
    assert "Hostname mismatch" in submit().stderr
    assert tls_server.request_headers == []


def test_impersonation_fields_become_headers(server, submit):
    impersonation = {"as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/team": ["c", "d"]}}
    server.write_kubeconfig({"token": "secret", **impersonation})
    submit()
    [headers] = server.request_headers
    values = [headers.get_all(f"Impersonate-{suffix}") for suffix in ("User", "Uid", "Group", "Extra-x.io%2Fteam")]
    assert values == [["ada"], ["7"], ["a", "b"], ["c", "d"]]


def test_a_rotated_token_file_is_read_again(server):
    token_file = Path("token")
    token_file.write_text("first")
    server.get_valid_token = token_file.read_text
    server.write_kubeconfig({"tokenFile": "token"})
    submission = fimjob.submit("job.yaml", kubeconfig="kubeconfig")
    token_file.write_text("second")
    server.watch_responses = [[{"phase": "Succeeded"}]]
    assert submission.wait()["phase"] == "Succeeded"


def test_an_invalid_token_is_retried_once(server, submit):
    server.get_valid_token = lambda: "other"
    assert ("Unauthorized" in submit().stderr, len(server.request_headers)) == (True, 2)


def build_plugin_user(code):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", code]}}


def test_a_credential_plugin_provides_the_token(server, submit):
    output = '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "t"}}'
    server.write_kubeconfig(build_plugin_user(f"print({output!r})"))
    submit()
    assert [token for _, token in server.created] == ["Bearer t"]


def test_a_failing_credential_plugin_stops_the_command(server, submit):
    server.write_kubeconfig(build_plugin_user("raise SystemExit('the session has expired')"))
    result = submit()
    assert (result.exit_code, server.request_headers) == (2, [])
    assert "credential plug-in" in result.stderr and "the session has expired" in result.stderr


@pytest.mark.parametrize(
    ("code", "body"),
    [(403, b'{"error": "denied"}'), (502, b"{denied"), (403, b'{"message": ["denied"]}'), (200, b"<p>denied</p>")],
)
def test_a_proxys_response_is_quoted(server, submit, code, body):
    server.proxy_response = code, body
    result = submit()
    assert (result.exit_code, body.decode() in result.stderr) == (1, True)
