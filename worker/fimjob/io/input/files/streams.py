"""Opens a file as a byte stream, for any storage, compression and encoding."""

import io
import re
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import accumulate
from typing import Any, BinaryIO

import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.input.files.file import STDIN, File
from fimjob.io.input.files.zstd import WindowTooLarge, ZstdReader
from fimjob.io.scratch import Blob, Scratch
from fimjob.io.storage import open_directory
from fimjob.io.storage.directory import RangeReader
from fimjob.system.paths import is_url

# The signature of each compression format. Zstandard may start with a skippable frame; bzip2 names its level.
_CODEC_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&|\x17rE8)",
}


@contextmanager
def open_bytes(file: File, scratch: Scratch) -> Iterator[BinaryIO]:
    """Open the stored bytes. OS and Arrow errors in the `with` block are raised as `InvalidInput`."""
    with _open(file, scratch) as stream:
        try:
            yield stream
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InvalidInput(f"cannot read {file}: {error}") from None


def _open(file: File, scratch: Scratch) -> AbstractContextManager[BinaryIO]:
    if file.content is not None:
        return io.BytesIO(file.content)
    if file.copy is not None:
        return _open_copy(file.copy, scratch)
    if file.path == STDIN:
        return nullcontext(sys.stdin.buffer)
    if is_url(file.path):
        directory, _, name = file.path.rpartition("/")
        return open_directory(directory).open_reader(name)
    try:
        return open(file.path, "rb")
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}") from None


def detect_codec(stream: BinaryIO) -> str | None:
    head = stream.read(8)
    stream.seek(0)
    return next((codec for codec, signature in _CODEC_SIGNATURES.items() if re.match(signature, head)), None)


@contextmanager
def open_text(file: File, scratch: Scratch, encoding: str | None = None) -> Iterator[BinaryIO]:
    """Open `file` decompressed and transcoded from `encoding` to UTF-8. It is seekable if neither was needed."""
    with open_bytes(file, scratch) as stored:
        codec = detect_codec(stored)
        stream: Any = stored
        if codec:  # Arrow's zstd reader would take up to 128 MiB for a frame's window.
            stream = ZstdReader(stored) if codec == "zstd" else pa.CompressedInputStream(stored, codec)
        try:
            yield pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8") if encoding else stream
        except UnicodeError as error:
            raise InvalidInput(f"{file} is not {encoding or 'UTF-8'} text ({error}); check `encoding`") from None
        except OSError as error:
            if not codec:
                raise
            if isinstance(error, WindowTooLarge):
                raise InvalidInput(
                    f"{file} was compressed with a long zstd window; its name must end in .zst"
                ) from None
            location = f"byte {file.size if stored.closed else stored.tell():,}"
            raise InvalidInput(f"{file} is truncated or corrupt at or before {location}: {error}") from None


def _open_copy(blobs: Sequence[Blob], scratch: Scratch) -> BinaryIO:
    """Open `blobs` as one concatenated file, with one blob in memory at a time."""
    starts = [0, *accumulate(blob.size for blob in blobs)]
    load = lru_cache(1)(scratch.get)

    def fetch(start: int, max_bytes: int) -> memoryview:
        blob_index = bisect_right(starts, start) - 1
        return load(blobs[blob_index])[0].data[start - starts[blob_index] :][:max_bytes]

    return io.BufferedReader(RangeReader(starts[-1], fetch))
