"""Item tables: accepted input types, labels, and the errors for invalid tables."""

import pandas as pd
import polars as pl
import pytest

import fimjob
from fimjob.errors import InvalidInput

BASKETS = [["tea", "jam"], ["coffee", "jam", "honey"], ["tea", "coffee"]]
KINDS = {"tea": "drink", "coffee": "drink", "jam": "spread", "honey": "spread"}
FRAME = pd.DataFrame({"item": list(KINDS), "kind": list(KINDS.values()), "size": ["250 g", None, "jar", "jar"]})
LINES = pd.DataFrame(
    [(order, item) for order, items in enumerate(BASKETS) for item in items], columns=["order", "item"]
)
LONG_OPTIONS = {"basket_columns": "order", "item_column": "item"}


def mine_counts(data, **options):
    return {tuple(row["items"]): row["count"] for row in fimjob.itemsets(data, min_count=1, **options)}


def mine_labels(data, **options):
    rows = fimjob.itemsets(data, min_count=1, max_length=1, **options)
    return {row["items"][0]: row["item_names"][0] for row in rows}


@pytest.mark.parametrize(
    "labels",
    [
        KINDS,
        {item: {"kind": kind, "other": 1} for item, kind in KINDS.items()},
        pd.Series(KINDS),
        pd.Series(KINDS, name="kind"),
        FRAME,
        FRAME.set_index("item"),
        FRAME.astype("category"),
        pl.from_pandas(FRAME),
    ],
)
def test_labels_may_be_a_dict_a_series_or_a_frame(labels):
    assert mine_counts(BASKETS, labels=labels, level="kind") == {("drink",): 3, ("spread",): 2, ("drink", "spread"): 2}
    assert mine_labels(BASKETS, labels=labels, label_column="kind") == KINDS


def test_a_dict_alone_gives_names_also_to_the_items_of_a_file(tmp_path):
    (path := tmp_path / "baskets.dat").write_text("1 2\n2\n")
    assert mine_labels(path, labels={1: "Tea", "2": "Jam"}) == {1: "Tea", 2: "Jam"}


def test_a_stored_result_is_not_treated_as_one_with_another_dict(tmp_path):
    (path := tmp_path / "baskets.dat").write_text("1 2\n2\n")
    for name in ("Tea", "Chai"):
        assert mine_labels(path, labels={1: name}, output=tmp_path / "out", overwrite=True)[1] == name


def test_several_columns_make_up_a_name_from_the_table_the_lines_or_both():
    expected = {"tea": "drink 250 g", "coffee": "drink", "jam": "spread jar", "honey": "spread jar"}
    columns = ["kind", "size"]
    assert mine_labels(BASKETS, labels=FRAME, label_column=columns) == expected
    assert mine_labels(LINES.merge(FRAME), label_column=columns, **LONG_OPTIONS) == expected
    assert (
        mine_labels(
            LINES.merge(FRAME[["item", "size"]]), labels=FRAME[["item", "kind"]], label_column=columns, **LONG_OPTIONS
        )
        == expected
    )


def test_with_a_level_the_names_are_those_of_the_levels():
    table = FRAME.assign(code=[1, 1, 2, 2])
    expected = {1: "drink", 2: "spread"}
    assert mine_labels(BASKETS, labels=table, level="code", label_column="kind") == expected
    assert (
        mine_labels(
            LINES.merge(table[["item", "code"]]), labels=FRAME, level="code", label_column="kind", **LONG_OPTIONS
        )
        == expected
    )


def test_the_items_of_the_attributes_layout_have_levels_too():
    answers = pd.DataFrame({"food": ["good", "great"], "bed": ["soft", "soft"]})
    with pytest.warns(UserWarning, match="left out 1 item .*'bed=soft'"):
        result = mine_counts(
            answers, layout="attributes", labels={"food=good": "fed", "food=great": "fed"}, level="mood"
        )
    assert result == {("fed",): 2}


@pytest.mark.parametrize(("data", "options"), [(BASKETS, {}), (LINES, LONG_OPTIONS)])
def test_items_without_a_level_are_reported_and_their_baskets_count(data, options):
    with pytest.warns(UserWarning, match="left out 3 items with no value in 'kind': 'coffee', 'jam', 'tea'"):
        result = fimjob.itemsets(data, labels={"honey": "spread", "jam": None}, level="kind", min_count=1, **options)
    assert list(result) == [{"items": ["spread"], "count": 1, "support": 1 / 3}]


def test_a_repeated_item_takes_its_one_non_null_cell():
    table = pd.concat([FRAME.assign(kind=None), FRAME, FRAME.assign(kind="")])
    assert mine_counts(BASKETS, labels=table, level="kind") == mine_counts(BASKETS, labels=KINDS, level="kind")


