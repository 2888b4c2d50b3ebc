"""These tests run real processes under a memory limit and measure them from outside. They run only when named."""

import subprocess
import sys
from typing import NamedTuple

import pytest

MIB = 1 << 20
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024

# Linux counts a parent's resident size in its child's peak, so a small process in between starts the measured one.
# It writes the peak to the file that its first argument names.
LAUNCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[2:])
with open(sys.argv[1], "w") as file:
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=file)
sys.exit(code if code >= 0 else 128 - code)
"""


class MeasuredProcess(NamedTuple):
    """A finished process. `peak` is its maximum resident set size in bytes, from getrusage."""

    code: int
    stdout: str
    stderr: str
    peak: int

    @property
    def peak_mib(self):
        return self.peak / MIB


@pytest.fixture
def run_measured_python(tmp_path, tmp_path_factory):
    """`run_measured_python("-c", code)` runs Python in `tmp_path`. `stdin` is the path of its standard input."""

    def run(*arguments, stdin=None):
        peak_file = tmp_path_factory.mktemp("peak") / "size"
        command = [sys.executable, "-S", "-c", LAUNCHER, peak_file, sys.executable, *map(str, arguments)]
        with open(stdin or "/dev/null", "rb") as source:
            process = subprocess.run(
                command, cwd=tmp_path, stdin=source, capture_output=True, text=True, errors="replace"
            )
        return MeasuredProcess(
            process.returncode, process.stdout, process.stderr, int(peak_file.read_text()) * PEAK_UNIT
        )

    return run


@pytest.fixture
def run_measured(run_measured_python):
    """`run_measured("pairs", "in.csv", "--memory", "384Mi", ...)` runs the fimjob command in `tmp_path`."""
    return lambda *arguments, stdin=None: run_measured_python("-m", "fimjob", *arguments, stdin=stdin)
