"""Turns a column of any type into items or keys, which are int64 or text, so that equal values compare equal."""

import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io import arrays
from fimjob.io.arrow import from_indices, from_numpy, from_texts, take, to_numpy, to_string_buffers
from fimjob.io.input.formatting import format_column, from_extension, map_distinct
from fimjob.io.input.number_parser import normalize_numbers
from fimjob.io.input.runs import PROBED_ROWS, encode_runs
from fimjob.kernels.read.numbering import (
    enumerate_keys,
    find_first_rows,
    find_keys,
    hash_texts,
    mark_codes,
    parse_or_hash_texts,
    replace_codes,
)

TEXT = "string"
# Below this value, integers index an array directly, which is faster than hashing them.
DIRECT_INDEX_THRESHOLD = 1 << 16
# Texts take several times their size as Python objects, so only this many are converted at a time.
_PYTHON_BATCH_ROWS = 1 << 13


class EncodedItems(NamedTuple):
    """A column of items. Each code is an index into `values`, which are distinct and may be unused, or -1 for none.

    Integers from 0 to 2³¹ are their own codes, and then `values` is a range. `type` is the result's item type.
    """

    codes: NDArray[np.int32]
    values: pa.Array | range
    type: str

    def take_values(self, codes: NDArray[Any]) -> pa.Array:
        return from_numpy(codes.astype(np.int64)) if isinstance(self.values, range) else take(self.values, codes)

    def select(self, rows: NDArray[np.bool_]) -> EncodedItems:
        return self._replace(codes=self.codes[rows])

    def to_dictionary_array(self) -> pa.Array:
        """Return a dictionary column with null for the code -1. `values` must be an array."""
        return pa.DictionaryArray.from_arrays(from_indices(self.codes), self.values, safe=False)

    def to_column(self) -> pa.Array:
        """Return a column that `encode` converts back to these items without hashing."""
        codes = from_indices(self.codes)
        if isinstance(self.values, range):
            return codes.cast(self.type)
        return pa.DictionaryArray.from_arrays(codes, self.values.cast(self.type), safe=False)

    def try_cast_to_integers(self) -> EncodedItems:
        """Convert the items to integers if every value is a canonical integer string."""
        if isinstance(self.values, range):
            return self._replace(type="int64")
        values = try_cast_to_integers(self.values)
        return EncodedItems(self.codes, values, str(values.type))

    def mask_missing(self, missing: Sequence[str]) -> EncodedItems:
        """Replace the items in `missing` with code -1."""
        if not missing:
            return self
        codes, values, item_type = self.compact()
        return remap_values(codes, mask_missing_values(values, missing, needs_normalization=False), item_type)

    def compact(self) -> EncodedItems:
        """Drop unused values, and materialize `values` as an array."""
        if isinstance(self.values, range) and len(self.values) > max(DIRECT_INDEX_THRESHOLD, 2 * len(self.codes)):
            codes, distinct = enumerate_integers(np.append(-1, self.codes))
            return EncodedItems(codes[1:] - 1, from_numpy(distinct[1:]), self.type)
        used = np.zeros(len(self.values) + 1, bool)
        mark_codes(np.ascontiguousarray(self.codes), used)
        return self.keep_values(used[:-1])

    def keep_values(self, is_used: NDArray[np.bool_]) -> EncodedItems:
        """Like `compact`, given which of `values` have a code."""
        used_codes = np.flatnonzero(is_used)
        if len(used_codes) == len(self.values) and not isinstance(self.values, range):
            return self
        new_code = np.full(len(is_used), -1, np.int32)
        new_code[used_codes] = np.arange(len(used_codes))
        return EncodedItems(remap_codes(self.codes, new_code), self.take_values(used_codes), self.type)


