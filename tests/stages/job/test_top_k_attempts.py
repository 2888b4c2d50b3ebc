"""An aborted `top_k` attempt frees its large blobs, and a resumed job does not need them."""

import math
import random
from contextlib import closing

import pytest
from msgspec.structs import replace

from fimjob.io.scratch import Scratch
from fimjob.io.storage import open_directory
from fimjob.plan.strategies import StrategyOverrides
from fimjob.runtime.journal import CheckpointPolicy, Journal, read_longest_journal
from fimjob.runtime.run import JobRun
from fimjob.spec.loading.options import build_job
from fimjob.stages.job import pipeline
from tests import oracle
from tests.local_run import compute_result, open_run
from tests.runtime.harness import wait_until
from tests.stages import runner

# The attempt at min_count=40 finds too few rows, the one at 20 exceeds its row limit, and the one at 30 succeeds.
BASKETS = [[item] for item in range(5)] * 40 + [list(range(10, 16))] * 30
BASKETS += [[item for item in range(100, 160) if item % 25 != missing] for missing in range(25)]
JOBS = [("pairs", {}), ("itemsets", {"min_length": 2}), ("itemsets", {"kind": "closed", "min_length": 2, "top_k": 1})]
LOW_ROW_LIMIT = StrategyOverrides(max_surplus_rows=100)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("kind", "options"), JOBS)
def test_an_aborted_attempt_retains_only_its_item_tables(kind, options, threads, monkeypatch):
    live_blobs, retained_blob_counts = set(), []
    put = Scratch.put
    discard = Scratch.discard
    mine_itemsets = pipeline.mine_itemsets

    def record_put(scratch, *arrays):
        live_blobs.add(blob := put(scratch, *arrays))
        return blob

    def record_discard(scratch, blobs):
        live_blobs.difference_update(blobs := list(blobs))
        discard(scratch, blobs)

    def record_attempt(*arguments, **keywords):
        before = set(live_blobs)
        try:
            return mine_itemsets(*arguments, **keywords)
        except Exception:
            retained_blob_counts.append(len(live_blobs - before))
            raise

    monkeypatch.setattr(Scratch, "put", record_put)
    monkeypatch.setattr(Scratch, "discard", record_discard)
    monkeypatch.setattr(pipeline, "mine_itemsets", record_attempt)
    with open_run(
        build_job(kind, None, {"top_k": 10} | options), runner.make_budget(1 << 20, threads), BASKETS, LOW_ROW_LIMIT
    ) as run:
        assert compute_result(run).min_count == 30
    # The item table and the FID table are retained, because a resumed job replans the attempt from them.
    assert retained_blob_counts and set(retained_blob_counts) == {2}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *JOBS,
        ("rules", {"max_length": 2, "top_k": 40}),
        ("rules", {"max_length": 3, "top_k": 999, "significance": 0.05, "exclude": list(range(100, 150))}),
    ],
)
def test_a_resumed_job_aborts_the_same_attempt_without_its_data(tmp_path, kind, options):
    (tmp_path / "in.dat").write_text("".join(" ".join(map(str, basket)) + "\n" for basket in BASKETS))
    job = build_job(kind, str(tmp_path / "in.dat"), {"top_k": 10} | options)
    directory = open_directory(tmp_path / "work")

    def run_attempt():
        scratch = Scratch(lambda: directory, 0)
        journal = Journal(
            lambda: directory, scratch, read_longest_journal(directory), CheckpointPolicy(0.005, math.inf)
        )
        with closing(JobRun(job, runner.make_budget(1 << 20), scratch, journal=journal)) as run:
            run.execution_plan = replace(run.execution_plan, overrides=LOW_ROW_LIMIT)
            result = compute_result(run)
        wait_until(lambda: len(read_longest_journal(directory)) == run.tasks_by_worker.total())
        journal.close(flush=True)
        scratch.remove(scratch.take_discarded())
        return result

    assert run_attempt() == run_attempt()


@pytest.mark.parametrize(("kind", "options"), JOBS)
@pytest.mark.parametrize("rare_clique", [False, True])
def test_a_probe_of_the_most_frequent_items_changes_no_row(kind, options, rare_clique):
    rng = random.Random(1)
    baskets = [[item for item in range(8) if rng.random() < 0.7 - item / 16] for _ in range(40)]
    baskets = [row + [20, 21, 22] * (rare_clique and number < 14) for number, row in enumerate(baskets)]
    options = {"top_k": 10} | options
    overrides = replace(LOW_ROW_LIMIT, forced=("top_k_probe",), probe_reduction=2)
    mine, compute_expected = (
        (runner.mine_pairs, oracle.compute_pairs)
        if kind == "pairs"
        else (runner.mine_itemsets, oracle.compute_itemsets)
    )
    mined = mine(baskets, overrides=overrides, **options)
    assert mined.rows == compute_expected(baskets, **options)
    assert "top_k_probe" in mined.strategies
