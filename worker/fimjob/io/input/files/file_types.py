"""Distinguishes data files from documentation and checksum files, mainly by extension."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

_COMPRESSION = re.compile(r"\.(gz|zstd?|bz2)$")
_TRAILING_NUMBERS = re.compile(r"(\.\d[^.]*)+$")
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{0,9}")
_EXTENSION_ALIASES = {".ndjson": ".jsonl", ".xlsm": ".xlsx", ".parq": ".parquet", ".pq": ".parquet"}
# Documents, images, checksums and signatures, which no reader supports.
_NON_DATA_EXTENSION = re.compile(
    r"\.(md|markdown|rst|pdf|docx?|odt|rtf|png|jpe?g|gif|svg|(md5|sha\d*)(sums?)?|crc|sig)"
)
# These extensions do not say whether a file is data.
_AMBIGUOUS_EXTENSIONS = ("", ".txt")
_CHECKSUM_LINE = re.compile(r"[0-9a-fA-F]{32,} [ *](.+)|\w+ \((.+)\) = [0-9a-fA-F]{32,}")


def get_suffix(path: str) -> str:
    """Return the file's extension, ignoring a compression suffix such as .gz."""
    return os.path.splitext(_COMPRESSION.sub("", path.lower()))[1]


def get_file_type(path: str) -> str:
    """Return the normalized extension, or "" if there is none. A trailing number or date is ignored."""
    name = _TRAILING_NUMBERS.sub("", _COMPRESSION.sub("", path.rpartition("/")[2].lower()))
    suffix = os.path.splitext(name)[1]
    return _EXTENSION_ALIASES.get(suffix, suffix) if _EXTENSION.fullmatch(suffix) else ""


def is_hidden(name: str) -> bool:
    return name.startswith(("_", ".", "~$")) and name not in (".", "..")


def find_non_data_files(paths: Sequence[str], read_first_line: Callable[[str], str]) -> set[str]:
    """Return the documentation and checksum files among `paths`, or none if `paths` contains nothing else."""
    if len(paths) < 2:
        return set()
    file_types = {path: get_file_type(path) for path in paths}
    series_sizes = Counter(
        _strip_numbers(os.path.basename(path)) for path in paths if file_types[path] in _AMBIGUOUS_EXTENSIONS
    )

    def is_non_data(path: str) -> bool:
        if (file_type := file_types[path]) not in _AMBIGUOUS_EXTENSIONS:
            return bool(_NON_DATA_EXTENSION.fullmatch(file_type))
        name = os.path.basename(path)
        if os.path.splitext(name)[0].lower() == "readme":
            return True
        # The numbered parts of one export are not opened, since there may be thousands.
        line = series_sizes[_strip_numbers(name)] <= 3 and _CHECKSUM_LINE.fullmatch(read_first_line(path))
        return bool(line and os.path.basename(line[1] or line[2]) in map(os.path.basename, paths))

    non_data_paths = set(filter(is_non_data, paths))
    return non_data_paths if len(non_data_paths) < len(paths) else set()


def _strip_numbers(name: str) -> str:
    return re.sub(r"[0-9a-f]*\d[0-9a-f]*", "", name)
