"""Spark's FPGrowth from a FIMI file to Parquet, on all local cores. Its argument is a `RunRequest` as JSON."""

import os
import sys
from typing import Any

import msgspec
from pyspark.ml.fpm import FPGrowth
from pyspark.sql import SparkSession, functions

from benchmarks.harness.child import RunRequest
from benchmarks.peers.tools import compute_min_support

SETTINGS: dict[str, Any] = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "10g",
    "spark.ui.enabled": "false",
}


def main(request: RunRequest) -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    scratch = os.path.dirname(request.output or "")  # removed with the result, also when Spark is killed at its cap
    settings = SETTINGS | {"spark.local.dir": scratch, "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={scratch}"}
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    items = functions.split(functions.trim("value"), " ").cast("array<int>").alias("items")
    baskets = spark.read.text(request.file).select(items).cache()
    basket_count = baskets.count()
    # A small file is one partition, which would leave all cores but one idle.
    miner = FPGrowth(
        minSupport=compute_min_support(request.workload, basket_count),
        numPartitions=8 * spark.sparkContext.defaultParallelism,
    )
    if request.workload.kind == "rules":
        model = miner.setMinConfidence(request.workload.options["min_confidence"]).fit(baskets)
        model.freqItemsets.cache()  # the rules join them with themselves, which would mine them twice
        rules = model.associationRules
        rows = rules.withColumn("count", functions.round(rules["support"] * basket_count).cast("long"))
    else:
        rows = miner.fit(baskets).freqItemsets.withColumnRenamed("freq", "count")
    rows.write.parquet(request.output)
    spark.stop()


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=RunRequest))
