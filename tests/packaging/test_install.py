"""Installs fimjob as its users do, in new environments outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
import yaml

import fimjob
from fimjob.kernels import cache
from fimjob.report.page.libraries import load_libraries
from fimjob.system.cpu import get_host_level

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]
NOBODY = 65534


def run(*command, check=True, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or process.returncode == 0, process.stderr
    return process


def list_tracked_files(*paths):
    return set(run("git", "ls-files", "--cached", "--others", "--exclude-standard", *paths, cwd=ROOT).stdout.split())


def install(directory, requirement, python=sys.executable):
    run(*UV, "venv", "--python", python, directory / "venv")
    run(*UV, "pip", "install", "--python", directory / "venv", "--link-mode", "copy", requirement, cwd=directory)
    shutil.copytree(ROOT / "examples", directory / "examples")
    return directory / "venv/bin/fimjob"


def mine(command, directory, **options):
    """The rules of the example job, as CSV lines."""
    return sorted(run(command, "run", "examples/orders.yaml", cwd=directory, **options).stdout.splitlines())


def assert_jobs_compile_nothing(command, directory):
    """Run each main kind of job with a home that not even root can write, and an empty temporary directory."""
    temporary_directory = Path(tempfile.mkdtemp(dir=directory))
    environment = {"HOME": "/dev/null/home", "TMPDIR": str(temporary_directory)}
    options = ["examples/orders.csv", "--basket-column=order_id", "--item-column=product", "--min-count=30"]
    for job in (["itemsets"], ["pairs"], ["rules", "--min-confidence=0.3"]):
        process = run(command, *job, *options, cwd=directory, env=environment)
        assert process.stdout.count("\n") > 100 and "Compiling" not in process.stderr
    assert not list(temporary_directory.rglob("machine-code"))


@pytest.fixture(scope="module")
def expected():
    lines = mine(Path(sys.executable).with_name("fimjob"), ROOT)
    assert len(lines) > 100
    return lines


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    directory = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--out-dir", directory, ROOT)
    return directory


@pytest.fixture(scope="module")
def wheel(dist):
    return dist / f"fimjob-{fimjob.__version__}-py3-none-any.whl"


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    return install(directory, wheel), directory


def test_the_wheel_holds_the_two_packages_and_the_kernels_for_this_processor(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    archives = [cache.get_archive_name(subpackage, get_host_level()) for subpackage in cache.list_subpackages()]
    sources = {name.partition("/")[2] for name in list_tracked_files("worker", "operator")}
    assert names == sources | {f"fimjob/kernels/precompiled/{name}" for name in archives}


def test_the_sdist_adds_only_the_build_backend_and_metadata(dist):
    with tarfile.open(dist / f"fimjob-{fimjob.__version__}.tar.gz") as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    metadata_files = {"PKG-INFO", "pyproject.toml", "README.md", "CHANGELOG.md", "LICENSE", ".gitignore"}
    assert names == list_tracked_files("worker", "operator", "scripts/build_backend.py") | metadata_files


def test_command_chart_and_changelog_have_one_version(installed):
    chart = yaml.safe_load((ROOT / "charts/fimjob/Chart.yaml").read_text())
    latest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    assert run(installed[0], "--version").stdout == f"fimjob {fimjob.__version__}\n"
    assert chart["version"] == chart["appVersion"] == latest == fimjob.__version__


def test_the_wheel_runs_the_example_job_without_extras(installed, expected):
    assert mine(*installed) == expected


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_compiles_nothing_even_after_numpy_changes(source, wheel, tmp_path, expected):
    command = install(tmp_path, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert_jobs_compile_nothing(command, tmp_path)
    version = run(command.with_name("python"), "-c", "import numpy; print(numpy.__version__)").stdout.strip()
    run(*UV, "pip", "install", "--python", tmp_path / "venv", "numba", f"numpy!={version}", cwd=tmp_path)
    assert_jobs_compile_nothing(command, tmp_path)
    assert mine(command, tmp_path) == expected


def test_make_demo_works_in_a_fresh_clone_with_an_empty_cache_and_no_c_compiler(tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    (bin_directory := tmp_path / "bin").mkdir()
    (bin_directory / "python3").symlink_to(Path(sys.executable).resolve())
    for program in ("make", "test", "touch"):
        (bin_directory / program).symlink_to(shutil.which(program))
    environment = os.environ | {"PATH": str(bin_directory), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert "antecedent" in run("make", "demo", cwd=tmp_path / "clone", env=environment).stdout


def test_the_install_command_in_a_missing_extra_error_works(wheel, tmp_path):
    command = install(tmp_path, wheel)
    run(tmp_path / "venv/bin/python", "-m", "ensurepip")
    run(command, "run", "examples/orders.yaml", "-o", "rules", cwd=tmp_path)
    rejection = run(command, "show", "rules", "-o", "rules.xlsx", cwd=tmp_path, check=False)
    assert rejection.returncode == 2
    assert "fimjob[excel]" in rejection.stderr
    run("sh", "-c", rejection.stderr.partition("Install it with: ")[2])
    run(command, "show", "rules", "-o", "rules.xlsx", cwd=tmp_path)
    assert (tmp_path / "rules.xlsx").read_bytes().startswith(b"PK")


def test_the_wheel_writes_a_report_with_its_libraries_and_their_licences_without_extras(installed, tmp_path):
    run(installed[0], "run", "examples/orders.yaml", "-o", tmp_path / "rules", cwd=installed[1])
    run(installed[0], "report", "rules", cwd=tmp_path)
    page = (tmp_path / "report.html").read_text()
    for library in load_libraries():
        assert f"{library.name} {library.version}</h3><pre>" in page
        assert all(code in page for code in library.read_files("*.min.*"))


def test_bash_completes_an_option(installed):
    script = """eval "$(_FIMJOB_COMPLETE=bash_source fimjob)"
        COMP_WORDS=(fimjob rules --min-conf); COMP_CWORD=2; _fimjob_completion fimjob; echo "${COMPREPLY[@]}" """
    path = f"{installed[0].parent}{os.pathsep}{os.environ['PATH']}"
    assert run("bash", "-c", script, env={"PATH": path}).stdout == "--min-confidence\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_user_who_cannot_write_to_home_or_site_packages_runs_the_example_job(wheel, expected):
    # That user can enter neither pytest's folders nor a Python in root's home, so both are made anew.
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        ignore = shutil.ignore_patterns("site-packages", "test", "*.a")
        prefix = shutil.copytree(sys.base_prefix, directory / "python", symlinks=True, ignore=ignore)
        command = install(directory, wheel, python=prefix / "bin/python3")
        (temporary := directory / "tmp").mkdir()
        temporary.chmod(0o1777)
        environment = {"HOME": "/nonexistent", "TMPDIR": str(temporary), "LD_LIBRARY_PATH": str(prefix / "lib")}
        assert mine(command, directory, user=NOBODY, group=NOBODY, extra_groups=[], env=environment) == expected
        assert not list(temporary.rglob("machine-code"))
