"""The observed state of one FIMJob, and accessors for the Kubernetes objects in it."""

from datetime import datetime

from msgspec import Struct

from fimjob.cluster.contract import CONTAINER, PORT, Progress
from fimjob.kube.api import Object as Object

JOB_LABEL = "fimjob.dev/job"
CHILD_LABEL = "batch.kubernetes.io/job-name"
INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
OWNER_LABEL = "batch.kubernetes.io/controller-uid"
# The Job controller removes this finalizer once it has counted a pod's termination, or when it deletes the pod.
TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"
ADDRESS_ANNOTATION = "fimjob.dev/coordinator"
# The kinds of child object that must exist before the Job's pods start.
PREREQUISITE_KINDS = ("Secret", "Service", "NetworkPolicy")


class Settings(Struct, frozen=True):
    """The operator's installation settings."""

    namespace: str
    image: str
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()


class Rejection(Struct, frozen=True):
    """The API server's error for a child that it did not create. If `is_permanent`, a retry would fail too."""

    message: str
    is_permanent: bool


class Snapshot(Struct):
    """A snapshot of a FIMJob and of the objects that belong to it."""

    now: datetime
    fimjob: Object
    job: Object | None = None

    # Read only while there is no Job, or while it is being scaled up.
    claims: dict[str, Object | None] = {}

    # Read only while there is no Job. `credentials` are newly issued if the Secret is missing.
    missing_kinds: list[str] = []
    credentials: dict[str, bytes] = {}
    rejection: Rejection | None = None

    # Read only while there is a Job. Pods and warning events are sorted oldest first.
    pods: list[Object] = []
    warnings: list[Object] = []
    progress: Progress | None = None

    def list_pods_at(self, index: int) -> list[Object]:
        """Return the current and past pods with this completion index."""
        return [pod for pod in self.pods if get_completion_index(pod) == index]

    @property
    def coordinator(self) -> Object | None:
        """The running pod 0."""
        return next(filter(is_running, reversed(self.list_pods_at(0))), None)

    @property
    def has_started(self) -> bool:
        """Whether a pod 0 has started and is not being deleted."""
        undeleted_pods = (pod for pod in self.list_pods_at(0) if not is_deleted(pod))
        return any(
            get_container_state(pod, "running") or get_container_state(pod, "terminated") for pod in undeleted_pods
        )


def get_child_name(fimjob: Object) -> str:
    """The name of every child. The suffix avoids clashes with users' objects and with an earlier job's."""
    return f"{fimjob['metadata']['name']}-{fimjob['metadata']['uid'][:5]}"


def is_finished(fimjob: Object) -> bool:
    return fimjob.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_deleted(resource: Object) -> bool:
    return "deletionTimestamp" in resource["metadata"]


def compute_age_seconds(timestamp: str, now: datetime) -> float:
    """Return the seconds elapsed since `timestamp`."""
    return (now - datetime.fromisoformat(timestamp)).total_seconds()


def find_condition(resource: Object, *types: str, status: str = "True") -> Object | None:
    """Return the first condition whose type is in `types` and whose status equals `status`."""
    conditions = resource.get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] in types and entry["status"] == status), None)


def get_completion_index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"][INDEX_ANNOTATION])


def get_container_state(pod: Object, state: str) -> Object:
    """Return the worker container's details for `state` ("waiting", "running" or "terminated"), or else {}."""
    containers = pod.get("status", {}).get("containerStatuses", [])
    return next((container["state"].get(state, {}) for container in containers if container["name"] == CONTAINER), {})


def get_worker_container(pod: Object) -> Object:
    """Find the container by name, because a webhook may have injected others before it."""
    containers: list[Object] = pod["spec"]["containers"]
    return next(container for container in containers if container["name"] == CONTAINER)


def get_coordinator_address(pod: Object) -> str | None:
    """Return the host:port of a pod 0, or None until it has an IP address."""
    host = pod["status"].get("podIP")
    return host and (f"[{host}]:{PORT}" if ":" in host else f"{host}:{PORT}")


def is_live(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Pending", "Running") and not is_deleted(pod)


def is_running(pod: Object) -> bool:
    return bool(get_container_state(pod, "running") and find_condition(pod, "Ready")) and not is_deleted(pod)
