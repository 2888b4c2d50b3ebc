"""Digests of results, read with DuckDB, and local runs to compare them with."""

import json
import sys
from pathlib import Path

import duckdb

from tests.e2e.cluster import build_manifest, run_command


def compute_digest(directory):
    """Return a digest that ignores row order, and changes if a row is missing or duplicated."""
    with duckdb.connect() as connection:
        query = "select count(*), sum(hash(result)) from read_parquet(?) result"
        return connection.execute(query, [f"{directory}/*.parquet"]).fetchone()


def read_summary(directory):
    return json.loads(Path(directory, "_summary.json").read_text())


def run_locally(spec, source, directory):
    """Run a FIMJob's spec with `fimjob run`, and return the result's digest."""
    directory.mkdir(exist_ok=True)
    (directory / "job.yaml").write_text(json.dumps(build_manifest(spec, name="here")))
    run_command(
        sys.executable,
        "-m",
        "fimjob",
        "run",
        directory / "job.yaml",
        "--input",
        source,
        "--output",
        directory / "result",
    )
    return compute_digest(directory / "result")
