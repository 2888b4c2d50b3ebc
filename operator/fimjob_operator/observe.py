"""Fills a `Snapshot` from the API server, without caching."""

from base64 import b64decode

from fimjob.cluster import contract
from fimjob.cluster.channel import Credentials, read_progress
from fimjob.kube.api import Api
from fimjob.spec.job import Job
from fimjob_operator.children.certificates import issue_credentials
from fimjob_operator.snapshot import (
    OWNER_LABEL,
    PREREQUISITE_KINDS,
    Object,
    Snapshot,
    get_child_name,
    get_completion_index,
    get_coordinator_address,
    is_running,
)


def observe_pods(api: Api, snapshot: Snapshot) -> None:
    """Read the Job before its pods, so that a complete Job without a pod 0 means that the pod was removed."""
    snapshot.job = api.get("Job", get_child_name(snapshot.fimjob))
    if snapshot.job:
        pods = api.list("Pod", labelSelector=f"{OWNER_LABEL}={snapshot.job['metadata']['uid']}")
        snapshot.pods = sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])


def observe_details(api: Api, snapshot: Snapshot, job: Job) -> None:
    """Read everything else that an unfinished job's children and status depend on."""
    name = get_child_name(snapshot.fimjob)
    if snapshot.job is None or snapshot.job["spec"]["completions"] < job.workers.count:
        claims = [volume.claim_name for volume in job.volumes if volume.claim_name]
        snapshot.claims = {claim: api.get("PersistentVolumeClaim", claim) for claim in claims}
    if snapshot.job is None:
        snapshot.missing_kinds = [kind for kind in PREREQUISITE_KINDS if api.get(kind, name) is None]
        snapshot.credentials = issue_credentials(snapshot.now) if "Secret" in snapshot.missing_kinds else {}
        return
    if sum(map(is_running, snapshot.pods)) < job.workers.count:
        pending_pods = sorted(
            (pod for pod in snapshot.pods if pod["status"]["phase"] == "Pending"), key=get_completion_index
        )
        snapshot.warnings = [
            event for resource in (snapshot.job, *pending_pods[:1]) for event in _list_warning_events(api, resource)
        ]
    if snapshot.coordinator and (secret := api.get("Secret", name)):
        snapshot.progress = _fetch_progress(snapshot.coordinator, secret)


def _list_warning_events(api: Api, resource: Object) -> list[Object]:
    events = api.list("Event", fieldSelector=f"type=Warning,involvedObject.uid={resource['metadata']['uid']}")
    return sorted(events, key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def _fetch_progress(pod: Object, secret: Object) -> contract.Progress | None:
    address = get_coordinator_address(pod)
    credentials = Credentials(*(b64decode(secret["data"][file]) for file in contract.TLS_FILES))
    return read_progress(address, credentials, timeout=1.0) if address else None
