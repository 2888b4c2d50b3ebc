"""The basket representation that every reader produces."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.batching import coalesce_batches
from fimjob.io.input.values import EncodedItems, concat_canonical, encode, to_canonical
from fimjob.kernels.read.group import sort_by_group
from fimjob.offsets import compute_offsets, split_lists


class RawBlock(NamedTuple):
    """Basket b holds `items.codes[offsets[b]:offsets[b + 1]]`, repeats included. The offsets start at 0."""

    offsets: NDArray[np.int32]
    items: EncodedItems

    def select(self, keep_mask: NDArray[np.bool_]) -> RawBlock:
        """Return the baskets that `keep_mask` selects."""
        if keep_mask.all():
            return self
        lengths = np.diff(self.offsets)
        return RawBlock(
            compute_offsets(lengths[keep_mask], np.int32),
            self.items._replace(codes=self.items.codes[keep_mask.repeat(lengths)]),
        )

    def drop_empty_baskets(self) -> RawBlock:
        """Drop the baskets that have no item."""
        if self.items.codes.min(initial=0) >= 0 and np.diff(self.offsets).all():
            return self
        return self.select(self.has_items())

    def has_items(self) -> NDArray[np.bool_]:
        return np.diff(compute_offsets(self.items.codes >= 0, np.int32)[self.offsets]) > 0

    def split_by_size(self, size: int) -> Iterator[RawBlock]:
        for start, end in split_lists(self.offsets, size):
            offsets = self.offsets[start : end + 1]
            yield RawBlock(offsets - offsets[0], self.items._replace(codes=self.items.codes[offsets[0] : offsets[-1]]))


def from_padded_columns(columns: Sequence[pa.Array], needs_normalization: bool) -> RawBlock:
    """Return one basket per row of `columns`, skipping the nulls that pad short rows."""
    if len({column.type for column in columns}) == 1 and not pa.types.is_dictionary(columns[0].type):
        items = encode(pa.concat_arrays(list(columns)), needs_normalization)
    else:
        canonical_columns = [to_canonical(column) for column in columns]
        non_null_columns = [
            column for column in canonical_columns if column.null_count < len(column)
        ] or canonical_columns
        data_type = concat_canonical([column[:0] for column in non_null_columns]).type
        items = encode(pa.concat_arrays([column.cast(data_type) for column in canonical_columns]), needs_normalization)
    return from_columns(items, len(columns))


def from_columns(items: EncodedItems, column_count: int) -> RawBlock:
    """Return one basket per row, from the `items` of `column_count` equally long columns in column-major order."""
    codes = np.ascontiguousarray(items.codes.reshape(column_count, -1).T)
    return RawBlock(compute_offsets((codes >= 0).sum(axis=1), np.int32), items._replace(codes=codes[codes >= 0]))


def group_by_basket(basket_indices: NDArray[np.int32], basket_count: int, items: EncodedItems) -> RawBlock:
    """Build `basket_count` baskets, in which item i belongs to basket `basket_indices[i]`."""
    offsets, codes = np.zeros(basket_count + 1, np.int32), np.empty(len(basket_indices), np.int32)
    sort_by_group(basket_indices, items.codes, offsets, codes)
    return RawBlock(offsets, items._replace(codes=codes))


def coalesce_blocks(blocks: Iterable[RawBlock], size: int) -> Iterator[RawBlock]:
    """Concatenate blocks with the same item encoding, up to the bytes of `size` 32-bit offsets and codes."""
    return coalesce_batches(
        blocks, 4 * size, lambda block: block.offsets.nbytes + block.items.codes.nbytes, _concatenate_blocks
    )


def _concatenate_blocks(blocks: list[RawBlock]) -> RawBlock:
    lengths = np.concatenate([np.diff(block.offsets) for block in blocks])
    codes = np.concatenate([block.items.codes for block in blocks])
    return RawBlock(compute_offsets(lengths, np.int32), blocks[0].items._replace(codes=codes))
