"""Drops rules that cannot be among the best of their antecedent, before they are stored."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels.common.bits import at, prefetch
from fimjob.kernels.compiler.jit import Bools, Int64Matrix, Int64s, KernelRecord, inline, kernel
from fimjob.kernels.rules.subsets import hash_to_range


class AntecedentSlot(KernelRecord):
    """A hash table slot: its antecedent, and the number of costs stored for it."""

    antecedent: int
    cost_count: int


AntecedentSlots = Annotated[NDArray[Any], AntecedentSlot]


@inline
def _find_slot(slots: AntecedentSlots, min_costs: Int64Matrix, antecedents: Int64s, index: int) -> int:
    prefetch_slot = hash_to_range(np.uint64(antecedents[at(min(index + 16, len(antecedents) - 1))]), len(slots))
    prefetch(slots, prefetch_slot)
    prefetch(min_costs, prefetch_slot * min_costs.shape[1])
    slot: int = at(hash_to_range(np.uint64(antecedents[index]), len(slots)))
    return slot


@kernel
def mark_candidates(
    antecedents: Int64s, costs: Int64s, slots: AntecedentSlots, min_costs: Int64Matrix, keep_mask: Bools
) -> None:
    """Set `keep_mask` for each rule, unless `limit` rules with its antecedent are known to have a lower cost.

    `slots` is a hash table that starts as zeros and persists between calls. `min_costs` has each slot's `limit` lowest
    costs in ascending order. A collision evicts the slot's antecedent, so the mask may include extra rules.
    """
    limit = min_costs.shape[1]
    for index in range(len(antecedents)):
        slot = _find_slot(slots, min_costs, antecedents, index)
        entry = slots[slot]
        position = entry.cost_count if entry.antecedent == antecedents[index] else 0
        entry.antecedent = antecedents[index]
        entry.cost_count = min(position + 1, limit)
        while position and min_costs[slot, at(position - 1)] > costs[index]:
            if position < limit:
                min_costs[slot, at(position)] = min_costs[slot, at(position - 1)]
            position -= 1
        if position < limit:
            min_costs[slot, at(position)] = costs[index]
    for index in range(len(antecedents)):
        slot = _find_slot(slots, min_costs, antecedents, index)
        is_full = slots[slot].antecedent == antecedents[index] and slots[slot].cost_count == limit
        keep_mask[index] = not is_full or costs[index] <= min_costs[slot, at(limit - 1)]
