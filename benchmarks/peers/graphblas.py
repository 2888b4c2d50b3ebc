"""Pair counting as a matrix product in SuiteSparse:GraphBLAS, through its C interface."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from suitesparse_graphblas import check_status, ffi, initialize, lib

initialize(memory_manager="numpy")


def count_pairs(matrix: Any, min_count: int) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int32]]:
    """Return the two column indices and the count of each pair that reaches `min_count` in a SciPy CSR matrix."""
    basket_count, item_count = matrix.shape
    baskets = ffi.new("GrB_Matrix*")
    counts = ffi.new("GrB_Matrix*")
    arrays = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64), np.ones(matrix.nnz, np.bool_)
    pointers = map(ffi.from_buffer, ("GrB_Index[]", "GrB_Index[]", "bool[]"), arrays, strict=True)
    shape = lib.GrB_BOOL, basket_count, item_count
    check_status(baskets, lib.GrB_Matrix_import_BOOL(baskets, *shape, *pointers, *map(len, arrays), lib.GrB_CSR_FORMAT))
    check_status(counts, lib.GrB_Matrix_new(counts, lib.GrB_INT32, item_count, item_count))

    def update_counts(operation: Any, *arguments: Any) -> None:
        check_status(counts, operation(counts[0], ffi.NULL, ffi.NULL, *arguments))

    update_counts(lib.GrB_mxm, lib.GxB_PLUS_PAIR_INT32, baskets[0], baskets[0], lib.GrB_DESC_T0)
    update_counts(lib.GrB_Matrix_select_INT32, lib.GrB_VALUEGE_INT32, counts[0], min_count, ffi.NULL)
    update_counts(lib.GrB_Matrix_select_INT64, lib.GrB_TRIU, counts[0], 1, ffi.NULL)

    size = ffi.new("GrB_Index*")
    check_status(counts, lib.GrB_Matrix_nvals(size, counts[0]))
    columns = np.empty(size[0], np.int64), np.empty(size[0], np.int64), np.empty(size[0], np.int32)
    pointers = map(ffi.from_buffer, ("GrB_Index[]", "GrB_Index[]", "int32_t[]"), columns, strict=True)
    check_status(counts, lib.GrB_Matrix_extractTuples_INT32(*pointers, size, counts[0]))
    lib.GrB_Matrix_free(baskets)
    lib.GrB_Matrix_free(counts)
    return columns
