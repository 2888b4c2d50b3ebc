"""Reconciles one FIMJob: read a snapshot, update the child objects, and write the status once."""

from datetime import UTC, datetime

import msgspec

from fimjob.kube.api import Api, ApiError
from fimjob.spec.job import Job
from fimjob_operator.decide import changes
from fimjob_operator.decide.admission import validate_fimjob
from fimjob_operator.decide.change import Change
from fimjob_operator.decide.lifecycle import compute_next_status, parse_status
from fimjob_operator.events import report_status_change
from fimjob_operator.observe import observe_details, observe_pods
from fimjob_operator.snapshot import Rejection, Settings, Snapshot, is_deleted, is_finished

# Progress, events, claims and deadlines are not watched, so an active job is polled at this interval.
POLL_SECONDS = 2.0
SUSPENDED_POLL_SECONDS = 30.0


def reconcile(api: Api, name: str, settings: Settings) -> float | None:
    """Return the delay in seconds until the next reconcile, or None if only a watch event requires one."""
    fimjob = api.get("FIMJob", name)
    if fimjob is None or is_deleted(fimjob):
        return None
    snapshot = Snapshot(datetime.now(UTC).replace(microsecond=0), fimjob)
    observe_pods(api, snapshot)
    if is_finished(fimjob):
        _apply_changes(api, changes.plan_for_finished_job(snapshot))
        return changes.compute_remaining_ttl(fimjob, snapshot.now) or None

    job = validate_fimjob(snapshot)
    if isinstance(job, Job):
        observe_details(api, snapshot, job)
        snapshot.rejection = _apply_changes(api, changes.plan_for_unfinished_job(snapshot, job, settings))
    old_status = parse_status(fimjob)
    new_status = compute_next_status(snapshot, job)
    if new_status != old_status:
        api.replace_status("FIMJob", fimjob, msgspec.to_builtins(new_status))
        report_status_change(api, snapshot, old_status, new_status)
    if new_status.completion_time:
        return 0.0
    return SUSPENDED_POLL_SECONDS if new_status.phase == "Suspended" else POLL_SECONDS


def _apply_changes(api: Api, planned_changes: list[Change]) -> Rejection | None:
    """Apply the changes in order, and stop at the first create that the API server rejects."""
    for verb, kind, resource, fields in planned_changes:
        try:
            match verb:
                case "create":
                    api.create(kind, resource)
                case "patch":
                    api.patch(kind, resource["metadata"]["name"], fields)
                case "status":
                    api.replace_status(kind, resource, fields)
                case "delete":
                    api.delete(kind, resource)
        except ApiError as error:
            if verb == "create" and error.code in (400, 403, 413, 422):
                return Rejection(str(error), is_permanent=error.code != 403)
            # A pod may have been deleted since the snapshot.
            if (kind, error.code) != ("Pod", 404):
                raise
    return None
