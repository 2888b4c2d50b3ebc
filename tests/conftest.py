import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from fimjob.cli.group import cli
from fimjob.plan.memory import MIB, Budget

# Without this, a cloud client that lacks credentials asks the metadata address for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

BUDGETS = {
    "large": Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=64 * MIB, threads=1, task_bytes=64 * MIB),
    "tiny": Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=1 << 15, threads=3, task_bytes=1 << 16),
}


def pytest_sessionstart(session):
    """Compile the kernels first, since many tests set a `memory` that the compiler does not fit in.

    A compiler error fails only the tests that need kernels.
    """
    if not hasattr(session.config, "workerinput"):
        subprocess.run([sys.executable, "-m", "fimjob.kernels.build"], check=False)


@pytest.fixture
def user_cache_directory(tmp_path, monkeypatch):
    """Redirect the user cache, which contains the work directories, to `tmp_path`. The kernel cache is unaffected."""
    monkeypatch.setattr("fimjob.runtime.execute.get_user_cache", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop_file(tmp_path):
    """A FIMI file of five baskets."""
    (tmp_path / "shop.dat").write_text("1 2 3\n1 2\n1 2 4\n2 3\n5\n")
    return "shop.dat"


@pytest.fixture
def run_cli(monkeypatch):
    """Return a function that runs the CLI in this process, without reconfiguring its allocators and kernels."""
    monkeypatch.setattr("fimjob.runtime.process.prepare_process", lambda job, listener: None)
    return lambda *args, **options: CliRunner().invoke(cli, args, catch_exceptions=False, **options)


@pytest.fixture(params=BUDGETS)
def any_budget(request, monkeypatch):
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: BUDGETS[request.param])
