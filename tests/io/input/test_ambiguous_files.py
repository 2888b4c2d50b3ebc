"""CLI tests on small files that a naive reader would turn into a plausible but wrong result."""

import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from mlxtend.frequent_patterns import apriori

import fimjob

CASES = Path(__file__).with_name("cases")
ORDERS = "--basket-column order --item-column product"


@pytest.fixture
def mine_case(run_command_line, tmp_path):
    """Return a function that runs a command line and returns the basket count and {itemset: count}."""
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)

    def run(line):
        cli_result = run_command_line(f"itemsets {line} -o sets --overwrite")
        assert cli_result.exit_code == 0, cli_result.output
        result = fimjob.open("sets")
        return result.summary["baskets"], {frozenset(row["items"]): row["count"] for row in result}

    return run


@pytest.fixture
def get_cli_error(run_command_line, mine_case):
    def run(line):
        cli_result = run_command_line(line)
        assert cli_result.exit_code == 2, cli_result.output
        return cli_result.output

    return run


def get_first_hint(message):
    return re.search(r"\n  if .*?: (--.*)", message)[1]


def test_a_survey_is_rejected_and_its_hint_selects_the_attributes_layout(mine_case, get_cli_error):
    baskets, itemset_counts = mine_case(
        "survey.csv --min-count 3 " + get_first_hint(get_cli_error("itemsets survey.csv --min-count 3"))
    )
    assert (baskets, len(itemset_counts), itemset_counts[frozenset({"food=good", "service=poor"})]) == (6, 7, 3)
    frame = pd.read_csv("survey.csv")
    with pytest.raises(fimjob.InvalidInput, match='layout="attributes"'):
        fimjob.itemsets(frame, min_count=3)
    assert {
        frozenset(row["items"]): row["count"] for row in fimjob.itemsets(frame, min_count=3, layout="attributes")
    } == itemset_counts


def test_headerless_votes_are_rejected_and_the_hint_selects_the_attributes_layout(mine_case, get_cli_error):
    message = get_cli_error("itemsets votes.csv --min-count 2")
    baskets, itemset_counts = mine_case(f"votes.csv --min-count 2 {get_first_hint(message)}")
    assert (baskets, len(itemset_counts), itemset_counts[frozenset({"1=left", "2=y"})]) == (6, 23, 3)
    assert "--layout one-hot" not in message and "--layout baskets" not in message
    assert "is a header" in get_cli_error("itemsets votes.csv --min-count 2 --layout one-hot --ignore-column 1")


@pytest.mark.parametrize(
    ("line", "baskets", "itemsets", "item", "count"),
    [
        ("r-row-names.csv --min-count 1", 6, 7, "pen", 5),
        ("python-lists.csv --layout list --item-column items --min-count 1", 3, 5, "milk", 3),
        ("header-like-rows.csv --layout one-hot --header --min-count 1", 4, 3, 1, 3),
        (
            "two-item-columns.csv --basket-column order --item-column product --attribute-column day --min-count 2",
            3,
            4,
            "day=Mon",
            2,
        ),
        (f"two-item-columns.csv {ORDERS} --item-column day --min-count 2", 3, 4, "Mon", 2),
        ("sim-nao.csv --layout one-hot --ignore-column id --min-count 2 --present sim", 4, 3, "bolo", 3),
        (
            f"day-first.csv {ORDERS} --min-count 1 --where 'day >= 2024-01-01' --date-format %d-%m-%Y",
            1,
            3,
            "ink",
            1,
        ),
        (
            f"status-on-first-line.csv {ORDERS} --min-count 1 --basket-where 'status = paid'",
            2,
            3,
            "ink",
            2,
        ),
    ],
)
def test_a_case_gives_the_expected_counts(mine_case, line, baskets, itemsets, item, count):
    basket_count, itemset_counts = mine_case(line)
    assert (basket_count, len(itemset_counts), itemset_counts[frozenset([item])]) == (baskets, itemsets, count)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "status-on-first-line.csv --basket-column order --item-column product --where 'status = paid'",
            "--basket-where 'status = paid'",
        ),
        ("short-lines.csv --basket-column 1 --item-column 3", "line 1: expected 3 values but found 1"),
        ("ratings.csv", "--basket-column COLUMN --item-column COLUMN"),
        ("shop-export.csv", "--basket-column COLUMN --item-column COLUMN"),
        ("sim-nao.csv --layout one-hot --ignore-column id", "if 'sim' means present, set --present sim"),
        ("header-like-rows.csv --layout one-hot", "set --header or --no-header"),
        ("day-first.csv --basket-column order --item-column product --where 'day >= 2024-01-01'", "set --date-format"),
    ],
)
def test_an_ambiguous_case_reports_its_cause_and_guesses_no_column(get_cli_error, line, cause):
    message = get_cli_error(f"itemsets {line} --min-count 1")
    # A suggested command is quoted for the user's shell.
    assert (cause.replace("'status = paid'", '"status = paid"') if sys.platform == "win32" else cause) in message
    assert not re.search(r"--(item|basket|ignore)-column (?!COLUMN|takes)", message.partition("Error")[2])


