"""Text that is made from the search's compact records equals the text of the same rows as Arrow batches."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pytest

import fimjob
from fimjob.io.output.formats import text
from fimjob.plan.memory import Budget
from fimjob.spec.loading.options import build_job
from fimjob.stages.write import create_destination, write_result
from tests.local_run import compute_result, open_run

pytestmark = pytest.mark.usefixtures("in_empty_directory")

FORMATS = {"out.csv": text.create_csv_format, "out.jsonl": text.create_json_format, "out.txt": text.create_fimi_format}
ITEM_FORMATTERS = {
    "integers": lambda item: item * 37 - 100,
    "wide integers": lambda item: item << 40,
    "text": lambda item: f'{item * 7 % 12} "é",' + "x" * (item * 9),
    "long text": lambda item: f"{item}" * (1 + item % 3 * 900),
}


def generate_dense_baskets(format_item):
    """Return baskets with many perfect extensions: items that occur in every basket of another item, or
    in all baskets.
    """
    rng = random.Random(3)
    return [[format_item(item) for item in {0, 7, *rng.sample(range(12), 6)}] for _ in range(9)]


@pytest.mark.parametrize("output", FORMATS)
@pytest.mark.parametrize("formatter_name", ITEM_FORMATTERS)
@pytest.mark.parametrize("lengths", [{}, {"min_length": 3}, {"min_length": 2, "max_length": 4}], ids=str)
@pytest.mark.parametrize("task_bytes", [1 << 17, 1 << 26])
def test_itemsets_with_perfect_extensions_are_all_written(output, formatter_name, lengths, task_bytes):
    baskets = generate_dense_baskets(ITEM_FORMATTERS[formatter_name])
    job = build_job("itemsets", None, {"min_count": 1, "output": output, **lengths})
    destination = create_destination(job)
    destination.check(None)
    with open_run(job, Budget(1 << 30, 0, 1 << 24, threads=2, task_bytes=task_bytes), baskets) as run:
        write_result(run, compute_result(run), destination)
    table = fimjob.itemsets(baskets, min_count=1, **lengths).to_arrow()
    line_format = FORMATS[output](table.schema)
    expected = b"".join([line_format.header, *map(line_format.format_batch, table.to_batches())])
    assert sorted(Path(output).read_bytes().splitlines()) == sorted(expected.splitlines())
    assert sorted(row["items"] for row in fimjob.open(output)) == sorted(table["items"].to_pylist())


@pytest.mark.parametrize("outlier", [7, -1, 10**8, None])
def test_integers_of_every_length_are_written_in_decimal(outlier):
    """The kernel formats a column itself unless it has a negative, long or missing value."""
    values = [outlier, *range(10_001), *range(0, 10**8, 99_991), *(10**digits - 1 for digits in range(9))]
    batch = pa.record_batch({"count": pa.array(values, pa.int64())})
    lines = bytes(text.create_json_format(batch.schema).format_batch(batch)).decode().splitlines()
    assert lines == [f'{{"count":{json.dumps(value)}}}' for value in values]


@pytest.mark.parametrize("kind", ["closed", "maximal"])
def test_itemsets_of_any_length_have_their_items_in_order(kind):
    """Consecutive rows share prefixes that are shorter and longer than the decoder's sorted copies."""
    rng = random.Random(0)
    baskets = [frozenset(rng.sample(range(70), size)) for size in (20, 40, 50, 60, 62, 64, 66, 68)] * 40
    closed = set(baskets)
    for basket in set(baskets):
        closed |= {basket & itemset for itemset in closed}
    counts = {itemset: sum(itemset <= basket for basket in baskets) for itemset in closed}
    frequent = [itemset for itemset, count in counts.items() if count >= 80]
    expected = [items for items in frequent if kind == "closed" or not any(items < other for other in frequent)]
    rows = fimjob.itemsets(list(map(sorted, baskets)), min_count=80, kind=kind)
    assert sorted(row["items"] for row in rows) == sorted(map(sorted, expected))
