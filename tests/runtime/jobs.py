"""Small jobs and their expected rows, computed by the oracle."""

import random

import pyarrow.parquet as pq

from fimjob.io.output.commit.directory import read_summary
from fimjob.io.storage import open_directory
from fimjob.spec.loading.manifest import from_spec
from tests import oracle

MIN_COUNT = 12


def write_baskets(path, seed=0, basket_count=300):
    rng = random.Random(seed)
    baskets = [[item for item in range(12) if rng.random() < 0.7 / (1 + item / 4)] or [0] for _ in range(basket_count)]
    path.write_text("".join(" ".join(map(str, basket)) + "\n" for basket in baskets))
    return baskets


def write_long_baskets(path):
    rng = random.Random(0)
    path.write_text("".join(" ".join(map(str, rng.sample(range(1000), 600))) + "\n" for _ in range(5)))


def get_store_name(order):
    """Assign 300 orders to one large store, one of 30 orders, and others of at most 3."""
    return "large" if order < 209 else "medium" if order < 239 else f"small {order // 3}"


def make_spec(directory, kind="itemsets", **fields):
    """Return the spec of a job on `directory/baskets.dat` whose low β forces global rounds."""
    paths = {"input": {"path": str(directory / "baskets.dat")}, "output": {"path": str(directory / "out")}}
    return paths | {kind: {"minCount": MIN_COUNT}, "beta": 0.2} | fields


def make_job(directory, kind="itemsets", **fields):
    return from_spec(make_spec(directory, kind, **fields))


def compute_expected_rows(baskets, kind="itemsets"):
    return {"itemsets": oracle.compute_itemsets, "pairs": oracle.compute_pairs}[kind](baskets, min_count=MIN_COUNT)


def read_stored_rows(url):
    """Read a result directory in the oracle's form, asserting that it has no duplicate rows and no stray files."""
    directory = open_directory(url)
    rows = []
    parts = read_summary(directory).parts
    assert sorted(entry.name for entry in directory.list_files()) == sorted(["_summary.json", *parts])
    for part in parts:
        with directory.open_reader(part) as stream:
            rows += pq.read_table(stream).to_pylist()
    counts = {
        frozenset(row["items"]) if "items" in row else (row["item_a"], row["item_b"]): row["count"] for row in rows
    }
    assert len(counts) == len(rows)
    return counts


def write_order_lines(path, baskets):
    lines = [
        f"{order},c{item},item {item},{item}.5,{order % 17},{get_store_name(order)}\n"
        for order, basket in enumerate(baskets)
        for item in basket
    ]
    path.write_text("order,code,name,price,customer,store\n" + "".join(lines))


def write_rules_to_score(path):
    """Write rules for a `score` job on the items c0 to c11, and on c12, which is in no basket."""
    rules = [f'"c{a}, c{a + 1}",c{b},note {a}\n' for a in range(11) for b in range(13) if b - a not in (0, 1)]
    path.write_text("antecedent,consequent,note\n" + "".join(rules))
