"""Run a command under time and memory limits, and measure its time and peak memory.

On Linux a child inherits its parent's peak resident size. So this file runs as a small intermediate process that starts
the command, monitors it and prints its resource usage.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import psutil

ROOT = Path(__file__).parents[2]
# DuckDB stops at four fifths of the machine by itself, and then spills.
MEMORY_CAP = psutil.virtual_memory().total * 7 // 8
OVER_TIME = "over time"
OVER_MEMORY = "over memory"


class Usage(msgspec.Struct):
    """`error` is None, OVER_TIME, OVER_MEMORY, or a failed command's exit code and last line of stderr."""

    seconds: float = 0.0
    cpu: float = 0.0
    peak: int = 0
    error: str | None = None
    output: str = ""


def run(command: Sequence[object], timeout: float, env: Mapping[str, str] | None = None) -> Usage:
    """Run a command for at most `timeout` seconds, with `env` added to the environment."""
    launcher_command = [sys.executable, "-P", __file__, str(timeout), *map(str, command)]
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})}  # an installed package has its byte code
    report = subprocess.run(launcher_command, env=env, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return msgspec.json.decode(report.stdout, type=Usage)


def _watch(command: list[str], timeout: float) -> Usage:
    usage = Usage()
    ended = threading.Event()

    def check_limits() -> None:
        # Each check takes milliseconds from a command that uses every core, so there is only one a second.
        while not usage.error and not ended.wait(min(1.0, start + timeout - time.perf_counter())):
            with contextlib.suppress(psutil.Error):  # a process may end while we look at it
                descendants = psutil.Process().children(recursive=True)
                usage.peak = max(usage.peak, sum(member.memory_info().rss for member in descendants))
            if usage.peak > MEMORY_CAP or time.perf_counter() - start > timeout:
                usage.error = OVER_MEMORY if usage.peak > MEMORY_CAP else OVER_TIME
                os.killpg(child.pid, signal.SIGKILL)

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, process_group=0)
        threading.Thread(target=check_limits, daemon=True).start()
        try:
            _, status, rusage = os.wait4(child.pid, 0)
            usage.seconds = time.perf_counter() - start
        finally:
            ended.set()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        usage.cpu = rusage.ru_utime + rusage.ru_stime
        usage.peak = max(usage.peak, rusage.ru_maxrss << 10)
        output.seek(0)
        errors.seek(0)
        usage.output = output.read(1 << 20)
        if (code := os.waitstatus_to_exitcode(status)) == -signal.SIGALRM:  # the command's own timer ended it
            usage.error = OVER_TIME
        elif code and not usage.error:
            usage.error = f"exit {code}: {errors.read().strip().rpartition(os.linesep)[2][:300]}"
    return usage


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_watch(sys.argv[2:], float(sys.argv[1]))))
