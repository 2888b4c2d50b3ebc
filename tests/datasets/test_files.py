"""Public data sets as people have them, against figures from pandas and pyfim."""

import os
from pathlib import Path

import pytest

import fimjob

FILES = [
    ("groceries.csv", {}, 9_835, 169, 99, 333),
    ("groceries_kaggle_padded.csv", {}, 9_835, 169, 99, 333),
    ("Market_Basket_Optimisation_padded.csv", {}, 7_501, 119, 76, 257),
    (
        "Groceries_dataset.csv",
        {"basket_columns": ["Member_number", "Date"], "item_column": "itemDescription"},
        14_963,
        167,
        15,
        750,
    ),
    ("BreadBasket_DMS_noheader.csv", {"basket_columns": [3], "item_column": 4}, 9_531, 95, 20, 276),
    (
        "OnlineRetail_10k_semicolon.csv",
        {"basket_columns": ["InvoiceNo"], "item_column": "Description"},
        470,
        1_979,
        15,
        864,
    ),
    ("basket_analysis_onehot.csv", {}, 999, 16, 50, 947),
]


def get_dataset_path(name):
    return Path(os.environ["FIMJOB_DATA"], "files", name)


@pytest.mark.parametrize(("name", "options", "basket_count", "item_count", "min_count", "itemset_count"), FILES)
def test_each_file_gives_its_known_figures(name, options, basket_count, item_count, min_count, itemset_count):
    result = fimjob.itemsets(get_dataset_path(name), min_count=min_count, **options)
    assert (result.summary["baskets"], len(result)) == (basket_count, itemset_count)
    assert len(fimjob.itemsets(get_dataset_path(name), min_count=1, max_length=1, **options)) == item_count


@pytest.mark.parametrize("name", [name for name, options, *_ in FILES if options])
def test_order_lines_are_never_mined_as_one_basket_a_row(name):
    with pytest.raises(ValueError, match="basket_columns="):
        fimjob.itemsets(get_dataset_path(name), min_count=10)
