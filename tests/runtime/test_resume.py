"""Every kind of job is interrupted in every one of its stages, and each attempt resumes the one before.

An attempt replays all the earlier stages after their discarded blobs have lost their files. So a stage that reads a
blob itself, or discards one too early, fails here.
"""

import math
import random
from contextlib import suppress

import pytest

import fimjob
from fimjob.io.storage import open_directory
from fimjob.plan.memory import Budget
from fimjob.runtime import journal
from fimjob.runtime.execute import execute
from fimjob.runtime.listener import Listener
from fimjob.spec.loading.manifest import from_spec
from tests.runtime import jobs
from tests.runtime.harness import wait_until

# Small enough that order lines, the index, pruning and ranking are all partitioned, and that some blobs spill.
TINY_BUDGET = Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=1 << 14, threads=2, task_bytes=1 << 15)
BASKETS = {"path": "baskets.dat"}
LINES = {"path": "lines.csv", "basketColumns": ["order"], "itemColumn": "code", "labelColumn": "name"}
SALES = LINES | {"valueColumn": "price", "distinctColumn": "customer"}
STORES = SALES | {"groupBy": ["store"], "minGroupSize": 2}
TABLE = LINES | {"labels": "products.csv", "labelColumn": None}
RULES = {"minCount": 12, "minConfidence": 0.3}

# The input, the kind of job, its options, and stages that it must be interrupted in.
JOBS = {
    "frequent": (BASKETS, "itemsets", {"minCount": 12}, {"read", "compress", "global rounds", "local mining"}),
    "closed, top": (BASKETS, "itemsets", {"kind": "closed", "topK": 40, "minLength": 2}, {"select"}),
    "maximal": (BASKETS, "itemsets", {"kind": "maximal", "minCount": 20, "exclude": [3]}, {"local mining"}),
    "long baskets": ({"path": "long.dat"}, "itemsets", {"kind": "closed", "minCount": 2}, {"local mining"}),
    "generators": (BASKETS, "itemsets", {"kind": "generators", "minCount": 4}, {"index", "generators"}),
    "generators, included": (BASKETS, "itemsets", {"kind": "generators", "minCount": 20, "include": [1]}, {"select"}),
    "pairs of order lines": (LINES, "pairs", {"minCount": 5, "exclude": ["absent"]}, {"group", "count", "pairs"}),
    "groups": (STORES, "rules", RULES | {"minSupport": 0.1, "minCount": 2}, {"group", "mine groups", "rules"}),
    "levels": (TABLE | {"level": "category"}, "pairs", {"minCount": 5, "same": "department"}, {"pairs"}),
    "different": (TABLE, "itemsets", {"kind": "closed", "minCount": 12, "different": "category"}, {"global rounds"}),
    "pairs, top": (BASKETS, "pairs", {"topK": 5}, {"select", "rank"}),
    "pairs, none": (BASKETS, "pairs", {"minCount": 5, "minConfidence": 1}, {"pairs"}),
    "rules, long": (BASKETS, "rules", RULES | {"minCount": 20, "maxConsequentLength": 3}, {"rules"}),
    "rules, given": (BASKETS, "rules", RULES | {"minCount": 40, "consequent": [1, 2]}, {"tally"}),
    "rules, top": (BASKETS, "rules", RULES | {"topK": 150, "sortBy": "count"}, {"rank"}),
    "rules, pruned": (BASKETS, "rules", RULES | {"pruneRedundant": True, "sortBy": "lift"}, {"redundant rules"}),
    "rules by antecedent": (BASKETS, "rules", RULES | {"topPerAntecedent": 2, "topK": 9}, {"rank"}),
    "pairs by value": (SALES, "pairs", {"minCount": 5, "minDistinct": 9, "sortBy": "value"}, {"tally", "rank"}),
    "substitutes": (SALES, "pairs", {"minExpected": 1, "maxAdjustedLift": 1}, {"null model", "rank"}),
    "score": (SALES, "score", {"rows": "rows.csv", "topK": 20, "listBaskets": True}, {"read rows", "list baskets"}),
    "baseline": (LINES | {"baseline": "order < 60"}, "pairs", {"minCount": 12}, {"compare", "tally", "rank"}),
    "score, groups": (STORES, "score", {"rows": "rows.csv"}, {"mine groups", "tally"}),
    "rules, none": (BASKETS, "rules", RULES | {"minCount": 30, "minLift": 99, "consequent": [0, 99]}, {"rules"}),
}


