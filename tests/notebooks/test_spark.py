"""Spark DataFrames as input, from a local Spark that listens on loopback only."""

import os
import random
import sys

import pytest
from pyspark.sql import SparkSession

import fimjob
from fimjob.system.memory import get_peak_bytes, get_resident_bytes
from tests import oracle

pytestmark = pytest.mark.timeout(300)

MIB = 1 << 20
BASKETS = [random.Random(seed).sample(["tea", "jam", "milk", "rye", "œuf"], seed % 4 + 1) for seed in range(60)]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        # The first tier of Java's compiler starts fastest.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "16",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        yield session


def get_counts(result):
    return {frozenset(row["items"]): row["count"] for row in result.to_arrow().to_pylist()}


def test_a_column_of_lists_is_found_and_mined(spark):
    frame = spark.createDataFrame(list(enumerate(BASKETS)), "id long, items array<string>")
    assert get_counts(fimjob.itemsets(frame, min_count=3)) == oracle.compute_itemsets(BASKETS, min_count=3)


def test_order_lines_are_grouped_across_partitions_and_unused_columns_are_not_computed(spark):
    lines = [(item, order) for order, basket in enumerate(BASKETS) for item in basket] * 3
    frame = spark.createDataFrame(lines, "`line.item` string, order long")
    # The sample, which has every column, ends before the last of these rows.
    late = spark.range(1000, numPartitions=1).selectExpr("'tea'", "1000", "if(id < 999, '', raise_error('computed'))")
    frame = frame.selectExpr("*", "'a note' as note").union(late)
    result = fimjob.itemsets(frame, basket_columns="order", item_column="line.item", min_count=3)
    assert get_counts(result) == oracle.compute_itemsets([*BASKETS, ["tea"]], min_count=3)


def test_the_rows_keep_their_order(spark):
    frame = spark.range(25_000, numPartitions=2).selectExpr("array(id % 7) as items")
    rules = fimjob.rules([[0, 9]], min_count=1, min_confidence=1)
    recommendations = fimjob.recommend(rules, frame, n=1).to_arrow()
    assert sorted(recommendations["basket"].to_pylist()) == list(range(0, 25_000, 7))


def test_an_empty_frame_is_rejected(spark):
    with pytest.raises(fimjob.InvalidInput, match="no baskets"):
        fimjob.itemsets(spark.range(0).selectExpr("array(id) as items"), min_count=1)


def test_one_partition_of_long_baskets_is_mined_in_less_memory_than_it_takes(spark):
    """The partition is 240 MB, which Spark would send as a single batch."""
    frame = spark.range(6000, numPartitions=1).selectExpr("array_append(sequence(1L, 5000L), -1 - id % 2) as items")
    before = get_resident_bytes()
    result = fimjob.itemsets(frame, min_count=3000, max_length=1, memory="256Mi")
    assert get_counts(result) == {frozenset([item]): 6000 if item > 0 else 3000 for item in (-2, -1, *range(1, 5001))}
    assert get_peak_bytes() - before < 128 * MIB
