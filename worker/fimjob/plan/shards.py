"""Computes the threshold and β, decides which prefixes need a global round, and groups the others into shards."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fimjob.offsets import compute_offsets, split_by_cost
from fimjob.plan import costs
from fimjob.plan.costs import Shape

Mask = NDArray[np.bool_]

# The typical number of rounds in a search. Each streams D′ once.
_ROUNDS = 8
# Page faults on a shard's projections, at `_FRESH_WORD` nanoseconds per word, may cost this many passes over D′.
_PASSES = 3
_FRESH_WORD = 2.0


class Prefixes(NamedTuple):
    """The statistics of each prefix before it is projected."""

    counts: NDArray[np.int64]
    column_counts: NDArray[np.int64]
    widths: NDArray[np.int64]
    # items in its slices; infinite for a multi-item prefix, which has none
    scan_costs: NDArray[np.float64]

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The words of each projection, rounded up to whole vectors."""
        return (self.column_counts * self.widths + 7) & -8

    @property
    def needed_bytes(self) -> NDArray[np.int64]:
        """The minimum bytes to mine each prefix: its projection, and the same again for a stack."""
        return (self.sizes + 2 * self.widths) * 16


def mark_round_prefixes(prefixes: Prefixes, shape: Shape, arena: int) -> Mask:
    """Mark the prefixes that cannot be mined locally, or only with more passes over D′ than rounds would make.

    With more baskets, fewer projections fit together, and each shard streams D′ again. A round streams it once for all
    its prefixes, so time stays linear in the number of baskets.
    """
    passes = prefixes.needed_bytes / arena
    column_counts = prefixes.column_counts.astype(np.float64)
    candidates = np.minimum(2 ** np.minimum(column_counts, 64), column_counts**3 / 6 + column_counts)
    round_costs = candidates * (shape.basket_count - prefixes.counts) / 64 * costs.WORD
    # A rare prefix and each of its children also scan whole bitsets for their few baskets, which slices avoid.
    word_count = shape.basket_count / 64
    round_costs += (prefixes.counts < word_count) * column_counts * word_count * costs.CALL
    is_round_cheaper = round_costs < passes * (shape.pass_cost + shape.transpose_cost)
    is_too_large = passes > 1
    uses_rounds = is_too_large.any() or passes[is_round_cheaper].sum() > min(_ROUNDS, column_counts.max(initial=0))
    round_mask: Mask = is_too_large | (is_round_cheaper & uses_rounds)
    return round_mask


def list_slice_masks(prefixes: Prefixes, shape: Shape) -> list[tuple[Mask, float]]:
    """List candidate masks of the prefixes to project from slices, each with its total cost.

    The other prefixes are packed from bitset blocks, which takes an additional pass over D′.
    """
    slice_costs, pack_costs = _estimate_projection_costs(prefixes, shape)
    masks = [np.ones(len(slice_costs), np.bool_), np.zeros(len(slice_costs), np.bool_), slice_costs < pack_costs]

    def estimate_cost(mask: Mask) -> float:
        cost = float(np.where(mask, slice_costs, pack_costs).sum())
        if mask.all():
            return cost
        # The blocks have a bitset for each prefix's last item, and for the columns, which prefixes mostly share.
        word_count = int((~mask).sum() + prefixes.column_counts[~mask].max()) * shape.basket_count / 64
        return cost + shape.start_cost / 2 + shape.transpose_cost + word_count * costs.BITSET_WORD

    return [(mask, estimate_cost(mask)) for mask in masks]


def plan_shards(
    prefixes: Prefixes, shape: Shape, arena: int, slots: int, min_shard_count: int = 1
) -> list[tuple[int, int, float]]:
    """Return (first, end, cost) of prefix ranges whose projections fit together: `min_shard_count` if possible."""
    search_costs = prefixes.column_counts**2 * (prefixes.widths * costs.WORD + costs.CALL)
    cumulative_costs = compute_offsets(np.minimum(*_estimate_projection_costs(prefixes, shape)) + search_costs)
    target_cost = min(
        shape.compute_task_cost(cumulative_costs[-1], shape.pass_cost + shape.transpose_cost / 2, slots),
        cumulative_costs[-1] / min_shard_count,
    )
    stack_words = min(arena / 16, 8 * (prefixes.sizes + 2 * prefixes.widths).max(initial=0))
    # Smaller shards reuse each other's memory, and fresh memory soon costs more than a further pass over D′.
    max_words = min(arena / 8 - stack_words, _PASSES * (shape.pass_cost + shape.transpose_cost) / _FRESH_WORD)
    ranges = split_by_cost(
        0, len(search_costs), cumulative_costs, target_cost, (compute_offsets(prefixes.sizes), max_words)
    )
    return [(first, end, float(cumulative_costs[end] - cumulative_costs[first])) for first, end in ranges]


def _estimate_projection_costs(prefixes: Prefixes, shape: Shape) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the cost of projecting each prefix from slices, and from bitset blocks."""
    word_count = shape.basket_count / 64
    slice_costs = prefixes.scan_costs * costs.INCREMENT + prefixes.counts * (
        2 * costs.SLICE + prefixes.column_counts / 32
    )
    pack_costs = word_count * costs.CALL + prefixes.column_counts * np.minimum(word_count, prefixes.counts) * costs.PACK
    return np.full_like(slice_costs, np.inf) if shape.is_bitsets else slice_costs, pack_costs  # Bitsets have no slices.


def convert_support_to_count(support: float, basket_count: int) -> int:
    """Return the minimum count for which the floating-point `count / basket_count` is at least `support`."""
    count = max(1, math.floor(support * basket_count) - 1)
    while count <= basket_count and count / basket_count < support:
        count += 1
    return count


def compute_beta(prefixes: Prefixes, basket_count: int, arena: int) -> float:
    """Compute MapFIM's β = arena / (γ · |D′|): the support up to which a prefix is expected to fit in the arena.

    The paper expects a prefix with support s to take γ · s · |D′| bytes, and fits γ once for its miner. Here the
    one-item `prefixes` give γ · |D′| for each job: their total bytes, divided by the sum of their supports.
    """
    total_bytes = int(prefixes.needed_bytes.sum())
    total_support = int(prefixes.counts.sum()) / basket_count
    return min(1.0, arena * total_support / total_bytes) if total_bytes else 1.0
