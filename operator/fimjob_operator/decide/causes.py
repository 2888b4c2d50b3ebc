"""Explains why a job's pods are not running, from their statuses and from warning events."""

from fimjob.spec.job import Job
from fimjob_operator.decide.admission import find_storage_error
from fimjob_operator.snapshot import (
    TRACKING_FINALIZER,
    Object,
    Snapshot,
    find_condition,
    get_completion_index,
    get_container_state,
    get_worker_container,
    is_deleted,
    is_running,
)
from fimjob_operator.status import Cause, Reason

# The termination reasons of a container whose node has restarted.
NODE_RESTART_REASONS = ("Unknown", "ContainerStatusUnknown")


def find_blocking_cause(snapshot: Snapshot, job: Job) -> Cause | None:
    """Return the cause for the first pod that cannot run, or None if all pods are running or starting."""
    if snapshot.rejection:
        return _classify_rejection(snapshot.rejection.message)
    if (storage_error := find_storage_error(snapshot, job)) or snapshot.job is None:
        return storage_error
    # Pods that the Job controller deleted, to free capacity or to scale down, do not count as lost.
    counted_pods = (
        pod
        for pod in snapshot.pods
        if not is_deleted(pod) or TRACKING_FINALIZER in pod["metadata"].get("finalizers", ())
    )
    newest_pods = {get_completion_index(pod): pod for pod in counted_pods}
    job_warning = _find_latest_warning(snapshot, snapshot.job)
    for index in range(job.workers.count):
        pod = newest_pods.get(index)
        if (pod is None or is_deleted(pod)) and job_warning and job_warning["reason"] == "FailedCreate":
            return _classify_rejection(job_warning["message"])
        if pod and (cause := find_crash(pod) or _find_disruption(pod) or _find_startup_error(snapshot, pod)):
            return cause
    return None


def find_crash(pod: Object) -> Cause | None:
    """Return why a pod failed, or None if it has not failed or was disrupted by the cluster."""
    name = pod["metadata"]["name"]
    status = pod.get("status", {})
    termination = get_container_state(pod, "terminated")
    if termination.get("reason") == "OOMKilled":
        limit = get_worker_container(pod)["resources"]["limits"]["memory"]
        return Cause(Reason.OUT_OF_MEMORY, f"pod {name} was OOM-killed at its limit of {limit}; raise workers.memory")
    # A sidecar may keep the pod running after the worker has crashed, or fail it after the worker has finished.
    if not (termination["exitCode"] if termination else status.get("phase") == "Failed") or _find_disruption(pod):
        return None
    # A pod's only deadline is the one that `stop_sidecars` sets, so it is not the cause.
    pod_message = status.get("message") if status.get("reason") != Reason.DEADLINE_EXCEEDED else None
    detail = pod_message or f"exit code {termination.get('exitCode')}; see its log"
    return Cause(Reason.POD_FAILED, f"pod {name} failed: {detail}")


def _find_disruption(pod: Object) -> Cause | None:
    """Return how the cluster disrupted a pod: by eviction, preemption, deletion or a node failure.

    A pod that the kubelet evicts for exceeding its ephemeral storage limit has no DisruptionTarget, and is not lost.
    """
    status = pod.get("status", {})
    if disruption := find_condition(pod, "DisruptionTarget"):
        detail = disruption.get("message") or disruption["reason"]
    elif is_deleted(pod):
        detail = "it was deleted"
    elif status.get("message", "").startswith("Pod was rejected"):
        detail = status["message"]
    elif (
        get_container_state(pod, "terminated").get("reason") in NODE_RESTART_REASONS
        and status.get("reason") != "Evicted"
    ):
        detail = "its node has restarted"
    else:
        return None
    return Cause(Reason.POD_LOST, f"waiting for Kubernetes to replace pod {pod['metadata']['name']}: {detail}")


def _find_startup_error(snapshot: Snapshot, pod: Object) -> Cause | None:
    def build_cause(reason: str, detail: str) -> Cause:
        return Cause(reason, f"pod {pod['metadata']['name']}: {detail}")

    if is_running(pod) or get_container_state(pod, "terminated"):
        return None
    if unscheduled := find_condition(pod, "PodScheduled", status="False"):
        return build_cause(Reason.UNSCHEDULABLE, unscheduled.get("message", "no node is available"))
    if get_container_state(pod, "running") and find_condition(pod, "ContainersReady"):
        return build_cause(Reason.NODE_NOT_READY, f"node {pod['spec']['nodeName']} is not ready")
    waiting = get_container_state(pod, "waiting")
    if "Image" in waiting.get("reason", ""):
        return build_cause(Reason.IMAGE_PULL_FAILED, waiting.get("message") or waiting["reason"])
    if message := waiting.get("message"):
        is_secret_missing = message.startswith("secret ") and message.endswith("not found")
        return build_cause(Reason.SECRET_NOT_FOUND if is_secret_missing else waiting["reason"], message)
    # A volume that cannot be attached or mounted is reported only in events.
    warning = _find_latest_warning(snapshot, pod)
    if warning and warning["reason"] != "FailedScheduling":
        return build_cause(warning["reason"], warning["message"])
    return None


def _find_latest_warning(snapshot: Snapshot, resource: Object) -> Object | None:
    uid = resource["metadata"]["uid"]
    return next((event for event in reversed(snapshot.warnings) if event["involvedObject"]["uid"] == uid), None)


def _classify_rejection(message: str) -> Cause:
    return Cause(Reason.QUOTA_EXCEEDED if "exceeded quota" in message else Reason.FORBIDDEN, message)
