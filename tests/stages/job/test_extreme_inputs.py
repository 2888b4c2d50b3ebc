"""Inputs that would exceed a naive memory plan or overflow 32-bit arithmetic."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import fimjob
from fimjob.errors import NotEnoughMemory, TooManyResults
from fimjob.kernels.pairs.count import PADDING
from fimjob.plan.costs import Shape
from fimjob.plan.limit import ResultLimit
from fimjob.plan.memory import MIB
from fimjob.plan.ranges import RowRange
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets
from fimjob.stages.pairs.count import SumRange
from fimjob.stages.pairs.selection import PairFilter
from fimjob.stages.prepare.database import Database, FidTable
from fimjob.stages.rows import unpack
from fimjob.stages.search.query import UNLIMITED, SearchQuery
from fimjob.stages.search.roots import StartRoots
from tests.local_run import open_run
from tests.stages import runner

# A small parent process reports the command's peak RSS. A child of the pytest process would inherit its RSS.
PEAK_RSS_SCRIPT = (
    "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
)
# On other platforms, use the summary's `peakMemory`, which the operating system also measures.
PEAK_RSS_COMMAND = [sys.executable, "-c", PEAK_RSS_SCRIPT] if sys.platform == "linux" else []


def test_two_baskets_of_5000_items_give_their_pairs_in_384_mi(tmp_path):
    (tmp_path / "in.dat").write_text(2 * (" ".join(map(str, range(5000))) + "\n"))
    options = ["pairs", "in.dat", "--min-count", "2", "--memory", "384Mi", "-o", "out"]
    peak = subprocess.check_output([*PEAK_RSS_COMMAND, sys.executable, "-m", "fimjob", *options], cwd=tmp_path)
    summary = json.loads((tmp_path / "out/_summary.json").read_text())
    assert summary["rows"] == 12_497_500
    assert 64 * MIB < (int(peak) * 1024 if PEAK_RSS_COMMAND else summary["peakMemory"]) < 384 * MIB


def test_one_basket_of_40_items_is_rejected_with_hint_before_any_row_is_written(tmp_path):
    with pytest.raises(TooManyResults, match=r"max_length.*closed.*maximal"):
        fimjob.itemsets([list(range(40))], min_count=1, output=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["frequent", "closed", "generators"])
def test_max_results_rejects_one_row_too_many(kind):
    baskets = [[1, 2, 3], [1, 2], [2, 3], [4]]
    row_count = len(fimjob.itemsets(baskets, min_count=1, kind=kind))
    assert len(fimjob.itemsets(baskets, min_count=1, kind=kind, max_results=row_count)) == row_count
    with pytest.raises(TooManyResults):
        fimjob.itemsets(baskets, min_count=1, kind=kind, max_results=row_count - 1)


@pytest.mark.parametrize("kind", ["closed", "maximal"])
@pytest.mark.parametrize("beta", [None, 0.01])
def test_two_baskets_of_3000_items_are_one_itemset(kind, beta):
    mined = runner.mine_itemsets(2 * [list(range(3000))], job={"beta": beta}, kind=kind, min_count=1)
    assert mined.rows == {frozenset(range(3000)): 2}


def test_a_million_identical_baskets_keep_their_count():
    baskets = sparse.csr_array(np.ones((1_000_000, 6), bool))
    assert list(runner.mine_itemsets(baskets, min_support=0.5).rows.values()) == [1_000_000] * 63
    assert list(runner.mine_pairs(baskets, min_support=0.5).rows.values()) == [1_000_000] * 15


def test_a_rare_item_in_long_baskets_needs_a_global_round_below_beta():
    rng = np.random.default_rng(1)
    long_baskets = [[0, *rng.choice(np.arange(1, 601), 200, replace=False).tolist()] for _ in range(2000)]
    baskets = long_baskets + [[item] for item in range(1, 601)] * 1400
    options = {"min_count": 600, "max_length": 3}
    mined = runner.mine_itemsets(baskets, runner.make_budget(400_000), **options)
    assert mined.plan.overfrequent_items == 0
    assert mined.plan.global_rounds >= 1
    assert mined.rows == runner.mine_itemsets(baskets, **options).rows


def test_counts_above_32_bits_survive_summing_searching_and_unpacking():
    """Three splits of a row range have 32-bit counts whose sum overflows 32 bits."""
    split_count = (1 << 32) - 5
    total = 3 * ((1 << 32) - 5)
    with open_run(Job(itemsets=Itemsets(min_count=1)), runner.make_budget()) as run:
        counts = np.array([total + 7, total + 1])
        fids = run.scratch.put(*FidTable(np.arange(2, dtype=np.int32), counts, counts, counts))
        database = Database([], fids, 2, total + 9, total + 9, [], Shape(total, 2 * total, 30_000, False))
        split_blobs = [run.scratch.put(np.array([split_count] + [0] * PADDING, np.uint32)) for _ in range(3)]
        row_range = RowRange("dense", 1, 2, 0, 2, 1, 0, 3)
        pairs = (
            SumRange(database, PairFilter(total, as_fids=True), ResultLimit(), row_range, split_blobs).run(run).selected
        )
        query = SearchQuery(database, "frequent", total, 1, UNLIMITED, 0.0, ResultLimit(), 1.0, 1)
        [chunk] = StartRoots(query, [pairs], 0, 2).run(run).chunks
        assert unpack.load_pairs(run, pairs.chunks[0]).counts.tolist() == [total]
        assert sorted(unpack.load_itemsets(run, chunk).counts.tolist()) == [total, total + 1, total + 7]


def test_an_item_table_that_fits_only_one_task_reduces_the_thread_count(tmp_path):
    (tmp_path / "in.dat").write_text("".join(f"{a} {a + 1} {a + 2} {a + 3}\n" for a in range(0, 400_000, 4)))
    options = {"min_count": 1, "memory": "384Mi", "threads": 3}
    assert len(fimjob.pairs(tmp_path / "in.dat", output=tmp_path / "out", **options)) == 600_000
    with pytest.raises(NotEnoughMemory, match="threads=1"):
        fimjob.pairs((range(a, a + 4) for a in range(0, 400_000, 4)), **options)


def test_lookahead_finds_a_long_maximal_itemset_in_global_rounds():
    """All of its 2⁴⁰ subsets are closed."""
    baskets = [[item for item in range(40) if item != missing] for missing in range(80)]
    mined = runner.mine_itemsets(baskets, job={"beta": 0.01}, kind="maximal", min_count=39)
    assert mined.rows == {frozenset(range(40)): 40}
    assert mined.plan.global_rounds > 1


def test_top_k_is_not_rejected_for_items_below_the_threshold_that_it_needs():
    baskets = [[1, 2], [3, 4], [5, 6]] * 3 + [[7, 8]] * 2 + [[item] for item in range(10, 30_000)]
    assert len(runner.mine_pairs(baskets, runner.make_budget(4 * MIB), top_k=4).rows) == 4
