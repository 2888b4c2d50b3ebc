"""JSON Lines: an object on each line, or an array of items.

A chunk is parsed by `parse_flat_columns` if possible, else by Arrow if its values have the types of the first lines.
Any other chunk is decoded to Python objects, which supports mixed types and reports the invalid line.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import json as arrow_json

from fimjob.errors import InvalidInput
from fimjob.io.arrow import combine_chunks
from fimjob.io.input.files.lines import LineReader, Part, TextChunk
from fimjob.io.input.formats.flat_json import parse_flat_columns
from fimjob.io.input.python.objects import build_column
from fimjob.io.input.table import SAMPLE_ROWS, ColumnBatch, InputTable, format_sample, is_list
from fimjob.plan.memory import Budget

_DECODER = msgspec.json.Decoder(dict[str, Any] | list[Any] | None)


class JsonTable(InputTable):
    """Its columns are the keys of the first lines."""

    needs_normalization = True

    def __init__(self, lines: LineReader) -> None:
        self.lines = lines
        self.source = str(lines.file)
        self.constants = lines.file.partition
        self._head_rows: list[dict[str, Any]] = []
        for chunk in lines.iter_chunks(1 << 18, 0, Part()):
            if rows := self._decode_rows(chunk):
                self._head_rows = rows
                break
        self._reject_json_array()
        self.names = list(dict.fromkeys(chain.from_iterable(self._head_rows)))

    def _reject_json_array(self) -> None:
        cell = self._head_rows[0].get("items") if [list(row) for row in self._head_rows[:2]] == [["items"]] else None
        if isinstance(cell, list) and cell and isinstance(cell[0], list | dict):
            raise InvalidInput(f"{self.source} is one JSON array; set `format=jsonl`, or end its name in .json")

    @cached_property
    def _sample_columns(self) -> list[pa.Array]:
        return [_extract_column(self._head_rows[:SAMPLE_ROWS], name) for name in self.names]

    @cached_property
    def sample(self) -> list[list[str]]:
        return format_sample(self._sample_columns)

    def list_columns(self) -> list[int]:
        return [index for index, column in enumerate(self._sample_columns) if is_list(column.type)]

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        return self.lines.count_parts(2 * budget.segment_size, slot_count)

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        for chunk in self.lines.iter_chunks(max(256, 2 * budget.segment_size), 0, part):
            if len(chunk.text) > max(4 * budget.segment_size, 1 << 20):
                budget.require_line(len(chunk.text), 24, self.source)
            try:
                values = self._parse_typed(chunk, columns)
            except pa.ArrowInvalid, pa.ArrowNotImplementedError:
                values = self._parse_mixed(chunk, columns)
            yield ColumnBatch(values, chunk.progress)

    def _parse_typed(self, chunk: TextChunk, columns: Sequence[int]) -> dict[int, pa.Array]:
        text = chunk.text
        types = {index: _get_decoded_type(self._sample_columns[index].type) for index in columns}
        if flat := parse_flat_columns(text, self.names, types):
            return flat
        if text.startswith(b"[") and self.names == ["items"]:
            text = bytearray(b'{"items":') + text.rstrip().replace(b"\n", b'}\n{"items":') + b"}"
        parsed_indices = range(len(self.names)) if self.reads_all_columns else columns
        schema = pa.schema(
            [(self.names[index], _get_decoded_type(self._sample_columns[index].type)) for index in parsed_indices]
        )
        table = arrow_json.read_json(
            pa.BufferReader(text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            arrow_json.ParseOptions(schema, unexpected_field_behavior="error" if self.reads_all_columns else "ignore"),
        )
        return {index: combine_chunks(table[self.names[index]]) for index in columns}

    def _parse_mixed(self, chunk: TextChunk, columns: Sequence[int]) -> dict[int, pa.Array]:
        rows = self._decode_rows(chunk)
        if self.reads_all_columns and (unknown_keys := set().union(*rows).difference(self.names)):
            raise InvalidInput(f"{self.source}: the key {min(unknown_keys)!r} is missing from the first lines")
        return {index: _extract_column(rows, self.names[index]) for index in columns}

    def _decode_rows(self, chunk: TextChunk) -> list[dict[str, Any]]:
        text = chunk.text
        try:
            rows: list[Any] = _DECODER.decode_lines(text)
        except msgspec.DecodeError:
            position = chunk.position
            for line in text.splitlines(keepends=True):
                try:
                    _DECODER.decode_lines(line)
                except msgspec.DecodeError as error:
                    raise self.lines.build_line_error(
                        position, f"{error}; each line must be one JSON object or array"
                    ) from None
                position += len(line)
            raise
        if set(map(type, rows)) <= {dict}:
            return rows
        return [row if isinstance(row, dict) else {"items": row} for row in rows if row is not None]


def _extract_column(rows: list[dict[str, Any]], key: Any) -> pa.Array:
    return build_column([row.get(key) for row in rows])


def _get_decoded_type(data_type: pa.DataType) -> pa.DataType:
    if is_list(data_type):
        return pa.list_(_get_decoded_type(data_type.value_type))
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type
