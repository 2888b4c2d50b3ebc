import numpy as np
import pyarrow as pa
import pytest

import fimjob
from tests.stages.null_model.generators import draw_by_popularity, draw_survey, insert_rule, to_baskets, to_order_lines
from tests.stages.null_model.reference import ReferenceModel

ADJUSTED = ["expected_count", "adjusted_lift", "adjusted_leverage"]
LINES = {"basket_columns": "basket", "item_column": "item"}
RNG = np.random.default_rng(1)
INCIDENCE = insert_rule(RNG, draw_by_popularity(RNG, 300, 8), [4], 5, 55)
BASKETS = to_baskets(INCIDENCE)
RULES = {"min_count": 5, "min_confidence": 0, "max_length": 4, "max_consequent_length": 2, "measures": ADJUSTED}


def index_rows(rows):
    sides = ("item_a", "item_b", "antecedent", "consequent")
    return {str([row[side] for side in sides if side in row]): row for row in rows}


def test_the_adjusted_measures_equal_a_direct_computation_at_any_budget(any_budget):
    model = ReferenceModel(INCIDENCE)
    pairs = [([row["item_a"]], [row["item_b"]], row) for row in fimjob.pairs(BASKETS, min_count=1, measures=ADJUSTED)]
    rules = [(row["antecedent"], row["consequent"], row) for row in fimjob.rules(BASKETS, **RULES | {"min_count": 50})]
    assert len(pairs) == 28
    assert any(len(left) == len(right) == 2 for left, right, _ in rules)
    for left, right, row in pairs + rules[::19]:
        expected = model.compute_statistics(left, right)[0]
        measures = [expected, row["count"] / expected, (row["count"] - expected) / len(BASKETS)]
        assert [row[name] for name in ADJUSTED] == pytest.approx(measures)


def test_attribute_items_do_not_count_toward_the_size_of_a_basket():
    incidence = INCIDENCE[INCIDENCE.any(axis=1)]
    is_member = np.random.default_rng(0).random(len(incidence)) < 0.4
    lines = to_order_lines(incidence, member=pa.array(np.where(is_member, "yes", None)).to_numpy(zero_copy_only=False))
    model = ReferenceModel(np.column_stack([incidence, is_member]), attribute_count=1)
    rules = list(fimjob.rules(lines, attribute_columns="member", **LINES, **RULES | {"min_count": 25, "max_length": 3}))
    assert any(row["consequent"] == ["member=yes"] for row in rules)
    for row in rules[::5]:
        sides = ([8 if "=" in item else int(item) for item in row[side]] for side in ("antecedent", "consequent"))
        assert row["expected_count"] == pytest.approx(model.compute_statistics(*sides)[0])


@pytest.mark.parametrize(
    ("data", "options"), [(BASKETS, {"adjust_for": "none"}), (draw_survey(RNG, 200), {"layout": "attributes"})]
)
def test_with_no_basket_size_to_adjust_for_the_measures_are_the_plain_ones(data, options):
    rows = list(fimjob.pairs(data, min_count=1, measures="all", **options))
    assert rows
    for row in rows:
        assert (row["adjusted_lift"], row["adjusted_leverage"]) == (row["lift"], row["leverage"])
        assert row["expected_count"] == pytest.approx(row["count"] / row["lift"])


def test_the_expected_count_does_not_depend_on_thresholds_or_excluded_items():
    baskets = to_baskets(draw_by_popularity(np.random.default_rng(0), 1500, 400))
    all_pairs = index_rows(fimjob.pairs(baskets, min_count=1, measures=ADJUSTED))
    pairs = index_rows(fimjob.pairs(baskets, min_count=40, exclude=[0], measures=ADJUSTED))
    assert pairs
    assert pairs == {key: all_pairs[key] for key in pairs}


