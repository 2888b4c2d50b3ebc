"""Data-dependent choices between algorithms that give the same rows.

The code that makes a choice passes its candidates to `StrategySelector.run_cheapest`. To add an algorithm, name it in
`StrategyName` and add one `Strategy` to those candidates.
"""

import math
import sys
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

type PairMethod = Literal["bitset_pairs", "dense_pairs", "row_wise_pairs", "row_list_pairs", "column_block_pairs"]
type StrategyName = (
    Literal["bitset_segments", "list_segments"]
    | Literal["pair_triangle", "pair_rectangle"]
    | Literal[PairMethod, "segment_scan_pairs"]
    | Literal["direct_search", "equivalence_detection", "equivalent_items", "row_enumeration"]
    | Literal["slice_projection", "bitset_block_projection", "mixed_projection"]
    | Literal["unmerged_baskets", "merged_baskets", "weighted_rows", "count_table"]
    | Literal["single_search", "search_per_consequent"]
    | Literal["full_search", "pruned_search", "top_k_probe", "no_top_k_probe"]
    | Literal["queue_aggregation", "bitset_aggregation"]
)


class StrategyOverrides(Struct, frozen=True):
    """Replaces decisions of the cost model, so that a test reaches any strategy with a small input."""

    # Each of these `StrategyName`s runs wherever it is applicable. Several pair methods split the rows evenly.
    forced: tuple[str, ...] = ()
    # Split work as if starting a task cost nothing.
    smallest_tasks: bool = False
    # For "column_block_pairs": how many 64-bit words of the most frequent columns are stored as bits.
    column_block_words: int | None = None
    # Replaces `costs.SEARCH_WORD`. The search kernel chooses "weighted_rows" and then "count_table" for each frame: a
    # high cost forces them, and a low one forces bitsets.
    bitset_word_cost: float | None = None
    # Caps how many surplus rows a search may find before it is aborted in favor of a narrower one.
    max_surplus_rows: int = sys.maxsize
    # For "top_k_probe": it mines this many times fewer occurrences than the attempt that it precedes.
    probe_reduction: int | None = None


NO_OVERRIDES = StrategyOverrides()


class Strategy[T](NamedTuple):
    """One way to compute a `T`.

    The candidates of one choice estimate their costs in the same unit. An infinite cost means inapplicable.
    """

    name: StrategyName
    estimate_cost: Callable[[], float]
    run: Callable[[], T]


class StrategySelector(NamedTuple):
    """Chooses between strategies, and records the names of those that were `executed`."""

    overrides: StrategyOverrides
    executed: set[str]

    def run_cheapest[T](self, *candidates: Strategy[T]) -> T:
        """Run the cheapest applicable candidate. A forced one takes precedence, and the first wins a tie."""

        def get_rank(candidate: Strategy[T]) -> tuple[bool, float]:
            cost = candidate.estimate_cost()
            return cost == math.inf or candidate.name not in self.overrides.forced, cost

        selected = min(candidates, key=get_rank)
        self.executed.add(selected.name)
        return selected.run()
