"""Counts items by stratum, and sums the expected count of a comparison over the strata.

A comparison looks at the baskets that contain the items of its condition, and asks whether its left and right items are
independent within each stratum. docs/measures.md derives the formulas.
"""

from typing import NamedTuple

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Const, Floats, Int32s, Int64s, inline, kernel

# The size correction is a first-order term, which can reach 0 for a pair that some basket contains.
_MIN_PAIR_FACTOR = 0.01


class StratumCounts(NamedTuple):
    """Matrices with `stratum_count` columns. The last row of `items` counts all baskets.

    A subset index i refers to row i of `items` if it is not negative, and otherwise to row ~i of `nodes`.
    """

    items: Const[Int32s]
    nodes: Const[Int32s]
    stratum_count: int


class SizeModel(NamedTuple):
    """`item_sides` has each item's side, or -1 if it has none. The next three are indexed by (side, stratum).

    `dispersions` is Hájek's d to second order, and `size_terms` is the variance of the size over d². For a rule
    with one item in its consequent, the correction in stratum s removes at most `max_reductions[s]` times the variance
    of that item's count. That never limits a pair, and it lets a top-k search bound the adjusted leverage.
    """

    item_sides: Const[Int32s]
    max_sizes: Const[Int64s]
    dispersions: Const[Floats]
    size_terms: Const[Floats]
    max_reductions: Const[Floats]
    side_count: int


class Comparisons(NamedTuple):
    """Comparison i splits the itemset `rows[i]` by bit masks of its left and right items. The rest is the condition.

    `subsets[3 * i :][:3]` are the subset indices of the condition alone, with the left, and with the right ones.
    """

    rows: Const[Int32s]
    left_masks: Const[Int64s]
    right_masks: Const[Int64s]
    subsets: Const[Int32s]


class CountStatistics(NamedTuple):
    """For each comparison: the mean and variance of its count, and the absolute sum of its size corrections."""

    expected: Floats
    variances: Floats
    corrections: Floats


class StratumTerms(NamedTuple):
    """Workspace with one element per stratum: the size factor, and three sums over the items of one side."""

    factors: Floats
    left_absences: Floats
    right_absences: Floats
    row_dispersions: Floats


@kernel
def count_by_stratum(
    offsets: Const[Int32s],
    codes: Const[Int32s],
    id_by_code: Const[Int32s],
    strata: Const[Int32s],
    stratum_count: int,
    counts: Int32s,
) -> None:
    """Add the items of each basket to the matrix `counts`, which is indexed by (id, stratum)."""
    for basket in range(len(strata)):
        stratum = strata[basket]
        for position in range(offsets[basket], offsets[basket + 1]):
            counts[at(id_by_code[at(codes[at(position)])] * stratum_count + stratum)] += 1


@inline
def _get_row_offset(counts: StratumCounts, subset: int) -> int:
    """Return where the subset's counts start, in `counts.items` or in `counts.nodes`."""
    return max(subset, ~subset) * counts.stratum_count


@inline
def _fill(values: Floats, value: float) -> None:
    for index in range(len(values)):
        values[at(index)] = value


@inline
def _add_item(item_counts: Int32s, basket_counts: Int32s, is_left: int, is_right: int, terms: StratumTerms) -> None:
    for stratum in range(len(basket_counts)):
        absence = 1 - item_counts[at(stratum)] / basket_counts[at(stratum)]
        terms.left_absences[at(stratum)] += is_left * absence
        terms.right_absences[at(stratum)] += is_right * absence
        terms.row_dispersions[at(stratum)] += absence * (1 - absence)


