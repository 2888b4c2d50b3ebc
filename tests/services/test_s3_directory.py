import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fimjob.errors import StorageError
from fimjob.io.storage import open_directory
from tests.io.storage.directory_contract import *  # noqa: F403
from tests.io.storage.directory_contract import list_file_sizes


@pytest.fixture
def directory(url):
    return open_directory(url)


def test_listing_and_removing_go_beyond_one_page(directory):
    names = [f"{number:04}" for number in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: directory.write(name, b"x"), names))
    assert directory.list_children() == sorted(entry.name for entry in directory.list_files()) == names
    directory.clear()
    assert directory.list_children() == []


def test_requests_are_retried_through_an_outage(directory, server):
    directory.write("before", b"1")
    server.kill()
    with ThreadPoolExecutor(4) as pool:
        requests = [
            pool.submit(directory.read, "before"),
            pool.submit(directory.create, "record", b"2"),
            pool.submit(directory.write, "long", bytes(12 << 20)),
            pool.submit(directory.list_children),
        ]
        time.sleep(3)
        assert not any(request.done() for request in requests)
        server.start()
        assert [request.result() for request in requests[:3]] == [b"1", True, None]
        assert "before" in requests[3].result()
    assert list_file_sizes(directory) == [("before", 1), ("long", 12 << 20), ("record", 1)]


def test_wrong_credentials_are_reported_without_being_shown(directory, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "hidden-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden-key")
    with pytest.raises(StorageError, match=r"cannot write s3://tests/\w+/a: InvalidAccessKeyId") as error_info:
        directory.write("a", b"1")
    assert "hidden" not in str(error_info.value)


def test_a_reader_never_mixes_an_object_with_its_replacement(directory):
    directory.write("a", b"1" * (3 << 20))
    with pytest.raises(StorageError, match="replaced while it was being read"), directory.open_reader("a") as stream:
        assert stream.read(1) == b"1"
        directory.write("a", b"2" * (3 << 20))
        stream.read()
