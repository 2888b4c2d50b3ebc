"""A job with an item table gives the rows of the same job on order lines that were joined first."""

import random
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fimjob
from fimjob.plan.memory import Budget

LONG_OPTIONS = {"basket_columns": "order", "item_column": "sku"}
SKUS = 30
# Each condition, and the equivalent predicate on the left-joined lines.
CONDITIONS = {
    "price > 3": lambda lines: lines["price"] > 3,
    "department != d0": lambda lines: lines["department"] != "d0",
    "category in (c1, c2, c4)": lambda lines: lines["category"].isin(["c1", "c2", "c4"]),
}


@pytest.fixture(params=[False, True], ids=["roomy", "tiny"])
def any_join_budget(request, monkeypatch):
    """Run with the default budget, and with one in which a few hundred rows cover the code paths of large inputs."""
    if request.param:
        tiny = Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 28, threads=2, task_bytes=256 * 96)
        monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: tiny)


def generate_shop(seed):
    """Return order lines, and a product table with missing products, null categories and duplicate rows."""
    rng = random.Random(seed)
    rows = []
    for sku in rng.sample(range(SKUS + 5), SKUS):
        category = rng.randrange(6)
        name = f"c{category}" if rng.random() < 0.9 else None
        rows.append((sku, name, f"d{category % 3}", 100 + category, rng.randrange(1, 7)))
    products = pd.DataFrame(rows + rows[:3], columns=["sku", "category", "department", "aisle", "price"])
    lines = [(order, sku) for order in range(120) for sku in rng.sample(range(SKUS), rng.randint(1, 6))]
    return pd.DataFrame(lines, columns=["order", "sku"]), products


def mine_rows(data, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*left out")
        result = fimjob.itemsets(data, min_count=2, **options)
    return result.summary["baskets"], {(frozenset(row["items"]), row["count"]) for row in result}


def mine_prejoined(lines, products, level="sku", where=None, basket_where=None):
    lines = lines.merge(products.drop_duplicates(), how="left", on="sku")
    if basket_where:
        mask = CONDITIONS[basket_where](lines) & lines[basket_where.split()[0]].notna()
        lines = lines[lines["order"].isin(lines["order"][mask])]
    if where:
        lines = lines[CONDITIONS[where](lines)]
    return mine_rows([list(items.dropna()) for _, items in lines.groupby("order")[level]], layout="baskets")


def convert_layout(layout, lines, directory):
    """Return `lines` converted to `layout`, and the options that read it."""
    baskets = lines.groupby("order")["sku"].agg(list)
    flags = pd.crosstab(lines["order"], lines["sku"]).reindex(columns=range(SKUS), fill_value=0)
    texts = baskets.map(lambda skus: "|".join(map(str, skus)))
    path = directory / "input.csv"
    match layout:
        case "long frame":
            return lines.sample(frac=1, random_state=0), LONG_OPTIONS
        case "long text":
            lines.to_csv(path, index=False)
            return path, LONG_OPTIONS
        case "long lists":
            texts.reset_index().to_csv(path, index=False)
            return path, LONG_OPTIONS | {"item_separator": "|"}
        case "list":
            return baskets.to_frame(), {"item_column": "sku"}
        case "baskets text":
            path.write_text("\n".join(texts).replace("|", " "))
            return path, {"layout": "baskets"}
        case "one-hot text":
            flags.to_csv(path, index=False)
            return path, {"layout": "one-hot", "header": True}
        case "matrix":
            return np.array(flags), {"layout": "one-hot"}
        case "sparse":
            return scipy.sparse.csr_array(np.array(flags)), {}
    return list(baskets), {}


LAYOUTS = ["long frame", "long text", "long lists", "list", "baskets text", "one-hot text", "matrix", "sparse", "lists"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_levels_and_conditions_equal_joining_first(layout, any_join_budget, tmp_path):
    for seed in range(6):
        rng = random.Random(f"{layout} {seed}")
        lines, products = generate_shop(seed)
        data, read_options = convert_layout(layout, lines, tmp_path)
        labels = [products, tmp_path / "products.csv", tmp_path / "products.parquet"][seed % 3]
        products.to_csv(tmp_path / "products.csv", index=False)
        products.to_parquet(tmp_path / "products.parquet")
        options = {"where": rng.choice([None, *CONDITIONS]), "basket_where": rng.choice([None, *CONDITIONS])}
        if seed < 4 or not any(options.values()):
            options["level"] = rng.choice(["category", "aisle"])
        assert mine_rows(data, labels=labels, **read_options, **options) == mine_prejoined(
            lines, products, **options
        ), options


@pytest.mark.parametrize("seed", range(3))
def test_a_level_may_be_a_column_of_the_order_lines(seed, any_join_budget):
    lines, products = generate_shop(seed)
    joined_lines = lines.merge(products.drop_duplicates(), how="left", on="sku")
    assert mine_rows(joined_lines, level="category", **LONG_OPTIONS) == mine_prejoined(lines, products, "category")


def test_attributes_may_come_from_the_item_table_and_have_no_level(any_join_budget):
    lines, products = generate_shop(0)
    lines["day"] = lines["order"] % 2
    joined_lines = lines.merge(products.drop_duplicates(), how="left", on="sku")
    options = LONG_OPTIONS | {"level": "category", "attribute_columns": ["department", "day"], "max_length": 3}
    result = mine_rows(lines, labels=products, **options)
    assert result == mine_rows(joined_lines, **options)
    assert any(items == {"c1", "day=0", "department=d1"} for items, _ in result[1])
