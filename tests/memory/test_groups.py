"""Jobs with groups inside 384Mi."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fimjob

LIMIT_MIB = 384
LINE_COUNT = 4_000_000


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    """Half of the orders are of one store, a quarter of eight others, and the rest of 20,000 tiny ones."""
    rng = np.random.default_rng(0)
    orders = LINE_COUNT // 8
    choices = [np.zeros(orders, int), rng.integers(1, 9, orders), rng.integers(9, 20_009, orders)]
    stores = np.choose(rng.choice(3, orders, p=[0.5, 0.25, 0.25]), choices)
    order = rng.integers(0, orders, LINE_COUNT)
    names = pa.array([f"store {number:040}" for number in range(20_009)])
    products = pa.array([f"article {number:040}" for number in range(50_000)])
    columns = {
        "store": pa.DictionaryArray.from_arrays(stores[order], names),
        "order": order,
        "product": pa.DictionaryArray.from_arrays((rng.random(LINE_COUNT) ** 6 * 50_000).astype(int), products),
        "cents": rng.integers(1, 900, LINE_COUNT),
    }
    path = tmp_path_factory.mktemp("sales") / "sales.parquet"
    pq.write_table(pa.table(columns), path, row_group_size=100_000, store_schema=False)
    return path


@pytest.mark.parametrize("options", [("pairs", "-o", "out.csv"), ("pairs", "--value-column", "cents", "-o", "out")])
def test_a_giant_group_among_many_tiny_ones_stays_inside_the_limit(run_measured, sales, tmp_path, options):
    lines = ("--basket-column", "order", "--item-column", "product", "--group-by", "store")
    process = run_measured(
        *options, sales, *lines, "--min-count", 1, "--min-support", "0.01%", "--memory", f"{LIMIT_MIB}Mi"
    )
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, (process.peak_mib, process.stderr)
    result = fimjob.open(tmp_path / options[-1])
    stores = {store for batch in result.batches(["store"]) for store in pc.unique(batch["store"]).to_pylist()}
    assert len(result) > 2_000_000 and len(stores) > 19_000


def test_long_labels_are_not_copied_for_each_group(run_measured, tmp_path):
    orders = np.arange(60_000) // 2
    items = orders % 150 * 2 + np.arange(len(orders)) % 2
    pq.write_table(pa.table({"store": orders, "order": orders, "item": items}), tmp_path / "lines.parquet")
    (tmp_path / "items.csv").write_text("item,name\n" + "".join(f"{item},{item:x<5000}\n" for item in range(300)))
    lines = ("lines.parquet", "--basket-column", "order", "--item-column", "item", "--group-by", "store")
    labels = ("--labels", "items.csv", "--label-column", "name")
    process = run_measured("pairs", *lines, *labels, "--min-count", 1, "--memory", f"{LIMIT_MIB}Mi", "-o", "out")
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, (process.peak_mib, process.stderr)
    result = fimjob.open(tmp_path / "out")
    row = next(iter(result))
    assert len(result) == 30_000 and row["item_a_name"] == f"{row['item_a']:x<5000}"
