"""`recommend` as a job, from Python, the command line and a manifest."""

import random

import pandas as pd
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import fimjob
from fimjob.cli.group import cli
from fimjob.errors import InvalidInput, TooManyResults
from fimjob.plan.memory import Budget
from fimjob.spec.loading.manifest import from_spec
from tests.stages.rules import brute_force

OPTIONS = {"min_count": 2, "min_confidence": 0.2, "max_consequent_length": 2}
LONG_OPTIONS = {"basket_columns": "order", "item_column": "item"}
# Small enough to split the rule index into many shards and the baskets into many batches.
TINY_BUDGET = Budget(allowed_bytes=1 << 40, reserved_bytes=0, cache_bytes=1 << 14, threads=2, task_bytes=1 << 16)


def generate_baskets(rng, items, count):
    return [rng.sample(items, rng.randrange(1, len(items) - 1)) for _ in range(count)]


def compute_expected_rows(rules, baskets, n, by="confidence"):
    """Return the expected rows for `baskets`, an iterable of (key dict, basket) pairs."""
    rules = list(rules)
    best = ((keys, brute_force.recommend(rules, basket, n, by)) for keys, basket in baskets)
    return sort_rows(keys | {"rank": rank} | row for keys, rows in best for rank, row in enumerate(rows, 1))


def sort_rows(rows):
    return sorted(rows, key=lambda row: [str(value) for value in row.values()])


def add_basket_keys(baskets):
    return [({"basket": number}, basket) for number, basket in enumerate(baskets) if basket]


@pytest.fixture
def rules_and_baskets(tmp_path, monkeypatch):
    """Stored rules, and new baskets that are also in a file."""
    monkeypatch.chdir(tmp_path)
    rng = random.Random(0)
    baskets = generate_baskets(rng, list("abcdefgx"), 50)
    (tmp_path / "new.dat").write_text("".join(" ".join(basket) + "\n" for basket in baskets))
    return fimjob.rules(generate_baskets(rng, list("abcdefg"), 40), output="rules", **OPTIONS), baskets


@pytest.mark.parametrize("seed", range(8))
def test_recommendations_equal_brute_force_for_any_budget(seed, monkeypatch):
    rng = random.Random(seed)
    items = rng.choice([list("abcdefg"), list(range(7)), [-3, 0, 2, 10, 11, 1 << 40]])
    rules = fimjob.rules(generate_baskets(rng, items, 30), measures=["lift", "conviction"], **OPTIONS)
    baskets = [None, [], *generate_baskets(rng, [*items, type(items[0])(99)], 60), None]
    n = rng.choice([1, 3, 1000])
    by = rng.choice(["lift", "count", "conviction"])
    expected = compute_expected_rows(rules, add_basket_keys(baskets), n, by)
    assert sort_rows(fimjob.recommend(rules, baskets, n, by=by)) == expected != []
    monkeypatch.setattr(
        "fimjob.runtime.execute.compute_budget", lambda *_, **__: replace(TINY_BUDGET, threads=1 + seed % 2)
    )
    assert sort_rows(fimjob.recommend(rules, baskets, n, by=by)) == expected