@inline
def _apply_side(model: SizeModel, side: int, item_count: int, order: int, terms: StratumTerms) -> None:
    """Multiply `factors` by the size correction of one side, on which the row has `item_count` items.

    The first-order term is compounded `order` times: once for each of the left or the right items, whichever are fewer.
    """
    stratum_count = len(terms.factors)
    first = side * stratum_count
    min_factor = _MIN_PAIR_FACTOR if item_count == 2 else 1 / item_count
    steps, powers = terms.left_absences, terms.right_absences  # Both are overwritten.
    for stratum in range(stratum_count):
        dispersion = model.dispersions[at(first + stratum)] - terms.row_dispersions[at(stratum)]
        absences = terms.left_absences[at(stratum)] * terms.right_absences[at(stratum)]
        term = absences * (model.size_terms[at(first + stratum)] - 1 / dispersion)
        steps[at(stratum)] = max(0.0, 1 + term / order) if dispersion > 0 else 1.0
        powers[at(stratum)] = 1.0
    for _ in range(order):
        for stratum in range(stratum_count):
            powers[at(stratum)] *= steps[at(stratum)]
    for stratum in range(stratum_count):
        is_possible = item_count <= model.max_sizes[at(first + stratum)]
        terms.factors[at(stratum)] *= max(powers[at(stratum)], min_factor) if is_possible else 0.0


@inline
def _fill_size_factors(
    items: Int32s, left_mask: int, right_mask: int, counts: StratumCounts, model: SizeModel, terms: StratumTerms
) -> None:
    """Set `factors` to the factor by which each stratum's nearly fixed basket size changes the expected count."""
    basket_counts = counts.items[len(counts.items) - counts.stratum_count :]
    _fill(terms.factors, 1.0)
    for side in range(model.side_count):
        item_count = left_count = right_count = 0
        _fill(terms.left_absences, 0.0)
        _fill(terms.right_absences, 0.0)
        _fill(terms.row_dispersions, 0.0)
        for position in range(len(items)):
            if model.item_sides[at(items[position])] == side:
                is_left, is_right = left_mask >> position & 1, right_mask >> position & 1
                item_count += 1
                left_count += is_left
                right_count += is_right
                item_counts = counts.items[_get_row_offset(counts, items[position]) :]
                _add_item(item_counts, basket_counts, is_left, is_right, terms)
        if item_count:
            _apply_side(model, side, item_count, min(left_count, right_count), terms)


@kernel
def fill_statistics(
    itemsets: IdLists,
    comparisons: Comparisons,
    counts: StratumCounts,
    model: SizeModel,
    terms: StratumTerms,
    out: CountStatistics,
) -> None:
    """Write the `CountStatistics` of each comparison. With no size correction they are those of Mantel and Haenszel.

    Each step is a loop over the strata without branches, which the compiler vectorizes.
    """
    for index in range(len(comparisons.rows)):
        row = comparisons.rows[index]
        items = itemsets.ids[itemsets.offsets[at(row)] : itemsets.offsets[at(row + 1)]]
        _fill_size_factors(items, comparisons.left_masks[index], comparisons.right_masks[index], counts, model, terms)
        condition, with_left, with_right = comparisons.subsets[3 * index : 3 * index + 3]
        totals = (counts.items if condition >= 0 else counts.nodes)[_get_row_offset(counts, condition) :]
        lefts = (counts.items if with_left >= 0 else counts.nodes)[_get_row_offset(counts, with_left) :]
        rights = (counts.items if with_right >= 0 else counts.nodes)[_get_row_offset(counts, with_right) :]
        # The terms of the size correction are no longer needed.
        means, variances, corrections = terms.left_absences, terms.right_absences, terms.row_dispersions
        for stratum in range(counts.stratum_count):
            left, right = float(lefts[at(stratum)]), float(rights[at(stratum)])
            total = max(1.0, float(totals[at(stratum)]))
            independent = left * right / total
            both = independent * terms.factors[at(stratum)]
            min_reduced = independent - model.max_reductions[at(stratum)] * right * (1 - right / total)
            both = max(both, min_reduced) if (both > 0) & (with_right >= 0) else both
            min_both = max(0.0, left + right - total)
            max_both = min(left, right)
            both = means[at(stratum)] = min(max(both, min_both), max_both)
            is_free = (min_both < both) & (both < max_both)
            precision = 1 / both + 1 / (total - left - right + both) + (1 / (left - both) + 1 / (right - both))
            variances[at(stratum)] = total / ((total - 1) * precision) if is_free else 0.0
            corrections[at(stratum)] = abs(both - independent) if is_free else 0.0
        expected = variance = correction = 0.0
        for stratum in range(counts.stratum_count):
            expected += means[at(stratum)]
            variance += variances[at(stratum)]
            correction += corrections[at(stratum)]
        out.expected[index] = expected
        out.variances[index] = variance
        out.corrections[index] = correction
