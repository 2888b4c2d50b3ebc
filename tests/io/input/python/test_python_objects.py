"""Python objects."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from pyarrow import dataset as arrow_dataset

from fimjob.errors import InvalidInput


def test_a_repeated_item_counts_once_and_an_empty_basket_counts(read_input):
    assert read_input([["a", "a", "b"], [], ["a", None, "", float("nan")], None]).has_baskets("ab", "", "a")


@pytest.mark.parametrize("baskets", [[["a", "b"], ["a"]], [[1, 2], [1]]])
def test_nan_padding_in_a_frame_is_no_item(read_input, baskets):
    assert read_input(pd.DataFrame([baskets[0], [*baskets[1], np.nan]])).has_baskets(*baskets)


@pytest.mark.parametrize("dtypes", [("i8", "i8"), ("u1", "u1"), ("i2", "i8"), (">i4", ">i4"), ("f8", "f8")])
def test_cells_that_are_arrays_are_baskets(read_input, dtypes):
    cells = [np.array([1, 9, 2, 9, 1], dtypes[0])[::2], np.array([], dtypes[0]), np.array([2], dtypes[1])]
    assert read_input(pd.DataFrame({"items": cells})).has_baskets([1, 2], [], [2])


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_the_unique_items_of_each_group_are_a_basket(read_input, dtype):
    items = pd.Series(["a", "b", "a", "a"], dtype=dtype)
    assert read_input(items.groupby([1, 1, 1, 2]).unique()).has_baskets("ab", "a")


def test_sparse_columns_named_by_integers_come_back_as_integers(read_input):
    frame = pd.DataFrame({10: [1, 0, 0], 20: [1, 3, 0]}).astype(pd.SparseDtype(int, 0))
    assert read_input(frame).has_baskets([10, 20], [20], [])


def test_a_one_hot_frame_may_have_other_columns(read_input):
    frame = pd.DataFrame({"a": [True, False, True], "shop": ["x", "y", "x"], "b": [True, True, False]})
    assert read_input(frame, ignore_columns=("shop",)).has_baskets("ab", "b", "a")
    assert read_input(frame, ignore_columns=("shop",), where=("shop = x",)).has_baskets("ab", "a")


def test_only_a_quantity_above_zero_is_present(read_input):
    quantities = np.array([[2, -1, 0.5], [0, np.nan, 0]])
    assert read_input(quantities, layout="one-hot").has_baskets([0, 2], [])
    assert read_input(scipy.sparse.csr_array(quantities)).has_baskets([0, 2], [])


@pytest.mark.parametrize(
    ("items", "data_type"),
    [
        ([-128, 127], "int8"),
        ([1, 65_535], "uint16"),
        ([1, 2**64 - 1], "uint64"),
        (["1", "2"], "string"),
        ([" a", "a"], "string"),
    ],
)
def test_typed_items_keep_their_type_and_value(read_input, items, data_type):
    result = read_input(pa.array([items, items[:1]] * 50, pa.list_(pa.type_for_alias(data_type))), tiny=True)
    assert result.has_baskets(*[items, items[:1]] * 50) and result.type == data_type


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"o": [1, 1, 2, 2], "i": pd.Categorical(["b", "a", "b", None], ["z", "b", "a"])}),
        pl.DataFrame({"o": [1.0, 1.0, 2.0, None], "i": pl.Series(["b", "a", "b", "z"], dtype=pl.Categorical)}),
        pd.DataFrame({"o": pd.to_datetime(["2024-01-01"] * 2 + ["2024-01-02"], utc=True), "i": ["b", "a", "b"]}),
        pa.table({"o": [b"\xff", b"\xff", b"\xfe"], "i": [["b"], ["a"], ["b"]]}),
    ],
)
def test_keys_and_items_may_have_any_column_type(read_input, frame):
    assert read_input(frame, basket_columns=("o",), item_column="i").has_baskets("ab", "b")


def test_the_item_type_survives_when_no_item_does(read_input):
    assert read_input(pa.array([[]], pa.list_(pa.string()))).type == "string"


def test_a_generator_may_reuse_its_list(read_input):
    def iter_baskets():
        basket = []
        for item in "abc":
            basket.append(item)
            yield basket

    assert read_input(iter_baskets()).has_baskets("a", "ab", "abc")


@pytest.mark.parametrize(
    "data", [["a b", "c"], [1, 2], [{"order": 1}], {"o": ["a"]}, [[["a"]]], [[1.5]], [[1, "1"]], [[True, False]], 7]
)
def test_data_that_is_not_baskets_of_items_is_rejected(read_input, data):
    with pytest.raises(InvalidInput):
        read_input(data)


def test_item_type_text_takes_mixed_items(read_input):
    assert read_input([[1, "1", 2.5]], item_type="text").has_baskets(["1", "2.5"])


def test_reading_files_does_not_import_pandas(write_file):
    path = write_file("order,sku,name,n\n1,a,A,1\n1,b,B,2\n")
    options = "basket_columns=['order'], item_column='sku', label_column='name', where=['n > 0'], exclude=['b']"
    code = f"import sys, fimjob; fimjob.itemsets({str(path)!r}, min_count=1, {options}); print('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("convert", [int, float, str])
@pytest.mark.parametrize("container", [list, iter])
def test_rows_of_zeros_and_ones_are_rejected_as_one_hot(read_input, convert, container):
    rows = [list(map(convert, row)) for row in ([1, 0, 1], [1, 1, 0], [0, 0, 1], [1, 0, 1])]
    with pytest.raises(InvalidInput, match="one-hot rows"):
        read_input(container(rows))


def test_zero_and_one_can_be_items(read_input):
    assert read_input([[0, 1], [1, 0]]).has_baskets([0, 1], [0, 1])
    assert read_input([[1, 0, 1], [1, 1, 1]], layout="baskets").has_baskets([0, 1], [1])


def test_the_chunks_of_a_query_are_one_table(read_input):
    # The null turns the keys of the second chunk into floats.
    lines = [(1, "a"), (1, "b"), (2, "a"), (2, "c"), (None, "d"), (3, "b"), (3, "c")]
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.execute("create table lines (sale, item)")
        database.executemany("insert into lines values (?, ?)", lines)
        chunks = pd.read_sql("select * from lines", database, chunksize=3)
        assert read_input(chunks, basket_columns=("sale",), item_column="item").has_baskets("ab", "ac", "bc")


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_list_of_frames_is_one_table(read_input, make_frame):
    frame = make_frame({"a": [True, False], "b": [True, True]})
    assert read_input([frame[:0], frame, frame[1:]]).has_baskets("ab", "b", "b")
    with pytest.raises(InvalidInput, match="differ in their columns"):
        read_input([frame, make_frame({"a": [True], "c": [True]})])
    with pytest.raises(InvalidInput, match="must be a frame"):
        read_input([frame, ["a"]])


@pytest.mark.parametrize("tiny", [False, True])
def test_an_arrow_dataset_a_scanner_and_record_batches_are_streamed(read_input, tmp_path, tiny):
    table = pa.table({"item": [n % 5 for n in range(300)], "order": [n // 2 for n in range(300)], "year": [1, 2] * 150})
    arrow_dataset.write_dataset(table, tmp_path, format="parquet", partitioning=["year"], partitioning_flavor="hive")
    dataset = arrow_dataset.dataset(tmp_path, partitioning="hive")
    options = {"basket_columns": ("order",), "item_column": "item"}
    for source in (dataset, dataset.scanner(), dataset.to_batches()):
        assert read_input(source, tiny, **options).has_baskets(*([n % 5, (n + 1) % 5] for n in range(0, 300, 2)))
    filtered = dataset.filter(arrow_dataset.field("order") < 2)
    assert read_input(filtered, tiny, where=("year = 2",), **options).has_baskets([1], [3])
