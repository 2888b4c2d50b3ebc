"""`evaluate`, `fill_popular`, `allow_repeats` and the default ranking, against a brute-force oracle."""

import json
import pickle
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import fimjob
from fimjob.cli.group import cli
from fimjob.errors import InvalidInput
from fimjob.runtime.execute import execute
from fimjob.spec.loading.manifest import from_spec
from tests import markers
from tests.cluster.loopback import create_credentials, start_worker_pool
from tests.cluster.serialization import encode_tasks
from tests.stages.recommend.test_recommend_job import LONG_OPTIONS, OPTIONS, TINY_BUDGET, generate_baskets, sort_rows
from tests.stages.windows.test_window_rules import COLUMNS, build_windows, generate_orders, to_table


def build_popular_rules(history):
    counts = Counter(item for basket in history for item in set(basket))
    return [
        {"antecedent": [], "consequent": [item], "count": count}
        | {"support": count / len(history), "confidence": count / len(history), "lift": 1.0}
        for item, count in sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    ]


def rank_rules(rules, by="confidence"):
    return sorted(rules, key=lambda r: (-r[by], -r["count"], len(r["antecedent"]), r["consequent"], r["antecedent"]))


def select_rules(ranked_rules, basket, n, allow_repeats=False):
    best = {}
    for rule in ranked_rules:
        if basket.issuperset(rule["antecedent"]) and (allow_repeats or basket.isdisjoint(rule["consequent"])):
            best.setdefault(tuple(rule["consequent"]), rule)
    return list(best.values())[:n]


def hide_each_item(baskets):
    """Return (visible items, hidden items) for each case."""
    return [(basket - {item}, {item}) for basket in map(set, baskets) if len(basket) > 1 for item in basket]


def compute_expected_row(method, cases, n, allow_repeats=False):
    """`cases` has (ranked rules, visible items, hidden items)."""
    reciprocal_ranks, covered_count = [], 0
    for ranked_rules, visible, hidden in cases:
        selected = select_rules(ranked_rules, visible, n, allow_repeats)
        covered_count += bool(selected)
        reciprocal_ranks += [1 / rank for rank, rule in enumerate(selected, 1) if hidden & set(rule["consequent"])][:1]
    return {
        "method": method,
        "cases": len(cases),
        "hit_rate": len(reciprocal_ranks) / len(cases),
        "mrr": pytest.approx(sum(reciprocal_ranks) / len(cases)),
        "coverage": covered_count / len(cases),
    }


def use_tiny_budget(monkeypatch, threads=2):
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: replace(TINY_BUDGET, threads=threads))


@pytest.fixture
def history(tmp_path, monkeypatch):
    """The baskets of the stored result "rules". The file new.dat has others."""
    monkeypatch.chdir(tmp_path)
    rng = random.Random(0)
    baskets = generate_baskets(rng, list("abcdefg"), 40)
    fimjob.rules(baskets, output="rules", min_count=4, min_confidence=0.7)
    new_baskets = generate_baskets(rng, list("abcdefgx"), 30)
    (tmp_path / "new.dat").write_text("".join(" ".join(basket) + "\n" for basket in new_baskets))
    return baskets


