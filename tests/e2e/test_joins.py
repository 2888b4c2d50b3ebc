"""A job with a shuffled join, an in-memory join and expressions on two pods."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.e2e.capacity import make_workers, shares
from tests.e2e.rows import compute_digest, read_summary, run_locally
from tests.e2e.storage import make_unique_name

INPUT = {"basketColumns": ["order_id"], "itemColumn": "product_id"}
MINING = {"pairs": {"minCount": 20}}
# The lookup of so many orders exceeds a task's memory in a pod of 384Mi.
ORDER_COUNT = 2_000_000


def generate_tables():
    """Return the tables to join, and the lines with the joined and computed columns."""
    rng = np.random.default_rng(0)
    weekdays = np.array(["Mon", "Tue", "Wed"])[np.arange(ORDER_COUNT) % 3]
    cents = rng.integers(29, 2000, 100)
    orders = rng.choice(ORDER_COUNT, 30_000, replace=False).repeat(5)
    lines = {"order_id": orders, "product_id": rng.integers(0, 100, len(orders)) // 2}
    quantities = rng.integers(1, 5, len(orders))
    tables = {
        "lines": pa.table(lines | {"quantity": quantities}),
        "orders": pa.table({"order_id": np.arange(ORDER_COUNT), "weekday": weekdays}),
        "products": pa.table({"product_id": np.arange(100), "cents": cents}),
    }
    return tables, pa.table(lines | {"weekday": weekdays[orders], "total": quantities * cents[lines["product_id"]]})


@shares(3)
def test_joins_on_two_pods_give_the_rows_of_the_joined_table(namespace, bucket, tmp_path):
    tables, joined = generate_tables()
    pq.write_table(joined, tmp_path / "joined.parquet")
    local_input = INPUT | {"groupBy": ["weekday"], "valueColumn": "total"}
    expected = run_locally({"input": local_input, **MINING}, tmp_path / "joined.parquet", tmp_path / "here")

    prefix = make_unique_name("shop")
    for name, table in tables.items():
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=250_000)
        bucket.store.put(f"{prefix}/{name}.parquet", tmp_path / f"{name}.parquet")
    spec = bucket.make_spec(f"{prefix}/lines.parquet", workers=make_workers(2), **MINING)
    joins = [f"s3://{bucket.name}/{prefix}/{name}.parquet" for name in ("orders", "products")]
    spec["input"] |= INPUT | {"join": joins, "groupBy": ["weekday"], "valueColumn": "quantity * cents"}
    namespace.submit(spec, name="joins").wait_for_success()

    (downloads := tmp_path / "downloads").mkdir()
    bucket.download(spec, downloads)
    assert expected[0] > 1000 and compute_digest(downloads) == expected
    assert "join" in [stage["name"] for stage in read_summary(downloads)["stages"]]
