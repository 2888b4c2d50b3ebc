"""What the release workflow publishes."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from fimjob.version import __version__

SCRIPT = Path(__file__).parents[2] / "scripts/package_release.sh"


def run_release_script(tag, kernel_directory, output_directory):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [SCRIPT, tag, "registry.test/team/fimjob", kernel_directory, output_directory]
    return subprocess.run(command, env=environment, capture_output=True)


def test_a_release_has_a_wheel_and_a_chart_that_pulls_the_published_image(tmp_path):
    kernel_directory = tmp_path / "kernels"
    subprocess.run([sys.executable, "-m", "fimjob.kernels.build", "--host-only", kernel_directory], check=True)
    (kernel_directory / "search-win32-x86-64-v3-0123456789abcdef").write_bytes(b"built on another platform")
    process = run_release_script(f"v{__version__}", kernel_directory, tmp_path)
    assert process.returncode == 0, process.stderr
    built = sorted(os.listdir(tmp_path / "python"))
    assert built == [f"fimjob-{__version__}-py3-none-any.whl", f"fimjob-{__version__}.tar.gz"]
    with zipfile.ZipFile(tmp_path / "python" / built[0]) as wheel:
        archives = [name.rpartition("/")[2] for name in wheel.namelist() if "/precompiled/" in name]
    assert sorted(archives) == sorted(os.listdir(kernel_directory))
    chart = tmp_path / f"chart/fimjob-{__version__}.tgz"
    rendered = subprocess.check_output(["helm", "template", chart, "--kube-version", "1.34.0"], text=True)
    assert f"registry.test/team/fimjob:{__version__}" in rendered


def test_a_tag_that_is_not_the_version_builds_nothing(tmp_path):
    process = run_release_script("v99.0.0", tmp_path, tmp_path)
    assert (process.returncode, b"The tag is v99.0.0" in process.stderr, os.listdir(tmp_path)) == (1, True, [])
