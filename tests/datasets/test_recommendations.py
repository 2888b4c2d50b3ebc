"""The manual's recipe for recommendations, on the held-out last fifth of public data sets."""

import os
from pathlib import Path

import pytest

import fimjob

DATA = Path(os.environ["FIMJOB_DATA"])


@pytest.mark.parametrize("name", ["retail.dat", "BMS-WebView-2.dat"])
def test_the_recipe_has_a_higher_hit_rate_than_popular_items_and_than_lift(name, tmp_path):
    lines = (DATA / name).read_text().splitlines(keepends=True)
    training_count = len(lines) * 4 // 5
    (tmp_path / "training.dat").write_text("".join(lines[:training_count]))
    (tmp_path / "held-out.dat").write_text("".join(lines[training_count:]))
    rules = fimjob.rules(tmp_path / "training.dat", min_count=10, min_confidence=0, max_length=2)

    def compute_hit_rates(**options):
        rows = fimjob.evaluate(rules, tmp_path / "held-out.dat", 10, fill_popular=True, **options)
        return {row["method"]: row["hit_rate"] for row in rows}

    hit_rates = compute_hit_rates()
    assert hit_rates["rules"] > hit_rates["popular"] > 0
    assert hit_rates["rules"] > compute_hit_rates(by="lift")["rules"]
