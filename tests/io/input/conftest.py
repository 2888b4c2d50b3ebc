import shlex
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from click.testing import CliRunner

from fimjob.cli.group import cli
from fimjob.plan.memory import Budget
from fimjob.spec.input import Input
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets
from fimjob.stages.prepare.blocks import load_blocks
from fimjob.stages.prepare.items import load_item_table, select_frequent_items
from fimjob.stages.read import read_baskets
from tests.local_run import open_run

LARGE_BUDGET = Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 28, threads=2, task_bytes=1 << 27)
# Segments of 64 occurrences, so that a few hundred rows cover the code paths of large inputs.
TINY_BUDGET = Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 28, threads=2, task_bytes=64 * 96)


class ReadResult(NamedTuple):
    baskets: Counter
    type: str
    labels: dict
    notes: str

    def has_baskets(self, *baskets):
        assert self.baskets == Counter(frozenset(basket) for basket in baskets)
        return True


def _read_input(source, tiny=False, **options):
    """Return the baskets that the read stage produces from a path, a list of paths or Python data."""
    is_path = hasattr(source, "__fspath__") or isinstance(source, str)
    path, data = (str(source), None) if is_path else (options.pop("path", None), source)
    budget = TINY_BUDGET if tiny else LARGE_BUDGET
    with open_run(Job(input=Input(path=path, **options), itemsets=Itemsets(min_count=1)), budget, data) as run:
        input_baskets = read_baskets(run)
        items = select_frequent_items(run, input_baskets, 1)
        table = load_item_table(run, items)
        values = table.values.to_pylist()
        baskets = []
        loaded = load_blocks(run, input_baskets.blocks, items, np.arange(items.size + 1, dtype=np.int32))
        for block, (offsets, codes, id_of_code) in zip(input_baskets.blocks, loaded, strict=True):
            assert block.basket_count == 1 or max(block.basket_count, block.occurrence_count) <= budget.segment_size
            baskets += [[values[i] for i in id_of_code[codes[a:b]]] for a, b in pairwise(offsets)]
        assert values == sorted(values) and input_baskets.count == len(baskets)
        assert all(len(set(basket)) == len(basket) for basket in baskets)
        assert dict(zip(values, table.counts, strict=True)) == Counter(item for basket in baskets for item in basket)
        labels = {} if table.labels is None else dict(zip(values, table.labels.to_pylist(), strict=True))
        return ReadResult(Counter(map(frozenset, baskets)), str(table.values.type), labels, "\n".join(run.notes))


@pytest.fixture(scope="session")
def read_input():
    return _read_input


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to `tmp_path / name`."""

    def write(content, name="input.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def run_command_line(monkeypatch, tmp_path):
    """Return a function that runs a command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fimjob.runtime.process.prepare_process", lambda job, listener: None)
    return lambda line: CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def use_object_store(monkeypatch, tmp_path):
    """Return a function that makes an obstore store serve every bucket."""
    # Clients are cached for each set of `AWS_` variables, so this one separates them from those of other tests.
    monkeypatch.setenv("AWS_TEST_DIRECTORY", str(tmp_path))
    return lambda store: monkeypatch.setattr("fimjob.io.storage.remote.connect", lambda bucket: store)
