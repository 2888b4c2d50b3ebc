"""A job with a window on two pods."""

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

INPUT = {"basketColumns": ["order"], "itemColumn": "product", "customerColumn": "customer", "timeColumn": "date"}
MINING = {"rules": {"within": "14d", "minCount": 200, "minConfidence": 0.05, "maxLength": 2}}


def generate_orders(order_count=100_000):
    """Generate a year of order lines, which fill several blocks, so that the windows stage has several tasks."""
    rng = np.random.default_rng(0)
    customers = rng.integers(0, order_count // 20, order_count)
    dates = np.datetime64("2026-01-01") + rng.integers(0, 365, order_count)
    order = rng.integers(0, order_count, 12 * order_count)
    products = rng.geometric(0.01, len(order))
    return pa.table({"order": order, "customer": customers[order], "date": dates[order], "product": products})


def test_a_job_with_a_window_loses_a_worker_and_gives_the_same_rows(namespace, bucket, tmp_path):
    source = tmp_path / "orders.parquet"
    name = f"{make_unique_name('orders')}.parquet"
    pq.write_table(generate_orders(), source)
    bucket.store.put(name, source)
    expected = run_locally({"input": INPUT, **MINING}, source, tmp_path / "here")
    (downloads := tmp_path / "downloads").mkdir()
    with closing(S3Proxy(get_setting("HOST"), bucket.endpoint)) as gate:
        harness = JobHarness(namespace, bucket, gate, expected, downloads)
        harness.spec = bucket.make_spec(name, gate.endpoint, workers=make_workers(2), **MINING)
        harness.spec["input"] |= INPUT
        gate.set_block_filter(is_task_request)
        harness.job = namespace.submit(harness.spec, name="windows")
        harness.coordinator = harness.job.wait_for_pod(0)
        worker = harness.job.wait_for_pod(1)
        assert harness.run_to_stage("windows") == 1
        namespace.delete_pod(worker)
        [loss] = wait_until(lambda: harness.read_events("lost"), "the loss")
        assert (loss["worker"], loss["tasks"]) == ("worker-1", 1)
        gate.drop(1)
        assert harness.finish()["rows"] > 0