@pytest.mark.parametrize("budget", [None, TINY_BUDGET])
def test_order_lines_get_the_rules_of_their_group_under_their_own_keys(budget, monkeypatch):
    def make_order_lines(baskets):
        rows = [(f"s{n % 4}", n // 4, item, item.upper()) for n, basket in enumerate(baskets) for item in basket]
        return pd.DataFrame(rows, columns=["store", "order", "item", "name"])

    rng = random.Random(1)
    history = make_order_lines(generate_baskets(rng, list("abcdef"), 80))
    baskets = generate_baskets(rng, list("abcdef"), 60)
    rules = fimjob.rules(history, group_by="store", where="store != s3", label_column="name", **LONG_OPTIONS, **OPTIONS)
    expected = []
    for number, basket in enumerate(baskets):
        keys = {"store": f"s{number % 4}", "order": number // 4}
        expected += compute_expected_rows(
            (rule for rule in rules if rule["store"] == keys["store"]), [(keys, basket)], 2
        )
    with pytest.raises(InvalidInput, match="mined for each 'store', so each basket needs its group: group_by"):
        fimjob.recommend(rules, make_order_lines(baskets), **LONG_OPTIONS)
    by_basket = {"basket_columns": ["store", "order"], "item_column": "item"}
    unranked = [{name: value for name, value in row.items() if name != "rank"} for row in expected]
    assert sorted(
        rules.recommend(make_order_lines(baskets), 2).to_pylist(), key=lambda row: (row["store"], row["order"])
    ) == sorted(unranked, key=lambda row: (row["store"], row["order"]))
    single_basket_rows = rules.recommend(baskets[1], 2, group="s1").to_pylist()
    assert single_basket_rows == rules.recommender().recommend(baskets[1], 2, group="s1") != []
    if budget:
        monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: budget)
    for options in (LONG_OPTIONS, by_basket):
        assert sort_rows(
            fimjob.recommend(rules, make_order_lines(baskets), 2, group_by="store", **options)
        ) == sort_rows(expected)


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.arrow", "out.csv", "out.jsonl", "out.xlsx"])
def test_a_stored_result_opens_with_the_same_rows(rules_and_baskets, name):
    rules, baskets = rules_and_baskets
    fimjob.recommend("rules", "new.dat", 2, output=name)
    # A workbook keeps 16 digits of a measure.
    exact = ("basket", "rank", "antecedent", "consequent", "count")
    actual, expected = sort_rows(fimjob.open(name)), compute_expected_rows(rules, add_basket_keys(baskets), 2)
    assert [[row[key] for key in exact] for row in actual] == [[row[key] for key in exact] for row in expected]
    assert [row["lift"] for row in actual] == pytest.approx([row["lift"] for row in expected])


def test_a_rule_with_spaces_in_one_part_keeps_its_item_from_the_others(monkeypatch):
    rules = fimjob.rules(
        [[" a", "b"], *([f"x{n}", f"y{n}"] for n in range(300)), ["a", "c"]], min_count=1, min_confidence=1
    )
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: TINY_BUDGET)
    baskets = [[" a"], ["a "], [f"x{n}" for n in range(300)]]
    actual = {row["basket"]: row["consequent"] for row in fimjob.recommend(rules, baskets, 1)}
    assert actual == {0: ["b"], 1: ["c"], 2: ["y0"]}


def test_an_empty_result_has_its_columns_and_reports_the_cause(rules_and_baskets):
    with pytest.warns(UserWarning, match="no rule matches any basket"):
        result = fimjob.recommend(rules_and_baskets[0], [["unknown"]])
    assert (len(result), result.schema.names) == (0, ["basket", "rank", *rules_and_baskets[0].schema.names])


def test_changed_rules_are_not_treated_as_the_same_job(rules_and_baskets):
    before = len(fimjob.recommend("rules", "new.dat", output="out"))
    assert len(fimjob.recommend("rules", "new.dat", output="out")) == before
    fimjob.rules([["a", "b"]], min_count=1, min_confidence=1, output="rules", overwrite=True)
    with pytest.raises(InvalidInput, match="already holds a result"):
        fimjob.recommend("rules", "new.dat", output="out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n"),
        ({"by": "antecedent"}, "no column 'antecedent' to rank by"),
        ({"output": "out.txt"}, "FIMI text has no place"),
        ({"output": "rules", "overwrite": True}, "part of the input"),
        ({"distinct_column": "customer"}, "distinct_column"),
    ],
)
def test_an_invalid_job_is_rejected(rules_and_baskets, options, message):
    with pytest.raises(InvalidInput, match=message):
        fimjob.recommend("rules", "new.dat", **options)


def test_non_rule_inputs_and_conflicting_key_names_are_rejected(rules_and_baskets):
    rules, baskets = rules_and_baskets
    with pytest.raises(InvalidInput, match="holds itemsets"):
        fimjob.recommend(fimjob.itemsets(baskets, min_count=5), baskets)
    with pytest.raises(InvalidInput, match="holds recommendations"):
        fimjob.recommend(fimjob.recommend(rules, baskets), baskets)
    with pytest.raises(InvalidInput, match="keep the name 'rank'"):
        fimjob.recommend(rules, pd.DataFrame({"rank": [1], "item": ["a"]}), basket_columns="rank", item_column="item")
    with pytest.raises(TooManyResults, match="more than 10 recommendations"):
        fimjob.recommend(rules, baskets, max_results=10)


