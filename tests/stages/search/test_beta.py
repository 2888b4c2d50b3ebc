"""β is derived from the memory budget, routes the prefixes, and is reported with the executed round and
shard counts.
"""

import numpy as np
import pytest

import fimjob
from fimjob.stages.search.shard import MineShard
from tests.stages import runner

BASKETS = [
    np.flatnonzero(row).tolist() for row in np.random.default_rng(0).random((20_000, 12)) < np.linspace(0.9, 0.1, 12)
]
OPTIONS = {"min_count": 1500}


def get_shard_tasks(mined):
    return [task for tasks in mined.tasks.get("local mining", []) for task in tasks]


@pytest.mark.parametrize("kind", ["frequent", "closed"])
def test_the_reported_beta_equals_the_routing_beta(kind, monkeypatch):
    supports = []
    run = MineShard.run

    def record_supports(task, context):
        supports.extend(task.batch.load(context).prefixes["count"] / len(BASKETS))
        return run(task, context)

    monkeypatch.setattr(MineShard, "run", record_supports)
    budget = runner.make_budget(24_000)
    mined = runner.mine_itemsets(BASKETS, budget, kind=kind, **OPTIONS)
    assert 0.075 < mined.plan.beta < 0.9
    assert {task.query.beta for task in get_shard_tasks(mined)} == {mined.plan.beta}
    assert max(supports) <= mined.plan.beta
    items = [count for row, count in runner.mine_itemsets(BASKETS, max_length=1, **OPTIONS).rows.items()]
    assert mined.plan.overfrequent_items == sum(count / len(BASKETS) > mined.plan.beta for count in items)
    rerun = runner.mine_itemsets(BASKETS, budget, {"beta": mined.plan.beta}, kind=kind, **OPTIONS)
    assert (rerun.plan, rerun.rows) == (mined.plan, mined.rows)


def test_beta_is_the_arena_over_the_measured_size_of_a_projection():
    """Four items in all 51,200 baskets have projections of 1 to 4 bitsets. Each needs 2 * (size + 2) bitsets."""
    budget = runner.make_budget(40_000)
    mined = runner.mine_itemsets([range(4)] * 51_200, budget, min_count=1)
    assert mined.plan.beta == pytest.approx(budget.compute_arena_bytes(4) / (2 * (2.5 + 2) * 51_200 / 8))


def test_a_job_whose_projections_all_fit_reports_no_round():
    mined = runner.mine_itemsets(BASKETS, runner.make_budget(400_000), **OPTIONS)
    assert "global rounds" not in mined.tasks
    assert (mined.plan.beta, mined.plan.overfrequent_items, mined.plan.global_rounds) == (1, 0, 0)


def test_no_round_is_reported_when_no_pair_was_counted():
    assert runner.mine_itemsets(BASKETS, job={"beta": 0.1}, max_length=1, **OPTIONS).plan.global_rounds == 0


def test_a_pairs_job_has_no_beta():
    plan = fimjob.pairs(BASKETS, beta=0.1, **OPTIONS).summary["plan"]
    assert (plan["beta"], plan["overfrequentItems"]) == (None, 0)


def test_the_counts_cover_every_attempt_of_top_k():
    mined = runner.mine_itemsets(BASKETS, job={"beta": 0.5}, top_k=300)
    attempt_count = len(mined.tasks["prefixes"])
    assert attempt_count > 1
    assert mined.plan.local_shards == len(get_shard_tasks(mined))
    assert mined.plan.row_ranges == sum(len({task.row_range for task in tasks}) for tasks in mined.tasks["pairs"])
    assert mined.plan.global_rounds == attempt_count + len(mined.tasks["global rounds"]) // 2
