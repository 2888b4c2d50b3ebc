"""Keeps the input consistent with how the input rows were mined: the same bins and the same level."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from fimjob.errors import FimjobError
from fimjob.io.input.python.labels import get_input_rows
from fimjob.io.input.table import normalize_column_name
from fimjob.io.output.stored.opening import read_stored_summary
from fimjob.io.output.stored.result_data import ResultData
from fimjob.io.scratch import Blob
from fimjob.spec.summary import RecordedOptions
from fimjob.stages.read.attributes.bins import BinRanges, collect_bin_ranges
from fimjob.stages.rows.extras import unpack_columns
from fimjob.stages.task import JobContext, Task, TaskContext


class FindRowBinRanges(Task[BinRanges], frozen=True):
    """Find the bin ranges of `columns` in `batches`, which are the `items` blobs of the `StoredRowBatch`es."""

    batches: list[Blob]
    columns: Sequence[str]

    def run(self, context: TaskContext) -> BinRanges:
        def iter_items() -> Iterator[pa.Array]:
            for batch in self.batches:
                context.check()
                yield unpack_columns(context.scratch.get(batch)[-1])[""]

        return collect_bin_ranges(iter_items(), self.columns)


def warn_of_omitted_options(run: JobContext, option_names: Sequence[str]) -> None:
    """Warn of each of `option_names` that is set in the job that mined the input rows, but not in this job.

    The omission is otherwise silent: category codes are often valid product codes too, so only the counts change.
    """
    mined_options = read_mined_options(run)
    options = run.job.input
    for name in option_names:
        value = getattr(mined_options, name)
        is_item_column = name == "level" and normalize_column_name(value or "") == normalize_column_name(
            options.single_item_column or ""
        )
        if value is not None and getattr(options, name) is None and not is_item_column:
            run.log_note(
                f"the given rows were mined with `{name}={value}`; set that here too, unless the input already "
                "reflects it",
                warning=True,
            )


def read_mined_options(run: JobContext) -> RecordedOptions:
    """Return the options of the job that mined the input rows, or the defaults if those have no summary."""
    rows = get_input_rows(run.data)
    path = run.job.input_rows_path
    if isinstance(rows, ResultData):
        return rows.summary.options
    with suppress(FimjobError):
        if path and (summary := read_stored_summary(path)):
            return summary.options
    return RecordedOptions()
