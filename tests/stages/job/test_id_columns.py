"""`customer_column` and `distinct_column` that name different columns."""

import numpy as np
import pyarrow as pa
import pytest

import fimjob

LINES = {"basket_columns": "receipt", "item_column": "item"}
WINDOW = {"time_column": "day", "next_baskets": 1}


def generate_lines():
    """Return order lines in random order. Some customers favour two items, and "x" occurs with "y"."""
    random = np.random.default_rng(0)
    lines = []
    for receipt in range(600):
        customer = int(random.integers(40))
        items = {f"i{item}" for item in random.choice(12, 3)}
        items |= {f"i{customer}", f"i{customer + 6}"} if customer < 4 else set()
        items |= {"x", "y"} if random.random() < 0.3 else set()
        basket = {"receipt": receipt, "customer": customer, "store": f"s{random.integers(90)}", "region": receipt % 2}
        day = f"2026-{1 + receipt // 50:02}-{1 + receipt % 50 // 2:02}"
        lines += [basket | {"day": day, "item": item, "price": len(item)} for item in sorted(items)]
    return pa.Table.from_pylist(lines).take(random.permutation(len(lines)))


TABLE = generate_lines()


def index_rows(result):
    keys = [name for name in ("region", "item_a", "item_b", "antecedent", "consequent") if name in result.schema.names]
    return {repr([row[name] for name in keys]): row for row in result.to_arrow().to_pylist()}


def count_stores(row, condition=lambda line: True):
    items = {row["item_a"], row["item_b"]}
    baskets = {}
    for line in TABLE.to_pylist():
        if condition(line) and row.get("region", line["region"]) == line["region"]:
            baskets.setdefault((line["receipt"], line["store"]), set()).add(line["item"])
    return len({store for (_, store), basket in baskets.items() if items <= basket})


@pytest.mark.parametrize(
    "options",
    [
        {"min_count": 5, "significance": 0.05},
        {"min_count": 15, "significance": 0.05, "group_by": "region"},
        {"min_count": 15, "baseline": "day < 2026-07-01", "value_column": "price"},
    ],
    ids=["significance", "groups", "baseline"],
)
def test_tests_use_the_customer_and_distinct_counts_the_other_column(any_budget, options):
    options = options | LINES | {"customer_column": "customer"}
    expected = index_rows(fimjob.pairs(TABLE, **options))
    assert expected
    for row in expected.values():
        if "baseline" in options:
            row["distinct"] = count_stores(row, lambda line: line["day"] >= "2026-07-01")
            row["baseline_distinct"] = count_stores(row, lambda line: line["day"] < "2026-07-01")
        else:
            row["distinct"] = count_stores(row)
    assert index_rows(fimjob.pairs(TABLE, **options, distinct_column="store")) == expected


def test_windows_follow_the_customer(any_budget):
    options = LINES | WINDOW | {"customer_column": "customer", "min_count": 40, "min_confidence": 0.1}
    by_customer = index_rows(fimjob.rules(TABLE, **options))
    by_receipt = index_rows(fimjob.rules(TABLE, **options, distinct_column="receipt"))
    assert by_customer
    assert by_receipt == {key: row | {"distinct": row["count"]} for key, row in by_customer.items()}


def test_a_basket_with_two_values_is_reported_under_its_option():
    with pytest.raises(fimjob.InvalidInput, match=r"distinct_column.*has both"):
        fimjob.pairs(TABLE, **LINES, min_count=5, customer_column="customer", distinct_column="price")
    with pytest.raises(fimjob.InvalidInput, match=r"customer_column.*has both"):
        fimjob.pairs(TABLE, **LINES, min_count=5, customer_column="price", distinct_column="store")
