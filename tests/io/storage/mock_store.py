"""A loopback server that mocks S3, a proxy, SSO and the cloud metadata services."""

import json
import re
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qs, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class MockStoreHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        url = urlsplit(self.path)
        server.requests.append((self.path, self.headers.get("Authorization", "")))
        query = {key: value for key, [value] in parse_qs(url.query).items()}
        if url.path == "/federation/credentials":
            server.logins += 1
            keys = {"accessKeyId": f"sso{server.logins}", "secretAccessKey": "s", "sessionToken": "t"}
            expiration = int(time.time() + server.key_seconds) * 1000
            return self.send_reply(200, json.dumps({"roleCredentials": keys | {"expiration": expiration}}).encode())
        if not url.path.startswith("/bucket"):
            return self.send_reply(503, b"")
        if "list-type" in query:
            return self.send_reply(200, self.build_listing(query))
        if server.stalls and self.command == "GET":
            server.stalls -= 1
            return server.closing.wait()
        file = server.directory / unquote(url.path).removeprefix("/bucket/")
        if not file.is_file():
            return self.send_reply(404, b"")
        data = file.read_bytes()
        if not self.headers["Range"]:
            return self.send_reply(200, data)
        start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return self.send_reply(206, data[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(data)}"})

    do_HEAD = do_GET

    def do_PUT(self):
        """Store the object unconditionally, like a store that ignores If-None-Match."""
        if not self.path.startswith("/bucket/"):
            return self.do_GET()
        self.server.requests.append((self.path, self.headers.get("Authorization", "")))
        file = self.server.directory / unquote(self.path).removeprefix("/bucket/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        return self.send_reply(200, b"")

    def do_POST(self):
        """DeleteObjects."""
        keys = re.findall("<Key>(.*?)</Key>", self.rfile.read(int(self.headers["Content-Length"])).decode())
        for key in keys:
            (self.server.directory / key).unlink(missing_ok=True)
        deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
        return self.send_reply(200, f"<DeleteResult>{deleted}</DeleteResult>".encode())

    def build_listing(self, query):
        directory = self.server.directory
        prefix = query.get("prefix", "")
        entries = {}
        for file in sorted(filter(lambda path: path.is_file(), directory.rglob("*"))):
            key = file.relative_to(directory).as_posix()
            if key.startswith(prefix) and key > query.get("start-after", ""):
                child_name, slash, _ = key.removeprefix(prefix).partition("/")
                if slash and "delimiter" in query:
                    entries[child_name] = f"<CommonPrefixes><Prefix>{prefix}{child_name}/</Prefix></CommonPrefixes>"
                else:
                    metadata = f"<Size>{file.stat().st_size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
                    entries[key] = f"<Contents><Key>{key}</Key><ETag>1</ETag>{metadata}</Contents>"
        return f"<ListBucketResult>{''.join(entries.values())}</ListBucketResult>".encode()

    def send_reply(self, status, body, headers=None):
        self.send_response(status)
        default_headers = {"Content-Length": len(body), "ETag": "1", "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        for name, value in (default_headers | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_mock_store(directory, certificate=None):
    """Serve the files in `directory` as the bucket "bucket". Metadata requests always get status 503."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockStoreHandler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if certificate else 'http'}://{server.host}"
        server.directory = directory
        server.requests = []
        server.closing = threading.Event()
        server.logins, server.key_seconds, server.stalls = 0, 3600, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def write_certificates(directory):
    """Write a new CA certificate, and a server key and certificate for 127.0.0.1. Return both paths."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("authority", "server")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in keys}
    extensions = {
        "authority": x509.BasicConstraints(ca=True, path_length=None),
        "server": x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]),
    }
    now = datetime.now(UTC)
    pem = serialization.Encoding.PEM
    for name, key in keys.items():
        period = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(names["authority"], names[name], key.public_key(), 1, *period)
        certificate = builder.add_extension(extensions[name], critical=False).sign(keys["authority"], hashes.SHA256())
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (directory / f"{name}.pem").write_bytes(certificate.public_bytes(pem) + (secret if name == "server" else b""))
    return directory / "authority.pem", directory / "server.pem"
