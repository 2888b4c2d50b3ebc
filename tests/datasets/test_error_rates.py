"""The false findings and the power of `significance`, which docs/measures.md quotes."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy import sparse

import fimjob
from tests.stages.null_model import generators
from tests.stages.null_model.reference import ReferenceModel

pytestmark = pytest.mark.filterwarnings("ignore:the result is empty")

LINES = {"basket_columns": "basket", "item_column": "item"}
SEED_COUNT = 200
# A rate of 5% exceeds this many of `SEED_COUNT` in under 3% of the cases.
MAX_FALSE_SEEDS = 16


def draw_habits(rng):
    incidence, customers, regions = generators.draw_customer_habits(rng, 60, 12)
    options = {"customer_column": "customer", "attribute_columns": "region", **LINES}
    return generators.to_order_lines(incidence, customers, region=regions), options


NULL_DATA = {
    "independent items": lambda rng: (sparse.csr_array(generators.draw_independent_items(rng)), {}),
    "sizes as in retail.dat": lambda rng: (sparse.csr_array(generators.draw_by_popularity(rng, 2000, 24)), {}),
    "customers with habits": draw_habits,
    "random survey": lambda rng: (generators.draw_survey(rng, 500, 4), {"layout": "attributes"}),
}


def is_exclusive(row):
    """Whether a pair has two values of one attribute, which are true substitutes."""
    columns = [str(row[side]).rpartition("=")[0] for side in ("item_a", "item_b")]
    return columns[0] == columns[1] != ""


@pytest.mark.parametrize("name", NULL_DATA)
def test_at_most_5_percent_of_unrelated_data_sets_give_a_finding(name):
    false_seeds = np.zeros(3, int)
    for seed in range(SEED_COUNT):
        data, options = NULL_DATA[name](np.random.default_rng(seed))
        options |= {"significance": 0.05, "threads": 1}
        false_seeds += [
            len(fimjob.pairs(data, min_count=1, **options)) > 0,
            len(fimjob.rules(data, min_count=3, min_confidence=0, max_length=3, **options)) > 0,
            not all(map(is_exclusive, fimjob.pairs(data, min_expected=1, max_adjusted_lift=1, **options))),
        ]
    print(f"{name}: pairs, rules, substitutes: {false_seeds}")
    assert false_seeds.max() <= MAX_FALSE_SEEDS


def read_order_lines(name):
    """Return the basket number and the item of each line."""
    path = Path(os.environ["FIMJOB_DATA"], name)
    if name.endswith("semicolon.csv"):
        table = pa.csv.read_csv(path, parse_options=pa.csv.ParseOptions(delimiter=";"))
        baskets, items = (table[column].cast(pa.string()).to_numpy() for column in ("InvoiceNo", "StockCode"))
    else:
        rows = [line.split("," if name.endswith(".csv") else None) for line in path.read_text().splitlines()]
        baskets, items = np.arange(len(rows)).repeat(list(map(len, rows))), [item for row in rows for item in row]
    return (np.unique(column, return_inverse=True)[1] for column in (baskets, items))


@pytest.mark.parametrize("name", ["retail.dat", "files/groceries.csv", "files/OnlineRetail_10k_semicolon.csv"])
def test_real_baskets_with_shuffled_items_give_no_finding(name):
    baskets, items = read_order_lines(name)
    false_seeds = 0
    for seed in range(20):
        lines = pa.table({"basket": baskets, "item": np.random.default_rng(seed).permutation(items)})
        false_seeds += len(fimjob.pairs(lines, min_count=3, significance=0.05, **LINES)) > 0
    # No pair of the small Online Retail sample is expected 50 times.
    min_expected = 3 if "OnlineRetail" in name else 50
    pairs = fimjob.pairs(lines, min_expected=min_expected / 10, measures=["expected_count", "adjusted_lift"], **LINES)
    median = np.median([row["adjusted_lift"] for row in pairs if row["expected_count"] >= min_expected])
    print(f"{name}: {false_seeds} of 20 seeds, median adjusted lift {median:.3f}")
    assert false_seeds <= 1
    assert median == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("antecedent", "weights", "basket_count"),
    [([0], [0.58, 0.58], 2000), ([0, 1], [1.15, 1.15, 0.435], 5000)],
    ids=["pair", "three items"],
)
def test_a_planted_rule_of_three_times_the_expected_count_is_found_and_not_padded(antecedent, weights, basket_count):
    consequent = len(antecedent)
    planted = {*antecedent, consequent}
    weights = np.array([*weights, *(10 / np.arange(1, 100))])
    found_seeds = padded_seeds = 0
    lifts = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        incidence = generators.draw_by_popularity(rng, basket_count, weights=weights)
        incidence = generators.insert_rule(rng, incidence, antecedent, consequent)
        model = ReferenceModel(incidence)
        lifts.append(model.match(planted).sum() / model.compute_statistics(antecedent, [consequent])[0])
        options = {"min_count": 20, "min_confidence": 0, "max_length": 4, "include": [consequent], "significance": 0.05}
        rules = list(fimjob.rules(sparse.csr_array(incidence), threads=1, **options))
        found_seeds += any([row["antecedent"], row["consequent"]] == [antecedent, [consequent]] for row in rules)
        padded_seeds += any({*row["antecedent"], *row["consequent"]} > planted for row in rules)
    print(f"found in {found_seeds} of 40 seeds, padded in {padded_seeds}; adjusted lift {np.mean(lifts):.2f}")
    assert np.mean(lifts) == pytest.approx(3, abs=0.15)
    assert found_seeds >= 38
    assert not padded_seeds
