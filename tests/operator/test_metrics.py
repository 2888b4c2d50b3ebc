from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
from prometheus_client import REGISTRY, CollectorRegistry

from fimjob_operator.__main__ import get_listen_addresses
from fimjob_operator.metrics import JobGauges
from fimjob_operator.status import Status


def test_a_job_has_a_series_while_it_exists_and_its_namespace_has_counters_from_the_start():
    gauges = JobGauges()
    registry = CollectorRegistry()
    registry.register(gauges)
    job = {"namespace": "new", "name": "orders"}
    failed = {"phase": "Failed", "reason": "StorageError"}
    gauges.update(("new", "orders"), Status())
    assert REGISTRY.get_sample_value("fimjob_jobs_finished_total", {"namespace": "new", **failed}) == 0
    assert registry.get_sample_value("fimjob_jobs", {"namespace": "new", "phase": "Pending"}) == 1

    gauges.update(("new", "orders"), Status(**failed, completion_time=datetime.fromtimestamp(99, UTC)))
    assert registry.get_sample_value("fimjob_job_status", job | failed) == 1
    assert registry.get_sample_value("fimjob_job_completion_timestamp_seconds", job) == 99

    gauges.remove_job(("new", "orders"))
    assert registry.get_sample_value("fimjob_job_status", job | failed) is None
    assert registry.get_sample_value("fimjob_jobs", {"namespace": "new", "phase": "Failed"}) == 0


@pytest.mark.parametrize(("pod_ip", "host"), [("10.0.0.5", "0.0.0.0"), ("fd00::5", "::")])
def test_the_operator_listens_in_the_family_of_its_pods_address(pod_ip, host):
    """kopf's health_reporter binds the `hostname` that urllib finds in the URL."""
    metrics_host, url = get_listen_addresses(pod_ip)
    assert (metrics_host, urlsplit(url).hostname, urlsplit(url).port) == (host, host, 8080)
