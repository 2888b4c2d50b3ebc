import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

import fimjob
from fimjob import progress_bar
from fimjob.cli.group import cli
from fimjob.io.output.display import format_rows
from tests import markers

pytestmark = pytest.mark.usefixtures("in_empty_directory")

FIMJOB = [sys.executable, "-m", "fimjob"]
MANIFEST = """
apiVersion: fimjob.dev/v1alpha1
kind: FIMJob
metadata: {name: shop}
spec:
  input: {path: /data/absent}
  itemsets: {minCount: 2}
  output: {path: /data/out}
  workers: {count: 4, memory: 1Gi}
  volumes: [{claimName: data, mountPath: /data}]
"""


@pytest.fixture
def long_basket_file():
    """A file with one basket, whose 262,143 itemsets exceed any pipe buffer."""
    Path("wide.dat").write_text(" ".join(map(str, range(18))))
    return "wide.dat"


def test_a_pipe_gets_every_row_as_csv_and_nothing_else(run_cli, shop_file):
    cli_result = run_cli("itemsets", shop_file, "--min-support", "60%")
    rows = sorted((json.loads(row["items"]), row["count"]) for row in csv.DictReader(io.StringIO(cli_result.stdout)))
    assert (cli_result.exit_code, rows) == (0, [([1], "3"), ([1, 2], "3"), ([2], "4")])
    assert "5 baskets" in cli_result.stderr


def test_a_list_option_is_a_repeated_flag_that_is_never_split(run_cli):
    Path("in.csv").write_text('order,item\n1,"a,b"\n1,a\n1,b\n1,c\n1,d\n')
    flags = [
        "--basket-column",
        "order",
        "--item-column",
        "item",
        "--exclude",
        "a,b",
        "--exclude",
        "c",
        "--exclude",
        "d",
    ]
    cli_result = run_cli("pairs", "in.csv", "--min-count", "1", "--measures", "none", *flags)
    assert cli_result.stdout == 'item_a,item_b,count\n"a","b",1\n'


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("absent.dat --min-count 1", 2, "absent.dat"),
        ("shop.dat", 2, "--min-support"),
        ("shop.dat --min-support 0", 2, "--min-support must be above 0"),
        ("shop.dat --min-support 1.5", 2, "at most 1"),
        ("shop.dat --min-count many", 2, "--min-count must be a whole number"),
        ("shop.dat --min-count 1 --min-suport 1", 2, "--min-support"),
        ("shop.dat --min-count 1 --memory 1Mi", 2, "at least"),
        ("shop.dat --min-count 1 --max-results 2", 1, "--max-results"),
    ],
)
def test_a_failure_is_one_message_and_an_exit_code_and_changes_nothing(
    run_cli, shop_file, arguments, exit_code, message
):
    cli_result = run_cli("itemsets", *arguments.split(), "-o", "new/out")
    assert (cli_result.exit_code, cli_result.stdout, cli_result.stderr.count("Error: ")) == (exit_code, "", 1)
    assert message in cli_result.stderr
    assert os.listdir() == [shop_file]


def test_run_takes_a_clusters_manifest_with_other_paths(run_cli, shop_file):
    Path("job.yaml").write_text(MANIFEST)
    cli_result = run_cli("run", "job.yaml", "--input", shop_file, "--output", "out")
    assert (cli_result.exit_code, len(fimjob.open("out"))) == (0, 5)
    assert "5 itemsets in out" in cli_result.stderr
    Path("job.yaml").write_text(MANIFEST + "  maxResults: 1\n")
    assert "maxResults" in run_cli("run", "job.yaml", "--input", shop_file, "-o", "-").stderr


def test_a_plan_is_printed_and_nothing_is_written(run_cli, shop_file):
    Path("job.yaml").write_text(MANIFEST)
    itemsets = run_cli("plan", "job.yaml", "--input", shop_file, "-o", "out").stdout
    pairs = run_cli("pairs", shop_file, "--min-count", "2", "--plan", "-o", "out").stdout
    assert all(tokens in itemsets for tokens in ("β", "overfrequent items", "shards", "peak memory", "effective size"))
    assert all(tokens in pairs for tokens in ("row ranges", "pair increments", "predicted time", "work folder"))
    assert sorted(os.listdir()) == ["job.yaml", shop_file]


def parse_plan(cli_result):
    """Parse a printed plan into its fields by name and {min_count: frequent item count}."""
    assert cli_result.exit_code == 0, cli_result.stderr
    fields, table = cli_result.stdout.split("\n\n")
    rows = [line.split()[-4:-2] for line in table.splitlines() if "%" in line]
    fields = dict(re.split(r"  +", line, maxsplit=1) for line in fields.splitlines())
    return fields, {int(count): int(items) for count, items in rows}


@pytest.mark.parametrize("kind", ["itemsets", "pairs", "rules"])
def test_a_plan_needs_no_threshold_but_a_job_does(run_cli, shop_file, kind):
    flags, spec = (["--min-confidence", "0.5"], "{minConfidence: 0.5}") if kind == "rules" else ([], "{}")
    Path("job.yaml").write_text(MANIFEST.replace("itemsets: {minCount: 2}", f"{kind}: {spec}"))
    for cli_result in run_cli(kind, shop_file, *flags, "--plan"), run_cli("plan", "job.yaml", "--input", shop_file):
        fields, items = parse_plan(cli_result)
        assert "not given" in fields["minimum count"] and items == {3: 2, 1: 5}
    for cli_result, name in (run_cli(kind, shop_file, *flags), "--min-count"), (run_cli("run", "job.yaml"), "minCount"):
        assert cli_result.exit_code == 2 and "a threshold is missing" in cli_result.stderr and name in cli_result.stderr
    with pytest.raises(fimjob.InvalidInput, match="a threshold is missing"):
        getattr(fimjob, kind)(shop_file, **{"min_confidence": 0.5} if flags else {})


