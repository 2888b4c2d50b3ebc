import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import fimjob
from fimjob.kernels.common.columns import gather64
from fimjob.system import cpu
from tests import markers

SOURCE_DIRECTORY = Path(fimjob.__file__).parent
OTHER_UID = 65534
# Prints a kernel's result, and whether the process started a compiler or imported one.
CALL = """
import sys, numpy
children = []
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and children.append(arguments))
from fimjob.kernels.sample.sums import Sum, add_values
add_values(numpy.arange(3), result := Sum.zeros())
print(result.value, "in-process" if "numba" in sys.modules else "compiled" if children else "loaded")
"""
KERNEL = """
from fimjob.kernels.common import helper
from fimjob.kernels.compiler.jit import Const, Int64s, KernelRecord, kernel

class Sum(KernelRecord):
    value: int

@kernel
def add_values(values: Const[Int64s], result: Sum) -> None:
    result.value = helper.scale_value(values[1] + values[2])
"""
HELPER = """
from fimjob.kernels.compiler.jit import inline

@inline
def scale_value(value: int) -> int:
    return value * {}
"""
# The call that systemd makes for MemoryDenyWriteExecute: prctl(PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN).
DENY_EXECUTABLE_MEMORY = """
import ctypes, sys
if ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (65, 1, 0, 0, 0))):
    sys.exit(77)
from fimjob.cli import main
main()
"""


def run_python(directory, *arguments, check=True, **variables):
    """Run Python in `directory`, with a user cache and a temporary directory inside it."""
    (directory / "tmp").mkdir(exist_ok=True)
    environment = os.environ | {"XDG_CACHE_HOME": str(directory / "cache"), "TMPDIR": str(directory / "tmp")}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=directory, env=environment | variables, capture_output=True, text=True)
    assert not check or process.returncode == 0, process.stderr
    return process


def call_kernel(directory, **variables):
    return run_python(directory, "-c", CALL, **variables).stdout.strip()


