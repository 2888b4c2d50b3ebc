"""The template of a job's pods. It satisfies the `restricted` Pod Security level for every spec."""

import math
import posixpath
from datetime import date, datetime

import msgspec

from fimjob.cluster import contract
from fimjob.spec.cluster import POD_CPU, POD_MEMORY, ClusterOptions, Pod, Volume
from fimjob.spec.conditions import resolve_today
from fimjob.spec.job import Job
from fimjob.spec.quantity import parse_cpu, parse_memory
from fimjob_operator.snapshot import (
    ADDRESS_ANNOTATION,
    CHILD_LABEL,
    INDEX_ANNOTATION,
    JOB_LABEL,
    Object,
    Settings,
    get_child_name,
)

# By default, Kubernetes waits five minutes before it evicts the pods of an unreachable node.
NODE_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
NODE_TOLERATION_SECONDS = 30
KUEUE_PREFIX = "kueue.x-k8s.io/"
# Labels that would make Kueue manage each pod, and those that the Job controller sets itself.
RESERVED_LABEL_PREFIXES = (KUEUE_PREFIX, "batch.kubernetes.io/")
RESERVED_LABELS = ("job-name", "controller-uid")


def build_pod_template(fimjob: Object, job: Job, settings: Settings) -> Object:
    name = get_child_name(fimjob)
    pod_fields = msgspec.to_builtins(job.pod)
    volumes, mounts = _build_volumes_and_mounts(name, job.volumes)
    storage_request = {"ephemeral-storage": job.workers.ephemeral_storage} if job.workers.ephemeral_storage else {}
    pull_secrets = dict.fromkeys(
        [*(secret.name for secret in job.pod.image_pull_secrets), *settings.image_pull_secrets]
    )
    container = {
        "name": contract.CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": contract.COMMAND,
        "env": _build_environment(fimjob, job),
        **_select_fields(pod_fields, "envFrom"),
        "ports": [{"name": "tls", "containerPort": contract.PORT}],
        "resources": {"requests": compute_resources(job) | storage_request, "limits": compute_resources(job)},
        "volumeMounts": mounts,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spread_constraint = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {CHILD_LABEL: name}},
    }
    return {
        "metadata": {
            "labels": {**get_inherited_labels(fimjob), **job.pod.labels, JOB_LABEL: fimjob["metadata"]["name"]},
            "annotations": {"kubectl.kubernetes.io/default-container": contract.CONTAINER, **job.pod.annotations},
        },
        "spec": {
            "containers": [container],
            "volumes": volumes,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 10,
            "subdomain": name,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
                "fsGroupChangePolicy": "OnRootMismatch",
                **_select_fields(pod_fields, "runAsUser", "runAsGroup", "fsGroup"),
            },
            "tolerations": _build_tolerations(job.pod),
            "topologySpreadConstraints": [spread_constraint],
            **_select_fields(pod_fields, "serviceAccountName", "nodeSelector", "affinity", "priorityClassName"),
            "imagePullSecrets": [{"name": secret} for secret in pull_secrets],
        },
    }


def get_inherited_labels(fimjob: Object) -> dict[str, str]:
    """Return the FIMJob's labels that are copied to its Job and pods."""
    labels = fimjob["metadata"].get("labels", {})
    return {
        key: value
        for key, value in labels.items()
        if not (key.startswith(RESERVED_LABEL_PREFIXES) or key in RESERVED_LABELS)
    }


def _select_fields(fields: Object, *names: str) -> Object:
    return {name: fields[name] for name in names if fields.get(name) not in (None, {})}


def compute_resources(job: Job) -> dict[str, str]:
    """Compute each pod's resource limits, which are also its requests."""
    memory = parse_memory(job.workers.memory or POD_MEMORY)
    return {
        "memory": str(memory) if memory % 1024 else f"{memory // 1024}Ki",
        "cpu": f"{math.ceil(round(parse_cpu(job.workers.cpu or POD_CPU) * 1000, 3))}m",
    }


