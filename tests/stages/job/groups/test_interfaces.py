"""Grouped jobs through the public interfaces: layouts, errors, stored results, commands and multiple workers."""

import csv
import io
import os
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import fimjob
from fimjob.cli.group import cli
from fimjob.errors import InvalidInput, TooManyResults
from fimjob.runtime.execute import execute
from fimjob.spec.loading.options import build_job
from tests.cluster.loopback import create_credentials, start_worker_pool
from tests.report.page_data import read_page_rows
from tests.runtime import harness
from tests.stages.job.groups.test_equivalence import LONG_OPTIONS, assert_same_rows, generate_sales, mine_each_group

BY_STORE = LONG_OPTIONS | {"group_by": "store"}
ORDERS = "examples/orders.csv --basket-column order_id --item-column product --group-by store"


def make_order_lines(**baskets_by_store):
    rows = [
        {"store": store, "order": order, "product": item}
        for store, baskets in baskets_by_store.items()
        for order, basket in enumerate(baskets)
        for item in basket
    ]
    return pa.Table.from_pylist(rows)


def get_counts(result):
    return {(row["store"], "".join(row["items"])): row["count"] for row in result}


@pytest.fixture
def run_command_line(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    monkeypatch.setattr("fimjob.runtime.process.prepare_process", lambda job, listener: None)
    return lambda line: CliRunner().invoke(cli, shlex.split(line.replace(os.sep, "/")), catch_exceptions=False)


def test_min_support_and_min_count_both_apply():
    data = make_order_lines(small=["ab", "a"], large=["ab", "ab", "a", "a", "a", "a"])
    result = fimjob.itemsets(data, min_support=0.5, min_count=2, **BY_STORE)
    assert get_counts(result) == {("small", "a"): 2, ("large", "a"): 6}
    assert (result.summary["groups"], result.summary["minCount"], result.summary["baskets"]) == (2, 2, 8)


def test_a_group_of_lists_counts_its_empty_baskets():
    data = pa.table({"store": ["x", "x", "y", "z", None], "cart": [["a"], [], ["a"], [], ["a"]]})
    with pytest.warns(UserWarning, match="skipped 1 row with an empty item, key or group"):
        result = fimjob.itemsets(data, item_column="cart", group_by="store", min_count=1)
    assert {row["store"]: row["support"] for row in result} == {"x": 0.5, "y": 1}


def test_an_empty_result_has_the_columns_of_a_full_one():
    data = make_order_lines(x=["ab"], y=["ab"], z=["a", "b"])
    with pytest.warns(UserWarning, match="no group has a row"):
        empty = fimjob.rules(data, min_count=2, min_confidence=0, **BY_STORE)
    assert (len(empty), empty.schema) == (0, fimjob.rules(data, min_count=1, min_confidence=0, **BY_STORE).schema)


def test_only_an_item_that_no_group_has_gets_a_warning():
    with pytest.warns(UserWarning, match="'q' is not in the data") as warnings:
        fimjob.itemsets(
            make_order_lines(x=["ab"], y=["ac", "a"]), min_count=1, include=["b"], exclude=["q"], **BY_STORE
        )
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        (50, "in the group store='deep', there are more than 50 itemsets"),
        (65, "more than 65 itemsets together, and the group store='deep' has the most so far, 63"),
    ],
)
def test_max_results_names_the_group_that_passed_it(limit, message):
    with pytest.raises(TooManyResults, match=message):
        fimjob.itemsets(
            make_order_lines(x=["ab"], deep=["abcdef"], y=["ab"]), min_count=1, max_results=limit, **BY_STORE
        )


