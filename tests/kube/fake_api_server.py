"""A Kubernetes API server on loopback that stores one FIMJob and serves one file through `pods/exec`."""

import hashlib
import json
import ssl
import struct
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
STDOUT, STDERR, EXIT_STATUS = b"\x01", b"\x02", b"\x03"
JOB_POD_SPEC = {
    "containers": [
        {
            "image": "fimjob:1",
            "imagePullPolicy": "Never",
            "securityContext": {},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
    ],
    "volumes": [{"name": "data"}],
}


class FakeApiServer(ThreadingHTTPServer):
    """Each watch consumes one entry of `watch_responses`: a list of statuses, or an HTTP status code.

    `exec_frames` are the messages that `pods/exec` sends. `proxy_response` is a (code, body) that replaces every
    response. If `get_valid_token` is set, a request with any other token gets a 401.
    """

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.fimjob = None
        self.created = []
        self.request_headers = []
        self.watch_responses = []
        self.exec_frames = []
        self.proxy_response = None
        self.get_valid_token = None

    def write_kubeconfig(self, user=None, cluster=None):
        contexts = {"here": {"namespace": "shop"}, "bare": {}}
        config = {
            "clusters": [{"name": "c", "cluster": {"server": self.url, **(cluster or {})}}],
            "users": [{"name": "u", "user": {"token": "secret"} if user is None else user}],
            "contexts": [
                {"name": name, "context": {"cluster": "c", "user": "u", **contexts[name]}} for name in contexts
            ],
            "current-context": "here",
        }
        Path("kubeconfig").write_text(json.dumps(config))


class RequestHandler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):  # a client may disconnect before its request or before the close frame
            super().handle()

    def handle_request(self):
        server = self.server
        server.request_headers.append(self.headers)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        if server.proxy_response:
            self.send_body(*server.proxy_response)
        elif server.get_valid_token and self.headers["Authorization"] != f"Bearer {server.get_valid_token()}":
            self.send_json(401, {"message": "Unauthorized"})
        elif "/exec?" in self.path:
            self.serve_exec()
        elif "/pods" in self.path:
            self.send_json(200, {"metadata": {"name": "reader"}, "status": {"phase": "Running"}})
        elif "/jobs/" in self.path:
            self.send_json(200, {"spec": {"template": {"spec": JOB_POD_SPEC}}})
        elif self.command == "POST":
            self.create_fimjob(body)
        elif "watch=true" in self.path:
            self.serve_watch()
        elif server.fimjob:
            self.send_json(200, server.fimjob)
        else:
            self.send_json(404, {"message": "not found"})

    do_GET = do_POST = do_DELETE = handle_request

    def create_fimjob(self, body):
        self.server.created.append((self.path.partition("?")[0], self.headers["Authorization"]))
        if self.server.fimjob:
            return self.send_json(409, {"message": "already exists"})
        body["metadata"] |= {"uid": "u1", "resourceVersion": "1"}
        self.server.fimjob = body
        return self.send_json(201, body)

    def serve_watch(self):
        fimjob = self.server.fimjob
        if isinstance(response := self.server.watch_responses.pop(0), int):
            return self.send_json(response, {"message": "not now"})
        if not self.server.watch_responses:
            self.server.fimjob = None
        return self.send_json(
            200, *({"type": "MODIFIED", "object": fimjob | {"status": status}} for status in response)
        )

    def serve_exec(self):
        accept_key = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", b64encode(accept_key).decode())
        self.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
        self.end_headers()
        for frame in self.server.exec_frames:
            self.wfile.write(struct.pack("!BBH", 0x82, 126, len(frame)) + frame)
        self.wfile.write(b"\x88\x00")

    def send_json(self, code, *objects):
        self.send_body(code, "".join(f"{json.dumps(value)}\n" for value in objects).encode())

    def send_body(self, code, body):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_api(certificate=None):
    with FakeApiServer(certificate) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