@pytest.mark.parametrize("seed", range(8))
def test_the_evaluation_equals_brute_force_for_any_budget(seed, monkeypatch):
    rng = random.Random(seed)
    items = rng.choice([list("abcdefg"), list(range(7)), [-3, 0, 2, 10, 11, 1 << 40]])
    item_type = type(items[0])
    history = [*generate_baskets(rng, items, 30), [item_type(50)]]
    rules = fimjob.rules(history, **OPTIONS | {"min_confidence": rng.choice([0.2, 0.6])})
    baskets = [[], items * 2, *generate_baskets(rng, [*items, item_type(50), item_type(99)], 25)]
    n, by = rng.choice([1, 3, 1000]), rng.choice(["confidence", "lift"])
    fill_popular, allow_repeats = bool(seed & 1), bool(seed & 2)
    popular_rules = build_popular_rules(history)
    methods = {"rules": rank_rules(rules, by) + popular_rules * fill_popular, "popular": popular_rules}
    expected = [
        compute_expected_row(method, [(ranked, *case) for case in hide_each_item(baskets)], n, allow_repeats)
        for method, ranked in methods.items()
    ]
    options = {"by": by, "fill_popular": fill_popular, "allow_repeats": allow_repeats}
    actual = list(fimjob.evaluate(rules, baskets, n, **options))
    assert actual == expected
    use_tiny_budget(monkeypatch, threads=1 + seed // 4)
    assert list(fimjob.evaluate(rules, baskets, n, **options)) == actual


@pytest.mark.parametrize("seed", range(1, 4))
def test_every_interface_fills_and_repeats_as_brute_force_does(seed, monkeypatch):
    rng = random.Random(seed)
    history = [*generate_baskets(rng, list("abcdefg"), 30), ["rare"]]
    rules = fimjob.rules(history, **OPTIONS | {"min_confidence": 0.5})
    baskets = [[], ["unknown"], *generate_baskets(rng, list("abcdefg"), 12)]
    options = {"fill_popular": bool(seed & 1), "allow_repeats": bool(seed & 2)}
    ranked = rank_rules(rules) + build_popular_rules(history) * options["fill_popular"]
    expected = [select_rules(ranked, set(basket), 8, options["allow_repeats"]) for basket in baskets]
    recommender = pickle.loads(pickle.dumps(rules.recommender(**options)))
    assert [recommender.recommend(basket, 8) for basket in baskets] == expected
    assert rules.recommend([], 8, **options).to_pylist() == expected[0]
    assert rules.recommend(baskets, 8, **options).to_pylist() == [
        {"basket": index} | row for index, rows in enumerate(expected) for row in rows
    ]
    use_tiny_budget(monkeypatch)
    assert sort_rows(fimjob.recommend(rules, baskets, 8, **options)) == sort_rows(
        {"basket": index, "rank": rank} | row for index, rows in enumerate(expected) for rank, row in enumerate(rows, 1)
    )


def test_each_basket_is_evaluated_with_the_rules_of_its_group(any_budget):
    def build_order_lines(baskets):
        rows = [(f"s{n % 3}", n, item, item.upper()) for n, basket in enumerate(baskets) for item in basket]
        return pd.DataFrame(rows, columns=["store", "order", "item", "name"])

    rng = random.Random(1)
    history, baskets = (generate_baskets(rng, list("abcdef"), 30) for _ in range(2))
    read_options = LONG_OPTIONS | {"group_by": "store"}
    rules = fimjob.rules(
        build_order_lines(history), where="store != s2", label_column="name", **read_options, **OPTIONS
    )
    popular_rules = build_popular_rules([basket for n, basket in enumerate(history) if n % 3 != 2])
    cases = [
        (rank_rules(rule for rule in rules if rule["store"] == f"s{n % 3}"), *case)
        for n, basket in enumerate(baskets)
        for case in hide_each_item([basket])
    ]
    assert list(fimjob.evaluate(rules, build_order_lines(baskets), 2, **read_options)) == [
        compute_expected_row("rules", cases, 2),
        compute_expected_row("popular", [(popular_rules, *case[1:]) for case in cases], 2),
    ]
    labels = {"antecedent_names": [], "consequent_names": [popular_rules[0]["consequent"][0].upper()]}
    assert (
        rules.recommend(["x"], 1, group="s2", fill_popular=True).to_pylist()
        == rules.recommender(fill_popular=True).recommend(["x"], 1, group="s2")
        == [{"store": "s2"} | popular_rules[0] | labels]
    )


@pytest.mark.parametrize(
    ("window", "options", "group_by"),
    [
        ({"within": "2h"}, {}, ()),
        ({"next_baskets": 1}, {"allow_repeats": False, "fill_popular": True}, ()),
        ({"next_baskets": 2}, {}, "store"),
    ],
)
def test_rules_with_a_window_are_evaluated_on_the_hidden_window(window, options, group_by, any_budget):
    def iter_cases(orders):
        """Yield (store or None, basket, window) for each complete window."""
        for store in (0, 1) if group_by else (None,):
            group = [order for order in orders if store in (None, order.store)]
            for codes in build_windows(group, max(order.hour for order in orders), **window):
                yield store, *({code // 2 for code in codes if code % 2 == side} for side in (0, 1))

    history, orders = (generate_orders(np.random.default_rng(seed), 90, 6, 2) for seed in (0, 1))
    read_options = COLUMNS | {"group_by": group_by}
    rules = fimjob.rules(to_table(history), min_count=3, min_confidence=0.2, **window, **read_options)
    popular_rules = build_popular_rules([items for *_, items in iter_cases(history)])
    fallback_rules = popular_rules if options.get("fill_popular") else []
    cases = [
        (rank_rules(rule for rule in rules if rule.get("store") == store) + fallback_rules, basket, hidden)
        for store, basket, hidden in iter_cases(orders)
        if hidden
    ]
    allow_repeats = options.get("allow_repeats", True)
    assert list(fimjob.evaluate(rules, to_table(orders), 2, **options, **read_options)) == [
        compute_expected_row("rules", cases, 2, allow_repeats),
        compute_expected_row("popular", [(popular_rules, *case[1:]) for case in cases], 2, allow_repeats),
    ]


def test_rules_with_a_window_allow_repeats_by_default_and_need_their_columns():
    orders = to_table(generate_orders(np.random.default_rng(0), 60, 3, 1))
    rules = fimjob.rules(orders, min_count=1, min_confidence=0, next_baskets=1, **COLUMNS)
    for options in ({}, {"allow_repeats": False}):
        expected = select_rules(rank_rules(rules), {2}, 5, allow_repeats=not options)
        assert rules.recommend([2], **options).to_pylist() == rules.recommender(**options).recommend([2]) == expected
        assert ([2] in [rule["consequent"] for rule in expected]) == (not options)
    assert fimjob.evaluate(rules, orders, **COLUMNS).summary["distinctItems"] == 4
    with pytest.raises(InvalidInput, match="need customer_column and time_column"):
        fimjob.evaluate(rules, [[2, 10]])
    with pytest.raises(InvalidInput, match="customer_column only for rules with a window"):
        fimjob.evaluate(fimjob.rules([[2, 10]], top_k=1), orders, **COLUMNS)
    with pytest.raises(InvalidInput, match="no use for time_column"):
        fimjob.recommend(rules, orders, **COLUMNS | {"customer_column": None})


def test_popular_items_follow_exclude_and_consequent_but_not_the_threshold():
    history = [["bag", "tea", "jam"]] * 3 + [["bag", "bun"]]

    def get_filled_items(**options):
        rules = fimjob.rules(history, min_count=3, min_confidence=0, **options)
        return [row["consequent"][0] for row in rules.recommender(fill_popular=True).recommend([])]

    assert get_filled_items(exclude="bag") == ["jam", "tea", "bun"]
    assert get_filled_items(consequent=["tea", "bag"]) == ["bag", "tea"]


def test_popular_items_of_rules_with_a_baseline_are_counted_in_all_baskets():
    lines = pd.DataFrame({"order": [1, 1, 2, 2, 3, 4], "item": list("ababac")})
    rules = fimjob.rules(lines, baseline="order < 2", min_count=1, min_confidence=0, **LONG_OPTIONS)
    [row] = rules.recommender(fill_popular=True).recommend([], 1)
    assert (row["consequent"], row["count"], row["support"]) == (["a"], 3, 0.75)


@pytest.mark.filterwarnings("ignore:the result is empty")
def test_a_result_without_rules_is_evaluated_and_filled():
    rules = fimjob.rules([["a"], ["a"], ["b"]], min_count=1, min_confidence=0)
    assert [row["hit_rate"] for row in fimjob.evaluate(rules, [["a", "x"]], 1)] == [0, 0.5]
    assert rules.recommend(["a"], fill_popular=True)["consequent"].to_pylist() == [["b"]]


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.arrow", "out.csv", "out.jsonl", "out.xlsx"])
def test_stored_evaluations_and_filled_rows_open_again(history, name, tmp_path):
    expected = [pytest.approx(row) for row in fimjob.evaluate("rules", "new.dat", 2)]
    fimjob.evaluate("rules", "new.dat", 2, output=name)
    assert (fimjob.open(name).kind, list(fimjob.open(name))) == ("evaluation", expected)
    if name != "out":
        (tmp_path / f"copy-{name}").write_bytes((tmp_path / name).read_bytes())
        assert list(fimjob.open(f"copy-{name}")) == expected
    fimjob.rules(history, output=f"rules-{name}", min_count=4, min_confidence=0.7, measures=["confidence", "cosine"])
    fimjob.recommend(f"rules-{name}", [["x"]], 2, fill_popular=True, output=f"filled-{name}")
    assert [(row["antecedent"], row["consequent"], row["cosine"]) for row in fimjob.open(f"filled-{name}")] == [
        ([], rule["consequent"], None) for rule in build_popular_rules(history)[:2]
    ]


def test_the_command_and_a_manifest_give_the_rows_of_python(history, tmp_path, monkeypatch):
    monkeypatch.setattr("fimjob.runtime.process.prepare_process", lambda job, listener: None)
    spec = "{input: {path: new.dat}, evaluate: {rules: rules, n: 2, fillPopular: true}, output: {path: second}}"
    (tmp_path / "job.yaml").write_text(f"apiVersion: fimjob.dev/v1alpha1\nkind: FIMJob\nspec: {spec}\n")
    assert "2 methods in first" in CliRunner().invoke(cli, "evaluate rules new.dat -n 2 --fill-popular -o first").stderr
    assert CliRunner().invoke(cli, "run job.yaml").exit_code == 0
    expected = list(fimjob.evaluate("rules", "new.dat", 2, fill_popular=True))
    assert list(fimjob.open("first")) == list(fimjob.open("second")) == expected
    assert from_spec({"input": {"path": "new.dat"}, "evaluate": {"rules": "rules", "false": 3}}).evaluate.n == 3


@markers.require_unix("pods, which run on Linux only")
def test_two_workers_give_the_rows_of_one_process(history, tmp_path, monkeypatch):
    (tmp_path / "new.dat").write_text((tmp_path / "new.dat").read_text() * 200)
    expected = list(fimjob.evaluate("rules", "new.dat", 2, fill_popular=True))
    evaluate = {"rules": "rules", "n": 2, "fillPopular": True}
    job = from_spec({"input": {"path": "new.dat"}, "evaluate": evaluate, "output": {"path": "out"}})
    use_tiny_budget(monkeypatch, threads=1)
    encode_tasks(monkeypatch)
    with start_worker_pool(create_credentials(), 2) as pool:
        summary = execute(job, worker_pool=pool)
    assert list(fimjob.open("out")) == expected
    assert len(summary.workers) == 2


def test_a_summary_without_popular_items_falls_back_to_its_top_items(history, tmp_path):
    """Releases up to 0.3.1 wrote only `topItems`."""
    expected = list(fimjob.evaluate("rules", "new.dat", 3, fill_popular=True))
    path = tmp_path / "rules/_summary.json"
    summary = json.loads(path.read_text())
    del summary["popularItems"], summary["ranking"]
    path.write_text(json.dumps(summary))
    assert list(fimjob.evaluate("rules", "new.dat", 3, fill_popular=True)) == expected
    path.write_text(json.dumps(summary | {"topItems": summary["topItems"][:2]}))
    with pytest.warns(UserWarning, match="lists only 2 popular items, which is fewer than n=3"):
        fimjob.evaluate("rules", "new.dat", 3)


def test_a_frame_of_rules_has_no_popular_items(history):
    frame = fimjob.open("rules").to_pandas()
    with pytest.warns(UserWarning, match="method .?popular.? is omitted"):
        assert list(fimjob.evaluate(frame, "new.dat")) == list(fimjob.evaluate("rules", "new.dat"))[:1]
    with pytest.raises(InvalidInput, match="fill_popular needs the item counts"):
        fimjob.recommend(frame, "new.dat", fill_popular=True)


def test_invalid_evaluations_are_rejected(history):
    with pytest.raises(InvalidInput, match="none of 2 baskets has two items"):
        fimjob.evaluate("rules", [["a"], ["b", "b"]])
    with pytest.raises(InvalidInput, match="FIMI text has no place"):
        fimjob.evaluate("rules", "new.dat", output="out.txt")
    with pytest.raises(InvalidInput, match="holds evaluation"):
        fimjob.recommend(fimjob.evaluate("rules", "new.dat"), "new.dat")


# From "tea", "milk" has the higher confidence, and "lemon" the higher lift and leverage.
TEA_BASKETS = [["tea", "milk"]] * 4 + [["tea", "lemon"]] * 3 + [["milk"]] * 2 + [["bun"]] * 3
THRESHOLDS = {"min_count": 1, "min_confidence": 0}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (THRESHOLDS, "milk"),
        (THRESHOLDS | {"sort_by": "lift"}, "lemon"),
        (THRESHOLDS | {"measures": ["lift"]}, "lemon"),
        ({"top_k": 4}, "milk"),
        ({"top_k": 4, "sort_by": "leverage"}, "lemon"),
    ],
)
def test_rules_rank_by_the_given_sort_by_or_else_by_confidence(options, expected, tmp_path):
    rules = fimjob.rules(TEA_BASKETS, output=tmp_path / "rules.csv", **options)
    assert rules.recommender().recommend(["tea"], 1)[0]["consequent"] == [expected]


def test_top_per_antecedent_ranks_by_confidence():
    rules = fimjob.rules(TEA_BASKETS, antecedent="tea", top_per_antecedent=1, **THRESHOLDS)
    assert [rule["consequent"] for rule in rules] == [["milk"]]
