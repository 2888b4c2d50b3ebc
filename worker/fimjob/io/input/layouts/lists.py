"""The list layout: one basket a cell, as a list or as text that holds several items."""

import ast
import re
from contextlib import suppress
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take, to_numpy
from fimjob.io.input.python.objects import build_column
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.table import is_list
from fimjob.io.input.values import TEXT, EncodedItems, encode, to_canonical
from fimjob.offsets import compute_offsets

# A list, tuple or set as Python and NumPy print it.
_COLLECTION_REPR = r"(?s)^(?:(?:frozenset|set|array)\()?[\[({].*[\])}]\)?$|^(?:frozen)?set\(\)$"
_COLLECTION_BODY = re.compile(
    r"(?s)(?:frozenset|array)\([\[{](.*)[\]}](?:, dtype=\S+)?\)|[\[({](.*)[\])}]|(?:frozen)?set\(\)"
)
_VALUE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+\.?\d*(?:e[-+]?\d+)?|None|nan|null"""
_ELEMENT = re.compile(rf"\s*(?:np\.\w+\(({_VALUE})\)|({_VALUE}))(?:\s*,|\s+|$)")
# The quote and the comma with which Python and JSON print a list of texts. With no escapes, Arrow can split it.
_QUOTINGS = (("'", ", "), ('"', ", "), ('"', ","))
_INTEGER = r"-?(?:0|[1-9][0-9]{0,17})"
_INTEGERS = rf"^\[(?:{_INTEGER}(?:, ?{_INTEGER})*)?\]$"
_PUNCTUATION_SEPARATORS = set(",|/:+&")
_JSON_LIST = msgspec.json.Decoder(list[Any])


def from_lists(column: pa.Array, separator: str | None, needs_normalization: bool) -> RawBlock:
    """Return one basket per row. A null row gives an empty basket."""
    if not is_list(column.type):
        column = _split(column, separator)
        needs_normalization = True
    return RawBlock(
        compute_offsets(to_numpy(pc.list_value_length(column)), np.int32), encode(column.flatten(), needs_normalization)
    )


def _split(column: pa.Array, separator: str | None) -> pa.Array:
    # Items are normalized later. That suffices if normalizing entire cells cannot create or remove a separator.
    is_punctuation = bool(separator and set(separator) <= _PUNCTUATION_SEPARATORS)
    texts = to_canonical(
        pc.utf8_trim_whitespace(to_canonical(column, needs_normalization=not is_punctuation).cast(TEXT))
    )
    if separator and not np.any(to_numpy(pc.match_substring_regex(texts, _COLLECTION_REPR))):
        return pc.split_pattern(texts, separator)
    texts = to_canonical(texts, needs_normalization=is_punctuation)
    if pc.all(pc.match_substring_regex(texts, _INTEGERS)).as_py():
        body = to_canonical(pc.ascii_trim(pc.replace_substring(texts, " ", ""), "[]"))
        return pc.split_pattern(body, ",").cast(pa.list_(pa.int64()))
    for quote, comma in _QUOTINGS:
        item = rf"{quote}[^{quote}\\]*{quote}"
        if (is_unescaped := to_numpy(pc.match_substring_regex(texts, rf"^\[{item}(?:{comma}{item})*\]$"))).any():
            body = pc.binary_slice(take(texts, is_unescaped).view(pa.binary()), 2, -2).view(pa.string())
            unescaped_lists = pc.split_pattern(body, quote + comma + quote)
            if is_unescaped.all():
                return unescaped_lists
            parsed_lists = _parse_cells(take(texts, ~is_unescaped), separator)
            indices = np.where(is_unescaped, is_unescaped.cumsum(), len(unescaped_lists) + (~is_unescaped).cumsum()) - 1
            as_text = pa.ListArray.from_arrays(parsed_lists.offsets, to_canonical(parsed_lists.values).cast(TEXT))
            return take(pa.concat_arrays([unescaped_lists, as_text]), indices)
    return _parse_cells(texts, separator)


def _parse_cells(texts: pa.Array, separator: str | None) -> pa.Array:
    # The last list makes it a column of lists even if every row is missing.
    return build_column([text and _parse_cell(text, separator) for text in texts.to_pylist()] + [[]])[:-1]


def _parse_cell(text: str, separator: str | None) -> list[Any]:
    """Parse one cell's items, independently of all other cells."""
    with suppress(msgspec.DecodeError, RecursionError):
        return _JSON_LIST.decode(text)
    if repr_match := _COLLECTION_BODY.fullmatch(text):
        body = (repr_match[1] or repr_match[2] or "").strip()
        elements = list(_ELEMENT.finditer(body))
        if sum(len(element[0]) for element in elements) == len(body):
            with suppress(ValueError, SyntaxError):
                return [_parse_literal(element[1] or element[2]) for element in elements]
        # Spark, R and PostgreSQL print lists without quotes.
        is_quoted = body.lstrip("[{ ").startswith(("'", '"'))
        if separator and text[0] in "[{" and not is_quoted:
            has_brackets = re.search(r"[\[\]{}]", body)
            return [*map(_strip_list_brackets, text.split(separator))] if has_brackets else body.split(separator)
        if not separator or is_quoted:
            hint = "" if is_quoted else "; if its items have no quotes, set `item_separator`"
            raise InvalidInput(f"the cell {text!r:.60} is not a complete list{hint}")
    if not separator:
        raise InvalidInput(
            f"the cell {text!r:.60} is not a list; set `item_separator`, or `basket_columns` for one item a row"
        )
    return text.split(separator)


def _strip_list_brackets(element: str) -> str:
    """Remove the brackets of nested lists that open or close at `element`, but keep those of `tea [1 kg]`."""
    while element := element.strip():
        depths = list(accumulate((char in "[{") - (char in "]}") for char in element))
        opens_list = element[0] in "[{" and 0 not in depths[:-1]
        if not opens_list and not (element[-1] in "]}" and depths[-1] < 0):
            break
        element = element[1:] if opens_list else element[:-1]
    return element


def _parse_literal(text: str) -> Any:
    if text[0] in "'\"" and "\\" not in text:
        return text[1:-1]
    return (
        None if text in ("None", "nan", "null") else ast.literal_eval(text) if text[0] in "'\"" or "." in text else text
    )


def flatten_lists(lists: RawBlock) -> tuple[NDArray[np.int64], EncodedItems]:
    """Return the list index and the item of each flattened row. An empty list gives one row with no item."""
    lengths = np.diff(lists.offsets)
    rows = np.arange(len(lengths)).repeat(np.maximum(lengths, 1))
    codes = np.full(len(rows), -1, np.int32)
    codes[lengths[rows] > 0] = lists.items.codes
    return rows, lists.items._replace(codes=codes)
