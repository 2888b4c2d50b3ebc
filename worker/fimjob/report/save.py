"""Writes the rows of a view as a result file of their own."""

import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa
from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.arrow import coalesce_record_batches
from fimjob.io.output.columns import decode_batch
from fimjob.io.output.commit.file import create_sidecar, publish
from fimjob.io.output.formats.any_file import write_file
from fimjob.io.output.formats.syntax import SUFFIXES, get_file_suffix
from fimjob.io.output.formats.xlsx import load_xlsx_library, require_one_sheet
from fimjob.io.output.sorting import KEY, Sorter
from fimjob.io.output.temporary import create_result_directory
from fimjob.io.storage import open_directory
from fimjob.offsets import compute_offsets, split_range
from fimjob.report.sizes import compute_row_bytes
from fimjob.report.view import View, compute_sort_key
from fimjob.spec.summary import Summary
from fimjob.system.paths import is_url, resolve_real_path

_BATCH_BYTES = 2 << 20
# The buffer limit for upload parts, which allows objects of up to 300 GiB.
_UPLOAD_BYTES = 64 << 20


def save_view(
    view: View, source: str, path: str, *, top: int | None, overwrite: bool, escape_formulas: bool = True
) -> int:
    """Write the rows of the result at `source` that pass, or the `top` ones, in the view's order. Return how many."""
    if (suffix := get_file_suffix(path)) is None:
        raise InvalidInput(f"`output` must be a file that ends in {', '.join(SUFFIXES)}, and {path} is not")
    if suffix == ".txt" and view.groups:
        raise InvalidInput("FIMI text has no place for a row's group; choose another format for `output`")
    parent, name = os.path.split(path)
    directory = open_directory(parent or ".")
    exists_error = InvalidInput(f"{path} already exists; set `overwrite` to replace it, or choose another `output`")
    if _resolve_path(source) == _resolve_path(path) or (
        suffix == ".parquet" and _resolve_path(source) == _resolve_path(parent)
    ):
        raise InvalidInput(f"{path} would change the result that is being read; choose another `output`")
    if directory.exists(name) and not overwrite:
        raise exists_error
    match_count = sum(len(row_ids) for row_ids, _ in view.scan(view.result.columns.trailing_columns[:1]))
    row_count = min(match_count, top or match_count)
    if suffix == ".xlsx":
        load_xlsx_library()
        require_one_sheet(row_count)
    with ExitStack() as stack:
        sorter = Sorter(
            view.descending, _split_batch, functools.cache(lambda: stack.enter_context(create_result_directory()))
        )
        batches = coalesce_record_batches(
            _take_first_rows(sorter.sort(_iter_keyed_batches(view), match_count), row_count), _BATCH_BYTES
        )
        # The size of the file is not known, so an upload's parts are sized for rows of a kilobyte.
        pending_file = stack.enter_context(
            directory.create_pending_file(name, size=row_count << 10, memory=_UPLOAD_BYTES)
        )
        summary = _derive_summary(view, row_count, escape_formulas)
        write_file(pending_file.stream, suffix, view.schema, batches, summary, escape_formulas=escape_formulas)
        if not publish(
            directory,
            name,
            pending_file,
            None,
            create_sidecar(name, pending_file, summary, view.schema),
            replace=overwrite,
        ):
            raise exists_error
    return row_count


def _resolve_path(path: str) -> str:
    url = open_directory(path or ".").url
    return url if is_url(url) else resolve_real_path(url)


def _derive_summary(view: View, row_count: int, escape_formulas: bool) -> Summary | None:
    """The source's summary, if it has one. It loses its identity, since the job would not give these rows."""
    if not view.result.has_summary:
        return None
    job = view.result.summary.job
    job = job | {"output": job.get("output", {}) | {"escapeFormulas": escape_formulas}}
    return replace(view.result.summary, rows=row_count, ordered=True, parts=[], identity=None, job=job)


def _iter_keyed_batches(view: View) -> Iterator[pa.RecordBatch]:
    """The rows that pass, in small batches, each row with its sort key."""
    names = view.schema.names
    for _, columns in view.scan([*names, view.order]):
        for batch in _split_batch(pa.record_batch(columns, [*names, KEY]), _BATCH_BYTES):
            rows = decode_batch(batch.select(names)).cast(view.schema)
            yield rows.append_column(KEY, compute_sort_key(batch[KEY]))


def _split_batch(batch: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    return (
        batch[start:end] for start, end in split_range(0, len(batch), (compute_offsets(compute_row_bytes(batch)), size))
    )


def _take_first_rows(batches: Iterator[pa.RecordBatch], row_count: int) -> Iterator[pa.RecordBatch]:
    """The first rows in small batches, without their keys."""
    while row_count:
        batch = next(batches)[:row_count].drop_columns([KEY])
        row_count -= len(batch)
        yield from _split_batch(batch, _BATCH_BYTES)
