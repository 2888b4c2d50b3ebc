"""A FIMJob's status. The CRD's schema for it is generated from here."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from fimjob.spec.summary import Plan

Phase = Literal["Pending", "Running", "Suspended", "Succeeded", "Failed"]

EMPTY_RESULT = "The result is empty. Check the thresholds, and the conditions on the input."


class Reason(StrEnum):
    """The operator's own reasons. Others come from `fimjob.errors`, the kubelet and the Job controller."""

    STARTING = "Starting"
    RUNNING = "Running"
    COMPLETED = "Completed"
    SUSPENDED = "Suspended"
    QUEUED = "Queued"
    RESUMED = "Resumed"

    CLAIM_NOT_FOUND = "ClaimNotFound"
    SECRET_NOT_FOUND = "SecretNotFound"
    UNSCHEDULABLE = "Unschedulable"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    QUOTA_EXCEEDED = "QuotaExceeded"
    FORBIDDEN = "Forbidden"
    NODE_NOT_READY = "NodeNotReady"
    POD_FAILED = "PodFailed"
    POD_LOST = "PodLost"

    INVALID_INPUT = "InvalidInput"
    CLAIM_NOT_SHARED = "ClaimNotShared"
    OUT_OF_MEMORY = "OutOfMemory"
    BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    STARTUP_DEADLINE_EXCEEDED = "StartupDeadlineExceeded"
    NO_VERDICT = "NoVerdict"


class Cause(NamedTuple):
    """The `reason` and `message` of a job's phase."""

    reason: str
    message: str


class _StatusModel(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Status is written in camelCase, without the fields that are not set."""


class StatusCondition(_StatusModel, frozen=True):
    type: Annotated[str, Meta(description="Complete, Failed, Suspended or WorkersReady.")]
    status: Annotated[Literal["True", "False"], Meta(description="Whether the condition holds.")]
    reason: Annotated[str, Meta(description="Why, in one stable word.")]
    message: Annotated[str, Meta(description="Why, for people.")]
    last_transition_time: Annotated[datetime, Meta(description="When `status` last changed.")]
    observed_generation: Annotated[int, Meta(description="The metadata.generation that this was judged from.")]


class StatusProgress(_StatusModel, frozen=True):
    stage: Annotated[str, Meta(description="The stage that is running, or that ran last.")]
    percent: Annotated[int, Meta(description="How much of that stage is done.")]
    tasks_done: Annotated[int | None, Meta(description="Its finished tasks.")] = None
    tasks: Annotated[int | None, Meta(description="All its tasks so far.")] = None
    workers: Annotated[int | None, Meta(description="Pod 0 and the pods that it hears from.")] = None


class StatusResult(_StatusModel, frozen=True):
    baskets: Annotated[int | None, Meta(description="How many baskets were read.")] = None
    rows: Annotated[int | None, Meta(description="How many rows the result has.")] = None
    path: Annotated[str | None, Meta(description="Where it lies.")] = None
    reused: Annotated[bool, Meta(description="The output already held it, so nothing was mined.")] = False


class Status(_StatusModel, frozen=True):
    """What has become of the job."""

    phase: Annotated[Phase | None, Meta(description="Where the job stands. Succeeded and Failed are final.")] = None
    reason: Annotated[str, Meta(description="Why it is in that phase, or what holds it up, in one stable word.")] = ""
    message: Annotated[str, Meta(description="The same, for people.")] = ""
    observed_generation: Annotated[int, Meta(description="The metadata.generation that was last acted on.")] = 0
    conditions: Annotated[tuple[StatusCondition, ...], Meta(description="Complete and Failed are as on a Job.")] = ()
    job_name: Annotated[str | None, Meta(description="The batch/v1 Job that runs the pods.")] = None
    planned_workers: Annotated[
        int | None, Meta(description="The workers.count that the job started with, for which its work is divided.")
    ] = None
    start_time: Annotated[datetime | None, Meta(description="When the job was first seen, or last resumed.")] = None
    completion_time: Annotated[datetime | None, Meta(description="When it succeeded or failed.")] = None
    plan: Annotated[Plan | None, Meta(description="How pod 0 divided the work.")] = None
    progress: Annotated[StatusProgress | None, Meta(description="How far the job is.")] = None
    warnings: Annotated[tuple[str, ...], Meta(description="What is odd in the input, the options or the result.")] = ()
    result: Annotated[StatusResult | None, Meta(description="What a job that succeeded has written.")] = None
