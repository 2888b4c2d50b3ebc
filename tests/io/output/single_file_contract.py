"""Contract tests of single-file results for every storage backend.

A test module imports them and defines the fixture `output_url`.
"""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import fimjob
from fimjob.errors import InvalidInput, StorageError
from fimjob.io.storage import open_directory

NAMES = ["x.csv", "x.jsonl", "x.txt", "x.parquet", "x.arrow", "x.xlsx"]


@pytest.fixture
def mine_to_file(tmp_path, output_url):
    """Return a function that runs a job on numeric-looking text items. Each `min_count` gives different rows."""
    (tmp_path / "shop.jsonl").write_text(
        "".join(f'["{line}"]\n'.replace(" ", '","') for line in ["1 2 3", "1 2", "1 2 4", "2 3", "5"])
    )
    source = tmp_path / "shop.jsonl"
    return lambda name, min_count=2, **options: fimjob.itemsets(
        source, min_count=min_count, output=f"{output_url}/{name}", **options
    )


def list_files(output_url):
    return sorted(entry.name for entry in open_directory(output_url).list_files())


def get_result_files(name):
    return [name] if name.endswith((".parquet", ".arrow")) else [f".{name}.fimjob", name]


@pytest.mark.parametrize("name", NAMES)
def test_a_rerun_reuses_its_result_and_another_job_is_rejected(mine_to_file, output_url, name):
    first = mine_to_file(name)
    entry = open_directory(output_url).get_entry(name)
    second = mine_to_file(name)
    assert (second.schema, list(second), second.summary["baskets"]) == (first.schema, list(first), 5)
    with pytest.raises(InvalidInput, match="already exists"):
        mine_to_file(name, 3)
    assert (open_directory(output_url).get_entry(name), list_files(output_url)) == (entry, get_result_files(name))
    assert len(mine_to_file(name, 3, overwrite=True)) == len(mine_to_file(name, 3)) == 3
    with pytest.raises(InvalidInput, match="already exists"):
        mine_to_file(name)


def test_a_file_that_was_edited_is_no_longer_the_jobs_result(mine_to_file, output_url):
    mine_to_file("x.csv")
    directory = open_directory(output_url)
    directory.write("x.csv", directory.read("x.csv").replace(b"4", b"9"))
    with pytest.raises(InvalidInput, match="already exists"):
        mine_to_file("x.csv")
    directory.remove(["x.csv"])
    assert len(mine_to_file("x.csv", 3)) == len(mine_to_file("x.csv", 3)) == 3


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
def test_exactly_one_concurrent_job_commits_its_file(mine_to_file, output_url, name, monkeypatch):
    """Force a race: every job sees that the file is absent in each existence check before the first write."""
    directory_class = type(open_directory(output_url))
    counts = [1, 2, 3]
    barrier = threading.Barrier(len(counts))
    entry = directory_class.get_entry
    is_racing = True

    def get_entry_at_barrier(directory, requested_name):
        existing_entry = entry(directory, requested_name)
        if is_racing and requested_name == name and existing_entry is None:
            with suppress(threading.BrokenBarrierError):
                barrier.wait(0.5)
        return existing_entry

    def run(min_count):
        try:
            return len(mine_to_file(name, min_count))
        except InvalidInput as error:
            assert "already" in str(error)

    mine_to_file(name)  # Load the kernels before the race.
    open_directory(output_url).clear()
    monkeypatch.setattr(directory_class, "get_entry", get_entry_at_barrier)
    with ThreadPoolExecutor(len(counts)) as pool:
        rows = list(pool.map(run, counts))
    is_racing = False
    [winner] = itertools.compress(counts, rows)
    assert len(list(mine_to_file(name, winner))) == max(filter(None, rows))
    assert list_files(output_url) == get_result_files(name)


class SimulatedCrash(BaseException):
    pass


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
def test_a_rerun_after_a_crash_at_any_step_succeeds(mine_to_file, output_url, name, monkeypatch):
    directory_class = type(open_directory(output_url))

    def inject_crash(call, steps):
        def step(*args, **options):
            if next(steps, None) is None:
                raise SimulatedCrash
            return call(*args, **options)

        return step

    complete_file_count = 0
    for step_count in itertools.count():
        open_directory(output_url).clear()
        steps = iter(range(step_count))
        with monkeypatch.context() as patch:
            for call in ("get_entry", "create", "open_writer", "move", "remove"):
                patch.setattr(directory_class, call, inject_crash(getattr(directory_class, call), steps))
            try:
                mine_to_file(name)
                break
            except SimulatedCrash:
                pass
        complete_file_count += open_directory(output_url).exists(name)
        assert len(list(mine_to_file(name))) == len(list(mine_to_file(name))) == 5
        assert [
            other for other in list_files(output_url) if not other.startswith(".fimjob-partial-")
        ] == get_result_files(name)
    assert complete_file_count


@pytest.mark.parametrize("name", [*NAMES, "folder"])
def test_a_result_never_gives_the_rows_of_the_job_that_replaced_it(mine_to_file, output_url, name):
    results = [mine_to_file(name), fimjob.open(f"{output_url}/{name}")]
    mine_to_file(name, 3, overwrite=True)
    for result in results:
        with pytest.raises(StorageError, match="rows are gone"):
            list(result)
