"""Paths, locks and open files, which Windows treats in its own way. CI runs these there too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fimjob
from fimjob.errors import StorageError
from fimjob.io.storage import open_directory
from fimjob.runtime.work_directory import RETENTION_SECONDS, WorkDirectory
from fimjob.system import files, locks
from tests import markers


@pytest.fixture(autouse=True)
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory, text in {"year=2023": "1,a\n1,b\n", "year=2024": "2,a\n2,b\n3,a\n", "_old": "9,z\n"}.items():
        Path("sales", directory).mkdir(parents=True)
        Path("sales", directory, "part.csv").write_text("order,item\n" + text)


def mine_counts(path, **options):
    result = fimjob.itemsets(path, basket_columns="order", item_column="item", min_count=1, **options)
    return sorted(result.to_arrow()["count"].to_pylist())


@pytest.mark.parametrize("names", [["sales"], ["sales", ""], ["sales", "*", "*.csv"], ["sales", "**", "part.csv"]])
@pytest.mark.parametrize("absolute", [False, True])
def test_the_systems_own_separator_finds_partitions_and_skips_hidden_directories(tmp_path, names, absolute):
    path = os.path.join(tmp_path if absolute else ".", *names)
    assert mine_counts(path) == [2, 2, 3]
    assert mine_counts(path, where="year = 2024") == [1, 1, 2]


def test_an_output_and_a_work_directory_inside_the_input_are_excluded_in_any_path_form(tmp_path):
    output = tmp_path / "sales" / "out"
    for _ in range(2):
        assert mine_counts("sales/", output=output, work_dir=output / "work", overwrite=True) == [2, 2, 3]


@markers.windows
def test_a_drive_letter_is_no_url_scheme(tmp_path):
    root = tmp_path.as_posix().replace(":/", "://")
    assert mine_counts(f"{root}/sales/*/part.csv", output=f"{root}/out") == [2, 2, 3]
    assert len(fimjob.open(f"{root}/out")) == 3


@markers.windows
def test_a_result_that_another_program_has_open_is_kept_and_the_cause_is_named():
    mine_counts("sales", output="out.csv")
    before = Path("out.csv").read_bytes()
    with open("out.csv", "rb"), pytest.raises(StorageError, match="another program has it open"):
        mine_counts("sales", output="out.csv", where="year = 2024", overwrite=True)
    assert Path("out.csv").read_bytes() == before and len(fimjob.open("out.csv")) == 3


@markers.windows
def test_replacing_a_briefly_open_file_is_retried(monkeypatch):
    (directory := open_directory(".")).write("a", b"old")
    with open("a", "rb") as scanner:
        monkeypatch.setattr(files.time, "sleep", lambda seconds: scanner.close())
        directory.write("a", b"new")
    assert directory.read("a") == b"new"


def test_a_lock_is_held_until_its_process_dies():
    code = "from fimjob.system.locks import *; held = lock_file(Path('lock'), create=True); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lock_process:
        lock_process.stdout.readline()
        with pytest.raises(BlockingIOError):
            locks.lock_file(Path("lock"))
        lock_process.kill()
    locks.lock_file(Path("lock"), wait=True).close()


@pytest.mark.parametrize("cached", [False, True])
def test_a_locked_work_directory_is_preserved_and_an_abandoned_one_is_adopted_and_removed(cached):
    first, concurrent, successor = (
        WorkDirectory(open_directory("w"), "job", "same", shared=False, cached=cached) for _ in "123"
    )
    first.open().write("journal/a", b"done")
    assert concurrent.acquire_previous() is None
    concurrent.close(keep=False, succeeded=True)
    first.close(keep=True)
    assert successor.acquire_previous().read("journal/a") == b"done"
    successor.close(keep=False)
    assert os.listdir("w") == []


@pytest.mark.parametrize(("age", "is_retained"), [(0, True), (RETENTION_SECONDS + 60, False)])
def test_a_directory_in_the_cache_that_is_not_locked_yet_stays_until_it_expires(age, is_retained):
    open_directory("w").write(name := "_run-other-job-1234/lock", b"")
    os.utime(lock := Path("w", name), (lock.stat().st_mtime - age,) * 2)
    WorkDirectory(open_directory("w"), "job", "same", shared=False, cached=True).acquire_previous()
    assert lock.exists() == is_retained
