"""The TLS settings with which kopf connects to the API server."""

import socket
import ssl

import kopf
import pytest

from fimjob_operator.__main__ import login
from tests.io.storage.mock_store import write_certificates
from tests.kube.fake_api_server import serve_api


@pytest.fixture
def connect_tls(tmp_path, monkeypatch):
    """Connects to a server whose certificates, like an older cluster's, lack key identifiers and key usage."""
    server_ca_file, certificate = write_certificates(tmp_path)

    def connect_tls(ca_file=server_ca_file, host_name="127.0.0.1"):
        info = kopf.ConnectionInfo(server=server.url, ca_path=str(ca_file), token="secret")
        monkeypatch.setattr(kopf, "login_with_service_account", lambda **_: info)
        context = login().as_ssl_context()
        with context.wrap_socket(socket.socket(), server_hostname=host_name) as connection:
            connection.connect(server.server_address)
            return connection.getpeercert()

    with serve_api(certificate) as server:
        yield connect_tls


def test_an_older_clusters_certificate_is_accepted(connect_tls):
    assert connect_tls()["subjectAltName"] == (("IP Address", "127.0.0.1"),)


def test_a_certificate_from_another_authority_is_rejected(connect_tls, tmp_path_factory):
    with pytest.raises(ssl.SSLCertVerificationError):
        connect_tls(ca_file=write_certificates(tmp_path_factory.mktemp("other"))[0])


def test_a_certificate_for_another_host_name_is_rejected(connect_tls):
    with pytest.raises(ssl.SSLCertVerificationError, match="Hostname mismatch"):
        connect_tls(host_name="other.test")
