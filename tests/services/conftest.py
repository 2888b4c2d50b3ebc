"""A real S3 server, SeaweedFS's `weed`, on loopback."""

import json
import os
import socket
import subprocess
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, suppress

import pytest
from pyarrow.fs import S3FileSystem

from tests.runtime.harness import wait_until

KEY = "test"
SECRET = "testsecret"
REGION = "us-east-1"


class S3Server:
    def __init__(self, directory):
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        with ExitStack() as stack:
            ports = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names
            }
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self._filer = f"http://127.0.0.1:{ports['filer.port']}"
        self._command = [
            *(
                "weed",
                "server",
                f"-dir={directory}",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-s3",
                "-s3.port.iceberg=0",
            ),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
            *(f"-{part}.localSocket={directory}/{part}.sock" for part in ("filer", "s3")),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._is_healthy, 60)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def open_uploads(self):
        """Return the multipart uploads that were started, and neither completed nor aborted."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(
            f"{self._filer}/buckets/tests/.uploads/", headers={"Accept": "application/json"}
        )
        try:
            with opener.open(request, timeout=5) as response:
                return {entry["FullPath"] for entry in json.load(response)["Entries"] or []}
        except urllib.error.HTTPError as error:
            assert error.code == 404
            return set()

    def _is_healthy(self):
        assert self._process.poll() is None, "weed has exited"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"{self.endpoint}/healthz", timeout=1):
            return True


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "REGION": REGION}
        for name, value in (settings | {"ENDPOINT_URL": server.endpoint, "EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(f"AWS_{name}", value)
        try:
            server.start()
            options = {"access_key": KEY, "secret_key": SECRET, "region": REGION, "allow_bucket_creation": True}
            S3FileSystem(endpoint_override=server.endpoint, **options).create_dir("tests")
            yield server
        finally:
            server.kill()


@pytest.fixture
def url(server):
    """A unique prefix in the server's bucket."""
    return f"s3://tests/{uuid.uuid4().hex}"
