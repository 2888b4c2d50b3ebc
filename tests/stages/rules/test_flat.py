"""`flat`: one-to-one rules in plain columns, with a rank."""

import random
from collections import Counter
from fractions import Fraction
from itertools import groupby, permutations

import pyarrow as pa
import pytest
from msgspec.structs import replace

import fimjob
from fimjob.errors import InvalidInput
from fimjob.spec.mining import Rules
from tests.stages.rules.harness import LARGE_BUDGET, mine_rows

rng = random.Random(0)
BASKETS = [[item for item in range(25) if rng.random() < 0.3] for _ in range(40)]
FLAT = {"min_count": 1, "min_confidence": 0, "flat": True}


def rank_expected_rules(baskets, limit=None):
    """Each rule as (antecedent, rank, consequent): by confidence, then by the consequent."""
    items = Counter(item for basket in baskets for item in basket)
    pairs = Counter(pair for basket in baskets for pair in permutations(basket, 2))
    rules = sorted((a, -Fraction(count, items[a]), b) for (a, b), count in pairs.items())
    by_antecedent = (list(group)[:limit] for _, group in groupby(rules, lambda rule: rule[0]))
    return [(a, rank, b) for group in by_antecedent for rank, (a, *_, b) in enumerate(group, 1)]


def to_triples(rows):
    return [(row["antecedent"], row["rank"], row["consequent"]) for row in rows]


@pytest.mark.parametrize("limit", [None, 7])
@pytest.mark.parametrize("task_bytes", [1 << 12, 1 << 14, 1 << 26])
def test_an_antecedents_rules_are_contiguous_and_are_ranked_from_one(task_bytes, limit):
    rows = mine_rows(
        BASKETS, replace(LARGE_BUDGET, task_bytes=task_bytes), rules=Rules(top_per_antecedent=limit, **FLAT)
    )
    runs = [to_triples(run) for _, run in groupby(rows, lambda row: row["antecedent"])]
    assert [rule for run in sorted(runs) for rule in run] == rank_expected_rules(BASKETS, limit)
    assert len(runs) == 25


def test_top_k_keeps_the_ranks():
    rows = list(fimjob.rules(BASKETS, top_k=60, **FLAT))
    assert set(to_triples(rows)) < set(rank_expected_rules(BASKETS)) and len(rows) >= 60
    assert [row["confidence"] for row in rows] == sorted((row["confidence"] for row in rows), reverse=True)


@pytest.mark.parametrize("name", ["x", "x.parquet", "x.arrow", "x.xlsx", "x.csv", "x.jsonl"])
def test_flat_rules_with_groups_labels_and_values_open_again(tmp_path, name):
    lines = [
        {"shop": order % 2, "order": order, "code": item, "name": f"n{item}", "price": 2}
        for order, basket in enumerate(BASKETS)
        for item in basket
    ]
    options = {"basket_columns": "order", "item_column": "code", "label_column": "name", "value_column": "price"}
    fimjob.rules(
        pa.Table.from_pylist(lines), group_by="shop", measures="lift", output=tmp_path / name, **options, **FLAT
    )
    result = fimjob.open(tmp_path / name)
    items = ["antecedent", "antecedent_name", "consequent", "consequent_name"]
    assert result.schema.names == ["shop", *items, "count", "lift", "value", "rank"]
    rows = list(result)
    assert all((row["consequent_name"], row["value"]) == (f"n{row['consequent']}", 4 * row["count"]) for row in rows)
    for shop in (0, 1):
        assert sorted(to_triples(row for row in rows if row["shop"] == shop)) == rank_expected_rules(BASKETS[shop::2])


def test_flat_rules_are_drawn_and_converted_to_mlxtend_as_other_rules_are():
    flat = fimjob.rules(BASKETS, **FLAT)
    listed = fimjob.rules(BASKETS, min_count=1, min_confidence=0, max_length=2)
    assert flat.plot().keys() == listed.plot().keys()
    assert set(map(tuple, flat.to_mlxtend().values)) == set(map(tuple, listed.to_mlxtend().values))


def test_fimi_text_holds_flat_rules_as_any_others(tmp_path):
    written = fimjob.rules([[1, 2]], output=tmp_path / "x.txt", **FLAT)
    assert list(written) == list(fimjob.open(tmp_path / "x.txt"))
    assert sorted(row["antecedent"] + row["consequent"] for row in written) == [[1, 2], [2, 1]]


def test_longer_rules_cannot_be_flat():
    with pytest.raises(InvalidInput, match="max_length cannot be 3"):
        fimjob.rules(BASKETS, max_length=3, **FLAT)
