"""Random orders with a changed pattern, and a brute-force reference implementation of `baseline`."""

import math
import random
from collections import Counter
from fractions import Fraction

import pyarrow as pa
import pytest

from tests import oracle
from tests.stages.rules.brute_force import compute_rules

OPTIONS = {"basket_columns": "receipt", "item_column": "item", "baseline": "day < 40"}


def generate_orders(seed, order_count=260):
    """Return orders whose items 0 and 1 are associated only from day 40, when item 8 replaces item 7."""
    rng = random.Random(seed)
    orders = []
    for receipt in range(order_count):
        day = rng.randrange(100)
        items = {item for item in range(7) if rng.random() < 0.5 / (1 + item / 4)} or {6}
        if 0 in items:
            items = items | {1} if day >= 40 else items - {1}
        if rng.random() < 0.3:
            items |= {2, 8 if day >= 40 else 7}
        items = {f"i{item}" if seed % 2 else 3 * item for item in items}
        store = f"s{min(receipt % 7, 2)}"
        orders.append({"receipt": receipt, "day": day, "store": store, "customer": rng.randrange(90), "items": items})
    return orders


def to_order_lines(orders, seed=0):
    """Return shuffled order lines. Only one line of each order has its day."""
    lines = [
        {**order, "items": None, "item": item, "price": 2, "day": None if index else order["day"]}
        for order in orders
        for index, item in enumerate(sorted(order["items"]))
    ]
    random.Random(seed).shuffle(lines)
    return pa.Table.from_pylist(lines).drop_columns("items")


def split_sides(orders):
    """Return the current baskets and those of the baseline."""
    return [[order["items"] for order in orders if (order["day"] < 40) == flag] for flag in (False, True)]


def get_key(row):
    """Return the antecedent and the consequent of a result's row. An itemset has an empty antecedent."""
    if "item_a" in row:
        return (row["item_a"],), (row["item_b"],)
    if "rank" in row:
        return (row["antecedent"],), (row["consequent"],)
    return ((), tuple(row["items"])) if "items" in row else (tuple(row["antecedent"]), tuple(row["consequent"]))


def count_baskets(baskets, items):
    return sum(basket.issuperset(items) for basket in baskets)


def compute_two_sided_p(count, total, other_count, other_total):
    """Return twice the smaller tail of the hypergeometric distribution, at most 1."""
    pooled = count + other_count
    weights = [math.comb(total, k) * math.comb(other_total, pooled - k) for k in range(pooled + 1)]
    return min(1, Fraction(2 * min(sum(weights[: count + 1]), sum(weights[count:])), sum(weights)))


def compute_clustered_log_p(key, orders):
    """Return `log_change_p` with customers. A customer is a cluster on each side, and so is a basket without one."""
    antecedent, consequent = key

    def count_clusters(items):
        """Return the baskets with `items` on each side, and the sum of their squared counts per cluster."""
        matches = [order for order in orders if order["items"].issuperset(items)]
        clusters = Counter((order["day"] < 40, order["customer"] or -1 - order["receipt"]) for order in matches)
        return [len(side) for side in split_sides(matches)], sum(count**2 for count in clusters.values())

    (counts, squares), (totals, total_squares) = count_clusters(antecedent + consequent), count_clusters(antecedent)
    effect = Fraction(squares, sum(counts))
    if not all(totals):
        totals = count_clusters(())[0]
    elif other_count := sum(totals) - sum(counts):
        other_effect = min(Fraction(total_squares - squares, other_count), other_count)
        effect += Fraction(sum(counts), sum(totals)) * (other_effect - effect)
    (high, high_total), (low, low_total) = sorted(zip(counts, totals, strict=True), key=lambda side: -side[0] / side[1])
    high, high_rest = math.floor(high / effect), math.ceil((high_total - high) / effect)
    low, low_rest = math.ceil(low / effect), math.floor((low_total - low) / effect)
    if high * low_rest <= low * high_rest:
        return 0
    return math.log10(compute_two_sided_p(high, high + high_rest, low, low + low_rest))


def mine_keys(kind, sides, /, **options):
    """Return the keys of the rows that pass `options` on either side."""
    keys = set()
    for baskets in filter(None, sides):
        if kind == "itemsets":
            keys |= {((), tuple(sorted(items))) for items in oracle.compute_itemsets(baskets, **options)}
        elif kind == "rules":
            keys |= set(compute_rules(baskets, **options))
        else:
            for pair in oracle.compute_pairs(baskets, **options):
                rarer, other = sorted(pair, key=lambda item: (count_baskets(sides[0] + sides[1], [item]), item))
                keys.add(((rarer,), (other,)))
    return keys


def compare_row(kind, key, sides, significance=0.05):
    """Return the columns that do not depend on `measures`."""
    antecedent, consequent = key
    count, baseline_count = (count_baskets(baskets, antecedent + consequent) for baskets in sides)
    total, baseline_total = totals = [count_baskets(baskets, antecedent) for baskets in sides]
    change = None
    if all(totals) and count + baseline_count:
        change = count / total / (baseline_count / baseline_total) if baseline_count else math.inf
    elif not all(totals):
        total, baseline_total = map(len, sides)
    p_value = compute_two_sided_p(count, total, baseline_count, baseline_total)
    length = len(antecedent + consequent)
    itemset_count = math.comb(len(set().union(*sides[0], *sides[1])), length)
    divisor = {"itemsets": 2**length, "pairs": 3, "rules": 2 ** (length - 1) * (2**length - 1)}[kind] * itemset_count
    if p_value > significance / divisor:
        trend = "stable"
    else:
        trend = "new" if not baseline_count else "gone" if not count else "stronger" if change > 1 else "weaker"
    return {
        "count": count,
        "baseline_count": baseline_count,
        "change": pytest.approx(change),
        "log_change_p": pytest.approx(math.log10(p_value), abs=1e-9),
        "trend": trend,
    }


def assert_rows_match(rows, kind, keys, sides):
    """Assert that `rows` are those of `keys`, each once, with the columns of `compare_row`."""
    assert sorted(map(get_key, rows)) == sorted(keys)
    for row in rows:
        expected = compare_row(kind, get_key(row), sides)
        assert {name: row[name] for name in expected} == expected, row
