"""One-hot data that is stored sparsely: SciPy's matrices and pandas' sparse columns."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fimjob.io.input.files.lines import Part
from fimjob.io.input.layouts.one_hot import encode_column_names
from fimjob.io.input.raw_block import RawBlock, group_by_basket
from fimjob.io.input.values import encode_integers
from fimjob.offsets import split_lists


def is_sparse_matrix(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def read_sparse(matrix: Any, part: Part, size: int) -> Iterator[RawBlock]:
    """Yield the rows of a CSR matrix as baskets. A positive value means that the column's item is present."""
    ranges = split_lists(matrix.indptr, size)
    for start, end in map(ranges.__getitem__, part.get_range(len(ranges))):
        offsets = matrix.indptr[start : end + 1]
        stored = slice(offsets[0], offsets[-1])
        items = encode_integers(matrix.indices[stored])
        values = matrix.data[stored]
        if len(values) and not values.min() > 0:
            items = items._replace(codes=np.where(values > 0, items.codes, np.int32(-1)))
        yield RawBlock((offsets - offsets[0]).astype(np.int32, copy=False), items)


def is_sparse_frame(data: Any) -> bool:
    """Return whether `data` is a pandas frame of sparse columns whose fill values mean absent."""
    pandas = sys.modules.get("pandas")
    if not pandas or not isinstance(data, pandas.DataFrame) or not len(data.columns):
        return False
    return all(
        isinstance(dtype, pandas.SparseDtype) and dtype.subtype.kind in "biuf" and not dtype.fill_value > 0
        for dtype in set(data.dtypes)
    )


def read_sparse_frame(frame: Any, size: int) -> Iterator[RawBlock]:
    columns = [(column.array.sp_index.to_int_index().indices, column.array.sp_values) for _, column in frame.items()]
    items = encode_column_names(list(frame.columns), has_typed_names=True)
    step = max(1, size * len(frame) // max(len(frame), sum(len(rows) for rows, _ in columns), 1))
    for start in range(0, len(frame), step):
        present = []
        for rows, values in columns:
            stored = slice(*rows.searchsorted(np.array([start, start + step], np.int32)))
            present.append(rows[stored][values[stored] > 0] - start)
        codes = items.codes.repeat(list(map(len, present)))
        yield group_by_basket(np.concatenate(present), min(step, len(frame) - start), items._replace(codes=codes))
