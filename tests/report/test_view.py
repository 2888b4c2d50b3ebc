"""Views of results with many row groups, against plain Python."""

import json
import math
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.report.distributions import count_pairs_by_confidence, count_rows_by_length
from fimjob.report.view import View

NUMBERS = [-(2**40), -3, 0, 2, 7, 10, 256, 2**33]
TEXT_ITEMS = ["007", "7", "a", "a b", "a,b", "ab", "b", "é"]


def store_result(directory, kind, rows, **summary):
    """Write `rows` as a result of three parts with seven rows per row group, and open it."""
    table = pa.Table.from_pylist(rows)
    parts = [f"part-{index}.parquet" for index in range(3)]
    for index, part in enumerate(parts):
        pq.write_table(table[index * len(rows) // 3 : (index + 1) * len(rows) // 3], directory / part, row_group_size=7)
    defaults = {"formatVersion": 1, "kind": kind, "baskets": 999, "rows": len(rows), "minCount": 3, "parts": parts}
    (directory / "_summary.json").write_text(json.dumps(defaults | summary))
    return fimjob.open(directory)


@pytest.fixture(params=[NUMBERS, TEXT_ITEMS], ids=["integers", "text"])
def rules(request, tmp_path):
    rng = random.Random(0)

    def generate_rule():
        consequent, *antecedent = rng.sample(request.param, rng.randint(2, 5))
        return {
            "antecedent": sorted(antecedent),
            "consequent": [consequent],
            "consequent_names": [rng.choice([f"name of {consequent}", None])],
            "count": rng.randint(3, 12),
            "lift": rng.random() * 4,
            "conviction": rng.choice([None, math.inf, rng.random()]),
        }

    rows = [generate_rule() for _ in range(200)]
    return store_result(tmp_path, "rules", rows), rows


def get_length(row):
    return len(row["antecedent"]) + len(row["consequent"])


@pytest.mark.parametrize("n", [1, 30, 500])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("column", ["count", "lift", "conviction", "antecedent", "length"])
def test_the_best_rows_are_those_of_a_stable_sort_with_nulls_last(rules, column, reverse, n):
    result, rows = rules
    key = get_length if column == "length" else lambda row: row[column]
    non_null_rows = sorted(
        (row for row in rows if key(row) is not None), key=key, reverse=(column == "antecedent") == reverse
    )
    expected = non_null_rows + [row for row in rows if key(row) is None]
    assert View(result.data, column, reverse).select_top(n).rows.to_pylist() == expected[:n]


@pytest.mark.parametrize(
    ("filters", "predicate"),
    [
        ({"where": ("lift>2", "count <= 9")}, lambda row, items: row["lift"] > 2 and row["count"] <= 9),
        ({"where": ("lift < 110%",)}, lambda row, items: row["lift"] < 1.1),
        ({"where": ("length = 3",)}, lambda row, items: len(items) == 3),
        ({"where": ("conviction != inf",)}, lambda row, items: row["conviction"] != math.inf),
        ({"where": ("conviction >= 0",)}, lambda row, items: row["conviction"] is not None),
        ({"include": ("7",)}, lambda row, items: "7" in items),
        ({"include": ("007",)}, lambda row, items: "007" in items),
        ({"include": ("e\u0301", "a")}, lambda row, items: {"é", "a"} <= items),
        ({"include": ("-3",), "exclude": ("256",)}, lambda row, items: "-3" in items and "256" not in items),
        ({"include": ("name of 7",)}, lambda row, items: row["consequent_names"] == ["name of 7"]),
    ],
)
def test_filters_keep_exactly_the_rows_that_pass(rules, filters, predicate):
    result, rows = rules
    selected_rows = [
        row for row in rows if predicate(row, {str(item) for item in row["antecedent"] + row["consequent"]})
    ]
    view = View(result.data, **filters)
    best = view.select_top(10)
    assert best.match_count == len(selected_rows)
    assert best.rows.to_pylist() == sorted(selected_rows, key=lambda row: -row["lift"])[:10]
    lengths = list(map(get_length, selected_rows))
    assert count_rows_by_length(view) == {size: lengths.count(size) for size in lengths}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort_by": "lfit"}, "choose from antecedent, .*lift"),
        ({"where": ("support > 1",)}, "cannot test 'support'; choose from count, lift, conviction, length"),
        ({"where": ("antecedent = 7",)}, "`include`"),
        ({"where": ("lift > high",)}, "high"),
        ({"where": ("lift",)}, "lift"),
    ],
)
def test_an_invalid_option_is_rejected_with_the_choices(rules, options, message):
    with pytest.raises(InvalidInput, match=message):
        View(rules[0].data, **options).select_top()


@pytest.mark.parametrize(
    ("options", "levels"), [({}, [0, 0.25, 0.5, 0.8, 0.85, 0.9, 0.95]), ({"minConfidence": 0.85}, [0.85, 0.9, 0.95])]
)
def test_pairs_are_counted_at_each_count_and_confidence_that_the_job_kept(tmp_path, options, levels):
    rng = random.Random(0)
    rows = [
        {"item_a": a, "item_b": 0, "count": rng.choice([3, 9, 10, 100, 999]), "confidence": rng.randint(1, 20) / 20}
        for a in range(300)
    ]
    rows = [row for row in rows if row["confidence"] >= levels[0]]
    expected = {
        floor: [sum(row["count"] >= floor and row["confidence"] >= level for row in rows) for level in levels]
        for floor in (3, 10, 100)
    }
    assert count_pairs_by_confidence(View(store_result(tmp_path, "pairs", rows, job={"pairs": options}).data)) == (
        levels,
        expected,
    )


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (fimjob.rules, {"top_k": 20}),
        (fimjob.pairs, {"max_lift": 1, "min_expected": 1}),
        (fimjob.pairs, {"max_lift": 1, "min_expected": 1, "sort_by": "lift"}),
    ],
)
def test_a_ranked_result_is_shown_in_its_own_order_even_if_its_ranking_is_no_column(tmp_path, job, options):
    rng = random.Random(0)
    (tmp_path / "in.dat").write_text("".join(f"{' '.join(rng.sample('abcdefgh', 2 + n % 3))}\n" for n in range(99)))
    view = View((result := job(tmp_path / "in.dat", output=tmp_path / "out", **options)).data)
    assert view.order == options.get("sort_by", "leverage")
    assert view.select_top().rows.to_pylist() == list(result)
    assert View(result.data, where=("count > 9",)).select_top().rows.to_pylist() == [
        row for row in result if row["count"] > 9
    ]
