"""The process in which one tool runs one workload. Its argument is a `RunRequest` as JSON."""

import gc
import resource
import signal
import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
lazy import pyarrow.parquet

from benchmarks.data import baskets
from benchmarks.harness.records import Record, repeat, time_function
from benchmarks.harness.workloads import Workload, make_workload
from benchmarks.peers.tools import TOOLS, Tool
lazy from benchmarks.harness.digest import digest


class RunRequest(msgspec.Struct):
    """A child process's task: mine `file` into Parquet at `output`, or time the Python call if `output` is None."""

    tool: str
    workload: Workload
    file: str
    output: str | None = None
    repeats: int = 1
    timeout: float = 0

    def build_command(self, module: str = "harness.child") -> list[object]:
        """Return the command that runs this request in `benchmarks.<module>`."""
        return [sys.executable, "-m", f"benchmarks.{module}", msgspec.json.encode(self).decode()]


def write_parquet(tool: Tool, request: RunRequest) -> None:
    data = baskets.read(Path(request.file))
    result = tool.mine(tool.prepare(data), request.workload)
    pyarrow.parquet.write_table(tool.tabulate(result, request.workload, data.size), request.output)


def time_call(tool: Tool, request: RunRequest) -> Record:
    warm_up = baskets.from_lengths(np.array([3, 2, 2, 1]), np.array([0, 1, 2, 0, 1, 0, 2, 3]))
    tool.mine(tool.prepare(warm_up), make_workload("", request.workload.kind, 2, 0.5))
    source = baskets.read(Path(request.file))
    data = tool.prepare(source)
    size = source.size
    del source
    result: Any = None

    def measure() -> Record:
        nonlocal result
        result = None
        signal.setitimer(signal.ITIMER_REAL, request.timeout)  # ends the process, even inside native code
        record, result = time_function(lambda: tool.mine(data, request.workload))
        signal.setitimer(signal.ITIMER_REAL, 0)
        return record

    record = repeat(measure, request.repeats)
    record.peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

    record.rows, record.digest = digest(tool.tabulate(result, request.workload, size).to_batches(1 << 18))
    return record


def main(request: RunRequest) -> None:
    if request.tool.startswith("pyfim"):
        gc.disable()  # the collector would repeatedly traverse its millions of result tuples
    if request.output:
        write_parquet(TOOLS[request.tool], request)
    else:
        print(msgspec.json.encode(time_call(TOOLS[request.tool], request)).decode())


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=RunRequest))
