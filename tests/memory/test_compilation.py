"""A job that must compile its kernels stays inside `memory`, its compiler processes included."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from fimjob.system.user_cache import get_kernel_cache


def get_tree_resident_bytes(process):
    with suppress(psutil.NoSuchProcess):
        return sum(member.memory_info().rss for member in (process, *process.children()))
    return 0


def test_the_limit_suggested_for_the_compiler_holds_the_job_and_its_compiler(tmp_path):
    # These two subpackages take the most memory to compile.
    (tmp_path / "fimjob").mkdir(mode=0o700)
    ignore = shutil.ignore_patterns("search-*", "pairs-*", ".*")
    shutil.copytree(get_kernel_cache(), tmp_path / "fimjob/machine-code", ignore=ignore)
    (tmp_path / "baskets.dat").write_text("1 2\n1 2\n")
    command = [sys.executable, "-m", "fimjob", "pairs", "baskets.dat", "--min-count=1", "--threads=2"]
    options = {"cwd": tmp_path, "env": os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, "text": True}
    rejection = subprocess.run([*command, "--memory=200Mi"], capture_output=True, **options)
    limit_mib = int(re.search(r"at least (\d+)Mi", rejection.stderr)[1])
    peak_bytes = 0
    with psutil.Popen([*command, f"--memory={limit_mib}Mi"], stderr=subprocess.PIPE, **options) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, get_tree_resident_bytes(process))
            time.sleep(0.02)
        assert process.returncode == 0 and "Compiling the kernels" in process.stderr.read()
    assert 200 << 20 < peak_bytes <= limit_mib << 20