@pytest.mark.parametrize("adjust_for", ["basket-size", "none"])
def test_score_gives_rows_the_measures_that_mining_gave_them(adjust_for):
    mined = fimjob.rules(BASKETS, adjust_for=adjust_for, **RULES | {"min_count": 20})
    scored = list(fimjob.score(mined, BASKETS, adjust_for=adjust_for))
    assert len(scored) == len(mined) > 0
    assert all(row[name] == row[f"mined_{name}"] for row in scored for name in ADJUSTED)
    [best, *_] = fimjob.score(mined, BASKETS, adjust_for=adjust_for, sort_by="adjusted_lift", measures="none")
    assert best["mined_adjusted_lift"] == max(row["adjusted_lift"] for row in mined)


def test_a_scored_pair_with_an_absent_item_has_no_adjusted_lift():
    [row] = fimjob.score(pa.table({"item_a": [99], "item_b": [1]}), BASKETS, measures=ADJUSTED)
    assert [row[name] for name in ADJUSTED] == [0, None, 0]


def test_each_side_of_a_baseline_has_a_null_model_of_its_own():
    lines = to_order_lines(INCIDENCE, week=np.arange(len(INCIDENCE)) % 2)
    options = {"min_count": 1, "measures": ADJUSTED, **LINES}
    compared = list(fimjob.pairs(lines, baseline="week = 0", **options))
    for week, prefix in enumerate(("baseline_", "")):
        expected = sorted(row["adjusted_lift"] for row in fimjob.pairs(lines, where=f"week = {week}", **options))
        assert sorted(row[f"{prefix}adjusted_lift"] for row in compared) == expected


def test_each_group_has_a_null_model_of_its_own():
    stores = np.arange(len(INCIDENCE)) % 3
    options = {"min_count": 5, "measures": ADJUSTED, **LINES}
    lines = to_order_lines(INCIDENCE, store=stores)
    grouped = list(fimjob.pairs(lines, group_by="store", **options))
    for store in range(3):
        expected = [{"store": store} | row for row in fimjob.pairs(lines, where=f"store = {store}", **options)]
        assert index_rows(row for row in grouped if row["store"] == store) == index_rows(expected)


@pytest.mark.parametrize("adjust_for", ["basket-size", "none"])
@pytest.mark.parametrize(
    ("job", "options", "bounds"),
    [
        (fimjob.pairs, {"min_count": 1, "measures": ADJUSTED}, {"min_adjusted_lift": 1.0, "max_adjusted_lift": 1.25}),
        (fimjob.pairs, {"min_expected": 1, "measures": ADJUSTED}, {"max_adjusted_lift": 1.05}),
        (fimjob.rules, RULES, {"min_adjusted_lift": 1.1}),
    ],
)
def test_bounds_on_the_adjusted_lift_filter_before_top_k(job, options, bounds, adjust_for):
    options = options | {"adjust_for": adjust_for}
    low, high = bounds.get("min_adjusted_lift", 0), bounds.get("max_adjusted_lift", np.inf)
    all_rows = list(job(BASKETS, **options))
    expected = [row for row in all_rows if low <= row["adjusted_lift"] <= high]
    assert 3 < len(expected) < len(all_rows)
    assert index_rows(job(BASKETS, **options, **bounds)) == index_rows(expected)
    min_count = sorted(row["count"] for row in expected)[-3]
    top_rows = job(BASKETS, top_k=3, sort_by="count", **options, **bounds)
    assert index_rows(top_rows) == index_rows(row for row in expected if row["count"] >= min_count)


@pytest.mark.parametrize("ranking", ADJUSTED)
@pytest.mark.parametrize("limit", ["top_k", "top_per_antecedent"])
def test_rules_rank_by_an_adjusted_measure(ranking, limit):
    all_rows = list(fimjob.rules(BASKETS, **RULES))
    rows = list(fimjob.rules(BASKETS, sort_by=ranking, **RULES, **{limit: 1}))
    assert rows
    for row in rows:
        others = [other for other in all_rows if limit == "top_k" or other["antecedent"] == row["antecedent"]]
        assert row[ranking] == max(other[ranking] for other in others)


def test_the_minimum_adjusted_lift_must_not_exceed_the_maximum():
    with pytest.raises(fimjob.InvalidInput, match=r"min_adjusted_lift \(2.0\) is above max_adjusted_lift \(1.0\)"):
        fimjob.pairs(BASKETS, min_count=1, min_adjusted_lift=2, max_adjusted_lift=1)
