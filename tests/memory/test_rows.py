"""One giant basket, and attribute tables, inside 384Mi."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fimjob

LIMIT_MIB = 384
ORDERS = ("pairs", "orders.csv", "--basket-column", "order", "--item-column", "item", "--min-count", "2", "-o", "out")


@pytest.fixture
def guest_orders(tmp_path):
    """1.2 million different items under the order "guest", among ordinary orders of tea and jam."""
    with open(tmp_path / "orders.csv", "w") as file:
        file.write("order,item\n")
        for number in range(1_200_000):
            file.write(f"guest,article number {number:024}\n")
            if number % 1000 == 0:
                file.write(f"o{number},tea\no{number},jam\n")


def test_a_giant_basket_is_dropped_without_being_buffered(run_measured, guest_orders, tmp_path):
    process = run_measured(*ORDERS, "--max-basket-size", 100, "--memory", f"{LIMIT_MIB}Mi")
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB
    assert "dropped 1 basket" in process.stderr
    assert [row["count"] for row in fimjob.open(tmp_path / "out")] == [1200]


def test_a_giant_basket_is_rejected_with_its_key_and_a_sufficient_limit(run_measured, guest_orders):
    process = run_measured(*ORDERS, "--memory", f"{LIMIT_MIB}Mi")
    assert process.code == 2 and process.peak_mib <= LIMIT_MIB
    assert "the basket 'guest'" in process.stderr
    limit_mib = int(re.search(r"at least (\d+)Mi", process.stderr)[1])
    process = run_measured(*ORDERS, "--memory", f"{limit_mib}Mi")
    assert process.code == 0 and process.peak_mib <= limit_mib <= 2 * process.peak_mib, (limit_mib, process.peak_mib)


def test_the_limit_suggested_for_a_giant_basket_ignores_repeated_lines(run_measured, tmp_path):
    lines = np.arange(4_000_000)
    table = pa.table({"order": np.zeros_like(lines), "item": lines % 400_000})
    pq.write_table(table, tmp_path / "orders.parquet", row_group_size=100_000)
    options = ("pairs", "orders.parquet", *ORDERS[2:])
    rejection = run_measured(*options, "--memory", "226Mi")
    limit = int(re.search(r"at least (\d+)Mi", rejection.stderr)[1])
    process = run_measured(*options, "--memory", f"{limit}Mi")
    assert process.code == 0 and process.peak_mib <= limit <= 2 * process.peak_mib, (limit, process.peak_mib)


@pytest.mark.parametrize(("row_count", "column_count"), [(2_000_000, 3), (4_000, 600)])
@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_columns_of_distinct_numbers_are_cut_at_exact_quantiles(run_measured, tmp_path, name, row_count, column_count):
    rng = np.random.default_rng(1)
    table = pa.table({f"c{number}": rng.permutation(row_count) / 8 for number in range(column_count)})
    (pyarrow.csv.write_csv if name.endswith("csv") else pq.write_table)(table, tmp_path / name)
    options = ("--layout", "attributes", "--min-count", 1, "--max-length", 1, "--memory", f"{LIMIT_MIB}Mi", "-o", "out")
    process = run_measured("itemsets", name, *options)
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    assert [row["count"] for row in fimjob.open(tmp_path / "out")] == [row_count // 4] * 4 * column_count
