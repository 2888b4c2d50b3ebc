"""The operator's Prometheus metrics."""

from collections import Counter as Multiset
from collections.abc import Iterator
from typing import get_args

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fimjob.errors import FimjobError, NotEnoughMemory, StorageError, TooManyResults
from fimjob_operator.status import Phase, Reason, Status

FINISHED = Counter("fimjob_jobs_finished", "FIMJobs that have finished.", ["namespace", "phase", "reason"])
JOB_SECONDS = Histogram(
    "fimjob_job_duration_seconds",
    "Time from a job's start, or last resumption, to its end.",
    ["namespace"],
    buckets=(10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600),
)
RECONCILE_SECONDS = Histogram("fimjob_reconcile_duration_seconds", "Duration of one reconcile of a FIMJob.")
RECONCILE_ERRORS = Counter("fimjob_reconcile_errors", "Reconciles that failed and will be retried.")

FAILURE_REASONS = (
    *(error.reason for error in (FimjobError, NotEnoughMemory, StorageError, TooManyResults)),
    Reason.INVALID_INPUT,
    Reason.CLAIM_NOT_SHARED,
    Reason.BACKOFF_LIMIT_EXCEEDED,
    Reason.DEADLINE_EXCEEDED,
    Reason.STARTUP_DEADLINE_EXCEEDED,
    Reason.NO_VERDICT,
)


def record_finished_job(namespace: str, status: Status) -> None:
    FINISHED.labels(namespace, status.phase, status.reason).inc()
    if status.start_time and status.completion_time:
        JOB_SECONDS.labels(namespace).observe((status.completion_time - status.start_time).total_seconds())


class JobGauges(Collector):
    """Gauges for the existing FIMJobs. A job's series are removed when it is deleted."""

    def __init__(self) -> None:
        self._namespaces: set[str] = set()
        self._jobs: dict[tuple[str, str], Status] = {}

    def add_namespace(self, namespace: str) -> None:
        """Initialize its counters to 0, because Prometheus sees no increase in a counter that first appears as 1."""
        if namespace not in self._namespaces:
            self._namespaces.add(namespace)
            JOB_SECONDS.labels(namespace)
            FINISHED.labels(namespace, "Succeeded", Reason.COMPLETED)
            for reason in FAILURE_REASONS:
                FINISHED.labels(namespace, "Failed", reason)

    def update(self, key: tuple[str, str], status: Status) -> None:
        """`key` is the job's namespace and name."""
        self.add_namespace(key[0])
        self._jobs[key] = status

    def remove_job(self, key: tuple[str, str]) -> None:
        self._jobs.pop(key, None)

    def remove_all_except(self, keys: set[tuple[str, str]]) -> None:
        self._jobs = {key: status for key, status in self._jobs.items() if key in keys}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"fimjob_{name}", description, labels=["namespace", *labels])

        totals = create_gauge("jobs", "FIMJobs that exist.", "phase")
        states = create_gauge("job_status", "1 for each FIMJob, with its phase and reason.", "name", "phase", "reason")
        completion_times = create_gauge(
            "job_completion_timestamp_seconds", "When a FIMJob succeeded or failed.", "name"
        )
        rows = create_gauge("job_rows", "The rows of a FIMJob's result.", "name")
        phase_counts: Multiset[tuple[str, str]] = Multiset()
        # A scrape runs on a separate thread, so it iterates over copies.
        for (namespace, name), status in self._jobs.copy().items():
            phase = status.phase or "Pending"
            phase_counts[namespace, phase] += 1
            states.add_metric([namespace, name, phase, status.reason or Reason.STARTING], 1)
            if status.completion_time:
                completion_times.add_metric([namespace, name], status.completion_time.timestamp())
            if status.result and status.result.rows is not None:
                rows.add_metric([namespace, name], status.result.rows)
        for namespace in self._namespaces.copy():
            for phase in get_args(Phase):
                totals.add_metric([namespace, phase], phase_counts[namespace, phase])
        yield from (totals, states, completion_times, rows)
