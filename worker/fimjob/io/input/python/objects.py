"""Baskets from Python objects that are not tables: iterables of iterables."""

import math
import operator
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableSequence, Sequence
from decimal import Decimal
from functools import lru_cache, reduce
from itertools import count
from numbers import Real
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.batching import coalesce_batches
from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_indices, from_numpy, from_string_buffers, from_texts
from fimjob.io.input.decimal_values import MAX_DIGITS
from fimjob.io.input.detection.shape import (
    MIN_RELIABLE_ROWS,
    count_values,
    is_ascending,
    is_boolean,
    is_disjoint_column,
    is_grouped,
    is_numeric,
)
from fimjob.io.input.formatting import format_scalar
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.table import SAMPLE_ROWS
from fimjob.io.input.values import TEXT, EncodedItems, encode_integers, enumerate_values, remap_values, to_canonical
from fimjob.offsets import compute_offsets, split_lists
from fimjob.spec.input import Input

_MAX_MEAN_TEXT_BYTES = 32
# A Python object and the reference to it, without a string's characters.
_OBJECT_BYTES = 64
_JOIN_BATCH_SIZE = 1 << 12
_MAX_INSPECTED_CELLS = 12
_COLLECTIONS = {list, tuple, set, frozenset}
# Called for every basket, so the result is cached by type.
_is_basket: Callable[[type], bool] = lru_cache(
    lambda value_type: (
        issubclass(value_type, Iterable)
        and not issubclass(value_type, str | bytes | Mapping)
        and not hasattr(value_type, "columns")
    )
)


def read_iterable(
    baskets: Iterable[Any], size: int, options: Input, missing_offsets: MutableSequence[int] | None = None
) -> Iterator[RawBlock]:
    """Yield blocks of about `size` occurrences. With `item_type`, items of any type are converted to text.

    A null basket is skipped, and the number of baskets before it is appended to `missing_offsets`.
    """
    seen_types = set()
    as_text = options.item_type is not None
    for batch_index, batch in enumerate(_iter_batches(baskets, size, missing_offsets)):
        if batch_index == 0 and options.layout is None:
            _reject_table_rows(batch[:SAMPLE_ROWS])
        offsets = compute_offsets(np.fromiter(map(len, batch), np.int64, len(batch)))
        for start, end in split_lists(offsets, size):
            items = encode_objects(reduce(operator.iadd, batch[start:end], []), as_text)
            if items.codes.max(initial=-1) >= 0:
                seen_types.add(items.type == TEXT)
            if len(seen_types) > 1 and not as_text:
                raise _build_mixed_types_error()
            yield RawBlock((offsets[start : end + 1] - offsets[start]).astype(np.int32), items)


def _reject_table_rows(sample: Sequence[Any]) -> None:
    """Raise if the first elements of an iterable are the rows of a one-hot table or order lines, not baskets.

    A database cursor and `frame.values.tolist()` give a table's rows in the same form as baskets.
    """
    if not all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(sample[0]) for row in sample):
        return
    rows = [["" if _is_missing(cell) else str(cell) for cell in row[:_MAX_INSPECTED_CELLS]] for row in sample]
    has_bools = any(isinstance(cell, bool | np.bool_) for row in sample for cell in row[:1])
    has_duplicates = len(rows) > 1 and any(len(set(row) - {""}) < count_values(row) for row in rows)
    if has_bools or (has_duplicates and is_boolean(rows)):
        raise InvalidInput(
            f"cannot infer `layout`: rows such as {list(sample[0][:5])} may be one-hot rows, not baskets; pass them "
            "as a NumPy array or a DataFrame, or set `layout=baskets` if these values are the items"
        )
    if len(rows) < MIN_RELIABLE_ROWS or len(rows[0]) < 2 or not is_grouped(keys := [row[0] for row in rows]):
        return
    if is_disjoint_column(rows, 0) or (is_numeric(keys) and not is_ascending(rows)):
        raise InvalidInput(
            "cannot infer `layout`: the rows look like order lines, not baskets; pass them as a DataFrame with "
            "`basket_columns` and `item_column`, or set `layout=baskets` if each is a basket"
        )


def _iter_batches(
    baskets: Iterable[Any], size: int, missing_offsets: MutableSequence[int] | None = None
) -> Iterator[Sequence[Any]]:
    if isinstance(baskets, list | tuple) and set(map(type, baskets)) <= _COLLECTIONS:
        return (baskets[start : start + size] for start in range(0, len(baskets), size))
    # The items of an iterator may be new objects, which only the buffer keeps alive.
    return coalesce_batches(_read_baskets(baskets, missing_offsets), _OBJECT_BYTES * size // 2, _estimate_bytes, list)


def _estimate_bytes(basket: Sequence[Any]) -> int:
    return _OBJECT_BYTES * (len(basket) + 1) + sum(map(operator.length_hint, basket))


def _read_baskets(baskets: Iterable[Any], missing_offsets: MutableSequence[int] | None) -> Iterator[Sequence[Any]]:
    for index, basket in enumerate(baskets):
        if not _is_basket(type(basket)):
            if _is_missing(basket):
                if missing_offsets is not None:
                    missing_offsets.append(index - len(missing_offsets))
                continue
            raise InvalidInput(
                f"each basket must be a list or another collection of items, but one is {basket!r:.60}; "
                "split text into its items, and pass records as a DataFrame"
            )
        yield basket.tolist() if isinstance(basket, np.ndarray) else tuple(basket)


def encode_objects(items: list[Any], as_text: bool) -> EncodedItems:
    if items and isinstance(items[0], str) and (coded := _encode_texts(items)):
        return coded
    try:
        return encode_integers(np.frombuffer(struct.Struct(f"{len(items)}n").pack(*items), np.intp))
    except struct.error, TypeError, OverflowError:
        pass
    code_by_item: defaultdict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_by_item.__getitem__, items), np.int32, len(items))
    except TypeError as error:
        raise InvalidInput(f"an item must be an integer or text, not a collection ({error})") from None
    values = list(code_by_item)
    if set(map(type, values)) == {str}:
        return remap_values(codes, to_canonical(from_texts(values)), TEXT)
    values = [_to_builtin(value, as_text) for value in values]
    seen_types = {type(value) for value in values if value != ""}
    if seen_types == {int, str} and not as_text:
        raise _build_mixed_types_error()
    texts = to_canonical(from_texts([str(value) for value in values]))
    if str in seen_types:
        return remap_values(codes, texts, TEXT)
    if all(value == "" or -(2**63) <= value < 2**63 for value in values):
        return remap_values(codes, texts.cast("int64"), "int64")
    return remap_values(codes, texts, "uint64" if all(value == "" or 0 <= value < 2**64 for value in values) else TEXT)


