"""Results on S3: single files, and what a failure leaves there."""

import pytest

import fimjob
from fimjob.errors import InvalidInput, StorageError
from fimjob.io.storage import open_directory
from tests.io.output.single_file_contract import *  # noqa: F403
from tests.runtime.harness import wait_until


@pytest.fixture
def output_url(url):
    return url


@pytest.mark.parametrize("name", ["résultat", "résultat.csv"])
def test_a_path_with_an_accent_is_committed_and_recognised(mine_to_file, name):
    assert [len(list(mine_to_file(name))) for _ in range(2)] == [5, 5]


def test_the_users_object_in_the_input_is_never_overwritten(url):
    for name in ("a.txt", "orders.txt"):
        open_directory(url).write(name, b"1 2\n")
    with pytest.raises(InvalidInput, match="part of the input"):
        fimjob.itemsets(url, min_count=1, output=f"{url}/orders.txt", overwrite=True)
    assert open_directory(url).read("orders.txt") == b"1 2\n"


def test_the_lock_of_a_dead_job_blocks_others_until_one_overwrites(mine_to_file, url, monkeypatch):
    def raise_interrupt(upload, *, replace):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fimjob.io.storage.upload.Upload.publish", raise_interrupt)
        mine_to_file("x.parquet")
    with pytest.raises(InvalidInput, match="another job"):
        mine_to_file("x.parquet", 3)
    monkeypatch.setattr("fimjob.io.output.commit.file.LOCK_TIMEOUT_SECONDS", 0)
    assert len(mine_to_file("x.parquet", 3, overwrite=True)) == 3
    assert open_directory(url).list_children() == ["x.parquet"]


def test_a_failed_upload_leaves_no_parts(server, url):
    before = server.open_uploads()
    with pytest.raises(ZeroDivisionError), open_directory(url).open_writer("a") as stream:
        stream.write(bytes(22 << 20))
        wait_until(lambda: server.open_uploads() - before)
        raise ZeroDivisionError
    wait_until(lambda: server.open_uploads() <= before, 5)


def test_a_file_gets_parts_that_are_large_enough_or_a_clear_error(server, url, monkeypatch):
    """With two parts for an object in place of 10,000, 10 MiB stand for the 48 GiB of the smallest parts."""
    for module in ("remote", "upload"):
        monkeypatch.setattr(f"fimjob.io.storage.{module}.MAX_PARTS", 2)
    before = server.open_uploads()
    basket = [f"{item:0>128}" for item in range(14)]
    result = fimjob.itemsets([basket], min_count=1, output=f"{url}/x.jsonl", memory="1Gi")
    assert result.to_arrow().num_rows == (1 << 14) - 1
    entry = open_directory(url).get_entry("x.jsonl")
    assert entry.size > 10 << 20
    with pytest.raises(StorageError, match="raise `memory`"), open_directory(url).open_writer("a") as stream:
        stream.write(bytes(entry.size))
    wait_until(lambda: server.open_uploads() <= before, 5)


@pytest.mark.parametrize("option", ["data", "output", "work_dir"])
@pytest.mark.parametrize("path", ["x//y", "x//y/z.csv"])
def test_a_url_with_an_empty_segment_gives_a_clear_error(tmp_path, url, option, path):
    (tmp_path / "shop.dat").write_text("1 2\n")
    with pytest.raises(InvalidInput, match="must not hold //"):
        fimjob.itemsets(**{"data": tmp_path / "shop.dat", option: f"{url}/{path}"}, min_count=1)