def test_an_item_with_two_levels_is_rejected():
    message = "'tea' has both 'drink' and 'herb' in the column 'kind'"
    table = pd.concat([FRAME, pd.DataFrame({"item": ["tea"], "kind": ["herb"]})])
    with pytest.raises(InvalidInput, match=message):
        mine_counts(BASKETS, labels=table, level="kind")
    with pytest.raises(InvalidInput, match=message):
        mine_counts(LINES.merge(table), level="kind", **LONG_OPTIONS)


def test_two_levels_are_found_in_different_files(tmp_path):
    for number, kind in enumerate(("drink", "herb")):
        (tmp_path / f"{number}.csv").write_text(f"order,item,kind\n{number},tea,{kind}\n")
    with pytest.raises(InvalidInput, match="'tea' has both 'drink' and 'herb'"):
        mine_counts(tmp_path, level="kind", **LONG_OPTIONS)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (BASKETS, {"labels": FRAME, "level": "kinds"}, "has no column 'kinds'; did you mean kind?"),
        (
            LINES,
            {"labels": FRAME, "where": "sise = jar", **LONG_OPTIONS},
            "did you mean size.*input has no such column either",
        ),
        (LINES, {"level": "kind", **LONG_OPTIONS}, "has no column 'kind'"),
        (BASKETS, {"level": "kind"}, "needs a table with columns"),
        (pd.DataFrame({"items": BASKETS, "kind": 1}), {"level": "kind"}, "needs the long layout"),
        (pd.DataFrame({"items": BASKETS}), {"labels": FRAME, "attribute_columns": "kind"}, "in the long layout"),
        (BASKETS, {"labels": ["tea"]}, "must be a path, a dict"),
        (BASKETS, {"labels": {"tea": ["drink", "herb"]}, "level": "kind"}, "single value"),
    ],
)
def test_an_unavailable_column_is_rejected(data, options, message):
    with pytest.raises(InvalidInput, match=message):
        mine_counts(data, **options)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("item,kind\n1.0,drink\n", "has none of the input's items, such as '1'; its own are written like '1.0'"),
        ("item,kind\n", "has none of the input's items, such as '1'; it has no rows"),
    ],
)
def test_a_table_that_lacks_every_item_is_reported(table, message, tmp_path):
    (labels := tmp_path / "labels.csv").write_text(table)
    lines = pd.DataFrame({"order": [1, 2], "item": 1})
    with pytest.warns(UserWarning, match=message):
        assert mine_counts(lines, labels=labels, where="kind != drink", **LONG_OPTIONS) == {(1,): 2}
    with pytest.raises(InvalidInput, match=f"no baskets.*{message}"):
        mine_counts(lines, labels=labels, where="kind = drink", **LONG_OPTIONS)


@pytest.mark.parametrize(("data", "options"), [(BASKETS, {}), (LINES, LONG_OPTIONS)])
def test_an_item_table_error_names_the_table_and_not_the_input(data, options, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("item,price\ntea,3\njam,2kg\n")
    with pytest.raises(InvalidInput, match=r"in the table of labels.*cannot compare 'price': '2kg'"):
        mine_counts(data, labels=labels, where="price > 1", **options)
    labels.write_text("")
    with pytest.raises(InvalidInput, match=r"labels\.csv is empty"):
        mine_counts(data, labels=labels, level="kind", **options)


@pytest.mark.parametrize("option", ["level", "different", "same"])
def test_a_first_column_that_an_option_names_is_not_treated_as_the_items(option):
    table = pd.DataFrame({"aisle": [1, 1, 2, 2], "sku": [1, 2, 3, 4]})
    with pytest.raises(InvalidInput, match="set labels_key to the column of codes"):
        fimjob.pairs([[1, 2, 3]], labels=table, min_count=1, **{option: "aisle"})
    result = fimjob.pairs([[1, 2, 3]], labels=table, labels_key="sku", min_count=1, **{option: "aisle"})
    assert len(result) == (2 if option == "different" else 1)


@pytest.mark.parametrize(
    ("key", "options", "role"),
    [
        ("order_id", {}, "a basket column"),
        ("order_id", {"labels_key": "order_id"}, "a basket column"),
        ("customer_id", {}, "not the item column"),
    ],
)
def test_a_table_keyed_by_another_input_column_is_rejected(tmp_path, key, options, role):
    (lines := tmp_path / "lines.csv").write_text("order_id,customer_id,product_id\n1,1,1\n1,1,2\n2,2,1\n2,2,3\n")
    (labels := tmp_path / "labels.csv").write_text(f"{key},weekday\n1,Mon\n2,Mon\n3,Tue\n")
    job = {"basket_columns": "order_id", "item_column": "product_id", "where": "weekday = Mon", "min_count": 1}
    with pytest.raises(fimjob.InvalidInput, match=f"is '{key}', which is {role}"):
        fimjob.pairs(lines, labels=labels, **job, **options)
    [row] = fimjob.pairs(lines, labels=labels, labels_key=1, **job)
    assert ({row["item_a"], row["item_b"]}, row["count"]) == ({1, 2}, 1)
