"""Row enumeration: closed and maximal itemsets of a small number of baskets, found by intersecting baskets."""

import math
from itertools import pairwise

import numpy as np

from fimjob.io import arrays
from fimjob.kernels.search.row_enumeration import (
    EnumerationCursor,
    EnumerationNode,
    EnumerationParameters,
    EnumerationStack,
    Intersections,
    ItemBitsets,
    intersect_baskets,
)
from fimjob.plan.execution import ItemsetMiner
from fimjob.plan.limit import ResultLimit
from fimjob.stages.prepare.blocks import load_blocks
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets
from fimjob.stages.read.outcome import Block
from fimjob.stages.rows import unpack
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.task import Task, TaskContext

# An item's bitset has a bit per basket, and must fit in the bytes that a task reserves for each item.
_MAX_BASKETS = 256


def estimate_enumeration_cost(miner: ItemsetMiner, baskets: Baskets, min_count: int) -> float:
    """Return the number of ways to choose `min_count` baskets, or infinity if an option prunes the search by items."""
    basket_count = sum(block.basket_count for block in baskets.blocks)
    if miner.max_length or miner.min_h_confidence or basket_count > _MAX_BASKETS:
        return math.inf
    return math.comb(basket_count, min_count)


class IntersectBaskets(Task[list[Chunk]], frozen=True):
    """Find the itemsets by row enumeration, stopping once `limit` is exceeded. The ids of a row are unordered."""

    blocks: list[Block]
    items: Items
    included: list[int]
    min_count: int
    min_length: int
    is_maximal: bool
    limit: ResultLimit

    def run(self, context: TaskContext) -> list[Chunk]:
        item_bitsets = self._build_item_bitsets(context)
        item_count = self.items.size
        path = np.zeros(item_bitsets.basket_count + 1, EnumerationNode.dtype)
        basket_bitsets = np.zeros((len(path) + 1) * item_bitsets.width, np.uint64)
        stack = EnumerationStack(EnumerationCursor.zeros(), path, basket_bitsets, np.arange(item_count, dtype=np.int32))
        cursor = stack.cursor
        path[0] = (item_count, 0)
        max_rows = context.budget.chunk_size // 4 + 1
        capacity = context.budget.chunk_size + item_count
        out = Intersections(
            np.zeros(max_rows + 1, np.int32), arrays.empty(capacity, np.int32), arrays.empty(max_rows, np.int64)
        )
        parameters = EnumerationParameters(self.min_count, self.min_length, self.is_maximal)
        chunks = []
        row_count = 0
        cursor.depth = 1
        while cursor.depth and not self.limit.is_exceeded(row_count):
            context.check()
            if (intersect_baskets(item_bitsets, parameters, stack, out) or not cursor.depth) and (
                new_row_count := int(cursor.row_count)
            ):
                offsets = arrays.copy(out.offsets[: new_row_count + 1])
                items = arrays.copy(out.items[: out.offsets[new_row_count]])
                itemsets = unpack.ItemsetRows(offsets, items, arrays.copy(out.counts[:new_row_count]))
                chunks.append(unpack.store_itemsets(context, itemsets))
                cursor.row_count = 0
                row_count = row_count + new_row_count
        return chunks

    def _build_item_bitsets(self, context: TaskContext) -> ItemBitsets:
        """Build each item's bitset over the baskets, restricted to those that contain the included items."""
        item_count = self.items.size
        basket = 0
        # The last row takes the items that are not frequent.
        bits = np.zeros((item_count + 1, sum(block.basket_count for block in self.blocks) // 64 + 1), np.uint64)
        ids = np.append(np.arange(item_count), -1).astype(np.int32)
        for offsets, codes, id_by_code in load_blocks(context, self.blocks, self.items, ids):
            for start, end in pairwise(offsets):
                bits[id_by_code[codes[start:end]], basket >> 6] |= np.uint64(1 << basket % 64)
                basket += 1
        bits &= np.bitwise_and.reduce(bits[self.included])
        return ItemBitsets(bits.reshape(-1), bits.shape[1], basket)
