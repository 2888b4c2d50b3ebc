"""`fimjob show`, `fimjob report` and `Result.plot` on mined results."""

import csv
import io
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

import fimjob
from fimjob.cli.group import cli
from tests import markers

BASKETS = [["tea", "milk", "jam"]] * 5 + [["tea", "milk"]] * 3 + [["tea"], ["jam", "\x1b[31mred"]] * 2
JOBS = {
    "itemsets": lambda **options: fimjob.itemsets(BASKETS, **{"min_count": 2} | options),
    "pairs": lambda **options: fimjob.pairs(BASKETS, **{"min_count": 2} | options),
    "rules": lambda **options: fimjob.rules(BASKETS, **{"min_count": 2, "min_confidence": 0.5} | options),
}


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(*arguments, exit_code=0):
    cli_result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert cli_result.exit_code == exit_code, cli_result.output
    return cli_result


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.csv", "out.jsonl", "out.txt"])
def test_show_gives_the_same_top_rows_for_every_format(name):
    JOBS["itemsets"](output=name)
    cli_result = run_cli("show", name, "--include", "milk", "--where", "length >= 2", "-n", "1")
    [row] = csv.DictReader(io.StringIO(cli_result.stdout))
    assert (row["items"], row["count"]) == ('["milk","tea"]', "8")
    assert "The top 1 of 3 itemsets that match (length >= 2; with milk), by count." in cli_result.stderr


def test_show_has_the_summary_and_the_pairs_at_each_confidence():
    JOBS["pairs"](output="out")
    stderr = run_cli("show", "out").stderr
    assert "pairs: 4 · baskets: 12" in stderr
    assert ["2", "4", "4", "4", "2", "2", "2", "2"] in [line.split() for line in stderr.splitlines()]


@markers.require_unix("pseudo-terminals")
def test_a_terminal_gets_a_rule_and_its_reverse_on_one_line_and_a_pipe_gets_both():
    fimjob.rules(BASKETS, min_count=5, min_confidence=0.7, max_length=2, measures=["confidence"], output="out")
    master_fd, slave_fd = os.openpty()
    subprocess.run(
        [sys.executable, "-m", "fimjob", "show", "out", "--sort-by", "confidence"], stdout=slave_fd, check=True
    )
    os.close(slave_fd)
    output = b""
    with open(master_fd, "rb", buffering=0) as terminal, suppress(OSError):
        while data := terminal.read(4096):
            output += data
    assert [line.split() for line in output.decode().splitlines()[-4:]] == [
        ["antecedent", "consequent", "count", "confidence", "reverse_confidence"],
        ["milk", "⇄", "tea", "8", "1", "0.8"],
        ["jam", "→", "milk", "5", "0.7143"],
        ["jam", "→", "tea", "5", "0.7143"],
    ]
    assert len(run_cli("show", "out").stdout.splitlines()) == 1 + 4


def test_an_evaluation_is_shown_saved_and_plotted():
    evaluation = fimjob.evaluate(JOBS["rules"](), BASKETS, n=1, output="out")
    hit_rates = {row["method"]: row["hit_rate"] for row in evaluation}
    shown = run_cli("show", "out")
    assert "All 2 methods, by hit_rate." in shown.stderr
    assert {row["method"]: float(row["hit_rate"]) for row in csv.DictReader(io.StringIO(shown.stdout))} == hit_rates
    run_cli("show", "out", "-o", "saved.csv")
    assert {row["method"]: row["hit_rate"] for row in fimjob.open("saved.csv")} == hit_rates
    assert {bars.name: bars.y[0] for bars in evaluation.plot()["methods"].data} == hit_rates


def test_a_comparison_is_shown_and_plotted_by_its_changes():
    before = [["tea", "jam"]] * 40 + [["gin", "tonic"]] * 5 + [["gin"], ["tonic"], ["jam"]] * 20
    now = [["tea"], ["jam"]] * 40 + [["gin", "tonic"]] * 5 + [["gin"], ["tonic"]] * 20
    scored = fimjob.score(fimjob.pairs(before, min_count=2), now, output="out")
    shown = run_cli("show", "out")
    assert "Of all 2: 0 new, 0 stronger, 1 stable, 0 weaker, 1 gone." in shown.stderr
    assert [row["trend"] for row in csv.DictReader(io.StringIO(shown.stdout))] == ["gone", "stable"]
    figures = scored.plot()
    assert figures["trends"].data[0].y == (0, 0, 1, 0, 1)
    points = figures["change"].data[0]
    assert sorted(zip(points.x, points.y, strict=True)) == [(0.2, 0.2), (1, 0)]