def _resolve_relative_dates(options: Object, today: date) -> Object:
    """Replace `today` in conditions by a fixed date, so that pods started after midnight read the same rows."""
    conditions = options.keys() & {"where", "basketWhere", "basketWhereNot"}
    resolved = options | {key: [resolve_today(text, today) for text in options[key]] for key in conditions}
    return resolved | ({"baseline": resolve_today(options["baseline"], today)} if options.get("baseline") else {})


def _build_environment(fimjob: Object, job: Job) -> list[Object]:
    name = get_child_name(fimjob)
    namespace = fimjob["metadata"]["namespace"]
    spec = {key: value for key, value in fimjob["spec"].items() if key not in ClusterOptions.__struct_encode_fields__}
    spec["input"] = _resolve_relative_dates(
        spec["input"], job.input.as_of or datetime.fromisoformat(fimjob["metadata"]["creationTimestamp"]).date()
    )
    # Finished tasks can be resumed only with the worker count that they were planned for.
    spec["workers"] = {
        "count": fimjob.get("status", {}).get("plannedWorkers", job.workers.count),
        **compute_resources(job),
    }
    index = {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX_ANNOTATION}']"}}
    return [
        # First, so that the job's own variables can refer to it.
        {"name": contract.INDEX_VARIABLE, "valueFrom": index},
        *msgspec.to_builtins(job.pod.env),
        # The kubelet would expand $(NAME) in an item or a path.
        *({"name": key, "value": value.replace("$", "$$")} for key, value in contract.encode_spec(spec).items()),
        {"name": contract.COORDINATOR_VARIABLE, "value": f"{name}-0.{name}.{namespace}.svc:{contract.PORT}"},
    ]


def _build_volumes_and_mounts(secret: str, job_volumes: tuple[Volume, ...]) -> tuple[list[Object], list[Object]]:
    address_directory, address_file = posixpath.split(contract.ADDRESS_FILE)
    address = {"path": address_file, "fieldRef": {"fieldPath": f"metadata.annotations['{ADDRESS_ANNOTATION}']"}}
    volumes: Object = {
        "tmp": {"emptyDir": {}},
        "tls": {"secret": {"secretName": secret}},
        "coordinator": {"downwardAPI": {"items": [address]}},
    }
    mounts: list[Object] = [
        {"name": "tmp", "mountPath": "/tmp"},
        {"name": "tls", "mountPath": contract.TLS_DIRECTORY, "readOnly": True},
        {"name": "coordinator", "mountPath": address_directory, "readOnly": True},
    ]
    for volume in job_volumes:
        # A claim that is mounted twice must still be one volume of the pod.
        aliases = (
            [other for other in job_volumes if other.claim_name == volume.claim_name] if volume.claim_name else [volume]
        )
        name = f"volume-{job_volumes.index(aliases[0])}"
        volumes[name] = _build_volume_source(volume, read_only=all(other.read_only for other in aliases))
        mounts.append({"name": name, **_select_fields(msgspec.to_builtins(volume), "mountPath", "subPath", "readOnly")})
    return [{"name": name, **source} for name, source in volumes.items()], mounts


def _build_volume_source(volume: Volume, read_only: bool) -> Object:
    if volume.claim_name:
        return {"persistentVolumeClaim": {"claimName": volume.claim_name, "readOnly": read_only}}
    if volume.config_map_name:
        return {"configMap": {"name": volume.config_map_name}}
    if volume.secret_name:
        return {"secret": {"secretName": volume.secret_name}}
    if volume.empty_dir:
        return {"emptyDir": {"sizeLimit": volume.size} if volume.size else {}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": volume.size}}}
    return {
        "ephemeral": {
            "volumeClaimTemplate": {"spec": claim | _select_fields(msgspec.to_builtins(volume), "storageClassName")}
        }
    }


def _build_tolerations(pod: Pod) -> list[Object]:
    tolerated_keys = {toleration.key for toleration in pod.tolerations if toleration.effect in (None, "NoExecute")}
    defaults = [
        {"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": NODE_TOLERATION_SECONDS}
        for taint in NODE_TAINTS
        if not tolerated_keys & {taint, None}
    ]
    return [*msgspec.to_builtins(pod.tolerations), *defaults]
