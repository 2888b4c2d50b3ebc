"""Fits the null model: the strata, each item's count in them, and the terms of the fixed-size correction.

The fit depends only on the baskets. So a row has the same expected count at any threshold, and in `score`.
"""

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from fimjob.io.scratch import Blob
from fimjob.kernels.null_model.expected import SizeModel
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.null_model.strata import (
    STAGE,
    ItemSides,
    Stratification,
    build_stratification,
    count_items_by_stratum,
)
from fimjob.stages.prepare.items import Items, SelectFrequentItems, load_item_table
from fimjob.stages.read import Baskets
from fimjob.stages.task import JobContext, Task, TaskContext

# An item with a smaller fraction of all occurrences than the inverse of this adds its support p to a stratum's
# dispersion, in place of p (1 - p). That changes an expected count by about that fraction at most.
_MAX_COMMON_ITEMS = 2048


class FittedModel(Struct, frozen=True):
    """`item_counts` is the matrix of `count_items_by_stratum`, and `size_model` has the arrays of a `SizeModel`."""

    stratification: Stratification
    item_counts: Blob
    size_model: Blob

    def load_size_model(self, context: TaskContext) -> SizeModel:
        item_sides, max_sizes, dispersions, size_terms, max_reductions = context.scratch.get(self.size_model)
        return SizeModel(
            item_sides, max_sizes, dispersions, size_terms, max_reductions, self.stratification.sides.side_count
        )


def fit_model(run: JobContext, baskets: Baskets, sides: ItemSides, items: Items) -> FittedModel:
    """Fit the model for rows of `items`. The caller frees its two blobs."""
    stratification = build_stratification(run, baskets, sides)
    min_count = sum(block.occurrence_count for block in baskets.blocks) // _MAX_COMMON_ITEMS + 1
    select = SelectFrequentItems(baskets.totals, None, baskets.item_type, [], min_count, baskets.count)
    [common_items] = run.map(STAGE, [select])
    with BlobScope(run, common_items.table) as scope:
        common_counts = scope.add(count_items_by_stratum(run, baskets, stratification, common_items))
        item_counts = scope.add(count_items_by_stratum(run, baskets, stratification, items))
        [size_model] = run.map(STAGE, [FitSizeModel(stratification, common_items, common_counts, items)])
        return FittedModel(stratification, scope.detach(item_counts), size_model)


class FitSizeModel(Task[Blob], frozen=True):
    stratification: Stratification
    common_items: Items
    common_counts: Blob
    items: Items

    def run(self, context: TaskContext) -> Blob:
        sides = self.stratification.sides
        strata = self.stratification.strata
        [counts] = context.scratch.get(self.common_counts)
        common_sides = sides.classify(load_item_table(context, self.common_items).values)
        dispersions, size_terms = np.zeros((2, len(strata), sides.side_count))
        for index, side in np.ndindex(dispersions.shape):
            _, basket_count, size_sums, square_sums, _ = astuple(strata[index])
            side_counts = counts[:-1, index][common_sides == side].astype(np.int64)
            # Sorted, so that the sums do not depend on the order of the items.
            supports = np.sort(side_counts) / basket_count
            variances = supports * (1 - supports)
            if dispersion := variances.sum() + (size_sums[side] - side_counts.sum()) / basket_count:
                size_variance = (square_sums[side] * basket_count - size_sums[side] ** 2) / basket_count**2
                dispersions[index, side] = dispersion + (variances**2).sum() / dispersion
                size_terms[index, side] = size_variance / dispersion**2
        # For independent items with the joint support p, p Σ (1 - pᵢ) ≤ -p log p ≤ 1 / e. A pair takes at most 1 / 2
        # from a dispersion.
        max_reductions = ((dispersions > 0) / (np.e * np.maximum(dispersions - 0.5, 1e-9))).sum(axis=1)
        return context.scratch.put(
            sides.classify(load_item_table(context, self.items).values),
            np.array([stratum.max_sizes for stratum in strata], np.int64).T.flatten(),
            dispersions.T.flatten(),
            size_terms.T.flatten(),
            max_reductions,
        )


def compute_leverage_slacks(run: JobContext, baskets: Baskets, items: Items) -> Blob:
    """Store, for each id, how far a rule with that consequent can exceed the bound on the plain leverage.

    With a count of c and a consequent of support p, the count is at most c (1 - p) + slack above the expected one.
    """
    model = fit_model(run, baskets, ItemSides.from_baskets(baskets, adjusts_for_size=True), items)
    with BlobScope(run, model.item_counts, model.size_model):
        return run.map(STAGE, [ComputeLeverageSlacks(model)])[0]


class ComputeLeverageSlacks(Task[Blob], frozen=True):
    model: FittedModel

    def run(self, context: TaskContext) -> Blob:
        [table] = context.scratch.get(self.model.item_counts)
        totals = table.sum(axis=1)
        slacks = np.zeros(len(table) - 1)
        for column, max_reduction in zip(table.T, self.model.load_size_model(context).max_reductions, strict=True):
            counts, basket_count = column[:-1], int(column[-1])
            shortfalls = np.maximum(0, basket_count * totals[:-1] / totals[-1] - counts)
            reductions = max_reduction * counts * (1 - counts / basket_count)
            slacks += np.minimum(shortfalls + reductions, np.minimum(counts, basket_count - counts))
        return context.scratch.put(slacks)
