"""Passing a `Result` between processes."""

import gc
import pickle
import subprocess
import sys

import pytest

import fimjob
from fimjob.stages.write import memory
from tests import markers

pytestmark = pytest.mark.usefixtures("in_empty_directory")

SPILL_SCRIPT = """
import os, sys, multiprocessing, fimjob
from fimjob.stages.write import memory
memory.projected_size = lambda schema, found: 1 << 60
def mine(count):
    return fimjob.itemsets([["a", "b"], ["a"]], min_count=count, threads=1)
"""


@pytest.mark.parametrize("is_spilled", [False, True])
@pytest.mark.parametrize("output", [None, "out", "out.csv", "out.parquet"])
def test_a_pickled_result_outlives_the_original(monkeypatch, is_spilled, output):
    if is_spilled:
        monkeypatch.setattr(memory, "estimate_result_bytes", lambda schema, rows: 1 << 60)
    result = fimjob.itemsets([["a", "b"], ["a"]], min_count=1, output=output)
    expected = (list(result), result.summary, result.path)
    data = pickle.dumps(result)
    del result
    gc.collect()
    copy = pickle.loads(data)
    assert (list(copy), copy.summary, copy.path) == expected


@markers.require_unix("fork")
def test_a_spilled_result_round_trips_from_a_process_pool():
    script = """
with multiprocessing.get_context("fork").Pool(1) as pool:
    results = pool.map(mine, [1, 2], chunksize=1)
assert [len(list(result)) for result in results] == [3, 1]
"""
    subprocess.run([sys.executable, "-c", SPILL_SCRIPT + script], check=True)


@markers.require_unix("fork")
def test_a_spilled_result_outlives_a_forked_child():
    script = """
result = mine(1)
if not os.fork():
    sys.exit()
os.wait()
assert len(list(result)) == 3
"""
    subprocess.run([sys.executable, "-c", SPILL_SCRIPT + script], check=True)
