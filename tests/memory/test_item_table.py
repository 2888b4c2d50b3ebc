"""An item table of a million products stays within the limit, or is rejected with a sufficient limit."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from tests.memory.shapes import ORDER_LINE_FLAGS, make_padded_names

PRODUCTS, BUNDLED, CATEGORIES = 1_000_000, 40_000, 300


@pytest.fixture
def pairs(request, run_measured, tmp_path):
    """Mines order lines of every product. Gives the process and the number of rows, if any.

    An order has four products. The first products are also sold twice in bundles, each from two categories.
    """
    numbers = np.arange(PRODUCTS)
    lines = np.concatenate([np.random.default_rng(0).permutation(PRODUCTS), numbers[:BUNDLED], numbers[:BUNDLED]])
    keys = pa.array(4_000_000_000_000 + 7 * numbers) if request.param == "numbers" else make_padded_names(numbers, 16)
    columns = {
        "item": keys,
        "name": make_padded_names(numbers, 40),
        "category": make_padded_names(numbers // 2 % CATEGORIES, 20),
    }
    pyarrow.csv.write_csv(pa.table(columns), tmp_path / "products.csv")
    orders = np.arange(len(lines)) // 4
    pyarrow.csv.write_csv(pa.table({"order": orders, "item": keys.take(lines)}), tmp_path / "in.csv")

    def run(limit, *options):
        resources = ("--threads", 2, "--memory", f"{limit}Mi", "-o", "out", "--overwrite")
        process = run_measured("pairs", "in.csv", *ORDER_LINE_FLAGS, "--labels", "products.csv", *options, *resources)
        print(f"{options}, {limit}Mi: exit code {process.code}, peak {process.peak_mib:.0f} MiB")
        assert process.peak_mib <= limit, process.stderr
        return process, None if process.code else json.loads((tmp_path / "out/_summary.json").read_text())["rows"]

    return run


@pytest.mark.parametrize("pairs", ["numbers", "text"], indirect=True)
def test_levels_fit_in_the_suggested_limit(pairs):
    options = ("--level", "category", "--min-count", 2)
    rejection, _ = pairs(200, *options)
    assert rejection.code == 2 and "1,000,000 rows of" in rejection.stderr, rejection.stderr
    process, row_count = pairs(int(re.search(r"at least\s+(\d+)Mi", rejection.stderr)[1]), *options)
    assert row_count == CATEGORIES * (CATEGORIES - 1) // 2, process.stderr


@pytest.mark.parametrize("pairs", ["numbers"], indirect=True)
def test_labels_and_item_constraints_fit_in_the_minimum_memory(pairs):
    process, row_count = pairs(200, "--different", "category", "--label-column", "name", "--min-count", 2)
    assert row_count == BUNDLED, process.stderr  # A bundle's four products make four pairs across its categories.
