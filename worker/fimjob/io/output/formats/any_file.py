"""Writes plain batches of rows as a single file of any format."""

from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa

from fimjob.io.output.formats.arrow import write_arrow
from fimjob.io.output.formats.parquet import write_parquet
from fimjob.io.output.formats.syntax import SUMMARY_KEY
from fimjob.io.output.formats.text import create_line_format
from fimjob.io.output.formats.xlsx import write_xlsx
from fimjob.io.output.schema import ResultSchema
from fimjob.spec.summary import Summary, encode_summary


def write_file(
    stream: BinaryIO,
    suffix: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    summary: Summary | None,
    *,
    escape_formulas: bool = True,
) -> None:
    """Write decoded `batches` of a few MiB each in the format of `suffix`. A format with a footer stores `summary`
    there.
    """
    metadata = {SUMMARY_KEY: encode_summary(summary)} if summary else None
    if suffix == ".parquet":
        write_parquet(stream, schema, batches, 1, metadata)
    elif suffix == ".arrow":
        write_arrow(stream, schema, batches, metadata)
    elif suffix == ".xlsx":
        write_xlsx(stream, ResultSchema(schema.names).kind, schema, batches)
    else:
        lines = create_line_format(suffix, schema, escape_formulas=escape_formulas)
        stream.write(lines.header)
        for batch in batches:
            stream.write(lines.format_batch(batch))
