"""Another platform's Python, with the wheel installed, gives the same rows as this one.

`FIMJOB_OTHER_PYTHON` names a program that starts it, under Wine or QEMU. Each start is slow there, so there are few.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fimjob

pytestmark = pytest.mark.timeout(1800)

# Test the installed wheel, not the checkout, with the platform's default encoding.
VARIABLES = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONUTF8")}
ORDERS = ["orders.csv", "--basket-column=order_id", "--item-column=product", "--memory=1Gi"]


@pytest.fixture(autouse=True)
def orders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (Path(__file__).parents[2] / "examples/orders.csv").read_text(encoding="utf-8")
    Path("orders.csv").write_text(text.replace("Bananas", "Pâtes 麺"), encoding="utf-8")


def start_other_python(*arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([os.environ["FIMJOB_OTHER_PYTHON"], *arguments], env=VARIABLES, **pipes)


def run_other_python(*arguments):
    with start_other_python(*arguments) as process:
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr.decode(errors="replace")
    return stdout.decode().splitlines()


def run_this_python(*arguments):
    return subprocess.check_output([sys.executable, *arguments]).decode().splitlines()


def test_stored_rules_and_their_top_rows_are_the_same():
    rules = ["-m", "fimjob", "rules", *ORDERS, "--min-support=0.5%", "--min-confidence=0.3"]
    run_this_python(*rules, "-o", "here")
    run_other_python(*rules, "-o", "there")
    assert len(expected := list(fimjob.open("here"))) > 100 and list(fimjob.open("there")) == expected
    assert not Path("there/_work").exists()
    assert run_other_python("-m", "fimjob", "show", "there") == run_this_python("-m", "fimjob", "show", "here")


@pytest.mark.parametrize("job", ["pairs", "itemsets --max-length=3"])
def test_piped_rows_are_the_same(job):
    command = ["-m", "fimjob", *job.split(), *ORDERS, "--min-count=10"]
    expected = sorted(run_this_python(*command))
    assert len(expected) > 500 and "Pâtes 麺" in "".join(expected)
    assert sorted(run_other_python(*command)) == expected


def test_the_library_gives_the_same_rows():
    code = """if True:
        import fimjob, numpy
        cells = numpy.random.default_rng(0).random((3000, 24)) < 0.6
        print(*sorted(map(str, fimjob.itemsets(cells, min_support=0.12, kind='closed'))), sep='\\n')
    """
    assert len(expected := run_this_python("-c", code)) > 1000 and run_other_python("-c", code) == expected


def test_ctrl_c_stops_the_command():
    """Wine turns the signal into Windows' Ctrl-C event."""
    Path("wide.dat").write_text(" ".join(map(str, range(24))))
    with start_other_python("-m", "fimjob", "itemsets", "wide.dat", "--min-count=1") as process:
        process.stdout.read(1000)
        process.send_signal(signal.SIGINT)
        stdout, _ = process.communicate()
    assert process.returncode == 130 and stdout.count(b"\n") < 1 << 23
