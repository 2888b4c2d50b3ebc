"""Values, distinct counts and `score` inside 384Mi."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fimjob

LIMIT_MIB = 384
ORDER_COUNT = 400_000
SALES = ("sales.parquet", "--basket-column", "order", "--item-column", "item", "--memory", f"{LIMIT_MIB}Mi")
AGGREGATE_FLAGS = ("--value-column", "price", "--distinct-column", "customer")


@pytest.fixture
def sales(tmp_path):
    """Every order has item 0 and nine of 2,700 others, each for 1. Half are the guest's, and the rest all differ."""
    items = np.random.default_rng(0).integers(1, 301, (ORDER_COUNT, 10)) + 300 * np.arange(-1, 9)
    items[:, 0] = 0
    orders = np.arange(ORDER_COUNT).repeat(10)
    customers = pc.if_else(orders % 2 == 0, "guest", pa.array(orders + 10**17).cast("string"))
    table = {"order": orders, "item": items.reshape(-1), "price": np.ones(len(orders), int), "customer": customers}
    pq.write_table(pa.table(table), tmp_path / "sales.parquet", row_group_size=100_000)


def test_millions_of_pairs_are_ranked_by_their_value(run_measured, sales, tmp_path):
    process = run_measured("pairs", *SALES, *AGGREGATE_FLAGS, "--min-count", 1, "--sort-by", "value", "-o", "out")
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    pairs = fimjob.open(tmp_path / "out").to_arrow()
    counts, values, distinct = (pairs[name].to_numpy() for name in ("count", "value", "distinct"))
    assert counts.sum() == 45 * ORDER_COUNT and (values == 2 * counts).all() and (np.diff(values) <= 0).all()
    assert (distinct > 0).all() and (distinct <= counts).all()


def test_many_pairs_are_compared_with_a_baseline(run_measured, sales, tmp_path):
    baseline = ("--baseline", f"order < {ORDER_COUNT // 4}")
    process = run_measured("pairs", *SALES, *baseline, "--min-count", 5, "-o", "out")
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    pairs = fimjob.open(tmp_path / "out").to_arrow()
    assert len(pairs) > 700_000 and pc.unique(pairs["trend"]).to_pylist() == ["stable"]
    with_item_0 = pairs.filter(pc.equal(pairs["item_b"], 0))
    assert pc.sum(with_item_0["baseline_count"]).as_py() == 9 * ORDER_COUNT // 4


def test_millions_of_rules_that_share_little_are_scored(run_measured, sales, tmp_path):
    size = 2_000_000
    items = np.random.default_rng(1).integers(1, 301, (size, 5)) + 300 * np.arange(5)
    antecedents = pa.ListArray.from_arrays(np.arange(size + 1, dtype=np.int32) * 4, items[:, :4].reshape(-1))
    notes = pa.array(np.arange(size) + 10**17).cast("string")
    pq.write_table(
        pa.table({"antecedent": antecedents, "consequent": items[:, 4], "note": notes}), tmp_path / "rows.parquet"
    )
    process = run_measured("score", "rows.parquet", *SALES, *AGGREGATE_FLAGS, "-o", "out")
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    assert fimjob.open(tmp_path / "out").to_arrow()["mined_note"].combine_chunks() == notes


def test_millions_of_baskets_are_listed(run_measured, sales, tmp_path):
    (tmp_path / "rows.csv").write_text("items\n" + "".join(f"{item}\n" for item in range(2701)))
    process = run_measured("score", "rows.csv", *SALES, "--list-baskets", "-o", "out")
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    assert (np.bincount(fimjob.open(tmp_path / "out").to_arrow()["basket"].to_numpy()) == 10).all()


@pytest.mark.parametrize(("comment_bytes", "other_rule_count"), [(2000, 0), (5000, 500)], ids=["alone", "skewed"])
def test_a_long_comment_is_repeated_for_each_listed_basket(run_measured, tmp_path, comment_bytes, other_rule_count):
    lines = np.arange(200_000)
    pq.write_table(pa.table({"order": lines // 2, "item": lines % 2}), tmp_path / "sales.parquet")
    other_rules = "".join(f"0,{item + 2},short\n" for item in range(other_rule_count))
    (tmp_path / "rows.csv").write_text(f"antecedent,consequent,comment\n0,1,{'c' * comment_bytes}\n{other_rules}")
    process = run_measured("score", "rows.csv", *SALES, "--list-baskets", "--threads", 1, "-o", "out.parquet")
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, (process.peak_mib, process.stderr)
    assert pq.read_metadata(tmp_path / "out.parquet").num_rows == 100_000 + other_rule_count


@pytest.mark.parametrize("command", [("score", "rows.parquet"), ("pairs", "--min-count", 1)], ids=["score", "pairs"])
def test_the_limit_suggested_for_many_items_works_the_first_time(run_measured, tmp_path, command):
    items = np.arange(1_000_000)
    pq.write_table(pa.table({"items": items}), tmp_path / "rows.parquet")
    pq.write_table(pa.table({"order": items // 2, "item": items}), tmp_path / "sales.parquet")
    options = (*command, *SALES[:-2], "-o", "out")
    rejection = run_measured(*options, "--memory", "216Mi")
    limit = int(re.search(r"at least (\d+)Mi", rejection.stderr)[1])
    process = run_measured(*options, "--memory", f"{limit}Mi")
    assert process.code == 0 and process.peak_mib <= limit <= 2 * process.peak_mib, (
        limit,
        process.peak_mib,
        process.stderr,
    )
