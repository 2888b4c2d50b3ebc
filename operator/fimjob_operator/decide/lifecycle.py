"""Computes a FIMJob's next status from a `Snapshot`."""

import msgspec
from msgspec.structs import replace

from fimjob.cluster.contract import ExitStatus
from fimjob.spec.job import Job
from fimjob.spec.quantity import parse_cpu
from fimjob_operator.children.pod import compute_resources
from fimjob_operator.decide.causes import find_blocking_cause
from fimjob_operator.decide.completion import find_exit_status, find_failure
from fimjob_operator.snapshot import Object, Snapshot, get_completion_index, get_worker_container, is_running
from fimjob_operator.status import (
    EMPTY_RESULT,
    Cause,
    Phase,
    Reason,
    Status,
    StatusCondition,
    StatusProgress,
    StatusResult,
)

CPU_CHANGED = "workers.cpu has changed. The pods keep their current limit until the job is suspended and resumed."


def parse_status(fimjob: Object) -> Status:
    return msgspec.convert(fimjob.get("status", {}), Status)


def compute_next_status(snapshot: Snapshot, job: Job | Cause) -> Status:
    """Compute the status of an unfinished job. `job` is its spec, or the cause of the spec's rejection."""
    status = replace(_update_progress(snapshot), observed_generation=snapshot.fimjob["metadata"]["generation"])
    if exit_status := find_exit_status(snapshot):
        return _apply_exit_status(snapshot, status, exit_status)
    if isinstance(job, Cause):
        return _mark_finished(snapshot, status, "Failed", job)
    if cause := find_failure(snapshot, job, status):
        return _mark_finished(snapshot, status, "Failed", cause)
    if job.suspend:
        return _mark_suspended(snapshot, status, Cause(Reason.SUSPENDED, "spec.suspend is set"))
    if snapshot.job and snapshot.job["spec"].get("suspend"):
        return _mark_suspended(
            snapshot, status, Cause(Reason.QUEUED, "the Job is suspended, until a queue such as Kueue admits it")
        )
    return _mark_active(snapshot, status, job)


def _update_progress(snapshot: Snapshot) -> Status:
    status = parse_status(snapshot.fimjob)
    if snapshot.job:
        planned = status.planned_workers or snapshot.job["spec"]["completions"]
        status = replace(status, job_name=snapshot.job["metadata"]["name"], planned_workers=planned)
    reported = snapshot.progress
    if reported is None or not reported.stage:
        return status
    progress = StatusProgress(
        reported.stage, int(reported.percent), reported.tasks_done, reported.tasks, reported.workers
    )
    return replace(status, progress=progress, plan=reported.plan, warnings=tuple(reported.warnings))


def _apply_exit_status(snapshot: Snapshot, status: Status, exit_status: ExitStatus) -> Status:
    if exit_status.plan:
        status = replace(status, plan=exit_status.plan)
    status = _add_warnings(status, *exit_status.warnings, *([EMPTY_RESULT] if exit_status.rows == 0 else []))
    if not exit_status.succeeded:
        return _mark_finished(snapshot, status, "Failed", Cause(exit_status.reason, exit_status.message))
    result = StatusResult(
        exit_status.baskets, exit_status.rows, snapshot.fimjob["spec"].get("output", {}).get("path"), exit_status.reused
    )
    status = replace(status, progress=StatusProgress("done", 100), result=result)
    return _mark_finished(snapshot, status, "Succeeded", Cause(Reason.COMPLETED, exit_status.message))


def _mark_finished(snapshot: Snapshot, status: Status, phase: Phase, cause: Cause) -> Status:
    status = replace(
        _remove_workers_ready(status), start_time=status.start_time or snapshot.now, completion_time=snapshot.now
    )
    return _set_phase(
        _set_condition(snapshot, status, "Complete" if phase == "Succeeded" else "Failed", True, cause), phase, cause
    )


def _mark_suspended(snapshot: Snapshot, status: Status, cause: Cause) -> Status:
    status = replace(_remove_workers_ready(status), start_time=None)
    return _set_phase(_set_condition(snapshot, status, "Suspended", True, cause), "Suspended", cause)


def _mark_active(snapshot: Snapshot, status: Status, job: Job) -> Status:
    if any(condition.type == "Suspended" for condition in status.conditions):
        status = _set_condition(snapshot, status, "Suspended", False, Cause(Reason.RESUMED, "the job was resumed"))
    status = replace(status, warnings=tuple(text for text in status.warnings if text != CPU_CHANGED))
    if snapshot.job and _get_cpu_limit(snapshot.job) != parse_cpu(compute_resources(job)["cpu"]):
        status = _add_warnings(status, CPU_CHANGED)
    running_count = len(
        {get_completion_index(pod) for pod in snapshot.pods if is_running(pod)} & set(range(job.workers.count))
    )
    has_started = snapshot.has_started or status.phase == "Running"
    message = f"{running_count} of {job.workers.count} workers are running"
    cause = find_blocking_cause(snapshot, job) or Cause(Reason.RUNNING if has_started else Reason.STARTING, message)
    status = _set_condition(snapshot, status, "WorkersReady", running_count == job.workers.count, cause)
    status = replace(status, start_time=status.start_time or snapshot.now)
    return _set_phase(status, "Running" if has_started else "Pending", cause)


def _get_cpu_limit(batch_job: Object) -> float:
    return parse_cpu(get_worker_container(batch_job["spec"]["template"])["resources"]["limits"]["cpu"])


def _add_warnings(status: Status, *warnings: str) -> Status:
    return replace(status, warnings=tuple(dict.fromkeys((*status.warnings, *warnings))))


def _set_phase(status: Status, phase: Phase, cause: Cause) -> Status:
    return replace(status, phase=phase, reason=cause.reason, message=cause.message)


def _remove_workers_ready(status: Status) -> Status:
    return replace(
        status, conditions=tuple(condition for condition in status.conditions if condition.type != "WorkersReady")
    )


def _set_condition(snapshot: Snapshot, status: Status, condition_type: str, is_true: bool, cause: Cause) -> Status:
    conditions = {condition.type: condition for condition in status.conditions}
    updated = StatusCondition(
        condition_type, "True" if is_true else "False", *cause, snapshot.now, status.observed_generation
    )
    if condition_type in conditions and conditions[condition_type].status == updated.status:
        updated = replace(updated, last_transition_time=conditions[condition_type].last_transition_time)
    return replace(status, conditions=tuple({**conditions, condition_type: updated}.values()))
