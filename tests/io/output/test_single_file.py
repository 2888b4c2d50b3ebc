import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import fimjob
from fimjob.errors import InvalidInput
from tests import markers
from tests.io.output.single_file_contract import *  # noqa: F403

pytestmark = pytest.mark.usefixtures("in_empty_directory")


@pytest.fixture
def output_url(tmp_path):
    return str(tmp_path / "results")


def test_a_file_created_just_before_the_commit_is_not_replaced(shop_file, monkeypatch):
    fsync = os.fsync

    def write_competing_file(descriptor):
        Path("x.parquet").write_text("theirs")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", write_competing_file)
    with pytest.raises(InvalidInput, match="already exists"):
        fimjob.itemsets(shop_file, min_count=2, output="x.parquet")
    assert Path("x.parquet").read_text() == "theirs"


@markers.require_unix("paths this long, by default")
def test_a_name_of_the_greatest_length_is_recognised(shop_file):
    name = "x" * 251 + ".csv"
    assert [len(fimjob.itemsets(shop_file, min_count=2, output=name)) for _ in range(2)] == [5, 5]


def test_a_result_from_python_data_replaces_the_earlier_sidecar(shop_file):
    fimjob.itemsets(shop_file, min_count=2, output="x.csv")
    fimjob.itemsets([[1]], min_count=1, output="x.csv", overwrite=True)
    assert sorted(os.listdir()) == [".x.csv.fimjob", shop_file, "x.csv"]
    assert fimjob.open("x.csv").summary["baskets"] == 1
    with pytest.raises(InvalidInput, match="already exists"):
        fimjob.itemsets(shop_file, min_count=2, output="x.csv")


def test_a_part_of_the_rows_under_the_same_footer_is_not_the_result(shop_file):
    fimjob.itemsets(shop_file, min_count=2, output="x.parquet")
    footer = pq.read_metadata("x.parquet").metadata
    pq.write_table(pq.read_table("x.parquet").slice(0, 2).replace_schema_metadata(footer), "x.parquet")
    assert len(fimjob.open("x.parquet")) == 2
    with pytest.raises(InvalidInput, match="already exists"):
        fimjob.itemsets(shop_file, min_count=2, output="x.parquet")
