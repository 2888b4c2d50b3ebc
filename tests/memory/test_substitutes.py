"""Substitutes, of which there can be far more than the input has items, inside 384Mi."""

import math

import fimjob

LIMIT_MIB = 384


def test_pairs_that_no_basket_holds_are_ranked_within_the_limit(run_measured, tmp_path):
    item_count = 4000
    (tmp_path / "in.dat").write_text("".join(f"{item} {item + 1}\n" for item in range(0, item_count, 2)))
    options = (
        "--max-lift",
        0.5,
        "--min-expected",
        0.0001,
        "--measures",
        "none",
        "--memory",
        f"{LIMIT_MIB}Mi",
        "-o",
        "out",
    )
    process = run_measured("pairs", "in.dat", "--layout", "baskets", *options)
    assert process.code == 0 and process.peak_mib <= LIMIT_MIB, process.stderr
    assert len(fimjob.open(tmp_path / "out")) == math.comb(item_count, 2) - item_count // 2
