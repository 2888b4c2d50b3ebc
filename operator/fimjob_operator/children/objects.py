"""The objects that a FIMJob owns. Owner references remove them with it, so no finalizer is needed."""

from base64 import b64encode

from fimjob.cluster.contract import PORT
from fimjob.spec.job import Job
from fimjob_operator.children.pod import KUEUE_PREFIX, build_pod_template, get_inherited_labels
from fimjob_operator.snapshot import CHILD_LABEL, JOB_LABEL, Object, Settings, Snapshot, get_child_name

# The operator counts crashes itself, so the Job gets the maximum backoff limits.
NO_LIMIT = 2**31 - 1
OPERATOR_LABELS = {"app.kubernetes.io/name": "fimjob", "app.kubernetes.io/component": "operator"}


def build_children(snapshot: Snapshot, job: Job, settings: Settings) -> list[Object]:
    """Build the Secret, Service, NetworkPolicy and Job. The Job is last, because its pods need the others."""
    name = get_child_name(snapshot.fimjob)
    pod_labels = {CHILD_LABEL: name}
    operator_peer = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": settings.namespace}},
        "podSelector": {"matchLabels": OPERATOR_LABELS},
    }
    files = {file: b64encode(content).decode() for file, content in snapshot.credentials.items()}
    # A service mesh takes the protocol from the port, and would read one named "grpc" as plain text.
    service = {
        "clusterIP": "None",
        "selector": pod_labels,
        "publishNotReadyAddresses": True,
        "ports": [{"name": "tls", "appProtocol": "tls", "port": PORT}],
    }
    policy = {
        "podSelector": {"matchLabels": pod_labels},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {"matchLabels": pod_labels}}, operator_peer], "ports": [{"port": PORT}]}],
    }
    return [
        _build_owned_object(snapshot.fimjob, "v1", "Secret", type="kubernetes.io/tls", immutable=True, data=files),
        _build_owned_object(snapshot.fimjob, "v1", "Service", spec=service),
        _build_owned_object(snapshot.fimjob, "networking.k8s.io/v1", "NetworkPolicy", spec=policy),
        _build_batch_job(snapshot.fimjob, job, settings),
    ]


def is_queued(resource: Object) -> bool:
    """Whether the object has a Kueue queue label."""
    return f"{KUEUE_PREFIX}queue-name" in resource["metadata"].get("labels", {})


def build_limit_fields(job: Job) -> Object:
    """Build the Job's limit fields, which are kept in sync with the FIMJob while it runs."""
    return {"backoffLimit": NO_LIMIT, "activeDeadlineSeconds": job.active_deadline_seconds}


def _build_batch_job(fimjob: Object, job: Job, settings: Settings) -> Object:
    # There is no podFailurePolicy: with one, a pod on a lost node is never replaced.
    spec = {
        "completionMode": "Indexed",
        "completions": job.workers.count,
        "parallelism": job.workers.count,
        "successPolicy": {"rules": [{"succeededIndexes": "0"}]},
        "suspend": is_queued(fimjob),
        **build_limit_fields(job),
        # With this, the backoff delay is per index, and `decide.pods` resets it.
        "backoffLimitPerIndex": NO_LIMIT,
        "template": build_pod_template(fimjob, job, settings),
    }
    batch_job = _build_owned_object(fimjob, "batch/v1", "Job", spec=spec)
    labels = fimjob["metadata"].get("labels", {})
    kueue_labels = {key: value for key, value in labels.items() if key.startswith(KUEUE_PREFIX)}
    batch_job["metadata"]["labels"] = get_inherited_labels(fimjob) | kueue_labels | batch_job["metadata"]["labels"]
    return batch_job


def _build_owned_object(fimjob: Object, api_version: str, kind: str, **content: object) -> Object:
    owner = fimjob["metadata"]
    reference = {
        "apiVersion": fimjob["apiVersion"],
        "kind": fimjob["kind"],
        "name": owner["name"],
        "uid": owner["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {
        "name": get_child_name(fimjob),
        "labels": {JOB_LABEL: owner["name"], "app.kubernetes.io/managed-by": "fimjob"},
        "ownerReferences": [reference],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}