def encode(column: pa.Array, needs_normalization: bool = False) -> EncodedItems:
    """Dictionary-encode `column`. With `needs_normalization`, apply `normalize_text` to its text."""
    if pa.types.is_integer(column.type) and not column.null_count:
        return encode_integers(to_numpy(column))
    if pa.types.is_null(column.type):
        return EncodedItems(np.full(len(column), -1, np.int32), range(0), "int64")
    if is_unencoded := not pa.types.is_dictionary(column.type):
        codes, values = enumerate_values(decode_column(column))
    else:
        codes = to_numpy(column.indices.cast(pa.int32()), null=-1)
        values = column.dictionary
    normalized = to_canonical(values, needs_normalization)
    item_type = str(values.type if pa.types.is_integer(values.type) else normalized.type)
    return (
        EncodedItems(codes, values, item_type)
        if is_unencoded and normalized.equals(values)
        else remap_values(codes, normalized, item_type)
    )


def encode_integers(numbers: NDArray[Any]) -> EncodedItems:
    size = int(numbers.view(f"u{numbers.itemsize}").max(initial=0)) + 1  # as unsigned, a negative number is huge
    if size <= 1 << min(31, 8 * numbers.itemsize - (numbers.dtype.kind == "i")):
        return EncodedItems(np.ascontiguousarray(numbers, np.int32), range(size), numbers.dtype.name)
    codes, distinct = enumerate_integers(numbers)
    return EncodedItems(codes, to_canonical(from_numpy(distinct.astype(numbers.dtype))), numbers.dtype.name)


