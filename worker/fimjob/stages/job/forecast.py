"""`fimjob plan`: estimates what executing a job's `ExecutionPlan` takes, after running only read and prepare.

The exception is an iterative top-k search, which must mine to find its threshold.
"""

from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import Struct

from fimjob.errors import NotEnoughMemory
from fimjob.kernels.common.bitsets import compute_widths
from fimjob.plan import shards
from fimjob.plan.execution import ItemsetMiner, PairMiner
from fimjob.plan.pair_time import estimate_pair_count, estimate_pair_seconds
from fimjob.plan.ranges import RowRange, get_column_blocks
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.job.diagnostics import report_diagnostics
from fimjob.stages.job.pipeline import derive_rows, mine_itemsets, read_input
from fimjob.stages.job.preparation import prepare_database
from fimjob.stages.job.top_k import AttemptStages, compute_top_k_min_count, mine_top_k
from fimjob.stages.pairs.count import plan_ranges
from fimjob.stages.pairs.selection import PairFilter
from fimjob.stages.prepare.compress import build_database
from fimjob.stages.prepare.database import Database
from fimjob.stages.prepare.histogram import CountHistogram, build_count_histogram
from fimjob.stages.prepare.items import Items, load_item_table, select_frequent_items
from fimjob.stages.prepare.named_items import find_included_ids
from fimjob.stages.read import Baskets
from fimjob.stages.read.window_items import WINDOW_SUFFIX
from fimjob.stages.search.dispatch import choose_beta, is_above_beta
from fimjob.stages.task import JobContext
lazy from fimjob.stages.compare.sides import select_side
lazy from fimjob.stages.job.groups.sizes import GroupSizes, find_largest_group

_SUPPORTS = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.001, 0.0001, 0.00001)
_MAX_OVERFREQUENT_NAMES = 10
# The maximum bytes of one stored row.
_ITEMSET_BYTES = 24
_PAIR_BYTES = 12


class ThresholdStatistics(Struct, frozen=True):
    """The items that reach one threshold. Their `occurrence_count` is the input's effective size."""

    support: float
    min_count: int
    item_count: int
    occurrence_count: int
    possible_pair_count: int


class Forecast(Struct):
    """With `groups`, the other fields describe the largest group.

    If the job has no threshold, `min_count` is None and the fields after it keep their defaults.
    """

    basket_count: int
    distinct_item_count: int
    allowed_bytes: int
    thread_count: int
    groups: GroupSizes | None = None
    thresholds: list[ThresholdStatistics] = []
    # The baskets that contain the items of `include`.
    matched_basket_count: int | None = None
    min_count: int | None = None
    # Below `min_count` if a top-k search mines more rows than it keeps.
    mined_min_count: int = 0
    frequent_item_count: int = 0
    # The peak memory of the process, even with `max_results` rows.
    projected_bytes: int = 0
    # Excludes the result's rows, whose number is unknown.
    work_directory_bytes: int = 0
    # β and the shards are estimates, because the job computes them from the pair counts.
    beta: float | None = None
    overfrequent_item_count: int = 0
    overfrequent_names: tuple[str, ...] = ()
    local_shard_count: int | None = None
    row_range_count: int = 0
    pair_increments: int = 0
    # The time to count the pairs, which excludes reading and writing.
    pair_seconds: float = 0.0


def compute_forecast(run: JobContext) -> Forecast:
    """Read and compress the input of a mining job, and estimate the other stages."""
    baskets, _ = read_input(run)
    if baskets.window:
        run.log_note("with a window, this plan counts an item twice: in the baskets, and in their windows")
    if not run.execution_plan.is_grouped:
        return _estimate_job(run, baskets)
    largest_group, sizes = find_largest_group(run, baskets)
    forecast = _estimate_job(run, largest_group)
    budget = run.budget
    forecast.groups = sizes
    forecast.work_directory_bytes += max(0, sizes.stored_bytes - budget.cache_bytes)
    # Materialized rows fill the cache, and a task that mines groups may use its whole budget.
    full_bytes = budget.reserved_bytes + budget.cache_bytes + budget.threads * budget.task_bytes
    forecast.projected_bytes = max(forecast.projected_bytes, full_bytes)
    return forecast