def _encode_texts(items: list[Any]) -> EncodedItems | None:
    """Encode short strings by joining them, which is faster than a dict lookup for each.

    Return None for other items.
    """
    text = bytearray()
    ends = np.zeros(len(items) + 1, np.int32)
    capacity = min(_MAX_MEAN_TEXT_BYTES * len(items), 1 << 28)
    for first in range(0, len(items), _JOIN_BATCH_SIZE):
        batch = items[first : first + _JOIN_BATCH_SIZE]
        try:
            if len(text) + sum(map(len, batch)) > capacity:
                return None
            joined = ("\0".join(batch) + "\0").encode()
        except TypeError:
            return None
        if len(terminators := np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)) != len(batch):
            return None
        ends[first + 1 : first + 1 + len(batch)] = len(text) + terminators + 1
        text += joined
    codes, values = enumerate_values(from_string_buffers(ends, text))
    return remap_values(codes, to_canonical(pc.utf8_rtrim(values, "\0")), TEXT)


def _to_builtin(value: Any, as_text: bool) -> int | str:
    if _is_missing(value):
        return ""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Real | Decimal) and math.isfinite(value) and value == int(cast(float, value)):
        return int(cast(float, value))
    if as_text:
        return format_scalar(value)
    raise InvalidInput(f"an item must be an integer or text, but one is {value!r:.60}; `item_type=text` converts it")


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, Real | Decimal) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _build_mixed_types_error() -> InvalidInput:
    return InvalidInput(
        "some items are integers and some are text; `item_type=text` reads them all as text. "
        "If the rows are order lines, not baskets, pass them as a DataFrame"
    )


def build_column(cells: list[Any]) -> pa.Array:
    """Convert Python values to a column of lists, booleans, numbers or, if their types are mixed, text."""
    seen_types = set(map(type, cells))
    if seen_types == {np.ndarray} and len(array_types := set(map(operator.attrgetter("dtype", "ndim"), cells))) == 1:
        [(dtype, dimensions)] = array_types
        if dtype.kind in "iu" and dtype.isnative and dimensions == 1:  # as pandas reads lists from Parquet
            return pa.array(cells, pa.list_(pa.from_numpy_dtype(dtype)))
        if dtype.kind == "O" and dimensions == 1:
            return _build_list_array(cells, np.concatenate(cells).tolist(), None)
    seen_types -= {type(None)}
    if any(issubclass(value_type, Collection) and _is_basket(value_type) for value_type in seen_types):
        valid = np.array([_is_basket(type(cell)) or not _is_missing(cell) for cell in cells])
        lists = next(
            _iter_batches(
                cells
                if valid.all()
                else [cell if is_valid else () for cell, is_valid in zip(cells, valid, strict=True)],
                1 << 62,
            )
        )
        return _build_list_array(lists, reduce(operator.iadd, lists, []), from_numpy(~valid))
    if seen_types & {bool, np.bool_}:
        flags = np.array([isinstance(cell, bool | np.bool_) for cell in cells])
        if all(_is_missing(cells[row]) for row in np.flatnonzero(~flags)):
            return from_numpy(np.array([cell is True or cell is np.True_ for cell in cells]), flags)
        cells = [format_scalar(cell) if flag else cell for cell, flag in zip(cells, flags, strict=True)]
    if dict in seen_types:
        # rejected as nested, if the job uses the column
        return pa.nulls(len(cells), pa.struct([]))
    if Decimal in seen_types and (decimals := _try_build_decimals(cells)) is not None:
        return decimals
    codes, values, item_type = encode_objects(cells, as_text=True)
    if isinstance(values, range):
        return from_numpy(codes.astype(np.int64))
    return pa.DictionaryArray.from_arrays(from_indices(codes), values.cast(item_type), safe=False)


def _build_list_array(lists: Sequence[Any], items: list[Any], is_missing: pa.Array | None) -> pa.Array:
    offsets = compute_offsets(np.fromiter(map(len, lists), np.int32, len(lists)), np.int32)
    return pa.ListArray.from_arrays(from_numpy(offsets), build_column(items), mask=is_missing)


def _try_build_decimals(cells: list[Any]) -> pa.Array | None:
    """Convert `Decimal` objects to a column, or return None if the types are mixed or precision exceeds
    `MAX_DIGITS`.
    """
    try:
        column = pa.array(cells, from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:
        return None
    return column if pa.types.is_decimal(column.type) and column.type.precision <= MAX_DIGITS else None
