"""Row counts that others published or computed, for public data sets."""

import csv
import os
from pathlib import Path

import pytest

import fimjob

DATA = Path(os.environ["FIMJOB_DATA"])
with (DATA / "counts.csv").open() as file:
    CASES = list(csv.DictReader(file))


def mine(case, **resources):
    path = DATA / case["file"]
    options = {"min_count": int(case["min_count"]), **resources}
    if case["job"] == "pairs":
        return fimjob.pairs(path, measures=[], **options)
    if case["job"] == "rules":
        return fimjob.rules(path, min_confidence=float(case["min_confidence"]), **options)
    return fimjob.itemsets(path, kind=case["job"], **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['file']}-{case['job']}-{case['min_count']}")
class TestCounts:
    def test_the_row_count_matches_the_published_one(self, case):
        assert mine(case).to_arrow().num_rows == int(case["rows"])

    def test_the_row_count_matches_with_a_low_beta_and_memory_limit(self, case):
        result = mine(case, beta=0.001, memory="384Mi")
        assert len(result) == int(case["rows"])
        assert case["job"] == "pairs" or result.summary["plan"]["globalRounds"] > 1


def test_hypercliques_make_a_very_low_support_usable():
    result = fimjob.itemsets(DATA / "textdocs.dat.zst", min_count=8, min_h_confidence=0.9, max_length=3, memory="1Gi")
    lengths = (batch["items"].value_lengths().to_numpy() for batch in result.batches(["items"]))
    assert sum((batch == 2).sum() for batch in lengths) == 41_171
