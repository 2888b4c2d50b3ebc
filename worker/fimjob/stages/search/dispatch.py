"""Routes each prefix of a frontier to a global round or to a shard."""

import numpy as np

from fimjob.kernels.common.bitsets import compute_widths
from fimjob.kernels.compiler.jit import Int64s
from fimjob.kernels.search.frontier import Frontier
from fimjob.kernels.search.weighted_rows import MAX_COLUMNS
from fimjob.offsets import compute_offsets, split_range
from fimjob.plan import shards
from fimjob.plan.shards import Mask, Prefixes, compute_beta
from fimjob.stages.prepare.database import Database
from fimjob.stages.search.query import PrefixBatch, SearchOutcome, SearchQuery
from fimjob.stages.task import ExecutionContext, TaskContext


def measure_prefixes(context: TaskContext, query: SearchQuery, frontier: Frontier) -> Prefixes:
    """Return the count, column count, bitset width and slice-scan cost of each prefix.

    A prefix whose items are all in the query's `merged_rows` needs no bitsets, and has the width 0.
    """
    prefixes = frontier.prefixes
    database = query.database
    counts = prefixes["count"]
    scan_costs = database.load_fid_table(context).work[frontier.pool[prefixes["pivot"]]].astype(np.float64)
    if query.needs_witnesses:
        scan_costs += counts * (database.shape.occurrence_count / max(1, database.shape.basket_count))
    scan_costs[prefixes["path_end"] - prefixes["path"] > len(database.included)] = np.inf
    widths = compute_widths(counts)
    if query.merged_rows:
        rare_counts = compute_offsets(frontier.pool >= MAX_COLUMNS)
        has_rare_column = rare_counts[prefixes["end"]] > rare_counts[prefixes["first"]]
        has_rare_path = rare_counts[prefixes["path_end"]] > rare_counts[prefixes["path"] + len(database.included)]
        widths *= has_rare_column | has_rare_path
    return Prefixes(counts, frontier.count_columns(), widths, scan_costs)


def choose_beta(context: ExecutionContext, database: Database, min_count: int, columns: Int64s) -> float:
    """Return the job's `beta`, or else compute β from the number of `columns` in each item's projection."""
    beta = context.job.beta
    counts = database.load_fid_table(context).counts
    if beta is None:
        frequent = counts >= min_count
        items = Prefixes(counts[frequent], columns[frequent], compute_widths(counts[frequent]), np.empty(0))
        beta = compute_beta(items, database.basket_count, context.budget.compute_arena_bytes(database.item_count))
    # Any lower β would route the same prefixes.
    return max(beta, context.job.mining.support or min_count / database.basket_count)


def is_above_beta(counts: Int64s, database: Database, beta: float | None) -> Mask:
    """Return the mask of the `counts` whose support exceeds `beta`."""
    assert beta is not None
    return counts / database.basket_count > beta


def mark_overfrequent(context: TaskContext, query: SearchQuery, frontier: Frontier) -> Mask:
    """Return the mask of the prefixes for a round: those above β, and those whose measured size rules out a shard."""
    database = query.database
    sizes = measure_prefixes(context, query, frontier)
    needs_round = shards.mark_round_prefixes(sizes, database.shape, query.compute_arena_bytes(context))
    return is_above_beta(sizes.counts, database, query.beta) | needs_round


def dispatch_prefixes(
    context: TaskContext,
    query: SearchQuery,
    frontier: Frontier,
    round_mask: Mask,
    outcome: SearchOutcome,
    min_shard_count: int = 1,
) -> None:
    """Store `frontier`, and add its round batches and at least `min_shard_count` shards to `outcome`."""
    if not len(frontier.prefixes):
        return
    # Adjacent prefixes have similar search costs, so round-robin assignment balances the shards.
    local_prefixes = frontier.select(~round_mask).prefixes
    local = frontier._replace(
        prefixes=np.concatenate([local_prefixes[shard::min_shard_count] for shard in range(min_shard_count)])
    )
    prefixes = np.concatenate([local.prefixes, frontier.select(round_mask).prefixes])
    blob = context.scratch.put(prefixes.view(np.int64), frontier.pool, frontier.counts)
    local_count = len(local.prefixes)
    if local_count:
        sizes = measure_prefixes(context, query, local)
        arena = query.compute_arena_bytes(context)
        ranges = shards.plan_shards(
            sizes, query.database.shape, arena, min_shard_count if min_shard_count > 1 else query.slots, min_shard_count
        )
        outcome.shards += [PrefixBatch(blob, *prefix_range) for prefix_range in ranges]
    columns = compute_offsets(prefixes["end"] - prefixes["first"])
    for first, end in split_range(local_count, len(prefixes), (columns, 8 * context.budget.frontier_size)):
        outcome.overfrequent.append(PrefixBatch(blob, first, end, float(columns[end] - columns[first])))
