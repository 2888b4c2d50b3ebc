"""Derives items from several item columns, and from an item's text through `item_pattern`."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy
from fimjob.io.input.formatting import map_distinct
from fimjob.io.input.raw_block import RawBlock, group_by_basket
from fimjob.io.input.values import TEXT, EncodedItems, concat_canonical, get_common_type, remap_values, to_canonical


def apply_item_pattern(items: EncodedItems, pattern: str | None) -> EncodedItems:
    """Replace each item by the first group of `pattern` at the start of its text. An empty group gives no item."""
    if pattern is None:
        return items
    match_start = re.compile(pattern, re.DOTALL).match

    def extract_item(text: str) -> str:
        if not (match := match_start(text)):
            raise InvalidInput(
                f"`item_pattern` {pattern!r} does not match the start of the item {text!r:.60}; extend the pattern, "
                "or name the value in `missing` if it is no item"
            )
        return (match[1] or "").strip()

    codes, values, _ = items.compact()
    return remap_values(codes, to_canonical(map_distinct(pc.cast(values, TEXT), extract_item)), TEXT)


def merge_item_lists(blocks: Sequence[RawBlock]) -> RawBlock:
    """Return baskets that each have the items of the same row in all `blocks`."""
    row_count = len(blocks[0].offsets) - 1
    items = [block.items.compact() for block in blocks]
    # A column without items may have any type, and must not turn integer items into text.
    used_items = [column for column in items if len(column.values)] or items[:1]
    starts = np.cumsum([0, *(len(column.values) for column in items)], dtype=np.int32)
    codes = np.concatenate(
        [
            np.where(column.codes < 0, column.codes, column.codes + start)
            for column, start in zip(items, starts, strict=False)
        ]
    )
    rows = np.concatenate([np.arange(row_count, dtype=np.int32).repeat(np.diff(block.offsets)) for block in blocks])
    values = concat_canonical([column.values for column in used_items])
    item_type = get_common_type({column.type for column in used_items})
    values = values.cast(TEXT) if item_type == TEXT else values
    return group_by_basket(rows[codes >= 0], row_count, remap_values(codes[codes >= 0], values, item_type))


def to_list_column(block: RawBlock, is_valid: NDArray[np.bool_]) -> pa.Array:
    """Return the baskets as a column of lists, with null where `is_valid` is false."""
    return pa.ListArray.from_arrays(from_numpy(block.offsets), block.items.to_column(), mask=from_numpy(~is_valid))
