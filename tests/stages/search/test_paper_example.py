"""The worked example of the MapFIM paper (its Table 1, at α = 20% and β = 50%)."""

import numpy as np

import fimjob
from fimjob.kernels.search.frontier import Frontier, Prefix
from fimjob.plan.costs import Shape
from fimjob.plan.limit import ResultLimit
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets
from fimjob.stages.job.forecast import compute_forecast
from fimjob.stages.prepare.database import Database, FidTable
from fimjob.stages.search.query import UNLIMITED, SearchOutcome, SearchQuery
from fimjob.stages.search.searcher import Searcher
from tests.local_run import open_run
from tests.stages import runner

BASKETS = [list(basket) for basket in ("a", "ab", "abc", "abcd", "ac", "ad", "bc", "cd", "ce", "f")]
JOB = Job(itemsets=Itemsets(min_support=0.2), beta=0.5)


def test_a_and_c_are_overfrequent():
    with open_run(JOB, runner.make_budget(), BASKETS) as run:
        assert sorted(compute_forecast(run).overfrequent_names) == ["a", "c"]


def test_there_are_ten_itemsets_after_one_round():
    result = fimjob.itemsets(BASKETS, min_support="20%", beta=0.5)
    rows = {"".join(row["items"]): row["count"] for row in result}
    assert rows == {"a": 6, "b": 4, "c": 6, "d": 3, "ab": 3, "ac": 3, "ad": 2, "bc": 3, "cd": 2, "abc": 2}
    assert result.summary["plan"]["globalRounds"] == 1


def test_the_join_in_the_papers_order_gives_its_four_candidates():
    """One step from a stand-in for the empty prefix. A search for generators keeps the order that the FIDs give."""
    values = "dcba*"
    counts = np.array([3, 6, 4, 6, 10])
    with open_run(JOB, runner.make_budget()) as run:
        fids = run.scratch.put(*FidTable(np.arange(5, dtype=np.int32), counts, counts, counts))
        database = Database([], fids, 5, 10, 10, [], Shape(10, 19, 1, True))
        query = SearchQuery(database, "generators", 2, 1, UNLIMITED, 0.0, ResultLimit(), 0.5, 1)
        prefixes = np.array([(0, 0, 0, 0, 5, 10)], Prefix.dtype)
        start = Frontier(prefixes, np.arange(5, dtype=np.int32)[::-1].copy(), np.zeros(5, int))
        outcome = SearchOutcome()
        Searcher(run, query, start, outcome).step(np.zeros(1, int), counts[::-1].copy())
        [(prefixes, pool, _)] = [batch.load(run) for batch in outcome.overfrequent]
    joined = {values[pool[row.pivot]] + values[item] for row in prefixes for item in pool[row.pivot + 1 : row.end]}
    assert joined == {"ab", "ac", "ad", "cd"}
