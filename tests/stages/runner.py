"""Runs the engine's stages on a budget of any size, and reads the rows back."""

from itertools import pairwise
from typing import NamedTuple

from fimjob.plan.memory import MIB, Budget
from fimjob.plan.strategies import NO_OVERRIDES
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets, Pairs
from fimjob.spec.summary import Plan
from fimjob.stages.prepare.items import load_item_table
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import ChunkLayout
from fimjob.stages.write import columns
from tests.local_run import compute_result, open_run


class MiningResult(NamedTuple):
    rows: dict
    plan: Plan
    warnings: list
    tasks: dict
    strategies: set


def make_budget(task_bytes=64 * MIB, threads=1, cache_bytes=256 * MIB):
    return Budget(
        allowed_bytes=cache_bytes + threads * task_bytes,
        reserved_bytes=0,
        cache_bytes=cache_bytes,
        threads=threads,
        task_bytes=task_bytes,
    )


def mine_itemsets(baskets, budget=None, job=None, overrides=NO_OVERRIDES, **options):
    return _mine(Job(itemsets=Itemsets(**options), **job or {}), baskets, budget or make_budget(), overrides)


def mine_pairs(baskets, budget=None, job=None, overrides=NO_OVERRIDES, **options):
    return _mine(Job(pairs=Pairs(**options), **job or {}), baskets, budget or make_budget(), overrides)


def _mine(job, baskets, budget, overrides):
    with open_run(job, budget, baskets, overrides) as run:
        tasks, run_tasks = {}, run.map

        def record_tasks(stage, stage_tasks, follow=None):
            tasks.setdefault(stage, []).append(stage_tasks)
            return run_tasks(stage, stage_tasks, follow)

        run.map = record_tasks
        result = compute_result(run)
        values = load_item_table(run, result.items).values.to_pylist()
        rows = [row for chunk in result.chunks for row in _decode_rows(run, result, chunk, values)]
        assert len(dict(rows)) == len(rows) == result.row_count
        return MiningResult(dict(rows), run.plan_statistics, run.warnings, tasks, run.strategies.executed)


def _decode_rows(run, result, chunk, values):
    if chunk.layout is ChunkLayout.RULES:  # Ranked rows of any kind have this layout.
        rows = columns.build_batch(run, result, chunk).to_pylist()
        return [
            ((row["item_a"], row["item_b"]) if run.job.pairs else frozenset(row["items"]), row["count"]) for row in rows
        ]
    if chunk.layout is ChunkLayout.PAIR_RUNS:
        a, b, counts = (column.tolist() for column in unpack.load_pairs(run, chunk))
        return [((values[x], values[y]), count) for x, y, count in zip(a, b, counts, strict=True)]
    offsets, ids, counts = (column.tolist() for column in unpack.load_itemsets(run, chunk))
    rows = [ids[start:end] for start, end in pairwise(offsets)]
    assert all(row == sorted(set(row)) for row in rows)
    assert offsets[-1] == chunk.value_count
    return [(frozenset(values[item_id] for item_id in row), count) for row, count in zip(rows, counts, strict=True)]
