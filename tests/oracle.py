"""Brute-force reference implementations of each result kind, for small lists of baskets."""

from collections import Counter
from itertools import combinations


def iter_subsets(items):
    """Yield every non-empty subset of `items`."""
    return (frozenset(subset) for size in range(1, len(items) + 1) for subset in combinations(items, size))


def count_frequent_itemsets(baskets, min_count=None, min_support=None, exclude=()):
    """Return {itemset: count} for every frequent itemset."""
    counts = Counter(itemset for basket in baskets for itemset in iter_subsets(set(basket) - set(exclude)))
    return {
        itemset: count
        for itemset, count in counts.items()
        if count >= (min_count or 1) and count / len(baskets) >= (min_support or 0)
    }


def select_top_k(rows, k):
    """Return the `k` rows with the highest values, including ties with the k-th."""
    if not k or len(rows) <= k:
        return rows
    min_value = sorted(rows.values(), reverse=True)[k - 1]
    return {key: value for key, value in rows.items() if value >= min_value}


def compute_itemsets(
    baskets, kind="frequent", min_length=1, max_length=None, min_h_confidence=None, include=(), top_k=None, **threshold
):
    """Return {itemset: count} for the options of `fimjob.itemsets`."""
    counts = count_frequent_itemsets(baskets, **threshold)
    items = {item for itemset in counts for item in itemset}

    def is_of_kind(itemset, count):
        superset_counts = [counts.get(itemset | {item}, 0) for item in items - itemset]
        subset_counts = [counts.get(itemset - {item}, len(baskets)) for item in itemset]
        return {
            "frequent": True,
            "closed": count not in superset_counts,
            "maximal": not any(superset_counts),
            "generators": count not in subset_counts,
        }[kind]

    rows = {
        itemset: count
        for itemset, count in counts.items()
        if is_of_kind(itemset, count)
        and min_length <= len(itemset) <= (max_length or len(itemset))
        and count / max(counts[frozenset([item])] for item in itemset) >= (min_h_confidence or 0)
        and itemset >= set(include)
    }
    return select_top_k(rows, top_k)


def compute_pairs(baskets, min_confidence=None, min_lift=None, top_k=None, **options):
    """Return {(item_a, item_b): count} for the options of `fimjob.pairs`."""
    item_counts = Counter(item for basket in baskets for item in set(basket))
    rows = {}
    for pair, count in compute_itemsets(baskets, min_length=2, max_length=2, **options).items():
        a, b = sorted(pair, key=lambda item: (item_counts[item], item))
        lift = count * len(baskets) / (item_counts[a] * item_counts[b])
        if count / item_counts[a] >= (min_confidence or 0) and lift >= (min_lift or 0):
            rows[a, b] = count
    return select_top_k(rows, top_k)
