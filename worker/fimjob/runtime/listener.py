"""How a running job reports what happens: to its caller through a `Listener`, and to a pod's log as JSON events."""

import json
import logging
import sys
from datetime import UTC, datetime

from fimjob.spec.option_names import format_option_names

_log = logging.getLogger("fimjob.events")


class Listener:
    """A base class that ignores everything. Every method is called on the caller's thread."""

    def on_note(self, text: str, warning: bool) -> None:
        """Report a message that the user should see."""

    def on_progress(self, stage: str, done: float) -> None:
        """Report the fraction of `stage` that is done. A stage over 0.1 s reports ten times a second, and last with
        1.0.
        """

    def on_stage_start(self, stage: str, task_count: int) -> None:
        """Report that `stage` starts with `task_count` tasks."""

    def on_task_finish(self, seconds: float) -> None:
        """Report that a task of the current stage has finished. `seconds` is 0 for a task restored from the journal."""


def log_event(name: str, **fields: object) -> None:
    """Log an event, if `log_to_stdout` was called. Never pass the job: its pod settings may hold credentials."""
    if _log.isEnabledFor(logging.INFO):
        _log.info(json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": name, **fields}))


def log_to_stdout() -> None:
    _log.addHandler(logging.StreamHandler(sys.stdout))
    _log.setLevel(logging.INFO)


class LogListener(Listener):
    """Logs notes and stages."""

    def on_note(self, text: str, warning: bool) -> None:
        log_event("warning" if warning else "note", message=format_option_names(text, "manifest"))

    def on_stage_start(self, stage: str, task_count: int) -> None:
        log_event("stage", stage=stage, tasks=task_count)