@pytest.mark.parametrize("kind", ["itemsets", "pairs", "rules --min-confidence 0.1"])
@pytest.mark.parametrize("output", ["found", "found.parquet", "found.csv", "found.jsonl", "found.txt"])
def test_a_result_is_not_mined_as_baskets(run_command_line, get_cli_error, kind, output):
    assert run_command_line(f"{kind} baskets.csv --min-count 1 -o {output}").exit_code == 0
    assert "in one step" in get_cli_error(f"rules {output} --min-count 1 --min-confidence 0.1")


def test_a_result_in_python_points_to_the_one_step_call():
    path = CASES / "baskets.csv"
    result = fimjob.itemsets(path, min_count=1)
    mlxtend_itemsets = apriori(pd.DataFrame({"pen": [True, True], "ink": [True, False]}), 0.1, use_colnames=True)
    for data in (result, result.to_pandas(), result.to_polars(), result.to_arrow(), mlxtend_itemsets):
        with pytest.raises(fimjob.InvalidInput, match=r"fimjob\.rules\(baskets"):
            fimjob.rules(data, min_count=1, min_confidence=0.1)
    [rule] = fimjob.rules(path, min_count=3, min_confidence=0.1, consequent="ink")
    assert (rule["count"], rule["confidence"]) == (3, 0.75)
    assert fimjob.itemsets(mlxtend_itemsets, layout="list", item_column="itemsets", min_count=1).summary["baskets"] == 3


@pytest.mark.parametrize(
    "repeated_flags",
    ["--min-count 1 --min-count 2", "--min-count 1 -o a --output b", "--min-count 1 --header --no-header"],
)
def test_an_option_with_one_value_is_rejected_when_given_twice(get_cli_error, repeated_flags):
    assert "takes one value, but is given 2 times" in get_cli_error(f"pairs baskets.csv {repeated_flags}")


def test_a_key_that_a_manifest_gives_twice_is_rejected(get_cli_error):
    spec = "spec:\n  input: {path: baskets.csv}\n  pairs: {minCount: 1, minCount: 2}\n"
    Path("job.yaml").write_text(f"apiVersion: fimjob.dev/v1alpha1\nkind: FIMJob\n{spec}")
    assert "minCount is given 2 times" in get_cli_error("run job.yaml")


def test_a_job_that_is_left_with_no_basket_replaces_nothing(mine_case, get_cli_error):
    line = "day-first.csv --basket-column order --item-column product --min-count 1"
    before = mine_case(line)
    assert "no baskets; --where dropped 3 rows" in get_cli_error(
        f"itemsets {line} --where 'order > 5' -o sets --overwrite"
    )
    assert len(fimjob.open("sets")) == len(before[1]) == 3


@pytest.mark.parametrize("text", ["", "\n\n", "order,product\n"])
def test_an_input_without_baskets_is_invalid_input(get_cli_error, text):
    Path("empty.csv").write_text(text)
    assert "has no baskets" in get_cli_error(
        "pairs empty.csv --basket-column order --item-column product --min-count 1"
    )


def test_did_you_mean_prefers_the_name_that_starts_identically(get_cli_error):
    Path("x.csv").write_text("Item,Time,Order\ntea,1,1\n")
    assert "did you mean Item?" in get_cli_error("pairs x.csv --basket-column Order --item-column Itme --min-count 1")


LABELED_LINES = pd.DataFrame(
    {"order": [1, 1, 2, 2, 3, 3], "sku": [10, 30, 11, 30, 10, 40], "name": ["Bag", "Tea", "Bag", "Tea", "Bag", "Jam"]}
)
BY_CODE = {"basket_columns": "order", "item_column": "sku", "label_column": "name", "min_count": 1}


