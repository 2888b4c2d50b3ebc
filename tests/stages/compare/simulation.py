"""Simulates a shop whose baskets are assigned to the baseline at random, so that every reported change is false."""

import warnings

import numpy as np
import pyarrow as pa

import fimjob

_BASKET_COUNT = 3000
_ITEM_COUNT = 20
# These thresholds select rows by the counts and the confidences that are then tested.
JOBS = {
    "itemsets": {"min_count": 10, "max_length": 3},
    "pairs": {"min_count": 5, "min_confidence": 0.2},
    "rules": {"min_count": 8, "min_confidence": 0.3, "max_length": 3},
}


def generate_shop(seed, has_habits=False, planted_confidence=None):
    """Return order lines. With `has_habits`, customers have their own favorite items, and each is on only one side.

    With `planted_confidence`, that fraction of the current baskets with item 19 also has item 10.
    """
    rng = np.random.default_rng(seed)
    customer_count = 120 if has_habits else 1000
    activity = rng.lognormal(0, 1, customer_count)
    customers = rng.choice(customer_count, _BASKET_COUNT, p=activity / activity.sum())
    probabilities = np.tile(np.geomspace(0.5, 0.06, _ITEM_COUNT), (customer_count, 1))
    is_baseline = rng.random(_BASKET_COUNT) < 0.4
    if has_habits:
        probabilities = rng.beta(probabilities, 1 - probabilities)
        is_baseline = is_baseline[customers]
    has_item = rng.random((_BASKET_COUNT, _ITEM_COUNT)) < probabilities[customers]
    if planted_confidence:
        is_planted = has_item[:, 19] & ~is_baseline
        has_item[is_planted, 10] = rng.random(is_planted.sum()) < planted_confidence
    baskets, items = has_item.nonzero()
    columns = {"basket": baskets, "item": items, "customer": customers[baskets], "side": is_baseline[baskets] * 1}
    return pa.table(columns)


def find_changes(kind, lines, **options):
    input_options = {"basket_columns": "basket", "item_column": "item", "baseline": "side = 1"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the result is empty: no row changed enough")
        return getattr(fimjob, kind)(lines, **input_options, **JOBS[kind], significance=0.05, threads=1, **options)


def count_seeds_with_changes(kind, seed_count, has_habits=False, **options):
    return sum(len(find_changes(kind, generate_shop(seed, has_habits), **options)) > 0 for seed in range(seed_count))
