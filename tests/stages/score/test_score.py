"""`score` counts input rows on any baskets."""

import itertools
import random
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from click.testing import CliRunner

import fimjob
from fimjob.cli.group import cli
from fimjob.plan.strategies import StrategyOverrides
from tests.local_run import capture_runs
from tests.stages.score.order_lines import LONG_OPTIONS, generate_order_lines, get_items

AGGREGATE_OPTIONS = LONG_OPTIONS | {"value_column": "price", "distinct_column": "customer"}
JOBS = [
    (fimjob.itemsets, {"min_count": 6}),
    (fimjob.pairs, {"min_count": 2, "measures": "all"}),
    (fimjob.rules, {"min_count": 12, "min_confidence": 0.3, "max_consequent_length": 2}),
]
CHANGE_COLUMNS = ("change", "log_change_p", "trend")
BASKETS = [["tea", "jam", "bun"], ["tea", "jam"], ["tea"], ["bun", "egg"]]


def drop_mined_columns(row):
    return {name: cell for name, cell in row.items() if not name.startswith("mined_") and name not in CHANGE_COLUMNS}


@pytest.mark.parametrize("columns", [LONG_OPTIONS, AGGREGATE_OPTIONS])
@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS)))
def test_scoring_a_result_on_its_mined_data_reproduces_it(any_budget, seed, job, columns):
    (mine, options) = job
    lines = generate_order_lines(seed)
    mined = mine(lines, **options, **columns)
    scored = fimjob.score(mined, lines, **columns)
    assert len(mined) > 20 and scored.kind == mined.kind
    assert list(map(drop_mined_columns, scored)) == list(mined)
    numbers = mined.schema.names[mined.schema.names.index("count") :]
    assert scored.schema.names == [*mined.schema.names, *(f"mined_{name}" for name in numbers), *CHANGE_COLUMNS]
    assert {(row["change"], row["log_change_p"], row["trend"]) for row in scored} == {(1, 0, "stable")}
    assert all(row[f"mined_{name}"] == row[name] for row in scored for name in numbers)


@pytest.mark.parametrize("strategy", ["queue_aggregation", "bitset_aggregation"])
@pytest.mark.parametrize("seed", range(3))
def test_scored_counts_equal_brute_force(any_budget, monkeypatch, seed, strategy):
    runs = capture_runs(monkeypatch, StrategyOverrides((strategy,)))
    rng = random.Random(seed)
    baskets = [{item for item in range(12) if rng.random() < 0.9 / (1 + item / 3)} for _ in range(700)]
    drawn = [rng.sample(range(-1, 14), rng.randint(2, 6)) for _ in range(300)]
    rules = [(sorted(items[:cut]), sorted(items[cut:])) for items in drawn for cut in [rng.randrange(1, len(items))]]
    rules += rules[:5]
    input_rows = pa.table(list(zip(*rules, strict=True)), names=["antecedent", "consequent"])
    scored = fimjob.score(input_rows, baskets, measures=["support", "antecedent_support", "consequent_support"])
    assert runs[0].strategies.executed == {strategy}

    def count_baskets(items):
        return sum(basket.issuperset(items) for basket in baskets)

    assert [tuple(row.values()) for row in scored] == [
        (left, right, count_baskets(left + right), *(count_baskets(side) / 700 for side in (left + right, left, right)))
        for left, right in rules
    ]


