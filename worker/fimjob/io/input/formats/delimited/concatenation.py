"""Concatenates small text files in memory, so that inference and the parser's setup run once for many files."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from fimjob.batching import coalesce_batches
from fimjob.io.input.detection.separator import Dialect
from fimjob.io.input.files.file import File
from fimjob.io.input.files.lines import LineReader, contains_irregular_quotes
from fimjob.io.scratch import Scratch
from fimjob.spec.input import Input


def concatenate_files(
    files: Sequence[File], dialect: Dialect, scratch: Scratch, options: Input, max_bytes: int
) -> Iterator[tuple[int, File]]:
    """Yield files with the same rows in the same order, each with the index of its first file in `files`.

    Consecutive files of one partition that start with `dialect.header_text` become one of about `max_bytes`.
    """

    def read_rows(file: File) -> bytes | None:
        """Return the text below the header, or None if the file must be read by itself."""
        if file.size >= max_bytes or file.is_sheet:
            return None
        text = LineReader(file, scratch, None if options.is_utf8 else options.encoding).read_head(2 * max_bytes)
        if len(text) >= max_bytes or not text.startswith(dialect.header_text):
            return None
        rows = text[len(dialect.header_text) :] + b"\n"
        # An unclosed quote would extend into the next file.
        return None if contains_irregular_quotes(bytearray(rows), dialect.separator) else rows

    entries = ((index, read_rows(file)) for index, file in enumerate(files))
    for _, group in groupby(entries, lambda entry: entry[0] if entry[1] is None else files[entry[0]].partition):
        for batch in coalesce_batches(group, max_bytes, lambda entry: len(entry[1] or b""), list):
            index, first_rows = batch[0]
            if first_rows is None:
                yield index, files[index]
            else:
                content = b"".join([dialect.header_text, *(rows or b"" for _, rows in batch)])
                yield index, replace(files[index], size=len(content), content=content)
