"""Generators: the itemsets that have no subset with the same count."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from fimjob.io.gathering import gather, take_lists
from fimjob.kernels.compiler.jit import Int32s, Int64s, Words
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.rows import unpack
from fimjob.stages.rows.row_sets import MinedItemsets
from fimjob.stages.rows.rule_chunks import iter_rule_batches
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.subsets.index import build_index
from fimjob.stages.subsets.lookup import SubsetOutcome, SubsetTask, run_subset_tasks
from fimjob.stages.task import JobContext, TaskContext

_LookupState = tuple[RuleRows, Int32s]


def keep_generators(run: JobContext, candidates: MinedItemsets) -> MinedItemsets:
    """Keep the generators, and free the `candidates`. Every non-empty subset of a candidate must be a candidate too."""
    index, chunks = build_index(run, candidates)
    with BlobScope(run, index.tables):
        outcome = run_subset_tasks(
            run, "generators", KeepGenerators(index=index, basket_count=candidates.basket_count), chunks
        )
    return replace(candidates, chunks=outcome.output_chunks)


class KeepGenerators(SubsetTask, frozen=True, kw_only=True):
    """Removing an item never lowers a count, so only the subsets that are one item smaller need checking."""

    basket_count: int

    def generate_lookup_keys(self, context: TaskContext) -> Iterator[tuple[_LookupState, Words]]:
        for itemsets in iter_rule_batches(context, self.chunks):
            subsets = itemsets.list_extensions(self.index.hasher)
            yield (itemsets, subsets.parents), subsets.keys

    def process_counts(self, context: TaskContext, lookups: Iterator[tuple[_LookupState, Int64s]]) -> SubsetOutcome:
        outcome = SubsetOutcome()
        for (itemsets, parents), counts in lookups:
            keep_mask = itemsets.counts < self.basket_count
            keep_mask[parents.compress(counts <= gather(itemsets.counts, parents))] = False
            if keep_mask.any():
                lists = take_lists(itemsets.itemsets, np.compress(keep_mask, itemsets.rows))
                rows = unpack.ItemsetRows(*lists, np.compress(keep_mask, itemsets.counts))
                outcome.output_chunks.append(unpack.store_itemsets(context, rows))
        return outcome