def test_dense_baskets_are_counted_by_bitsets_and_sparse_ones_are_not(monkeypatch):
    runs = capture_runs(monkeypatch)
    rng = random.Random(0)
    for items, size in [(20, 15), (2000, 4)]:
        baskets = [rng.sample(range(items), size) for _ in range(1000)]
        rows = [list(row) for basket in baskets[:300] for row in itertools.combinations(basket[:4], 3)]
        scored = fimjob.score(pa.table({"items": rows}), baskets, threads=1)
        assert next(iter(scored))["count"] == sum(set(basket).issuperset(rows[0]) for basket in baskets)
    assert [run.strategies.executed for run in runs] == [{"bitset_aggregation"}, {"queue_aggregation"}]


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.arrow", "out.csv", "out.jsonl", "out.txt", "out.xlsx"])
@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS)))
def test_rows_are_read_from_every_stored_format(tmp_path, name, seed, job):
    (mine, options) = job
    lines = generate_order_lines(seed)
    mined = mine(lines, output=tmp_path / name, **options, **LONG_OPTIONS)
    scored = fimjob.score(tmp_path / name, lines, **LONG_OPTIONS)
    mined = fimjob.open(tmp_path / name) if name == "out.txt" else mined  # FIMI text has pairs as itemsets.
    in_order = sorted if scored.kind == "itemsets" else list
    assert [(get_items(row), row["count"], row["mined_count"]) for row in scored] == [
        (in_order(get_items(row)), row["count"], row["count"]) for row in mined
    ]


def test_rules_typed_in_a_spreadsheet_keep_their_order_sides_and_notes(tmp_path):
    typed = 'Note;Antecedent;Consequent;lift\nours;"jam, tea, jam";bun;1,5\n;;;\ntheirs; caviar;tea;\n;egg;jam;2\n'
    (tmp_path / "rules.csv").write_text(typed)
    assert [tuple(row.values()) for row in fimjob.score(tmp_path / "rules.csv", BASKETS, measures="confidence")] == [
        (["jam", "tea"], ["bun"], 1, 0.5, "ours", 1.5),
        (["caviar"], ["tea"], 0, None, "theirs", None),
        (["egg"], ["jam"], 0, 0.0, None, 2.0),
    ]


def test_rows_and_baskets_come_from_two_sheets_of_one_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"receipt": [1, 1, 2], "item": [7, 8, 7]}).to_excel(book, sheet_name="Sales", index=False)
        pd.DataFrame({"antecedent": [7], "consequent": [8]}).to_excel(book, sheet_name="Ideas", index=False)
    with pytest.raises(fimjob.InvalidInput, match="choose one, as in rows_sheet="):
        fimjob.score(path, path, sheet="Sales", **LONG_OPTIONS)
    [row] = fimjob.score(path, path, sheet="Sales", rows_sheet="Ideas", **LONG_OPTIONS)
    assert (row["antecedent"], row["count"], row["confidence"]) == ([7], 1, 0.5)


def test_a_single_column_of_items_may_have_spaces_in_them(tmp_path):
    (tmp_path / "rows.csv").write_text("items\ngreen tea\njam\n")
    scored = fimjob.score(tmp_path / "rows.csv", [["green tea", "jam"], ["jam"]])
    assert [(row["items"], row["count"]) for row in scored] == [(["green tea"], 1), (["jam"], 2)]


def test_every_measure_of_a_row_that_never_occurs_is_a_number_or_null():
    pairs = pd.DataFrame({"item_a": ["tea", "tea", "caviar"], "item_b": ["egg", "caviar", "truffle"]})
    rows = list(fimjob.score(pairs, BASKETS, measures="all"))
    assert all(cell == cell for row in rows for cell in row.values())
    assert [(row["count"], row["lift"], row["fisher_p"]) for row in rows] == [(0, 0, 1), (0, None, 1), (0, None, 1)]


def test_items_match_whether_they_are_numbers_or_text():
    def score_items(items, baskets):
        return [(row["items"], row["count"]) for row in fimjob.score(pd.DataFrame({"items": items}), baskets)]

    assert score_items(["7, 8", "7"], [[7, 8], [7]]) == [([7, 8], 1), ([7], 2)]
    assert score_items([[7], [8, 7]], [["7", "8", "x"], ["007"]]) == [(["7"], 1), (["7", "8"], 1)]
    assert score_items(["7", "8", "007"], [[7, 8], [7]]) == [(["7"], 2), (["8"], 1), (["007"], 0)]


def test_mlxtends_frame_is_scored():
    frame = pd.DataFrame({"antecedents": [frozenset({"jam"})], "consequents": [frozenset({"tea"})], "lift": [9.0]})
    [row] = fimjob.score(frame, BASKETS)
    assert row == {"antecedent": ["jam"], "consequent": ["tea"], "count": 2, "lift": 4 / 3, "mined_lift": 9.0}


