"""Omits the itemsets that are too long to yield a significant rule at their count.

A longer rule needs a lower p-value, and so a higher count. If fewer than `top_k` rules are significant, the search
descends to counts of two or three, at which a few large baskets share exponentially many itemsets. Only short ones can
be significant there.
"""

import math
from contextlib import suppress
from itertools import accumulate

from msgspec.structs import replace

from fimjob.spec.mining import Rules
from fimjob.stages.blob_scope import LIMIT_ERRORS, BlobScope
from fimjob.stages.prepare.search_space import derive_log_critical_values
from fimjob.stages.read import Baskets
from fimjob.stages.rows.bounds import StrengthBounds
from fimjob.stages.rows.chunks import Chunk, sum_row_counts
from fimjob.stages.search.driver import search_itemsets
from fimjob.stages.search.query import SearchQuery
from fimjob.stages.task import JobContext

_SPLIT_THRESHOLD = 10_000  # Deriving the rules of this many itemsets is faster than further searches.


def search_for_rules(run: JobContext, baskets: Baskets, rules: Rules, query: SearchQuery) -> list[Chunk]:
    """Search for the itemsets of `query`. Some may be omitted, but not those of the job's rules or their subsets."""
    if not (rules.significance and rules.has_dynamic_threshold):
        return search_itemsets(run, query)
    initial_limit = query.limit.limit_rows(min(_SPLIT_THRESHOLD, run.strategies.overrides.max_surplus_rows + 1))
    with suppress(*LIMIT_ERRORS):
        return search_itemsets(run, replace(query, limit=initial_limit))
    chunks: list[Chunk] = []
    with BlobScope(run) as scope:
        for subquery in _split_by_length(query, derive_log_critical_values(run, baskets, rules), baskets.count):
            if not sum_row_counts(subquery_chunks := search_itemsets(run, subquery)):
                break
            chunks += scope.add(subquery_chunks)
            query.limit.check_rows(sum_row_counts(chunks))
        return scope.detach(chunks)


def _split_by_length(query: SearchQuery, log_critical: list[float], basket_count: int) -> list[SearchQuery]:
    """Split `query` into ranges of lengths, each with the `min_count` that its rules need, which is ascending."""
    bounds = StrengthBounds("log_fisher_p", basket_count)
    subqueries = [query]
    # The subsets of an itemset are needed too, so no length may have a higher `min_count` than a longer one.
    max_log_critical = list(accumulate(reversed(log_critical), max))[::-1]
    for length in range(max(2, len(query.database.included)) + 1, len(max_log_critical)):
        if (count := bounds.compute_min_count(-max_log_critical[length] / math.log(10))) > subqueries[-1].min_count:
            subqueries[-1] = replace(subqueries[-1], max_length=length - 1)
            subqueries.append(replace(query, min_length=length, min_count=count))
    return subqueries
