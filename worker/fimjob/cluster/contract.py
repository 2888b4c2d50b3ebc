"""The interface between a job's pods and the operator. Imports neither numpy, Numba, Arrow nor gRPC."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from fimjob.spec.summary import Plan

COMMAND = ("python", "-m", "fimjob.cluster.pod")
CONTAINER = "worker"
PORT = 7070

# Environment variables of every pod. Kubernetes itself sets the index.
SPEC_VARIABLE = "FIMJOB_SPEC"
COORDINATOR_VARIABLE = "FIMJOB_COORDINATOR"
INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
# Linux limits one variable to 128 KiB, so a longer spec continues in FIMJOB_SPEC_1 and so on. A character is 1-4 bytes.
MAX_VARIABLE_LENGTH = 30_000

# The operator puts pod 0's IP address and port here, because DNS may remember for 30 s that its name did not exist.
ADDRESS_FILE = "/etc/fimjob/coordinator/address"

# The job's Secret holds ca.crt, tls.crt and tls.key. The certificate serves both ends and has the DNS name TLS_NAME.
TLS_DIRECTORY = "/etc/fimjob/tls"
TLS_FILES = ("ca.crt", "tls.crt", "tls.key")
TLS_NAME = "fimjob"

TERMINATION_LOG = "/dev/termination-log"
TERMINATION_BYTES = 4096


class Progress(Struct, frozen=True, rename="camel"):
    """How far a running job is. `percent` is of the current stage. `workers` counts pod 0 and the connected pods."""

    stage: str = ""
    percent: float = 0.0
    tasks_done: int = 0
    tasks: int = 0
    workers: int = 1
    plan: Plan | None = None
    warnings: list[str] = []


class ExitStatus(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Pod 0's termination message, as JSON. A failure's `reason` is that of a `fimjob.errors` class."""

    succeeded: bool
    reason: str
    message: str
    plan: Plan | None = None
    baskets: int | None = None
    rows: int | None = None
    reused: bool = False
    warnings: list[str] = []


def encode_spec(spec: Mapping[str, Any]) -> dict[str, str]:
    """Return the environment variables that pass `spec` to a pod."""
    chunks = itertools.batched(
        json.dumps(spec, ensure_ascii=False, separators=(",", ":")), MAX_VARIABLE_LENGTH, strict=False
    )
    return {_get_spec_variable(index): "".join(chunk) for index, chunk in enumerate(chunks)}


def decode_spec(environment: Mapping[str, str]) -> Any:
    """The inverse of `encode_spec`."""
    names = itertools.takewhile(environment.__contains__, map(_get_spec_variable, itertools.count()))
    return json.loads("".join(environment[name] for name in names))


def _get_spec_variable(index: int) -> str:
    return f"{SPEC_VARIABLE}_{index}" if index else SPEC_VARIABLE
