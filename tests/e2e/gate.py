"""A proxy between a job's pods and S3 that can block requests, so that a test injects a failure at a known point.

Each pod index has its own port, which identifies the sender of a request.
"""

import http.client
import os
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

INDEXES = range(10)


@dataclass
class Request:
    index: int
    method: str
    path: str
    dropped: bool = False
    released: threading.Event = field(default_factory=threading.Event)


class S3Proxy:
    """Blocks requests for which `should_block` is true.

    While `is_down`, responds with 503 and counts `rejected_count`.
    """

    def __init__(self, host, upstream):
        self.should_block = lambda request: False
        self.is_down = False
        self.rejected_count = 0
        self.upstream = urlsplit(upstream).netloc
        self.requests = []
        self.lock = threading.Lock()
        self._servers = _bind_consecutive_ports(host)
        self.endpoint = f"http://{host}:{self._servers[0].server_port // 10}$(JOB_COMPLETION_INDEX)"
        for server in self._servers:
            server.gate = self
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

    def get_blocked_requests(self):
        return [request for request in self.requests if not request.released.is_set()]

    def set_block_filter(self, should_block):
        """Block only the requests that match `should_block`, and release the other blocked ones."""
        with self.lock:
            self.should_block = should_block
            for request in self.get_blocked_requests():
                if not should_block(request):
                    request.released.set()

    def drop(self, *indexes):
        """Discard the blocked requests of the deleted pods with these `indexes`."""
        for request in self.get_blocked_requests():
            if request.index in indexes:
                request.dropped = True
                request.released.set()

    def open(self):
        self.set_block_filter(lambda request: False)

    def close(self):
        self.open()
        for server in self._servers:
            server.shutdown()
            server.server_close()


def _bind_consecutive_ports(host):
    """Bind ten ports that differ only in their last digit, below the ephemeral port range.

    Each process starts at a different port, since another test's pods may still connect to recently closed ones.
    """
    for first_port in range(20_000 + os.getpid() % 1000 * 10, 32_000, 10):
        servers = []
        with suppress(OSError):
            servers.extend(ThreadingHTTPServer((host, first_port + index), _ProxyHandler) for index in INDEXES)
            return servers
        for server in servers:
            server.server_close()
    raise OSError(f"cannot listen on {host}")


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # pods are killed in mid-request
            super().handle()

    def forward_request(self):
        gate = self.server.gate
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionResetError
        request = Request(self.server.server_port % 10, self.command, self.path)
        with gate.lock:
            if not gate.should_block(request):
                request.released.set()
            gate.requests.append(request)
        request.released.wait()
        if request.dropped:
            raise ConnectionResetError
        if gate.is_down:
            gate.rejected_count += 1
            self.send_error(503)
            return
        with closing(http.client.HTTPConnection(gate.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if response.getheader("Content-Length") is None:
            self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request

    def log_message(self, *_):
        pass
