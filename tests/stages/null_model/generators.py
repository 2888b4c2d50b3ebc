"""Seeded data sets in which no item is related to another, and one with planted rules."""

import numpy as np
import pyarrow as pa


def to_order_lines(incidence, customers=None, **attributes):
    """Convert a boolean (basket, item) matrix to order lines. The other arguments have one value for each basket."""
    baskets, items = np.nonzero(incidence)
    columns = attributes if customers is None else {"customer": customers, **attributes}
    return pa.table({"basket": baskets, "item": items, **{name: values[baskets] for name, values in columns.items()}})


def to_baskets(incidence):
    return [np.flatnonzero(row).tolist() for row in incidence]


def draw_independent_items(rng, basket_count=2000, item_count=12):
    return rng.random((basket_count, item_count)) < rng.uniform(0.05, 0.7, item_count)


def draw_by_popularity(rng, basket_count=3000, item_count=60, weights=None):
    """Draw items with replacement, by Zipf's law or `weights`. The sizes have the mean and spread of retail.dat."""
    sizes = np.ceil(rng.gamma(1.5, 6.5, basket_count)).astype(int)
    weights = 1 / np.arange(1, item_count + 1) if weights is None else weights
    return rng.multinomial(sizes, weights / weights.sum(axis=-1, keepdims=True)) > 0


def draw_customer_habits(rng, customer_count=150, item_count=30):
    """Return baskets, their customers and a random attribute of those. Activity and favorites vary by customer."""
    customers = np.arange(customer_count).repeat(np.ceil(rng.lognormal(2.3, 1, customer_count)).astype(int))
    preferences = rng.gamma(0.3, size=(customer_count, item_count)) / np.arange(1, item_count + 1) ** 0.5
    incidence = draw_by_popularity(rng, len(customers), weights=preferences[customers])
    return incidence, customers, rng.choice(["north", "south", "east"], customer_count)[customers]


def draw_survey(rng, row_count=1000, column_count=6):
    """Return independent answers, of which a tenth are missing."""
    return pa.table(
        {
            f"q{column}": pa.array(
                rng.choice(list("abcd"), row_count, p=rng.dirichlet([2] * 4)), mask=rng.random(row_count) < 0.1
            )
            for column in range(column_count)
        }
    )


def insert_rule(rng, incidence, antecedent, consequent, count=100):
    """Move `consequent` into baskets of `antecedent` until `count` have both, keeping its count in each basket size."""
    has_antecedent = incidence[:, antecedent].all(axis=1)
    sizes = incidence.sum(axis=1)
    for basket in rng.permutation(np.flatnonzero(has_antecedent & ~incidence[:, consequent])):
        if np.count_nonzero(has_antecedent & incidence[:, consequent]) >= count:
            break
        is_donor = incidence[:, consequent] & ~incidence[:, antecedent].any(axis=1) & (abs(sizes - sizes[basket]) < 3)
        if is_donor.any():
            incidence[[basket, rng.choice(np.flatnonzero(is_donor))], consequent] = True, False
    return incidence