def get_archive_path(directory):
    [path] = (path for path in directory.rglob("sample-*") if path.suffix != ".lock")
    return path


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A copy of the package with one small kernel, whose helper is in another subpackage, and a filled cache."""
    directory = tmp_path_factory.mktemp("template")
    kernels = directory / "fimjob/kernels"
    for name in ("system", "kernels/compiler"):
        shutil.copytree(SOURCE_DIRECTORY / name, directory / "fimjob" / name)
    for name in ("errors.py", "kernels/cache.py", "kernels/build.py"):
        shutil.copy(SOURCE_DIRECTORY / name, directory / "fimjob" / name)
    for package_directory in (kernels.parent, kernels, kernels / "common", kernels / "sample"):
        package_directory.mkdir(exist_ok=True)
        (package_directory / "__init__.py").touch()
    (kernels / "sample/sums.py").write_text(KERNEL)
    (kernels / "common/helper.py").write_text(HELPER.format(2))
    assert call_kernel(directory, NUMBA_DISABLE_JIT="1") == "6 compiled"
    return directory


@pytest.fixture
def package(template, tmp_path):
    return shutil.copytree(template, tmp_path / "copy")


@pytest.mark.slow
def test_precompiled_kernels_need_no_compiler_until_a_helper_changes(package):
    output_directory = package / "kernels"
    run_python(package, "-m", "fimjob.kernels.build", output_directory)
    levels = [re.fullmatch(r"sample-\w+-(.*)-\w+", path.name)[1] for path in output_directory.glob("sample-*")]
    assert sorted(levels) == sorted(level.name for level in cpu.get_release_levels())
    variables = {"FIMJOB_KERNELS": str(output_directory), "XDG_CACHE_HOME": str(package / "unused")}
    assert call_kernel(package, **variables) == "6 loaded"
    assert not (package / "unused").exists()
    # A process keeps the version of a kernel that it imported.
    upgrade = "import pathlib, fimjob.kernels.sample.sums\n"
    upgrade += f"pathlib.Path('fimjob/kernels/common/helper.py').write_text({HELPER.format(3)!r})"
    assert run_python(package, "-c", upgrade + CALL, **variables).stdout == "6 loaded\n"
    assert [call_kernel(package, **variables) for _ in range(2)] == ["9 compiled", "9 loaded"]


def test_editing_another_subpackage_recompiles_nothing(package):
    shutil.copytree(package / "fimjob/kernels/sample", package / "fimjob/kernels/other")
    assert call_kernel(package, NUMBA_DISABLE_JIT="1") == "6 loaded"


def test_kernels_with_bounds_checking_are_cached_separately(package):
    is_checked = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
    assert call_kernel(package, NUMBA_BOUNDSCHECK="0" if is_checked else "1") == "6 compiled"
    assert call_kernel(package) == "6 loaded"


def test_a_corrupt_archive_is_compiled_again(package):
    path = get_archive_path(package)
    content = path.read_bytes()
    path.write_bytes(content[:256] + bytes(512) + content[768:])
    assert [call_kernel(package) for _ in range(2)] == ["6 compiled", "6 loaded"]


def test_an_archive_that_cannot_be_written_is_reported_with_its_path(package):
    (path := get_archive_path(package)).unlink()
    path.mkdir()
    stderr = run_python(package, "-c", CALL, check=False).stderr
    assert f"cannot write {path}" in stderr and "set XDG_CACHE_HOME" in stderr


def test_a_compiler_error_reaches_the_caller(package):
    (package / "fimjob/kernels/common/helper.py").write_text(HELPER.format("undefined_name"))
    stderr = run_python(package, "-c", CALL, check=False).stderr
    assert "the kernel compiler failed" in stderr and "undefined_name" in stderr


@markers.require_unix("file modes")
@pytest.mark.parametrize(("depth", "mode"), [(0, 0o666), (1, 0o770), (2, 0o707), (1, None), (2, None)])
@pytest.mark.slow
def test_machine_code_that_another_user_owns_or_can_write_is_not_loaded(package, depth, mode):
    archive_path = get_archive_path(package)
    path = [archive_path, *archive_path.parents][depth]
    if mode:
        path.chmod(mode)
    elif os.geteuid() == 0:
        os.chown(path, OTHER_UID, OTHER_UID)
    else:
        pytest.skip("only root can change a file's owner")
    assert [call_kernel(package) for _ in range(2)] == ["6 compiled", "6 loaded"]


@markers.require_unix("file modes")
def test_a_configured_kernel_directory_that_another_user_can_write_is_rejected(package):
    (directory := get_archive_path(package).parent).chmod(0o777)
    stderr = run_python(package, "-c", CALL, check=False, FIMJOB_KERNELS=str(directory)).stderr
    assert f"FIMJOB_KERNELS is {directory}, which another user owns or can write" in stderr


@markers.require_unix("shared temporary directory")
def test_a_user_without_a_home_gets_a_temporary_cache_that_no_other_user_can_write(tmp_path):
    (tmp_path / "cache").touch()

    def get_cache_directory():
        code = "from fimjob.system.user_cache import get_kernel_cache; print(get_kernel_cache())"
        return Path(run_python(tmp_path, "-c", code).stdout.strip())

    directory = get_cache_directory()
    assert directory.is_relative_to(tmp_path / "tmp") and get_cache_directory() == directory
    directory.parent.chmod(0o777)
    assert not get_cache_directory().is_relative_to(directory.parent)


@pytest.mark.skipif(sys.platform != "linux", reason="prctl exists only on Linux")
def test_a_process_that_may_not_map_executable_memory_gets_an_error_that_names_the_setting(tmp_path):
    (tmp_path / "baskets.dat").write_text("1 2\n1 2\n")
    process = run_python(tmp_path, "-c", DENY_EXECUTABLE_MEMORY, "pairs", "baskets.dat", "--min-count=1", check=False)
    if process.returncode == 77:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert process.returncode == 1
    assert "MemoryDenyWriteExecute=no" in process.stderr and "Traceback" not in process.stderr


def test_a_job_whose_memory_cannot_hold_the_compiler_is_rejected_with_a_limit(tmp_path):
    (tmp_path / "baskets.dat").write_text("1 2\n1 2\n")
    command = ["-m", "fimjob", "pairs", "baskets.dat", "--min-count=1", "--memory=256Mi"]
    process = run_python(tmp_path, *command, check=False)
    assert process.returncode == 2
    assert re.search(r"256Mi of memory is too little to compile.*at least \d+Mi", process.stderr)


def test_no_kernel_or_helper_takes_more_than_seven_arguments():
    """Related arguments belong in a NamedTuple. A vector operation's `emitter` is not passed by its callers."""
    files = (Path(fimjob.__file__).parent / "kernels").rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    assert functions
    assert [
        function.name for function in functions if sum(argument.arg != "emitter" for argument in function.args.args) > 7
    ] == []


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "counts",
    [
        np.zeros(4, np.float64),
        np.zeros(4, np.int32),
        np.zeros(8, np.int64)[::2],
        np.zeros((2, 2), np.int64),
        make_read_only(np.zeros(4, np.int64)),
        [0, 0, 0, 0],
        None,
    ],
)
def test_a_kernel_rejects_an_array_that_it_would_misread(counts):
    source = make_read_only(np.arange(10, 14))
    indices = make_read_only(np.array([3, 3, 0, 1], np.int32))
    with pytest.raises(TypeError, match="gather64"):
        gather64(source, indices, counts)
    with pytest.raises(TypeError, match="too few"):
        gather64(source, indices)
    references = sys.getrefcount(source)
    gather64(source, indices, counts := np.zeros(4, np.int64))
    assert counts.tolist() == [13, 13, 10, 11] and sys.getrefcount(source) == references


@pytest.mark.parametrize(
    ("missing_feature", "expected"),
    [("", "x86-64-v4-popcount"), ("avx512vpopcntdq", "x86-64-v3"), ("bmi2", "x86-64-v2"), ("popcnt", "x86-64")],
)
def test_a_processor_gets_the_fastest_level_that_it_supports(missing_feature, expected):
    assert cpu.select_x86_level(cpu.X86_LEVELS[0].required_features - {missing_feature}).name == expected


@pytest.mark.skipif(not llvm.get_process_triple().startswith("x86_64"), reason="the levels are those of x86-64")
def test_llvm_knows_every_required_feature():
    assert cpu.X86_LEVELS[0].required_features <= llvm.get_host_cpu_features().keys()