def _estimate_job(run: JobContext, baskets: Baskets) -> Forecast:
    if run.execution_plan.baseline_step:
        sides = [select_side(run, baskets, is_baseline) for is_baseline in (False, True)]
        baskets = max(sides, key=lambda side: side.count)
        run.log_note("`baseline` mines each side separately, and this plan describes the larger one")
    options = run.job.mining
    budget = run.budget
    forecast = Forecast(
        baskets.count, sum(totals.row_count for totals in baskets.totals), budget.allowed_bytes, budget.threads
    )
    min_counts = {shards.convert_support_to_count(support, baskets.count) for support in _SUPPORTS if baskets.count}
    if not options.threshold_error:
        forecast.min_count, forecast.mined_min_count = _compute_min_counts(run, baskets)
        min_counts.add(forecast.min_count)
        _estimate_stages(run, baskets, forecast)
    if options.include:
        histogram, lowest_count, forecast.matched_basket_count = _count_with_included(run, baskets, sorted(min_counts))
    else:
        histogram = build_count_histogram(run, baskets)
        lowest_count = 1
    listed_counts = [count for count in sorted(min_counts, reverse=True) if count >= lowest_count]
    forecast.thresholds = [_compute_statistics(histogram, count, baskets.count) for count in listed_counts]
    return forecast


def _compute_min_counts(run: JobContext, baskets: Baskets) -> tuple[int, int]:
    """Return the minimum count among the result's rows, and the count at which the job mines."""
    min_count = run.execution_plan.threshold.compute_min_count(baskets.count)
    if not (search := run.execution_plan.top_k_search) or not search.is_iterative:
        return min_count, min_count
    rows = mine_top_k(run, baskets, search, min_count, AttemptStages(mine_itemsets, derive_rows))
    with BlobScope(run, rows.blobs):
        return compute_top_k_min_count(run, rows, search), rows.min_count


