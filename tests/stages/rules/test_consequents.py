"""Rules with a few given consequents need only the itemsets that hold one of them."""

import pytest

import fimjob
from fimjob.errors import TooManyResults
from tests.stages.rules import harness
from tests.stages.rules.test_rules import TINY_BUDGET, check_rules, generate_random_baskets

# Without "x" and "y" there are 2⁶⁰ frequent itemsets.
DENSE = [[f"i{number}" for number in range(60)]] * 5 + [["i0", "i1", "x"]] * 3 + [["i1", "x", "y"]] * 2


def test_itemsets_without_a_consequent_are_never_searched():
    rows = fimjob.rules(DENSE, min_count=2, min_confidence=0, consequent=["x", "y"])
    assert {(*row["antecedent"], *row["consequent"]): row["confidence"] for row in rows} == {
        ("i0", "x"): 3 / 8,
        ("i1", "x"): 5 / 10,
        ("i0", "i1", "x"): 3 / 8,
        ("y", "x"): 1,
        ("i1", "y", "x"): 1,
        ("i1", "y"): 2 / 10,
        ("x", "y"): 2 / 5,
        ("i1", "x", "y"): 2 / 5,
    }


def test_max_results_holds_for_all_searches_together():
    with pytest.raises(TooManyResults, match="itemsets behind the rules"):
        fimjob.rules(DENSE, min_count=2, min_confidence=1, consequent=["x", "y"], max_results=7)


@pytest.mark.parametrize("strategy", ["single_search", "search_per_consequent"])
@pytest.mark.parametrize("budget", [TINY_BUDGET, harness.LARGE_BUDGET], ids=["tiny", "roomy"])
def test_antecedents_that_several_consequents_share_are_counted_and_ranked_as_one(strategy, budget):
    options = {"consequent": (1, 4, 6), "max_consequent_length": 2, "top_per_antecedent": 2}
    assert (
        check_rules(generate_random_baskets(7, 40), budget, (strategy,), min_count=2, min_confidence=0.2, **options)
        > 100
    )