@pytest.mark.parametrize("kind", ["itemsets", "pairs"])
def test_a_plan_with_top_k_has_the_threshold_that_the_job_ends_on(run_cli, shop_file, kind):
    summary = getattr(fimjob, kind)(shop_file, top_k=2).summary
    fields, _ = parse_plan(run_cli(kind, shop_file, "--top-k", "2", "--plan"))
    assert int(fields["minimum count"].split()[0]) == summary["minCount"] > 1
    assert fields["frequent items"] == f"{summary['frequentItems']} of 5"


def test_a_plan_with_include_counts_only_the_baskets_that_hold_those_items(run_cli, shop_file):
    fields, items = parse_plan(run_cli("itemsets", shop_file, "--min-count", "2", "--include", "3", "--plan"))
    assert (fields["with the included items"], fields["pair increments"]) == ("2", "1")
    assert items == {3: 0, 2: 1, 1: 2}
    assert (
        parse_plan(run_cli("pairs", shop_file, "--min-count", "2", "--include", "3", "--plan"))[0]["row ranges"] == "0"
    )


def test_the_version_is_printed_and_flags_and_choices_complete(run_cli):
    def get_completions(*tokens):
        return [item.value for item in ShellComplete(cli, {}, "fimjob", "").get_completions([*tokens[:-1]], tokens[-1])]

    assert run_cli("--version").stdout == f"fimjob {fimjob.__version__}\n"
    assert get_completions("rules", "--min-co") == ["--min-count", "--min-confidence"]
    assert get_completions("itemsets", "--kind", "c") == ["closed"]


def test_control_characters_are_escaped_in_pipes_and_messages(run_cli):
    Path("in.jsonl").write_text('["a\\u001b[2J", "b\\u009b"]\n')
    for arguments in (["pairs", "in.jsonl"], ["itemsets", "in.jsonl"], ["itemsets", "absent\x1b[2J"]):
        output = run_cli(*arguments, "--min-count", "1", color=True).output
        assert "1b[2J" in output and not {"\x1b", "\x9b"} & set(output)


@markers.require_unix("pseudo-terminals")
def test_a_terminal_gets_a_table_of_the_top_rows():
    Path("in.jsonl").write_text("".join(json.dumps(["a\x1b[2J", *"bcdef"[:size]]) + "\n" for size in range(6)))
    master_fd, slave_fd = os.openpty()
    subprocess.run([*FIMJOB, "itemsets", "in.jsonl", "--min-count", "1"], stdout=slave_fd, stderr=slave_fd, check=True)
    os.close(slave_fd)
    output = b""
    with open(master_fd, "rb", buffering=0) as terminal, suppress(OSError):
        while data := terminal.read(4096):
            output += data
    *_, caption = lines = output.decode().splitlines()
    assert [line.split() for line in lines[-22:-20]] == [["items", "count", "support"], ["a\\x1b[2J", "6", "1"]]
    assert "top 20 of 63 itemsets, by count" in caption


def test_a_table_aligns_wide_characters_and_cuts_long_cells():
    table = format_rows(["items", "count"], [[["寿司"], 1200], [["x" * 90], 5]], width=40)
    assert table.splitlines() == [f"{'items':33}  count", f"寿司{'':29}  1,200", f"{'x' * 32}…      5"]


@pytest.mark.parametrize(("terminal", "seconds", "is_shown"), [(True, 5, True), (True, 0, False), (False, 5, False)])
def test_the_progress_bar_appears_only_for_long_jobs_on_a_terminal(terminal, seconds, is_shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    stderr.isatty = lambda: terminal
    with progress_bar.ProgressBar() as bar, monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda now=time.monotonic: now() + seconds)
        bar.on_progress("count", 0.25)
    assert ("count:  25%" in stderr.getvalue()) == is_shown


def test_a_broken_pipe_ends_the_command_without_an_error(long_basket_file):
    arguments = [*FIMJOB, "itemsets", long_basket_file, "--min-count", "1"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "items,count,support\n"
        process.stdout.close()
        stderr = process.stderr.read()
    assert process.returncode == 0 and "Error" not in stderr and "Traceback" not in stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@markers.require_unix("signals between processes")
def test_a_signal_stops_the_command_even_while_its_reader_waits(long_basket_file, signal_number):
    with subprocess.Popen(
        [*FIMJOB, "itemsets", long_basket_file, "--min-count", "1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        process.stdout.read(1000)
        process.send_signal(signal_number)
        assert process.wait(30) == 130
        assert process.stderr.read().endswith("Interrupted\n")


# Sends Ctrl+C to the console of another process.
CTRL_C_SCRIPT = """
import ctypes, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
ctypes.windll.kernel32.FreeConsole()
if ctypes.windll.kernel32.AttachConsole(int(sys.argv[1])):
    ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
"""


@markers.windows
def test_ctrl_c_in_its_console_stops_the_command_even_while_its_reader_waits(long_basket_file):
    arguments = [*FIMJOB, "itemsets", long_basket_file, "--min-count", "1"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(arguments, creationflags=subprocess.CREATE_NO_WINDOW, **pipes) as process:
        process.stdout.read(1000)
        subprocess.run([sys.executable, "-c", CTRL_C_SCRIPT, str(process.pid)], check=True)
        assert process.wait(30) == 130