def test_a_stray_line_without_a_store_is_skipped(tmp_path):
    (path := tmp_path / "export.csv").write_text("order,store,product\n1,x,a\n1,x,b\n2,y,a\n2,,b\n")
    with pytest.warns(UserWarning, match="skipped 1 row"):
        result = fimjob.itemsets(path, min_count=1, **BY_STORE)
    assert get_counts(result) == {("x", "a"): 1, ("x", "b"): 1, ("x", "ab"): 1, ("y", "a"): 1}


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("store", {"min_group_size": 3}, "no group has min_group_size=3 baskets; the largest has 2"),
        ("store", {"output": "result.txt"}, "FIMI text cannot store"),
        ("count", {}, "a result has a column 'count' already"),
        ("antecedent", {}, "a result has a column 'antecedent' already"),
        ("length", {}, "a result has a column 'length' already"),
    ],
)
def test_a_job_that_cannot_give_a_grouped_result_is_rejected(column, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = make_order_lines(x=["ab", "a"], y=["ab"]).rename_columns({"store": column})
    with pytest.raises(InvalidInput, match=message):
        fimjob.itemsets(data, min_count=1, group_by=column, **LONG_OPTIONS, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("output", ["folder", "x.parquet", "x.csv", "x.jsonl"])
@pytest.mark.parametrize("kind", ["itemsets", "pairs", "rules"])
def test_a_stored_result_opens_with_its_groups(kind, output, tmp_path):
    special_name = '=the "shop",\nby name'
    data = generate_sales([3, 3, 4, 9], 0).rename_columns({"region": special_name})
    data = data.set_column(
        0, special_name, pa.array([{"n": "=1+1", "s": "007"}[cell] for cell in data[special_name].to_pylist()])
    )
    options = LONG_OPTIONS | {"group_by": [special_name, "store"], "min_count": 1, "label_column": "name"}
    options |= {"min_confidence": 0.5} if kind == "rules" else {}
    expected = list(getattr(fimjob, kind)(data, **options))
    getattr(fimjob, kind)(data, output=tmp_path / output, **options)
    opened = fimjob.open(tmp_path / output)
    assert (opened.kind, opened.schema.names[:2]) == (kind, [special_name, "store"])
    assert_same_rows(opened, expected)
    assert {row[special_name] for row in expected} == {"=1+1", "007"}


def test_show_and_report_pick_and_name_groups(run_command_line, tmp_path):
    assert run_command_line(f"rules {ORDERS} --min-support 2% --min-confidence 0.4 -o {tmp_path}/rules").exit_code == 0
    rules = list(fimjob.open(tmp_path / "rules"))
    shown = run_command_line(f"show {tmp_path}/rules --where 'store = Harbour' -n 5000")
    rows = list(csv.DictReader(io.StringIO(shown.stdout)))
    assert [row["store"] for row in rows] == [row["store"] for row in rules if row["store"] == "Harbour"] != []
    assert f"groups: {len({row['store'] for row in rules})}" in shown.stderr
    first = next(csv.DictReader(io.StringIO(run_command_line(f"show {tmp_path}/rules --sort-by store").stdout)))
    assert first["store"] == min(row["store"] for row in rules)
    assert run_command_line(f"report {tmp_path}/rules -o {tmp_path}/page.html").exit_code == 0
    assert sorted(store for [store], *_ in read_page_rows(tmp_path / "page.html")) == sorted(
        row["store"] for row in rules
    )


def test_a_basket_gets_the_recommendations_of_its_own_group():
    rules = fimjob.rules(make_order_lines(x=["ab", "ab"], y=["ac", "ac"]), min_count=2, min_confidence=1, **BY_STORE)
    assert [rules.recommend(["a"], group=store)["consequent"].to_pylist() for store in "xy"] == [[["b"]], [["c"]]]


def test_the_plan_counts_the_groups_and_describes_the_largest(run_command_line, tmp_path):
    pq.write_table(make_order_lines(x=["ab"], y=["ab"] * 3, z=["abc"] * 10), tmp_path / "lines.parquet")
    options = "--basket-column order --item-column product --group-by store --min-group-size 2 --min-support 50%"
    plan = " ".join(run_command_line(f"itemsets {tmp_path}/lines.parquet {options} --plan").stdout.split())
    assert "baskets 14 groups 3, of which 1 skipped baskets in a group 1 to 10, with a median of 3" in plan
    assert "largest group store='z', which the figures below describe minimum count 5 frequent items 3 of 3" in plan


def test_several_workers_give_the_rows_of_one_job_for_each_group(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "fimjob.runtime.execute.compute_budget", lambda *_, **__: replace(harness.make_budget(), task_bytes=1 << 19)
    )
    pq.write_table(
        table := generate_sales([*[3] * 12, 7000, 40, 700, 2], 0, has_text_items=True), tmp_path / "lines.parquet"
    )
    options = {"min_support": 0.1, "min_confidence": 0.3, "value_column": "cents", "label_column": "name"}
    group_options = {"group_by": ["region", "store"], "output": str(tmp_path / "out")}
    with start_worker_pool(create_credentials(), 3) as workers:
        execute(
            build_job("rules", str(tmp_path / "lines.parquet"), LONG_OPTIONS | options | group_options),
            worker_pool=workers,
        )
    assert_same_rows(fimjob.open(tmp_path / "out"), mine_each_group("rules", table, **options))


def test_groups_get_their_labels_when_those_of_all_groups_exceed_a_task():
    items = list(range(1200))
    stores = [item // 20 for item in items]
    table = pa.table({"store": stores, "order": [item // 2 for item in items], "product": items})
    labels = {item: f"{item:x<5000}" for item in items}
    result = fimjob.pairs(table, **BY_STORE, labels=labels, min_count=1, memory="256Mi").to_arrow()
    assert len(result) == 600
    for side in ("item_a", "item_b"):
        assert result[f"{side}_name"].to_pylist() == [labels[item] for item in result[side].to_pylist()]
