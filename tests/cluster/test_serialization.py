"""Every stage's tasks and outcomes must round-trip through serialization, which threaded runs do not exercise."""

import os
import sys

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import fimjob
from fimjob.plan.strategies import StrategyOverrides
from fimjob.runtime.execute import execute
from tests.cluster.serialization import encode_tasks
from tests.local_run import capture_runs
from tests.runtime import harness, jobs

ORDER_LINES = {"basketColumns": ["order"], "itemColumn": "code"}
INPUTS = {
    "baskets.dat": {},
    "long.dat": {},
    "lines.csv": ORDER_LINES | {"labelColumn": "name", "where": ["order > 3"], "maxBasketSize": 8},
    "./lines.csv": ORDER_LINES
    | {"groupBy": ["store"], "minGroupSize": 2, "valueColumn": "price", "labelColumn": "name"},
    "./lines.parquet": ORDER_LINES | {"labels": "names.csv", "level": "category", "where": ["name != 'item 5'"]},
    "lines.parquet": ORDER_LINES
    | {"valueColumn": "price", "distinctColumn": "customer", "labels": "names.csv", "labelColumn": "name"},
}
RULES = {"minCount": 20, "minConfidence": 0.5}


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "fimjob.runtime.execute.compute_budget", lambda *_, **__: replace(harness.make_budget(), task_bytes=256 << 10)
    )
    baskets = jobs.write_baskets(tmp_path / "baskets.dat")
    jobs.write_order_lines(tmp_path / "lines.csv", baskets)
    names = [f"c{item},item {item},k{item % 6},d{item % 2}\n" for item in range(11)]
    (tmp_path / "names.csv").write_text("code,name,category,department\n" + "".join(names))
    jobs.write_rules_to_score(tmp_path / "rows.csv")
    jobs.write_long_baskets(tmp_path / "long.dat")
    pq.write_table(pyarrow.csv.read_csv("lines.csv").drop_columns("name"), "lines.parquet")
    return baskets


@pytest.mark.parametrize(
    ("path", "kind", "options"),
    [
        ("lines.csv", "pairs", {"topK": 5}),
        ("./lines.csv", "rules", RULES | {"minCount": 2, "minSupport": 0.01}),
        ("lines.parquet", "pairs", {"minCount": 5, "include": ["c1"], "exclude": ["c2", "absent"]}),
        ("baskets.dat", "pairs", {"minCount": 5, "minConfidence": 1}),
        ("baskets.dat", "pairs", {"minCount": 1000}),
        ("./lines.parquet", "pairs", {"minCount": 5, "different": "department"}),
        ("lines.parquet", "rules", RULES | {"different": "category", "same": "department"}),
        ("lines.parquet", "score", {"rows": "rows.csv", "minDistinct": 9, "listBaskets": True}),
        ("./lines.csv", "score", {"rows": "rows.csv"}),
        ("lines.parquet", "pairs", {"minCount": 5, "minDistinct": 9, "sortBy": "value", "topK": 7}),
        ("lines.parquet", "itemsets", {"kind": "closed", "topK": 40, "minLength": 2}),
        ("baskets.dat", "itemsets", {"kind": "maximal", "minCount": 20}),
        ("long.dat", "itemsets", {"kind": "maximal", "minCount": 2}),
        ("baskets.dat", "itemsets", {"kind": "generators", "minCount": 20, "include": [1]}),
        ("lines.csv", "rules", RULES | {"maxConsequentLength": 2, "pruneRedundant": True, "sortBy": "lift"}),
        ("baskets.dat", "rules", RULES | {"topPerAntecedent": 1, "topK": 9, "consequent": [0, 1]}),
        ("baskets.dat", "rules", RULES | {"minLift": 99}),
        ("baskets.dat", "rules", {"topK": 3, "sortBy": "log_fisher_p", "minImprovement": 0.01}),
        ("baskets.dat", "pairs", {"maxLift": 0.9, "minExpected": 5, "topK": 4}),
    ],
)
def test_tasks_and_outcomes_that_were_encoded_give_the_same_rows(inputs, tmp_path, monkeypatch, path, kind, options):
    runs = capture_runs(monkeypatch, StrategyOverrides(("pruned_search",), max_surplus_rows=0))

    def run_job(output):
        fields = {"input": {"path": path, **INPUTS[path]}, kind: options, "output": {"path": output}}
        notes = execute(jobs.make_job(tmp_path, kind, **fields)).notes
        return sorted(map(str, fimjob.open(output))), notes

    expected = run_job("plain")
    encode_tasks(monkeypatch)
    assert run_job("encoded") == expected
    assert "pruned_search" in runs[-1].strategies.executed or options.get("sortBy") != "log_fisher_p"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take only Unicode names")
def test_a_file_whose_name_is_not_utf_8_is_mined(inputs, user_cache_directory):
    os.renames("baskets.dat", os.fsdecode(b"folder/caf\xe9.dat"))
    assert len(fimjob.itemsets("folder", min_count=jobs.MIN_COUNT)) == len(jobs.compute_expected_rows(inputs))
