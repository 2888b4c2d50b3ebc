"""The layout of a blob in a file: the header's size (4 bytes), the header, and each array's bytes as in memory.

The header is a MessagePack list of each array's dtype and shape. Blobs that share a file follow each other.
"""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from msgspec import DecodeError, msgpack
from numpy.typing import NDArray

_HEADER_DECODER = msgpack.Decoder(list[tuple[str, tuple[int, ...]]])


def write_arrays(stream: BinaryIO, arrays: Sequence[NDArray[Any]]) -> int:
    """Write C-contiguous `arrays` as one blob, and return the number of bytes written."""
    header = msgpack.encode([(array.dtype.str, array.shape) for array in arrays])
    buffers: list[bytes | memoryview] = [len(header).to_bytes(4, "little") + header, *map(_view_bytes, arrays)]
    for buffer in buffers:
        stream.write(buffer)
    return sum(map(len, buffers))


def read_arrays(stream: BinaryIO, expected_bytes: int) -> tuple[NDArray[Any], ...] | None:
    """Read the blob at the position of `stream`. Return None if it is corrupt or its arrays lack `expected_bytes`."""
    try:
        header = _HEADER_DECODER.decode(stream.read(int.from_bytes(stream.read(4), "little")))
    except DecodeError:
        return None
    arrays = tuple(np.empty(shape, dtype) for dtype, shape in header)
    byte_count = sum(stream.readinto(_view_bytes(array)) for array in arrays)  # type: ignore[attr-defined]
    return arrays if byte_count == expected_bytes else None


def _view_bytes(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
