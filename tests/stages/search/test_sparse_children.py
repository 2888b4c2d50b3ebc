"""Children with few of their parent's baskets are counted from transposed bitsets, and give the same itemsets."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest

import fimjob

MIN_COUNT = 3


@pytest.fixture(scope="module")
def baskets():
    """Pairs have from a few to over 300 baskets, so gathered bitsets have every width, and some are too wide."""
    rng = np.random.default_rng(0)
    weights = np.linspace(0.2, 2, 90)
    drawn = rng.choice(90, (120_000, 3), p=weights / weights.sum()).tolist()
    # Item 90 is a perfect extension or witness of the pairs that have it.
    return [
        sorted({*basket, 90} if {basket[0] % 9, basket[1] % 9, basket[2] % 9} >= {1, 2} else {*basket})
        for basket in drawn
    ]


@pytest.fixture(scope="module")
def counts(baskets):
    counter = Counter(subset for basket in baskets for size in range(1, 5) for subset in combinations(basket, size))
    return {itemset: count for itemset, count in counter.items() if count >= MIN_COUNT}


@pytest.mark.parametrize("kind", ["frequent", "closed", "maximal", "generators"])
def test_sparse_children_have_the_counts_of_a_full_enumeration(baskets, counts, kind):
    excluded = set()
    for itemset, count in counts.items():
        for subset in combinations(itemset, len(itemset) - 1):
            has_same_count = counts.get(subset) == count
            if kind == "maximal" or (kind == "closed" and has_same_count):
                excluded.add(subset)
            elif kind == "generators" and has_same_count:
                excluded.add(itemset)
    result = fimjob.itemsets(baskets, kind=kind, min_count=MIN_COUNT).to_arrow()
    actual = dict(zip(map(tuple, result["items"].to_pylist()), result["count"].to_pylist(), strict=True))
    assert actual == {itemset: count for itemset, count in counts.items() if itemset not in excluded}
    assert kind == "frequent" or len(actual) < len(counts)
