"""Zstandard decompression. Each frame declares a window: the output that the decoder must keep in memory."""

import io
from collections.abc import Iterator
from compression import zstd
from typing import Any, BinaryIO, NamedTuple

# The maximum window without --long or --ultra. It fits in the headroom of any task.
DEFAULT_MAX_WINDOW_BYTES = 8 << 20
_MAX_WINDOW_BYTES = 1 << 31
_BLOCK_BYTES = 128 << 10
_MAGIC = 0xFD2FB528
_SKIPPABLE = 0x184D2A50


class ZstdFrame(NamedTuple):
    """A frame's declared `window_bytes`, and `used_bytes`, which is lower if the content is smaller."""

    window_bytes: int
    used_bytes: int


class WindowTooLarge(OSError):
    """A frame's window exceeds the reader's limit."""


class ZstdReader(io.RawIOBase):
    """A decompressing stream. It is not seekable, because seeking would decompress all preceding data."""

    def __init__(self, stored: BinaryIO, allow_large_windows: bool = False) -> None:
        window = _MAX_WINDOW_BYTES if allow_large_windows else DEFAULT_MAX_WINDOW_BYTES
        self._file = zstd.ZstdFile(
            stored, options={zstd.DecompressionParameter.window_log_max: window.bit_length() - 1}
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        try:
            return self._file.readinto(buffer)
        except (zstd.ZstdError, EOFError) as error:
            raise (WindowTooLarge if "too much memory" in str(error) else OSError)(str(error)) from None

    def close(self) -> None:
        self._file.close()
        super().close()


def iter_frames(stream: BinaryIO) -> Iterator[ZstdFrame]:
    """Parse the RFC 8878 frame headers without decompressing. Stop at corruption, which decompression reports."""

    def read_uint(size: int) -> int:
        return int.from_bytes(stream.read(size), "little")

    while (magic := read_uint(4)) == _MAGIC or magic & ~15 == _SKIPPABLE:
        if magic != _MAGIC:
            stream.seek(read_uint(4), io.SEEK_CUR)
            continue
        flags = read_uint(1)
        is_single_segment = flags >> 5 & 1
        has_checksum = flags >> 2 & 1
        exponent, mantissa = divmod(0 if is_single_segment else read_uint(1), 8)
        read_uint((0, 1, 2, 4)[flags & 3])  # the id of a dictionary
        content_bytes = read_uint((is_single_segment, 2, 4, 8)[flags >> 6]) + (256 if flags >> 6 == 1 else 0)
        window = content_bytes if is_single_segment else (8 + mantissa) << (exponent + 7)
        block_count = is_last = 0
        while not is_last and len(header := stream.read(3)) == 3:
            size, block_flags = divmod(int.from_bytes(header, "little"), 8)
            block_count = block_count + 1
            is_last = block_flags & 1
            is_rle = block_flags >> 1 == 1
            stream.seek(1 if is_rle else size, io.SEEK_CUR)
        read_uint(4 * has_checksum)
        yield ZstdFrame(window, min(window, content_bytes or block_count * _BLOCK_BYTES))