def enumerate_integers(numbers: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return each integer's code in order of first occurrence, and the distinct integers in that order."""
    codes = arrays.empty(len(numbers), np.int32)
    distinct = arrays.empty(len(numbers), np.int64)
    slots = arrays.empty(3 * len(numbers) // 2 + 1, np.int32)
    return codes, distinct[: enumerate_keys(np.ascontiguousarray(numbers, np.int64), slots, codes, distinct)]


def enumerate_values(column: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """Return each value's code in order of first occurrence (-1 for null), and the distinct values in that order."""
    if column.type == pa.string() and not column.null_count:
        # Enumerating hashes is faster than Arrow's hash table, which is the fallback after a collision.
        codes, distinct = enumerate_integers(_compute_text_hashes(column))
        if find_first_rows(*to_string_buffers(column), codes, first_rows := np.empty(len(distinct), np.int32)):
            return codes, take(column, first_rows)
    elif column.type in (pa.int64(), pa.float64()) and not column.null_count:
        codes, distinct = enumerate_integers(to_numpy(column).view(np.int64))
        return codes, from_numpy(distinct.copy()).view(column.type)
    coded = column.dictionary_encode()
    return to_numpy(coded.indices, null=-1), coded.dictionary


def _compute_text_hashes(texts: pa.Array) -> NDArray[np.int64]:
    hashes = arrays.empty(len(texts), np.int64)
    hash_texts(*to_string_buffers(texts), hashes)
    return hashes


def find_key_rows(keys: pa.Array, query_keys: pa.Array) -> NDArray[np.int32]:
    """Return the row of each of `query_keys` in the distinct `keys`, or -1. Neither has nulls, and 7 equals "7"."""
    if all(pa.types.is_signed_integer(column.type) for column in (keys, query_keys)):
        return _find_integer_rows(to_numpy(keys), to_numpy(query_keys))
    keys, query_keys = keys.cast(TEXT), query_keys.cast(TEXT)
    rows = _find_integer_rows(_compute_text_hashes(keys), _compute_text_hashes(query_keys))
    is_found = rows >= 0
    if take(keys, rows[is_found]).equals(take(query_keys, is_found)):
        return rows
    return to_numpy(pc.index_in(query_keys, keys), null=-1)  # Two texts have the same hash.


def _find_integer_rows(keys: NDArray[Any], query_keys: NDArray[Any]) -> NDArray[np.int32]:
    rows = np.empty(len(query_keys), np.int32)
    slots = np.empty(max(2 * len(keys), min(8 * len(keys), 1 << 16)) + 1, np.int32)
    find_keys(np.append(keys, np.int64(0)), slots, query_keys.astype(np.int64, copy=False), rows)
    return rows


def remap_codes(codes: NDArray[np.int32], new_code: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return `new_code[codes]`, preserving -1."""
    replaced = arrays.empty(len(codes), np.int32)
    replace_codes(np.ascontiguousarray(codes, np.int32), new_code, replaced)
    return replaced


def compute_group_ids(keys: Sequence[pa.Array]) -> tuple[NDArray[np.int32], int]:
    """Return each row's group id in order of first occurrence, and the number of groups."""
    if len(keys[0]) <= 8 * PROBED_ROWS:
        return _group_by_hash(keys)
    runs = encode_runs(keys)
    groups, group_count = _group_by_hash(runs.run_columns)
    return runs.repeat(groups), group_count


def _group_by_hash(keys: Sequence[pa.Array]) -> tuple[NDArray[np.int32], int]:
    groups, group_count = _enumerate_key(keys[0])
    for key in keys[1:]:
        groups, group_count = _enumerate_key(from_numpy(groups.astype(np.int64) * len(key) + _enumerate_key(key)[0]))
    return groups, group_count


def _enumerate_key(key: pa.Array) -> tuple[NDArray[np.int32], int]:
    if key.type != pa.string():
        groups, distinct = enumerate_integers(to_numpy(key, null=np.iinfo(np.int64).min))
    else:
        groups, distinct = enumerate_values(key)
        if key.null_count:
            groups, distinct = enumerate_integers(groups)
    return groups, len(distinct)


def remap_values(codes: NDArray[np.int32], values: pa.Array, item_type: str) -> EncodedItems:
    """Encode `values[codes]`, where `values` may contain duplicates and nulls."""
    new_code, distinct = enumerate_values(values)
    return EncodedItems(remap_codes(codes, new_code) if len(distinct) < len(values) else codes, distinct, item_type)


def parse_integer_items(items: EncodedItems) -> EncodedItems:
    """Parse text as integers, for `item_type`, so that 007 is 7."""
    if items.type != TEXT:
        return items
    codes, values, _ = items.compact()
    digits = pc.replace_substring_regex(pc.cast(values, pa.string()), r"^\+|\.0*$", "")
    try:
        return remap_values(codes, digits.cast("int64"), "int64")
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"`item_type` is integer, but an item is not: {error}") from None


def join_text_columns(columns: Sequence[pa.Array], needs_normalization: bool = False) -> pa.Array:
    """Join each row's non-null cells with spaces. A single column is returned unchanged."""
    joined = columns[0]
    for column in columns[1:]:
        left, right = (to_canonical(side, needs_normalization).cast(TEXT) for side in (joined, column))
        joined = pc.coalesce(pc.binary_join_element_wise(left, right, from_texts([" "])[0]), left, right)
    return joined


def to_canonical(column: pa.Array, needs_normalization: bool = False) -> pa.Array:
    """Convert `column` to int64 or text, with null for an empty string or NaN."""
    column = decode_column(column)
    if pa.types.is_floating(column.type):
        numbers = to_numpy(column, null=np.nan)
        column = from_numpy(numbers, ~np.isnan(numbers))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        try:
            # pandas converts an integer column to floats when it contains NaN.
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    column = normalize_text(format_column(column)) if needs_normalization else format_column(column)
    is_non_empty = np.diff(to_string_buffers(column)[0]) > 0
    return column if is_non_empty.all() else column.take(from_numpy(np.arange(len(column)), is_non_empty))


def normalize_text(texts: pa.Array) -> pa.Array:
    """Trim white space, compose accents, and give line breaks and spaces one form."""
    texts = pc.utf8_trim_whitespace(texts)
    text = to_string_buffers(texts)[1]
    if (text == ord("\r")).any():
        texts = pc.replace_substring_regex(texts, "\r\n?", "\n")
    if (max_byte := text.max(initial=0)) >= 0xCC:  # the characters before U+0300, Latin-1 among them, are all composed
        texts = _normalize_nfc(texts)
    return pc.replace_substring(texts, "\xa0", " ") if max_byte >= 128 and (text == 0xC2).any() else texts


def _normalize_nfc(texts: pa.Array) -> pa.Array:
    """Normalize `texts` to NFC. Arrow's `utf8_normalize` is slower, and does not compose accents before version 26."""

    def compose(batch: pa.Array) -> pa.Array:
        ends, text = to_string_buffers(batch)
        # Every part of a normalized text is normalized, so one check covers them all.
        if unicodedata.is_normalized("NFC", str(text[ends[0] : ends[-1]].data, "utf-8")):
            return batch
        return map_distinct(batch, partial(unicodedata.normalize, "NFC"))

    return pa.concat_arrays(
        [compose(texts[row : row + _PYTHON_BATCH_ROWS]) for row in range(0, len(texts), _PYTHON_BATCH_ROWS)]
    )


def normalize_key(column: pa.Array, needs_normalization: bool) -> pa.Array:
    """Return `column` as canonical keys. Text without nulls becomes integers if possible, which are faster to hash."""
    is_text = column.type == pa.string() and not column.null_count
    key = to_canonical(try_cast_to_integers(column) if is_text else column, needs_normalization)
    return strip_point_zero(key) if needs_normalization and key.type == pa.string() else key


def strip_point_zero(texts: pa.Array) -> pa.Array:
    """Convert 3.0 to 3, because pandas writes an integer column with nulls as floats."""
    if not pc.any(pc.or_(pc.ends_with(texts, ".0"), pc.ends_with(texts, ",0"))).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"^(-?(?:0|[1-9]\d*))[.,]0$", r"\1")


def decode_column(column: pa.Array) -> pa.Array:
    """Decode dictionary, extension and other types that Arrow's compute functions do not support."""
    if pa.types.is_dictionary(column.type):
        return decode_column(column.dictionary).take(column.indices)
    if isinstance(data_type := column.type, pa.ExtensionType):
        return decode_column(
            from_extension(data_type.extension_name, data_type.__arrow_ext_serialize__(), column.storage)
        )
    if isinstance(data_type, pa.BaseExtensionType):
        return decode_column(column.storage)
    if pa.types.is_nested(data_type):
        raise InvalidInput(f"an item or a key must be a single value, but the column holds {data_type}")
    if data_type == pa.float16():
        return column.cast(pa.float32())
    if pa.types.is_decimal32(data_type) or pa.types.is_decimal64(data_type):
        return column.cast(pa.decimal128(data_type.precision, data_type.scale))
    return column.cast(pa.string()) if pa.types.is_string_view(data_type) else column


def mask_missing_values(column: pa.Array, missing: Sequence[str], needs_normalization: bool) -> pa.Array:
    """Replace the values in `missing` with null."""
    column = decode_column(column)
    if column.type in (pa.float64(), pa.int64()):  # faster than formatting each number
        integers = from_texts([text for text in missing if re.fullmatch(r"-?\d{1,18}", text)])
        numbers = integers if column.type == pa.int64() else normalize_numbers(from_texts(missing)).drop_null()
        is_missing = to_numpy(pc.is_in(column, numbers.cast(column.type)))
    else:
        coded = column.dictionary_encode()
        texts = strip_point_zero(to_canonical(coded.dictionary, needs_normalization).cast(TEXT))
        is_missing_value = np.append(to_numpy(pc.is_in(texts, strip_point_zero(from_texts(missing)))), False)
        is_missing = is_missing_value.take(to_numpy(coded.indices, null=-1))
    return column.take(from_numpy(np.arange(len(column)), ~is_missing)) if is_missing.any() else column


def compute_hash_keys(values: pa.Array) -> tuple[NDArray[np.int64], bool]:
    """Return an int64 per value, equal for 7 and "7", and whether all are integers. `values` must have no nulls."""
    if values.type != pa.string():
        return to_numpy(values), True
    numbers = np.empty(len(values), np.int64)
    return numbers, parse_or_hash_texts(*to_string_buffers(values), numbers) == 0


def try_cast_to_integers(values: pa.Array) -> pa.Array:
    numbers, all_integers = compute_hash_keys(values)
    return from_numpy(numbers) if all_integers else values


def concat_canonical(columns: Sequence[pa.Array]) -> pa.Array:
    """Concatenate canonical columns. The result is text if any of them is."""
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.string()) for column in columns]
    return columns[0] if len(columns) == 1 else pa.concat_arrays(columns)


def get_common_type(types: set[str]) -> str:
    """Return the item type that can represent all of `types`."""
    if TEXT in types:
        return TEXT
    result_type = np.result_type(*types or {"int64"})
    return TEXT if result_type.kind == "f" else result_type.name
