"""The passes over the baskets that count the subsets of rows: by stratum, and by customer."""

from functools import partial
from itertools import islice

import numpy as np
from msgspec import Struct

from fimjob.io.input.order_lines import get_customer_index
from fimjob.io.scratch import Blob
from fimjob.kernels.aggregate.walk import AggregateSegment
from fimjob.stages.aggregate import (
    AggregateRequest,
    AggregateTries,
    StoredTrie,
    aggregate_tries,
    load_merged_tries,
)
from fimjob.stages.aggregate.counter import TrieCounter
from fimjob.stages.aggregate.distinct import sort_by_distinct_value
from fimjob.stages.aggregate.segments import BasketSplit, build_fid_by_id
from fimjob.stages.aggregate.trie import build_trie, convert_to_fids
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.null_model.comparisons import RowPartition
from fimjob.stages.null_model.strata import STAGE, Stratification
from fimjob.stages.read import Baskets
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.task import JobContext, Task, TaskContext

_CUSTOMER_REQUEST = AggregateRequest(counts=False, sides=False, scale=None, distinct=True, customer_pairs=True)


class SubsetCounts(Struct, frozen=True):
    """For one `ComparisonBatch`: the trie node of each selected subset, and the nodes' counts in each basket split.

    A list is empty if its pass did not run.
    """

    nodes: Blob
    by_stratum: list[Blob]
    by_customer: list[Blob]

    @property
    def blobs(self) -> list[Blob]:
        return [self.nodes, *self.by_stratum, *self.by_customer]


def estimate_node_bytes(stratification: Stratification) -> int:
    """Return the peak memory per node of either pass. Counts by stratum have 32 bits, in up to three copies."""
    return _CUSTOMER_REQUEST.node_bytes + 12 * len(stratification.strata)


def has_long_rows(chunks: list[Chunk]) -> bool:
    """Return whether any row has more than two items, so that a pass must count its subsets by stratum."""
    return any(chunk.value_count > 2 * chunk.row_count for chunk in chunks)


def count_subsets(
    run: JobContext, baskets: Baskets, partitions: list[RowPartition], stratification: Stratification, by_customer: bool
) -> list[list[SubsetCounts]]:
    """Return the counts for each batch of each partition, or for no batch if the items' own counts suffice."""
    needs_strata = any(has_long_rows(rows.chunks) for rows in partitions)
    if not (needs_strata or by_customer):
        return [[] for _ in partitions]
    items = partitions[0].items
    trie_lists = run.map(STAGE, [BuildSubsetTries(rows, by_customer) for rows in partitions])
    tries = [trie for trie_list in trie_lists for trie in trie_list]
    stratum_counts = customer_counts = [list[Blob]() for _ in tries]
    with BlobScope(run, tries) as scope:
        if needs_strata:
            split = BasketSplit(items, baskets.blocks, [])
            create_task = partial(CountTriesByStratum, stratification)
            stratum_counts = aggregate_tries(run, tries, split, estimate_node_bytes(stratification), create_task)
        if by_customer:
            customer_index = get_customer_index(run.job.input)
            split = sort_by_distinct_value(run, baskets, items, customer_index, values=False, keeps_empty=True)
            scope.add(split.partitions)
            customer_counts = aggregate_tries(
                run, tries, split, _CUSTOMER_REQUEST.node_bytes, partial(AggregateTries, _CUSTOMER_REQUEST)
            )
    counts = (
        SubsetCounts(trie.nodes, strata, customers)
        for trie, strata, customers in zip(tries, stratum_counts, customer_counts, strict=True)
    )
    return [list(islice(counts, len(trie_list))) for trie_list in trie_lists]


class BuildSubsetTries(Task[list[StoredTrie]], frozen=True):
    """Store one trie for each batch of `rows`."""

    rows: RowPartition
    by_customer: bool

    def run(self, context: TaskContext) -> list[StoredTrie]:
        fid_by_id = build_fid_by_id(context, self.rows.items)
        tries = []
        for batch in self.rows.iter_batches(context):
            trie, nodes, _ = build_trie(batch.take_subsets(batch.select_trie_subsets(self.by_customer)), fid_by_id)
            tries.append(StoredTrie(context.scratch.put(*trie), len(trie.fids), context.scratch.put(nodes)))
        return tries


class CountTriesByStratum(Task[list[Blob]], frozen=True):
    """Store, for each trie, its counts in one split of the baskets, indexed by (node, stratum)."""

    stratification: Stratification
    tries: list[Blob]
    split: BasketSplit

    def run(self, context: TaskContext) -> list[Blob]:
        merged, node_lists = load_merged_tries(context, self.tries)
        stratum_count = len(self.stratification.strata)
        counter = TrieCounter(context, merged, stratum_count=stratum_count)
        fid_by_id = build_fid_by_id(context, self.split.items)
        for loaded, strata in self.stratification.iter_blocks(context, self.split.blocks, self.split.items, fid_by_id):
            offsets, fids, _ = convert_to_fids(*loaded)
            counter.add(AggregateSegment(offsets, fids, np.zeros(0, np.int64), 0, np.zeros(0, np.int32), strata))
        counts = counter.aggregates.stratum_counts.reshape(-1, stratum_count)
        return [context.scratch.put(counts.take(nodes, axis=0)) for nodes in node_lists]
