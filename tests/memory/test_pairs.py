"""Pair jobs that copy D′ into column blocks, or stream it for many row ranges, stay within the minimum limit."""

import json

import numpy as np
import pytest

from fimjob.plan.memory import MIB, MIN_TASK_BYTES, RESERVED_BYTES

MIN_LIMIT_MIB = (RESERVED_BYTES + MIN_TASK_BYTES) // MIB


@pytest.mark.parametrize(
    ("distinct", "length", "item_count", "copies", "filter_flags"),
    [(5000, 150, 30_000, 20, ["--min-confidence", 0.7]), (50_000, 4, 12_000, 50, [])],
    ids=["long baskets", "very many short baskets"],
)
def test_the_minimum_limit_is_respected_and_gives_the_same_pair_count(
    distinct, length, item_count, copies, filter_flags, tmp_path, run_measured
):
    baskets = (item_count ** np.random.default_rng(0).random((distinct, length))).astype(int)
    (tmp_path / "in.dat").write_text("".join(" ".join(map(str, row)) + "\n" for row in baskets.tolist()) * copies)
    job = ["pairs", "in.dat", "--layout", "baskets", "--min-count", 2 * copies, *filter_flags]
    limited = run_measured(*job, "--memory", f"{MIN_LIMIT_MIB}Mi", "-o", "tight")
    unlimited = run_measured(*job, "-o", "ample")
    assert limited.code == unlimited.code == 0, limited.stderr + unlimited.stderr
    assert limited.peak_mib <= MIN_LIMIT_MIB
    row_counts = [json.loads((tmp_path / name / "_summary.json").read_text())["rows"] for name in ("tight", "ample")]
    assert row_counts[0] == row_counts[1] > 1000
