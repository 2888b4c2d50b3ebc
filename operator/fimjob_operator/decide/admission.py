"""Validates a FIMJob before any pod starts, for the constraints that the CRD's schema cannot express."""

from fimjob.errors import InvalidInput
from fimjob.spec.cluster import Volume
from fimjob.spec.job import Job
from fimjob.spec.loading.manifest import from_spec
from fimjob_operator.snapshot import Snapshot
from fimjob_operator.status import Cause, Reason

# Allows an output on an ephemeral volume, for jobs such as `helm test` that read only the status.
DISCARD_ANNOTATION = "fimjob.dev/discard-result"


def validate_fimjob(snapshot: Snapshot) -> Job | Cause:
    """Return the parsed spec, or the cause of its rejection."""
    try:
        job = from_spec(snapshot.fimjob["spec"])
        if snapshot.job is None:
            _validate_paths(job, snapshot.fimjob["metadata"].get("annotations", {}).get(DISCARD_ANNOTATION) == "true")
    except InvalidInput as error:
        return Cause(Reason.INVALID_INPUT, str(error))
    return job


def find_storage_error(snapshot: Snapshot, job: Job) -> Cause | None:
    """Report the first missing claim, or the first volume that the workers cannot share."""
    has_multiple_workers = job.workers.count > 1
    for field, path in _list_written_paths(job):
        if has_multiple_workers and (volume := job.find_volume(path)) and volume.is_scratch:
            message = f"{field} {path!r} is on a per-pod volume, which {job.workers.count} workers cannot share"
            return Cause(Reason.INVALID_INPUT, message)
    for name, claim in snapshot.claims.items():
        if claim is None:
            return Cause(Reason.CLAIM_NOT_FOUND, f"there is no PersistentVolumeClaim {name!r} in this namespace")
        modes = claim.get("status", {}).get("accessModes") or claim["spec"]["accessModes"]
        if has_multiple_workers and not {"ReadWriteMany", "ReadOnlyMany"} & set(modes):
            return Cause(
                Reason.CLAIM_NOT_SHARED,
                f"claim {name!r} is {' and '.join(modes)}, so {job.workers.count} workers cannot share it; "
                "use a ReadWriteMany claim, or s3:// paths, or workers.count: 1",
            )
    return None


def _validate_paths(job: Job, may_discard: bool) -> None:
    """Require every path to be a URL or on a volume, and the output to be writable and persistent."""
    for path in job.input_paths:
        _require_volume(job, "spec.input.path" if path in job.input.paths else "the input", path)
    for field, path in _list_written_paths(job):
        volume = _require_volume(job, field, path)
        if volume and (volume.read_only or volume.config_map_name or volume.secret_name):
            raise InvalidInput(f"{field} {path!r} is on a read-only volume")
        if volume and volume.is_scratch and field == "spec.output.path" and not may_discard:
            raise InvalidInput(
                f"{field} {path!r} is on {'an emptyDir' if volume.empty_dir else 'an ephemeral volume'}, "
                "so the result would be lost with its pod; use a claim, or an s3:// or gs:// URL"
            )


def _list_written_paths(job: Job) -> list[tuple[str, str]]:
    paths_by_field = (("spec.output.path", job.output.path), ("spec.workDir", job.work_dir))
    return [(field, path) for field, path in paths_by_field if path]


def _require_volume(job: Job, field: str, path: str) -> Volume | None:
    if (volume := job.find_volume(path)) is None and "://" not in path:
        raise InvalidInput(f"{field} {path!r} is neither under a mountPath of spec.volumes nor an s3:// or gs:// URL")
    return volume
