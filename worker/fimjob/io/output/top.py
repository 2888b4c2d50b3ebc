"""Selects a few rows from a stream of batches in bounded memory. The returned rows are decoded."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from fimjob.io.output.columns import decode_batch, decode_schema


def take_first_rows(batches: Iterable[pa.RecordBatch], schema: pa.Schema, n: int) -> pa.Table:
    """The first `n` rows, reading no further."""
    selected_batches = []
    for batch in batches:
        selected_batches.append(decode_batch(batch.slice(0, n)))
        n -= len(selected_batches[-1])
        if not n:
            break
    return pa.Table.from_batches(selected_batches, decode_schema(schema))


def select_top_rows(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, column: str, n: int, descending: bool = True
) -> pa.Table:
    """Return the top `n` rows by the scalar `column`, sorted. Nulls come last, and earlier rows win ties."""
    order = "descending" if descending else "ascending"
    compare = pc.greater_equal if descending else pc.less_equal
    best = pa.Table.from_batches([], decode_schema(schema))
    for batch in batches if n else ():
        keys = decode_batch(batch.select([column]))[0]
        # Sort only the rows that are as good as the n-th best so far, or at first as the batch's own n-th best.
        top_keys = best[column] if len(best) == n else keys.take(pc.select_k_unstable(keys, n, [("key", order)]))
        if len(top_keys) == n and top_keys[-1].is_valid:
            candidate_indices = pc.indices_nonzero(compare(keys, top_keys[-1]))
            selected_indices = candidate_indices.take(pc.array_sort_indices(keys.take(candidate_indices), order)[:n])
        else:
            selected_indices = pc.array_sort_indices(keys, order)[:n]
        if len(selected_indices):
            best = pa.concat_tables([best, pa.Table.from_batches([decode_batch(batch.take(selected_indices))])])
            best = best.take(pc.sort_indices(best, [(column, order)])[:n])
    return best
