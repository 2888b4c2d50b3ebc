"""Per-basket data that later stages use: group, key, distinct value and item values."""

import gzip
import random
from collections import defaultdict
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fimjob.errors import InvalidInput
from fimjob.spec.input import Input
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets
from fimjob.stages.prepare.blocks import load_blocks
from fimjob.stages.prepare.items import load_item_table, select_frequent_items
from fimjob.stages.read import read_baskets
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.blocks import load_values
from tests.io.input.conftest import LARGE_BUDGET, TINY_BUDGET
from tests.local_run import open_run

LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}


def read_details(source, budget, **options):
    """Return {details: {item: value}} for every basket."""
    path, data = (str(source), None) if hasattr(source, "__fspath__") else (None, source)
    with open_run(Job(input=Input(path=path, **options), itemsets=Itemsets(min_count=1)), budget, data) as run:
        baskets = read_baskets(run, keeps_keys=True)
        actual = {}
        items = select_frequent_items(run, baskets, 1)
        values = load_item_table(run, items).values.to_pylist()
        loaded = load_blocks(run, baskets.blocks, items, np.arange(items.size + 1, dtype=np.int32))
        for block, (offsets, codes, id_of_code) in zip(baskets.blocks, loaded, strict=True):
            if not block.details:
                assert not block.occurrence_count
                continue
            sums = [None] * len(codes)
            if block.values:
                sums = baskets.grouping.scale.to_column(load_values(run, block)).to_pylist()
            details = zip(*(column.to_pylist() for column in load_batch(run, block.details)), strict=True)
            for key, (start, end) in zip(details, pairwise(offsets), strict=True):
                actual[key] = {values[id_of_code[codes[index]]]: sums[index] for index in range(start, end)}
        assert len(actual) == sum(block.basket_count for block in baskets.blocks if block.details)
        return actual


@pytest.mark.parametrize("budget", [LARGE_BUDGET, TINY_BUDGET])
@pytest.mark.parametrize(
    ("prices", "data_type"),
    [
        (["19.99", "-0.01", "250"], pa.decimal128(10, 2)),
        (["999999999999999.999", "-0.001"], pa.decimal128(30, 12)),
        (["3", "-1", "900000000000000"], pa.int64()),
        (["19.99", "-0.01", "1e3"], pa.float64()),
        (["19.99", "-0.01", "1e3"], pa.string()),
    ],
)
def test_order_lines_keep_their_group_key_customer_and_exact_sums(budget, prices, data_type):
    rng = random.Random(1)
    expected = defaultdict(lambda: defaultdict(Decimal))
    orders = [rng.choice([0, 0, rng.randrange(90)]) for _ in range(4000)]
    rows = [(f"s{order % 3}", order // 3, f"c{order % 7}", rng.choice("abcd"), rng.choice(prices)) for order in orders]
    for *key, item, price in rows:
        expected[tuple(key)][item] += Decimal(price)
    table = pa.table(list(zip(*rows, strict=True)), names=["store", "order", "customer", "item", "price"])
    table = table.set_column(4, "price", table["price"].cast(data_type))
    actual = read_details(
        table, budget, group_by=("store",), distinct_column="customer", value_column="price", **LONG_OPTIONS
    )
    assert {
        key: {item: Decimal(str(value)) for item, value in sums.items()} for key, sums in actual.items()
    } == expected


@pytest.mark.parametrize("budget", [LARGE_BUDGET, TINY_BUDGET])
def test_baskets_without_keys_are_identified_by_row_number(write_file, tmp_path, budget):
    baskets = [random.Random(n).sample(range(9), n % 4) for n in range(300)]
    expected = {(n,): dict.fromkeys(basket) for n, basket in enumerate(baskets)}
    assert read_details(baskets, budget) == expected
    assert read_details(pd.DataFrame([[n in basket for n in range(9)] for basket in baskets]), budget) == expected
    lines = [" ".join(map(str, basket)) + "\n" for basket in baskets if basket]
    (
        write_file(gzip.compress("".join(lines[:200]).encode()), "in/a.dat.gz"),
        write_file("".join(lines[200:]), "in/b.dat"),
    )
    assert list(dict(sorted(read_details(tmp_path / "in", budget).items())).values()) == list(
        filter(None, expected.values())
    )


@pytest.mark.parametrize("budget", [LARGE_BUDGET, TINY_BUDGET])
def test_a_row_that_is_no_basket_keeps_its_number(write_file, budget):
    baskets = [None if n % 7 in (0, 1) else [n % 5, 9] for n in range(300)]
    expected = {(n,): dict.fromkeys(basket) for n, basket in enumerate(baskets) if basket}
    for source in (baskets, iter(baskets), pd.Series(baskets), pa.table({"items": baskets})):
        assert read_details(source, budget) == expected
    lines = "".join(" ".join(map(str, basket or ())) + "\n" for basket in baskets)
    # An empty line of text is not a row at all.
    actual = read_details(write_file(lines, "in.dat"), budget, layout="baskets")
    assert actual == {(n,): basket for n, basket in enumerate(expected.values())}
    rows = [",".join("1" if n in (basket or ()) else "" for n in range(10)) for basket in baskets]
    one_hot = write_file("\n".join([",".join(map(str, range(10))), *rows, ""]))
    assert read_details(one_hot, budget, layout="one-hot", header=True) == expected


def test_a_group_or_distinct_column_is_not_an_attribute():
    frame = pd.DataFrame({"shop": ["1", "2", None], "guest": [7, None, 8], "food": ["good", None, "poor"]})
    actual = read_details(frame, LARGE_BUDGET, layout="attributes", group_by=("shop",), distinct_column="guest")
    assert actual == {("1", 0, 7): {"food=good": None}, ("2", 1, None): {}}


def test_a_basket_has_one_distinct_value_which_may_stand_on_one_line(write_file):
    text = "order,item,customer\n1,a,ann\n1,b,\n2,a,\n"
    assert read_details(write_file(text), LARGE_BUDGET, distinct_column="customer", **LONG_OPTIONS).keys() == {
        (1, "ann"),
        (2, None),
    }
    with pytest.raises(InvalidInput, match="the basket 1 has both 'ann' and 'bob'"):
        read_details(write_file(text + "1,c,bob\n"), LARGE_BUDGET, distinct_column="customer", **LONG_OPTIONS)


def test_a_value_that_is_no_number_is_rejected(write_file):
    with pytest.raises(InvalidInput, match="'price' holds 'free', which is not a plain number"):
        read_details(
            write_file("order,item,price\n1,a,2\n1,b,free\n"), LARGE_BUDGET, value_column="price", **LONG_OPTIONS
        )
