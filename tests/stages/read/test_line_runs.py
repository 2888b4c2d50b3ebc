"""Adjacent order lines are spilled as runs, and come back as the same lines."""

import random
from itertools import batched

import numpy as np
import pyarrow as pa
import pytest

from fimjob.io.input.runs import encode_runs
from fimjob.io.scratch import Scratch
from fimjob.stages.read.batches import load_concatenated, load_runs, store_runs


class MemoryContext:
    def __init__(self):
        self.scratch = Scratch(None, 1 << 30)

    def check(self):
        pass


def generate_lines(rng, max_length):
    """Return the columns of order, time, customer and item. Some orders have no customer."""
    orders = [
        (f"order {order}", rng.randrange(1 << 40), rng.choice([None, rng.randrange(300)]))
        for order in range(rng.randint(50, 90))
    ]
    lines = [(*order, rng.randrange(1000)) for order in orders for _ in range(rng.randint(1, max_length))]
    return [pa.array(column) for column in zip(*lines, strict=True)]


@pytest.mark.parametrize("max_lengths", [(1, 1), (40, 40), (40, 1, 300), (1, 9)])
def test_batches_with_and_without_runs_load_as_their_lines(max_lengths):
    rng = random.Random(len(max_lengths))
    context = MemoryContext()
    tables = [generate_lines(rng, max_length) for max_length in max_lengths]
    batches = []
    for columns in tables:
        runs = encode_runs(columns[:-1], columns[-1:])
        run_count = len(runs.run_columns[0])
        batches += store_runs(context, runs, [0, run_count // 3, run_count])
    expected = [pa.concat_arrays(parts) for parts in zip(*tables, strict=True)]
    assert load_concatenated(context, batches) == expected
    assert load_runs(context, batches, row_column_count=1).expand() == expected
    for parts, columns, max_length in zip(batched(batches, 2, strict=True), tables, max_lengths, strict=True):
        assert sum(batch.run_count for batch in parts) == (len(set(columns[0].to_pylist())) if max_length > 1 else 0)
        # Memory is planned by `size`, which must cover the expanded columns.
        assert sum(batch.size for batch in parts) >= 0.99 * sum(column.nbytes for column in columns)


def test_a_slice_of_runs_has_their_rows():
    runs = encode_runs([pa.array(np.repeat([5, 6, 7, 8], [3, 20, 1, 4]))], [pa.array(np.arange(28))])
    keys, rows = runs.slice_runs(1, 3).expand()
    assert (keys.to_pylist(), rows.to_pylist()) == ([6] * 20 + [7], list(range(3, 24)))
