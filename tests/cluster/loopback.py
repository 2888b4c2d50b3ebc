"""A coordinator and workers on loopback, with real certificates."""

import socket
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from fimjob.cluster.channel import Credentials
from fimjob.cluster.contract import TLS_FILES
from fimjob.cluster.coordinator import CoordinatorServer
from fimjob.cluster.worker import run_worker
from fimjob_operator.children.certificates import issue_credentials


def create_credentials():
    files = issue_credentials(datetime.now(UTC))
    return Credentials(*(files[name] for name in TLS_FILES))


def start_worker(port, credentials, name, address_file=None):
    thread = threading.Thread(
        target=run_worker, args=(f"127.0.0.1:{port}", credentials, name, address_file), daemon=True
    )
    thread.start()
    return thread


@contextmanager
def start_worker_pool(credentials, worker_count):
    """Yield a coordinator whose workers run as threads."""
    coordinator = CoordinatorServer("127.0.0.1:0", credentials, worker_count)
    threads = [start_worker(coordinator.port, credentials, f"worker-{index}") for index in range(1, worker_count)]
    try:
        yield coordinator
    finally:
        coordinator.close(is_job_finished=True)
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()


class TcpProxy:
    """Forwards a loopback port to `target`.

    While `partitioned` is set, it drops all data and keeps connections open.
    """

    def __init__(self, target):
        self.target = target
        self.partitioned = threading.Event()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._forward_connection, args=(self._server.accept()[0],), daemon=True).start()

    def _forward_connection(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as upstream:
            response_thread = threading.Thread(target=self._copy_stream, args=(upstream, client), daemon=True)
            response_thread.start()
            self._copy_stream(client, upstream)
            response_thread.join()

    def _copy_stream(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.partitioned.is_set():
                    sink.sendall(data)
            if not self.partitioned.is_set():
                sink.shutdown(socket.SHUT_RDWR)
