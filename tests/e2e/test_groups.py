"""A job with groups and a value column on two pods."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.e2e.capacity import make_workers
from tests.e2e.cluster import wait_until
from tests.e2e.gate import S3Proxy
from tests.e2e.harness import JobHarness, is_task_request
from tests.e2e.rows import run_locally
from tests.e2e.settings import get_setting
from tests.e2e.storage import make_unique_name

INPUT = {"basketColumns": ["order"], "itemColumn": "product", "groupBy": ["store"], "valueColumn": "cents"}
MINING = {"pairs": {"minSupport": 0.02, "minCount": 2}}


def generate_sales(order_count=60_000):
    """Store 0 has half of the orders, and 500 small stores share the rest."""
    rng = np.random.default_rng(0)
    stores = np.where(rng.random(order_count) < 0.5, 0, rng.integers(1, 501, order_count))
    order = rng.integers(0, order_count, 6 * order_count)
    products = rng.geometric(0.1, len(order))
    cents = rng.integers(-50, 900, len(order))
    return pa.table({"store": stores[order], "order": order, "product": products, "cents": cents})


def test_a_grouped_job_with_a_value_loses_a_worker_and_gives_the_same_rows(namespace, bucket, tmp_path):
    source = tmp_path / "sales.parquet"
    name = f"{make_unique_name('sales')}.parquet"
    pq.write_table(generate_sales(), source)
    bucket.store.put(name, source)
    expected = run_locally({"input": INPUT, **MINING}, source, tmp_path / "here")
    (downloads := tmp_path / "downloads").mkdir()
    with closing(S3Proxy(get_setting("HOST"), bucket.endpoint)) as gate:
        trial = JobHarness(namespace, bucket, gate, expected, downloads)
        trial.spec = bucket.make_spec(name, gate.endpoint, workers=make_workers(2), **MINING)
        trial.spec["input"] |= INPUT
        gate.set_block_filter(is_task_request)
        trial.job = namespace.submit(trial.spec, name="groups")
        trial.coordinator = trial.job.wait_for_pod(0)
        worker = trial.job.wait_for_pod(1)
        assert trial.run_to_stage("mine groups") == 1
        namespace.delete_pod(worker)
        [loss] = wait_until(lambda: trial.read_events("lost"), "the loss")
        assert (loss["worker"], loss["tasks"]) == ("worker-1", 1)
        gate.drop(1)
        assert trial.finish()["groups"] == 501
