"""Infers a text file's separator from its first lines, and parses those lines into a sample."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fimjob.errors import InvalidInput
from fimjob.io.input.files.listing import File
from fimjob.io.input.table import SAMPLE_ROWS
from fimjob.spec.input import SEPARATOR_NAMES

NAME_BY_SEPARATOR = {separator: name for name, separator in SEPARATOR_NAMES.items()}
# A sampled row is truncated to this many cells, because each takes about 60 bytes outside the memory budget.
SAMPLE_WIDTH = 1 << 15
_QUOTED_CELL = re.compile(r'(?:^|(?<=[,;\t|])) *"(?:[^"]|"")*"', re.MULTILINE)


class Dialect(NamedTuple):
    """The separator and header of the input's largest file. Its other files may be too short for inference."""

    separator: str
    header: Sequence[str] | None
    header_text: bytes = b""  # the start of the file, up to the end of its header


class Record(NamedTuple):
    """One parsed row: its trimmed cells, and the character range that it takes in the text."""

    cells: list[str]
    start: int
    end: int


def infer_separator(text: str, file: File, dialect: Dialect | None) -> str:
    """Return the separator of `text`, which is the start of `file`. `dialect` and the suffix are the fallbacks."""
    if dialect and file.content is not None:  # Concatenated files start with the dialect's header.
        return dialect.separator
    if separator := _find_dominant_separator(text, file):
        if dialect and dialect.separator == " " and not dialect.header:
            raise build_separator_error(file, separator, " ")
        return separator
    if dialect:
        return dialect.separator
    if file.suffix not in (".csv", ".tsv") or _is_space_separated_integers(text):
        return " "
    if re.search(r"\w +\w", text) and '"' not in text:
        raise build_separator_error(file, ",", " ")
    return "," if file.suffix == ".csv" else "\t"


def _is_space_separated_integers(text: str) -> bool:
    return bool(re.fullmatch(r"[-0-9 \t\r\n]*", text) and re.search(r"\d +-?\d", text))


def _find_dominant_separator(text: str, file: File) -> str | None:
    """Return the tab, semicolon, pipe or comma that occurs in the most lines. Raise if another is as plausible."""
    if _is_space_separated_integers(text) and file.suffix != ".tsv":
        return None
    unquoted = _QUOTED_CELL.sub("x", text) if '"' in text else text
    lines = re.split(r"[\r\n]+", unquoted, maxsplit=4 * SAMPLE_ROWS)[: 4 * SAMPLE_ROWS]
    lines = [line.strip(" ") for line in lines if line.strip()]
    # For each candidate, its count in each line that has it. The comma loses ties, as it also occurs inside values.
    counts = {char: [line.count(char) for line in lines if char in line] for char in "\t;|," if char in text}
    candidates = sorted((char for char in counts if counts[char]), key=lambda char: -len(counts[char]))
    if not candidates:
        return None
    separator = candidates[0]
    line_count = len(counts[separator])
    has_constant_count = counts[separator].count(counts[separator][-1]) >= 0.9 * line_count > 1
    is_regular = has_constant_count and line_count >= 0.9 * len(lines) - 3
    alternatives = [char for char in candidates[1:] if 2 * len(counts[char]) > line_count and not is_regular]
    if separator == {".csv": ",", ".tsv": "\t"}.get(file.suffix):
        alternatives = [char for char in alternatives if 10 * len(counts[char]) > 9 * line_count and separator == ","]
    elif file.suffix != ".csv" and sum(" " in line for line in lines) > 3 * line_count:
        alternatives.append(" ")
    if alternatives:
        raise build_separator_error(file, separator, alternatives[0])
    return separator


def build_separator_error(file: File, *candidates: str) -> InvalidInput:
    settings = " or ".join(f"`separator={NAME_BY_SEPARATOR.get(char, 'comma')}`" for char in candidates)
    return InvalidInput(f"cannot infer `separator` for {file}: more than one fits its lines. Set {settings}")


def parse_records(text: str, separator: str, max_width: int, start: int = 0) -> Iterator[Record]:
    """Parse the rows of `text` from `start` on, blank ones included, and truncate each to `max_width` cells."""
    end = start

    def consume_line(line: re.Match[str]) -> str:
        nonlocal end
        end = line.end()
        if end - line.start() <= max_width or (separator != " " and '"' in line[0]):
            return line[0]
        return separator.join(line[0].split(None if separator == " " else separator, max_width)[:max_width])

    lines = map(consume_line, re.compile(r"[^\r\n]*(?:\r\n?|\n)").finditer(text, start))
    rows = map(str.split, lines) if separator == " " else csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in rows:
        yield Record(list(map(str.strip, row[:max_width])), start, end)
        start = end
