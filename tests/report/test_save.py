"""`fimjob show -o FILE`."""

import random
from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

import fimjob
from fimjob.cli.group import cli
from fimjob.report.view import View


def mine_rules(output, item_length=1):
    """About 5,000 rules with many ties, and with conviction both null and infinite."""
    rng = random.Random(0)
    baskets = [["all", *(item * item_length for item in "abcdefghi" if rng.random() < 0.7)] for _ in range(30)]
    return fimjob.rules(baskets, min_count=1, min_confidence=0, measures=["lift", "conviction"], output=output)


@pytest.fixture(autouse=True)
def rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return mine_rules("rules")


def show(*arguments):
    return CliRunner().invoke(cli, ["show", *arguments], catch_exceptions=False)


@pytest.mark.parametrize("name", ["x.parquet", "x.arrow", "x.xlsx", "x.csv", "x.jsonl", "x.txt"])
def test_every_row_that_passes_is_written_as_a_result(rules, name):
    cli_result = show("rules", "--where", "count >= 9", "--exclude", "a", "-o", name)
    selected_rows = [row for row in rules if row["count"] >= 9 and "a" not in row["antecedent"] + row["consequent"]]
    expected = [(row["antecedent"], row["consequent"]) for row in sorted(selected_rows, key=lambda row: -row["lift"])]
    assert [(row["antecedent"], row["consequent"]) for row in fimjob.open(name)] == expected
    assert (cli_result.exit_code, cli_result.stdout, cli_result.stderr) == (
        0,
        "",
        f"{len(selected_rows)} rules in {name}\n",
    )
    assert len(fimjob.open(name)) == len(selected_rows) > 20


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("order", ["conviction", "antecedent", "length"])
def test_rows_that_do_not_fit_in_memory_come_in_the_order_that_show_has(order, reverse, monkeypatch):
    rules = mine_rules("long", item_length=500)
    for name, value in {"RUN_BYTES": 30_000, "BLOCK_BYTES": 400_000, "MERGED_RUNS": 3}.items():
        monkeypatch.setattr(f"fimjob.io.output.sorting.{name}", value)
    show("long", "--sort-by", order, *["--reverse"] * reverse, "-o", "x.arrow")
    # Each batch of 2 MiB is a sorted run, so there are more runs than one merge takes.
    assert pa.Table.from_pylist(list(rules)).nbytes > 4 * (2 << 20)
    assert list(fimjob.open("x.arrow")) == View(rules.data, order, reverse).select_top(len(rules)).rows.to_pylist()


def test_top_limits_the_rows_and_preserves_the_summary(rules):
    show("rules", "-n", "7", "-o", "x.parquet")
    saved = fimjob.open("x.parquet")
    assert list(saved) == View(rules.data).select_top(7).rows.to_pylist()
    assert [saved.summary[key] for key in ("rows", "baskets", "identity")] == [7, 30, None]


def test_groups_are_saved_except_in_fimi_text():
    lines = pa.table({"shop": ["b", "b", "a", "a"], "order": [1, 1, 2, 2], "item": ["x", "y", "x", "z"]})
    fimjob.pairs(lines, basket_columns="order", item_column="item", group_by="shop", min_count=1, output="pairs")
    show("pairs", "--sort-by", "shop", "-o", "x.xlsx")
    assert [(row["shop"], row["item_b"]) for row in fimjob.open("x.xlsx")] == [("a", "z"), ("b", "y")]
    assert list(fimjob.open("x.xlsx").to_mlxtend())[:2] == ["shop", "antecedents"]
    assert "no place for a row's group" in show("pairs", "-o", "x.txt").stderr


def test_no_passing_row_gives_an_empty_result(rules):
    show("rules", "--where", "count > 99", "-o", "x.parquet")
    assert (len(fimjob.open("x.parquet")), fimjob.open("x.parquet").schema) == (0, rules.schema)


def test_another_file_is_replaced_only_with_overwrite():
    Path("x.csv").write_text("mine")
    assert ("already exists" in show("rules", "-o", "x.csv").stderr, Path("x.csv").read_text()) == (True, "mine")
    show("rules", "-o", "x.csv", "-n", "3", "--overwrite")
    assert len(fimjob.open("x.csv")) == 3


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("x.arrow", "./x.arrow", "would change the result"),
        ("rules", "rules/y.parquet", "would change the result"),
        ("rules", "folder", "must be a file"),
        ("rules", "y.xlsx", "a sheet holds 100 rows"),
    ],
)
def test_an_output_that_cannot_take_the_rows_is_rejected(source, output, message, monkeypatch):
    monkeypatch.setattr("fimjob.io.output.formats.xlsx.SHEET_ROWS", 100)
    show("rules", "-o", "x.arrow")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    cli_result = show(source, "-o", output, "--overwrite")
    assert (cli_result.exit_code, message in cli_result.stderr) == (2, True)
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
