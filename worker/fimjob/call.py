"""One call from Python: its arguments become a job, and the job's rows a `Result`."""

import logging
import numbers
import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import ExitStack
from typing import Any

from fimjob.messages import format_choices
from fimjob.progress_bar import ProgressBar
from fimjob.result import Result
from fimjob.spec.job import INPUT_ROWS_OPTIONS, Job
from fimjob.spec.joins import JoinClause, parse_join_keys
from fimjob.spec.loading.options import Option, build_job, get_options, parse_number_option
from fimjob.spec.option_names import format_errors_for, format_option_names
lazy from fimjob.io.input.python.labels import DataWithJoins, DataWithLabels, DataWithRows
lazy from fimjob.io.output.temporary import create_result_directory
lazy from fimjob.runtime.execute import execute
lazy from fimjob.stages.write import ReadableDestination, create_destination
lazy from fimjob.stages.write.memory import MemoryDestination

_LOG = logging.getLogger("fimjob")


class _LoggingListener(ProgressBar):
    """Logs notes, and keeps warnings for `call` to issue, so that they point at the caller's line."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []

    def on_note(self, text: str, warning: bool) -> None:
        if warning:
            self.warnings.append(format_option_names(text, "python"))
        elif _LOG.isEnabledFor(logging.INFO):
            _LOG.info("%s", format_option_names(text, "python"))


def call(job_kind: str, /, data: Any, shared: dict[str, Any], **job_arguments: Any) -> Result:
    """Run the job that the arguments of a function in `fimjob.api` describe."""
    job_options = get_options(job_kind)
    if unknown := sorted(shared.keys() - job_options.keys()):
        raise TypeError(f"{job_kind}() has no option {unknown[0]!r}{format_choices(unknown[0], list(job_options))}")
    path = _parse_paths(data)
    rows = job_arguments.pop(INPUT_ROWS_OPTIONS[job_kind]) if job_kind in INPUT_ROWS_OPTIONS else None
    rows_path = os.fsdecode(rows) if isinstance(rows, str | os.PathLike) else None
    with format_errors_for("python"), _LoggingListener() as listener:
        data = _unwrap_result(data) if path is None else None
        joins = list(_iter_joins(shared.pop("join", None)))
        shared["join"] = [entry for entry in joins if isinstance(entry, str)]
        if objects := [(position, *entry) for position, entry in enumerate(joins) if not isinstance(entry, str)]:
            data = DataWithJoins(data, objects)
        if rows is not None and rows_path is None:
            data = DataWithRows(data, _unwrap_result(rows))
        if not isinstance(shared.get("labels"), str | os.PathLike | None):
            data = DataWithLabels(data, shared.pop("labels"), _to_scalar(shared.pop("labels_key", None)))
        option_values = (
            (job_options[name], value) for name, value in (job_arguments | shared).items() if value is not None
        )
        job = build_job(
            job_kind,
            path,
            {option.name: _to_builtin(option, value) for option, value in option_values},
            input_rows_path=rows_path,
        )
        result = _run(job, data, listener)
    for text in listener.warnings:
        warnings.warn(text, stacklevel=3)
    return result


def _run(job: Job, data: Any, listener: _LoggingListener) -> Result:
    """Execute `job`. A temporary result directory, if one is needed, is removed when the `Result` is finalized."""
    with ExitStack() as cleanup:
        destination: ReadableDestination = MemoryDestination(lambda: cleanup.enter_context(create_result_directory()))
        if job.output.path is not None:
            destination = create_destination(job)
        result = Result(destination.open_rows(execute(job, destination, data, listener))._replace(path=job.output.path))
        weakref.finalize(result, cleanup.pop_all().close)
        return result


def _unwrap_result(value: Any) -> Any:
    """The engine takes the `ResultData` of a `Result`. The caller's reference keeps its temporary files alive."""
    return value.data if isinstance(value, Result) else value


def _iter_joins(value: Any, keys: str | None = None) -> Iterator[str | tuple[JoinClause, Any]]:
    """Yield each entry of `join`: as the option's text if its table is a path, else as its keys and its object."""
    if isinstance(value, str | os.PathLike):
        yield os.fsdecode(value) + (f" on {keys}" if keys else "")
    elif keys is None and isinstance(value, Mapping):
        for table_keys, table in value.items():
            yield from _iter_joins(table, str(table_keys))
    elif keys is None and isinstance(value, list | tuple):
        for entry in value:
            yield from _iter_joins(entry)
    elif value is not None:
        yield JoinClause("") if keys is None else parse_join_keys("", keys), value


def _parse_paths(data: Any) -> str | list[str] | None:
    """`data` as a path or a list of paths, or None if it holds the baskets themselves."""
    if isinstance(data, str | os.PathLike):
        return os.fsdecode(data)
    if isinstance(data, list | tuple) and data and all(isinstance(entry, str | os.PathLike) for entry in data):
        return [os.fsdecode(entry) for entry in data]
    return None


def _to_builtin(option: Option, value: Any) -> Any:
    """An argument as the plain data that the model takes."""
    if not option.is_repeated:
        return _to_scalar(value)
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        value = [value]
    return [_to_scalar(entry) for entry in (sorted(value, key=str) if isinstance(value, Set) else value)]


def _to_scalar(value: Any) -> Any:
    if type(value) in (int, str, bool):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, numbers.Number) and not isinstance(value, numbers.Integral):
        # Converting through text keeps a float32 of 0.3 from becoming 0.30000001192092896.
        return float(value) if isinstance(value, numbers.Rational) else parse_number_option(str(value))
    return value.item() if getattr(value, "ndim", None) == 0 else value
