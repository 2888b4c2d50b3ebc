"""The process's use of the operating system: arguments, output encoding and memory statistics."""

import io
import os
import subprocess
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fimjob.cli.terminal import write_stdout

MIB = 1 << 20


def test_a_legacy_encoding_stops_no_message_and_changes_no_row(tmp_path):
    def run(*options):
        command = [sys.executable, "-m", "fimjob", "itemsets", "in.jsonl", "--min-count=1", *options]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp437"})

    (tmp_path / "in.jsonl").write_text('["寿司", "?"]', encoding="utf-8")
    # A file that `?` would match, if arguments were taken for globs.
    (tmp_path / "x").touch()
    assert run("--exclude", "?").decode() == 'items,count,support\n"[""寿司""]",1,1.0\n'
    assert b"\\u03b2" in run("--help")


def test_partial_writes_to_stdout_lose_no_bytes(monkeypatch):
    class PartialWriter(io.BytesIO):
        def write(self, data):
            return super().write(data[:7])

    monkeypatch.setattr(sys, "stdout", SimpleNamespace(buffer=PartialWriter()))
    write_stdout(bytes(range(100)))
    assert sys.stdout.buffer.getvalue() == bytes(range(100))


@pytest.mark.parametrize("status", ["Name:\tpython\nVmSize:\t900 kB\nVmRSS:\t500 kB\n", None], ids=["gVisor", "none"])
def test_memory_is_measured_where_the_system_lists_no_peak(monkeypatch, status):
    def read_bytes(path, read_file=Path.read_bytes):
        if path != Path("/proc/self/status"):
            return read_file(path)
        status_reads.append(path)
        if status is None:
            raise FileNotFoundError(path)
        return status.encode()

    status_reads = []
    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    # A new instance of the module has cached nothing from the real file.
    memory = module_from_spec(spec := find_spec("fimjob.system.memory"))
    spec.loader.exec_module(memory)
    before = memory.get_resident_bytes()
    ballast = np.ones(128 * MIB, np.uint8)
    assert ballast.nbytes // 2 < memory.get_resident_excess(before) < 2 * ballast.nbytes
    assert before + ballast.nbytes // 2 < memory.get_peak_bytes() < before + (16 << 30)
    assert status_reads
