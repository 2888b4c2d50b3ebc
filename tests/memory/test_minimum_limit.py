"""Every reader, job kind and writer stays within the minimum limit, or suggests a sufficient limit."""

import json
import re

import numpy as np
import pytest

from fimjob.plan.memory import MIB, MIN_BYTES_PER_THREAD, MIN_TASK_BYTES, RESERVED_BYTES
from tests.memory import shapes

MIN_LIMIT_MIB = (RESERVED_BYTES + MIN_TASK_BYTES) // MIB


@pytest.fixture
def run_within_limit(run_measured, record_property):
    """Runs a job at the minimum limit. With `may_need_more`, retries at the limit that each rejection suggests."""

    def run(*arguments, limit=MIN_LIMIT_MIB, may_need_more=False, stdin=None):
        for _ in range(3):  # The input may need more, and then its items.
            process = run_measured(*arguments, "--memory", f"{limit}Mi", stdin=stdin)
            record_property("peak", f"{process.peak_mib:.0f} of {limit} MiB")
            assert process.peak_mib <= limit, process.stderr
            hint = re.search(r"at least (\d+)Mi", process.stderr)
            if not (may_need_more and process.code == 2 and hint):
                break
            limit = int(hint[1])
        assert process.code == 0, process.stderr
        return process

    return run


def read_row_count(directory):
    return json.loads((directory / "_summary.json").read_text())["rows"]


@pytest.mark.parametrize("shape", shapes.INPUT_SHAPES, ids=lambda shape: shape.__name__)
def test_each_reader(shape, tmp_path, run_within_limit):
    run_within_limit(
        "pairs", *shape(tmp_path), "--min-count", 2, "-o", "out", may_need_more=shape in shapes.NON_STREAMING_SHAPES
    )
    assert read_row_count(tmp_path / "out") > 0


def test_standard_input(tmp_path, run_within_limit):
    shapes.write_baskets(tmp_path / "in.dat", shapes.generate_rare_item_baskets(700_000))
    run_within_limit("pairs", "-", "--layout", "baskets", "--min-count", 2, "-o", "out", stdin=tmp_path / "in.dat")
    assert read_row_count(tmp_path / "out") == 500


@pytest.mark.parametrize(
    "data",
    [
        "([n % 500, 500 + n % 500, -n, 1000 + n] for n in range(1, 2_000_000))",
        "pyarrow.table({'items': [[str(n % 500), str(500 + n % 500), f'u{n}'] for n in range(500_000)]})",
        "numpy.tile(numpy.eye(500, dtype=bool), (400, 2))",
    ],
    ids=["generator", "arrow", "numpy"],
)
def test_a_python_call_adds_no_more_than_the_limit(data, run_measured_python):
    call = f"""
import fimjob, numpy, psutil, pyarrow
data = {data}
print(psutil.Process().memory_info().rss, len(fimjob.pairs(data, min_count=100, memory="{MIN_LIMIT_MIB}Mi")))
"""
    process = run_measured_python("-c", call)
    assert process.code == 0, process.stderr
    before, rows = map(int, process.stdout.split())
    assert rows == 500 and process.peak - before <= MIN_LIMIT_MIB * MIB


def make_dense_baskets():
    """Few items, and millions of long itemsets."""
    return [np.flatnonzero(row) for row in np.random.default_rng(0).random((2000, 24)) < 0.8]


def make_wide_baskets():
    """Thousands of candidates for each prefix."""
    return [np.flatnonzero(row) for row in np.random.default_rng(0).random((4000, 3000)) < 0.03]


def make_tall_baskets():
    """So many baskets that their projections need rounds."""
    return [np.flatnonzero(row) for row in np.random.default_rng(0).random((3000, 60)) < 0.5] * 400


def make_long_baskets():
    rng = np.random.default_rng(0)
    return [rng.permutation(100_000)[:50_000].tolist() for _ in range(11)]


def make_high_cardinality_baskets():
    """Return about as many frequent items as the minimum limit allows."""
    return [range(first, first + 4) for first in range(0, 120_000, 4)]


@pytest.fixture(scope="module")
def baskets_file(tmp_path_factory):
    """Writes each set of baskets once."""
    directory = tmp_path_factory.mktemp("baskets")

    def get_baskets_path(baskets):
        path = directory / f"{baskets.__name__}.dat"
        if not path.exists():
            texts = {}
            rows = baskets()
            lines = (texts.get(id(row)) or texts.setdefault(id(row), " ".join(map(str, row))) for row in rows)
            shapes.write_lines(path, lines)
        return path

    return get_baskets_path


