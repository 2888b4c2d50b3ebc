"""How the read stage stores groups, and how one group becomes ordinary `Baskets`.

A large group has blocks of its own. Small groups share a block, a *group batch*, in ascending order of size. In this
package, `template` is the job's `Baskets` without blocks and totals: what all groups share, such as the labels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from fimjob.io.arrow import take
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import compute_group_ids
from fimjob.offsets import compute_offsets
from fimjob.stages.job.groups.inline import InlineRun
from fimjob.stages.read import Baskets, create_subset
from fimjob.stages.read.blocks import BlockWriter, DetailedBaskets, load_detailed_baskets
from fimjob.stages.read.outcome import Block, ReadOutcome
from fimjob.stages.task import JobContext, TaskContext

# A group's value in each column of `group_by`.
GroupKey = list[int | str]


class Group(Struct, frozen=True):
    """A group with blocks of its own."""

    key: GroupKey
    blocks: list[Block]

    @property
    def basket_count(self) -> int:
        return sum(block.basket_count for block in self.blocks)

    @property
    def occurrence_count(self) -> int:
        return sum(block.occurrence_count for block in self.blocks)


class GroupBatch(NamedTuple):
    """Groups in memory. Group g has the baskets from `offsets[g]` to `offsets[g + 1]`, and row g of `keys`."""

    baskets: DetailedBaskets
    offsets: NDArray[np.int64]
    keys: list[pa.Array]

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The number of baskets in each group."""
        return np.diff(self.offsets)

    def slice_groups(self, start: int, end: int) -> GroupBatch:
        """Return the groups from index `start` up to `end`."""
        (item_offsets, items), details, values = self.baskets
        first_basket, end_basket = self.offsets[start], self.offsets[end]
        occurrences = slice(item_offsets[first_basket], item_offsets[end_basket])
        item_offsets = item_offsets[first_basket : end_basket + 1] - item_offsets[first_basket]
        block = RawBlock(item_offsets, items._replace(codes=items.codes[occurrences]))
        baskets = DetailedBaskets(block, [column[first_basket:end_basket] for column in details], values[occurrences])
        return GroupBatch(baskets, self.offsets[start : end + 1] - first_basket, [key[start:end] for key in self.keys])


def get_group_columns(baskets: Baskets) -> Sequence[str]:
    """Return the names of the columns of `group_by`, as they appear in the input."""
    assert baskets.grouping
    return baskets.grouping.form.groups


def format_group_name(columns: Sequence[str], key: GroupKey) -> str:
    return " and ".join(f"{column}={value!r:.60}" for column, value in zip(columns, key, strict=True))


def find_large_groups(baskets: Baskets) -> list[Group]:
    """Return the groups that have blocks of their own."""
    blocks_by_key: dict[tuple[int | str, ...], list[Block]] = {}
    for block in baskets.blocks:
        if block.group is not None:
            blocks_by_key.setdefault(tuple(block.group), []).append(block)
    return [Group(list(key), blocks) for key, blocks in blocks_by_key.items()]


def load_group_batch(context: TaskContext, block: Block, key_column_count: int) -> GroupBatch:
    """Load a block of small groups, whose keys are its first `key_column_count` detail columns."""
    baskets = load_detailed_baskets(context, block)
    details = baskets.details
    offsets = compute_offsets(np.bincount(compute_group_ids(details[:key_column_count])[0]))
    return GroupBatch(baskets, offsets, [take(column, offsets[:-1]) for column in details[:key_column_count]])


def store_group(context: TaskContext, batch: GroupBatch) -> Group:
    """Store the only group of `batch` in blocks of its own."""
    return Group(
        [key[0].as_py() for key in batch.keys], _store_blocks(context, batch.baskets.with_dictionary_items()).blocks
    )


def wrap_blocks(run: JobContext, template: Baskets, blocks: list[Block]) -> Baskets:
    """Return the `Baskets` of an input that consists of `blocks`."""
    return create_subset(run, template, ReadOutcome(blocks=blocks))


def store_baskets(run: InlineRun, template: Baskets, baskets: DetailedBaskets) -> Baskets:
    """Store `baskets` in blocks, and return the `Baskets` of an input that consists of those."""
    return create_subset(run, template, _store_blocks(run, baskets))


def _store_blocks(context: TaskContext, baskets: DetailedBaskets) -> ReadOutcome:
    packer = BlockWriter(context)
    packer.add_detailed(baskets)
    return packer.finish()
