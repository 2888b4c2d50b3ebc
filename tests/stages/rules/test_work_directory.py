"""Peak work directory usage of the jobs that repartition their rows."""

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from fimjob.io.scratch import Scratch
from fimjob.spec.input import Input
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets, Pairs, Rules
from fimjob.stages.rank import rank_rows
from tests import oracle
from tests.local_run import compute_result, open_run
from tests.stages.rules import harness

SMALL_BUDGET = replace(harness.LARGE_BUDGET, task_bytes=1 << 16, threads=1)


class ScratchUsage:
    """Runs a job and records its peak blob count and blob bytes. Each blob is a file once the cache is full."""

    def __init__(self, job, data, budget=SMALL_BUDGET):
        def record_put(scratch, *arrays):
            stored.add(blob := put(scratch, *arrays))
            self.current_bytes += blob.size
            self.peak_blob_count = max(self.peak_blob_count, len(stored))
            self.peak_bytes = max(self.peak_bytes, self.current_bytes)
            self.sorting_bytes = max(self.sorting_bytes, self.current_bytes if is_sorting else 0)
            return blob

        def record_rank(*arguments):
            is_sorting.append(True)
            return rank_rows(*arguments)

        def record_discard(scratch, blobs):
            discarded = stored.intersection(blobs)
            stored.difference_update(discarded)
            self.current_bytes -= sum(blob.size for blob in discarded)
            discard(scratch, discarded)

        stored = set()
        is_sorting = []
        put = Scratch.put
        discard = Scratch.discard
        self.peak_blob_count = self.peak_bytes = self.current_bytes = self.sorting_bytes = 0
        with pytest.MonkeyPatch.context() as patch, open_run(job, budget, data) as run:
            patch.setattr(Scratch, "put", record_put)
            patch.setattr(Scratch, "discard", record_discard)
            patch.setattr("fimjob.stages.job.pipeline.rank_rows", record_rank)
            result = compute_result(run)
        self.row_count = result.row_count
        self.result_bytes = sum(chunk.blob.size for chunk in result.chunks)


def generate_aisle_baskets(aisle_count, items=9):
    """Return baskets whose row count is linear in `aisle_count`. Aisles have disjoint items; each basket omits one."""
    return [[a * items + i for i in range(items) if i != absent] for a in range(aisle_count) for absent in range(items)]


@pytest.mark.parametrize(
    "mining",
    [
        {"itemsets": Itemsets(min_count=1, kind="generators")},
        {"rules": Rules(min_count=1, min_confidence=0, sort_by="lift")},
        {"rules": Rules(min_count=1, min_confidence=0, prune_redundant=True)},
    ],
    ids=["generators", "sorted", "pruned"],
)
@pytest.mark.slow
def test_ten_times_the_rows_take_no_more_than_ten_times_the_files(mining):
    small, large = (ScratchUsage(Job(**mining), generate_aisle_baskets(count)) for count in (4, 40))
    assert large.row_count == 10 * small.row_count
    assert large.peak_blob_count <= 10 * small.peak_blob_count
    assert large.peak_bytes <= 11 * small.peak_bytes


def test_sorting_keeps_little_more_than_one_copy_of_the_rules():
    usage = ScratchUsage(Job(rules=Rules(min_count=1, min_confidence=0, sort_by="lift")), generate_aisle_baskets(4))
    assert usage.result_bytes <= usage.sorting_bytes < 1.25 * usage.result_bytes


def test_grouping_ten_times_the_order_lines_takes_no_more_than_ten_times_the_files():
    def generate_lines(count):
        rng = np.random.default_rng(0)
        return pa.table({"order": rng.integers(0, count // 5, count), "item": rng.integers(0, 20, count)})

    job = Job(input=Input(basket_columns=("order",), item_column="item"), pairs=Pairs(min_count=1))
    small, large = (
        ScratchUsage(job, generate_lines(count), replace(SMALL_BUDGET, task_bytes=1 << 20))
        for count in (200_000, 2_000_000)
    )
    assert large.peak_blob_count <= 10 * small.peak_blob_count


def test_an_index_of_several_levels_gives_every_count():
    baskets = generate_aisle_baskets(3)
    rows = harness.mine_rows(
        baskets, replace(SMALL_BUDGET, task_bytes=1 << 12), itemsets=Itemsets(min_count=1, kind="generators")
    )
    single_aisle_itemsets = oracle.compute_itemsets(generate_aisle_baskets(1), kind="generators", min_count=1)
    expected = [
        (sorted(9 * a + i for i in items), count) for a in range(3) for items, count in single_aisle_itemsets.items()
    ]
    assert sorted((row["items"], row["count"]) for row in rows) == sorted(expected)
