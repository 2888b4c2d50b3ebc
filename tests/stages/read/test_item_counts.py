"""Grouping and counting beyond one task's memory, and the table of frequent items."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from fimjob.errors import NotEnoughMemory
from fimjob.io.arrow import from_numpy
from fimjob.plan.memory import Budget
from fimjob.spec.input import Input
from fimjob.spec.job import Job
from fimjob.spec.mining import Itemsets, Pairs
from fimjob.stages import read as reading
from fimjob.stages.prepare.histogram import build_count_histogram
from fimjob.stages.prepare.items import load_item_table, select_frequent_items
from fimjob.stages.prepare.named_items import find_ids, warn_of_missing_items
from fimjob.stages.read import read_baskets
from fimjob.stages.read.batches import estimate_grouping_cost, load_batch, store_batch
from fimjob.stages.read.order_lines.shared_items import build_shared_dictionary
from fimjob.stages.read.outcome import CountWindow
from fimjob.stages.read.partition import get_partition_capacity, partition_by_key
from fimjob.stages.read.totals import SumWindows, sum_batches
from tests.io.input.conftest import LARGE_BUDGET
from tests.local_run import compute_result, open_run
from tests.stages.rules.harness import materialize_rows

SMALL_BUDGET = Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 28, threads=2, task_bytes=1 << 16)


def open_small_run(data=None, **options):
    return open_run(Job(itemsets=Itemsets(min_count=1, **options)), SMALL_BUDGET, data)


def test_more_distinct_items_than_a_task_holds_are_counted(read_input):
    rng = random.Random(1)
    baskets = [[f"w{int(rng.paretovariate(0.2))}" for _ in range(20)] for _ in range(300)]
    assert read_input(baskets, tiny=True).has_baskets(*baskets)


@pytest.mark.parametrize("outliers", [[], [2**31 - 1], [-1], ["word"]])
@pytest.mark.parametrize("arrange", [sorted, list])
def test_integers_are_counted_across_tasks_however_far_apart(write_file, outliers, arrange):
    rng = random.Random(1)
    baskets = [arrange(rng.choices(range(0, 140_000, 70), k=rng.randint(1, 20))) for _ in range(15_000)] + [
        [70, *outliers]
    ]
    path = write_file("".join(" ".join(map(str, basket)) + "\n" for basket in baskets), "x.dat")
    job = Job(input=Input(path=str(path)), itemsets=Itemsets(min_count=1))
    with open_run(
        job, Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 28, threads=2, task_bytes=5 << 20)
    ) as run:
        input_baskets = read_baskets(run)
        table = load_item_table(run, select_frequent_items(run, input_baskets, 1))
    assert sum(block.item_counts is None and block.span > 1 << 17 for block in input_baskets.blocks) > 1
    counts = dict(zip(map(str, table.values.to_pylist()), table.counts, strict=True))
    assert counts == Counter(str(item) for basket in baskets for item in set(basket))


@pytest.mark.parametrize("text_items", [[], ["word"]])
def test_ids_in_the_millions_are_counted_in_an_array_and_found_again(write_file, text_items):
    rng = random.Random(1)
    ids = [0, 31, 32, 2_000_000, *rng.sample(range(33, 2_000_000), 3000)]
    baskets = [{ids[int(len(ids) * rng.random() ** 6)] for _ in range(50)} for _ in range(50_000)] + [{31, *text_items}]
    path = write_file("".join(" ".join(map(str, basket)) + "\n" for basket in baskets), "x.dat")
    job = Job(input=Input(path=str(path)), pairs=Pairs(min_count=300, include=(31,)))
    with open_run(job, replace(LARGE_BUDGET, threads=1)) as run:
        assert any(block.item_counts is None and block.span > 1 << 20 for block in read_baskets(run).blocks)
        rows = materialize_rows(run, compute_result(run))
    with_31 = Counter(str(item) for basket in baskets if 31 in basket for item in basket - {31})
    actual = {max(str(row["item_a"]), str(row["item_b"]), key="31".__ne__): row["count"] for row in rows}
    assert actual == {item: count for item, count in with_31.items() if count >= 300}


def test_unsorted_order_lines_with_one_huge_basket_are_grouped(read_input):
    rng = random.Random(1)
    rows = [(rng.choice([0, rng.randrange(400)]), rng.randrange(50)) for _ in range(3000)]
    table = pa.table(
        {"a": [key // 20 for key, _ in rows], "b": [f"k{key % 20}" for key, _ in rows], "i": [i for _, i in rows]}
    )
    baskets = {}
    for key, item in rows:
        baskets.setdefault(key, []).append(item)
    assert read_input(table, tiny=True, basket_columns=("a", "b"), item_column="i").has_baskets(*baskets.values())


@pytest.mark.parametrize(("items", "is_shared"), [(30, True), (3000, False)])
def test_shuffled_lines_share_a_dictionary_only_of_few_items(read_input, write_file, monkeypatch, items, is_shared):
    shared = []
    monkeypatch.setattr(
        reading,
        "build_shared_dictionary",
        lambda *arguments: shared.append(build_shared_dictionary(*arguments)) or shared[0],
    )
    rng = random.Random(2)
    # The first lines have integers alone, as keys and as items.
    rows = [(rng.randrange(300), rng.randrange(items)) for _ in range(2500)] + [("k", "tea"), (7, "007")]
    baskets = {}
    for key, item in rows:
        baskets.setdefault(key, []).append(str(item))
    path = write_file("order,item\n" + "".join(f"{key},{item}\n" for key, item in rows))
    assert read_input(path, tiny=True, basket_columns=("order",), item_column="item").has_baskets(*baskets.values())
    assert bool(shared[0]) == is_shared


def test_partitions_fit_a_task_and_have_disjoint_keys_after_recursive_splitting():
    with open_small_run() as run:
        spilled_batches = [
            store_batch(run, from_numpy(np.arange(start, start + 120_000))) for start in (0, 60_000, 180_000)
        ]
        parts = partition_by_key(run, "group", spilled_batches, key_count=1)
        keys = [
            {key for spilled_batch in part for key in load_batch(run, spilled_batch)[0].to_pylist()} for part in parts
        ]
    assert len(parts) > 128 and max(estimate_grouping_cost(part) for part in parts) <= get_partition_capacity(
        SMALL_BUDGET
    )
    assert sum(map(len, keys)) == len(set().union(*keys)) == 300_000


def test_aggregation_is_split_across_worker_slots():
    with open_run(Job(itemsets=Itemsets(min_count=1)), LARGE_BUDGET) as run:
        ones = from_numpy(np.ones(100_000, np.int64))
        spilled_batches = [store_batch(run, from_numpy(np.arange(100_000)), ones) for _ in range(6)]
        assert len(sum_batches(run, spilled_batches, key_count=1, keep_input=True)) == 1
        run.slots = 8
        counts = [load_batch(run, total)[1].to_numpy() for total in sum_batches(run, spilled_batches, key_count=1)]
    assert len(counts) == 8 and np.concatenate(counts).tolist() == [6] * 100_000


def test_counts_are_summed_beyond_32_bits():
    with open_small_run() as run:
        spilled_batches = [
            store_batch(run, from_numpy(np.array([5])), from_numpy(np.array([2**31 - 1], np.int32))) for _ in range(3)
        ]
        for total in (
            SumWindows([CountWindow(0, 6, spilled_batch) for spilled_batch in spilled_batches]).run(run),
            *sum_batches(run, spilled_batches, key_count=1),
        ):
            assert load_batch(run, total)[1].to_pylist() == [3 * (2**31 - 1)]


def test_the_table_has_the_frequent_items_that_are_not_excluded():
    with open_small_run([[30, 2, 1], [30, 2, 4], [30, 2, 4], [5]], exclude=("2",)) as run:
        baskets = read_baskets(run)
        items = select_frequent_items(run, baskets, 2)
        histogram = build_count_histogram(run, baskets)
        table = load_item_table(run, items)
        assert (table.values.to_pylist(), table.counts.tolist(), items.distinct_count) == ([4, 30], [2, 3], 5)
        assert (histogram.counts, histogram.item_counts) == ([3, 2, 1], [1, 1, 2])


def test_an_absent_item_is_distinguished_from_an_infrequent_one():
    names = ["tea", "whole milk", "Whole Milc"]
    with open_small_run([["whole milk", "tea"], ["whole milk"]], include=names) as run:
        baskets = read_baskets(run)
        items = select_frequent_items(run, baskets, 2)
        assert find_ids(run, baskets, items, names) == [-1, 0, -1]
        warn_of_missing_items(run, baskets, items, "include")
        assert "'tea' is in 1 basket, which is below the threshold" in run.notes[-2]
        assert "not in the data; did you mean 'whole milk'?" in run.notes[-1]


def test_an_oversized_item_table_is_rejected_with_the_required_memory():
    with open_small_run(np.arange(30_000).reshape(-1, 100).tolist()) as run:
        baskets = read_baskets(run)
        with pytest.raises(NotEnoughMemory, match=r"30,000 frequent items.*at least \d+Mi"):
            select_frequent_items(run, baskets, 1)
