"""A job's pods as processes on loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

from fimjob.cluster import contract
from tests.cluster.loopback import create_credentials


class PodProcess(subprocess.Popen):
    def __init__(self, *args, **options):
        super().__init__(*args, stdout=subprocess.PIPE, text=True, **options)
        self.events = []

    def await_event(self, name, **fields):
        for line in self.stdout:
            self.events.append(event := json.loads(line))
            if event.items() >= {"event": name, **fields}.items():
                return event
        raise AssertionError(f"no {name} in {self.events}")


class PodLauncher(ExitStack):
    """Starts pod processes, and kills the remaining ones on exit."""

    def __init__(self, directory, spec):
        super().__init__()
        self._directory, self._spec, self._port = directory, spec, 0
        for name, data in zip(contract.TLS_FILES, create_credentials(), strict=True):
            (directory / name).write_bytes(data)

    def start(self, index):
        """Start pod `index`. Pod 0 must start first, and listens on the same port after a restart."""
        address = f"127.0.0.1:{self._port}"
        variables = {
            contract.SPEC_VARIABLE: json.dumps(self._spec),
            contract.COORDINATOR_VARIABLE: address,
            contract.INDEX_VARIABLE: str(index),
        }
        options = ["--listen", address, "--tls", self._directory, "--verdict", self._directory / "verdict"]
        pod = self.enter_context(
            PodProcess([sys.executable, *contract.COMMAND[1:], *options], env=os.environ | variables)
        )
        self.callback(pod.kill)
        if not index:
            self._port = pod.await_event("listening")["port"]
        return pod

    def read_exit_status(self):
        return json.loads((self._directory / "verdict").read_text())
