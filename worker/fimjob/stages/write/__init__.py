"""The last stage: converts chunks into result rows, and writes them to a `Destination`."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import to_numpy
from fimjob.io.output.formats.syntax import get_file_suffix
from fimjob.spec.job import Job
from fimjob.spec.summary import Summary, TopItem, describe_job
from fimjob.stages.prepare.items import load_item_table
from fimjob.stages.rows.row_sets import MaterializedColumns, ResultRows
from fimjob.stages.task import JobContext
from fimjob.stages.write.destination import Destination, ReadableDestination
from fimjob.stages.write.directory import DirectoryDestination
from fimjob.stages.write.file import FileDestination

__all__ = ["Destination", "ReadableDestination", "create_destination", "is_directory_output", "write_result"]

_TOP_ITEM_COUNT = 30


def is_directory_output(path: str) -> bool:
    """Whether the output `path` names a directory of Parquet parts, and not a single file."""
    return get_file_suffix(path) is None


def create_destination(job: Job) -> ReadableDestination:
    """Create the destination for `job.output.path`: a directory or a file."""
    if job.output.path is None:
        raise InvalidInput("`output` is required")
    return (
        DirectoryDestination(job, job.output.path)
        if is_directory_output(job.output.path)
        else FileDestination(job, job.output.path)
    )


def write_result(run: JobContext, rows: ResultRows, destination: Destination) -> Summary:
    """Write the rows, and return the summary that `destination.commit` takes."""
    summary = Summary(
        kind=rows.kind,
        baskets=rows.basket_count,
        rows=rows.row_count,
        min_count=rows.min_count,
        distinct_items=rows.items.distinct_count,
        frequent_items=0 if isinstance(rows.columns, MaterializedColumns) else rows.items.size,
        groups=rows.group_count,
        skipped_groups=rows.skipped_group_count,
        skipped_baskets=rows.skipped_basket_count,
        baseline_baskets=rows.baseline_basket_count,
        ordered=rows.is_ordered,
        ranking=rows.ranking,
        plan=msgspec.to_builtins(run.plan_statistics),
        job=describe_job(run.job, rows.window),
        top_items=_select_top_items(run, rows),
        popular_items=rows.popular_items,
    )
    destination.write(run, rows, summary)
    return summary


def _select_top_items(run: JobContext, rows: ResultRows) -> list[TopItem]:
    table = load_item_table(run, rows.items)
    min_count = (
        np.partition(table.counts, -_TOP_ITEM_COUNT)[-_TOP_ITEM_COUNT] if len(table.counts) > _TOP_ITEM_COUNT else 0
    )
    ids = (table.counts >= min_count).nonzero()[0]
    ids = ids[(-table.counts[ids]).argsort(kind="stable")[:_TOP_ITEM_COUNT]]
    labels = [None] * len(ids) if table.labels is None else _take_python_values(table.labels, ids)
    return list(map(TopItem, _take_python_values(table.values, ids), table.counts[ids].tolist(), labels, strict=True))


def _take_python_values(values: pa.Array, ids: NDArray[np.intp]) -> list[Any]:
    """Return the `values` at `ids` as Python objects. Arrow's `take` would dominate the time of a small job."""
    if pa.types.is_integer(values.type) and not values.null_count:
        return list(to_numpy(values)[ids].tolist())
    return [values[index].as_py() for index in ids.tolist()]
