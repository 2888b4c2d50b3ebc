"""Runs a job, identically on a laptop and in pod 0: check the destination, mine, write, commit, clean up.

A job may take several attempts. Each is a `JobRun` that resumes from the longest journal of the earlier ones. They are
unrelated to the attempts of a `top_k` search, which all run inside one `JobRun`.
"""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Protocol, Self

from msgspec.structs import replace

from fimjob.errors import FimjobError, NotEnoughMemory, StorageError
from fimjob.io.input.files.listing import compute_fingerprint
from fimjob.io.output.commit.directory import WORK
from fimjob.io.scratch import BlobLost, Scratch, SharedScratch
from fimjob.io.storage import Directory, open_directory
from fimjob.runtime import codec, journal
from fimjob.runtime.arrow_threads import limit_arrow_threads
from fimjob.runtime.compilation import compile_missing_kernels
from fimjob.runtime.limits import compute_budget
from fimjob.runtime.listener import Listener, log_event
from fimjob.runtime.run import JobRun
from fimjob.runtime.work_directory import WorkDirectory
from fimjob.spec.job import Job
from fimjob.spec.summary import Summary, compute_identity
from fimjob.stages import write
from fimjob.stages.job import run_job
from fimjob.stages.write.destination import STAGE as WRITE_STAGE
from fimjob.system.memory import release_freed_memory
from fimjob.system.sources import get_source_digest
from fimjob.system.user_cache import get_user_cache
lazy from fimjob.stages.job.forecast import Forecast, compute_forecast

MAX_ATTEMPTS = 3


class WorkerPool(Protocol):
    """The worker processes of a job on a cluster."""

    @property
    def worker_count(self) -> int:
        """The number of processes to plan for, including this one."""

    def attach(self, run: JobRun, directory: Directory) -> None:
        """Add the workers' threads to the run's scheduler. The workers read its blobs from `directory`."""


