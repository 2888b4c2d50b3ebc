"""A result behaves the same in every file format, and its identifiers and text reach the reader unchanged."""

import csv
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import fimjob
from fimjob.errors import InvalidInput

pytestmark = pytest.mark.usefixtures("in_empty_directory")

# From "a", the rule to "b" has the higher confidence, and the rule to "c" the higher lift.
BASKETS = [["a", "b"]] * 3 + [["a", "c"]] * 2 + [["b"]] * 9
RULE_OPTIONS = {"min_count": 1, "min_confidence": 0}
FORMULA_BASKETS = [["-5% coupon", "'=quoted"]] * 2


def get_best_consequent(rules, **options):
    return rules.recommend(["a"], 1, **options)["consequent"].to_pylist()


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".xlsx", ".jsonl", ".txt"])
def test_stored_rules_rank_as_in_their_job(suffix):
    path = f"rules{suffix}"
    fimjob.rules(BASKETS, sort_by="confidence", output=path, **RULE_OPTIONS)
    assert get_best_consequent(fimjob.open(path)) == [["b"]]
    assert [row["consequent"] for row in fimjob.recommend(path, [["a"]], n=1)] == [["b"]]


def test_rules_that_show_saved_keep_their_ranking(run_cli):
    fimjob.rules(BASKETS, sort_by="confidence", output="rules", **RULE_OPTIONS)
    run_cli("show", "rules", "-o", "saved.csv")
    assert get_best_consequent(fimjob.open("saved.csv")) == [["b"]]


def test_rules_without_their_sidecar_warn_that_the_ranking_is_unknown():
    fimjob.rules(BASKETS, sort_by="lift", output="rules.csv", **RULE_OPTIONS)
    shutil.copy("rules.csv", "copy.csv")
    with pytest.warns(UserWarning, match="rank by confidence; set by"):
        assert get_best_consequent(fimjob.open("copy.csv")) == [["b"]]
    with pytest.warns(UserWarning, match="rank by confidence; set by"):
        fimjob.recommend("copy.csv", [["a"]])
    assert get_best_consequent(fimjob.open("copy.csv"), by="lift") == [["c"]]


def test_text_items_that_look_like_integers_keep_their_type():
    fimjob.pairs([["1", "2"]], min_count=1, item_type="text", output="pairs.csv")
    assert fimjob.open("pairs.csv").schema.field("item_a").type == pa.string()


def test_a_text_column_cannot_rank_recommendations():
    rules = pa.table({"antecedent": [["a"]], "consequent": [["b"]], "count": [1], "comment": ["good"]})
    with pytest.raises(InvalidInput, match=r"no column 'comment' to rank by; set by to a numeric one: count$"):
        fimjob.recommend(rules, [["a"]], by="comment")


def test_mlxtend_frames_have_the_supports_of_rows_with_count_zero():
    rows = pa.table({"antecedent": [["b"]], "consequent": [["c"]]})
    [row] = fimjob.score(rows, BASKETS, measures="all").to_mlxtend().to_dict("records")
    assert (row["antecedent support"], row["consequent support"], row["jaccard"]) == (12 / 14, 2 / 14, 0)
    with pytest.raises(InvalidInput, match="add antecedent_support and consequent_support"):
        fimjob.score(rows, BASKETS).to_mlxtend()


@pytest.mark.parametrize("output", [None, "rules.csv"])
def test_score_warns_when_the_mined_max_basket_size_is_omitted(output, recwarn):
    rules = fimjob.rules(BASKETS, max_basket_size=5, output=output, **RULE_OPTIONS)
    fimjob.score(output or rules, BASKETS, max_basket_size=5)
    assert not recwarn.list
    with pytest.warns(UserWarning, match="mined with max_basket_size=5"):
        fimjob.score(output or rules, BASKETS)


def test_labels_print_as_a_list_and_codes_without_separators():
    baskets = [[1127831, 2]] * 1000
    labels = {1127831: "Rye bread", 2: "Milk"}
    assert "  Milk, Rye bread  " in repr(fimjob.itemsets(baskets, min_count=1, min_length=2, labels=labels))
    text = repr(fimjob.rules(baskets, flat=True, **RULE_OPTIONS))
    assert "1127831" in text
    assert "1,127,831" not in text
    assert "1,000" in text


@pytest.mark.parametrize(
    ("escape_formulas", "expected"), [(True, {"'-5% coupon", "''=quoted"}), (False, {"-5% coupon", "'=quoted"})]
)
def test_escape_formulas_decides_the_apostrophe_in_files_and_pipes(run_cli, escape_formulas, expected):
    def parse_items(text):
        return {row["antecedent"] for row in csv.DictReader(text.splitlines())}

    fimjob.rules(FORMULA_BASKETS, flat=True, output="rules.csv", escape_formulas=escape_formulas, **RULE_OPTIONS)
    assert parse_items(Path("rules.csv").read_text()) == expected
    assert {row["antecedent"] for row in fimjob.open("rules.csv")} == set(FORMULA_BASKETS[0])

    flag = "--escape-formulas" if escape_formulas else "--no-escape-formulas"
    assert parse_items(run_cli("show", "rules.csv", flag).stdout) == expected
    run_cli("show", "rules.csv", "-o", "saved.csv", flag)
    assert parse_items(Path("saved.csv").read_text()) == expected
    assert {row["antecedent"] for row in fimjob.open("saved.csv")} == set(FORMULA_BASKETS[0])

    Path("in.jsonl").write_text('["-5% coupon", "\'=quoted"]\n' * 2)
    piped = run_cli("rules", "in.jsonl", "--min-count=1", "--min-confidence=0", "--flat", flag)
    assert parse_items(piped.stdout) == expected


def test_a_file_with_other_escaping_is_not_treated_as_this_jobs_result(shop_file):
    fimjob.pairs(shop_file, min_count=1, output="pairs.csv")
    with pytest.raises(InvalidInput, match="already exists"):
        fimjob.pairs(shop_file, min_count=1, output="pairs.csv", escape_formulas=False)


def test_groups_are_ranked_exactly_by_values_above_two_to_the_53():
    lines = [
        {"store": store, "order": f"{store}{item}", "item": item, "amount": 2**53 + item}
        for store in "ab"
        for item in (0, 1)
    ]
    columns = {"basket_columns": "order", "item_column": "item", "group_by": "store", "value_column": "amount"}
    result = fimjob.itemsets(pa.Table.from_pylist(lines), min_count=1, top_k=1, sort_by="value", **columns)
    assert [(row["store"], row["value"]) for row in result] == [("a", 2**53 + 1), ("b", 2**53 + 1)]
