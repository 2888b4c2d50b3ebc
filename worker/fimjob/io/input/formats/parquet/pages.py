"""Parses the page headers of a Parquet column chunk.

Arrow decompresses entire pages, but does not expose their sizes.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

# The page types, and the page header field that describes each, as in parquet.thrift.
_DATA = 0
_DICTIONARY = 2
_DATA_V2 = 3
_HEADER_FIELD_BY_PAGE_TYPE = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4_raw"}
_SAMPLED_RUNS = 256


class Page(NamedTuple):
    """A page whose data is at byte `start`. `level_bytes` is the size of a V2 data page's repetition levels."""

    start: int
    compressed_bytes: int
    uncompressed_bytes: int
    value_count: int
    is_dictionary: bool
    level_bytes: int | None


def iter_pages(stream: BinaryIO, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """Yield the pages of `chunk`, reading only their headers. Stop at corruption, which Arrow then reports."""
    position = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    end = position + chunk.total_compressed_size
    while position < end:
        stream.seek(position)
        try:
            header = _read_struct(stream)
            page_type = header[1]
            size = header[2]
            compressed_bytes = header[3]
            details = header[_HEADER_FIELD_BY_PAGE_TYPE[page_type]]
            page = Page(stream.tell(), compressed_bytes, size, details[1], page_type == _DICTIONARY, details.get(6))
            if min(compressed_bytes, size, page.value_count) < 0:
                return
        except LookupError, TypeError, AttributeError, RecursionError, OverflowError:
            return
        yield page
        position = page.start + compressed_bytes


def count_rows(stream: BinaryIO, page: Page, codec: str, is_exact: bool) -> tuple[int, int]:
    """Return the number of rows that start in a page of lists, and the length of its longest run-length encoded list.

    The repetition level is 0 for the first value of a row and 1 for the others, stored as RLE and bit-packed runs. A
    long row takes a few bytes, so the count is extrapolated from the first `_SAMPLED_RUNS` runs unless `is_exact`.
    """
    stream.seek(page.start)
    if page.level_bytes is not None:
        levels = stream.read(page.level_bytes)
    else:
        content = stream.read(page.compressed_bytes)
        try:
            content = (
                content if codec == "UNCOMPRESSED" else pa.decompress(content, page.uncompressed_bytes, _CODECS[codec])
            )
        except KeyError, OSError:  # such as Hadoop's framing of LZ4
            return page.value_count, 0
        levels = bytes(memoryview(content)[4 : 4 + int.from_bytes(content[:4], "little")])
    row_count = max_list_length = position = run_count = 0
    while position < len(levels) - 1 and (is_exact or run_count < _SAMPLED_RUNS):
        header = shift = 0
        while position < len(levels) - 1:
            byte = levels[position]
            position = position + 1
            header = header | (byte & 127) << shift
            shift = shift + 7
            if byte < 128:
                break
        length = header >> 1
        is_packed = header & 1
        run_count = run_count + 1
        if is_packed:
            row_count += 8 * length - int.from_bytes(levels[position : position + length]).bit_count()
        elif levels[position]:
            max_list_length = max(max_list_length, length)
        else:
            row_count += length
        position += length if is_packed else 1
    return min(page.value_count, row_count * len(levels) // max(1, position)), min(page.value_count, max_list_length)


def _read_struct(stream: BinaryIO) -> dict[int, Any]:
    """Read a Thrift compact struct as a dict by field id. Page headers contain no lists or floats."""
    fields: dict[int, Any] = {}
    field_id = 0
    while byte := stream.read(1)[0]:
        id_delta, field_type = divmod(byte, 16)
        field_id = field_id + id_delta if id_delta else _read_zigzag(stream)
        if field_type in (4, 5, 6):
            fields[field_id] = _read_zigzag(stream)
        elif field_type == 8:
            stream.seek(_read_varint(stream), 1)
        elif field_type == 12:
            fields[field_id] = _read_struct(stream)
        elif field_type not in (1, 2):  # a boolean's value is encoded in its field type
            raise LookupError(field_type)
    return fields


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        value |= ((byte := stream.read(1)[0]) & 127) << shift
        if byte < 128:
            break
    return value


def _read_zigzag(stream: BinaryIO) -> int:
    value = _read_varint(stream)
    return value >> 1 ^ -(value & 1)