def test_the_command_and_a_manifest_give_the_same_rows(rules_and_baskets, tmp_path, monkeypatch):
    def run_cli(*arguments):
        cli_result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert cli_result.exit_code == 0, cli_result.stderr
        return cli_result

    monkeypatch.setattr("fimjob.runtime.process.prepare_process", lambda job, listener: None)
    expected = compute_expected_rows(rules_and_baskets[0], add_basket_keys(rules_and_baskets[1]), 2, "confidence")
    stored = run_cli("recommend", "rules", "new.dat", "-n", "2", "--by", "confidence", "-o", "first")
    assert f"{len(expected)} recommendations in first" in stored.stderr
    spec = "{input: {path: new.dat}, recommend: {rules: rules, n: 2, by: confidence}, output: {path: second}}"
    (tmp_path / "job.yaml").write_text(f"apiVersion: fimjob.dev/v1alpha1\nkind: FIMJob\nspec: {spec}\n")
    run_cli("run", "job.yaml")
    assert sort_rows(fimjob.open("first")) == sort_rows(fimjob.open("second")) == expected
    shown = run_cli("show", "first", "--where", "basket = 3", "--sort-by", "rank").stdout.splitlines()
    assert [line.split(",")[:2] for line in shown] == [["basket", "rank"], ["3", "1"], ["3", "2"]]
    assert len(run_cli("recommend", "rules", "new.dat", "-n", "2").stdout.splitlines()) == len(expected) + 1


def test_flat_rules_and_a_frame_of_selected_rules_recommend_too(rules_and_baskets):
    rules, baskets = rules_and_baskets
    list_rules, flat = (
        fimjob.rules(baskets, min_count=2, min_confidence=0, max_length=2, flat=f) for f in (False, True)
    )
    assert sort_rows(fimjob.recommend(flat, baskets)) == compute_expected_rows(list_rules, add_basket_keys(baskets), 5)
    assert (
        flat.recommender().recommend(["a"])
        == flat.recommend(["a"]).to_pylist()
        == brute_force.recommend(list_rules, "a", 5)
    )
    selected_rules = rules.to_pandas().query("confidence > 0.5")
    expected = compute_expected_rows((rule for rule in rules if rule["confidence"] > 0.5), add_basket_keys(baskets), 5)
    assert sort_rows(fimjob.recommend(selected_rules, baskets)) == expected != []


def test_n_is_understood_as_kubectl_sends_it():
    """In the YAML of Kubernetes, a bare n is a boolean."""
    assert from_spec({"input": {"path": "new.dat"}, "recommend": {"rules": "rules", "false": 3}}).recommend.n == 3


def test_labels_and_measures_in_a_frame_of_rules_are_not_treated_as_groups():
    baskets = [["tea", "jam"], ["tea", "jam"], ["tea", "bun"], ["bun"], ["bun"]]
    rules = fimjob.rules(baskets, labels={"tea": "Tea"}, flat=True, min_count=1, min_confidence=0).to_pandas()
    for frame in (rules, rules[["antecedent", "consequent", "lift", "count"]]):
        assert [row["consequent"] for row in fimjob.recommend(frame, [["tea"]])] == [["jam"], ["bun"]]


def test_grouped_rules_rank_by_a_measure_that_sorted_them_and_is_not_stored():
    rng = random.Random(3)
    baskets = pd.DataFrame({"store": [1, 2] * 30, "items": generate_baskets(rng, list("abcdefg"), 60)})
    read_options = {"item_column": "items", "group_by": "store"}
    stored = fimjob.rules(baskets, **read_options, **OPTIONS, sort_by="leverage", measures=["leverage"])
    without_measures = fimjob.rules(baskets, **read_options, **OPTIONS, sort_by="leverage", measures=[])
    leverage = {str([row["store"], row["antecedent"], row["consequent"]]): row["leverage"] for row in stored}
    best = {row["basket"]: row["leverage"] for row in fimjob.recommend(stored, baskets, 1, **read_options)}
    result = fimjob.recommend(without_measures, baskets, 1, **read_options)
    assert len(best) > 30
    assert {
        row["basket"]: leverage[str([row["store"], row["antecedent"], row["consequent"]])] for row in result
    } == best
