"""How a job runs on Kubernetes: its pods, its volumes and the conventions of a batch/v1 Job."""

import posixpath
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from fimjob.spec.model import Model
from fimjob.spec.quantity import parse_cpu

# What a worker gets on a cluster when the job does not say.
POD_MEMORY = "1Gi"
POD_CPU = 1
MAX_WORKERS = 1000

Size = Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])$", max_length=32)]
Optionally = Annotated[bool, Meta(description="Start the pod even if it does not exist.")]


class Workers(Model, frozen=True):
    """The pods that run the job. A local run takes only `memory` from here."""

    count: Annotated[
        int,
        Meta(ge=1, le=MAX_WORKERS, description="How many pods. Pod 0 coordinates, and works too. It can be changed."),
    ] = 1
    memory: Annotated[
        str | int | None,
        Meta(
            description=f"The most memory that each process may use, such as 512Mi. On a cluster the default is "
            f"{POD_MEMORY}; elsewhere it is the container's limit, or half of the machine's memory."
        ),
    ] = None
    cpu: Annotated[
        str | int | float | None,
        Meta(description=f"Each pod's CPU request and limit, such as 2 or 500m. The default is {POD_CPU}."),
    ] = None
    ephemeral_storage: Annotated[
        Size | None, Meta(description="Each pod's request for its node's disk, where an emptyDir lies, such as 20Gi.")
    ] = None

    def __post_init__(self) -> None:
        if self.cpu is not None:
            parse_cpu(self.cpu)


class Volume(Model, frozen=True):
    """A directory in every pod. Set one of `claimName`, `configMapName`, `secretName`, `emptyDir` and `ephemeral`."""

    mount_path: Annotated[str, Meta(pattern="^/.", description="Where it appears in the pods.")]
    claim_name: Annotated[
        str | None, Meta(description="A PersistentVolumeClaim. Several workers need a ReadWriteMany one.")
    ] = None
    config_map_name: Annotated[str | None, Meta(description="A ConfigMap, for a small input file.")] = None
    secret_name: Annotated[str | None, Meta(description="A Secret, for a key file or a certificate authority.")] = None
    empty_dir: Annotated[bool, Meta(description="Scratch space on the node's disk, which is lost with its pod.")] = (
        False
    )
    ephemeral: Annotated[bool, Meta(description="Scratch space on a new claim, which is deleted with its pod.")] = False
    size: Annotated[
        Size | None, Meta(description="The size of an ephemeral volume, or the limit of an emptyDir, such as 20Gi.")
    ] = None
    storage_class_name: Annotated[str | None, Meta(description="The class of an ephemeral volume.")] = None
    sub_path: Annotated[str | None, Meta(description="The directory of the volume to mount, in place of its root.")] = (
        None
    )
    read_only: Annotated[bool, Meta(description="Mount it read-only.")] = False

    @property
    def is_scratch(self) -> bool:
        """Whether each pod has one of its own, which goes with the pod."""
        return self.empty_dir or self.ephemeral


class Reference(Model, frozen=True):
    """An object in the job's namespace."""

    name: Annotated[str, Meta(description="The object's name.")]


class Source(Reference, frozen=True):
    """A Secret or ConfigMap in the job's namespace."""

    optional: Optionally = False


class Key(Reference, frozen=True):
    """One key of a Secret or ConfigMap in the job's namespace."""

    key: Annotated[str, Meta(description="The key.")]
    optional: Optionally = False


class ValueFrom(Model, frozen=True):
    """Where a variable's value comes from."""

    secret_key_ref: Annotated[Key | None, Meta(description="A key of a Secret.")] = None
    config_map_key_ref: Annotated[Key | None, Meta(description="A key of a ConfigMap.")] = None


class Env(Model, frozen=True):
    """An environment variable."""

    name: Annotated[str, Meta(description="The variable's name.")]
    value: Annotated[str | None, Meta(description="Its value. Keep credentials in a Secret instead.")] = None
    value_from: Annotated[ValueFrom | None, Meta(description="Where its value comes from.")] = None


