"""Matches the names in an option, which may be labels or wildcards, with the values of items."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io.arrow import from_texts, to_numpy
from fimjob.io.input.table import normalize_column_name
from fimjob.io.input.values import TEXT, normalize_text
from fimjob.spec.model import Item
from fimjob.stages.read import Baskets
from fimjob.stages.read.window_items import WINDOW_SUFFIX


def match_items(values: pa.Array, texts: list[str]) -> NDArray[np.bool_]:
    """Return a mask of the `values` that match one of `texts`. `column=*` matches all items of an attribute column."""
    if not texts:
        return np.zeros(len(values), bool)
    values = values.cast(TEXT)
    columns = (to_numpy(pc.starts_with(values, text[:-1])) for text in texts if is_wildcard(text))
    return reduce(np.logical_or, columns, to_numpy(pc.is_in(values, from_texts(texts))))


def resolve_item_names(baskets: Baskets, names: Sequence[Item]) -> list[str]:
    """Convert the `names` in an option to item texts as the readers normalize them. A label expands to its items."""
    texts = [str(name) for name in names if str(name) not in baskets.codes]
    texts = normalize_text(from_texts(texts)).to_pylist() if texts and baskets.is_normalized else texts
    # Column names are case-insensitive.
    columns = {normalize_column_name(column): column for column in baskets.attributes}
    for index, (column, separator, value) in enumerate(text.partition("=") for text in texts):
        if separator and column not in baskets.attributes:
            texts[index] = f"{columns.get(normalize_column_name(column), column)}={value}"
    texts += [code for name in names for code in baskets.codes.get(str(name), ())]
    return texts + [text + WINDOW_SUFFIX for text in texts if baskets.window]


def is_wildcard(text: str) -> bool:
    return text.endswith("=*")
