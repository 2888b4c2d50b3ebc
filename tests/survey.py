"""A generated survey, and the rules that pandas and brute force find in it."""

from itertools import pairwise

import numpy as np
import pandas as pd

from tests import oracle

AGE_CUTS = [18, 35, 65]
OPTIONS = {"layout": "attributes", "bins": ["age=18,35,65", "hours:3"], "missing": ["?"], "ignore_columns": ["id"]}
RULES = {"min_count": 12, "min_confidence": 0.55, "consequent": ["happy=*"]}


def generate_survey(row_count=400):
    rng = np.random.default_rng(7)
    age = rng.integers(10, 90, row_count)
    income = np.round(rng.lognormal(10, 1, row_count), 2)
    return pd.DataFrame(
        {
            "id": np.arange(row_count),
            "age": age,
            "income": np.where(rng.random(row_count) < 0.1, np.nan, income),
            "hours": rng.integers(0, 12, row_count),
            "food": rng.choice(["good", "poor", "?"], row_count),
            "service": rng.choice(["good", "poor"], row_count),
            "happy": np.where((age < 35) ^ (rng.random(row_count) < 0.2), "yes", "no"),
        }
    )


def assign_bins(column, cuts):
    edges = [-np.inf, *cuts, np.inf]
    names = [f"[{low:.15g},{high:.15g})" for low, high in pairwise(edges)]
    return pd.cut(column, edges, right=False, labels=names)


def compute_expected_rules(frame):
    """Return {(antecedent, consequent): (count, confidence)}."""
    frame = frame.drop(columns="id").replace("?", None)
    frame["age"] = assign_bins(frame["age"], AGE_CUTS)
    for name, bins in (("income", 4), ("hours", 3)):
        frame[name] = assign_bins(frame[name], frame[name].quantile(np.arange(1, bins) / bins, interpolation="higher"))
    dummies = pd.get_dummies(frame, prefix_sep="=")
    counts = oracle.count_frequent_itemsets([dummies.columns[row] for row in dummies.to_numpy()], RULES["min_count"])
    rules = {
        (items - {item}, item): (count, count / counts[items - {item}])
        for items, count in counts.items()
        for item in items
        if item.startswith("happy=") and len(items) > 1
    }
    return {rule: measures for rule, measures in rules.items() if measures[1] >= RULES["min_confidence"]}


def index_rules(rows):
    return {(frozenset(row["antecedent"]), *row["consequent"]): (row["count"], row["confidence"]) for row in rows}
