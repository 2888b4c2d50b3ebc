"""Creates a FIMJob on a cluster, and watches it until it finishes."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from fimjob.errors import FimjobError, InvalidInput, NotEnoughMemory, StorageError, TooManyResults
from fimjob.kube.api import Api, ApiError, Object
from fimjob.kube.connection import connect, is_transient, translate_api_errors
from fimjob.spec.cluster import Workers
from fimjob.spec.job import Job
from fimjob.spec.loading.changes import with_changes
from fimjob.spec.loading.manifest import from_spec, read_manifest
lazy from fimjob.kube.fetch import fetch_result

# A job keeps running while the API server is unavailable, as during an upgrade, so `wait` retries for this long.
OUTAGE_TIMEOUT_SECONDS = 300.0
RETRY_SECONDS = 2.0
_ERROR_CLASSES_BY_REASON = {
    error.reason: error for error in (InvalidInput, NotEnoughMemory, StorageError, TooManyResults)
}


class Submission:
    """A FIMJob on a cluster. The job keeps running if this object is discarded."""

    def __init__(self, api: Api, fimjob: Object, *, is_new: bool = False) -> None:
        self._api = api
        self._fimjob = fimjob
        self.name: str = fimjob["metadata"]["name"]
        self.namespace: str = fimjob["metadata"]["namespace"]
        self.is_new = is_new
        """False if the FIMJob existed already."""

    def __repr__(self) -> str:
        return f"<FIMJob {self.namespace}/{self.name}: {self.status.get('phase', 'Pending')}>"

    @property
    def status(self) -> dict[str, Any]:
        """The last observed `status` of the FIMJob: phase, reason, message, progress, result and more."""
        return dict(self._fimjob.get("status", {}))

    def wait(self, on_status: Callable[[dict[str, Any]], None] | None = None) -> dict[str, Any]:
        """Wait until the job succeeds, and return its status. If it fails, raise the same error as a local run."""
        with translate_api_errors(self._api, f"watch the FIMJob {self.name}"):
            for version in self._iter_versions():
                self._fimjob = version
                if on_status:
                    on_status(self.status)
                if self.status.get("phase") in ("Succeeded", "Failed"):
                    break
        if (status := self.status)["phase"] == "Failed":
            error_class = _ERROR_CLASSES_BY_REASON.get(status["reason"], FimjobError)
            raise error_class(f"the FIMJob {self.name} has failed with {status['reason']}: {status.get('message', '')}")
        return status

    def fetch(self, destination: str | os.PathLike[str]) -> None:
        """Wait for the job, and copy its result from its claim to `destination`, a new directory or file."""
        self.wait()
        with translate_api_errors(self._api, f"fetch the result of {self.name}"):
            fetch_result(self._api, self._fimjob, os.fspath(destination))

    def _iter_versions(self) -> Iterator[Object]:
        """Yield each version of the FIMJob. Unlike polling, a watch gets the final status of a deleted FIMJob."""
        yield self._fimjob
        last_response_time = time.monotonic()
        while True:
            try:
                current = self._api.get("FIMJob", self.name)
                last_response_time = time.monotonic()
                if current is None or current["metadata"]["uid"] != self._fimjob["metadata"]["uid"]:
                    raise FimjobError(f"the FIMJob {self.name} was deleted before it had finished")
                yield current
                yield from self._api.watch("FIMJob", current)
            except Exception as error:
                if not is_transient(error) or time.monotonic() - last_response_time > OUTAGE_TIMEOUT_SECONDS:
                    raise
                time.sleep(RETRY_SECONDS)


def submit(
    manifest: str | os.PathLike[str] | Mapping[str, Any],
    *,
    set: Mapping[str, Any] | None = None,
    wait: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> Submission:
    """Create a FIMJob from a manifest, which is a YAML file or a dict.

    `set` changes fields, as in {"output.path": "/data/today"}. With `wait`, this returns once the job has succeeded,
    and raises if it fails. If the same job exists under the same name, that one is returned.
    """
    body = with_changes(manifest if isinstance(manifest, Mapping) else read_manifest(manifest), set or {})
    job = from_spec(body.get("spec"))
    metadata = body.get("metadata") or {}
    if not (metadata.get("name") or metadata.get("generateName")):
        raise InvalidInput("the manifest needs metadata.name or metadata.generateName")
    api = connect(kubeconfig, context, namespace or metadata.get("namespace"))
    with translate_api_errors(api, "create the FIMJob"):
        submission = _create_or_attach(api, body | {"metadata": {**metadata, "namespace": api.namespace}}, job)
    if wait:
        submission.wait()
    return submission


def find_submission(api: Api, name: str) -> Submission:
    """Return the existing FIMJob called `name`."""
    with translate_api_errors(api, f"read the FIMJob {name}"):
        if (fimjob := api.get("FIMJob", name)) is None:
            raise InvalidInput(f"there is no FIMJob {name!r} in the namespace {api.namespace}")
    return Submission(api, fimjob)


def _create_or_attach(api: Api, body: Object, job: Job) -> Submission:
    try:
        return Submission(api, api.create("FIMJob", body), is_new=True)
    except ApiError as error:
        if error.code == 404:
            raise FimjobError(f"cannot create the FIMJob: {error}. Do the namespace and the operator exist?") from None
        name = body["metadata"].get("name")
        if error.code != 409 or not name or not (existing := api.get("FIMJob", name)):
            raise
    if _clear_mutable_fields(from_spec(existing["spec"])) != _clear_mutable_fields(job):
        raise InvalidInput(
            f"another FIMJob is named {name!r}; delete it, or choose another metadata.name, or use generateName"
        )
    return Submission(api, existing)


def _clear_mutable_fields(job: Job) -> Job:
    """Reset the fields that can be edited after creation, so that two jobs can be compared."""
    limit_fields = (
        "backoff_limit",
        "active_deadline_seconds",
        "startup_deadline_seconds",
        "ttl_seconds_after_finished",
    )
    return replace(job, workers=Workers(), suspend=False, **dict.fromkeys(limit_fields))