JOBS = [
    (make_dense_baskets, "itemsets --min-count 270"),
    (make_dense_baskets, "itemsets --min-count 330 --kind closed"),
    (make_dense_baskets, "itemsets --min-count 330 --kind maximal"),
    (make_dense_baskets, "itemsets --min-count 330 --kind generators"),
    (make_dense_baskets, "itemsets --top-k 500000"),
    (make_dense_baskets, "itemsets --min-count 330 --beta 0.01"),
    (make_dense_baskets, "rules --min-count 450 --min-confidence 0.5"),
    (make_dense_baskets, "rules --min-count 450 --min-confidence 0.5 --sort-by lift"),
    (make_dense_baskets, "rules --min-count 450 --min-confidence 0.5 --prune-redundant --top-per-antecedent 2"),
    (make_dense_baskets, "rules --min-count 600 --min-confidence 0.3 --max-consequent-length 4 --top-k 200000"),
    (make_wide_baskets, "pairs --min-count 1 --measures fisher_p --measures phi --measures odds_ratio --measures lift"),
    (make_dense_baskets, "rules --min-count 400 --min-confidence 0.5 --consequent 0 --consequent 1"),
    (make_long_baskets, "itemsets --min-count 1 --kind closed"),
    (make_wide_baskets, "pairs --top-k 1000000"),
    (make_wide_baskets, "itemsets --min-count 4"),
    (make_wide_baskets, "itemsets --min-count 5 --kind closed"),
    (make_wide_baskets, "itemsets --min-count 2 --include 7 --max-length 3"),
    (make_tall_baskets, "itemsets --min-support 0.12"),
    (make_tall_baskets, "itemsets --min-support 0.13 --kind maximal"),
    (make_high_cardinality_baskets, "pairs --min-count 1"),
    (make_high_cardinality_baskets, "itemsets --min-count 1 --kind closed"),
    (make_high_cardinality_baskets, "itemsets --min-count 1 --kind generators"),
    (make_high_cardinality_baskets, "rules --min-count 1 --min-confidence 0.5 --sort-by lift"),
]


@pytest.mark.parametrize(("baskets", "job"), JOBS, ids=lambda value: getattr(value, "__name__", value))
@pytest.mark.parametrize(
    ("threads", "limit"), [(1, MIN_LIMIT_MIB), (3, (RESERVED_BYTES + 3 * MIN_BYTES_PER_THREAD) // MIB)]
)
def test_each_kind_of_job(baskets, job, threads, limit, baskets_file, tmp_path, run_within_limit):
    """Threads share the reserve's headroom, so the minimum limit for three threads is the stricter case."""
    kind, *options = job.split()
    run_within_limit(kind, baskets_file(baskets), *options, "--threads", threads, "-o", "out", limit=limit)
    assert read_row_count(tmp_path / "out") > 1000


@pytest.mark.parametrize("output", ["out", "out.parquet", "out.csv", "out.jsonl", "out.txt", "-"])
@pytest.mark.parametrize(("name_bytes", "items"), [(4, 19), (2000, 13)])
def test_each_writer(output, name_bytes, items, tmp_path, run_within_limit):
    """One basket makes every subset a row: many short rows, or rows that are each thousands of times their ids."""
    shapes.write_lines(
        tmp_path / "in.jsonl", [json.dumps(shapes.make_padded_names(range(items), name_bytes).to_pylist())]
    )
    process = run_within_limit("itemsets", "in.jsonl", "--min-count", 1, "-o", output)
    assert f"{2**items - 1:,} itemsets" in process.stderr or process.stdout.count("\n") == 2**items


@pytest.mark.parametrize(("items", "name_bytes"), [(730_000, 40), (390_000, 100), (45_000, 1000)])
def test_384_mi_holds_the_frequent_items_that_the_readme_promises(items, name_bytes, tmp_path, run_within_limit):
    names = shapes.make_padded_names(np.arange(items), name_bytes).to_pylist()
    shapes.write_lines(tmp_path / "in.jsonl", map(json.dumps, zip(names[::2], names[1::2], strict=True)))
    run_within_limit("itemsets", "in.jsonl", "--min-count", 1, "--threads", 2, "-o", "out", limit=384)
    assert read_row_count(tmp_path / "out") == items * 3 // 2


@pytest.mark.parametrize("limit", [384, 8192])
@pytest.mark.parametrize(
    ("baskets", "job"), [(make_wide_baskets, "pairs --min-count 1"), (make_tall_baskets, "itemsets --min-support 0.12")]
)
def test_the_peak_is_under_the_projection(baskets, job, limit, baskets_file, run_measured, run_within_limit):
    """With ample memory no buffer is capped, so the projection is the memory model's unconstrained estimate."""
    kind, *options = job.split()
    arguments = [kind, baskets_file(baskets), *options, "--max-results", 4_500_000, "--threads", 2]
    plan = run_measured(*arguments, "--memory", f"{limit}Mi", "--plan").stdout
    projected = int(re.search(r"at most ([\d,]+)Mi", plan)[1].replace(",", ""))
    assert run_within_limit(*arguments, "-o", "out", limit=limit).peak_mib <= projected <= min(limit, 1500)
