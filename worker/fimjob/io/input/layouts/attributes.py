"""Attribute columns: each non-null cell is the item `column=value`, or `column=[low,high)` if it has bins.

A column stays dictionary-encoded, because its bins are known only after the entire input is read.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_texts, to_numpy
from fimjob.io.input.column_ref import ColumnRef
from fimjob.io.input.detection.layout import find_included_columns, get_excluded_columns
from fimjob.io.input.formatting import format_interval
from fimjob.io.input.number_parser import NumberParsers, parse_floats
from fimjob.io.input.table import InputTable, normalize_column_name
from fimjob.io.input.values import (
    TEXT,
    EncodedItems,
    decode_column,
    encode,
    remap_values,
    strip_point_zero,
    to_canonical,
)
from fimjob.messages import format_list
from fimjob.spec.input import Input, Layout


def resolve_attribute_columns(
    table: InputTable, options: Input, layout: Layout, keys: Collection[str] = ()
) -> dict[ColumnRef, str]:
    """Return the name of each attribute column. Only the partition keys in `keys` are included by default."""
    if layout != "attributes" and options.attribute_columns and layout not in ("long", "list"):
        raise InvalidInput(f"`attribute_columns` does not go with `layout={layout}`")
    refs = find_included_columns(table, options, options.attribute_columns, "attribute_columns")
    if layout == "attributes" and not refs:
        table.reads_all_columns = True
        excluded = get_excluded_columns(table, options)
        constants = [table.find(key, "layout") for key in keys if key in table.constants]
        stored = map(table.get_stored_column, range(len(table.names)))
        refs = [ref for ref in (*stored, *constants) if ref not in excluded]
        if not refs:
            raise InvalidInput(f"{table.source} has no item column: the options exclude all of its columns")
    names = {ref: str(ref.name) for ref in refs}
    name_counts = Counter(
        name for ref, name in names.items() if not (ref.is_stored and ref.index in table.continuations)
    )
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise InvalidInput(f"{table.source} has several columns named {duplicates[0]!r}; leave one out by its position")
    return names


def match_attribute_columns(table: InputTable, options: Input, layout: Layout, names: Sequence[str]) -> list[ColumnRef]:
    """Resolve the attribute columns `names` in another table of the same input, which must have no others."""
    table_names = resolve_attribute_columns(table, options, layout, names)
    expected = Counter(map(normalize_column_name, names))
    actual = Counter(map(normalize_column_name, table_names.values()))
    if differing := sorted((expected - actual) + (actual - expected)):
        raise InvalidInput(f"{table.source} differs from the other files in the columns {format_list(differing)}")
    # Sorting pairs the columns by normalized name, then by exact name, then by position.
    table_refs = sorted(table_names, key=lambda ref: (normalize_column_name(table_names[ref]), table_names[ref]))
    positions = sorted(
        range(len(names)), key=lambda position: (normalize_column_name(names[position]), names[position])
    )
    return [ref for _, ref in sorted(zip(positions, table_refs, strict=True))]


def encode_attribute(column: pa.Array, needs_normalization: bool) -> pa.Array:
    """Dictionary-encode `column` as integers, floats or text."""
    if column.type == pa.float64():  # formatting many distinct floats is slow, and most are binned
        numbers = to_numpy(column, null=np.nan)
        is_valid = ~np.isnan(numbers)
        # Sorting needs far less memory than Arrow's hash table, which peaks at 214 bytes per distinct number.
        distinct = deduplicate_sorted(np.sort(numbers[is_valid]) + 0.0)  # -0.0 becomes 0.0
        indices = from_numpy(distinct.searchsorted(numbers).astype(np.int32), is_valid)
        return pa.DictionaryArray.from_arrays(indices, from_numpy(distinct), safe=False)
    is_flat = pa.types.is_dictionary(column.type) or column.type == pa.string()
    return encode(column if is_flat else decode_column(column), needs_normalization).compact().to_dictionary_array()


def deduplicate_sorted(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the distinct values of `numbers`, which must be ascending and have no NaN."""
    return numbers.compress(np.append(True, numbers[1:] > numbers[:-1])[: len(numbers)])


def has_leading_zeros(values: pa.Array) -> bool:
    return values.type == pa.string() and bool(pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py())


def build_attribute_items(
    columns: Sequence[pa.Array], names: Sequence[str], bin_edges: dict[str, list[float]], parsers: NumberParsers
) -> EncodedItems:
    """Return the items of all `columns` in column-major order. `bin_edges` has the edges of each binned column."""
    codes = []
    items = []
    code_offset = 0
    for column, name in zip(columns, names, strict=True):
        if name in bin_edges:
            item_of_value = np.searchsorted(
                bin_edges[name], parse_floats(column.dictionary, parsers.create("bins", name)), "right"
            )
            texts = from_texts(
                [format_interval(low, high) for low, high in pairwise((-np.inf, *bin_edges[name], np.inf))]
            )
        else:
            item_of_value = np.arange(len(column.dictionary))
            texts = strip_point_zero(to_canonical(column.dictionary).cast(TEXT))
        codes.append(
            np.append(item_of_value + code_offset, -1).astype(np.int32).take(to_numpy(column.indices, null=-1))
        )
        items.append(pc.binary_replace_slice(texts, 0, 0, f"{name}="))
        code_offset += len(texts)
    return remap_values(np.concatenate(codes), pa.concat_arrays(items), TEXT)