def test_show_names_the_option_that_would_test_the_rows():
    JOBS["pairs"](output="out")
    assert "were not tested against chance" in (stderr := run_cli("show", "out").stderr)
    assert "--significance" in stderr


def test_no_control_character_of_an_item_is_printed():
    JOBS["rules"](output="out", antecedent=["\x1b[31mred"])
    cli_result = CliRunner().invoke(cli, ["show", "out", "--include", "\x1b[31mred"], color=True)
    assert "31mred" in cli_result.stdout
    assert "\x1b" not in cli_result.output


@pytest.mark.parametrize("kind", JOBS)
def test_an_empty_result_is_shown_and_reported(kind, tmp_path):
    with pytest.warns(UserWarning, match="empty"):
        JOBS[kind](output="out", min_count=11)
    assert f"There are no {kind}." in run_cli("show", "out").stderr
    run_cli("report", "out")
    assert f"There are no {kind}." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("kind", "options", "names"),
    [
        ("itemsets", {}, ["items", "lengths", "scatter", "network"]),
        ("itemsets", {"kind": "maximal"}, ["items", "lengths", "network"]),
        ("pairs", {}, ["items", "confidence", "scatter", "network"]),
        ("pairs", {"measures": []}, ["items", "network"]),
        ("rules", {}, ["items", "lengths", "scatter", "network"]),
    ],
)
def test_plot_draws_the_figures_that_a_result_has_the_data_for(kind, options, names):
    assert list(JOBS[kind](**options).plot()) == names


@pytest.mark.parametrize("output", ["out", "out.csv"])
def test_itemsets_of_two_items_are_drawn_with_the_measures_of_pairs(output):
    def get_points(result):
        drawn = result.plot()["scatter"].data[0]
        return sorted(zip(drawn.x, drawn.y, drawn.marker.color, strict=True))

    JOBS["itemsets"](output=output)
    assert get_points(fimjob.open(output)) == get_points(JOBS["pairs"]())


def test_show_explains_a_missing_confidence_column():
    JOBS["pairs"](output="pairs", measures=[])
    assert "stored without support and confidence" in run_cli("show", "pairs").stderr


def test_a_text_file_without_its_sidecar_has_every_figure_but_that_of_the_items():
    JOBS["pairs"](output="out.csv")
    Path(".out.csv.fimjob").unlink()
    assert list(fimjob.open("out.csv").plot()) == ["confidence", "scatter", "network"]


def test_the_network_omits_an_item_that_adds_nothing_to_a_rule():
    baskets = [["gin", "tonic", "milk"]] * 2 + [["gin", "tonic"]] * 3 + [["milk"]] * 9
    network = fimjob.rules(baskets, min_count=2, min_confidence=0.9).plot()["network"]
    assert sorted(network.data[-1].text) == ["gin", "tonic"]


def test_the_figures_hold_the_numbers_of_the_result():
    figures = JOBS["itemsets"]().plot()
    assert figures["items"].data[0].x == (10, 8, 7, 2)
    assert (figures["lengths"].data[0].x, figures["lengths"].data[0].y) == ((1, 2, 3), (4, 4, 1))
    rules = JOBS["rules"]()
    points = rules.plot()["scatter"].data[0]
    drawn = sorted(zip(points.x, points.y, points.marker.color, strict=True))
    assert drawn == sorted((row["support"], row["confidence"], row["lift"]) for row in rules)


def test_a_report_replaces_an_earlier_report_but_no_other_file(tmp_path):
    JOBS["rules"](output="out")
    page = tmp_path / "page.html"
    page.write_text("mine")
    assert "--overwrite" in run_cli("report", "out", "-o", "page.html", exit_code=2).stderr
    assert page.read_text() == "mine"
    run_cli("report", "out", "-o", "page.html", "--overwrite")
    run_cli("report", "out", "-o", "page.html", "--top", "2")
    assert "The top 2 of" in page.read_text()
    assert ".html" in run_cli("report", "out", "-o", "out/_summary.json", "--overwrite", exit_code=2).stderr
