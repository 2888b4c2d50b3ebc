"""The libraries in the page, as their makers built them. `libraries.json` pins them, and a script copies them here."""

import json
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_DIRECTORY = Path(__file__).parent


class Library(NamedTuple):
    """An npm package, and the files of it that are kept. One that another has built in keeps only its licence."""

    name: str
    version: str
    files: list[str]

    @property
    def directory(self) -> Path:
        return _DIRECTORY / PurePosixPath(self.name).name

    def get_vendored_path(self, file: str) -> Path:
        return self.directory / PurePosixPath(file).name

    def read_files(self, pattern: str) -> list[str]:
        """The content of each file whose name matches."""
        return [
            copy.read_text(encoding="utf-8") for copy in map(self.get_vendored_path, self.files) if copy.match(pattern)
        ]


def load_libraries() -> list[Library]:
    """Every library, in the order in which the page loads them."""
    return [Library(**entry) for entry in json.loads((_DIRECTORY / "libraries.json").read_bytes())]
