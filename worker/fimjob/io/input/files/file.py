"""Descriptors of input files, which the listing creates and tasks receive."""

from urllib.parse import unquote

from msgspec import Struct

from fimjob.io.input.files.file_types import get_suffix
from fimjob.io.scratch import Blob
from fimjob.plan.memory import Budget

STDIN = "-"


class LakePart(Struct, frozen=True):
    """A file's metadata from a lake table's log: the table's column names and types, and the partition values."""

    root: str
    columns: tuple[tuple[str, str], ...]
    partition: tuple[tuple[str, str], ...]


class File(Struct, frozen=True):
    """An input file. `version_token` changes when the file does, and is None for a pipe.

    Pipes, sheets (as CSV), JSON arrays (as JSON Lines) and an archive's `member` are read from a `copy` in scratch.
    A file that is ready to be read has the job's `budget`, so that even opening it is checked against the memory limit.
    """

    path: str
    size: int = 0
    version_token: str | None = None
    copy: tuple[Blob, ...] | None = None
    is_sheet: bool = False
    sheet: str | None = None  # the sheet's name, if several sheets of the workbook are read
    has_ambiguous_text: bool = False  # whether the sheet has a text cell such as 1.500
    is_json_array: bool = False
    member: str | None = None
    lake: LakePart | None = None
    budget: Budget | None = None
    content: bytes | None = None  # UTF-8 text in memory, which replaces the stored bytes within one task

    def __str__(self) -> str:
        name = "standard input" if self.path == STDIN else self.path
        name = name if self.member is None else f"{self.member} in {name}"
        return name if self.sheet is None else f"sheet {self.sheet!r} of {name}"

    @property
    def suffix(self) -> str:
        """The file's extension, ignoring a compression suffix such as .gz."""
        return get_suffix(self.member or self.path)

    @property
    def partition(self) -> dict[str, str]:
        """The values of Hive's `key=value` directories. Inside a lake table, they come from its log."""
        directories = self.lake.root.split("/") if self.lake else self.path.split("/")[:-1]
        pairs = (directory.split("=", 1) for directory in directories if "=" in directory)
        values = {unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
        return values | dict(self.lake.partition) if self.lake else values