def _estimate_stages(run: JobContext, baskets: Baskets, forecast: Forecast) -> None:
    """Set the fields of `forecast` from `frequent_item_count` on, from the same D′ that the job would mine."""
    budget = run.budget
    miner = run.execution_plan.miner
    min_count = forecast.mined_min_count
    assert isinstance(miner, PairMiner | ItemsetMiner)
    itemsets, database = prepare_database(run, baskets, miner, min_count)
    if not run.execution_plan.is_grouped:
        report_diagnostics(run, baskets, itemsets)
    item_count = forecast.frequent_item_count = itemsets.items.size
    arena_bytes = budget.compute_arena_bytes(item_count)
    row_bytes = 0
    stored_bytes = sum(block.blob.size for block in baskets.blocks)
    # Grouping order lines takes a few times their size, or is partitioned to fit.
    stage_bytes = [min(arena_bytes, 4 * stored_bytes)]
    if database:
        with BlobScope(run, database.segments):
            stored_bytes += sum(segment.size for segment in database.segments)
            # Compression has already counted the pairs that contain an included item.
            if not (isinstance(miner, PairMiner) and database.included):
                row_ranges = _estimate_pairs(run, miner, database, stored_bytes, forecast)
                stored_bytes += sum(column_block.size for column_block in get_column_blocks(row_ranges))
                stage_bytes += [4 * row_range.size for row_range in row_ranges]  # 4 bytes per counter or copied item
            if isinstance(miner, PairMiner):
                pair_count = item_count if database.included else item_count**2 // 2
                if min_count and not database.included:
                    pair_count = min(pair_count, forecast.pair_increments // min_count)
                row_bytes = min(pair_count, run.job.max_results or pair_count) * _PAIR_BYTES
            else:
                row_bytes = (run.job.max_results or budget.cache_bytes) * _ITEMSET_BYTES
                stage_bytes.append(min(arena_bytes, _estimate_search(run, miner, database, itemsets.items, forecast)))
    forecast.work_directory_bytes = max(0, stored_bytes - budget.cache_bytes)
    forecast.projected_bytes = budget.estimate_peak_bytes(stored_bytes + row_bytes, item_count, max(stage_bytes))


def _estimate_pairs(
    run: JobContext, miner: PairMiner | ItemsetMiner, database: Database, stored_bytes: int, forecast: Forecast
) -> list[RowRange]:
    """Set the fields of `forecast` that describe the pairs stage, while `stored_bytes` of baskets are stored."""
    fids = database.load_fid_table(run)
    min_count = forecast.mined_min_count
    pair_filter = (
        PairFilter.from_options(miner.options, min_count) if isinstance(miner, PairMiner) else PairFilter(min_count)
    )
    row_ranges = plan_ranges(run, database, pair_filter.count_requirement)
    forecast.row_range_count = len(row_ranges)
    forecast.pair_increments = int(fids.work.sum())
    pair_count = estimate_pair_count(
        fids.counts, fids.work, partial(pair_filter.estimate_min_counts, database.basket_count)
    )
    forecast.pair_seconds = estimate_pair_seconds(
        row_ranges, pair_count, max(0, run.budget.cache_bytes - stored_bytes), run.slots
    )
    return row_ranges


def _estimate_search(run: JobContext, miner: ItemsetMiner, database: Database, items: Items, forecast: Forecast) -> int:
    """Set β and the shards in `forecast`, and return the bytes of all projections.

    Each item is assumed to have as many candidates as its number of pair increments allows.
    """
    fids = database.load_fid_table(run)
    values = load_item_table(run, items).values
    candidate_counts = np.minimum(np.arange(database.item_count), fids.work // forecast.mined_min_count)
    column_counts = candidate_counts + 1
    if miner.needs_witnesses:
        # Each item is also a witness for its candidates, which are assumed to be the most frequent items.
        column_counts += database.item_count - np.bincount(candidate_counts, minlength=database.item_count).cumsum()
    forecast.beta = choose_beta(run, database, forecast.mined_min_count, column_counts)
    overfrequent_ids = fids.ids[is_above_beta(fids.counts, database, forecast.beta)].tolist()
    forecast.overfrequent_item_count = len(overfrequent_ids)
    forecast.overfrequent_names = tuple(
        str(values[item_id]).replace(WINDOW_SUFFIX, " (in the window)")
        for item_id in overfrequent_ids[:_MAX_OVERFREQUENT_NAMES]
    )
    prefixes = shards.Prefixes(fids.counts, column_counts, compute_widths(fids.counts), fids.work.astype(np.float64))
    forecast.local_shard_count = len(
        shards.plan_shards(prefixes, database.shape, run.budget.compute_arena_bytes(items.size), run.slots)
    )
    return int(prefixes.needed_bytes.sum())


def _count_with_included(
    run: JobContext, baskets: Baskets, min_counts: list[int]
) -> tuple[CountHistogram, int, int | None]:
    """Count the other items in the baskets that contain the items of `include`.

    Uses the first of the ascending `min_counts` whose items fit in memory. Returns the histogram, that minimum count,
    and the number of such baskets, which is None if an included item is infrequent.
    """
    for min_count in min_counts:
        with suppress(NotEnoughMemory):
            items = select_frequent_items(run, baskets, min_count)
            if -1 in (included_ids := find_included_ids(run, baskets, items)):
                return CountHistogram([], []), min_count, None
            database = build_database(run, baskets, items, included_ids)
            counts, item_counts = np.unique(
                np.delete(database.load_fid_table(run).counts, database.included), return_counts=True
            )
            return CountHistogram(counts[::-1].tolist(), item_counts[::-1].tolist()), min_count, database.matched_count
    return CountHistogram([], []), baskets.count + 1, None


def _compute_statistics(histogram: CountHistogram, min_count: int, basket_count: int) -> ThresholdStatistics:
    bins = [
        (count, items)
        for count, items in zip(histogram.counts, histogram.item_counts, strict=True)
        if count >= min_count
    ]
    item_count = sum(items for _, items in bins)
    occurrence_count = sum(count * items for count, items in bins)
    pair_count = item_count * (item_count - 1) // 2
    return ThresholdStatistics(min_count / max(1, basket_count), min_count, item_count, occurrence_count, pair_count)
