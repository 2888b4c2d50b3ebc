"""Order lines: one item of a basket a row, under the basket's key.

The long layout is read in this form. So is any other layout when a later stage needs more of a basket than its items:
its group, its key or its value in `distinct_column`. The key is then the row's number.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io.arrow import from_numpy, take
from fimjob.io.input.conditions.filters import KEEPS_BASKET, get_baseline_bit, get_flags_dtype
from fimjob.io.input.decimal_values import DecimalValues
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.values import EncodedItems
from fimjob.spec.input import Input


class OrderLineSchema(NamedTuple):
    """Which columns a job's order lines have. They are stored in this order, with the item last."""

    groups: Sequence[str]  # the names of the `group_by` columns
    keys: Sequence[str]  # the `basket_columns` names; empty if baskets are keyed by source and row
    flags_dtype: str | None  # None if the lines have no flags
    id_options: tuple[str, ...]  # the keys of `Input.id_columns`
    has_value: bool  # two columns, as in `DecimalValues`
    keeps_keys: bool  # whether the keys stay with the baskets after grouping
    has_time: bool = False  # stored before the ids, in the lines and in the baskets' details
    baseline_bit: int = 0  # the flag that puts a basket in the baseline; 0 if the job has none

    @property
    def baseline_detail_index(self) -> int:
        """The index of the detail column that is 1 for a basket of the baseline. It follows the group and the key."""
        return len(self.groups) + ((len(self.keys) or 1) if self.keeps_keys else 0)

    @property
    def time_index(self) -> int:
        """The index of the time in a basket's details."""
        return -1 - len(self.id_options)

    @property
    def key_column_count(self) -> int:
        """The number of leading columns that identify a basket."""
        return len(self.groups) + (len(self.keys) or 2)

    @property
    def line_column_count(self) -> int:
        """The number of trailing columns that describe the line and not its basket: the value and the item."""
        return 2 * self.has_value + 1


class OrderLines(NamedTuple):
    """Lines with a complete key, which starts with their group. They carry `items`, or else basket `flags`."""

    keys: list[pa.Array]
    items: EncodedItems | None = None
    flags: NDArray[Any] | None = None
    ids: Sequence[pa.Array] = ()
    decimal_values: DecimalValues | None = None
    times: NDArray[np.int64] | None = None


class PropertyRows(NamedTuple):
    """One property, such as the name, of some items. `values` is None if the items do not have the property."""

    item_property: str
    items: EncodedItems
    values: EncodedItems | None


class AttributeRows(NamedTuple):
    """Attribute columns, with the `keys` of their baskets or the `baskets` that they join, or else by themselves."""

    columns: list[pa.Array]
    keys: Sequence[pa.Array] = ()
    baskets: RawBlock | None = None


def build_line_schema(
    options: Input, groups: Sequence[str], keys: Sequence[str], keeps_keys: bool
) -> OrderLineSchema | None:
    """Return the schema, or None if the baskets need no keys, groups or ids and so no order lines."""
    id_options = tuple(options.id_columns)
    has_value = options.value_column is not None
    has_time = options.time_column is not None
    if not (keys or groups or keeps_keys or options.baseline or has_time or id_options):
        return None
    has_flags = options.where or options.basket_conditions or has_value or options.level is not None or not keys
    flags_dtype = get_flags_dtype(options).name if has_flags else None
    baseline_bit = get_baseline_bit(options) if options.baseline else 0
    return OrderLineSchema(groups, keys, flags_dtype, id_options, has_value, keeps_keys, has_time, baseline_bit)


def get_customer_index(options: Input) -> int:
    """Return the index of the customer in a basket's details, which end with the `id_columns`."""
    return -len(options.id_columns)


def build_row_keys(source: int, rows: NDArray[np.int64]) -> list[pa.Array]:
    """Return (source, row) keys for baskets without key columns. A source is one part of one file."""
    return [from_numpy(np.full(len(rows), source, np.int64)), from_numpy(rows)]


def to_order_lines(
    baskets: RawBlock | None, keys: list[pa.Array], ids: Sequence[pa.Array] = (), times: NDArray[np.int64] | None = None
) -> Iterator[OrderLines]:
    """Convert complete baskets to order lines. Each gets a flags line, so that it counts even if it is empty."""
    yield OrderLines(keys, flags=np.full(len(keys[0]), KEEPS_BASKET), ids=ids, times=times)
    if baskets:
        has_item = baskets.items.codes >= 0
        rows = np.arange(len(keys[0])).repeat(np.diff(baskets.offsets))[has_item]
        yield OrderLines([take(key, rows) for key in keys], baskets.items._replace(codes=baskets.items.codes[has_item]))