def test_a_label_matches_all_its_item_codes():
    assert sorted(row["items"] for row in fimjob.itemsets(LABELED_LINES, exclude="Bag", **BY_CODE)) == [[30], [40]]
    assert {
        row["consequent"][0] for row in fimjob.rules(LABELED_LINES, consequent="Bag", min_confidence=0, **BY_CODE)
    } == {
        10,
        11,
    }
    assert len(fimjob.pairs(LABELED_LINES, include="Tea", **BY_CODE)) == 2
    with pytest.raises(fimjob.InvalidInput, match="'Bag' stands for the items '10', '11'"):
        fimjob.pairs(LABELED_LINES, include="Bag", **BY_CODE)


def test_many_rare_items_get_one_warning():
    with pytest.warns(UserWarning, match="30 items are below the threshold") as warnings:
        fimjob.rules([[0, 1, n] for n in range(2, 32)], min_count=2, min_confidence=0.5, antecedent=range(32))
    assert len(warnings) == 1


@pytest.mark.parametrize("lazy", [False, True])
def test_a_polars_column_of_128_bits_may_be_unused_or_a_key(lazy):
    frame = pl.DataFrame(
        {"order": [1, 1, 2], "item": ["a", "b", "a"], "id": pl.Series([2**99, 2**99, 5], dtype=pl.Int128)}
    )
    for key in ("order", "id"):
        assert (
            len(fimjob.itemsets(frame.lazy() if lazy else frame, basket_columns=key, item_column="item", min_count=1))
            == 3
        )


def test_rows_that_are_also_empty_in_the_ignored_columns_are_blank(mine_case):
    baskets, itemset_counts = mine_case("blank-tail.csv --layout one-hot --ignore-column time --min-count 1")
    assert (baskets, itemset_counts[frozenset({"tea", "bun"})]) == (4, 2)


@pytest.mark.parametrize(
    ("line", "header_rows", "itemset_count", "itemset", "count"),
    [
        ("typed.tab --min-support 50%", 3, 5, {"side=left", "q1=y"}, 3),
        (
            "two-headers.csv --ignore-column id --min-count 4",
            2,
            4,
            {"Do you cook?=Yes", "Which fruit do you buy?=Apple"},
            4,
        ),
    ],
)
def test_a_header_of_several_rows_needs_header_rows(
    mine_case, get_cli_error, line, header_rows, itemset_count, itemset, count
):
    assert "set --header-rows to the number" in get_cli_error(f"itemsets {line} --layout attributes")
    baskets, itemset_counts = mine_case(f"{line} --layout attributes --header-rows {header_rows}")
    assert (baskets, len(itemset_counts), itemset_counts[frozenset(itemset)]) == (6, itemset_count, count)


def test_a_size_column_stops_and_its_hint_gives_the_values_after_it(mine_case, get_cli_error):
    message = get_cli_error("itemsets events.txt --min-count 3")
    assert "column 3 is the number of values after it" in message
    expected = {frozenset({70}): 5, frozenset({80}): 4, frozenset({90}): 3, frozenset({70, 80}): 3}
    assert mine_case(f"events.txt --min-count 3 {get_first_hint(message)}") == (7, expected)


def test_spmf_utilities_are_rejected_with_negative_values_and_single_items(get_cli_error):
    assert "SPMF sequences or utilities" in get_cli_error("itemsets negative-utility.txt --min-count 2")


def test_nested_lists_without_quotes_are_flattened(mine_case):
    _, itemset_counts = mine_case("nested.tsv --item-column choices --item-separator , --min-count 2")
    assert {tuple(sorted(items)): count for items, count in itemset_counts.items()} == {
        ("Rice",): 3,
        ("Beans",): 2,
        ("Red sauce",): 2,
        ("Beans", "Rice"): 2,
        ("Red sauce", "Rice"): 2,
    }


def test_a_decoding_error_recommends_no_single_encoding(mine_case, get_cli_error):
    line = "cp1251.csv --basket-column 1 --item-column 2 --min-count 2"
    message = get_cli_error(f"itemsets {line}")
    assert "line 1" in message and "set --encoding to the one that it was saved in" in message
    assert mine_case(f"{line} --encoding cp1251")[1][frozenset({"хлеб", "чай"})] == 2
