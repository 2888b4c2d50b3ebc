"""Recommend and evaluate jobs inside 384Mi, with more baskets or more rules than would fit."""

import numpy as np
import pytest

import fimjob

LIMIT_MIB = 384


@pytest.mark.parametrize(("basket_count", "item_count"), [(1_000_000, 200), (20_000, 1200)])
def test_many_baskets_or_many_rules_stay_within_the_limit(run_measured, tmp_path, basket_count, item_count):
    """Nearly every pair of items is a rule, so 1,200 items give 1.4 million."""
    rng = np.random.default_rng(0)
    history = [rng.choice(item_count, 60, replace=False).tolist() for _ in range(3000)]
    rules = fimjob.rules(history, min_count=1, min_confidence=0, max_length=2, output=tmp_path / "rules")
    query_baskets = rng.integers(0, item_count, (basket_count, 4))
    np.savetxt(tmp_path / "new.dat", query_baskets, "%d")
    process = run_measured(
        "recommend", "rules", "new.dat", "--layout", "baskets", "--memory", f"{LIMIT_MIB}Mi", "-o", "out"
    )
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    result = fimjob.open(tmp_path / "out")
    recommender = rules.recommender()
    assert len(result) == 5 * basket_count
    for row in result.head(50).to_pylist():
        basket = row.pop("basket")
        rank = row.pop("rank")
        assert row == recommender.recommend(query_baskets[basket])[rank - 1]
    process = run_measured(
        "evaluate", "rules", "new.dat", "--layout", "baskets", "--memory", f"{LIMIT_MIB}Mi", "-o", "hits"
    )
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    case_count = sum(size for basket in query_baskets.tolist() if (size := len(set(basket))) > 1)
    assert [row["cases"] for row in fimjob.open(tmp_path / "hits")] == [case_count] * 2
