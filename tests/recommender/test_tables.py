import datetime
import random

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.plan.memory import Budget
from fimjob.spec.mining import MEASURES
from tests.stages.rules import brute_force

RNG = random.Random(7)
HISTORY = [[item for item in "abcdefg" if RNG.random() < 0.5] for _ in range(40)]
BASKETS = [RNG.sample("abcdefgxy", RNG.randrange(6)) for _ in range(150)]
OPTIONS = {"min_count": 2, "min_confidence": 0.3}


@pytest.fixture(scope="module")
def rules():
    return fimjob.rules(HISTORY, max_consequent_length=2, measures=MEASURES, **OPTIONS)


def compute_expected_rows(rules, baskets, n, by="confidence"):
    rows = list(rules)
    return [{"basket": key, **row} for key, basket in baskets for row in brute_force.recommend(rows, basket, n, by)]


@pytest.mark.parametrize(("n", "by"), [(1, "lift"), (3, "confidence"), (10**9, "conviction")])
def test_each_basket_gets_its_best_distinct_consequents(rules, n, by):
    assert rules.recommend(BASKETS, n, by=by).to_pylist() == compute_expected_rows(rules, enumerate(BASKETS), n, by)


def test_rules_that_are_indexed_in_many_parts_give_the_same_answer(rules, monkeypatch):
    unsharded_rows = rules.recommend(BASKETS, 3)
    tiny = Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=1 << 14, threads=2, task_bytes=1 << 16)
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: tiny)
    assert rules.recommend(BASKETS, 3) == unsharded_rows


@pytest.mark.parametrize(
    "frame", [pa.table({"items": [["a"], None]})[1:], pa.table({"a": pa.array([], pa.bool_())}), [None, []]]
)
def test_no_baskets_get_an_empty_table(rules, frame):
    assert len(rules.recommend(frame)) == 0


@pytest.mark.parametrize("basket", [["a", "c"], {"a", "c", "unknown"}, ("c", None, "a", "a"), pd.Series(["a", "c"])])
def test_one_basket_gets_rules_without_a_basket_column(rules, basket):
    assert rules.recommend(basket, 4).to_pylist() == brute_force.recommend(list(rules), "ac", 4) != []


@pytest.mark.parametrize("basket", [[], ["unknown"], [1, 2], list("abcdefg")])
def test_a_basket_that_no_rule_matches_gets_an_empty_table(rules, basket):
    assert rules.recommend(basket) == rules.to_arrow().slice(0, 0)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"items": BASKETS, "other": 0}),
        pd.Series(BASKETS),
        pl.DataFrame({"items": BASKETS}, schema={"items": pl.List(pl.String)}),
        pl.Series(BASKETS, dtype=pl.List(pl.String)),
        pa.array(BASKETS),
        pd.DataFrame({item: [item in basket for basket in BASKETS] for item in "abcdefg"}),
        pd.DataFrame({item: [int(item in basket) for basket in BASKETS] for item in "abcdefg"}),
        pd.DataFrame({item: [item in basket for basket in BASKETS] for item in "abcdefg"}, index=[5] * 150),
    ],
    ids=lambda frame: type(frame).__name__,
)
def test_a_frame_with_a_basket_a_row_is_numbered_by_position(rules, frame):
    assert rules.recommend(frame, 2) == rules.recommend(BASKETS, 2)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_order_lines_are_read_as_the_mined_ones_were_and_keep_their_keys(make_frame):
    def make_order_lines(baskets):
        rows = [{"basket": f"o{key}", "product": item} for key, basket in enumerate(baskets) for item in basket]
        return make_frame(sorted(rows, key=lambda row: row["product"]))

    rules = fimjob.rules(make_order_lines(HISTORY), basket_columns=["basket"], item_column="product", **OPTIONS)
    actual = sorted(rules.recommend(make_order_lines(BASKETS), 2).to_pylist(), key=lambda row: int(row["basket"][1:]))
    assert actual == compute_expected_rows(rules, ((f"o{key}", basket) for key, basket in enumerate(BASKETS)), 2) != []


@pytest.mark.parametrize("container", [list, pd.Series, lambda baskets: pd.DataFrame({"items": baskets})])
def test_missing_baskets_keep_their_positions_however_many_are_read(rules, container):
    baskets = [None, ["a"], *[["x"], []] * 10_000, None, ["g", "b"]]
    actual = rules.recommend(container(baskets), 2).to_pylist()
    assert actual == compute_expected_rows(rules, [(1, ["a"]), (20_003, ["g", "b"])], 2) != []


