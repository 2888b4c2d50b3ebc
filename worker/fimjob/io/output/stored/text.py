"""Reads a CSV, JSON Lines or FIMI result. Without its sidecar, opening it takes one pass to infer types.

The file is split into chunks of complete rows, and Arrow parses each chunk. Arrow's streaming readers are not used,
because they read far ahead and reject rows longer than their block size.
"""

import codecs
import functools
import math
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json

from fimjob.errors import InvalidInput
from fimjob.io.arrow import combine_chunks, from_numpy, to_numpy, to_string_buffers
from fimjob.io.output.columns import flatten_column, get_value_type
from fimjob.io.output.formats.lines import concat_texts
from fimjob.io.output.formats.syntax import ARROW, FORMULA, JSON_INFINITY, get_file_suffix
from fimjob.io.output.schema import INTEGER_COLUMNS, ITEM_COLUMNS, ResultSchema, strip_mined_prefix
from fimjob.io.output.stored.result_data import PinnedFile, RowGroup, RowGroups

_BATCH_BYTES = 1 << 20
# A stray quote must not pull the rest of the file into memory.
_MAX_ROW_BYTES = 32 << 20
_FIMI_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[^ \r\n]+')
_JSON_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}
_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"


@contextmanager
def _open_stream(file: PinnedFile) -> Iterator[BinaryIO]:
    """Open the file after the byte-order mark that an editor may have added."""
    with file.open_reader() as stream:
        stream.seek(len(codecs.BOM_UTF8) if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8 else 0)
        yield stream


def open_text(file: PinnedFile) -> tuple[pa.Schema, int, RowGroups]:
    """Scan a result that has no sidecar. Return its inferred schema, row count and row groups."""
    suffix = get_file_suffix(file.name)
    with _open_stream(file) as stream, _translate_parse_errors(file):
        first_row = _complete_last_row(stream, stream.readline(), suffix).decode()
        names = _parse_column_names(first_row, suffix)
    items = ResultSchema(names, str(file)).item_columns
    user_columns = _get_user_columns(names)
    # JSON distinguishes "7" from 7. CSV cells and FIMI tokens do not, and are integers if all of them parse as such.
    integer_candidates = [[name] for name in user_columns] if suffix == ".csv" else []
    known_types = _infer_json_types(file, user_columns) if suffix == ".jsonl" else {}
    if suffix == ".txt" or (suffix == ".csv" and ResultSchema(names).has_single_items):
        return _scan_file(file, names, known_types, [*integer_candidates, items])
    with suppress(InvalidInput):
        return _scan_file(file, names, known_types | dict.fromkeys(items, pa.int64()), integer_candidates)
    return _scan_file(file, names, known_types, integer_candidates)


def _get_user_columns(names: list[str]) -> list[str]:
    """The columns that come from the user's data, and so may be of any type: groups, and what `score` carries along."""
    columns = ResultSchema(names)
    carried = (name for name in columns.trailing_columns if name.startswith(("mined_", "basket", "trend")))
    return [*columns.group_columns, *(name for name in carried if name not in columns.measure_columns)]


def _infer_json_types(file: PinnedFile, names: list[str]) -> dict[str, pa.DataType]:
    """The type of each column's first cell that is not null."""
    types: dict[str, pa.DataType] = {}
    with _open_stream(file) as stream, _translate_parse_errors(file):
        while len(types) < len(names) and (line := stream.readline()):
            cells = msgspec.json.decode(line.strip() or b"{}", type=dict[str, Any])
            types = {name: _JSON_TYPES[type(cells[name])] for name in names if cells.get(name) is not None} | types
    return types


def _scan_file(
    file: PinnedFile, names: list[str], known_types: dict[str, pa.DataType], integer_candidates: list[list[str]]
) -> tuple[pa.Schema, int, RowGroups]:
    """Count the rows and infer types. A column set in `integer_candidates` is int64 if all its cells are integers."""
    row_count = 0
    # After a failure the file would stay open until garbage is collected, and Windows could not replace it.
    with closing(_iter_row_groups(file, _build_schema(names, known_types))) as groups:
        for batch in (read(None) for read in groups):
            row_count += len(batch)
            integer_candidates = [
                column_set
                for column_set in integer_candidates
                if all(_is_integer_column(flatten_column(batch[name])) for name in column_set)
            ]
    schema = _build_schema(
        names, known_types | {name: pa.int64() for column_set in integer_candidates for name in column_set}
    )
    return schema, row_count, functools.partial(_iter_row_groups, file, schema)


def _is_integer_column(texts: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, _INTEGER), min_count=0).as_py())


def _build_schema(names: list[str], known_types: dict[str, pa.DataType]) -> pa.Schema:
    """Build the result schema. Item and user columns are strings unless listed in `known_types`."""
    user_columns = _get_user_columns(names)
    cells = {name: known_types.get(name, pa.string()) for name in names}
    has_single_items = ResultSchema(names).has_single_items
    return pa.schema(
        (name, cell if name in user_columns else _get_column_type(name, cell, has_single_items))
        for name, cell in cells.items()
    )


def open_text_with_schema(
    file: PinnedFile, schema: pa.Schema, *, has_escaped_formulas: bool
) -> tuple[pa.Schema, RowGroups]:
    """Open a result with the `schema` from its sidecar, which avoids the inference pass."""
    if get_file_suffix(file.name) == ".txt":
        # Without their rank, flat rules read as any others.
        names = [name for name in schema.names if name in (*ITEM_COLUMNS, "count")]
        item_type = get_value_type(schema.field(names[0]).type)
        schema = pa.schema(
            (name, _get_column_type(name, item_type, ResultSchema(names).has_single_items)) for name in names
        )
    return schema, functools.partial(_iter_row_groups, file, schema, has_escaped_formulas)