def test_no_rows_give_an_empty_result_with_the_same_columns():
    with pytest.warns(UserWarning, match="empty"):
        mined = fimjob.pairs(BASKETS, min_count=9)
        scored = fimjob.score(mined, BASKETS)
    assert not len(scored) and scored.schema == fimjob.score(fimjob.pairs(BASKETS, min_count=1), BASKETS).schema


def test_rows_whose_items_are_mostly_absent_get_a_warning():
    with pytest.warns(UserWarning, match="the data lacks 2 of the 3 items of the rows, such as 'Jam', 'Tea'"):
        fimjob.score(pa.table({"items": [["Tea", "Jam"], ["bun"]]}), BASKETS)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"antecedent": ["tea", "jam"], "consequent": ["jam", "jam"]}, {}, "row 2 .* has 'jam' on both sides"),
        ({"item_a": ["tea", "jam"], "item_b": ["jam", None]}, {}, "row 2 .* has no item on one of its sides"),
        ({"antecedent": [list(range(63))], "consequent": [[99]]}, {}, "row 1 .* has more than 63 items"),
        ({"left": ["tea"], "right": ["jam"]}, {}, "needs a header with the column items"),
        ({"items": ["tea"], "count": ["many"]}, {}, "the column count of the rows must hold plain numbers"),
        ({"items": ["tea"]}, {"sort_by": "lift"}, "itemsets have no lift"),
        ({"items": ["tea"]}, {"measures": "lift"}, "measures is for pairs and rules"),
    ],
)
def test_rows_that_are_invalid_are_rejected(columns, options, message):
    with pytest.raises(fimjob.InvalidInput, match=message):
        fimjob.score(pa.table(columns), BASKETS, **options)


def test_scored_rows_are_filtered_and_ranked_and_ties_keep_their_order(any_budget):
    lines = generate_order_lines(4)
    input_rows = pa.concat_tables(
        [fimjob.itemsets(generate_order_lines(6), min_count=2, **LONG_OPTIONS).to_arrow()] * 2
    )
    all_rows = [row for row in fimjob.score(input_rows, lines, **AGGREGATE_OPTIONS) if row["distinct"] >= 3]
    all_rows.sort(key=lambda row: (-row["value"], -row["count"]))
    top = list(fimjob.score(input_rows, lines, sort_by="value", top_k=41, min_distinct=3, **AGGREGATE_OPTIONS))
    assert top == [row for row in all_rows if row["value"] >= all_rows[40]["value"]]


@pytest.mark.parametrize("options", [{}, {"list_baskets": True}, {"top_k": 3, "sort_by": "value"}])
def test_each_group_gets_every_row_as_a_job_on_that_group_would(any_budget, options):
    lines = generate_order_lines(5)
    mined = fimjob.pairs(generate_order_lines(7, items=11), min_count=3, **LONG_OPTIONS)
    grouped = list(fimjob.score(mined, lines, group_by="store", **options, **AGGREGATE_OPTIONS))
    assert options or len(grouped) == 3 * len(mined)
    for store in ("s0", "s1", "s2"):
        group_result = fimjob.score(mined, lines.filter(pc.field("store") == store), **options, **AGGREGATE_OPTIONS)
        rows = [row for row in grouped if row["store"] == store]
        assert sorted(map(str, rows)) == sorted(str({"store": store} | row) for row in group_result)


def test_a_row_is_listed_with_each_of_its_baskets(any_budget):
    lines = generate_order_lines(1, orders=900)
    baskets = {}
    for line in lines.to_pylist():
        baskets.setdefault((line["store"], line["receipt"]), set()).add(line["item"])
    input_rows = [["i0"], ["i1", "i2"], ["i8", "none"], ["i1", "i2"], ["i5", "i6", "i7"], ["i1"]]
    options = {"basket_columns": ["store", "receipt"], "item_column": "item", "list_baskets": True}
    rows = list(fimjob.score(pa.table({"items": input_rows, "id": range(6)}), lines, **options))
    assert [row["mined_id"] for row in rows] == sorted(row["mined_id"] for row in rows)
    for number, items in enumerate(input_rows):
        keys = sorted((row["basket_store"], row["basket_receipt"]) for row in rows if row["mined_id"] == number)
        assert keys == (sorted(key for key, basket in baskets.items() if basket.issuperset(items)) or [(None, None)])
    with pytest.raises(fimjob.TooManyResults, match=f"would give {len(rows):,} rows"):
        fimjob.score(pa.table({"items": input_rows}), lines, max_results=50, **options)