class EnvFrom(Model, frozen=True):
    """A Secret or ConfigMap whose keys all become environment variables."""

    secret_ref: Annotated[Source | None, Meta(description="The Secret.")] = None
    config_map_ref: Annotated[Source | None, Meta(description="The ConfigMap.")] = None
    prefix: Annotated[str | None, Meta(description="Text to put before each key.")] = None


class Toleration(Model, frozen=True):
    """A taint that the pods tolerate."""

    key: Annotated[str | None, Meta(description="The taint's key. Without one, every taint matches.")] = None
    operator: Annotated[Literal["Equal", "Exists"] | None, Meta(description="How `value` is compared.")] = None
    value: Annotated[str | None, Meta(description="The taint's value.")] = None
    effect: Annotated[
        Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None, Meta(description="The taint's effect.")
    ] = None
    toleration_seconds: Annotated[int | None, Meta(description="How long a NoExecute taint is tolerated.")] = None


class Pod(Model, frozen=True):
    """Settings of the job's pods, with the names and meanings that they have in a Pod."""

    labels: Annotated[dict[str, str], Meta(description="Labels to add.")] = field(default_factory=dict)
    annotations: Annotated[dict[str, str], Meta(description="Annotations to add.")] = field(default_factory=dict)
    env: Annotated[tuple[Env, ...], Meta(description="Environment variables, such as AWS_REGION.")] = ()
    env_from: Annotated[tuple[EnvFrom, ...], Meta(description="Secrets and ConfigMaps to take variables from.")] = ()
    service_account_name: Annotated[
        str | None, Meta(description="The service account, for a cloud's workload identity. No API token is mounted.")
    ] = None
    node_selector: Annotated[dict[str, str], Meta(description="Labels that a node must have.")] = field(
        default_factory=dict
    )
    tolerations: Annotated[tuple[Toleration, ...], Meta(description="Taints that the pods tolerate.")] = ()
    affinity: Annotated[dict[str, Any], Meta(description="Scheduling constraints: see pod.spec.affinity.")] = field(
        default_factory=dict
    )
    priority_class_name: Annotated[str | None, Meta(description="The priority class.")] = None
    image_pull_secrets: Annotated[tuple[Reference, ...], Meta(description="Secrets to pull the image with.")] = ()
    run_as_user: Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description="The user id, if not 65532.")] = None
    run_as_group: Annotated[Annotated[int, Meta(ge=0)] | None, Meta(description="The id of the primary group.")] = None
    fs_group: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="A group that is given the files of the volumes.")
    ] = None


class ClusterOptions(Model, frozen=True):
    """The fields of a job that say where and when it runs. None of them changes its result."""

    workers: Annotated[Workers, Meta(description="How many pods run the job, and how large each is.")] = Workers()
    volumes: Annotated[tuple[Volume, ...], Meta(description="Directories to mount in every pod.")] = ()
    pod: Annotated[Pod, Meta(description="Settings of the pods, named as in a Pod.")] = Pod()
    suspend: Annotated[bool, Meta(description="Stop the pods. Finished work is kept for when the job resumes.")] = False
    backoff_limit: Annotated[
        int, Meta(ge=0, description="How many crashed pods are replaced. Evicted and lost ones do not count.")
    ] = 6
    active_deadline_seconds: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="Fail the job this long after it started or resumed.")
    ] = None
    startup_deadline_seconds: Annotated[
        int, Meta(ge=1, description="Fail the job if pod 0 has not started this long after it was created or resumed.")
    ] = 600
    ttl_seconds_after_finished: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="Delete the FIMJob and its pods this long after it finished. Its result stays."),
    ] = None

    def find_volume(self, path: str) -> Volume | None:
        """The volume on which a pod finds a path."""
        normalized_path = PurePosixPath(posixpath.normpath(path))
        matching_volumes = (volume for volume in self.volumes if normalized_path.is_relative_to(volume.mount_path))
        return max(matching_volumes, key=lambda volume: len(volume.mount_path), default=None)
