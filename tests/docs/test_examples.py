"""Runs the manual.

A page's `sh` and `python` blocks run in order in one temporary directory that holds a copy of examples/. A block
after the line `<!-- not run -->` is skipped. Each line of a block after `<!-- output -->` must have been printed by the
preceding block.
"""

import contextlib
import io
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:<!-- (?P<mark>not run|output) -->\n)?^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_shell(code):
    """On a terminal, as a reader would."""
    master_fd, slave_fd = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": slave_fd, "stderr": slave_fd}
    output = b""
    with (
        subprocess.Popen(["bash", "-euo", "pipefail", "-c", code], **streams) as shell,
        open(master_fd, "rb", 0) as terminal_output,
    ):
        os.close(slave_fd)
        with contextlib.suppress(OSError):  # how Linux says that the terminal has closed
            while chunk := terminal_output.read(4096):
                output += chunk
    assert shell.returncode == 0, f"{code}\n{output.decode()}"
    return output.decode()


def run_python(code, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, namespace)
    return output.getvalue()


@for_each_page
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "120")
    namespace, output = {}, ""
    for block in BLOCK.finditer(page.read_text()):
        if block["mark"] == "output":
            for line in block["code"].splitlines():
                assert " ".join(line.split()) in " ".join(output.split()), output
        elif block["mark"] is None and block["language"] == "sh":
            output = run_shell(block["code"])
        elif block["mark"] is None and block["language"] == "python":
            output = run_python(block["code"], namespace)


@for_each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_reference_is_current():
    subprocess.run([sys.executable, ROOT / "scripts/generate_reference.py", "--check"], check=True)