def test_baskets_without_keys_are_listed_by_their_number():
    rows = fimjob.score(pa.table({"items": [["bun"]]}), BASKETS, list_baskets=True)
    assert sorted(row["basket"] for row in rows) == [0, 3]


def test_the_command_scores_a_file_again_when_it_changes_and_never_replaces_it(tmp_path):
    def run_subprocess(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "fimjob", *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    (tmp_path / "baskets.dat").write_text("1 2 3\n1 2\n2 3\n")
    (tmp_path / "job.yaml").write_text(
        "apiVersion: fimjob.dev/v1alpha1\nkind: FIMJob\n"
        "spec: {input: {path: baskets.dat}, score: {rows: rows.csv}, output: {path: out, overwrite: true}}"
    )
    for pair, count in [("1,2", 2), ("1,3 ", 1)]:
        (tmp_path / "rows.csv").write_text(f"item_a,item_b\n{pair}\n")
        assert run_subprocess("run", "job.yaml").returncode == 0
        assert [row["count"] for row in fimjob.open(tmp_path / "out")] == [count]
    cli_result = run_subprocess("score", "rows.csv", "baskets.dat", "-o", "rows.csv", "--overwrite")
    assert cli_result.returncode == 2 and "is part of the input" in cli_result.stderr


def test_a_flat_rule_keeps_the_commas_in_its_items():
    baskets = [["milk, whole", "tea"]] * 2
    scored = fimjob.score(fimjob.rules(baskets, min_count=1, min_confidence=0, max_length=2, flat=True), baskets)
    assert sorted(map(get_items, scored)) == [["milk, whole", "tea"], ["tea", "milk, whole"]]
    [typed] = fimjob.score(pa.table({"rank": [1], "antecedent": ["jam, tea"], "consequent": ["bun"]}), BASKETS)
    assert (typed["antecedent"], typed["count"]) == (["jam", "tea"], 1)


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.arrow", "out.csv", "out.jsonl", "out.xlsx"])
def test_a_stored_score_is_opened_shown_and_reported_with_all_its_columns(tmp_path, name):
    lines = generate_order_lines(1)
    path = str(tmp_path / name)
    input_rows = pa.table(
        {
            "antecedent": ["none", "i0", "i1, i2"],
            "consequent": ["i3", "i1", "i0"],
            "count": [7, 8, 9],
            'short "names"': [None, "=1+1", "a, b"],
            "id": [None, 2, 3],
        }
    )
    expected = list(fimjob.score(input_rows, lines, list_baskets=True, **AGGREGATE_OPTIONS))
    fimjob.score(input_rows, lines, list_baskets=True, output=path, **AGGREGATE_OPTIONS)
    assert list(map(str, fimjob.open(path))) == list(map(str, expected))
    if name.endswith((".csv", ".jsonl")):  # Without its sidecar, text has no types, so a decimal is read as a float.
        (tmp_path / f".{name}.fimjob").unlink()
        expected = [row | {"value": float(row["value"])} for row in expected]
    assert list(map(str, fimjob.open(path))) == list(map(str, expected))
    shown = CliRunner().invoke(cli, ["show", path, "--sort-by", "value", "--where", "value > 0.5", "-n", "1"])
    assert shown.exit_code == 0 and f",{max(row['value'] for row in expected)}," in shown.stdout, shown.output
    reported = CliRunner().invoke(cli, ["report", path, "-o", str(tmp_path / "page.html")], catch_exceptions=False)
    assert reported.exit_code == 0, reported.output
