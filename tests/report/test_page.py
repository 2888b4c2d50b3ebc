"""The data that the report page includes and omits. `tests/browser` tests the page's behaviour."""

import itertools
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import fimjob
from fimjob.cli.group import cli
from tests.report.page_data import read_page_data, read_page_rows

FORMAT_1 = Path(__file__).parents[2] / "tests/io/output/format-1/"


@pytest.fixture
def run_report(tmp_path):
    def render_report(result, *options, exit_code=0):
        arguments = ["report", str(result), "-o", str(tmp_path / "page.html"), *options]
        cli_result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert cli_result.exit_code == exit_code, cli_result.output
        return cli_result.stderr if exit_code else tmp_path / "page.html"

    return render_report


@pytest.mark.parametrize("format_item", [str, int], ids=["text", "integers"])
def test_a_truncated_page_has_the_strongest_pairs_of_every_top_item_and_group(format_item, run_report, tmp_path):
    rng = random.Random(0)
    # Items from 10 up, and store 1, occur only in rows outside the top rows by count.
    rows = [
        {
            "store": store,
            "item_a": format_item(a),
            "item_b": format_item(b),
            "count": count,
            "lift": rng.uniform(0.5, 3),
        }
        for store in range(60)
        for a, b in itertools.combinations(range(14), 2)
        for count in [rng.randrange(1000, 2000) if b < 10 and store != 1 else rng.randrange(1, 20)]
    ]
    rng.shuffle(rows)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "pairs.parquet", row_group_size=700)
    page = run_report(tmp_path / "pairs.parquet", "-n", "3400")
    selected_rows = [(int(store), a, b) for [store], [[a], [b]], _ in read_page_rows(page)]
    assert len(selected_rows) == len(set(selected_rows)) == 3400

    def get_keys(subset):
        return {(row["store"], str(row["item_a"]), str(row["item_b"])) for row in subset}

    strongest = sorted(rows, key=lambda row: -abs(row["count"] - row["count"] / row["lift"]))
    for item in map(format_item, range(14)):
        assert get_keys([row for row in strongest if item in (row["item_a"], row["item_b"])][:20]) <= set(selected_rows)
    assert get_keys([row for row in strongest if row["store"] == 1][:20]) <= set(selected_rows)
    assert get_keys(sorted(rows, key=lambda row: -row["count"])[:2000]) == set(selected_rows[:2000])
    assert read_page_data(page)["metadata"]["extent"] == (
        "The top 2,000 of 5,460 pairs, by count. "
        "Another 1,400 were added, so that each of the 14 leading products has its strongest ones."
    )


def test_longer_rules_do_not_displace_an_items_one_to_one_rules(run_report, tmp_path):
    long_rules = [{"antecedent": [0, other], "consequent": [1], "count": 99} for other in range(2, 4000)]
    pair_rules = [{"antecedent": [0], "consequent": [other], "count": 2} for other in range(2, 7)]
    pq.write_table(pa.Table.from_pylist(long_rules + pair_rules), tmp_path / "rules.parquet")
    selected_rows = [sides for _, sides, _ in read_page_rows(run_report(tmp_path / "rules.parquet", "-n", "2100"))]
    assert all([["0"], [str(other)]] in selected_rows for other in range(2, 7))


def test_the_default_page_is_below_10_mb_and_reports_truncation(run_report, tmp_path):
    names = [f"{number:04}".ljust(1000, "<") for number in range(1800)]
    pq.write_table(pa.table({"items": [[name] for name in names], "count": [1] * 1800}), tmp_path / "sets.parquet")
    page = run_report(tmp_path / "sets.parquet")
    assert 5e6 < page.stat().st_size < 10e6
    assert (
        read_page_data(page)["metadata"]["extent"]
        == f"The top {len(read_page_rows(page)):,} of 1,800 itemsets, by count."
    )


def test_the_page_names_no_file_and_no_directory(run_report, tmp_path):
    directory = tmp_path / "hush-folder"
    directory.mkdir()
    (directory / "hush-baskets.csv").write_text("1,2\n1,2,3\n2,3\n")
    (directory / "hush-names.csv").write_text("code,name\n1,tea\n2,jam\n")
    options = {"labels": str(directory / "hush-names.csv"), "label_column": "name", "work_dir": str(directory / "work")}
    fimjob.pairs(directory / "hush-baskets.csv", min_count=1, output=directory / "hush-pairs", **options)
    fimjob.score(directory / "hush-pairs", directory / "hush-baskets.csv", output=directory / "hush-scores")
    summary = directory / "hush-pairs/_summary.json"
    summary.write_text(
        summary.read_text().replace('"notes": [', '"notes": ["see hush-names.csv", "in /hush", "kept!",')
    )
    assert "kept!" in run_report(directory / "hush-pairs").read_text()
    for result in ("hush-pairs", "hush-scores"):
        page = run_report(directory / result).read_text()
        assert "hush" not in page and tmp_path.name not in page


@pytest.mark.parametrize("name", ["folder", "file.parquet"])
def test_a_result_of_the_first_format_gives_a_page_with_all_its_rows(name, run_report, tmp_path):
    stored = shutil.copytree(FORMAT_1, tmp_path / "stored") / name
    counts = sorted(numbers["count"] for *_, numbers in read_page_rows(run_report(stored)))
    assert counts == sorted(row["count"] for row in fimjob.open(stored)) != []


def test_recommendations_are_rejected_with_what_to_do_instead(run_report, tmp_path):
    rules = fimjob.rules([["a", "b"]] * 2, min_count=1, min_confidence=0)
    for name in ("out", "out.csv"):
        fimjob.recommend(rules, [["a"]], output=tmp_path / name)
        assert "make the report of their rules" in run_report(tmp_path / name, exit_code=2)
    assert not (tmp_path / "page.html").exists()