class AttemptManager:
    """Starts a job's attempts and owns their work directory, which stays for a later process if
    `keeps_work_directory`.
    """

    def __init__(
        self,
        job: Job,
        data: Any,
        listener: Listener,
        worker_pool: WorkerPool | None = None,
        *,
        resume: bool = True,
        has_cache: bool = True,
    ) -> None:
        self.job = job
        self.listener = listener
        self.worker_pool = worker_pool
        self.budget = compute_budget(job, pod=worker_pool is not None, has_cache=has_cache)
        self.identity = compute_identity(job, compute_fingerprint(job)) if data is None and resume else None
        self.can_restart = self.identity is not None and worker_pool is None
        if self.can_restart and self.budget.threads == 1 and not self.budget.cache_bytes:
            self.budget = replace(self.budget, cores=1, has_cache=False)  # A restart would get the same budget.
        self.keeps_work_directory = False
        self._data = data
        self._resume = resume
        self._worker_count = worker_pool.worker_count if worker_pool else 1
        self._journal: journal.Journal | None = None
        self._has_adopted = False
        self._root = self._find_root()
        output = job.output.path and open_directory(job.output.path).url
        # Tasks depend on all of these, so a work directory is resumed only if none of them has changed.
        task_inputs = (self.identity, self.budget, self._worker_count, job.beta, job.max_results, get_source_digest())
        self._work_directory = WorkDirectory(
            self._root or open_directory(get_user_cache() / "work"),
            codec.compute_digest(ascii((compute_identity(job, ""), output, resume))),
            self.identity and codec.compute_digest(task_inputs),
            shared=worker_pool is not None,
            cached=self._root is None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        is_resumable = self._journal.is_resumable if self._journal else self._has_adopted
        # A stopped pod 0 never removes the directory, because its successor may already be using it.
        has_successor = self.worker_pool is not None and not isinstance(error, StorageError)
        self.keeps_work_directory = _is_retryable(error) and (is_resumable or has_successor)
        if self.keeps_work_directory and isinstance(error, StorageError):
            message = (
                f"The finished tasks are kept in {self._work_directory.url}. Run the job again to resume from there."
            )
            self.listener.on_note(message, False)
        self._work_directory.close(keep=self.keeps_work_directory, succeeded=error is None and self._resume)
        if self._root and not self.job.work_dir:
            self._root.remove_if_empty()

    @contextmanager
    def start_attempt(self) -> Iterator[JobRun]:
        """Start an attempt that replays the longest journal of the earlier attempts."""
        compile_missing_kernels(self.budget, self.listener)
        previous_directory = self._work_directory.acquire_previous()
        self._has_adopted = previous_directory is not None
        records = journal.read_longest_journal(previous_directory) if previous_directory else []
        scratch = (SharedScratch if self.worker_pool else Scratch)(
            self._work_directory.open, self.budget.cache_bytes, bool(self.identity)
        )
        if self.identity:
            self._journal = journal.Journal(
                self._work_directory.open,
                scratch,
                records,
                journal.POD_POLICY if self.worker_pool else journal.LOCAL_POLICY,
            )
        is_interrupted = False
        try:
            run = JobRun(self.job, self.budget, scratch, self._data, self.listener, self._journal, self._worker_count)
            with closing(run):
                if records:
                    log_event("resumed", tasks=len(records))
                    run.log_note(f"Resumed an earlier run, which had finished {len(records):,} tasks.")
                if self.worker_pool:
                    self.worker_pool.attach(run, self._work_directory.open())
                yield run
        except KeyboardInterrupt, StorageError:
            is_interrupted = True
            raise
        finally:
            if self._journal:
                self._journal.close(flush=is_interrupted or self.worker_pool is not None)

    def clear_journal(self) -> None:
        """Delete the journal, so that the next attempt starts from the beginning."""
        (self._work_directory.open() / "journal").clear()

    def _find_root(self) -> Directory | None:
        path = self.job.output.path
        if self.job.work_dir:
            return open_directory(self.job.work_dir)
        if path and write.is_directory_output(path):
            return open_directory(path) / WORK
        # Pods cannot use the user's cache, which is private to each pod and is lost with it.
        return open_directory(os.path.dirname(path) or ".") / WORK if path and self.worker_pool else None


def _is_retryable(error: BaseException | None) -> bool:
    """Return whether the same job could succeed later: after an interruption, a crash, a full disk or an outage."""
    if isinstance(error, StorageError):
        return not isinstance(error, BlobLost)
    return error is not None and not isinstance(error, FimjobError)


def execute(
    job: Job,
    destination: write.Destination | None = None,
    data: Any = None,
    listener: Listener | None = None,
    worker_pool: WorkerPool | None = None,
) -> Summary:
    """Run the job. `data` is the input if the job names no path, and `destination` replaces the job's output."""
    destination = destination or write.create_destination(job)
    has_cache = True
    while True:
        attempts = AttemptManager(job, data, listener or Listener(), worker_pool, has_cache=has_cache)
        try:
            with attempts, limit_arrow_threads(attempts.budget.threads):
                return _retry_until_committed(attempts, destination)
        except NotEnoughMemory:
            # Each thread has its own arrays by item, whose size is known only once the input has been read.
            # The last attempt gives one task all free memory, so that its error suggests the lowest limit that works.
            budget = attempts.budget
            if not (attempts.can_restart and has_cache and budget.has_cache):
                raise
            job = replace(job, threads=max(1, budget.threads // 2))
            has_cache = budget.threads // 2 > 1
            changes = [f"`threads={job.threads}`"] if budget.threads > 1 else []
            changes += [] if has_cache else ["no cache of intermediate data"]
            attempts.listener.on_note(f"A task needs more memory: starting again with {' and '.join(changes)}.", False)
        finally:
            if not attempts.keeps_work_directory:
                destination.discard()
        del attempts
        # The error and its frames form a cycle that references all of the attempt's memory.
        gc.collect()
        # Otherwise the next attempt would count the heap's free pages as the caller's data.
        release_freed_memory()


def estimate_job(job: Job, data: Any = None, listener: Listener | None = None) -> Forecast:
    """Estimate the job's resource use from one counting pass, without touching its output."""
    job_without_output = replace(job, output=replace(job.output, path=None))
    with (
        AttemptManager(job_without_output, data, listener or Listener(), resume=False) as attempts,
        attempts.start_attempt() as run,
    ):
        return compute_forecast(run)


def _retry_until_committed(attempts: AttemptManager, destination: write.Destination) -> Summary:
    """Run attempts until the destination holds the result.

    Storage also fails when another run of the job has finished and cleaned up, so each failure is followed by a check.
    """
    start = time.perf_counter()
    remaining_attempts = MAX_ATTEMPTS
    failure: StorageError | None = None
    while not (summary := destination.check(attempts.identity)):
        if failure and not remaining_attempts:
            raise failure
        run = None
        try:
            with attempts.start_attempt() as run:
                summary = _with_statistics(run_job(run, destination), run, time.perf_counter() - start)
            log_event("commit")
            return destination.commit(summary)
        except StorageError as error:
            # Neither a stream nor a Python object can be read twice, and rows sent down a pipe cannot be taken back.
            is_writing = run is not None and run.meter.stage == WRITE_STAGE
            if attempts.identity is None or (is_writing and attempts.job.output.path is None):
                raise
            is_blob_lost = isinstance(error, BlobLost)
            failure = error
            remaining_attempts = remaining_attempts - 1 if is_blob_lost or attempts.worker_pool else 0
            log_event("retry", message=str(error))
            if is_blob_lost:
                attempts.clear_journal()
    attempts.listener.on_note("The output already holds this job's result.", False)
    return summary


def _with_statistics(summary: Summary, run: JobRun, seconds: float) -> Summary:
    return replace(
        summary,
        seconds=round(seconds, 6),
        peak_memory=run.meter.get_peak_memory(),
        stages=list(run.meter.stages.values()),
        workers=dict(sorted(run.tasks_by_worker.items())),
        notes=list(run.notes),
    )
