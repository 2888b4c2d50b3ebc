"""Measure a Python call or a whole command, each in a process of its own."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from benchmarks.data import datasets
from benchmarks.harness import process
from benchmarks.harness.child import RunRequest
from benchmarks.harness.digest import digest_parquet
from benchmarks.harness.records import Record, repeat
from fimjob.spec.summary import Summary, decode_summary

# The time allowed for loading the input and checking the rows, in addition to the timeout of a call.
_UNTIMED_SECONDS = 600


@contextmanager
def create_scratch_directory(parent_directory: Path | None = None) -> Iterator[Path]:
    """Yield an empty temporary directory, by default on the disk that holds the data."""
    with tempfile.TemporaryDirectory(
        prefix="scratch-", dir=parent_directory or datasets.get_data_directory()
    ) as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


def measure_call(request: RunRequest) -> Record:
    usage = process.run(request.build_command(), request.repeats * request.timeout + _UNTIMED_SECONDS)
    if usage.error == process.OVER_TIME:
        return Record(request.timeout, peak=usage.peak, error=usage.error)
    if usage.error:
        return Record(peak=usage.peak, error=usage.error)
    return msgspec.json.decode(usage.output.splitlines()[-1], type=Record)


def measure_command(command: Sequence[object], timeout: float, env: Mapping[str, str] | None = None) -> Record:
    usage = process.run(command, timeout, env)
    return Record(usage.seconds, usage.cpu, peak=usage.peak, error=usage.error)


def measure_with_digest(run: Callable[[Path], Record], repeats: int, parent_directory: Path | None = None) -> Record:
    """Repeat a run that writes Parquet to a given path, and add that result's digest and stage times."""
    with create_scratch_directory(parent_directory) as directory:
        output = directory / "run" / "result"

        def measure() -> Record:
            shutil.rmtree(output.parent, ignore_errors=True)
            output.parent.mkdir()
            return run(output)

        record = repeat(measure, repeats)
        if not record.error:
            record.rows, record.digest = digest_parquet(output)
            if summary := read_summary(output):
                record.stages = {stage.name: stage.seconds for stage in summary.stages}
                record.figures |= {name: value for name, value in summary.plan.items() if value is not None}
        return record


def measure_parquet_command(command: Callable[[Path], Sequence[object]], repeats: int, timeout: float) -> Record:
    """Measure the command that writes Parquet to a given path."""
    return measure_with_digest(lambda output: measure_command(command(output), timeout), repeats)


def read_summary(output: Path) -> Summary | None:
    """Return a result's summary, or None for a peer's output."""
    file = output / "_summary.json"
    return decode_summary(file.read_bytes(), str(file)) if file.exists() else None
