"""What a finished job says about itself: the content of `_summary.json`.

Stored results must open in every later release, so fields are only ever added, each with a default.
"""

import hashlib
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from fimjob.errors import InvalidInput
from fimjob.spec.job import JOB_KINDS, Job
from fimjob.spec.window import Window
from fimjob.version import __version__

FORMAT_VERSION = 1

# An overwrite removes the files that a summary names, so a name must not escape the directory.
Part = Annotated[str, Meta(pattern=r"^[\w.-]+\.parquet$")]


class Plan(Struct, rename="camel"):
    """How the job was divided. Stages fill it in as they go, and the summary and a FIMJob's status show it."""

    beta: Annotated[float | None, Meta(description="β: the support above which a prefix is overfrequent.")] = None
    overfrequent_items: Annotated[int, Meta(description="Items with a support above β.")] = 0
    global_rounds: Annotated[int, Meta(description="Rounds that counted candidates on every segment.")] = 0
    local_shards: Annotated[int, Meta(description="Tasks that mined projections in memory.")] = 0
    row_ranges: Annotated[int, Meta(description="Tasks that counted pairs.")] = 0


class Stage(Struct, rename="camel", frozen=True):
    """One stage of the run. `peak_memory` is the largest resident size of any process so far, in bytes."""

    name: str
    seconds: float
    tasks: int = 0
    peak_memory: int = 0


class TopItem(Struct, frozen=True, omit_defaults=True):
    """One of the most frequent items."""

    item: int | str
    count: int
    name: str | None = None


class RecordedOptions(Struct, rename="camel", frozen=True):
    """The options of a finished job that readers of its result need. An option that was not set has its default."""

    basket_columns: list[int | str] = []
    item_column: list[int | str] | int | str | None = None
    item_pattern: str | None = None
    attribute_columns: list[int | str] = []
    group_by: list[int | str] = []
    level: int | str | None = None
    value_column: int | str | None = None
    distinct_column: int | str | None = None
    max_basket_size: int | None = None
    kind: str | None = None
    sort_by: str | None = None
    min_confidence: float | None = None
    min_expected: float | None = None
    max_lift: float | None = None
    max_adjusted_lift: float | None = None
    significance: float | None = None
    # None in a result of a release whose `significance` did not allow for basket size.
    adjust_for: str | None = None
    customer_column: int | str | None = None
    baseline: str | None = None
    within: str | None = None
    next_baskets: int | None = None
    escape_formulas: bool = True

    @property
    def window(self) -> Window | None:
        return Window.from_options(self.within, self.next_baskets)


class Summary(Struct, rename="camel", frozen=True, kw_only=True):
    """Everything about a result except its rows."""

    format_version: int = FORMAT_VERSION
    kind: str
    baskets: int
    rows: int
    min_count: int
    distinct_items: int = 0
    frequent_items: int = 0
    ordered: bool = False
    # The column by which the job ranks its rows: its `sort_by`, or the default.
    ranking: str | None = None
    # With `group_by`: the groups that were mined, and those that `min_group_size` skipped, with their baskets.
    groups: int | None = None
    skipped_groups: int | None = None
    skipped_baskets: int | None = None
    # With `baseline`: its baskets. `baskets` and `top_items` then count only the current ones.
    baseline_baskets: int | None = None
    plan: dict[str, Any] = {}
    job: dict[str, Any] = {}
    top_items: list[TopItem] = []
    # For rules: the most frequent items that may be a consequent, whatever the threshold, for `fill_popular`.
    popular_items: list[TopItem] = []

    # The runtime fills these in. `workers` counts the tasks that each worker did.
    seconds: float = 0.0
    peak_memory: int = 0
    stages: list[Stage] = []
    workers: dict[str, int] = {}
    notes: list[str] = []

    # A result directory's Parquet files, in order, and a digest of the job and input that produced them.
    parts: list[Part] = []
    identity: str | None = None

    @property
    def job_kind(self) -> str:
        """The kind of the job, which for `score` and `recommend` differs from the `kind` of its rows."""
        return next((kind for kind in JOB_KINDS if kind in self.job), self.kind)

    @property
    def row_noun(self) -> str:
        """What messages call a row."""
        return {"recommend": "recommendation", "evaluate": "method"}.get(self.job_kind, self.kind)

    @property
    def option_values(self) -> dict[str, Any]:
        """The input and mining options that the job set, by their names in a manifest."""
        return {**self.job.get("input", {}), **self.job.get(self.job_kind, {})}

    @property
    def options(self) -> RecordedOptions:
        return msgspec.convert(self.job.get("output", {}) | self.option_values, RecordedOptions)


class _Versioned(Struct, rename="camel"):
    format_version: int


def encode_summary(summary: Summary) -> bytes:
    return msgspec.json.format(msgspec.json.encode(summary)) + b"\n"


def decode_summary(data: bytes, source: str) -> Summary:
    """The summary in `data`, which was read from `source`."""
    try:
        version = msgspec.json.decode(data, type=_Versioned).format_version
        if version <= FORMAT_VERSION:
            return msgspec.json.decode(data, type=Summary)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"{source} is not the summary of a fimjob result: {error}") from None
    raise InvalidInput(
        f"{source} has formatVersion {version}, and fimjob {__version__} reads up to {FORMAT_VERSION}; upgrade fimjob"
    )


def describe_job(job: Job, window: Window | None = None) -> dict[str, Any]:
    """The job as a summary shows it: without the pods' settings, which may hold credentials."""
    spec = msgspec.to_builtins(job)
    recorded_keys = ("input", job.kind, "output", "threads", "beta", "maxResults", "workDir")
    described = {key: spec[key] for key in recorded_keys if key in spec}
    if (options := job.pairs or job.rules) and options.significance:
        # Recorded even as the default, because a result without this key was tested with `adjust_for=none`.
        described[job.kind]["adjustFor"] = options.adjust_for
    if window:  # A score job may have taken it from its rows.
        described[job.kind] |= msgspec.to_builtins(window)
    if workers := {key: value for key, value in spec.get("workers", {}).items() if key in ("count", "memory", "cpu")}:
        described["workers"] = workers
    return described


def compute_identity(job: Job, fingerprint: str | None) -> str | None:
    """A digest of all that decides a job's rows, or None where the input has no fingerprint."""
    if fingerprint is None:
        return None
    inputs = msgspec.to_builtins(
        [__version__, fingerprint, job.input, job.kind, getattr(job, job.kind), job.output.escape_formulas]
    )
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]
