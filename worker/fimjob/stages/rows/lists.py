"""Concatenates and transposes lists of item ids."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from fimjob.io import arrays
from fimjob.kernels.common.id_lists import IdLists
from fimjob.kernels.compiler.jit import Int32s


def iter_list_columns(lists: IdLists, width: int | None = None) -> Iterator[Int32s]:
    """Yield the first id of every list, then the second, and so on, with -1 past a list's end."""
    for position in range(width or np.diff(lists.offsets).max()):
        indices = lists.offsets[:-1] + position
        yield np.where(indices < lists.offsets[1:], lists.ids.take(indices, mode="clip"), -1)


def concat_lists(parts: Sequence[IdLists]) -> IdLists:
    """Concatenate the lists of one or more `parts`."""
    if len(parts) == 1:
        return parts[0]
    starts = accumulate((len(part.ids) for part in parts), initial=0)
    ends = [part.offsets[1:] + start for part, start in zip(parts, starts, strict=False)]
    return IdLists(arrays.concatenate([parts[0].offsets[:1], *ends]), arrays.concatenate([part.ids for part in parts]))
