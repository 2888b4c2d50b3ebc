import gc
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import fimjob
from fimjob.stages.write import memory
from tests import oracle

pytestmark = pytest.mark.usefixtures("in_empty_directory")

BASKETS = [[1, 2, 3], [1, 2], [1, 2, 4], [2, 3], [5]]


def get_counts(rows):
    return {frozenset(row["items"]): row["count"] for row in rows}


def test_every_view_of_a_result_holds_the_same_rows():
    result = fimjob.itemsets(BASKETS, min_count=2)
    expected = oracle.compute_itemsets(BASKETS, min_count=2)
    assert len(result) == result.summary["rows"] == len(expected)
    assert get_counts(result) == get_counts(result.to_arrow().to_pylist()) == expected
    assert get_counts(result.to_pandas().to_dict("records")) == get_counts(result.to_polars().to_dicts()) == expected
    assert duckdb.sql("select sum(count) from result").fetchall() == [(sum(expected.values()),)]
    assert (len(result.head(2)), next(result.batches(["count"])).schema.names) == (2, ["count"])


@pytest.mark.parametrize("output", [None, "out"])
def test_a_large_result_of_text_is_complete_and_in_order(output):
    result = fimjob.itemsets([list("abcdefghijklmnopqr")], min_count=1, output=output)
    assert len(list(result.row_groups())) > 1
    assert result.to_arrow().to_batches() == list(result.batches())


def test_to_arrow_copies_nothing_for_integer_items():
    result = fimjob.itemsets(BASKETS, min_count=2)
    first, second = (result.to_arrow()["items"].chunk(0).values.buffers()[1] for _ in range(2))
    assert first.address == second.address


@pytest.mark.parametrize(
    "options",
    [
        {"min_count": np.int64(2), "exclude": np.array([3]), "threads": np.uint8(1)},
        {"min_support": np.float32(0.4), "exclude": np.int32(3), "max_results": 1e6},
        {"min_support": Fraction(2, 5), "exclude": {3}, "overwrite": np.True_, "include": None},
        {"min_support": Decimal("0.4"), "exclude": range(3, 4), "output": Path("out"), "work_dir": Path("work")},
        {"min_support": "40%", "exclude": "3"},
    ],
)
def test_arguments_accept_numpy_decimal_and_collection_types(shop_file, options):
    assert get_counts(fimjob.itemsets([Path(shop_file)], **options)) == oracle.compute_itemsets(
        BASKETS, min_count=2, exclude=[3]
    )


def test_one_string_is_one_entry_of_a_list_option():
    result = fimjob.pairs([["ab", "a", "b"]], min_count=1, exclude="ab", measures="lift")
    assert list(result) == [{"item_a": "a", "item_b": "b", "count": 1, "lift": 1.0}]
    assert fimjob.pairs(BASKETS, min_count=1, measures=[]).schema.names == ["item_a", "item_b", "count"]


def test_an_invalid_argument_is_named_as_python_names_it():
    with pytest.raises(ValueError, match=r"^max_length must be a whole number that is at least 1, not 2.5$"):
        fimjob.itemsets(BASKETS, min_count=1, max_length=2.5)
    with pytest.raises(TypeError, match=r"no option 'min_suport'; did you mean min_support\?"):
        fimjob.itemsets(BASKETS, min_suport=0.5)


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="99") as caught:
        fimjob.itemsets(BASKETS, min_count=1, include=[99])
    assert caught[0].filename == __file__


def test_a_result_beyond_the_budget_is_on_disk_for_as_long_as_it_is_used(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "estimate_result_bytes", lambda schema, rows: 1 << 60)
    monkeypatch.setattr("fimjob.io.output.temporary.get_user_cache", lambda: tmp_path)
    os.mkdir("result-of-a-killed-process")
    os.utime("result-of-a-killed-process", (0, 0))
    batches = fimjob.itemsets(BASKETS, min_count=2).batches()
    os.utime(*tmp_path.glob("result-*"), (0, 0))
    fimjob.itemsets(BASKETS, min_count=3)
    gc.collect()
    assert len(list(tmp_path.glob("result-*/*.parquet"))) == 1
    assert get_counts(row for batch in batches for row in batch.to_pylist()) == oracle.compute_itemsets(
        BASKETS, min_count=2
    )
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("kind", ["itemsets", "pairs", "rules"])
def test_the_projected_size_of_a_result_is_close_to_its_size(kind, monkeypatch):
    project = memory.estimate_result_bytes
    projected = []
    monkeypatch.setattr(memory, "estimate_result_bytes", lambda *args: projected.append(project(*args)) or 0)
    options = {"min_confidence": 0} if kind == "rules" else {}
    size = getattr(fimjob, kind)([range(10)], min_count=1, **options).to_arrow().nbytes
    assert projected == [pytest.approx(size, rel=0.05)]


def test_a_notebook_and_a_prompt_show_items_as_text():
    result = fimjob.itemsets([["<script>", "\x1b[2J", "$a$"]], min_count=1)
    assert "&lt;script&gt;" in result._repr_html_() and "<script>" not in result._repr_html_()
    assert "\\x1b[2J" in repr(result) and "\x1b" not in repr(result)
    assert "7 itemsets" in repr(result)


def test_a_missing_library_gives_the_command_that_installs_it(monkeypatch):
    result = fimjob.itemsets(BASKETS, min_count=2)
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(ImportError, match="pip install"):
        result.to_polars()


def test_the_cli_imports_no_unused_library(shop_file):
    arguments = ["-X", "importtime", "-m", "fimjob", "itemsets", shop_file, "--min-count", "1", "-o", "out"]
    imports = subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stderr
    packages = set(re.findall(r"\| +(\w+)\.", imports))
    assert "llvmlite" in packages and not packages & {"numba", "pandas", "scipy", "yaml"}


def test_importing_and_help_load_nothing_heavy_and_mining_loads_no_pandas():
    script = """
import sys, fimjob
from fimjob.cli.group import cli
for name in cli.commands:
    cli([name, "--help"], standalone_mode=False)
assert not {"numpy", "numba", "pyarrow"} & sys.modules.keys()
for output in (None, "out", "out.csv"):
    repr(fimjob.pairs([["a", "b"]], min_count=1, output=output).to_arrow())
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_overlapping_calls_restore_the_size_of_arrows_thread_pool():
    first_started = threading.Event()
    second_started = threading.Event()
    first_ended = threading.Event()

    def iter_baskets(started, resume):
        # The job reads most of these rows after it has limited the pool.
        yield from [[1, 2]] * 100_000
        started.set()
        assert resume.wait(60)
        yield [1, 2]

    original_count = pa.cpu_count()
    pa.set_cpu_count(8)
    try:
        with ThreadPoolExecutor(2) as pool:
            first = pool.submit(fimjob.pairs, iter_baskets(first_started, second_started), min_count=1, threads=2)
            assert first_started.wait(60)
            second = pool.submit(fimjob.pairs, iter_baskets(second_started, first_ended), min_count=1, threads=1)
            first.result()
            limit_of_second = pa.cpu_count()
            first_ended.set()
            second.result()
        assert (limit_of_second, pa.cpu_count()) == (1, 8)
    finally:
        pa.set_cpu_count(original_count)
