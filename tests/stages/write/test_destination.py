import errno
import json
import os
from pathlib import Path

import pytest

import fimjob
from fimjob.errors import InvalidInput, StorageError, TooManyResults
from fimjob.runtime.execute import execute
from fimjob.spec.loading.options import build_job
from fimjob.stages.write.directory import DirectoryDestination
from fimjob.stages.write.file import FileDestination

pytestmark = pytest.mark.usefixtures("in_empty_directory")


def read_all_files():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_an_output_directory_contains_only_the_parts_and_the_summary(shop_file):
    result = fimjob.itemsets(shop_file, min_count=2, output="new/out")
    summary = json.loads(Path("new/out/_summary.json").read_text())
    assert sorted(os.listdir("new/out")) == ["_summary.json", *summary["parts"]]
    assert summary == result.summary
    assert [summary[key] for key in ("formatVersion", "baskets", "rows", "minCount")] == [1, 5, 5, 2]
    assert summary["job"]["itemsets"] == {"minCount": 2}
    assert summary["topItems"][0] == {"item": 2, "count": 4}
    assert summary["peakMemory"] > 0 and summary["stages"][-1]["name"] == "write" and "beta" in summary["plan"]


@pytest.mark.parametrize("output", ["out", "out.parquet", "out.csv", "out.jsonl", "out.txt"])
def test_an_identical_job_succeeds_without_writing_and_a_changed_input_does_not(shop_file, output):
    fimjob.itemsets(shop_file, min_count=2, output=output)
    before = read_all_files()
    assert len(fimjob.itemsets(shop_file, min_count=2, output=output, threads=1)) == 5
    assert read_all_files() == before
    Path(shop_file).write_text("1 2\n1 2\n")
    with pytest.raises(InvalidInput, match="overwrite"):
        fimjob.itemsets(shop_file, min_count=2, output=output)


@pytest.mark.parametrize("output", ["out", "out.parquet", "out.csv"])
def test_a_result_is_replaced_only_with_overwrite_and_only_by_a_complete_one(shop_file, output):
    fimjob.itemsets(shop_file, min_count=2, output=output)
    before = read_all_files()
    with pytest.raises(InvalidInput, match="overwrite"):
        fimjob.itemsets(shop_file, min_count=3, output=output)
    with pytest.raises(TooManyResults):
        fimjob.itemsets(shop_file, min_count=1, max_results=2, output=output, overwrite=True)
    assert read_all_files() == before
    fimjob.itemsets(shop_file, min_count=3, output=output, overwrite=True)
    assert fimjob.open(output).to_arrow().num_rows == 3
    assert len(read_all_files()) == len(before)


def test_overwrite_mines_again_and_keeps_the_files_beside_a_result(shop_file):
    first = fimjob.itemsets(shop_file, min_count=2, output="out")
    Path("out/report.html").write_text("mine")
    second = fimjob.itemsets(shop_file, min_count=2, output="out", overwrite=True)
    assert second.summary["parts"] != first.summary["parts"]
    assert sorted(os.listdir("out")) == ["_summary.json", *second.summary["parts"], "report.html"]


@pytest.mark.parametrize(("has_result", "foreign_file"), [(False, "notes.txt"), (True, "theirs.parquet")])
def test_a_directory_with_other_files_is_rejected_even_with_overwrite(shop_file, has_result, foreign_file):
    if has_result:
        fimjob.itemsets(shop_file, min_count=2, output="out")
    Path("out").mkdir(exist_ok=True)
    Path("out", foreign_file).write_text("mine")
    before = read_all_files()
    with pytest.raises(InvalidInput, match=foreign_file):
        fimjob.itemsets(shop_file, min_count=2, output="out", overwrite=True)
    assert read_all_files() == before


def test_a_work_directory_inside_the_output_is_allowed(shop_file):
    os.makedirs("out/scratch")
    assert len(fimjob.itemsets(shop_file, min_count=2, output="out", work_dir="out/scratch")) == 5


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("shop.dat/out", "not a directory"),
        ("taken.csv", "is a directory"),
        ("out.xls", "is neither"),
        ("ab://c", "ab://"),
    ],
)
def test_an_impossible_output_is_rejected_and_nothing_changes(shop_file, output, message):
    os.mkdir("taken.csv")
    before = read_all_files()
    with pytest.raises(InvalidInput, match=message):
        fimjob.itemsets(shop_file, min_count=2, output=output, overwrite=True)
    assert read_all_files() == before


@pytest.mark.parametrize("output", ["new/out", "new/out.parquet", "new/out.csv"])
def test_a_full_disk_gives_a_clear_error_and_leaves_no_result(shop_file, output, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(StorageError, match="disk is full"):
        fimjob.itemsets(shop_file, min_count=2, output=output)
    assert os.listdir() == [shop_file]


@pytest.mark.parametrize(("destination_class", "output"), [(DirectoryDestination, "out"), (FileDestination, "out.csv")])
def test_a_job_that_loses_the_commit_race_fails_and_preserves_the_winners_rows(shop_file, destination_class, output):
    class PreemptedDestination(destination_class):
        def write(self, *args):
            fimjob.itemsets(shop_file, min_count=3, output=output)
            super().write(*args)

    job = build_job("itemsets", shop_file, {"min_count": 1, "output": output})
    with pytest.raises(InvalidInput, match="already"):
        execute(job, PreemptedDestination(job, output))
    assert fimjob.open(output).to_arrow().num_rows == 3
    assert len(read_all_files()) == (4 if destination_class is DirectoryDestination else 3)


def test_deleted_staged_parts_are_rewritten(shop_file, monkeypatch):
    children = fimjob.io.storage.LocalDirectory.list_children
    deleted_parts = []

    def clear_once(directory):
        if "parts-" in directory.url and not deleted_parts:
            deleted_parts.extend(children(directory))
            directory.clear()
        return children(directory)

    monkeypatch.setattr(fimjob.io.storage.LocalDirectory, "list_children", clear_once)
    assert fimjob.itemsets(shop_file, min_count=2, output="out").to_arrow().num_rows == 5
    assert deleted_parts


@pytest.mark.parametrize(
    "step", ["fimjob.io.output.commit.directory.publish", "fimjob.io.storage.LocalDirectory.list_children"]
)
def test_a_write_or_a_commit_that_never_takes_effect_ends_in_an_error(shop_file, monkeypatch, step):
    attempts = iter(range(200))

    def return_empty(*args):
        assert next(attempts, None) is not None
        return []

    monkeypatch.setattr(step, return_empty)
    with pytest.raises(StorageError, match=r"keeps changing|parts are missing"):
        fimjob.itemsets(shop_file, min_count=2, output="out")
