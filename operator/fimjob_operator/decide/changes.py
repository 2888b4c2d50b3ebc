"""Computes which objects to create, patch or delete from a `Snapshot`."""

from datetime import datetime

from fimjob.spec.job import Job
from fimjob_operator.children.objects import build_children, build_limit_fields, is_queued
from fimjob_operator.decide import pods
from fimjob_operator.decide.admission import find_storage_error
from fimjob_operator.decide.change import Change
from fimjob_operator.decide.completion import list_terminated_coordinators
from fimjob_operator.snapshot import (
    Object,
    Settings,
    Snapshot,
    compute_age_seconds,
    find_condition,
    get_completion_index,
    is_deleted,
    is_live,
)

# If pod 0 is unschedulable for this long, the other pods, which are idle without it, are deleted to free capacity.
SCHEDULING_TIMEOUT_SECONDS = 5


def plan_for_unfinished_job(snapshot: Snapshot, job: Job, settings: Settings) -> list[Change]:
    """Return the changes that make the children match the spec of an unfinished FIMJob."""
    if snapshot.job is None:
        if job.suspend or find_storage_error(snapshot, job):
            return []
        missing_children = [
            child
            for child in build_children(snapshot, job, settings)
            if child["kind"] in (*snapshot.missing_kinds, "Job")
        ]
        return [Change("create", child["kind"], child) for child in missing_children]
    if is_deleted(snapshot.job) or list_terminated_coordinators(snapshot):
        return []
    # Pod 0 was deleted before its exit status was read. A new Job finds the committed result or repeats the error.
    is_exit_status_lost = find_condition(snapshot.job, "Complete")
    # A queue controller may own the Job's `suspend` field without any label, so the operator never sets it.
    # Deleting the Job also stops the pods, and releases its quota in the queue.
    if is_exit_status_lost or job.suspend:
        return [Change("delete", "Job", snapshot.job)]
    spec = snapshot.job["spec"]
    desired_spec = build_limit_fields(job) | _compute_scale_fields(snapshot, job, spec)
    patch = {field: value for field, value in desired_spec.items() if spec.get(field) != value}
    job_changes = [Change("patch", "Job", snapshot.job, {"spec": patch})] if patch else []
    return [*job_changes, *pods.stop_sidecars(snapshot), *pods.update_annotations(snapshot)]


def _compute_scale_fields(snapshot: Snapshot, job: Job, spec: Object) -> Object:
    # An Indexed Job's completions can change only together with its parallelism, and to the same number.
    if spec["completions"] != job.workers.count and not find_storage_error(snapshot, job):
        return dict.fromkeys(("completions", "parallelism"), job.workers.count)
    # Kueue treats a changed parallelism as a new workload, and requeues it.
    if is_queued(snapshot.fimjob):
        return {}
    return {"parallelism": _compute_parallelism(snapshot, spec["parallelism"], spec["completions"])}


def _compute_parallelism(snapshot: Snapshot, current_parallelism: int, worker_count: int) -> int:
    """Return how many pods the Job should run, which is normally `worker_count`.

    If the workers occupy the capacity that pod 0 needs, the job deadlocks. The Job is then scaled to 0, to 1, and back
    to `worker_count`. Scaling directly to 1 would keep a running worker instead of pod 0.
    """
    live_pods = list(filter(is_live, snapshot.pods))
    scheduled_indexes = {get_completion_index(pod) for pod in live_pods if "nodeName" in pod["spec"]}
    if current_parallelism == 0:
        return 0 if live_pods else 1
    if 0 in scheduled_indexes:
        return worker_count
    unschedulable_conditions = (
        find_condition(pod, "PodScheduled", status="False") for pod in live_pods if get_completion_index(pod) == 0
    )
    has_timed_out = any(
        compute_age_seconds(entry["lastTransitionTime"], snapshot.now) >= SCHEDULING_TIMEOUT_SECONDS
        for entry in unschedulable_conditions
        if entry
    )
    return 0 if has_timed_out and scheduled_indexes else current_parallelism


def plan_for_finished_job(snapshot: Snapshot) -> list[Change]:
    """Return the changes that terminate the Job of a finished FIMJob, or delete the FIMJob after its TTL."""
    if compute_remaining_ttl(snapshot.fimjob, snapshot.now) == 0:
        return [Change("delete", "FIMJob", snapshot.fimjob)]
    return [*pods.stop_sidecars(snapshot), *_terminate_job(snapshot)]


def _terminate_job(snapshot: Snapshot) -> list[Change]:
    """Give the Job the condition on which its controller removes the pods and marks it Complete or Failed.

    A podFailurePolicy could fail it too, but with one the pods of a lost node are never replaced.
    """
    if snapshot.job is None or find_condition(
        snapshot.job, "SuccessCriteriaMet", "Complete", "FailureTarget", "Failed"
    ):
        return []
    coordinators = [pod for pod in snapshot.list_pods_at(0) if not is_deleted(pod)]
    # A succeeded pod 0 completes the Job by itself. A terminating one would be deleted together with its log.
    if any(pod["status"]["phase"] == "Succeeded" or pods.is_terminating(pod) for pod in coordinators):
        return []
    fimjob_status = snapshot.fimjob["status"]
    status = snapshot.job.get("status", {})
    terminal_condition = {
        "type": "SuccessCriteriaMet" if fimjob_status["phase"] == "Succeeded" else "FailureTarget",
        "status": "True",
        "reason": fimjob_status["reason"],
        "message": fimjob_status.get("message", ""),
        "lastTransitionTime": snapshot.now.isoformat(),
    }
    return [
        Change(
            "status", "Job", snapshot.job, status | {"conditions": [*status.get("conditions", []), terminal_condition]}
        )
    ]


def compute_remaining_ttl(fimjob: Object, now: datetime) -> float | None:
    """Return the seconds until a finished FIMJob is deleted, or None if it has no TTL."""
    ttl: int | None = fimjob["spec"].get("ttlSecondsAfterFinished")
    if ttl is None:
        return None
    return max(0, ttl - compute_age_seconds(fimjob["status"]["completionTime"], now))
