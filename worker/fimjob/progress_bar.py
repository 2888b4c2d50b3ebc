"""A progress bar for long work: on standard error if that is a terminal, and under the cell in a notebook."""

import html
import shutil
import sys
import threading
import time
from functools import cache
from typing import Any, Self

lazy from tqdm import tqdm

from fimjob.runtime.listener import Listener

_DELAY_SECONDS = 1.0
_FORMAT = "{desc}: {percentage:3.0f}% |{bar}| {elapsed} so far, {remaining} left"


class ProgressBar(Listener):
    """Shows every stage except `hide`, once the job has run for a second. Leaving the `with` block erases the bar."""

    def __init__(self, *, hide: str = "") -> None:
        self._hide = hide
        self._cell = _NotebookOutput() if _is_notebook() else None
        self._is_visible = self._cell is not None or (sys.stderr is not None and sys.stderr.isatty())
        self._start = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def on_stage_start(self, stage: str, task_count: int) -> None:
        self.clear()

    def on_progress(self, stage: str, done: float) -> None:
        if done >= 1 or stage == self._hide:
            self.clear()
        elif self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif self._is_visible and time.monotonic() - self._start > _DELAY_SECONDS:
            # Some terminals give their size as zero, and tqdm would then hide the bar.
            columns, lines = shutil.get_terminal_size()
            bar_options: dict[str, Any] = {"ncols": min(columns - 1, 79), "nrows": lines, "bar_format": _FORMAT}
            bar_options |= {"file": self._cell, "position": 0} if self._cell else {}
            self._bar = _create_bar_class()(desc=stage, total=1, initial=done, leave=False, miniters=0, **bar_options)

    def clear(self) -> None:
        """Remove the bar. The next report of progress draws it again."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None


@cache
def _create_bar_class() -> Any:
    """Subclass tqdm with a thread lock. Its default lock starts a process, which warns of a leak after `os._exit`."""
    bar_class: Any = type("ThreadLockedBar", (tqdm,), {})
    bar_class.set_lock(threading.RLock())
    return bar_class


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _NotebookOutput:
    """Takes a terminal's place: each line that is written replaces the last, in one output of the running cell.

    That needs no widget extension, and unlike standard error it is not coloured as a failure and leaves nothing behind.
    """

    encoding = "utf-8"

    def __init__(self) -> None:
        self._output: Any = None

    def write(self, text: str) -> None:
        line = text.strip()
        mime_bundle = (
            {"text/plain": line, "text/html": f"<pre>{html.escape(line)}</pre>"} if line else {"text/plain": ""}
        )
        if self._output:
            self._output.update(mime_bundle, raw=True)
        else:
            self._output = sys.modules["IPython"].display.display(mime_bundle, raw=True, display_id=True)

    def flush(self) -> None:
        pass
