"""Order lines with sorted keys are grouped without a shuffle; all others are shuffled."""

import random
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fimjob.plan.memory import Budget
from fimjob.spec.loading.options import build_job
from fimjob.stages.read.partition import PartitionColumns
from tests.local_run import compute_result, open_run
from tests.stages.rules.harness import materialize_rows

# A spilled batch has about 500 lines, and a partition about 1,500.
BUDGET = Budget(allowed_bytes=1 << 30, reserved_bytes=0, cache_bytes=1 << 16, threads=2, task_bytes=1 << 17)
LINE_ORDERINGS = {
    "rising": (lambda lines: lines, False),
    "falling": (lambda lines: lines[::-1], False),
    "two runs": (lambda lines: lines[::2] + lines[1::2], True),
    "one late line": (lambda lines: lines[1:] + lines[:1], True),
    "a late word": (lambda lines: [*lines, (0, "C7", 1, 5)], True),
    "shuffled": (lambda lines: random.Random(0).sample(lines, len(lines)), True),
}


def generate_sorted_lines(format_item):
    """Return (day, order, item, cents) lines. One order is longer than a spilled batch."""
    rng = random.Random(3)
    return [
        (order // 400, order - 100, format_item(rng.randrange(12)), rng.randint(-50, 900))
        for order in range(1500)
        for _ in range(700 if order == 600 else rng.randint(1, 9))
    ]


def compute_expected_pairs(lines):
    baskets = defaultdict(Counter)
    counts = Counter()
    values = Counter()
    for _, order, item, cents in lines:
        baskets[order][str(item)] += cents
    for basket in baskets.values():
        for pair in {frozenset((a, b)) for a in basket for b in basket if a != b}:
            counts[pair] += 1
            values[pair] += sum(basket[item] for item in pair)
    return {pair: (count, values[pair]) for pair, count in counts.items()}


@pytest.mark.parametrize("keys", [["order"], ["day", "order"]])
@pytest.mark.parametrize("format_item", [int, lambda item: item * 10**8, "no. {}".format], ids=["small", "far", "text"])
@pytest.mark.parametrize("order", LINE_ORDERINGS)
def test_lines_in_any_order_make_the_same_baskets(tmp_path, monkeypatch, order, format_item, keys):
    (arrange, is_partitioned) = LINE_ORDERINGS[order]
    run_partition_task = PartitionColumns.run
    partition_tasks = []
    monkeypatch.setattr(
        PartitionColumns, "run", lambda task, context: partition_tasks.append(task) or run_partition_task(task, context)
    )
    lines = arrange(generate_sorted_lines(format_item))
    for number, first in enumerate(range(0, len(lines), 3000)):
        days, orders, items, cents = zip(*lines[first : first + 3000], strict=True)
        orders = list(map(str, orders)) if "C7" in orders else orders
        items = list(map(str, items)) if "C7" in orders and format_item is not int else items
        table = pa.table({"day": days, "order": orders, "item": items, "cents": cents})
        pq.write_table(table, tmp_path / f"{number}.parquet", row_group_size=700)
    options = {"basket_columns": keys, "item_column": "item", "value_column": "cents", "min_count": 1}
    with open_run(build_job("pairs", str(tmp_path), options), BUDGET) as run:
        rows = materialize_rows(run, compute_result(run))
    actual = {frozenset((str(row["item_a"]), str(row["item_b"]))): (row["count"], row["value"]) for row in rows}
    assert actual == compute_expected_pairs(lines)
    if keys == ["order"]:
        assert any(len(task.batches) > 1 for task in partition_tasks) == is_partitioned