def _parse_column_names(first_line: str, suffix: str | None) -> list[str]:
    if suffix == ".csv":
        names = csv.read_csv(pa.BufferReader(f"{first_line.strip()}\n".encode())).column_names
        return [re.sub(f"^'({FORMULA})", r"\1", name) for name in names]
    if suffix == ".jsonl" and first_line:
        return list(msgspec.json.decode(first_line, type=dict[str, msgspec.Raw]))
    return list(_parse_fimi_row(first_line.encode())) if first_line else ["items", "count"]


def _get_column_type(column: str, item_type: pa.DataType, has_single_items: bool) -> pa.DataType:
    if column in ITEM_COLUMNS:
        return item_type if has_single_items else pa.list_(item_type)
    if "name" in column or column == "method":
        return pa.list_(pa.string()) if column.endswith("names") else pa.string()
    return pa.int64() if strip_mined_prefix(column) in INTEGER_COLUMNS else pa.float64()


def _iter_row_groups(file: PinnedFile, schema: pa.Schema, has_escaped_formulas: bool = True) -> Generator[RowGroup]:
    suffix = str(get_file_suffix(file.name))
    parse_csv = functools.partial(_parse_csv, has_escaped_formulas=has_escaped_formulas)
    parsers: dict[str, Callable[[bytes, pa.Schema], list[pa.Array]]] = {
        ".csv": parse_csv,
        ".jsonl": _parse_json_lines,
        ".txt": _parse_fimi,
    }

    def read(text: bytes, columns: Sequence[str] | None) -> pa.RecordBatch:
        with _translate_parse_errors(file):
            batch = pa.record_batch(parsers[suffix](text, schema), schema.names).cast(schema)
            batch.validate(full=True)
            if any(batch[name].null_count for name in schema.names if name in (*ITEM_COLUMNS, "count")):
                raise ValueError("a row lacks its items or its count")
        return batch if columns is None else batch.select(columns)

    with _open_stream(file) as stream:
        if suffix == ".csv":
            _complete_last_row(stream, stream.readline(), suffix)
        while text := _complete_last_row(stream, stream.read(_BATCH_BYTES) + stream.readline(), suffix):
            if not text.isspace():
                yield functools.partial(read, bytes(text))


def _complete_last_row(stream: BinaryIO, lines: bytes, suffix: str | None) -> bytearray:
    """Extend `lines` from `stream` until the last row is complete."""
    # After an odd number of quotes, the line break is part of a CSV cell.
    text = bytearray(lines)
    quote_count = lines.count(b'"') if suffix == ".csv" else 0
    while quote_count % 2 and len(text) < _MAX_ROW_BYTES and (line := stream.readline()):
        text += line
        quote_count += line.count(b'"')
    return text


@contextmanager
def _translate_parse_errors(file: PinnedFile) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, msgspec.DecodeError) as error:
        raise InvalidInput(f"{file} is not a result that fimjob wrote") from error


def _parse_csv(text: bytes, schema: pa.Schema, *, has_escaped_formulas: bool) -> list[pa.Array]:
    types = {field.name: pa.string() if pa.types.is_list(field.type) else field.type for field in schema}
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=schema.names),
        convert_options=csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
    )

    def restore_column(column: pa.Array, field: pa.Field) -> pa.Array:
        if pa.types.is_list(field.type):
            ends, objects = to_string_buffers(concat_texts(f'{{"{field.name}":', column, "}\n"))
            return _read_json(objects[: ends[-1]].tobytes(), pa.schema([field]))[0]
        if has_escaped_formulas and field.type == pa.string():
            return pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1")
        return column

    return list(map(restore_column, map(combine_chunks, table.columns), schema, strict=False))


def _parse_json_lines(text: bytes, schema: pa.Schema) -> list[pa.Array]:
    def with_infinity(column: pa.Array) -> pa.Array:
        numbers = to_numpy(column)
        numbers = np.where(np.abs(numbers) == JSON_INFINITY, np.copysign(math.inf, numbers), numbers)
        return from_numpy(numbers, to_numpy(column.is_valid()))

    return [with_infinity(column) if column.type == pa.float64() else column for column in _read_json(text, schema)]


def _parse_fimi(text: bytes, schema: pa.Schema) -> list[pa.Array]:
    """The items come as text. Python splits the lines, since Arrow has no reader for them."""
    rows = (_parse_fimi_row(line, "item_a" in schema.names) for line in text.splitlines())
    return _read_json(msgspec.json.Encoder().encode_lines(rows), _build_schema(schema.names, {}))


def _parse_fimi_row(line: bytes, is_pair: bool = False) -> dict[str, Any]:
    *tokens, count = _FIMI_TOKEN.findall(line)
    if not (tokens and count.startswith(b"(")):
        raise ValueError(line)
    items = [msgspec.json.decode(token) if token.startswith(b'"') else token.decode() for token in tokens]
    if is_pair:
        return {"item_a": items[0], "item_b": items[1], "count": int(count[1:-1])}
    if ARROW.encode() not in tokens:
        return {"items": items, "count": int(count[1:-1])}
    arrow = tokens.index(ARROW.encode())
    return {"antecedent": items[:arrow], "consequent": items[arrow + 1 :], "count": int(count[1:-1])}


def _read_json(text: bytes, schema: pa.Schema) -> list[pa.Array]:
    read_options = json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    parse_options = json.ParseOptions(schema, unexpected_field_behavior="ignore")
    return list(map(combine_chunks, json.read_json(pa.BufferReader(text), read_options, parse_options).columns))
