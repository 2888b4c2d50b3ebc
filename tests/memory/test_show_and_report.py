"""`show` and `report` stay within the limit that the manual promises, however much text the top rows have."""

import random
import re

import pytest

import fimjob
from tests.report.page_data import read_page_rows

LIMIT_MIB = 384
# Runs the command with a terminal as its standard output.
ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn([sys.executable, *sys.argv[1:]])))"


def write_rules(names, output):
    rng = random.Random(0)
    baskets = [[name for name in names if rng.random() < 0.85] for _ in range(60)]
    assert len(fimjob.rules(baskets, min_count=12, min_confidence=0.5, output=str(output))) > 50_000


def make_names(length, letter="x", count=15):
    return [f"{number:02}".ljust(length, letter) for number in range(count)]


def test_a_report_has_all_of_50_000_rules_with_long_names(run_measured, tmp_path):
    write_rules(make_names(100, count=17), tmp_path / "rules")
    process = run_measured("report", "rules", "-n", "50000")
    assert (process.code, len(read_page_rows(tmp_path / "report.html"))) == (0, 50_000)
    assert process.peak_mib <= LIMIT_MIB


def test_a_terminal_gets_all_of_50_000_rules_with_long_names(run_measured_python, tmp_path):
    write_rules(make_names(100), tmp_path / "rules")
    process = run_measured_python("-c", ON_A_TERMINAL, "-m", "fimjob", "show", "rules", "-n", "50000")
    rule_count = sum(2 if "⇄" in line else 1 for line in process.stdout.splitlines() if "xxx" in line)
    assert (process.code, rule_count) == (0, 50_000)
    assert process.peak_mib <= LIMIT_MIB


@pytest.mark.parametrize(
    ("names", "result", "command"),
    [
        (make_names(2000), "rules", ["report"]),
        (make_names(2000), "rules", ["show"]),
        (make_names(500, "🥑"), "rules", ["report"]),
        (make_names(300), "rules", ["report", "--sort-by", "antecedent"]),
        (make_names(300, count=14), "rules.csv", ["show"]),
    ],
    ids=["report", "show", "emoji", "by items", "csv"],
)
def test_too_much_text_is_rejected_with_a_number_of_rows_that_works(names, result, command, run_measured, tmp_path):
    write_rules(names, tmp_path / result)
    rejection = run_measured(*command, result, "-n", "50000")
    assert rejection.peak_mib <= LIMIT_MIB
    assert rejection.code and not rejection.stdout and not (tmp_path / "report.html").exists()
    row_count = int(re.search(r"`-n (\d+)`", rejection.stderr)[1])
    process = run_measured(*command, result, "-n", row_count)
    shown_count = (
        len(read_page_rows(tmp_path / "report.html")) if "report" in command else process.stdout.count("\n") - 1
    )
    assert (process.code, shown_count) == (0, row_count)
    assert row_count > 1000 and process.peak_mib <= LIMIT_MIB


def test_a_report_of_very_long_itemsets_fits(run_measured, tmp_path):
    baskets = [[item for item in range(1011) if item != absent] for absent in range(11)]
    fimjob.itemsets(baskets, min_count=1, kind="closed", output=str(tmp_path / "closed"))
    process = run_measured("report", "closed")
    assert process.code == 0 and len(read_page_rows(tmp_path / "report.html")) >= 2000
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert process.peak_mib <= LIMIT_MIB


def test_a_report_covers_the_leading_items_of_millions_of_pairs(run_measured, tmp_path):
    names = [f"{number:04}".ljust(100, "x") for number in range(2500)]
    assert len(fimjob.pairs([names], min_count=1, output=str(tmp_path / "pairs"))) > 3_000_000
    process = run_measured("report", "pairs")
    assert (process.code, len(read_page_rows(tmp_path / "report.html"))) == (0, 20_000)
    assert "500 leading products" in (tmp_path / "report.html").read_text()
    assert process.peak_mib <= LIMIT_MIB


@pytest.mark.parametrize("result", ["out.csv", "out.jsonl", "out.txt"])
def test_a_text_result_with_long_rows_fits(result, run_measured, tmp_path):
    fimjob.itemsets([make_names(2000, count=13)], min_count=1, output=str(tmp_path / result))
    process = run_measured("show", result)
    assert (process.code, process.stdout.count("\n") - 1) == (0, 20)
    assert process.peak_mib <= LIMIT_MIB
