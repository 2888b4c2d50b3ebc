"""The encoding of window items. With a window, all items are text, and those of the window have `WINDOW_SUFFIX`.

An input item thus becomes two items, one for each side of a rule, and later stages treat both like any other.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.io.arrow import from_texts, to_numpy
from fimjob.io.input.values import TEXT

WINDOW_SUFFIX = "\0window"


def to_window_items(values: pa.Array) -> pa.Array:
    suffix, separator = from_texts([WINDOW_SUFFIX, ""])
    return pc.binary_join_element_wise(values.cast(TEXT), suffix, separator)


def is_window_item(values: pa.Array) -> NDArray[np.bool_]:
    return to_numpy(pc.ends_with(values.cast(TEXT), WINDOW_SUFFIX))


def to_input_items(values: pa.Array, item_type: str = TEXT) -> pa.Array:
    """Remove `WINDOW_SUFFIX` from `values`, and cast them to `item_type` if that is lossless for all."""
    texts = pc.replace_substring(values, WINDOW_SUFFIX, "")
    with suppress(pa.ArrowInvalid):
        if (typed := texts.cast(item_type)).cast(TEXT).equals(texts):
            return typed
    return texts