class Interrupter(Listener):
    """Interrupts an attempt after a random task of its `target`-th stage, once all finished tasks are journaled."""

    def __init__(self, target, rng, is_journaled):
        self.stages, self.tasks, self.remaining_tasks = [], 0, math.inf
        self.target = target
        self.rng = rng
        self.is_journaled = is_journaled

    def on_stage_start(self, stage, task_count):
        self.stages += [stage] if task_count else []
        if task_count and len(self.stages) == self.target:
            self.remaining_tasks = self.rng.choice([1, self.rng.randint(1, task_count), task_count])

    def on_task_finish(self, seconds):
        self.tasks = self.tasks + 1
        self.remaining_tasks = self.remaining_tasks - 1
        if not self.remaining_tasks:
            wait_until(self.is_journaled)
            raise KeyboardInterrupt


@pytest.fixture
def task_records(tmp_path, monkeypatch):
    """The journal records of the tasks executed in any attempt. Also writes the inputs to the current directory."""
    monkeypatch.chdir(tmp_path)
    baskets = jobs.write_baskets(tmp_path / "baskets.dat")
    jobs.write_order_lines(tmp_path / "lines.csv", baskets)
    jobs.write_rules_to_score(tmp_path / "rows.csv")
    jobs.write_long_baskets(tmp_path / "long.dat")
    products = [f"c{item},k{item % 6},d{item % 2}\n" for item in range(11)]
    (tmp_path / "products.csv").write_text("code,category,department\n" + "".join(products))
    records = []
    add = journal.Journal.add
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: TINY_BUDGET)
    monkeypatch.setattr(journal, "LOCAL_POLICY", journal.CheckpointPolicy(0.002, math.inf))
    monkeypatch.setattr(journal.Journal, "add", lambda self, record: (records.append(record), add(self, record)))
    # Otherwise a job that loses a blob would restart, and still produce the expected rows.
    monkeypatch.setattr("fimjob.runtime.execute.MAX_ATTEMPTS", 1)
    return records


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.slow
def test_a_job_that_is_interrupted_in_every_stage_gives_the_same_rows_and_repeats_no_task(name, task_records, tmp_path):
    source, kind, options, stages = JOBS[name]

    def run(output, listener=None):
        spec = {"input": source, kind: options, "output": {"path": output}, "workDir": "work", "beta": 0.2}
        notes = execute(from_spec(spec), listener=listener).notes
        rows = list(map(str, fimjob.open(output)))
        ranking_options = {"sortBy", "topK"} & options.keys()
        return rows if ranking_options else sorted(rows), [note for note in notes if not note.startswith("Resumed")]

    def is_journaled():
        directories = (open_directory(path) for path in (tmp_path / "work").glob("*/"))
        return any(len(journal.read_longest_journal(directory)) == len(task_records) for directory in directories)

    expected = run("whole")
    resumed = None
    rng = random.Random(name)
    interrupted_stages = []
    task_records.clear()
    while resumed is None:
        listener = Interrupter(len(interrupted_stages) + 1, rng, is_journaled)
        with suppress(KeyboardInterrupt):
            resumed = run("resumed", listener)
        interrupted_stages += listener.stages[len(interrupted_stages) :]
    assert resumed == expected
    assert bool(expected[0]) != name.endswith("none")
    assert len(task_records) == listener.tasks
    assert {*stages, "write"} <= set(interrupted_stages)
