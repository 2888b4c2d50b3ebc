"""Pod patches, for behaviour that a Job's spec cannot express."""

from fimjob_operator.decide.change import Change
from fimjob_operator.snapshot import (
    ADDRESS_ANNOTATION,
    TRACKING_FINALIZER,
    Object,
    Snapshot,
    get_completion_index,
    get_container_state,
    get_coordinator_address,
    is_live,
)

FAILURES_ANNOTATION = "batch.kubernetes.io/job-index-failure-count"
# A large job's pods are patched over several reconciles, so that status updates are not delayed.
MAX_PATCHES = 100


def update_annotations(snapshot: Snapshot) -> list[Change]:
    """Keep the pod replacement delay at ten seconds, and publish pod 0's address to the workers.

    The Job controller doubles the delay with each lost pod, regardless of the cause and of any podFailurePolicy.
    With backoffLimitPerIndex it reads the failure count from an annotation of the index's last pod, which is reset
    here. See getRemainingTimePerIndex in Kubernetes' pkg/controller/job/backoff_utils.go.
    """
    address = next(
        filter(None, map(get_coordinator_address, filter(is_live, reversed(snapshot.list_pods_at(0))))), None
    )
    changes = []
    for pod in snapshot.pods:
        annotations = pod["metadata"]["annotations"]
        desired_annotations = {}
        if FAILURES_ANNOTATION in annotations and TRACKING_FINALIZER in pod["metadata"].get("finalizers", ()):
            desired_annotations[FAILURES_ANNOTATION] = "0"
        if address and get_completion_index(pod) and is_live(pod):
            desired_annotations[ADDRESS_ANNOTATION] = address
        if not desired_annotations.items() <= annotations.items():
            changes.append(Change("patch", "Pod", pod, {"metadata": {"annotations": desired_annotations}}))
    return changes[:MAX_PATCHES]


def stop_sidecars(snapshot: Snapshot) -> list[Change]:
    """Terminate the pods that only a sidecar keeps running. Unlike deletion, a deadline preserves their logs."""
    deadline = {"activeDeadlineSeconds": 1}
    sidecar_pods = (pod for pod in snapshot.pods if is_terminating(pod) and len(pod["spec"]["containers"]) > 1)
    return [
        Change("patch", "Pod", pod, {"spec": deadline})
        for pod in sidecar_pods
        if not deadline.items() <= pod["spec"].items()
    ]


def is_terminating(pod: Object) -> bool:
    """Whether the worker container has terminated while the pod is still live."""
    return is_live(pod) and bool(get_container_state(pod, "terminated"))
