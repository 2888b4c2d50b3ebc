"""Copies the report's libraries from npm, at the versions in worker/fimjob/report/page/libraries/libraries.json."""

import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from fimjob.report.page.libraries import Library, load_libraries


def refresh(library: Library, scratch: Path) -> None:
    command = ["npm", "pack", "--silent", "--ignore-scripts", f"{library.name}@{library.version}"]
    archive = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    with tarfile.open(scratch / archive) as package:
        package.extractall(scratch, [package.getmember(f"package/{file}") for file in library.files], filter="data")
    shutil.rmtree(library.directory, ignore_errors=True)
    library.directory.mkdir()
    for file in library.files:
        shutil.copyfile(scratch / "package" / file, library.get_vendored_path(file))


if __name__ == "__main__":
    for library in load_libraries():
        with tempfile.TemporaryDirectory() as scratch:
            refresh(library, Path(scratch))
