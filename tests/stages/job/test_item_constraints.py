"""`different` and `same` filter the rows of the unconstrained job, before top-k selection."""

import random
from functools import partial
from itertools import combinations

import pandas as pd
import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.io.input.python.labels import DataWithLabels
from fimjob.plan.strategies import StrategyOverrides
from tests import oracle
from tests.local_run import capture_runs
from tests.stages import runner
from tests.stages.pairs import test_substitutes
from tests.stages.rules import brute_force

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ITEM_COUNT = 9
BUDGETS = [
    runner.make_budget(),
    runner.make_budget(task_bytes=4096, threads=2),
    runner.make_budget(task_bytes=1 << 15, threads=3),
]


class Case:
    """Dense baskets in which some items always co-occur, and an item table with some null values."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        density = rng.choice([0.4, 0.7])
        implications = [rng.sample(range(ITEM_COUNT), 2) for _ in range(rng.randrange(4))]
        self.baskets = [
            {item for item in range(ITEM_COUNT) if rng.random() < density} for _ in range(rng.randint(5, 40))
        ]
        for basket in self.baskets:
            basket.update(second for first, second in implications if first in basket)
        self.table = {
            item: {"category": rng.choice([None, *"abcde" * 3]), "aisle": rng.randrange(2)}
            for item in range(ITEM_COUNT)
        }
        self.options = rng.choice([{"different": "category"}, {"same": "aisle"}, {"same": "category"}])
        self.options = rng.choice([self.options, self.options, {"different": "category", "same": "aisle"}])
        self.excluded_items = [item for item, row in self.table.items() if None in map(row.get, self.options.values())]
        self.data = DataWithLabels(self.baskets, self.table, None)

    def is_allowed(self, items):
        return all(
            (self.table[item][column] == self.table[other][column]) == (option == "same")
            for option, column in self.options.items()
            for item, other in combinations(items, 2)
        )

    def select(self, rows, k):
        return oracle.select_top_k({items: count for items, count in rows.items() if self.is_allowed(items)}, k)


@pytest.mark.parametrize("kind", ["frequent", "closed", "maximal", "generators"])
def test_itemsets_equal_the_oracle(kind):
    for seed in range(120):
        case = Case(f"{kind} {seed}")
        rng = case.rng
        options = {"kind": kind, "min_count": case.rng.randint(1, 5)}
        limits = {"min_length": 2, "max_length": 3, "min_h_confidence": 0.3}
        options |= {name: value for name, value in limits.items() if rng.random() < 0.2}
        options["include"] = tuple(rng.sample(range(ITEM_COUNT), rng.choice([0, 0, 0, 1, 2])))
        k = rng.choice([None, None, 6])
        job = {"beta": rng.choice([None, 0.01, 0.4, 1])}
        result = runner.mine_itemsets(case.data, rng.choice(BUDGETS), job, top_k=k, **options, **case.options)
        assert result.rows == case.select(
            oracle.compute_itemsets(case.baskets, exclude=case.excluded_items, **options), k
        ), seed


def test_pairs_equal_the_oracle():
    for seed in range(80):
        case = Case(seed)
        rng = case.rng
        options = {"min_count": case.rng.randint(1, 5), "min_lift": case.rng.choice([None, 1])}
        options["include"] = tuple(rng.sample(range(ITEM_COUNT), rng.choice([0, 0, 1, 2])))
        k = rng.choice([None, 3])
        result = runner.mine_pairs(case.data, rng.choice(BUDGETS), top_k=k, **options, **case.options)
        assert result.rows == case.select(
            oracle.compute_pairs(case.baskets, exclude=case.excluded_items, **options), k
        ), seed


@pytest.mark.parametrize("seed", range(6))
def test_the_best_rules_of_all_and_substitutes_equal_the_oracle(seed, monkeypatch):
    runs = capture_runs(monkeypatch, StrategyOverrides(("pruned_search",), max_surplus_rows=0))
    case = Case(seed)
    constraints = case.options | {"labels": case.table}
    options = {"max_length": 3, "min_improvement": [None, 0.02][seed % 2]}
    all_rules = brute_force.compute_rules(
        case.baskets, 0, min_count=1, sort_by="leverage", exclude=case.excluded_items, **options
    )
    best = oracle.select_top_k(
        {sides: value for sides, (_, value) in all_rules.items() if case.is_allowed(sides[0] + sides[1])}, 3
    )
    result = fimjob.rules(case.baskets, top_k=3, measures="leverage", **options, **constraints)
    assert {(tuple(row["antecedent"]), tuple(row["consequent"])): row["leverage"] for row in result} == best
    assert "pruned_search" in runs[0].strategies.executed

    expected_substitutes = case.select(
        test_substitutes.compute_expected_pairs(case.baskets, 0.9, 1, exclude=case.excluded_items), None
    )
    result = fimjob.pairs(case.baskets, max_lift=0.9, min_expected=1, **constraints)
    assert {(row["item_a"], row["item_b"]): row["count"] for row in result} == expected_substitutes


@pytest.mark.parametrize("seed", range(12))
def test_rules_are_selected_before_the_best_are_selected(seed):
    case = Case(seed)

    def mine_rules(**options):
        result = fimjob.rules(case.baskets, min_count=2, min_confidence=0.3, max_consequent_length=2, **options)
        return {(tuple(row["antecedent"]), tuple(row["consequent"])): row["lift"] for row in result}

    options = {"prune_redundant": seed % 2 == 0}
    unconstrained_rules = mine_rules(exclude=case.excluded_items, **options)
    expected = {sides: lift for sides, lift in unconstrained_rules.items() if case.is_allowed(sides[0] + sides[1])}
    options |= case.options | {"labels": case.table}
    assert mine_rules(**options) == expected
    assert mine_rules(top_k=3, **options) == oracle.select_top_k(expected, 3)
    best = {left: max(lift for sides, lift in expected.items() if sides[0] == left) for left, _ in expected}
    assert {
        left: lift for (left, _), lift in mine_rules(top_per_antecedent=1, sort_by="lift", **options).items()
    } == best


@pytest.mark.parametrize(
    "options",
    [
        {"significance": 0.05, "adjust_for": "none"},
        {"min_improvement": 0.02},
        {"min_improvement": 0.02, "include": [0]},
    ],
)
def test_rules_meet_the_same_generalizations_and_the_same_correction(options):
    def mine_rules(**extra_options):
        result = fimjob.rules(baskets, min_count=5, min_confidence=0.3, max_length=4, **options, **extra_options)
        return {(tuple(row["antecedent"]), tuple(row["consequent"])): row["lift"] for row in result}

    lengths = set()
    for seed in range(5):
        case = Case(f"shorter {seed}")
        baskets = [{item for item in range(ITEM_COUNT) if case.rng.random() < 0.4} for _ in range(400)]
        for *causes, effect in (case.rng.sample(range(ITEM_COUNT), length) for length in (2, 2, 3, 3, 3)):
            baskets = [basket | {effect} if basket.issuperset(causes) else basket for basket in baskets]
        rows = {
            sides: lift for sides, lift in mine_rules().items() if not {*sides[0], *sides[1]} & {*case.excluded_items}
        }
        expected = {sides: lift for sides, lift in rows.items() if case.is_allowed(sides[0] + sides[1])}
        assert mine_rules(labels=case.table, **case.options) == expected, seed
        lengths |= {len(left) for left, _ in expected}
    assert lengths >= {1, 2}


@pytest.mark.parametrize("seed", range(9))
def test_scoring_keeps_the_input_rows_that_mining_would(seed):
    case = Case(f"score {seed}")
    mine = [fimjob.itemsets, fimjob.pairs, partial(fimjob.rules, min_confidence=0.4)][seed % 3]
    options = case.options | {"labels": case.table, "sort_by": "count", "top_k": case.rng.choice([None, 4])}
    scored = fimjob.score(mine(case.baskets, min_count=2), case.baskets, **options).to_arrow()
    mined = mine(case.baskets, min_count=2, **options).to_arrow()
    assert sorted(map(str, scored.select(mined.schema.names).to_pylist())) == sorted(map(str, mined.to_pylist()))


def test_rows_that_violate_a_constraint_do_not_count_toward_max_results():
    kinds = {item: item % 2 for item in range(40)}
    result = fimjob.itemsets([range(40)], min_count=1, labels=kinds, different="kind", max_results=500)
    assert len(result) == 40 + 20 * 20


LINES = pd.DataFrame(
    [
        (1, "tea", "hot", "drinks", "north"),
        (1, "cocoa", "hot", "drinks", "north"),
        (1, "gin", "spirits", "drinks", "north"),
        (1, "jam", "spreads", "pantry", "north"),
        (2, "bag", None, None, "south"),
    ],
    columns=["order", "item", "category", "department", "store"],
)
LONG_OPTIONS = {"basket_columns": "order", "item_column": "item", "min_count": 1}


def mine_pairs(data, **options):
    return {" ".join(sorted((row["item_a"], row["item_b"]))) for row in fimjob.pairs(data, **LONG_OPTIONS, **options)}


@pytest.mark.parametrize("in_table", [[], ["category"], ["department"], ["category", "department"]])
def test_the_columns_may_be_in_the_lines_or_in_the_table(in_table):
    data = LINES.drop(columns=in_table)
    labels = LINES[["item", *in_table]] if in_table else None
    assert mine_pairs(data, labels=labels, different="category", same="department") == {"gin tea", "cocoa gin"}
    assert mine_pairs(data, labels=labels, level="category", different="department") == {
        "hot spreads",
        "spirits spreads",
    }


def test_an_item_without_a_value_is_reported_and_its_basket_counts():
    with pytest.warns(UserWarning, match="same.* left out 1 item with no value in 'category': 'bag'"):
        result = fimjob.itemsets(LINES, same="category", min_length=2, **LONG_OPTIONS)
    assert list(result) == [{"items": ["cocoa", "tea"], "count": 1, "support": 0.5}]


def test_input_rows_are_filtered_once_for_all_groups_and_exclusions_are_reported():
    rows = pd.DataFrame({"item_a": ["tea", "tea", "tea"], "item_b": ["cocoa", "gin", "bag"]})
    columns = {"basket_columns": "order", "item_column": "item", "group_by": "store"}
    with pytest.warns(UserWarning, match="different.* left out 2 rows, 1 of them for an item with no value"):
        result = fimjob.score(rows, LINES, different="category", **columns)
    counts = sorted((row["store"], row["item_b"], row["count"]) for row in result)
    assert counts == [("north", "gin", 1), ("south", "gin", 0)]
    assert not fimjob.score(rows[:1], LINES, different="category", **columns)


def test_attributes_are_exempt_from_item_constraints():
    result = fimjob.itemsets(LINES, same="category", attribute_columns="store", min_length=3, **LONG_OPTIONS)
    assert [row["items"] for row in result] == [["cocoa", "store=north", "tea"]]


def test_an_item_with_two_values_is_rejected():
    with pytest.raises(InvalidInput, match="'drinks' has both 'hot' and 'spirits' in the column 'category'"):
        mine_pairs(LINES, level="department", different="category")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"different": "store"}, "no pair with different=.?store.? reaches"),
        ({"different": "category", "include": ["tea", "cocoa"]}, "items of include.* do not meet different="),
    ],
)
def test_an_empty_result_names_the_option(options, message):
    with pytest.warns(UserWarning, match=message):
        assert not mine_pairs(LINES, **options)


@pytest.mark.parametrize("options", [{"different": "category"}, {"level": "category", "same": "department"}])
def test_groups_and_values_combine_with_the_table(options):
    rng = random.Random(0)
    table = pd.DataFrame({"item": range(12), "category": [n % 6 for n in range(12)], "price": range(1, 13)})
    table["department"] = table["category"] % 2
    rows = [(order, order % 8, item) for order in range(96) for item in rng.sample(range(13), 5)]
    lines = pd.DataFrame(rows, columns=["order", "store", "item"])
    options = options | LONG_OPTIONS | {"value_column": "price", "sort_by": "value", "top_k": 4}
    joined = lines.merge(table.astype("Int64"), how="left")
    expected = [
        {"store": store} | row
        for store, store_lines in joined.groupby("store")
        for row in fimjob.pairs(store_lines, **options)
    ]
    result = list(fimjob.pairs(lines, labels=table, group_by="store", **options))
    assert len(result) >= 32 and sorted(map(str, result)) == sorted(map(str, expected))
