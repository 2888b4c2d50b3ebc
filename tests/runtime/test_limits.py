import math

import pytest
from msgspec.structs import replace

from fimjob.errors import NotEnoughMemory
from fimjob.plan.memory import MIB
from fimjob.runtime import limits
from fimjob.spec.cluster import Workers
from fimjob.spec.score import Score
from fimjob.system.limits import read_container_limits
from tests.runtime.harness import JOB

V1 = "4:memory:/pod/box\n3:cpu,cpuacct:/pod/box\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"memory.max": "512", "cpu.max": "150000 100000"}, (512, 1.5)),
        ("0::/\n", {"memory.max": "max", "cpu.max": "max 100000"}, (math.inf, math.inf)),
        ("0::/a/b\n", {"a/memory.max": "100", "a/b/memory.max": "max", "a/b/cpu.max": "200 100"}, (100, 2)),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": "384",
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            (384, 0.5),
        ),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100"}, (math.inf, math.inf)),
    ],
)
def test_the_tightest_cgroup_limits_are_found(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_container_limits(tmp_path) == expected


@pytest.fixture
def container(monkeypatch):
    for module in ("fimjob.runtime.limits", "fimjob.system.limits"):
        monkeypatch.setattr(f"{module}.read_container_limits", lambda: (1024 * MIB, 0.5))
    monkeypatch.setattr(limits, "get_resident_excess", lambda size: 0)


@pytest.mark.parametrize(("memory", "expected_mib"), [(None, 1024), ("512Mi", 512), ("8Gi", 1024)])
def test_the_budget_stays_within_the_container(container, memory, expected_mib):
    budget = limits.compute_budget(replace(JOB, workers=Workers(memory=memory)))
    assert (budget.allowed_bytes, budget.threads) == (expected_mib * MIB, 1)


def test_a_python_callers_memory_is_subtracted_from_the_container_limit(container, monkeypatch):
    monkeypatch.setattr(limits, "get_resident_excess", lambda size: limits.RESERVED_BYTES + 500 * MIB - size)
    assert limits.compute_budget(JOB).allowed_bytes == 512 * MIB


@pytest.mark.parametrize("pod", [False, True])
def test_too_little_memory_is_rejected_with_a_sufficient_limit(container, pod):
    with pytest.raises(NotEnoughMemory) as error_info:
        limits.compute_budget(replace(JOB, workers=Workers(memory="100Mi")), pod=pod)
    assert limits.compute_budget(replace(JOB, workers=Workers(memory=str(error_info.value).split()[-1])), pod=pod)


@pytest.mark.parametrize(
    "job",
    [
        replace(JOB, input=replace(JOB.input, labels="s3://bucket/products.csv")),
        replace(JOB, **{JOB.kind: None}, score=Score(rows="s3://bucket/rules.csv")),
    ],
    ids=["labels", "rows"],
)
def test_the_object_store_client_is_reserved_for_any_input_url(container, job):
    assert (
        limits.compute_budget(job).reserved_bytes
        == limits.compute_budget(JOB).reserved_bytes + limits.OBJECT_STORE_BYTES
    )
