"""Detects a file's format and opens it as an `InputTable`."""

import re

from fimjob.errors import InvalidInput
from fimjob.io.input.detection.separator import Dialect
from fimjob.io.input.files.file import File
from fimjob.io.input.files.lines import LineReader
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.io.input.table import InputTable
from fimjob.io.scratch import Scratch
from fimjob.spec.input import Format, Input
lazy from fimjob.io.input.formats.arff import ArffTable
lazy from fimjob.io.input.formats.jsonl import JsonTable
lazy from fimjob.io.input.formats.parquet.lake_table import LakeTable
lazy from fimjob.io.input.formats.parquet.table import ParquetTable

# Each format's file extensions, and a pattern for its first bytes. A file that matches none is delimited text.
_SIGNATURES: dict[Format, tuple[tuple[str, ...], bytes]] = {
    "parquet": ((".parquet",), rb"PAR1[\x15\x00-\x1f]"),
    "xlsx": ((".xlsx", ".xlsm"), rb"PK\x03\x04"),
    "jsonl": ((".jsonl", ".ndjson", ".json"), rb'\s*(\{\s*"|\[\s*("|\]|-?\d+\s*(,|\]\s*[\r\n])))'),
    "arff": ((".arff",), rb"(?i)(\s*+%[^\r\n]*+)*+\s*+@relation\b"),
}
# An ARFF file may open with pages of comments.
_COMMENT_BYTES = 1 << 18


def _detect_format(file: File, scratch: Scratch, options: Input) -> Format:
    if file.is_sheet:
        return "text"
    if file.is_json_array:
        return "jsonl"
    if file.lake:
        return "parquet"
    if declared_format := options.format or next(
        (name for name, (extensions, _) in _SIGNATURES.items() if file.suffix in extensions), None
    ):
        return declared_format
    if file.suffix in (".tgz", ".xz", ".7z", ".tar", ".orc", ".avro", ".feather", ".arrow"):
        raise InvalidInput(f"{file} is not text, Parquet, JSON, ARFF, a workbook or zip; unpack or convert it")
    if file.suffix == ".xls":
        raise InvalidInput(f"{file} is not an xls workbook; save it as xlsx or, if it is CSV or TSV, set `format=text`")
    lines = LineReader(file, scratch, None)
    if (head := lines.read_head(256)).lstrip().startswith(b"%"):
        head = lines.read_head(_COMMENT_BYTES)
    if re.match(rb'\s*\[\s*\{\s*"', head):
        raise InvalidInput(f"{file} is one JSON array; set `format=jsonl`, or end its name in .json")
    if head.startswith(b"SQLite format 3\0"):
        raise InvalidInput(
            f"{file} is a SQLite database; export a table or query to CSV, or in Python pass the chunks of "
            "pandas.read_sql(..., chunksize=100_000)"
        )
    return next((name for name, (_, signature) in _SIGNATURES.items() if re.match(signature, head)), "text")


def open_table(file: File, scratch: Scratch, options: Input, dialect: Dialect | None = None) -> InputTable:
    """Open `file`, which `stages.read.copy` must have prepared. Each format's module is imported lazily."""
    file_format = _detect_format(file, scratch, options)
    is_utf8 = options.is_utf8 or file.is_sheet or file.is_json_array or file.content
    lines = LineReader(file, scratch, None if is_utf8 else options.encoding)
    if file_format == "parquet":
        table = ParquetTable(file, scratch)
        return LakeTable(table, file.lake) if file.lake else table
    if file_format == "jsonl":
        return JsonTable(lines)
    if file_format == "arff":
        return ArffTable(lines)
    if file_format == "xlsx":
        raise InvalidInput(f"{file} is a workbook or an archive; its name must end in .xlsx, .xlsb, .ods or .zip")
    return TextTable(lines, options, dialect)
