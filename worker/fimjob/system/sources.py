"""Reads fimjob's own source, on which compiled kernels and a work directory's tasks depend."""

import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def read_sources(directory: Path) -> bytes:
    """The names and contents of the modules under `directory`, as this process first read them."""
    return _concatenate_modules(str(directory))


@functools.cache
def get_source_digest() -> str:
    """A hash of the whole package's source."""
    return hashlib.sha256(_concatenate_modules(str(Path(__file__).parents[1]))).hexdigest()


def _concatenate_modules(directory: str) -> bytes:
    parts = []
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        stem = entry.name.removesuffix(".py")
        if stem == "__pycache__" or not stem.isidentifier():
            continue
        if entry.is_dir():
            parts += [entry.name.encode(), _concatenate_modules(entry.path)]
        elif stem != entry.name:
            with open(entry, "rb", buffering=0) as file:
                parts += [entry.name.encode(), file.read()]
    return b"\0".join(parts)
