"""A client for the Kubernetes REST API that represents objects as dictionaries."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
lazy from kubernetes.client import ApiClient
lazy from urllib3 import HTTPHeaderDict

from fimjob.spec.loading.manifest import API_VERSION

Object = dict[str, Any]

RESOURCES = {
    "FIMJob": (f"/apis/{API_VERSION}", "fimjobs"),
    "Job": ("/apis/batch/v1", "jobs"),
    "NetworkPolicy": ("/apis/networking.k8s.io/v1", "networkpolicies"),
    "Pod": ("/api/v1", "pods"),
    "Secret": ("/api/v1", "secrets"),
    "Service": ("/api/v1", "services"),
    "Event": ("/api/v1", "events"),
    "PersistentVolumeClaim": ("/api/v1", "persistentvolumeclaims"),
}
REQUEST_TIMEOUT_SECONDS = 15
WATCH_TIMEOUT_SECONDS = 60
MAX_QUOTED_BODY_BYTES = 500


class ApiError(Exception):
    """An error response. `code` is the HTTP status."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class _ErrorBody(msgspec.Struct):
    message: str


class Api:
    """A client for one namespace, or for all namespaces if `namespace` is None.

    `headers` are added to every request, and may repeat a name. After a 401 response, `reload_client` is called for a
    client with current credentials, and the request is sent once more.
    """

    def __init__(
        self,
        client: ApiClient,
        namespace: str | None,
        headers: Sequence[tuple[str, str]] = (),
        reload_client: Callable[[], ApiClient] | None = None,
    ) -> None:
        self.client = client
        self.namespace = namespace
        self._headers = headers
        self._reload_client = reload_client

    def get(self, kind: str, name: str) -> Object | None:
        """Return the object, or None if it does not exist."""
        try:
            return self._call("GET", kind, f"/{name}")
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def list(self, kind: str, **query: str) -> list[Object]:
        return list(self._call("GET", kind, "", None, **query)["items"])

    def create(self, kind: str, body: Object) -> Object:
        # Without strict validation, the server silently drops an unknown field, such as a typo under `affinity`.
        return self._call("POST", kind, body=body, fieldValidation="Strict")

    def patch(self, kind: str, name: str, body: Object) -> None:
        self._call("PATCH", kind, f"/{name}", body)

    def replace_status(self, kind: str, resource: Object, status: Object) -> None:
        """Write the status subresource. Fails with 409 if the resourceVersion of `resource` is outdated."""
        self._call("PUT", kind, f"/{resource['metadata']['name']}/status", {**resource, "status": status})

    def watch(self, kind: str, resource: Object) -> Iterator[Object]:
        """Yield each later version of `resource` for `WATCH_TIMEOUT_SECONDS`. A deletion yields the final version."""
        query = {
            "watch": "true",
            "timeoutSeconds": str(WATCH_TIMEOUT_SECONDS),
            "fieldSelector": f"metadata.name={resource['metadata']['name']}",
            "resourceVersion": resource["metadata"]["resourceVersion"],
        }
        timeout = WATCH_TIMEOUT_SECONDS + REQUEST_TIMEOUT_SECONDS
        with self._send(lambda: self.build_request("GET", kind, "", None, **query), timeout).response as lines:
            for event in map(_decode_object, lines):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["object"]

    def delete(self, kind: str, resource: Object) -> None:
        """Delete `resource` and its dependents. Fails with 409 if its uid or resourceVersion is outdated."""
        metadata = resource["metadata"]
        preconditions = {key: metadata[key] for key in metadata.keys() & {"uid", "resourceVersion"}}
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        self._call("DELETE", kind, f"/{metadata['name']}", options)

    def build_request(self, method: str, kind: str, path: str, body: Object | None, **query: Any) -> tuple[Any, ...]:
        """Return the method, URL, headers (with credentials) and body. A list in `query` repeats its parameter."""
        api_root, plural = RESOURCES[kind]
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        _, url, headers, serialized_body, _ = self.client.param_serialize(
            method,
            f"{api_root}{scope}/{plural}{path}",
            query_params=query,
            header_params={"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"},
            body=body,
            auth_settings=["BearerToken"],
            collection_formats=dict.fromkeys((key for key in query if isinstance(query[key], list)), "multi"),
        )
        return method, url, HTTPHeaderDict([*headers.items(), *self._headers]), serialized_body

    def _call(self, method: str, kind: str, path: str = "", body: Object | None = None, **query: str) -> Object:
        response = self._send(lambda: self.build_request(method, kind, path, body, **query), REQUEST_TIMEOUT_SECONDS)
        return _decode_object(response.read())

    def _send(self, build_request: Callable[[], tuple[Any, ...]], timeout: int) -> Any:
        response = self.client.call_api(*build_request(), _request_timeout=timeout)
        if response.status == 401 and self._reload_client:
            response.read()
            self.client = self._reload_client()
            response = self.client.call_api(*build_request(), _request_timeout=timeout)
        if response.status < 300:
            return response
        body = response.read()
        try:
            message = msgspec.json.decode(body, type=_ErrorBody).message
        except ValueError:
            # The response is not a Kubernetes Status, so it comes from a proxy in front of the API server.
            message = f"HTTP {response.status}: {_quote_body(body)}"
        raise ApiError(response.status, message)


def _decode_object(body: bytes) -> Object:
    try:
        return dict(json.loads(body))
    except ValueError, TypeError:
        raise ApiError(502, f"the response is not a Kubernetes object: {_quote_body(body)}") from None


def _quote_body(body: bytes) -> str:
    return body[:MAX_QUOTED_BODY_BYTES].decode(errors="replace").strip()
