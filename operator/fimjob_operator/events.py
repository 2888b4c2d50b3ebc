"""Reports changes of a job's status in Kubernetes events, the log and the metrics."""

import logging

from fimjob.kube.api import Api, ApiError
from fimjob_operator import metrics
from fimjob_operator.snapshot import Snapshot
from fimjob_operator.status import EMPTY_RESULT, Reason, Status

NORMAL_REASONS = (Reason.STARTING, Reason.RUNNING, Reason.COMPLETED, Reason.SUSPENDED, Reason.QUEUED)
MAX_EVENT_MESSAGE_LENGTH = 1024

logger = logging.getLogger(__name__)


def report_status_change(api: Api, snapshot: Snapshot, old_status: Status, new_status: Status) -> None:
    """Report new warnings, and a changed phase or reason, after the status has been written."""
    for warning in new_status.warnings:
        if warning not in old_status.warnings:
            _record_event(api, snapshot, "Warning", "EmptyResult" if warning == EMPTY_RESULT else "Note", warning)
    if (new_status.phase, new_status.reason) == (old_status.phase, old_status.reason):
        return
    _record_event(
        api,
        snapshot,
        "Normal" if new_status.reason in NORMAL_REASONS else "Warning",
        new_status.reason,
        new_status.message,
    )
    if new_status.completion_time:
        metrics.record_finished_job(snapshot.fimjob["metadata"]["namespace"], new_status)


def _record_event(api: Api, snapshot: Snapshot, event_type: str, reason: str, message: str) -> None:
    metadata = snapshot.fimjob["metadata"]
    reference = {key: metadata[key] for key in ("namespace", "name", "uid")}
    logger.info(message, extra={"fimjob": reference, "reason": reason})
    event = {
        "metadata": {"generateName": f"{metadata['name']}-"},
        "involvedObject": {"apiVersion": snapshot.fimjob["apiVersion"], "kind": snapshot.fimjob["kind"], **reference},
        "type": event_type,
        "reason": reason,
        "message": message[:MAX_EVENT_MESSAGE_LENGTH],
        "source": {"component": "fimjob-operator"},
        "firstTimestamp": snapshot.now.isoformat(),
        "lastTimestamp": snapshot.now.isoformat(),
        "count": 1,
    }
    try:
        api.create("Event", event)
    except ApiError as error:
        # The status has the same information, so a failed event is not retried.
        logger.warning("could not record an event: %s", error, extra={"fimjob": reference})
