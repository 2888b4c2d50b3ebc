"""How a job with a window reads times and customers, and combines with other options."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import fimjob
from fimjob.plan.memory import Budget

pytestmark = pytest.mark.usefixtures("in_empty_directory")

COLUMNS = {"basket_columns": "order", "item_column": "item", "customer_column": "customer", "time_column": "time"}
ALL_RULES = {"min_count": 1, "min_confidence": 0}
LINES = "order,customer,time,item\n1,a,2026-01-01,printer\n2,a,2026-01-03,ink\n3,b,2026-01-01,printer\n"


def write_lines(text):
    Path("lines.csv").write_text(text)
    return "lines.csv"


def create_orders(times):
    """Return three orders of one customer, with the items x, y and z."""
    return pa.table({"order": [1, 2, 3], "customer": [7] * 3, "time": times, "item": list("xyz")})


def list_rules(data, **options):
    result = fimjob.rules(data, flat=True, **ALL_RULES | COLUMNS | options)
    return sorted((row["antecedent"], row["consequent"]) for row in result)


@pytest.mark.parametrize(
    ("times", "options"),
    [
        ([date(2026, 1, 2), date(2026, 1, 3), date(2026, 1, 1)], {}),
        (pa.array([2, 3, 1], pa.timestamp("s", "Asia/Tokyo")), {}),
        (pa.array([2001, 3001, 1001], pa.timestamp("ns")), {}),
        (["2026-01-01 09:30", "2026-01-01T09:30:00.123456789", "2026-01-01"], {}),
        (["2026-01-01 08:00:00Z", "2026-01-01 07:00:00 -0200", "2026-01-01T09:00+02:00"], {}),
        (["1/2/2026", "1/10/2026", "31/1/2026"], {"date_format": "%d/%m/%Y"}),
        ([20260102, 20260103, 20260101], {"date_format": "%Y%m%d"}),
        ([10, 11, 9], {}),
        (["10", "11", "9"], {}),
        ([10.0, 11.0, 9.0], {}),
    ],
)
def test_times_of_any_type_order_the_baskets(times, options):
    assert list_rules(create_orders(times), next_baskets=1, **options) == [("x", "y"), ("z", "x")]


@pytest.mark.parametrize("within", ["1d", "24h", "1440m"])
def test_a_window_includes_its_end_and_nothing_later(within):
    times = [datetime(2026, 1, 1), datetime(2026, 1, 2), datetime(2026, 1, 3, 0, 0, 1)]
    assert list_rules(create_orders(times), within=within) == [("x", "y")]


@pytest.mark.parametrize(
    ("cell", "problem"), [("", "is empty"), ("soon", "has 'soon'"), ("2026-02-30", "has '2026-02-30'")]
)
def test_a_missing_or_invalid_time_stops_the_job_with_its_row(cell, problem):
    path = write_lines(f"{LINES}4,b,2026-01-02,void\n5,b,{cell},ink\n6,b,2026-01-09,ink\n")
    with pytest.raises(fimjob.InvalidInput, match=f"lines.csv.*time_column.* {problem}.* row 5 "):
        list_rules(path, next_baskets=1, where="item != void")
    assert list_rules(path, next_baskets=1, where="order < 4") == [("printer", "ink")]


def test_baskets_without_a_customer_are_reported_and_still_end_the_input():
    path = write_lines(f"{LINES}4,,2026-01-08,ink\n")
    with pytest.warns(UserWarning, match="left out 1 basket with no value in customer_column"):
        result = fimjob.rules(path, within="7d", **ALL_RULES, **COLUMNS)
    assert [(row["count"], row["confidence"]) for row in result] == [(1, 0.5)]
    assert (result.summary["baskets"], result.summary["distinctItems"]) == (2, 2)
    assert result.summary["topItems"][0] == {"item": "printer", "count": 2}
    assert result.summary["popularItems"] == [{"item": "ink", "count": 1}]


def test_rows_of_baskets_break_ties_by_their_order():
    rows = pa.table({"customer": [1, 1, 1], "time": [5, 5, 4], "items": [["x"], ["y"], ["z"]]})
    assert list_rules(rows, basket_columns=(), item_column="items", next_baskets=1) == [("x", "y"), ("z", "x")]


def test_labels_levels_and_constraints_apply_to_both_sides():
    orders = create_orders([1, 2, 3]).append_column("store", pa.array(["s"] * 3))
    labels = pa.table({"item": list("xyz"), "name": ["X", "Y", "Z"], "shelf": ["a", "a", "b"]})
    options = {"next_baskets": 1, "labels": labels}
    assert list_rules(orders, level="shelf", **options) == [("a", "a"), ("a", "b")]
    assert list_rules(orders, same="shelf", **options) == [("x", "y")]
    assert list_rules(orders, different="shelf", **options) == [("y", "z")]
    for group_by in ((), "store"):
        result = fimjob.rules(
            orders, label_column="name", consequent="Z", group_by=group_by, **options, **ALL_RULES, **COLUMNS
        )
        assert [(row["antecedent_names"], row["consequent_names"]) for row in result] == [(["Y"], ["Z"])]


def test_an_item_on_both_sides_keeps_its_type_in_a_frame():
    orders = create_orders([1, 2, 3]).set_column(3, "item", pa.array([5, 5, 5], pa.int32()))
    result = fimjob.rules(orders, next_baskets=1, flat=True, **ALL_RULES, **COLUMNS)
    assert result.to_arrow().schema.field("consequent").type == pa.int32()
    assert result.to_pandas()[["antecedent", "consequent", "count"]].to_numpy().tolist() == [[5, 5, 2]]


def test_a_customer_that_exceeds_a_task_is_named(monkeypatch):
    monkeypatch.setattr("fimjob.runtime.execute.compute_budget", lambda *_, **__: Budget(1 << 20, 0, 0, 1, 1 << 20))
    rows = np.arange(10_000)
    orders = pa.table({"order": rows, "customer": ["guest"] * len(rows), "time": rows, "item": rows % 3})
    with pytest.raises(fimjob.NotEnoughMemory, match="the 10,000 baskets of the customer 'guest'"):
        list_rules(orders, next_baskets=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": "2w"}, "within must be .* not '2w'"),
        ({"within": "1d", "next_baskets": 1}, "set only one"),
        ({"within": "1d", "time_column": None}, "need time_column"),
        ({"next_baskets": 1, "customer_column": None}, "need customer_column"),
        ({}, "time_column needs"),
        ({"repeats": "only"}, 'repeats="only" needs'),
        ({"within": "1d", "include": "x"}, "include cannot be combined with within"),
        ({"within": "1d", "value_column": "price"}, "value_column cannot be combined"),
    ],
)
def test_invalid_options_are_rejected_before_reading(options, message):
    with pytest.raises(fimjob.InvalidInput, match=message):
        list_rules("absent.csv", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"within": "1d"}, 'within="1d" needs dates'), ({"next_baskets": 3}, "no customer has more than 3 baskets")],
)
def test_an_input_that_has_no_such_window_is_rejected(options, message):
    with pytest.raises(fimjob.InvalidInput, match=message):
        list_rules(create_orders([1, 2, 3]), **options)


def test_an_empty_result_names_the_window():
    orders = pa.table({"order": [1, 1, 2], "customer": [1] * 3, "time": [1, 1, 2], "item": list("xyz")})
    with pytest.warns(UserWarning, match="no rule with next_baskets=1 reaches min_count=1"):
        assert list_rules(orders, next_baskets=1, exclude="z") == []


@pytest.mark.parametrize(
    ("items", "side"), [("aaabcd", "in the windows"), ("bcdaaa", "in the baskets that have a complete window")]
)
def test_an_empty_result_names_the_side_without_a_frequent_item(items, side):
    orders = pa.table({"order": range(6), "customer": [1, 2, 3] * 2, "time": [1, 1, 1, 2, 2, 2], "item": list(items)})
    with pytest.warns(UserWarning, match=f"no rule with next_baskets=1 reaches min_count=3; no item does {side}"):
        assert list_rules(orders, next_baskets=1, min_count=3) == []


def test_a_warning_says_that_every_window_is_empty():
    times = [datetime(2026, 1, day) for day in (1, 2, 3)]
    orders = pa.table({"order": [1, 2, 3], "customer": [1] * 3, "time": times, "item": list("xyz")})
    with pytest.warns(UserWarning) as caught:
        assert list_rules(orders, within="1h") == []
    assert 'within="1h": every window is empty' in str(caught[0].message)


def test_repurchase_rates_need_no_other_pairs_within_max_results():
    order_ids = np.arange(2).repeat(40)
    orders = pa.table({"order": order_ids, "customer": 0 * order_ids, "time": order_ids, "item": [*range(40)] * 2})
    assert list_rules(orders, next_baskets=1, repeats="only", max_results=200) == [(item, item) for item in range(40)]


def test_a_time_that_is_filled_once_holds_for_its_basket():
    Path("lines.csv").write_text(
        "order,customer,time,item\n2,a,2026-01-03,ink\n2,,,pen\n1,,,desk\n1,a,2026-01-01,lamp\n"
    )
    expected = [("desk", "ink"), ("desk", "pen"), ("lamp", "ink"), ("lamp", "pen")]
    assert list_rules("lines.csv", next_baskets=1, max_length=2) == expected
    with Path("lines.csv").open("a") as file:
        file.write("3,a,,tea\n")
    with pytest.raises(fimjob.InvalidInput, match=r"lines\.csv.*time_column.* is empty.* row 5 "):
        list_rules("lines.csv", next_baskets=1)
