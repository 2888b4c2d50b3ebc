"""Determines whether a job has finished, and whether it succeeded."""

from contextlib import suppress

import msgspec

from fimjob.cluster.contract import ExitStatus
from fimjob.spec.job import Job
from fimjob_operator.decide.admission import find_storage_error
from fimjob_operator.decide.causes import find_blocking_cause, find_crash
from fimjob_operator.snapshot import Object, Snapshot, find_condition, get_container_state
from fimjob_operator.status import Cause, Reason, Status


def list_terminated_coordinators(snapshot: Snapshot) -> list[Object]:
    """Return each pod 0 that has written an exit status or has exited with code 0."""
    terminations = ((pod, get_container_state(pod, "terminated")) for pod in snapshot.list_pods_at(0))
    return [
        pod for pod, termination in terminations if termination.get("exitCode") == 0 or _decode_exit_status(termination)
    ]


def find_exit_status(snapshot: Snapshot) -> ExitStatus | None:
    """Return pod 0's exit status. Among several, a success takes precedence, because its result is committed."""
    return max(
        map(_read_exit_status, list_terminated_coordinators(snapshot)),
        key=lambda exit_status: exit_status.succeeded,
        default=None,
    )


def find_failure(snapshot: Snapshot, job: Job, old_status: Status) -> Cause | None:
    """Return the cause if the job has failed without an exit status from pod 0."""
    if snapshot.rejection and snapshot.rejection.is_permanent:
        return Cause(Reason.INVALID_INPUT, snapshot.rejection.message)
    # A running job is not failed for a workers.count that its volumes do not allow. It keeps its current pods.
    if (
        snapshot.job is None
        and (storage_error := find_storage_error(snapshot, job))
        and storage_error.reason != Reason.CLAIM_NOT_FOUND
    ):
        return storage_error
    if snapshot.job and (failed := find_condition(snapshot.job, "FailureTarget", "Failed")):
        return Cause(failed["reason"], failed["message"])
    return _check_backoff_limit(snapshot, job) or _check_deadlines(snapshot, job, old_status)


def _read_exit_status(pod: Object) -> ExitStatus:
    message = f"pod {pod['metadata']['name']} terminated without writing a termination message; see its log"
    return _decode_exit_status(get_container_state(pod, "terminated")) or ExitStatus(False, Reason.NO_VERDICT, message)


def _decode_exit_status(termination: Object) -> ExitStatus | None:
    """Decode the termination message, or its longest prefix that can be closed to valid JSON.

    The kubelet divides 12 KiB among a pod's containers, and truncates each message to its part.
    """
    text = termination.get("message", "")
    for length in range(len(text), 0, -1):
        for closing in ("", '…"}', '…"]}'):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(text[:length] + closing, type=ExitStatus)
    return None


def _check_backoff_limit(snapshot: Snapshot, job: Job) -> Cause | None:
    """The operator applies backoffLimit itself, because the Job would count every pod that is evicted or lost."""
    # One OOM kill may be caused by the node. After two, further attempts would only delay the failure.
    oom_kills = [
        cause for cause in map(find_crash, snapshot.list_pods_at(0)) if cause and cause.reason == Reason.OUT_OF_MEMORY
    ]
    if len(oom_kills) > 1:
        return oom_kills[-1]
    crashes = list(filter(None, map(find_crash, snapshot.pods)))
    if len(crashes) <= job.backoff_limit:
        return None
    if crashes[-1].reason == Reason.OUT_OF_MEMORY:
        return crashes[-1]
    message = f"more pods have crashed than backoffLimit allows ({job.backoff_limit}): {crashes[-1].message}"
    return Cause(Reason.BACKOFF_LIMIT_EXCEEDED, message)


def _check_deadlines(snapshot: Snapshot, job: Job, old_status: Status) -> Cause | None:
    if old_status.start_time is None or job.suspend:
        return None
    elapsed_seconds = (snapshot.now - old_status.start_time).total_seconds()
    # Once the batch Job exists, Kubernetes enforces this deadline.
    if snapshot.job is None and job.active_deadline_seconds and elapsed_seconds >= job.active_deadline_seconds:
        return Cause(Reason.DEADLINE_EXCEEDED, f"the job was active for more than {job.active_deadline_seconds} s")
    if old_status.phase == "Pending" and not snapshot.has_started and elapsed_seconds >= job.startup_deadline_seconds:
        cause = find_blocking_cause(snapshot, job)
        detail = f": {cause.reason}: {cause.message}" if cause else ""
        return Cause(
            Reason.STARTUP_DEADLINE_EXCEEDED, f"pod 0 did not start in {job.startup_deadline_seconds} s{detail}"
        )
    return None
