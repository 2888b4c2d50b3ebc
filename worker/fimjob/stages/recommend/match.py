"""The task that finds the best rules for the baskets in a list of blocks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fimjob.io.arrow import compute_string_bytes
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.scratch import Blob
from fimjob.offsets import compute_offsets, split_range
from fimjob.stages.read.batches import load_batch
from fimjob.stages.read.outcome import Block
from fimjob.stages.recommend.index import Queries
from fimjob.stages.recommend.matcher import Matcher, load_raw_block, slice_baskets
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.recommendations import store_recommendations
from fimjob.stages.task import Task, TaskContext


class MatchOutcome(Struct):
    chunks: list[Chunk] = []
    used: list[Blob] = []
    matched_count: int = 0  # baskets with at least one recommendation
    max_text_bytes: int = 0  # of the basket keys


class MatchBlocks(Task[MatchOutcome], frozen=True):
    """`keys` indexes the detail columns that identify a basket, and `groups` those that select its rules."""

    blocks: list[Block]
    matcher: Matcher
    keys: list[int]
    groups: list[int]

    def run(self, context: TaskContext) -> MatchOutcome:
        outcome = MatchOutcome()
        max_rows = max(1, context.budget.chunk_size // (self.matcher.rules.max_value_count + len(self.keys)))
        for baskets, details in self._iter_slices(context):
            groups = [details[column_index] for column_index in self.groups]
            index, best_ranks = self.matcher.match(context, Queries.from_baskets(baskets, groups))
            rules = index.rules.select(range(len(self.groups), index.rules.num_columns - 1))
            counts = np.count_nonzero(best_ranks >= 0, axis=1)
            keys = [details[column_index] for column_index in self.keys]
            for first, end in split_range(0, len(best_ranks), (compute_offsets(counts), max_rows)):
                if counts[first:end].any():
                    key_slices = [key[first:end] for key in keys]
                    outcome.chunks.append(store_recommendations(context, key_slices, rules, best_ranks[first:end]))
            outcome.matched_count += int(np.count_nonzero(counts))
            outcome.max_text_bytes = max(
                outcome.max_text_bytes, *(int(compute_string_bytes(key).max()) for key in keys)
            )
        outcome.used = [block.blob for block in self.blocks]
        outcome.used += [block.details.blob for block in self.blocks if block.details]
        return outcome

    def get_weight(self) -> float:
        return float(sum(block.occurrence_count for block in self.blocks))

    def _iter_slices(self, context: TaskContext) -> Iterator[tuple[RawBlock, list[pa.Array]]]:
        """Yield baskets with their details, in slices whose recommendations fit in memory."""
        step = self.matcher.get_max_queries(context)
        for block_index, block in enumerate(self.blocks):
            assert block.details
            baskets = self.matcher.normalize_items(context, load_raw_block(context, block))
            details = load_batch(context, block.details)
            for first in range(0, block.basket_count, step):
                context.check((block_index + first / block.basket_count) / len(self.blocks))
                yield slice_baskets(baskets, first, first + step), [column[first : first + step] for column in details]
