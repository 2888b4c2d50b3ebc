"""Connections to a job's coordinator, over mutual TLS. Imports neither numpy, Numba nor Arrow."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from msgspec import DecodeError, msgpack

from fimjob.cluster.contract import TLS_FILES, TLS_NAME, Progress
from fimjob.cluster.proto import coordinator_pb2 as wire
from fimjob.cluster.proto.coordinator_pb2_grpc import CoordinatorStub

# A peer that leaves a ping unanswered for this long has lost its lease.
LEASE_SECONDS = 8.0
FRAGMENT_BYTES = 1 << 20


class Credentials(NamedTuple):
    """A job's certificate authority, and the certificate and key that all its parties use, as PEM."""

    ca: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def read(cls, directory: str | Path) -> Credentials:
        return cls(*(Path(directory, name).read_bytes() for name in TLS_FILES))

    def __repr__(self) -> str:
        return "Credentials(...)"


def get_grpc_options() -> list[tuple[str, Any]]:
    """gRPC options for both ends. They must agree, because a server drops a client that pings too often."""
    lease_ms = int(LEASE_SECONDS * 1000)
    return [
        ("grpc.keepalive_time_ms", 1000),
        ("grpc.keepalive_timeout_ms", lease_ms),
        ("grpc.http2.ping_timeout_ms", lease_ms),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.enable_http_proxy", 0),
        ("grpc.so_reuseport", 0),
    ]


def open_channel(address: str, credentials: Credentials) -> grpc.Channel:
    """Open a channel that shares no connection, resolved address or backoff with an earlier one."""
    tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)
    client_options = [("grpc.ssl_target_name_override", TLS_NAME), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.secure_channel(address, tls, get_grpc_options() + client_options)


def create_stub(channel: grpc.Channel) -> Any:
    """A client for the coordinator's gRPC methods."""
    return CoordinatorStub(channel)  # type: ignore[no-untyped-call]


def read_progress(address: str, credentials: Credentials, timeout: float = 2.0) -> Progress | None:
    """A running job's progress, or None if its coordinator does not answer."""
    with open_channel(address, credentials) as channel:
        try:
            reply = create_stub(channel).GetProgress(wire.ProgressRequest(), timeout=timeout)
            return msgpack.decode(reply.payload, type=Progress)
        except grpc.RpcError, DecodeError:
            return None


def split_message[M: (wire.FromWorker, wire.FromCoordinator)](
    envelope: Callable[..., M], payload: bytes, **kind: object
) -> Iterator[M]:
    """Split a payload of any length into messages within gRPC's size limit. Only the last one has the `kind`."""
    last = max(0, len(payload) - 1) // FRAGMENT_BYTES * FRAGMENT_BYTES
    for start in range(0, last, FRAGMENT_BYTES):
        yield envelope(payload=payload[start : start + FRAGMENT_BYTES])
    yield envelope(payload=payload[last:], **kind)


def join_messages[M: (wire.FromWorker, wire.FromCoordinator)](messages: Iterable[M]) -> Iterator[tuple[Any, bytes]]:
    """Reassemble the fragments of `split_message`: yield each message's kind and its complete payload."""
    fragments: list[bytes] = []
    for message in messages:
        fragments.append(message.payload)
        if kind := message.WhichOneof("kind"):
            payload = b"".join(fragments)
            fragments = []
            yield getattr(message, kind), payload
