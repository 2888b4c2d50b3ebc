"""Descriptors of the data that read tasks store in scratch."""

from collections.abc import Iterable

from msgspec import Struct, field

from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.scratch import Blob
from fimjob.stages.read.batches import SpilledBatch


class Block(Struct, frozen=True, array_like=True):
    """Baskets as offsets and codes. All codes are below `span`.

    A code is a row index into `item_counts`, which has the values and counts of the block's items. In a block of small
    integers `item_counts` is None: each code is the item itself, and is counted in a `CountWindow`. Blocks
    with a `customer_partition` share one `item_counts`, which has only the values.
    """

    basket_count: int
    occurrence_count: int
    blob: Blob
    span: int
    item_counts: SpilledBatch | None
    details: SpilledBatch | None = None  # one row per basket, as in `DetailedBaskets`
    values: Blob | None = None  # one row of limbs per code
    group: list[int | str] | None = None  # the group key, if all baskets belong to one large group
    # Set if the baskets are sorted by customer, who then has baskets only in consecutive blocks with this number.
    customer_partition: int | None = None


class CountWindow(Struct, frozen=True, array_like=True):
    """The values and counts of the integer items in [`first`, `stop`), over one or more blocks."""

    first: int
    stop: int
    item_counts: SpilledBatch


class UnbinnedRows(Struct, frozen=True, array_like=True):
    """Rows with attribute columns, which are converted to items once the bins are known.

    `rows` has the columns that link each row to its basket, then the attribute columns. `numbers` has two arrays per
    attribute column: its sorted distinct numbers, and the exclusive prefix sums of their counts, ending in the total.
    """

    rows: SpilledBatch
    numbers: Blob


class ReadOutcome(Struct):
    """The data that a task stored, and its statistics. If there is no item, `column_types` determines the item type."""

    blocks: list[Block] = []
    windows: list[CountWindow] = []
    order_lines: list[SpilledBatch] = []
    # Dictionaries that cover all items of the order lines, unless `has_no_dictionary`.
    line_items: list[SpilledBatch] = []
    has_no_dictionary: bool = False
    unbinned: list[UnbinnedRows] = []
    item_properties: list[tuple[str, SpilledBatch]] = []
    # What a pass stores in place of baskets if a `JoinStep` ends its batches. Each has its partition or its column.
    probes: list[tuple[int, SpilledBatch]] = []
    filled_cells: list[tuple[int, SpilledBatch]] = []
    types: set[str] = set()
    column_types: set[str] = set()
    oversized_basket_count: int = 0
    filtered_file_count: int = 0
    is_normalized: bool = False
    statistics: InputStatistics = field(default_factory=InputStatistics)

    def add(self, other: ReadOutcome) -> None:
        _merge_fields(self, other)

    def list_blobs(self) -> list[Blob]:
        batches = [block.item_counts for block in self.blocks if block.item_counts]
        batches += [window.item_counts for window in self.windows] + self.line_items
        batches += [
            *self.order_lines,
            *(batch for _, batch in self.probes),
            *(batch for _, batch in self.item_properties),
            *(unbinned.rows for unbinned in self.unbinned),
        ]
        blobs = [block.blob for block in self.blocks] + [unbinned.numbers for unbinned in self.unbinned]
        return blobs + [batch.blob for batch in batches]


def get_basket_blobs(blocks: list[Block]) -> list[Blob]:
    """Return the blobs of `blocks`, except their item counts, which may also be the job's totals."""
    detail_blobs = [block.details.blob for block in blocks if block.details]
    return [blob for block in blocks for blob in (block.blob, block.values) if blob] + detail_blobs


def merge_outcomes(outcomes: Iterable[ReadOutcome]) -> ReadOutcome:
    merged = ReadOutcome()
    for outcome in outcomes:
        merged.add(outcome)
    return merged


def _merge_fields(target: Struct, source: Struct) -> None:
    """Merge `source` into `target`: sum counts, concatenate lists, and take the union of anything else."""
    for name in target.__struct_fields__:
        target_value = getattr(target, name)
        source_value = getattr(source, name)
        if isinstance(target_value, Struct):
            _merge_fields(target_value, source_value)
        else:
            setattr(
                target,
                name,
                target_value | source_value
                if isinstance(target_value, set | dict | bool)
                else target_value + source_value,
            )