def test_keys_keep_their_type_and_the_order_in_which_they_first_appear(rules):
    days = [datetime.date(2026, 1, day) for day in (9, 2, 9, 2, 2)]
    order_lines = pa.table({"day": days, "till": ["7", "7", "7", "10", None], "sku": list("abcde")})
    actual = rules.recommend(order_lines, 1, basket_columns=["Day", "till"], item_column="sku")
    assert actual.select(["day", "till"]) == order_lines.select(["day", "till"]).take([0, 1, 3])
    assert actual.drop_columns(["day", "till"]) == rules.recommend([["a", "c"], ["b"], ["d"]], 1).drop_columns("basket")


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.csv", "out.jsonl"])
def test_stored_rules_recommend_for_numbers_and_for_their_text(name, tmp_path):
    fimjob.rules([[1, 2], [1, 2], [1, 3], [4]], min_count=1, min_confidence=0.5, output=tmp_path / name)
    for basket in ([1], ["1"]):
        assert fimjob.open(tmp_path / name).recommend(basket)["consequent"].to_pylist() == [[2]]


def test_items_as_they_stand_in_a_mined_text_file_find_their_rules(tmp_path):
    (tmp_path / "orders.csv").write_text("order,item\n1, café\n1,tea\n2,jam\n", encoding="utf-8")
    rules = fimjob.rules(
        tmp_path / "orders.csv", basket_columns=["order"], item_column="item", min_count=1, min_confidence=1
    )
    assert rules.recommend([[" café"], ["cafe\u0301"]])["consequent"].to_pylist() == [["tea"], ["tea"]]


def test_items_that_differ_only_in_spaces_keep_their_own_rules():
    rules = fimjob.rules([[" a", "b"], ["a", "c"]], min_count=1, min_confidence=1)
    assert rules.recommend([[" a"], ["a"]])["consequent"].to_pylist() == [["b"], ["c"]]


def test_sorted_rules_rank_by_their_order_without_its_column():
    shown, hidden = (fimjob.rules(HISTORY, sort_by="leverage", measures=m, **OPTIONS) for m in (["leverage"], []))
    assert hidden.recommend(["a"], 3)["count"] == shown.recommend(["a"], 3)["count"]
    assert shown.recommend(["a"], 3).to_pylist() == brute_force.recommend(list(shown), ["a"], 3, "leverage")


@pytest.mark.parametrize(
    ("basket", "options", "message"),
    [
        ("abc", {}, "a basket is a list"),
        (["a", ["b"]], {}, "both items and baskets"),
        (["a"], {"n": 0}, "at least 1"),
        (["a"], {"n": True}, "whole number"),
        (pd.DataFrame(), {}, "cannot infer the layout of the frame"),
        (pd.DataFrame({"count": [1], "sku": ["a"]}), {"basket_columns": "count", "item_column": "sku"}, "rename"),
        (["a"], {"by": "antecedent"}, "no column 'antecedent' to rank by"),
        (pd.DataFrame({"order": [1], "sku": ["a"]}), {}, "cannot infer the layout of the frame"),
        (pd.DataFrame({"order": [1], "sku": ["a"]}), {"basket_columns": "order", "item_column": "x"}, "no column 'x'"),
    ],
)
def test_an_invalid_request_is_rejected(rules, basket, options, message):
    with pytest.raises(InvalidInput, match=message):
        rules.recommend(basket, **options)


def test_only_rules_recommend():
    with pytest.raises(InvalidInput, match="holds itemsets"):
        fimjob.itemsets(HISTORY, min_count=5).recommend(["a"])


def test_a_frame_like_the_mined_one_gets_its_item_pattern():
    options = {"basket_columns": "order", "item_column": "item", "item_pattern": r"\d+ x (.+)"}
    history = pd.DataFrame({"order": [1, 1, 2, 2], "item": ["1 x tea", "2 x jam", "3 x tea", "1 x jam"]})
    rules = fimjob.rules(history, min_count=2, min_confidence=0.5, **options)
    [row] = rules.recommend(pd.DataFrame({"order": [9], "item": ["4 x tea"]})).to_pylist()
    assert (row["order"], row["consequent"]) == (9, ["jam"])
