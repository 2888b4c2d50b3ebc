"""Chunks of recommendations.

Many baskets get the same rule, so a chunk stores each rule once, with indices into those.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.output.columns import get_value_type, map_values
from fimjob.io.output.schema import RANK
from fimjob.offsets import compute_offsets
from fimjob.stages.read.batches import pack_arrays, unpack_arrays
from fimjob.stages.rows.chunks import Chunk, ChunkLayout
from fimjob.stages.task import TaskContext


def build_recommendation_schema(keys: pa.Schema, rules: pa.Schema) -> pa.Schema:
    """Return the schema: the basket's `keys`, the 1-based rank, and the rule. Text is dictionary-encoded."""
    fields = [*keys, pa.field(RANK, pa.int64()), *rules]
    return pa.schema((field.name, _encode_text(pa.nulls(0, field.type)).type) for field in fields)


def store_recommendations(
    context: TaskContext, keys: Sequence[pa.Array], rules: pa.RecordBatch, best_rules: NDArray[np.int32]
) -> Chunk:
    """Store a chunk. Each basket has a row in `keys`, and a row in `best_rules` of indices into `rules` or -1."""
    counts = np.count_nonzero(best_rules >= 0, axis=1).astype(np.int32)
    rule_indices = best_rules[best_rules >= 0]
    use_counts = np.bincount(rule_indices, minlength=len(rules))
    columns = [_encode_text(take(column, use_counts > 0)) for column in rules.columns]
    rule_indices = compute_offsets(use_counts > 0, np.int32).take(rule_indices)
    lengths = (np.diff(to_numpy(column.offsets)) for column in columns if pa.types.is_list(column.type))
    value_count = sum(int(list_lengths @ use_counts[use_counts > 0]) for list_lengths in lengths) + len(
        rule_indices
    ) * (len(keys) + len(columns))
    stored_keys = pack_arrays(*(_encode_text(take(key, counts > 0)) for key in keys))
    blob = context.scratch.put(counts[counts > 0], rule_indices, stored_keys, pack_arrays(*columns))
    return Chunk(ChunkLayout.RECOMMENDATIONS, blob, len(rule_indices), value_count)


def load_recommendation_columns(context: TaskContext, chunk: Chunk) -> list[pa.Array]:
    """Return the rows of `chunk`, in the columns of `build_recommendation_schema`."""
    counts, rule_indices, keys, rules = context.scratch.get(chunk.blob)
    basket_indices = np.arange(len(counts), dtype=np.int32).repeat(counts)
    ranks = np.arange(1, len(rule_indices) + 1) - compute_offsets(counts).take(basket_indices)
    return [
        *(take(key, basket_indices) for key in unpack_arrays(keys)),
        from_numpy(ranks),
        *(take(column, rule_indices) for column in unpack_arrays(rules)),
    ]


def _encode_text(column: pa.Array) -> pa.Array:
    is_text = get_value_type(column.type) == pa.string()
    return map_values(column, lambda texts: texts.dictionary_encode()) if is_text else column
