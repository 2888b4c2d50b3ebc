"""CSV, TSV, FIMI and SPMF files."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice

import numpy as np

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_texts
from fimjob.io.input.detection.header import MAX_COMPARED_COLUMNS, MAX_TITLE_ROWS, find_header, is_plausible_data_row
from fimjob.io.input.detection.separator import (
    SAMPLE_WIDTH,
    Dialect,
    Record,
    build_separator_error,
    infer_separator,
    parse_records,
)
from fimjob.io.input.detection.shape import count_values, get_all_values
from fimjob.io.input.files.lines import LineReader, Part, TextChunk
from fimjob.io.input.formats.delimited.cells import (
    INVALID_CELL_PREFIX,
    LineCells,
    has_spaced_quote,
    parse_cells,
    parse_columns,
    parse_integers,
)
from fimjob.io.input.formats.delimited.preamble import Preamble
from fimjob.io.input.formats.delimited.quotes import find_stray_quote
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.table import SAMPLE_ROWS, ColumnBatch, InputTable, is_position, normalize_column_name
from fimjob.io.input.values import encode, normalize_text
from fimjob.plan.memory import Budget
from fimjob.spec.input import Input

# Arrow takes about 20 KiB for each column that it converts.
_MAX_ARROW_COLUMNS = 500
# The sample of a wide table ends after about this many cells.
_MAX_SAMPLE_CELLS = 5_000
# Every task receives a copy of the header's text.
_MAX_SHARED_HEADER_BYTES = 1 << 14


class TextTable(InputTable):
    """The separator, the header and the sample come from the `preamble`'s body."""

    needs_normalization = is_untyped = True

    def __init__(self, lines: LineReader, options: Input, dialect: Dialect | None) -> None:
        self.lines = lines
        self.source = str(lines.file)
        self.constants = lines.file.partition
        self.preamble = preamble = Preamble(lines, options.skip_rows, options.header_rows or 1)
        separator = "," if lines.file.is_sheet else options.delimiter or preamble.separator
        self.separator = separator or infer_separator(preamble.body, lines.file, dialect)
        self.is_localized = self.separator not in (",", " ") or lines.file.has_ambiguous_text
        self._is_space_inferred = not separator and self.separator == " "
        self._multiline = options.multiline or lines.file.is_sheet
        records = self._parse_sample()
        header_index, has_header = self._find_header([record.cells for record in records], options, dialect)
        self.has_header = bool(has_header)
        self.is_header_ambiguous = has_header is None
        self.first_row = records[header_index].cells if records else []
        self._start = preamble.start
        # The text of the header's rows, which concatenated files repeat.
        self._header_lines: list[bytes] = []
        if has_header:
            self._read_header(records, records[header_index].start, options.header_rows)
            return
        if (comment_index := self._find_commented_row(records, options)) is not None:
            preamble.restore_comments(comment_index)
            records = self._parse_sample()
            self._start = preamble.start
        self.sample = [record.cells for record in records]
        self.names = range(1, max(map(len, self.sample), default=0) + 1)

    def _parse(self, text: str, max_width: int = SAMPLE_WIDTH, start: int = 0) -> Iterator[Record]:
        try:
            yield from parse_records(text, self.separator, max_width, start)
        except csv.Error as error:
            raise self.lines.build_line_error(
                self.preamble.start, f"{error}; check `separator` and the quotes"
            ) from None

    def _parse_sample(self) -> list[Record]:
        """Parse the first rows that are not blank."""
        records = []
        cell_count = 0
        for record in self._parse(self.preamble.body):
            if any(record.cells):
                records.append(record)
                cell_count += len(record.cells)
            if len(records) >= SAMPLE_ROWS or (cell_count > _MAX_SAMPLE_CELLS and len(records) > 2 * MAX_TITLE_ROWS):
                break
        return records

    def _find_header(self, rows: list[list[str]], options: Input, dialect: Dialect | None) -> tuple[int, bool | None]:
        """Return the index of the first row below any title, and whether it is a header (None if ambiguous)."""
        if not rows or options.header is False:
            return 0, False
        if dialect and dialect.header:
            prefixes = [row[: len(dialect.header)] for row in rows[:MAX_TITLE_ROWS]]
            if (header := list(dialect.header)) in prefixes:
                return prefixes.index(header), True
        requested_names = [str(name) for name in options.columns if not is_position(name)]
        index, has_header = find_header(rows, requested_names)
        if options.header_rows:
            if set(map(normalize_column_name, requested_names)).isdisjoint(map(normalize_column_name, rows[index])):
                # A row of spanning names is as narrow as a title, but names more than the first column.
                index = next((other for other in range(index) if any(rows[other][1:])), index)
            return index, True
        if options.header:
            return index if has_header else 0, True
        row = rows[index]
        body = rows[index + 1 :]
        is_one_hot = options.layout == "one-hot" or options.present is not None
        if self.separator == " " and all(map(str.isdigit, row)) and not is_one_hot:
            has_header = False
        if not has_header and is_one_hot:
            # The items need names, so the first row is the header unless it resembles the others.
            is_data = is_plausible_data_row(row, body) and not set(row).isdisjoint(get_all_values(body))
            has_header = None if is_data or len(set(row)) < count_values(row) else True
        if dialect and has_header is None and not dialect.header:
            return 0, False
        if dialect and bool(has_header) != bool(dialect.header):
            raise InvalidInput(
                f"{self.source} seems to have {'a' if has_header else 'no'} header, unlike the rest; set `header`"
            )
        return index, has_header

    def _read_header(self, records: list[Record], start: int, header_rows: int | None) -> None:
        """Set `names` from the header at character `start` of the preamble's body, and `sample` from the rows below."""
        body = self.preamble.body
        header = list(islice(self._parse(body, len(body), start), header_rows or 1))
        names = normalize_text(from_texts(header[0].cells)).to_pylist()
        self.names = list(accumulate(names, lambda previous, name: name or previous)) if header_rows else names
        self.continuations = frozenset(index for index, name in enumerate(names) if name != self.names[index])
        self.sample = [record.cells for record in records if record.start >= header[-1].end]
        self._start += len(body[: header[-1].end].encode())
        self._header_lines = [
            body[record.start : record.end].rstrip(" \r\n").encode()
            for record in header
            if not is_plausible_data_row(record.cells[:SAMPLE_WIDTH], self.sample)
        ]

    def _find_commented_row(self, records: list[Record], options: Input) -> int | None:
        """Return the index of the first of the preamble's `comments` that is a row, such as `# 10 envelope,tea`."""
        comments = self.preamble.comments if self.separator != " " else []
        values = set(get_all_values([record.cells for record in records])) if comments else set()
        for index, line in enumerate(comments):
            first_cell, *other_cells = next(self._parse(line)).cells or [""]
            if first_cell in values or (options.header is False and other_cells):
                return index
            if not values.isdisjoint(other_cells):
                line_number = self.preamble.line_count - len(comments) + index + 1
                raise InvalidInput(
                    f"cannot infer whether {line.strip()[:60]!r} in {self.source} is a comment, since it shares a "
                    f"value with other rows; set `skip_rows={line_number}` if it is, or `header=false` if it is data"
                )
        return None

    def get_dialect(self) -> Dialect:
        if not self.has_header:
            return Dialect(self.separator, None)
        header_text = self.lines.read_head(self._start) if self._start <= _MAX_SHARED_HEADER_BYTES else b""
        return Dialect(self.separator, self.first_row[:MAX_COMPARED_COLUMNS], header_text)

    def parse_head(self) -> list[list[str]]:
        """Parse more of the first rows than `sample` has, including any header."""
        return [record.cells for record in self._parse(self.preamble.body) if any(record.cells)]

    def parse_tail(self) -> list[list[str]]:
        """Parse the last rows. There are none if the file is not seekable or its tail may be inside quotes."""
        tail = self.preamble.strip_comments(bytearray(self.lines.read_tail().encode())).decode()
        if any(line.count('"') % 2 for line in tail.splitlines()):
            return []
        return [record.cells for record in self._parse(tail) if any(record.cells)]

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        return self.lines.count_parts(4 * budget.segment_size, slot_count)

    def has_ordered_parts(self) -> bool:
        with self.lines.open() as stream:
            return stream.seekable()

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        width = len(self.names) if self.has_header else Counter(map(len, self.sample)).most_common(1)[0][0]
        width = max(width, max(columns) + 1)
        for chunk in self.iter_chunks(part, budget, width, columns):
            # Arrow supports neither runs of spaces as one separator nor a space before an opening quote.
            if self.separator == " " or (chunk.has_irregular_quotes and has_spaced_quote(chunk.text, self.separator)):
                cells = self._parse_all_rows(chunk, width)
                if np.diff(cells.offsets).max(initial=0) > width:
                    raise InvalidInput(f"{self.source} has a line with more than {width} values; check `separator`")
                yield ColumnBatch(cells.take_columns(columns), chunk.progress)
            elif re.search(rb"[^\r\n ]", chunk.text):
                # For a wide table, Arrow only validates the number of cells in each row.
                is_wide = len(columns) > _MAX_ARROW_COLUMNS
                parsed = parse_columns(self.lines, chunk, self.separator, columns[:1] if is_wide else columns, width)
                yield ColumnBatch(
                    self._parse_all_rows(chunk, width).take_columns(columns) if is_wide else parsed, chunk.progress
                )

    def _parse_all_rows(self, chunk: TextChunk, width: int) -> LineCells:
        """Parse the chunk's cells, and append its rows of `width` empty cells, which Arrow also keeps."""
        separator_pattern = re.escape(self.separator.encode())
        can_be_empty = self.separator != " " and width > 1
        empty_rows = (
            re.findall(rb"(?:^|[\r\n]) *(?:%b *){%d}(?=[\r\n])" % (separator_pattern, width - 1), chunk.text)
            if can_be_empty
            else []
        )
        offsets, values = self.split_cells(chunk)
        return LineCells(np.append(offsets, offsets[-1].repeat(len(empty_rows))), values)

    def iter_chunks(
        self, part: Part, budget: Budget, width: int | None = None, columns: Sequence[int] = ()
    ) -> Iterator[TextChunk]:
        """Yield the lines of `part`. `width` is the cell count of a table's rows, or None for baskets.

        A sheet must have valid cells in `used_columns`, or if that is not set, in `columns`.
        """
        used_columns = set(columns if self.used_columns is None else self.used_columns)
        used_columns = used_columns if self.lines.file.is_sheet else set()
        self._reject_invalid_cells([self.first_row], used_columns)
        size = max(256, 4 * budget.segment_size)
        for text, position, progress, has_irregular_quotes in self.lines.iter_chunks(
            size, self._start, part, self.separator
        ):
            if len(text) > max(2 * size, 1 << 20):
                budget.require_line(len(text), 12, self.source)
            if has_irregular_quotes:
                self._reject_stray_quote(text, position, width)
            text = self.preamble.strip_comments(text)
            for line in self._header_lines:
                if line in text:
                    text = bytearray(re.sub(rb"(?<![^\r\n])%b *(?=[\r\n])" % re.escape(line), b"", text))
            if used_columns and INVALID_CELL_PREFIX.encode() in text:
                self._reject_invalid_cells((row.cells for row in self._parse(text.decode(), len(text))), used_columns)
            yield TextChunk(text, position, progress, has_irregular_quotes)

    def _reject_invalid_cells(self, rows: Iterable[list[str]], columns: set[int]) -> None:
        for row in rows:
            for index, cell in enumerate(row):
                if index in columns and cell.startswith(INVALID_CELL_PREFIX):
                    raise InvalidInput(f"{self.source}: {cell.removeprefix(INVALID_CELL_PREFIX)}")

    def _reject_stray_quote(self, text: bytearray, position: int, width: int | None) -> None:
        if stray := find_stray_quote(text, self.separator, width, self._sampled_values, self._multiline):
            start, line_count, is_well_closed = stray
            hint = ", or set `multiline=true` if they are one" if is_well_closed else ""
            raise self.lines.build_line_error(
                position + start, f"a quote joins {line_count:,} lines into one value; remove it if it is stray{hint}"
            )

    @cached_property
    def _sampled_values(self) -> set[str]:
        return set(get_all_values(self.sample))

    def split_cells(self, chunk: TextChunk) -> LineCells:
        if self._is_space_inferred and (separators := [chr(byte) for byte in b',;|"' if byte in chunk.text]):
            raise build_separator_error(self.lines.file, separators[0], " ")
        return parse_cells(chunk, self.separator)

    def iter_baskets(self, chunk: TextChunk, budget: Budget) -> Iterator[RawBlock]:
        """Yield one basket per line, with every cell as an item."""
        if integers := parse_integers(chunk, self.separator):
            yield integers._replace(items=self.preamble.apply_item_names(integers.items))
            return
        for cells in self.split_cells(chunk).split_by_budget(budget):
            yield RawBlock(
                cells.offsets, self.preamble.apply_item_names(encode(cells.values, needs_normalization=True))
            ).drop_empty_baskets()
