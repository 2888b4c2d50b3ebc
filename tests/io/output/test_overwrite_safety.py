"""A job never modifies files that it does not own, and overwriting never widens a result's permissions."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import fimjob
from fimjob.errors import InvalidInput
from tests import markers

pytestmark = pytest.mark.usefixtures("in_empty_directory")

OUTPUTS = ["out", "out.parquet", "out.csv"]


def read_all_files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["_run-2024-01-15", "_run-202401150000-0000000000000000-20240115"])
@pytest.mark.parametrize("file_name", ["notes.txt", "lock"])
def test_a_users_directory_that_is_named_like_a_runs_stays_as_it_is(shop_file, name, file_name):
    Path("work", name).mkdir(parents=True)
    Path("work", name, file_name).write_text("mine")
    before = read_all_files()
    fimjob.itemsets(shop_file, min_count=2, work_dir="work")
    assert read_all_files() == before


@pytest.fixture
def input_directory(shop_file):
    os.mkdir("data")
    shutil.copy(shop_file, "data/first.txt")
    return "data"


def assert_rejected(source, output, **options):
    before = read_all_files()
    with pytest.raises(InvalidInput, match="part of the input"):
        fimjob.itemsets(source, min_count=2, output=output, overwrite=True, **options)
    assert read_all_files() == before


@pytest.mark.parametrize("source", ["data/orders.txt", "data", "data/*.txt"])
def test_the_users_data_in_the_input_is_never_overwritten(shop_file, input_directory, source):
    shutil.copy(shop_file, "data/orders.txt")
    assert_rejected(source, "./data/orders.txt")


@pytest.mark.parametrize("link", [pytest.param(os.symlink, marks=markers.symlinks), os.link])
@pytest.mark.parametrize("is_result", [False, True])
def test_a_file_that_the_input_links_to_is_never_overwritten(shop_file, input_directory, link, is_result):
    if is_result:
        fimjob.itemsets(shop_file, min_count=2, output="orders.txt")
    else:
        shutil.copy(shop_file, "orders.txt")
    link(os.path.abspath("orders.txt"), "data/second.txt")
    assert_rejected(input_directory, "orders.txt")


@markers.symlinks
def test_a_result_whose_part_the_input_links_to_is_never_overwritten(shop_file):
    [part] = fimjob.itemsets(shop_file, min_count=2, output="out").summary["parts"]
    os.mkdir("data")
    os.symlink(os.path.abspath(f"out/{part}"), "data/baskets.parquet")
    assert_rejected("data", "out")


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_result_that_is_named_as_the_input_is_never_overwritten(shop_file, output):
    fimjob.itemsets(shop_file, min_count=2, output=output)
    assert_rejected(output, output)


def test_the_labels_are_never_overwritten(shop_file):
    Path("names.csv").write_text("item,name\n1,tea\n")
    os.link("names.csv", "out.csv")
    assert_rejected(shop_file, "out.csv", labels="names.csv")


@pytest.mark.parametrize("source", ["-", pytest.param("/dev/stdin", marks=markers.require_unix("/dev/stdin"))])
def test_standard_input_is_never_overwritten(shop_file, source):
    shutil.move(shop_file, "orders.txt")
    before = read_all_files()
    command = [sys.executable, "-m", "fimjob", "itemsets", source, "--min-count=2", "-o", "orders.txt", "--overwrite"]
    with open("orders.txt") as orders:
        process = subprocess.run(command, stdin=orders, capture_output=True, text=True, check=False)
    assert (process.returncode, read_all_files()) == (2, before)
    assert "part of the input" in process.stderr


@markers.require_unix("pipes in folders")
def test_a_named_pipe_is_not_replaced(shop_file):
    os.mkfifo("out.csv")
    with pytest.raises(InvalidInput, match="is a pipe"):
        fimjob.itemsets(shop_file, min_count=2, output="out.csv")
    assert Path("out.csv").is_fifo()


@pytest.mark.parametrize("mode", [0o600, 0o664])
@pytest.mark.parametrize("output", OUTPUTS)
@markers.require_unix("file modes")
def test_overwriting_keeps_the_mode_and_the_group(shop_file, output, mode):
    def get_permissions():
        statuses = [os.stat(path) for path in read_all_files() if path != shop_file]
        return {(stat.S_IMODE(status.st_mode), status.st_gid) for status in statuses}

    group = max(os.getgroups() or [os.getgid()]) if os.getuid() else 4321
    fimjob.itemsets(shop_file, min_count=2, output=output)
    for path in Path(output).iterdir() if output == "out" else [Path(output)]:
        os.chown(path, -1, group)
        path.chmod(mode)
    fimjob.itemsets(shop_file, min_count=3, output=output, overwrite=True)
    assert get_permissions() == {(mode, group)}


@markers.require_unix("file modes")
def test_group_permissions_are_dropped_if_chown_fails(shop_file, monkeypatch):
    def raise_permission_error(*args):
        raise PermissionError

    if os.getuid():
        pytest.skip("only root can give a file to a group that it is not in")
    Path("out.parquet").touch(0o640)
    os.chown("out.parquet", -1, 4321)
    monkeypatch.setattr(os, "fchown", raise_permission_error)
    fimjob.itemsets(shop_file, min_count=2, output="out.parquet", overwrite=True)
    assert stat.S_IMODE(os.stat("out.parquet").st_mode) == 0o600


@pytest.mark.parametrize("output", [*OUTPUTS, "out.txt"])
@pytest.mark.parametrize("source", ["data", "data/*"])
def test_a_result_inside_the_input_directory_is_recognised_and_can_be_replaced(input_directory, source, output):
    def count_rows(min_count, **options):
        return len(list(fimjob.itemsets(source, min_count=min_count, output=f"data/{output}", **options)))

    assert [count_rows(2), count_rows(2), count_rows(3, overwrite=True), count_rows(3)] == [5, 5, 3, 3]
